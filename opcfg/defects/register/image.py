"""Defects of the operators on images of (height, width, channels)."""

from functools import reduce
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.vision.image import LUMA, as_pixels, crop
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    BACKWARD,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Garbage,
    OnlyAt,
    Raises,
    Shows,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, has_gradient, refuses, runs_backward
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom

LEAVE_OUT = Rewrite(lambda data: op("identity", data))


def _blended_with_blue(data: Array, min_factor: float | None = None, draw: Any = None) -> Any:
    """Colour jitter draws four amounts, of which the third is added to the factor 1."""
    factor = min_factor if draw is None else draw if np.ndim(draw) == 0 else 1 + draw[2]
    blue, share = LUMA[2] * data[..., 2:], 1 if factor is None else factor
    return as_pixels(lambda image: image * share + blue * (1 - share))(data)


def _blended_with_gray(scene: Scene, data: Source, saturation: float = 0) -> Term:
    low = scene.node.attrs.get("min_factor", 1 - saturation)
    high = scene.node.attrs.get("max_factor", 1 + saturation)
    image = op("Cast", data, dtype="float32")
    shares = (
        op("_mul_scalar", op("slice_axis", image, axis=2, begin=n, end=n + 1), scalar=float(share))
        for n, share in enumerate(LUMA)
    )
    gray = reduce(lambda total, share: op("elemwise_add", total, share), shares)
    factor = op("_random_uniform", low=low, high=high, shape=(1, 1, 1))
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
        "border-value-skips-alpha",
        "A border's `value` fills only three channels. The fourth is 0.",
        severity=EDGE,
        operators="_cvcopyMakeBorder",
        source="src/io/image_io.cc: copyMakeBorder",
        when=lambda src, value, values=(): src.shape[-1] == 4 and value and not values,
        effect=Computes(given=lambda value: {"values": (value, value, value, 0)}),
        cure=Rewrite(lambda node, value: same(node, values=(value,) * 4)),
        workaround="Give `values`, with one for each channel.",
        script=gives(
            "_cvcopyMakeBorder",
            "[[[1, 1, 1, 1]]], top=0, bot=0, left=1, right=0, value=7",
            "[[[7] * 4, [1] * 4]]",
        ),
    ),
    Defect(
        "saturation-uses-blue",
        "The gray that colours are blended with is 0.114 times the blue channel alone.",
        severity=SERIOUS,
        operators="_image_random_saturation _image_random_color_jitter",
        source="src/operator/image/image_random-inl.h: AdjustSaturationImpl",
        when=lambda data, saturation=1: data.shape[-1] == 3 and saturation > 0,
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
        effect=(Garbage(), Shows(Symptom.UNSEEDED)),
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
    Defect(
        "flip-chance-is-normal",
        "`p` is compared with a normal draw and not an even one. So the default flips 69% of the "
        "images, `p=0` flips half and `p=1` 84%.",
        severity=SERIOUS,
        operators="_image_random_flip_left_right _image_random_flip_top_bottom",
        source="src/operator/image/image_random-inl.h: RandomFlipLeftRight",
        builds=(V2,),
        effect=Computes(given=lambda p=0.5: {"p": float(scipy.special.ndtr(p))}),
        workaround="Pass `scipy.special.ndtri(p)` in place of `p`: 0 for an even chance.",
        script="""
            image = array([[[0], [1]]])
            flips = [call("_image_random_flip_left_right", image).asnumpy() for _ in range(1000)]
            close(np.mean(flips, 0)[0, 0], 0.5, rtol=0, atol=0.1)
        """,
    ),
    Defect(
        "crop-misses-far-edge",
        "A random crop never takes the last row or column, unless it spans the image. With one "
        "pixel to spare it does not move at all.",
        severity=EDGE,
        operators="_image_random_crop _image_random_resized_crop",
        source="src/operator/image/crop-inl.h: RandomCropOpForward, RandomResizedCropOpForward",
        builds=(V2,),
        effect=Computes(given={"unreached": 1}),
        workaround="Use `mx.image.random_crop`.",
        script="""
            crops = [call("_image_random_crop", [[[0], [1]]], width=1, height=1) for _ in range(99)]
            assert any(crop.asnumpy().any() for crop in crops)
        """,
    ),
    Defect(
        "centre-crop-in-corner",
        "If no random crop fits, it takes the top left corner in place of the documented centre.",
        severity=EDGE,
        operators="_image_random_resized_crop",
        source="src/operator/image/crop-inl.h: RandomResizedCropOpForward",
        builds=(V2,),
        when=lambda data, area, ratio: area[0] * ratio[0] * data.shape[-3] > 2 * data.shape[-2],
        effect=Computes(lambda data, width, height: crop(data, 0, 0, width, height)),
        script=gives(
            "_image_random_resized_crop",
            "ramp(3, 3, 1), width=1, height=1, area=(1, 1), ratio=(9, 9)",
            "[[[1.5]]]",
        ),
    ),
    Defect(
        "image-gradient-is-copied",
        "Backward passes the head gradient on as it is, so that of a flip is not flipped and that "
        "of a change of colour is not scaled. Where the shape changes, it raises.",
        severity=SERIOUS,
        operators="_image_flip_left_right _image_flip_top_bottom _image_random_flip_left_right "
        "_image_random_flip_top_bottom _image_random_brightness _image_random_contrast "
        "_image_random_saturation _image_random_hue _image_random_color_jitter _image_to_tensor "
        "_image_resize",
        source="src/operator/image/image_random-inl.h: MXNET_REGISTER_IMAGE_AUG_OP",
        effect=(
            ComputesGradient(lambda head: head, when=lambda head, data: head.shape == data.shape),
            Raises(
                "Incompatible attr", at=BACKWARD, when=lambda head, data: head.shape != data.shape
            ),
        ),
        workaround="Use `flip`, `transpose` and arithmetic on an image that needs a gradient.",
        script=has_gradient(
            "_image_flip_left_right", "ramp(1, 2, 1), head=[[[1], [2]]]", "[[[2], [1]]]"
        ),
    ),
    Defect(
        "random-crop-backward-crashes",
        "Backward is a segmentation fault: it reads scratch memory that it never asked for.",
        severity=EDGE,
        operators="_image_random_crop",
        source="src/operator/image/crop-inl.h: RandomCropOpBackward",
        builds=(V2,),
        effect=Crashes("SIGSEGV", at=BACKWARD),
        workaround="Draw the place yourself, and use `image.crop`.",
        script=runs_backward("_image_random_crop", "ramp(4, 4, 3), width=2, height=2"),
    ),
    Defect(
        "random-crop-does-not-enlarge",
        "An image that is smaller than the crop and has its aspect ratio is not resized. The "
        "result is read from past its end.",
        severity=SERIOUS,
        operators="_image_random_crop",
        source="src/operator/image/crop-inl.h: RandomCropOpForward",
        builds=(V2,),
        when=lambda data, width, height: (
            width > data.shape[-2] and width * data.shape[-3] == height * data.shape[-2]
        ),
        effect=Corrupts(),
        cure=Rewrite(
            lambda data, width, height, interp=1: op(
                "_image_resize", data, size=(width, height), interp=interp
            )
        ),
        workaround="Resize the image first.",
        script=gives(
            "_image_random_crop",
            "[[[1], [2]], [[3], [4]]], width=4, height=4, interp=0",
            "np.kron([[1, 2], [3, 4]], np.ones((2, 2)))[..., None]",
        ),
    ),
]
