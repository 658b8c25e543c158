"""Isolation, with real faults of MXNet."""

import dataclasses
import os
import signal
from pathlib import Path

import pytest
from support import first_case, verdict

import opcfg
from opcfg import Op, constant, normal
from opcfg.defects import REGISTER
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


NAN = "Activation/act_type=relu/values=nan"
RELU = next(defect for defect in REGISTER if defect.name == "relu-drops-nan")


def test_a_registered_defect_is_known(worker):
    result = verdict(worker, NAN, known=True)
    assert (result.status, result.defects) == ("known", ("relu-drops-nan",))


@pytest.mark.parametrize(
    "change",
    [{"script": "pass"}, {"script": "undefined_name"}, {"symptoms": "value"}, {"kernel": "native"}],
    ids=["stale", "broken script", "other symptom", "other kernel"],
)
def test_a_record_that_does_not_fit_explains_nothing(worker, change):
    judge = Judge([dataclasses.replace(RELU, **change)])
    (result,) = judge.results(worker, [Job(opcfg.builtin().case(NAN), "forward")])
    assert result.status == "failed"
