"""Backward passes that mistreat the gradient buffer."""

import re
from typing import Any

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.selectors import is_empty

ADD = "grad_req=add"
USE_WRITE = "Use `grad_req='write'`, and add the gradients up yourself."


def _adding(call: str, right: str) -> str:
    return f'close(gradients({call}, request="add", before=5)[0], {right})'


def _title(operator: str) -> str:
    name = re.sub(r"^_(np[ix]?|contrib|linalg)_", "", operator.split()[0])
    return name.strip("_").replace("_", "-").lower()


def _bad_add(operators: str, arguments: str, effect: str = "", **fields: Any) -> Defect:
    """Without `effect`, the gradient simply replaces what the buffer held."""
    return Defect(
        _title(operators) + ("-spoils-add" if effect else "-ignores-add"),
        f"Under `grad_req='add'`, {effect or 'the gradient overwrites the buffer'}.",
        operators=operators,
        symptoms="overwritten" + " gradient" * bool(effect),
        stage=ADD,
        workaround=USE_WRITE,
        script=f'adds_gradients("{operators.split()[0]}", {arguments})',
        **fields,
    )


def _stale(operators: str, arguments: str, summary: str, **fields: Any) -> Defect:
    return Defect(
        f"{_title(operators)}-keeps-gradient",
        f"{summary} The buffer keeps the previous step's values.",
        operators=operators,
        script=f'writes_gradients("{operators.split()[0]}", {arguments})',
        **{"symptoms": "unwritten", "stage": "grad_req=write", **fields},
    )


_SCRATCH = "the gradient is mixed with leftover scratch memory, or replaces the buffer"
_ALONE: dict[str, Any] = {"stage": "only for", "workaround": "Ask for every input's gradient."}
_SQUARE = "[[2, 0], [1, 3]]"

