"""AMP's conversion of a network to bfloat16.

The data are small whole numbers, so bfloat16 holds every sum exactly and the results must be equal.
"""

from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.frontend.values import ties
from opcfg.catalog.layers.convolution import convolve
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, each

_NETWORK = """
import importlib, tempfile
is_old = mx.__version__ < "2"
amp = importlib.import_module("mxnet.contrib.amp" if is_old else "mxnet.amp")
nn, net = mx.gluon.nn, mx.gluon.nn.HybridSequential()
if layer == "dense":
    net.add(holding(nn.Dense(3), weight=weight.reshape(3, -1), bias=bias))
elif layer == "convolution":
    net.add(holding(nn.Conv2D(3, 3), weight=weight, bias=bias))
net.add(nn.Activation("relu"), nn.Flatten())
net.hybridize()
net(data)
"""
_BLOCK = """\
keywords["ctx" if is_old else "device"] = mx.cpu()
amp.convert_hybrid_block(net, target_dtype="bfloat16", **keywords)(data).astype("float32")
"""
_FILES = """\
with tempfile.TemporaryDirectory() as folder:
    net.export(folder + "/net")
    symbol, params, states = mx.model.load_checkpoint(folder + "/net", 0)
{convert}
arrays = {{**params, "data": data}}
inputs = [arrays[name].as_nd_ndarray() for name in symbol.list_inputs()]
mx.nd.CachedOp(symbol)(*inputs).astype("float32")
"""
_CONVERTERS = {
    "convert_hybrid_block": _BLOCK,
    "convert_model": _FILES.format(
        convert="symbol, params, _ = amp.convert_model("
        'symbol, params, states, "bfloat16", **keywords)'
    ),
    "convert_symbol": _FILES.format(
        convert='symbol = amp.convert_symbol(symbol, "bfloat16", **keywords)'
    ),
}


def _network(data: Array, weight: Array, bias: Array, layer: str, **how: Any) -> Array:
    """The kernel is as large as the image, so both layers compute the same."""
    out = convolve(data, weight, (3, 3), bias)
    return np.maximum(out, 0).reshape(len(data), -1)


def _conversion(name: str, body: str) -> Op:
    return entry(
        f"amp.{name}",
        f"data weight bias layer; fp32_ops {'cast_optional_params' * (name != 'convert_symbol')}",
        _NETWORK + body,
        front={"arrays": "gluon", "target": f"amp.{name}"},
        reference=_network,
        accuracy=EXACT,
        dtypes=["float32"],
        data=ties(2, 2, 3, 3),
        weight=ties(3, 2, 3, 3),
        bias=ties(3),
        layer=each("dense", "convolution"),
        fp32_ops=["Flatten"],
        cast_optional_params=True,
        # This needs no bfloat16 kernel, so it is judged on any CPU.
        variations={"nothing-to-cast": {"target_dtype_ops": ["Convolution"]}},
    )


ENTRIES = [_conversion(name, body) for name, body in _CONVERTERS.items()]
