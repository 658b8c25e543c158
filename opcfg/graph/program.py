"""A trial as data: a graph, an environment, and what is done to the graph, in order.

Running, judging, printing and shrinking all read this.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Literal

from opcfg.graph.graph import Array, Graph
from opcfg.graph.threads import Threading, chosen
from opcfg.spec.int8 import Int8
from opcfg.spec.op import Subgraph

Data = Mapping[str, Array]

HELD = 5.0
"""What gradient buffers hold beforehand: `write` must replace it and `add` must keep it."""
MARK = 77
"""What `out=` arrays hold beforehand. Every dtype but bool has it, and data seldom yields it."""


@dataclass(frozen=True)
class Environment:
    """What must be settled before a process runs its first operator.

    native: oneDNN is switched off.
    variables: further environment variables.
    threading: in place of the one that the user chose.
    """

    native: bool = False
    variables: tuple[tuple[str, str], ...] = ()
    threading: Threading | None = None

    @property
    def runs_on(self) -> Threading:
        return self.threading or chosen()


@dataclass(frozen=True, eq=False)
class Action:
    """`label` tells people which part of a check this is. No code reads it."""

    _: KW_ONLY
    label: str = ""


@dataclass(frozen=True, eq=False)
class Infer(Action):
    """Asks MXNet for the shapes and dtypes of the outputs."""


@dataclass(frozen=True, eq=False)
class Fuse(Action):
    """Sends the graph through a subgraph backend. Without one, it stays as it is."""

    subgraph: Subgraph | None


@dataclass(frozen=True, eq=False)
class Partition(Action):
    """Wraps each connected group of these operators in a subgraph node, as extensions do."""

    operators: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Quantize(Action):
    """Sends the graph through MXNet's quantizer.

    in_float: the names of nodes to leave out.
    ranges: taken as they are, in place of calibrating.
    """

    setting: Int8
    calibration: tuple[Data, ...]
    in_float: tuple[str, ...] = ()
    ranges: Mapping[str, tuple[float, float]] | None = None


@dataclass(frozen=True, eq=False)
class Hybridize(Action):
    """Later calls go to a new, hybridized block.

    has_parameters: it holds all variables but the first as Gluon's parameters, and not as inputs.
    """

    static_alloc: bool = False
    static_shape: bool = False
    has_parameters: bool = False

    def parameters_of(self, graph: Graph) -> list[str]:
        return list(graph.tensors)[1:] if self.has_parameters else []


@dataclass(frozen=True, eq=False)
class CallThrough(Action):
    """Later calls use no block: they invoke a node at a time, or each bind an executor."""

    interface: Literal["imperative", "executor"]


@dataclass(frozen=True, eq=False)
class Reload(Action):
    """Exports the block, which must have been called, and reads it back."""


@dataclass(frozen=True, eq=False)
class Call(Action):
    """A forward pass.

    data: in place of the graph's own values.
    wanted: it is recorded, for the gradients of these variables under `request`.
    written: those of them that have "write" instead.
    storages: that of each gradient buffer that is sparse.
    reuses_arrays: it gets the very arrays of the call before, and not fresh copies.
    watches_inputs: the inputs are read back, and may change only as the graph declares.
    rounds: it is made this often, and the result that strays most is judged.
    callers: so many threads make each round at once.
    shares_weights: they get the same arrays for all inputs but the first.
    """

    data: Data | None = None
    _: KW_ONLY
    training: bool = False
    wanted: tuple[str, ...] = ()
    request: str = "write"
    written: tuple[str, ...] = ()
    storages: Mapping[str, str] = field(default_factory=dict)
    reuses_arrays: bool = False
    watches_inputs: bool = False
    rounds: int = 1
    callers: int = 1
    shares_weights: bool = True

    @property
    def requests(self) -> dict[str, str]:
        return {name: "write" if name in self.written else self.request for name in self.wanted}


@dataclass(frozen=True, eq=False)
class Sample(Call):
    """So many calls of a random graph, whose draws are judged together."""

    _: KW_ONLY
    count: int


@dataclass(frozen=True, eq=False)
class Backward(Action):
    """Back-propagates the call before it, from as many leading outputs as there are `heads`.

    With `watches_inputs` it is the inputs that are judged, and not the gradients.

    keeps_graph: another backward pass follows for the same call.
    sparse_heads: each head gradient has the storage of its output.
    """

    heads: tuple[Array, ...]
    watches_inputs: bool = False
    _: KW_ONLY
    keeps_graph: bool = False
    sparse_heads: bool = False


@dataclass(frozen=True, eq=False)
class BackwardTwice(Backward):
    """Records the backward pass, and back-propagates its gradients under `weights`.

    That gives the variables and the head gradients their gradients, in buffers that hold 0.
    """

    _: KW_ONLY
    weights: Data


@dataclass(frozen=True, eq=False)
class WriteInto(Action):
    """An imperative call with `out=` copies of `marks`.

    onto: the first output goes into this variable instead.
    shared: these two outputs go into one array, which has no right result.
    """

    marks: tuple[Array, ...]
    onto: str = ""
    shared: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class TapConversions(Action):
    """Reads the inputs and outputs of each quantize, dequantize and requantize."""

    data: Data


@dataclass(frozen=True, eq=False)
class Redraw(Action):
    """Calls a random graph until its result changes, twice over from the program's seed."""


