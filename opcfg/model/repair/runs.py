"""Runs a draft of the model, or a part of it, and compares the results. This runs in a worker."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opcfg.backend import subgraphs
from opcfg.backend.arrays import to_numpy
from opcfg.backend.exported import load_symbol
from opcfg.backend.kernels import variables_of
from opcfg.backend.model import Model
from opcfg.graph.graph import Graph, Source
from opcfg.graph.program import Action, Call, Environment, Fuse, Hybridize, Quantize
from opcfg.graph.symbol_json import to_json
from opcfg.model.activations import FUSION, first_batch
from opcfg.model.describing import described_model
from opcfg.model.repair.reference import Reference, on_real_inputs, work_out
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.numerics.compare import compare
from opcfg.numerics.expected import Expected
from opcfg.spec.int8 import Int8

_TIMED_CALLS = 7


@dataclass(frozen=True)
class Draft:
    """A symbol file as it would be written, and its graph."""

    text: str
    graph: Graph


@dataclass(frozen=True)
class Part:
    """A symbol whose outputs are these values of the original model.

    fed: the values that it takes from the reference, with the variable of each.
    """

    text: str
    edges: tuple[Source, ...]
    fed: tuple[tuple[Source, str], ...] = ()

    @classmethod
    def of(cls, graph: Graph, edges: Sequence[Source], cut: Mapping[Source, str]) -> "Part":
        part = graph.cut(edges, cut)
        fed = tuple((edge, name) for edge, name in cut.items() if name in part.tensors)
        return cls(to_json(part), tuple(edges), fed)


@dataclass(frozen=True)
class Way:
    name: str
    is_fused: bool = False
    is_static: bool = False
    int8: Int8 | None = None
    follows_plain: bool = False

    @property
    def actions(self) -> tuple[Action, ...]:
        """As the register's patterns read it."""
        fusing = (Fuse(FUSION),) if self.is_fused else ()
        passes = (Quantize(self.int8, ()),) if self.int8 else fusing
        return *passes, Hybridize(self.is_static, self.is_static), Call()


ALONE = Way("alone")
WAYS = (
    Way("plain"),
    Way("static", is_static=True),
    Way("fused", is_fused=True),
    Way("fused and static", is_fused=True, is_static=True),
)
# oneDNN's cache keeps the layouts that an earlier run of the model chose, and they change others.
PROOFS = (ALONE, *WAYS, Way("fused and static, after a plain run", True, True, follows_plain=True))


def _prepared(study: Study, text: str, way: Way, given: Mapping[str, Array]) -> tuple[Model, Any]:
    symbol = load_symbol(text)
    if way.is_fused:
        symbol = subgraphs.fuse(symbol, FUSION, given)
    flags = {"active": True, "static_alloc": way.is_static, "static_shape": way.is_static}
    model = Model(symbol, study.network.needs_numpy_shapes, hybridize=flags)
    return model, model.arrays(given)


def _calls(study: Study, part: Part, way: Way, given: Mapping[str, Array]) -> list[list[Array]]:
    """The outputs of two calls: the second meets the memory and layouts that the first left."""
    if way.follows_plain:
        _calls(study, part, WAYS[0], given)
    model, arrays = _prepared(study, part.text, way, given)
    return [list(map(to_numpy, model.call(arrays))) for _ in range(1 if way == ALONE else 2)]


def _difference(edges: Sequence[Source], got: Sequence[Array], right: Iterable[Expected]) -> str:
    if len(got) != len(edges):
        return f"expected {len(edges)} outputs, got {len(got)}"
    found = (compare(y, due, _title(edge)) for edge, y, due in zip(edges, got, right, strict=True))
    return next((outcome.message for outcome in found if outcome.symptom), "")


def _title(edge: Source) -> str:
    return edge if isinstance(edge, str) else edge.node + f":{edge.port}" * bool(edge.port)


def wrong_inside(
    study: Study, setting: Environment, reference: Reference, part: Part, way: Way
) -> str:
    """What is wrong with the results of the model or of its beginning; "" if nothing is."""
    os.environ.update(variables_of(setting))
    right = [reference.inside(study, edge) for edge in part.edges]
    calls = _calls(study, part, way, first_batch(study))
    return next(filter(None, (_difference(part.edges, got, right) for got in calls)), "")


def wrong_alone(
    study: Study, setting: Environment, reference: Reference, parts: Sequence[Part]
) -> list[str]:
    """The same for each layer, on the reference's inputs."""
    os.environ.update(variables_of(setting))
    given, found = first_batch(study), []
    for part in parts:
        fed = {name: reference.values(study, edge) for edge, name in part.fed}
        (got,) = _calls(study, part, ALONE, given | fed)
        right = (reference.alone(study, edge) for edge in part.edges)
        found.append(_difference(part.edges, got, right))
    return found


def past_rounding(
    study: Study,
    setting: Environment,
    reference: Reference,
    parts: tuple[Part, Part],
    way: Way,
    place: int,
) -> Reference | None:
    """A reference that goes on from this layer's real results, if those are right for its inputs.

    A sort, a threshold or a cancellation turns a rightful rounding error into a large difference.
    `parts` end before the layer and with it.
    """
    os.environ.update(variables_of(setting))
    graph = described_model(study, first_batch(study))
    before, after = (
        dict(zip(part.edges, _calls(study, part, way, graph.data)[-1], strict=False))
        if part.edges
        else {}
        for part in parts
    )
    own = on_real_inputs(graph, graph.nodes[place], dict([*graph.data.items(), *before.items()]))
    if own is None:
        return None
    edges, got = list(after), list(after.values())
    former = [reference.inside(study, edge) for edge in edges]
    # A difference that does not come again was garbage, which no rounding explains.
    if not _difference(edges, got, former) or _difference(edges, got, map(own.get, edges, former)):
        return None
    later = work_out(study, place + 1, after)
    return None if isinstance(later, str) else Reference({**reference.due, **later.due})


def milliseconds(study: Study, text: str, way: Way) -> float:
    """The quickest of several calls."""
    model, arrays = _prepared(study, text, way, first_batch(study))
    times = []
    for _ in range(_TIMED_CALLS):
        start = time.perf_counter()
        for output in model.call(arrays):
            output.wait_to_read()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)
