"""Compares what one action gave with what it should have given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from opcfg.backend import limits
from opcfg.backend.signatures import Unsupported
from opcfg.graph.program import MARK, Backward, BackwardTwice, Call, RunOther, WriteInto
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.numerics.compare import Comparison, compare, compare_form
from opcfg.numerics.expected import Expected, in_canonical_form
from opcfg.numerics.reference import ReferenceFailed
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link
from opcfg.trial import (
    draws,
    fused_graph,
    gradients,
    int8_conversions,
    int8_graph,
    int8_outputs,
    storage,
)
from opcfg.trial.execute import DRAWS
from opcfg.trial.finding import ACTION, Failure, Part, Value
from opcfg.trial.outputs import compare_outputs, require_count
from opcfg.trial.scope import Assessment, Scope


def assess(scope: Scope) -> Assessment:
    """Raises `Unsupported` where MXNet declines something that it never offered."""
    found, seen, action = Assessment(), scope.seen, scope.moment.action
    if seen.failure:
        _failure(scope, seen.failure, found)
    elif seen.skipped:
        found.observed["skipped"] = [seen.skipped]
    elif scope.moment.program.illegal:
        _acceptance(scope, found)
    elif isinstance(action, WriteInto):
        _written(scope, action, found)
    else:
        for part in (_forms, _outputs, _inputs, _heads, _draws, *_OF_OTHER_MODULES):
            part(scope, found)
    return found


_OF_OTHER_MODULES = (
    gradients.assess_gradients,
    draws.assess_draws,
    storage.assess_storage,
    fused_graph.assess_nodes,
    fused_graph.assess_primitives,
    int8_graph.assess_graph,
    int8_conversions.assess_conversions,
)


def _failure(scope: Scope, failure: Failure, found: Assessment) -> None:
    """Some errors are answers. A crash or a hang never is."""
    moment, action, text = scope.moment, scope.moment.action, failure.error
    if failure.is_fatal:
        pass
    elif isinstance(action, RunOther):  # That graph is judged under its own id.
        found.observed["other_raised"] = text
        return
    elif moment.program.illegal and all(seen.failure != failure for seen in scope.earlier):
        if limits.lacks_kernel(text):
            raise Unsupported(text)
        found.observed["raised"] = text
        found.note(ACTION, Comparison())
        return
    elif isinstance(action, WriteInto) and action.shared:
        found.observed["shared_out"] = {"outputs": list(action.shared), "outcome": "refused"}
        return
    elif isinstance(action, WriteInto) and action.onto and limits.refuses_request(text):
        found.observed["refuses_out"] = [action.onto]
        return
    elif (
        isinstance(action, Backward)
        and moment.call.request == "add"
        and limits.refuses_request(text)
    ):
        found.observed["refuses_add"] = True
        return
    elif isinstance(action, Backward) and _wants_index(scope) and limits.refuses_index(text):
        found.observed["refuses_index_gradient"] = True
        return
    elif isinstance(action, BackwardTwice) and limits.refuses_gradient(text):
        found.observed["second_order"] = "refused"
        return
    elif moment.call.wanted and _has_sparse(scope) and limits.refuses_storage(text):
        found.observed["refuses_storage"] = action.label
        return
    elif reason := limits.why_unsupported(moment, text, _edge_dtypes(scope)):
        raise Unsupported(reason)
    note = "; legal input raises that too" * (moment.program.illegal and not failure.is_fatal)
    found.note(ACTION, Comparison(failure.symptom, failure.message + note))


def _wants_index(scope: Scope) -> bool:
    return any(scope.moment.graph.tensors[n].role == "index" for n in scope.moment.call.wanted)


def _has_sparse(scope: Scope) -> bool:
    return bool(scope.moment.call.storages) or storage.is_sparse(scope.answers.graph)


def _edge_dtypes(scope: Scope) -> Iterator[str]:
    for source in (s for node in scope.answers.graph.nodes for s in node.sources):
        if isinstance(source, Link):
            with suppress(ReferenceFailed):
                yield scope.answers.value(source).dtype


def _acceptance(scope: Scope, found: Assessment) -> None:
    if scope.seen.outputs is not None:
        shapes = ", ".join(str(output.shape) for output in scope.seen.outputs)
        message = f"illegal input gave a result of shape {shapes}"
        found.note(ACTION, Comparison(Symptom.ACCEPTED, message))


def _forms(scope: Scope, found: Assessment) -> None:
    forms = scope.seen.forms
    if forms is None or not require_count(len(forms), scope.answers.outputs(), found):
        return
    for port, ((shape, dtype), right) in enumerate(
        zip(forms, scope.answers.outputs(), strict=True)
    ):
        if shape is None:  # It depends on the data.
            found.observed.setdefault("dynamic_shape", []).append(port)
            shape = right.values.shape
        outcome = compare_form(shape, dtype, right, f"inferred output {port}")
        found.note(Value(Part.INFERRED, port), outcome)


def _canonical(scope: Scope) -> tuple[list[Array], list[Expected]]:
    assert scope.seen.outputs is not None
    training = scope.moment.call.training
    if scope.moment.is_fused or not isinstance(scope.moment.action, Call):
        expected = scope.answers.outputs(training)
    else:
        expected = scope.answers.outputs_after(scope.seen.outputs, training)
    return in_canonical_form(scope.answers.graph, scope.seen.outputs, expected), expected


def _outputs(scope: Scope, found: Assessment) -> None:
    if scope.seen.outputs is None:
        return
    if scope.quantized:
        int8_outputs.assess_outputs(scope, scope.seen.outputs, scope.quantized, found)
    else:
        for value, outcome in compare_outputs(scope, *_canonical(scope), found):
            found.note(value, outcome)
    if scope.seen.aliases:
        found.observed["aliases"] = scope.seen.aliases


def _written(scope: Scope, action: WriteInto, found: Assessment) -> None:
    got, expected = _canonical(scope)
    if action.shared:  # One array cannot hold two results, so there is no verdict.
        holds = [
            p for p in action.shared if not compare(got[action.shared[0]], expected[p]).symptom
        ]
        outcome = f"holds output {holds[0]}" if holds else "holds neither output"
        found.observed["shared_out"] = {"outputs": list(action.shared), "outcome": outcome}
        return
    for array, (value, comparison) in zip(
        got, compare_outputs(scope, got, expected, found), strict=False
    ):
        if comparison.symptom and action.onto:
            comparison = replace(comparison, symptom=Symptom.OVERLAP)
        elif comparison.symptom and (widen(array) == MARK).any():
            comparison = replace(comparison, symptom=Symptom.UNWRITTEN)
        found.note(value, comparison)
    draws.assess_draws(scope, found)


def _inputs(scope: Scope, found: Assessment) -> None:
    """Inputs change only where their entry declares it."""
    if not scope.seen.inputs:
        return
    data, updates = scope.answers.graph.data, scope.answers.updates(scope.moment.call.training)
    for name in (name for name in scope.seen.inputs if name in data):
        before, after = data[name], scope.seen.inputs[name]
        outcome = compare(after, Expected.exactly(before), name)
        if outcome.symptom:
            found.observed.setdefault("mutated", []).append(name)
        if name in updates:
            outcome = compare(after, updates[name], name)
        if outcome.symptom:
            symptom = Symptom.UPDATE if name in updates else Symptom.MUTATION
            outcome = replace(outcome, symptom=symptom)
        found.note(Value(Part.INPUT, name), outcome)


def _heads(scope: Scope, found: Assessment) -> None:
    """Backward only reads its head gradients. In a graph, other nodes may read them after it."""
    action = scope.moment.action
    given = action.heads if isinstance(action, Backward) else ()
    for port, (after, head) in enumerate(zip(scope.seen.heads, given, strict=False)):
        before = Expected.exactly(narrow(widen(head), after.dtype.name))
        if (outcome := compare(after, before, f"head gradient {port}")).symptom:
            found.note(Value(Part.HEAD, port), replace(outcome, symptom=Symptom.MUTATION))


def _draws(scope: Scope, found: Assessment) -> None:
    """A seed repeats its sequence of draws, and the draws within a sequence differ."""
    if scope.seen.draws:
        first, second = scope.seen.draws
        found.require(ACTION, first == second, Symptom.UNSEEDED, "the same seed gave other values")
        repeats = f"{DRAWS} calls drew the same values"
        # The laws of an entry's draws say how they vary, which may be not at all.
        varies = len(set(first)) > 1 or scope.answers.graph.nodes[-1].facts.draws
        found.require(ACTION, varies, Symptom.REPEATS, repeats)
