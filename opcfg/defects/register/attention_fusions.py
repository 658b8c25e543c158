"""Defects of the passes that fuse `batch_dot`, alone or as a half of self-attention."""

from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Corrupts, Garbage, Raises, Rewires
from opcfg.defects.passes.attention import outline_of, third_of
from opcfg.defects.passes.walk import has_option, operands, redirected, stripped, uses
from opcfg.defects.record import SERIOUS, V1_9_0, V2, Defect
from opcfg.defects.rewrites import BARRIER, barrier, fenced
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import fuses_rightly
from opcfg.defects.templates import FROM_FUSING, PASSES
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import Moment, Reload
from opcfg.graph.terms import Term, same
from opcfg.spec.args import Link


def _is_mistaken(scene: Scene, transpose_a: bool = False, transpose_b: bool = False) -> bool:
    """Whether a pass takes for a half of self-attention what is not."""
    outline = outline_of(scene)
    if not outline.names:
        return False
    lhs, rhs = (third_of(scene, outline.graph, operand) for operand in operands(outline.dot))
    if outline.context:
        return transpose_a or transpose_b or rhs[2:] != (2,)
    return transpose_a or not transpose_b or lhs[2:] != (0,) or rhs != (*lhs[:2], 1)


def _has_no_heads(scene: Scene) -> bool:
    return not outline_of(scene).heads


def _assumed_operands(scene: Scene) -> dict[str, Any]:
    """The operands and transposes of the textbook product, or nothing if they do not exist."""
    outline = outline_of(scene)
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
    outline = outline_of(scene)
    lhs, rhs = (third_of(scene, outline.graph, operand) for operand in operands(outline.dot))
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
    return bool(outline_of(scene).scores) and not scene.holds(_is_mistaken)


def _scores_for_all(scene: Scene, graph: Graph, node: Node) -> Graph:
    return redirected(stripped(graph), outline_of(scene).names, Link(node.name))


def _kept_apart(node: Node) -> Term:
    return barrier(fenced(node, "lhs", "rhs"))


def _is_used_twice(scene: Scene, node: Node, moment: Moment) -> bool:
    """The fused Q.K^T connects its users properly. The other two fused products do not."""
    outline = outline_of(scene)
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
            # The integer model has no range for operands that are not in the graph.
            Garbage(when=lambda scene, moment: moment.int8 and not _has_textbook_steps(scene)),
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
        when=lambda scene: outline_of(scene).leaks,
        effect=(
            Rewires(_scores_for_all, when=_is_textbook_scores),
            # Each use gets an output of its own, which weights.V and an int8 Q.K^T do not have.
            Corrupts(
                at=FROM_FUSING, when=lambda scene, moment: moment.int8 or outline_of(scene).context
            ),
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
        "attention-fusion-loses-heads",
        "Fused attention is saved without its count of heads, so the file does not load.",
        severity=SERIOUS,
        operators="_contrib_interleaved_matmul_selfatt_qk "
        "_contrib_interleaved_matmul_selfatt_valatt",
        fused=True,
        effect=Raises("Required parameter heads", at=(Reload,)),
        builds=(V1_9_0,),
        source="src/operator/subgraph/mkldnn/mkldnn_transformer_property.h: CreateSubgraphNode",
        workaround="Save the unfused graph, and fuse after loading.",
        script="""
            net = mx.sym.contrib.interleaved_matmul_selfatt_qk(mx.sym.var("x"), heads=2)
            run(net, fuse=True, reload=True, x=(3, 1, 12))
        """,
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
