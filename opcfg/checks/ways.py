"""`ways`: a graph gives the same right results however it is run."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opcfg.backend.build import installed
from opcfg.checks import gradient, int8
from opcfg.checks.subject import Subject
from opcfg.checks.validity import is_valid
from opcfg.graph.graph import Graph
from opcfg.graph.program import (
    Action,
    Backward,
    Call,
    CallThrough,
    Data,
    Fuse,
    Hybridize,
    Partition,
    Program,
    Reload,
)
from opcfg.numerics import fills
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import is_float
from opcfg.numerics.reference import no_gradient
from opcfg.spec.args import Link
from opcfg.spec.int8 import Int8
from opcfg.spec.op import ANYTHING, Subgraph
from opcfg.trial.quantized import batch_names

MODES: dict[str, tuple[Action, ...]] = {
    "block": (),
    "imperative": (CallThrough("imperative"),),
    "static_alloc": (Hybridize(static_alloc=True),),
    "static_shape": (Hybridize(static_alloc=True, static_shape=True),),
    "parameters": (Hybridize(static_alloc=True, static_shape=True, has_parameters=True),),
    "executor": (CallThrough("executor"),),
    "reloaded": (Call(label="before export"), Reload(label="export and reload")),
}
_ALONE = 4


@dataclass(frozen=True)
class Way:
    """One way to run a graph.

    partitioned: the operators that go into subgraph nodes.
    request: "write" or "add" for a backward pass, which gives the `frozen` variables no gradient.
    idle: how many of the last outputs get no head gradient.
    again: a second call follows, on the "same data", "new data" or "new shapes".
    int8: it is quantized so, and then called as the `int8` check does.
    """

    mode: str = "block"
    fused: bool = False
    partitioned: tuple[str, ...] = ()
    training: bool = False
    request: str = ""
    frozen: tuple[str, ...] = ()
    idle: int = 0
    again: str = ""
    int8: Int8 | None = None

    def __str__(self) -> str:
        if self.int8:
            return f"int8={self.int8.label}"
        parts = {
            self.mode: True,
            "fused": self.fused,
            f"partitioned at {' '.join(self.partitioned)}": self.partitioned,
            "training mode": self.training,
            f"grad_req={self.request}": self.request,
            f"no gradient for {' '.join(self.frozen)}": self.request and self.frozen,
            f"no head for the last {self.idle}": self.request and self.idle,
            f"again on {self.again}": self.again,
        }
        return ", ".join(part for part, holds in parts.items() if holds)


def programs(subject: Subject) -> Iterator[Program]:
    answers = subject.oracle.answers(subject.graph)
    for way in every_way(subject.graph):
        is_due = not (way.fused and (subject.case.native or installed().why_no_onednn))
        if is_due and (steps := actions(answers, way, (subject.seed, subject.case.data_id))):
            yield subject.program(*steps)


def every_way(graph: Graph) -> Iterator[Way]:
    """Each mode with each other choice alone. `explore` draws them together."""
    names, operators = gradient.variables(graph), [node.facts.operator for node in graph.nodes]
    alone = [tuple(other for other in names if other != name) for name in names[:_ALONE]]
    for mode in MODES:
        yield Way(mode)
        yield from (Way(mode, again=again) for again in ("new data", "new shapes"))
        yield Way(mode, fused=True)
        for request, frozen in itertools.product(("write", "add"), dict.fromkeys([(), *alone])):
            yield Way(mode, training=True, request=request, frozen=frozen)
        yield Way(mode, training=True, request="write", idle=1)
    for chosen in dict.fromkeys([tuple(operators), *((name,) for name in operators)]):
        yield Way(partitioned=chosen)
    yield Way("static_shape", fused=True, again="same data")  # as a server runs it
    yield Way("parameters", training=True, request="write", again="new data")
    yield Way("reloaded", partitioned=tuple(operators))


def actions(answers: Answers, way: Way, identity: tuple[object, ...]) -> list[Action]:
    """None if the graph cannot be run that way. `identity` seeds what is drawn."""
    graph = answers.graph
    if way.int8:
        return int8.actions(graph, way.int8, identity)
    if not _is_offered(answers, way):
        return []
    steps: list[Action] = [Fuse(Subgraph(ANYTHING))] if way.fused else []
    steps += [Partition(way.partitioned)] if way.partitioned else []
    steps += MODES[way.mode]
    calls: list[tuple[Call, Answers]] = [(Call(training=way.training, label=str(way)), answers)]
    if way.again == "same data":
        updating = [node.facts for node in graph.nodes if node.facts.updates]
        is_stateful = any(way.training or not facts.has_training_mode for facts in updating)
        calls.append((replace(calls[0][0], reuses_arrays=not is_stateful), answers))
    elif way.again:
        data = later_data(graph, way.again == "new shapes", identity)
        later = Answers(graph.with_data(data))
        if not (data and is_valid(later) and _body_shapes(later) == _body_shapes(answers)):
            return []
        calls.append((replace(calls[0][0], data=data), later))
    for call, due in calls:
        if not way.request:
            steps.append(call)
            continue
        heads = gradient.heads_for(graph, due.outputs(), fills.generator(*identity, "heads"))
        heads = heads[: max(len(heads) - way.idle, 0)]
        behind = [graph.cut([graph.output(place)]).tensors.keys() for place in range(len(heads))]
        reached = set[str]().union(*behind) - {*way.frozen}
        wanted = [name for name in gradient.variables(graph) if name in reached]
        # Autograd refuses a head for an output that depends on nothing which it follows.
        if not wanted or any(names.isdisjoint(wanted) for names in behind):
            return []
        if way.mode == "executor" and len(heads) < len(due.outputs()):
            return []
        steps.append(replace(call, wanted=tuple(wanted), request=way.request))
        steps.append(Backward(heads, label=call.label))
    return steps


def _is_offered(answers: Answers, way: Way) -> bool:
    nodes = answers.graph.nodes
    has_bodies, is_rewritten = any(n.subgraphs for n in nodes), way.fused or way.partitioned
    if way.mode == "imperative" and (has_bodies or is_rewritten):
        return False
    # Only backward treats parameters in a way of its own.
    if way.mode == "parameters" and not (way.request and _may_hold_parameters(answers.graph)):
        return False
    if is_rewritten and answers.graph.storages:  # The passes take every input for dense.
        return False
    if way.mode == "executor" and (way.again or (way.request and not way.training)):
        return False
    if way.fused and (way.training or way.request):  # Fusion is for inference only.
        return False
    # Dropout's result is random in training, and would blind what follows it.
    is_random = any(n.facts.has_training_mode and not n.facts.differentiable for n in nodes[:-1])
    return not (way.training and is_random) and (not way.request or _has_gradients(answers))


def _may_hold_parameters(graph: Graph) -> bool:
    """Its first variable stays an input, which a block must have."""
    first, *others = [*graph.tensors] or [""]
    return bool(others and graph.users(first)) and not graph.storages


def _has_gradients(answers: Answers) -> bool:
    """Whether the references tell them. A loss has its own only where it is all that is run."""
    graph = answers.graph
    if not all(node.facts.differentiable for node in graph.nodes):
        return False
    if len(graph.nodes) == 1 and not graph.outputs:
        return True
    for source in (*graph.outputs, *(s for node in graph.nodes for s in node.sources)):
        if isinstance(source, Link):
            ports = graph.by_name[source.node].facts.differentiable
            is_carried = ports is True or int(source.port) < (ports or 0)
            if not (is_carried and is_float(answers.value(source).dtype)):
                return False
    return not graph.storages and all(
        node.facts.objective in (None, no_gradient) and not node.facts.canonical
        for node in graph.nodes
    )


def _body_shapes(answers: Answers) -> list[int]:
    """How many shapes each node gives its bodies, whose references would broadcast them."""
    nodes = (node for node in answers.graph.nodes if node.subgraphs)
    return [len({answers.value(s).values.shape for s in node.sources}) for node in nodes]


def later_data(graph: Graph, is_larger: bool, identity: tuple[object, ...]) -> Data:
    """Another batch, which may have one more sample. Parameters stay as they are."""
    names = [name for name in batch_names(graph) if graph.tensors[name].role == "data"]
    data = {}
    for name in (name for name in names if graph.tensors[name].kind in ("normal", "uniform")):
        shape, dtype = graph.data[name].shape, graph.data[name].dtype.name
        if is_larger and shape and shape[:1] == graph.data[names[0]].shape[:1]:
            shape = (shape[0] + 1, *shape[1:])
        rng = fills.generator(*identity, name, "again")
        data[name] = fills.draw(graph.tensors[name], shape, dtype, rng)
    return data
