"""Defects of the functions of two elements, most of which their scalar forms share."""

import numpy as np

from opcfg.catalog.elementwise.casts import cast
from opcfg.catalog.shared.templates import single
from opcfg.defects.conditions import is_in_place, is_one_of, storage_of
from opcfg.defects.cures import OUT_OF_PLACE, Rewrite
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Formula,
    Garbage,
    GradientOnlyAt,
    Raises,
    Within,
)
from opcfg.defects.formulas import ULP32, as_float32, filled_like, of_pair, summed_to
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import WITH_DENSE_OPERANDS, in_float32
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, has_gradient, runs_backward, writes
from opcfg.defects.templates import POWERS, REAL_FUNCTIONS, ROUNDINGS, kept_beside_empty
from opcfg.graph.graph import Node
from opcfg.graph.program import Infer, WriteInto
from opcfg.graph.terms import Operand, Term, op, same
from opcfg.numerics.arrays import Array, float_info, is_float, narrow, widen
from opcfg.spec.args import Link
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW

_QUOTIENTS = "_npi_true_divide _npi_true_divide_scalar _npi_rtrue_divide_scalar"
_NUMPY_MODS = (
    "_npi_mod _npi_mod_scalar _npi_rmod_scalar _npi_fmod _npi_fmod_scalar _npi_rfmod_scalar"
)
_MIXING = (
    "_npi_add _npi_subtract _npi_multiply _npi_true_divide _npi_mod _npi_fmod _npi_power "
    "_npi_floor_divide _npi_logaddexp _npi_arctan2 _npi_hypot _npi_copysign _npi_ldexp _npi_fmax "
    "_npi_fmin"
)
_MODS = f"_mod broadcast_mod _mod_scalar _rmod_scalar {_NUMPY_MODS}"


def _working(dtype: str) -> str:
    """The half floats are computed in float32."""
    return "float64" if dtype == "float64" else "float32"


def _log_of_sum(a: Array, b: Array, dtype: str) -> Array:
    return np.log(_in_range(_in_range(np.exp(a), dtype) + _in_range(np.exp(b), dtype), dtype))


def _in_range(values: Array, dtype: str) -> Array:
    """Positive values after overflow, and after subnormals are flushed."""
    info = float_info(_working(dtype))
    return np.select([values > float(info.max), values < float(info.tiny)], [np.inf, 0], values)


def _shifted_logaddexp(node: Node, scalar: float | None = None) -> Term:
    a, *others = node.sources
    b = others[0] if scalar is None else filled_like(a, scalar)
    # Adding zeros gives both operands the result's dtype.
    zeros = op("zeros_like", op("_npi_add", a, b))
    larger = op("broadcast_maximum", op("_npi_add", a, zeros), op("_npi_add", b, zeros))
    shift = op("BlockGrad", op("_npi_nan_to_num", larger, posinf=0, neginf=0))
    shifted = (op("_npi_subtract", operand, shift) for operand in (a, b))
    return op("_npi_add", op("_npi_logaddexp", *shifted), shift)


def _remainder_of_doubles(node: Node, a: Array, b: Array) -> Array:
    remainder = np.fmod if "fmod" in node.operator else np.mod
    return cast(np.where(b == 0, 0, remainder(a * 1.0, b * 1.0)), "int64")


def _floor_of_quotient(scene: Scene, a: Array, b: Array, dtype: str, right: Formula) -> Array:
    if not is_float(dtype):
        return cast(np.floor(a / b), dtype)
    dtype = "float16" if scene.dtype == "float16" else dtype  # even beside a wider divisor
    return np.ma.masked_where(np.ma.getmaskarray(right()), np.floor(widen(narrow(a / b, dtype))))


def _power_of_floats(a: Array, b: Array, dtype: str) -> Array:
    return np.ma.masked_where(b < 0, cast(as_float32(as_float32(a) ** as_float32(b)), dtype))


def _floored_divisor_gradient(head: Array, a: Array, b: Array, dtype: str) -> Array:
    return -head * np.floor(widen(narrow(a / b, dtype)))


