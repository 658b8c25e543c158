"""Operators on images of (height, width, channels).

Random ones are given ranges of one value, or have what they drew read back from their result.
"""

import colorsys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.shared import laws
from opcfg.catalog.shared.sampling import resized
from opcfg.catalog.shared.templates import along
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between, require
from opcfg.spec import DROP, EXACT, POINTWISE, Op, Tensor, constant, each, normal, rows, tolerance
from opcfg.spec.args import call_by_name
from opcfg.spec.op import NO_BACKWARD, Draws

LUMA = np.array([0.299, 0.587, 0.114])
# The principal components of ImageNet's colours, each times its eigenvalue.
LIGHTS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]]
) * [55.46, 4.794, 1.148]


def pixels(*shape: int) -> Tensor:
    """Floats have fractions, which a kernel that goes through uint8 would lose. Both ends occur."""
    return Tensor(
        shape, lambda rng, size: rng.uniform(-1, 256, size).clip(0, 255), "pixels", role="fixed"
    )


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
    """`size` is the width, then the height. With `keep_ratio`, one number is the shorter side."""
    require(interp in (0, 1), "only nearest and linear interpolation are described")
    require(image.shape[-1] <= 4, "an image has up to four channels")
    old = np.array(image.shape[-3:-1])
    is_scaled = keep_ratio and len(size) == 1
    new = old * size[0] // old.min() if is_scaled else np.broadcast_to(size, 2)[::-1]
    if interp == 0:
        y, x = (np.arange(n) * o // n for o, n in zip(old, new, strict=True))
        return image[..., y[:, None], x, :]
    return np.moveaxis(resized(np.moveaxis(image, -1, -3), tuple(new)), -3, -1)


def resize_one(src: Array, w: int, h: int, interp: int) -> Any:
    require(src.ndim == 3, "OpenCV takes one image")
    return as_pixels(resize)(src, size=(w, h), interp=interp)


def crop(data: Array, x: int, y: int, width: int, height: int) -> Array:
    return data[..., y : y + height, x : x + width, :]


def crop_at_share(
    data: Array, xrange: Any, yrange: Any, width: int, height: int, interp: int = 1
) -> Array:
    """An image that is smaller than the crop is resized."""
    across, down = data.shape[-2] - width, data.shape[-3] - height
    if min(across, down) < 0:
        is_similar = width * data.shape[-3] == height * data.shape[-2]
        require(is_similar and interp == 0, "only a whole image by nearest pixels is described")
        return resize(data, (width, height), interp=interp)
    x, y = drawn_from(*xrange) * across, drawn_from(*yrange) * down
    return crop(data, int(x), int(y), width, height)


def crop_whole(image: Array, width: int, height: int, area: Any, ratio: Any) -> Array:
    """If no crop of that area and ratio fits, the centre is taken."""
    across, down = image.shape[-2] - width, image.shape[-3] - height
    if area[0] * ratio[0] * image.shape[-3] > 2 * image.shape[-2] and min(across, down) >= 0:
        return crop(image, across // 2, down // 2, width, height)
    whole = 1, image.shape[-2] / image.shape[-3]
    require((drawn_from(*area), drawn_from(*ratio)) == whole, "the crop lies at a random place")
    return resize(image, (width, height))


def bordered(
    src: Array,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int,
    value: float = 0,
    values: Sequence[float] = (),
) -> Array:
    mode: Any = {0: "constant", 1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}[type]
    require(len(values) in (0, src.shape[-1]), "each channel has its value")
    widths = [(top, bot), (left, right), (0, 0)]
    is_border = np.pad(np.zeros(src.shape, bool), widths, constant_values=type == 0)
    return np.where(is_border, values or value, np.pad(src, widths, mode))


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
            variations={"chance": {"p": each(0.125, 1)}},
            reference=lambda data, draw=0: np.flip(data, axis) if draw else data,
            random=True,
            draws=Draws(
                lambda outputs, data: (outputs[0] != data).any(),
                lambda draws, p=0.5: laws.coins(draws, p),
                laws.CALLS,
            ),
            **facts,
        ),
    ]


