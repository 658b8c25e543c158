"""Descriptions of input tensors. Nothing is drawn until a case runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from opcfg.spec import dtypes
from opcfg.spec.errors import SpecError, did_you_mean

Shape = tuple[int, ...]
Role = Literal["data", "fixed", "index"]
STORAGES = ("csr", "row_sparse")
REALS = (-math.inf, math.inf)
MAX_ELEMENTS = 2**27
"""The most elements in a case's inputs. One float64 copy of them takes 1 GiB."""


class Axis(int):
    """A size that the operator accepts at any value from `least` up.

    General inputs resize all axes of one name together: to 0, to 1, to sizes on and beside a
    vector block and, unless the axis is `short`, to a long run.
    """

    name: str
    least: int
    short: bool

    def __new__(cls, name: str, size: int, least: int = 0, short: bool = False) -> "Axis":
        axis = super().__new__(cls, size)
        axis.name, axis.least, axis.short = name, least, short
        return axis

    def __reduce__(self) -> tuple[Any, ...]:
        return Axis, (self.name, int(self), self.least, self.short)


@dataclass(frozen=True)
class Tensor:
    """An input tensor.

    shape: None lets MXNet infer it.
    fill: takes a NumPy `Generator` and the shape, and returns the values.
    dtype: None means the case's dtype or, without a shape, the one that MXNet infers.
    role: "data" takes special values; "fixed" always keeps its fill; "index" also has
        no gradient.
    domain: the closed range of legal values. Special values stay inside it.
    edges: values where the operator changes behaviour, tried with their neighbours.
    divisor: in an integer dtype the tensor never holds 0.
    storage: "csr" or "row_sparse" makes it a sparse array, with zeros to leave out.
    """

    shape: Shape | None
    fill: Callable[[Any, Shape], Any] = field(repr=False)
    text: str = "filled"
    dtype: str | None = None
    role: Role = "data"
    domain: tuple[float, float] = REALS
    edges: tuple[float, ...] = ()
    divisor: bool = False
    storage: str | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))
            if not all(hasattr(size, "__index__") and size >= 0 for size in self.shape):
                raise SpecError(f"a shape holds whole numbers from 0 up, not {self.shape!r}")
        if self.dtype is not None and self.dtype not in dtypes.ALL:
            hint = did_you_mean(str(self.dtype), dtypes.ALL)
            raise SpecError(f"unknown dtype {self.dtype!r}{hint}")
        if self.role not in ("data", "fixed", "index"):
            raise SpecError(f"unknown role {self.role!r}; use data, fixed or index")
        if len(self.domain) != 2 or not all(
            isinstance(x, Real) for x in (*self.domain, *self.edges)
        ):
            raise SpecError("a domain is two numbers, and edges are numbers")
        if not self.domain[0] <= self.domain[1]:
            raise SpecError(f"a domain goes from low to high, not {self.domain}")
        if self.storage not in (None, *STORAGES):
            raise SpecError(f"unknown storage {self.storage!r}; use {' or '.join(STORAGES)}")

    @property
    def kind(self) -> str:
        """The function that made it: "normal", "uniform", "indices" or "constant"; or "filled"."""
        return self.text.partition("[")[0]

    def __repr__(self) -> str:
        size = "inferred" if self.shape is None else "x".join(map(str, self.shape)) or "0-d"
        return f"{self.text}({', '.join(filter(None, [size, self.dtype, self.storage]))})"


def _shape(sizes: tuple[Any, ...]) -> Shape | None:
    """Sizes one by one or as one tuple, so that `()` can mean 0-d. None at all means inferred."""
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        return tuple(sizes[0])
    return sizes or None


def normal(*shape: int | Shape, scale: float = 1.0, **facts: Any) -> Tensor:
    """Normal values around zero. `facts` are fields of `Tensor`."""
    if not 0 <= scale < math.inf:
        raise SpecError(f"a scale is a finite number from 0 up, not {scale}")
    return Tensor(_shape(shape), lambda rng, size: rng.normal(0, scale, size), "normal", **facts)


def uniform(*shape: int | Shape, low: float = -1.0, high: float = 1.0, **facts: Any) -> Tensor:
    """Values spread evenly between `low` and `high`."""
    if not 0 <= high - low < math.inf:
        raise SpecError(f"low and high are finite, with low the smaller, not {low} and {high}")
    text = f"uniform[{low:g}, {high:g}]"
    return Tensor(_shape(shape), lambda rng, size: rng.uniform(low, high, size), text, **facts)


def positive(*shape: int | Shape, **facts: Any) -> Tensor:
    """Values between 0.5 and 2, for an input that must stay positive, such as a variance."""
    return uniform(*shape, low=0.5, high=2.0, **{"role": "fixed", **facts})


def indices(*shape: int | Shape, low: int = 0, high: int, **facts: Any) -> Tensor:
    """Whole numbers from `low` up to but excluding `high`: indices, lengths, labels or masks."""
    if low >= high and 0 not in (_shape(shape) or ()):
        raise SpecError(f"no index is at least low={low} and below high={high}")
    return Tensor(
        _shape(shape),
        lambda rng, size: rng.integers(low, high, size),
        f"indices[{low}, {high})",
        **{"role": "index", **facts},
    )


def constant(values: Any, **facts: Any) -> Tensor:
    """Exactly these values: a number, nested lists or a NumPy array."""
    import numpy as np

    array = np.array(values)
    return Tensor(array.shape, lambda rng, size: array, "constant", **{"role": "fixed", **facts})
