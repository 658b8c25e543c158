"""Builds symbols by registered name, past the Python wrappers, and asks MXNet to infer."""

import ctypes
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend.arrays import DTYPES
from opcfg.backend.loader import call, load_mxnet
from opcfg.backend.signatures import Signature, Unsupported, attribute_name, signature
from opcfg.graph.graph import Graph, Node, Source
from opcfg.spec.errors import OpcfgError
from opcfg.spec.tensor import Shape


@dataclass(frozen=True)
class Lowered:
    """A node as this build takes it: inputs in its order, and attributes as text."""

    signature: Signature
    inputs: list[Source]
    attrs: dict[str, str]


def lower(node: Node) -> Lowered:
    found = signature(node.facts.operator)
    order = list(found.arguments)

    def position(name: str) -> int:
        return int(name) if name.isdigit() else order.index(name) if name in order else len(order)

    inputs: list[Source] = []
    for name in sorted(node.inputs, key=position):
        sources = node.inputs[name]
        inputs += sources if isinstance(sources, tuple) else [sources]
    attrs = {found.count_attr: str(len(inputs) + len(node.subgraphs))} if found.count_attr else {}
    for name, value in node.attrs.items():
        if name.isdigit() and int(name) >= len(order):
            raise OpcfgError(f"{found.name} has no argument at position {name}")
        name = order[int(name)] if name.isdigit() else attribute_name(found, name)
        attrs[name] = _text(value)
        choices = found.enum_values(name)
        if choices and attrs[name] not in choices:
            problem = f"this build's {found.name} has no {name}={value}, only {', '.join(choices)}"
            raise Unsupported(problem)
    return Lowered(found, inputs, attrs)


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
    return np.dtype(value).name if isinstance(value, type) else str(value)


def _node(operator: Signature, inputs: list[Any], attrs: dict[str, str], name: str) -> Any:
    create = load_mxnet().sym._internal._symbol_creator
    return create(operator.handle, inputs, None, [*attrs], [*attrs.values()], name, False, False)


def tensor_names(operator: Signature, attrs: Mapping[str, str]) -> list[str]:
    """The inputs that the operator takes when it has these attributes."""
    return [
        name.removeprefix("op_") for name in _node(operator, [], dict(attrs), "op").list_inputs()
    ]


def build_symbol(graph: Graph, is_whole: bool = True) -> Any:
    sym = load_mxnet().sym
    variables = {name: sym.var(name) for name in graph.tensors}
    nodes: dict[str, Any] = {}
    if (
        graph.nodes and graph.nodes[0].facts.in_place
    ):  # Its block calls it directly, and needs only the inputs.
        return sym.Group([sym.identity(variable) for variable in variables.values()])

    def look_up(source: Source) -> Any:
        return variables[source] if isinstance(source, str) else nodes[source.node][source.port]

    for node in graph.nodes:
        lowered = lower(node)
        inputs = [*map(build_symbol, node.subgraphs), *map(look_up, lowered.inputs)]
        nodes[node.name] = _node(lowered.signature, inputs, lowered.attrs, node.name)
    symbol = sym.Group([look_up(link) for link in graph.outputs] or [nodes[graph.nodes[-1].name]])
    for name in symbol.list_inputs() if is_whole else ():
        if name not in variables:
            raise OpcfgError(f"MXNet needs an input {name!r} that the entry does not declare")
    return symbol


def infer_shapes(symbol: Any, known: Mapping[str, Shape]) -> tuple[dict[str, Any], list[Any]]:
    """The shapes of the inputs by name and of the outputs; None where MXNet cannot tell."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments, outputs, states = symbol.infer_shape_partial(**_among_inputs(symbol, known))
    unknown = -1 if load_mxnet().is_np_shape() else 0

    def settled(shape: Shape | None) -> Shape | None:
        is_open = shape is None or unknown in shape or (unknown == 0 and not shape)
        return None if is_open else shape

    shapes = map(settled, [*arguments, *states])
    return dict(zip(input_names(symbol), shapes, strict=True)), list(map(settled, outputs))


def infer_dtypes(symbol: Any, known: Mapping[str, str]) -> tuple[dict[str, Any], list[Any]]:
    """Like `infer_shapes`. It uses the C API because the Python one mistakes bfloat16."""
    given = _among_inputs(symbol, known)
    counts = [ctypes.c_uint() for _ in range(3)]
    codes = [ctypes.POINTER(ctypes.c_int)() for _ in range(3)]
    call(
        "MXSymbolInferTypePartial",
        symbol.handle,
        len(given),
        load_mxnet().base.c_str_array(list(given)),
        (ctypes.c_int * len(given))(*map(DTYPES.index, given.values())),
        *(ctypes.byref(field) for pair in zip(counts, codes, strict=True) for field in pair),
        ctypes.byref(ctypes.c_int()),
    )
    arguments, outputs, states = (
        [DTYPES[code] if code >= 0 else None for code in array[: count.value]]
        for count, array in zip(counts, codes, strict=True)
    )
    return dict(zip(input_names(symbol), arguments + states, strict=True)), outputs


def input_names(symbol: Any) -> list[str]:
    """Arguments, then auxiliary states: the order in which blocks take their inputs."""
    return [*symbol.list_arguments(), *symbol.list_auxiliary_states()]


def _among_inputs(symbol: Any, known: Mapping[str, Any]) -> dict[str, Any]:
    return {name: known[name] for name in symbol.list_inputs() if name in known}
