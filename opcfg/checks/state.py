"""`state`: nothing that an earlier call leaves behind may change a result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opcfg.backend.instantiate import instantiate
from opcfg.checks.subject import Subject, run_other
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import Call, Data, Hybridize, Program, Redraw, Reload
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Link, is_input
from opcfg.spec.case import Case, Facts
from opcfg.spec.variants import axes_of, resize

_MODES = {
    "": Hybridize(),
    "static_alloc, ": Hybridize(static_alloc=True),
    "static_shape, ": Hybridize(static_alloc=True, static_shape=True),
}
_RELATIVES, _OUTPUTS = 2, 4
_CAST_STORAGE = Facts("cast_storage", lambda data: data, EXACT)


def programs(subject: Subject) -> Iterator[Program]:
    case, fusion, reload = subject.case, subject.fusion, "export and reload"
    seeding = [Redraw(label="seeding")] * case.is_random
    yield subject.program(*fusion, Call(), *seeding, Reload(label=reload), Call(label=reload))
    yield from _each_output_alone(subject)
    yield from _with_nothing_stored(subject)
    later = _later_data(subject)
    is_stateful = any(node.facts.updates for node in subject.graph.nodes)
    for mode, hybridize in _MODES.items():
        yield subject.program(
            *fusion,
            hybridize,
            Call(label=f"{mode}first call"),
            Call(reuses_arrays=not is_stateful, label=f"{mode}second call"),
            *(Call(data, label=mode + name) for name, data in later.items()),
        )
    # Both run at sizes that this process has not seen.
    for growth, relative in enumerate(_nearest_relatives(case), start=2):
        label = f"after {relative.id}"
        other = run_other(_grown(relative, growth), subject.seed, label)
        graph = instantiate(_grown(case, growth), subject.seed)
        yield subject.program(*other, *fusion, Call(label=label), graph=graph)


def _each_output_alone(subject: Subject) -> Iterator[Program]:
    """A kernel is told not to write the outputs that nothing takes."""
    graph, count = subject.graph, len(subject.expected())
    last = graph.nodes[-1]
    needs_all = last.facts.canonical or last.facts.draws or last.facts.in_place
    if count > 1 and not (graph.outputs or needs_all):
        for port in range(min(count, _OUTPUTS)):
            alone = replace(graph, outputs=(Link(last.name, port),))
            yield subject.program(*subject.fusion, Call(label=f"only output {port}"), graph=alone)


def _with_nothing_stored(subject: Subject) -> Iterator[Program]:
    """A sparse array of zeros has no memory, so a kernel may return without clearing its result.

    A static block keeps an inner result from call to call, where that shows.
    """
    graph, last = subject.graph, subject.graph.nodes[-1]
    sparse = [name for name in graph.storages if graph.tensors[name].role == "data"]
    if not sparse:
        return
    zeros = {name: np.zeros_like(graph.data[name]) for name in sparse}
    emptied = Call({**graph.data, **zeros}, label="nothing stored")
    yield subject.program(emptied)
    if not (graph.outputs or last.facts.updates or last.facts.canonical or last.facts.draws):
        inputs = {"data": Link(last.name)}
        dense = Node("dense", _CAST_STORAGE, {"stype": "default"}, inputs, (), last.release)
        longer = replace(graph, nodes=(*graph.nodes, dense))
        again = replace(emptied, label="static_alloc, nothing stored")
        yield subject.program(Hybridize(static_alloc=True), Call(), again, graph=longer)


def _later_data(subject: Subject) -> dict[str, Data | None]:
    """What a block is called with after its first data, by the label of that call."""
    others = {
        "new data": instantiate(subject.case, (subject.seed, "again")),
        "new shapes": instantiate(_grown(subject.case, 1), subject.seed),
    }
    # Attributes that follow the data or its shape make another graph, not another call.
    fitting = {name: graph.data for name, graph in others.items() if _fits(graph, subject.graph)}
    return {**fitting, "first data again": None}


def _fits(graph: Graph, original: Graph) -> bool:
    nodes = zip(graph.nodes, original.nodes, strict=True)
    return all((a.attrs, a.inputs) == (b.attrs, b.inputs) for a, b in nodes)


def _grown(case: Case, growth: int) -> Case:
    for name, uses in axes_of(case).items():
        case = resize(case, name, uses[0] + growth)
    return case


def _nearest_relatives(case: Case) -> Iterator[Case]:
    """Cases with the same first input that differ least, which a cache key may confuse."""
    args = case.args
    leading = next((name for name, value in args.items() if is_input(value)), "")

    def differences(other: Case) -> int:
        others = other.args
        return sum(repr(args.get(name)) != repr(others.get(name)) for name in {*args, *others})

    alike = [c for c in case.relatives if repr(c.args.get(leading)) == repr(args.get(leading))]
    yield from sorted(filter(differences, alike), key=differences)[:_RELATIVES]
