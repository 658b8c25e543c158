"""Defects of sums, products, extremes and norms along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import truncated_divide
from opcfg.defects.conditions import (
    has_empty_operand,
    is_adding,
    is_one_of,
    may_be_blocked,
    operand,
    reduced_axes,
    term_count,
)
from opcfg.defects.cures import Rewrite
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
    OnlyAt,
    Raises,
)
from opcfg.defects.formulas import LAST_ROUNDINGS, in_zero_vector, overflows_float16, rounded
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import ALL_IN_FLOAT32, COPY_FIRST, in_float32, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, has_gradient, runs, runs_backward
from opcfg.graph.program import WriteInto
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.spec import DROP

_EMPTY = 'np.ones((0, 3), "f")'
_SIZE_MISMATCH = r"Shape size mismatch 0|\(0 vs\. \d+\) : new and old shape do not match"


def _terms(values: Array, scene: Scene) -> Array:
    """A column for each result, with its terms in the order in which the kernel takes them."""
    axes = reduced_axes(scene)
    return np.moveaxis(values, axes, range(len(axes))).reshape(term_count(scene), -1)


def _leaves_float16(scene: Scene) -> bool:
    factors, limits = np.abs(operand(scene)), np.finfo("float16")
    sizes = np.nancumprod(_terms(factors, scene), axis=0) if factors.size else factors
    return bool(((sizes > limits.max) | ((sizes > 0) & (sizes < limits.smallest_normal))).any())


def _bfloat16_sum(
    right: Callable[..., Array], scene: Scene, data: Any = None, a: Any = None
) -> Array:
    """Kahan's sum, with the result of each operation truncated."""
    operator, terms = scene.node.operator, _terms(a if data is None else data, scene)
    terms = np.abs(terms) if operator == "norm" else terms
    total = lost = np.zeros(terms.shape[1], np.float32)
    for term in rounded(np.nan_to_num(terms) if operator == "nansum" else terms, "bfloat16"):
        step = rounded(term - lost, "bfloat16")
        before, total = total, rounded(total + step, "bfloat16")
        lost = rounded(rounded(total - before, "bfloat16") - step, "bfloat16")
    count = len(terms) if operator.endswith("mean") else 1
    return total.astype(float).reshape(np.shape(right())) / count


def _narrow_norm(right: Callable[..., Array], scene: Scene, data: Array) -> Array:
    """m * sqrt(sum((x / m)^2)), m the largest magnitude so far, all in the data's dtype."""

    def kept(values: Array) -> Array:
        return rounded(values, scene.dtype)

    terms = kept(np.abs(_terms(data, scene)))
    total = largest = np.zeros(terms.shape[1], np.float32)
    for term in terms:
        before, largest = largest, np.maximum(largest, term)
        ratio = kept(np.minimum(before, term) / np.where(largest, largest, 1))
        rescaled = 1 + kept(kept(total * ratio) * ratio)
        total = kept(np.where(term > before, rescaled, total + kept(ratio * ratio)))
    return (largest * np.sqrt(total)).astype(float).reshape(np.shape(right()))


def _is_short(scene: Scene) -> bool:
    """Whether a formula that takes a term at a time ends within a second."""
    return term_count(scene) < 2**15


def _over_narrow_norm(right: Callable[..., Array], scene: Scene, data: Array, head: Array) -> Array:
    shape = data.sum(reduced_axes(scene), keepdims=True).shape
    return data * (head / _narrow_norm(right, scene, data)).reshape(shape)


def _product_over_element(scene: Scene, head: Array, data: Any = None, a: Any = None) -> Array:
    values = a if data is None else data
    skipped = np.isnan(values) & (scene.node.operator == "nanprod")
    product = np.prod(np.where(skipped, 1, values), reduced_axes(scene), keepdims=True)
    return np.where(skipped, 0, head.reshape(product.shape) * product / values)


def _to_each_extreme(scene: Scene, head: Array) -> Array:
    values, find = operand(scene), np.max if scene.node.operator.endswith("max") else np.min
    extreme = find(values, reduced_axes(scene), keepdims=True)
    return head.reshape(extreme.shape) * (values == extreme)


def _to_each_window_maximum(
    scene: Scene,
    head: Array,
    kernel: tuple[int, ...] = (),
    stride: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    global_pool: bool = False,
) -> Array:
    data = operand(scene)
    top, left = (0, 0) if global_pool or not pad else pad
    height, width = data.shape[2:] if global_pool else kernel
    down, across = stride or (1, 1)
    padded = np.pad(data, [(0, 0), (0, 0), (top, top), (left, left)])
    gradient = np.zeros(padded.shape)
    for i, j in np.ndindex(head.shape[2:]):
        window = np.s_[..., i * down : i * down + height, j * across : j * across + width]
        is_largest = padded[window] == padded[window].max((2, 3), keepdims=True)
        gradient[window] += head[..., i, j, None, None] * is_largest
    return gradient[..., top : top + data.shape[2], left : left + data.shape[3]]


