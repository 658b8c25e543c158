"""The whole default run, and what it must and must not find."""

import shlex
from collections import Counter
from dataclasses import replace

import pytest
from support import IS_MXNET1, RELEASE

import opcfg
from opcfg.defects.register import REGISTER
from opcfg.op_cfg.builtin_table import ATTENTION, FUSED, PLAIN
from opcfg.runner.jobs import Job, plan
from opcfg.runner.measure import audit
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker

pytestmark = pytest.mark.xdist_group("catalog")


@pytest.fixture(scope="module")
def report():
    cases = list(opcfg.builtin().cases())
    plain = opcfg.run(case for case in cases if not case.memory)
    with pytest.MonkeyPatch.context() as patch:
        # The CPU decides which layout a convolution leaves, and so which defects it can show.
        patch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
        laid_out = opcfg.run(case for case in cases if case.memory)
    return replace(plain, results=plain.results + laid_out.results)


def test_nothing_is_unexpected(report):
    assert [(r.id, r.check, r.message) for r in report.unexpected] == []


def test_every_entry_gives_a_verdict_unless_the_build_lacks_it(report):
    judged = {r.id.split("/")[0] for r in report.results if r.status in ("passed", "known")}
    lacking = {r.id.split("/")[0] for r in report.results if "has no operator" in r.message}
    assert set(opcfg.builtin().names()) - judged - lacking == set()


def test_most_results_are_passes(report):
    counts = Counter(result.status for result in report.results)
    assert counts["passed"] > 0.75 * len(report.results)


def test_the_default_run_meets_most_defects_of_the_build(report):
    met = {name for result in report.results for name in result.defects}
    due = {defect.name for defect in REGISTER if RELEASE in defect.builds and not defect.cpu}
    assert len(due - met) < 0.1 * len(due), due - met


def test_inputs_in_onednns_layout_meet_their_defects(report):
    met = {name for result in report.results for name in result.defects}
    due = {d.name for d in REGISTER if RELEASE in d.builds and d.memory == "blocked"}
    assert due <= met


def test_each_cure_removes_its_defect_from_a_case_that_has_it(report, monkeypatch):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
    own = {name: result for result in report.results[::-1] for name in result.defects}
    judge, left = Judge(REGISTER), {}
    with Worker() as worker:
        for defect in (
            d for d in REGISTER if d.cure and d.name in own and judge.is_present(worker, d)
        ):
            job = Job(opcfg.builtin().case(own[defect.name].id), own[defect.name].check)
            left[defect.name, job.case.id] = judge.left_by_cure(worker, job, defect)
    assert len(left) > 50
    assert {key: wrong for key, wrong in left.items() if wrong} == {}


def test_garbage_a_crash_or_an_exception_is_unexpected_in_known_and_passed_results(report):
    """A result for each defect, and a spread of those that pass."""
    plain = [result for result in report.results if result.status in ("passed", "known")]
    chosen = [*{name: r for r in plain for name in r.defects}.values(), *plain[::199]]
    wanted = {(result.id, result.check) for result in chosen}
    jobs = [job for job in plan(opcfg.builtin().cases()) if (job.case.id, job.check) in wanted]
    planted = [
        one for ones in audit(jobs, ["garbage", "crash", "exception"], None, 30) for one in ones
    ]
    assert sum(one.was_known for one in planted) > 400
    assert [one for one in planted if not one.caught] == []


def test_both_kinds_of_kernel_really_run(report):
    kernels = {r.id: r.kernel for r in report.results if r.check == "forward"}
    assert kernels["Convolution/image/num_filter=17"] == "onednn"
    assert kernels["Convolution/image/num_filter=17/native"] == "native"


def test_every_fusion_is_proved_by_a_passing_case(report):
    fusions = [r for r in report.results if (r.check, r.status) == ("fusion", "passed")]
    proved = " ".join(node for result in fusions for node in result.observed["nodes"])
    wanted = [
        "_sg_onednn_conv",
        "with_bn",
        "with_sum",
        "with_act",
        "with_postsum_act",
        "with_eltwise",
    ]
    wanted += ["_sg_onednn_fully_connected", "_sg_onednn_selfatt_qk", "_sg_onednn_selfatt_valatt"]
    if not IS_MXNET1:
        wanted += ["batch_dot", "BatchNormWithReLU", "connected(with_sum", "dedup_sum"]
    assert [name for name in wanted if name not in proved] == []


def test_the_58_operators_of_op_cfg_are_entries():
    names = {*PLAIN, *FUSED, *ATTENTION}
    assert len(names) == 58
    assert names <= set(opcfg.builtin().names())


def test_ids_are_unique_and_need_no_quoting():
    ids = [case.id for case in opcfg.builtin().cases(full=True)]
    assert len(set(ids)) == len(ids)
    assert [i for i in ids if shlex.quote(i) != i] == []
