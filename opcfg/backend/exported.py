"""Models as MXNet stores them: a symbol's JSON and a file of parameters."""

import ctypes
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.build import installed
from opcfg.backend.loader import call, load_mxnet, shape_semantics
from opcfg.numerics.arrays import Array
from opcfg.spec.errors import OpcfgError


def load_symbol(text: str) -> Any:
    return getattr(load_mxnet().sym, installed().json_reader)(text)


def read_params(path: Path) -> dict[str, Array]:
    """By name, without the prefixes of `export`."""
    damaged = f"{path}: it is cut short, or not a file of MXNet parameters"
    try:
        arrays = (
            dict(np.load(path, allow_pickle=False)) if zipfile.is_zipfile(path) else _load(path)
        )
    except OpcfgError:
        raise
    except Exception:  # zipfile, its decompressors and NumPy raise a dozen kinds between them.
        raise OpcfgError(damaged) from None
    if arrays is None:
        raise OpcfgError(damaged)
    return {name.removeprefix("arg:").removeprefix("aux:"): v for name, v in arrays.items()}


def _load(path: Path) -> dict[str, Array] | None:
    """A file opens only under the shape semantics that it was saved with."""
    mx = load_mxnet()
    for numpy in (0, 1):
        with shape_semantics(numpy=True), suppress(mx.MXNetError, MemoryError):
            call("MXSetIsNumpyShape", numpy, ctypes.byref(ctypes.c_int()))
            arrays = mx.nd.load(str(path))
            if not isinstance(arrays, dict):
                raise OpcfgError(f"{path}: its arrays have no names")
            return {name: to_numpy(array) for name, array in arrays.items()}
    return None


def params_file(symbol: Any, params: Mapping[str, Array]) -> bytes:
    """What `export` would write beside the symbol."""
    states = set(symbol.list_auxiliary_states())
    arrays = {
        f"{'aux' if name in states else 'arg'}:{name}": to_mxnet(v) for name, v in params.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        load_mxnet().nd.save(f"{folder}/params", arrays)
        return Path(folder, "params").read_bytes()
