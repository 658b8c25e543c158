"""Statistics of a tensor, and of a pair of tensors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array, real_array
from opcfg.spec.errors import OpcfgError


@dataclass(frozen=True, eq=False)
class TensorStatistics:
    """All but the two counts describe the finite elements, and are NaN if there are none.

    effective_rank: exp of the entropy of the singular values, with the first axis as the rows.
    """

    minimum: float
    maximum: float
    mean: float
    norm: float
    sum_of_squares: float
    near_zero_share: float
    nan_count: int
    inf_count: int
    histogram: tuple[Array, Array]
    effective_rank: float


@dataclass(frozen=True)
class PairStatistics:
    """How like a reference another tensor is, over the elements that are finite in both."""

    sign_agreement: float
    cosine: float
    sqnr_db: float

    def __str__(self) -> str:
        signs = f"{self.sign_agreement:.0%} of signs agree"
        return f"SQNR {self.sqnr_db:.1f} dB, cosine {self.cosine:.4f}, {signs}"


def tensor_statistics(tensor: Any, *, near_zero: float = 1e-6, bins: int = 32) -> TensorStatistics:
    values = real_array(tensor)
    is_finite = np.isfinite(values)
    finite = values[is_finite]
    shown = finite if finite.size else np.array([np.nan])
    squares = float(np.sum(shown**2))
    return TensorStatistics(
        minimum=float(shown.min()),
        maximum=float(shown.max()),
        mean=float(shown.mean()),
        norm=math.sqrt(squares),
        sum_of_squares=squares,
        near_zero_share=float(np.mean(np.abs(finite) <= near_zero)) if finite.size else np.nan,
        nan_count=int(np.isnan(values).sum()),
        inf_count=int(np.isinf(values).sum()),
        histogram=np.histogram(finite, bins),
        effective_rank=_effective_rank(np.where(is_finite, values, 0)) if finite.size else np.nan,
    )


def _effective_rank(values: Array) -> float:
    matrix = values.reshape(len(values), -1) if values.ndim > 1 else values.reshape(1, -1)
    singular = np.linalg.svd(matrix, compute_uv=False)
    shares = singular[singular > 0] / (singular.sum() or 1)
    return float(np.exp(-np.sum(shares * np.log(shares)))) if shares.size else 0.0


def pair_statistics(reference: Any, other: Any) -> PairStatistics:
    """SQNR is infinite for equal tensors. The cosine of two zero tensors is 1."""
    right, got = real_array(reference), real_array(other)
    if right.shape != got.shape:
        raise OpcfgError(f"the shapes {right.shape} and {got.shape} differ")
    both = np.isfinite(right) & np.isfinite(got)
    right, got = right[both], got[both]
    if not right.size:
        return PairStatistics(np.nan, np.nan, np.nan)
    with np.errstate(all="ignore"):
        signal, noise = np.linalg.norm(right), np.linalg.norm(got - right)
        lengths = signal * np.linalg.norm(got)
        return PairStatistics(
            sign_agreement=float(np.mean(np.sign(right) == np.sign(got))),
            cosine=float(right @ got / lengths) if lengths else float(not noise),
            sqnr_db=float(20 * np.log10(signal / noise)) if noise else np.inf,
        )
