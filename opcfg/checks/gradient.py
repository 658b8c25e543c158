"""`gradient`: backward against the derivatives of the reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from opcfg.backend.signatures import Unsupported
from opcfg.checks.subject import Subject
from opcfg.graph.graph import Graph
from opcfg.graph.program import Backward, BackwardTwice, Call, CallThrough, Program
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array, is_float, narrow, widen
from opcfg.numerics.expected import Expected
from opcfg.spec.case import Case
from opcfg.spec.op import NoGradient
from opcfg.spec.tensor import constant
from opcfg.trial.storage import is_sparse

VALUES = ("", "ties", "zeros", "negative", "edges", "positive")
"""Values of a size at which no backward formula overflows or cancels."""
NONE_DUE = "no float result depends on a float input, so there is no gradient"
_ALONE = 3
_TRIED = 2
"""So many cases of an entry show whether MXNet refuses its gradient."""


def applies(case: Case) -> bool:
    return (
        not case.subgraph
        and is_float(case.dtype)
        and case.values in VALUES
        and all(node.facts.differentiable for node in case.nodes)
        and any(tensor.role != "index" for tensor in case.tensors())
    )


def is_tried(case: Case) -> bool:
    """Whether MXNet is asked for a gradient that it should lack, which must not be a silent 0."""
    node, *others = case.nodes
    return (
        isinstance(node.facts.differentiable, NoGradient)
        and node.facts.differentiable.is_tried
        and not (others or node.facts.in_place)
        and case.id in islice((c.id for c in case.relatives if _has_float_data(c)), _TRIED)
    )


def _has_float_data(case: Case) -> bool:
    return any(t.role != "index" and is_float(t.dtype or case.dtype) for t in case.tensors())


def is_asked_for(case: Case) -> bool:
    return applies(case) or is_tried(case)


def variables(graph: Graph, sparse_too: bool = False) -> tuple[str, ...]:
    """The inputs that have a gradient: floats, but not indices or states."""
    states = {source for node in graph.nodes for source in node.updated}
    states |= set() if sparse_too else set(graph.storages)
    return tuple(
        name
        for name, tensor in graph.tensors.items()
        if is_float(graph.data[name].dtype.name) and tensor.role != "index" and name not in states
    )


def head_gradients(subject: Subject) -> tuple[Array, ...]:
    rng = fills.generator(subject.seed, subject.case.data_id, "head gradient")
    return heads_for(subject.graph, subject.expected(), rng)


def heads_for(
    graph: Graph, outputs: Sequence[Expected], rng: np.random.Generator
) -> tuple[Array, ...]:
    """Uneven weights for the outputs that carry a gradient, so that no two can be swapped."""
    carrying = bool(graph.outputs) or graph.nodes[-1].facts.differentiable or True
    heads = []
    for expected in outputs[: None if carrying is True else carrying]:
        if not is_float(expected.dtype):
            break
        weights = _uneven(expected.values.shape, rng)
        # An undefined output must not reach the gradient of an input that it shares with others.
        heads.append(narrow(np.where(np.isinf(expected.allowed), 0, weights), expected.dtype))
    return tuple(heads)


def programs(subject: Subject) -> Iterator[Program]:
    case, graph = subject.case, subject.graph
    names, heads = variables(graph, sparse_too=True), head_gradients(subject)
    if is_tried(case):
        if not (names and heads):
            raise Unsupported(NONE_DUE)
        # MXNet 1 has no block for an operator without a gradient.
        yield subject.program(CallThrough("imperative"), *_both_ways(names, heads))
        return
    if not (names and heads):
        yield subject.program(Call())
        return
    for training in (True, False):
        yield subject.program(
            *_both_ways(names, heads, "write", training), *_both_ways(names, heads, "add", training)
        )
    if subject.exact_graph:
        whole = tuple(narrow(np.rint(1.5 * widen(head)), head.dtype.name) for head in heads)
        call = Call(training=True, wanted=names, label="exact data")
        yield subject.program(call, Backward(whole, label=call.label), graph=subject.exact_graph)
    singled_out = names[:_ALONE] if case.relatives and len(names) > 1 else ()
    # Frozen inputs get no buffer, which takes another path through backward.
    for name in singled_out:
        yield subject.program(*_both_ways((name,), heads, note=f", only for {name}"))
    # Where weights accumulate, the data's gradient is still written. A kernel may mix up the two.
    for name in singled_out:
        call, backward = _both_ways(names, heads, "add", note=f", but write for {name}")
        yield subject.program(replace(call, written=(name,)), backward)
    # An operator that refuses to add to one gradient may still offer it for another.
    for name in singled_out if len(names) > 2 else ():
        call, backward = _both_ways(names, heads, "add", note=f" for {name} alone")
        yield subject.program(replace(call, written=tuple(n for n in names if n != name)), backward)
    # What computes a label or a length would get a gradient from a buffer that is not written.
    indices = _float_indices(graph) if case.relatives else []
    for request in ("write", "add") if indices else ():
        wanted = (*names, *indices)
        yield subject.program(*_both_ways(wanted, heads, request, note=", for indices too"))
    if is_sparse(graph) or (_is_first(case) and case.nodes[0].facts.sparse):
        yield from _sparse(subject, names, heads)
    if case.relatives and len(graph.nodes) <= 2 and not any(node.subgraphs for node in graph.nodes):
        yield from _beyond_one_pass(subject, names, heads)


def _float_indices(graph: Graph) -> list[str]:
    """Those of a single operator. In a graph, the role may only be there to fix the values."""
    is_single = len(graph.nodes) == 1 and not (graph.nodes[0].subgraphs or graph.storages)
    indices = (name for name, tensor in graph.tensors.items() if tensor.role == "index")
    return [name for name in indices if is_single and is_float(graph.data[name].dtype.name)]


def _is_first(case: Case) -> bool:
    return bool(case.relatives) and case.data_id == case.relatives[0].id


def _both_ways(
    wanted: tuple[str, ...],
    heads: tuple[Array, ...],
    request: str = "write",
    training: bool = True,
    note: str = "",
) -> tuple[Call, Backward]:
    label = f"{'training' if training else 'predict'} mode, grad_req={request}{note}"
    call = Call(training=training, wanted=wanted, request=request, label=label)
    return call, Backward(heads, label=label)


def _sparse(
    subject: Subject, names: tuple[str, ...], heads: tuple[Array, ...]
) -> Iterator[Program]:
    """Each buffer is stored like its input, as by `attach_grad`, or else as an Embedding's is."""
    graph = subject.graph
    stored = {n: graph.storages.get(n, "row_sparse") for n in names if graph.data[n].ndim > 1}
    for request in ("write", "add") if stored else ():
        call, backward = _both_ways(names, heads, request, note=", sparse buffers")
        yield subject.program(replace(call, storages=stored), backward)
    if graph.storages and subject.case.dtype == "float32":
        rng = fills.generator(subject.seed, subject.case.data_id, "sparse head gradient")
        thinned = tuple(
            fills.draw(
                replace(constant(head), role="data", storage="csr"),
                head.shape,
                head.dtype.name,
                rng,
            )
            for head in heads
        )
        call, backward = _both_ways(names, thinned, note=", sparse buffers and head gradient")
        yield subject.program(replace(call, storages=stored), replace(backward, sparse_heads=True))


def _beyond_one_pass(
    subject: Subject, names: tuple[str, ...], heads: tuple[Array, ...]
) -> Iterator[Program]:
    """A second backward pass through one call, and one through the backward pass itself."""
    call, backward = _both_ways(names, heads, note=", retained graph")
    again = replace(backward, label=f"{backward.label}, second backward")
    yield subject.program(call, replace(backward, keeps_graph=True), again)
    graph = subject.graph
    is_plain = not (graph.storages or graph.nodes[0].facts.canonical)
    if not (is_plain and heads[0].size and subject.case.dtype == "float32"):
        return
    rng = fills.generator(subject.seed, subject.case.data_id, "second order")
    weights = {
        name: narrow(_uneven(graph.data[name].shape, rng), graph.data[name].dtype.name)
        for name in names
    }
    # A ReLU after the operator leaves zeros, by which some formulas divide.
    first = heads[0].copy()
    first.flat[: int(first.size > 1)] = 0
    twice = BackwardTwice((first, *heads[1:]), weights=weights, label="second order")
    yield subject.program(CallThrough("imperative"), replace(call, label=twice.label), twice)


def _uneven(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    return np.asarray(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape))
