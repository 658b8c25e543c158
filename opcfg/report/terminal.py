"""A run as text."""

import re
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.defects.record import SERIOUS, Defect
from opcfg.defects.register import BY_FAMILY, BY_NAME
from opcfg.defects.text import counts_text, worst_first
from opcfg.graph.threads import SERIAL, Threading, chosen
from opcfg.report.baseline import ENDINGS
from opcfg.report.causes import Cause, causes, is_shrunk
from opcfg.report.report import Report

_LEADING = 10
_SHOWN = 20
_WIDTH = 200
_FAMILIES_OF_NETWORKS = (
    *("activation", "convolution", "normalization", "pooling", "products", "recurrent"),
    *("softmax", "fusions", "fused_kernels", "graphs", "autograd"),
)
_ONLY_OF_RUN = ("--no-known", "--require-onednn")


def rerun_options(
    configs: Sequence[object],
    seed: int,
    no_known: bool,
    expect_fixed: Sequence[str] = (),
    baseline: object = None,
) -> list[str]:
    """The options of a run that a rerun of one case needs too."""
    pairs = [("--config", path) for path in configs] + [("--seed", seed)] * (seed != 0)
    pairs += [("--expect-fixed", name) for name in expect_fixed]
    pairs += [("--baseline", baseline)] * bool(baseline)
    words = [str(word) for pair in pairs for word in pair]
    return words + ["--no-known"] * no_known + chosen().options


def _without(options: Sequence[str], *names: str) -> list[str]:
    """These options take a value."""
    pairs = zip(["", *options], options, strict=False)
    return [word for before, word in pairs if before not in names and word not in names]


def rerun_command(
    case_id: str, check: str, observed: Mapping[str, Any], options: Sequence[str]
) -> str:
    """A fault that needs its history is rerun with the cases that came before it."""
    if check == "script":
        return f"opcfg defects {shlex.quote(case_id.partition('/')[2])} | python"
    # A known failure of some other case would be refused as a name.
    options = _without(options, "--expect-fixed")
    options += [word for name in observed.get("not_fixed", ()) for word in ("--expect-fixed", name)]
    earlier = observed.get("ran_before", [])
    if "graph_kind" in observed:
        return shlex.join(["opcfg", "explore", *earlier, case_id, *options])
    only = [] if earlier else ["--check", check]
    return shlex.join(["opcfg", "run", *dict.fromkeys([*earlier, case_id]), *only, *options])


