"""Defects of the functions of `mx.np`, `mx.np.linalg` and `mx.npx`."""

from typing import Any

import numpy as np

from opcfg.defects.effects import BACKWARD, Buffer, Computes, Crashes, Raises, Within
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.register.frontend.shared import (
    LEAVES_OUT,
    calls,
    in_numpy_mode,
    is_in_block,
    under,
)
from opcfg.graph.graph import Node
from opcfg.graph.program import WriteInto
from opcfg.numerics.arrays import Array
from opcfg.spec.args import DROP

_FUNCTIONS = "python/mxnet/ndarray/numpy/_op.py"
_LINALG = "python/mxnet/numpy/linalg.py"


def truncated(node: Node) -> dict[str, Any]:
    return {name: int(value) for name, value in node.attrs.items() if isinstance(value, float)}


def _drops_out(node: Node, release: int) -> bool:
    if node.operator in ("np.full", "np.random.choice"):
        return bool(node.inputs.keys() & {"value", "a"}) and (
            release == 1 or "value" in node.inputs
        )
    return release == {"np.positive": 2, "np.zeros_like": 1}[node.operator]


def _column_sums_across_batch(a: Array, ord: int) -> Array:
    sums = np.abs(a).sum(-2)
    return sums.max(-2) if ord == 1 else sums.min(-2)


