"""Evens out the ranges of a tensor's channels, which all share one int8 scale.

Channel c is multiplied by s_c, and the weights that take it are divided by s_c. See Nagel et al.,
"Data-Free Quantization" (2019), for adjacent layers, and Xiao et al., "SmoothQuant" (2023).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opcfg.graph.graph import UNDRAWN, Graph, Node, Source
from opcfg.model.outliers import calibration_without
from opcfg.model.rewrites import EQUALIZE, SMOOTH, Adjustment, Rewrites, rewritten, unused_name
from opcfg.model.study import Study
from opcfg.model.tuning.channels import Region, channel_axis, regions, scaled_parameters
from opcfg.numerics.arrays import Array
from opcfg.spec.args import Link
from opcfg.spec.case import Facts

_MOST_SCALE = 64
"""A channel that is nearly dead on the calibration data may not be so on other data."""
_HEADROOM = 1.5
"""How far a channel may exceed its calibrated range before a scale makes a ReLU6 clip it."""
_LEAST_GAIN = 1.5
"""By how much the product of the two ranges must shrink, to pay for a multiplication."""


@dataclass(frozen=True)
class _Seen:
    """The largest magnitude of each channel of a layer's input, and that input's rank."""

    reach: Array
    rank: int


def equalized(study: Study, before: Rewrites, ignored: Sequence[int]) -> Rewrites | None:
    """With the scales folded into the layers before, at no cost in time. None if there are none."""
    study = rewritten(study, before)
    found = [region for region in regions(study.network, study.params) if region.makers]
    params, seen, made = study.load("params"), _observe(study, found, ignored), list[Adjustment]()
    for region in found:
        counts = {len(params[scaled_parameters(maker)[0]]) for maker in region.makers}
        views = [seen[taker.name] for taker in region.takers]
        is_flat = all(view.rank == 2 for view in views) and not any(
            map(channel_axis, region.between)
        )
        channels = counts.pop()
        if counts or any(len(view.reach) % channels for view in views):
            continue  # A sum broadcasts.
        if is_flat or not region.needs_two_axes:
            scales, _ = _scales(region, channels, seen, params)
            made += _taken_off(EQUALIZE, region, scales, params)
            made += (
                Adjustment(
                    EQUALIZE, maker.name, str(name), "multiply", scales[:, None], (channels, -1)
                )
                for maker in region.makers
                for name in scaled_parameters(maker)
            )
    return before.then(EQUALIZE, made) if made else None


def smoothed(study: Study, before: Rewrites, ignored: Sequence[int]) -> Rewrites | None:
    """With a multiplication before the layers that no earlier one can scale for, where it pays."""
    study = rewritten(study, before)
    network, params, made = study.network, study.load("params"), list[Adjustment]()
    found = [r for r in regions(network, study.params) if not r.makers and _may_multiply(r)]
    seen = _observe(study, found, ignored)
    for region in found:
        first = region.takers[0]
        view = seen[first.name]
        scales, gain = _scales(region, len(view.reach), seen, params)
        if gain > _LEAST_GAIN and (view.rank == 2 or not region.needs_two_axes):
            shape = [1] * view.rank
            shape[channel_axis(first) or 1] = -1
            name = unused_name(network, f"{first.name}_input_scale")
            made += [Adjustment(SMOOTH, first.name, name, "create", scales.reshape(shape))]
            made += _taken_off(SMOOTH, region, scales, params)
            network = _with_product(network, region, name)
    return before.then(SMOOTH, made, network) if made else None


def _may_multiply(region: Region) -> bool:
    """Between convolutions a product would cost two changes of layout."""
    is_dense = all(taker.operator == "FullyConnected" for taker in region.takers)
    return is_dense or isinstance(region.inputs[0], str)


def _observe(study: Study, found: Sequence[Region], ignored: Sequence[int]) -> dict[str, _Seen]:
    edges = list(dict.fromkeys(edge for region in found for edge in region.inputs))
    takers, seen = [taker for region in found for taker in region.takers], dict[str, _Seen]()
    computed = [edge for edge in edges if isinstance(edge, Link)]
    model, params = study.model(computed) if computed else None, study.load("params")
    for batch in calibration_without(study, ignored) if takers else ():
        values = dict[Source, Array]([*params.items(), *batch.items()])
        values |= zip(computed, model.run({**params, **batch}) if model else (), strict=True)
        for taker in takers:
            x = values[taker.sources[0]]
            axis = (channel_axis(taker) or 1) % x.ndim
            others = tuple(n for n in range(x.ndim) if n != axis)
            reach = np.maximum(x.max(others), -x.min(others)).astype(np.float64)
            if taker.name in seen:
                reach = np.maximum(reach, seen[taker.name].reach)
            seen[taker.name] = _Seen(reach, x.ndim)
    return seen


def _view(taker: Node, channels: int, params: Mapping[str, Array]) -> tuple[int, ...]:
    """The weights as (groups, filters of a group, channels of a group, the rest)."""
    groups = int(taker.attrs.get("num_group", 1))
    return groups, len(params[str(taker.sources[1])]) // groups, channels // groups, -1


def _scales(
    region: Region, channels: int, seen: Mapping[str, _Seen], params: Mapping[str, Array]
) -> tuple[Array, float]:
    """s_c = sqrt(w_c / x_c) for the ranges x_c of the input and w_c of the weights; and the gain.

    Each filter has its own int8 scale, so w_c is relative to its filter's range, and a depthwise
    layer loses nothing by s_c = 1 / x_c.
    """
    reaches = [seen[taker.name].reach.reshape(channels, -1).max(1) for taker in region.takers]
    inputs, columns, is_depthwise = np.max(reaches, 0), np.zeros(channels), True
    for taker in region.takers:
        weights = np.abs(params[str(taker.sources[1])].reshape(_view(taker, channels, params))).max(
            3
        )
        tops = weights.max(2, keepdims=True)
        columns = np.maximum(columns, (weights / np.where(tops, tops, 1)).max(1).ravel())
        is_depthwise &= weights.shape[2] == 1
    if not (np.isfinite(inputs).all() and inputs.any() and columns.any()):
        return np.ones(channels), 1.0
    floored = np.maximum(inputs, inputs.max() / _MOST_SCALE)
    scales = (
        1 / floored if is_depthwise else np.sqrt(np.maximum(columns, 1 / _MOST_SCALE) / floored)
    )
    scales *= floored.max() / (floored * scales).max()  # The tensor keeps its range.
    if np.isfinite(region.ceiling):
        room = region.ceiling / (_HEADROOM * floored)
        scales = np.where(room > 1, np.minimum(scales, room), 1)
    scales = scales.astype(np.float32).astype(np.float64)
    before, after = (np.linalg.norm(columns / s) * (inputs * s).max() for s in (1, scales))
    return scales, float(before / after)


def _taken_off(
    step: str, region: Region, scales: Array, params: Mapping[str, Array]
) -> Iterator[Adjustment]:
    for taker in region.takers:
        view = _view(taker, len(scales), params)
        inverse = 1 / scales.reshape(view[0], 1, -1, 1)
        yield Adjustment(step, taker.name, str(taker.sources[1]), "multiply", inverse, view)


def _with_product(network: Graph, region: Region, scales: str) -> Graph:
    name = unused_name(network, f"{scales}d")
    product = Node(name, Facts("broadcast_mul"), {}, {"0": region.inputs[0], "1": scales})
    network = replace(network, tensors={**network.tensors, scales: UNDRAWN})
    for place, taker in enumerate(region.takers):
        fed = replace(taker, inputs={**taker.inputs, "0": Link(name)})
        network = network.with_node(fed, after=[] if place else [product])
    return network
