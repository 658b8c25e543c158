"""What the shell says about oneDNN changes no verdict without being named."""

import pytest
from support import IS_MXNET1, verdict

from opcfg.backend.kernels import Primitive, Trace
from opcfg.catalog import builtin
from opcfg.runner.gate import Gate
from opcfg.runner.jobs import Job
from opcfg.runner.worker import Worker

FUSION = "conv+sum/odd"
NAME = "MKLDNN" if IS_MXNET1 else "ONEDNN"


@pytest.mark.parametrize(
    ("start", "attributes"),
    [
        ("onednn_verbose,exec", "attr-post-ops:sum+eltwise_relu:0:1 "),
        ("dnnl_verbose,1693.5,exec", "attr-oscale:2 attr-post-ops:sum:0.5+eltwise_relu:1e+06 "),
        ("dnnl_verbose,exec", "oscale:0:2;post_ops:'sum;eltwise_relu:0:1;';"),
    ],
)
def test_the_log_of_each_release_of_onednn_is_read(start, attributes):
    with Trace() as trace, open(1, "w", closefd=False) as log:
        print(
            f"{start},cpu,convolution,jit,forward,src,{attributes},alg,mb1,0.1",
            file=log,
            flush=True,
        )
        found = trace.primitives()
    assert found == [Primitive("convolution", "jit", ("sum", "eltwise_relu"))]


def test_the_shells_settings_neither_hide_a_fusion_nor_stop_one_unnamed(monkeypatch):
    switch = f"MXNET_DISABLE_{NAME}_FUSE_CONV_BN"
    for name, value in {"ONEDNN_VERBOSE": "0", "DNNL_VERBOSE_TIMESTAMP": "1", switch: "1"}.items():
        monkeypatch.setenv(name, value)
    with Worker() as worker:
        assert verdict(worker, FUSION, "fusion").status == "passed"
        stopped = verdict(worker, "conv+bn/odd", "fusion")
    assert (stopped.status, f"{switch}=1 is set" in stopped.message) == ("failed", True)


def test_with_onednn_off_what_needs_it_is_unsupported_unless_it_is_required(monkeypatch):
    monkeypatch.setenv(f"MXNET_{NAME}_ENABLED", "0")
    reason = f"oneDNN is switched off by MXNET_{NAME}_ENABLED=0"
    checks = {FUSION: "fusion", f"{FUSION}/int8=int8,ss": "int8", "graph.sum/base": "ways"}
    jobs = [Job(builtin().case(case_id), check) for case_id, check in checks.items()]
    with Worker() as worker:
        free = [(r.status, r.message) for r in Gate(jobs).results(worker, jobs[:2])]
        required = list(Gate(jobs, require_onednn=True).results(worker, jobs))
    assert free == [("unsupported", reason)] * 2
    assert [(r.status, reason in r.message) for r in required[:2]] == [("failed", True)] * 2
    assert not required[2].status.is_unexpected
