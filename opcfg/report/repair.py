"""What `opcfg model repair` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

_PROOF = "each layer alone, and the whole model plain, static and fused"


def repair_lines(found: Mapping[str, Any]) -> Iterator[str]:
    for way, message in found["faults"].items():
        yield f"WRONG {way}: {message}"
    for change in found["changes"]:
        yield f"CHANGED {change['layer']} ({change['operator']}): {change['rewrite']}"
        yield f"  Defect: {', '.join(change['defects']) or 'none that is registered'}"
        yield f"  Without this change, {change['why']}"
    for way, times in found["latency_ms"].items():
        yield f"Latency, {way}: {_latency(times['before'], times['after'])}"
    for layer in found["unchecked"]:
        yield f"NOT CHECKED {layer}: no reference covers it, so MXNet's own result is taken"
    if found["random_weights"]:
        yield "The model has no parameter file, so this holds for random weights."
    yield from _verdict(found)


def _latency(before: float | None, after: float | None) -> str:
    if after is None:
        return "not measured"
    if before is None:
        return f"{after:.3g} ms; the original does not run"
    return f"{before:.3g} ms before, {after:.3g} ms after ({after / before - 1:+.0%})"


def _verdict(found: Mapping[str, Any]) -> Iterator[str]:
    files = ", ".join(found["files"])
    proof = _PROOF + ", but for the layers that are not checked" * bool(found["unchecked"])
    if found["status"] == "right":
        yield f"The model is right: {proof}. Wrote it unchanged: {files}"
    elif found["status"] == "repaired":
        yield f"The repair matches the reference: {proof}. Wrote {files}"
    else:
        yield f"No repair is proved, and nothing was written: {found['reason']}"
        if found["defects"]:
            yield f"Registered defects that act there: {', '.join(found['defects'])}"
        if found["setting"]:
            yield f"A setting makes the model right as it is. {found['setting']}"
