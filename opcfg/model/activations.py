"""Every tensor of a model for one batch, as its layers give them one at a time."""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.exported import load_symbol
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.passes import fused_groups
from opcfg.graph.symbol_json import graph_of, to_json
from opcfg.model import integers
from opcfg.model.describing import describe, expected_of
from opcfg.model.network import cut_out, has_open_shape, results_by_layer
from opcfg.model.study import Session, Study
from opcfg.numerics.arrays import Array, narrow
from opcfg.numerics.reference import ReferenceFailed
from opcfg.spec.args import Link
from opcfg.spec.op import ANYTHING, Subgraph
from opcfg.spec.tensor import Shape
from opcfg.trial.finding import Failure

FUSION = Subgraph(ANYTHING)
Arrays = Mapping[Source, Array]


@dataclass(frozen=True)
class Activation:
    """`file` is its name in the study."""

    file: str
    shape: Shape
    dtype: str
    low: float
    high: float

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Tensors = Mapping[Source, Activation]


@dataclass(frozen=True)
class Activations:
    """The later layers go on from sound values after either kind of layer that is named here.

    failures: how MXNet failed. The layer's tensors are its reference's, if it has one.
    spoiled: the parameters that make NaN in a layer. Its tensors have 0 there.
    """

    tensors: Tensors
    failures: Mapping[str, Failure] = field(default_factory=dict)
    spoiled: Mapping[str, list[str]] = field(default_factory=dict)


def activations(
    session: Session, layers: Sequence[Node] | None = None, given: Tensors | None = None
) -> Activations:
    """Of all layers; or of these, with the `given` tensors for what comes before them."""
    network = session.study.network
    layers = network.nodes if layers is None else layers
    tensors = dict(session.ask(_variables) if given is None else given)
    results = results_by_layer(network)
    files = {edge: tensor.file for edge, tensor in tensors.items()}
    files |= {edge: uuid.uuid4().hex for layer in layers for edge in results[layer.name]}
    failures, spoiled = {}, dict[str, list[str]]()
    for layer, outcome in zip(layers, session.each(_run, layers, results, files), strict=True):
        if isinstance(outcome, Failure):
            failures[layer.name] = outcome
            outcome = session.attempt(_stand_in, layer, results, files)
        made, causes = ({}, []) if isinstance(outcome, Failure) else outcome
        tensors |= made
        spoiled |= {layer.name: causes} if causes else {}
    return Activations(tensors, failures, spoiled)


def first_batch(study: Study) -> dict[str, Array]:
    return {**study.load("params"), **next(study.batches("data"))}


def kept(study: Study, values: Array, file: str = "") -> Activation:
    file = file or uuid.uuid4().hex
    study.save(file, values)
    finite = values[np.isfinite(values)]
    ends = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return Activation(file, values.shape, values.dtype.name, *ends)


def run_alone(study: Study, layer: Node, results: Sequence[Link], arrays: Arrays) -> Arrays:
    """In the model, a result also depends on the memory and layout that its neighbours leave."""
    if not results:
        return {}
    if has_open_shape(layer):
        layer = _with_inferred_shape(study, layer)
    graph, edges = cut_out(layer, results)
    outputs = study.model_of(graph).run({name: arrays[edge] for name, edge in edges.items()})
    return dict(zip(results, outputs, strict=True))


def _with_inferred_shape(study: Study, layer: Node) -> Node:
    network, known = study.network, {name: x.shape for name, x in first_batch(study).items()}
    symbol = load_symbol(to_json(network.cut([*network.outputs, Link(layer.name)])))
    shape = symbols.infer_shapes(symbol, known)[1][-1]
    return layer if shape is None else replace(layer, attrs={**layer.attrs, "shape": str(shape)})


def _variables(study: Study) -> Tensors:
    given = first_batch(study)
    return {name: kept(study, given[name]) for name in study.network.tensors if name in given}


def _inputs(study: Study, layer: Node, files: Mapping[Source, str]) -> Arrays | None:
    if not all(edge in files and study.has(files[edge]) for edge in layer.sources):
        return None
    return {edge: study.load(files[edge]) for edge in layer.sources}


def _run(
    study: Study, layer: Node, results: Mapping[str, list[Link]], files: Mapping[Source, str]
) -> tuple[Tensors, list[str]]:
    if (arrays := _inputs(study, layer, files)) is None:
        return {}, []
    made = run_alone(study, layer, results[layer.name], arrays)
    causes = _causes_of_nan(study, layer, results[layer.name], arrays) if _has_nan(made) else []
    if causes:
        made = {edge: np.where(np.isfinite(y), y, y.dtype.type(0)) for edge, y in made.items()}
    return {edge: kept(study, y, files[edge]) for edge, y in made.items()}, causes


def _stand_in(
    study: Study, layer: Node, results: Mapping[str, list[Link]], files: Mapping[Source, str]
) -> tuple[Tensors, list[str]]:
    try:
        right = _by_reference(layer, _inputs(study, layer, files) or {})
    except (ReferenceFailed, Unsupported):
        right = {}
    return {e: kept(study, right[e], files[e]) for e in results[layer.name] if e in right}, []


def _by_reference(layer: Node, arrays: Arrays) -> Arrays:
    if integers.is_kernel(layer):
        graph, edges = cut_out(layer, [Link(layer.name)])
        given = {name: arrays[edge].dtype.name for name, edge in edges.items()}
        _, (dtype,) = symbols.infer_dtypes(load_symbol(to_json(graph)), given)
        made = integers.right_results(layer, [arrays[edge] for edge in layer.sources], dtype)
        return {Link(layer.name, port): values for port, values in enumerate(made)}
    if isinstance(described := describe(layer), str):
        return {}
    return {edge: narrow(y.values, y.dtype) for edge, y in expected_of(described, arrays).items()}


def _has_nan(arrays: Arrays) -> bool:
    return any(np.isnan(values).any() for values in arrays.values())


def _causes_of_nan(study: Study, layer: Node, results: Sequence[Link], arrays: Arrays) -> list[str]:
    """The parameters behind an input that holds NaN, or with ones in whose place there is none."""
    behind = {edge: list(study.network.cut([edge]).tensors) for edge in arrays}
    fixed = [edge for edge, names in behind.items() if {*names} <= {*study.params}]
    causes = [edge for edge in fixed if _has_nan({edge: arrays[edge]})] or [
        edge
        for edge in fixed
        if not _has_nan(
            run_alone(study, layer, results, {**arrays, edge: np.ones_like(arrays[edge])})
        )
    ]
    return list(dict.fromkeys(name for edge in causes for name in behind[edge]))


def fused_network(session: Session) -> Graph | None:
    """What oneDNN's pass makes of the model, unless that fails."""
    found = session.attempt(_fused)
    return None if isinstance(found, Failure) else found


def chains(session: Session) -> Sequence[list[str]]:
    """The layers that each fused node holds, or none if the graph pass fails."""
    fused, known = fused_network(session), session.study.network.by_name
    return [held for held in fused_groups(fused).values() if {*held} <= {*known}] if fused else []


def _fused(study: Study) -> Graph:
    symbol = load_symbol(to_json(study.network))
    return graph_of(subgraphs.fuse(symbol, FUSION, first_batch(study)))
