"""Tests the excuses for one job's findings: their defects must be present, and their cures work."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opcfg.checks.audit import Plant
from opcfg.checks.result import Result
from opcfg.defects.effects import Corrupts
from opcfg.defects.explain import Excuse, Remedy
from opcfg.runner.attempt import Attempt, Hearing
from opcfg.runner.survival import hear
from opcfg.runner.worker import Worker
from opcfg.trial.finding import Finding
from opcfg.trial.progress import Place

Names = tuple[str, ...]
Remedies = tuple[Remedy, ...]


class Inquiry:
    """A fault that the audit planted stays planted under a cure.

    suspects: the actions that damage memory, as they still do under another defect's cure.
    """

    def __init__(
        self,
        are_present: Callable[[Names], bool],
        worker: Worker,
        attempt: Attempt,
        suspects: Sequence[Place] = (),
        plant: Plant | None = None,
    ) -> None:
        self._are_present, self._worker, self._plant = are_present, worker, plant
        self._attempt = replace(attempt, plants=(plant,) if plant else ())
        self._suspects = suspects
        self._cured: dict[Remedies, Hearing] = {}

    def result(self, hearing: Hearing, remedies: Remedies = ()) -> Result:
        findings = tuple(
            replace(finding, defects=self._explanation(finding, excuses, remedies))
            for finding, excuses in hearing.findings
        )
        return hearing.result.with_findings(findings)

    def _explanation(
        self, finding: Finding, excuses: Sequence[Excuse], remedies: Remedies
    ) -> Names:
        """A cure that passes only with another's is not to blame if the other's does alone."""
        blamed: Names = ()
        for excuse in excuses:
            is_open = not blamed or set(excuse.defects) < set(blamed)
            if not (is_open and self._are_present(excuse.defects)):
                continue
            others = self.passes(finding, (*remedies, excuse.remedy)) if excuse.remedy else ()
            if others is not None and (not blamed or {*excuse.defects, *others} < set(blamed)):
                blamed = (*excuse.defects, *others)
        return blamed

    def passes(self, finding: Finding, remedies: Remedies) -> Names | None:
        """The other defects that the cured action needs in order to pass, or None if it fails."""
        hearing, place = self._heard(remedies), finding.place
        own = [(f, excuses) for f, excuses in hearing.findings if f.place[0] == place[0]]
        if place not in hearing.done:
            # It proves nothing that another defect ends the program. Only a further cure can.
            ending = [excuses for f, excuses in own if f.place <= place][-1:]
            cures = [excuse for excuses in ending for excuse in excuses if excuse.remedy]
            return self._explanation(finding, cures, remedies) or None
        # What came after a failure may have been judged in no run but this.
        due = [(f, e) for f, e in own if f.place == place or (finding.error and f.place > place)]
        found = [self._explanation(other, excuses, remedies) for other, excuses in due]
        return tuple(name for names in found for name in names) if all(found) else None

    def _heard(self, remedies: Remedies) -> Hearing:
        if remedies not in self._cured:
            names = {remedy.defect for remedy in remedies}
            effects = (e for d in self._attempt.defects if d.name in names for e in d.effects)
            suspects = () if any(isinstance(e, Corrupts) for e in effects) else self._suspects
            hearing = hear(self._worker, replace(self._attempt, remedies=remedies), None, suspects)
            self._cured[remedies] = (
                hearing.planted.get(self._plant, hearing) if self._plant else hearing
            )
        return self._cured[remedies]
