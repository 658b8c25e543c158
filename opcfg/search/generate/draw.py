"""The graph that has a given number, and the ways in which it is run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

from opcfg.backend.build import installed
from opcfg.checks import gradient
from opcfg.checks.ways import MODES, Way
from opcfg.graph.graph import Graph, Source
from opcfg.graph.program import Environment
from opcfg.numerics.answers import Answers
from opcfg.runner.jobs import Job
from opcfg.search.drawn import Drawn, id_of
from opcfg.search.generate import odd, palette, surrounded
from opcfg.search.generate.growing import Growing, Rejected
from opcfg.search.generate.networks import Network
from opcfg.search.generate.operators import add_operator
from opcfg.search.generate.steering import Steering
from opcfg.spec.args import Link
from opcfg.spec.case import Case
from opcfg.spec.errors import SpecError
from opcfg.spec.int8 import Int8
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW, VIEW
from opcfg.spec.operators import has_onednn_kernel, needs_onednn

KINDS = ("operator", "network", "odd")
_COUNTS = (2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8, 9, 10, 12, 16, 20)
_WAYS, _TRIES = 3, 12
_AXES = (2, 2, 1, 2, 2, 3, 2)
"""The spatial axes of networks, in turn."""
_LAP = 4
"""The last of every so many odd graphs is one operator amid plain arithmetic."""


def kind_of(number: int) -> str:
    return KINDS[number % len(KINDS)]


def draw(number: int, seed: int, is_steered: bool, attempt: int = 0) -> tuple[Drawn, Job]:
    """It depends on these arguments and on the build alone. Each `attempt` gives another graph."""
    rng = Random(repr((seed, number, attempt)))
    kind, turn = kind_of(number), number // len(KINDS)
    for tries in range(1000):
        is_off = bool(installed().why_no_onednn)
        native = grew_native = rng.random() < 0.2 or is_off
        steering_in = partial(Steering, is_steered and kind != "operator")
        steering = steering_in(Environment(native))
        case = Case(id_of(number), "graph", (), twin=f"{number}/{attempt}/{tries}")
        case = replace(case, dtype="float64" if kind == "odd" and rng.random() < 0.1 else "float32")
        growing, outputs = Growing(case, seed, steering.avoids), list[Source]()
        if kind == "operator":
            with suppress(Rejected, SpecError):
                entry = _in_turn(palette.entries(), seed, turn + tries // _TRIES)
                case = add_operator(growing, case, entry, rng)
                outputs = _some_outputs(growing, rng)
        elif kind == "odd" and turn % _LAP == _LAP - 1:
            with growing.undone_if_rejected():
                entry = _in_turn(palette.chainable(), seed, turn // _LAP + tries // _TRIES)
                surrounded.grow(growing, entry, rng)
                outputs = _outputs(growing, [], rng)
        else:
            outputs = _outputs(growing, _grow(growing, kind, seed, turn, rng), rng)
        if growing.graph.nodes:
            answers = growing.answers(outputs)
            native &= any(has_onednn_kernel(node.operator) for node in answers.graph.nodes)
            native &= not any(needs_onednn(node.operator) for node in answers.graph.nodes)
            drawn = Drawn(case.id, kind, answers.graph, growing.entries, native=native or is_off)
            drawn = replace(drawn, memory=_memory(drawn, rng))
            # A graph that grew with oneDNN off may have to run with it, and meet its defects.
            steering = steering_in(drawn.environment)
            if drawn.native == grew_native or not steering.avoids(answers, answers.graph.nodes):
                return _with_ways(drawn, answers, case, steering, seed, rng)
    raise AssertionError(f"no graph could be drawn for {number}")


def _in_turn(entries: Sequence[str], seed: int, turn: int) -> str:
    """Each entry has its turn before any has a second."""
    return Random(seed).sample(entries, len(entries))[turn % len(entries)]


def _next_pair(seed: int, turn: int) -> list[str]:
    """A producer that knows oneDNN's layouts, and a consumer. Each pair has its turn."""
    makers, takers = palette.layout_aware(), palette.chainable()
    count = len(makers) * len(takers)
    stride = next(n for n in range(count * 5 // 8, 2 * count) if math.gcd(n, count) == 1)
    maker, taker = divmod((Random(seed).randrange(count) + turn * stride) % count, len(takers))
    return [makers[maker], takers[taker]]


def _grow(growing: Growing, kind: str, seed: int, turn: int, rng: Random) -> list[Source]:
    """Gives the values that are outputs although other nodes take them."""
    count, network = rng.choice(_COUNTS), Network(growing, rng, _AXES[turn % len(_AXES)])
    if kind == "network":
        network.grow(count)
        return [edge.source for edge in network.outputs]
    if rng.random() < 0.4:  # Only a convolution starts oneDNN's layouts.
        network.grow(1)
    pair = _next_pair(seed, turn - turn // _LAP)
    odd.grow(growing, len(growing.graph.nodes) + count, pair, rng)
    share = rng.choice([0, 0, 0, 0, 0.15, 0.15, 0.3, 1])
    links = [edge.source for edge in growing.edges if isinstance(edge.source, Link)]
    return [link for link in links if rng.random() < share]


def _outputs(growing: Growing, inner: list[Source], rng: Random) -> list[Source]:
    """Each node that nothing takes gives some of its results. One may come twice.

    An input may be an output too, as when a block passes its state on.
    """
    graph, outputs = growing.graph, list(inner)
    for node in (node for node in graph.nodes if not graph.users(node)):
        own = [e.source for e in growing.edges if graph.producer(e.source) is node]
        outputs += rng.sample(own, rng.randint(1, len(own)))
    outputs = list(dict.fromkeys(outputs))
    outputs += outputs[-1:] * (rng.random() < 0.03)
    variables = gradient.variables(graph)
    inputs = [x for node in graph.nodes if (x := node.inputs.get("data")) in variables]
    outputs += [rng.choice(inputs)] if inputs and rng.random() < 0.05 else []
    return rng.sample(outputs, len(outputs))


def _some_outputs(growing: Growing, rng: Random) -> list[Source]:
    """Of a single node. None stands for all."""
    links: list[Source] = [source for source in growing.known if isinstance(source, Link)]
    is_fixed = len(links) == 1 or growing.graph.nodes[0].facts.canonical
    return [] if is_fixed or rng.random() < 0.7 else rng.sample(links, len(links) - 1)


def _memory(drawn: Drawn, rng: Random) -> str:
    graph = drawn.graph
    is_plain = all(x.dtype.name == "float32" and x.size for x in graph.data.values())
    has_kernel = has_onednn_kernel(graph.nodes[0].operator) and not drawn.native
    if drawn.kind != "operator" or graph.storages or not (is_plain and has_kernel and graph.data):
        return ""
    return rng.choice(["", "", VIEW, BLOCKED, BLOCKED_VIEW])


def _with_ways(
    drawn: Drawn, answers: Answers, case: Case, steering: Steering, seed: int, rng: Random
) -> tuple[Drawn, Job]:
    ways, programs = [], []
    for way in dict.fromkeys(_ways(drawn, case, rng)):
        program = drawn.program(way, answers, seed)
        if program and not steering.met(program, answers):
            ways.append(way)
            programs.append(program)
        if len(ways) == _WAYS:
            break
    drawn = replace(drawn, ways=tuple(ways) or (Way(),))
    return drawn, drawn.job(seed, programs or [drawn.program(Way(), answers, seed)])


def _frozen(graph: Graph, rng: Random) -> tuple[str, ...]:
    """No variable, any, or the first ones, as when a backbone is kept as it is."""
    names, share = gradient.variables(graph), rng.choice([0, 0, 0.3, 0.6])
    if rng.random() < 0.3:
        return names[: round(share * len(names))]
    return tuple(name for name in names if rng.random() < share)


def _ways(drawn: Drawn, case: Case, rng: Random) -> Iterator[Way]:
    graph: Graph = drawn.graph
    operators = sorted({node.facts.operator for node in graph.nodes if not node.subgraphs})
    may_fuse = not drawn.native and not drawn.memory and not graph.storages
    may_quantize = drawn.kind == "network" and may_fuse and len(graph.nodes) < 8
    # MXNet has no int8 kernel for one spatial axis.
    may_quantize &= all(len(node.attrs["kernel"]) > 1 for node in graph.find("Convolution"))
    for _ in range(_TRIES):
        way = Way(rng.choice([*MODES, "block", "imperative"]), training=rng.random() < 0.2)
        if rng.random() < 0.5 and case.values in gradient.VALUES:
            way = replace(way, training=rng.random() < 0.8, frozen=_frozen(graph, rng))
            way = replace(way, request=rng.choice(["write", "write", "add"]))
            way = replace(way, idle=int(len(graph.outputs) > 1 and rng.random() < 0.25))
        elif may_fuse and rng.random() < {"network": 0.6, "odd": 0.3, "operator": 0.1}[drawn.kind]:
            way = replace(way, fused=True, training=False)
        if not way.fused and drawn.kind != "operator" and operators and rng.random() < 0.1:
            way = replace(way, partitioned=tuple(rng.sample(operators, -(-len(operators) // 2))))
        if rng.random() < 0.25 and not case.values:
            way = replace(way, again=rng.choice(["same data", "new data", "new shapes"]))
        if may_quantize and rng.random() < 0.08:
            way = Way(
                int8=Int8(dtype=rng.choice(["auto", "int8"]), mode=rng.choice(["full", "smart"]))
            )
        yield way
