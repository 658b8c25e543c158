from collections import namedtuple

import numpy as np
import pytest
from support import IS_MXNET1, verdict

import opcfg
from opcfg import OpcfgError
from opcfg.op_cfg import (
    CFG_BASED_ON,
    CFG_RTOL_ATOL,
    CFG_SUBGRAPH,
    CfgBasedArg,
    SubgraphCfg,
    TensorArg,
    common_weight_tensor,
    default_tensor,
    get_all_ops_cfgs,
    get_op_sym_fn,
    get_symblock_from_args_scenario,
    load_table,
    product_dict,
    resolve_cfg_references,
)

OLD_STYLE = """
from opcfg.op_cfg import CFG_RTOL_ATOL, get_all_ops_cfgs, get_op_cfg_generator
from opcfg.op_cfg import get_symblock_from_args_scenario
import mxnet as mx
import numpy as np
import pytest

@pytest.mark.parametrize(
    "op_name,scenario",
    get_op_cfg_generator(get_all_ops_cfgs("float32"), "float32"),
    ids=lambda value: str(value)[-200:],
)
def test_op(op_name, scenario):
    block, inputs = get_symblock_from_args_scenario(op_name, scenario)
    assert isinstance(block, mx.gluon.SymbolBlock)
    rtol, _ = scenario.get(CFG_RTOL_ATOL, (0.01, None))
    calls = block(*inputs), block(*inputs)
    first, second = ([y] if isinstance(y, mx.nd.NDArray) else y for y in calls)
    for a, b in zip(first, second):
        a, b = a.astype("float32").asnumpy(), b.astype("float32").asnumpy()
        assert np.isfinite(a).all()
        np.testing.assert_allclose(a, b, rtol=rtol)
"""


def users_table():
    return {
        "FullyConnected": {
            "bias": [CfgBasedArg(lambda cfg: default_tensor((cfg["num_hidden"],), "float32"))],
            "num_hidden": [CfgBasedArg(lambda cfg: cfg["data"].shape[0] + 1)],
            "data, flatten": [
                (default_tensor(2, "float32"), True),
                (default_tensor(3, "float32"), False),
            ],
            "weight": [TensorArg(common_weight_tensor)],
        },
        "_sg_onednn_fully_connected": {
            CFG_BASED_ON: "FullyConnected",
            CFG_SUBGRAPH: [SubgraphCfg("FullyConnected", "ONEDNN")],
            CFG_RTOL_ATOL: [(1e-4, 1e-5)],
            "flatten": [True],
        },
        "Reshape": {"0": [default_tensor(2, "float32")], "1": [(-1,), (4, 16)]},
        "_split_v2": {"ary": [default_tensor(2, "float32")], "indices_or_sections": [2, (1, 3)]},
        "_npi_add": {"0": [default_tensor(2, "float32")], "1": [default_tensor(1, "float32")]},
        "stack": {
            "0": [default_tensor(1, "float32")],
            "1": [default_tensor(1, "float32")],
            "axis": [1],
        },
    }


def test_an_old_style_test_passes_under_xdist(pytester):
    pytester.makepyfile(OLD_STYLE)
    outcomes = pytester.runpytest_subprocess("-n2").parseoutcomes()
    assert outcomes["passed"] > 200
    assert not {"failed", "errors", "skipped"} & set(outcomes)


@pytest.mark.parametrize("dtype", ["float32", np.int32, "bfloat16", [("bfloat16", np.uint16)]])
def test_the_table_builds_in_any_dtype(dtype):
    assert len(get_all_ops_cfgs(dtype)) == (52 if IS_MXNET1 else 58)


def test_a_block_takes_bfloat16_and_then_the_same_values_widened():
    # A sum has a bfloat16 kernel on every CPU.
    scenario = next(product_dict(get_all_ops_cfgs("bfloat16")["elemwise_add"]))
    block, inputs = get_symblock_from_args_scenario("elemwise_add", scenario)
    narrow = block(*inputs).astype("float32").asnumpy()
    wide = block(*(x.astype("float32") for x in inputs)).asnumpy()
    np.testing.assert_allclose(narrow, wide, rtol=0.01)
    assert not np.array_equal(narrow, wide)


