"""Holds results against those of an earlier run: what broke, what was fixed, what is as it was."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.defects.register import BY_NAME
from opcfg.numerics.symptoms import Symptom
from opcfg.report.report import Report
from opcfg.spec.errors import OpcfgError
from opcfg.trial.finding import Finding

ENDINGS = (Symptom.EXCEPTION, Symptom.CRASH, Symptom.HANG)
"""These hide whatever else is wrong."""
# By these factors a finding's wrong elements and its error must grow to count as worse.
_ON_SAME_DATA, _ON_OTHER_DATA = (2, 2), (10, 100)
_FEW_ELEMENTS = 2
"""So many may cross their bound by the order of a sum alone."""


def load_baseline(source: Report | str | PathLike[str]) -> Report:
    """A part of a run would not show what has come back, or what is no longer checked."""
    report = source if isinstance(source, Report) else Report.load(source)
    if report.gap or not report.results:
        name = "the baseline" if source is report else source
        problem = report.gap or "it has no results"
        raise OpcfgError(f"{name}: a baseline is a finished run, but {problem}")
    return report


class Baseline:
    """`environment` and `known` are those of the later run."""

    def __init__(self, before: Report, environment: Mapping[str, Any], known: bool = True) -> None:
        self._before, self._environment, self._known = before, environment, known
        self._results = before._by_key()
        self._defects = {name for result in before.results for name in _registered(result)}

    def applied(self, report: Report) -> Report:
        keys = {(result.id, result.check) for result in report.results}
        notes = list(differences(self._before.environment, self._environment))
        if not report.interrupted and report.selection.get("shard", [1, 1])[1] == 1:
            left = len(self._results.keys() - keys)
            notes += [f"{left:,} of the baseline's results were not run again."] * bool(left)
        if keys and keys.isdisjoint(self._results):
            notes.append("The baseline has none of these checks, so nothing was compared with it.")
        results = tuple(map(self.judged, report.results))
        fixed = (r for r in results if r.observed.get("since_baseline") == "fixed")
        were = {name for r in fixed for name in _registered(self._results[r.id, r.check])}
        were -= {name for result in results for name in result.defects}
        were -= set(report.selection.get("expect_fixed", ()))
        if were and self._known and self._has_same("seed"):
            options = " ".join(f"--expect-fixed {name}" for name in sorted(were))
            notes.append(f"`{options}` guards {'those fixes' if len(were) > 1 else 'that fix'}.")
        return replace(report, results=results, notes=(*report.notes, *notes))

    def judged(self, new: Result) -> Result:
        """Statuses stay as they are, so that the report can be the next baseline."""
        if "not_fixed" in new.observed or "mistake" in new.observed:
            return new
        if why := self.regression(new):
            change = "broke"
        elif why := self.improvement(new):
            change = "fixed"
        elif new.status.is_unexpected:
            change = "same"
        else:
            return new
        return replace(new, observed={**new.observed, "since_baseline": change, "why": why})

    def regression(self, new: Result) -> str:
        """What is worse than it was, or ""."""
        old = self._old(new)
        if old is None or old.status is Status.UNSUPPORTED:
            return f"not checked before: {new.message}" * new.status.is_unexpected
        if new.status is Status.UNSUPPORTED:
            is_by_cpu = new.dtype == "bfloat16" and not self._has_same("isa")
            return f"it was checked before, and no longer is: {new.message}" * (not is_by_cpu)
        if new.status.is_unexpected and not new.findings:
            return new.message or str(new.status) if new.status is not old.status else ""
        return next(filter(None, (self._news(f, old, new) for f in new.findings)), "")

    def improvement(self, new: Result) -> str:
        """What was wrong and no longer is, or ""."""
        old = self._old(new)
        if old is None or new.status is Status.UNSUPPORTED:
            return ""
        gone = _gone(old, new)
        if gone:
            names = ", ".join(dict.fromkeys(name for finding in gone for name in finding.defects))
            return ": ".join(filter(None, [names, str(gone[0]) or str(gone[0].symptom)]))
        is_mended = new.status is Status.PASSED and old.status is not Status.PASSED
        return (old.message or str(old.status)) * (
            is_mended and old.status is not Status.UNSUPPORTED
        )

    def _news(self, finding: Finding, old: Result, new: Result) -> str:
        alike = [earlier for earlier in old.findings if _are_alike(earlier, finding)]
        # A random graph keeps its arguments only when it fails.
        is_same_data = self._has_same("seed") and (old.args == new.args or not old.args)
        if finding.defects:
            # The register excuses a defect that has come back, and the baseline must not. A fix
            # may uncover another defect, though, and on other data one may show in other cases.
            seen = _registered(old) if is_same_data else self._defects
            back = [name for name in _registered(finding) if name not in seen]
            gone = [
                f for f in _gone(old, new) if f.symptom in ENDINGS or finding.symptom not in ENDINGS
            ]
            is_back = back and not alike and not gone
            return f"{', '.join(back)} did not show here before: {finding}" if is_back else ""
        if not alike:
            return f"new: {finding}"
        if self._known and all(map(_registered, alike)):
            return f"{', '.join(alike[0].defects)} no longer explains it: {finding}"
        growth = _growth(alike, finding, _ON_SAME_DATA if is_same_data else _ON_OTHER_DATA)
        return growth and f"{growth}: {finding}"

    def _old(self, new: Result) -> Result | None:
        """Under another seed, a random graph's id names another graph."""
        is_other = "graph_kind" in new.observed and not self._has_same("seed")
        return None if is_other else self._results.get((new.id, new.check))

    def _has_same(self, name: str) -> bool:
        return bool(self._before.environment.get(name) == self._environment.get(name))


