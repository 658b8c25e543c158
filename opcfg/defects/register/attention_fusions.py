"""Defects of the passes that fuse `batch_dot`, alone or as a half of self-attention."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Corrupts, Raises, Rewires
from opcfg.defects.record import SERIOUS, V2, Defect
from opcfg.defects.register.fusions import (
    BARRIER,
    FROM_FUSING,
    PASSES,
    barrier,
    edges,
    fenced,
    fuses_rightly,
    has_option,
    operands,
    readers,
    redirected,
    stripped,
    uses,
)
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Moment
from opcfg.graph.terms import Term, same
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
class _Outline:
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


def _outline(scene: Scene) -> _Outline:
    graph = stripped(scene.graph)
    dot = graph.by_name[scene.node.name]
    return _Outline(graph, dot, _scores(graph, dot), _context(graph, dot))


def _third(scene: Scene, graph: Graph, operand: Source) -> tuple[object, ...]:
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


def _is_mistaken(scene: Scene, transpose_a: bool = False, transpose_b: bool = False) -> bool:
    """Whether a pass takes for a half of self-attention what is not."""
    outline = _outline(scene)
    if not outline.names:
        return False
    lhs, rhs = (_third(scene, outline.graph, operand) for operand in operands(outline.dot))
    if outline.context:
        return transpose_a or transpose_b or rhs[2:] != (2,)
    return transpose_a or not transpose_b or lhs[2:] != (0,) or rhs != (*lhs[:2], 1)


def _has_no_heads(scene: Scene) -> bool:
    return not _outline(scene).heads


def _assumed_operands(scene: Scene) -> dict[str, Any]:
    """The operands and transposes of the textbook product, or nothing if they do not exist."""
    outline = _outline(scene)
    if outline.context:
        lhs, rhs = (scene.values(source).shape for source in operands(outline.dot))
        fits = outline.context[2].name == getattr(operands(outline.dot)[1], "node", None)
        is_square = lhs == (*rhs[:3], rhs[2])
        return {"transpose_a": False, "transpose_b": False} if fits and is_square else {}
    if len(set(outline.heads)) != 1 or outline.projection is None:
        return {}
    whole, heads = scene.values(outline.projection), outline.heads[0]
    if whole.ndim != 3 or heads < 1 or whole.shape[2] % (3 * heads):
        return {}
    q, k, _ = (x.reshape(*whole.shape[:2], heads, -1).swapaxes(1, 2) for x in np.split(whole, 3, 2))
    return {"lhs": q, "rhs": k, "transpose_a": False, "transpose_b": True}


def _has_textbook_steps(scene: Scene) -> bool:
    """Whether only the choice of thirds and the transposes differ from Q.K^T."""
    outline = _outline(scene)
    lhs, rhs = (_third(scene, outline.graph, operand) for operand in operands(outline.dot))
    return bool(outline.scores and lhs) and lhs[:2] == rhs[:2]


def _textbook_scores(graph: Graph, node: Node) -> Graph:
    """Unlike given operands, these still come from the projection, whose range int8 needs."""
    graph = stripped(graph)
    dot = graph.by_name[node.name]
    [swap] = filter(None, [graph.producer(dot.sources[0])])
    [cut] = filter(None, [graph.producer(swap.sources[0])])
    [split] = filter(None, [graph.producer(cut.sources[0])])
    steps, inputs = [], {}
    for port, side in enumerate(("lhs", "rhs")):
        inputs[side] = Link(split.name, port)
        for step in (cut, swap):
            name = f"{dot.name}.{side}.{step.name}"
            steps.append(replace(step, name=name, inputs=dict.fromkeys(step.inputs, inputs[side])))
            inputs[side] = Link(name)
    attrs = {**dot.attrs, "transpose_a": False, "transpose_b": True}
    return graph.with_node(replace(dot, attrs=attrs, inputs=inputs), after=steps)


def _is_textbook_scores(scene: Scene) -> bool:
    return bool(_outline(scene).scores) and not scene.holds(_is_mistaken)


def _scores_for_all(scene: Scene, graph: Graph, node: Node) -> Graph:
    return redirected(stripped(graph), _outline(scene).names, Link(node.name))


def _kept_apart(node: Node) -> Term:
    return barrier(fenced(node, "lhs", "rhs"))


def _is_used_twice(scene: Scene, node: Node, moment: Moment) -> bool:
    """The fused Q.K^T connects its users properly. The other two fused products do not."""
    outline = _outline(scene)
    result = outline.context[-1] if outline.context else node
    return (
        not outline.scores
        and not has_option(moment, "dedup_subgraph")
        and len(uses(outline.graph, result)) > 1
    )


_HEADS = """
    parts = mx.sym._internal._split_v2(mx.sym.var("data"), axis=-1, sections=3, indices=())
    def heads(part):
        split = mx.sym.npx.reshape(part.as_np_ndarray(), (-2, -2, 3, -1))
        return mx.sym.SwapAxis(split.as_nd_ndarray(), dim1=1, dim2=2)
    q, k = heads(parts[0]), heads(parts[1])
