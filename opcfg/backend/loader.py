"""Imports MXNet on the NumPy and Python of today, which it predates."""

import ctypes
import importlib.util
import re
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from opcfg.backend.callbacks import watch_callbacks
from opcfg.spec.errors import OpcfgError

_INSTALL = "`pip install mxnet==2.0.0b1 'numpy<2'` (or mxnet==1.9.1)"


class MXNetUnavailable(OpcfgError):
    """MXNet is not installed, or does not load."""


@cache
def load_mxnet() -> Any:
    """The `mxnet` module. A plain `import mxnet` works too once this has been called."""
    for alias, builtin in (("bool", bool), ("int", int)):
        if alias not in vars(np):
            setattr(np, alias, builtin)
    _provide_distutils()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import mxnet
    except ModuleNotFoundError as error:
        missing = "MXNet" if error.name == "mxnet" else f"{error.name}, which MXNet needs,"
        raise MXNetUnavailable(f"{missing} is not installed. Run {_INSTALL}.") from error
    except OSError as error:
        raise MXNetUnavailable(
            f"MXNet's library does not load: {error}. On Debian or Ubuntu, run `apt install "
            "libgomp1 libquadmath0 libstdc++6 zlib1g`. On Arm it also needs Arm Performance "
            "Libraries on LD_LIBRARY_PATH."
        ) from error
    except Exception as error:
        problem = f"MXNet does not import on NumPy {np.__version__}: {error!r}"
        raise MXNetUnavailable(f"{problem}. Run {_INSTALL}.") from error
    watch_callbacks(mxnet)
    return mxnet


def _provide_distutils() -> None:
    """Python 3.12 has no distutils, from which MXNet takes a way to compare versions."""
    if "distutils" in sys.modules or importlib.util.find_spec("distutils"):
        return

    def numbers(version: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", version)]

    package, module = types.ModuleType("distutils"), types.ModuleType("distutils.version")
    vars(module).update(LooseVersion=numbers, StrictVersion=numbers)
    vars(package).update(version=module)
    sys.modules.update({"distutils": package, "distutils.version": module})


@cache
def major_version() -> int:
    return 1 if load_mxnet().__version__.startswith("1.") else 2


def seed_mxnet(seed: int) -> None:
    load_mxnet().random.seed(seed)


def call(function: str, *args: Any) -> None:
    """Calls MXNet's C API, and raises what it reports."""
    base = load_mxnet().base
    base.check_call(getattr(base._LIB, function)(*args))


_on_request = {"legacy": False}


def use_legacy_shapes(is_legacy: bool) -> None:
    """In this process, MXNet 2 then has NumPy shapes only where asked for, as MXNet 1 does."""
    _on_request["legacy"] = is_legacy


@contextmanager
def shape_semantics(numpy: bool) -> Iterator[None]:
    """Classic arrays, with NumPy's meaning for empty and 0-d shapes if `numpy` or on MXNet 2."""
    before, ignored = ctypes.c_int(), ctypes.c_int()
    wanted = int(numpy or not (major_version() == 1 or _on_request["legacy"]))
    # Not mx.np_shape(), which turns a thread's setting into a global one when it restores it.
    call("MXIsNumpyShape", ctypes.byref(before))
    if before.value == wanted and not load_mxnet().util.is_np_array():
        yield
        return
    call("MXSetIsNumpyShape", wanted, ctypes.byref(ignored))
    try:
        with load_mxnet().util.np_array(False):
            yield
    finally:
        call("MXSetIsNumpyShape", before, ctypes.byref(ignored))
