"""Everything that decides an int8 model, and the making of that model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from opcfg.backend.exported import load_symbol, params_file
from opcfg.backend.quantizer import Arrays, Quantizer
from opcfg.backend.subgraphs import optimized
from opcfg.graph.graph import Graph
from opcfg.graph.passes import fused_groups, int8_nodes
from opcfg.graph.symbol_json import graph_of, to_json
from opcfg.model.network import MAX_BYTES, counted
from opcfg.model.rewrites import UNCHANGED, Rewrites, rewritten
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.numerics.formats import FloatFormat
from opcfg.numerics.int8 import Range
from opcfg.quant.table import parse_ranges
from opcfg.spec.errors import OpcfgError, did_you_mean
from opcfg.spec.files import read_json, require_format, write_bytes, write_text
from opcfg.spec.int8 import Int8

FLOAT32_BITS = 23
_WITH_REWRITES = 2


@dataclass(frozen=True)
class Recipe:
    """Without `setting` the model is only fused. `in_float` names the layers left out of int8.

    source: in a stored recipe, the `fingerprint` of the graph that its rewrites were made for.
    """

    setting: Int8 | None
    ranges: Mapping[str, Range] = field(default_factory=dict)
    in_float: tuple[str, ...] = ()
    bits: int = FLOAT32_BITS
    ignored_samples: tuple[int, ...] = ()
    rewrites: Rewrites = UNCHANGED
    source: str = ""

    @property
    def flags(self) -> dict[str, bool]:
        """For `hybridize`. A static block keeps its prepared weights, but a dynamic range too."""
        is_static = self.setting is None or self.setting.is_calibrated
        return {"active": True, "static_alloc": is_static, "static_shape": is_static}

    def content(self, source: str) -> dict[str, Any]:
        assert self.setting
        plain = {"setting": asdict(self.setting), "in_float": self.in_float, "ranges": self.ranges}
        if self.rewrites == UNCHANGED:
            return plain
        # A reader of format 1 would pass over the rewrites, and build another model.
        return {"format": _WITH_REWRITES, "source": source, **plain, **self.rewrites.content()}

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Recipe":
        content = read_json(path, "recipe", "setting", MAX_BYTES)
        if not (has_rewrites := content.get("format") == _WITH_REWRITES):
            require_format(path, content.get("format"))
        try:
            setting, in_float = Int8(**content["setting"]), tuple(map(str, content["in_float"]))
            rewrites = Rewrites.of(content) if has_rewrites else UNCHANGED
        except (TypeError, KeyError, ValueError, OverflowError, OpcfgError) as error:
            raise OpcfgError(f"{path}: the recipe is damaged: {error}") from None
        ranges, source = parse_ranges(path, content.get("ranges")), str(content.get("source", ""))
        return cls(setting, ranges, in_float, rewrites=rewrites, source=source)

    def rounded(self, arrays: Arrays) -> dict[str, Array]:
        form = FloatFormat(self.bits)
        return {
            name: form.round(v).astype(v.dtype)
            if self.bits < FLOAT32_BITS and v.dtype == np.float32
            else v
            for name, v in arrays.items()
        }


def require_layers(network: Graph, names: tuple[str, ...]) -> None:
    known = list(network.by_name)
    for name in names:
        if name not in known:
            raise OpcfgError(f"the model has no layer {name!r}{did_you_mean(name, known)}")


def cook(text: str, params: Arrays, recipe: Recipe) -> tuple[Any, dict[str, Array]]:
    """The symbol that the recipe makes of a float one, and its parameters."""
    symbol, params = load_symbol(text), recipe.rounded(params)
    if recipe.setting is None:
        return optimized(symbol, "ONEDNN"), params
    quantizer = Quantizer(symbol, params, recipe.setting, recipe.in_float)
    missing = [point.name for point in quantizer.points if point.name not in recipe.ranges]
    if missing and recipe.setting.is_calibrated:
        raise OpcfgError(f"there is no range for {missing[0]}")
    return quantizer.finish(recipe.ranges)


def layers_in_int8(study: Study, symbol: Any) -> list[str]:
    graph = graph_of(symbol)
    groups = fused_groups(graph)
    held = {
        name
        for node in int8_nodes(graph)
        for name in groups.get(node.name, [node.name.removeprefix("quantized_")])
    }
    return [layer.name for layer in counted(study.network) if layer.name in held]


def cooked(study: Study, recipe: Recipe) -> tuple[Any, dict[str, Array]]:
    """`cook` for the whole model, after the recipe's rewrites."""
    study = rewritten(study, recipe.rewrites)
    return cook(to_json(study.network), study.load("params"), recipe)


def store(study: Study, symbol: Any, params: Arrays) -> list[str]:
    """Writes a model to the study's `model_paths`, and gives its inputs in the original's order."""
    write_text(study.model_paths[0], symbol.tojson())
    write_bytes(study.model_paths[1], params_file(symbol, params))
    free = {*symbol.list_inputs()} - {*params}
    return [name for name in study.network.tensors if name in free]


def build(study: Study, recipe: Recipe) -> list[str]:
    return store(study, *cooked(study, recipe))
