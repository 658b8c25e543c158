"""Defects of activation functions."""

from typing import Any

import numpy as np

from opcfg.catalog.layers.activation import leaky_relu
from opcfg.catalog.shared.templates import single
from opcfg.defects.conditions import has_empty_operand, is_adding, is_one_of, storage_of
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    FORWARD,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Formula,
    Garbage,
    GradientOnlyAt,
    GradientWithin,
    OnlyAt,
    Raises,
    Shows,
    Within,
)
from opcfg.defects.formulas import LARGEST32, ULP32, as_float32, gelu_by_tanh
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1_7, V2, Defect
from opcfg.defects.rewrites import WITH_DENSE_OPERANDS
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import adds, gives, has_gradient, runs, writes
from opcfg.defects.templates import kept_beside_empty
from opcfg.graph.graph import Source
from opcfg.graph.terms import Operand, Term, op, same
from opcfg.numerics.arrays import Array, float_info
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _on_first(result: Any, change: Formula) -> Any:
    """A reference's result, with its first output changed."""
    return (change(result[0]), *result[1:]) if isinstance(result, tuple) else change(result)


def _negative_part(data: Operand) -> Term:
    return op("negative", op("relu", op("negative", data)))


def _softplus(data: Operand) -> Term:
    """max(x, 0) + log1p(exp(-|x|)). At 0 only the maximum has a slope, so the gradient is 1/2."""
    positive = op("_maximum_scalar", data, scalar=0)
    tail = op("log1p", op("exp", op("elemwise_sub", _negative_part(data), positive)))
    return op("elemwise_add", positive, tail)


def _spelled_out(data: Source, act_type: str = "log_sigmoid") -> Term:
    if act_type == "softrelu":
        return _softplus(data)
    if act_type == "mish":
        return op("elemwise_mul", data, op("tanh", _softplus(data)))
    return op("negative", _softplus(op("negative", data)))


def _underflows(scene: Scene, data: Array) -> Array:
    """Where the sigmoid, which is exp(x) there, is subnormal and so flushed to 0."""
    return data < np.log(
        float(float_info("float64" if scene.dtype == "float64" else "float32").tiny)
    )


def _selu(data: Array) -> Array:
    return single(_SELU_SCALE) * np.where(data > 0, data, single(_SELU_ALPHA) * np.expm1(data))


def _selu_gradient(head: Array, data: Array) -> Array:
    """ELU's rule, alpha + y, on an output y that has been scaled already."""
    return head * single(_SELU_SCALE) * np.where(data > 0, 1, single(_SELU_ALPHA) + _selu(data))


def _product_in_float32(right: Formula, data: Array) -> Any:
    def rounded(negated_slopes: Array) -> Array:
        return np.where(data > 0, data, as_float32(as_float32(data) * as_float32(-negated_slopes)))

    return _on_first(right(data=-np.ones(data.shape)), rounded)


def _gradient_by_output(head: Array, data: Array, slope: float, act_type: str = "leaky") -> Array:
    output = leaky_relu(data, act_type=act_type, slope=slope)
    return head * np.where(output > 0, 1, single(slope) + (output if act_type == "elu" else 0))


def _by_halves(data: Source, slope: float, act_type: str = "leaky") -> Term:
    negative = op("expm1", _negative_part(data)) if act_type == "elu" else _negative_part(data)
    scaled = op("_mul_scalar", negative, scalar=single(slope))
    return op("elemwise_add", op("relu", data), scaled)


def _prelu_by_parts(scene: Scene, data: Source, gamma: Source) -> Term:
    """A vector of slopes lies along the channels."""
    rank, slopes = scene.values(data).ndim, op("_copy", gamma)
    if scene.values(gamma).ndim == 1 and rank > 1:
        slopes = op("Reshape", gamma, shape=(1, -1, *[1] * (rank - 2)))
    below = op("broadcast_mul", op("relu", op("negative", data)), slopes)
    return op("elemwise_sub", op("relu", data), below)


def _gelu_by_erf(data: Source) -> Term:
    share = op("_plus_scalar", op("erf", op("_mul_scalar", data, scalar=0.5**0.5)), scalar=1)
    return op("elemwise_mul", op("_mul_scalar", data, scalar=0.5), share)


def _is_just_positive(data: Array) -> Array:
    return (data > 0) & (data <= 2.0**-24)


