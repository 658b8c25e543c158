"""MXNet's own quantizer, step by step as `quantize_net` takes it, on either build."""

import copy
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.blocks import bind
from opcfg.backend.build import installed
from opcfg.backend.loader import load_mxnet
from opcfg.backend.model import Model
from opcfg.graph.passes import attention_products, fused_groups
from opcfg.graph.symbol_json import graph_of
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import Range
from opcfg.spec.int8 import MXNET_CALIBRATORS, Int8

Arrays = Mapping[str, Array]
_BACKEND = "ONEDNN_QUANTIZE"


@dataclass(frozen=True)
class Point:
    """A tensor that needs a range.

    name: its name in the float model.
    internal: its name among the outputs of the fused float graph.
    keys: its possible names in MXNet's table, which differ between the builds.
    """

    name: str
    internal: str
    keys: tuple[str, ...]


def _quantized_parameter(name: str, values: Array) -> dict[str, Array]:
    """As MXNet's `_quantize_params` does it, but for a parameter of any name."""
    ends = (to_mxnet(np.array([end], np.float32)) for end in (values.min(), values.max()))
    made = load_mxnet().nd.contrib.quantize(to_mxnet(values), *ends, out_type="int8")
    return dict(zip((name, f"{name}_min", f"{name}_max"), map(to_numpy, made), strict=True))


class Quantizer:
    """A float model on its way to int8."""

    def __init__(
        self, symbol: Any, params: Arrays, setting: Int8, in_float: Collection[str] = ()
    ) -> None:
        """`in_float` names layers to leave in float32, with whatever they are fused with."""
        self.params, self.setting = params, setting
        self.fused = subgraphs.optimized(symbol, _BACKEND)
        fused = graph_of(self.fused)
        self._groups = fused_groups(fused)
        holders = self._groups | attention_products(graph_of(symbol), fused)
        self.excluded = [*in_float, *(n for n, held in holders.items() if {*held} & {*in_float})]
        self.uncalibrated, self._mxnet_keys = installed().quantization._quantize_symbol(
            self.fused,
            load_mxnet().cpu(),
            excluded_symbols=self.excluded,
            offline_params=[name for name in self.fused.list_arguments() if name in params],
            quantized_dtype=setting.dtype,
            quantize_mode=setting.mode,
            quantize_granularity=setting.granularity,
        )
        self.points = self._find_points()

    def _find_points(self) -> list[Point]:
        """Read from the graph, since MXNet's own list misnames some tensors."""
        points = []
        for node in graph_of(self.uncalibrated).find("_contrib_quantize_v2"):
            if isinstance(source := node.sources[0], str):
                points.append(Point(source, source, (node.name.removesuffix("_quantize"), source)))
        # A fused node stands for the last operator in it.
        last = {name: held[-1] for name, held in self._groups.items()}
        internals, ports = self.fused.get_internals(), Counter[str]()
        for index, internal in enumerate(internals.list_outputs()):
            owner = internals[index].name
            # An output goes by its name or by its number, as its operator happens to be registered.
            keys = (internal, f"{owner}_{ports[owner]}")
            ports[owner] += 1
            if internal != owner and set(keys) & set(self._mxnet_keys):
                points.append(
                    Point(last.get(owner, owner) + internal.removeprefix(owner), internal, keys)
                )
        return points

    def tap(self) -> Model | None:
        """A float model whose outputs are the `points`, or None if there are none."""
        internals = self.fused.get_internals()
        names = internals.list_outputs()
        taps = [internals[names.index(point.internal)] for point in self.points]
        return Model(load_mxnet().sym.Group(taps), numpy_shapes=False) if taps else None

    def mxnet_ranges(self, batches: Iterable[Arrays]) -> dict[str, Range]:
        """The ranges from MXNet's own collector, hooked into the model as MXNet hooks it."""
        library, dtype = installed().quantization, self.setting.dtype
        keys, finishes = self._mxnet_keys, installed().has_calibration_collectors
        is_naive = self.setting.calibrator == "mxnet-naive"
        collector = (
            library._LayerOutputMinMaxCollector(dtype, keys)
            if is_naive
            else library._LayerHistogramCollector(*[dtype] * finishes, 8001, keys)
        )
        for batch in batches:
            self._run_hooked({**self.params, **batch}, collector.collect)
        if finishes:
            found = collector.post_collect()
        elif is_naive:
            found = collector.min_max_dict
        else:
            found = library._get_optimal_thresholds(collector.hist_dict, dtype)
        return {
            point.name: (float(np.squeeze(found[key][0])), float(np.squeeze(found[key][1])))
            for point in self.points
            for key in point.keys
            if key in found
        }

    def _run_hooked(self, data: Arrays, hook: Any) -> None:
        model = Model(self.fused, numpy_shapes=False)
        arrays = model.arrays(data)
        if installed().has_classic_executor:
            executor = bind(self.fused, arrays)
            executor.set_monitor_callback(hook, monitor_all=True)
            outputs = executor.forward()
        else:
            model.block.register_op_hook(hook, monitor_all=True)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "register_op_hook is experimental")
                outputs = model.call(arrays)
        for output in outputs:
            output.wait_to_read()

    def table(self, ranges: Mapping[str, Range]) -> dict[str, Range]:
        """The ranges under MXNet's names for their tensors."""
        table = {key: ranges[p.name] for p in self.points if p.name in ranges for key in p.keys}
        if self.setting.calibrator in MXNET_CALIBRATORS:  # These know only MXNet's list.
            return {key: ends for key, ends in table.items() if key in self._mxnet_keys}
        return table

    def finish(self, ranges: Mapping[str, Range]) -> tuple[Any, dict[str, Array]]:
        """The int8 symbol, fused again, and its parameters."""
        library, table = installed().quantization, self.table(ranges)
        # It writes the ranges into the nodes that it is given, so it gets a deep copy.
        calibrated = library._calibrate_quantized_sym(copy.deepcopy(self.uncalibrated), table)
        symbol = subgraphs.optimized(calibrated, _BACKEND)
        params = dict(self.params)
        for name in {f"{name}_quantize" for name in params} & {*symbol.list_inputs()}:
            params |= _quantized_parameter(name, params[name.removesuffix("_quantize")])
        params |= {
            f"{key}_{side}": np.array([end], np.float32)
            for key, ends in table.items()
            for side, end in zip(("min", "max"), ends, strict=True)
        }
        return symbol, {
            name: params[name] for name in symbols.input_names(symbol) if name in params
        }
