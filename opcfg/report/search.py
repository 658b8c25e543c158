"""What sweeping or tuning a model found, as text and as the content of a page."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from opcfg.report.model import Found, setting_text

_SATURATION = (
    "This CPU has no VNNI, so its int8 sums can overflow. A CPU with VNNI may score higher."
)
_STOPPED = {"time": "The time ran out", "interrupted": "It was interrupted"}
_LEAST_GAIN = 0.9
"""Times that are closer to float32's than this are within the noise of their measurement."""
_NAMES_SHOWN = 6


def recipe_text(row: Found) -> str:
    parts = [
        *row["steps"],
        *["no outliers"] * bool(row["ignored_samples"]),
        *[f"{len(row['in_float'])} in float32"] * bool(row["in_float"]),
    ]
    return ", ".join([setting_text(row), *parts])


def _all_rows(found: Found) -> Sequence[Found]:
    rows: Sequence[Found] = found.get("trials", found["rows"])
    return rows


def _best(found: Found) -> Found | None:
    return next((row for row in found["rows"] if row["is_best"]), None)


def search_lines(found: Found) -> Iterator[str]:
    yield from _table(found)
    if (best := _best(found)) and best["layers"]:
        yield from _layer_table(best["layers"])
    yield ""
    yield from notes(found)
    yield f"\n{verdict(found)}"
    yield from warnings(found)
    if found.get("files"):
        yield f"Wrote {', '.join(found['files'])}"
        yield "Load it in this way, since it is much slower without the static flags:"
        yield from (f"    {line}" for line in found["load"])


def _table(found: Found) -> Iterator[str]:
    if not (rows := _all_rows(found)):
        return
    scored = found["float32"]["scored_by"]
    width, wide = max(40, *(len(recipe_text(row)) + 1 for row in rows)), max(10, len(scored))
    costs = f"{'ms':>8}{'/float':>8}{'KiB':>9}"
    yield f"  {'setting':<{width}}{scored:>{wide}}{'SQNR dB':>9}{'worst':>7}{costs}{'in int8':>9}"
    for row in rows:
        start = f"{'*' if row['is_best'] else ' '} {recipe_text(row):<{width}}"
        if row["status"] != "ok":
            yield f"{start}{row['status']}: {row['message'][:120]}"
            continue
        ratio = f"{row['latency_ratio']:.2f}" if "latency_ratio" in row else "-"
        noise = f"{row['sqnr_db']:>9.1f}{min(row['output_sqnr_db']):>7.1f}"
        cost = f"{row['latency_ms']:>8.2f}{ratio:>8}{row['size_bytes'] / 1024:>9,.0f}"
        yield f"{start}{row['score']:>{wide}.4f}{noise}{cost}{row['int8_share']:>9.0%}"


def _layer_table(layers: Sequence[Found]) -> Iterator[str]:
    width = max(len(layer["name"]) for layer in layers) + 2
    yield "\nSQNR in dB with the best setting (*):"
    yield f"  {'layer':<{width}}{'local':>8}{'accumulated':>13}"
    for layer in layers:
        figures = (layer[f"{kind}_sqnr_db"] for kind in ("local", "accumulated"))
        local, total = ("-" if value is None else f"{value:.1f}" for value in figures)
        yield f"  {layer['name']:<{width}}{local:>8}{total:>13}" + "  float32" * (
            not layer["in_int8"]
        )


def verdict(found: Found) -> str:
    """One short sentence."""
    best, held = _best(found), found.get("holdout")
    if "met" in found and not found["met"]:
        cause = "held on held-out data" if held else "met the target"
        return f"No setting {cause}, so no model was written."
    if best is None:
        return "No int8 setting gave a result."
    scored = found["float32"]["scored_by"]
    if not held:
        against = f"against {found['float32']['score']:.4f} in float32"
        return f"Best: {setting_text(best)}: {scored} {best['score']:.4f}, {against}."
    time = f", in {best['latency_ratio']:.2f}x the time" if "latency_ratio" in best else ""
    return f"Target met: {scored} {held['score']:.4f} against {held['float32']:.4f}{time}."


def notes(found: Found) -> Iterator[str]:
    if not found["float32"]:
        return
    if why := found["metric_chosen_because"]:
        yield f"Scored by {found['float32']['scored_by']}, since {why}."
    if found["cpu_saturates"]:
        yield _SATURATION
    if "met" not in found:
        return
    (row,) = found["rows"]
    yield f"{'Chosen' if found['met'] else 'Nearest'}: {recipe_text(row)}."
    if row["in_float"]:
        yield f"Left in float32: {_some(row['in_float'])}."
    if count := len(row["ignored_samples"]):
        yield f"Calibrated without {count} outlying sample{'s' * (count > 1)}."
    causes: dict[tuple[str, str], list[str]] = {}
    for each in found["workarounds"]:
        cause = ", ".join(each["defects"]) or "a fault", each["rewrite"]
        causes.setdefault(cause, []).append(each["layer"])
    for (defects, rewrite), layers in causes.items():
        yield f"Worked around {defects} at {_some(layers)}: {rewrite}"
    if (held := found["holdout"]) and not held["message"]:
        low, high = held["interval"]
        where = f"{held['samples']:,} {'held-out ' * held['is_held_out']}samples"
        looks = f", allowing for {held['looks']} settings tried on them" * (held["looks"] > 1)
        yield (
            f"On {where} the score worsens by {held['drop']:.4f} (95% interval {low:.4f} to "
            f"{high:.4f}{looks}), and the noisiest output has {min(held['output_sqnr_db']):.1f} dB."
        )