drawing = Op(
    "drawing_image",
    based_on=image,
    abstract=True,
    args={"data": pixels(2, 3, 3)},
    random=True,
    accuracy=tolerance(atol=255 * 2.0**-16, reason="the draw is read back from rounded pixels"),
    dtypes=["float32"],
)


def gain(outputs: list[Array], data: Array) -> float:
    """Brightness, contrast and saturation each scale the differences between channels."""
    new, old = np.diff(outputs[0]), np.diff(data)
    return float(np.sum(new * old) / np.sum(old * old))


def turn(outputs: list[Array], data: Array) -> float:
    """How far the hue of the most colourful pixel has turned, from -1/2 to 1/2."""
    place = np.ptp(data, axis=-1).argmax()
    new, old = (
        colorsys.rgb_to_hsv(*np.abs(x).reshape(-1, 3)[place])[0] for x in (outputs[0], data)
    )
    return (new - old + 0.5) % 1 - 0.5


def enhancing_at_random(
    name: str, function: Callable[..., Array], recover: Callable[..., float], *ends: float
) -> Op:
    return Op(
        f"_image_random_{name}.drawn",
        based_on=drawing,
        operator=f"_image_random_{name}",
        args={"min_factor,max_factor": ends},
        reference=lambda data, draw=1: function(data, draw),
        draws=Draws(
            recover,
            lambda draws, min_factor, max_factor: laws.uniforms(
                (draws - min_factor) / (max_factor - min_factor)
            ),
            laws.CALLS,
        ),
    )


def brighten(image: Array, factor: Any) -> Array:
    return image * factor


def add_contrast(image: Array, factor: Any) -> Array:
    return image * factor + gray(image).mean() * (1 - factor)


def saturate(image: Array, factor: Any) -> Array:
    return image * factor + gray(image) * (1 - factor)


def jitter(data: Array, hue: float, draw: Any = (0, 0, 0, 0)) -> Array:
    """Brightness, contrast and saturation commute, so their random order does not matter."""
    image = saturate(add_contrast(brighten(data, 1 + draw[0]), 1 + draw[1]), 1 + draw[2])
    return turn_hue(image, draw[3]) if hue else image


def jittered(
    outputs: list[Array],
    data: Array,
    brightness: float,
    contrast: float,
    saturation: float,
    hue: float,
) -> list[float]:
    """How far each of the four was moved. Only brightness moves the mean of the gray."""
    is_apart = not (contrast and saturation) and not (hue and brightness + contrast + saturation)
    require(is_apart, "these amounts cannot be told apart")
    lighter = gray(outputs[0]).mean() / gray(data).mean() if brightness else 1
    wider = gain(outputs, data) / lighter - 1 if contrast or saturation else 0
    turned = turn(outputs, data) if hue else 0
    return [lighter - 1, wider * bool(contrast), wider * bool(saturation), turned]


def jitter_laws(
    draws: Array, brightness: float, contrast: float, saturation: float, hue: float
) -> dict[str, laws.Law]:
    amounts = np.array([brightness, contrast, saturation, hue])
    return laws.uniforms((draws / amounts + 1)[:, amounts > 0] / 2) if amounts.any() else {}


def lights(outputs: list[Array], data: Array) -> Array:
    return np.linalg.solve(LIGHTS, (outputs[0] - data).mean((0, 1)))


def numbered(height: int, width: int) -> Tensor:
    """Each pixel tells its own place."""
    return constant(np.arange(height * width).reshape(height, width, 1))


def box_of(outputs: list[Array], data: Array) -> Array:
    """The left, top, width and height of the part of a `numbered` image that was taken."""
    corners = outputs[0].ravel()[[0, -1]].clip(0, data.size - 1).astype(int)
    (top, bottom), (left, right) = np.divmod(corners, data.shape[1])
    return np.array([left, top, max(right - left + 1, 1), max(bottom - top + 1, 1)])


def crop_of(data: Array, width: int, height: int, draw: Any = (0, 0, 1, 1)) -> Array:
    return resize(crop(data, *draw), (width, height), interp=0)


