"""General inputs in sparse storages, and with other sets of stored rows."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from opcfg.spec.args import map_inputs
from opcfg.spec.case import Case
from opcfg.spec.tensor import STORAGES, Shape, Tensor


def sparse_variants(case: Case) -> Iterator[Case]:
    """For a case of one node."""
    stored = list(_in_each_storage(case)) if case.nodes[0].facts.sparse else []
    yield from stored
    for sparse in (case, *stored):
        yield from _with_other_rows(sparse)


def _operands(case: Case) -> list[Tensor]:
    return [tensor for tensor in case.tensors() if tensor.role == "data"]


def _changed(case: Case, chosen: Collection[int], change: Callable[[Tensor], Tensor]) -> Case:
    """`chosen` holds places among the operands."""
    node, places = case.nodes[0], itertools.count()

    def operand(tensor: Tensor) -> Tensor:
        return change(tensor) if tensor.role == "data" and next(places) in chosen else tensor

    inputs = {name: map_inputs(value, operand) for name, value in node.inputs.items()}
    return case.with_node(node.with_args(inputs))


def _in_each_storage(case: Case) -> Iterator[Case]:
    """All operands in each storage that fits their rank, and the first and the last alone."""
    operands = _operands(case)
    if any(tensor.storage or len(tensor.shape or ()) < 2 for tensor in operands):
        return
    choices = {"": range(len(operands))}
    if len(operands) > 1:
        choices |= {",first": choices[""][:1], ",last": choices[""][-1:]}
    for storage in STORAGES if all(len(t.shape or ()) == 2 for t in operands) else ["row_sparse"]:
        for label, chosen in choices.items():
            stored = _changed(case, chosen, partial(replace, storage=storage))
            yield stored.variant(f"storage={storage}{label}")


def _with_other_rows(case: Case) -> Iterator[Case]:
    """Kernels have a branch for an array that stores nothing, and merge the rows of two."""
    sparse = [place for place, tensor in enumerate(_operands(case)) if tensor.storage]
    choices = {"nothing": (sparse, 0.0)} if sparse else {}
    if len(sparse) > 1:
        choices |= {"nothing,first": (sparse[:1], 0.0), "nothing,last": (sparse[-1:], 0.0)}
        choices |= {"own-rows": (sparse, 0.5)}
    for label, (chosen, share) in choices.items():
        yield _changed(case, chosen, partial(_thinned, share)).variant(f"stores={label}")


def _thinned(share: float, tensor: Tensor) -> Tensor:
    """It keeps about this share of its rows."""

    def fill(rng: Any, shape: Shape) -> Any:
        is_kept = rng.random((*shape[:1], *[1] * len(shape[1:]))) < share
        return tensor.fill(rng, shape) * is_kept + 0  # The sum turns -0 into 0.

    return replace(tensor, fill=fill)
