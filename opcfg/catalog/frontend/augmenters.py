"""`mx.image`, and Gluon's transforms of an image with its boxes, where the result is certain."""

from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import CONDITIONED, EXACT, Op, constant, each, indices, tolerance, uniform

_IMAGE = uniform(6, 8, 3, low=0, high=255, role="fixed")
_BOXES = constant([[2, 1, 4, 3], [3, 2, 6, 5]])
_WITH_BOXES = "gluon.contrib.data.vision.transforms.bbox"
_TURNED = tolerance(
    atol=2 * 255 * 2**-18, reason="each of two coordinates is within 2^-18 of a pixel"
)


def _entry(target: str, signature: str, call: str, reference: Any, **stated: Any) -> Op:
    """`call` follows the name of the function or class."""
    return entry(
        stated.pop("name", target),
        signature,
        f"mx.{target}{call}",
        front={"arrays": "gluon", "target": target},
        operator=target,
        table={"image": _IMAGE},
        reference=reference,
        **{"dtypes": ["float32"], "accuracy": EXACT, "returns": lambda: "float32", **stated},
    )


def _augmenter(name: str, signature: str, reference: Any, **stated: Any) -> Op:
    """An augmenter may work in place, so it gets a copy."""
    call = "(**keywords)(image.copy())"
    return _entry(f"image.{name}", f"image {signature}", call, reference, **stated)


def _with_boxes(name: str, signature: str, reference: Any, **stated: Any) -> Op:
    return _entry(
        f"{_WITH_BOXES}.{name}",
        f"image boxes {signature}",
        "(**keywords)(image, boxes)",
        reference,
        name=f"transforms.{name}",
        boxes=_BOXES,
        **stated,
    )


def _cropped(image: Array, boxes: Array, crop: tuple[int, int, int, int]) -> tuple[Array, Array]:
    x, y, width, height = crop
    inside = np.clip(boxes - [x, y, x, y], 0, [width, height, width, height])
    return image[y : y + height, x : x + width], inside


def flipped(image: Array, boxes: Array, p: float) -> tuple[Array, Array]:
    left, top, right, bottom = boxes.T
    mirrored = np.stack([image.shape[1] - right, top, image.shape[1] - left, bottom], 1)
    return (image[:, ::-1], mirrored) if p else (image, boxes)


_CERTAIN = each(1.0, 0.0)

ENTRIES = [
    _entry(
        "image.color_normalize",
        "image mean std",
        "(image, mean, std)",
        lambda image, mean, std: (image - mean) / std,
        accuracy=CONDITIONED,
        mean=120,
        std=60,
    ),
    _entry(
        "image.imrotate",
        "image rotation_degrees!",
        "(image, **keywords)",
        lambda image, rotation_degrees: np.rot90(image, rotation_degrees // 90, (-2, -1)),
        accuracy=_TURNED,
        image=each(image=indices(3, 5, 5, high=256), batch=indices(2, 3, 4, 4, high=256)),
        rotation_degrees=each(90, 180, -90, 0),
    ),
    _augmenter("CenterCropAug", "size!", lambda image: image[2:4, 2:6], size=(4, 2)),
    _augmenter(
        "ResizeAug",
        "size! interp!",
        lambda image: image.repeat(2, 0).repeat(2, 1),
        size=12,
        interp=0,
    ),
    _augmenter(
        "HorizontalFlipAug", "p!", lambda image, p: image[:, ::-1] if p else image, p=_CERTAIN
    ),
    _augmenter(
        "RandomGrayAug",
        "p!",
        lambda image, p: image @ np.tile([[0.21], [0.72], [0.07]], 3) if p else image,
        accuracy=CONDITIONED,
        p=_CERTAIN,
    ),
    *(
        _augmenter(f"{amount.title()}JitterAug", f"{amount}!", lambda image: image, **{amount: 0})
        for amount in ("brightness", "contrast", "saturation")
    ),
    _with_boxes(
        "ImageBboxCrop",
        "crop!",
        _cropped,
        crop=each(inner=(1, 1, 5, 4), right=(1, 1, 7, 4), bottom=(1, 1, 5, 5)),
    ),
    _with_boxes("ImageBboxRandomFlipLeftRight", "p!", flipped, p=_CERTAIN),
    _with_boxes(
        "ImageBboxResize",
        "width! height! interp!",
        lambda image, boxes: (image.repeat(3, 0).repeat(2, 1), boxes * [2, 3, 2, 3]),
        width=16,
        height=18,
        interp=0,
    ),
]
