import json

import pytest
from support import IS_MXNET1, cli, symptoms, verdict

from opcfg import UNFUSED, Op, Subgraph, fused, link, normal


def test_the_post_ops_that_ran_are_read_from_onednn(worker):
    result = verdict(worker, "conv+bn+sum+act/odd", "fusion")
    assert result.status == "passed"
    assert any(ran.endswith("+sum+eltwise_relu") for ran in result.observed["primitives"])


def test_a_users_own_pattern(worker):
    op = Op(
        "mine",
        nodes={"fc": "FullyConnected", "act": "Activation"},
        args={"fc.data": normal(3, 7), "act.data": link("fc"), "act.act_type": "sigmoid"},
        subgraph=Subgraph([fused("_sg_onednn_fully_connected", with_eltwise=True)]),
    )
    assert verdict(worker, op, "fusion").status == "passed"


@pytest.mark.parametrize(
    "into",
    [UNFUSED, ["_sg_onednn_conv"], [fused("_sg_onednn_conv", with_act=True), "clip"]],
    ids=["unfused", "flag not expected", "leftover expected"],
)
@pytest.mark.parametrize("check", ["forward", "fusion"])
def test_other_nodes_than_the_expected_fail(worker, into, check):
    op = Op("wrong", based_on="conv+clip", subgraph=Subgraph(into))
    assert symptoms(verdict(worker, op, check)) == {"unfused"}


def test_a_backend_that_the_build_lacks_is_an_error(worker):
    op = Op("typo", based_on="conv+clip", subgraph=Subgraph(UNFUSED, backend="ONEDN"))
    result = verdict(worker, op, "fusion")
    assert result.status == "failed"
    assert "has no subgraph backend 'ONEDN'" in result.message


@pytest.mark.parametrize(
    ("case_id", "defect"),
    [
        ("conv+act/odd/near=conv.output-last", "fusion-swallows-output"),
        ("conv+bn/odd/near=bn.axis,axis=3,use_global_stats=False", "conv-batchnorm-axis"),
        ("fc+sum/odd/near=sum.repeated", None if IS_MXNET1 else "dense-sum-of-itself"),
        ("bn+relu/base/near=bn.eps", None if IS_MXNET1 else "batchnorm-relu-loses-attributes"),
    ],
)
def test_neighbours_find_the_faults_of_the_passes(worker, case_id, defect):
    result = verdict(worker, case_id, "fusion", known=True)
    assert (result.status, result.defects) == (("known", (defect,)) if defect else ("passed", ()))


def test_switching_a_fusion_off_fails_just_the_cases_that_expect_it(tmp_path):
    switch = f"MXNET_DISABLE_{'MKLDNN' if IS_MXNET1 else 'ONEDNN'}_FUSE_CONV_SUM"
    path = tmp_path / "report.json"
    cli(
        "run", "conv+*/odd", "conv+sum/*near*", "--check", "fusion", "--json", path, **{switch: "1"}
    )
    failed = {r["id"] for r in json.loads(path.read_text())["results"] if r["status"] == "failed"}
    names = ["sum", "sum+act", "sum+leaky", "sum+clip", "bn+sum", "bn+sum+act"]
    names += [] if IS_MXNET1 else ["sum.numpy"]
    assert failed == {f"conv+{name}/odd" for name in names}
