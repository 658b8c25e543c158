"""Reads an image between its pixels, for the operators that warp, resize or pool regions."""

import numpy as np

from opcfg.numerics.arrays import Array


def bilinear(image: Array, y: Array, x: Array) -> Array:
    """`image[..., y, x]` at real coordinates. All outside the image is 0."""
    height, width = image.shape[-2:]
    y, x = np.broadcast_arrays(y, x)
    total = np.zeros(image.shape[:-2] + y.shape)
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            pixels = image[..., (row * inside).astype(int), (column * inside).astype(int)]
            total += np.where(inside, pixels * (1 - np.abs(y - row)) * (1 - np.abs(x - column)), 0)
    return total


def clamped(image: Array, y: Array, x: Array) -> Array:
    """Like `bilinear`, but the edge pixels go on for ever."""
    return bilinear(image, np.clip(y, 0, image.shape[-2] - 1), np.clip(x, 0, image.shape[-1] - 1))


def resized(image: Array, size: tuple[int, ...], align_corners: bool = False) -> Array:
    y, x = (
        np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
        for old, new in zip(image.shape[-2:], size, strict=True)
    )
    return clamped(image, y[:, None], x)
