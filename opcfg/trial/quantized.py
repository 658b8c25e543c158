"""A graph taken through MXNet's quantizer, for the `int8` check and for sweeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.quantizer import Arrays, Quantizer
from opcfg.graph.graph import Graph, Source
from opcfg.graph.passes import input_ranges
from opcfg.graph.program import Quantize
from opcfg.graph.symbol_json import graph_of
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.int8 import Range, representable
from opcfg.quant.pipeline import observe, ranges_for
from opcfg.spec.int8 import PARAMETERS, Int8


@dataclass(frozen=True, eq=False)
class Quantized:
    """`ranges` go by the float graph's tensors, and `table` by MXNet's names for them.

    extremes: what MXNet's naive calibrator should have found, if that made the ranges.
    excluded: the nodes that the quantizer was told to leave out.
    """

    setting: Int8
    ranges: Mapping[str, Range]
    table: Mapping[str, Range]
    extremes: Mapping[str, Range]
    excluded: Sequence[str]
    symbol: Any
    params: Arrays
    graph: Graph

    def input_limits(self) -> dict[Source, Range]:
        """What each input that is quantized can hold."""
        dtype, found = self.setting.dtype, input_ranges(self.graph).items()
        return {name: representable(ends or (-np.inf, np.inf), dtype) for name, ends in found}


def parameter_names(graph: Graph, kinds: Sequence[str] = PARAMETERS) -> list[str]:
    sources = (node.inputs.get(kind) for node in graph.nodes for kind in kinds)
    return [source for source in sources if isinstance(source, str)]


def batch_names(graph: Graph) -> list[str]:
    return [name for name in graph.data if name not in parameter_names(graph)]


def quantize_graph(graph: Graph, how: Quantize) -> Quantized:
    stored = {name: graph.data[name] for name in parameter_names(graph)}
    quantizer = Quantizer(symbols.build_symbol(graph), stored, how.setting, how.in_float)
    ranges = ranges_for(quantizer, how.calibration) if how.ranges is None else how.ranges
    symbol, params = quantizer.finish(ranges)
    is_naive = how.setting.calibrator == "mxnet-naive"
    seen = observe(quantizer, how.calibration) if is_naive else {}
    extremes = {name: (values.epoch_min, values.epoch_max) for name, values in seen.items()}
    table, excluded = quantizer.table(ranges), quantizer.excluded
    return Quantized(
        how.setting, ranges, table, extremes, excluded, symbol, params, graph_of(symbol)
    )


def clipped_share(quantized: Quantized, batches: Sequence[Arrays]) -> float:
    """The share of the inputs' elements that lie outside what their quantized type holds."""
    outside: list[Array] = [np.zeros(0)]
    for name, (low, high) in quantized.input_limits().items():
        for values in (widen(batch[str(name)]).ravel() for batch in batches if name in batch):
            outside.append((values < low) | (values > high))
    flags = np.concatenate(outside)
    return float(flags.mean()) if flags.size else 0.0
