"""The narrow rules by which an error means "this build lacks that", and not "this is wrong"."""

import re
from collections.abc import Iterable

from opcfg.backend.build import installed
from opcfg.backend.callbacks import python_cause
from opcfg.backend.probes import cpu_has_bfloat16
from opcfg.graph.program import Moment
from opcfg.spec.operators import is_for_numpy

# MXNet's ways of saying that it has no kernel for a dtype. They never excuse float32.
_DTYPE_REFUSALS = re.compile(
    "|".join(
        [
            r"Unknown type enum",
            r"Unsupported type \d+",
            r"This operation (does not support|only support)",
            r"FP16 gemm on cpu not implemented",
            r"float16 fully connected layer is currently ?only supported by CuDNN",
            r"[Dd]ot only supports float32/float64",
            r"Backward only supports float types",
            r"does not support combination of",
            r"Only FP32 is supported on CPU",
            r"Expected: (double|half) v\.s\. given float",
            r"in_attrs->at\(0\) == mshadow::kFloat32 \|\|",
            r"Error: not implemented yet\.\.\.|Not implmented!",
            r"Check failed: common::is_float\(",
            r"Unknown type flag 12",
            r"Matmul only supports float32/float64",
            r"Only supports integer types",
            r"Other DTypes are not supported",
            r"Unsupported data type|does not support boolean type",
        ]
    )
)
# MXNet documents that its classic operators need not take the shapes that NumPy semantics add.
_EMPTY_REFUSALS = re.compile(
    r"Check failed: delay_alloc|Shape size mismatch 0|doesn't support 0 dimensions|cannot be 0"
    r"|index = 0 must be in range \[0, 0\)"
    r"|Zero batch size for arguments|Reduction input's size should > 0"
    r"|\(0 vs\. \d+\) : new and old shape do not match|weight.shape_.Size\(\) > 0"
)
# Features that an operator says it lacks.
_FEATURE_REFUSALS = {
    "Deconvolution": "[Oo]nly 1D or 2D Deconvolution is",
    "RNN": "state clipping is only supported for GPU|Training mode is not implemented"
    "|No training support for LSTM with projection",
    "LRN": "local size must be smaller than nchannels|do not match target dimension 4",
    "_contrib_BatchNormWithReLU": r"is not implemented for CPU|only supports \S+ Backend",
    "_npi_gamma": "tensor scale case not supported",
    "_npi_pad": "Other modes are not supported",
    "Concat": "for dim expect int but value='None'",  # MXNet 1 documents only a number.
    "_npi_solve": "7-th argument had an illegal value",  # LAPACKE refuses NaN
    "_npi_tensorsolve": "7-th argument had an illegal value",
    "_npi_matrix_rank": "Not support zero-size",
    "_npi_matrix_rank_none_tol": "Not support zero-size",
    "_npx_modulated_deformable_convolution": "only implemented in GPU",
    "_contrib_ModulatedDeformableConvolution": "only implemented in GPU",
    "_contrib_quantized_conv": "only supports uint8|only supports int8|only available for GPU",
    "_copyto": "missing FInferType|cannot decide dtypes",  # It needs `out=`.
    "cast_storage": "Operator not implemented",
    "norm": "only supports ord=1 and ord=2",
    "Pooling": r"pad_l\[\d\] < kernel",  # oneDNN takes no window that is all padding.
    "_contrib_quantized_pooling": r"pad_l\[\d\] < kernel",
    "_foreach": r"doesn't support (At\(\)|the sparse format)",
    "BatchNorm": "fix_gamma=True is not supported for sparse",
    "broadcast_div": "Please use elemwise_div",  # for a CSR operand and a dense one of its shape
    # MXNet 1 fuses these whatever their dtype, and neither form has a kernel but for float32.
    "_contrib_interleaved_matmul_selfatt_qk": "unknown type for MKLDNN",
    "_contrib_interleaved_matmul_selfatt_valatt": "unknown type for MKLDNN",
    "_npi_delete": r"ndim=\d+ ?too large",
    "diag": "Diagonal does not exist",
    "Custom": "doesnt allow non default stypes",
}
_MIXED_REFUSALS = re.compile(r"Type inconsistent|Incompatible attr in node op at 1-th input")
_NEEDS_ONEDNN = re.compile(
    r"quantized\w+ is not implemented for CPU|only supported by MKL BLAS"
    r"|built without (oneDNN|MKLDNN)|relies on MKL-DNN"
    r"|quantized_pooling: Input data should be 4D|(Unsupported type|Unknown type enum) 12"
    r"|container is empty requested=\w+QuantizeElemwiseAddParam"  # Only oneDNN's code parses it.
)
_NEEDS_OPENCV = re.compile(r"(Build|Compile) with (USE_)?(?i:OpenCV)|need opencv|Opencv is needed")
_NO_KERNEL = re.compile(
    r"not implemented for CPU|only (implemented in|available for) GPU|built without"
)
REQUEST_REFUSALS = re.compile(
    r"Check failed: req(\[.+\])? [!=]= k(WriteTo|WriteInplace|AddTo)|req=\d is not supported"
)
_GRADIENT_REFUSALS = re.compile(
    r"is non-differentiable|it is not in a computational graph|There are no inputs in computation"
    r"|Backward for \w+ not implemented"
    # A function that falls back to NumPy refuses to be recorded, and fails to word that.
    r"|'ValueError' object has no attribute 'format'"
)
_STORAGE_REFUSALS = re.compile(
    r"not implemented: .+ storage types|temp\.IsDefaultData|Cannot use sparse_grad = "
    r"|does not support computing the gradient of csr|only supports equal ograd_row_idx"
)
_ARGUMENT_REFUSALS = re.compile(
    r"ndim|dimension|(?i:not support|only support|should be|must be|square)|kDefaultStorage|OpenCV"
)
_INT8_REFUSALS = re.compile(
    "|".join(
        [
            r"doesn't support 0 dimensions",
            r"Expect int8 when data_min < 0",
            r"(?i:quantized_?(conv|PoolingOp)) (only|now) supports",
            r"Quantized recurrent neural network only supports LSTM",
            r"Quantized BN currently don't support calib_mode=None",
            r"Quantized(SelfAttention|InterleavedMatMul)\w+ only supports",
        ]
    )
)


