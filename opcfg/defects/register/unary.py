"""Defects of the functions of one element."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.elementwise.casts import cast
from opcfg.catalog.elementwise.unary import round_half_down, smallest_float
from opcfg.catalog.shared.templates import single, truncated_divide
from opcfg.defects.conditions import is_one_of, storage_of
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    BACKWARD,
    SECOND_ORDER,
    Buffer,
    Computes,
    ComputesGradient,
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
from opcfg.defects.formulas import LARGEST32, ULP32, as_float32, for_each
from opcfg.defects.record import ANY_OPERATOR, EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import in_float32, with_dense_operands
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives
from opcfg.defects.templates import REAL_FUNCTIONS, ROUNDINGS
from opcfg.graph.graph import Node
from opcfg.graph.program import Infer, WriteInto
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array, epsilon, narrow, widen
from opcfg.numerics.reference import Between
from opcfg.numerics.symptoms import Symptom

_PI = np.float32(np.pi)
_ROOT_PI = float(np.sqrt(_PI))

_ON_STORED_VALUES = (
    "abs arcsin arcsinh arctan arctanh cbrt ceil degrees expm1 fix floor log1p negative radians "
    "relu rint round sign sin sinh sqrt square tan tanh trunc _contrib_round_ste _contrib_sign_ste"
)


def _by_way_of_dense(scene: Scene, node: Node) -> Term:
    return op("cast_storage", with_dense_operands(node), stype=storage_of(scene, "data"))


def without_nan(right: Formula) -> Array:
    return np.where(np.isnan(right()), 0, right())


def _of_operand(formula: Formula) -> Formula:
    """The classic interface calls the operand `data`, and NumPy's calls it `x`."""
    return lambda scene, data=None, x=None: formula(x if data is None else data, scene.dtype)


def _after_last_nan(node: Node, right: Formula, data: Any = None, a: Any = None) -> Array:
    """A running extreme that takes each element which it does not beat, so NaN restarts it."""
    name, values = ("data", data) if a is None else ("a", a)
    sign = 1 if node.operator.endswith("max") else -1
    places = np.arange(values.size).reshape(values.shape)

    def last(chosen: Array) -> Array:
        return sign * right(**{name: sign * chosen}, keepdims=True)

    counts = (places > last(np.where(np.isnan(values), places, -1))) | (places == last(places))
    return right(**{name: np.where(counts, values, -sign * np.inf)})


def _place_after_last_nan(
    node: Node, right: Formula, data: Array, axis: int | None = None
) -> Array:
    """As `_after_last_nan`, for the place of the extreme."""
    sign = 1 if node.operator.endswith("max") else -1
    places = np.arange(data.size).reshape(data.shape)
    last_nan = np.where(np.isnan(data), places, -1).max(axis, keepdims=True)
    counts = (places > last_nan) | (places == places.max(axis, keepdims=True))
    return right(data=np.where(counts, data, -sign * np.inf))


def _chosen(
    node: Node, lhs: Any = None, rhs: Any = None, data: Any = None, scalar: Any = None
) -> Array:
    """The second operand, unless the first compares as better. NaN never does."""
    a, b = (lhs, rhs) if data is None else (data, scalar)
    return np.where(a > b if "max" in node.operator else a < b, a, b)


def _reduced_with_nan(right: Formula, data: Array) -> Array:
    """NaN wherever one was to be skipped. Infinities stand in for them, as those are counted."""
    return np.where(np.isinf(right(data=np.where(np.isnan(data), np.inf, 1))), np.nan, right())


def _truncated_result(node: Node, scene: Scene, right: Formula) -> Between:
    """The result is good to a few ulp of its float, which may put it across a whole number."""
    is_angle = node.operator in ("_npi_degrees", "_npi_radians")
    error = 4 * epsilon("float32" if is_angle else "float64") * np.abs(right())
    low, high = cast(right() - error, scene.dtype), cast(right() + error, scene.dtype)
    return Between(np.ma.filled(low, -np.inf), np.ma.filled(high, np.inf))


def _through_doubles(right: Formula) -> Array:
    return cast(right().astype(np.float64), "int64")


