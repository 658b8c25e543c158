"""What an argument can be besides a constant or a tensor."""

import enum
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from opcfg.spec.tensor import Tensor


class _Drop(enum.Enum):
    DROP = "DROP"

    def __repr__(self) -> str:
        return "DROP"


DROP = _Drop.DROP
"""Leaves an argument out: an inherited one, or one member of a row."""


@dataclass(frozen=True)
class Alternatives:
    """Values to choose from, each with its name in case ids or None for a generated name."""

    options: tuple[tuple[str | None, Any], ...]


def each(*values: Any, **named: Any) -> Alternatives:
    """One case for each value. A keyword names its value in the case's id."""
    return Alternatives((*((None, value) for value in values), *named.items()))


def rows(*values: Any, **named: Any) -> Alternatives:
    """One case for each row of a bound key such as "data,kernel", whose members vary together."""
    return each(*values, **named)


@dataclass(frozen=True)
class Derived:
    """An argument that is computed from others, which its function names as parameters."""

    function: Callable[..., Any]
    from_values: bool = False

    def __repr__(self) -> str:
        kind = "from_values" if self.from_values else "derived"
        return f"{kind}({', '.join(parameters(self.function))})"


def derived(function: Callable[..., Any]) -> Derived:
    """Computes an argument from others when cases expand. Tensors arrive as descriptions."""
    return Derived(function)


def from_values(function: Callable[..., Any]) -> Derived:
    """Computes an argument when the case runs. Tensors arrive as the drawn NumPy arrays."""
    return Derived(function, from_values=True)


@dataclass(frozen=True)
class Link:
    """An edge of a graph: a node's output by number, or the input that it has by that name."""

    node: str
    port: int | str = 0

    def __repr__(self) -> str:
        return self.node if self.port == 0 else f"{self.node}[{self.port}]"


def link(node: str, port: int | str = 0) -> Link:
    """Feeds an input from an earlier node: from its output `port`, or from its input `port`."""
    return Link(node, port)


@dataclass(frozen=True)
class Body:
    """The graph that a control flow operator runs.

    Each output is a variable's name, or a tuple of an operator and its operands.
    """

    outputs: tuple[Any, ...]


def members(value: Any) -> tuple[Any, ...]:
    """The items of a variadic input, or the value alone."""
    is_variadic = isinstance(value, tuple | list) and any(
        isinstance(item, Tensor | Link) for item in value
    )
    return tuple(value) if is_variadic else (value,)


def is_input(value: Any) -> bool:
    return isinstance(members(value)[0], Tensor | Link)


def tensors_in(args: Mapping[str, Any]) -> Iterator[Tensor]:
    for value in args.values():
        yield from (item for item in members(value) if isinstance(item, Tensor))


def map_inputs(value: Any, change: Callable[[Any], Any], kind: Any = Tensor) -> Any:
    """`value` with `change` applied to each input of that kind in it."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, tuple | list) and is_input(value):
        return tuple(map_inputs(item, change, kind) for item in value)
    return value


@lru_cache(maxsize=4096)
def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A function's parameters; none for one that hides its signature, like a NumPy ufunc."""
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:
        return {}


@lru_cache(maxsize=4096)
def required(function: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, parameter in parameters(function).items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]


def call_by_name(
    function: Callable[..., Any], args: Mapping[str, Any], positional: Sequence[Any] = ()
) -> Any:
    """Calls `function` with those of `args` that it names, or with all if it takes `**`."""
    wanted = parameters(function)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
        return function(*positional, **args)
    return function(*positional, **{name: args[name] for name in wanted if name in args})
