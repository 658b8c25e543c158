"""What an int8 product loses on a CPU without VNNI, which adds pairs of its terms in int16.

The kernels multiply uint8 by int8, so they add 128 to signed data first. Which neighbours make a
pair depends on the kernel, so each pair that would overflow may be clipped or not.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opcfg.graph.graph import Node
from opcfg.numerics.arrays import Array
from opcfg.numerics.tracing.array import Traced

_INT16 = np.iinfo(np.int16)
_SCALE_DOUBT = 1 + 2 * (127.5 / 127 - 1)
"""Either factor may have been rounded on 127 steps or on 127.5."""

FACTORS = {
    "Convolution": ("data", "weight"),
    "FullyConnected": ("data", "weight"),
    "batch_dot": ("lhs", "rhs"),
    "_contrib_interleaved_matmul_selfatt_qk": ("queries_keys_values", "queries_keys_values"),
    "_contrib_interleaved_matmul_selfatt_valatt": ("attention", "queries_keys_values"),
}
"""The inputs that a kernel takes as uint8 and as int8."""


def with_losses(y: Any, lost: Array) -> Any:
    """`y`, plain or traced, as the middle of where these losses may take it."""
    y = y + lost.mean(0)
    if not (isinstance(y, Traced) and lost.any()):
        return y
    return y.changed(error=y.error + (lost[1] - lost[0]) / 2, has_ties=True)


def losses(node: Node, unsigned: Array, signed: Array, is_shifted: bool) -> Array:
    """The most that each output may lose downwards and upwards, along a new first axis.

    The factors and the losses are in steps. If `is_shifted`, 128 is yet to be added to the first.
    """
    attrs, offset = node.attrs, 128 * is_shifted
    match node.operator:
        case "Convolution":
            return _of_convolution(attrs, unsigned, signed, offset)
        case "FullyConnected":
            rows = unsigned.reshape(len(unsigned), -1) if attrs.get("flatten", True) else unsigned
            return _of_matrices(rows + offset, signed.T)
        case "batch_dot":
            rows = unsigned.swapaxes(-1, -2) if attrs.get("transpose_a") else unsigned
            columns = signed.swapaxes(-1, -2) if attrs.get("transpose_b") else signed
            return _of_matrices(rows + offset, columns)
        case "_contrib_interleaved_matmul_selfatt_qk":
            queries, keys, _ = _projections(signed, attrs)
            return _of_matrices(queries + offset, keys.swapaxes(1, 2)) / np.sqrt(keys.shape[2])
    mixed = _of_matrices(unsigned + offset, _projections(signed, attrs)[2])
    return mixed.swapaxes(1, 2).reshape(2, *signed.shape[:2], -1)


def _of_matrices(rows: Array, columns: Array) -> Array:
    """For `rows @ columns`: the sums of clip(p) - p over the pairs p, for each sign."""
    lost = np.zeros((2, *(rows[..., :0] @ columns[..., :0, :]).shape))
    for first in range(rows.shape[-1] - 1):
        pair = _SCALE_DOUBT * rows[..., first : first + 2] @ columns[..., first : first + 2, :]
        lost += np.minimum(_INT16.max - pair, 0), np.maximum(_INT16.min - pair, 0)
    return lost


def _of_convolution(attrs: Mapping[str, Any], data: Array, weight: Array, offset: int) -> Array:
    """A kernel goes through the channels of each tap in turn."""
    rank, groups, depth = weight.ndim - 2, attrs.get("num_group", 1), weight[0].size
    stride, dilate, pad = (
        attrs.get(name) or [default] * rank
        for name, default in (("stride", 1), ("dilate", 1), ("pad", 0))
    )
    data = np.pad(data, [(0, 0), (0, 0), *zip(pad, pad, strict=True)]) + offset
    spans = [gap * (taps - 1) + 1 for gap, taps in zip(dilate, weight.shape[2:], strict=True)]
    windows = sliding_window_view(data, spans, tuple(range(2, 2 + rank)))  # type: ignore[call-overload]
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilate)))]
    by_group = windows.reshape(len(data), groups, weight.shape[1], -1)
    rows = by_group.swapaxes(2, 3).reshape(len(data), groups, -1, depth)
    columns = np.moveaxis(weight, 1, -1).reshape(groups, -1, depth).swapaxes(1, 2)
    lost = _of_matrices(rows, columns).swapaxes(3, 4)
    return lost.reshape(2, len(data), len(weight), *windows.shape[2 : 2 + rank])


def _projections(interleaved: Array, attrs: Mapping[str, Any]) -> Array:
    """Queries, keys and values, each as (batch * heads, length, depth)."""
    length, batch, _ = interleaved.shape
    return interleaved.reshape(length, batch * attrs["heads"], 3, -1).transpose(2, 1, 0, 3)
