"""A sample of the default run, and what it must and must not find. `tools/run` does all of it."""

import lzma
import re
import shlex
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from support import IS_MXNET1, RELEASE, verdict

import opcfg
from opcfg.api import run_jobs
from opcfg.catalog import witnesses
from opcfg.defects.cures import FRESH_PROCESS
from opcfg.defects.effects import Corrupts, Crashes
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.op_cfg.builtin_table import ATTENTION, FUSED, PLAIN
from opcfg.runner.jobs import Job, in_shard, plan
from opcfg.runner.measure import audit
from opcfg.runner.pool import run_tasks
from opcfg.runner.verdicts import Judge
from opcfg.spec.op import Missing

pytestmark = pytest.mark.xdist_group("catalog")

WITNESSES = {(case_id, check) for _, case_id, check in witnesses()}
# The arrays of MXNet 1 take no NumPy array as an operand, and have no `|`.
ABSENT = "has no (operator|function)" + "|^TypeError: (type <class|unsupported)" * IS_MXNET1
BASIC_CHECKS = ("forward", "precision", "gradient", "frontend")


@pytest.fixture(scope="module")
def jobs():
    """Each defect's witnesses, each entry's first case, each declared fusion, and a 48th of all."""
    everything = plan(opcfg.builtin().cases())
    assert {(job.case.id, job.check) for job in everything} >= WITNESSES
    firsts = {job.case.entry: job.case.id for job in reversed(everything)}
    sampled = {job.case.id for job in in_shard(everything, 2, 48)}
    return [
        job
        for job in everything
        if (job.case.id, job.check) in WITNESSES
        or job.case.id in sampled
        or (job.case.id == firsts[job.case.entry] and job.check in BASIC_CHECKS)
        or (job.check == "fusion" and job.case.relatives)
    ]


@pytest.fixture(scope="module")
def report(jobs):
    plain = run_jobs([job for job in jobs if not job.case.memory], 0, None, 120, known=True)
    with pytest.MonkeyPatch.context() as patch:
        # The CPU decides which layout a convolution leaves, and so which defects it can show.
        patch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
        laid_out = run_jobs([job for job in jobs if job.case.memory], 0, None, 120, known=True)
    return replace(plain, results=plain.results + laid_out.results)


def test_nothing_is_unexpected(report):
    assert [(r.id, r.check, r.message) for r in report.unexpected] == []


def without_verdict(results, jobs):
    """The entries that the build has, and of which no result was judged."""
    backends = filter(None, (job.case.subgraph for job in jobs))
    missing = {b.on_mxnet1.reason for b in backends if isinstance(b.on_mxnet1, Missing)}
    settled = (
        r
        for r in results
        if r.status != "unsupported" or r.message in missing or re.search(ABSENT, r.message)
    )
    return {job.case.entry for job in jobs} - {r.id.split("/")[0] for r in settled}


def test_every_entry_gives_a_verdict_unless_the_build_lacks_it(report, jobs):
    assert {job.case.entry for job in jobs} == set(opcfg.builtin().names())
    if left := without_verdict(report.results, jobs):  # Its other cases may be supported.
        wider = plan(opcfg.builtin().cases(*left))
        assert without_verdict(run_jobs(wider, 0, 1, 120, known=True).results, wider) == set()


def test_most_results_are_passes(report):
    """But for witnesses, which were chosen for their defects, and what the build lacks."""
    fair = (r for r in report.results if (r.id, r.check) not in WITNESSES)
    counts = Counter(r.status for r in fair if not re.search(ABSENT, r.message))
    assert counts["passed"] > 0.75 * counts.total()


def test_the_sample_meets_most_defects_of_the_build(report):
    met = {name for result in report.results for name in result.defects}
    due = {defect.name for defect in REGISTER if RELEASE in defect.builds and not defect.cpu}
    assert len(due - met) < 0.1 * len(due), due - met


def test_inputs_in_onednns_layout_meet_their_defects(report):
    met = {name for result in report.results for name in result.defects}
    due = {d.name for d in REGISTER if RELEASE in d.builds and d.memory == "blocked"}
    assert due <= met


def plainest(report, jobs):
    """For each defect, the job that meets it with the fewest others, and not by a front end."""
    by_key = {(job.case.id, job.check): job for job in jobs}
    results = sorted(
        report.results,
        key=lambda r: (r.check in ("frontend", "autograd"), len(r.defects), len(r.id)),
        reverse=True,
    )
    return {name: by_key[r.id, r.check] for r in results for name in r.defects}


