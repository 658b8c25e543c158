"""Looks for the fewest edits under which a model is proved right."""

from collections.abc import Iterator, Sequence

from opcfg.defects.cures import Rewrite
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.model.repair.edits import Edit, edited, suspects
from opcfg.model.repair.general import COPY, FENCE, GENERAL
from opcfg.model.repair.proof import Fault, Prover
from opcfg.model.repair.reference import Reference
from opcfg.model.repair.runs import Draft
from opcfg.model.study import Session
from opcfg.runner.verdicts import Judge

Edits = tuple[Edit, ...]
_STEPS_BACK = 2
"""A layer may be wrong for the memory or layout that earlier ones left it."""


class Search:
    def __init__(self, session: Session, reference: Reference, original: Draft) -> None:
        self.prover = Prover(session, reference)
        self._session, self._reference, self._network = session, reference, session.study.network
        self._drafts: dict[Edits, Draft | None] = {(): original}
        self._text, self._judge = original.text, Judge(REGISTER)

    def draft(self, edits: Edits) -> Draft | None:
        if edits not in self._drafts:
            made = self._session.attempt(edited, self._reference, self._text, edits)
            self._drafts[edits] = made if isinstance(made, Draft) else None
        return self._drafts[edits]

    def fault(self, edits: Edits) -> Fault | None:
        draft = self.draft(edits)
        assert draft
        return self.prover.first_fault(draft)

    def run(self) -> Edits | Fault:
        """The edits, or the fault that none gets past. Each step moves the first fault on."""
        edits: Edits = ()
        while fault := self.fault(edits):
            tries = ((*edits, *more) for more in self._candidates(edits, fault) if more)
            better = next((one for one in tries if self._gets_past(one, fault)), None)
            if better is None:
                return fault
            edits = better
        # To take one edit back may make another needless.
        while (fewer := self._without_needless(edits, edits)) != edits:
            edits = fewer
        return edits

    def defects(self, fault: Fault, any_end: bool = False) -> list[Edit]:
        """Those that would cause such a fault, and whose scripts show them on this machine."""
        found = self._session.ask(suspects, self._reference, fault.way, fault.failure, any_end)
        return [
            e for e in found if self._judge.is_present(self._session.worker, BY_NAME[e.rewrite])
        ]

    def layer_of(self, fault: Fault) -> str:
        return self._network.nodes[fault.place()].name

    def _near(self, layer: str) -> list[str]:
        """The layer, and then those that feed it, nearest first."""
        network, names = self._network, [layer]
        for _ in range(_STEPS_BACK):
            sources = [source for name in names for source in network.by_name[name].sources]
            names += [node.name for node in map(network.producer, sources) if node]
        return list(dict.fromkeys(names))

    def _gets_past(self, edits: Edits, fault: Fault) -> bool:
        if not self.draft(edits):
            return False
        left = self.fault(edits)
        return left is None or fault.is_before(left)

    def _candidates(self, made: Edits, fault: Fault) -> Iterator[Edits]:
        """Groups of edits. It does no harm to try too many, since the needless are taken back."""
        cures = self._cures(made, self.defects(fault))
        yield cures
        first = self._cures(made, self.defects(fault.at_its_place()))
        yield first
        yield from ((cure,) for cure in dict.fromkeys([*first, *cures]))
        layers = self._usable(self._near(self.layer_of(fault)))
        for rewrite in GENERAL:
            yield from ((Edit(layer, rewrite),) for layer in layers)
        yield self._cures(made, self.defects(fault, any_end=True))  # One may hide behind another.
        # To cut a model short can hide a fault, and then bisection names the wrong layer.
        for rewrite in (FENCE, COPY):
            yield tuple(Edit(layer, rewrite) for layer in self._usable([*self._network.by_name]))

    def _cures(self, made: Edits, suspected: Sequence[Edit]) -> Edits:
        rewrites = (e for e in suspected if isinstance(e.cure, Rewrite) and e not in made)
        return tuple(edit for edit in rewrites if self.draft((*made, edit)))

    def _usable(self, layers: Sequence[str]) -> list[str]:
        """Nothing would prove a change to a layer that has no reference."""
        return [layer for layer in layers if layer not in self._reference.unchecked]

    def _without_needless(self, edits: Edits, among: Edits) -> Edits:
        """Takes back all of `among` if it can, or else what it can of each half."""
        rest = tuple(edit for edit in edits if edit not in among)
        if self.draft(rest) and not self.fault(rest):
            return rest
        if len(among) > 1:
            half = len(among) // 2
            for part in (among[half:], among[:half]):  # The register's cures come first, and stay.
                edits = self._without_needless(edits, part)
        return edits
