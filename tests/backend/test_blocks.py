import numpy as np
import pytest
from support import IS_MXNET1, first_case, python

import opcfg
from opcfg import Op, OpcfgError, from_values, normal
from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.numerics.arrays import narrow
from opcfg.spec import dtypes


def built(case_id):
    return opcfg.build(opcfg.builtin().case(case_id))


@pytest.mark.parametrize(
    "case_id",
    [
        "Convolution/image/num_filter=17",
        "_contrib_AdaptiveAvgPooling2D/uneven",
        "_npi_sum/all",
        "_npi_add/same/M=0",
        "_split_v2/indices",
        "conv+bn+sum+act/odd",
    ],
)
def test_a_case_is_a_real_symbolblock_with_a_reference(case_id):
    case = built(case_id)
    assert isinstance(case.block, opcfg.load_mxnet().gluon.SymbolBlock)
    outputs = case.block(*case.inputs)
    case.assert_close(outputs)
    first = outputs[0] if isinstance(outputs, list) else outputs
    np.testing.assert_allclose(to_numpy(first), case.reference[0], rtol=1e-3, atol=1e-3)


def test_assert_close_fails_on_a_wrong_output():
    case = built("_copy/matrix")
    with pytest.raises(AssertionError, match=r"_copy/matrix: output.*expected"):
        case.assert_close(case.inputs[0] * 2)


def test_mxnet_infers_shapes_and_dtypes_and_states_come_last():
    case = built("BatchNorm/image/fix_gamma=False/float16")
    assert case.input_names == ["data", "gamma", "beta", "moving_mean", "moving_var"]
    assert [(x.shape, x.dtype) for x in case.inputs[1:]] == [((3,), np.float32)] * 4


def test_positional_arguments_go_to_operator_and_reference():
    args = {"0": normal(2, 3), "1": (3, 2)}
    case = opcfg.build(first_case(Op("r", operator="Reshape", args=args, reference=np.reshape)))
    case.assert_close(case.block(*case.inputs))
    assert case.reference[0].shape == (3, 2)


def test_an_argument_can_follow_an_inferred_tensor():
    args = {"bias": from_values(lambda weight: opcfg.constant(weight.sum(axis=1)))}
    case = opcfg.build(first_case(Op("f", based_on="FullyConnected", args=args)))
    _, weight, bias = (x.asnumpy() for x in case.inputs)
    assert np.array_equal(bias, weight.sum(axis=1))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"data": normal()}, "argument 'data'.*cannot infer its shape"),
        ({"data": normal(2**15, 2**15)}, "entry 'x'.*the limit"),
    ],
)
def test_an_impossible_tensor_is_refused(args, message):
    with pytest.raises(OpcfgError, match=message):
        opcfg.build(first_case(Op("x", operator="exp", args=args)))


@pytest.mark.parametrize("dtype", [d for d in dtypes.ALL if not (IS_MXNET1 and d in dtypes.LATER)])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_arrays_cross_unchanged(dtype, shape):
    values = narrow(np.random.default_rng(0).uniform(0, 9, shape), dtype)
    back = to_numpy(to_mxnet(values))
    assert (back.shape, back.dtype, back.tobytes()) == (shape, values.dtype, values.tobytes())


def test_building_leaves_modes_and_random_state_alone():
    script = """
import numpy as np, opcfg
mx = opcfg.load_mxnet()
def observe(work):
    np.random.seed(1); mx.random.seed(1)
    work()
    return mx.is_np_shape(), mx.is_np_array(), np.random.rand(), mx.nd.random.uniform().asscalar()
def build():
    for name in ("_npi_sum/all", "Convolution/line/num_filter=16"):
        case = opcfg.build(opcfg.builtin().case(name))
        case.assert_close(case.block(*case.inputs))
for mode in (lambda: None, mx.npx.reset_np, mx.npx.set_np):
    mode()
    assert observe(build) == observe(lambda: None)
"""
    ran = python("-c", script)
    assert ran.returncode == 0, ran.stderr
