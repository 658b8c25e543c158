"""Isolation, with real faults of MXNet."""

import os
import signal
from pathlib import Path

import planted
import pytest
from support import first_case, symptoms, verdict

import opcfg
from opcfg import Op, constant, normal
from opcfg.backend.loader import load_mxnet
from opcfg.defects.effects import Computes
from opcfg.defects.register import REGISTER
from opcfg.runner.jobs import Job
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker

ZERO = constant([0], role="index")
FAULTS = {
    "take": ({"a": normal(0, 3), "indices": ZERO}, "crashed"),
    "pick": ({"data": normal(1, 0), "index": ZERO}, "crashed"),
    "GroupNorm": (
        {"data": normal(1, 1, 1), "gamma": normal(), "beta": normal(), "num_groups": 0},
        "crashed",
    ),
    "Reshape": ({"data": normal(2, 3), "shape": (-4, 0, -1, -2)}, "crashed"),
    "_sample_gamma": ({"alpha": constant([-1]), "beta": constant([1])}, "timeout"),
    # The kernel raises this one, after the call has been accepted.
    "_npx_constraint_check": ({"input": constant([0], dtype="bool")}, "failed"),
}
SOUND = opcfg.builtin().case("_copy/matrix")


@pytest.mark.parametrize("operator", FAULTS)
def test_a_fault_costs_one_result_and_is_blamed_on_its_case(operator):
    args, status = FAULTS[operator]
    faulty = first_case(Op("fault", operator=operator, args=args, reference=lambda: 0))
    with Worker(timeout=3) as worker:
        jobs = [Job(case, "forward") for case in (SOUND, faulty, SOUND)]
        results = list(Judge(()).results(worker, jobs))
    assert sorted((r.id, r.status) for r in results) == [
        (SOUND.id, "passed"),
        (SOUND.id, "passed"),
        (faulty.id, status),
    ]


def copying(reference):
    return first_case(Op("odd", based_on="_copy", reference=reference))


def once(marker, action):
    def reference(data):
        if not Path(marker).exists():
            Path(marker).touch()
            action()
        return data

    return reference


def test_a_fault_that_does_not_recur_is_reported_with_what_ran_before(worker, tmp_path):
    case = copying(once(tmp_path / "done", os.abort))
    _, result = Judge(()).results(worker, [Job(SOUND, "forward"), Job(case, "forward")])
    assert result.status == "crashed"
    assert "did not recur" in result.message
    assert result.observed["ran_before"] == [SOUND.id]


def test_the_run_goes_on_when_a_whole_worker_is_killed(tmp_path):
    case = copying(once(tmp_path / "done", lambda: os.killpg(0, signal.SIGKILL)))
    report = opcfg.run([case, SOUND], checks=["forward"], workers=1)
    assert [result.status for result in report.results] == ["crashed", "passed"]


def remembering(name, does):
    return first_case(planted.entry(name, does))


SPOILED = remembering("spoiled", "wrong once armed")
BEFORE = {
    "a sound case": SOUND,
    "a failure": remembering("wrong", "garbage"),
    "a known defect": opcfg.builtin().case("Activation/act_type=relu/values=nan"),
    "a known crash": opcfg.builtin().case("take/illegal=nothing-to-take"),
}


@pytest.mark.parametrize("is_armed_first", [True, False])
@pytest.mark.parametrize("other", BEFORE)
def test_a_fault_that_needs_an_earlier_case_is_reported(worker, other, is_armed_first):
    arming, case = remembering("arming", "arm"), BEFORE[other]
    jobs = [Job(arming, "forward"), Job(case, "errors" if case.illegal else "forward")]
    jobs = [*jobs[:: 1 if is_armed_first else -1], Job(SPOILED, "forward")]
    results = {result.id: result for result in Judge(REGISTER).results(worker, jobs)}
    assert results[SPOILED.id].status == "failed"
    assert arming.id in results[SPOILED.id].observed["ran_before"]
    assert verdict(worker, SPOILED).status == "passed"


def test_a_known_result_alone_does_not_replace_an_unexpected_first_one(worker):
    case = remembering("worse", "double, and garbage once armed")
    doubles = planted.defect(Computes(lambda right: 2 * right()))
    jobs = [Job(remembering("arming", "arm"), "forward"), Job(case, "forward")]
    assert [r.status for r in Judge([doubles]).results(worker, jobs)] == ["passed", "failed"]
    assert [r.status for r in Judge([doubles]).results(worker, jobs[1:])] == ["known"]


def test_a_crash_is_placed_at_its_action(worker):
    result = verdict(worker, remembering("crashing", "crash in backward"), "gradient")
    assert (result.status, result.kernel) == ("crashed", None)
    assert result.findings[0].fingerprint == "crash:backward,training,write:action"


def test_fingerprints_do_not_depend_on_the_seed(worker):
    case = opcfg.builtin().case("LeakyReLU/act_type=selu")
    one, other = (next(Judge(()).results(worker, [Job(case, "gradient", s)])) for s in (0, 1))
    assert one.message != other.message
    assert [f.fingerprint for f in one.findings] == [f.fingerprint for f in other.findings]


def test_a_check_that_outlasts_the_timeout_is_no_hang_while_its_actions_end():
    with Worker(timeout=5) as worker:
        assert verdict(worker, planted.entry("slow", "dawdle"), "state").status == "passed"


def test_an_error_in_judging_fails_that_check_alone_and_does_not_blame_mxnet(worker):
    unjudgeable = opcfg.Op("odd", based_on="relu", canonical=lambda *outputs: 1 / 0)
    jobs = [
        Job(first_case(unjudgeable), "forward"),
        Job(next(opcfg.builtin().cases("relu")), "forward"),
    ]
    results = {r.id.split("/")[0]: r for r in Judge(()).results(worker, jobs)}
    assert (results["odd"].status, results["relu"].status) == ("failed", "passed")
    assert symptoms(results["odd"]) == {"declaration"}


def test_a_freed_buffer_does_not_come_back_with_its_values(worker):
    def recycled():
        mx = load_mxnet()
        mx.nd.full(500, 3.0).wait_to_read()
        return mx.nd.empty(500).asnumpy()

    assert (worker.value_of(recycled) != 3).all()
