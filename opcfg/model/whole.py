"""Holds the whole model, unfused and fused, to what its layers give one at a time.

Layers that are each right can still go wrong together, since they share memory and layouts.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opcfg.backend import subgraphs
from opcfg.backend.model import Model
from opcfg.checks.result import Result, Status
from opcfg.graph.graph import Source
from opcfg.model.activations import FUSION, Activation, first_batch
from opcfg.model.study import Session, Study
from opcfg.numerics.arrays import Array, epsilon, is_float, widen
from opcfg.numerics.compare import Comparison, compare_all
from opcfg.numerics.expected import Expected
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import Failure, Finding

WHOLE = "(whole model)"
Tensors = Mapping[Source, Activation]


def whole_result(session: Session, tensors: Tensors, check: str) -> Result:
    """`check` is "forward" or "fusion"."""
    network = session.study.network
    operators = tuple(dict.fromkeys(layer.facts.operator for layer in network.nodes))
    outcome = session.attempt(_compare, tensors, network.outputs, check)
    return result_of(WHOLE, check, operators, outcome)


def first_wrong_layer(session: Session, tensors: Tensors, check: str) -> Result:
    """For a whole model that is wrong: the layer with which its beginning turns wrong."""
    network = session.study.network
    layers = network.nodes

    def up_to(place: int) -> Result:
        edges = network.results_of({layer.name for layer in layers[: place + 1]})
        outcome = session.attempt(_compare, tensors, edges, check)
        return result_of(layers[place].name, check, (layers[place].facts.operator,), outcome)

    found = up_to(bisect_left(range(len(layers) - 1), True, key=lambda n: bool(up_to(n).findings)))
    return replace(found, message=f"inside the model, though not alone: {found.message}")


def explained(result: Result, causes: Sequence[Result]) -> Result:
    """The whole model's fault is known if each of its causes is."""
    if result.findings and causes and all(cause.status is Status.KNOWN for cause in causes):
        return as_known(result, tuple(dict.fromkeys(name for c in causes for name in c.defects)))
    return result


def as_known(result: Result, defects: tuple[str, ...]) -> Result:
    message = f"{', '.join(defects)}: {result.message}"
    findings = tuple(replace(finding, defects=defects) for finding in result.findings)
    return replace(result, status=Status.KNOWN, defects=defects, message=message, findings=findings)


def result_of(
    name: str, check: str, operators: tuple[str, ...], outcome: Failure | Comparison | str
) -> Result:
    blank = Result(name, check, Status.PASSED, operators, "float32", {})
    if isinstance(outcome, str):
        return replace(blank, status=Status.UNSUPPORTED, message=outcome)
    if isinstance(outcome, Failure):
        status = Status.CRASHED if outcome.is_fatal else Status.FAILED
        finding = _finding(outcome.symptom, outcome.message, check, outcome.error)
        return replace(blank, status=status, message=outcome.message, findings=(finding,))
    ratio = outcome.ratio if outcome.ratio is not None and np.isfinite(outcome.ratio) else None
    findings = (_finding(outcome.symptom, outcome.message, check),) if outcome.symptom else ()
    status = Status.FAILED if findings else Status.PASSED
    return replace(
        blank, status=status, error_ratio=ratio, message=outcome.message, findings=findings
    )


def _finding(symptom: Symptom, message: str, check: str, error: str = "") -> Finding:
    return Finding(symptom, message, fingerprint=f"{symptom}:model,{check}", error=error)


def _compare(
    study: Study, tensors: Tensors, edges: Sequence[Source], check: str
) -> Comparison | str:
    given, model = first_batch(study), study.model(edges)
    if len({b"".join(y.tobytes() for y in model.run(given)) for _ in range(2)}) > 1:
        return "the model is random, so two runs cannot be compared"
    if check == "fusion":
        fused = subgraphs.fuse(model.symbol, FUSION, given)
        model = Model(fused, study.network.needs_numpy_shapes)
    outputs = model.run(given)
    right = [_to_half_its_digits(study.load(tensors[edge].file)) for edge in edges]
    return max(compare_all(outputs, right), key=lambda one: (bool(one.symptom), one.ratio or 0))


def _to_half_its_digits(output: Array) -> Expected:
    """Bounds carried through a hundred layers would allow anything."""
    values, dtype = widen(output), output.dtype.name
    largest = np.abs(values[np.isfinite(values)] * 1.0).max(initial=0)
    return Expected(
        values, dtype, np.asarray(largest * np.sqrt(epsilon(dtype)) if is_float(dtype) else 0.0)
    )
