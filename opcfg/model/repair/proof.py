"""Holds a draft to the original model's reference: each layer alone, then the whole in each way."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from opcfg.graph.graph import Graph, Source
from opcfg.graph.program import Environment
from opcfg.graph.symbol_json import to_json
from opcfg.graph.terms import Operand, op, with_outputs
from opcfg.model.repair import runs
from opcfg.model.repair.reference import Reference
from opcfg.model.repair.runs import ALONE, PROOFS, Draft, Part, Way
from opcfg.model.study import Session
from opcfg.numerics.arrays import is_float
from opcfg.runner.worker import USUAL
from opcfg.trial.finding import Failure


@dataclass(frozen=True)
class Fault:
    """`locate` gives the first wrong layer's number and what is wrong there. It may bisect."""

    way: Way
    outcome: Failure | str
    locate: Callable[[], tuple[int, Failure | str]]

    def place(self) -> int:
        return self.locate()[0]

    def at_its_place(self) -> "Fault":
        """A later layer that raises hides an earlier one's wrong values."""
        return replace(self, outcome=self.locate()[1])

    @property
    def failure(self) -> Failure | None:
        return self.outcome if isinstance(self.outcome, Failure) else None

    def is_before(self, other: "Fault") -> bool:
        if self.way == other.way:
            return self.place() < other.place()
        return PROOFS.index(self.way) < PROOFS.index(other.way)

    def __str__(self) -> str:
        return f"{self.way.name}: {self.outcome}"


class Prover:
    """Each run has a process of its own, so that no crash or stray write touches another."""

    def __init__(
        self, session: Session, reference: Reference, setting: Environment = USUAL
    ) -> None:
        self._session, self._reference, self._setting = session, reference, setting
        self._network = session.study.network
        self._alone: dict[Part, Failure | str] = {}
        self._faults: dict[tuple[str, Way], Fault | None] = {}

    def first_fault(self, draft: Draft, ways: Sequence[Way] = PROOFS) -> Fault | None:
        return next(filter(None, (self.fault(draft, way) for way in ways)), None)

    def fault(self, draft: Draft, way: Way) -> Fault | None:
        if (key := (draft.text, way)) not in self._faults:
            self._faults[key] = (
                self._of_layers(draft) if way == ALONE else self._of_whole(draft, way)
            )
        return self._faults[key]

    def _of_layers(self, draft: Draft) -> Fault | None:
        parts = self._layers(draft.graph)
        self._run_alone([part for part in parts.values() if part not in self._alone])
        for place, part in parts.items():
            outcome = self._alone[part]
            is_excused = isinstance(outcome, Failure) and place in self._needing_neighbours
            if outcome and not is_excused:
                break
        else:
            return None
        return Fault(ALONE, outcome, lambda: (place, outcome))

    @cached_property
    def _needing_neighbours(self) -> set[int]:
        """A layer may need the others to infer a shape. If it fails among them too, that shows."""
        parts = self._layers(self._network)
        self._run_alone([part for part in parts.values() if part not in self._alone])
        return {place for place, part in parts.items() if isinstance(self._alone[part], Failure)}

    def _layers(self, graph: Graph) -> dict[int, Part]:
        """By their places. What a rewrite has added is part of the layer that takes it."""
        names = {edge: f"opcfg_input{n}" for n, edge in enumerate(self._reference.due)}
        parts = {}
        for place, layer in enumerate(self._network.nodes):
            edges = self._network.results_of([layer.name])
            if edges and layer.name not in self._reference.unchecked:
                cut = {edge: name for edge, name in names.items() if edge not in edges}
                parts[place] = Part.of(graph, edges, cut)
        return parts

    def _run_alone(self, parts: Sequence[Part]) -> None:
        if not parts:
            return
        found = self._session.attempt(runs.wrong_alone, self._setting, self._reference, parts)
        if not isinstance(found, Failure):
            self._alone.update(zip(parts, found, strict=True))
        elif len(parts) == 1:
            self._alone[parts[0]] = found
        else:
            self._run_alone(parts[: len(parts) // 2])
            self._run_alone(parts[len(parts) // 2 :])

    def _of_whole(self, draft: Draft, way: Way) -> Fault | None:
        reference, start, count = self._reference, 0, len(self._network.nodes)
        while outcome := self._wrong(draft, way, reference, count - 1):
            locate = cache(partial(self._bisect, draft, way, reference, start, outcome))
            fault = Fault(way, outcome, locate)
            if fault.failure or start == count:
                return fault
            place = fault.place()
            parts = self._up_to(draft, place - 1), self._up_to(draft, place)
            later = self._session.attempt(
                runs.past_rounding, self._setting, reference, parts, way, place
            )
            if not isinstance(later, Reference):
                return fault
            reference, start = later, place + 1
        return None

    def _bisect(
        self, draft: Draft, way: Way, reference: Reference, start: int, whole: Failure | str
    ) -> tuple[int, Failure | str]:
        """The layer with which the model's beginning turns wrong."""
        last = len(self._network.nodes) - 1
        wrong = cache(partial(self._wrong, draft, way, reference))
        place = bisect_left(range(last), True, min(start, last), key=lambda n: bool(wrong(n)))
        return place, whole if place == last else wrong(place)

    def _wrong(self, draft: Draft, way: Way, reference: Reference, place: int) -> Failure | str:
        part = self._up_to(draft, place)
        if not part.edges:
            return ""
        outcome: Failure | str
        outcome = self._session.attempt(runs.wrong_inside, self._setting, reference, part, way)
        return outcome

    def _up_to(self, draft: Draft, place: int) -> Part:
        network = self._network
        if place == len(network.nodes) - 1:
            return Part(draft.text, network.outputs)
        members = {layer.name for layer in network.nodes[: place + 1]}
        inner = replace(network, outputs=()).results_of(members)
        outputs = [e for e in network.outputs if not isinstance(e, str) and e.node in members]
        tapped = with_outputs(draft.graph, [*outputs, *map(self._taken, inner)])
        return Part(to_json(tapped.cut(tapped.outputs)), (*outputs, *inner))

    def _taken(self, edge: Source) -> Operand:
        """The passes treat an output otherwise than a value that a later layer takes."""
        is_copied = is_float(self._reference.due[edge].dtype)
        return op("_mul_scalar", edge, scalar="1") if is_copied else edge
