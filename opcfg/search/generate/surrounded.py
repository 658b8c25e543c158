"""One operator amid plain arithmetic, where a graph's memory plan lets it work in place.

Alone, an operator gets the caller's arrays, which no plan may overwrite. Here its inputs and its
head gradient are results of other nodes, and some of them are read again after it.
"""

from random import Random

from opcfg.graph.passes import MANY_USES
from opcfg.search.generate import attributes, palette, sizes
from opcfg.search.generate.growing import Edge, Growing
from opcfg.spec.tensor import Tensor, normal

_OTHER_READERS = (0, 0, 0, 0, 0, 0, 0, 1, 1, MANY_USES)


def grow(growing: Growing, entry: str, rng: Random) -> None:
    def computed(tensor: Tensor) -> Edge:
        return growing.layer("_mul_scalar", data=tensor, scalar=1.0)

    node = rng.choice(palette.templates(entry))
    for change in (sizes.resized, attributes.redrawn):
        node = (change(node, rng) or node) if rng.random() < 0.3 else node
    operands = {slot: computed(tensor) for slot, tensor in palette.open_slots(node).items()}
    for slot, edge in operands.items():
        node = palette.with_input(node, slot, edge)
    result = rng.choice(growing.add(node))
    with growing.undone_if_rejected():
        if rng.random() < 0.6:  # A sum hands one array to both operands as their head gradient.
            alike = [edge for edge in operands.values() if edge.shape == result.shape]
            is_residual = alike and rng.random() < 0.5
            other = rng.choice(alike) if is_residual else computed(normal(result.shape or ()))
            lhs, rhs = rng.sample([result, other], 2)
            result = growing.layer("elemwise_add", lhs=lhs, rhs=rhs)
        growing.layer("negative", data=result)
    for edge in operands.values():
        for reader in range(rng.choice(_OTHER_READERS)):
            # Nodes that are alike would be merged into one.
            growing.layer("_mul_scalar", data=edge, scalar=reader + 2.0)
