"""What this build can do on this CPU, found by running its kernels."""

import platform
from functools import cache

import numpy as np

from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.build import installed
from opcfg.backend.kernels import Trace
from opcfg.backend.loader import load_mxnet
from opcfg.numerics.arrays import narrow


def _convolve(dtype: str) -> None:
    ones = to_mxnet(narrow(np.ones((1, 1, 1, 1)), dtype))
    to_numpy(load_mxnet().nd.Convolution(ones, ones, kernel=(1, 1), num_filter=1, no_bias=True))


@cache
def cpu_has_bfloat16() -> bool:
    try:
        _convolve("bfloat16")
    except load_mxnet().MXNetError:
        return False
    return True


@cache
def cpu_saturates() -> bool:
    """Whether int8 kernels add pairs of products in int16, as they do without VNNI."""
    nd = load_mxnet().nd
    data, weight = to_mxnet(np.full((1, 2), 255, np.uint8)), to_mxnet(np.full((1, 2), 127, np.int8))
    ends = [to_mxnet(np.array([end], np.float32)) for end in (0, 1, -1, 1)]
    with Trace():  # or else this product would be listed among a check's primitives
        total = nd.contrib.quantized_fully_connected(
            data, weight, *ends, num_hidden=1, no_bias=True
        )
        return bool(to_numpy(total[0]).item() != 2 * 255 * 127)


@cache
def uses_avx512() -> bool:
    """Whether oneDNN does, in a process that logs its primitives."""
    nd = load_mxnet().nd
    data, weight = (to_mxnet(np.ones((16, 16, 3, 3), np.float32)) for _ in range(2))
    with Trace() as trace:
        to_numpy(nd.Convolution(data, weight, kernel=(3, 3), num_filter=16, no_bias=True))
        return any("avx512" in primitive.implementation for primitive in trace.primitives())


def environment() -> dict[str, str]:
    """Names the build and the CPU. oneDNN tells its ISA once, so this needs a fresh process."""
    with Trace() as trace:
        _convolve("float32")
        told = [",".join(line[3:]) for line in trace.lines() if line[3:] and "isa:" in line[3]]
    return {
        "mxnet": load_mxnet().__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "isa": told[0].removeprefix("isa:") if told else platform.machine(),
    }


@cache
def amp_lists(dtype: str) -> dict[str, str]:
    """For each operator, the list of automatic mixed precision that this build has it in."""
    return {
        item if isinstance(item, str) else item[0]: name
        for name, items in vars(installed().amp_lists(dtype)).items()
        if name.endswith(("_FUNCS", "_CASTS"))
        for item in items
    }
