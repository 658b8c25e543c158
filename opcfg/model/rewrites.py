"""Changes to the float model before it is quantized, as data that a recipe can hold."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph
from opcfg.graph.symbol_json import to_json
from opcfg.model.network import network_of
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import require_choice

REPAIR, EQUALIZE, SMOOTH, CORRECT = STEPS = ("repair", "equalize", "smooth", "correct-bias")
_OPERATIONS: dict[str, np.ufunc] = {"multiply": np.multiply, "add": np.add}


@dataclass(frozen=True, eq=False)
class Adjustment:
    """One of `STEPS` creates a parameter of `layer`, or multiplies it by `values`, or adds them.

    view: the shape in which the parameter meets the values.
    """

    step: str
    layer: str
    parameter: str
    operation: str
    values: Array
    view: tuple[int, ...] = (-1,)

    @classmethod
    def of(cls, content: Any) -> "Adjustment":
        require_choice("step", content["step"], STEPS)
        require_choice("operation", content["operation"], (*_OPERATIONS, "create"))
        values = np.array(content["values"], np.float64)
        if not np.isfinite(values).all():
            raise ValueError("an adjustment must hold finite numbers")
        names = (str(content[key]) for key in ("step", "layer", "parameter", "operation"))
        step, layer, parameter, operation = names
        return cls(step, layer, parameter, operation, values, tuple(map(int, content["view"])))

    def applied(self, params: dict[str, Array]) -> Array:
        if self.operation == "create":
            return self.values.astype(np.float32)
        try:
            old = params[self.parameter]
            new = _OPERATIONS[self.operation](old.reshape(self.view), self.values)
            return np.asarray(new, old.dtype).reshape(old.shape)
        except (KeyError, ValueError):
            raise OpcfgError(f"the recipe does not fit the parameter {self.parameter!r}") from None


@dataclass(frozen=True)
class Rewrites:
    """`graph` takes the place of the model's own, unless it is None."""

    steps: tuple[str, ...] = ()
    adjustments: tuple[Adjustment, ...] = ()
    graph: Graph | None = None

    def then(
        self, step: str, adjustments: Iterable[Adjustment] = (), graph: Graph | None = None
    ) -> "Rewrites":
        made = (*self.adjustments, *adjustments)
        return replace(self, steps=(*self.steps, step), adjustments=made, graph=graph or self.graph)

    def uncorrected(self, layers: Iterable[str]) -> "Rewrites":
        """A layer in float32 has no error for its bias to correct."""
        dropped = {(CORRECT, layer, "add") for layer in layers}
        kept = (a for a in self.adjustments if (a.step, a.layer, a.operation) not in dropped)
        return replace(self, adjustments=tuple(kept))

    def content(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "graph": self.graph and json.loads(to_json(self.graph)),
            "adjustments": [{**vars(a), "values": a.values.tolist()} for a in self.adjustments],
        }

    @classmethod
    def of(cls, content: Any) -> "Rewrites":
        graph = None if content["graph"] is None else network_of(content["graph"], "rewrites")
        adjustments = tuple(map(Adjustment.of, content["adjustments"]))
        return cls(tuple(map(str, content["steps"])), adjustments, graph)


UNCHANGED = Rewrites()


def fingerprint(network: Graph) -> str:
    """Of the layers, their attributes and their connections."""
    layers = [(n.name, n.facts.operator, n.attrs, n.sources) for n in network.nodes]
    text = json.dumps([layers, network.outputs], sort_keys=True, default=attrgetter("node", "port"))
    return hashlib.sha256(text.encode()).hexdigest()


def rewritten(study: Study, rewrites: Rewrites) -> Study:
    """The study of the rewritten model. It holds the parameters, so it stays in its worker."""
    params = dict(study.load("params"))
    for adjustment in rewrites.adjustments:
        params[adjustment.parameter] = adjustment.applied(params)
    network = rewrites.graph or study.network
    return replace(study, network=network, params=tuple(params), held={"params": params})


def unused_name(network: Graph, stem: str) -> str:
    taken = stem in network.by_name or stem in network.tensors
    return unused_name(network, f"{stem}_") if taken else stem
