"""`schema`: what the operator writes, and what it leaves alone."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.arrays import address, to_mxnet, to_numpy
from opcfg.backend.invoke import invoke
from opcfg.backend.limits import refuses_request
from opcfg.backend.loader import load_mxnet
from opcfg.backend.model import Model
from opcfg.checks import gradient
from opcfg.checks.mutation import judge_inputs
from opcfg.checks.trial import Subject, Trial
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.numerics.compare import compare
from opcfg.numerics.reference import Expected

_MARK = 77
"""What outputs hold beforehand. Every dtype but bool has it, and small data seldom yields it."""


def check_schema(trial: Trial) -> None:
    model = trial.model()
    arrays = model.arrays(trial.graph.data)
    outputs = model.call(arrays)
    is_right = trial.judge(outputs, trial.subject.expected())
    judge_inputs(trial, arrays)
    # Sparse arrays have no one block of memory to share or to write into.
    is_dense = all(array.stype == "default" for array in (*arrays.values(), *outputs))
    if not (is_right and is_dense):
        return
    _observe_aliases(trial, arrays, outputs)
    if gradient.applies(trial.case):
        _in_training(trial, model)
    step, *others = trial.graph.steps
    if not (others or step.facts.in_place or symbols.lower(step).bodies):
        with trial.stage("out="):
            if _writes_every_element(trial, model):
                _onto_inputs(trial, model)
                _onto_one_array(trial, model)


def _observe_aliases(trial: Trial, arrays: dict[str, Any], outputs: list[Any]) -> None:
    owners = {address(array): name for name, array in arrays.items() if array.size}
    for port, output in enumerate(outputs):
        name = f"output {port}"
        if output.size and (owner := owners.setdefault(address(output), name)) != name:
            trial.observed.setdefault("aliases", []).append([name, owner])


def _in_training(trial: Trial, model: Model) -> None:
    arrays = model.arrays(trial.graph.data)
    buffers = {name: to_mxnet(trial.graph.data[name]) for name in gradient.variables(trial.graph)}
    outputs = []
    with trial.stage("training forward"):
        outputs = model.record(arrays, buffers, "write", training=True)
        judge_inputs(trial, arrays, training=True)
    heads = gradient.head_gradients(trial.subject)
    if outputs and buffers and heads:
        with trial.stage("training backward"):
            model.backward(outputs, heads, training=True)
            judge_inputs(trial, arrays, training=True)


def marks(subject: Subject) -> list[Array]:
    return [narrow(np.full(e.values.shape, _MARK), e.dtype) for e in subject.expected()]


def _marked(trial: Trial) -> list[Any]:
    return [to_mxnet(values) for values in marks(trial.subject)]


def _writes_every_element(trial: Trial, model: Model) -> bool:
    out = _marked(trial)
    invoke(trial.graph.steps[0], model.arrays(trial.graph.data), out)
    held = True
    right = trial.subject.expected()
    for port, (got, expected) in enumerate(zip(trial.read_outputs(out, right), right, strict=True)):
        outcome = compare(got, expected, f"output {port}")
        if outcome.symptom and (widen(got) == _MARK).any():
            outcome = replace(outcome, symptom="unwritten")
        held &= trial.note(outcome)
    return held


def _form(expected: Expected) -> tuple[object, ...]:
    return expected.values.shape, expected.dtype


def _onto_inputs(trial: Trial, model: Model) -> None:
    step, expected = trial.graph.steps[0], trial.subject.expected()[0]
    for name, values in trial.graph.data.items():
        if (values.shape, values.dtype.name) != _form(expected) or name in step.updated():
            continue
        arrays = model.arrays(trial.graph.data)
        with trial.stage(f"out={name}"):
            out = [arrays[name], *_marked(trial)[1:]]
            try:
                invoke(step, arrays, out)
            except load_mxnet().MXNetError as error:
                if not refuses_request(error):
                    raise
                trial.observed.setdefault("refuses_out", []).append(name)
                continue
            outcome = compare(trial.read_outputs(out, trial.subject.expected())[0], expected)
            trial.note(replace(outcome, symptom=outcome.symptom and "overlap"))


def _onto_one_array(trial: Trial, model: Model) -> None:
    """One array cannot hold two results, so there is no verdict: only a note of what happens."""
    expected = trial.subject.expected()
    pairs = itertools.combinations(range(len(expected)), 2)
    pair = next(((a, b) for a, b in pairs if _form(expected[a]) == _form(expected[b])), None)
    if pair is None:
        return
    out = _marked(trial)
    out[pair[1]] = out[pair[0]]
    try:
        invoke(trial.graph.steps[0], model.arrays(trial.graph.data), out)
        shared = to_numpy(out[pair[0]])
        holds = [port for port in pair if not compare(shared, expected[port]).symptom]
        outcome = f"holds output {holds[0]}" if holds else "holds neither output"
    except load_mxnet().MXNetError:
        outcome = "refused"
    trial.observed["shared_out"] = {"outputs": list(pair), "outcome": outcome}