def _registered(explained: Result | Finding) -> list[str]:
    return [BY_NAME[name].name for name in explained.defects if name in BY_NAME]


def _are_alike(one: Finding, other: Finding) -> bool:
    """The earliest reports have no fingerprints."""
    if one.fingerprint and other.fingerprint:
        return (one.symptom, one.fingerprint) == (other.symptom, other.fingerprint)
    return (one.symptom, one.stage) == (other.symptom, other.stage)


def _gone(old: Result, new: Result) -> list[Finding]:
    return [f for f in old.findings if not any(_are_alike(f, other) for other in new.findings)]


def _growth(alike: Sequence[Finding], finding: Finding, factors: tuple[int, int]) -> str:
    extents, now = [earlier.extent for earlier in alike if earlier.extent], finding.extent
    if not (extents and now):
        return ""
    elements, error = max(e.elements for e in extents), max(e.error for e in extents)
    if now.elements >= factors[0] * elements and now.elements > elements + _FEW_ELEMENTS:
        return f"worse, from {elements:,} to {now.elements:,} wrong elements"
    if now.error > factors[1] * error:
        return f"worse, from an error of {error:.2g} to {now.error:.2g} of the largest value"
    return ""


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    """In what two runs' environments differ, as far as both have recorded it."""
    for name in ("mxnet", "checksum", "isa", "seed", "threads", "engine", "opcfg"):
        if name in before and name in after and before[name] != after[name]:
            yield f"Before, {_TITLES.get(name, name)} was {before[name]}; now it is {after[name]}."
    if "features" in before and "features" in after:
        old, new = set(before["features"]), set(after["features"])
        for verb, names in (("lost", old - new), ("gained", new - old)):
            if names:
                yield f"The build has {verb} {', '.join(sorted(names))}."
    if "settings" in before and "settings" in after:
        for name in sorted({*before["settings"], *after["settings"]}):
            was, now = (side["settings"].get(name, "unset") for side in (before, after))
            if was != now:
                yield f"Before, {name} was {was}; now it is {now}."


_TITLES = {
    "mxnet": "MXNet",
    "checksum": "the library's checksum",
    "isa": "the ISA",
    "seed": "the seed",
}
