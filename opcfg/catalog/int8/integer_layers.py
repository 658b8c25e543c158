"""Quantized layers called directly: integers in, and integers out with their range."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.arrays.shapes import DEPRECATED_SHAPES, numpy_reshape, reshape
from opcfg.catalog.int8.quantized import (
    FLOAT32_UNIT,
    INT8,
    LIMIT,
    OF_RANGES,
    UINT8,
    ends,
    from_zero,
    nearest,
    quantized,
    step_of,
    to_int8,
    unsigned,
)
from opcfg.catalog.layers.convolution import convolve
from opcfg.catalog.layers.normalization import batch_norm
from opcfg.catalog.layers.pooling import pool
from opcfg.catalog.layers.products import fully_connect
from opcfg.catalog.layers.recurrent import recur
from opcfg.catalog.shared.templates import WIDE, along
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between, require, undefined_where
from opcfg.spec import (
    DROP,
    EXACT,
    POINTWISE,
    Op,
    Tensor,
    constant,
    derived,
    each,
    indices,
    link,
    normal,
    positive,
    rows,
    tolerance,
    uniform,
)
from opcfg.spec.args import call_by_name

_TRUNCATED = 0.5
"""The doubt in steps where a kernel may round towards zero."""
_OF_A_DIFFERENCE = 8 * FLOAT32_UNIT * 255
"""The doubt in steps where a shift cancels: the roundings of a term that fills the range."""


def steps(*shape: int, dtype: str = "int8") -> Tensor:
    return indices(*shape, low=0 if dtype == "uint8" else -127, high=128, dtype=dtype)


def small_weights(*shape: int) -> Tensor:
    """Even and small, so that no CPU's kernel saturates, or loses a bit by halving them."""
    return Tensor(shape, lambda rng, size: 2 * rng.integers(-30, 31, size), "even", "int8", "index")


def keeping_range(name: str, function: Callable[..., Any], args: Any, **variations: Any) -> Op:
    def reference(data: Array, min_data: Array, max_data: Array, **attrs: Any) -> Any:
        return call_by_name(function, attrs, [data]), min_data, max_data

    return Op(
        name,
        based_on=exact,
        args={"data": steps(2, 3, 6, 4), "min_data,max_data": ends(LIMIT), **args},
        variations={**variations, "unsigned": IN_UINT8},
        reference=reference,
        returns=lambda data: (data, "float32", "float32"),
    )


def summing(layer: Callable[..., Array]) -> Callable[..., Any]:
    """The sums are exact, and int32's whole range stands for that many products of two steps."""

    def reference(max_data: Array, max_weight: Array, **args: Any) -> Any:
        top = max_data * max_weight * 2**31
        levels = 127 if args["data"].min() < 0 else 255
        least, most = top / (levels + 0.5) / 127.5 * (1 - 1e-6), top / levels / 127 * (1 + 1e-6)
        sums: Any = call_by_name(layer, {**args, "bias": None})
        if "bias" in args:
            unit = max_data / (levels + 0.5) * max_weight / 127.5
            bias = along(args["bias"] * args["max_bias"] / 127.5 / unit, 1, sums.ndim)
            units = nearest(bias, -(2**31), 2**31 - 1, _TRUNCATED)
            sums = Between(sums + units.low, sums + units.high)
        return sums, Between(-most, -least), Between(least, most)

    return reference


def with_bias(count: int, int8: Tensor, uint8: Tensor) -> dict[str, Any]:
    return {
        "data,min_data": rows(signed=(int8, constant([-LIMIT])), unsigned=(uint8, constant([0.0]))),
        "bias,no_bias": (steps(count), False),
        "min_bias,max_bias": ends(3.0),
    }


def pool_steps(data: Array, pool_type: str, **window: Any) -> Any:
    pooled = pool(1.0 * data, pool_type, **window)
    if pool_type == "max":  # A window that lies wholly in the padding has no maximum.
        return undefined_where(pooled == -np.inf, pooled)
    return nearest(pooled, high=255)


def multiply(
    lhs: Array, rhs: Array, lhs_max: Array, rhs_max: Array, max_calib_range: float = 0
) -> Any:
    product = lhs * lhs_max / 127.5 * rhs * rhs_max / 127.5
    if not max_calib_range:
        return product
    limit = np.array([max_calib_range])
    return nearest(product * 127.5 / limit, doubt=_TRUNCATED), -limit, limit


