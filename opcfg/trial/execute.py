"""Executes a program in this process, and says what MXNet did. Nothing here judges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.arrays import Stored, address, laid_out, stored_form, to_mxnet, to_numpy
from opcfg.backend.instantiate import set_up_all
from opcfg.backend.invoke import invoke_graph
from opcfg.backend.kernels import Primitive, Trace
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, seed_mxnet, shape_semantics
from opcfg.backend.model import Bound, Caller, Imperative, Model
from opcfg.backend.racing import finishing, worst_outputs
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Graph
from opcfg.graph.passes import CONVERSIONS
from opcfg.graph.program import (
    HELD,
    Action,
    Backward,
    BackwardTwice,
    Call,
    CallThrough,
    Data,
    Fuse,
    Hybridize,
    Infer,
    Partition,
    Program,
    Quantize,
    Redraw,
    Reload,
    RunOther,
    Sample,
    TapConversions,
    WriteInto,
)
from opcfg.graph.symbol_json import graph_of
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.numerics.second_order import head_name
from opcfg.spec.errors import OpcfgError
from opcfg.spec.tensor import Shape
from opcfg.trial import front_machine, progress
from opcfg.trial.finding import MISFITTING_HEADS, Failure, Part, Value, raised
from opcfg.trial.quantized import Quantized, quantize_graph

DRAWS = 32
"""Enough for even a coin to show both sides."""


@dataclass(frozen=True)
class Observation:
    """What one action gave. It fills only the fields that it has something for.

    skipped: why the action could not be done.
    heads: what the head gradients hold after the backward pass.
    forms: the inferred shape and dtype of each output; None where MXNet cannot tell.
    conversions: by node, its inputs and its outputs.
    draws: two sequences of results from the same seed.
    samples: the outputs of each earlier call of a `Sample`.
    stored: the structure of each output, gradient or input that is sparse.
    aliases: outputs that share memory with an input or an earlier output.
    """

    failure: Failure | None = None
    skipped: str = ""
    outputs: list[Array] | None = None
    inputs: Mapping[str, Array] = field(default_factory=dict)
    gradients: Mapping[str, Array] = field(default_factory=dict)
    heads: Sequence[Array] = ()
    forms: list[tuple[Shape | None, str]] | None = None
    conversions: Mapping[str, tuple[list[Array], list[Array]]] = field(default_factory=dict)
    draws: tuple[list[bytes], list[bytes]] | None = None
    samples: Sequence[list[Array]] = ()
    stored: Mapping[Value, Stored] = field(default_factory=dict)
    aliases: list[list[str]] = field(default_factory=list)
    fused: Graph | None = None
    quantized: Quantized | None = None
    primitives: list[Primitive] = field(default_factory=list)


def execute(
    program: Program,
    trace: Trace,
    number: int = 0,
    failures: Mapping[progress.Place, Failure] | None = None,
) -> Iterator[Observation]:
    """One observation for each action, until one fails that the later ones depend on.

    An action in `failures` is known to end so, and is not tried again.
    """
    set_up_all(program.graph)
    machine = _Machine(program)
    for index, action in enumerate(program.actions):
        progress.reach((number, index))
        failure = (failures or {}).get((number, index))
        seen = Observation(failure) if failure else machine.attempt(action)
        yield replace(seen, primitives=trace.primitives())
        if seen.failure and ends_program(action):
            return


def ends_program(failed: Action) -> bool:
    return not isinstance(failed, Infer | Backward | WriteInto | RunOther)


class _Machine:
    def __init__(self, program: Program) -> None:
        self.program, self.graph = program, program.graph
        self.params: Data = {}
        self.arrays: dict[str, Any] = {}
        self.buffers: dict[str, Any] = {}
        self.outputs: list[Any] = []
        self.training = self.has_raised = False
        self._reseed()

    @cached_property
    def symbol(self) -> Any:
        return symbols.build_symbol(self.graph)

    @cached_property
    def model(self) -> Caller:
        return Model.of(self.graph, self.symbol, self.program.memory)

    def attempt(self, action: Action) -> Observation:
        try:
            if self.graph.front:
                return Observation(**front_machine.perform(self.program, action))
            with shape_semantics(self.program.needs_numpy_shapes), finishing():
                return self._do(action)
        except (Unsupported, OpcfgError):
            raise
        except Exception as error:
            self.has_raised = True  # A backward pass that raises stays attached to its arrays.
            return Observation(raised(error_text(error)))

    def _do(self, action: Action) -> Observation:
        match action:
            case Sample():
                return self._sample(action)
            case Call():
                return self._call(action)
            case Backward():
                return self._backward(action)
            case WriteInto():
                return self._write_into(action)
            case Infer():
                return self._infer()
            case Fuse(subgraph):
                if subgraph:
                    self._use(subgraphs.fuse(self.symbol, subgraph, self.graph.data))
                return Observation(fused=graph_of(self.symbol))
            case Partition(operators):
                self._use(subgraphs.partition(self.symbol, operators))
            case Quantize():
                quantized = quantize_graph(self.graph, action)
                self._use(quantized.symbol)
                self.params = quantized.params
                return Observation(quantized=quantized)
            case TapConversions(data):
                return Observation(conversions=dict(self._conversions(data)))
            case Hybridize(static_alloc, static_shape):
                flags = {"active": True, "static_alloc": static_alloc, "static_shape": static_shape}
                held = action.parameters_of(self.graph)
                self.model = Model.of(self.graph, self.symbol, self.program.memory, held, flags)
            case CallThrough("imperative"):
                self.model = Imperative(self.graph, self.symbol, self.program.memory)
            case CallThrough():
                self.model = Bound(self.symbol, self.graph.storages, self.program.memory)
            case Reload():
                assert isinstance(self.model, Model)
                self.model = self.model.reloaded()
            case Redraw():
                return Observation(draws=(self._draws(), self._draws()))
            case RunOther():
                return self._run_other(action)
        return Observation()

    def _run_other(self, other: RunOther) -> Observation:
        try:
            symbol = symbols.build_symbol(other.graph)
            if other.subgraph:
                symbol = subgraphs.fuse(symbol, other.subgraph, other.graph.data)
            Model.of(other.graph, symbol, self.program.memory).run(other.graph.data)
        except (Unsupported, OpcfgError) as reason:
            return Observation(skipped=str(reason))
        return Observation()

    def _use(self, symbol: Any) -> None:
        self.symbol = symbol
        vars(self).pop("model", None)

    def _reseed(self) -> None:
        if self.program.seed is not None:
            seed_mxnet(self.program.seed)

    def _given(self, data: Data | None) -> Data:
        return {**self.graph.data, **self.params, **(data or {})}

    def _call(self, call: Call) -> Observation:
        given, self.training = self._given(call.data), call.training
        if call.rounds > 1:
            others = (Model.of(self.graph, self.symbol) for _ in range(call.callers - 1))
            models, numpy_shapes = [self.model, *others], self.program.needs_numpy_shapes
            return Observation(outputs=worst_outputs(models, given, call, numpy_shapes))
        if self.has_raised or not (call.reuses_arrays and self.arrays):
            self.arrays = self.model.arrays(given)
        self.buffers = {
            name: self._buffer(np.full_like(given[name], HELD), call.storages.get(name))
            for name in call.wanted
        }
        if call.wanted:
            self.outputs = self.model.record(
                self.arrays, self.buffers, call.requests, call.training
            )
        else:
            self.outputs = self.model.call(self.arrays, call.training)
        outputs = list(map(to_numpy, self.outputs))
        stored = _stored(Part.OUTPUT, dict(enumerate(self.outputs)))
        if not call.watches_inputs:
            return Observation(outputs=outputs, stored=stored)
        inputs, stored = _read(self.arrays), stored | _stored(Part.INPUT, self.arrays)
        return Observation(outputs=outputs, inputs=inputs, stored=stored, aliases=self._aliases())

    def _buffer(self, values: Array, storage: str | None = None) -> Any:
        """An array for MXNet to write into. It lies in memory as the inputs do."""
        return to_mxnet(values, storage) if storage else laid_out(values, self.program.memory)

    def _sample(self, sample: Sample) -> Observation:
        arrays = self.model.arrays(self._given(sample.data))
        *samples, last = (
            list(map(to_numpy, self.model.call(arrays, sample.training)))
            for _ in range(sample.count)
        )
        return Observation(outputs=last, samples=samples)

    def _is_sparse(self) -> bool:
        """Sparse arrays have no one block of memory to share or to write into."""
        return any(array.stype != "default" for array in (*self.arrays.values(), *self.outputs))

    def _aliases(self) -> list[list[str]]:
        if self._is_sparse():
            return []
        owners = {address(array): name for name, array in self.arrays.items() if array.size}
        named = ((f"output {port}", y) for port, y in enumerate(self.outputs) if y.size)
        pairs = ([name, owners.setdefault(address(output), name)] for name, output in named)
        return [pair for pair in pairs if pair[0] != pair[1]]

    def _backward(self, action: Backward) -> Observation:
        outputs = list(map(to_numpy, self.outputs[: len(action.heads)]))
        if [y.shape for y in outputs] != [head.shape for head in action.heads]:
            return Observation(skipped=MISFITTING_HEADS)
        heads = [
            laid_out(narrow(widen(head), y.dtype.name), self.program.memory)
            for head, y in zip(action.heads, outputs, strict=True)
        ]
        if action.sparse_heads:
            heads = [head.tostype(y.stype) for head, y in zip(heads, self.outputs, strict=False)]
        if isinstance(action, BackwardTwice):
            return self._backward_twice(heads, action.weights)
        self.model.backward(self.outputs, heads, self.training, action.keeps_graph)
        if action.watches_inputs:
            return Observation(inputs=_read(self.arrays))
        stored = _stored(Part.GRADIENT, self.buffers)
        after = list(map(to_numpy, heads))
        return Observation(gradients=_read(self.buffers), stored=stored, heads=after)

    def _backward_twice(self, heads: list[Any], weights: Data) -> Observation:
        autograd, variables = load_mxnet().autograd, [self.arrays[name] for name in weights]
        of_heads = {
            head_name(port): to_mxnet(0 * to_numpy(head)) for port, head in enumerate(heads)
        }
        autograd.mark_variables(heads, [*of_heads.values()])
        for buffer in self.buffers.values():
            buffer[:] = 0
        with autograd.record(train_mode=self.training):
            gradients = autograd.grad(
                self.outputs[: len(heads)], variables, heads, True, True, self.training
            )
        self.model.backward(gradients, [*map(to_mxnet, weights.values())], self.training)
        return Observation(gradients=_read(self.buffers | of_heads))

    def _write_into(self, action: WriteInto) -> Observation:
        if self._is_sparse():
            return Observation(skipped="a sparse result cannot be written into a dense array")
        if self.graph.outputs:  # A cure has put a node after each.
            return Observation(skipped="the results come from several nodes")
        arrays, out = self.model.arrays(self.graph.data), list(map(self._buffer, action.marks))
        if action.onto:
            out[0] = arrays[action.onto]
        if action.shared:
            out[action.shared[1]] = out[action.shared[0]]
        invoke_graph(self.graph, arrays, out)
        return Observation(outputs=list(map(to_numpy, out)))

    def _infer(self) -> Observation:
        data = self.graph.data
        _, shapes = symbols.infer_shapes(self.symbol, {k: v.shape for k, v in data.items()})
        _, dtypes = symbols.infer_dtypes(self.symbol, {k: v.dtype.name for k, v in data.items()})
        return Observation(forms=list(zip(shapes, dtypes, strict=True)))

    def _conversions(self, data: Data) -> Iterator[tuple[str, tuple[list[Array], list[Array]]]]:
        internals = list(self.symbol.get_internals())
        for node in graph_of(self.symbol).find(*CONVERSIONS):
            named = [internal for internal in internals if internal.name == node.name]
            count = 1 if node.operator.endswith("dequantize") else 3
            # The quantizer may give several nodes one name. The first of them taps them all.
            for start in range(0, len(named), count):
                outputs = named[start : start + count]
                inputs = list(outputs[0].get_children())
                taps = Model(load_mxnet().sym.Group(inputs + outputs), numpy_shapes=False)
                tensors = taps.run(self._given(data))
                name = node.name + f"_{start // count + 1}" * bool(start)
                yield name, (tensors[: len(inputs)], tensors[len(inputs) :])

    def _draws(self) -> list[bytes]:
        self._reseed()
        drawn: list[bytes] = []
        while len(set(drawn)) < 2 and len(drawn) < DRAWS:
            arrays = self.model.arrays(self.graph.data)
            first, *_ = self.model.call(arrays, self.graph.has_training_mode)
            drawn.append(to_numpy(first).tobytes())
        return drawn


def _read(arrays: Mapping[str, Any]) -> dict[str, Array]:
    return {name: to_numpy(array) for name, array in arrays.items()}


def _stored(part: Part, arrays: Mapping[Any, Any]) -> dict[Value, Stored]:
    forms = {Value(part, name): stored_form(array) for name, array in arrays.items()}
    return {value: form for value, form in forms.items() if form}
