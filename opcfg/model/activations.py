"""Every tensor of a model for one batch, as its layers give them one at a time."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from opcfg.backend import subgraphs
from opcfg.backend.exported import load_symbol
from opcfg.backend.loader import load_mxnet
from opcfg.graph.graph import Node, Source
from opcfg.graph.passes import fused_groups
from opcfg.graph.symbol_json import graph_of, to_json
from opcfg.model.study import Session, Study
from opcfg.numerics.arrays import Array
from opcfg.spec.op import ANYTHING, Subgraph
from opcfg.spec.tensor import Shape
from opcfg.trial.finding import Failure

FUSION = Subgraph(ANYTHING)


@dataclass(frozen=True)
class Activation:
    """`file` is its name in the study."""

    file: str
    shape: Shape
    dtype: str
    low: float
    high: float


@dataclass(frozen=True)
class Activations:
    """`failure` names the layer at which MXNet failed, if it did. No later one has tensors."""

    tensors: Mapping[Source, Activation]
    failure: tuple[str, Failure] | None = None


def activations(session: Session) -> Activations:
    layers = session.study.network.nodes
    whole = session.attempt(_record, len(layers))
    if not isinstance(whole, Failure):
        return Activations(whole)
    counts = range(1, len(layers))
    sound = bisect_left(
        counts, True, key=lambda n: isinstance(session.attempt(_record, n), Failure)
    )
    return Activations(session.ask(_record, sound), (layers[sound].name, whole))


def first_batch(study: Study) -> dict[str, Array]:
    return {**study.load("params"), **next(study.batches("data"))}


def _record(study: Study, count: int) -> dict[Source, Activation]:
    """The variables, and the results of the first `count` layers."""
    network, given = study.network, first_batch(study)
    edges = [e for layer in network.nodes[:count] for e in network.results_of([layer.name])]
    arrays = dict[Source, Array]((name, given[name]) for name in network.tensors)
    arrays |= dict(zip(edges, study.model(edges).run(given) if edges else (), strict=True))
    # Inside the model, a result also depends on the memory and layout that its neighbours leave.
    for layer in network.nodes[:count]:
        # Some layers need the others to infer a shape. One that is at fault fails its own check.
        with suppress(load_mxnet().MXNetError):
            arrays |= _alone(study, layer, arrays)
    recorded = {}
    for number, (edge, values) in enumerate(arrays.items()):
        study.save(f"tensor{number}", values)
        finite = values[np.isfinite(values)]
        ends = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        recorded[edge] = Activation(f"tensor{number}", values.shape, values.dtype.name, *ends)
    return recorded


def _alone(study: Study, layer: Node, arrays: Mapping[Source, Array]) -> dict[Source, Array]:
    results = study.network.results_of([layer.name])
    if not (layer.sources and results):
        return {}
    cut = {edge: f"input{number}" for number, edge in enumerate(dict.fromkeys(layer.sources))}
    outputs = study.model(results, cut).run({name: arrays[edge] for edge, name in cut.items()})
    return dict(zip(results, outputs, strict=True))


def chains(session: Session) -> Sequence[list[str]]:
    """The layers that each fused node holds, or none if the graph pass fails."""
    found = session.attempt(_chains)
    return [] if isinstance(found, Failure) else found


def _chains(study: Study) -> list[list[str]]:
    fused = subgraphs.fuse(load_symbol(to_json(study.network)), FUSION, first_batch(study))
    return [
        held
        for held in fused_groups(graph_of(fused)).values()
        if {*held} <= {*study.network.by_name}
    ]
