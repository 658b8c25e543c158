"""Defects of moments, running sums, differences and tests of whole arrays."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from opcfg.catalog.arrays.reduction import Axes
from opcfg.catalog.shared.templates import truncated_divide
from opcfg.defects.conditions import (
    is_adding,
    is_fed_by_node,
    is_frozen,
    operand,
    reduced_axes,
    term_count,
)
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    BACKWARD,
    FORWARD,
    INFERENCE,
    Buffer,
    Computes,
    ComputesGradient,
    Crashes,
    Formula,
    Garbage,
    GradientOnlyAt,
    OnlyAt,
    Raises,
    Within,
)
from opcfg.defects.formulas import LARGEST16, LAST_ROUNDINGS, as_float32, for_each, rounded
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V2, Defect
from opcfg.defects.rewrites import COPY_FIRST, in_float32, through_copies, with_stated_outputs
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import adds, gives, has_gradient, runs, writes
from opcfg.defects.templates import (
    OVERWRITES,
    insists_on_writing,
    needs_first_output,
    silent_zero,
    spoils_head,
    takes_request_of,
)
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Moment, WriteInto
from opcfg.graph.terms import Term, op, replaced, rerouted, same
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow, widen
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Link
from opcfg.spec.dtypes import HALVES


def _variance_from_means(
    node: Node,
    scene: Scene,
    a: Source,
    axis: Axes = None,
    keepdims: bool = False,
    ddof: int = 0,
    dtype: str | None = None,
) -> Term:
    centred = op("_npi_subtract", a, op("_npi_mean", a, axis=axis, keepdims=True))
    result = op("_npi_mean", op("_npi_square", centred), axis=axis, keepdims=keepdims)
    if ddof:
        count = term_count(scene)
        result = op(
            "_mul_scalar", result, scalar=count / (count - ddof) if count > ddof else np.inf
        )
    result = op("_npi_sqrt", result) if node.operator == "_npi_std" else result
    return op("Cast", result, dtype=dtype) if dtype else result


def _integer_variance(
    scene: Scene,
    axis: Axes = None,
    keepdims: bool = False,
    ddof: int = 0,
    dtype: str | None = None,
) -> Array:
    """The mean and the squares have the data's dtype, and their sum has the result's."""
    a, count, result = operand(scene), term_count(scene), dtype or scene.dtype
    mean = truncated_divide(widen(narrow(a.sum(axis, keepdims=True), scene.dtype)), count)
    squares = widen(narrow((a - mean) ** 2, scene.dtype))
    total = widen(narrow(squares.sum(axis, keepdims=keepdims), result))
    variance = truncated_divide(total, count - ddof)
    if scene.node.operator == "_npi_var":
        return variance
    return np.sqrt(variance) if is_float(result) else np.sqrt(variance.astype("f")).astype(result)


def _one_weight_sum(right: Callable[..., Any], scene: Scene, weights: Any = None) -> Any:
    return right()[0], np.float64(term_count(scene)) if weights is None else weights.sum()


def _full_weights(
    node: Node, scene: Scene, a: Source, weights: Any = None, axis: Any = None
) -> Term:
    if weights is None:
        return same(node, weights=op("ones_like", a), weighted=True)
    shape = np.ones(operand(scene).ndim, int)
    shape[axis] = -1
    line = op("Reshape", weights, shape=tuple(shape.tolist()))
    return same(node, weights=op("broadcast_like", line, a))


def _running_sum(terms: Array, axis: int | None, dtype: str) -> Array:
    """Each partial sum is stored in `dtype` before the next term is added."""
    sums = rounded(terms.ravel() if axis is None else terms, dtype)
    lanes = np.moveaxis(sums, axis or 0, 0)
    for place in range(1, len(lanes)):
        lanes[place] = rounded(lanes[place - 1] + lanes[place], dtype)
    return sums.astype(float)


def _running_sum_backwards(scene: Scene, head: Array, axis: int | None = None) -> Array:
    sums = _running_sum(np.flip(head, axis), axis, scene.dtype)
    return np.flip(sums, axis).reshape(operand(scene).shape)


def _keeping_the_input(node: Node) -> Term:
    """An input that is read again afterwards is not overwritten."""
    result = same(node)
    kept = op("reshape_like", op("_mul_scalar", node.sources[0], scalar=1), result)
    return op("where", op("ones_like", result), result, kept)


def _works_in_place(scene: Scene, node: Node, moment: Moment) -> bool:
    is_computed = isinstance(node.sources[0], Link) and moment.interface != "imperative"
    return is_computed and operand(scene).size == scene.values(Link(node.name)).size


def _spoils_its_input(name: str, summary: str, call: str, right: str, **fields: Any) -> Defect:
    """`call` is the text of a symbol of `x`, which holds 1, 2 and 4."""
    return Defect(
        name,
        summary,
        severity=EDGE,
        when=_works_in_place,
        effect=Garbage(),
        cure=Rewrite(_keeping_the_input),
        workaround="Call it outside a hybridized block.",
        script=f"""
            x = (mx.sym.var("x") * 1).as_np_ndarray()
            net = {call}.as_nd_ndarray() * 1
            close(mx.nd.CachedOp(net)(array([1, 2, 4])).asnumpy(), {right})
        """,
        **fields,
    )


def _among_the_data(scene: Scene, a: Array, got: Array, expected: Array) -> Array:
    # Interpolation between two elements rounds twice in float32, or in a narrower input.
    slack = 2 * max(epsilon(scene.dtype), epsilon("float32")) * np.fmax.reduce(np.abs(a), None)
    low, high = np.fmin.reduce(a, None), np.fmax.reduce(a, None)
    return np.isnan(expected) & ~(got < low - slack) & ~(got > high + slack)


def _finite_in_float32(right: Callable[..., Array], data: Any) -> Array:
    arrays = data if isinstance(data, tuple) else (data,)
    return right(data=tuple(array.astype(np.float32) for array in arrays))


def _close_by_formula(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> np.bool_:
    both_nan = np.isnan(a) & np.isnan(b) & equal_nan
    return np.all((a == b) | (np.abs(a - b) <= atol + rtol * np.abs(b)) | both_nan)


def _horner(scene: Scene, p: Source, x: Source) -> Term:
    result = op("zeros_like", x)
    for place in range(len(scene.values(p))):
        coefficient = op("slice_axis", p, axis=0, begin=place, end=place + 1)
        result = op("broadcast_add", op("elemwise_mul", result, x), coefficient)
    return op("reshape_like", result, x)


def _has_float16_weights(scene: Scene, node: Node) -> bool:
    return scene.dtype_of(node.input("weights")) == "float16"


def _added_in_float16(right: Callable[..., Array], data: Array, weights: Array) -> Array:
    sums = np.zeros(right().shape, np.float16)
    np.add.at(sums, data.astype(int), weights.astype(np.float16))
    return sums


def _lost_in_bins(scene: Scene, node: Node, data: Array, weights: Array, expected: Array) -> Array:
    """Each of a bin's n additions loses up to an ulp of the sum, and at most the term itself."""
    counts, sizes = (np.bincount(data, w, len(expected)) for w in (None, np.abs(weights)))
    return np.minimum(counts * epsilon(scene.dtype_of(node.input("weights"))), 2) * sizes


