"""Rewrites that suit many layers, for faults that the register has no cure for."""

from collections.abc import Callable
from functools import reduce

from opcfg.defects.cures import Rewrite
from opcfg.defects.rewrites import BARRIER, barrier, fenced_off, times_one
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Operand, Term, op, same
from opcfg.spec.args import Link

_ELEMENTWISE = {
    name: elementwise
    for elementwise, names in {
        "elemwise_add": "broadcast_add _npi_add",
        "elemwise_sub": "broadcast_sub _npi_subtract",
        "elemwise_mul": "broadcast_mul _npi_multiply",
        "elemwise_div": "broadcast_div _npi_true_divide",
    }.items()
    for name in names.split()
}
_ACTIVATIONS = ("relu", "sigmoid", "tanh", "softsign")


def _through(wrap: Callable[[Operand], Term]) -> Rewrite:
    """Of the inputs that other layers compute. Parameters stay where the passes expect them."""

    def formula(node: Node) -> Term:
        return same(node, **node.bind(lambda s: wrap(s) if isinstance(s, Link) else s))

    return Rewrite(formula)


def _equivalent(node: Node, scene: Scene) -> Term:
    """The same function by another kernel, or the node as it is if there is none."""
    name, sources = node.operator, node.sources
    if name in _ELEMENTWISE:
        shapes = [scene.values(source).shape for source in scene.node.sources]
        whole = scene.values(Link(node.name)).shape
        if whole in shapes:
            like = sources[shapes.index(whole)]
            operands = [
                source if shape == whole else _stretched(source, len(whole) - len(shape), like)
                for source, shape in zip(sources, shapes, strict=True)
            ]
            return op(_ELEMENTWISE[name], *operands)
    if name in _ELEMENTWISE.values():
        return op(name.replace("elemwise", "broadcast"), *sources)
    if name == "add_n" and sources[1:]:
        first = op("broadcast_add", *sources[:2])
        return reduce(lambda total, term: op("broadcast_add", total, term), sources[2:], first)
    if name == "Activation" and node.attrs["act_type"] in _ACTIVATIONS:
        return op(node.attrs["act_type"], *sources)
    if name in _ACTIVATIONS:
        return op("Activation", *sources, act_type=name)
    if name in ("_copy", "_npi_copy"):
        return times_one(*sources)
    return same(node)


def _stretched(value: Operand, missing_axes: int, like: Source) -> Term:
    for _ in range(missing_axes):
        value = op("expand_dims", value, axis=0)
    return op("broadcast_like", value, like)


def _in_float64(node: Node, scene: Scene) -> Term:
    """oneDNN has no float64 kernels, so this takes one layer away from it."""
    wide = node.bind(lambda source: op("Cast", source, dtype="float64"))
    return op("Cast", same(node, **wide), dtype=scene.dtype_of(Link(node.name)))


FENCE = f"Put {BARRIER} before it, as a barrier to fusion."
COPY = "Multiply its inputs by 1, which copies them into the plain layout."

GENERAL = {
    FENCE: _through(barrier),
    f"Put {BARRIER} after it, as a barrier to fusion.": Rewrite(fenced_off),
    "Use an equivalent operator.": Rewrite(_equivalent),
    COPY: _through(times_one),
    "Multiply its result by 1, which copies it into the plain layout.": Rewrite(
        lambda node: times_one(same(node))
    ),
    "Compute it in float64.": Rewrite(_in_float64),
}
"""By what they do to a layer, in words. The cheapest come first."""
