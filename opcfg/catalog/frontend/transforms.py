"""Gluon's transforms of images, with the settings under which their result is certain."""

from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import CONDITIONED, EXACT, Op, each, indices, normal

_PACKAGE = "gluon.data.vision.transforms"
_IMAGE = indices(6, 8, 3, high=256, dtype="uint8")
_AUGMENT = "gluon.contrib.data.vision.dataloader.create_image_augment"
_MEAN, _STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
_BATCH = indices(2, 6, 8, 3, high=256, dtype="uint8")


def transform(name: str, signature: str, reference: Any, first: str = "", **stated: Any) -> Op:
    """`first` is the text of the constructor's first argument, in which `T` is the package."""
    return entry(
        f"transforms.{name}",
        f"data {signature}",
        f"T = mx.{_PACKAGE}\nT.{name}({first}{', ' * bool(first)}**keywords)(data)",
        front={"arrays": "gluon", "target": f"{_PACKAGE}.{name}"},
        operator=f"{_PACKAGE}.{name}",
        reference=reference,
        table={"data": each(image=_IMAGE, batch=_BATCH)},
        **{"dtypes": ["float32"], "accuracy": EXACT, "returns": lambda data: data, **stated},
    )


def _to_tensor(data: Array) -> Array:
    return np.moveaxis(data, -1, -3) / 255


def _normalized(data: Array, mean: Any = 0, std: Any = 1) -> Array:
    return (data - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))


def _crop(data: Array, x: int, y: int, width: int, height: int) -> Array:
    return data[..., y : y + height, x : x + width, :]


def _centre(data: Array, size: Any) -> Array:
    width, height = np.broadcast_to(size, 2)
    return _crop(data, (data.shape[-2] - width) // 2, (data.shape[-3] - height) // 2, width, height)


def _enlarged(data: Array, size: Any, keep_ratio: bool = False) -> Array:
    """To whole multiples, by the nearest neighbour. With `keep_ratio`, `size` is the short side."""
    old = np.array(data.shape[-3:-1])
    down, across = np.broadcast_to(size, 2)[::-1] // (old.min() if keep_ratio else old)
    return data.repeat(down, -3).repeat(across, -2)


def _padded(data: Array, pad: int, pad_value: int = 0) -> Array:
    return np.pad(data, [(pad, pad), (pad, pad), (0, 0)], constant_values=pad_value)


def _gray(data: Array, p: float) -> Array:
    luma = (data * [0.2989, 0.587, 0.114]).sum(-1, keepdims=True)
    return luma.repeat(3, -1) if p else data


def _augmented(data: Array, mean: bool = False, unit: float = 255) -> Array:
    """ImageNet's statistics are documented as pixel values. `unit` is for a defect."""
    return _normalized(_to_tensor(data) * unit, _MEAN, _STD) if mean else _to_tensor(data)


_ROUNDED: dict[str, Any] = {"accuracy": CONDITIONED, "returns": lambda: "float32"}
_CERTAIN = each(1.0, 0.0)

ENTRIES = [
    transform("ToTensor", "", _to_tensor, **_ROUNDED),
    transform("Cast", "", lambda data: data * 1.0, returns=lambda: "float32"),
    transform(
        "Normalize",
        "; mean std",
        _normalized,
        data=each(image=normal(3, 4, 5), batch=normal(2, 3, 4, 5)),
        mean=each((0.5, -1, 2), 0.5),
        std=each((0.5, 4, 2), 0.25),
        **_ROUNDED,
    ),
    transform("CenterCrop", "size!", _centre, data=_IMAGE, size=each(4, (4, 2), (8, 6))),
    transform(
        "CropResize",
        "x! y! width! height!",
        _crop,
        x=1,
        y=2,
        width=5,
        height=3,
        variations={"size": {"size": (5, 3)}},
    ),
    transform(
        "Resize",
        "size! interpolation!",
        _enlarged,
        size=each((16, 18), 24),
        interpolation=0,
        variations={"keep_ratio": {"size": 12, "keep_ratio": True}},
    ),
    transform(
        "RandomCrop",
        "size! pad!; pad_value",
        _padded,
        data=_IMAGE,
        size=(10, 8),
        pad=1,
        pad_value=7,
    ),
    transform("RandomGray", "p!", _gray, data=_IMAGE, p=_CERTAIN, **_ROUNDED),
    entry(
        "transforms.RandomRotation",
        "data; label?",
        f"rotation = mx.{_PACKAGE}.RandomRotation((0, 90), rotate_with_proba=0)\n"
        "rotation(data) if label is None else rotation(data, label)",
        front={"arrays": "gluon", "target": f"{_PACKAGE}.RandomRotation"},
        reference=lambda data, label=None: data if label is None else (data, label),
        accuracy=EXACT,
        dtypes=["float32"],
        data=normal(3, 4, 4),
        label=normal(1),
    ),
    entry(
        "transforms.create_image_augment",
        "data",
        f"mx.{_AUGMENT}((3, 6, 8), **keywords)(data)",
        front={"arrays": "gluon", "target": _AUGMENT},
        reference=_augmented,
        dtypes=["float32"],
        data=_IMAGE,
        variations={"normalized": {"mean": True, "std": True}},
        **_ROUNDED,
    ),
    *(
        transform(
            name,
            "p!",
            lambda data, p: np.maximum(data, 0) if p else data,
            "mx.gluon.nn.Activation('relu')",
            data=normal(2, 3),
            p=_CERTAIN,
        )
        for name in ("RandomApply", "HybridRandomApply")
    ),
    *(
        transform(
            name,
            "",
            lambda data: _normalized(_to_tensor(_crop(data, 1, 2, 5, 3)), 0.5, 0.25),
            "[T.CropResize(1, 2, 5, 3), T.ToTensor(), T.Normalize(0.5, 0.25)]",
            **_ROUNDED,
        )
        for name in ("Compose", "HybridCompose")
    ),
]
