"""Defects of pooling."""

import math
from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import single
from opcfg.catalog.shared.windows import Sizes, is_channels_last, or_default, padded
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import ANYWHERE, BACKWARD, INFERENCE, Computes, Garbage, OnlyAt, Raises
from opcfg.defects.formulas import running_sum
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import in_float32
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, runs, runs_backward
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array, float_info
from opcfg.spec import DROP


def _adaptive_in_half(scene: Scene, data: Array, output_size: Sizes = (1,)) -> Array:
    dtype, counts = scene.dtype, np.broadcast_to(output_size, 2)
    out = np.zeros((*data.shape[:2], *counts))
    for place in np.ndindex(*counts):
        spans = zip(place, data.shape[2:], counts, strict=True)
        cells = data[(..., *(slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in spans))]
        height, width = cells.shape[2:]
        total = running_sum(cells.reshape(*data.shape[:2], height * width), dtype)
        out[(..., *place)] = total / width / height
    return out


def _lowest(scene: Scene) -> float:
    return float(float_info(scene.dtype).min)


def _channels_last(scene: Scene, node: Node, data: Source) -> Term:
    """oneDNN does not get this layout. It gets no dtype that float32 cannot hold."""
    rank = scene.values(data).ndim
    moved = op("transpose", op("Cast", data, dtype="float32"), axes=(0, *range(2, rank), 1))
    pooled = same(node, data=moved, layout=("NWC", "NHWC", "NDHWC")[rank - 3])
    back = op("transpose", pooled, axes=(0, rank - 1, *range(1, rank - 1)))
    return op("Cast", back, dtype=scene.dtype)


def _with_longer_end(node: Node, data: Source, kernel: Sizes, layout: str | None = None) -> Term:
    """Copies of the last element leave the maximum of a window that overhangs as it is."""
    axis = 1 if is_channels_last(layout) else 2
    last = op("slice_axis", data, axis=axis, begin=-1, end=None)
    longer = op("Concat", data, *[last] * (kernel[0] - 1), dim=axis, num_args=kernel[0])
    return same(node, data=longer, pooling_convention=DROP)


def _average_in_float32(
    right: Any, data: Array, kernel: Sizes = (), global_pool: bool = False
) -> Array:
    count = math.prod(data.shape[2:] if global_pool else kernel)
    return right() * count * single(1 / count)


def _padded_with_zeros(
    right: Any, data: Array, kernel: Sizes, stride: Sizes = (1, 1), pad: Sizes = (0, 0)
) -> Array:
    """Every window is whole: zeros fill the padding, and what hangs over the end."""
    reach = (np.array(right().shape[2:]) - 1) * stride + kernel
    after = np.maximum(reach - data.shape[2:] - np.array(pad), pad)
    return right(data=padded(data, np.array(pad), after), pad=DROP, pooling_convention="valid")


def _overhangs_in_forward_alone(
    right: Any, data: Array, kernel: Sizes, stride: Sizes = (), pad: Sizes = ()
) -> bool:
    """oneDNN declines a last window that overhangs. Backward tests the result's shape for that."""
    step, margin = or_default(stride, len(kernel), 1), or_default(pad, len(kernel), 0)

    def overhangs(shape: Sizes) -> bool:
        return bool(((np.array(shape[2:]) + 2 * margin - kernel) % step).any())

    return overhangs(data.shape) and not overhangs(right().shape)


_FLOATS = "float16 bfloat16 float32 float64"