def test_each_cure_removes_its_defect_from_a_case_that_has_it(report, jobs, monkeypatch):
    """From one of its witnesses. In another, the cure may uncover a second defect."""
    judge, left, tried = Judge(REGISTER), defaultdict(list), defaultdict(list)
    by_key = {(job.case.id, job.check): job for job in jobs}
    met = {(name, r.id, r.check) for r in report.results for name in r.defects}
    shown = [(BY_NAME[w[0]], by_key[w[1], w[2]]) for w in witnesses() if tuple(w) in met]
    # A fresh process is no cure to try, since such a defect does not show in one.
    curable = [(d, j) for d, j in shown if d.cure not in (None, FRESH_PROCESS)]
    curable = [(d, j) for d, j in curable if not j.case.front or all(t.cure for t in d.through)]
    for defect, job in curable:
        tried[bool(job.case.memory), defect.name].append(job)

    def try_cure(name, own_jobs, worker):
        for job in own_jobs:
            if "" not in left[name]:
                left[name].append(judge.left_by_cure(worker, job, BY_NAME[name]))
        return ()

    for is_laid_out in (False, True):
        if is_laid_out:
            monkeypatch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
        due = [(name, own) for (kind, name), own in tried.items() if kind == is_laid_out]
        list(run_tasks([partial(try_cure, *each) for each in due], None, 120))
    uncured = {name: wrong for name, wrong in left.items() if "" not in wrong}
    assert {name: wrong for name, wrong in uncured.items() if any(wrong)} == {}
    assert len(left) - len(uncured) > 100
    # What damaged memory does depends on the heap, so such a result may not show a second time.
    damaging = {d.name for d in REGISTER if any(isinstance(e, Corrupts) for e in d.effects)}
    erratic = {name for r in report.results if damaging & {*r.defects} for name in r.defects}
    assert set(uncured) - erratic == set()


def test_garbage_a_crash_or_an_exception_is_unexpected_in_known_and_passed_results(report, jobs):
    """A result for each defect, and a spread of the others."""
    chosen = {(j.case.id, j.check) for j in (*plainest(report, jobs).values(), *jobs[::29])}
    wanted = [job for job in jobs if (job.case.id, job.check) in chosen]
    faults = ["garbage", "crash", "exception"]
    planted = [one for ones in audit(wanted, faults, None, 120) for one in ones]
    assert sum(one.was_known for one in planted) > 400
    assert [one for one in planted if not (one.caught or is_the_defects_own_effect(one))] == []


def is_the_defects_own_effect(planted):
    effects = [effect for name in planted.defects for effect in BY_NAME[name].effects]
    return planted.fault == "crash" and any(
        isinstance(effect, Crashes) and "SIGSEGV" in effect.signals for effect in effects
    )


@pytest.mark.parametrize(
    ("case_id", "check", "seed"),
    [
        ("_contrib_RROIAlign/spatial_scale=1.0/sampling_ratio=2/float64/values=inf", "forward", 52),
        ("_contrib_SyncBatchNorm/statistics/values=offset", "forward", 52),
        ("_npi_floor_divide/both/float16+float32", "precision", 52),
        ("_npi_svd/square/D=16", "gradient", 52),
        ("_npi_tensorsolve/matrix/out=larger", "errors", 52),
        ("_npi_tensorsolve/matrix/out=other-dtype", "errors", 52),
        ("_sg_onednn_selfatt_qk_split/base/near=dot.left/int8=auto", "int8", 52),
        ("conv+copy/base/int8=uint8,u", "int8", 52),
        ("fc+act+next/act.act_type=relu/near=fc.consumer-last/int8=auto", "int8", 52),
        ("Pooling/window/pad=1x1/pooling_convention=valid/bfloat16/values=nan", "precision", 63),
        ("softmax_cross_entropy/base/float16/values=large", "precision", 66),
        ("signum_update/base/M=4099", "forward", 66),
    ],
)
def test_rare_data_gives_nothing_unexpected(worker, case_id, check, seed):
    job = Job(opcfg.builtin().case(case_id), check, seed=seed)
    (result,) = Judge(REGISTER).results(worker, [job])
    assert not result.status.is_unexpected, result.message


def test_both_kinds_of_kernel_really_run(worker):
    assert verdict(worker, "Convolution/image/num_filter=17").kernel == "onednn"
    assert verdict(worker, "Convolution/image/num_filter=17/native").kernel == "native"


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


def test_ids_are_unique_and_need_no_quoting_and_every_released_one_is_there():
    ids = [case.id for case in opcfg.builtin().cases(full=True)]
    assert len(set(ids)) == len(ids)
    assert [i for i in ids if shlex.quote(i) != i] == []
    packed = Path(__file__).with_name("released_ids.txt.xz").read_bytes()
    assert set(lzma.decompress(packed).decode().split()) - set(ids) == set()
