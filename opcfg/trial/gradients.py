"""Compares gradient buffers with the derivatives of the reference."""

from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.graph.program import HELD, Backward, BackwardTwice
from opcfg.numerics.arrays import Array, narrow, typical, widen
from opcfg.numerics.compare import Comparison, Evidence, compare
from opcfg.numerics.derivatives import Derivative
from opcfg.numerics.expected import Expected, in_canonical_form
from opcfg.numerics.probing import Slope, relative_error
from opcfg.numerics.second_order import second_derivatives
from opcfg.numerics.symptoms import Symptom
from opcfg.numerics.tracing.array import Traced
from opcfg.numerics.tracing.precision import precision_of
from opcfg.trial.finding import Part, Value
from opcfg.trial.scope import Assessment, Leeway, Scope


def assess_gradients(scope: Scope, found: Assessment) -> None:
    action = scope.moment.action
    if not (isinstance(action, Backward) and scope.seen.gradients):
        return
    if isinstance(action, BackwardTwice):
        found.observed["second_order"] = "checked"
    for name, got in scope.seen.gradients.items():
        value, right = Value(Part.GRADIENT, name), derivative_of(scope, name)
        leeway, adds = scope.leeway(value, got, None), scope.moment.call.requests.get(name) == "add"
        held = float(adds) if leeway.held is None else leeway.held
        outcome = _compare(name, got, right, replace(leeway, held=held))
        if outcome.symptom:
            fits_other = not _compare(name, got, right, Leeway(held=not adds)).symptom
            if adds and fits_other:
                outcome = _diagnosed(
                    outcome, Symptom.OVERWRITTEN, "it replaced what the buffer held"
                )
            elif not adds and (fits_other or (widen(got) == HELD).all()):
                outcome = _diagnosed(
                    outcome, Symptom.UNWRITTEN, "what the buffer held is still there"
                )
        found.note(value, outcome)
        is_unprobed = got.size and np.isinf(right.gradient.error).all()
        if leeway.gradient is None and (is_unprobed or right.has_jumps):
            found.uncompared.add(value)
        if is_unprobed and not isinstance(action, BackwardTwice):
            found.observed.setdefault("unprobed", []).append(name)


def derivative_of(scope: Scope, name: str) -> Derivative:
    """Where MXNet chose the other sign for an output, its head gradient counts with that sign."""
    action, training = scope.moment.action, scope.moment.call.training
    assert isinstance(action, Backward)
    if isinstance(action, BackwardTwice):
        return scope.answers.kept(
            action,
            lambda: second_derivatives(scope.answers, action.heads, action.weights, training),
        )[name]
    heads = list(action.heads)
    outputs = next((seen.outputs for seen in reversed(scope.earlier) if seen.outputs), [])
    forms = in_canonical_form(scope.answers.graph, outputs, scope.answers.outputs(training))
    if forms is not outputs:
        heads = [
            narrow(np.where(widen(own) * widen(form) < 0, -1, 1) * widen(head), head.dtype.name)
            for head, own, form in zip(heads, outputs, forms, strict=False)
        ]
    return scope.answers.derivatives(heads, training).of(name)


def bounds_of(right: Derivative, dtype: str, leeway: Leeway) -> tuple[Expected, dict[str, Slope]]:
    """What a buffer must hold: each element, and some sums with their whole allowance."""
    offset = HELD * np.asarray(leeway.held, float)
    with np.errstate(all="ignore"):
        new: Any = _stated(right.gradient, leeway.gradient)
        if is_scaled := np.any(np.not_equal(leeway.new, 1)):
            new = np.where(np.equal(leeway.new, 0), 0.0, new * leeway.new)
        total: Any = new
        lost = new.precision.of_rounding(new.magnitude) + new.precision.underflow
        if offset.any():  # That sum is in the buffer's dtype, however coarse the graph's are.
            total = new.changed(precision=precision_of(dtype)) + offset
            lost = np.maximum(lost, total.precision.of_rounding(total.magnitude))
        error = np.fmin(total.error, np.inf)  # NaN becomes infinite.
        allowed = np.asarray((0 if total.is_whole else error + lost) + leeway.slack)
        elements = Expected(total.value, dtype, allowed)
        if leeway.gradient is not None or is_scaled or not right.sums:
            return elements, {}
        # The buffer's own roundings, and a defect's slack, add up along a direction.
        extra = leeway.slack + np.abs(offset) * relative_error(total.precision, total.terms)
        return elements, {
            key: replace(
                slope,
                value=slope.value + float(np.sum(offset * slope.direction)),
                width=slope.width + float(np.sum(extra * np.abs(slope.direction))),
            )
            for key, slope in right.sums.items()
        }


def _compare(name: str, got: Array, right: Derivative, leeway: Leeway) -> Comparison:
    label = f"gradient of {name}"
    elements, sums = bounds_of(right, got.dtype.name, leeway)
    if right.is_partial and leeway.gradient is None:
        allowed = np.where(np.isfinite(widen(got)), elements.allowed, np.inf)
        elements = replace(elements, allowed=allowed)
    with np.errstate(all="ignore"):
        outcome = compare(got, elements, label)
        if outcome.symptom:
            return replace(outcome, symptom=Symptom.GRADIENT) if outcome.evidence else outcome
        summed = (_compare_sum(label + key, got, slope) for key, slope in sums.items())
        return next((wrong for wrong in summed if wrong.symptom), outcome)


def _stated(gradient: Traced, wrong: Array | None) -> Traced:
    """A defect's formula is not traced, so it counts as an unknown algorithm."""
    if wrong is None:
        return gradient
    stated = Traced(np.broadcast_to(wrong, gradient.shape), 0, gradient.precision)
    share = relative_error(gradient.precision, gradient.terms)
    # The right gradient's error tells what cancels, unless it is the width of a tie.
    inherited = share * gradient.terms if gradient.has_ties else gradient.error
    error = share * (stated.magnitude + typical(stated.value)) + inherited
    error = np.where(np.isnan(stated.value), 0, error)  # A formula that says NaN means NaN.
    return Traced(stated.value, error, gradient.precision, gradient.terms)


def _compare_sum(label: str, got: Array, slope: Slope) -> Comparison:
    value = float(np.sum(widen(got) * slope.direction))
    right, allowed = slope.value, slope.width
    if abs(value - right) <= allowed or np.isinf(allowed):
        return Comparison()
    message = f"{label}: expected {right:.6g}, got {value:.6g}, allowed error {allowed:.3g}"
    ratio = abs(value - right) / allowed if np.isfinite(value) else np.inf
    return Comparison(Symptom.GRADIENT, message, ratio, Evidence(slope.direction, right, allowed))


def _diagnosed(outcome: Comparison, symptom: Symptom, cause: str) -> Comparison:
    return replace(outcome, symptom=symptom, message=f"{outcome.message}; {cause}")
