"""`gradient`: backward against the derivatives of the reference."""

from collections.abc import Iterator, Sequence

import numpy as np

from opcfg.checks.subject import Subject
from opcfg.graph.graph import Graph
from opcfg.graph.program import Action, Backward, Call, Program
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array, is_float, narrow, widen
from opcfg.numerics.expected import Expected
from opcfg.spec.case import Case

VALUES = ("", "ties", "zeros", "negative", "edges", "positive")
"""Values of a size at which no backward formula overflows or cancels."""
_ALONE = 3


def applies(case: Case) -> bool:
    return (
        not case.subgraph
        and is_float(case.dtype)
        and case.values in VALUES
        and all(node.facts.differentiable for node in case.nodes)
        and any(tensor.role != "index" for tensor in case.tensors())
    )


def is_asked_for(case: Case) -> bool:
    return applies(case)


def variables(graph: Graph) -> tuple[str, ...]:
    """The inputs that have a gradient: floats, but not indices, states or sparse arrays."""
    states = {*graph.storages, *(source for node in graph.nodes for source in node.updated)}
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
    carrying = bool(graph.outputs) or graph.nodes[-1].facts.differentiable
    heads = []
    for expected in outputs[: None if carrying is True else carrying or 0]:
        if not is_float(expected.dtype):
            break
        shape = expected.values.shape
        weights = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
        # An undefined output must not reach the gradient of an input that it shares with others.
        heads.append(narrow(np.where(np.isinf(expected.allowed), 0, weights), expected.dtype))
    return tuple(heads)


def programs(subject: Subject) -> Iterator[Program]:
    names, heads = variables(subject.graph), head_gradients(subject)
    if not (names and heads):
        yield subject.program(Call())
        return

    def both_ways(wanted: tuple[str, ...], request: str, training: bool) -> list[Action]:
        label = f"{'training' if training else 'predict'} mode, grad_req={request}"
        label += f", only for {wanted[0]}" * (wanted != names)
        call = Call(training=training, wanted=wanted, request=request, label=label)
        return [call, Backward(heads, label=label)]

    for training in (True, False):
        yield subject.program(
            *both_ways(names, "write", training), *both_ways(names, "add", training)
        )
    if subject.exact_graph:
        whole = tuple(narrow(np.rint(1.5 * widen(head)), head.dtype.name) for head in heads)
        call = Call(training=True, wanted=names, label="exact data")
        yield subject.program(call, Backward(whole, label=call.label), graph=subject.exact_graph)
    # Frozen inputs get no buffer, which takes another path through backward.
    for name in names[:_ALONE] if subject.case.relatives and len(names) > 1 else ():
        yield subject.program(*both_ways((name,), "write", training=True))
