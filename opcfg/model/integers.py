"""An int8 node of a finished model, in the terms in which the `int8` check judges one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import UNDRAWN, Graph, Node
from opcfg.graph.passes import CONVERSIONS, has_flag, int8_nodes, range_of
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import STEPS, reach
from opcfg.spec.args import Link
from opcfg.spec.case import Facts
from opcfg.spec.int8 import Int8
from opcfg.trial.quantized import Quantized

Operand = tuple[Array, ...]
"""Floats alone, or integers with the two ends of their range."""

_TWINS = {
    "_contrib_quantized_act": "Activation",
    "_contrib_quantized_batch_norm": "BatchNorm",
    "_contrib_quantized_concat": "Concat",
    "_contrib_quantized_conv": "Convolution",
    "_contrib_quantized_elemwise_add": "elemwise_add",
    "_contrib_quantized_elemwise_mul": "elemwise_mul",
    "_contrib_quantized_embedding": "Embedding",
    "_contrib_quantized_flatten": "Flatten",
    "_contrib_quantized_fully_connected": "FullyConnected",
    "_contrib_quantized_pooling": "Pooling",
    "_contrib_quantized_reshape": "Reshape",
    "_contrib_quantized_transpose": "transpose",
    "_npx_quantized_reshape": "_npx_reshape",
    "_npx_quantized_transpose": "_npi_transpose",
}
_OF_INT8 = ("min_calib_range", "max_calib_range", "enable_float_output")


def is_conversion(layer: Node) -> bool:
    return layer.operator in (*CONVERSIONS, "_contrib_quantize")


def has_integers(layer: Node) -> bool:
    is_fused = layer.operator.startswith("_sg_") and bool(int8_nodes(Graph((layer,), (), {})))
    return is_fused or is_conversion(layer) or layer.operator in _TWINS


def output_count(layer: Node) -> int:
    if not has_integers(layer):
        return len(layer.subgraphs[0].outputs)
    return (
        1
        if layer.operator == "_contrib_dequantize" or has_flag(layer, "enable_float_output")
        else 3
    )


def converted(given: list[Array]) -> list[Array]:
    """A conversion's input. A range that comes with floats is that of its result."""
    return given if given[0].dtype.name in STEPS else given[:1]


def operands(layer: Node, given: Sequence[Array]) -> list[Operand]:
    """The tensors come first, and then the two ends of each one that is quantized."""
    if not has_integers(layer):
        return [(values,) for values in given]
    rest, found = list(given), list[list[Array]]()
    waiting: list[list[Array]] = []
    while len(rest) > 2 * len(waiting):
        found.append([rest.pop(0)])
        is_index = len(found) == 1 and layer.operator == "_contrib_quantized_embedding"
        waiting += [found[-1]] * (found[-1][0].dtype.name in STEPS and not is_index)
    if len(rest) != 2 * len(waiting) or any(end.size != 1 for end in rest):
        raise Unsupported(f"the inputs of {layer.facts.operator} are not tensors and their ranges")
    for place, parts in enumerate(waiting):
        parts += rest[2 * place : 2 * place + 2]
    return list(map(tuple, found))


def as_floats(values: Array, *ends: Array) -> Array:
    if values.dtype.name not in STEPS or len(ends) != 2:
        return values
    step = reach((ends[0].item(), ends[1].item())) / STEPS[values.dtype.name]
    return (values * np.float64(step)).astype(np.float32)


def float_twin(layer: Node, count: int) -> Graph:
    if layer.operator not in _TWINS:
        raise Unsupported(f"{layer.facts.operator} does not say which layers it stands for")
    names = [f"input{place}" for place in range(count)]
    attrs = {name: value for name, value in layer.attrs.items() if name not in _OF_INT8}
    inputs = {str(place): name for place, name in enumerate(names)}
    twin = Node(layer.name, Facts(_TWINS[layer.operator]), attrs, inputs)
    return Graph((twin,), (Link(layer.name),), dict.fromkeys(names, UNDRAWN))


def quantized_form(layer: Node, given: Mapping[str, Operand]) -> Quantized:
    """As if the quantizer had made the node, and had rounded each input to what it really is."""
    ranges = {name: (x[1].item(), x[2].item()) for name, x in given.items() if x[1:]}
    conversions = [
        Node(
            f"{name} in int8",
            Facts("_contrib_quantize_v2"),
            {
                "min_calib_range": low,
                "max_calib_range": high,
                "out_type": given[name][0].dtype.name,
            },
            {"0": name},
        )
        for name, (low, high) in ranges.items()
        if given[name][0].dtype != np.int32
    ]
    graph = Graph((*conversions, replace(layer, inputs={})), (Link(layer.name),), {})
    is_calibrated = range_of(layer) or has_flag(layer, "enable_float_output") or not layer.held
    setting = Int8(
        "mxnet-naive" if is_calibrated else "mxnet-none",
        granularity="channel-wise" if has_flag(layer, "channel_wise_quantize") else "tensor-wise",
    )
    if ends := range_of(layer):
        ranges[f"{(layer.held or [layer])[-1].name}_output"] = ends
    return Quantized(setting, ranges, {}, {}, (), None, {}, graph)
