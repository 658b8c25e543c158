"""What each weighted layer's input looks like, and how to quantize it."""

from typing import Any

import numpy as np

from opcfg.backend.exported import load_symbol
from opcfg.backend.model import Model
from opcfg.graph.graph import Node, Source
from opcfg.graph.symbol_json import to_json
from opcfg.model.network import weighted
from opcfg.model.outliers import outlier_samples
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.quant.advice import advise
from opcfg.quant.amplification import amplification
from opcfg.quant.calibrators import calibrate
from opcfg.quant.observer import Observation, Observer
from opcfg.quant.pipeline import naming
from opcfg.spec.args import Link
from opcfg.spec.int8 import OWN_CALIBRATORS
from opcfg.spec.literals import parse_literal

_SAMPLED_OUTPUTS = 32
_BINS = 64


def observe(study: Study) -> dict[str, Any]:
    layers, params = weighted(study.network), study.load("params")
    edges = list(dict.fromkeys(edge for layer in layers for edge in layer.sources))
    model = study.model(edges)
    observers = {layer.name: Observer(_channel_axis(layer)) for layer in layers}
    for batch in study.batches("calibration"):
        tensors = dict(zip(edges, model.run({**params, **batch}), strict=False)) if edges else {}
        for layer in layers:
            with naming(f"the input of {layer.name}"):
                observers[layer.name].update(tensors[layer.sources[0]])
    return {
        "outlier_samples": outlier_samples(study),
        "layers": [
            _describe(study, layer, observers[layer.name].summary(), tensors) for layer in layers
        ],
    }


def _channel_axis(layer: Node) -> int:
    return 1 if parse_literal(layer.attrs.get("flatten", "True")) else -1


def _describe(
    study: Study, layer: Node, seen: Observation, tensors: dict[Source, Array]
) -> dict[str, Any]:
    is_zero = seen.epoch_min == seen.epoch_max == 0
    histogram = seen.histogram
    centres = (histogram.edges[1:] + histogram.edges[:-1]).clip(
        2 * seen.epoch_min, 2 * seen.epoch_max
    ) / 2
    counts, edges = np.histogram(
        centres, _BINS, (seen.epoch_min, seen.epoch_max), weights=histogram.counts
    )
    return {
        "name": layer.name,
        "operator": layer.facts.operator,
        "minimum": seen.epoch_min,
        "maximum": seen.epoch_max,
        "batch_to_epoch_ratio": seen.batch_to_epoch_ratio,
        "outlier_ratio": float(seen.mean_percentile_ratio.max()),
        "amplification": _gain(study, layer, tensors),
        "ranges": {} if is_zero else {name: calibrate(seen, name) for name in OWN_CALIBRATORS},
        "histogram": {"counts": counts.tolist(), "low": edges[0], "high": edges[-1]},
        "advice": [vars(advice) for advice in advise(seen, tensors[layer.sources[1]])],
    }


def _gain(study: Study, layer: Node, tensors: dict[Source, Array]) -> float:
    """Of the layer alone, at one sample."""
    cut = {edge: f"input{place}" for place, edge in enumerate(layer.sources)}
    model = Model(
        load_symbol(to_json(study.network.cut([Link(layer.name)], cut))), numpy_shapes=False
    )
    given = {
        name: tensors[edge][: 1 if edge == layer.sources[0] else None] for edge, name in cut.items()
    }
    return amplification(
        model.block, list(model.arrays(given).values()), sample=_SAMPLED_OUTPUTS
    ).gain
