"""The installed build's own description of its operators."""

import ctypes
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from opcfg.backend.build import installed
from opcfg.backend.loader import call, load_mxnet
from opcfg.spec import DROP, operators
from opcfg.spec.errors import OpcfgError
from opcfg.spec.literals import parse_literal

# What MXNet 1 calls an operator or an attribute of MXNet 2. None means that it has no such thing.
_MXNET1_OPERATORS = {
    "_sample_categorical": "_sample_multinomial",
    "_sample_multinomial": None,
    "_npi_full": None,
    "_npi_linspace": None,
}
_MXNET1_ATTRIBUTES = {
    ("rmsprop_update", "rho"): "gamma1",
    ("rmspropalex_update", "rho"): "gamma1",
    ("rmspropalex_update", "momentum"): "gamma2",
    ("_npi_pad", "constant_values"): "constant_value",
    ("_npi_cholesky", "lower"): None,
    ("multi_sum_sq", "scale"): None,
    ("_image_random_flip_left_right", "p"): None,
    ("_image_random_flip_top_bottom", "p"): None,
}


class Unsupported(Exception):
    """This build or CPU lacks what the case needs."""


class Lacks(Unsupported, OpcfgError):
    """The build is without one of `Build.features`, or has it switched off.

    That makes a check `unsupported`, and ends a command that cannot do without the feature.
    """

    def __init__(self, feature: str, reason: str) -> None:
        super().__init__(feature, reason)
        self.feature, self.reason = feature, reason

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True)
class Signature:
    """`arguments` maps each name to its type as MXNet words it, in positional order.

    `count_attr` is the attribute that holds the number of variadic inputs, if there is one.
    `description` is the documentation of the operator and of its arguments.
    `renamed` is MXNet 2's name for it, where that release gave this one to another operator.
    """

    name: str
    handle: int
    arguments: Mapping[str, str]
    count_attr: str
    description: str = ""
    renamed: str = ""

    @property
    def catalog_name(self) -> str:
        return self.renamed or operators.canonical(self.name)

    def takes_tensor(self, argument: str) -> bool:
        return self.arguments[argument].startswith(("NDArray", "Symbol"))

    def default(self, argument: str) -> Any:
        """An attribute's default, or DROP if it has none."""
        stated = re.search(r"default=(.*)", self.arguments.get(argument, ""))
        return parse_literal(stated[1].strip("'")) if stated else DROP

    def enum_values(self, argument: str) -> list[str]:
        """The values of an enum attribute; none for any other argument."""
        listed = re.match(r"\{(.*?)\}", self.arguments.get(argument, ""))
        return [value.strip(" '") for value in listed[1].split(",")] if listed else []


def registered_names() -> list[str]:
    """Every operator name in the build, aliases and backward operators included."""
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    call("MXListAllOpNames", ctypes.byref(count), ctypes.byref(names))
    return [names[index].decode() for index in range(count.value)]


def signature(operator: str) -> Signature:
    """The operator under this name, or under the one that this build has for it."""
    build = installed()
    name = _MXNET1_OPERATORS.get(operator, operator) if build.release == 1 else operator
    found = _find(name) if name else None
    if found is None:
        raise Unsupported(f"MXNet {build.version} has no operator {operator}")
    return found


def attribute_name(operator: Signature, name: str) -> str:
    is_listed = name in operator.arguments
    own = name if is_listed else _MXNET1_ATTRIBUTES.get((operator.name, name), name)
    if own is None:
        raise Unsupported(f"this build's {operator.name} has no attribute {name}")
    return own


def is_renamed(operator: str, attributes: Iterable[str]) -> bool:
    """Whether MXNet 1 and 2 differ in what they call the operator, or one of these attributes."""
    pairs = itertools.product(operators.spellings(operator), attributes)
    return operator in _MXNET1_OPERATORS or any(pair in _MXNET1_ATTRIBUTES for pair in pairs)


def forward_operators() -> list[Signature]:
    """The build's distinct operators, without aliases and backward passes."""
    found = (_find(name) for name in registered_names() if "backward" not in name.lower())
    return sorted({s.name: s for s in found if s}.values(), key=lambda operator: operator.name)


@cache
def _find(operator: str) -> Signature | None:
    handle = ctypes.c_void_p()
    for name in operators.spellings(operator):
        if load_mxnet().base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)) == 0:
            return _describe(handle)
    return None


def _describe(handle: ctypes.c_void_p) -> Signature:
    name, text, count_attr, returns = (ctypes.c_char_p() for _ in range(4))
    names, types, texts = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    count = ctypes.c_uint()
    fields = (name, text, count, names, types, texts, count_attr, returns)
    call("MXSymbolGetAtomicSymbolInfo", handle, *(ctypes.byref(field) for field in fields))
    assert name.value and handle.value
    arguments = {names[index].decode(): types[index].decode() for index in range(count.value)}
    description = b"\n".join([text.value or b"", *texts[: count.value]]).decode(errors="replace")
    own, counter = name.value.decode(), (count_attr.value or b"").decode()
    newer = {old: new for new, old in _MXNET1_OPERATORS.items() if installed().release == 1}
    return Signature(own, handle.value, arguments, counter, description, newer.get(own, ""))
