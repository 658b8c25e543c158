"""One pass over the calibration data, which serves every setting."""

from collections.abc import Sequence

import numpy as np

from opcfg.backend.exported import load_symbol
from opcfg.backend.quantizer import Quantizer
from opcfg.backend.subgraphs import optimized
from opcfg.graph.graph import Source
from opcfg.graph.passes import fused_groups
from opcfg.graph.symbol_json import graph_of, to_json
from opcfg.model.network import weighted
from opcfg.model.outliers import calibration_without
from opcfg.model.rewrites import UNCHANGED, Rewrites, rewritten
from opcfg.model.study import Study
from opcfg.numerics.int8 import Range
from opcfg.quant.calibrators import calibrate
from opcfg.quant.observer import Observation, Observer
from opcfg.quant.pipeline import naming, ranges_for
from opcfg.spec.int8 import MXNET_CALIBRATORS, Int8
from opcfg.spec.int8_variants import QUANTIZABLE

_MAY_BE_INT8 = (*QUANTIZABLE, "RNN", "_npi_add")


def quantized_groups(study: Study) -> list[list[str]]:
    """The layers that the quantizer fuses, and so quantizes as one."""
    fused = optimized(load_symbol(to_json(study.network)), "ONEDNN_QUANTIZE")
    return [
        held
        for held in fused_groups(graph_of(fused)).values()
        if {*held} <= {*study.network.by_name}
    ]


def bystanders(study: Study) -> list[list[str]]:
    """By operator, the layers besides convolutions and dense ones that MXNet may quantize."""
    heavy = {layer.name for layer in weighted(study.network)}
    fused = {name for held in quantized_groups(study) if heavy & {*held} for name in held}
    found: dict[str, list[str]] = {}
    for layer in study.network.nodes:
        if layer.name not in heavy | fused and layer.operator in _MAY_BE_INT8:
            found.setdefault(layer.facts.operator, []).append(layer.name)
    return list(found.values())


def tensor_names(study: Study) -> dict[Source, str]:
    """Each tensor that is left after fusion, with its name in a table of ranges."""
    network = study.network
    inner = {name for held in quantized_groups(study) for name in held[:-1]}
    edges: list[Source] = [name for name in network.tensors if name not in study.params]
    edges += [
        e for name in network.by_name if name not in inner for e in network.results_of([name])
    ]
    return dict(zip(edges, load_symbol(to_json(network.cut(edges))).list_outputs(), strict=True))


def calibrate_all(
    study: Study,
    settings: Sequence[Int8],
    ignored: Sequence[int] = (),
    rewrites: Rewrites = UNCHANGED,
) -> list[dict[str, Range]]:
    """The ranges for each setting, from all samples but the `ignored`.

    MXNet's own calibrators take a pass each.
    """
    study = rewritten(study, rewrites)
    seen = (
        _observe(study, ignored)
        if any(s.calibrator not in MXNET_CALIBRATORS for s in settings)
        else {}
    )
    found: dict[tuple[str, str], dict[str, Range]] = {}
    for setting in settings:
        key = setting.calibrator, setting.dtype
        if key not in found and setting.calibrator in MXNET_CALIBRATORS:
            quantizer = Quantizer(
                load_symbol(to_json(study.network)), study.load("params"), setting
            )
            found[key] = ranges_for(quantizer, calibration_without(study, ignored))
        elif key not in found:
            found[key] = {name: _range(observation, setting) for name, observation in seen.items()}
    return [found[setting.calibrator, setting.dtype] for setting in settings]


def _range(seen: Observation, setting: Int8) -> Range:
    if seen.epoch_min == seen.epoch_max == 0:  # A dead layer: any range holds its zeros.
        return 0.0, 1.0
    return calibrate(seen, setting.calibrator, dtype=setting.dtype)


def _observe(study: Study, ignored: Sequence[int]) -> dict[str, Observation]:
    names, params = tensor_names(study), study.load("params")
    model = study.model(list(names))
    # Calibrators need no percentile, and the 100th is the quickest to find.
    observers = {name: Observer(channel_axis=None, percentile=100) for name in names.values()}
    for batch in calibration_without(study, ignored):
        for name, values in zip(names.values(), model.run({**params, **batch}), strict=True):
            with naming(name):
                # A mask of -inf is no fault, and nothing that holds one is quantized.
                observers[name].update(
                    values[~np.isinf(values)] if np.isinf(values).any() else values
                )
    return {name: observer.summary() for name, observer in observers.items()}
