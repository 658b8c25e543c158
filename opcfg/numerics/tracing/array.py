"""The tracing array, and how NumPy's calls reach its rules."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from operator import attrgetter
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.numerics.tracing.precision import Precision

Rule = Callable[..., Any]
Pull = Callable[["Traced"], Any]
"""Takes the gradient of a result, and gives that of one operand."""
Made = tuple["Traced", Sequence[Pull]]

RULES: dict[str, Rule] = {}
"""By the name of NumPy's or SciPy's function."""
_METHODS = {
    *("all", "any", "argmax", "argmin", "argsort", "clip", "cumsum", "diagonal", "dot", "max"),
    *("mean", "min", "prod", "ravel", "repeat", "squeeze", "std", "sum", "swapaxes", "take", "var"),
}


class Untraceable(TypeError):
    """The code does something for which there is no rule."""


@dataclass(eq=False)
class Origin:
    """An array's place on the tape. Its operands all have a lower `order`."""

    shape: tuple[int, ...]
    operands: Sequence[tuple["Origin", Pull]] = ()
    order: int = field(default_factory=itertools.count().__next__)


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """Values, and how far a right computation in `precision` may be from each.

    magnitude: of the values. It is 0 where they are not finite, and so is the error, except
        for a NaN that may as well be any number.
    terms: the length of the sum that this is. A kernel may add further terms to it in any order.
    is_whole: every step gave whole numbers that the format holds, so there was no error after all.
    has_ties: some error is the width of a free choice, and not rounding.
    origin: None if no gradient is wanted of anything that it depends on.
    """

    def __init__(
        self,
        value: Any,
        error: Any,
        precision: Precision,
        terms: int = 1,
        is_whole: bool = False,
        has_ties: bool = False,
    ) -> None:
        self.value: Array = np.asarray(value)
        self.magnitude: Array = np.abs(self.value, dtype=float)
        self.error: Array = np.asarray(error, float)
        if self.error.shape != self.value.shape:
            self.error = np.full(self.value.shape, self.error)
        if not (is_finite := np.isfinite(self.value)).all():
            self.magnitude = np.where(is_finite, self.magnitude, 0)
            is_undefined = np.isnan(self.value) & (self.error == np.inf)
            self.error, is_whole = np.where(is_finite | is_undefined, self.error, 0), False
        self.precision, self.terms, self.has_ties = precision, terms, has_ties
        self.is_whole = is_whole and bool(self.magnitude.max(initial=0) <= precision.whole)
        self.origin: Origin | None = None

    def changed(self, **fields: Any) -> "Traced":
        twin = object.__new__(Traced)
        vars(twin).update(vars(self), **fields)
        return twin

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        name = ufunc.__name__ + f".{method}" * (method != "__call__")
        result = _rule(name)(*inputs, **options)
        if out is None:
            return result
        if not isinstance(out, Traced):
            raise Untraceable("a traced result was written to a plain array")
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.zeros, np.ones, np.full, np.asarray) and not _holds_traced(args):
            return exact(function(*args, **options), self.precision, True)  # It has `like=self`.
        return _rule(function.__name__)(*args, **options)

    def __array__(self, dtype: Any = None) -> Array:
        """Indices and conditions may leave the trace, since they have no derivative."""
        if self.dtype.kind == "f":
            raise Untraceable("a traced array was made a plain one")
        return np.asarray(self.value, dtype)

    shape = property(attrgetter("value.shape"))
    ndim = property(attrgetter("value.ndim"))
    size = property(attrgetter("value.size"))
    dtype = property(attrgetter("value.dtype"))

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(_rule(name), self)
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __getitem__(self, index: Any) -> "Traced":
        return _rule("getitem")(self, plain(index))

    def __setitem__(self, index: Any, values: Any) -> None:
        vars(self).update(vars(_rule("setitem")(self, plain(index), values)))

    @property
    def T(self) -> "Traced":
        return self.transpose()

    def transpose(self, *axes: Any) -> "Traced":
        return _rule("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any) -> "Traced":
        return _rule("reshape")(self, shape[0] if len(shape) == 1 else shape)

    def flatten(self) -> "Traced":
        return self.reshape(-1)

    def copy(self) -> "Traced":
        return self.changed()

    def __deepcopy__(self, memo: object) -> "Traced":
        return self.changed()

    def astype(self, dtype: Any) -> Any:
        return _rule("astype")(self, np.dtype(dtype))


def _holds_traced(args: Sequence[Any]) -> bool:
    return any(isinstance(arg, Traced) for arg in args)


def _rule(name: str) -> Rule:
    if name not in RULES:
        raise Untraceable(f"there is no rule for {name}")
    return RULES[name]


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def plain(given: Any) -> Any:
    """The values alone, for what only looks at them."""
    if isinstance(given, tuple | list):
        return type(given)(map(plain, given))
    return given.value if isinstance(given, Traced) else given


def exact(values: Any, precision: Precision, may_be_whole: bool = False) -> Traced:
    values = np.asarray(values)
    is_whole = may_be_whole and bool((values == np.rint(values * 1.0)).all())
    return Traced(values, 0.0, precision, is_whole=is_whole)


def lifted(operands: Sequence[Any]) -> list[Traced]:
    """All as traced arrays. One of them is already."""
    like = next(x for x in operands if isinstance(x, Traced))
    return [
        x if isinstance(x, Traced) else exact(x, like.precision, like.is_whole) for x in operands
    ]


def primitive(function: Callable[..., Made]) -> Rule:
    """`function` gives its result and a pull for each operand, or none if it is a step function.

    It gets the operands off the tape, so that its pulls can use them in traced arithmetic, and
    gradients get their error bounds by the same rules.
    """

    @wraps(function)
    def apply(*operands: Any, **options: Any) -> Traced:
        given = lifted(operands)
        result, pulls = function(*(x.changed(origin=None) for x in given), **options)
        taped = [(x.origin, pull) for x, pull in zip(given, pulls, strict=False) if x.origin]
        return result.changed(
            origin=Origin(result.shape, taped) if taped else None,
            has_ties=result.has_ties or any(x.has_ties for x in given),
        )

    return apply
