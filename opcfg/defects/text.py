"""Defects for people to read."""

import textwrap
from collections.abc import Sequence

from opcfg.defects.defect import Defect
from opcfg.defects.script import standalone

_KERNELS = {None: "", "onednn": "oneDNN kernel", "native": "native kernel"}


def _where(defect: Defect) -> str:
    return ", ".join(filter(None, [*defect.builds, _KERNELS[defect.kernel], defect.cpu]))


def _notes(defect: Defect) -> list[str]:
    labelled = {
        "": defect.summary,
        "Workaround: ": defect.workaround,
        "Debatable: ": defect.debatable,
    }
    return [label + text for label, text in labelled.items() if text]


def describe(defect: Defect) -> str:
    paragraphs = [f"Operators: {', '.join(defect.operators.split())}", *_notes(defect)]
    body = (
        textwrap.fill(text, 98, initial_indent="  ", subsequent_indent="  ") for text in paragraphs
    )
    return "\n".join([f"{defect.name} ({_where(defect)})", *body])


def script_of(defect: Defect) -> str:
    comment = textwrap.indent(describe(defect), "# ")
    return f"{comment}\n{standalone(defect.script, defect.kernel == 'native')}"


def markdown_table(defects: Sequence[Defect]) -> str:
    rows = ["| Defect | Operators | Where | What goes wrong |", "|---|---|---|---|"]
    for defect in defects:
        operators = ", ".join(f"`{name}`" for name in defect.operators.split())
        cells = [defect.name, operators, _where(defect), " ".join(_notes(defect))]
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows)
