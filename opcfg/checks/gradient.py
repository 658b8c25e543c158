"""`gradient`: backward against finite differences of the reference."""

from dataclasses import replace

import numpy as np

from opcfg.backend.arrays import to_mxnet
from opcfg.backend.limits import refuses_request
from opcfg.backend.loader import load_mxnet
from opcfg.backend.model import Model
from opcfg.checks.trial import Subject, Trial
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow, widen
from opcfg.numerics.compare import Comparison, compare_all
from opcfg.numerics.derivatives import Derivative, compare_gradient, differentiate
from opcfg.numerics.graph import Graph
from opcfg.numerics.reference import evaluate, in_canonical_form
from opcfg.spec.case import Case

BEFORE = 5.0
"""What gradient buffers hold beforehand: `write` must replace it and `add` must keep it."""

_VALUES = ("", "ties", "zeros", "negative", "edges", "positive")
"""Values of a size at which finite differences mean something."""
_ALONE = 3


def applies(case: Case) -> bool:
    return (
        not case.subgraph
        and is_float(case.dtype)
        and case.values in _VALUES
        and all(node.facts.differentiable for node in case.nodes)
        and any(tensor.role != "index" for tensor in case.tensors())
    )


def variables(graph: Graph) -> list[str]:
    """The inputs that have a gradient: floats, but not indices, states or sparse arrays."""
    states = {*graph.storages, *(source for step in graph.steps for source in step.updated())}
    return [
        name
        for name, tensor in graph.tensors.items()
        if is_float(graph.data[name].dtype.name) and tensor.role != "index" and name not in states
    ]


def head_gradients(subject: Subject) -> list[Array]:
    """Uneven weights for the outputs that carry a gradient, so that no two can be swapped."""
    carrying = subject.graph.steps[-1].facts.differentiable
    rng = fills.generator(subject.seed, subject.case.data_id, "head gradient")
    heads = []
    for expected in subject.expected()[: None if carrying is True else carrying]:
        if not is_float(expected.dtype):
            break
        shape = expected.values.shape
        weights = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
        # An undefined output must not reach the gradient of an input that it shares with others.
        heads.append(narrow(np.where(np.isinf(expected.allowed), 0, weights), expected.dtype))
    return heads


def check_gradient(trial: Trial) -> None:
    model, names, heads = trial.model(), variables(trial.graph), head_gradients(trial.subject)
    outputs = model.run(trial.graph.data)
    # There is no gradient to judge for another function than the reference's.
    canonical = in_canonical_form(trial.graph, outputs, trial.subject.expected())
    held = [trial.note(c) for c in compare_all(canonical, trial.subject.expected())]
    if not (all(held) and names and heads):
        return
    # Where MXNet chose the other sign for an output, its head gradient takes the other sign too.
    signed = [
        narrow(np.where(widen(own) * widen(form) < 0, -widen(head), widen(head)), head.dtype.name)
        for head, own, form in zip(heads, outputs, canonical, strict=False)
    ]
    for training in (True, False):
        derivatives = _derivatives(trial.subject, heads, training and trial.graph.has_training_mode)
        for request in ("write", "add"):
            with trial.stage(f"{'training' if training else 'predict'} mode, grad_req={request}"):
                _backward(trial, model, signed, derivatives, request, training)
    # Frozen inputs get no buffer, which takes another path through backward.
    is_declared = trial.case.relatives and not trial.findings
    for name in names[:_ALONE] if is_declared and len(names) > 1 else ():
        alone = {name: _derivatives(trial.subject, heads, trial.graph.has_training_mode)[name]}
        with trial.stage(f"training mode, grad_req=write, only for {name}"):
            _backward(trial, trial.model(), signed, alone, "write", training=True)


def _derivatives(subject: Subject, heads: list[Array], training: bool) -> dict[str, Derivative]:
    if training not in subject.derivatives:
        rng = fills.generator(subject.seed, subject.case.data_id, "directions")
        graph, weights = _differentiated(subject.graph, heads)
        subject.derivatives[training] = {
            name: differentiate(graph, name, weights, training, rng) for name in variables(graph)
        }
    return subject.derivatives[training]


def _differentiated(graph: Graph, heads: list[Array]) -> tuple[Graph, list[Array]]:
    """The function that backward differentiates, and the weights of its outputs."""
    last = graph.steps[-1]
    if last.facts.objective is None:
        return graph, heads
    facts = replace(last.facts, reference=last.facts.objective)
    last = replace(last, facts=facts, attrs={**last.attrs, "head": widen(heads[0])})
    graph = replace(graph, steps=(*graph.steps[:-1], last))
    terms = evaluate(graph, {name: widen(values) for name, values in graph.data.items()})
    return graph, [np.ones(term.shape) for term in terms]


def _backward(
    trial: Trial,
    model: Model,
    heads: list[Array],
    derivatives: dict[str, Derivative],
    request: str,
    training: bool,
) -> None:
    data = trial.graph.data
    buffers = {name: to_mxnet(np.full_like(data[name], BEFORE)) for name in derivatives}
    try:
        outputs = model.record(model.arrays(data), buffers, request, training)
        model.backward(outputs, heads, training)
    except load_mxnet().MXNetError as error:
        if not (request == "add" and refuses_request(error)):
            raise
        trial.observed["refuses_add"] = True
        return
    floats = [array.dtype.name for array in (*data.values(), *heads) if is_float(array.dtype.name)]
    coarsest = max(floats, key=epsilon)
    for name, derivative in derivatives.items():
        got = trial.read(buffers[name], "gradient")
        offset = BEFORE if request == "add" else 0.0
        outcome = compare_gradient(got, offset, derivative, coarsest, name)
        if outcome.symptom:
            other = compare_gradient(got, BEFORE - offset, derivative, coarsest, name)
            if request == "add" and not other.symptom:
                outcome = _diagnosed(outcome, "overwritten", "it replaced what the buffer held")
            elif request == "write" and (not other.symptom or (widen(got) == BEFORE).all()):
                outcome = _diagnosed(outcome, "unwritten", "what the buffer held is still there")
        trial.note(outcome)


def _diagnosed(outcome: Comparison, symptom: str, cause: str) -> Comparison:
    return replace(outcome, symptom=symptom, message=f"{outcome.message}; {cause}")