def concatenate(data: tuple[Array, ...], dim: int) -> Any:
    """The tensors come first, then each one's two ends. The widest range is the result's."""
    count = len(data) // 3
    parts, lows, highs = data[:count], data[count::2], data[count + 1 :: 2]
    low, high = np.min(lows, 0), np.max(highs, 0)
    values = [x * step_of(*own) for x, *own in zip(parts, lows, highs, strict=True)]
    joined = np.concatenate(values, dim) / step_of(low, high)
    return nearest(joined, high=127 if low < 0 else 255), low, high


def normalize(
    data: Array, min_data: Array, max_data: Array, max_calib_range: float, **args: Any
) -> Any:
    require(args["min_calib_range"] == -max_calib_range, "the range is not symmetric")
    step, limit = step_of(min_data, max_data), np.array([max_calib_range])

    def scaled(shift: float) -> Between:
        given = {**args, "data": (data + shift) * step, "training": False}
        return nearest(call_by_name(batch_norm, given)[0] * 127.5 / limit, doubt=_OF_A_DIFFERENCE)

    # The kernel rounds uint8 again to int8, whose half step is a whole one of these.
    a, b = map(scaled, (-1, 1) if min_data >= 0 else (0, 0))
    return Between(np.minimum(a.low, b.low), np.maximum(a.high, b.high)), -limit, limit


def quantize(data: Array, min_range: Array, max_range: Array, out_type: str) -> Any:
    if out_type == "int8":
        return to_int8(data, np.maximum(np.abs(min_range), np.abs(max_range)))
    shares = (data - min_range) / (max_range - min_range)
    return nearest(shares * 255, 0, 255, _OF_A_DIFFERENCE), min_range, max_range


def quantize_asymmetric(
    data: Array, min_calib_range: Any = None, max_calib_range: Any = None
) -> Any:
    low, high = (
        (data.min(), data.max()) if min_calib_range is None else (min_calib_range, max_calib_range)
    )
    scale = np.array([255 / (high - low)])
    return nearest((data - low) * scale, 0, 255, _OF_A_DIFFERENCE), scale, -low * scale


exact = Op("exact_integers", based_on=quantized, abstract=True, accuracy=EXACT)
IN_UINT8 = {"data,min_data,max_data": (unsigned(2, 3, 6, 4), *from_zero(LIMIT))}
SUMS: dict[str, Any] = {"returns": lambda: ("int32", "float32", "float32")}
RANGES = {"max_data": constant([LIMIT]), "min_weight,max_weight": ends(0.5), "no_bias": True}
TRANSPOSE = (lambda data, axes: data.transpose(axes), {"axes": each((0, 2, 1, 3), (3, 2, 1, 0))})

prepare = Op(
    "_contrib_intgemm_prepare_weight",
    based_on=exact,
    args={"weight": small_weights(16, 64), "already_quantized": True},
    reference=lambda weight: weight,
)
take = Op(
    "_contrib_intgemm_take_weight",
    based_on=exact,
    reference=lambda weight, indices: weight[indices],
)
product = Op(
    "_contrib_intgemm_fully_connected",
    based_on=exact,
    args={
        "data": indices(3, 64, low=-15, high=16, dtype="int8"),
        "no_bias,out_type": (True, "int32"),
    },
    reference=lambda data, weight, scaling=1, flatten=True: (
        fully_connect(data, weight, flatten=flatten) * scaling
    ),
    returns=lambda out_type: out_type,
)


def intgemm(name: str, nodes: dict[str, Op], units: int, args: Any = None) -> Op:
    """Prepared weights are laid out for the CPU, so only a product with them can be judged."""
    fed = {"product.weight": link(list(nodes)[-1]), "product.num_hidden": units}
    return Op(
        name, based_on=quantized, nodes={**nodes, "product": product}, args=fed | (args or {})
    )