def _fmod_by_mod(node: Node, scalar: float | None = None) -> Term:
    divisor = op("_npi_absolute", node.sources[-1])
    if scalar is not None:
        remainder = op("_npi_rmod_scalar", divisor, scalar=abs(scalar), is_int=False)
        return op("_npi_multiply_scalar", remainder, scalar=float(np.sign(scalar)), is_int=False)
    sign = op("_npi_rcopysign_scalar", node.sources[0], scalar=1, is_int=True)
    remainder = op("_npi_mod", op("_npi_multiply", node.sources[0], sign), divisor)
    return op("_npi_multiply", remainder, sign)


def _sparse_operands(scene: Scene) -> list[str]:
    return [name for name in scene.node.inputs if storage_of(scene, name) == "csr"]


def _broadcasts_sparse_operand(scene: Scene, lhs: Array, rhs: Array) -> bool:
    shapes = {"lhs": lhs.shape, "rhs": rhs.shape}
    sparse = _sparse_operands(scene)
    return len(sparse) == 1 and shapes[sparse[0]] != np.broadcast_shapes(*shapes.values())


def _first_column_only(node: Node, lhs: Array, rhs: Array) -> Array:
    """The column keeps its pattern. A dense matrix is read as if it had one column too."""
    result = np.zeros(np.broadcast_shapes(lhs.shape, rhs.shape))
    other = rhs.ravel()[: len(lhs) if rhs.shape == result.shape else 1]
    combined = lhs[:, 0] * other if node.operator == "broadcast_mul" else lhs[:, 0] / other
    result[:, 0] = np.where(lhs[:, 0] == 0, 0, combined)
    return result


def _with_equal_shapes(node: Node, scene: Scene) -> Term:
    shapes = [scene.values(source).shape for source in node.sources]
    full = np.broadcast_shapes(*shapes)
    operands: list[Operand] = list(node.sources)
    for place, shape in enumerate(shapes):
        for _ in range(len(full) - len(shape)):
            operands[place] = op("expand_dims", operands[place], axis=0)
    if full in shapes:  # Then no size is written into the graph, so the batch size may change.
        like = operands[shapes.index(full)]
        widened = [x if x is like else op("broadcast_like", x, like) for x in operands]
    else:
        widened = [op("broadcast_to", x, shape=full) for x in operands]
    is_float32 = all(scene.dtype_of(source) == "float32" for source in node.sources)
    if is_float32 and node.operator in ("broadcast_mul", "_npi_multiply"):
        return op("elemwise_mul", *widened)  # After a convolution it is several times quicker.
    return same(node, **dict(zip(node.inputs, widened, strict=True)))


def _dtypes(scene: Scene) -> set[str]:
    return set(map(scene.dtype_of, scene.node.sources))


def _in_result_dtype(scene: Scene, node: Node) -> Term:
    dtype = scene.dtype_of(Link(node.name))
    return same(node, **node.bind(lambda source: op("Cast", source, dtype=dtype)))


_WITH_ONEDNN_KERNEL = (
    "broadcast_add broadcast_sub broadcast_mul broadcast_div _npi_add _npi_subtract "
    "_npi_multiply _npi_true_divide"
)

_PROMOTING = "_npi_add _npi_subtract _npi_multiply _npi_mod"


def _promotes_both(scene: Scene, node: Node) -> bool:
    given = {scene.dtype_of(source) for source in node.sources}
    return not any(map(is_float, given)) and np.result_type(*given).name not in given


def _promoted_first(scene: Scene, node: Node) -> Term:
    dtype = scene.dtype_of(Link(node.name))
    return same(node, **node.bind(lambda source: op("Cast", source, dtype=dtype)))


