"""One node at one moment of a program, as the functions of a defect's record see it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Backward, BackwardTwice, Call, Moment
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.int8 import Range
from opcfg.numerics.reference import ReferenceFailed, outputs_of
from opcfg.spec.args import parameters, required

_OF_THE_MOMENT = frozenset(("moment", "scene", "head", "head_gradients", "outer"))
"""A condition that takes none of these gives one answer for all actions on the same data."""


@dataclass(frozen=True, eq=False)
class Scene:
    """A record's function takes any of these by name:

    - the node's attributes, and its inputs as the reference takes them. A condition that needs
      one which the node lacks does not hold, so give it a default if it has one;
    - `node`, `graph` and `moment`, and `scene` for the methods here;
    - `training` and `release`, as a reference does;
    - `right`: gives the reference's result, with any arguments that it is passed changed;
    - `head`, the first head gradient, and `head_gradients`, all of them;
    - `outer`, in the second order, the weights of the first variable's gradient.

    `kernels` holds "onednn" and "native", as far as either may have run, and `ranges` what the
    quantizer has calibrated.
    """

    moment: Moment
    node: Node
    answers: Answers
    kernels: Collection[str] = ("onednn", "native")
    ranges: Mapping[str, Range] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        """With the data of this moment."""
        return self.answers.graph

    @cached_property
    def dtype(self) -> str:
        """Of the first input that is no index, or else the one that the node is asked for."""
        tensors, sources = self.graph.tensors, self.node.sources
        operands = [s for s in sources if s not in tensors or tensors[str(s)].role != "index"]
        if not sources:
            return str(self.node.attrs.get("dtype", "float32"))
        return self.dtype_of((operands or sources)[0])

    def dtype_of(self, source: Source) -> str:
        if source in self.graph.data:
            return self.graph.data[str(source)].dtype.name
        return self.answers.value(source, self.moment.call.training).dtype

    def values(self, source: Source, call: Call | None = None) -> Array:
        """What any value of the graph should hold, now or in another call, widened."""
        answers = self.answers
        if call and call.data is not self.moment.data:
            answers = answers.kept(
                call, lambda: Answers(self.moment.graph.with_data(call.data or {}))
            )
        if source in answers.graph.data:
            return widen(answers.graph.data[str(source)])
        return answers.value(source, self.moment.call.training).values

    def range_of(self, source: Source) -> Range | None:
        """The calibrated range of a value, if it has one."""
        return self.ranges.get(source if isinstance(source, str) else f"{source.node}_output")

    @property
    def heads(self) -> dict[str, Any]:
        action = self.moment.action
        heads = tuple(map(widen, action.heads)) if isinstance(action, Backward) else ()
        found = {"head": heads[0], "head_gradients": heads} if heads else {}
        if isinstance(action, BackwardTwice):
            found["outer"] = widen(next(iter(action.weights.values())))
        return found

    def holds(self, condition: Callable[..., object] | None) -> bool:
        if condition is None:
            return True
        if not _OF_THE_MOMENT.isdisjoint(parameters(condition)):
            return self._holds(condition)
        key = condition, self.node.name, self.moment.call.training
        return self.answers.kept(key, lambda: self._holds(condition))

    def _holds(self, condition: Callable[..., object]) -> bool:
        try:
            return self._names.issuperset(required(condition)) and bool(self.ask(condition))
        except ReferenceFailed:  # It asks for values that an illegal graph does not have.
            return False

    def ask(self, function: Callable[..., Any], /, **given: Any) -> Any:
        """Calls a record's function. `given` adds names, or overrides them."""
        known, inputs = {**self.node.attrs, **self._context, **given}, self.node.inputs
        wanted = [name for name in parameters(function) if name in known or name in inputs]
        with np.errstate(all="ignore"):
            return function(**{n: known[n] if n in known else self._input(n) for n in wanted})

    def _input(self, name: str) -> Array | tuple[Array, ...]:
        source = self.node.inputs[name]
        return tuple(map(self.values, source)) if isinstance(source, tuple) else self.values(source)

    @cached_property
    def _names(self) -> set[str]:
        return {*self.node.attrs, *self.node.inputs, *self._context}

    @cached_property
    def _context(self) -> dict[str, Any]:
        node, training = self.node, self.moment.call.training

        def right(**changes: Any) -> Any:
            inputs = {name: self._input(name) for name in node.inputs}
            return outputs_of(node, node.facts.reference, inputs, training, changes)

        return {
            "node": node,
            "graph": self.graph,
            "moment": self.moment,
            "scene": self,
            "training": training,
            "release": node.release,
            "right": right,
            **self.heads,
        }
