"""Runs a defect's reproduction, and makes it into a file that stands alone."""

import textwrap

from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet
from opcfg.checks.result import Finding

IMPORTS = """\
import sys, types
import numpy as np

# MXNet predates NumPy 1.24 and Python 3.12.
np.bool, np.int = bool, int
if sys.version_info >= (3, 12):
    sys.modules["distutils"] = types.ModuleType("distutils")
    sys.modules["distutils.version"] = types.SimpleNamespace(LooseVersion=str, StrictVersion=str)
import mxnet as mx
"""
NATIVE = """\
import os
os.environ["MXNET_ONEDNN_ENABLED"] = os.environ["MXNET_MKLDNN_ENABLED"] = "0"
"""
_NAMES = """\
from mxnet import autograd, nd, sym
from numpy.testing import assert_allclose, assert_equal
"""


def standalone(script: str, native: bool) -> str:
    return NATIVE * native + IMPORTS + _NAMES + textwrap.dedent(script)


def run_script(script: str) -> Finding | None:
    """How the script fails, if it does. This is for a worker's process, which it may kill."""
    mx = load_mxnet()
    try:
        exec(compile(_NAMES + textwrap.dedent(script), "<script>", "exec"), _globals())
        mx.nd.waitall()
    except AssertionError as error:
        return Finding("assertion", str(error))
    except Exception as error:
        return Finding("exception", error_text(error))
    return None


def _globals() -> dict[str, object]:
    import numpy as np

    return {"mx": load_mxnet(), "np": np}