DEFECTS = [
    Defect(
        "mean-in-default-dtype",
        "`mx.np.mean` and `x.mean()` of a float64 array give float32, where the documentation "
        "promises the input's dtype.",
        severity=SERIOUS,
        source="src/api/operator/numpy/np_broadcast_reduce_op_value.cc: _npi.mean",
        operators="np.mean np.ndarray.mean",
        builds=(V2,),
        dtypes="float64 float16",
        when=lambda node: "dtype" not in node.attrs,
        effect=Computes(dtype="float32"),
        workaround="Give `dtype=x.dtype`.",
        script=in_numpy_mode('assert mnp.mean(mnp.ones(2, dtype="float64")).dtype == np.float64'),
    ),
    Defect(
        "pad-ignores-constant",
        "`mx.np.pad` pads with 0 whatever `constant_values` says.",
        severity=SERIOUS,
        source=f"{_FUNCTIONS}: pad",
        operators="np.pad",
        builds=(V1,),
        when=lambda constant_values: True,
        effect=Computes(given={"constant_values": DROP}),
        workaround="Subtract the constant, pad, and add it again.",
        script=in_numpy_mode(
            "close(mnp.pad(mnp.ones((1, 1)), ((0, 0), (1, 0)), constant_values=7), [[7, 1]])"
        ),
    ),
    Defect(
        "pad-width-shortcuts",
        "The documented short forms of `pad_width`, one pair or one number for all axes, raise.",
        severity=EDGE,
        source=f"{_FUNCTIONS}: pad",
        operators="np.pad",
        builds=(V1,),
        when=lambda matrix, pad_width: np.shape(pad_width) != (matrix.ndim, 2),
        effect=Raises(r"index = -?\d+ must be in range"),
        workaround="Give a pair for each axis.",
        script=in_numpy_mode("mnp.pad(mnp.ones((2, 2)), (1, 2)).asnumpy()"),
    ),
    Defect(
        "linspace-step-with-endpoint",
        "With `endpoint=False`, `retstep` gives the step that `endpoint=True` would have.",
        severity=EDGE,
        source=f"{_FUNCTIONS}: linspace",
        operators="np.linspace",
        builds=(V1,),
        when=lambda retstep, endpoint: not endpoint,
        effect=Computes(lambda right: (right()[0], right(endpoint=True)[1])),
        workaround="Work out `(stop - start) / num`.",
        script=in_numpy_mode("close(mnp.linspace(0, 1, 2, endpoint=False, retstep=True)[1], 0.5)"),
    ),
    Defect(
        "degree-aliases-missing",
        "`mx.np.deg2rad` and `mx.np.rad2deg` raise for any input: they call operators that do not "
        "exist.",
        severity=SERIOUS,
        source=f"{_FUNCTIONS}: deg2rad, rad2deg",
        operators="np.deg2rad np.rad2deg",
        builds=(V1,),
        effect=Raises("has no attribute '(deg2rad|rad2deg)'"),
        workaround="Use `radians` and `degrees`.",
        script=in_numpy_mode("mnp.deg2rad(mnp.ones(1))"),
    ),
    Defect(
        "out-not-passed-on",
        "`out=` is left as it was by `full` with an array as its value, by `positive` in MXNet 2, "
        "and by `zeros_like` and by `random.choice` from an array in MXNet 1.",
        severity=EDGE,
        source=f"{_FUNCTIONS}: full; "
        "src/api/operator/numpy/np_elemwise_unary_op_basic.cc: _npi.copy",
        operators="np.full np.positive np.zeros_like np.random.choice",
        when=_drops_out,
        effect=LEAVES_OUT,
        workaround="Assign the result: `out[...] = ...`.",
        script=in_numpy_mode(
            "out = mnp.zeros(2)\nmnp.full(2, mnp.ones(2), out=out)\nclose(out, [1, 1])"
        ),
    ),
    Defect(
        "fallback-out-recurses",
        "A function that NumPy computes for MXNet, such as `positive`, recurses without end if it "
        "is given `out=`.",
        severity=EDGE,
        source="python/mxnet/numpy/multiarray.py: ndarray.__array_ufunc__",
        operators="np.positive",
        builds=(V1,),
        effect=Raises("RecursionError", at=(WriteInto,)),
        workaround="Assign the result: `out[...] = ...`.",
        script=in_numpy_mode("mnp.positive(mnp.ones(2), out=mnp.zeros(2))"),
    ),
    Defect(
        "two-numbers-raise",
        "With two Python numbers, `fmax`, `fmin`, `fmod` and `remainder` raise: NumPy's result is "
        "computed and then not returned.",
        severity=EDGE,
        source=f"{_FUNCTIONS}: fmax, fmin, fmod, remainder",
        operators=under("np", "fmax fmin fmod remainder"),
        builds=(V2,),
        when=lambda node: not node.inputs,
        effect=Raises("expected NDArray but get"),
        workaround="Use NumPy for two numbers.",
        script=in_numpy_mode("mnp.fmax(1.0, 2.0)"),
    ),
    Defect(
        "bound-truncated-for-integers",
        "`clip` and `where` cut the fraction off a number that stands beside an integer array, "
        "where NumPy gives floats.",
        severity=EDGE,
        source="src/operator/tensor/matrix_op-inl.h: clip; "
        "src/operator/numpy/np_where_op-inl.h: NumpyWhereScalarOpForward",
        operators="np.clip np.ndarray.clip np.where",
        dtypes="int32 int64",
        effect=Computes(given=truncated),
        workaround="Convert the array to a float dtype first.",
        debatable="The result keeps the array's dtype, which holds no fraction.",
        script=in_numpy_mode('close(mnp.clip(mnp.zeros(1, dtype="int32"), 0.5, 2), [0.5])'),
    ),
    Defect(
        "clip-ends-in-float32",
        "`mx.np.clip` rounds its ends to float32 for a float64 array too, so a result can lie "
        "outside them.",
        severity=PRECISION,
        source="src/operator/tensor/matrix_op-inl.h: clip::Map",
        operators="np.clip",
        dtypes="float64",
        effect=Computes(
            given=lambda node: {k: float(np.float32(v)) for k, v in node.attrs.items() if v}
        ),
        workaround="Use `minimum` and `maximum`.",
        script=in_numpy_mode('close(mnp.clip(mnp.ones(1, dtype="float64"), 0, 0.1), [0.1], 1e-12)'),
    ),
    Defect(
        "percentile-place-in-float32",
        "In float64, `percentile` and `quantile` have only 7 digits, since the place between two "
        "elements is a float32.",
        severity=PRECISION,
        source="src/operator/numpy/np_percentile_op-inl.h: percentile_take",
        operators="np.percentile np.quantile",
        dtypes="float64",
        # The place is at most the count, and its error multiplies a gap of at most the range.
        effect=Within(lambda a: 2.0**-23 * a.size * np.ptp(a)),
        script=in_numpy_mode(
            'close(mnp.quantile(mnp.array([0, 1], dtype="float64"), 0.3), 0.3, 1e-12)'
        ),
    ),
    Defect(
        "histogram-whole-range-aborts",
        "`mx.np.histogram` aborts the process if `range` holds whole numbers, such as (0, 1).",
        severity=SERIOUS,
        source="src/api/operator/numpy/np_histogram_op.cc: _npi.histogram",
        operators="np.histogram",
        builds=(V2,),
        when=lambda range: any(isinstance(end, int) for end in range),
        effect=Crashes("SIGABRT"),
        workaround="Write the ends as floats.",
        script=in_numpy_mode("mnp.histogram(mnp.ones(2), 2, range=(0, 2))"),
    ),
    Defect(
        "reshape-ignores-order",
        "`mx.np.reshape` accepts `order='F'`, and reshapes in C order.",
        severity=EDGE,
        source="python/mxnet/numpy/multiarray.py: reshape",
        operators="np.reshape",
        when=lambda order: order == "F",
        effect=Computes(given={"order": "C"}),
        workaround="Transpose, reshape to the reversed shape, and transpose again.",
        debatable="Only 'C' is documented. The method of the same name refuses any other.",
        script=in_numpy_mode(
            "close(mnp.reshape(mnp.arange(4), (2, 2), order='F'), [[0, 2], [1, 3]])"
        ),
    ),
    Defect(
        "split-outside-raises",
        "The `split` functions raise for a place past the end, for which an empty part is "
        "documented, and for a negative one.",
        severity=EDGE,
        source="src/operator/tensor/matrix_op-inl.h: SplitOpShapeImpl",
        operators=under("np", "split array_split dsplit hsplit vsplit"),
        when=lambda x, sections: (
            np.ndim(sections) and not 0 <= min(sections) <= max(sections) <= min(x.shape)
        ),
        effect=Raises(r"Check failed: (start <= end|end <= ishape)"),
        workaround="Slice the array.",
        script=in_numpy_mode("mnp.split(mnp.ones(2), [3])[0].asnumpy()"),
    ),
    Defect(
        "empty-like-refuses-dtype",
        "`mx.np.empty_like` raises for a `dtype` that is given by name.",
        severity=EDGE,
        source="python/mxnet/numpy_op_fallback.py: EmptyLikeProp.infer_type",
        operators="np.empty_like",
        builds=(V2,),
        when=lambda dtype: True,
        effect=Raises("kCustomOpPropInferType|the CustomOp raised KeyError"),
        workaround="Use `zeros_like`.",
        script=in_numpy_mode('mnp.empty_like(mnp.ones(2), dtype="int32").asnumpy()'),
    ),
    Defect(
        "pinv-default-crashes",
        "`mx.np.linalg.pinv(a)` is a segmentation fault: its default tolerance, None, is taken for "
        "an array.",
        severity=SERIOUS,
        source=f"{_LINALG}: pinv; src/api/operator/numpy/linalg/np_pinv.cc: _npi.pinv",
        operators="np.linalg.pinv",
        builds=(V2,),
        when=lambda node: not node.attrs,
        effect=Crashes("SIGSEGV"),
        workaround="Give `rtol=1e-15`.",
        script=in_numpy_mode("mnp.linalg.pinv(mnp.eye(2)).asnumpy()"),
    ),
    Defect(
        "matrix-rank-refuses-number",
        "`mx.np.linalg.matrix_rank` raises if its tolerance is a number.",
        severity=EDGE,
        source="src/api/operator/numpy/linalg/np_matrix_rank.cc: _npi.matrix_rank",
        operators="np.linalg.matrix_rank",
        builds=(V2,),
        when=lambda node: node.attrs.keys() & {"tol", "rtol"},
        effect=Raises("expected NDArray but get float"),
        workaround="Pass the tolerance as an array.",
        script=in_numpy_mode("mnp.linalg.matrix_rank(mnp.eye(2), 0.5)"),
    ),
    Defect(
        "hermitian-refused-in-python",
        "`mx.np.linalg.pinv` and, in MXNet 2, `matrix_rank` document `hermitian=True`, and raise "
        "for it before they reach an operator.",
        severity=EDGE,
        source="python/mxnet/ndarray/numpy/linalg.py: pinv, matrix_rank",
        operators="np.linalg.pinv np.linalg.matrix_rank",
        when=lambda hermitian: hermitian,
        effect=Raises("hermitian is not supported"),
        workaround="Leave `hermitian` out, which gives the same result.",
        script=in_numpy_mode("mnp.linalg.pinv(mnp.eye(2), 1e-9, hermitian=True)"),
    ),
    Defect(
        "vecdot-axis-as-count",
        "`mx.np.linalg.vecdot(a, b)` is a segmentation fault. With `axis=0` it gives the outer "
        "product, since the axis is passed on as the number of axes to contract.",
        severity=SERIOUS,
        source=f"{_LINALG}: vecdot",
        operators="np.linalg.vecdot",
        builds=(V2,),
        effect=(
            Crashes("SIGSEGV", when=lambda axis=None: axis is None),
            Computes(lambda x, y: np.outer(x, y), when=lambda axis: axis <= 0),
        ),
        workaround="Use `mx.np.vdot`.",
        script=in_numpy_mode(
            "assert mnp.linalg.vecdot(mnp.ones(2), mnp.ones(2), axis=0).shape == ()"
        ),
    ),
    Defect(
        "linalg-trace-first-axes",
        "For a stack of matrices, `mx.np.linalg.trace` sums over the first two axes and not the "
        "last two, and `mx.np.linalg.diagonal` raises.",
        severity=SERIOUS,
        source=f"{_LINALG}: trace, diagonal",
        operators="np.linalg.trace np.linalg.diagonal",
        builds=(V2,),
        when=lambda x: x.ndim > 2,
        effect=(
            Computes(lambda x, offset=0: np.trace(x, offset), when=calls("np.linalg.trace")),
            Raises("Input must be 1- or 2-d", when=calls("np.linalg.diagonal")),
        ),
        workaround="Use `mx.np.trace` or `mx.np.diagonal` with `axis1=-2, axis2=-1`.",
        script=in_numpy_mode("close(mnp.linalg.trace(mnp.arange(8).reshape(2, 2, 2)), [3, 11])"),
    ),
    Defect(
        "matrix-norm-negative-axes",
        "With negative axes, as `matrix_norm` has by default, the norms of order 1 and -1 of a "
        "stack take their extreme across the stack and not across the columns.",
        severity=SERIOUS,
        source="python/mxnet/ndarray/numpy/linalg.py: norm",
        operators="np.linalg.matrix_norm",
        builds=(V2,),
        when=lambda ord, keepdims=False: ord in (1, -1) and not keepdims,
        effect=Computes(_column_sums_across_batch),
        workaround="Count the axes from the front.",
        script=in_numpy_mode(
            "close(mnp.linalg.matrix_norm(mnp.arange(8).reshape(2, 2, 2), ord=1), [4, 12])"
        ),
    ),
    Defect(
        "vector-norm-infinity-raises",
        "The norm of order `inf` or `-inf` of a vector raises. Only the strings 'inf' and '-inf' "
        "are recognised.",
        severity=SERIOUS,
        source="python/mxnet/ndarray/numpy/linalg.py: norm",
        operators="np.linalg.norm np.linalg.vector_norm",
        when=lambda ord: ord in (np.inf, -np.inf),
        effect=Raises("inf norm handled in front-end"),
        workaround="Give `ord='inf'`.",
        script=in_numpy_mode("mnp.linalg.norm(mnp.ones(2), np.inf).asnumpy()"),
    ),
    Defect(
        "vector-norm-keeps-one-axis",
        "Over several axes, `vector_norm(keepdims=True)` keeps only one, and puts it first.",
        severity=EDGE,
        source=f"{_LINALG}: vector_norm",
        operators="np.linalg.vector_norm",
        builds=(V2,),
        when=lambda keepdims, axis=None: not isinstance(axis, int),
        effect=Computes(lambda right: right(keepdims=False)[None]),
        workaround="Reshape the result.",
        script=in_numpy_mode(
            "assert mnp.linalg.vector_norm(mnp.ones((2, 2)), keepdims=True).ndim == 2"
        ),
    ),
    Defect(
        "fallback-named-tuple",
        "From NumPy 1.25 on, `mx.np.linalg.qr` raises: it cannot rebuild the named tuple that "
        "NumPy gives.",
        severity=EDGE,
        source="python/mxnet/numpy/multiarray.py: _as_mx_np_array",
        operators="np.linalg.qr",
        builds=(V1,),
        effect=Raises("QRResult"),
        workaround="Call NumPy's on `x.asnumpy()`.",
        debatable="MXNet predates that NumPy.",
        script=in_numpy_mode("mnp.linalg.qr(mnp.eye(2))"),
    ),
    Defect(
        "result-type-raises",
        "`mx.np.result_type` raises for any input: it tries to make an array of NumPy's answer.",
        severity=EDGE,
        source="python/mxnet/numpy/multiarray.py: _as_mx_np_array",
        operators="np.result_type",
        builds=(V1,),
        effect=Raises("Does not support converting"),
        workaround="Call NumPy's on the arrays' dtypes.",
        script=in_numpy_mode("mnp.result_type(mnp.ones(1), mnp.ones(1))"),
    ),
    Defect(
        "fully-connected-drops-bias",
        "`npx.fully_connected(x, weight, bias)` leaves the bias out, since `no_bias` defaults to "
        "True there. It is documented to default to false, as it does in MXNet 1.",
        severity=SERIOUS,
        source="python/mxnet/numpy_extension/_op.py: fully_connected",
        operators="FullyConnected",
        builds=(V2,),
        when=lambda node: (
            node.facts.front and "bias" in node.inputs and "no_bias" not in node.attrs
        ),
        effect=(Computes(given=lambda bias: {"bias": 0 * bias}), Buffer(of="bias", new=0)),
        workaround="Give `no_bias=False`.",
        script=in_numpy_mode(
            "x = mnp.ones((1, 1))\n"
            "close(mx.npx.fully_connected(x, x, mnp.ones(1), num_hidden=1), [[2]])"
        ),
    ),
    Defect(
        "group-norm-default-epsilon",
        "`npx.group_norm` adds 1e-3 to the variance by default, where its documentation and the "
        "operator have 1e-5.",
        severity=SERIOUS,
        source="python/mxnet/numpy_extension/_op.py: group_norm",
        operators="GroupNorm",
        builds=(V2,),
        when=lambda node: node.facts.front and "eps" not in node.attrs,
        effect=Computes(given={"eps": 1e-3}),
        workaround="Give `eps=1e-5`.",
        script=in_numpy_mode(
            "y = mx.npx.group_norm(mnp.array([[[-0.1, 0.1]]]), mnp.ones(1), mnp.zeros(1))\n"
            "close(y, [[[-1, 1]]], 1e-3)"
        ),
    ),
    Defect(
        "global-pooling-needs-kernel",
        "`npx.pooling(x, global_pool=True)` raises for want of a `kernel`, which it would ignore.",
        severity=EDGE,
        source="python/mxnet/ndarray/numpy_extension/_op.py: pooling",
        operators="Pooling",
        builds=(V2,),
        when=lambda node: node.facts.front and "kernel" not in node.attrs,
        effect=Raises("Missing input data or kernel"),
        workaround="Give any `kernel` of the right rank.",
        script=in_numpy_mode("mx.npx.pooling(mnp.ones((1, 1, 2)), global_pool=True)"),
    ),
    Defect(
        "extension-refuses-documented-name",
        "`npx.embedding` and `npx.one_hot` raise for `dtype='bfloat16'`, and `npx.convolution` for "
        "`layout='NWC'`, though each documents that value.",
        severity=EDGE,
        source="include/mxnet/runtime/packed_func.h: String2MXNetType; "
        "src/api/operator/numpy_extension/npx_convolution_op.cc: String2Layout",
        operators="Embedding one_hot Convolution",
        builds=(V2,),
        when=lambda node, dtype="", layout="": (
            node.facts.front and (dtype == "bfloat16" or layout == "NWC")
        ),
        effect=Raises("unknown (type bfloat16|layout type NWC)"),
        workaround="Convert or transpose around the call.",
        script=in_numpy_mode('mx.npx.one_hot(mnp.zeros(1), 2, dtype="bfloat16")'),
    ),
    Defect(
        "lcm-number-left-in-block",
        "In a hybridized block, `lcm(6, x)` is a segmentation fault. A number on the left is "
        "always marked as a float, for which the kernel takes scratch memory that it lacks.",
        severity=EDGE,
        source="python/mxnet/symbol/numpy/_symbol.py: _ufunc_helper",
        operators="np.lcm",
        builds=(V1,),
        when=lambda node, moment: is_in_block(moment) and list(node.inputs) == ["x2"],
        effect=Crashes("SIGSEGV"),
        workaround="Put the number on the right.",
        script=in_numpy_mode('hybridized(lambda F, x: F.np.lcm(6, x), mnp.ones(1, dtype="int32"))'),
    ),
    Defect(
        "indices-in-block",
        "In a hybridized block, `mx.np.indices` raises unless it is given a `dtype`.",
        severity=EDGE,
        source="src/api/operator/numpy/np_init_op.cc: _npi.indices",
        operators="np.indices",
        builds=(V2,),
        when=lambda node, moment: is_in_block(moment) and "dtype" not in node.attrs,
        effect=Raises("Unknown type enum -1"),
        workaround="Give `dtype='int64'`.",
        script=in_numpy_mode(
            "hybridized(lambda F, x: x + F.np.indices((2,)).astype('float32'), mnp.ones(2))"
        ),
    ),
    Defect(
        "average-weight-sum-gradient",
        "With `returned`, the sum of the weights passes no gradient on to them, with no error.",
        severity=EDGE,
        source="src/operator/numpy/np_broadcast_reduce_op.h: NumpyWeightedAverageBackward",
        operators="np.average",
        when=lambda returned, weights: returned,
        effect=Computes(objective=lambda right, head: head * right()[0], at=BACKWARD),
        workaround="Sum the weights yourself.",
        script=in_numpy_mode("""
            w = mnp.ones(2)
            w.attach_grad()
            with mx.autograd.record():
                mean, total = mnp.average(mnp.ones(2), weights=w, returned=True)
                y = mean + total
            y.backward()
            close(w.grad, [1, 1])
        """),
    ),
    Defect(
        "classic-concatenate-last-axis",
        "`mx.nd.concatenate` raises for `axis=-1`: it takes the axes after that one to be all.",
        severity=EDGE,
        source="python/mxnet/ndarray/ndarray.py: concatenate",
        operators="nd.concatenate",
        when=lambda axis: axis == -1,
        effect=Raises("Shape inconsistent"),
        workaround="Use `mx.nd.concat`.",
        script="mx.nd.concatenate([array([[1]])] * 2, axis=-1).asnumpy()",
    ),
]
