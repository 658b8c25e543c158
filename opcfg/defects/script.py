"""Runs a defect's reproduction, and makes it into a file that stands alone."""

import re
import textwrap

from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet
from opcfg.checks.result import Finding
from opcfg.defects.helpers import HELPERS

_NATIVE = 'os.environ["MXNET_ONEDNN_ENABLED"] = os.environ["MXNET_MKLDNN_ENABLED"] = "0"\n'
_PREAMBLE = """\
import ctypes, os, sys, types
import numpy as np

os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
{native}np.bool, np.int = bool, int  # MXNet predates NumPy 1.24 and Python 3.12
if sys.version_info >= (3, 12):
    sys.modules["distutils"] = types.ModuleType("distutils")
    sys.modules["distutils.version"] = types.SimpleNamespace(LooseVersion=str, StrictVersion=str)
import mxnet as mx
"""


def preamble(native: bool) -> str:
    return _PREAMBLE.format(native=_NATIVE * native)


def _with_helpers(script: str) -> str:
    script, helpers = textwrap.dedent(script).strip("\n"), dict[str, str]()
    while needed := {
        name: code
        for name, code in HELPERS.items()
        if name not in helpers
        and re.search(rf"(?<![.\w]){name}\b", script + "".join(helpers.values()))
    }:
        helpers |= needed
    return (
        "".join(code for name, code in HELPERS.items() if name in helpers)
        + f"\n{script}\nmx.nd.waitall()\n"
    )


def standalone(script: str, native: bool) -> str:
    return preamble(native) + _with_helpers(script)


def run_script(script: str) -> Finding | None:
    """How a standalone script fails, if it does. This is for a worker, which it may kill."""
    load_mxnet()
    try:
        exec(compile(script, "<script>", "exec"), {})
    except AssertionError as error:
        return Finding("assertion", str(error))
    except Exception as error:
        return Finding("exception", error_text(error))
    return None
