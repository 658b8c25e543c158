"""Self-attention on interleaved projections: (length, batch, heads * 3 * depth)."""

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.spec import ACCUMULATING, Axis, Op, derived, each, normal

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
]
