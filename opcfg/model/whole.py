"""Holds the whole model, unfused and fused, to what its layers give one at a time.

Layers that are each right can still go wrong together, since they share memory and layouts.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opcfg.backend import subgraphs
from opcfg.backend.exported import load_symbol
from opcfg.backend.model import Model
from opcfg.checks.ways import Way
from opcfg.graph.graph import Node
from opcfg.graph.symbol_json import graph_of, to_json
from opcfg.model.activations import FUSION, Activations, Tensors, activations, kept
from opcfg.model.network import has_open_shape
from opcfg.model.study import Session, Study
from opcfg.model.verdicts import Outcome, to_half_its_digits, worst
from opcfg.model.window import Window, window
from opcfg.numerics.arrays import Array
from opcfg.numerics.compare import compare
from opcfg.trial.finding import Failure, wording

WAYS = {
    "forward": (Way(), Way("static_shape")),
    "fusion": (Way(fused=True), Way("static_shape", fused=True)),
}


@dataclass(frozen=True)
class Fault:
    """Run in this `way`, the `layers` go wrong together, and that shows at the last of them."""

    way: Way
    layers: Sequence[Node]
    tensors: Tensors
    outcome: Outcome


class Whole:
    """`may_be_random`: some layer is not known to give the same result each time."""

    def __init__(self, session: Session, found: Activations, may_be_random: bool) -> None:
        self._session, self._found, self._may_be_random = session, found, may_be_random
        self._tensors, network = found.tensors, session.study.network
        order = session.ask(_in_order_of_visit)
        self._layers = [network.by_name[name] for name in order if name in network.by_name]

    def examine(self, check: str) -> tuple[Outcome, Fault | None]:
        outcomes = []
        for way in WAYS[check]:
            outcome, fault = self._examine(way)
            if fault:
                return outcome, fault
            outcomes.append(outcome)
        return outcomes[0], None

    def _examine(self, way: Way) -> tuple[Outcome, Fault | None]:
        self._tensors, anchored = self._found.tensors, 0
        while wanted := _essence(outcome := self._outcome(way, self._layers)):
            stop = self._shortest_beginning(way, wanted)
            if isinstance(outcome, Failure) or stop <= anchored or not self._anchor(way, stop - 1):
                layers = self._shortest_end(way, wanted, self._layers[:stop])
                return outcome, Fault(way, layers, self._tensors, self._outcome(way, layers))
            anchored = stop
        return outcome, None

    def _shortest_beginning(self, way: Way, wanted: str) -> int:
        def is_wrong(count: int) -> bool:
            return _essence(self._outcome(way, self._layers[:count])) == wanted

        return 1 + bisect_left(range(1, len(self._layers)), True, key=is_wrong)

    def _shortest_end(self, way: Way, wanted: str, layers: Sequence[Node]) -> Sequence[Node]:
        def is_wrong(count: int) -> bool:
            return _essence(self._outcome(way, layers[-count:])) == wanted

        return layers[-1 - bisect_left(range(1, len(layers)), True, key=is_wrong) :]

    def _anchor(self, way: Way, count: int) -> bool:
        """Takes the first layers' results from inside the model, and says if any is another.

        They are right, but a sort or a threshold after them turns a last digit into any error.
        """
        part = self._window(self._layers[:count])
        real = self._session.attempt(_changed, part, self._tensors, way) if part.outputs else {}
        if isinstance(real, Failure) or not real:
            return False
        later = activations(self._session, self._layers[count:], {**self._tensors, **real})
        self._tensors = later.tensors
        return True

    def _window(self, layers: Sequence[Node]) -> Window:
        if len(layers) < len(self._layers):  # Its users may be left out, so it becomes a variable.
            layers = [layer for layer in layers if not has_open_shape(layer)]
        return window(self._session.study.network, layers, self._tensors)

    def _outcome(self, way: Way, layers: Sequence[Node]) -> Outcome:
        part = self._window(layers)
        if not (part.outputs and all(edge in self._tensors for edge in part.inputs.values())):
            return "an earlier layer gave it no input"
        outcome: Outcome = self._session.attempt(
            _compare, part, self._tensors, way, self._may_be_random
        )
        if self._found.spoiled and not isinstance(outcome, Failure):
            return "it runs, but a parameter makes NaN, so its outputs are not compared"
        return outcome


def _essence(outcome: Outcome) -> str:
    """What stays as layers come and go. It is empty if nothing is wrong."""
    if isinstance(outcome, Failure):
        return f"{outcome.symptom} {wording(outcome.error)}"
    return "" if isinstance(outcome, str) or not outcome.symptom else "wrong"


def _in_order_of_visit(study: Study) -> list[str]:
    return list(graph_of(load_symbol(to_json(study.network))).by_name)


def _run(study: Study, part: Window, tensors: Tensors, way: Way) -> list[Array]:
    given, symbol = part.data(study, tensors), load_symbol(to_json(part.graph))
    if way.fused:
        symbol = subgraphs.fuse(symbol, FUSION, given)
    static = dict.fromkeys(["active", "static_alloc", "static_shape"] * (way.mode != "block"), True)
    outputs = Model(symbol, study.network.needs_numpy_shapes, hybridize=static).run(given)
    return [part.signed(edge, y) for edge, y in zip(part.outputs, outputs, strict=True)]


def _changed(study: Study, part: Window, tensors: Tensors, way: Way) -> Tensors:
    return {
        edge: kept(study, values)
        for edge, values in zip(part.outputs, _run(study, part, tensors, way), strict=True)
        if edge in tensors and not np.array_equal(values, study.load(tensors[edge].file))
    }


def _compare(
    study: Study, part: Window, tensors: Tensors, way: Way, may_be_random: bool
) -> Outcome:
    outputs = _run(study, part, tensors, way)
    if not all(edge in tensors for edge in part.outputs):
        return "a layer gave no result to compare its outputs with"
    outcome = worst(
        [
            compare(y, to_half_its_digits(study.load(tensors[edge].file)), str(edge))
            for edge, y in zip(part.outputs, outputs, strict=True)
        ]
    )
    if outcome.symptom and may_be_random:
        runs = (_run(study, part, tensors, Way()) for _ in range(2))
        if len({b"".join(y.tobytes() for y in run) for run in runs}) > 1:
            return "the model is random, so two runs cannot be compared"
    return replace(outcome, evidence=None)
