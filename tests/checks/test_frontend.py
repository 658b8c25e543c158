import pytest
from support import IS_MXNET1, python, verdict

import opcfg
from opcfg.catalog.frontend.calls import entry
from opcfg.defects.register import REGISTER
from opcfg.runner.jobs import plan
from opcfg.runner.measure import audit
from opcfg.runner.verdicts import Judge

RIGHT = "mx.np.cumsum(matrix, **keywords)"
STOPPED = (
    "mx.BlockGrad(y.as_nd_ndarray()).as_np_ndarray()" if IS_MXNET1 else "mx.npx.stop_gradient(y)"
)
IN_BLOCK = (
    "mx.__name__.endswith('symbol')" if IS_MXNET1 else "mx._deferred_compute.is_deferred_compute()"
)


def planted(body):
    """A front end of `np.cumsum` that runs `body`."""
    front = {"target": "np.cumsum", "hybridizes": True, "records": True}
    return entry("planted", "matrix axis!; out", body, like=RIGHT, front=front, axis=1)


def test_a_right_front_end_passes(worker):
    assert verdict(worker, planted(RIGHT), "frontend").status == "passed"


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (f"keywords['axis'] = 0\n{RIGHT}", "elements are wrong"),
        (f"{RIGHT}.astype('float64')", "expected dtype float32"),
        (f"keywords.pop('out', None)\n{RIGHT}", "out="),
        (f"y = {RIGHT}\nmatrix[0] = 9\ny", "matrix"),
        (f"{RIGHT} * (2 if {IN_BLOCK} else 1)", "hybridized"),
        (f"{RIGHT}[:3]", "larger batch"),
        ("mx.np.cumsum(matrix, axis=7)", "Error"),
    ],
    ids=["keyword", "dtype", "out", "input", "block", "batch", "raises"],
)
def test_a_wrong_front_end_fails(worker, body, told):
    result = verdict(worker, planted(body), "frontend")
    assert result.status == "failed"
    assert told in result.message


def test_a_right_gradient_passes(worker):
    assert verdict(worker, planted(RIGHT), "autograd").status == "passed"


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (f"{RIGHT}.detach()", "recorded: gradient of matrix"),
        (f"y = {RIGHT}\ny * 2 - y.detach()", "recorded: gradient of matrix"),
        (f"y = {RIGHT}\n{STOPPED} if {IN_BLOCK} else y", "hybridized: gradient"),
    ],
    ids=["left-the-graph", "doubled", "block"],
)
def test_a_wrong_gradient_fails_though_the_result_is_right(worker, body, told):
    result = verdict(worker, planted(body), "autograd")
    assert result.status == "failed"
    assert told in result.message


def test_a_function_that_falls_back_to_numpy_has_no_gradient(worker):
    assert verdict(worker, "np.vander/base", "autograd").status == "unsupported"


def test_a_loop_that_loses_its_gradient_is_right_once_its_variables_are_shared(worker):
    assert verdict(worker, "nd.contrib.foreach/base", "autograd").status == "passed"
    result = verdict(worker, "npx.foreach/base", "autograd", known=True)
    assert list(result.defects) == ["npx-body-duplicates-inputs"] * (not IS_MXNET1)
    assert result.status == ("unsupported" if IS_MXNET1 else "known")


@pytest.mark.parametrize(
    ("case", "in_mxnet1", "in_mxnet2"),
    [
        ("np.random.choice/p/array", [], ["choice-ignores-p"]),
        ("amp.convert_hybrid_block/nothing-to-cast", [], ["amp-block-with-parameters"]),
        ("optimizer.Nadam/base", ["nadam-shares-its-schedule"], ["nadam-shares-its-schedule"]),
    ],
)
def test_real_defects_are_found_on_their_builds(worker, case, in_mxnet1, in_mxnet2):
    due = in_mxnet1 if IS_MXNET1 else in_mxnet2
    result = verdict(worker, case, "frontend", known=True)
    assert result.status == ("known" if due else "passed")
    assert set(due) <= set(result.defects)


@pytest.mark.parametrize(
    ("case", "seed"),
    [
        ("gluon.nn.Activation/activation/activation=softrelu", 3),
        ("gluon.nn.GELU/base", 4),
        ("gluon.nn.SyncBatchNorm/scale+in_channels", 3),
        ("np.polydiv/base", 7),
    ],
)
def test_rounding_that_cancellation_magnifies_is_no_alarm(worker, case, seed):
    results = list(Judge(REGISTER).results(worker, plan(opcfg.builtin().cases(case), seed=seed)))
    assert results and [r.message for r in results if r.status.is_unexpected] == []


def test_the_audit_catches_faults_in_a_passed_and_a_known_call():
    jobs = plan(opcfg.builtin().cases("np.tanh/base", "optimizer.Nadam/base", dtypes=["float32"]))
    faults = [one for ones in audit(jobs, ["garbage", "exception"], 1, 120) for one in ones]
    assert {one.was_known for one in faults} == {False, True}
    assert all(one.caught for one in faults)


def test_a_reproduction_stands_alone(command):
    script = command("repro", "lr_scheduler.CosineScheduler/learning_rate").stdout
    assert "import opcfg" not in script
    assert "AssertionError" in python("-c", script).stderr


def test_a_call_has_no_block_to_build():
    with pytest.raises(opcfg.OpcfgError, match="Python front end"):
        opcfg.build(opcfg.builtin().case("np.tanh/base"))