def stop_lines(stopped: str) -> list[str]:
    return [f"{_STOPPED[stopped]}, so not every setting was tried."] if stopped else []


def warnings(found: Found) -> Iterator[str]:
    yield from stop_lines(found["stopped"])
    if "met" not in found or not found["rows"]:
        return
    (row,), held = found["rows"], found["holdout"]
    if found["unrepaired"]:
        yield f"Warning: the float32 model is not proved right here: {found['unrepaired']}."
    if not found["met"]:
        yield from _shortfalls(found, held or row)
        return
    target = f"--max-drop {found['max_drop']:g}"
    if not held["is_held_out"]:
        yield "Warning: too few samples to hold any out, so the search may flatter the score."
    elif held["samples"] < (held["samples_needed"] or math.inf):
        needed = f"; it takes {held['samples_needed']:,} or more" if held["samples_needed"] else ""
        yield f"Warning: {held['samples']:,} samples are too few to support {target}{needed}."
    elif not held["is_supported"]:
        yield f"Warning: too few samples to support {target}, since the interval reaches past it."
    if row.get("latency_ratio", 0) > _LEAST_GAIN:
        yield "Warning: no gain in speed over fused float32, on this CPU at this batch size."


def _shortfalls(found: Found, row: Found) -> Iterator[str]:
    if row["message"]:
        yield f"It failed: {row['message'][:300]}"
        return
    right = row.get("float32", found["float32"]["score"])
    if (right - row["score"]) * (-1 if found["lower_is_better"] else 1) > found["max_drop"]:
        score = f"{found['float32']['scored_by']} is {row['score']:.4f} against {right:.4f}"
        yield f"Its {score} in float32, which is beyond --max-drop {found['max_drop']:g}."
    for name, level in zip(found["outputs"], row["output_sqnr_db"], strict=True):
        if level < found["min_sqnr"]:
            yield f"Its output {name} has {level:.1f} dB, under --min-sqnr {found['min_sqnr']:g}."


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)


def view(found: Found) -> dict[str, Any]:
    """For the page's template."""
    rows = _all_rows(found)
    return {
        "verdict": verdict(found),
        "is_good": _best(found) is not None,
        "subtitle": " ".join(warnings(found)),
        "notes": list(notes(found)),
        "files": found.get("files", ()),
        "load": "\n".join(found.get("load", ())),
        "scored_by": found["float32"] and found["float32"]["scored_by"],
        "plot": _plot(found, [row for row in rows if row["status"] == "ok"]),
        "rows": [{**row, "title": recipe_text(row)} for row in rows],
        "detailed": [{**r, "title": recipe_text(r)} for r in found["rows"] if r.get("layers")],
    }


def _plot(found: Found, rows: Sequence[Found]) -> dict[str, Any] | None:
    """Places from 0 to 1, rightwards and upwards. The chosen row comes last, to be on top."""
    if not rows:
        return None
    limits = []
    if math.isfinite(found.get("max_drop", math.inf)):
        right = next((row["score"] for row in rows if not row["calibrator"]), None)
        right = found["float32"]["score"] if right is None else right
        limits = [right + found["max_drop"] * (1 if found["lower_is_better"] else -1)]
    scores = [*(row["score"] for row in rows), *limits]
    margin = (max(scores) - min(scores)) / 20 or 0.01
    low, high = min(scores) - margin, max(scores) + margin
    slowest = 1.05 * max(row["latency_ms"] for row in rows)
    points = [
        {
            "x": row["latency_ms"] / slowest,
            "y": (row["score"] - low) / (high - low),
            "kind": _kind(row),
            "title": f"{recipe_text(row)}: {row['score']:.4f} in {row['latency_ms']:.2f} ms",
        }
        for row in sorted(rows, key=lambda row: row["is_best"])
    ]
    places = [step / 4 for step in range(5)]
    return {
        "points": points,
        "limits": [(limit - low) / (high - low) for limit in limits],
        "ticks": [(p, f"{p * slowest:.3g}", f"{low + p * (high - low):.3f}") for p in places],
    }


def _kind(row: Found) -> str:
    if row["is_best"] or not row["calibrator"]:
        return "chosen" if row["is_best"] else "float"
    return "sound" if row.get("meets", True) else "short"
