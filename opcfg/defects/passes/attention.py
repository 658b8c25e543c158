"""What the two passes for self-attention take, around a `batch_dot`."""

from dataclasses import dataclass

from opcfg.defects.passes.walk import edges, operands, readers, stripped, uses
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Node, Source
from opcfg.spec.args import Link


def _swaps_heads(node: Node) -> bool:
    return node.operator == "SwapAxis" and {node.attrs.get("dim1"), node.attrs.get("dim2")} == {
        1,
        2,
    }


def _port(source: Source) -> object:
    return source.port if isinstance(source, Link) else 0


def _cuts_heads(node: Node, *ports: int) -> bool:
    if node.operator != "_npx_reshape":
        return False
    shape = tuple(node.attrs["newshape"])
    return len(shape) == 4 and shape[:2] == (-2, -2) and _port(node.sources[0]) in ports


def _scores(graph: Graph, dot: Node) -> list[Node]:
    """What the pass for Q.K^T takes, starting with `dot`, or nothing.

    It searches breadth first through up to two swaps and two reshapes, and any split ends that.
    """
    taken, queue, stage = [dot], [dot], 0
    for node in queue:
        for before in filter(None, map(graph.producer, operands(node))):
            if any(before is seen for seen in queue):
                continue
            if before.operator == "_split_v2":
                # A path that leaves these nodes and comes back makes it give up all but `dot`.
                names = {before.name, *(seen.name for seen in queue)}
                outside = graph.downstream(before) - names
                sources = (s for seen in queue for s in seen.sources if isinstance(s, Link))
                return [dot] if any(source.node in outside for source in sources) else taken
            if _swaps_heads(before) and stage < 2:
                taken, stage = [*taken, before], stage + 1
            elif _cuts_heads(before, 0, 1) and stage < 4:
                taken, stage = [*taken, before], max(stage + 1, 3)
            elif before.operator != "SwapAxis" or stage:
                return []
            queue.append(before)
    return []


def _context(graph: Graph, dot: Node) -> list[Node]:
    """What the pass for weights.V takes, from the split to the merged heads, or nothing."""
    lhs, rhs = map(graph.producer, operands(dot))
    if not (lhs and rhs and lhs is not rhs) or _scores(graph, dot):
        return []
    swap = lhs if lhs.operator == "SwapAxis" else rhs
    if not (swap is lhs or _swaps_heads(swap)):
        return []
    cut = graph.producer(swap.sources[0])
    split = graph.producer(cut.sources[0]) if cut and _cuts_heads(cut, 2) else None
    if not (cut and split and split.operator == "_split_v2"):
        return []
    if (split.attrs.get("axis"), split.attrs.get("sections")) != (-1, 3):
        return []
    # The pass for Q.K^T, which comes first, has taken its own reshapes off the split.
    gone = {node.name for other in graph.find("batch_dot") for node in _scores(graph, other)}
    left = [node for node in readers(graph, split) if node.name not in gone]
    if not len(left) == len(readers(graph, swap)) == len(readers(graph, dot)) == 1:
        return []
    for back in readers(graph, dot):
        if back.operator == "_npi_transpose" and tuple(back.attrs.get("axes") or ()) == (
            0,
            2,
            1,
            3,
        ):
            for merge in readers(graph, back):
                if tuple(merge.attrs.get("newshape", ())) == (-2, -2, -1):
                    return [split, cut, swap, dot, back, merge]
    return []


@dataclass(frozen=True)
class Outline:
    """The nodes around a `batch_dot` that either pass takes, in the graph that the passes see."""

    graph: Graph
    dot: Node
    scores: list[Node]
    context: list[Node]

    @property
    def names(self) -> list[str]:
        return [node.name for node in self.scores or self.context]

    @property
    def heads(self) -> list[int]:
        taken = self.scores or self.context[:2]
        return [node.attrs["newshape"][2] for node in taken if node.operator == "_npx_reshape"]

    @property
    def leaks(self) -> bool:
        """Whether anything else uses a step before the result."""
        if self.context and self.graph.is_output(self.context[0]):
            return True
        steps = self.scores[1:] or self.context[1:-1]
        return any(user not in self.names for node in steps for user, _ in uses(self.graph, node))

    @property
    def projection(self) -> Source | None:
        """What the fused Q.K^T reads: the input of whatever makes the first value that it needs."""
        needed = (s for user, s in edges(self.graph) if user in self.names)
        first = next(s for s in needed if not (isinstance(s, Link) and s.node in self.names))
        before = self.graph.producer(first)
        return before.sources[0] if before and before.sources else None


def outline_of(scene: Scene) -> Outline:
    graph = stripped(scene.graph)
    dot = graph.by_name[scene.node.name]
    return Outline(graph, dot, _scores(graph, dot), _context(graph, dot))


def third_of(scene: Scene, graph: Graph, operand: Source) -> tuple[object, ...]:
    """If an operand is a third of a projection, cut into heads: of which, which third, and how."""
    swap = graph.producer(operand)
    cut = graph.producer(swap.sources[0]) if swap and _swaps_heads(swap) else None
    split = graph.producer(cut.sources[0]) if cut and _cuts_heads(cut, 0, 1, 2) else None
    if not (cut and split and split.operator == "_split_v2"):
        return ()
    whole, heads = scene.values(split.sources[0]), cut.attrs["newshape"][2]
    part = scene.values(cut.sources[0])
    if whole.ndim != 3 or split.attrs.get("axis") not in (2, -1) or heads < 1:
        return ()
    is_even = split.attrs.get("sections") == 3 or 3 * part.size == whole.size
    return (split.sources[0], heads, _port(cut.sources[0])) if is_even else ()
