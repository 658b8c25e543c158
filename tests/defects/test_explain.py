"""A result is `known` only if it is just what a defect's effect says."""

import numpy as np
import planted
import pytest
from support import first_case, verdict

from opcfg import Op, link, normal
from opcfg.defects.cures import FRESH_PROCESS, Rewrite, Setting
from opcfg.defects.effects import (
    BACKWARD,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Garbage,
    OnlyAt,
    Raises,
    Shows,
    Within,
)
from opcfg.graph.terms import op
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.jobs import Job
from opcfg.runner.verdicts import Judge
from opcfg.trial.finding import Failure

DOUBLES = Computes(lambda right: 2 * right())
STEEP = ComputesGradient(lambda head, data: 7 * data[0] * head)
FIRST = OnlyAt(lambda got: np.arange(got.size).reshape(got.shape) == 0)
SQUARE = Rewrite(lambda data: op("square", *data))


def judged(worker, entry, check, *defects):
    entry = planted.entry("mine", entry) if isinstance(entry, str) else entry
    (result,) = Judge(defects).results(worker, [Job(first_case(entry), check)])
    return result


@pytest.mark.parametrize(
    ("does", "check", "effect", "cure", "status"),
    [
        ("double", "forward", DOUBLES, None, "known"),
        ("garbage", "forward", DOUBLES, None, "failed"),
        ("offset", "forward", Within(2e-3), None, "known"),
        ("offset", "forward", Within(5e-4), None, "failed"),
        ("first element", "forward", FIRST, None, "known"),
        ("offset", "forward", FIRST, None, "failed"),
        ("double", "forward", Shows(Symptom.VALUE, lambda got: got.size), None, "known"),
        ("double", "forward", Shows(Symptom.VALUE, lambda got: not got.size), None, "failed"),
        ("steep", "gradient", STEEP, None, "known"),
        ("steep", "gradient", Buffer(held=0), None, "failed"),
        ("overwrite", "gradient", Buffer(held=0), None, "known"),
        ("raise", "forward", Raises("CustomOp"), None, "known"),
        ("raise", "forward", Raises("another text"), None, "failed"),
        ("raise", "forward", Raises("CustomOp", at=BACKWARD), None, "failed"),
        ("crash", "forward", Crashes("SIGSEGV"), None, "known"),
        ("crash", "forward", Crashes("SIGFPE"), None, "crashed"),
        ("crash in backward", "gradient", Crashes("SIGSEGV"), None, "crashed"),
        ("crash in backward", "gradient", Crashes("SIGSEGV", at=BACKWARD), None, "known"),
        ("garbage", "forward", Garbage(), SQUARE, "known"),
        ("garbage", "forward", Garbage(), Rewrite(lambda data: op("abs", *data)), "failed"),
        ("garbage", "forward", Garbage(), FRESH_PROCESS, "failed"),
        ("garbage", "forward", Garbage(), Setting(native=True), "failed"),
        ("garbage with oneDNN", "forward", Garbage(), Setting(native=True), "known"),
        ("crash", "forward", Garbage(), SQUARE, "crashed"),
        ("crash", "forward", Corrupts(), SQUARE, "known"),
        ("crash", "forward", Corrupts(), FRESH_PROCESS, "crashed"),
    ],
)
def test_an_effect_explains_itself_and_nothing_else(worker, does, check, effect, cure, status):
    assert judged(worker, does, check, planted.defect(effect, cure=cure)).status == status


@pytest.mark.parametrize(
    "change",
    [
        {"script": "pass"},
        {"script": "undefined_name"},
        {"kernel": "onednn"},
        {"dtypes": "float64"},
        {"fused": True},
        {"when": lambda data: data[0].ndim > 2},
        {"when": lambda absent: True},
    ],
    ids=["stale", "broken script", "kernel", "dtype", "fused", "condition", "lacks an argument"],
)
def test_a_record_that_does_not_fit_explains_nothing(worker, change):
    assert judged(worker, "double", "forward", planted.defect(DOUBLES, **change)).status == "failed"


