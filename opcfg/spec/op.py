"""A registry entry, as it is declared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from opcfg.spec.accuracy import Accuracy
from opcfg.spec.args import Link
from opcfg.spec.front import Front

Args = Mapping[str, Any]


@dataclass(frozen=True)
class Fused:
    """A node that a backend must produce, with the fusion attributes that it must have."""

    operator: str
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        attrs = ", ".join(f"{name}={value}" for name, value in self.attrs.items())
        return f"{self.operator}({attrs})" if attrs else self.operator


def fused(operator: str, **attrs: Any) -> Fused:
    return Fused(operator, attrs)


@dataclass(frozen=True)
class Missing:
    """The release has no such fusion, so the pattern is `unsupported` there."""

    reason: str


Outcome = Sequence[Fused | str] | str
UNFUSED = "unfused"
"""The backend must leave the graph as it is."""
ANYTHING = "anything"
"""The backend may do as it likes, as long as the results are right."""


@dataclass(frozen=True)
class Subgraph:
    """Sends a graph through a subgraph backend, and says what must come out.

    into: every operator node of the result, in any order; or UNFUSED or ANYTHING.
    backend: oneDNN's backends and nodes go by their MXNet 2 names on both builds.
    on_mxnet1: what MXNet 1 makes of the graph, where that differs.
    options: passed to the backend's graph pass.
    """

    into: Outcome
    _: KW_ONLY
    backend: str = "ONEDNN"
    on_mxnet1: Outcome | Missing | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NoGradient:
    """`differentiable=False` with its reason.

    is_tried: the `gradient` check still asks for one, on the declared cases. MXNet must refuse, or
        give the right one.
    """

    reason: str
    is_tried: bool = False

    def __bool__(self) -> Literal[False]:
        return False


NO_BACKWARD = NoGradient("MXNet implements no backward pass for it", is_tried=True)
DISCRETE = NoGradient("its results are whole numbers or truth values")


@dataclass(frozen=True)
class Draws:
    """What a random operator draws. Given that, its outputs and gradients have one right value.

    recover: takes `outputs`, and the arguments as the reference does. It gives what was drawn,
        which the reference then gets as `draw`; or None if the call draws nothing.
    laws: takes `draws`, those of some calls along a first axis, and the arguments. It gives, by
        name, samples of independent values, each with its lower and upper bounds once sorted.
    calls: how many calls give the laws enough values.
    """

    recover: Callable[..., Any]
    laws: Callable[..., Mapping[str, tuple[Any, Any, Any]]]
    calls: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """Declares an operator, or a graph of them. What is left out is inherited from `based_on`.

    operator: the registered name. It defaults to `name` if MXNet has such an operator,
        and otherwise to the base's.
    args: constants, tensors, `each`, `rows`, `derived` and `from_values`, by argument name,
        by position ("0"), or by bound key ("data,kernel").
    variations: named changes to the first case. They add cases without multiplying them.
    illegal: named changes to the first case that MXNet must refuse.
    pairwise: cover every pair of alternatives, not their whole product.
    only_if: takes arguments by name and says whether that combination is a case.
    reference: NumPy code that takes arguments by name and returns the output, or a tuple of
        outputs. Masked elements are those that the operator leaves undefined. It may also take
        `training`, and `release` (1 or 2). It is inherited only by entries for the same operator.
    accuracy: an accuracy class or a `tolerance`, or a function that picks one by the arguments.
    returns: takes arguments by name, tensors as dtype names, and gives the output's dtype or a
        tuple of them. The default is the dtype of the first data input.
    updates: for each input that the operator overwrites, a function like the reference that
        gives its new value.
    dtypes: the dtypes to try, the base cases' first.
    mixed: whether the operands may differ in dtype.
    differentiable: True, False, a `NoGradient`, or how many leading outputs carry a gradient.
    objective: for an operator whose gradient is not that of its output. It is like the reference,
        may take `head`, and gives the terms whose sum backward differentiates.
    canonical: where the operator is free to choose signs or an order, takes the outputs and gives
        them in the form that the reference has.
    random: the operator draws from MXNet's generator.
    draws: for a random operator, what it draws and from which distribution.
    sparse: also try the operands in sparse storage. A function in place of True takes arguments by
        name, tensors as the names of their storage, and gives the first output's, or None for any.
    in_place: for an operator that works only with `out=` some of its inputs, their positions.
    setup: takes the `mxnet` module, and registers or loads an operator of your own.
    front: the entry is this call of the Python front end, and no registered operator.
    nodes: makes the entry a graph of other entries, whose arguments become "node.argument".
    outputs: the graph's outputs. The default is all those of the last node.
    fresh: take only the facts from the base, and none of its arguments or variations.
    abstract: the entry is only a base for others.
    external: the operator is not in MXNet's releases, so its name is taken on trust.
    """

    name: str
    _: KW_ONLY
    based_on: "Op | str | None" = None
    operator: str | None = None
    args: Args = field(default_factory=dict)
    variations: Mapping[str, Args | object] = field(default_factory=dict)
    illegal: Mapping[str, Args | object] = field(default_factory=dict)
    pairwise: bool | None = None
    only_if: Callable[..., bool] | None = None
    reference: Callable[..., Any] | None = None
    accuracy: Accuracy | Callable[..., Accuracy] | None = None
    returns: Callable[..., Any] | None = None
    updates: Mapping[str, Callable[..., Any]] | None = None
    dtypes: Sequence[str] | None = None
    mixed: bool | None = None
    differentiable: bool | int | NoGradient | None = None
    objective: Callable[..., Any] | None = None
    canonical: Callable[..., Any] | None = None
    random: bool | None = None
    draws: Draws | None = None
    sparse: bool | Callable[..., str | None] | None = None
    in_place: Sequence[int] | None = None
    setup: Callable[[Any], object] | None = None
    front: Front | None = None
    nodes: Mapping[str, "Op | str"] | None = None
    outputs: Sequence[Link] | None = None
    subgraph: Subgraph | None = None
    fresh: bool = False
    abstract: bool = False
    external: bool = False

    def __repr__(self) -> str:
        return f"Op({self.name!r})"