DEFECTS = [
    Defect(
        "max-pooling-predict-gradient",
        "Recorded with `train_mode=False`, the gradient is misplaced or missing: forward does not "
        "note where the maxima were, and backward reads uninitialised memory for them.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_pooling.cc: DNNLPoolingFwd::Init",
        operators="Pooling",
        kernel="onednn",
        when=lambda training, pool_type="max", layout=None: (
            pool_type == "max" and not training and not is_channels_last(layout)
        ),
        effect=Garbage(at=BACKWARD),
        cure=Rewrite(_channels_last),
        workaround="Pool with the channels last, record in training mode, or switch oneDNN off.",
        script="""
            x = [[[[1, 2, 3, 4], [5, 6, 7, 8]]]]
            (dx,) = gradients("Pooling", x, kernel=(2, 2), stride=(2, 2), training=False)
            close(dx[0, 0], [[0, 0, 0, 0], [0, 1, 0, 1]])
        """,
    ),
    Defect(
        "average-pooling-ceil-gradient",
        "With `ceil_mode`, at some sizes, backward divides a last window that overhangs by the "
        "whole kernel, though forward did not. The gradient along that edge is too small.",
        severity=SERIOUS,
        source="src/operator/nn/pooling.cc: PoolingGradComputeExCPU",
        operators="Pooling",
        kernel="onednn",
        when=lambda scene, pool_type, pooling_convention, global_pool=False, layout=None: (
            (pool_type, pooling_convention) == ("avg", "full")
            and not (global_pool or is_channels_last(layout))
            and scene.holds(_overhangs_in_forward_alone)
        ),
        effect=Computes(
            objective=lambda right, head, kernel: head * right(pool_type="sum") / math.prod(kernel),
            at=BACKWARD,
            when=lambda count_include_pad=True: count_include_pad,
        ),
        cure=Rewrite(_channels_last),
        workaround="Without padding, pass `count_include_pad=False`. Else switch oneDNN off.",
        script="""
            (dx,) = gradients("Pooling", ramp(1, 1, 7), kernel=(2,), stride=(2,), pool_type="avg",
                              pooling_convention="full")
            close(dx[0, 0, -1], 1)
        """,
    ),
    Defect(
        "max-pooling-drops-nan",
        "NaN in a window is ignored, which hides a diverged model.",
        severity=EDGE,
        source="src/operator/nn/pool.h: pool_max_2d_nchw_cpu",
        operators="Pooling",
        dtypes=_FLOATS,
        when=lambda data, pool_type="max": pool_type == "max" and np.isnan(data).any(),
        effect=(
            Computes(
                lambda scene, right, data: right(
                    data=np.where(np.isnan(data), _lowest(scene), data)
                )
            ),
            # oneDNN starts from the lowest float32, which rounds to -inf in bfloat16.
            OnlyAt(
                lambda scene, got, expected: np.isneginf(got) & (expected == _lowest(scene)),
                when=lambda scene: scene.dtype == "bfloat16",
            ),
        ),
        script='close(call("Pooling", [[[1, np.nan]]], kernel=(2,)), [[[np.nan]]])',
    ),
    Defect(
        "max-pooling-floor",
        "The maximum starts from the lowest finite number, so a window of -inf gives that number. "
        "So does the last window of 'full', if it lies wholly in the padding.",
        severity=EDGE,
        source="src/operator/nn/pool.h: pool_max_2d_nchw_cpu",
        operators="Pooling",
        dtypes=_FLOATS,
        when=lambda right, data, pool_type="max": (
            pool_type == "max" and (np.isneginf(data).any() or np.isneginf(right()).any())
        ),
        effect=Computes(lambda scene, right: np.maximum(right(), _lowest(scene))),
        script='close(call("Pooling", [[[-np.inf, -np.inf]]], kernel=(2,)), [[[-np.inf]]])',
    ),
    Defect(
        "pooling-same-raises",
        "`pooling_convention='same'` is offered for 1-D max pooling alone, and there it raises an "
        "index error.",
        severity=EDGE,
        source="src/operator/nn/pooling.cc: PoolingShape",
        operators="Pooling",
        when=lambda pooling_convention, pool_type="max": (
            pooling_convention == "same" and pool_type == "max"
        ),
        effect=Raises(r"index = 1 must be in range \[0, 1\)", at=INFERENCE),
        cure=Rewrite(_with_longer_end),
        workaround="Append `kernel - 1` copies of the last element, and use 'valid'.",
        script=runs("Pooling", '[[[1, 2, 3]]], kernel=2, stride=2, pooling_convention="same"'),
    ),
    Defect(
        "global-pooling-reads-kernel",
        "Global pooling is documented to ignore `kernel`, but raises if that has another rank than "
        "the image.",
        severity=EDGE,
        source="src/operator/nn/pooling.cc: PoolingParamParser",
        operators="Pooling",
        when=lambda data, global_pool, kernel: (
            global_pool and len(kernel) not in (0, data.ndim - 2)
        ),
        effect=Raises(
            "dimensions are invalid|Unsupported layout|Filter dimensions cannot be zero"
            r"|must be in range|stride.ndim\(\) >="
        ),
        cure=Rewrite(lambda node: same(node, kernel=DROP, stride=DROP, pad=DROP)),
        workaround="Leave `kernel` out.",
        script=runs("Pooling", "ramp(1, 1, 2, 2), kernel=(1,), global_pool=True"),
    ),
    Defect(
        "adaptive-pooling-half-sum",
        "16-bit floats are summed in 16 bits, so the average of a large window is far too small.",
        severity=EDGE,
        source="src/operator/contrib/adaptive_avg_pooling.cc: "
        "SpatialAdaptiveAveragePooling_updateOutput_frame",
        operators="_contrib_AdaptiveAvgPooling2D",
        dtypes="float16 bfloat16",
        effect=Computes(_adaptive_in_half),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script="""
            x = np.ones((1, 1, 64, 64), "float16")
            close(call("_contrib_AdaptiveAvgPooling2D", x, output_size=1), [[[[1]]]])
        """,
    ),
    Defect(
        "adaptive-pooling-backward-dtype",
        "If the output's size divides the input's, backward sends float16 and float64 to oneDNN, "
        "and raises.",
        severity=EDGE,
        source="src/operator/contrib/adaptive_avg_pooling.cc: AdaptiveAvgPoolOpBackwardExCPU",
        operators="_contrib_AdaptiveAvgPooling2D",
        dtypes="float16 float64",
        when=lambda moment, data, output_size=(1,): (
            not (moment.program.environment.native or np.mod(data.shape[2:], output_size).any())
        ),
        effect=Raises("unknown type for oneDNN", at=BACKWARD),
        builds=(V2,),
        cure=Setting(native=True),
        workaround="Switch oneDNN off.",
        script=runs_backward(
            "_contrib_AdaptiveAvgPooling2D", "np.ones((1, 1, 4, 4)), output_size=2"
        ),
    ),
    Defect(
        "old-pooling-in-float32",
        "In float64, an average has only float32's precision.",
        severity=PRECISION,
        source="src/operator/pooling_v1-inl.h: PoolingV1Op::Forward",
        operators="Pooling_v1",
        dtypes="float64",
        when=lambda pool_type: pool_type == "avg",
        effect=Computes(_average_in_float32),
        builds=(V1,),
        cure=Rewrite(lambda node, data: op("Pooling", data, **node.attrs)),
        workaround="Use `Pooling`.",
        script=gives(
            "Pooling_v1",
            "np.ones((1, 1, 1, 3)), kernel=(1, 3), pool_type='avg'",
            "[[[[1]]]], rtol=1e-12",
        ),
    ),
    Defect(
        "old-pooling-pads-with-zeros",
        "Padding counts as 0 in a maximum, so negative values at the border become 0. With 'full', "
        "so does what hangs over the end, and an average counts that too.",
        severity=SERIOUS,
        source="src/operator/pooling_v1-inl.h: PoolingV1Op::Forward",
        operators="Pooling_v1",
        builds=(V1,),
        when=lambda pool_type="max", pad=(), pooling_convention="valid", global_pool=False: (
            not global_pool and (pooling_convention == "full" or (pool_type == "max" and any(pad)))
        ),
        effect=Computes(_padded_with_zeros),
        cure=Rewrite(lambda node, data: op("Pooling", data, **node.attrs)),
        workaround="Use `Pooling`.",
        script=gives("Pooling_v1", "[[[[-1]]]], kernel=(3, 3), pad=(1, 1)", "[[[[-1]]]]"),
    ),
    Defect(
        "old-pooling-volume-raises",
        "Three spatial axes raise, though the documentation has them.",
        severity=EDGE,
        source="src/operator/pooling_v1-inl.h: PoolingV1Op::Forward",
        operators="Pooling_v1",
        builds=(V1,),
        when=lambda kernel: len(kernel) == 3,
        effect=Raises("3D kernel not implemented"),
        workaround="Use `Pooling`.",
        script=runs("Pooling_v1", "ramp(1, 1, 2, 2, 2), kernel=(2, 2, 2)"),
    ),
    Defect(
        "adaptive-pooling-needs-size",
        "Without `output_size`, which is optional, it raises. MXNet 1 pools to one pixel.",
        severity=EDGE,
        source="src/operator/nn/pooling-inl.h: PoolingParam::IsAdaptivePooling",
        operators="_contrib_AdaptiveAvgPooling2D",
        builds=(V2,),
        when=lambda output_size=None: output_size is None,
        effect=Raises("0D pooling not supported", at=ANYWHERE),
        cure=Rewrite(lambda node: same(node, output_size=(1, 1))),
        workaround="Pass `output_size=1`.",
        script=runs("_contrib_AdaptiveAvgPooling2D", "ramp(1, 1, 2, 2)"),
    ),
]
