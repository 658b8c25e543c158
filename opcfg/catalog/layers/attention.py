"""Self-attention on interleaved projections: (length, batch, heads * 3 * depth)."""

import numpy as np

from opcfg.catalog.shared.templates import finite_only
from opcfg.numerics.arrays import Array
from opcfg.spec import ACCUMULATING, DROP, EXACT, Axis, Op, constant, derived, each, normal, rows
from opcfg.spec.op import NO_BACKWARD

BATCH = Axis("B", 2, least=1)


def _projections(interleaved: Array, heads: int, count: int) -> Array:
    """The `count` projections, each as (batch * heads, length, depth)."""
    length, batch, width = interleaved.shape
    depth = width // (heads * count)
    return interleaved.reshape(length, batch * heads, count, depth).transpose(2, 1, 0, 3)


def scores(queries: Array, keys: Array) -> Array:
    return queries @ keys.swapaxes(1, 2) / np.sqrt(queries.shape[2])


def attend(attention: Array, values: Array, heads: int) -> Array:
    mixed = (attention @ values).swapaxes(0, 1)
    return mixed.reshape(len(mixed), len(values) // heads, heads * values.shape[2])


def _windows(values: Array, dilation: Array, w: int, symmetric: bool) -> Array:
    """Each position's neighbours as (batch, length, heads, window, ...), and 0 past the ends."""
    length, heads = values.shape[1:3]
    offsets = dilation[:, None] * np.arange(-w, w * symmetric + 1)
    near = np.arange(length)[:, None, None] + offsets
    inside = ((near >= 0) & (near < length))[..., None]
    return np.where(inside, values[:, near.clip(0, length - 1), np.arange(heads)[:, None]], 0)


def window_mask(
    score: Array, dilation: Array, valid_length: Array, w: int, symmetric: bool
) -> Array:
    is_valid = (np.arange(score.shape[1]) < valid_length[:, None])[..., None, None]
    for_each_head = np.broadcast_to(is_valid, (*score.shape[:3], 1))
    return _windows(for_each_head, dilation, w, symmetric)[..., 0] * is_valid


sliding = Op(
    "sliding",
    abstract=True,
    args={
        "w,symmetric": rows((2, True), (3, False)),
        "dilation": constant([1, 2], dtype="int32", role="index"),
    },
    accuracy=ACCUMULATING,
    dtypes=["float32"],
)
WINDOWED = derived(lambda w, symmetric: normal(2, 7, 2, w * (1 + symmetric) + 1))
self_scores = Op(
    "_contrib_interleaved_matmul_selfatt_qk",
    args={"queries_keys_values": normal(5, BATCH, 36), "heads": each(3, 1, 4)},
    illegal={"heads": {"heads": each(5, 0)}},
    reference=lambda queries_keys_values, heads: scores(
        *_projections(queries_keys_values, heads, 3)[:2]
    ),
    accuracy=ACCUMULATING,
)

ENTRIES = [
    self_scores,
    Op(
        "_contrib_interleaved_matmul_selfatt_valatt",
        based_on=self_scores,
        args={
            "attention": derived(
                lambda queries_keys_values, heads: normal(
                    queries_keys_values.shape[1] * heads, *queries_keys_values.shape[:1] * 2
                )
            )
        },
        reference=lambda queries_keys_values, attention, heads: attend(
            attention, _projections(queries_keys_values, heads, 3)[2], heads
        ),
    ),
    Op(
        "_contrib_interleaved_matmul_encdec_qk",
        args={
            "queries": normal(4, BATCH, 12),
            "keys_values": normal(5, BATCH, 24),
            "heads": each(3, 1, 4),
        },
        reference=lambda queries, keys_values, heads: scores(
            _projections(queries, heads, 1)[0], _projections(keys_values, heads, 2)[0]
        ),
        accuracy=ACCUMULATING,
    ),
    Op(
        "_contrib_interleaved_matmul_encdec_valatt",
        based_on="_contrib_interleaved_matmul_encdec_qk",
        args={
            "queries": DROP,
            "attention": derived(
                lambda keys_values, heads: normal(keys_values.shape[1] * heads, 4, 5)
            ),
        },
        reference=lambda keys_values, attention, heads: attend(
            attention, _projections(keys_values, heads, 2)[1], heads
        ),
    ),
    Op(
        "_contrib_sldwin_atten_score",
        based_on=sliding,
        args={"query": normal(BATCH, 7, 2, 3), "key": normal(BATCH, 7, 2, 3)},
        reference=lambda query, key, **how: finite_only(
            np.sum(query[..., None, :] * _windows(key, **how), -1)
        ),
    ),
    Op(
        "_contrib_sldwin_atten_context",
        based_on=sliding,
        args={"score": WINDOWED, "value": normal(2, 7, 2, 3)},
        reference=lambda score, value, **how: finite_only(
            np.sum(score[..., None] * _windows(value, **how), -2)
        ),
    ),
    Op(
        "_contrib_sldwin_atten_mask_like",
        based_on=sliding,
        args={"score": WINDOWED, "valid_length": constant([7, 4], dtype="int32", role="index")},
        reference=window_mask,
        accuracy=EXACT,
        differentiable=NO_BACKWARD,
    ),
]
