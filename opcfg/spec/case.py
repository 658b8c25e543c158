"""A case: one graph with every choice made. A single operator is a one-node graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from opcfg.spec import dtypes as dtype_names
from opcfg.spec.accuracy import CONDITIONED, EXACT, POINTWISE, UNIT_SCALE, Accuracy
from opcfg.spec.args import (
    DROP,
    Derived,
    Link,
    call_by_name,
    is_input,
    parameters,
    required,
    tensors_in,
)
from opcfg.spec.errors import SpecError, did_you_mean
from opcfg.spec.front import Front
from opcfg.spec.int8 import Int8
from opcfg.spec.known import KnownFailure
from opcfg.spec.op import Draws, NoGradient, Subgraph
from opcfg.spec.tensor import Tensor

SINGLE = "op"
"""The name of the node in a one-operator case."""


@dataclass(frozen=True)
class Facts:
    """What an entry states about its operator. `Op` describes the fields."""

    operator: str
    reference: Callable[..., Any] | None = None
    accuracy: Accuracy | Callable[..., Accuracy] = CONDITIONED
    returns: Callable[..., Any] | None = None
    updates: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    dtypes: tuple[str, ...] = dtype_names.FLOATS
    mixed: bool = False
    differentiable: bool | int | NoGradient = True
    objective: Callable[..., Any] | None = None
    canonical: Callable[..., Any] | None = None
    random: bool = False
    draws: Draws | None = None
    sparse: bool | Callable[..., str | None] = False
    in_place: Sequence[int] = ()
    setup: Callable[[Any], object] | None = None
    front: Front | None = None

    def accuracy_for(self, args: Mapping[str, Any]) -> Accuracy:
        rule = self.accuracy
        return rule if isinstance(rule, Accuracy) else call_by_name(rule, args)

    def depends_on(self, argument: str) -> bool:
        """Whether a function that tells the results may take this argument."""
        functions = filter(None, [self.reference, self.returns, *self.updates.values()])
        taken = [parameter for f in functions for parameter in parameters(f).values()]
        return any(p.name == argument or p.kind is p.VAR_KEYWORD for p in taken)

    @property
    def has_training_mode(self) -> bool:
        functions = [self.reference, *self.updates.values()]
        return any(f is not None and "training" in parameters(f) for f in functions)


@dataclass(frozen=True)
class CaseNode:
    """An operator as a case declares it. Derived arguments stay so, and follow any change."""

    name: str
    entry: str
    facts: Facts
    declared: Mapping[str, Any]

    @cached_property
    def args(self) -> dict[str, Any]:
        """The arguments, derived as far as they can be without drawing any data."""
        args = {name: value for name, value in self.declared.items() if value is not DROP}
        for name in self.derivation_order():
            rule = args[name]
            if rule.from_values or any(
                isinstance(args.get(need), Derived) for need in parameters(rule.function)
            ):
                continue
            args[name] = self.derive(name, args)
            if args[name] is DROP:
                del args[name]
        return args

    def derivation_order(self) -> list[str]:
        rules = {name: rule for name, rule in self.declared.items() if isinstance(rule, Derived)}
        if not rules:
            return []
        needs = {n: [p for p in parameters(r.function) if p in rules] for n, r in rules.items()}
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1]
            problem = f"derived arguments form a cycle: {' -> '.join(cycle)}"
            raise SpecError.at(self.entry, cycle[0], problem) from None

    def derive(self, name: str, args: Mapping[str, Any]) -> Any:
        function = self.declared[name].function
        for need in required(function):
            if need not in args:
                problem = f"depends on {need!r}, which is not declared{did_you_mean(need, args)}"
                raise SpecError.at(self.entry, name, problem)
        try:
            return call_by_name(function, args)
        except Exception as error:
            problem = f"deriving it raised {type(error).__name__}: {error}"
            if any(t.shape is None for t in tensors_in(args)) and "NoneType" in problem:
                problem += "; an inferred shape is known only to from_values"
            raise SpecError.at(self.entry, name, problem) from error

    def with_args(self, changes: Mapping[str, Any]) -> "CaseNode":
        return replace(self, declared={**self.declared, **changes})

    @property
    def inputs(self) -> dict[str, Any]:
        return {name: value for name, value in self.args.items() if is_input(value)}


@dataclass(frozen=True, repr=False)
class Case:
    """One thing to check.

    values: the name of the special values that its data holds, if any.
    native: run with oneDNN switched off.
    illegal: MXNet must refuse it.
    int8: the setting with which it goes through MXNet's quantizer, if it does.
    memory: how its inputs lie in memory, if not each in a plain array of its own.
    relatives: legal cases of the same entry, from which checks take other attributes.
    variation: the name of the entry's variation, or illegal input, that it comes from.
    changes: the names of the general inputs that made it from a declared case.
    is_near_miss: it was made blindly from a pattern, so it may not be a valid graph.
    twin: the id of the case whose data it gets, if not its own.
    sampled_for: if it comes from the default run's brief sample, the checks that it gets there.
    known_failures: those that a config declares for it.
    places: "file:line" by argument, and under "" for the entry, if it comes from a config.
    """

    id: str
    entry: str
    nodes: tuple[CaseNode, ...]
    outputs: tuple[Link, ...] = ()
    subgraph: Subgraph | None = None
    dtype: str = "float32"
    values: str = ""
    native: bool = False
    illegal: bool = False
    int8: Int8 | None = None
    memory: str = ""
    relatives: tuple["Case", ...] = field(default=(), compare=False)
    variation: str = ""
    changes: tuple[str, ...] = ()
    is_near_miss: bool = False
    twin: str = ""
    sampled_for: frozenset[str] = field(default=frozenset(), compare=False)
    known_failures: tuple[KnownFailure, ...] = field(default=(), compare=False)
    places: Mapping[str, str] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return f"Case({self.id!r})"

    @property
    def data_id(self) -> str:
        """What seeds the data. Native kernels get the same data as oneDNN's."""
        return self.twin or self.id

    @property
    def ops(self) -> list[str]:
        return [node.facts.operator for node in self.nodes]

    @property
    def args(self) -> dict[str, Any]:
        """All arguments; those of a graph as "node.argument"."""
        return {
            name if node.name == SINGLE else f"{node.name}.{name}": value
            for node in self.nodes
            for name, value in node.args.items()
        }

    @property
    def is_elementwise(self) -> bool:
        """Whether each output element comes from one element of each input, without a sum."""
        return all(
            node.facts.accuracy_for(node.args) in (EXACT, POINTWISE, UNIT_SCALE)
            for node in self.nodes
        )

    @property
    def front(self) -> Front | None:
        """The call of the Python front end, if the case is one."""
        return self.nodes[0].facts.front if self.nodes else None

    @property
    def is_random(self) -> bool:
        return any(node.facts.random for node in self.nodes)

    def tensors(self) -> Iterator[Tensor]:
        for node in self.nodes:
            yield from tensors_in(node.args)

    def variant(self, label: str, **changes: Any) -> "Case":
        return replace(self, id=f"{self.id}/{label}", changes=(*self.changes, label), **changes)

    def with_node(self, changed: CaseNode) -> "Case":
        nodes = tuple(changed if node.name == changed.name else node for node in self.nodes)
        return replace(self, nodes=nodes)

    def map_args(self, change: Callable[[Any], Any]) -> "Case":
        nodes = (n.with_args({k: change(v) for k, v in n.declared.items()}) for n in self.nodes)
        return replace(self, nodes=tuple(nodes))