def _square_in_float32(x: Array, dtype: str) -> Array:
    """A float reaches a 16-bit type by way of `int`, so it wraps."""
    return cast(as_float32(as_float32(x) ** 2), "int32" if dtype.endswith("16") else dtype)


def _digamma_error(data: Array) -> Array:
    """psi(x) is log(s) plus a series, with s below |x| + 11. In float32, rounding s moves the
    logarithm by up to an ulp of 1, and the logarithm itself is good to an ulp."""
    return ULP32 * (1 + np.log(np.abs(data) + 11))


def _density_gradient_error(
    node: Node,
    right: Callable[..., Array],
    head: Array,
    sample: Array,
    alpha: Array | None = None,
    k: Array | None = None,
    is_log: bool = False,
) -> Array:
    """digamma(x) is off by eps * (1 + log(s)), where s is x raised past 10 in steps of 1.

    Each sample adds at most two of them, times its head gradient and its density.
    """
    shape = k if alpha is None else alpha
    assert shape is not None
    is_inverse = "generalized" in node.operator  # There k = 1 / alpha, so |dk / dalpha| = k^2.
    shape = 1 / shape if is_inverse else shape
    largest = 11 + shape.sum() + sample.max()
    weights = np.abs(head if is_log else head * right())
    rows = shape.ndim - node.operator.endswith("dirichlet")
    total = for_each(weights.sum(tuple(range(rows, weights.ndim))), shape)
    return 2 * epsilon("float32") * (1 + np.log(largest)) * total * (shape**2 if is_inverse else 1)