def _last_place(right: Formula, a: Array, q: Array) -> int:
    return int(a.size * q.size // max(np.size(right()), 1) - 1)


def _is_past_end(scene: Scene, q: Array) -> Array:
    """For each share, whether its float32 place lies after the last element."""
    last = scene.ask(_last_place)
    return np.asarray(as_float32(as_float32(q * last) / 100) > last)


def _with_merged_axes(scene: Scene, graph: Graph, node: Node) -> Graph:
    """Neighbours that are both reduced, or both kept, become one axis."""
    sizes, reduced = operand(scene).shape, reduced_axes(scene)
    groups = [(key, [*run]) for key, run in groupby(range(len(sizes)), reduced.__contains__)]
    shape = tuple(math.prod(sizes[axis] for axis in run) for _, run in groups)
    axes = tuple(place for place, (is_reduced, _) in enumerate(groups) if is_reduced)
    graph = with_stated_outputs(scene, graph)
    due = {link: scene.values(link).shape for link in graph.results_of([node.name])}
    restored = {link: op("Reshape", link, shape=due[link]) for link in due if due[link]}
    changes = {
        **node.bind(lambda source: op("Reshape", source, shape=shape)),
        "axes" if node.operator == "moments" else "axis": axes,
    }
    return replaced(rerouted(graph, node, restored, with_outputs=True), node, same(node, **changes))


DEFECTS = [
    Defect(
        "variance-has-no-gradient",
        "The gradient is always 0, so a model that uses it trains wrongly, with no error.",
        severity=SERIOUS,
        operators="_npi_var _npi_std",
        source="src/operator/numpy/np_moments_op.cc: FGradient of _npi_std and _npi_var",
        effect=Buffer(new=0),
        cure=Rewrite(_variance_from_means),
        workaround="Use `mean((x - mean(x)) ** 2)`.",
        script=has_gradient("_npi_var", "[1, 3]", "[-1, 1]"),
    ),
    Defect(
        "variance-in-integers",
        "Integers are averaged in integers, and by default give an integer. If `ddof` is the "
        "count, the division by zero kills the process.",
        severity=EDGE,
        operators="_npi_var _npi_std",
        source="src/operator/numpy/np_moments_op.cc: NumpyMomentsType",
        dtypes="int8 uint8 int32 int64",
        effect=(
            Computes(_integer_variance, dtype=lambda a, dtype=None: dtype or a),
            Raises("Type inconsistent", at=(WriteInto,), when=lambda dtype=None: not dtype),
            Crashes("SIGFPE", when=lambda scene, ddof: ddof == term_count(scene)),
        ),
        cure=Rewrite(
            lambda node, a, dtype=None: same(node, a=op("Cast", a, dtype=dtype or "float32"))
        ),
        workaround="Cast to a float first.",
        script=gives("_npi_var", 'np.int32([0, 1]), dtype="float32"', "0.25"),
    ),
    Defect(
        "average-weight-sum-shape",
        "With `returned`, and no weights or a vector of them, the sum of the weights is one "
        "number, where NumPy gives the result's shape.",
        severity=EDGE,
        operators="_npi_average",
        source="src/operator/numpy/np_broadcast_reduce_op.h: NumpyWeightedAverageShape",
        when=lambda a, returned, weights=None: returned and np.ndim(weights) != a.ndim,
        effect=(Computes(_one_weight_sum), Raises("Shape inconsistent", at=(WriteInto,))),
        cure=Rewrite(_full_weights),
        workaround="Pass weights of the data's shape.",
        script="""
            _, total = call("_npi_average", ramp(2, 3), ramp(3), axis=1, returned=True)
            assert total.shape == (2,)
        """,
    ),
    Defect(
        "cumsum-negative-axis",
        "A negative axis raises.",
        severity=SERIOUS,
        operators="_npi_cumsum",
        source="src/operator/numpy/np_cumsum-inl.h: CumsumForwardImpl",
        when=lambda a, axis: axis is not None and -a.ndim <= axis < 0,
        effect=Raises(r"index = -\d+ must be in range"),
        cure=Rewrite(lambda node, scene, axis: same(node, axis=axis + operand(scene).ndim)),
        workaround="Count axes from the front.",
        script=runs("_npi_cumsum", "[[1, 2]], axis=-1"),
    ),
    Defect(
        "cumsum-bool-out",
        "For a bool input, `out=` raises.",
        severity=EDGE,
        operators="_npi_cumsum",
        source="src/operator/numpy/np_cumsum.cc: CumsumType",
        dtypes="bool",
        when=lambda dtype=None: dtype is None,
        effect=Raises("Type inconsistent", at=(WriteInto,)),
        cure=Rewrite(lambda node: same(node, dtype="int64")),
        workaround="Pass `dtype='int64'`.",
        script='call("_npi_cumsum", np.array([True]), out=array(np.int64([0])))',
    ),
    Defect(
        "cumsum-float16-stalls",
        "float16 and bfloat16 are summed in that dtype, forward and backward, so a long sum drifts "
        "and then stops growing.",
        severity=PRECISION,
        operators="_npi_cumsum",
        source="src/operator/numpy/np_cumsum-inl.h: cumsum_forward, cumsum_backward",
        dtypes="float16 bfloat16",
        effect=(
            Computes(
                lambda scene, a, axis=None: _running_sum(a, axis, scene.dtype),
                at=FORWARD,
                accuracy=LAST_ROUNDINGS,
                when=lambda scene, dtype=None: dtype in (None, scene.dtype),
            ),
            ComputesGradient(_running_sum_backwards),
        ),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        debatable="NumPy does the same.",
        script=gives("_npi_cumsum", 'np.ones(4096, "float16")', "np.arange(1, 4097), rtol=0.01"),
    ),
    Defect(
        "cumsum-ignores-add",
        OVERWRITES,
        severity=EDGE,
        operators="_npi_cumsum",
        source="src/operator/numpy/np_cumsum-inl.h: cumsum_backward",
        when=is_adding,
        effect=Buffer(held=0),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("_npi_cumsum", "[1, 2]"),
    ),
    Defect(
        "percentile-ignores-nan",
        "NaN is sorted to an arbitrary place, so the result is some number where NumPy gives NaN.",
        severity=EDGE,
        operators="_npi_percentile",
        source="src/operator/numpy/np_percentile_op-inl.h: NumpyPercentileForward",
        when=lambda a: np.isnan(a).any(),
        effect=OnlyAt(_among_the_data),
        script=gives("_npi_percentile", "[3, 1, np.nan, 2, 5], q_scalar=0", "np.nan"),
    ),
    Defect(
        "all-finite-in-float32",
        "A float64 beyond float32's range counts as infinite.",
        severity=EDGE,
        operators="all_finite multi_all_finite",
        source="src/operator/all_finite.cc: AllFiniteCPUKernel, MultiAllFiniteCPUKernel",
        dtypes="float64",
        effect=Computes(_finite_in_float32),
        cure=Rewrite(
            lambda node: same(node, **node.bind(lambda x: op("_mul_scalar", x, scalar=0)))
        ),
        workaround="Test `0 * x`, which is NaN where `x` is not finite.",
        script=gives("all_finite", "np.array([1e300])", "[1]"),
    ),
    Defect(
        "allclose-to-infinity",
        "With `rtol` above 0, any number is close to an infinite `b`. NumPy says that none is.",
        severity=EDGE,
        operators="_contrib_allclose",
        source="src/operator/contrib/allclose_op-inl.h: allclose_forward",
        when=lambda b: np.isinf(b).any(),
        effect=Computes(_close_by_formula),
        debatable="It follows the documented formula, |a - b| <= atol + rtol * |b|, in which both "
        "sides are then infinite. The same text also says that it implements `numpy.allclose`.",
        script=gives("_contrib_allclose", "[1], [np.inf]", "0"),
    ),
    Defect(
        "diff-ignores-add",
        OVERWRITES,
        severity=EDGE,
        operators="_npi_diff",
        source="src/operator/numpy/np_diff-inl.h: diff_backward",
        when=lambda moment, a, n=1, axis=-1: is_adding(moment) and n < a.shape[axis],
        effect=Buffer(held=0),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("_npi_diff", "[1, 2]"),
    ),
    Defect(
        "diff-keeps-gradient",
        "With an empty result, the gradient is not set to zero. The buffer keeps the previous "
        "step's values.",
        severity=EDGE,
        operators="_npi_diff",
        source="src/operator/numpy/np_diff-inl.h: DiffBackwardImpl",
        when=lambda a, n=1, axis=-1: -a.ndim <= axis < a.ndim and n >= a.shape[axis],
        effect=Buffer(held=1, new=0),
        cure=Rewrite(lambda node, a: same(node, a=op("BlockGrad", a))),
        workaround="Pass the input through `BlockGrad`.",
        script=writes("_npi_diff", "[1, 2], n=3"),
    ),
    _spoils_its_input(
        "diff-clears-its-input",
        "In a graph, `diff` with `n=0` works in place, and clears its input before it reads it.",
        "mx.sym.np.diff(x, n=0)",
        "[1, 2, 4]",
        operators="_npi_diff",
        source="src/operator/numpy/np_diff.cc: FInplaceOption of _npi_diff",
    ),
    _spoils_its_input(
        "ediff1d-overwrites-its-input",
        "In a graph, `ediff1d` with one element to put before or after works in place, and writes "
        "that element over an input that it still needs.",
        "mx.sym.np.ediff1d(x, to_end=9)",
        "[1, 2, 9]",
        operators="_npi_ediff1d",
        source="src/operator/numpy/np_ediff1d_op.cc: FInplaceOption of _npi_ediff1d",
    ),
    Defect(
        "ediff1d-ignores-add",
        "The gradients of `to_begin` and `to_end` ignore their `grad_req`: they overwrite the "
        "buffer under 'add', and are not written if the first input is frozen. That of a "
        "one-element input overwrites too.",
        severity=EDGE,
        operators="_npi_ediff1d",
        source="src/operator/numpy/np_ediff1d_op-inl.h: EDiff1DBackward",
        effect=(
            Buffer(held=0, of="input2 input3", when=lambda scene: not is_frozen(scene, "input1")),
            Buffer(
                held=1, new=0, of="input2 input3", when=lambda scene: is_frozen(scene, "input1")
            ),
            Buffer(held=0, of="input1", when=lambda input1: input1.size == 1),
        ),
        workaround="Use `grad_req='write'` for every input.",
        script=adds("_npi_ediff1d", "[1, 2], [3], to_end_arr_given=True"),
    ),
    Defect(
        "moments-spoils-add",
        "Under `grad_req='add'`, what the buffer held is divided by the count.",
        severity=EDGE,
        operators="moments",
        source="src/operator/nn/moments-inl.h: MomentsBackwardImpl",
        when=lambda moment, scene: is_adding(moment) and term_count(scene) > 1,
        effect=Buffer(held=lambda scene: 1 / term_count(scene)),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("moments", "[1, 2], axes=(0,)"),
    ),
    Defect(
        "polyval-keeps-gradient",
        "x is given the coefficients' `grad_req`. If they are frozen its buffer keeps its previous "
        "values, and under 'add' a computed x gets uninitialised memory as well.",
        severity=SERIOUS,
        operators="_npi_polyval",
        source="src/operator/numpy/np_polynomial_op.cc: NumpyPolyvalBackwardCPU",
        effect=(
            takes_request_of("p", of="x"),
            Garbage(
                at=BACKWARD, when=lambda node, moment: is_adding(moment) and is_fed_by_node(node)
            ),
        ),
        cure=Rewrite(_horner),
        workaround="Write the polynomial out, or ask for the coefficients' gradient too.",
        script=writes("_npi_polyval", "[1, 2], [3], only=1"),
    ),
    Defect(
        "polyval-bfloat16-no-gradient",
        "In bfloat16, backward writes nothing.",
        severity=EDGE,
        operators="_npi_polyval",
        source="src/operator/numpy/np_polynomial_op.cc: NumpyPolyvalBackwardCPU",
        dtypes="bfloat16",
        effect=Buffer(held=1, new=0),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script=writes("_npi_polyval", "bfloat16([1, 2]), bfloat16([3])"),
    ),
    needs_first_output(
        "variance-without-mean",
        "the variance of `moments` is",
        'mx.sym.moments(mx.sym.var("x"), axes=(1,))',
        "x=(2, 3)",
        severity=SERIOUS,
        operators="moments",
        source="src/operator/nn/moments-inl.h: MomentsForwardImpl",
    ),
    needs_first_output(
        "average-weights-alone",
        "the sum of the weights is",
        'mx.sym.Group(mx.sym.np._internal.average(mx.sym.var("x").as_np_ndarray(), '
        "weighted=False, returned=True))",
        "x=(2, 3)",
        operators="_npi_average",
        source="src/operator/numpy/np_broadcast_reduce_op.h: NumpyWeightedAverageForward",
    ),
    insists_on_writing(
        "histogram-needs-both-outputs",
        'mx.sym.histogram(mx.sym.var("x"), bins=2, range=(0, 1))',
        "x=(3,)",
        severity=SERIOUS,
        ports=(0, 1),
        operators="_histogram",
        source="src/operator/tensor/histogram-inl.h: HistogramOpForward",
    ),
    Defect(
        "bincount-sums-in-16-bits",
        "The weights of a bin are added up in their own dtype. In float16 or bfloat16 the sum "
        "stops growing after some hundred or thousand terms.",
        severity=PRECISION,
        operators="_npi_bincount",
        when=lambda scene, node, weights: scene.dtype_of(node.input("weights")) in HALVES,
        effect=(
            Computes(_added_in_float16, accuracy=EXACT, when=_has_float16_weights),
            Within(_lost_in_bins, when=lambda scene: not scene.ask(_has_float16_weights)),
        ),
        source="src/operator/numpy/np_bincount_op.cc: BinCountCpuWeights",
        workaround="Give the weights in float32.",
        script=gives(
            "_npi_bincount",
            'np.zeros(3000, "i"), np.ones(3000, "e"), has_weights=True',
            "[3000], rtol=0.01",
        ),
    ),
    Defect(
        "variance-of-too-few",
        "With `ddof` above the count, the divisor wraps around, so the result is nearly 0. NumPy "
        "gives infinity.",
        severity=EDGE,
        operators="_npi_var _npi_std",
        source="src/operator/tensor/broadcast_reduce_op.h: ReduceAxesComputeImpl",
        when=lambda scene, ddof: ddof > term_count(scene) > 0,
        effect=Computes(lambda right, ddof: right(ddof=ddof - 2.0**64)),
        script=gives("_npi_var", "[1, 4], ddof=3", "np.inf"),
    ),
    Defect(
        "average-float16-weight-gradient",
        "In float16, a weight's gradient is infinite if its element times the sum of all the "
        "weights is over 65,504, however small the right value is.",
        severity=EDGE,
        operators="_npi_average",
        source="src/operator/numpy/np_broadcast_reduce_op.h: avg_grad_w_kernel",
        dtypes="float16",
        when=lambda a, weights: np.abs(a).max(initial=0) * np.abs(weights).sum() > LARGEST16,
        effect=GradientOnlyAt(lambda got: np.isinf(got), of="weights"),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script="""
            slopes = gradients("_npi_average", np.float16([400, 0]), np.float16([1, 199]))
            close(slopes[1], [1.99, -0.01], rtol=0.01)
        """,
    ),
    spoils_head(
        "average-divides-head-gradient",
        "Without weights, backward divides the head gradient in place, though others may need it.",
        "np.ones((1, 1, 1, 2)), axis=3, weighted=False, head=head",
        operators="_npi_average",
        when=lambda weighted=True: not weighted,
        source="src/operator/numpy/np_broadcast_reduce_op.h: NumpyWeightedAverageBackward",
    ),
    Defect(
        "average-in-integers",
        "The average of integers is cut to an integer, where NumPy gives a float.",
        severity=EDGE,
        operators="_npi_average",
        source="src/operator/numpy/np_moments_op.cc: NumpyWeightedAverageType",
        dtypes="int8 uint8 int32 int64",
        effect=(
            Computes(
                lambda right, returned=False: (
                    tuple(map(np.trunc, right())) if returned else np.trunc(right())
                ),
                dtype=lambda a: a,
            ),
            Raises("Type inconsistent", at=(WriteInto,)),
        ),
        workaround="Cast to a float first.",
        script=gives("_npi_average", "np.int32([1, 2]), weighted=False", "1.5"),
    ),
    Defect(
        "variance-of-seven-axes",
        "The variance of an array with more than six axes is garbage: the axes past the sixth are "
        "left out when each element's mean is looked up.",
        severity=EDGE,
        operators="moments _npi_var _npi_std",
        source="src/operator/nn/moments-inl.h: VarBroadcastKernel",
        when=lambda scene: math.prod(operand(scene).shape[6:]) > 1,
        effect=(
            Garbage(at=(*FORWARD, *BACKWARD)),
            # The cured graph has no one node to take `out=`.
            OnlyAt(lambda node, port: port == (node.operator == "moments"), at=(WriteInto,)),
        ),
        cure=Rewrite(_with_merged_axes),
        workaround="Merge neighbouring axes with a reshape first.",
        script="""
            x = ramp(*[2] * 7)
            close(call("moments", x, axes=(0,))[1], x.var(0), atol=1e-6)
        """,
    ),
    Defect(
        "percentile-float16-shares",
        "If `q` is a float16 array, so is its product with the count. Past 656 elements that "
        "overflows, and the process crashes.",
        severity=EDGE,
        operators="_npi_percentile",
        source="src/operator/numpy/np_percentile_op-inl.h: percentile_take",
        when=lambda scene, node, q: (
            scene.dtype_of(node.input("q")) == "float16"
            and (q * scene.ask(_last_place) > LARGEST16).any()
        ),
        effect=Crashes("SIGSEGV"),
        workaround="Give `q` in float32.",
        script=runs("_npi_percentile", "ramp(700), np.float16([100])"),
    ),
    Defect(
        "percentile-reads-past-end",
        "With 'higher', the 100th percentile of a long array may be read from past its end, since "
        "the place is rounded to float32 first.",
        severity=EDGE,
        operators="_npi_percentile",
        source="src/operator/numpy/np_percentile_op-inl.h: percentile_take",
        # Below 2**24 / 25 elements, 100 times the last place is exact in float32.
        when=lambda scene, a, q, interpolation: (
            interpolation == "higher" and a.size > 2**19 and scene.ask(_is_past_end).any()
        ),
        effect=OnlyAt(lambda scene, got: for_each(scene.ask(_is_past_end), got)),
        workaround="Use `max`.",
        script="""
            x = np.arange(792012, dtype="f")[::-1] + 0.5
            close(call("_npi_percentile", x, [100], interpolation="higher"), [x.max()])
        """,
    ),
    Defect(
        "percentile-nearest-rounds-up",
        "Halfway between two elements, 'nearest' takes the higher. NumPy takes the even place.",
        severity=EDGE,
        operators="_npi_percentile",
        source="src/operator/numpy/np_percentile_op-inl.h: percentile_take",
        when=lambda interpolation: interpolation == "nearest",
        effect=Computes(
            lambda right, q=None, q_scalar=None: right(
                **{
                    "q_scalar" if q is None else "q": np.minimum(
                        (q_scalar if q is None else q) + 1e-9, 100
                    )
                }
            )
        ),
        debatable="Both are equally near.",
        script=gives("_npi_percentile", "[0, 1], q_scalar=50, interpolation='nearest'", "0"),
    ),
    Defect(
        "histogram-needs-range",
        "Without `range` it raises, though the documentation takes the data's own.",
        severity=EDGE,
        operators="_histogram",
        source="src/operator/tensor/histogram-inl.h: HistogramOpShape",
        when=lambda bin_cnt, range=None: range is None,
        effect=Raises("cnt and range should both or neither", at=INFERENCE),
        workaround="Pass the minimum and the maximum.",
        script=runs("_histogram", "[1, 2], bin_cnt=2"),
    ),
    Defect(
        "histogram-integer-edges",
        "For integers the edges are cut to integers, and values are counted in the wrong bins.",
        severity=SERIOUS,
        operators="_histogram",
        source="src/operator/tensor/histogram.cc: ComputeBinKernel",
        dtypes="int8 uint8 int32 int64",
        when=lambda bin_cnt: bin_cnt,
        effect=(Garbage(at=INFERENCE), Raises("Type inconsistent", at=(WriteInto,))),
        cure=Rewrite(lambda node, data: same(node, data=op("Cast", data, dtype="float32"))),
        workaround="Cast to a float first.",
        script=gives("_histogram", "np.int32([1, 2, 3]), bin_cnt=4, range=(1, 3)", "[1, 0, 1, 1]"),
    ),
    silent_zero(
        "percentile-zero-gradient",
        "`percentile`, `quantile` and `median`",
        "[1, 2, 3], q_scalar=50",
        operators="_npi_percentile",
        source="src/operator/numpy/np_percentile_op.cc: FGradient",
        workaround="Pick the element with `topk`, which has a gradient.",
    ),
    silent_zero(
        "bincount-zero-gradient",
        "`bincount` by its weights",
        "np.int32([0, 1]), [1, 2], has_weights=True, only=1",
        operators="_npi_bincount",
        severity=EDGE,
        source="src/operator/numpy/np_bincount_op.cc: FGradient",
        workaround="Use `npx.index_add`.",
    ),
    silent_zero(
        "interp-zero-gradient",
        "`interp`",
        "np.float64([0, 2]), np.float64([1, 3]), np.float64([1]), x_is_scalar=False",
        operators="_npi_interp",
        source="src/operator/numpy/np_interp_op.cc: FGradient",
        builds=(V2,),
        severity=EDGE,
    ),
    Defect(
        "moments-needs-axes",
        "Without `axes`, which is optional, it raises.",
        severity=EDGE,
        source="src/operator/nn/moments-inl.h: MomentsShape",
        operators="moments",
        when=lambda axes=None: axes in (None, ()),
        effect=Raises("Empty axes is not supported", at=INFERENCE),
        workaround="Name all axes.",
        script=runs("moments", "[1, 2]"),
    ),
]
