"""Defects for people to read."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from opcfg.defects.cures import Rewrite
from opcfg.defects.record import ANY_OPERATOR, Defect, Severity
from opcfg.defects.script import standalone

_KERNELS = {None: "", "onednn": "oneDNN kernel", "native": "native kernel"}


def worst_first(defects: Iterable[Defect]) -> list[Defect]:
    return sorted(defects, key=lambda d: (list(Severity).index(d.severity), bool(d.debatable)))


def counts_text(defects: Sequence[Defect]) -> str:
    counts = {severity: sum(d.severity is severity for d in defects) for severity in Severity}
    return ", ".join(f"{count} {severity}" for severity, count in counts.items() if count)


def _where(defect: Defect) -> str:
    return ", ".join(filter(None, [*defect.builds, _KERNELS[defect.kernel], defect.cpu]))


def _operators(defect: Defect, form: str) -> str:
    is_any = defect.operators == ANY_OPERATOR
    return "any" if is_any else ", ".join(map(form.format, defect.operators.split()))


def _notes(defect: Defect) -> list[str]:
    labelled = {
        "": defect.summary,
        "Workaround: ": defect.workaround,
        "Debatable: ": defect.debatable,
        "Also called: ": ", ".join(defect.aliases),
    }
    return [label + text for label, text in labelled.items() if text]


def describe(defect: Defect) -> str:
    paragraphs = [f"Operators: {_operators(defect, '{}')}", *_notes(defect)]
    paragraphs += [f"Cause: {defect.source}"] * bool(defect.source)
    body = (
        textwrap.fill(text, 98, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        for text in paragraphs
    )
    return "\n".join([f"{defect.name} ({defect.severity}; {_where(defect)})", *body])


def script_of(defect: Defect) -> str:
    comment = textwrap.indent(describe(defect), "# ")
    return f"{comment}\n{standalone(defect.script, defect.environment)}"


def as_json(defect: Defect) -> dict[str, Any]:
    told = ("name", "severity", "summary", "workaround", "debatable", "source", "aliases", "builds")
    return {
        **{name: getattr(defect, name) for name in told},
        "operators": defect.operators.split(),
        "has_rewrite": isinstance(defect.cure, Rewrite),
    }


def markdown_tables(defects: Sequence[Defect]) -> str:
    """One for each severity."""
    lines = []
    for severity in Severity:
        lines += [f"## {severity.value.capitalize()}", ""]
        lines += ["| Defect | Operators | Where | What goes wrong |", "|---|---|---|---|"]
        for defect in (d for d in worst_first(defects) if d.severity is severity):
            operators = _operators(defect, "`{}`")
            cause = [f"Cause: `{defect.source}`"] * bool(defect.source)
            cells = [defect.name, operators, _where(defect), " ".join(_notes(defect) + cause)]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)
