"""The integer model: a float graph's references, on values rounded as its int8 form holds them."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics.arrays import Array, epsilon
from opcfg.numerics.expected import Expected, Known, expect_node
from opcfg.numerics.int8 import STEPS, Range, reach
from opcfg.numerics.reference import graph_outputs
from opcfg.numerics.tracing.array import Traced, exact
from opcfg.numerics.tracing.precision import precision_of
from opcfg.spec.args import Link
from opcfg.trial import saturation
from opcfg.trial.int8_layout import Kernel, Storage, layout_of
from opcfg.trial.quantized import Quantized

_MIXING = STEPS["int8"] / 127 - 1
"""oneDNN maps a range's end to 127.5 and the native kernels to 127. Most kernels mix the two."""
_HELD_BY_NO_RANGE = 2 * STEPS["uint8"] / STEPS["int32"]
"""A range of 0, as of a dead ReLU, gets the scale 2^31 and so holds 255 / 2^31. The next layer's
bias would overflow on that scale, so its weights are rounded again, which at most doubles each."""
_PRECISION = precision_of("float32")
_MOST_MIXED = 4
"""Each choice among so many convolutions is tried, and a model is built for each."""
_ROUNDED_TWICE = ("elemwise_add", "_npi_add", "elemwise_mul")
_ALWAYS_SIGNED = ("Convolution", "FullyConnected", "BatchNorm", "elu", "gelu")
_IDENTITIES = ("Dropout", "_copy", "_npi_copy")


@dataclass(frozen=True)
class Sums:
    """How the kernels add their products. A CPU with VNNI adds them all in int32.

    halved: the layers whose weights have half the scale, so that int16 holds a pair of products.
    saturates: int16 clips each pair.
    """

    halved: frozenset[str] = frozenset()
    saturates: bool = False


def ways_to_add(graph: Graph, may_saturate: bool) -> list[Sums]:
    """oneDNN chooses for each layer, so several layers may add in different ways."""
    layers = [node.name for node in graph.find("Convolution")][:_MOST_MIXED]
    some = (
        frozenset(chosen)
        for count in range(1, len(layers) + 1)
        for chosen in itertools.combinations(layers, count)
    )
    ways = [Sums(), Sums(frozenset(graph.by_name)), Sums(saturates=True)]
    if len(graph.find(*saturation.FACTORS)) > 1:
        ways += [Sums(halved, saturates) for halved in some for saturates in (False, True)]
    return [sums for sums in ways if may_saturate or not sums.saturates]


