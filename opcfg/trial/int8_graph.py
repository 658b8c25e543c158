"""Holds that a graph is really quantized and really calibrated. MXNet is silent when it is not."""

import numpy as np

from opcfg.backend.build import installed
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Node
from opcfg.graph.passes import input_ranges, int8_nodes, range_of
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import GRAPH
from opcfg.trial.quantized import Quantized
from opcfg.trial.scope import Assessment, Scope

_ALWAYS = ("Convolution", "FullyConnected", "_sg_onednn_conv", "_sg_onednn_fully_connected")
_IN_FULL_MODE = ("Concat", "elemwise_add", "elemwise_mul", "Flatten", "Pooling", "Embedding")


def assess_graph(scope: Scope, found: Assessment) -> None:
    quantized = scope.seen.quantized
    if quantized and scope.holds_structure:
        _require_quantized(quantized, found)
        if quantized.setting.is_calibrated:
            _require_calibrated(quantized, bool(scope.moment.graph.find("Concat")), found)


def _require_quantized(quantized: Quantized, found: Assessment) -> None:
    in_int8 = int8_nodes(quantized.graph)
    due = quantized.graph.find(*_ALWAYS, *_IN_FULL_MODE * (quantized.setting.mode == "full"))
    left = [node.name for node in due if node not in in_int8 and not _is_declined(node)]
    found.observed["int8_nodes"] = [node.operator for node in in_int8]
    if not (left or in_int8):
        raise Unsupported("in this mode, MXNet's quantizer leaves all of this graph in float32")
    found.require(GRAPH, not left, Symptom.UNQUANTIZED, f"{', '.join(left)} stayed in float32")


def _is_declined(node: Node) -> bool:
    """MXNet 1 says that it quantizes a concatenation only along a positive axis."""
    is_concat = node.operator == "Concat"
    return is_concat and installed().release == 1 and int(node.attrs.get("dim", 1)) <= 0


def _require_calibrated(quantized: Quantized, has_concat: bool, found: Assessment) -> None:
    needing = quantized.graph.find("_contrib_quantize_v2", "_contrib_requantize")
    bare = [node.name for node in needing if not range_of(node)]
    if not found.require(GRAPH, not bare, Symptom.UNCALIBRATED, f"{', '.join(bare)} got no range"):
        return
    for name, extremes in quantized.extremes.items():
        _require_same(name, quantized.ranges.get(name), extremes, found)
    # The inputs of a concatenation are given one range, on purpose.
    for name, ends in () if has_concat else input_ranges(quantized.graph).items():
        _require_same(f"{name} in the graph", ends, quantized.ranges.get(name), found)


def _require_same(name: str, got: object, right: object, found: Assessment) -> None:
    # The graph holds a range as text with six decimals.
    is_same = got and right and np.allclose(np.array(got), np.array(right), rtol=1e-6, atol=1e-6)
    message = f"the range of {name} is {got}, not {right}"
    found.require(GRAPH, is_same, Symptom.UNCALIBRATED, message)