def describe(result: Result, options: Sequence[str]) -> str:
    title = result.status.upper() if result.status.is_unexpected else "BROKE"
    return (
        f"{title} {result.id} ({result.check})\n"
        f"  {result.observed.get('why') or result.message}\n"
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


def mistakes(report: Report) -> list[str]:
    """The first that was found at each place of a config."""
    found = {str(r.observed["mistake"]): r for r in report.results[::-1] if "mistake" in r.observed}
    return [result.message for result in found.values()][::-1]


def summary_lines(report: Report, with_scripts: bool = False, resume: str = "") -> Iterator[str]:
    """`resume` is the command that would finish an interrupted run."""
    options = report.rerun_options
    wrong = [result for result in report.unexpected if "mistake" not in result.observed]
    told = [describe_cause(cause, options, with_scripts) for cause in causes(wrong)]
    told += [describe(result, options) for result in wrong if not is_shrunk(result)]
    yield from _first([text + "\n" for text in told])
    yield from _first(list(filter(None, map(fixed_line, report.results))))
    yield from notes(report)
    if report.interrupted:
        yield "Interrupted. These checks had finished:"
    yield f"{report.summary() or 'no results'} ({build_text(report.environment)})"
    yield from baseline_lines(report)
    met = _defects_met(report)
    yield from _known_lines(met)
    if step := resume if report.interrupted else _next_step(report, met):
        yield f"Next: {step}"


def _first(lines: Sequence[str], most: int = _SHOWN) -> Iterator[str]:
    yield from lines[:most]
    if len(lines) > most:
        yield f"... and {len(lines) - most:,} more; --json FILE keeps them all."


def fixed_line(result: Result) -> str:
    is_fixed = result.observed.get("since_baseline") == "fixed"
    title = "PARTLY FIXED" if result.findings else "FIXED"
    return f"{title} {result.id} ({result.check}), was: {result.observed.get('why')}" * is_fixed


def baseline_lines(report: Report) -> Iterator[str]:
    if "--baseline" in report.rerun_options:
        counts = Counter(str(result.observed.get("since_baseline")) for result in report.results)
        kept = sum(r.status.is_unexpected and not r.is_unexpected for r in report.results)
        yield (
            f"Since the baseline: {len(report.unexpected):,} broke, {counts['fixed']:,} fixed, "
            f"{kept:,} still fail as before."
        )


def notes(report: Report) -> Iterator[str]:
    """What a reader must know before trusting the counts."""
    yield from overridden_lines(report.environment)
    yield from report.notes
    # Where nothing was selected, they would be the other release's operators, in every run.
    if report.selection.get("select") != [] or report.selection.get("configs"):
        yield from _first(list(_unchecked_lines(report.results)), _LEADING // 2)
    yield from known_failure_lines(r.observed.get("known_failures", {}) for r in report.results)


def overridden_lines(environment: Mapping[str, Any]) -> Iterator[str]:
    hints = {"OMP_NUM_THREADS": "; --threads sets it", "MXNET_ENGINE_TYPE": "; --engine sets it"}
    for name, value in environment.get("overridden", {}).items():
        used = environment.get("settings", {}).get(name)
        instead = "without it" if used is None else f"with {used}"
        yield f"{name}={value} was overridden: the checks ran {instead}{hints.get(name, '')}."


def _unchecked_lines(results: Sequence[Result]) -> Iterator[str]:
    if results and all(result.status is Status.UNSUPPORTED for result in results):
        yield f"Nothing could run: {results[0].message}"
    by_entry = defaultdict(list)
    for result in results:
        by_entry[result.id if result.check == "script" else result.id.partition("/")[0]].append(
            result
        )
    for entry, own in by_entry.items():
        if all(result.status is Status.UNSUPPORTED for result in own):
            (reason, _), *_ = Counter(result.message for result in own).most_common()
            yield f"Nothing was checked for {entry}: {reason}"


def known_failure_lines(outcomes: Iterable[Mapping[str, bool]]) -> Iterator[str]:
    """`outcomes` says for each result which of the known failures that name it happened."""
    named, happened = Counter[str](), Counter[str]()
    for outcome in outcomes:
        named.update(outcome.keys())
        happened.update(name for name in outcome if outcome[name])
    for name, count in named.items():
        checks = f"{count:,} check{'s' * (count > 1)} that it names in this run"
        if happened[name]:
            yield f"Known failure {name} happened in {happened[name]:,} of the {checks}."
        else:
            yield f"Known failure {name} no longer happens in the {checks}. Is it fixed?"


def _defects_met(report: Report) -> list[Defect]:
    """The serious first; of those, wrong numbers, then a network's layers, then the commonest."""
    counts, silent = Counter[str](), set[str]()
    for result in (result for result in report.results if result.status is Status.KNOWN):
        counts.update(BY_NAME[name].name for name in result.defects if name in BY_NAME)
        silent.update(n for f in result.findings if f.symptom not in ENDINGS for n in f.defects)
    common = {defect.name for family in _FAMILIES_OF_NETWORKS for defect in BY_FAMILY[family]}
    names = sorted(counts, key=lambda n: (n not in silent, n not in common, -counts[n]))
    return worst_first(BY_NAME[name] for name in names)


def _known_lines(met: Sequence[Defect]) -> Iterator[str]:
    shown = ([defect for defect in met if defect.severity is SERIOUS] or met)[:_LEADING]
    if shown:
        more = f" The worst {len(shown)}:" * (len(shown) < len(met))
        yield f"Known defects met: {len(met)} ({counts_text(met)}), on this build and CPU.{more}"
    for defect in shown:
        sentence = re.split(r"(?<=.{30})[.:;](?: |$)", defect.summary)[0].removesuffix(".")
        yield "  " + textwrap.shorten(f"{defect.name}: {sentence}", _WIDTH, placeholder=" ...")


def _next_step(report: Report, met: Sequence[Defect]) -> str:
    if mistakes(report) or any("graph_kind" in result.observed for result in report.results[:1]):
        return ""
    for result in report.unexpected:
        if result.findings and result.check != "script" and "ran_before" not in result.observed:
            options = _without(report.rerun_options, "--baseline", "--expect-fixed")
            words = ["opcfg", "repro", result.id, "--check", result.check]
            command = shlex.join(words + [word for word in options if word not in _ONLY_OF_RUN])
            return f"`{command}` shrinks the first failure to a script."
    if report.unexpected or "--baseline" in report.rerun_options:
        return ""
    if met:
        return f"`opcfg defects {met[0].name}` prints its workaround and a script that shows it."
    return "`opcfg explore --graphs 200` checks random graphs."


def build_text(build: Mapping[str, Any]) -> str:
    threading = Threading(build.get("threads", 1), build.get("engine", "naive"))
    parts = [f"MXNet {build.get('mxnet')}", build.get("isa"), *[threading] * (threading != SERIAL)]
    return ", ".join(map(str, [*parts, f"seed {build.get('seed')}"]))
