"""Layers that resize, warp or compare images."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.catalog.layers.convolution import deconvolve
from opcfg.catalog.shared.sampling import bilinear, clamped, resized
from opcfg.catalog.shared.templates import N, along, finite_only
from opcfg.catalog.shared.windows import Sizes, or_default
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require
from opcfg.spec import ACCUMULATING, DROP, Axis, Op, derived, each, normal, rows, uniform


def upsample(
    data: Sequence[Array],
    scale: int,
    sample_type: str,
    multi_input_mode: str = "concat",
    num_filter: int = 0,
) -> Array:
    if sample_type == "bilinear":
        kernel, margin = 2 * scale - scale % 2, scale // 2
        image, weight = data
        require(num_filter == len(weight), "there is a filter for each channel")
        return deconvolve(
            image,
            weight,
            (kernel,) * 2,
            stride=(scale,) * 2,
            pad=(margin,) * 2,
            num_group=len(weight),
        )
    factors = [data[0].shape[2] * scale // image.shape[2] for image in data]
    grown = [image.repeat(n, 2).repeat(n, 3) for image, n in zip(data, factors, strict=True)]
    return np.stack(grown).sum(0) if multi_input_mode == "sum" else np.concatenate(grown, 1)


def _new_size(old: int, mode: str, given: int, scale: float | None) -> int:
    if mode == "size":
        return given if scale is None else int(old * scale)
    if mode == "odd_scale":
        return int((old - old % 2) * (scale or 1)) + old % 2
    is_right = old % 2 == ("odd" in mode)
    return old if is_right else old + (1 if mode.endswith("up") else -1)


def resize(
    data: Array,
    like: Array | None = None,
    mode: str = "size",
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    align_corners: bool = True,
) -> Array:
    size = (
        like.shape[2:]
        if like is not None
        else (
            _new_size(data.shape[2], mode, height, scale_height),
            _new_size(data.shape[3], mode, width, scale_width),
        )
    )
    return finite_only(resized(data, size, align_corners))


def make_grid(data: Array, transform_type: str = "affine", target_shape: Sizes = ()) -> Array:
    """x, then y, from -1 to 1."""
    size = target_shape if transform_type == "affine" else data.shape[2:]
    half = along((np.array(size[::-1]) - 1) / 2, 0, 3)
    even = np.asarray(np.indices(size)[::-1], float, like=data) / half - 1
    if transform_type == "warp":
        return _undefined_on_one_pixel(even + data / half, size)
    points = np.concatenate([even, np.ones((1, *size))])
    return _undefined_on_one_pixel(np.einsum("nij,jhw->nihw", data.reshape(-1, 2, 3), points), size)


def _undefined_on_one_pixel(grid: Array, size: Sizes) -> Array:
    """One pixel cannot be at both -1 and 1."""
    return finite_only(grid) if 1 in size else grid


def sample(data: Array, grid: Array) -> Array:
    pixels = (grid + 1) * along((np.array(data.shape[:1:-1]) - 1) / 2, 0, 3)
    return finite_only(
        np.stack([bilinear(image, y, x) for image, (x, y) in zip(data, pixels, strict=True)])
    )


def correlate(
    data1: Array,
    data2: Array,
    is_multiply: bool,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
) -> Array:
    first, second = (np.pad(d, [(0, 0)] * 2 + [(pad_size, pad_size)] * 2) for d in (data1, data2))
    reach = max_displacement // stride2 * stride2
    height, width = np.array(first.shape[2:]) - 2 * max_displacement

    def moved(image: Array, down: int, right: int) -> Array:
        return image[:, :, max_displacement + down :, max_displacement + right :][
            ..., :height, :width
        ]

    planes = []
    for down, right in itertools.product(range(-reach, reach + 1, stride2), repeat=2):
        a, b = moved(first, 0, 0), moved(second, down, right)
        likeness = a * b if is_multiply else np.abs(a - b)
        patches = np.lib.stride_tricks.sliding_window_view(
            likeness, (1, 1, kernel_size, kernel_size)
        )
        planes.append(patches.mean((1, 4, 5, 6, 7))[:, ::stride1, ::stride1])
    return np.stack(planes, 1)


def deform(
    data: Array,
    offset: Array,
    weight: Array,
    kernel: Sizes,
    bias: Any = None,
    mask: Any = None,
    stride: Sizes = (),
    dilate: Sizes = (),
    pad: Sizes = (),
    num_group: int = 1,
    num_deformable_group: int = 1,
) -> Array:
    batch, size = len(data), offset.shape[2:]
    step, gap, margin = (
        along(or_default(v, 2, d), 0, 3) for v, d in ((stride, 1), (dilate, 1), (pad, 0))
    )
    taps = np.indices(kernel).reshape(2, -1).T[..., None, None]
    points = (
        offset.reshape(batch * num_deformable_group, -1, 2, *size)
        + np.indices(size) * step
        + taps * gap
        - margin
    )
    images = data.reshape(len(points), -1, *data.shape[2:])
    read = _first_version if mask is None else bilinear
    columns = np.stack(
        [read(image, p[:, 0], p[:, 1]) for image, p in zip(images, points, strict=True)]
    )
    if mask is not None:
        columns = columns * mask.reshape(len(points), 1, -1, *size)
    filters = weight.reshape(num_group, len(weight) // num_group, -1)
    out = (filters @ columns.reshape(batch, num_group, filters.shape[2], -1)).reshape(
        batch, -1, *size
    )
    return finite_only(out if bias is None else out + along(bias, 1, 4))


def _first_version(image: Array, y: Array, x: Array) -> Array:
    """Deformable ConvNets v1 read 0 before the first pixel, and the last pixel for one more."""
    inside = (y >= 0) & (y < image.shape[-2]) & (x >= 0) & (x < image.shape[-1])
    return np.where(inside, clamped(image, y, x), 0)


def _per_tap(count: int, **facts: Any) -> Any:
    def tensor(
        data: Any,
        kernel: Sizes,
        stride: Sizes = (1, 1),
        num_deformable_group: int = 1,
        pad: Sizes = (0, 0),
        dilate: Sizes = (1, 1),
    ) -> Any:
        size = (
            np.add(data.shape[2:], np.multiply(pad, 2))
            - np.multiply(dilate, np.subtract(kernel, 1))
            - 1
        ) // stride + 1
        channels = count * num_deformable_group * kernel[0] * kernel[1]
        return uniform(data.shape[0], channels, *size.tolist(), role="fixed", **facts)

    return derived(tensor)


SOME = Axis("N", 2, least=1, short=True)
WITH_COORDINATES = ("float32", "float64")
"""In 16 bits a coordinate is off by a good part of a pixel."""
deformable = Op(
    "deformable",
    abstract=True,
    args={
        "data": normal(SOME, 4, 5, 4),
        "kernel,num_filter": ((3, 2), 4),
        "offset": _per_tap(2),
        "weight": normal(),
        "bias,no_bias": rows(bias=(normal(), False), no_bias=(DROP, True)),
    },
    variations={
        "window": {"stride,dilate,pad": ((2, 1), (1, 2), (1, 1))},
        "groups": {"num_group,num_deformable_group": rows((2, 1), (1, 2), (2, 2))},
        "layout": {"layout": "NCHW"},
    },
    reference=deform,
    dtypes=WITH_COORDINATES,
)
modulated = Op(
    "modulated",
    based_on=deformable,
    abstract=True,
    args={"mask": _per_tap(1, low=0)},
    variations={"im2col_step": {"im2col_step": 1}},
)

ENTRIES = [
    Op(
        "UpSampling",
        args={"data": (normal(N, 3, 2, 3),), "scale": each(2, 3, 1), "sample_type": "nearest"},
        variations={
            "several": {
                "data": (normal(N, 3, 2, 3), normal(N, 3, 4, 6)),
                "multi_input_mode": each("concat", "sum"),
            },
            "bilinear": {
                "sample_type,num_filter": ("bilinear", 3),
                "data,scale": rows(
                    double=((normal(2, 3, 2, 3), normal(3, 1, 4, 4)), 2),
                    triple=((normal(2, 3, 2, 3), normal(3, 1, 5, 5)), 3),
                ),
            },
        },
        reference=upsample,
        accuracy=ACCUMULATING,
    ),
    Op(
        "_contrib_BilinearResize2D",
        args={
            "data": normal(N, 2, 5, 4),
            "height,width": rows((8, 7), (3, 2), (5, 4), (1, 3)),
            "align_corners": each(True, False),
        },
        variations={
            "scale": {"scale_height,scale_width": rows((2, 1.5), (2, DROP), (DROP, 1.5))},
            "odd_scale": {"mode,scale_height,scale_width": ("odd_scale", 2, 2)},
            "parity": {"mode": each("to_even_down", "to_even_up", "to_odd_down", "to_odd_up")},
            "like": {"mode,like": ("like", normal(2, 1, 3, 7, role="index"))},
        },
        reference=resize,
    ),
    Op(
        "GridGenerator",
        args={
            "data,transform_type,target_shape": rows(
                affine=(normal(SOME, 6, domain=(-1e4, 1e4)), "affine", (3, 4)),
                warp=(normal(SOME, 2, 3, 4), "warp", DROP),
            )
        },
        reference=make_grid,
    ),
    Op(
        "BilinearSampler",
        args={
            "data": normal(SOME, 3, 4, 5),
            "grid": uniform(SOME, 2, 3, 4, low=-1.3, high=1.3, role="fixed"),
        },
        illegal={"grid": {"grid": normal(2, 3, 3, 4)}},
        reference=sample,
        dtypes=WITH_COORDINATES,
    ),
    Op(
        "SpatialTransformer",
        args={
            "data": normal(SOME, 3, 4, 5),
            "loc": uniform(SOME, 6, role="fixed"),
            "target_shape,transform_type,sampler_type": ((3, 4), "affine", "bilinear"),
        },
        reference=lambda data, loc, target_shape: sample(
            data, make_grid(loc, "affine", target_shape)
        ),
        dtypes=WITH_COORDINATES,
    ),
    Op(
        "Correlation",
        args={
            "data1,data2": (normal(SOME, 2, 6, 7), normal(SOME, 2, 6, 7)),
            "is_multiply": each(True, False),
            "kernel_size,max_displacement,stride1,stride2,pad_size": rows(
                plain=DROP, patches=(3, 1, 1, 1, 1), strided=(1, 2, 2, 2, 2)
            ),
        },
        illegal={"even": {"kernel_size": 2}, "no-stride": {"stride1": 0}},
        reference=correlate,
    ),
    Op("_npx_deformable_convolution", based_on=deformable),
    Op("_contrib_DeformableConvolution", based_on=deformable),
    Op("_npx_modulated_deformable_convolution", based_on=modulated),
    Op("_contrib_ModulatedDeformableConvolution", based_on=modulated),
]
