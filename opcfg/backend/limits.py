"""The narrow rules by which an error means "this build lacks that", and not "this is wrong"."""

import re

from opcfg.backend.loader import is_mxnet1
from opcfg.backend.probes import cpu_has_bfloat16
from opcfg.spec.case import Case

_DTYPE_REFUSALS = re.compile(
    "|".join(
        [
            r"Unknown type enum",
            r"FP16 gemm on cpu not implemented",
            r"This operation (does not support|only support)",
        ]
    )
)
_EMPTY_REFUSALS = re.compile("XXXX")


def error_text(error: BaseException) -> str:
    """MXNet's message on one line, without its C++ stack trace."""
    lines = [line.strip() for line in str(error).splitlines()]
    noise = ("Traceback", "File ", "[bt]", "Stack trace")
    text = " ".join(line for line in lines if line and not line.startswith(noise))
    text = re.sub(r"\[\d\d:\d\d:\d\d\] (\S+:\d+: )?|MXNetError: ", "", text)
    return f"{type(error).__name__}: {text}"[:600]


def why_unsupported(case: Case, message: str) -> str | None:
    """The reason, if `message` is MXNet declining something that it never offered."""
    used = {case.dtype, *(tensor.dtype for tensor in case.tensors() if tensor.dtype)}
    used |= {str(value) for name, value in case.args.items() if name.endswith("dtype")}
    others = " with ".join(sorted(used - {"float32", "None"}))
    if others and _DTYPE_REFUSALS.search(message):
        return f"no {others} kernel ({message})"
    if "bfloat16" in used and "primitive descriptor" in message and not cpu_has_bfloat16():
        return "oneDNN has no bfloat16 kernels for this CPU"
    shapes = [tensor.shape for tensor in case.tensors() if tensor.shape is not None]
    is_legacy = not any(op.startswith("_np") for op in case.ops)
    if is_legacy and any(0 in s or not s for s in shapes) and _EMPTY_REFUSALS.search(message):
        return f"this classic operator takes no empty or 0-d input ({message})"
    return None
