"""The one graph: of a case, of a user's model, and of what MXNet's passes make of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy.typing as npt

from opcfg.spec.args import Link
from opcfg.spec.case import Facts
from opcfg.spec.front import Front
from opcfg.spec.operators import canonical
from opcfg.spec.tensor import Tensor

Array = npt.NDArray[Any]
Source = str | Link
"""A value in a graph: a variable's name, or a node's output."""


@dataclass(frozen=True)
class Node:
    """An operator with its arguments.

    inputs: by argument name, or by position ("0") where the names are not known.
    subgraphs: what a control flow operator runs, or what a fused one holds.
    release: the major version of MXNet whose meaning the operator has.
    """

    name: str
    facts: Facts
    attrs: Mapping[str, Any]
    inputs: Mapping[str, Source | tuple[Source, ...]]
    subgraphs: tuple["Graph", ...] = ()
    release: int = 2

    @cached_property
    def operator(self) -> str:
        """The name in the newest release. `facts.operator` is the name as it was given."""
        return canonical(self.facts.operator)

    def input(self, name: str) -> Source:
        """An input that is not variadic."""
        source = self.inputs[name]
        assert not isinstance(source, tuple), name
        return source

    @property
    def sources(self) -> list[Source]:
        return list(_flat(self.inputs.values()))

    @property
    def updated(self) -> list[Source]:
        """The inputs that the operator declares it overwrites."""
        return list(_flat(self.inputs[name] for name in self.facts.updates))

    @property
    def held(self) -> list["Node"]:
        """The operators inside a fused node."""
        is_fused = self.operator.startswith("_sg_") and self.subgraphs
        return list(self.subgraphs[0].nodes) if is_fused else []

    def bind(self, look_up: Callable[[Source], Any]) -> dict[str, Any]:
        """The inputs by argument name, each replaced by what `look_up` gives for it."""
        return {
            name: tuple(map(look_up, value)) if isinstance(value, tuple) else look_up(value)
            for name, value in self.inputs.items()
        }


def _flat(inputs: Iterable[Source | tuple[Source, ...]]) -> Iterator[Source]:
    for value in inputs:
        yield from value if isinstance(value, tuple) else (value,)


@dataclass(frozen=True, eq=False)
class Graph:
    """`nodes` are in an order in which they can run.

    outputs: empty if they are all those of the last node, however many it has.
    tensors: the variables, and `data` the values of those that have any.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[Source, ...]
    tensors: Mapping[str, Tensor]
    data: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def _users(self) -> dict[str | Link, list[Node]]:
        users: dict[str | Link, list[Node]] = {}
        for node in self.nodes:
            for source in node.sources:
                users.setdefault(_owner(source), []).append(node)
        return users

    def find(self, *operators: str) -> list[Node]:
        return [node for node in self.nodes if node.operator in operators]

    def producer(self, source: object) -> Node | None:
        """The node whose output this is; None for a variable."""
        return self.by_name[source.node] if isinstance(source, Link) else None

    def users(self, of: Node | str) -> list[Node]:
        """The nodes that take a variable, or any output of a node, once for each edge."""
        return self._users.get(of if isinstance(of, str) else Link(of.name), [])

    def is_output(self, node: Node) -> bool:
        if not self.outputs:
            return node.name == self.nodes[-1].name
        return Link(node.name) in map(_owner, self.outputs)

    def output(self, place: int) -> Source:
        return self.outputs[place] if self.outputs else Link(self.nodes[-1].name, place)

    def downstream(self, node: Node) -> set[str]:
        """The names of the node, and of all that depend on it."""
        reached = {node.name}
        for other in self.nodes:
            if any(isinstance(s, Link) and s.node in reached for s in other.sources):
                reached.add(other.name)
        return reached

    def results_of(self, members: Collection[str]) -> list[Link]:
        """The outputs of these nodes that something else takes."""
        others = (node for node in self.nodes if node.name not in members)
        taken = [*(source for node in others for source in node.sources), *self.outputs]
        return list(dict.fromkeys(s for s in taken if isinstance(s, Link) and s.node in members))

    def with_data(self, data: Mapping[str, Array]) -> "Graph":
        return replace(self, data={**self.data, **data})

    def with_node(self, changed: Node, after: Iterable[Node] = ()) -> "Graph":
        """With `changed` in place of the node of its name, and the new nodes that it needs."""
        place = [node.name for node in self.nodes].index(changed.name)
        return replace(self, nodes=(*self.nodes[:place], *after, changed, *self.nodes[place + 1 :]))

    def cut(self, outputs: Iterable[Source], at: Mapping[Source, str] | None = None) -> "Graph":
        """The part that computes `outputs`. Each value in `at` becomes a variable of that name."""
        at = at or {}
        wanted = tuple(at.get(source, source) for source in outputs)
        needed = set(map(_owner, wanted))
        nodes = []
        for node in reversed(self.nodes):
            if Link(node.name) in needed:
                nodes.append(replace(node, inputs=node.bind(lambda s: at.get(s, s))))
                needed.update(map(_owner, nodes[-1].sources))
        tensors = {**self.tensors, **dict.fromkeys(at.values(), UNDRAWN)}
        return Graph(
            tuple(reversed(nodes)),
            wanted,
            {name: tensor for name, tensor in tensors.items() if name in needed},
            {name: values for name, values in self.data.items() if name in needed},
        )

    @property
    def front(self) -> Front | None:
        """The call of the Python front end, if its one node is that."""
        return self.nodes[0].facts.front if self.nodes else None

    @property
    def storages(self) -> dict[str, str]:
        return {name: tensor.storage for name, tensor in self.tensors.items() if tensor.storage}

    @property
    def has_training_mode(self) -> bool:
        return any(node.facts.has_training_mode for node in self.nodes)

    @property
    def needs_numpy_shapes(self) -> bool:
        """Whether MXNet 1 needs its NumPy semantics, without which a size of 0 means unknown."""
        return any(node.facts.operator.startswith("_np") for node in self.nodes) or any(
            values.size == 0 or values.ndim == 0 for values in self.data.values()
        )


def _owner(source: Source) -> Source:
    return source if isinstance(source, str) else Link(source.node)


def _no_fill(rng: object, shape: object) -> None:
    raise ValueError("this variable has no values")


UNDRAWN = Tensor(None, _no_fill, "variable")
"""A variable of which only the name is known."""
