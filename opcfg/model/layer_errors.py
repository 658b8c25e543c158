"""Each layer's error in int8: its own, and with all that came before it."""

from typing import Any

import numpy as np

from opcfg.backend.loader import load_mxnet
from opcfg.backend.model import Model
from opcfg.graph.passes import fused_groups
from opcfg.graph.symbol_json import graph_of, to_json
from opcfg.model.activations import first_batch
from opcfg.model.calibration import quantized_groups, tensor_names
from opcfg.model.network import weighted
from opcfg.model.recipe import Recipe, cook, layers_in_int8
from opcfg.model.rewrites import rewritten
from opcfg.model.scoring import decibels
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import STEPS, reach


def layer_errors(study: Study, recipe: Recipe) -> list[dict[str, Any]]:
    """On the first batch, at the output of whatever each layer is fused with."""
    study = rewritten(study, recipe.rewrites)
    network, given, names = study.network, first_batch(study), tensor_names(study)
    params = {name: given[name] for name in study.params}
    tensors = dict(zip(names, study.model(list(names)).run(given), strict=True))
    symbol, made = cook(to_json(network), params, recipe)
    in_int8, accumulated = layers_in_int8(study, symbol), _results(study, symbol, {**given, **made})
    heavy, errors = {layer.name for layer in weighted(network)}, []
    for held in quantized_groups(study):
        for name in (name for name in held if name in heavy):
            output = network.results_of(held[-1:])[0]
            edges = (edge for member in held for edge in network.by_name[member].sources)
            cut = {edge: names[edge] for edge in edges if edge in names}
            alone, own = cook(to_json(network.cut([output], cut)), params, recipe)
            fed = {**own, **{names[edge]: tensors[edge] for edge in cut}}
            errors.append(
                {
                    "name": name,
                    "in_int8": name in in_int8,
                    "local_sqnr_db": _sqnr(tensors[output], Model(alone, False).run(fed)[0]),
                    "accumulated_sqnr_db": _sqnr(tensors[output], accumulated.get(held[-1])),
                }
            )
    return errors


def _results(study: Study, symbol: Any, given: dict[str, Array]) -> dict[str, Array]:
    """Each fused node's output as floats, by the name of the last layer that it holds."""
    groups, internals = fused_groups(graph_of(symbol)), symbol.get_internals()
    taps = [tap for tap in internals if tap.name in groups]
    if not taps:
        return {}
    model = Model(load_mxnet().sym.Group(taps), study.network.needs_numpy_shapes)
    outputs: dict[str, list[Array]] = {}
    for tap, values in zip(taps, model.run(given), strict=True):
        outputs.setdefault(groups[tap.name][-1], []).append(values)
    return {name: _as_floats(*parts) for name, parts in outputs.items()}


def _as_floats(values: Array, *ends: Array) -> Array:
    if values.dtype.name not in STEPS or len(ends) != 2:
        return values
    return values * reach((ends[0].item(), ends[1].item())) / STEPS[values.dtype.name]


def _sqnr(right: Array, got: Array | None) -> float | None:
    if got is None or got.shape != right.shape:
        return None
    right = right.astype(np.float64)
    return decibels(float(np.sum(right**2)), float(np.sum((got - right) ** 2)))