def crop_laws(
    draws: Array, data: Array, width: int, height: int, area: Any = None, unreached: int = 0
) -> dict[str, laws.Law]:
    """A crop of a given size lies at any place where it fits. `unreached` is for defects.

    With an `area`, it is a square, whose side is the rounded root of an even share of the image.
    """
    if area:
        shares = (np.arange(len(data) + 2) - 0.5).clip(0) ** 2 / data.size
        masses = np.diff(shares.clip(*area))
        found = {"side": laws.discrete(draws[:, 2], masses)}
        width = height = int(masses.argmax())
        draws = draws[draws[:, 2] == width]
    else:
        found = {"width": laws.discrete(draws[:, 2], np.arange(width + 1) == width)}
    across, down = np.subtract(data.shape[1::-1], (width, height)) + 1 - unreached
    return found | {
        "height": laws.discrete(draws[:, 3], np.arange(height + 1) == height),
        "left": laws.discrete(draws[:, 0], np.ones(across)),
        "top": laws.discrete(draws[:, 1], np.ones(down)),
        "diagonal": laws.discrete(draws[:, :2].sum(1), np.convolve(np.ones(across), np.ones(down))),
    }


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
        variations={"enlarged": {"width,height,interp": (12, 8, 0)}},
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
        variations={"both_sides": {"size,keep_ratio": ((12, 8), True), "interp": 1}},
        reference=as_pixels(resize),
    ),
    Op(
        "_image_random_resized_crop",
        based_on=batched,
        args={"width,height": (12, 8), "area,ratio": ((1, 1), (1.5, 1.5))},
        variations={"centre": {"width,height": (2, 2), "ratio": (9, 9)}},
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
        reference=resize_one,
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
        variations={
            "value": {"value": 7},
            "values": {"values": (7, 8, 9)},
            "alpha": {"src,value": (pixels(4, 6, 4), 7)},
        },
        reference=bordered,
        accuracy=EXACT,
    ),
    enhancing("brightness", brighten, 0.75, 1.5),
    enhancing("contrast", add_contrast, 0.75, 1.5),
    enhancing("saturation", saturate, 0.75, 1.5),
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
        based_on=drawing,
        args={
            "data": rows(colour=pixels(4, 6, 3), gray=pixels(4, 6, 1)),
            "brightness": each(0.25, 0),
            "contrast,saturation,hue": (0, 0, 0),
        },
        variations={
            "contrast": {"contrast": 0.5},
            "saturation": {"brightness,saturation": (0, 0.5)},
            "hue": {"brightness,hue": (0, 0.25)},
        },
        reference=jitter,
        draws=Draws(jittered, jitter_laws, laws.CALLS),
    ),
    enhancing_at_random("brightness", brighten, gain, 0.5, 1.25),
    enhancing_at_random("contrast", add_contrast, gain, 0.5, 1.25),
    enhancing_at_random("saturation", saturate, gain, 0.5, 1.25),
    enhancing_at_random("hue", turn_hue, turn, 0.125, 0.375),
    Op(
        "_image_random_lighting.drawn",
        based_on=drawing,
        operator="_image_random_lighting",
        args={"alpha_std": 0.75},
        reference=lambda data, draw=(0, 0, 0): light(data, draw),
        draws=Draws(
            lights,
            lambda draws, alpha_std: laws.uniforms(scipy.special.ndtr(draws / alpha_std)),
            laws.CALLS,
        ),
    ),
    *(
        Op(
            f"{name}.drawn",
            based_on=drawing,
            operator=name,
            args=args,
            reference=crop_of,
            draws=Draws(box_of, crop_laws, laws.CALLS),
            accuracy=EXACT,
        )
        for name, args in (
            ("_image_random_crop", {"data": numbered(5, 7), "width,height": (4, 3)}),
            (
                "_image_random_resized_crop",
                {
                    "data": numbered(6, 6),
                    "width,height,interp": (6, 6, 0),
                    "area,ratio": ((0.25, 0.625), (1, 1)),
                },
            ),
        )
    ),
]
