"""SymbolBlocks that take every argument and auxiliary state as an input."""

from functools import cache
from typing import Any

from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.symbols import input_names


@cache
def _block_class() -> Any:
    base: Any = load_mxnet().gluon.SymbolBlock

    class OpBlock(base):
        """Runs with the shape semantics that its graph needs, whatever the caller's are."""

        numpy_shapes = False

        def __call__(self, *inputs: Any) -> Any:
            with shape_semantics(self.numpy_shapes):
                return super().__call__(*inputs)

    return OpBlock


def make_block(symbol: Any, numpy_shapes: bool) -> Any:
    """A `gluon.SymbolBlock` whose inputs are those of `input_names(symbol)`."""
    variables = [load_mxnet().sym.var(name) for name in input_names(symbol)]
    with shape_semantics(numpy_shapes):
        block = _block_class()(symbol, variables)
    block.numpy_shapes = numpy_shapes
    return block


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]