def test_a_users_table_with_inheritance_and_derived_arguments():
    table, name = users_table(), "_sg_onednn_fully_connected"
    scenarios = list(product_dict(resolve_cfg_references(table[name], table)))
    assert [(s["data"].ndim, s["flatten"]) for s in scenarios] == [(2, True), (3, True)]
    block, inputs = get_symblock_from_args_scenario(name, scenarios[1])
    data, weight, bias = (x.asnumpy() for x in inputs)
    right = data.reshape(8, 64) @ weight.T + bias
    np.testing.assert_allclose(block(*inputs).asnumpy(), right, atol=1e-5)
    assert right.shape == (8, 9)


def test_a_loaded_table_is_checked_against_the_catalogs_references():
    report = opcfg.run(load_table(users_table()).cases(), checks=["forward"])
    assert {result.status for result in report.results} == {"passed"}
    assert {result.id.split("/")[0] for result in report.results} == set(users_table())


def test_the_builtin_table_loads_too():
    report = opcfg.run(load_table(get_all_ops_cfgs("float32")).cases(), checks=["forward"])
    assert [(result.id, result.message) for result in report.unexpected] == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": {CFG_BASED_ON: "Reshap"}, "Reshape": {}}, "entry 'a', unknown base.*'Reshape'"),
        ({"a": {CFG_BASED_ON: "b"}, "b": {CFG_BASED_ON: "a"}}, "form a cycle"),
        ({"Activation": {"act_type": []}}, "argument 'act_type'.*empty"),
        ({"Activation": {"act_type": "relu"}}, "expected a list of alternatives"),
        ({"Activation": {"a,b": [(1,)]}}, "needs 2 values"),
        ({"Activation": {"a": [CfgBasedArg(lambda cfg: cfg["b"])]}}, "depends on 'b'"),
        ({"Activaton": {"a": [1]}}, "did you mean 'Activation'"),
    ],
)
def test_mistakes_in_a_table_are_named(table, message):
    with pytest.raises(OpcfgError, match=message):
        load_table(table)


@pytest.mark.parametrize("name", ["Concat", "_npi_sum", "_npx_reshape", "_contrib_quantize_v2"])
def test_symbol_functions_resolve(name):
    assert callable(get_op_sym_fn(name))


def test_a_table_made_with_the_classes_and_habits_of_mxnets_own_module_loads(worker):
    tensor_arg = namedtuple("TensorArg", ["gen_tensor"])
    based_arg = namedtuple("CfgBasedArg", ["gen_arg"])
    matrix, image = default_tensor(2, "float32"), default_tensor(4, "float32")
    table = {
        "FullyConnected": {
            "data,no_bias": [(matrix, True)],
            "weight": [tensor_arg(common_weight_tensor)],
            "num_hidden": [based_arg(lambda cfg: cfg["data"].shape[0] - 5)],
        },
        # These leave out defaults, or give what only master takes.
        "take": {"a,indices": [(matrix, default_tensor(1, "float32").abs().astype("int32"))]},
        "stack": {"0,1": [(matrix, matrix)]},
        "LRN": {"data,nsize": [(matrix, 3)]},
        "_contrib_AdaptiveAvgPooling2D": {"data,kernel,output_size": [(image, (2, 2), (4, 4))]},
        "Activation": {"data": [matrix], "act_type": ["relu", "mish"]},
        "masked_softmax": {"data,mask": [(matrix, (matrix > 0).astype("bool"))]},
    }
    cases = [case for case in load_table(table).cases() if not case.changes]
    results = [verdict(worker, case, known=True) for case in cases]
    others = {r.id: (r.status, r.message) for r in results if r.status != "passed"}
    lacking = {
        "Activation.scenario1/base": (
            "unsupported",
            "this build's Activation has no act_type=mish",
        ),
        "masked_softmax/base": ("unsupported", "MXNet 1.9.1 has no operator masked_softmax"),
    }
    assert (len(results), others) == (8, lacking if IS_MXNET1 else {})
