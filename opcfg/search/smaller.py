"""Simpler versions of a case and of its programs, for shrinking. Most are not even legal."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph
from opcfg.graph.program import Backward, Call, Program, TapConversions
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.numerics.expected import expect_everywhere
from opcfg.spec.args import DROP, Derived, Link, is_input, map_inputs, members
from opcfg.spec.case import Case, CaseNode
from opcfg.spec.tensor import Tensor, normal


def smaller_cases(case: Case, graph: Graph) -> Iterator[Case]:
    """Fewer nodes first, since they take the most with them; then attributes, then sizes."""
    for place in range(len(case.outputs) if len(case.outputs) > 1 else 0):
        yield replace(case, outputs=case.outputs[:place] + case.outputs[place + 1 :])
    for node in reversed(case.nodes) if len(case.nodes) > 1 else ():
        yield _without(case, node, graph)
    for node in case.nodes:
        yield from (case.with_node(node.with_args(change)) for change in _plainer_attributes(node))
    yield from _smaller_shapes(case)


def _without(case: Case, gone: CaseNode, graph: Graph) -> Case:
    """Whatever used the node gets the node's own incoming edge, or else a tensor of its shape."""
    incoming = [item for v in gone.args.values() for item in members(v) if isinstance(item, Link)]

    def bridged(link: Link) -> Any:
        if link.node != gone.name:
            return link
        if isinstance(link.port, str):
            return gone.args[link.port]
        return incoming[0] if incoming else normal(expect_everywhere(graph)[link].values.shape)

    rest = replace(case, nodes=tuple(node for node in case.nodes if node is not gone))
    outputs = [out for out in map(bridged, case.outputs) if isinstance(out, Link)]
    rest = rest.map_args(lambda value: map_inputs(value, bridged, Link))
    return replace(rest, outputs=tuple(dict.fromkeys(outputs)))


def _plainer_attributes(node: CaseNode) -> Iterator[dict[str, Any]]:
    for name, value in node.args.items():
        if len(members(value)) > 1:
            yield {name: members(value)[:-1]}
        if is_input(value) or isinstance(value, Derived):
            continue
        yield {name: DROP}
        if type(value) is int:
            yield from ({name: smaller} for smaller in _below(value))
        if isinstance(value, tuple) and all(type(item) is int for item in value):
            yield from ({name: shorter} for shorter in _each_lowered(value))


def _below(size: int) -> list[int]:
    return sorted({n for n in (1, 2, size // 2, size - max(1, size // 8)) if 0 < n < size})


def _each_lowered(sizes: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    for axis, size in enumerate(sizes):
        yield from ((*sizes[:axis], n, *sizes[axis + 1 :]) for n in _below(size))


def _smaller_shapes(case: Case) -> Iterator[Case]:
    shapes = dict.fromkeys(tensor.shape for tensor in case.tensors() if tensor.shape)

    def reshaped(new: dict[Any, Any]) -> Case:
        def change(tensor: Tensor) -> Tensor:
            return replace(tensor, shape=new.get(tensor.shape, tensor.shape))

        return case.map_args(lambda value: map_inputs(value, change))

    # Equal sizes are usually one axis seen in several inputs, and must shrink together.
    for size in sorted({size for shape in shapes for size in shape}, reverse=True):
        for n in _below(size):
            yield reshaped({s: tuple(n if old == size else old for old in s) for s in shapes})
    for shape in shapes:
        yield from (reshaped({shape: lowered}) for lowered in _each_lowered(shape))


def fewer_actions(program: Program) -> Iterator[Program]:
    """The last action stays, and a backward pass goes or stays with its call."""
    actions = program.actions
    for place, following in enumerate(actions[1:]):
        if not isinstance(following, Backward):
            start = place - isinstance(actions[place], Backward)
            yield replace(program, actions=actions[:start] + actions[place + 1 :])


def plainer_programs(program: Program) -> Iterator[Callable[[Program], Iterator[Program]]]:
    """For each array in the program, what gives versions of a program with that array plainer."""
    for name in program.graph.data:
        yield partial(_with_plainer_variable, name)
    for place, action in enumerate(program.actions):
        for name in (action.data or ()) if isinstance(action, Call | TapConversions) else ():
            yield partial(_with_plainer_argument, place, name)


def _with_plainer_variable(name: str, program: Program) -> Iterator[Program]:
    for values in _plainer_data(program.graph, name):
        yield replace(program, graph=program.graph.with_data({name: values}))


def _with_plainer_argument(place: int, name: str, program: Program) -> Iterator[Program]:
    if place >= len(program.actions):  # With plainer data, an earlier action went wrong.
        return
    before, (action, *after) = program.actions[:place], program.actions[place:]
    assert isinstance(action, Call | TapConversions) and action.data
    for values in _plainer_data(program.graph.with_data(action.data), name):
        changed = replace(action, data={**action.data, name: values})
        yield replace(program, actions=(*before, changed, *after))


def _plainer_data(graph: Graph, name: str) -> Iterator[Array]:
    """Values for one input, from the easiest to read down. Only plain data is touched."""
    tensor, values = graph.tensors[name], widen(graph.data[name])
    if tensor.role == "index" or values.dtype.kind == "b":
        return
    options = [np.ones_like(values), np.resize(np.arange(1, 10), values.shape)]
    options += [np.where(np.isfinite(values), 1, values), np.round(values), np.round(values, 1)]
    options.append(np.resize(values.ravel()[:7], values.shape))
    for option in options:
        if tensor.role == "data" or (np.sign(option) == np.sign(values)).all():
            yield narrow(np.clip(option, *tensor.domain), graph.data[name].dtype.name)
