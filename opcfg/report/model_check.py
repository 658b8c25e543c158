"""What `opcfg model check` found, as text."""

import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opcfg.checks.result import Status
from opcfg.defects.register import BY_NAME
from opcfg.report.report import Report
from opcfg.report.terminal import build_text, overridden_lines

_SHOWN = 20
Found = Mapping[str, Any]


def check_lines(report: Report, repair: Sequence[str] = ()) -> Iterator[str]:
    """`repair` is the command that would mend the model."""
    content = report._content()
    wrong = [result for result in report.results if result.findings]
    unchecked = [result for result in report.results if result.status is Status.UNSUPPORTED]
    told: set[str] = set()
    for title, results in (("", wrong), ("NOT CHECKED", unchecked)):
        for result in results[:_SHOWN]:
            yield f"{title or result.status.upper()} {result.id} ({result.check})"
            yield f"  {result.message}"
            for note in defect_notes(result.defects, told):
                yield textwrap.fill(note, 100, initial_indent="  ", subsequent_indent="    ")
            if shrunk := result.observed.get("shrunk"):
                operators = ", ".join(node["operator"] for node in shrunk["nodes"])
                hint = "; --script FILE writes its script" * ("script" in shrunk)
                yield f"  Shrunk to: {operators} ({shrunk['way']}){hint}"
        if len(results) > _SHOWN:
            yield f"... and {len(results) - _SHOWN:,} more; --json FILE keeps them all."
    yield from check_notes(content)
    yield check_verdict(content)
    if defects := dict.fromkeys(name for result in wrong for name in result.defects):
        yield f"Known defects that the model touches: {', '.join(defects)}."
    if repair and needs_repair(content):
        yield f"To repair it: {shlex.join(repair)}"
    yield f"{report.summary() or 'no results'} ({build_text(report.environment)})"


def defect_notes(names: Sequence[str], told: set[str]) -> list[str]:
    """What each defect is and how to avoid it, unless it is among those `told`, which it joins."""
    notes = []
    for defect in (BY_NAME[name] for name in names if name in BY_NAME and name not in told):
        told.add(defect.name)
        notes.append(f"{defect.name}: {defect.summary}")
        notes += [f"Workaround: {defect.workaround}"] * bool(defect.workaround)
    return notes


def needs_repair(content: Found) -> bool:
    """No rewrite mends a parameter, or makes two right builds agree. None is for int8."""
    if content["environment"].get("int8"):
        return False
    own = (result for result in content["results"] if result["check"] != "against")
    return any(r["findings"] and "parameters" not in r["observed"] for r in own)


def check_notes(content: Found) -> Iterator[str]:
    environment = content["environment"]
    yield from overridden_lines(environment)
    if params := environment.get("params"):
        yield f"Parameters: {params}"
    if environment.get("legacy_shapes"):
        yield (
            "This model needs legacy shape semantics, and was checked with them. "
            "On MXNet 2, call `mx.npx.reset_np()` before you load it."
        )
    if any("saturated" in result["observed"] for result in content["results"]):
        yield "This CPU has no VNNI, and int8 sums overflow in this model. That is no defect."
    if environment.get("int8") and any(result["findings"] for result in content["results"]):
        yield "An int8 model cannot be repaired. `opcfg model tune` makes one from the float model."
    if saved := environment.get("saved"):
        yield f"Wrote {saved}"


def check_verdict(content: Found) -> str:
    environment, results = content["environment"], content["results"]
    wrong = [result for result in results if result["findings"]]
    first = next((result["id"] for result in wrong if result["check"] != "against"), None)
    if first:
        verdict = f"The first layer that goes wrong: {first}"
    elif any(result["status"] == Status.PASSED for result in results):
        verdict = "No checked layer goes wrong"
    else:
        verdict = "No layer could be checked"
    if content["interrupted"]:
        return "Interrupted before the check had finished." + f" {verdict}" * bool(first)
    if environment.get("params", "") is None:
        verdict += ", with RANDOM weights, since no parameters were found or given"
    if against := environment.get("against"):
        differs = next((result["id"] for result in wrong if result["check"] == "against"), None)
        if differs:
            return f"{verdict}. The first layer that differs from {against}: {differs}"
        return f"{verdict}. Nothing differs from {against} on the first batch."
    return verdict + "." * (not first)
