"""Results for the parts of a model that no job checks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opcfg.checks.result import Result, Status
from opcfg.graph.graph import Graph, Node
from opcfg.numerics.arrays import Array, epsilon, is_float, widen
from opcfg.numerics.compare import Comparison
from opcfg.numerics.expected import Expected
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import Failure, Finding

WHOLE = "(whole model)"
Outcome = Failure | Comparison | str
"""Text says why nothing was compared."""
_FATAL = {Symptom.CRASH: Status.CRASHED, Symptom.HANG: Status.TIMEOUT}


def result_for(part: Node | Graph, check: str, outcome: Outcome) -> Result:
    name, nodes = (part.name, (part,)) if isinstance(part, Node) else (WHOLE, part.nodes)
    operators = tuple(dict.fromkeys(layer.facts.operator for layer in nodes))
    blank = Result(name, check, Status.PASSED, operators, "float32", {})
    if isinstance(outcome, str):
        return replace(blank, status=Status.UNSUPPORTED, message=outcome)
    if isinstance(outcome, Comparison) and outcome.ratio is not None and np.isfinite(outcome.ratio):
        blank = replace(blank, error_ratio=outcome.ratio)
    if not (symptom := outcome.symptom):
        return blank
    error = outcome.error if isinstance(outcome, Failure) else ""
    finding = Finding(symptom, outcome.message, fingerprint=f"{symptom}:model,{check}", error=error)
    status = _FATAL.get(symptom, Status.FAILED)
    return replace(blank, status=status, message=outcome.message, findings=(finding,))


def as_known(result: Result, defects: tuple[str, ...]) -> Result:
    message = f"{', '.join(defects)}: {result.message}"
    findings = tuple(replace(finding, defects=defects) for finding in result.findings)
    return replace(result, status=Status.KNOWN, defects=defects, message=message, findings=findings)


def worst(comparisons: Sequence[Comparison]) -> Comparison:
    return max(comparisons, key=lambda one: (bool(one.symptom), one.ratio or 0))


def to_half_its_digits(output: Array) -> Expected:
    """Bounds carried through a hundred layers would allow anything."""
    values, dtype = widen(output), output.dtype.name
    largest = np.abs(values[np.isfinite(values)] * 1.0).max(initial=0)
    return Expected(
        values, dtype, np.asarray(largest * np.sqrt(epsilon(dtype)) if is_float(dtype) else 0.0)
    )
