"""How much a block can amplify noise on its input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.blocks import as_list
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet
from opcfg.numerics.arrays import Array
from opcfg.quant.observer import require_finite
from opcfg.spec.errors import OpcfgError

MAX_OUTPUTS = 4096


@dataclass(frozen=True, eq=False)
class Amplification:
    """`gram` is J @ J.T for the Jacobian's rows at the flat output indices `outputs`.

    Input noise of norm 1 moves those outputs by `gain` at most, the root of `eigenvalue`. With a
    sample of the outputs, that is a lower bound for the whole block.
    """

    gram: Array
    outputs: Array
    eigenvalue: float

    @property
    def gain(self) -> float:
        return math.sqrt(self.eigenvalue)


def amplification(
    block: Any, inputs: Sequence[Any], *, sample: int | None = None, seed: int = 0
) -> Amplification:
    """For the first output of `block(*inputs)`, against the first input.

    `sample` limits the rows.
    """
    mx = load_mxnet()
    point = inputs[0].copy()
    point.attach_grad()
    rng = np.random.default_rng(seed)
    try:
        with mx.autograd.record(train_mode=False):
            output = as_list(block(point, *inputs[1:]))[0]
        count = output.size if sample is None else min(sample, output.size)
        if not 0 < count <= MAX_OUTPUTS:
            raise OpcfgError(f"{count:,} outputs; pass a `sample` from 1 to {MAX_OUTPUTS:,}")
        chosen = np.sort(rng.choice(output.size, count, replace=False))
        jacobian = np.stack([_row(output, point, index) for index in chosen])
    except mx.MXNetError as error:
        raise OpcfgError(f"the block has no gradient here: {error_text(error)}") from error
    require_finite(jacobian, "the Jacobian")
    gram = jacobian @ jacobian.T
    return Amplification(gram, chosen, _largest_eigenvalue(gram, rng))


def _row(output: Any, point: Any, index: int) -> Array:
    head = np.zeros(output.shape, output.dtype)
    head.flat[index] = 1
    output.backward(to_mxnet(head), retain_graph=True, train_mode=False)
    return to_numpy(point.grad).astype(np.float64).ravel()


def _largest_eigenvalue(gram: Array, rng: np.random.Generator) -> float:
    """By power iteration."""
    vector: Array = rng.normal(size=len(gram))
    value = 0.0
    for _ in range(1000):
        vector = gram @ (vector / (np.linalg.norm(vector) or 1))
        previous, value = value, float(np.linalg.norm(vector))
        if abs(value - previous) <= 1e-9 * value:
            break
    return value
