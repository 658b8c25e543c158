"""Reads an image between its pixels, for the operators that warp, resize or pool regions."""

import numpy as np

from opcfg.numerics.arrays import Array


def bilinear(image: Array, y: Array, x: Array, outside: float = 0) -> Array:
    """`image[..., y, x]` at real coordinates. Past an edge it is `outside` times the edge."""

    def neighbours(coordinate: Array, size: int) -> tuple[Array, Array]:
        """Their places and weights. There are three, since rounding may carry it across one."""
        places = np.rint(coordinate).astype(int)[..., None] + [-1, 0, 1]
        weights = np.maximum(1 - np.abs(coordinate[..., None] - places), 0)
        is_inside = (places >= 0) & (places < size)
        return places.clip(0, size - 1), np.where(is_inside, weights, outside * weights)

    y, x = np.broadcast_arrays(np.asarray(y, like=image), np.asarray(x, like=image))
    (rows, down), (columns, across) = map(neighbours, (y, x), image.shape[-2:])
    pixels = image[..., rows[..., None], columns[..., None, :]]
    return np.sum(pixels * down[..., None] * across[..., None, :], (-2, -1))


def clamped(image: Array, y: Array, x: Array) -> Array:
    """The edge pixels go on for ever."""
    return bilinear(image, y, x, outside=1)


def resized(image: Array, size: tuple[int, ...], align_corners: bool = False) -> Array:
    y, x = (
        np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
        for old, new in zip(image.shape[-2:], size, strict=True)
    )
    return clamped(image, y[:, None], x)
