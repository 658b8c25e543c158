"""Judges a random operator: its results by what it drew, and its draws by their distribution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.graph.graph import Node
from opcfg.graph.program import Backward, Moment
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.compare import compare
from opcfg.numerics.expected import Expected
from opcfg.numerics.reference import invoke
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.execute import Observation
from opcfg.trial.finding import Part, Value
from opcfg.trial.scope import Assessment, Scope


def given_draw(answers: Answers, moment: Moment, seen: Sequence[Observation]) -> Answers:
    """The answers for what the action drew, or for a backward pass what its call drew."""
    if not answers.graph.nodes[-1].facts.draws:
        return answers
    due = seen if isinstance(moment.action, Backward) else seen[-1:]
    outputs = next((each.outputs for each in reversed(due) if each.outputs), None)
    draw = _recovered(answers, moment, outputs) if outputs else None
    if draw is None:
        return answers
    node = answers.graph.nodes[-1]
    graph = answers.graph.with_node(replace(node, attrs={**node.attrs, "draw": draw}))
    return answers.kept((given_draw, draw.tobytes()), lambda: Answers(graph))


def assess_draws(scope: Scope, found: Assessment) -> None:
    """One call gives a short sample with a wide band, which still holds the support."""
    node, seen = scope.answers.graph.nodes[-1], scope.seen
    if not (node.facts.draws and seen.outputs):
        return
    calls = [*seen.samples, seen.outputs]
    draws = [_recovered(scope.answers, scope.moment, outputs) for outputs in calls]
    if any(draw is None for draw in draws):
        return
    laws = _ask(scope.answers, scope.moment, node.facts.draws.laws, draws=np.array(draws))
    for name, (sample, low, high) in laws.items():
        middle, radius = (low + high) / 2, (high - low) / 2
        label = f"{name}, in {sample.size} sorted draws"
        outcome = compare(np.sort(1.0 * sample.ravel()), Expected(middle, "float64", radius), label)
        symptom = Symptom.DISTRIBUTION if outcome.symptom else None
        found.note(Value(Part.DRAW, name), replace(outcome, symptom=symptom, ratio=None))


def _recovered(answers: Answers, moment: Moment, outputs: Sequence[Array]) -> Array | None:
    draws = answers.graph.nodes[-1].facts.draws
    assert draws
    shapes = [right.values.shape for right in answers.outputs(moment.call.training)]
    if shapes != [output.shape for output in outputs]:
        return None
    draw = _ask(answers, moment, draws.recover, outputs=list(map(widen, outputs)))
    return None if draw is None else np.asarray(draw)


def _ask(answers: Answers, moment: Moment, function: Any, **given: Any) -> Any:
    node: Node = answers.graph.nodes[-1]
    inputs = node.bind(lambda source: answers.value(source, moment.call.training).values)
    with np.errstate(all="ignore"):
        return invoke(node, function, inputs | given, moment.call.training)
