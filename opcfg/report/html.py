"""Reports as one self-contained web page. Every value from outside is escaped as text."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from opcfg.checks.result import Result, Status
from opcfg.report import model, model_check, search
from opcfg.report.causes import causes
from opcfg.report.drawing import drawing
from opcfg.report.report import Report
from opcfg.report.terminal import baseline_lines, build_text, fixed_line, notes, rerun_command

_FAILURES_SHOWN = 50
_BEST_DB = 50
"""The SQNR at which a heat map's colour and a bar's length top out."""
Content = Mapping[str, Any]


def page(kind: str, content: Content) -> str:
    """`content` is what `--json` writes for that kind of command."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opcfg.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"setting": model.setting_text, "heat": _heat, "plot": _plot}
    environment.filters |= {"drawing": drawing}
    view = {
        "run": _run,
        "check": _check,
        "sweep": _sweep,
        "observe": _observe,
        "search": search.view,
    }[kind]
    template = "run" if kind == "check" else kind
    return environment.get_template(f"{template}.html").render(view(content))


def _heat(decibels: float | None) -> float:
    return round(min(max((decibels or 0) / _BEST_DB, 0), 1), 2)


def _plot(layer: Content) -> dict[str, Any]:
    """Heights on a log scale, and each calibrator's thresholds as places from 0 to 100."""
    counts, low, high = (layer["histogram"][key] for key in ("counts", "low", "high"))
    marks = {
        name: [round(100 * (end - low) / (high - low), 1) for end in ends]
        for name, ends in layer["ranges"].items()
    }
    return {
        "bars": [round(100 * math.log1p(n) / math.log1p(max(counts)), 1) for n in counts],
        "marks": marks,
    }


def _results(content: Content, failures: Sequence[Content]) -> dict[str, Any]:
    results = content["results"]
    counts = Counter(result["status"] for result in results)
    return {
        "is_good": not failures and not content["interrupted"],
        "subtitle": build_text(content["environment"]) + ", interrupted" * content["interrupted"],
        "counts": {str(status): counts[status] for status in Status if counts[status]},
        "failures": failures[:_FAILURES_SHOWN],
        "more": len(failures) - _FAILURES_SHOWN,
        "rows": [
            [
                r["id"],
                r["check"],
                r["status"],
                r["error_ratio"] and round(r["error_ratio"], 3),
                r["message"][:300],
            ]
            for r in results
        ],
    }


def _run(content: Content) -> dict[str, Any]:
    results = tuple(Result(**{**result, "findings": ()}) for result in content["results"])
    options = tuple(content.get("rerun_options", ()))
    report = Report(content["environment"], results, False, {}, options, content.get("notes", ()))
    failures = [
        {**vars(result), "message": result.observed.get("why") or result.message}
        for result in report.unexpected
    ]
    verdict = f"{len(failures):,} of {len(content['results']):,} results are unexpected"
    found = causes(Result(**failure) for failure in failures)
    examples = [{**vars(cause.example), "count": cause.count} for cause in found]
    others = [failure for failure in failures if "shrunk" not in failure["observed"]]
    shown = [
        {**r, "rerun": rerun_command(r["id"], r["check"], r["observed"], options)}
        for r in examples + others
    ]
    is_checked = any(result.status is not Status.UNSUPPORTED for result in results)
    good = "Nothing unexpected" if is_checked else "Nothing was checked"
    fixed = list(filter(None, map(fixed_line, results)))
    return {
        **_results(content, shown),
        "verdict": verdict if failures else "Unfinished" if content["interrupted"] else good,
        "notes": [*baseline_lines(report), *notes(report), *fixed[:_FAILURES_SHOWN]],
    }


def _check(content: Content) -> dict[str, Any]:
    told: set[str] = set()
    failures = [
        {**result, "notes": model_check.defect_notes(result["defects"], told)}
        for result in content["results"]
        if result["findings"]
    ]
    commands = {"Checked with": content.get("command")}
    commands |= {"To repair it": content.get("repair")} if model_check.needs_repair(content) else {}
    return {
        **_results(content, failures),
        "verdict": model_check.check_verdict(content),
        "notes": list(model_check.check_notes(content)),
        "commands": {title: shlex.join(words) for title, words in commands.items() if words},
    }


def _sweep(content: Content) -> dict[str, Any]:
    rows = content["rows"]
    maps: dict[str, dict[str, dict[str, Content]]] = {}
    for row in rows:
        maps.setdefault(row["id"], {}).setdefault(model.setting_text(row), {})[
            row["distribution"]
        ] = row
    measured = sum(row["status"] == "ok" for row in rows)
    wins = Counter(model.setting_text(row) for row in rows if row["is_best"]).most_common(1)
    return {
        "verdict": f"Best most often: {wins[0][0]}" if wins else "No int8 setting gave a result",
        "is_good": bool(wins),
        "subtitle": f"{measured:,} of {len(rows):,} measurements have a result"
        + ", and it was stopped early" * bool(content.get("stopped")),
        "maps": maps,
        "distributions": list(dict.fromkeys(row["distribution"] for row in rows)),
    }


def _observe(content: Content) -> dict[str, Any]:
    outliers = list(map(model.outlier_text, content["outlier_samples"]))
    count = sum(bool(layer["advice"]) for layer in content["layers"])
    advised = f"{count} of {len(content['layers'])} layers have advice."
    return {
        "verdict": outliers[0] if outliers else "No sample stands out",
        "is_good": not outliers,
        "subtitle": " ".join([*outliers[1:10], advised]),
        "layers": content["layers"],
    }
