"""Keeps what a CustomOp's Python code raised. MXNet prints that, and raises only "Check failed"."""

import re
import sys
import traceback
from pathlib import Path
from textwrap import indent
from typing import Any

_FROM_CALLBACK = re.compile(r"Check failed: reinterpret_cast<CustomOp")
_DROPPED = re.compile(r"calling ctypes callback.*\n.*\n((?: .*\n)*)(\w.*)")
_MOST_FRAMES = 8
_raised: list[BaseException] = []


def watch_callbacks(mx: Any) -> None:
    """MXNet calls `print` in the `except` clause around each of an operator's methods."""

    def remember(*told: object) -> None:
        _raised[:] = filter(None, [sys.exc_info()[1]])
        print(*told)

    mx.operator.print = remember


def dropped_in(log: str) -> str:
    """MXNet has no such clause around a CustomOpProp's `__init__`, and crashes if that raises."""
    found = _DROPPED.search(log)
    return f"the CustomOp raised {found[2]}\n{indent(found[1], '  ')}".rstrip() if found else ""


def python_cause(error: BaseException) -> str:
    """The exception behind MXNet's error, then its traceback; "" if no callback raised."""
    if not (_raised and _FROM_CALLBACK.search(str(error))):
        return ""
    cause, package = _raised[0], Path(sys.modules["mxnet"].__path__[0])
    frames = traceback.extract_tb(cause.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(package)]
    lines = [f"the CustomOp raised {type(cause).__name__}: {str(cause)[:600]}"]
    for frame in own[-_MOST_FRAMES:]:
        lines += [f'    File "{frame.filename}", line {frame.lineno}, in {frame.name}']
        lines += [f"      {frame.line}"] * bool(frame.line)
    return "\n".join(lines)
