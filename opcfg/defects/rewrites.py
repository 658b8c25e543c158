"""Rewrites that cure defects of several families."""

from dataclasses import replace

from opcfg.defects.cures import Rewrite
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.terms import Operand, Term, op, replaced, rerouted, same
from opcfg.spec.args import DROP, Link
from opcfg.spec.dtypes import HALVES

BARRIER = "`Reshape(shape=(-2,))`"
PLAIN_COPY = "`x.reshape(-2) * 1`"
"""In words, what `times_one` makes."""

COPY_FIRST = "Pass each input through `identity` first."
"""In words, what `through_copies` does."""


def through_copies(*names: str) -> Rewrite:
    """Of these inputs, or of all. A copy honours `grad_req`, and gives the node its own buffer."""

    def copied(node: Node) -> Term:
        inputs = node.bind(lambda source: op("_copy", source))
        return same(node, **{name: inputs[name] for name in names or inputs})

    return Rewrite(copied)


def in_float32(node: Node, scene: Scene) -> Term:
    """The node on float32 copies of its 16-bit inputs."""

    def widened(source: Source) -> Operand:
        return op("Cast", source, dtype="float32") if scene.dtype_of(source) in HALVES else source

    result, dtype = same(node, **node.bind(widened)), scene.dtype_of(Link(node.name))
    return op("Cast", result, dtype=dtype) if dtype in HALVES else result


def _all_in_float32(scene: Scene, graph: Graph, node: Node) -> Graph:
    graph = with_stated_outputs(scene, graph)
    results = graph.results_of([node.name])
    casts = {link: op("Cast", link, dtype=scene.dtype_of(link)) for link in results}
    wide = node.bind(lambda source: op("Cast", source, dtype="float32"))
    return replaced(
        rerouted(graph, node, casts, with_outputs=True), node, same(node, **wide, dtype=DROP)
    )


ALL_IN_FLOAT32 = Rewrite(_all_in_float32)
"""Like `in_float32`, for a node that has several results or states their dtype."""


def with_dense_operands(node: Node) -> Term:
    return same(node, **node.bind(lambda source: op("cast_storage", source, stype="default")))


WITH_DENSE_OPERANDS = Rewrite(with_dense_operands)


def times_one(value: Operand) -> Term:
    """A copy whose value and gradient have the plain layout, and which honours `grad_req`.

    In place, the product alone would keep the layout of a convolution's result.
    """
    return op("_mul_scalar", barrier(value), scalar=1)


def with_stated_outputs(scene: Scene, graph: Graph) -> Graph:
    """So that they can be rerouted, even where they were just those of the last node."""
    return replace(graph, outputs=tuple(map(graph.output, range(len(scene.answers.outputs())))))


def among_plain_copies(scene: Scene, graph: Graph, node: Node) -> Graph:
    """Neither the node's inputs nor its head gradients are then in oneDNN's layout."""
    graph = with_stated_outputs(scene, graph)
    copies = {link: times_one(link) for link in graph.results_of([node.name])}
    graph = rerouted(graph, node, copies, with_outputs=True)
    return replaced(graph, node, same(node, **node.bind(times_one)))


def barrier(value: Operand) -> Term:
    """An identity that no pass removes or fuses. MXNet 1's passes remove `identity` itself."""
    return op("Reshape", value, shape=(-2,))


def fenced(node: Node, *arguments: str) -> Term:
    """The node, kept apart from whatever makes these inputs."""
    return same(node, **{name: barrier(node.input(name)) for name in arguments})


def fenced_off(graph: Graph, node: Node) -> Graph:
    """The graph with a barrier on every edge that leads from the node to another."""
    fences = {link: barrier(link) for link in graph.results_of([node.name])}
    return rerouted(graph, node, fences, with_outputs=False)


def _keeping_first_output(scene: Scene, graph: Graph, node: Node) -> Graph:
    total, add = ("_npi_sum", "_npi_add") if graph.needs_numpy_shapes else ("sum", "broadcast_add")

    def tied(link: Link) -> Term:
        zeros = op("zeros_like", op("Cast", Link(node.name), dtype=scene.dtype_of(link)))
        return op(add, link, op(total, zeros))

    terms = {link: tied(link) for link in graph.results_of([node.name])}
    return rerouted(graph, node, terms, with_outputs=True)


KEEP_FIRST_OUTPUT = Rewrite(_keeping_first_output)
"""Each other result gets a zero added that is made from the first."""


def from_the_front(scene: Scene, data: Source, indices: Source) -> Term:
    """Each row of `indices` modulo the size of the axis of `data` that it indexes."""
    rows, *others = scene.values(indices).shape
    sizes = op("slice_axis", op("shape_array", data), axis=0, begin=0, end=rows)
    column = op("Reshape", sizes, shape=(rows, *[1] * len(others)))
    wrapped = op("broadcast_mod", indices, op("Cast", column, dtype=scene.dtype_of(indices)))
    return op("BlockGrad", wrapped)