def error_text(error: BaseException) -> str:
    """MXNet's message on one line, without its C++ stack trace; or a CustomOp's traceback."""
    if cause := python_cause(error):
        return f"{type(error).__name__}: {cause}"
    lines = [line.strip() for line in str(error).splitlines()]
    noise = ("Traceback", "File ", "[bt]", "Stack trace")
    text = " ".join(line for line in lines if line and not line.startswith(noise))
    text = re.sub(r"\[\d\d:\d\d:\d\d\] (\S+:\d+: )?|MXNetError: ", "", text)
    return f"{type(error).__name__}: {text.replace(': :', '::')}"[:600]


def refuses_request(message: str) -> bool:
    """Whether an operator declines to write in place, or to add to its output."""
    return REQUEST_REFUSALS.search(message) is not None


def refuses_arguments(message: str) -> bool:
    """Whether an error is about an input's rank or storage, or says what an argument must be."""
    return _ARGUMENT_REFUSALS.search(message) is not None


def refusals() -> str:
    """As one pattern, the ways in which a build says that it has no such kernel or setting."""
    patterns = (_DTYPE_REFUSALS.pattern, _NO_KERNEL.pattern, _NEEDS_ONEDNN.pattern)
    others = ("Cannot find argument", "Invalid Input: .* valid values are")
    return "|".join([*patterns, *_FEATURE_REFUSALS.values(), *others])


def backward_refusals() -> str:
    """As one pattern, what `refuses_request` and `refuses_storage` look for."""
    return f"{REQUEST_REFUSALS.pattern}|{_STORAGE_REFUSALS.pattern}"


def refuses_gradient(message: str) -> bool:
    return _GRADIENT_REFUSALS.search(message) is not None


def refuses_index(message: str) -> bool:
    """Whether backward insists that an input gets no gradient."""
    return re.search(r"Check failed: .*req\[.* == .*kNullOp", message) is not None


def refuses_storage(message: str) -> bool:
    """Whether backward has no kernel for these storage types, or none that adds to them."""
    return _STORAGE_REFUSALS.search(message) is not None


def lacks_kernel(message: str) -> bool:
    """Whether the operator would raise this for any input."""
    return _NO_KERNEL.search(message) is not None


def why_unsupported(moment: Moment, message: str, edges: Iterable[str] = ()) -> str | None:
    """The reason, if `message` is MXNet declining something that it never offered.

    `edges` holds the dtypes of the values that pass between nodes.
    """
    graph = moment.graph
    if refuses_gradient(message) and not all(node.facts.differentiable for node in graph.nodes):
        return f"MXNet refuses to differentiate it ({message})"
    used = {*edges, *(values.dtype.name for values in graph.data.values())}
    used |= {str(node.attrs.get("dtype")) for node in graph.nodes}
    others = " with ".join(sorted(used - {"float32", "None"}))
    if others and _DTYPE_REFUSALS.search(message):
        return f"no {others} kernel ({message})"
    operands = {v.dtype.name for n, v in graph.data.items() if graph.tensors[n].role == "data"}
    if len(operands) > 1 and graph.nodes[0].facts.mixed and _MIXED_REFUSALS.search(message):
        return f"operands must have one dtype ({message})"
    if "bfloat16" in used and "primitive descriptor" in message and not cpu_has_bfloat16():
        return "oneDNN has no bfloat16 kernels for this CPU"
    if _NEEDS_OPENCV.search(message):
        return f"this build has no OpenCV ({message})"
    for node in graph.find(*_FEATURE_REFUSALS):
        if re.search(_FEATURE_REFUSALS[node.operator], message):
            return message
    if graph.storages and "kWriteInplace is expected for sparse" in message:
        return f"a sparse update works only in place ({message})"
    if moment.program.environment.native and _NEEDS_ONEDNN.search(message):
        return f"{installed().why_no_onednn} ({message})" if installed().why_no_onednn else message
    if moment.int8 and _INT8_REFUSALS.search(message):
        return f"MXNet's int8 kernels do not offer this ({message})"
    weights = {v.dtype.name for name, v in graph.data.items() if name.endswith("weight")}
    if moment.int8 and "Type inconsistent" in message and weights - {"float32"}:
        return f"MXNet's quantizer takes only float32 weights ({message})"
    names = [node.facts.operator for node in graph.nodes]
    is_from_npx = len(names) == 1 and is_for_numpy(names[0]) and not moment.is_fused
    is_legacy = not (is_from_npx or all(name.startswith("_np") for name in names))
    is_empty = any(values.size == 0 or values.ndim == 0 for values in graph.data.values())
    if is_legacy and is_empty and _EMPTY_REFUSALS.search(message):
        return f"this classic operator takes no empty or 0-d input ({message})"
    return None
