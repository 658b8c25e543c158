"""Several reports together: what changed between two, and shards as one."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.report.baseline import Baseline, differences
from opcfg.report.report import Report
from opcfg.report.terminal import build_text
from opcfg.spec.errors import OpcfgError

_KINDS = ("broke", "fixed", "drifted", "removed", "added")
_SHOWN = 20
_BADNESS = {Status.PASSED: 0, Status.KNOWN: 1}
_ONE_RUN = ("mxnet", "checksum", "seed", "threads", "engine")
Changes = dict[str, list[dict[str, Any]]]


def _kinds(baseline: Baseline, old: Result | None, new: Result | None) -> Iterator[tuple[str, str]]:
    """Each with its message. A result that is new and fails is both `added` and `broke`."""
    if new is None:
        yield "removed", ""
        return
    if why := baseline.regression(new):
        yield "broke", why
    if old is None:
        yield "added", new.message
    elif not why and (kind := _kind(old, new, bool(baseline.improvement(new)))):
        yield kind, new.message


def _kind(old: Result, new: Result, has_improved: bool) -> str | None:
    before, after = _BADNESS.get(old.status, 2), _BADNESS.get(new.status, 2)
    if before != after and Status.UNSUPPORTED not in (old.status, new.status):
        return "broke" if after > before else "fixed"
    if has_improved:
        return "fixed"
    least, most = sorted([old.error_ratio or 0, new.error_ratio or 0])
    # Below a quarter of the allowed error, the ratio is mostly the luck of rounding.
    has_moved = most > max(4 * least, 0.25) or old.kernel != new.kernel
    return "drifted" if old.status != new.status or (has_moved and before == 0) else None


def changes(before: Report, after: Report) -> Changes:
    old, new = before._by_key(), after._by_key()
    baseline = Baseline(before, after.environment, after.selection.get("known", True))
    found: Changes = {kind: [] for kind in _KINDS}
    for key in old | new:
        for kind, message in _kinds(baseline, old.get(key), new.get(key)):
            states = {"before": _state(old.get(key)), "after": _state(new.get(key))}
            found[kind].append({"id": key[0], "check": key[1], **states, "message": message})
    return found


def is_worse(after: Report, found: Changes) -> bool:
    """A result that is missing may have broken."""
    return bool(found["broke"] or found["removed"] or after.gap)


def _state(result: Result | None) -> dict[str, Any] | None:
    told = ("status", "error_ratio", "kernel")
    return {name: getattr(result, name) for name in told} if result else None


def _state_text(state: dict[str, Any] | None) -> str:
    if state and state["status"] is Status.PASSED and state["error_ratio"] is not None:
        return f"passed at {state['error_ratio']:.2g} of the bound ({state['kernel']})"
    return str(state["status"]) if state else "not run"


def diff_lines(before: Report, after: Report, found: Changes) -> Iterator[str]:
    for title, report in (("before:", before), ("after: ", after)):
        yield f"{title} {build_text(report.environment)}" + f"; {report.gap}" * bool(report.gap)
    yield from differences(before.environment, after.environment)
    for kind in _KINDS[:4]:
        for change in found[kind][:_SHOWN]:
            states = " -> ".join(_state_text(change[side]) for side in ("before", "after"))
            yield f"{kind.upper()} {change['id']} ({change['check']}): {states}"
            if kind == "broke":
                yield f"  {change['message']}"
        if len(found[kind]) > _SHOWN:
            yield f"... and {len(found[kind]) - _SHOWN:,} more; --json FILE keeps them all."
    yield ", ".join(f"{len(found[kind]):,} {kind}" for kind in _KINDS)


def merged(reports: Mapping[Path, Report]) -> Report:
    (first_path, first), *_ = reports.items()
    results: dict[tuple[str, str], Result] = {}
    for path, report in reports.items():
        for name in (n for n in _ONE_RUN if n in report.environment and n in first.environment):
            if report.environment[name] != first.environment[name]:
                raise OpcfgError(f"{path} and {first_path} differ in {name}, so are not one run")
        for case, check in sorted(results.keys() & report._by_key().keys())[:1]:
            raise OpcfgError(f"{path}: {case} ({check}) is also in an earlier report")
        results |= report._by_key()
    _require_all_shards(reports)
    parts = list(reports.values())
    isas = dict.fromkeys(str(part.environment.get("isa")) for part in parts)
    notes = [note for part in parts for note in part.notes]
    for path, report in reports.items():
        notes += [f"{path} is unfinished: {report.gap}."] * bool(report.gap)
        if report.environment.get("settings") != first.environment.get("settings"):
            notes.append(f"{path} ran with other settings than {first_path}.")
    return Report(
        {**first.environment, "isa": "; ".join(isas)},
        tuple(results[key] for key in sorted(results)),
        any(part.gap for part in parts),
        _joined_selection([part.selection for part in parts]),
        _joined_options(part.rerun_options for part in parts),
        tuple(dict.fromkeys(notes)),
    )


def _require_all_shards(reports: Mapping[Path, Report]) -> None:
    runs = defaultdict[tuple[str, int], dict[int, Path]](dict)
    for path, report in reports.items():
        index, count = report.selection.get("shard", (1, 1))
        runs[report.selection.get("digest", ""), count][index] = path
    for (_, count), paths in runs.items():
        if len(paths) < count:
            lacking = (f"{n}/{count}" for n in range(1, count + 1) if n not in paths)
            names = ", ".join(itertools.islice(lacking, _SHOWN))
            others = ". The other reports have other selections, options or configs" * (
                len(runs) > 1
            )
            raise OpcfgError(f"the run of {min(paths.values())} is missing shard {names}{others}")


def _joined_selection(selections: list[Mapping[str, Any]]) -> dict[str, Any]:
    """What they all agree on."""
    joined = {k: v for k, v in selections[0].items() if all(s.get(k) == v for s in selections)}
    planned = sum(selection.get("planned", 0) for selection in selections)
    return joined and joined | {"shard": [1, 1]} | ({"planned": planned} if planned else {})


def _joined_options(lists: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Each option once, with its value."""
    options: list[list[str]] = []
    for word in itertools.chain(*lists):
        if word.startswith("--") or not options:
            options.append([])
        options[-1].append(word)
    return tuple(itertools.chain(*dict.fromkeys(map(tuple, options))))
