"""Lays out a small graph for a page: a row for each depth, with a variable just above its user."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 170, 36, 186, 66
_LETTERS = 24


def drawing(outline: Mapping[str, Any]) -> dict[str, Any]:
    """`outline` has the `variables`, `nodes` and `outputs` that a report stores."""
    nodes, rows = outline["nodes"], dict[str, int]()
    for node in nodes:
        rows[node["name"]] = 1 + max((rows.get(name, 0) for name in node["inputs"]), default=0)
    texts = {node["name"]: (node["operator"], node["attrs"]) for node in nodes}
    for name, form in outline["variables"].items():
        users = (rows[node["name"]] for node in nodes if name in node["inputs"])
        rows[name], texts[name] = min(users, default=1) - 1, (name, form)
    top = min(rows.values())
    rows = {name: row - top for name, row in rows.items()}
    boxes, filled = dict[str, Any](), Counter[int]()
    for name, (title, detail) in texts.items():
        boxes[name] = {
            "x": 2 + _ACROSS * filled[rows[name]],
            "y": 2 + _DOWN * rows[name],
            "title": _cut(title, _LETTERS - 4),  # It is bold.
            "detail": _cut(detail),
            "whole": f"{title} {detail}",
            "kind": "variable" if name in outline["variables"] else "node",
            "is_output": name in outline["outputs"],
            "is_faulty": name in outline.get("faulty", ()),
        }
        filled[rows[name]] += 1
    return {
        "boxes": list(boxes.values()),
        "paths": [_path(boxes[s], boxes[n["name"]]) for n in nodes for s in n["inputs"]],
        "box": (_WIDTH, _HEIGHT),
        "size": (_ACROSS * max(filled.values()) + _ACROSS // 2, _DOWN * max(filled) + _HEIGHT + 4),
    }


def _cut(text: str, most: int = _LETTERS) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _path(start: Mapping[str, int], end: Mapping[str, int]) -> str:
    """An edge that skips a row swings out, so that it is not taken for two."""
    x, y = start["x"] + _WIDTH // 2, start["y"] + _HEIGHT
    to_x, to_y = end["x"] + _WIDTH // 2, end["y"]
    swing = _ACROSS * (to_y - y > _DOWN)
    return f"M{x} {y} Q{(x + to_x) // 2 + swing} {(y + to_y) // 2} {to_x} {to_y}"
