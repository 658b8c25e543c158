"""Compares gradient buffers with finite differences of the reference."""

from dataclasses import replace

import numpy as np

from opcfg.graph.program import HELD, Backward
from opcfg.numerics import bounds
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow, widen
from opcfg.numerics.compare import Comparison, compare
from opcfg.numerics.derivatives import compare_gradient
from opcfg.numerics.reference import Expected, in_canonical_form
from opcfg.numerics.symptoms import Symptom
from opcfg.numerics.terms import Terms
from opcfg.trial.finding import Part, Value
from opcfg.trial.scope import Assessment, Leeway, Scope


def assess_gradients(scope: Scope, found: Assessment) -> None:
    action, adds = scope.moment.action, scope.moment.call.request == "add"
    if not (isinstance(action, Backward) and scope.seen.gradients):
        return
    heads = _signed_heads(scope, action)
    for name, got in scope.seen.gradients.items():
        value = Value(Part.GRADIENT, name)
        leeway = scope.leeway(value, got, None)
        held = float(adds) if leeway.held is None else leeway.held
        outcome = _compare(scope, name, got, heads, replace(leeway, held=held))
        if outcome.symptom:
            fits_other = not _compare(scope, name, got, heads, Leeway(held=not adds)).symptom
            if adds and fits_other:
                outcome = _diagnosed(
                    outcome, Symptom.OVERWRITTEN, "it replaced what the buffer held"
                )
            elif not adds and (fits_other or (widen(got) == HELD).all()):
                outcome = _diagnosed(
                    outcome, Symptom.UNWRITTEN, "what the buffer held is still there"
                )
        found.note(value, outcome)
        if outcome.ratio is None and not outcome.symptom:
            found.uncompared.add(value)
            found.observed.setdefault("unprobed", []).append(name)


def _signed_heads(scope: Scope, action: Backward) -> list[Array]:
    """Where MXNet chose the other sign for an output, its head gradient counts with that sign."""
    outputs = scope.earlier[-1].outputs or []
    expected = scope.answers.outputs(scope.moment.call.training)
    forms = in_canonical_form(scope.answers.graph, outputs, expected)
    if forms is outputs:
        return list(action.heads)
    return [
        narrow(np.where(widen(own) * widen(form) < 0, -widen(head), widen(head)), head.dtype.name)
        for head, own, form in zip(action.heads, outputs, forms, strict=False)
    ]


def _compare(scope: Scope, name: str, got: Array, heads: list[Array], leeway: Leeway) -> Comparison:
    """Elements whose value the leeway states are compared with that, and the others with probes."""
    arrays = (*scope.answers.graph.data.values(), *heads)
    dtype = max((a.dtype.name for a in arrays if is_float(a.dtype.name)), key=epsilon)
    offset = HELD * np.asarray(leeway.held, float)
    is_stated = np.broadcast_to((leeway.gradient is not None) | np.equal(leeway.new, 0), got.shape)
    skipped = is_stated | np.isinf(leeway.slack)
    derivative = scope.answers.derivative(name, heads, scope.moment.call.training, skipped)
    with np.errstate(all="ignore"):
        if is_stated.any():
            new = 0.0 if leeway.gradient is None else leeway.new * leeway.gradient
            right = np.broadcast_to(offset + new, got.shape)
            size = (
                np.abs(np.nan_to_num(new, posinf=0, neginf=0)) + np.abs(offset) + derivative.scale
            )
            allowed = Terms(derivative.terms).relative_error(dtype) * size + bounds.underflow(dtype)
            allowed = np.where(is_stated, allowed + leeway.slack, np.inf)
            outcome = compare(got, Expected(right, got.dtype.name, allowed), f"gradient of {name}")
            if outcome.symptom:
                return outcome
        if not (derivative.probes or skipped.all()):
            return Comparison()
        unscaled = np.asarray(widen(got) / leeway.new)
        return compare_gradient(
            unscaled, offset / leeway.new, derivative, dtype, name, leeway.slack
        )


def _diagnosed(outcome: Comparison, symptom: Symptom, cause: str) -> Comparison:
    return replace(outcome, symptom=symptom, message=f"{outcome.message}; {cause}")
