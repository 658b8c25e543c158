"""Turns a defect's effects into what the assessment of an action then expects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.defects.effects import (
    Buffer,
    Computes,
    ComputesGradient,
    Effect,
    Formula,
    GradientEffect,
    GradientOnlyAt,
    GradientWithin,
    OnlyAt,
    Rewires,
    Within,
)
from opcfg.defects.scene import Scene
from opcfg.graph.graph import UNDRAWN, Graph, Node
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.numerics.reference import Whole, as_list, outputs_of, undefined_where
from opcfg.numerics.second_order import head_name
from opcfg.spec.args import DROP, Link
from opcfg.trial.finding import Part, Value
from opcfg.trial.scope import Leeway, Scope

Acting = Sequence[tuple[Effect, Scene]]
"""Effects, each with the node that it acts on."""


def amended(scope: Scope, acting: Acting) -> Scope:
    graph = scope.answers.graph
    for effect, scene in acting:
        if isinstance(effect, Computes):
            graph = _computing(graph, effect, scene)
        elif isinstance(effect, Rewires):
            graph = scene.ask(effect.formula, graph=graph, node=graph.by_name[scene.node.name])
    answers = scope.answers if graph is scope.answers.graph else Answers(graph)

    def leeway(value: Value, got: Array, expected: Array | None) -> Leeway:
        total = Leeway()
        for effect, scene in acting:
            # An output's error follows the wiring and the inputs that the other defects leave.
            scene = replace(scene, answers=answers) if value.part is Part.OUTPUT else scene
            if reaches(effect, scene, value):
                total = _widened(total, effect, scene, _names(scene, value, got, expected))
        return total

    return replace(scope, answers=answers, leeway=leeway)


def reaches(effect: Effect, scene: Scene, value: Value) -> bool:
    """Whether the effect is a statement about this very array."""
    node, graph = scene.node, scene.graph
    if isinstance(effect, Within | OnlyAt):
        output = graph.output(int(value.name)) if value.part is Part.OUTPUT else None
        return isinstance(output, Link) and output.node == node.name
    if not (isinstance(effect, GradientEffect) and value.part is Part.GRADIENT):
        return False
    if value.name == head_name(0):
        return "head" in effect.of.split()
    arguments = effect.of.split() or node.inputs
    inputs = {name: node.inputs[name] for name in arguments if name in node.inputs}
    # Only the last node gets the head gradient itself.
    has_head = not isinstance(effect, ComputesGradient) or node is graph.nodes[-1]
    return has_head and value.name in replace(node, inputs=inputs).sources


def _names(scene: Scene, value: Value, got: Array, expected: Array | None) -> dict[str, Any]:
    """What a formula may take about the array that it is asked for."""
    if value.part is Part.OUTPUT:
        link = scene.graph.output(int(value.name))
        assert isinstance(link, Link)
        return {"got": widen(got), "expected": expected, "port": link.port}
    if value.name == head_name(0):
        return {"got": widen(got), "argument": "head", "member": 0}
    for argument, sources in scene.node.inputs.items():
        listed = sources if isinstance(sources, tuple) else (sources,)
        if value.name in listed:
            return {"got": widen(got), "argument": argument, "member": listed.index(value.name)}
    raise AssertionError(f"{value} is no input of {scene.node.name}")


def _widened(total: Leeway, effect: Effect, scene: Scene, names: Mapping[str, Any]) -> Leeway:
    def told(stated: Any) -> Any:
        return scene.ask(stated, **names) if callable(stated) else stated

    match effect:
        case Within(error) | GradientWithin(error):
            return replace(total, slack=total.slack + np.nan_to_num(told(error), posinf=0))
        case OnlyAt(where) | GradientOnlyAt(where):
            return replace(total, slack=total.slack + np.where(told(where), np.inf, 0))
        case ComputesGradient(formula):
            return replace(total, gradient=np.asarray(told(formula), float))
        case Buffer():
            held: Any = total.held if effect.held is None else told(effect.held)
            new = told(effect.new)
            if effect.held is not None and scene.moment.repeats_backward:
                held, new = held * held, new * (1 + held)  # It acts on what the first pass left.
            return replace(total, held=held, new=total.new * new)
    return total


def _computing(graph: Graph, effect: Computes, scene: Scene) -> Graph:
    given = scene.ask(effect.given) if callable(effect.given) else effect.given or {}
    graph, node = _as_if_given(graph, graph.by_name[scene.node.name], given)
    facts, changes = node.facts, dict[str, Any]()
    if effect.output:
        changes["reference"] = _in_place_of(facts.reference, effect.output, node, scene)
    if effect.objective:
        right = facts.objective or facts.reference
        headed = replace(node, attrs={**node.attrs, **scene.heads}) if facts.objective else node
        changes["objective"] = _in_place_of(right, effect.objective, headed, scene)
    if effect.updates:
        updates = {
            name: _in_place_of(facts.updates.get(name), formula, node, scene)
            for name, formula in effect.updates.items()
            if name in node.inputs
        }
        changes["updates"] = {**facts.updates, **updates}
    if effect.dtype:
        changes["returns"] = effect.dtype if callable(effect.dtype) else lambda: effect.dtype
    if effect.accuracy:
        changes["accuracy"] = effect.accuracy
    return graph.with_node(replace(node, facts=replace(facts, **changes)))


def _as_if_given(graph: Graph, node: Node, given: Mapping[str, Any]) -> tuple[Graph, Node]:
    """An input with other values becomes a new variable, since others may use the old one."""
    tensors, data, inputs = dict(graph.tensors), dict(graph.data), dict(node.inputs)
    for name in given.keys() & inputs.keys():
        source, variable = inputs[name], f"{node.name}_{name}_given"
        is_variable = isinstance(source, str)
        dtype = data[str(source)].dtype.name if is_variable else "float32"
        if is_variable and len(graph.users(str(source))) == 1:
            variable = str(source)
        tensors[variable] = tensors[str(source)] if is_variable else UNDRAWN
        data[variable], inputs[name] = narrow(given[name], dtype), variable
    attrs = {k: v for k, v in {**node.attrs, **given}.items() if k not in inputs and v is not DROP}
    return replace(graph, tensors=tensors, data=data), replace(node, attrs=attrs, inputs=inputs)


def _in_place_of(original: Formula | None, formula: Formula, node: Node, scene: Scene) -> Whole:
    """The formula as a reference. What the original leaves undefined stays undefined."""

    def compute(inputs: dict[str, Any], training: bool) -> Any:
        masks: list[Any] = []

        def right(**changes: Any) -> Any:
            result = outputs_of(node, original, inputs, training, changes)
            masks[:] = map(np.ma.getmask, as_list(result))
            return result

        result = scene.ask(formula, **{**node.attrs, **inputs}, training=training, right=right)
        made = as_list(result)
        outputs: list[Any] = [
            undefined_where(mask, output)
            if np.any(mask) and np.shape(output) == mask.shape
            else output
            for output, mask in zip(made, [*masks, *[np.ma.nomask] * len(made)], strict=False)
        ]
        # Another defect's formula may take this for `right`, so it keeps the reference's form.
        return tuple(outputs) if isinstance(result, tuple | list) else outputs[0]

    return Whole(compute)
