"""Holds that a graph is really quantized and really calibrated. MXNet is silent when it is not."""

from collections.abc import Sequence

import numpy as np

from opcfg.backend.loader import is_mxnet1
from opcfg.backend.quantized_graph import GraphNode, graph_nodes, input_ranges, int8_nodes
from opcfg.backend.quantizer import Arrays
from opcfg.backend.signatures import Unsupported
from opcfg.checks.quantized import Quantized
from opcfg.checks.trial import Trial
from opcfg.quant.pipeline import observe

_ALWAYS = ("Convolution", "FullyConnected", "_sg_onednn_conv", "_sg_onednn_fully_connected")
_IN_FULL_MODE = ("Concat", "elemwise_add", "elemwise_mul", "Flatten", "Pooling", "Embedding")


def require_quantized(trial: Trial, quantized: Quantized) -> None:
    in_int8 = int8_nodes(quantized.symbol)
    due = _ALWAYS + _IN_FULL_MODE * (quantized.quantizer.setting.mode == "full")
    nodes = (node for node in graph_nodes(quantized.symbol) if not _is_declined(node))
    left = [node.name for node in nodes if node.operator in due and node not in in_int8]
    trial.observed["int8_nodes"] = [node.operator for node in in_int8]
    if not (left or in_int8):
        raise Unsupported("in this mode, MXNet's quantizer leaves all of this graph in float32")
    trial.require(not left, "unquantized", f"{', '.join(left)} stayed in float32")


def _is_declined(node: GraphNode) -> bool:
    """MXNet 1 says that it quantizes a concatenation only along a positive axis."""
    return is_mxnet1() and node.operator == "Concat" and int(node.attrs.get("dim", 1)) <= 0


def require_calibrated(trial: Trial, quantized: Quantized, batches: Sequence[Arrays]) -> None:
    setting = quantized.quantizer.setting
    if not setting.is_calibrated:
        return
    needing = (
        n for n in graph_nodes(quantized.symbol) if n.operator.endswith(("_v2", "requantize"))
    )
    bare = [node.name for node in needing if "quantize" in node.operator and not node.range]
    trial.require(not bare, "uncalibrated", f"{', '.join(bare)} got no range")
    if bare:
        return
    if setting.calibrator == "mxnet-naive":
        for name, seen in observe(quantized.quantizer, batches).items():
            _require_same(trial, name, quantized.ranges.get(name), (seen.epoch_min, seen.epoch_max))
    # The inputs of a concatenation are given one range, on purpose.
    if "Concat" not in trial.case.ops:
        for name, ends in input_ranges(quantized.symbol).items():
            _require_same(trial, f"{name} in the graph", ends, quantized.ranges.get(name))


def _require_same(trial: Trial, name: str, got: object, right: object) -> None:
    # The graph holds a range as text with six decimals.
    is_same = got and right and np.allclose(np.array(got), np.array(right), rtol=1e-6, atol=1e-6)
    trial.require(is_same, "uncalibrated", f"the range of {name} is {got}, not {right}")
