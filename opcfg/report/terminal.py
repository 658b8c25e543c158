"""A run as text."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.defects.register import BY_NAME
from opcfg.defects.text import counts_text, worst_first
from opcfg.report.causes import Cause, causes, is_shrunk
from opcfg.report.report import Report

_LEADING = 5
_SHOWN = 20


def rerun_options(configs: Sequence[object], seed: int, no_known: bool) -> list[str]:
    """The options of a run that a rerun of one case needs too."""
    words = [word for path in configs for word in ("--config", str(path))]
    return words + ["--seed", str(seed)] * (seed != 0) + ["--no-known"] * no_known


def rerun_command(
    case_id: str, check: str, observed: Mapping[str, Any], options: Sequence[str]
) -> str:
    """A fault that needs its history is rerun with the cases that came before it."""
    earlier = observed.get("ran_before", [])
    if "graph_kind" in observed:
        return shlex.join(["opcfg", "explore", *earlier, case_id, *options])
    only = [] if earlier else ["--check", check]
    return shlex.join(["opcfg", "run", *dict.fromkeys([*earlier, case_id]), *only, *options])


def describe(result: Result, options: Sequence[str]) -> str:
    return (
        f"{result.status.upper()} {result.id} ({result.check})\n"
        f"  {result.message}\n"
        f"  rerun: {rerun_command(result.id, result.check, result.observed, options)}"
    )


def describe_cause(cause: Cause, options: Sequence[str], with_script: bool) -> str:
    result, shrunk = cause.example, cause.shrunk
    lines = [
        f"{result.status.upper()} {result.id}"
        + f" and {cause.count - 1:,} more with this cause" * (cause.count > 1),
        f"  shrunk to: {', '.join(node['operator'] for node in shrunk['nodes'])} ({shrunk['way']})",
        f"  {shrunk['message']}",
        f"  rerun: {rerun_command(result.id, result.check, result.observed, options)}",
    ]
    return "\n".join(lines + (["", shrunk["script"]] if with_script and "script" in shrunk else []))


def summary_lines(
    report: Report, options: Sequence[str], with_scripts: bool = False
) -> Iterator[str]:
    told = [describe_cause(cause, options, with_scripts) for cause in causes(report.unexpected)]
    told += [describe(result, options) for result in report.unexpected if not is_shrunk(result)]
    yield from (text + "\n" for text in told[:_SHOWN])
    if len(told) > _SHOWN:
        yield f"... and {len(told) - _SHOWN:,} more; --json FILE keeps them all.\n"
    yield from _known_lines(report)
    if report.results and all(r.status is Status.UNSUPPORTED for r in report.results):
        yield f"Nothing could run: {report.results[0].message}"
    if report.interrupted:
        yield "Interrupted. These checks had finished:"
    yield f"{report.summary() or 'no results'} ({build_text(report.environment)})"


def _known_lines(report: Report) -> Iterator[str]:
    """The serious ones by name, and of those the commonest. A stored report may name others."""
    names = (name for r in report.results if r.status is Status.KNOWN for name in r.defects)
    counts = Counter(BY_NAME[name].name if name in BY_NAME else name for name in names)
    met = worst_first(BY_NAME[name] for name, _ in counts.most_common() if name in BY_NAME)
    if counts:
        leading = ", ".join(f"{defect.name} ({defect.severity})" for defect in met[:_LEADING])
        yield f"Known defects met: {len(counts)} ({counts_text(met)}). See `opcfg defects`."
        yield textwrap.fill(
            leading + ", ..." * (len(counts) > _LEADING),
            100,
            initial_indent="  ",
            subsequent_indent="  ",
            break_on_hyphens=False,
        )


def build_text(build: Mapping[str, Any]) -> str:
    return f"MXNet {build.get('mxnet')}, {build.get('isa')}, seed {build.get('seed')}"
