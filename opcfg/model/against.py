"""Compares a model's answers with stored ones: each layer's, and then the outputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opcfg.checks.result import Result
from opcfg.graph.graph import Node, Source
from opcfg.model.activations import Arrays, Tensors, run_alone
from opcfg.model.answers import Answers, whole_outputs
from opcfg.model.describing import describe, expected_of
from opcfg.model.integers import has_integers
from opcfg.model.network import results_by_layer
from opcfg.model.study import Session, Study
from opcfg.model.verdicts import Outcome, result_for, to_half_its_digits, worst
from opcfg.numerics.arrays import Array, is_float, narrow, real_array
from opcfg.numerics.compare import Comparison, compare
from opcfg.numerics.expected import Expected
from opcfg.numerics.reference import ReferenceFailed
from opcfg.spec.args import Link
from opcfg.spec.errors import OpcfgError
from opcfg.trial.finding import Failure

AGAINST = "against"


def require_comparable(study: Study, answers: Answers) -> None:
    """Before any work: other data, or other outputs, would make every difference meaningless."""
    batch, count = next(study.batches("data")), len(study.network.outputs)
    for name, key in answers.inputs.items():
        if name not in batch or not np.array_equal(answers.array(key), batch[name]):
            raise OpcfgError(
                f"{answers.path} was saved with other values of {name!r}; "
                "give the same data, or none to use those"
            )
    if len(answers.outputs) != count:
        listed = f" ({', '.join(answers.outputs)})" * answers.is_plain
        raise OpcfgError(
            f"{answers.path} holds {len(answers.outputs)} outputs{listed}, "
            f"and the model has {count}"
        )
    for key in answers.outputs:
        try:
            real_array(answers.array(key))
        except OpcfgError as error:
            raise OpcfgError(
                f"{answers.path}: {str(error).removeprefix(f'{answers.path}: ')}"
            ) from None


def compared(session: Session, tensors: Tensors, answers: Answers) -> Iterator[Result]:
    network = session.study.network
    results = results_by_layer(network)
    layers = [n for n in network.nodes if any(edge in answers.layers for edge in results[n.name])]
    for layer, outcome in zip(
        layers, session.each(_layer, layers, results, tensors, answers), strict=True
    ):
        yield result_for(layer, AGAINST, outcome)
    got = session.attempt(whole_outputs)
    yield result_for(
        network, AGAINST, got if isinstance(got, Failure) else _outputs(session.study, got, answers)
    )


def _layer(
    study: Study, layer: Node, results: Mapping[str, list[Link]], tensors: Tensors, answers: Answers
) -> Outcome:
    """On the inputs that it had there, so that it inherits no difference."""
    if not all(edge in answers.layers or edge in tensors for edge in layer.sources):
        return "an earlier layer gave it no input"

    def stored(edge: Source) -> Array:
        if edge not in answers.layers:
            return np.asarray(study.load(tensors[edge].file))
        values = answers.array(answers.layers[edge])
        is_widened = edge in tensors and tensors[edge].dtype == "bfloat16"
        return narrow(values, "bfloat16") if is_widened else values

    arrays = {edge: stored(edge) for edge in layer.sources}
    edges = [edge for edge in results[layer.name] if edge in answers.layers]
    got, bounds = run_alone(study, layer, edges, arrays), _bounds(layer, arrays)
    outcome = worst(
        [compare(got[e], _around(stored(e), layer, bounds.get(e)), str(e)) for e in edges]
    )
    if outcome.symptom and not bounds:
        again = run_alone(study, layer, edges, arrays)
        if any(got[edge].tobytes() != again[edge].tobytes() for edge in edges):
            return "it is random, so two runs cannot be compared"
    return outcome


def _bounds(layer: Node, arrays: Arrays) -> Mapping[Source, Expected]:
    if not (has_integers(layer) or isinstance(described := describe(layer), str)):
        with suppress(ReferenceFailed):
            return expected_of(described, arrays)
    return {}


def _around(stored: Array, layer: Node, right: Expected | None) -> Expected:
    """Either build may be off by the layer's bound, and a rounding to int8 may go either way."""
    expected = to_half_its_digits(stored)
    if right and right.values.shape == stored.shape:
        return replace(expected, allowed=2 * right.allowed)
    is_rounded = has_integers(layer) and not is_float(expected.dtype)
    return replace(expected, allowed=np.ones(())) if is_rounded else expected


def _outputs(study: Study, got: Sequence[Array], answers: Answers) -> Comparison:
    keys, edges = list(answers.outputs), study.network.outputs
    if answers.is_plain:  # By name if each has its output's, and otherwise in order.
        spelt = [[k for k in keys if k in (str(edge), f"{edge}_output")] for edge in edges]
        keys = [names[0] for names in spelt] if all(spelt) else keys
    outcomes = []
    for edge, values, key in zip(edges, got, keys, strict=True):
        stored = answers.array(key)
        if answers.is_plain:
            stored = _first_batch(study, stored, values)
        expected = to_half_its_digits(narrow(stored, values.dtype.name))
        if not is_float(values.dtype.name):
            expected = replace(expected, values=stored)
        outcomes.append(compare(values, expected, str(edge)))
    return worst(outcomes)


def _first_batch(study: Study, stored: Array, got: Array) -> Array:
    """Outputs for all of the data are longer than the first batch's along one axis."""
    counts = {x.shape[study.axes.get(n, 0)] for n, x in next(study.batches("data")).items()}
    if stored.ndim == got.ndim:
        longer = [axis for axis in range(got.ndim) if stored.shape[axis] != got.shape[axis]]
        axes = (0, *study.axes.values())
        if len(longer) == 1 and longer[0] in axes and got.shape[longer[0]] in counts:
            return stored[(*[slice(None)] * longer[0], slice(got.shape[longer[0]]))]
    return stored
