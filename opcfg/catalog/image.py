"""Operators on images of (height, width, channels). Random ones are given ranges of one value."""

import colorsys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opcfg.catalog.sampling import resized
from opcfg.catalog.templates import along
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between, require
from opcfg.spec import DROP, EXACT, POINTWISE, Op, Tensor, each, normal, rows
from opcfg.spec.args import call_by_name
from opcfg.spec.op import NO_BACKWARD

LUMA = np.array([0.299, 0.587, 0.114])
# The principal components of ImageNet's colours, each times its eigenvalue.
LIGHTS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]]
) * [55.46, 4.794, 1.148]


def pixels(*shape: int) -> Tensor:
    return Tensor(shape, lambda rng, size: rng.integers(0, 256, size), "pixels", role="fixed")


def as_pixels(function: Callable[..., Array]) -> Callable[..., Any]:
    """In uint8 the result saturates, and may be rounded either way."""

    def reference(data: Array, **args: Any) -> Any:
        real = call_by_name(function, args, [1.0 * data])
        if data.dtype.kind == "f":
            return real
        return Between(np.floor(real - 1e-3).clip(0, 255), np.ceil(real).clip(0, 255))

    return reference


def drawn_from(low: float, high: float) -> float:
    require(low == high, "only a range of one value has one right result")
    return low


def gray(image: Array) -> Array:
    return image @ LUMA[:, None] if image.shape[-1] == 3 else image


def turn_hue(image: Array, factor: float) -> Array:
    def turned(rgb: Array) -> tuple[float, ...]:
        hue, light, saturation = colorsys.rgb_to_hls(*rgb / 255)
        return colorsys.hls_to_rgb((hue + factor) % 1, light, saturation)

    return np.apply_along_axis(turned, -1, image) * 255 if image.shape[-1] == 3 else image


def light(image: Array, alpha: Sequence[float]) -> Array:
    return image + LIGHTS @ alpha if image.shape[-1] == 3 else image