DEFECTS = [
    Defect(
        "convolution-1x1-ignores-add",
        "A 1x1 convolution overwrites the data's gradient under `grad_req='add'`.",
        operators="Convolution",
        symptoms="overwritten",
        kernel="native",
        when=lambda kernel: max(kernel) == 1,
        workaround=USE_WRITE,
        script=_adding(
            '"Convolution", [[[[1]]]], [[[[2]]]], [0], kernel=(1, 1), num_filter=1', "[[[[7]]]]"
        ),
    ),
    Defect(
        "lrn-ignores-add",
        "The gradient overwrites the buffer under `grad_req='add'`.",
        operators="LRN",
        symptoms="overwritten",
        kernel="native",
        workaround=USE_WRITE,
        script=_adding('"LRN", [[[[1]]]], nsize=1, alpha=0, knorm=1', "[[[[6]]]]"),
    ),
    Defect(
        "clip-ignores-add",
        "The gradient overwrites the buffer under `grad_req='add'`.",
        operators="clip",
        symptoms="overwritten",
        workaround=USE_WRITE,
        script=_adding('"clip", [1], a_min=0, a_max=2', "[6]"),
    ),
    Defect(
        "split-ignores-add",
        "The gradient overwrites the buffer under `grad_req='add'`.",
        operators="_split_v2",
        symptoms="overwritten",
        workaround=USE_WRITE,
        script=_adding('"_split_v2", [1, 2], axis=0, sections=1, indices=()', "[6, 6]"),
    ),
    Defect(
        "batchnorm-clears-gamma-gradient",
        "With `fix_gamma`, gamma's gradient buffer is zeroed under `grad_req='add'`.",
        operators="BatchNorm _contrib_BatchNormWithReLU",
        symptoms="overwritten",
        message="gradient of gamma",
        kernel="onednn",
        when=lambda fix_gamma=True: fix_gamma,
        script="""
            x = np.arange(4, dtype="f").reshape(2, 1, 1, 2)
            close(gradients("BatchNorm", x, [1], [0], [0], [1], request="add", before=5)[1], [5])
        """,
    ),
    Defect(
        "mean-divides-buffer",
        "Under `grad_req='add'`, what the buffer held is divided by the count along with the "
        "new gradient.",
        operators="mean _npi_mean",
        symptoms="gradient overwritten",
        stage=ADD,
        workaround="Use `sum`, then divide.",
        script=_adding('"mean", [1, 2]', "[5.5, 5.5]"),
    ),
    Defect(
        "masked-softmax-clears-buffer",
        "Under `grad_req='add'`, the buffer is zeroed at masked positions.",
        operators="masked_softmax",
        symptoms="gradient overwritten",
        stage=ADD,
        builds=(V2,),
        workaround=USE_WRITE,
        script=_adding('"masked_softmax", [[1, 2]], np.array([[True, False]])', "[[5, 5]]"),
    ),
    Defect(
        "where-adds-garbage",
        "Under `grad_req='add'`, the gradient of a broadcast operand includes leftover scratch "
        "memory.",
        operators="_npi_where",
        symptoms="gradient overwritten",
        stage=ADD,
        when=lambda x, y: x.shape != y.shape,
        workaround=USE_WRITE,
        script="""
            for _ in range(2):  # the first call leaves its own numbers in the scratch memory
                _, dx, _ = gradients("_npi_where", [1, 1], [1], [2, 2], request="add", before=5)
            close(dx, [7])
        """,
    ),
    Defect(
        "dot-adds-garbage",
        "Under `grad_req='add'`, the gradient for operands of three or more axes includes leftover "
        "scratch memory.",
        operators="_npi_dot",
        symptoms="gradient overwritten",
        stage=ADD,
        builds=(V1,),
        when=lambda b: len(b.shape) > 2,
        workaround=USE_WRITE,
        script="""
            a, b = np.ones((2, 3, 5), "f"), np.ones((4, 5, 2), "f")
            for _ in range(2):
                da, db = gradients("_npi_dot", a, b, request="add", before=5)
            close(da, a * 13)
            close(db, b * 11)
        """,
    ),
    Defect(
        "empty-batch-keeps-gradient",
        "With an empty operand, the gradients of the others are not written. The buffers keep the "
        "previous step's values, where they should be zero.",
        operators="Convolution Deconvolution LeakyReLU _npi_dot broadcast_mul broadcast_div "
        "broadcast_add broadcast_sub _npi_add _npi_subtract _npi_multiply _npi_true_divide "
        "broadcast_maximum broadcast_minimum broadcast_mod broadcast_power broadcast_hypot "
        "_npi_mod _npi_fmod _npi_power _npi_fmax _npi_fmin _npi_copysign _npi_arctan2 _npi_hypot "
        "_npi_logaddexp _npi_ldexp _npi_tensordot _npi_tensordot_int_axes _npi_matmul "
        "InstanceNorm _npi_einsum Convolution_v1",
        symptoms="unwritten",
        stage="grad_req=write",
        when=is_empty,
        workaround="Skip empty batches.",
        script="""
            _, dy = gradients("broadcast_mul", np.ones((0, 2), "f"), [[1, 1]], before=5)
            close(dy, [[0, 0]])
        """,
    ),
    Defect(
        "take-nothing-keeps-gradient",
        "With no indices, the gradient is not written, where it should be zero.",
        operators="take",
        symptoms="unwritten",
        stage="grad_req=write",
        builds=(V1,),
        when=is_empty,
        script='close(gradients("take", [[1, 2]], np.ones(0, "f"), before=5)[0], [[0, 0]])',
    ),
    Defect(
        "empty-broadcast-backward-crashes",
        "Backward of a sum that broadcasts onto an empty operand is a segmentation fault.",
        operators="broadcast_add broadcast_sub",
        symptoms="crash",
        when=is_empty,
        workaround="Skip empty batches.",
        script='gradients("broadcast_add", np.ones((2, 0, 5), "f"), np.ones((2, 1, 5), "f"))',
    ),
    _bad_add("_npi_cumsum", "[1, 2]"),
    _bad_add("_npi_diff", "[1, 2]"),
    _bad_add("_npi_ediff1d", "[1, 2], [3], to_end_arr_given=True"),
    _bad_add("reverse", "[1, 2], axis=(0,)"),
    _bad_add("_npi_flip", "[1, 2], axis=(0,)"),
    _bad_add("_npi_rot90", "[[1, 2]], k=2, axes=(0, 1)"),
    _bad_add("_npi_trace", _SQUARE),
    _bad_add("_npi_hsplit _npi_dsplit", "[[1, 2]], sections=1, indices=()"),
    _bad_add("Crop", "ramp(1, 1, 2, 2), num_args=1, h_w=(1, 1)"),
    _bad_add("SoftmaxOutput", "[[1, 2]], [0], only=0"),
    _bad_add("SVMOutput", "[[1, 2]], [0], only=0"),
    _bad_add("_npi_solve", f"{_SQUARE}, {_SQUARE}"),
    _bad_add("_npi_tensorinv", f"{_SQUARE}, ind=1"),
    _bad_add(
        "SpatialTransformer",
        "ramp(1, 1, 2, 2), ramp(1, 6), target_shape=(2, 2), "
        'transform_type="affine", sampler_type="bilinear"',
    ),
    _bad_add(
        "_contrib_sldwin_atten_score _contrib_sldwin_atten_context",
        "*ramp(2, 1, 2, 1, 1), np.int32([1]), w=1, symmetric=True, only=0",
        builds=(V2,),
    ),
    _bad_add(
        "_npx_deformable_convolution",
        "ramp(1, 1, 2, 2), ramp(1, 2, 2, 2) - 1, ramp(1, 1, 1, 1), [0], kernel=(1, 1), "
        "num_filter=1",
        builds=(V2,),
    ),
    _bad_add(
        "_contrib_DeformableConvolution",
        "ramp(1, 1, 2, 2), ramp(1, 2, 2, 2) - 1, ramp(1, 1, 1, 1), [0], kernel=(1, 1), "
        "num_filter=1",
        builds=(V1,),
    ),
    _bad_add("moments", "[1, 2], axes=(0,)", "the buffer is scaled, or replaced"),
    _bad_add("_contrib_boolean_mask", "ramp(2, 2), [1, 1], only=0", "the gradient is dropped"),
    _bad_add(
        "_npi_advanced_indexing",
        "ramp(2, 2), np.array([True, True]), only=0",
        "the gradient is dropped",
        builds=(V2,),
    ),
    _bad_add(
        "amp_cast amp_multicast",
        '[1, 2], dtype="bfloat16"',
        "the gradient is dropped, or replaces the buffer",
        kernel="onednn",
    ),
    _bad_add(
        "LinearRegressionOutput MAERegressionOutput LogisticRegressionOutput",
        "[[1, 2]], [[0, 0]], only=0",
        "the gradient is added twice over, and the buffer rescaled",
    ),
    _bad_add(
        "_linalg_gemm2 _linalg_gemm _linalg_inverse _linalg_trmm _linalg_trsm _linalg_syevd "
        "_linalg_gelqf",
        f"{_SQUARE}, {_SQUARE}",
        _SCRATCH,
    ),
    _bad_add(
        "_npi_tensordot",
        "ramp(2, 3), ramp(2, 4), a_axes_summed=(0,), b_axes_summed=(0,)",
        _SCRATCH,
        builds=(V1,),
    ),
    _bad_add(
        "_npi_norm", "ramp(2, 3), ord=2, axis=(1,), flag=-1", "the buffer is scaled, or replaced"
    ),
    _bad_add(
        "_contrib_hawkesll",
        "[[1]], [1], [1], [[0]], [[1]], np.int32([[0]]), [1], [2], only=0",
        "the buffer is scaled, or replaced",
    ),
    _stale(
        "FullyConnected",
        "[[1]], [[2]], [0], num_hidden=1, only=2",
        "With frozen weights, the bias gets no gradient.",
        kernel="onednn",
        **_ALONE,
    ),
    _stale(
        "_npi_polyval",
        "[1, 2], [3], only=1",
        "With frozen coefficients, x gets no gradient.",
        **_ALONE,
    ),
    _stale(
        "_npi_cross",
        "[1, 2], [3, 4], only=1",
        "With `a` frozen, a 2-D `b` gets no gradient.",
        builds=(V2,),
        **_ALONE,
    ),
    _stale(
        "_contrib_interleaved_matmul_selfatt_valatt _contrib_interleaved_matmul_encdec_qk",
        "ramp(2, 1, 3), ramp(1, 2, 2), heads=1, only=1",
        "With the first input frozen, the second's gradient is not written, or only in part.",
        **_ALONE,
    ),
    _stale(
        "_npx_index_add _npx_index_update",
        "[1, 2], np.int32([[0]]), [3], only=2",
        "The gradient of `val` is added under `grad_req='write'`.",
        builds=(V2,),
    ),
    _stale(
        "_npi_diff",
        "[1, 2], n=3",
        "With an empty result, the gradient is not set to zero.",
        when=lambda a, n, axis: n >= a.shape[axis],
    ),
    _stale(
        "_npi_einsum",
        f'{_SQUARE}, num_args=1, subscripts="ii"',
        "With a repeated subscript, the gradient off the diagonal is not set to zero.",
        symptoms="unwritten gradient overwritten",
        stage="",
        when=lambda subscripts: re.search(r"^(\w)\w*\1", subscripts),
    ),
    Defect(
        "polyval-bfloat16-no-gradient",
        "In bfloat16, backward writes nothing.",
        operators="_npi_polyval",
        symptoms="unwritten overwritten gradient",
        dtypes="bfloat16",
        script='writes_gradients("_npi_polyval", bfloat16([1, 2]), bfloat16([3]))',
    ),
    _bad_add(
        "_npi_einsum",
        'ramp(2, 3), ramp(3, 4), num_args=2, subscripts="ij,jk->ik", optimize=1',
        _SCRATCH,
        builds=(V1,),
        when=lambda optimize: optimize,
    ),
    _bad_add("_copyto", "[1, 2]", builds=(V2,)),
]