DEFECTS = [
    Defect(
        "bfloat16-becomes-float32",
        "bfloat16 is not counted as a float, so a quotient or a mean is float32, and `exp` and "
        "its like are inferred as float16. Backward of such a quotient aborts the process.",
        severity=EDGE,
        source="src/common/utils.h: is_float",
        operators=f"{_QUOTIENTS} _npi_mean {REAL_FUNCTIONS} {ROUNDINGS}",
        dtypes="bfloat16",
        when=lambda dtype=None: dtype is None,
        effect=(
            Computes(dtype="float32", when=is_one_of(f"{_QUOTIENTS} _npi_mean")),
            # These have no bfloat16 kernel, so their dtype shows only in inference.
            Computes(dtype="float16", at=(Infer,), when=lambda node: "x" in node.inputs),
            Raises("Provided = bfloat16, inferred type = float32", at=(WriteInto,)),
            # Backward reads the float32 head gradient and the inputs as one dtype.
            Crashes("SIGABRT", at=BACKWARD, when=is_one_of("_npi_true_divide")),
        ),
        cure=Rewrite(in_float32),
        workaround="Compute in float32, and cast the result.",
        script="""
            x = mx.sym.amp_cast(mx.sym.var("x"), dtype=bfloat16([1]).dtype)
            _, (dtype,), _ = x.as_np_ndarray().mean().infer_type(x="float32")
            assert dtype != np.float32
        """,
    ),
    Defect(
        "logaddexp-overflows",
        "The result is infinite if an operand is above about 88, or if both are below about -87 "
        "(709 and -708 in float64).",
        severity=SERIOUS,
        source="src/operator/mshadow_op.h: logaddexp",
        operators="_npi_logaddexp _npi_logaddexp_scalar",
        builds=(V2,),
        when=of_pair(
            lambda a, b, dtype: (np.abs([a, b]) > -np.log(float_info(_working(dtype)).tiny)).any()
        ),
        effect=Computes(of_pair(_log_of_sum)),
        cure=Rewrite(_shifted_logaddexp),
        workaround="Subtract the larger operand first, and add it back.",
        script=gives("_npi_logaddexp", "[100], [0]", "[100]"),
    ),
    Defect(
        "mod-by-zero",
        "A float modulo 0 is 0, where NumPy gives NaN.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: mod, rmod, fmod, rfmod",
        operators=_NUMPY_MODS,
        when=of_pair(lambda b, dtype: is_float(dtype) and (b == 0).any()),
        effect=(
            Computes(of_pair(lambda b, right: np.ma.where(b == 0, 0, right()))),
            # The dividend's slope is 1 there too.
            ComputesGradient(
                lambda head, lhs: summed_to(lhs.shape, head),
                of="lhs",
                when=lambda node: "lhs" in node.inputs,
            ),
        ),
        script=gives("_npi_mod", "[1], [0]", "[np.nan]"),
    ),
    Defect(
        "mod-through-doubles",
        "int64 operands pass through float64, so the remainder of one above 2**53 is wrong.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: mod, rmod, fmod, rfmod",
        operators=_MODS,
        when=of_pair(lambda dtype: dtype in ("int64", "uint64")),
        effect=Computes(of_pair(_remainder_of_doubles)),
        script=gives("_mod", "np.int64([2**60 + 1]), np.int64([2])", "[1]"),
    ),
    Defect(
        "power-through-floats",
        "Integer powers are computed in float32, and lose their last bits above 2**24.",
        severity=EDGE,
        source="src/operator/math_functions-inl.h: MXNET_BINARY_MATH_FUNC",
        operators=POWERS,
        when=of_pair(lambda dtype: dtype in ("int32", "int64")),
        effect=(
            Computes(of_pair(_power_of_floats)),
            # C's `powf` is good to an ulp, but need not round correctly.
            Within(lambda expected: np.floor(ULP32 * np.abs(expected * 1.0))),
        ),
        workaround="Cast to float64 first, which is exact up to 2**53.",
        script='assert call("_power", np.int32([9]), np.int32([9])).asnumpy()[0] == 9**9',
    ),
    Defect(
        "comparison-through-doubles",
        "64-bit integers are compared as float64, so neighbours above 2**53 count as equal.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: MXNET_BINARY_LOGIC_OP_NC",
        operators="_npi_equal _npi_not_equal _npi_greater _npi_greater_equal _npi_less "
        "_npi_less_equal",
        dtypes="int64 uint64",
        builds=(V2,),
        effect=Computes(lambda right, lhs, rhs: right(lhs=lhs * 1.0, rhs=rhs * 1.0)),
        workaround="Use the classic comparisons, such as `broadcast_equal`.",
        cure=Rewrite(
            lambda node, lhs, rhs: op(
                "Cast",
                op(node.operator.replace("_npi", "broadcast").replace("less", "lesser"), lhs, rhs),
                dtype="bool",
            )
        ),
        script=gives(
            "_npi_equal", "np.int64([[2**60 + 1], [0]]), np.int64([2**60, 1])", "[[0, 0], [0, 0]]"
        ),
    ),
    Defect(
        "mixed-integers-overrun-scratch",
        "Integers of two dtypes whose result has a third, such as int8 and uint8, are converted "
        "one element past the end of scratch memory. Unless a memory pool has left room there, "
        "the process may abort later.",
        severity=EDGE,
        source="src/operator/numpy/np_elemwise_broadcast_op.h: MixedIntBinaryElemwiseCompute and "
        "its like",
        operators=f"{_PROMOTING} _npi_floor_divide _npi_bitwise_and _npi_bitwise_or "
        "_npi_bitwise_xor _npi_bitwise_left_shift _npi_bitwise_right_shift",
        builds=(V2,),
        when=_promotes_both,
        effect=Corrupts(),
        cure=Rewrite(_promoted_first),
        workaround="Cast both to the result's dtype.",
        script="""
            import signal
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # MXNet's handler may hang in `malloc`.
            for size in range(2, 400):  # Growing, so that scratch is freed.
                call("_npi_add", np.full(size, -1, "int32"), np.uint32([2**31 + 1]))
        """,
    ),
    Defect(
        "mixed-integers-raise",
        "Arithmetic on int8 and uint8 raises, since only one operand is converted to the "
        "result's dtype.",
        severity=EDGE,
        source="src/operator/numpy/np_elemwise_broadcast_op.h: MixedBinaryBroadcastCompute",
        operators=_PROMOTING,
        builds=(V1,),
        when=_promotes_both,
        effect=Raises("data type do not match specified type"),
        cure=Rewrite(_promoted_first),
        workaround="Cast both to int32.",
        script=gives("_npi_add", "np.int8([-1]), np.uint8([200])", "[199]"),
    ),
    Defect(
        "unsigned-shift-copies-top-bit",
        "uint64 is shifted as if it had a sign, so a value from 2**63 up is filled with ones.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: bitwise_right_shift",
        operators="_npi_bitwise_right_shift _npi_bitwise_right_shift_scalar",
        dtypes="uint64",
        builds=(V2,),
        effect=Computes(of_pair(lambda a, b: a.astype(np.int64) >> b.astype(np.int64))),
        workaround="Mask off the bits that were shifted in.",
        script=gives("_npi_bitwise_right_shift", "np.uint64([2**63]), np.uint64([63])", "[1]"),
    ),
    Defect(
        "copysign-negative-zero",
        "-0 counts as positive.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: copysign, rcopysign",
        operators="_npi_copysign _npi_rcopysign_scalar",
        when=of_pair(lambda b: np.signbit(b[b == 0]).any()),
        effect=Computes(of_pair(lambda a, b, right: np.ma.where(b == 0, np.abs(a), right()))),
        script=gives("_npi_copysign", "[1], [-0.0]", "[-1]"),
    ),
    Defect(
        "floor-divide-rounds-first",
        "It is the floor of a rounded quotient. One just under a whole number comes out 1 higher "
        "than in NumPy, int64 above 2**53 loses its last bits, and an infinite operand gives "
        "infinity or 0 where NumPy gives NaN or -1.",
        severity=EDGE,
        aliases=("floor-divide-by-infinity",),
        source="src/operator/mshadow_op.h: floor_divide, rfloor_divide",
        operators="_npi_floor_divide _npi_floor_divide_scalar _npi_rfloor_divide_scalar",
        builds=(V2,),
        effect=Computes(of_pair(_floor_of_quotient)),
        debatable="For an infinite operand, the array API standard allows both results.",
        script=gives("_npi_floor_divide", "[1], [0.1]", "[9]"),
    ),
    Defect(
        "mod-bfloat16-gradient",
        "In bfloat16 the gradient is always 0.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: mod_grad, mod_rgrad, rmod_grad",
        operators=_MODS,
        dtypes="bfloat16",
        effect=Buffer(new=0),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script=has_gradient("_mod", "bfloat16([5]), bfloat16([3])", "[1]"),
    ),
    Defect(
        "fmod-gradient",
        "The divisor's gradient is that of `mod`, which is off by 1 when the signs differ.",
        severity=SERIOUS,
        source="src/operator/numpy/np_elemwise_broadcast_op_extended_sec.cc: _backward_npi_fmod",
        operators="_npi_fmod _npi_rfmod_scalar",
        dtypes="float16 float32 float64",
        builds=(V2,),
        effect=(
            ComputesGradient(
                lambda scene, head, lhs, rhs: summed_to(
                    rhs.shape, _floored_divisor_gradient(head, lhs, rhs, _working(scene.dtype))
                ),
                of="rhs",
                when=is_one_of("_npi_fmod"),
            ),
            ComputesGradient(
                of_pair(_floored_divisor_gradient), when=is_one_of("_npi_rfmod_scalar")
            ),
        ),
        cure=Rewrite(_fmod_by_mod),
        workaround="Use `sign(a) * mod(abs(a), abs(b))`.",
        script=has_gradient("_npi_fmod", "[-5], [3], only=1", "[1]"),
    ),
    Defect(
        "hypot-gradient-at-zero",
        "At the origin the gradient is NaN.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: hypot_grad_left, hypot_grad_right",
        operators="_hypot broadcast_hypot _npi_hypot _hypot_scalar",
        when=of_pair(lambda a, b: (np.hypot(a, b) == 0).any()),
        effect=GradientOnlyAt(
            of_pair(
                lambda a, b, got: np.isnan(got) & (summed_to(got.shape, np.hypot(a, b) == 0) > 0)
            )
        ),
        debatable="There is a kink there, but `abs` gives 0 at its own.",
        script=has_gradient("_hypot", "[0], [0]", "[0]"),
    ),
    Defect(
        "sparse-column-broadcast",
        "A CSR column is not broadcast along the rows of a dense operand. The product is wrong in "
        "its first column, and 0 in the others. Nor is a CSR row, which may crash the process.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_binary_broadcast_op.h: BinaryBroadcastComputeSparseEx",
        operators="broadcast_mul broadcast_div",
        when=lambda scene: _sparse_operands(scene) == ["lhs"],
        effect=(
            Computes(
                _first_column_only,
                when=lambda lhs, rhs: lhs.shape[1:] == (1,) and rhs.shape[-1:] > (1,),
            ),
            Corrupts(when=lambda lhs, rhs: rhs.ndim == 2 and len(lhs) == 1 < len(rhs)),
        ),
        cure=WITH_DENSE_OPERANDS,
        workaround="Make the column dense first.",
        script="""
            column = array([[1], [2]]).tostype("csr")
            close(call("broadcast_mul", column, [[1, 2], [3, 4]]), [[1, 2], [6, 8]])
        """,
    ),
    Defect(
        "sparse-row-takes-first-factor",
        "For a CSR batch of one sample, a dense row is taken for a column, so its first element "
        "stands for all.",
        severity=SERIOUS,
        source="src/operator/tensor/elemwise_binary_broadcast_op.h: BinaryBroadcastCsrDnsCsrImpl",
        operators="broadcast_mul broadcast_div",
        when=lambda scene, lhs, rhs: (
            _sparse_operands(scene) == ["lhs"] and lhs.shape == rhs.shape and len(lhs) == 1
        ),
        effect=Computes(given=lambda rhs: {"rhs": np.full_like(rhs, rhs[0, 0])}),
        cure=WITH_DENSE_OPERANDS,
        workaround="Give the dense row one axis only.",
        script="""
            row = array([[1, 2]]).tostype("csr")
            close(call("broadcast_mul", row, [[3, 4]]), [[3, 8]])
        """,
    ),
    Defect(
        "sparse-broadcast-sum-raises",
        "A sum of a CSR and a dense operand raises if the CSR one has to be broadcast.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_binary_broadcast_op.h: BinaryBroadcastCsrDnsDnsImpl",
        operators="broadcast_add broadcast_sub",
        when=_broadcasts_sparse_operand,
        effect=Raises(r"csr\.shape\(\)\[[01]\] == output\.shape\(\)"),
        cure=WITH_DENSE_OPERANDS,
        workaround="Make that operand dense first.",
        script='call("broadcast_add", array([[1], [2]]).tostype("csr"), [[1, 2], [3, 4]])',
    ),
    Defect(
        "in-place-broadcast-after-convolution",
        "`y += bias` raises an internal check if `y` is a convolution's result and `bias` is "
        "broadcast. So do `-=`, `*=` and `/=`.",
        severity=SERIOUS,
        source="src/operator/tensor/elemwise_binary_broadcast_op_basic.cc: "
        "BinaryOperatorComputeExCPU",
        operators=_WITH_ONEDNN_KERNEL,
        builds=(V2,),
        memory=f"{BLOCKED} {BLOCKED_VIEW}",
        when=lambda moment, lhs, rhs: is_in_place(moment) and lhs.shape != rhs.shape,
        effect=Raises("Check failed: !is_view|can't generate TBlob"),
        cpu="with AVX2 at least",
        cure=OUT_OF_PLACE,
        workaround="Write `y = y + bias`.",
        script="""
            y = blocked(ramp(2, 32, 3, 5))
            call("_npi_add", y, ramp(1, 32, 1, 1), out=y)
        """,
    ),
    Defect(
        "broadcast-after-convolution",
        "In a graph, a broadcasting `+`, `-`, `*` or `/` between a convolution and another "
        "operator raises an internal check, as in a squeeze-and-excitation block.",
        severity=SERIOUS,
        source="src/operator/tensor/elemwise_binary_broadcast_op_basic.cc: DNNLBinaryOpForward",
        operators=_WITH_ONEDNN_KERNEL,
        builds=(V2,),
        kernel="onednn",
        # It reshapes its output, which fails if that reuses memory in a convolution's layout.
        when=lambda graph, lhs, rhs: (
            lhs.shape != rhs.shape and graph.find("Convolution", "Deconvolution", "_sg_onednn_conv")
        ),
        effect=Raises("Check failed: !is_view"),
        cure=Rewrite(_with_equal_shapes),
        workaround="Give both operands the same shape first, with `broadcast_like`.",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=16)
            total = mx.sym.broadcast_add(conv, mx.sym.var("y"))
            run(mx.sym.Activation(total, act_type="relu"), data=(1, 16, 2, 2), y=(1,))
        """,
    ),
    Defect(
        "empty-broadcast-backward-crashes",
        "Backward of a sum that broadcasts onto an empty operand is a segmentation fault, unless "
        "an earlier operator has left scratch memory behind.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_binary_broadcast_op.h: BinaryBroadcastBackwardUseNone",
        operators="broadcast_add broadcast_sub",
        when=lambda lhs, rhs: lhs.shape != rhs.shape and 0 in (lhs.size, rhs.size),
        effect=Crashes("SIGSEGV", at=BACKWARD),
        workaround="Skip empty batches.",
        script=runs_backward("broadcast_add", 'np.ones((2, 0, 5), "f"), np.ones((2, 1, 5), "f")'),
    ),
    kept_beside_empty(
        "empty-broadcast-keeps-gradient",
        "The gradient of an operand that is broadcast to an empty shape",
        source="src/operator/tensor/elemwise_binary_broadcast_op.h: BinaryBroadcastBackwardUseIn",
        operators="broadcast_mul broadcast_div broadcast_maximum broadcast_minimum broadcast_mod "
        "broadcast_power broadcast_hypot _npi_add _npi_subtract _npi_multiply _npi_true_divide "
        "_npi_mod _npi_fmod _npi_power _npi_fmax _npi_fmin _npi_copysign _npi_arctan2 _npi_hypot "
        "_npi_logaddexp _npi_ldexp",
        script=writes("broadcast_mul", 'np.ones((0, 2), "f"), [[1, 1]]'),
    ),
    Defect(
        "power-gradient-at-zero",
        "At a base of 0 the gradient is NaN, even where it is plainly 0, as for `x ** 0`.",
        severity=EDGE,
        source="src/operator/mshadow_op.h: power_grad, power_rgrad, rpower_grad",
        operators=POWERS,
        when=of_pair(lambda a: (a == 0).any()),
        effect=GradientOnlyAt(
            of_pair(
                lambda a, b, got: np.isnan(got) & (summed_to(got.shape, (a == 0) & (b >= 0)) > 0)
            )
        ),
        script=has_gradient("_power_scalar", "[0], scalar=0", "[0]"),
    ),
    Defect(
        "ldexp-gradient-in-float32",
        "In float64, the exponent's gradient has only 8 digits, since it uses float32's log(2).",
        severity=PRECISION,
        source="src/operator/mshadow_op.h: ldexp_rgrad, rldexp_grad",
        operators="_npi_ldexp _npi_rldexp_scalar",
        dtypes="float64",
        effect=Buffer(of="rhs data", new=single(np.log(2)) / np.log(2)),
        workaround="Use `a * 2 ** b`.",
        script="""
            slope = gradients("_npi_ldexp", np.array([1.0]), np.array([0.0]))[1]
            close(slope, [np.log(2)], rtol=1e-12)
        """,
    ),
    Defect(
        "mixed-bfloat16-as-integer",
        "Beside an operand of another dtype, bfloat16 is taken for an integer. It gets no "
        "gradient, and with an integer the result is an integer too.",
        severity=EDGE,
        operators=_MIXING,
        when=lambda scene: _dtypes(scene) > {"bfloat16"},
        effect=Garbage(at=ANYWHERE),
        source="src/common/utils.h: is_float",
        cure=Rewrite(_in_result_dtype),
        workaround="Cast both operands to one dtype.",
        script="""
            if mx.__version__ < "2":
                close(call("_npi_add", bfloat16([0.5]), np.uint8([1])), [1.5])
            close(gradients("_npi_arctan2", [1], bfloat16([1]))[1], [-0.5])
        """,
    ),
    Defect(
        "grad-add-relies-on-its-operand",
        "In a graph, `_grad_add(a, b)` of two results is left to the kernel that makes `b`, which "
        "is asked to add to `a`. One that ignores the request, as BatchNorm does, drops `a`.",
        severity=EDGE,
        operators="_grad_add",
        builds=(V1,),
        when=lambda graph, node, moment: (
            moment.interface != "imperative" and all(map(graph.producer, node.sources))
        ),
        effect=Garbage(),
        source="src/executor/inplace_addto_detect_pass.cc: DetectInplaceAddTo",
        cure=Rewrite(lambda lhs, rhs: op("elemwise_add", lhs, rhs)),
        workaround="Use `elemwise_add`.",
        debatable="The operator is meant for MXNet's own backward graphs.",
        script="""
            a = mx.sym.Convolution(mx.sym.var("x"), kernel=(1, 1), num_filter=1, name="conv")
            b = mx.sym.BatchNorm(a, *map(mx.sym.var, "gbmv"))
            def total(net):
                shapes = {"x": (1, 1, 1, 1), "conv_weight": (1, 1, 1, 1)}
                x = {name: mx.nd.ones(shapes.get(name, 1)) for name in net.list_inputs()}
                bind = getattr(net, "bind", None) or net._bind
                return bind(mx.cpu(), x, None, "null", x).forward()[0].asnumpy()
            close(total(mx.sym._internal._grad_add(a, b)), total(mx.sym.elemwise_add(a, b)))
        """,
    ),
]
