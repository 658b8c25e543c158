"""A case taken through MXNet's quantizer, for the `int8` check and for sweeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.quantized_graph import input_ranges
from opcfg.backend.quantizer import Arrays, Quantizer
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.graph import Graph, Source
from opcfg.numerics.int8 import Range, representable
from opcfg.quant.pipeline import ranges_for
from opcfg.spec.int8 import PARAMETERS, Int8


@dataclass(frozen=True)
class Quantized:
    quantizer: Quantizer
    ranges: Mapping[str, Range]
    symbol: Any
    params: Arrays

    def input_limits(self) -> dict[Source, Range]:
        """What each input that is quantized can hold."""
        dtype = self.quantizer.setting.dtype
        found = input_ranges(self.symbol).items()
        return {name: representable(ends or (-np.inf, np.inf), dtype) for name, ends in found}


def parameter_names(graph: Graph, kinds: Sequence[str] = PARAMETERS) -> list[str]:
    sources = (step.inputs.get(kind) for step in graph.steps for kind in kinds)
    return [source for source in sources if isinstance(source, str)]


def batch_names(graph: Graph) -> list[str]:
    return [name for name in graph.data if name not in parameter_names(graph)]


def quantize_graph(graph: Graph, setting: Int8, calibration: Sequence[Arrays]) -> Quantized:
    params = {name: graph.data[name] for name in parameter_names(graph)}
    quantizer = Quantizer(symbols.build_symbol(graph), params, setting)
    ranges = ranges_for(quantizer, calibration)
    return Quantized(quantizer, ranges, *quantizer.finish(ranges))


def clipped_share(quantized: Quantized, batches: Sequence[Arrays]) -> float:
    """The share of the inputs' elements that lie outside what their quantized type holds."""
    outside: list[Array] = [np.zeros(0)]
    for name, (low, high) in quantized.input_limits().items():
        for values in (widen(batch[str(name)]).ravel() for batch in batches if name in batch):
            outside.append((values < low) | (values > high))
    flags = np.concatenate(outside)
    return float(flags.mean()) if flags.size else 0.0
