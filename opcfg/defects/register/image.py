"""Defects of the operators on images of (height, width, channels)."""

from functools import reduce
from typing import Any

import numpy as np

from opcfg.catalog.image import LUMA, as_pixels
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Garbage, OnlyAt, Shows
from opcfg.defects.record import EDGE, SERIOUS, V1, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, refuses
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom

LEAVE_OUT = Rewrite(lambda data: op("identity", data))


def _blended_with_blue(data: Array, min_factor: float) -> Any:
    blue = LUMA[2] * data[..., 2:]
    return as_pixels(lambda image: image * min_factor + blue * (1 - min_factor))(data)


def _blended_with_gray(scene: Scene, data: Source, min_factor: float, max_factor: float) -> Term:
    image = op("Cast", data, dtype="float32")
    shares = (
        op("_mul_scalar", op("slice_axis", image, axis=2, begin=n, end=n + 1), scalar=float(share))
        for n, share in enumerate(LUMA)
    )
    gray = reduce(lambda total, share: op("elemwise_add", total, share), shares)
    factor = op("_random_uniform", low=min_factor, high=max_factor, shape=(1, 1, 1))
    blend = op("broadcast_add", gray, op("broadcast_mul", op("broadcast_sub", image, gray), factor))
    if scene.dtype == "uint8":
        blend = op("clip", blend, a_min=0, a_max=255)
    return op("Cast", blend, dtype=scene.dtype)


def _flipped_axis(node: Node) -> int:
    return int(node.operator.endswith("left_right"))


def _middle(node: Node, data: Array) -> Array:
    axis = _flipped_axis(node)
    return np.indices(data.shape)[axis] * 2 + 1 == data.shape[axis]


DEFECTS = [
    Defect(
        "saturation-uses-blue",
        "The gray that colours are blended with is 0.114 times the blue channel alone.",
        severity=SERIOUS,
        operators="_image_random_saturation",
        source="src/operator/image/image_random-inl.h: AdjustSaturationImpl",
        when=lambda data: data.shape[-1] == 3,
        effect=Computes(_blended_with_blue),
        cure=Rewrite(_blended_with_gray),
        workaround="Blend the image with 0.299 R + 0.587 G + 0.114 B yourself.",
        script=gives(
            "_image_random_saturation",
            "[[[100, 100, 100]]], min_factor=0.5, max_factor=0.5",
            "[[[100, 100, 100]]]",
        ),
    ),
    Defect(
        "gray-image-unwritten",
        "For an image of one channel, a change of lighting leaves the output as uninitialised "
        "memory.",
        severity=SERIOUS,
        operators="_image_adjust_lighting _image_random_lighting",
        source="src/operator/image/image_random-inl.h: AdjustLightingImpl",
        when=lambda data: data.shape[-1] == 1,
        effect=Garbage(),
        cure=LEAVE_OUT,
        workaround="Leave the operator out for such images.",
        script=gives("_image_adjust_lighting", "[[[77]]], alpha=(0, 0, 0)", "[[[77]]]"),
    ),
    Defect(
        "gray-hue-unwritten",
        "For an image of one channel, a change of hue leaves the output as uninitialised memory.",
        severity=EDGE,
        operators="_image_random_hue",
        source="src/operator/image/image_random-inl.h: AdjustHueImpl",
        when=lambda data: data.shape[-1] == 1,
        effect=Garbage(),
        cure=LEAVE_OUT,
        workaround="Leave the operator out for such images.",
        script="""
            out = array([[[0]]])
            call("_image_random_hue", [[[77]]], min_factor=0.5, max_factor=0.5, out=out)
            close(out, [[[77]]])
        """,
    ),
    Defect(
        "no-jitter-unwritten",
        "With every amount 0, the output is left as uninitialised memory.",
        severity=EDGE,
        operators="_image_random_color_jitter",
        source="src/operator/image/image_random-inl.h: RandomColorJitter",
        when=lambda brightness, contrast, saturation, hue: (
            max(brightness, contrast, saturation, hue) <= 0
        ),
        effect=Garbage(),
        cure=LEAVE_OUT,
        workaround="Leave the operator out.",
        script=gives(
            "_image_random_color_jitter",
            "[[[77, 78, 79]]], brightness=0, contrast=0, saturation=0, hue=0",
            "[[[77, 78, 79]]]",
        ),
    ),
    Defect(
        "crop-before-image",
        "A negative `x` or `y` is accepted, and counts from the far edge.",
        severity=EDGE,
        operators="_image_crop",
        source="src/operator/image/crop-inl.h: CropShape",
        when=lambda x, y: min(x, y) < 0,
        effect=Shows(Symptom.ACCEPTED),
        script=refuses("_image_crop", "ramp(4, 6, 3), x=-1, y=0, width=3, height=2"),
    ),
    Defect(
        "flip-skips-middle",
        "Flipping an image of odd width or height leaves the middle column or row unwritten.",
        severity=SERIOUS,
        operators="_image_flip_left_right _image_flip_top_bottom _image_random_flip_left_right "
        "_image_random_flip_top_bottom",
        builds=(V1,),
        when=lambda node, data: _middle(node, data).any(),
        effect=OnlyAt(lambda node, data: _middle(node, data) | ("random" in node.operator)),
        source="src/operator/image/image_random-inl.h: FlipImpl",
        cure=Rewrite(lambda node, data: op("reverse", data, axis=_flipped_axis(node))),
        workaround="Use `flip`.",
        script=gives("_image_flip_left_right", "ramp(1, 3, 1)", "ramp(1, 3, 1)[:, ::-1]"),
    ),
]
