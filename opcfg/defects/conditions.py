"""Conditions that the patterns of several families share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.catalog.arrays.reduction import Axes
from opcfg.defects.effects import Formula
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Moment, WriteInto
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import invoke
from opcfg.spec.args import Link
from opcfg.spec.layouts import BLOCKED
from opcfg.spec.operators import has_dynamic_shape

_MAKE_BLOCKS = ("Convolution", "Deconvolution")

_DROP_BLOCKS = ("Reshape", "Flatten", "FullyConnected")
_KEEP_BLOCKS = (
    *("Activation", "LeakyReLU", "BatchNorm", "_contrib_BatchNormWithReLU", "LRN", "Pooling"),
    *("Concat", "elemwise_add", "add_n", "_npi_add", "_copy"),
)


def is_dynamic(node: Node) -> bool:
    return has_dynamic_shape(node.operator)


def has_dynamic_shapes(graph: Graph) -> bool:
    return any(map(is_dynamic, graph.nodes))


def is_unused(scene: Scene, port: int = 0) -> bool:
    """Whether the kernel is told not to write this output."""
    graph, name = scene.graph, scene.node.name
    is_last = not graph.outputs and name == graph.nodes[-1].name
    is_taken = is_last or Link(name, port) in graph.results_of([name])
    return not is_taken and scene.moment.interface != "imperative"


def is_shared(graph: Graph, source: Source) -> bool:
    """Whether nodes take this value more than once."""
    return sum(node.sources.count(source) for node in graph.nodes) > 1


def is_fed_by_node(node: Node) -> bool:
    return any(isinstance(source, Link) for source in node.sources)


def has_empty_operand(scene: Scene, node: Node) -> bool:
    return any(scene.values(source).size == 0 for source in node.sources)


def is_one_of(operators: str) -> Formula:
    return lambda node: node.operator in operators.split()


def is_adding(moment: Moment) -> bool:
    return moment.call.request == "add"


def adds_to(scene: Scene, name: str) -> bool:
    """Whether this input is a variable whose gradient is added to its buffer."""
    return scene.moment.call.requests.get(str(scene.node.input(name))) == "add"


def is_in_place(moment: Moment) -> bool:
    """Whether `out=` is one of the inputs."""
    return isinstance(moment.action, WriteInto) and bool(moment.action.onto)


def is_frozen(scene: Scene, name: str) -> bool:
    """Whether backward has no use for the gradient of this input."""
    variables = scene.graph.cut([scene.node.input(name)]).tensors
    return variables.keys().isdisjoint(scene.moment.call.wanted)


def storage_of(scene: Scene, name: str) -> str:
    return storage_in(scene.graph, scene.node.inputs.get(name))


def storage_in(graph: Graph, source: Any) -> str:
    """Where none is documented, an operator with sparse kernels is taken to keep the storage."""
    maker = graph.producer(source) if graph.storages or graph.find("cast_storage") else None
    if maker is None or not maker.facts.sparse:
        return graph.storages.get(str(source), "default")
    given = {operand: storage_in(graph, operand) for operand in maker.sources}
    rule = maker.facts.sparse
    documented = invoke(maker, rule, maker.bind(given.__getitem__)) if callable(rule) else None
    return documented or next((kind for kind in given.values() if kind != "default"), "default")


def may_be_blocked(scene: Scene, source: Any) -> bool:
    """Whether a value can be in oneDNN's own layout, which starts at a convolution."""
    key = may_be_blocked, source, scene.moment.interface, scene.moment.program.memory
    return scene.answers.kept(key, lambda: _may_be_blocked(scene, source))


def _may_be_blocked(scene: Scene, source: Any) -> bool:
    maker = scene.graph.producer(source)
    if maker is None:
        return scene.moment.program.memory == BLOCKED
    # The strides of an axis of size 1 are ambiguous, and oneDNN's concat may then choose others.
    has_unit_axis = (1 in scene.values(s).shape[1:] for s in maker.sources)
    is_joined_so = maker.operator == "Concat" and any(has_unit_axis)
    if is_joined_so or (maker.operator == "stack" and maker.release == 2):
        return True
    if maker.operator in _MAKE_BLOCKS or maker.operator in _DROP_BLOCKS:
        return maker.operator in _MAKE_BLOCKS
    # Any other operator that works in place gets its result copied back into that layout.
    is_in_graph, shape = scene.moment.interface != "imperative", scene.values(source).shape
    overwritten = [
        s
        for s in maker.sources
        if is_in_graph and s not in scene.graph.tensors and scene.values(s).shape == shape
    ]
    kept = maker.sources if maker.operator in _KEEP_BLOCKS else overwritten
    return any(may_be_blocked(scene, earlier) for earlier in kept)


def follows_convolution(graph: Graph, node: Node) -> bool:
    return any(node.name in graph.downstream(maker) for maker in graph.find(*_MAKE_BLOCKS))


def head_may_be_blocked(scene: Scene, node: Node) -> bool:
    """The same for the gradient that comes back to a node."""
    return (scene.graph.is_output(node) and scene.moment.program.memory == BLOCKED) or any(
        user.operator in _MAKE_BLOCKS
        or (user.operator in _KEEP_BLOCKS and head_may_be_blocked(scene, user))
        for user in scene.graph.users(node)
    )


def operand(scene: Scene) -> Array:
    """The first input, which classic operators call `data` and NumPy's `a`."""
    return scene.values(scene.node.sources[0])


def reduced_axes(scene: Scene) -> tuple[int, ...]:
    attrs, ndim = scene.node.attrs, operand(scene).ndim
    axis: Axes = attrs.get("axis", attrs.get("axes"))
    if axis is None or (axis == () and not scene.node.operator.startswith("_np")):
        return tuple(range(ndim))
    named = {int(place) % max(ndim, 1) for place in np.atleast_1d(axis)}
    return tuple(i for i in range(ndim) if (i in named) != bool(attrs.get("exclude")))


def term_count(scene: Scene) -> int:
    """How many elements each result is made from."""
    return int(np.prod([operand(scene).shape[axis] for axis in reduced_axes(scene)]))


def outgrows_scratch(scene: Scene) -> bool:
    """Scratch memory is asked for once for each gradient, and a larger request frees the last."""
    first, *others = (scene.values(source).size for source in scene.node.sources)
    return max(others, default=0) > first


def is_split_by_gluon(moment: Moment, graph: Graph, node: Node) -> bool:
    """A block of MXNet 2 wraps the parts with static shapes, if there are others."""
    return node.release == 2 and moment.interface == "block" and has_dynamic_shapes(graph)


def starts_before(data: Array, begin: Sequence[int | None]) -> bool:
    """Whether a slice's negative `begin` counts back past the start of its axis."""
    return any(b and b < -size for b, size in zip(begin, data.shape, strict=False))
