"""The arguments of a data file: constants, tensors, links and alternatives."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from opcfg.config.document import Item
from opcfg.spec import DROP, Axis, Tensor, constant, indices, link, normal, positive, uniform
from opcfg.spec.args import Alternatives, Body
from opcfg.spec.errors import SpecError, did_you_mean
from opcfg.spec.literals import parse_literal
from opcfg.spec.operators import canonical_names

_FACTS = {
    "dtype": str,
    "role": str,
    "storage": str,
    "domain": tuple,
    "edges": tuple,
    "divisor": bool,
}
_NUMBER = (int, float)
_TENSORS: dict[str, tuple[Callable[..., Tensor], dict[str, Any]]] = {
    "normal": (normal, {"scale": _NUMBER}),
    "uniform": (uniform, {"low": _NUMBER, "high": _NUMBER}),
    "positive": (positive, {}),
    "indices": (indices, {"low": int, "high": int}),
    "constant": (constant, {}),
}
_SWITCHES = {"yes": True, "no": False, "on": True, "off": False}
_KINDS = ("each", "rows", "link", "axis", "body", *_TENSORS)


def fields(item: Item, allowed: Collection[str] | None = None) -> dict[str, Item]:
    """The members of a mapping, which may be left empty."""
    if item.value in ("", "null", "~"):
        return {}
    if not isinstance(item.value, dict):
        raise item.error("expected a mapping of names to values")
    for key, member in item.value.items():
        if allowed is not None and key not in allowed:
            hint = did_you_mean(key, allowed) or f"; expected {', '.join(allowed)}"
            raise member.error(f"unknown key {key!r}{hint}")
    return item.value


def typed(item: Item, kind: Any) -> Any:
    """The value, which must be of that type."""
    value = item.value if kind is str else argument(item)
    if kind is bool and isinstance(value, str):
        value = _SWITCHES.get(value.lower())
    if not isinstance(value, kind):
        words = {str: "a name", bool: "true or false", int: "a whole number", tuple: "a list"}
        raise item.error(f"expected {words.get(kind, 'a number')}")
    return value


def arguments(item: Item) -> dict[str, Any]:
    """`cudnn_tune` is the one attribute of MXNet's for which `off` is a name, and not false."""
    return {
        key: argument(_quoted(member) if "cudnn_tune" in key else member)
        for key, member in fields(item).items()
    }


def _quoted(item: Item) -> Item:
    if isinstance(item.value, dict):
        return replace(item, value={key: _quoted(member) for key, member in item.value.items()})
    if isinstance(item.value, list):
        return replace(item, value=list(map(_quoted, item.value)))
    return replace(item, is_bare=False) if item.value == "off" else item


def argument(item: Item) -> Any:
    """A plain list is one value. Only a mapping can be anything but a constant."""
    if item.is_bare and item.value.lower() in _SWITCHES:
        return _SWITCHES[item.value.lower()]
    if isinstance(item.value, str):
        return {"DROP": DROP, "~": None, "": None}.get(item.value, parse_literal(item.value))
    if isinstance(item.value, list):
        return tuple(map(argument, item.value))
    kind = next((key for key in item.value if key in _KINDS), None)
    if kind is None:
        hint = did_you_mean(next(iter(item.value), ""), _KINDS)
        raise item.error(f"a mapping here needs one of the keys {', '.join(_KINDS)}{hint}")
    if kind in _TENSORS:
        return _tensor(item, kind)
    if kind == "axis":
        given = fields(item, ["axis", "size", "least"])
        sizes = [typed(given.get(key, Item(usual, item.place)), int) for key, usual in _AXIS_SIZES]
        return Axis(typed(given["axis"], str), *sizes)
    if kind == "body":
        outputs = fields(item, ["body"])["body"]
        if not (isinstance(outputs.value, list) and outputs.value):
            raise outputs.error("a body is a list of outputs")
        return Body(tuple(map(_term, outputs.value)))
    if kind == "link":
        given = fields(item, ["link", "port"])
        return link(
            typed(given["link"], str), typed(given["port"], (int, str)) if "port" in given else 0
        )
    return _alternatives(fields(item, [kind])[kind])


_AXIS_SIZES = (("size", ""), ("least", "0"))


def _term(item: Item) -> Any:
    if isinstance(item.value, str) and item.value:
        return item.value
    if not (isinstance(item.value, list) and item.value[1:]):
        raise item.error("expected a variable's name, or a list of an operator and its operands")
    operator = typed(item.value[0], str)
    if operator not in canonical_names():
        raise item.error(
            f"unknown operator {operator!r}{did_you_mean(operator, canonical_names())}"
        )
    return operator, *map(_term, item.value[1:])


def _alternatives(item: Item) -> Alternatives:
    if isinstance(item.value, str):
        raise item.error("alternatives are a list, or a mapping from their names")
    named = item.value.items() if isinstance(item.value, dict) else ((None, i) for i in item.value)
    return Alternatives(tuple((name, argument(option)) for name, option in named))


def _tensor(item: Item, kind: str) -> Tensor:
    make, own = _TENSORS[kind]
    given = dict(fields(item, [kind, *own, *_FACTS]))
    first = argument(given.pop(kind))
    options = {name: typed(value, (own | _FACTS)[name]) for name, value in given.items()}
    if kind == "indices" and "high" not in options:
        raise item.error("indices need `high`")
    if kind == "constant":
        if not _holds_numbers(first):
            raise item.error("a constant holds only numbers")
    elif not isinstance(first, tuple | int) and first not in (None, "inferred"):
        raise item.error("a shape is a list of sizes, or `inferred`")
    try:
        return make(*[first] * (first not in (None, "inferred")), **options)
    except (SpecError, ValueError, OverflowError) as error:
        raise item.error(str(error)) from None


def _holds_numbers(value: Any) -> bool:
    return (
        all(map(_holds_numbers, value)) if isinstance(value, tuple) else isinstance(value, _NUMBER)
    )
