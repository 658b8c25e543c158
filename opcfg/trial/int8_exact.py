"""The parts of an int8 graph whose results can be told to the last step."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opcfg.graph.graph import Graph
from opcfg.graph.passes import has_flag, range_of
from opcfg.numerics.arrays import Array, epsilon, widen
from opcfg.numerics.compare import Comparison, compare
from opcfg.numerics.int8 import STEPS, reach, representable, to_integers
from opcfg.numerics.reference import Expected, expect
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import Part, Value
from opcfg.trial.quantized import Quantized
from opcfg.trial.scope import Assessment, Scope


def assess_conversions(scope: Scope, found: Assessment) -> None:
    """Each quantize, dequantize and requantize, on the very inputs that it had."""
    for name, (given, made) in scope.seen.conversions.items():
        outcomes = [_conversion(name, given, made, less) for less in (0, 0.5)]
        found.note(Value(Part.CONVERSION, name), min(outcomes, key=lambda one: one.ratio or 0))


def _conversion(name: str, given: list[Array], made: list[Array], less: float) -> Comparison:
    """`less` is 0 for oneDNN's scales and 0.5 for the native ones."""

    def scale(tensor: Array, low: Array, high: Array) -> float:
        return (STEPS[tensor.dtype.name] - less) / (reach((low.item(), high.item())) or np.inf)

    with np.errstate(all="ignore"):
        # In a range of nothing but 0, every integer stands for 0.
        real = widen(given[0]) / (scale(*given) or np.inf) if len(given) == 3 else widen(given[0])
    dtype = made[0].dtype.name
    if len(made) == 1:
        return compare(made[0], Expected(real, dtype, 8 * epsilon(dtype) * np.abs(real)), name)
    if not np.isfinite([*given[1:], *made[1:]]).all():
        return Comparison(Symptom.NOT_FINITE, f"{name}: its range is not finite")
    if not np.any(made[1:]):
        return compare(np.zeros(real.shape), Expected(real, "float64", np.zeros(())), name)
    steps = real * scale(*made)
    # Within float32's error of a tie, either neighbour is right.
    allowed = (np.abs(steps % 1 - 0.5) < 1e-3).astype(float)
    return compare(
        made[0], Expected(to_integers(steps, 1, dtype).astype(int), dtype, allowed), name
    )


def by_integer_model(graph: Graph, quantized: Quantized) -> Iterator[Expected]:
    """A calibrated convolution or dense layer without a bias is plain integer arithmetic.

    This gives its result for each way in which the weights may be rounded, and nothing for others.
    """
    layer, nodes = graph.nodes[0], quantized.graph.nodes
    operators = [node.operator for node in nodes]
    is_dense = operators[1:2] == ["_sg_onednn_fully_connected"]
    is_fused = is_dense or operators[1:2] == ["_sg_onednn_conv"]
    if (
        len(graph.nodes) > 1
        or "bias" in layer.inputs
        or not (is_fused and (ends := range_of(nodes[0])))
    ):
        return
    setting = quantized.setting
    is_unsigned = setting.dtype == "uint8" or (setting.dtype == "auto" and ends[0] >= 0)
    dtype = "uint8" if is_unsigned else "int8"
    data, weight = (widen(graph.data[str(layer.inputs[name])]) for name in ("data", "weight"))
    data_scale = float(np.float32(STEPS[dtype] / np.float32(reach(ends))))
    rounded_data = to_integers(data, data_scale, dtype) / data_scale
    for scale, integers in _weight_roundings(weight, is_dense, is_unsigned, setting.granularity):
        rounded = {layer.inputs["data"]: rounded_data, layer.inputs["weight"]: integers / scale}
        (right,) = expect(graph.with_data({str(k): v.astype("f") for k, v in rounded.items()}))
        # Each channel's largest weight is a tie at 127.5, and float32's error decides it.
        ties = np.abs(data).max() / np.min(scale) + np.abs(weight).max() / data_scale
        allowed = right.allowed + ties
        if (out := range_of(nodes[1])) and not has_flag(nodes[1], "enable_float_output"):
            low, high = representable(out, setting.dtype)
            is_inside = (right.values > low * 0.99) & (right.values < high * 0.99)
            allowed = np.where(is_inside, allowed + 0.56 * high / 127.5, np.inf)
        yield replace(right, allowed=allowed)


def _weight_roundings(
    weight: Array, is_dense: bool, is_unsigned: bool, granularity: str
) -> Iterator[tuple[Array, Array]]:
    """The scales and integers that the weights may get."""
    if is_dense and granularity == "tensor-wise":
        # Rounded by the native kernel, half away from zero, but read back with oneDNN's scale.
        top = np.abs(weight).max()
        yield 127.5 / top, np.sign(weight) * np.floor(np.abs(weight) * 127 / top + 0.5)
        return
    scale = 127.5 / np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True)
    yield scale, to_integers(weight, scale)
    if not is_dense and not is_unsigned:  # Some kernels halve it, to make int16 overflow rarer.
        yield scale / 2, to_integers(weight, scale / 2)