DEFECTS = [
    Defect(
        "bfloat16-nan-unrecognised",
        "In bfloat16, NaN and infinity are taken for ordinary numbers: `isnan` and `isinf` miss "
        "them, `relu` and `max` drop NaN, and `nansum` and `nan_to_num` keep it.",
        severity=EDGE,
        aliases=("relu-drops-bfloat16-nan",),
        source="3rdparty/mshadow/mshadow/base.h: IsNan, IsInf",
        operators="_npi_isnan _npi_isinf _npi_isposinf _npi_isneginf _npi_isfinite _npi_nan_to_num "
        "relu _npx_relu Activation _maximum _minimum broadcast_maximum broadcast_minimum "
        "_maximum_scalar _minimum_scalar _npi_fmax _npi_fmin _npi_fmax_scalar _npi_fmin_scalar "
        "max min _npi_max _npi_min _npi_argmax _npi_argmin nansum nanprod",
        dtypes="bfloat16",
        kernel="native",
        when=lambda scene, node, act_type="relu": (
            act_type == "relu" and not all(np.isfinite(scene.values(s)).all() for s in node.sources)
        ),
        effect=(
            Computes(
                lambda right, x: right(x=np.zeros(x.shape)),
                when=lambda node: node.operator.startswith("_npi_is"),
            ),
            Computes(lambda data: data, when=is_one_of("_npi_nan_to_num")),
            Computes(without_nan, when=is_one_of("relu _npx_relu Activation")),
            Computes(_chosen, when=lambda node: "rhs" in node.inputs or "scalar" in node.attrs),
            Computes(_after_last_nan, when=is_one_of("max min _npi_max _npi_min")),
            # MXNet 2 finds the place in another kernel, which asks for NaN in no dtype.
            Computes(
                _place_after_last_nan,
                when=lambda node, release: release == 1 and node.operator.startswith("_npi_arg"),
            ),
            Computes(_reduced_with_nan, when=is_one_of("nansum nanprod")),
        ),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script=gives("_npi_isnan", "bfloat16([np.nan])", "[True]"),
    ),
    Defect(
        "integers-through-floats",
        "`abs` and the roundings pass an int64 through float64, which changes the last bits of "
        "one above 2**53.",
        severity=EDGE,
        aliases=("rounding-through-doubles",),
        source="src/operator/math_functions-inl.h: MXNET_UNARY_MATH_FUNC",
        operators="abs _npi_absolute ceil floor trunc fix round rint _contrib_round_ste "
        + ROUNDINGS,
        dtypes="int64 uint64",
        # NumPy's roundings give floats in MXNet 2.
        when=lambda node, release: release == 1 or node.operator not in ROUNDINGS.split(),
        effect=Computes(_through_doubles),
        cure=Rewrite(
            lambda node: (
                op("_maximum", *node.sources, op("negative", *node.sources))
                if "abs" in node.operator
                else op("_copy", *node.sources)
            )
        ),
        workaround="Use `maximum(x, -x)`, and do not round integers.",
        script='assert call("ceil", np.int64([2**60 + 1])).asnumpy()[0] == 2**60 + 1',
    ),
    Defect(
        "integer-square-in-float32",
        "Integers are squared in float32, so the square of one above 4,096 loses its last bits.",
        severity=EDGE,
        source="src/operator/math_functions-inl.h: sqr",
        operators="square _npi_square",
        dtypes="int16 uint16 int32 uint32 int64 uint64",
        effect=Computes(_of_operand(lambda x, dtype: _square_in_float32(x, dtype))),
        cure=Rewrite(lambda node: op("elemwise_mul", *node.sources, *node.sources)),
        workaround="Use `x * x`.",
        script='assert call("square", np.int32([4097])).asnumpy()[0] == 4097**2',
    ),
    Defect(
        "integer-result-for-real-function",
        "An integer input gives an integer result, truncated, where NumPy gives floats.",
        severity=EDGE,
        source="src/operator/numpy/np_elemwise_unary_op_basic.cc: "
        "MXNET_OPERATOR_REGISTER_NUMPY_UNARY",
        operators=REAL_FUNCTIONS,
        dtypes="int8 uint8 int32 int64 bool",
        builds=(V1,),
        effect=(
            Computes(_truncated_result, dtype=lambda x: x, when=lambda x: x.dtype != bool),
            # There is no kernel for bool, so that dtype shows only in inference.
            Computes(dtype="bool", at=(Infer,), when=lambda x: x.dtype == bool),
            Raises(r"0-th output: expected (u?int\d+|bool), got float", at=(WriteInto,)),
        ),
        cure=Rewrite(
            lambda node, scene, x: same(node, x=op("Cast", x, dtype=smallest_float(scene.dtype)))
        ),
        workaround="Cast to a float first.",
        script='close(call("_npi_sqrt", np.int32([2])), [2**0.5])',
    ),
    Defect(
        "pi-in-float32",
        "In float64, `degrees`, `radians` and the gradients of `erf` and `erfinv` have only 7 or 8 "
        "digits, since they use float32's pi.",
        severity=PRECISION,
        aliases=("angles-in-float32", "erf-gradient-in-float32"),
        source="src/operator/mshadow_op.h: PI",
        operators="degrees radians _npi_degrees _npi_radians erf erfinv",
        dtypes="float64",
        effect=(
            Computes(
                _of_operand(lambda x, dtype: x * single(180 / float(_PI))),
                when=is_one_of("degrees _npi_degrees"),
            ),
            Computes(
                _of_operand(lambda x, dtype: x * single(float(_PI) / 180)),
                when=is_one_of("radians _npi_radians"),
            ),
            ComputesGradient(
                lambda head, data: head * 2 / _ROOT_PI * np.exp(-(data**2)), when=is_one_of("erf")
            ),
            ComputesGradient(
                lambda head, right: head * _ROOT_PI / 2 * np.exp(right() ** 2),
                when=is_one_of("erfinv"),
            ),
        ),
        workaround="Convert angles by multiplying with `180 / math.pi` or its inverse.",
        script=gives("degrees", "np.array([np.pi])", "[180], rtol=1e-12"),
    ),
    Defect(
        "erfinv-near-zero",
        "It works from 1 + x, so small float64 inputs lose their last digits.",
        severity=PRECISION,
        source="src/operator/contrib/erfinv-inl.h: erfinv",
        operators="erfinv",
        dtypes="float64",
        # 1 + x is off by up to half an ulp of 1, and near 0 the slope is below 1.
        effect=Within(epsilon("float64") / 2),
        script=gives("erfinv", "np.array([1e-6])", "[8.8622692545299e-07], rtol=1e-12"),
    ),
    Defect(
        "digamma-in-float32",
        "In float64, `digamma` has only float32's precision and range, and so have the gradients "
        "of `gamma`, of `gammaln` and of a density's shape parameter.",
        severity=PRECISION,
        aliases=("gamma-gradient-in-float32", "density-gradient-in-float32"),
        source="src/operator/special_functions-inl.h: cephes::psi",
        operators="digamma gamma gammaln _random_pdf_gamma _random_pdf_dirichlet "
        "_random_pdf_negative_binomial _random_pdf_generalized_negative_binomial",
        dtypes="float64",
        effect=(
            Within(_digamma_error, when=is_one_of("digamma")),
            OnlyAt(
                lambda got, data: (got == np.inf) & (np.abs(data) > LARGEST32),
                when=is_one_of("digamma"),
            ),
            GradientWithin(
                lambda head, data: np.abs(head) * _digamma_error(data), when=is_one_of("gammaln")
            ),
            GradientWithin(
                lambda head, data: np.abs(head * scipy.special.gamma(data)) * _digamma_error(data),
                when=is_one_of("gamma"),
            ),
            GradientWithin(_density_gradient_error, of="alpha k"),
        ),
        script="""
            x = array(np.array([1.5]))
            x.attach_grad()
            with mx.autograd.record():
                y = call("gammaln", x)
            y.backward()
            close(x.grad, [0.03648997397857652], rtol=1e-10)
        """,
    ),
    Defect(
        "sign-drops-nan",
        "The sign of NaN is 0, where NumPy gives NaN.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: sign",
        operators="sign _npi_sign _contrib_sign_ste",
        when=lambda right: np.isnan(right()).any(),
        effect=Computes(without_nan),
        debatable="The classic documentation does not mention NaN.",
        script=gives("sign", "[np.nan]", "[np.nan]"),
    ),
    Defect(
        "rint-ties-down",
        "Halves round down, where NumPy rounds them to even.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: rint",
        operators="_npi_rint",
        when=lambda x: (x % 1 == 0.5).any(),
        effect=Computes(round_half_down),
        cure=Rewrite(
            lambda scene, x: op(
                "Cast", op("_npi_around", op("Cast", x, dtype="float64")), dtype=scene.dtype
            )
        ),
        workaround="Use `np.around`.",
        script=gives("_npi_rint", "[1.5, -0.5]", "[2, 0]"),
    ),
    Defect(
        "around-truncates-integers",
        "With negative `decimals`, integers are cut towards zero and not rounded.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_unary_op.h: around_forward",
        operators="_npi_around",
        dtypes="int8 uint8 int32 int64",
        when=lambda decimals: decimals < 0,
        effect=Computes(lambda x, decimals: truncated_divide(x, 10**-decimals) * 10**-decimals),
        cure=Rewrite(
            lambda node, scene, x: op(
                "Cast", same(node, x=op("Cast", x, dtype="float64")), dtype=scene.dtype
            )
        ),
        workaround="Cast to float64 first.",
        script=gives("_npi_around", "np.int32([26]), decimals=-1", "[30]"),
    ),
    Defect(
        "trigamma-series-too-short",
        "In float64, the gradient of `digamma` is off by up to 2e-9, since its series has only "
        "as many terms as float32 needs.",
        severity=PRECISION,
        source="src/operator/special_functions-inl.h: trigamma",
        operators="digamma",
        dtypes="float64",
        # The first term left out is 1 / (30 * s^9), where s is x raised to at least 6.5.
        effect=GradientWithin(lambda head: np.abs(head) / (30 * 6.5**9)),
        builds=(V2,),
        script='close(gradients("digamma", np.array([1.0]))[0], [np.pi**2 / 6], rtol=1e-12)',
    ),
    Defect(
        "later-integers-become-float16",
        "int16, uint16, uint32 and uint64 give float16, so `floor` of 4,099 is 4,100, and of "
        "70,000 infinite. NumPy gives float32 or float64.",
        severity=SERIOUS,
        source="src/operator/numpy/np_elemwise_unary_op_basic.cc: MixedUnaryOpType",
        operators=f"{REAL_FUNCTIONS} {ROUNDINGS}",
        dtypes="int16 uint16 uint32 uint64",
        builds=(V2,),
        effect=(
            Computes(lambda right, x: right(x=widen(narrow(x, "float16"))), dtype="float16"),
            Raises("Provided = float32, inferred type = float16", at=(WriteInto,)),
        ),
        cure=Rewrite(lambda node, x: same(node, x=op("Cast", x, dtype="float32"))),
        workaround="Cast to a float first.",
        script=gives("_npi_floor", "np.int16([4099])", "[4099]"),
    ),
    Defect(
        "head-gradient-is-constant",
        "With `autograd.grad(create_graph=True)`, `head_grads` is cut off from its own history. So "
        "the derivative of a gradient by its head gradient is silently 0, for every operator.",
        severity=EDGE,
        operators=f"log {ANY_OPERATOR}",
        source="src/imperative/imperative.cc: Imperative::Backward",
        effect=Buffer(new=0, of="head", at=SECOND_ORDER),
        workaround="Take that derivative as a difference of two forward passes.",
        script='close(second_gradients("log", [2, 4], [1, 1])[1], [0.5, 0.25])',
    ),
    Defect(
        "inverse-hyperbolic-second-gradient",
        "The second derivative has the wrong sign.",
        severity=SERIOUS,
        operators="arcsinh arccosh _npi_arcsinh _npi_arccosh",
        source="src/operator/tensor/elemwise_unary_op_trig.cc: _backward_arcsinh",
        effect=Buffer(new=-1, at=SECOND_ORDER),
        workaround="Negate it.",
        script='close(second_gradients("arcsinh", [1], [1])[0], [-(2**-1.5)])',
    ),
    Defect(
        "log-sigmoid-second-gradient",
        "The second derivative is wrong: it takes the head gradient h for the first derivative, "
        "and is h * (h - 1) * sigmoid(-x).",
        severity=SERIOUS,
        operators="log_sigmoid",
        source="src/operator/tensor/elemwise_unary_op_basic.cc: _backward_log_sigmoid",
        builds=(V2,),
        effect=ComputesGradient(
            lambda data, head, outer: outer * head * (head - 1) / (1 + np.exp(data)),
            at=SECOND_ORDER,
        ),
        workaround="Use `log(sigmoid(x))`.",
        script='close(second_gradients("log_sigmoid", [0], [1])[0], [-0.25])',
    ),
    Defect(
        "second-order-divides-by-head",
        "Where the head gradient is 0, as before a ReLU, the second order is NaN: the slope is "
        "found by dividing the gradient by the head gradient.",
        severity=SERIOUS,
        operators="tanh sigmoid abs square reciprocal sqrt rsqrt cbrt rcbrt expm1 log2 log10 tan",
        source="src/operator/tensor/elemwise_unary_op_trig.cc: _backward_tanh, and the others",
        when=lambda graph, node: graph.users(node),
        effect=GradientOnlyAt(lambda got, head: np.isnan(got) & (head == 0), at=SECOND_ORDER),
        workaround="Add a tiny multiple of the operator's result to the loss.",
        script="""
            x = array([-1])
            x.attach_grad()
            with mx.autograd.record():
                y = call("sin", call("tanh", x))
                first = mx.autograd.grad(y, [x], array([0]), True, True)[0]
            first.backward()
            close(x.grad, [0])
        """,
    ),
    Defect(
        "sparse-zeros-leave-result",
        "For a sparse array of zeros nothing is written. With `static_alloc` or `out=` the result "
        "keeps the values of the call before, and a new CSR result has no `indptr`, at which "
        "backward may crash.",
        severity=EDGE,
        operators=_ON_STORED_VALUES,
        source="src/operator/tensor/elemwise_unary_op.h: UnaryOp::ComputeEx",
        when=lambda scene, data: storage_of(scene, "data") != "default" and not data.any(),
        effect=(
            Shows(Symptom.MALFORMED),
            Garbage(),
            Crashes("SIGSEGV", at=BACKWARD, when=lambda moment: moment.action.sparse_heads),
        ),
        cure=Rewrite(_by_way_of_dense),
        workaround="Make the input dense first, and the result sparse again.",
        script="""
            result = array([[1, 2]]).tostype("csr")
            call("abs", array([[0, 0]]).tostype("csr"), out=result)
            close(result, [[0, 0]])
        """,
    ),
]