ENTRIES = [
    keeping_range("_contrib_quantized_act", lambda data: np.maximum(data, 0), {"act_type": "relu"}),
    keeping_range("_contrib_quantized_flatten", lambda data: data.reshape(len(data), -1), {}),
    keeping_range(
        "_contrib_quantized_reshape",
        lambda *data, **how: reshape(*data, **how),
        {"shape": (6, -1)},
        reverse={"shape,reverse": ((-1, 0), True)},
        deprecated=DEPRECATED_SHAPES,
    ),
    keeping_range(
        "_npx_quantized_reshape",
        lambda *data, **how: numpy_reshape(*data, **how),
        {"newshape": (6, -1)},
        reverse={"newshape,reverse": ((-1, -2), True)},
    ),
    keeping_range("_contrib_quantized_transpose", *TRANSPOSE),
    keeping_range("_npx_quantized_transpose", *TRANSPOSE),
    keeping_range(
        "_contrib_quantized_pooling",
        pool_steps,
        {
            "pool_type": each("max", "avg"),
            "kernel,stride": rows(((3, 2), (1, 1)), ((2, 2), (2, 2))),
        },
        **{
            "unsigned_mean": {"pool_type": "avg", **IN_UINT8},
            "global": {"global_pool": True, "pool_type": each("max", "avg")},
            "padded": {"pad,pool_type": ((1, 1), "avg"), "count_include_pad": each(True, False)},
            "full": {"stride,pooling_convention": ((2, 3), "full")},
            "past-the-end": {"stride,pad,pooling_convention": ((2, 3), (1, 1), "full")},
            "layout": {
                "data,kernel,stride,layout": rows(
                    NCHW=(steps(2, 3, 6, 4), (3, 2), DROP, "NCHW"),
                    NCDHW=(steps(2, 3, 3, 6, 4), (2, 3, 2), DROP, "NCDHW"),
                )
            },
        },
    ),
    Op(
        "_contrib_quantized_embedding",
        based_on=exact,
        args={
            "data": indices(2, 4, high=7, dtype="float32"),
            "weight": steps(7, WIDE),
            "min_weight,max_weight": ends(LIMIT),
            "input_dim,output_dim": (7, WIDE),
        },
        reference=lambda data, weight, min_weight, max_weight: (
            weight[data.astype(int)],
            min_weight,
            max_weight,
        ),
    ),
    Op(
        "_contrib_quantized_fully_connected",
        based_on=exact,
        args={
            "data": each(steps(3, WIDE), steps(2, 3, 4)),
            "num_hidden,min_data": (17, constant([-LIMIT])),
            **RANGES,
            "weight": derived(lambda data: small_weights(17, math.prod(data.shape[1:]))),
        },
        variations={
            "unflattened": {"data,weight,flatten": (steps(2, 3, 4), small_weights(17, 4), False)},
            "unsigned": {"data,min_data": (UINT8, constant([0.0]))},
            "bias": with_bias(17, INT8, UINT8),
        },
        reference=summing(fully_connect),
        **SUMS,
    ),
    Op(
        "_contrib_quantized_conv",
        based_on=exact,
        args={
            "data,min_data": rows(
                unsigned=(steps(2, 4, 6, 5, dtype="uint8"), constant([0.0])),
                signed=(steps(2, 4, 6, 5), constant([-LIMIT])),
            ),
            "weight,kernel,num_filter": (small_weights(16, 4, 3, 2), (3, 2), 16),
            "stride,pad": rows(plain=DROP, strided=((2, 1), (1, 1))),
            **RANGES,
        },
        variations={
            "dilated": {"dilate": (2, 2)},
            "bias": with_bias(16, steps(2, 4, 6, 5), steps(2, 4, 6, 5, dtype="uint8")),
            "layout": {"layout": "NCHW"},
        },
        reference=summing(convolve),
        **SUMS,
    ),
    Op(
        "_contrib_quantized_elemwise_mul",
        based_on=exact,
        args={
            "lhs,rhs": (INT8, INT8),
            "lhs_min,lhs_max": ends(1.0),
            "rhs_min,rhs_max": ends(0.75),
            "min_calib_range,max_calib_range,enable_float_output": rows(
                floats=(DROP, DROP, True),
                calibrated=(-1.0, 1.0, False),
                clipping=(-0.25, 0.25, False),
            ),
        },
        reference=multiply,
        returns=lambda enable_float_output: (
            "float32" if enable_float_output else ("int8", "float32", "float32")
        ),
        accuracy=POINTWISE,
        differentiable=OF_RANGES,
    ),
    Op(
        "_contrib_quantized_concat",
        based_on=exact,
        args={
            "data": each(
                same=(INT8, INT8, *ends(2.0), *ends(2.0)),
                rescaled=(INT8, INT8, *ends(1.5), *ends(4.0)),
            ),
            "num_args": 2,
            "dim": each(1, 0),
        },
        variations={
            "unsigned": {"data": (UINT8, UINT8, *from_zero(1.5), *from_zero(4.0))},
            "mixed": {
                "data": each(
                    first=(UINT8, INT8, *from_zero(4.0), *ends(1.5)),
                    second=(INT8, UINT8, *ends(2.0), *from_zero(2.0)),
                )
            },
        },
        reference=concatenate,
        returns=lambda data: ("int8" if "int8" in data else "uint8", "float32", "float32"),
    ),
    Op(
        "_contrib_quantized_batch_norm",
        based_on=exact,
        args={
            "data": steps(2, 3, 4, 5),
            "gamma,beta,moving_mean,moving_var": (positive(3),) * 4,
            "min_data,max_data": ends(LIMIT),
            "min_calib_range,max_calib_range,fix_gamma": (-6.0, 6.0, False),
            "eps": each(1e-5, 0.25),
        },
        variations={"axis": {"data,axis": (steps(2, 3, 4, 3), 3)}, "unsigned": IN_UINT8},
        reference=normalize,
    ),
    Op(
        "_contrib_quantize",
        based_on=exact,
        args={
            "data,out_type,min_range,max_range": rows(
                int8=(normal(3, WIDE, role="fixed"), "int8", *ends(1.5)),
                uint8=(positive(3, WIDE), "uint8", constant([0.0]), constant([2.0])),
                clipping=(positive(3, WIDE), "uint8", constant([0.0]), constant([1.0])),
                shifted=(normal(3, WIDE, role="fixed"), "uint8", *ends(1.5)),
                lopsided=(normal(3, WIDE, role="fixed"), "int8", constant([-2.0]), constant([1.0])),
            )
        },
        reference=quantize,
        returns=lambda out_type: (out_type, "float32", "float32"),
    ),
    Op(
        "_contrib_quantize_asym",
        based_on=exact,
        args={
            "data": each(uniform(2, 3, 4, role="fixed"), uniform(3, WIDE, role="fixed")),
            "min_calib_range,max_calib_range": rows(
                dynamic=DROP, calibrated=(-1.0, 2.0), clipping=(-0.5, 0.5)
            ),
        },
        reference=quantize_asymmetric,
        returns=lambda: ("uint8", "float32", "float32"),
        accuracy=POINTWISE,
    ),
    Op(
        "_contrib_intgemm_maxabsolute",
        based_on=exact,
        args={"data": each(normal(3, WIDE), normal(64))},
        reference=lambda data: np.ma.masked_invalid([np.abs(data).max()]),
        returns=lambda: "float32",
    ),
    Op(
        "_contrib_intgemm_prepare_data",
        based_on=exact,
        args={"data": normal(3, WIDE, role="fixed"), "maxabs": constant([1.5])},
        reference=lambda data, maxabs: nearest(data * 127 / maxabs, -127),
        returns=lambda: "int8",
    ),
    intgemm("intgemm", {"prepare": prepare}, 16),
    intgemm(
        "intgemm+scale",
        {"prepare": prepare},
        16,
        {
            "product.data": indices(2, 3, 64, low=-15, high=16, dtype="int8"),
            "product.scaling": constant([0.25], dtype="float32"),
            "product.out_type,product.flatten": ("float32", False),
        },
    ),
    intgemm(
        "intgemm+take",
        {"prepare": prepare, "take": take},
        8,
        {"take.weight": link("prepare"), "take.indices": indices(8, high=16, dtype="int32")},
    ),
    # Here the ends of the range are a scale and a shift. Data of seven bits saturates no kernel.
    Op(
        "_contrib_quantized_rnn",
        based_on=quantized,
        args={
            "data": indices(3, 16, 16, low=0, high=128, dtype="uint8"),
            "parameters": uniform(2176, low=-0.25, high=0.25, role="fixed", dtype="float32"),
            "state,state_cell": (constant(np.zeros((1, 16, 16)), dtype="float32"),) * 2,
            "min_data,max_data": (
                constant([63.0], dtype="float32"),
                constant([64.0], dtype="float32"),
            ),
            "mode,state_size,num_layers": ("lstm", 16, 1),
        },
        reference=lambda data, min_data, max_data, **args: call_by_name(
            recur, args, [(data - max_data) / min_data]
        ),
        returns=lambda: "float32",
        accuracy=tolerance(atol=1 / 63, reason="the state is rounded to steps of 1 / 63"),
    ),
    # Nothing is gained by clipping a flat histogram, so the threshold is its last edge.
    Op(
        "_contrib_calibrate_entropy",
        based_on=exact,
        args={
            "hist": constant(np.full(45, 1000.0)),
            "hist_edges": each(
                narrow=constant(np.linspace(-1, 1, 46)), wide=constant(np.linspace(-6, 6, 46))
            ),
            "num_quantized_bins": each(15, 9),
        },
        reference=lambda hist_edges: (hist_edges[-1:], np.ma.masked_all(1)),
        returns=lambda: ("float32", "float32"),
    ),
]
