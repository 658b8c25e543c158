"""The storage that operators document for their results, as rules for an entry's `sparse`.

A rule takes each input as the name of its storage, and gives None where nothing is promised.
"""

from collections.abc import Sequence

DENSE, CSR, ROW_SPARSE = "default", "csr", "row_sparse"


def kept(*inputs: str) -> str:
    return inputs[0]


def dense() -> str:
    return DENSE


def of_sum(lhs: str, rhs: str) -> str:
    return lhs if lhs == rhs else DENSE


def of_product(lhs: str, rhs: str) -> str:
    return ROW_SPARSE if {lhs, rhs} == {ROW_SPARSE, DENSE} else of_sum(lhs, rhs)


def of_add_n(args: tuple[str, ...]) -> str:
    return ROW_SPARSE if set(args) == {ROW_SPARSE} else DENSE


def of_concat(data: tuple[str, ...], dim: int = 1) -> str:
    return CSR if set(data) == {CSR} and dim == 0 else DENSE


def of_take(a: str, axis: int = 0) -> str:
    return CSR if a == CSR and axis == 0 else DENSE


def of_slice(data: str, step: Sequence[int | None] = ()) -> str:
    return CSR if data == CSR and tuple(step) in ((), (None,), (1,)) else DENSE


def of_clip(data: str, a_min: float, a_max: float) -> str | None:
    """A range without 0 is documented to give CSR for CSR, although no zero is left."""
    return data if a_min <= 0 <= a_max else None if data == CSR else DENSE


def of_quadratic(data: str, c: float = 0) -> str:
    return CSR if data == CSR and c == 0 else DENSE


def of_dot(
    lhs: str,
    rhs: str,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: str | None = None,
) -> str | None:
    if forward_stype:
        return forward_stype
    if lhs == CSR and transpose_a and not transpose_b:
        return None  # Both dense and row_sparse are listed.
    return CSR if (lhs, rhs) == (DENSE, CSR) and not (transpose_a or transpose_b) else DENSE
