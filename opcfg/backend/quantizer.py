"""MXNet's own quantizer, step by step as `quantize_net` takes it, on either build."""

import importlib
import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.blocks import bind
from opcfg.backend.loader import is_mxnet1, load_mxnet
from opcfg.backend.model import Model
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import Range
from opcfg.spec.int8 import Int8

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Point:
    """A tensor that needs a range.

    key: its name in MXNet's table, which differs between the builds.
    internal: its name among the outputs of the fused float graph.
    """

    key: str
    internal: str


def _library() -> Any:
    load_mxnet()
    return importlib.import_module("mxnet.contrib.quantization")


class Quantizer:
    """A float model on its way to int8. `points` is by name in the unfused model."""

    def __init__(self, symbol: Any, params: Arrays, setting: Int8) -> None:
        self.params, self.setting = params, setting
        self.backend = subgraphs.backend_name("ONEDNN_QUANTIZE")
        self.fused = symbol.optimize_for(self.backend)
        self.uncalibrated, keys = _library()._quantize_symbol(
            self.fused,
            load_mxnet().cpu(),
            offline_params=[name for name in self.fused.list_arguments() if name in params],
            quantized_dtype=setting.dtype,
            quantize_mode=setting.mode,
            quantize_granularity=setting.granularity,
        )
        self.points = self._find_points(keys)

    def _find_points(self, keys: list[str]) -> list[tuple[str, Point]]:
        nodes = json.loads(self.uncalibrated.tojson())["nodes"]
        feeds = {n["name"]: nodes[n["inputs"][0][0]] for n in nodes if n["inputs"]}
        # A fused node stands for the last operator in it.
        last = {
            node["name"]: inner["nodes"][inner["heads"][0][0]]["name"]
            for node in json.loads(self.fused.tojson())["nodes"]
            for inner in node.get("subgraphs", [])[:1]
        }
        internals = self.fused.get_internals()
        owners = {name: internals[i].name for i, name in enumerate(internals.list_outputs())}
        points = []
        for key in dict.fromkeys(keys):
            source = feeds.get(f"{key}_quantize", {})
            if source.get("op") == "null":
                points.append((source["name"], Point(key, source["name"])))
            elif key in owners:
                owner = owners[key]
                points.append((last.get(owner, owner) + key.removeprefix(owner), Point(key, key)))
        return points

    def tap(self) -> Model | None:
        """A float model whose outputs are the `points`, or None if there are none."""
        internals = self.fused.get_internals()
        names = internals.list_outputs()
        taps = [internals[names.index(point.internal)] for _, point in self.points]
        return Model(load_mxnet().sym.Group(taps), numpy_shapes=False) if taps else None

    def mxnet_ranges(self, batches: Iterable[Arrays]) -> dict[str, Range]:
        """The ranges from MXNet's own collector, hooked into the model as MXNet hooks it."""
        library, dtype = _library(), self.setting.dtype
        keys = [point.key for _, point in self.points]
        is_naive = self.setting.calibrator == "mxnet-naive"
        collector = (
            library._LayerOutputMinMaxCollector(dtype, keys)
            if is_naive
            else library._LayerHistogramCollector(*[dtype] * (not is_mxnet1()), 8001, keys)
        )
        for batch in batches:
            self._run_hooked({**self.params, **batch}, collector.collect)
        if not is_mxnet1():
            found = collector.post_collect()
        elif is_naive:
            found = collector.min_max_dict
        else:
            found = library._get_optimal_thresholds(collector.hist_dict, dtype)
        return {
            name: (float(np.squeeze(found[point.key][0])), float(np.squeeze(found[point.key][1])))
            for name, point in self.points
            if point.key in found
        }

    def _run_hooked(self, data: Arrays, hook: Any) -> None:
        model = Model(self.fused, numpy_shapes=False)
        arrays = model.arrays(data)
        if is_mxnet1():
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

    def finish(self, ranges: Mapping[str, Range]) -> tuple[Any, dict[str, Array]]:
        """The int8 symbol, fused again, and its parameters."""
        library = _library()
        table = {point.key: ranges[name] for name, point in self.points if name in ranges}
        calibrated = library._calibrate_quantized_sym(self.uncalibrated, table)
        arrays = {name: to_mxnet(values) for name, values in self.params.items()}
        made = library._quantize_params(calibrated, arrays, table)
        symbol = calibrated.optimize_for(self.backend)
        params = {**self.params, **{name: to_numpy(array) for name, array in made.items()}}
        return symbol, {
            name: params[name] for name in symbols.input_names(symbol) if name in params
        }