def resize(image: Array, size: Sequence[int], keep_ratio: bool = False, interp: int = 1) -> Array:
    """`size` is the width, then the height. With `keep_ratio` it is the shorter side."""
    require(interp in (0, 1), "only nearest and linear interpolation are described")
    require(image.shape[-1] <= 4, "an image has up to four channels")
    old = np.array(image.shape[-3:-1])
    new = old * size[0] // old.min() if keep_ratio else np.broadcast_to(size, 2)[::-1]
    if interp == 0:
        y, x = (np.arange(n) * o // n for o, n in zip(old, new, strict=True))
        return image[..., y[:, None], x, :]
    return np.moveaxis(resized(np.moveaxis(image, -1, -3), tuple(new)), -3, -1)


def crop(data: Array, x: int, y: int, width: int, height: int) -> Array:
    return data[..., y : y + height, x : x + width, :]


def crop_at_share(data: Array, xrange: Any, yrange: Any, width: int, height: int) -> Array:
    across, down = data.shape[-2] - width, data.shape[-3] - height
    require(min(across, down) >= 0, "an image that is smaller than the crop is resized")
    x, y = drawn_from(*xrange) * across, drawn_from(*yrange) * down
    return crop(data, int(x), int(y), width, height)


def crop_whole(image: Array, width: int, height: int, area: Any, ratio: Any) -> Array:
    whole = 1, image.shape[-2] / image.shape[-3]
    require((drawn_from(*area), drawn_from(*ratio)) == whole, "the crop lies at a random place")
    return resize(image, (width, height))


def bordered(src: Array, top: int, bot: int, left: int, right: int, type: int) -> Array:
    mode: Any = {0: "constant", 1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}[type]
    return np.pad(src, [(top, bot), (left, right), (0, 0)], mode)


image = Op(
    "image",
    abstract=True,
    args={"data": rows(colour=pixels(4, 6, 3), gray=pixels(4, 6, 1))},
    dtypes=("float32", "uint8"),
    differentiable=NO_BACKWARD,
)
batched = Op(
    "images", based_on=image, abstract=True, variations={"batch": {"data": pixels(2, 4, 6, 3)}}
)


def enhancing(name: str, function: Callable[..., Array], *factors: float, **facts: Any) -> Op:
    args = {"min_factor,max_factor": rows(*((factor, factor) for factor in factors))}
    reference = as_pixels(
        lambda image, min_factor, max_factor: function(image, drawn_from(min_factor, max_factor))
    )
    return Op(f"_image_random_{name}", based_on=image, args=args, reference=reference, **facts)


def flipping(name: str, axis: int) -> list[Op]:
    facts: dict[str, Any] = {"based_on": image, "accuracy": EXACT}
    return [
        Op(
            f"_image_flip_{name}",
            variations={"odd": {"data": pixels(3, 5, 3)}},
            reference=lambda data: np.flip(data, axis),
            **facts,
        ),
        Op(
            f"_image_random_flip_{name}",
            # Whichever way the coin falls, the image is one of a pair.
            reference=lambda data: _first_of_pair(data, axis),
            canonical=lambda data: _first_of_pair(data, axis),
            random=True,
            **facts,
        ),
    ]


def _first_of_pair(data: Array, axis: int) -> Array:
    return min(data, np.flip(data, axis), key=lambda option: option.ravel().tolist())


ENTRIES = [
    Op(
        "_image_to_tensor",
        based_on=batched,
        reference=lambda data: np.moveaxis(data, -1, -3) / 255,
        returns=lambda: "float32",
        accuracy=POINTWISE,
    ),
    Op(
        "_image_normalize",
        args={
            "data": each(normal(3, 4, 6), normal(2, 3, 4, 6)),
            "mean,std": rows(channels=((0.5, -1, 2), (2, 0.25, 1.5)), shared=((0.5,), (1.5,))),
        },
        illegal={"channels": {"mean": (1, 2)}},
        reference=lambda data, mean, std: (data - along(mean, 0, 3)) / along(std, 0, 3),
        accuracy=POINTWISE,
    ),
    *flipping("left_right", 1),
    *flipping("top_bottom", 0),
    Op(
        "_image_crop",
        based_on=batched,
        args={"x,y,width,height": (2, 1, 3, 2)},
        illegal={"outside": {"x": each(4, -1)}},
        reference=crop,
        accuracy=EXACT,
        differentiable=True,
    ),
    Op(
        "_image_random_crop",
        based_on=batched,
        args={"xrange,yrange": ((0.5, 0.5), (1, 1)), "width,height": (2, 3)},
        reference=crop_at_share,
        accuracy=EXACT,
    ),
    Op(
        "_image_resize",
        based_on=batched,
        args={
            "size,keep_ratio": rows(
                larger=((12, 8), False), square=((3,), False), ratio=((2,), True)
            ),
            "interp": each(1, 0),
        },
        reference=as_pixels(resize),
    ),
    Op(
        "_image_random_resized_crop",
        based_on=batched,
        args={"width,height": (12, 8), "area,ratio": ((1, 1), (1.5, 1.5))},
        reference=as_pixels(crop_whole),
    ),
    Op(
        "_cvimresize",
        based_on=image,
        args={
            "data": DROP,
            "src": pixels(4, 6, 3),
            "w,h": rows((12, 8), (3, 2)),
            "interp": each(1, 0),
        },
        reference=lambda src, w, h, interp: as_pixels(resize)(src, size=(w, h), interp=interp),
    ),
    Op(
        "_cvcopyMakeBorder",
        based_on=image,
        args={
            "data": DROP,
            "src": pixels(4, 6, 3),
            "top,bot,left,right": (1, 2, 3, 0),
            "type": each(0, 1, 2, 3, 4),
        },
        reference=bordered,
        accuracy=EXACT,
    ),
    enhancing("brightness", lambda image, factor: image * factor, 0.75, 1.5),
    enhancing(
        "contrast",
        lambda image, factor: image * factor + gray(image).mean() * (1 - factor),
        0.75,
        1.5,
    ),
    enhancing(
        "saturation",
        lambda image, factor: image * factor + gray(image) * (1 - factor),
        0.75,
        1.5,
    ),
    enhancing("hue", turn_hue, 0.125, 0.625),
    Op(
        "_image_adjust_lighting",
        based_on=image,
        args={"alpha": (0.25, -1, 2)},
        reference=as_pixels(light),
    ),
    Op(
        "_image_random_lighting",
        based_on=image,
        args={"alpha_std": 0},
        reference=as_pixels(lambda image, alpha_std: image + drawn_from(0, alpha_std)),
    ),
    Op(
        "_image_random_color_jitter",
        based_on=image,
        args={"brightness": each(0.25, 0), "contrast,saturation,hue": (0, 0, 0)},
        # Brightness alone is one factor for all pixels.
        reference=lambda data: data / data.max(),
        canonical=lambda data: data / data.max(),
        dtypes=["float32"],
    ),
]