class IntegerModel:
    """`limits` holds what the values that may be clipped are clipped to."""

    def __init__(self, graph: Graph, quantized: Quantized, sums: Sums) -> None:
        self._quantized = quantized
        self._graph = graph = self._without_identities(graph)
        self._layout = layout_of(graph, quantized.graph)
        self._steps: dict[Source, Any] = {}
        self.limits: dict[Source, Range] = {}
        known: dict[Source, Expected] = {k: Expected.exactly(x) for k, x in graph.data.items()}
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                is_halved = node.name in sums.halved
                taken = {s: self._taken(node, s, known[s], is_halved) for s in node.sources}
                outputs = expect_node(graph, node, node.facts.reference, known | taken, False)
                if sums.saturates and node.operator in saturation.FACTORS:
                    outputs[0] = self._saturated(node, taken, outputs[0])
                outputs[0] = self._given(node, outputs[0])
                known |= {Link(node.name, port): y for port, y in enumerate(outputs)}
        self.outputs: list[Expected] = graph_outputs(graph, known)

    def _without_identities(self, graph: Graph) -> Graph:
        """Those that the passes removed, whose users may be quantized or not."""
        kept = {n.name for node in self._quantized.graph.nodes for n in (node, *node.held)}

        def origin(source: Source) -> Source:
            node = graph.producer(source)
            is_gone = node and node.operator in _IDENTITIES and node.name not in kept
            return origin(node.sources[0]) if node and is_gone else source

        return replace(graph, nodes=tuple(replace(n, inputs=n.bind(origin)) for n in graph.nodes))

    def _is_signed(self, source: Source, values: Array) -> bool:
        """An earlier kernel's result is uint8 if no data could make it negative."""
        if conversion := self._layout.conversions.get(source):
            return not conversion.is_unsigned
        producer = self._graph.producer(source)
        kernel = self._layout.kernels.get(producer.name) if producer else None
        if kernel and kernel.result and kernel.result.ends is None:  # by an uncalibrated requantize
            return not kernel.result.is_unsigned
        if producer and kernel and kernel.keeps_scale:  # It keeps the type too, even a ReLU.
            return self._is_signed(producer.sources[0], values)
        kind = producer and producer.attrs.get("act_type", producer.operator)
        return kind in _ALWAYS_SIGNED or bool((values < 0).any())

    def _taken(self, node: Node, source: Source, value: Expected, is_halved: bool) -> Expected:
        """An input, as the node's kernel has it."""
        kernel, producer = self._layout.kernels.get(node.name), self._graph.producer(source)
        if kernel is None or (producer and producer.name in kernel.members):
            return value
        if node.operator == "elemwise_add" and kernel.adds_floats:
            return value  # even if the layer itself takes the same value in int8
        x = _traced(value)
        if f"{source}_quantize" in self._quantized.params:
            # Rounded beforehand by the native kernel, and read on oneDNN's scale.
            top = np.abs(value.values).max()
            x, self._steps[source] = _integers(x, 127 / top) * (top / STEPS["int8"]), top / 127
        elif source in self._layout.conversions:
            x = self._converted(source, x, self._layout.conversions[source])
        elif source == node.inputs.get("weight"):
            scale = self._weight_scale(node, kernel, value.values) / (1 + is_halved)
            x, self._steps[source] = _integers(x, scale) / scale, 1 / scale
        elif source not in self._steps:
            return value
        if kernel.node.operator == "_contrib_quantized_batch_norm" and not self._is_signed(
            source, value.values
        ):  # It rounds uint8 again to int8, whose half step is a whole one of these.
            x = x.changed(error=x.error + self._steps[source])
        if not kernel.is_calibrated_layer:
            x = x.changed(error=x.error + _MIXING * x.magnitude)
        return _expected(x, value)

    def _converted(self, source: Source, x: Traced, storage: Storage) -> Traced:
        dtype = "uint8" if storage.is_unsigned else "int8"
        top: Any = reach(storage.ends) if storage.ends else np.abs(_finite(x)).max()
        step = top / STEPS[dtype]
        self._steps[source] = float(step.value if isinstance(step, Traced) else step)
        if not self._steps[source]:
            return 0 * x
        held = np.iinfo(dtype)
        self.limits[source] = (held.min * self._steps[source], held.max * self._steps[source])
        integers: Any = np.clip(_integers(x, 1 / step), held.min, held.max)
        return integers * step

    def _weight_scale(self, node: Node, kernel: Kernel, weight: Array) -> Array:
        """For each filter. A BatchNorm is folded into the weights before they are rounded."""
        factor = np.ones(len(weight))
        for norm in (self._graph.by_name.get(name) for name in kernel.members):
            if norm and norm.operator == "BatchNorm":
                given = {name: self._graph.data.get(str(s)) for name, s in norm.inputs.items()}
                gamma: Any = 1 if norm.attrs.get("fix_gamma", True) else given["gamma"]
                factor = np.abs(gamma) / np.sqrt(given["moving_var"] + norm.attrs.get("eps", 1e-3))
        tops = factor * np.abs(weight).reshape(len(weight), -1).max(1)
        scale = factor * STEPS["int8"] / (tops if kernel.is_calibrated_layer else tops.max())
        return scale.reshape(-1, *[1] * (weight.ndim - 1))

    def _as_it_entered(self, source: Source) -> Source:
        """Fused attention splits and turns its projection after that was rounded."""
        producer = self._graph.producer(source)
        is_moved = producer and producer.sources and source not in self._steps
        return self._as_it_entered(producer.sources[0]) if producer and is_moved else source

    def _saturated(self, node: Node, taken: Known, value: Expected) -> Expected:
        factors = [node.input(name) for name in saturation.FACTORS[node.operator]]
        first, second = map(self._as_it_entered, factors)
        if not (node.name in self._layout.kernels and {first, second} <= self._steps.keys()):
            return value
        (data, other), step = (taken[factor].values for factor in factors), self._steps[first]
        is_signed = self._is_signed(first, data)
        if not (is_signed or first in self._layout.conversions):
            step = step / 2
        steps = data / step, other / self._steps[second]
        lost = np.nan_to_num(saturation.losses(node, *steps, is_signed))
        unit = step * _along_filters(node, self._steps[second], value.values.ndim)
        return _expected(saturation.with_losses(_traced(value), lost * unit), value)

    def _given(self, node: Node, value: Expected) -> Expected:
        """The node's first output, as its users get it."""
        result, kernel = Link(node.name), self._layout.kernels.get(node.name)
        step = max((np.max(self._steps.get(source, 0)) for source in node.sources), default=0)
        if kernel is None:
            return value
        y = _traced(value)
        if "weight" in node.inputs and node.operator != "Embedding":
            # The bias is rounded to a unit of the int32 sums.
            data, weight = (self._steps.get(node.input(name), 0) for name in ("data", "weight"))
            y = y.changed(error=y.error + data * _along_filters(node, weight, y.ndim))
        if node.name != kernel.members[-1]:
            return _expected(y, value)
        # A weight on a tie is a whole step in doubt, which later layers add up in full.
        y = y.changed(has_ties=True)
        if not kernel.is_calibrated_layer:
            y = y.changed(error=y.error + _MIXING * y.magnitude)
        if storage := kernel.result:
            # What was calibrated, and not what the passes made of it.
            ends = storage.ends and self._quantized.ranges.get(f"{node.name}_output", storage.ends)
            top = reach(ends) if ends else float(np.max(y.magnitude + y.error))
            # A range that the passes made wider clips less, which is no fault.
            top = max(top, reach(storage.ends) if storage.ends else 0)
            step = top / 127
            self.limits[result] = (0 if storage.is_unsigned else -top, top)
            y = np.clip(y, *self.limits[result])  # type: ignore[assignment]
            y = y if top else y.changed(error=y.error + _HELD_BY_NO_RANGE)
        if kernel.result or kernel.keeps_scale:
            # A product is truncated, and a sum rounds an operand first. No integer holds a NaN.
            members = filter(None, map(self._graph.by_name.get, kernel.members))
            steps = 1 if any(member.operator in _ROUNDED_TWICE for member in members) else 0.5
            error = np.where(np.isfinite(y.value), y.error + steps * step, np.inf)
            y, self._steps[result] = y.changed(error=error), step
        return _expected(y, value)


def _along_filters(node: Node, steps: Any, rank: int) -> Array:
    """The weights' steps, shaped to scale a layer's result."""
    return np.reshape(steps, (-1, *(1,) * (rank - 2) * (node.operator == "Convolution")))


def _integers(x: Traced, scale: Any) -> Any:
    """The kernel rounds the range's end to float32, and then the scale: half an epsilon each."""
    steps = x * scale
    whole: Any = np.rint(steps.changed(error=steps.error + epsilon("float32") * steps.magnitude))
    # Whole steps that are in doubt do not add up like independent roundings.
    return whole.changed(has_ties=bool(whole.error.any()))


def _finite(x: Traced) -> Any:
    return np.where(np.isfinite(x), x, 0.0)


def _traced(value: Expected) -> Traced:
    return exact(value.values * 1.0, _PRECISION) if value.traced is None else value.traced


def _expected(x: Traced, like: Expected) -> Expected:
    return replace(like, values=x.value, allowed=x.error, traced=x.changed(is_whole=False))
