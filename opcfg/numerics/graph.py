"""A case made concrete: operators, attributes and data, with nothing left to infer or derive."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opcfg.numerics.arrays import Array
from opcfg.spec.args import Link
from opcfg.spec.case import Facts
from opcfg.spec.tensor import Tensor

Source = str | Link
"""Where an input comes from: a variable's name, or an earlier step's output."""


@dataclass(frozen=True)
class Step:
    name: str
    facts: Facts
    attrs: Mapping[str, Any]
    inputs: Mapping[str, Source | tuple[Source, ...]]
    release: int = 2

    def sources(self) -> Iterator[Source]:
        for value in self.inputs.values():
            yield from value if isinstance(value, tuple) else (value,)

    def updated(self) -> list[Source]:
        """The inputs that the operator declares it overwrites."""
        inputs = {name: self.inputs[name] for name in self.facts.updates}
        return list(replace(self, inputs=inputs).sources())

    def bind(self, look_up: Callable[[Source], Any]) -> dict[str, Any]:
        """The inputs by argument name, each replaced by what `look_up` gives for it."""
        return {
            name: tuple(map(look_up, value)) if isinstance(value, tuple) else look_up(value)
            for name, value in self.inputs.items()
        }


@dataclass(frozen=True)
class Graph:
    """`outputs` is empty when the outputs are all those of the last step."""

    steps: tuple[Step, ...]
    outputs: tuple[Link, ...]
    tensors: Mapping[str, Tensor]
    data: Mapping[str, Array]
    memory: str = ""
    """As `Case` has it."""

    def with_data(self, data: Mapping[str, Array]) -> "Graph":
        return replace(self, data={**self.data, **data})

    @property
    def storages(self) -> dict[str, str]:
        return {name: tensor.storage for name, tensor in self.tensors.items() if tensor.storage}

    @property
    def has_training_mode(self) -> bool:
        return any(step.facts.has_training_mode for step in self.steps)