@dataclass(frozen=True, eq=False)
class RunOther(Action):
    """Runs another graph in the same process, for what that leaves behind. It is not judged."""

    graph: Graph
    subgraph: Subgraph | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """What one trial does.

    memory: how the inputs lie in memory, as `Case` has it.
    seed: for MXNet's generator, if the graph draws from it.
    illegal: MXNet must refuse the graph.
    meaning: the graph whose results are due, if `graph` is a rewritten form of it.
    """

    graph: Graph
    actions: tuple[Action, ...]
    environment: Environment = field(default_factory=Environment)
    memory: str = ""
    seed: int | None = None
    illegal: bool = False
    meaning: Graph | None = None

    @property
    def needs_numpy_shapes(self) -> bool:
        return self.illegal or self.graph.needs_numpy_shapes

    @cached_property
    def moments(self) -> list["Moment"]:
        """One for each action."""
        moments, now = [], Moment(self, Action())
        for action in self.actions:
            now = _advanced(now, action)
            moments.append(now)
        return moments


@dataclass(frozen=True, eq=False)
class Moment:
    """An action, with what the earlier ones have set up.

    fusion, quantization, block: the latest such actions, if any.
    calls: those that the present block has had, this one included.
    """

    program: Program
    action: Action
    fusion: Fuse | None = None
    quantization: Quantize | None = None
    block: Hybridize = field(default_factory=Hybridize)
    interface: str = "block"
    partitioned: tuple[str, ...] = ()
    reloaded: bool = False
    calls: tuple[Call, ...] = ()

    @property
    def graph(self) -> Graph:
        """The graph whose results are due, with its own data."""
        if isinstance(self.action, RunOther):
            return self.action.graph
        return self.program.meaning or self.program.graph

    @property
    def call(self) -> Call:
        """The forward pass that this action is or belongs to; a plain one for all others."""
        if isinstance(self.action, Redraw) and self.graph.has_training_mode:
            return Call(training=True)
        return self.calls[-1] if isinstance(self.action, Call | Backward) else _PLAIN

    @property
    def repeats_backward(self) -> bool:
        """Whether this is a backward pass that follows another for the same call."""
        actions = self.program.actions
        pairs = zip(actions[1:], actions, strict=False)
        return any(now is self.action and isinstance(last, Backward) for now, last in pairs)

    @property
    def data(self) -> Data | None:
        """What this action gives in place of the graph's own values."""
        return self.action.data if isinstance(self.action, TapConversions) else self.call.data

    @property
    def int8(self) -> Int8 | None:
        return self.quantization.setting if self.quantization else None

    @property
    def is_fused(self) -> bool:
        """The quantizer fuses too."""
        fusion = self.action if isinstance(self.action, RunOther) else self.fusion
        return bool(self.quantization or (fusion and fusion.subgraph))

    @property
    def key(self) -> str:
        """The kind of action and its circumstances, the same for any data and any machine."""
        call = self.call
        circumstances = {
            "fused": self.is_fused and not self.int8,
            "int8": self.int8,
            "partitioned": self.partitioned,
            self.interface: self.interface != "block",
            "static_alloc": self.block.static_alloc,
            "static_shape": self.block.static_shape,
            "parameters": self.block.has_parameters,
            "reloaded": self.reloaded,
            "training": call.training,
            "callers": call.callers > 1,
            call.request: call.wanted,
            "mixed": call.written,
            "sparse": call.storages,
            "in_place": isinstance(self.action, WriteInto) and self.action.onto,
        }
        name = type(self.action).__name__.lower()
        return ",".join([name, *(word for word, holds in circumstances.items() if holds)])


_PLAIN = Call()


def _advanced(now: Moment, action: Action) -> Moment:
    match action:
        case Fuse():
            return replace(now, action=action, fusion=action, calls=())
        case Quantize():
            return replace(now, action=action, quantization=action, calls=())
        case Partition(operators):
            return replace(now, action=action, partitioned=operators, calls=())
        case Hybridize():
            return replace(now, action=action, block=action, interface="block", calls=())
        case CallThrough(interface):
            return replace(now, action=action, block=Hybridize(), interface=interface, calls=())
        case Reload():
            return replace(now, action=action, block=Hybridize(), reloaded=True, calls=())
        case Call():
            return replace(now, action=action, calls=(*now.calls, action))
    return replace(now, action=action)
