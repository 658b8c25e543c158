"""SymbolBlocks that take arguments and auxiliary states as inputs."""

import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from opcfg.backend.arrays import to_mxnet
from opcfg.backend.build import installed
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.symbols import input_names


@cache
def _block_class() -> Any:
    base: Any = load_mxnet().gluon.SymbolBlock

    class OpBlock(base):
        """Runs with the shape semantics that its graph needs, whatever the caller's are."""

        numpy_shapes = False
        is_anchored = False
        suits_caller = False
        """Without NumPy shapes MXNet cannot read a 0-d array, so such a caller gets one element."""
        instead: Callable[..., Any] | None = None

        def __call__(self, *inputs: Any) -> Any:
            if self.suits_caller and self.numpy_shapes and not load_mxnet().is_np_shape():
                with shape_semantics(self.numpy_shapes):
                    outputs = [y if y.ndim else y.reshape(1) for y in as_list(self(*inputs))]
                return outputs if len(outputs) > 1 else outputs[0]
            if not self.is_anchored:
                return self._outputs(*inputs)
            *outputs, _ = self._outputs(to_mxnet(np.zeros(1, np.float32)))
            return outputs if len(outputs) > 1 else outputs[0]

        def _outputs(self, *inputs: Any) -> Any:
            with shape_semantics(self.numpy_shapes):
                if self.instead:
                    return self.instead(*inputs)
                try:
                    return super().__call__(*inputs)
                except load_mxnet().MXNetError as error:
                    if not (
                        installed().has_classic_executor and "non-differentiable" in str(error)
                    ):
                        raise
                # MXNet 1's blocks refuse operators without a gradient, such as quantized ones.
                variables, symbol = self._cached_graph
                arrays = {v.name: array for v, array in zip(variables, inputs, strict=True)}
                outputs = forward(bind(symbol, arrays), load_mxnet().autograd.is_training())
                return outputs if len(outputs) > 1 else outputs[0]

    return OpBlock


def make_block(symbol: Any, numpy_shapes: bool, parameters: Collection[str] = ()) -> Any:
    """A `gluon.SymbolBlock` whose inputs are those of `input_names(symbol)`, but `parameters`."""
    sym, is_anchored = load_mxnet().sym, not symbol.list_inputs()
    if is_anchored:  # A block needs an input, which an operator that creates an array lacks.
        symbol = sym.Group([symbol, sym.identity(sym.var("anchor"))])
    variables = [sym.var(name) for name in input_names(symbol) if name not in parameters]
    with shape_semantics(numpy_shapes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot decide type")  # of parameters
        block = _block_class()(symbol, variables)
    block.numpy_shapes, block.is_anchored = numpy_shapes, is_anchored
    return block


def bind(
    symbol: Any,
    arrays: Mapping[str, Any],
    buffers: Mapping[str, Any] | None = None,
    requests: Mapping[str, str] | None = None,
) -> Any:
    """An executor, which gives the inputs that have `buffers` their gradients."""
    names = symbol.list_arguments()
    return (symbol.bind if installed().has_classic_executor else symbol._bind)(
        load_mxnet().cpu(),
        {name: arrays[name] for name in names},
        dict(buffers) if buffers else None,
        {name: (requests or {}).get(name, "null") for name in names},
        {name: arrays[name] for name in symbol.list_auxiliary_states()},
    )


def forward(executor: Any, training: bool = False) -> list[Any]:
    outputs = executor.forward(training)
    # MXNet 1 needs them fetched anew, as their shapes may depend on the data.
    return list(executor._get_outputs() if installed().has_classic_executor else outputs)


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]
