"""Several reports together: what changed between two, and shards as one."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.report.report import Report
from opcfg.report.terminal import build_text
from opcfg.spec.errors import OpcfgError

_KINDS = ("broke", "fixed", "drifted", "removed", "added")
_SHOWN = 20
_BADNESS = {Status.PASSED: 0, Status.KNOWN: 1}


def _by_key(report: Report) -> dict[tuple[str, str], Result]:
    return {(result.id, result.check): result for result in report.results}


def _kind(old: Result | None, new: Result | None) -> str | None:
    if old is None or new is None:
        return "removed" if old else "added"
    if Status.UNSUPPORTED in (old.status, new.status):
        return (
            "broke" if new.status.is_unexpected else "drifted" if old.status != new.status else None
        )
    before, after = _BADNESS.get(old.status, 2), _BADNESS.get(new.status, 2)
    if before != after:
        return "broke" if after > before else "fixed"
    least, most = sorted([old.error_ratio or 0, new.error_ratio or 0])
    # Below a quarter of the allowed error, the ratio is mostly the luck of rounding.
    has_moved = old.status is Status.PASSED and most > max(4 * least, 0.25)
    return "drifted" if has_moved or old.status != new.status else None


def changes(before: Report, after: Report) -> dict[str, list[dict[str, Any]]]:
    old, new = _by_key(before), _by_key(after)
    found: dict[str, list[dict[str, Any]]] = {kind: [] for kind in _KINDS}
    for key in old | new:
        if kind := _kind(old.get(key), new.get(key)):
            states = {"before": _state(old.get(key)), "after": _state(new.get(key))}
            message = key in new and new[key].message
            found[kind].append({"id": key[0], "check": key[1], **states, "message": message or ""})
    return found


def _state(result: Result | None) -> dict[str, Any] | None:
    return {"status": result.status, "error_ratio": result.error_ratio} if result else None


def _state_text(state: dict[str, Any]) -> str:
    has_ratio = state["status"] is Status.PASSED and state["error_ratio"] is not None
    return (
        f"passed at {state['error_ratio']:.2g} of the bound" if has_ratio else str(state["status"])
    )


def diff_lines(before: Report, after: Report, found: dict[str, list[Any]]) -> Iterator[str]:
    yield f"before: {build_text(before.environment)}"
    yield f"after:  {build_text(after.environment)}"
    for kind in _KINDS[:3]:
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
        for name in ("mxnet", "seed"):
            if report.environment.get(name) != first.environment.get(name):
                raise OpcfgError(f"{path} and {first_path} differ in {name}, so are not one run")
        for case, check in sorted(results.keys() & _by_key(report).keys())[:1]:
            raise OpcfgError(f"{path}: {case} ({check}) is also in an earlier report")
        results |= _by_key(report)
    isas = dict.fromkeys(str(report.environment.get("isa")) for report in reports.values())
    return Report(
        {**first.environment, "isa": "; ".join(isas)},
        tuple(results[key] for key in sorted(results)),
        any(report.interrupted for report in reports.values()),
    )
