"""A fused or int8 node of a finished model, as the float layers that it stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import UNDRAWN, Graph, Node
from opcfg.graph.passes import CONVERSIONS, has_flag, int8_nodes, range_of
from opcfg.model.describing import described_graph
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.numerics.expected import expect
from opcfg.numerics.int8 import STEPS, reach, representable, to_integers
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


def is_kernel(layer: Node) -> bool:
    return bool(layer.held) or has_integers(layer)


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


def _operands(layer: Node, given: Sequence[Array]) -> list[Operand]:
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


def float_form(layer: Node, arrays: Sequence[Array]) -> tuple[Graph, Quantized | None]:
    """The layers that the node stands for, on its inputs as floats, and how they are rounded."""
    operands = _operands(layer, arrays)
    plain = layer.subgraphs[0] if layer.held else _float_twin(layer, len(operands))
    if isinstance(graph := described_graph(plain), str):
        raise Unsupported(graph)
    # A fused node takes its members' inputs in the members' order.
    names = list(dict.fromkeys(s for n in plain.nodes for s in n.sources if isinstance(s, str)))
    if len(names) != len(operands):
        raise Unsupported(f"the inputs of {layer.facts.operator} are not those of its graph")
    given = dict(zip(names, operands, strict=True))
    graph = graph.with_data({name: as_floats(*parts) for name, parts in given.items()})
    return graph, _quantized_form(layer, given) if has_integers(layer) else None


def right_results(layer: Node, arrays: Sequence[Array], dtype: str) -> list[Array]:
    """By the references alone. `dtype` is that of the first."""
    if is_conversion(layer):
        results = [as_floats(*converted(list(arrays)))]
    else:
        results = [narrow(y.values, y.dtype) for y in expect(float_form(layer, arrays)[0])]
    if dtype not in STEPS:
        return results
    top = reach(range_of(layer) or (results[0].min(), results[0].max())) or 1.0
    top *= 2 if dtype == "int32" else 1  # Real sums stay clear of its ends, where MXNet errs.
    ends = (np.array([end], np.float32) for end in representable((-top, top), dtype))
    return [to_integers(widen(results[0]), STEPS[dtype] / top, dtype).astype(dtype), *ends]


def _float_twin(layer: Node, count: int) -> Graph:
    if layer.operator not in _TWINS:
        raise Unsupported(f"{layer.facts.operator} does not say which layers it stands for")
    names = [f"input{place}" for place in range(count)]
    attrs = {name: value for name, value in layer.attrs.items() if name not in _OF_INT8}
    inputs = {str(place): name for place, name in enumerate(names)}
    twin = Node(layer.name, Facts(_TWINS[layer.operator]), attrs, inputs)
    return Graph((twin,), (Link(layer.name),), dict.fromkeys(names, UNDRAWN))


def _quantized_form(layer: Node, given: Mapping[str, Operand]) -> Quantized:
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
