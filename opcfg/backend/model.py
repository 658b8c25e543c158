"""The interfaces through which checks run a symbol, with NumPy on both sides."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from opcfg.backend.arrays import laid_out, to_mxnet, to_numpy
from opcfg.backend.blocks import as_list, bind, forward, make_block
from opcfg.backend.invoke import invoke_graph, invoke_in_place
from opcfg.backend.loader import load_mxnet
from opcfg.backend.symbols import input_names
from opcfg.graph.graph import Graph
from opcfg.numerics.arrays import Array


class Caller(ABC):
    def __init__(self, symbol: Any, storages: Mapping[str, str], memory: str) -> None:
        self.symbol, self.storages, self.memory = symbol, storages, memory
        self.names = input_names(symbol)

    def arrays(self, data: Mapping[str, Array]) -> dict[str, Any]:
        """Fresh copies in MXNet. oneDNN re-lays out weights in place, so arrays are not reused."""
        if self.memory:
            return {name: laid_out(data[name], self.memory) for name in self.names}
        return {name: to_mxnet(data[name], self.storages.get(name)) for name in self.names}

    def call(self, arrays: Mapping[str, Any], training: bool = False) -> list[Any]:
        autograd = load_mxnet().autograd
        with autograd.train_mode() if training else autograd.predict_mode():
            return self._outputs(arrays)

    @abstractmethod
    def _outputs(self, arrays: Mapping[str, Any]) -> list[Any]: ...

    def record(
        self,
        arrays: Mapping[str, Any],
        buffers: Mapping[str, Any],
        requests: Mapping[str, str],
        training: bool,
    ) -> list[Any]:
        """A forward pass, ready for `backward` to write or add into the gradient `buffers`."""
        autograd = load_mxnet().autograd
        for name, buffer in buffers.items():
            autograd.mark_variables([arrays[name]], [buffer], requests[name])
        with autograd.record(train_mode=training):
            return self.call(arrays, training)

    def backward(
        self, outputs: Sequence[Any], heads: Sequence[Any], training: bool, keep: bool = False
    ) -> None:
        """Back-propagates from as many leading outputs as there are `heads`."""
        load_mxnet().autograd.backward(list(outputs[: len(heads)]), list(heads), keep, training)

    def run(self, data: Mapping[str, Array]) -> list[Array]:
        return [to_numpy(output) for output in self.call(self.arrays(data))]


class Model(Caller):
    """Through a Gluon block. Its `parameters` get their arrays with each call, as inputs do."""

    def __init__(
        self,
        symbol: Any,
        numpy_shapes: bool,
        storages: Mapping[str, str] | None = None,
        memory: str = "",
        parameters: Collection[str] = (),
        hybridize: Mapping[str, bool] | None = None,
    ) -> None:
        super().__init__(symbol, storages or {}, memory)
        self.block = make_block(symbol, numpy_shapes, parameters)
        self._parameters = dict(self.block.params.items()) if parameters else {}
        if hybridize:
            self.block.hybridize(**hybridize)

    @classmethod
    def of(
        cls,
        graph: Graph,
        symbol: Any,
        memory: str = "",
        parameters: Collection[str] = (),
        hybridize: Mapping[str, bool] | None = None,
    ) -> "Model":
        """For `symbol`, which is the graph's own or what a backend made of it."""
        model = cls(symbol, graph.needs_numpy_shapes, graph.storages, memory, parameters, hybridize)
        node, names = graph.nodes[0], model.names
        if node.facts.in_place:  # No graph can ask for that, so the block calls the operator.
            model.block.instead = lambda *inputs: invoke_in_place(
                node, dict(zip(names, inputs, strict=True))
            )
        return model

    def _outputs(self, arrays: Mapping[str, Any]) -> list[Any]:
        for name, parameter in self._parameters.items():
            parameter._data = [arrays[name]]  # `set_data` would copy it, and drop its buffer.
        return as_list(self.block(*(arrays[n] for n in self.names if n not in self._parameters)))

    def reloaded(self) -> "Model":
        """This block after `export`, read back from its file. It must have been called."""
        if self.block.instead:
            return self
        with tempfile.TemporaryDirectory() as folder:
            prefix = Path(folder, "model")
            self.block.export(str(prefix), remove_amp_cast=False)
            symbol = load_mxnet().sym.load(f"{prefix}-symbol.json")
        if self.block.is_anchored:
            symbol = symbol[: len(self.symbol)]
        return Model(symbol, self.block.numpy_shapes, self.storages, self.memory)


class Imperative(Caller):
    """A node at a time, as unhybridized code runs."""

    def __init__(self, graph: Graph, symbol: Any, memory: str) -> None:
        super().__init__(symbol, graph.storages, memory)
        self._graph = graph

    def _outputs(self, arrays: Mapping[str, Any]) -> list[Any]:
        return invoke_graph(self._graph, arrays)


class Bound(Caller):
    """Through an executor, as Module runs. Each call binds a new one."""

    def call(self, arrays: Mapping[str, Any], training: bool = False) -> list[Any]:
        return self.record(arrays, {}, {}, training)

    def _outputs(self, arrays: Mapping[str, Any]) -> list[Any]:
        return self.call(arrays)

    def record(
        self,
        arrays: Mapping[str, Any],
        buffers: Mapping[str, Any],
        requests: Mapping[str, str],
        training: bool,
    ) -> list[Any]:
        self._executor = bind(self.symbol, arrays, buffers, requests)
        return forward(self._executor, training)

    def backward(
        self, outputs: Sequence[Any], heads: Sequence[Any], training: bool, keep: bool = False
    ) -> None:
        self._executor.backward(list(heads))