"""
_TOKENS = "data=(2, 3, 27)"
_APART = f"Put {BARRIER} on both operands of `batch_dot`, and on its result."

DEFECTS = [
    Defect(
        "attention-fusion-by-outline",
        "Anything with the outline of attention is replaced by Q.K^T or by weights.V, whatever its "
        "transposes, its order of operands and its way of splitting. A `batch_dot` that takes the "
        "parts of a `split` directly makes the pass raise.",
        severity=SERIOUS,
        operators="batch_dot",
        fused=True,
        when=_is_mistaken,
        effect=(
            Rewires(_textbook_scores, when=_has_textbook_steps),
            Computes(
                given=_assumed_operands,
                when=lambda scene: not _has_textbook_steps(scene) and _assumed_operands(scene),
            ),
            Raises("Required parameter heads", at=FROM_FUSING, when=_has_no_heads),
            # The fused node takes its strides from shapes that its inputs do not have.
            Corrupts(
                at=FROM_FUSING,
                when=lambda scene: not (_has_no_heads(scene) or _assumed_operands(scene)),
            ),
        ),
        builds=(V2,),
        source=f"{PASSES}/dnnl_transformer_qk_property.h: SgDNNLTransformerQKSelector::SelectInput",
        cure=Rewrite(_kept_apart),
        workaround=_APART,
        script=fuses_rightly(_HEADS, "mx.sym.batch_dot(k, q, transpose_b=True)", _TOKENS),
    ),
    Defect(
        "attention-fusion-swallows-heads",
        "A step of attention that is also used elsewhere is replaced there by the fused result, "
        "or the pass raises or crashes.",
        severity=SERIOUS,
        operators="batch_dot",
        fused=True,
        when=lambda scene: _outline(scene).leaks,
        effect=(
            Rewires(_scores_for_all, when=_is_textbook_scores),
            # Each use gets an output of its own, and the fused weights.V has only one.
            Corrupts(at=FROM_FUSING, when=lambda scene: _outline(scene).context),
        ),
        builds=(V2,),
        source=f"{PASSES}/dnnl_transformer_qk_property.h: SgDNNLTransformerQKSelector::Filter",
        cure=Rewrite(_kept_apart),
        workaround=_APART,
        script=fuses_rightly(
            _HEADS, "mx.sym.Group([mx.sym.batch_dot(q, k, transpose_b=True), k])", _TOKENS
        ),
    ),
    Defect(
        "fused-batch-dot-used-twice",
        "If the result of `batch_dot`, or of attention's weights.V, has two uses, the pass gives "
        "the second an output that the fused node does not have. The process mostly crashes.",
        severity=SERIOUS,
        operators="batch_dot",
        fused=True,
        when=_is_used_twice,
        effect=Corrupts(at=FROM_FUSING),
        builds=(V2,),
        source="src/operator/subgraph/subgraph_property.h: "
        "SubgraphProperty::ConnectSubgraphOutputs",
        cure=Rewrite(lambda node: barrier(same(node))),
        workaround=f"Put one {BARRIER} after `batch_dot`, or pass `dedup_subgraph=True`.",
        script="""
            product = mx.sym.batch_dot(mx.sym.var("a"), mx.sym.var("b"))
            same_when_fused(mx.sym.sin(product) + product, a=(2, 3, 5), b=(2, 5, 4))
        """,
    ),
]