def test_a_record_that_raises_explains_nothing_and_says_so(worker):
    result = judged(worker, "double", "forward", planted.defect(Computes(lambda: 1 / 0)))
    assert result.status == "failed"
    assert "ZeroDivisionError" in result.observed["register_errors"][0]


def test_gradients_are_compared_after_a_known_forward_result(worker):
    assert judged(worker, "double", "gradient", planted.defect(DOUBLES)).status == "known"
    result = judged(worker, "double, steep", "gradient", planted.defect(DOUBLES))
    assert result.status == "failed"
    assert "gradient of data0" in result.message


def test_a_bus_error_counts_as_a_segmentation_fault():
    failure = Failure(Symptom.CRASH, "killed by SIGBUS", "SIGBUS")
    assert Crashes("SIGSEGV").ends_in(failure)
    assert not Crashes("SIGFPE").ends_in(failure)


def test_the_actions_after_a_known_crash_are_still_judged(worker):
    result = judged(
        worker, "crash in backward", "gradient", planted.defect(Crashes("SIGSEGV", at=BACKWARD))
    )
    # Two modes with two requests each, and the second order.
    assert len({finding.fingerprint for finding in result.findings}) == 5


@pytest.mark.parametrize(
    ("does", "effect", "status"),
    [
        ("armed in backward, garbage once armed", Corrupts(at=BACKWARD), "known"),
        ("armed in backward, garbage once armed", Garbage(at=BACKWARD), "failed"),
        ("garbage", Corrupts(at=BACKWARD), "failed"),
    ],
)
def test_damaged_memory_explains_later_actions_and_no_earlier_one(worker, does, effect, status):
    assert judged(worker, does, "gradient", planted.defect(effect, cure=SQUARE)).status == status


def test_two_defects_explain_one_finding_together(worker):
    steep, overwrites = planted.defect(STEEP, "steep"), planted.defect(Buffer(held=0), "overwrites")
    result = judged(worker, "steep, overwrite", "gradient", steep, overwrites)
    assert (result.status, result.defects) == ("known", ("steep", "overwrites"))
    assert judged(worker, "steep, overwrite", "gradient", steep).status == "failed"


@pytest.mark.parametrize(("second", "status"), [("right", "known"), ("offset", "failed")])
def test_one_matching_node_does_not_excuse_another(worker, second, status):
    chain = Op(
        "chain",
        nodes={"a": planted.entry("a", "double"), "b": planted.entry("b", second)},
        args={"b.data": (link("a"),)},
    )
    defect = planted.defect(DOUBLES, when=lambda does: does == "double")
    assert judged(worker, chain, "forward", defect).status == status


@pytest.mark.parametrize(
    ("cure", "status"),
    [(SQUARE, "known"), (Rewrite(lambda data: op("abs", *data)), "failed"), (None, "failed")],
)
def test_a_wrong_objective_inside_a_graph_needs_its_cure(worker, cure, status):
    chain = Op(
        "chain",
        nodes={"a": planted.entry("a", "steep"), "b": planted.entry("b", "right")},
        args={"b.data": (link("a"),)},
    )
    steep = Computes(objective=lambda right, head: 3.5 * head * right(), at=BACKWARD)
    defect = planted.defect(steep, cure=cure, when=lambda does: does == "steep")
    assert judged(worker, chain, "gradient", defect).status == status


def test_a_users_own_entry_meets_the_register_whatever_its_id(worker):
    shapes = {"a": normal(3, 1, 2, 4), "b": normal(5, 4, 2)}
    result = verdict(
        worker, Op("layer7", based_on="_npi_matmul", fresh=True, args=shapes), "gradient", True
    )
    assert (result.status, result.defects) == ("known", ("matmul-broadcast-gradient",))


def test_a_backward_pass_that_logs_no_primitive_still_meets_its_record(worker):
    args = {"data": normal(2, 2, 2, 1, 2, 2, 2), "num_hidden": 1}
    layer = Op("seven-axes", based_on="FullyConnected", args=args)
    result = verdict(worker, layer, "gradient", True)
    assert result.status == "known", result.message