def _nan_for_infinity(scene: Scene, got: Array, expected: Array) -> Array:
    return np.isnan(got) & np.isinf(widen(narrow(expected, scene.dtype)))


def _mean_overflows(scene: Scene, weights: Array | None = None) -> bool:
    values = operand(scene)
    if weights is not None and weights.shape == values.shape:
        values = values * weights
    has_squares = scene.node.operator in ("moments", "_npi_var", "_npi_std")
    return values.size > 0 and overflows_float16(_terms(values, scene), has_squares)


def _quotient_in_half(right: Formula, scene: Scene) -> Array:
    count = term_count(scene)
    return widen(rounded(right() * count, "float16") / rounded(count, "float16"))


def _wrapped_mean(right: Formula, scene: Scene, data: Array) -> Array:
    total = widen(narrow(data.sum(reduced_axes(scene)), scene.dtype))
    count = widen(narrow(term_count(scene), scene.dtype))
    return np.reshape(truncated_divide(total, count), np.shape(right()))


DEFECTS = [
    Defect(
        "sum-infinity-becomes-nan",
        "A sum or mean is NaN, and not infinite, if an infinity is followed by another term.",
        severity=EDGE,
        operators="_npi_sum _npi_mean nansum norm moments _npi_average GroupNorm LayerNorm",
        source="src/operator/mshadow_op.h: sum::Reduce, nansum::Reduce",
        kernel="native",
        when=lambda node, scene, ord=2: (
            (node.operator != "norm" or ord == 1)
            and (
                any(np.isinf(scene.values(source)).any() for source in node.sources)
                or (node.operator in ("nansum", "norm") and scene.dtype == "float16")  # by overflow
            )
        ),
        # Kahan's compensation term becomes inf - inf.
        effect=OnlyAt(_nan_for_infinity),
        script='close(call("_npi_sum", np.array([np.inf, 1, 1])), np.inf)',
    ),
    Defect(
        "norm-of-two-infinities",
        "The norm of a vector that holds two infinities is NaN, and not infinite.",
        severity=EDGE,
        operators="norm _npi_norm",
        source="src/operator/mshadow_op.h: nrm2::Reduce; "
        "src/operator/numpy/linalg/np_norm-inl.h: nrmlp::Reduce",
        when=lambda node, data, ord=2: (
            (node.operator != "norm" or ord == 2) and np.isinf(data).sum() > 1
        ),
        # Each term is divided by the largest so far: inf / inf.
        effect=OnlyAt(_nan_for_infinity),
        script=gives("norm", "[np.inf, np.inf]", "[np.inf]"),
    ),
    Defect(
        "exclude-negative-axis",
        "`exclude=True` with a negative axis raises an index error.",
        severity=EDGE,
        operators="sum mean",
        source="src/operator/nn/dnnl/dnnl_reduce.cc: ConvertReduceParamsToNumpy",
        builds=(V2,),
        when=lambda exclude, axis: exclude and axis is not None and (np.array(axis) < 0).any(),
        effect=Raises(r"index = \d+ must be in range"),
        cure=Rewrite(lambda node, scene: same(node, axis=reduced_axes(scene), exclude=False)),
        workaround="Name the axes to reduce, without `exclude`.",
        script=runs("sum", 'np.ones((2, 3, 4), "f"), axis=(0, -1), exclude=True'),
    ),
    Defect(
        "mean-of-nothing",
        "Over an empty axis the mean and the product are 0, where NumPy gives NaN and 1.",
        aliases=("prod-of-nothing",),
        severity=EDGE,
        operators="_npi_mean _npi_prod",
        source="src/operator/numpy/np_broadcast_reduce_op.h: NumpyReduceAxesCompute",
        builds=(V1,),
        when=lambda a: a.size == 0,
        effect=Computes(lambda right: np.zeros_like(right())),
        script=gives("_npi_mean", 'np.ones((2, 0), "f"), axis=1', "[np.nan, np.nan]"),
    ),
    Defect(
        "reduce-to-nothing-raises",
        "With an empty input, `var` and `std` raise, and so does backward of `prod`, `max` and "
        "`min`. In MXNet 1, so do `sum`, `mean` and `prod` if their result is empty.",
        aliases=("statistics-of-nothing-raise",),
        severity=EDGE,
        operators="_npi_sum _npi_mean _npi_prod _npi_max _npi_min _npi_var _npi_std",
        source="src/operator/tensor/broadcast_reduce_op.h: BroadcastReduceShapeCompact",
        when=lambda a: a.size == 0,
        effect=(
            Raises(
                _SIZE_MISMATCH,
                when=lambda node, release, right: (
                    node.operator in ("_npi_var", "_npi_std")
                    or (release == 1 and not np.size(right()))
                ),
            ),
            Raises(
                _SIZE_MISMATCH,
                at=BACKWARD,
                when=lambda node: node.operator in ("_npi_prod", "_npi_max", "_npi_min"),
            ),
        ),
        workaround="Skip empty batches.",
        script=runs_backward("_npi_var", f"{_EMPTY}, axis=1"),
    ),
    Defect(
        "bfloat16-total-aborts",
        "Reducing a bfloat16 array to a single number aborts the process.",
        severity=EDGE,
        operators="sum mean _npi_sum _npi_mean",
        source="src/operator/nn/dnnl/dnnl_reduce.cc: DNNLReduceFwd::Execute",
        builds=(V2,),
        cpu="with bfloat16",
        kernel="onednn",
        dtypes="bfloat16",
        when=lambda scene: 1 < term_count(scene) == operand(scene).size,
        effect=Crashes("SIGABRT"),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script=runs("sum", 'call("Cast", np.ones((3, 4), "f"), dtype="bfloat16")'),
    ),
    Defect(
        "bfloat16-sum-truncates",
        "bfloat16 is summed in bfloat16, truncating at each step, so a long sum is several "
        "percent short.",
        severity=PRECISION,
        operators="sum mean nansum norm _npi_sum _npi_mean",
        source="src/operator/tensor/broadcast_reduce-inl.h: seq_reduce_assign",
        kernel="native",
        dtypes="bfloat16",
        when=lambda node, scene, ord=2: (
            (node.operator != "norm" or ord == 1) and operand(scene).size > 0
        ),
        effect=Computes(_bfloat16_sum, at=FORWARD, accuracy=LAST_ROUNDINGS),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script="""
            x = call("Cast", np.linspace(0, 2, 16384, dtype="f"), dtype="bfloat16")
            close(call("sum", x), call("sum", x.astype("float32")), rtol=0.03)
        """,
    ),
    Defect(
        "mean-overflows-float16",
        "A float16 mean or variance is NaN, infinite or 0 once its sum or its count is over "
        "65,504, as for the pixels of a 256 by 256 image. Both are stored in float16 before the "
        "division.",
        severity=SERIOUS,
        operators="mean _npi_mean moments _npi_var _npi_std _npi_average",
        source="src/operator/tensor/broadcast_reduce_op.h: ReduceAxesComputeImpl",
        dtypes="float16",
        when=_mean_overflows,
        effect=(
            Computes(_quotient_in_half, at=FORWARD, when=is_one_of("mean _npi_mean")),
            OnlyAt(
                lambda got: ~np.isfinite(got) | (got == 0),
                when=is_one_of("moments _npi_var _npi_std _npi_average"),
            ),
            # A variance in a wider dtype is still taken around the float16 mean.
            Garbage(when=lambda node, dtype: node.operator in ("_npi_var", "_npi_std")),
            Garbage(at=BACKWARD),
        ),
        cure=ALL_IN_FLOAT32,
        workaround="Cast to float32 first.",
        script=gives("mean", 'np.full((256, 256), 0.5, "float16")', "[0.5]"),
    ),
    Defect(
        "norm-float16-sum",
        "The squares of float16 or bfloat16 are summed in that dtype, so a long vector's norm is "
        "several percent short, or more.",
        severity=PRECISION,
        operators="norm",
        source="src/operator/tensor/broadcast_reduce_op.h: LpNormCompute",
        dtypes="float16 bfloat16",
        when=lambda data, ord=2: ord == 2 and data.size > 0,
        effect=(
            Computes(_narrow_norm, at=FORWARD, accuracy=LAST_ROUNDINGS, when=_is_short),
            ComputesGradient(_over_narrow_norm, when=_is_short),
            Garbage(at=(*FORWARD, *BACKWARD), when=lambda scene: not _is_short(scene)),
        ),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        debatable="For float16, MXNet logs the advice to set `MXNET_SAFE_ACCUMULATION=1`.",
        script=gives("norm", 'np.linspace(0, 2, 16384).astype("float16")', "[147.8], rtol=0.004"),
    ),
    Defect(
        "norm-out-dtype",
        "An `out_dtype` other than the input's raises, or for bfloat16 aborts the process.",
        severity=EDGE,
        operators="norm",
        source="src/operator/tensor/broadcast_reduce_op.h: LpNormCompute",
        when=lambda scene, out_dtype: out_dtype not in (None, scene.dtype),
        effect=(
            Raises("data type do not match"),
            Crashes("SIGABRT", when=lambda scene: scene.dtype == "bfloat16"),
        ),
        cure=Rewrite(
            lambda node, data, out_dtype: same(
                node, data=op("Cast", data, dtype=out_dtype), out_dtype=DROP
            )
        ),
        workaround="Cast the input instead.",
        script=runs("norm", '[3, 4], out_dtype="float64"'),
    ),
    Defect(
        "prod-leaves-float16",
        "A running product is kept in float16. Once it overflows or underflows, the result is "
        "infinite, NaN or 0, though the whole product is in range.",
        severity=EDGE,
        operators="prod nanprod _npi_prod",
        source="src/operator/tensor/broadcast_reduce_prod_value.cc: prod",
        dtypes="float16",
        when=_leaves_float16,
        effect=Garbage(at=(*FORWARD, *BACKWARD)),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        debatable="NumPy does the same along all axes but the last.",
        script=gives("prod", "np.float16([512, 512, 1 / 512])", "[512]"),
    ),
    Defect(
        "prod-gradient-at-zero",
        "The gradient is the product divided by the element, so it is NaN at a zero.",
        severity=SERIOUS,
        operators="prod nanprod _npi_prod",
        source="src/operator/mshadow_op.h: rdiv, nanprod_grad",
        when=lambda scene: (operand(scene) == 0).any(),
        effect=ComputesGradient(_product_over_element),
        script=has_gradient("prod", "[0, 2, 3]", "[6, 0, 0]"),
    ),
    Defect(
        "tied-extremes-share-nothing",
        "Each of several equal extremes gets the whole gradient, so their sum is too large.",
        severity=EDGE,
        operators="max min _npi_max _npi_min Pooling_v1",
        source="src/operator/tensor/broadcast_reduce_op.h: reduce_axes_backward_broadcast",
        when=lambda scene: np.unique(operand(scene)).size < operand(scene).size,
        effect=(
            ComputesGradient(_to_each_extreme, when=lambda node: node.operator != "Pooling_v1"),
            ComputesGradient(
                _to_each_window_maximum,
                when=lambda node, pool_type="max": (
                    node.operator == "Pooling_v1" and pool_type == "max"
                ),
            ),
        ),
        debatable="There is no derivative at a tie, and PyTorch's `max` once did the same.",
        script='close(gradients("max", [1, 1])[0].sum(), 1)',
    ),
    Defect(
        "mean-divides-buffer",
        "Under `grad_req='add'`, what the buffer held is divided by the count along with the "
        "new gradient.",
        severity=EDGE,
        operators="mean _npi_mean",
        source="src/operator/tensor/broadcast_reduce_op.h: ReduceAxesBackwardUseNone; "
        "src/operator/numpy/np_broadcast_reduce_op.h: NumpyReduceAxesBackwardUseNone",
        when=lambda moment, scene: is_adding(moment) and term_count(scene) > 1,
        effect=Buffer(held=lambda scene: 1 / term_count(scene)),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script='close(gradients("mean", [1, 2], request="add", before=5)[0], [5.5, 5.5])',
    ),
    Defect(
        "total-after-convolution-overruns",
        "NumPy's `sum` or `mean` of all of a convolution's result writes a whole block of channels "
        "for its one number. That zeroes what follows an `out=` slice, or damages the heap.",
        severity=EDGE,
        operators="_npi_sum _npi_mean",
        source="src/operator/nn/dnnl/dnnl_reduce.cc: DNNLReduceFwd::Execute",
        builds=(V2,),
        cpu="with AVX2 at least",
        kernel="onednn",
        when=lambda scene, a, keepdims=False: (
            not keepdims
            and term_count(scene) == a.size
            and may_be_blocked(scene, scene.node.sources[0])
        ),
        effect=Corrupts(),
        cure=Rewrite(lambda node: op("_npi_squeeze", same(node, keepdims=True))),
        workaround="Pass `keepdims=True`, and squeeze the result.",
        script="""
            x, totals = blocked(np.ones((1, 32, 3, 5), "f")), array(np.ones(32, "f"))
            call("_npi_sum", x, out=totals[:1].reshape(()))
            close(totals.asnumpy()[1:], np.ones(31))
        """,
    ),
    Defect(
        "sum-after-convolution",
        "Over the last axes of a convolution's result, NumPy's `sum` and `mean` are a segmentation "
        "fault.",
        severity=SERIOUS,
        operators="_npi_sum _npi_mean",
        source="src/operator/nn/dnnl/dnnl_reduce.cc: DNNLReduceFwd::Execute",
        builds=(V2,),
        cpu="with AVX2 at least",
        kernel="onednn",
        when=lambda scene, a, keepdims=False: (
            not keepdims
            and a.ndim - 1 in reduced_axes(scene)
            and term_count(scene) < a.size
            and may_be_blocked(scene, scene.node.sources[0])
        ),
        effect=Crashes("SIGSEGV"),
        cure=Rewrite(
            lambda node, scene: op("squeeze", same(node, keepdims=True), axis=reduced_axes(scene))
        ),
        workaround="Pass `keepdims=True`, and squeeze the result.",
        script="""
            x = np.sin(ramp(2, 32, 3, 5) * 500)
            call("_npi_sum", blocked(x), axis=(-1,))
        """,
    ),
    Defect(
        "norm-gradient-at-zero",
        "The gradient of the 2-norm of a vector of zeros is NaN.",
        severity=EDGE,
        source="src/operator/tensor/broadcast_reduce_op.h: LpNormGradCompute",
        operators="norm",
        when=lambda right, ord=2: ord == 2 and (right() == 0).any(),
        effect=GradientOnlyAt(in_zero_vector),
        debatable="There is a kink there, but the 1-norm gives 0 at its own.",
        script=has_gradient("norm", "[0, 0]", "[0, 0]"),
    ),
    Defect(
        "square-sum-ignores-exclude",
        "With `exclude`, the shape is that of the other axis but the kernel sums over the named "
        "one, and writes past its output.",
        severity=EDGE,
        operators="_square_sum",
        when=lambda exclude: exclude,
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/tensor/square_sum-inl.h: SquareSumRspImpl",
        cure=Rewrite(lambda node, axis: same(node, axis=1 - axis, exclude=False)),
        workaround="Name the other axis.",
        script="""
            x = array([[1, 2], [3, 4]]).tostype("row_sparse")
            close(mx.nd._internal._square_sum(x, axis=0, exclude=True), [5, 25])
        """,
    ),
    Defect(
        "narrow-integer-accumulator",
        "The result has the input's integer type, so the sum of a uint8 image wraps around. The "
        "documentation and NumPy have the platform's integer.",
        severity=SERIOUS,
        operators="_npi_sum _npi_prod _npi_cumsum",
        source="src/operator/numpy/np_broadcast_reduce_op_value.h: NumpySumType",
        dtypes="int8 uint8 int16 uint16 int32 uint32",
        when=lambda dtype=None: dtype is None,
        effect=(
            Computes(dtype=lambda a: a),
            Raises("Type inconsistent|Unknown type enum", at=(WriteInto,)),
        ),
        workaround="Pass `dtype='int64'`.",
        script=gives("_npi_sum", "np.uint8([200, 100])", "300"),
    ),
    Defect(
        "integer-mean-wraps",
        "Integers are summed in their own type before the division, so the mean of a uint8 image "
        "is wrong.",
        severity=SERIOUS,
        operators="mean",
        source="src/operator/tensor/broadcast_reduce_op.h: ReduceAxesComputeImpl",
        dtypes="int8 uint8 int32",
        effect=Computes(_wrapped_mean),
        workaround="Cast to a float first.",
        script=gives("mean", "np.uint8([200, 100])", "[150]"),
    ),
    Defect(
        "initial-raises",
        "`initial` is documented, and raises.",
        severity=EDGE,
        operators="_npi_sum _npi_prod _npi_max _npi_min",
        source="src/operator/numpy/np_broadcast_reduce_op.h: NumpyReduceAxesCompute",
        when=lambda initial: initial is not None,
        effect=Raises("initial is not supported yet"),
        workaround="Combine the result with that number yourself.",
        script=runs("_npi_max", "[1], initial=2"),
    ),
    Defect(
        "empty-reduction-raises",
        "An empty array raises where the operator or its gradient sums over axes, though `mx.np` "
        "and `npx` take NumPy's shapes.",
        severity=EDGE,
        operators="norm LayerNorm GroupNorm repeat broadcast_like",
        source="src/operator/tensor/broadcast_reduce_op.h: BroadcastReduceShapeCompact",
        when=has_empty_operand,
        effect=Raises(
            "Shape size mismatch 0|new and old shape do not match", at=(*FORWARD, *BACKWARD)
        ),
        workaround="Skip empty batches.",
        script=runs("norm", 'np.ones((4, 0), "f"), axis=1'),
    ),
]