DEFECTS = [
    Defect(
        "relu-drops-nan",
        "ReLU turns NaN into 0, which hides a diverged model.",
        severity=EDGE,
        operators="Activation _contrib_BatchNormWithReLU",
        kernel="onednn",
        when=lambda act_type="relu": act_type == "relu",
        effect=Computes(lambda right: _on_first(right(), lambda y: np.where(np.isnan(y), 0, y))),
        workaround="Use the `relu` operator, which oneDNN does not take over.",
        cure=Rewrite(
            lambda node, data: op(
                "relu",
                data
                if node.operator == "Activation"
                else op("BatchNorm", *node.sources, **node.attrs),
            )
        ),
        script=gives("Activation", '[np.nan], act_type="relu"', "[np.nan]"),
    ),
    Defect(
        "softplus-cancellation",
        "Far from zero, softrelu, log_sigmoid and mish are off by an ulp of the input, so a "
        "result near 0 can have the wrong sign, or no right digit.",
        severity=PRECISION,
        operators="Activation",
        kernel="onednn",
        when=lambda act_type: act_type in ("softrelu", "log_sigmoid", "mish"),
        # The result is a sum of two terms as large as x, each good to half an ulp. Mish is
        # x times a function of 1 + exp(x), which is good to half an ulp of 1.
        effect=Within(lambda data: ULP32 * np.abs(data)),
        cure=Rewrite(_spelled_out),
        workaround="Write softrelu as `maximum(x, 0) + log1p(exp(-abs(x)))`, log_sigmoid as "
        "`-softrelu(-x)`, and mish as `x * tanh(softrelu(x))`.",
        script="""
            x = np.linspace(-80, -9, 999, dtype="f")
            close(call("Activation", x, act_type="softrelu"), np.log1p(np.exp(x)), atol=5e-7)
        """,
    ),
    Defect(
        "log-sigmoid-underflow",
        "Below about -87 (-708 in float64) the result is -inf, where it should be the input.",
        severity=EDGE,
        aliases=("log-sigmoid-operator-underflow",),
        source="src/operator/mshadow_op.h: log_sigmoid",
        operators="Activation log_sigmoid",
        builds=(V2,),
        kernel="native",
        when=lambda scene, data, act_type="log_sigmoid": (
            act_type == "log_sigmoid" and _underflows(scene, data).any()
        ),
        effect=Computes(
            lambda scene, right, data: np.where(_underflows(scene, data), -np.inf, right())
        ),
        cure=Rewrite(_spelled_out),
        workaround="Use `minimum(x, 0) - log1p(exp(-abs(x)))`.",
        script=gives("log_sigmoid", "[-100]", "[-100]"),
    ),
    Defect(
        "softrelu-cut-off",
        "Above 20, softrelu returns its input, which in float64 is off by up to 2e-9.",
        severity=PRECISION,
        source="src/operator/mshadow_op.h: softrelu",
        operators="Activation",
        dtypes="float64",
        when=lambda act_type: act_type == "softrelu",
        effect=Computes(lambda right, data: np.where(data > 20, data, right())),
        cure=Rewrite(_spelled_out),
        workaround="Use `maximum(x, 0) + log1p(exp(-abs(x)))`.",
        script="""
            y = call("Activation", np.array([20.5]), act_type="softrelu")
            close(y, [np.logaddexp(0, 20.5)], rtol=1e-13)
        """,
    ),
    Defect(
        "selu-gradient",
        "SELU's gradient is wrong for every negative input, and turns negative below about -3.",
        severity=SERIOUS,
        source="src/operator/mshadow_op.h: selu_grad",
        operators="LeakyReLU",
        when=lambda act_type: act_type == "selu",
        effect=ComputesGradient(_selu_gradient),
        cure=Rewrite(
            lambda data: op(
                "_mul_scalar",
                op("LeakyReLU", data, act_type="elu", slope=_SELU_ALPHA),
                scalar=_SELU_SCALE,
            )
        ),
        workaround="Use `1.0507 * LeakyReLU(x, act_type='elu', slope=1.6733)`.",
        script='close(gradients("LeakyReLU", [-4], act_type="selu")[0], [0.0322006], rtol=1e-3)',
    ),
    Defect(
        "leaky-relu-in-float32",
        "In float64, negative inputs are multiplied by their slope with float32's precision and "
        "range.",
        severity=PRECISION,
        source="src/operator/mshadow_op.h: xelu",
        operators="LeakyReLU",
        dtypes="float64",
        when=lambda act_type="leaky": act_type in ("leaky", "prelu", "rrelu"),
        effect=Computes(_product_in_float32),
        workaround="Use `relu(x) - slope * relu(-x)`.",
        script='close(call("LeakyReLU", np.array([-0.1])), [-0.025], rtol=1e-12)',
    ),
    Defect(
        "gelu-in-float32",
        "In float64, GELU and its gradient have only float32's precision and range.",
        severity=PRECISION,
        source="src/operator/mshadow_op.h: gelu, gelu_grad",
        operators="LeakyReLU",
        dtypes="float64",
        when=lambda act_type: act_type == "gelu",
        # x * (1 + erf(x / sqrt(2))) / 2 rounds six times, each by at most half an ulp of x.
        # Its slope is at most 1.13, and rounds twice as often.
        effect=(
            Within(lambda data: 3 * ULP32 * np.abs(data)),
            OnlyAt(lambda got, data: ~np.isfinite(got) & (np.abs(data) > LARGEST32)),
            GradientWithin(lambda head: 6 * ULP32 * np.abs(head)),
        ),
        cure=Rewrite(_gelu_by_erf),
        workaround="Use `x * (1 + erf(x / sqrt(2))) / 2`.",
        script=gives(
            "LeakyReLU", 'np.array([1.0]), act_type="gelu"', "[0.8413447460685429], rtol=1e-12"
        ),
    ),
    Defect(
        "selu-in-float32",
        "In float64, SELU has only 7 digits, since its two constants are float32.",
        severity=PRECISION,
        source="src/operator/mshadow_op.h: SELU_ALPHA, SELU_LAMBDA",
        operators="LeakyReLU",
        dtypes="float64",
        when=lambda act_type: act_type == "selu",
        effect=Computes(_selu),
        script=gives(
            "LeakyReLU", 'np.array([1.0]), act_type="selu"', "[1.0507009873554805], rtol=1e-12"
        ),
    ),
    Defect(
        "elu-gradient-just-above-zero",
        "ELU's gradient is `slope` and not 1 for a positive input under 6e-8, whose exponential "
        "rounds to 1.",
        severity=PRECISION,
        operators="LeakyReLU",
        kernel="onednn",
        when=lambda data, act_type: act_type == "elu" and _is_just_positive(data).any(),
        effect=GradientOnlyAt(_is_just_positive),
        cure=Setting(native=True),
        workaround="Switch oneDNN off.",
        script=has_gradient("LeakyReLU", '[1e-8], act_type="elu"', "[1]"),
    ),
    Defect(
        "negative-slope-gradient",
        "With a negative slope, backward takes the output's sign for the input's, and gives 1.",
        severity=EDGE,
        source="src/operator/leaky_relu-inl.h: LeakyReLUOp::Backward",
        operators="LeakyReLU",
        kernel="native",
        when=lambda slope, act_type="leaky": slope < 0 and act_type in ("leaky", "elu"),
        effect=ComputesGradient(_gradient_by_output),
        cure=Rewrite(_by_halves),
        workaround="Use `relu(x) - slope * relu(-x)`, or `relu(x) + slope * expm1(-relu(-x))`.",
        script='close(gradients("LeakyReLU", [-1], slope=-0.5)[0], [-0.5])',
    ),
    Defect(
        "prelu-slope-for-each-element",
        "Shape inference accepts a `gamma` of the data's shape, but past two axes the kernel "
        "raises.",
        severity=EDGE,
        source="src/operator/leaky_relu-inl.h: LeakyReLUOp::expand_shape",
        operators="LeakyReLU",
        when=lambda gamma: gamma.ndim > 2,
        effect=Raises("Cannot broadcast gamma to data"),
        cure=Rewrite(
            lambda data, gamma: op(
                "elemwise_add", op("relu", data), op("broadcast_mul", _negative_part(data), gamma)
            )
        ),
        workaround="Use `relu(x) - gamma * relu(-x)`.",
        script=runs("LeakyReLU", 'ramp(2, 3, 4), ramp(2, 3, 4), act_type="prelu"'),
    ),
    Defect(
        "clip-ignores-add",
        "The gradient overwrites the buffer under `grad_req='add'`.",
        severity=EDGE,
        source="src/operator/tensor/matrix_op-inl.h: ClipGrad_",
        operators="clip",
        when=is_adding,
        effect=Buffer(held=0),
        cure=Rewrite(lambda node, data: same(node, data=op("_mul_scalar", data, scalar=1))),
        workaround="Clip `x * 1`, whose own gradient is added rightly.",
        script=adds("clip", "[1], a_min=0, a_max=2"),
    ),
    kept_beside_empty(
        "empty-prelu-keeps-gradient",
        "With an empty batch, the gradient of PReLU's slopes",
        of="gamma",
        source="src/operator/leaky_relu-inl.h: LeakyReLUGradCompute",
        operators="LeakyReLU",
        script=writes("LeakyReLU", 'np.ones((0, 2), "f"), [1, 1], act_type="prelu"'),
    ),
    Defect(
        "rrelu-training-crashes",
        "`rrelu` crashes or raises in training: it draws from a random generator that it never "
        "asked for.",
        severity=SERIOUS,
        source="src/operator/leaky_relu-inl.h: LeakyReLUOp::Forward",
        operators="LeakyReLU",
        when=lambda act_type, training: act_type == "rrelu" and training,
        effect=(Crashes("SIGSEGV"), Raises("req.type == ResourceRequest::k")),
        workaround="Draw the slopes with `random.uniform`, and multiply the negative part by them.",
        script="""
            with mx.autograd.train_mode():
                call("LeakyReLU", [-1, 2], act_type="rrelu")
        """,
    ),
    Defect(
        "prelu-slope-gradient-in-graph",
        "In a hybridized network, the gradient of PReLU's slope is wrong: that of the data is "
        "written over the incoming gradient first.",
        severity=SERIOUS,
        operators="LeakyReLU",
        when=lambda moment, graph, node, act_type: (
            act_type == "prelu" and graph.users(node) and moment.interface != "imperative"
        ),
        effect=Garbage(at=BACKWARD),
        source="src/operator/leaky_relu.cc: FInplaceOption of _backward_LeakyReLU",
        cure=Rewrite(_prelu_by_parts),
        workaround="Use `relu(x) - slope * relu(-x)`.",
        script="""
            x, slope = array([[-1, -2]]), array([0.5])
            x.attach_grad(), slope.attach_grad()
            net = mx.sym.LeakyReLU(mx.sym.var("x") * 1, mx.sym.var("slope"), act_type="prelu") * 1
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(x, slope)
            y.backward()
            close(slope.grad, [-3])
        """,
    ),
    Defect(
        "gelu-by-tanh",
        "oneDNN's kernel is the tanh approximation, which is up to 5e-4 from the documented GELU "
        "and from the native kernel.",
        severity=PRECISION,
        source="src/operator/nn/mkldnn/mkldnn_act.cc: GetMKLDNNActAlgo",
        operators="LeakyReLU",
        kernel="onednn",
        when=lambda act_type: act_type == "gelu",
        effect=(Computes(gelu_by_tanh), Shows(Symptom.NOT_EXECUTED)),
        builds=(V1_7,),
        workaround="Use `x * (1 + erf(x / sqrt(2))) / 2`.",
        script=gives("LeakyReLU", '[-1], act_type="gelu"', "[-0.158655254]"),
    ),
    Defect(
        "relu-of-minus-infinity",
        "oneDNN's ReLU multiplies by a slope of 0, so it turns -inf into NaN.",
        severity=EDGE,
        operators="Activation",
        kernel="onednn",
        when=lambda data, act_type: act_type == "relu" and np.isneginf(data).any(),
        effect=Computes(lambda right, data: np.where(np.isneginf(data), np.nan, right())),
        builds=(V1_7,),
        workaround="Use the `relu` operator, which oneDNN does not take over.",
        script=gives("Activation", '[-np.inf], act_type="relu"', "[0]"),
    ),
    Defect(
        "empty-prelu-divides-by-zero",
        "Without oneDNN, PReLU on an empty input kills the process.",
        severity=EDGE,
        source="src/operator/leaky_relu-inl.h: LeakyReLUCompute",
        operators="LeakyReLU",
        kernel="native",
        when=lambda data, act_type: act_type == "prelu" and not data.size,
        effect=Crashes("SIGFPE"),
        builds=(V1_7,),
        workaround="Skip empty batches.",
        script=runs("LeakyReLU", 'np.ones((0, 2), "f"), [0.5], act_type="prelu"'),
    ),
    Defect(
        "tanh-drops-nan",
        "oneDNN's tanh turns NaN into 1, which hides a diverged model.",
        severity=EDGE,
        operators="Activation",
        kernel="onednn",
        when=lambda data, act_type: act_type == "tanh" and np.isnan(data).any(),
        effect=Computes(lambda right, data: np.where(np.isnan(data), 1, right())),
        builds=(V1_7,),
        cpu="with AVX2 at least",
        workaround="Use the `tanh` operator, which oneDNN does not take over.",
        script=gives("Activation", '[np.nan], act_type="tanh"', "[np.nan]"),
    ),
    Defect(
        "sparse-clip-raises",
        "On a sparse array, a range that leaves out 0 raises, though the documentation has it.",
        severity=EDGE,
        source="src/operator/tensor/matrix_op.cc: clip's FInferStorageType",
        operators="clip",
        when=lambda scene, a_min, a_max: (
            storage_of(scene, "data") != "default" and not a_min <= 0 <= a_max
        ),
        effect=Raises("Operator not implemented", at=ANYWHERE),
        cure=WITH_DENSE_OPERANDS,
        workaround='Call `tostype("default")` first.',
        script=runs("clip", 'array([[0, 3]]).tostype("row_sparse"), a_min=1, a_max=2'),
    ),
    Defect(
        "clip-crossed-ends",
        "With `a_min` above `a_max`, values above `a_max` become `a_max` and the others `a_min`. "
        "The documented formula gives `a_min` for all, and NumPy `a_max`.",
        severity=EDGE,
        source="src/operator/tensor/matrix_op-inl.h: clip::Map",
        operators="clip",
        when=lambda a_min, a_max: a_min > a_max,
        effect=Computes(
            lambda data, a_min, a_max: np.where(data > a_max, a_max, np.maximum(data, a_min))
        ),
        workaround="Order the ends.",
        script=gives("clip", "[0, 3], a_min=2, a_max=1", "[2, 2]"),
    ),
    Defect(
        "rrelu-gradient-in-predict-mode",
        "In predict mode, the gradient of `rrelu` below 0 is made from uninitialised memory: "
        "backward reads slopes that only training writes.",
        severity=EDGE,
        source="src/operator/leaky_relu-inl.h: LeakyReLUOp::Backward",
        operators="LeakyReLU",
        when=lambda act_type, training: act_type == "rrelu" and not training,
        effect=GradientOnlyAt(lambda data: data <= 0),
        workaround="Use `leaky`, with the mean of the two bounds as its slope.",
        script=has_gradient(
            "LeakyReLU", '-ramp(99), act_type="rrelu", training=False', "np.full(99, 0.2295)"
        ),
    ),
    Defect(
        "empty-batch-raises",
        "With oneDNN on, an empty batch raises, as in `Dense(activation='relu')`, though `npx` "
        "takes NumPy's shapes. A dense layer's backward pass may also damage memory.",
        severity=EDGE,
        source="src/ndarray/ndarray.cc: NDArray::SetDNNLMem",
        operators="Activation Convolution Deconvolution FullyConnected Pooling Flatten amp_cast "
        "amp_multicast slice",
        kernel="onednn",
        when=lambda scene, node: (
            has_empty_operand(scene, node) or not scene.values(Link(node.name)).size
        ),
        effect=(
            Raises("Check failed: delay_alloc", at=(*FORWARD, *BACKWARD)),
            # It has queued the weights' gradient by then, which the next kernel runs on freed
            # memory.
            Corrupts(at=BACKWARD, when=is_one_of("FullyConnected")),
        ),
        cure=Setting(native=True),
        workaround="Skip empty batches, or switch oneDNN off.",
        script=runs("Activation", 'np.ones((0, 2), "f"), act_type="relu"'),
    ),
    Defect(
        "leaky-relu-of-scalar",
        "A 0-d array raises, though `npx` takes NumPy's shapes.",
        severity=EDGE,
        source="src/operator/leaky_relu-inl.h: LeakyReLUOp::Forward",
        operators="LeakyReLU",
        when=lambda data: data.ndim == 0,
        effect=Raises(r"index = 0 must be in range \[0, 0\)", at=(*FORWARD, *BACKWARD)),
        workaround="Give it an axis of size 1.",
        script=runs("LeakyReLU", "np.float32(1)"),
    ),
]
