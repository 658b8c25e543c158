"""Holds sparse arrays to the rules of their format, and a result to its documented storage."""

import numpy as np

from opcfg.backend.arrays import Stored
from opcfg.graph.graph import Graph
from opcfg.graph.program import Call
from opcfg.numerics.reference import invoke
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import Part, Value
from opcfg.trial.scope import Assessment, Scope

_FIRST = Value(Part.OUTPUT, 0)


def is_sparse(graph: Graph) -> bool:
    """Whether an input is, or a node asks for a sparse gradient."""
    return bool(graph.storages) or any(node.attrs.get("sparse_grad") for node in graph.nodes)


def assess_storage(scope: Scope, found: Assessment) -> None:
    for value, stored in scope.seen.stored.items():
        if scope.seen.outputs or value.part is not Part.OUTPUT:
            fault = fault_of(stored)
            message = f"{value} is no valid {stored.storage} array: {fault}"
            found.require(Value(Part.STORAGE, str(value)), not fault, Symptom.MALFORMED, message)
    # Of many rounds only the worst values are kept, and not how they were stored.
    if scope.seen.outputs and scope.moment.call.rounds == 1 and (due := documented_storage(scope)):
        got = scope.seen.stored[_FIRST].storage if _FIRST in scope.seen.stored else "default"
        message = f"output: expected {due} storage, got {got}"
        found.require(Value(Part.STORAGE), got == due, Symptom.STORAGE, message)


def documented_storage(scope: Scope) -> str | None:
    graph = scope.answers.graph
    node, *others = graph.nodes
    if others or not (callable(node.facts.sparse) and isinstance(scope.moment.action, Call)):
        return None
    storages = node.bind(lambda source: graph.storages.get(str(source), "default"))
    due: str | None = invoke(node, node.facts.sparse, storages)
    return due


def fault_of(stored: Stored) -> str:
    """The first rule that the array breaks, if any. Kernels rely on each, without checking."""
    indices, indptr = stored.indices, stored.indptr
    if len(indices) != stored.count:
        return f"it has {len(indices)} indices for {stored.count} stored items"
    rows = np.zeros(len(indices), int)
    if indptr is not None:
        if len(indptr) != stored.shape[0] + 1:
            return f"indptr has {len(indptr)} elements for {stored.shape[0]} rows"
        if indptr[0] != 0 or (np.diff(indptr) < 0).any() or indptr[-1] != len(indices):
            return f"indptr does not rise from 0 to {len(indices)}, the count of stored values"
        rows = np.repeat(np.arange(stored.shape[0]), np.diff(indptr))
    size = stored.shape[0 if indptr is None else 1]
    if ((indices < 0) | (indices >= size)).any():
        return f"an index lies outside [0, {size})"
    if (np.diff(rows * size + indices) <= 0).any():
        return "its indices are not sorted and unique"
    return ""
