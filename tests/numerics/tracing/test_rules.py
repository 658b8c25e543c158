"""Each rule's value, derivative and error bound, against NumPy, differences and float32."""

import numpy as np
import pytest
import scipy

from opcfg.numerics.tracing import tape
from opcfg.numerics.tracing.array import Origin, Traced, Untraceable, exact
from opcfg.numerics.tracing.precision import precision_of

SINGLE = precision_of("float32")
SMOOTH = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos arctan sinh cosh
tanh arcsinh arctanh degrees radians square reciprocal negative absolute"""
SPECIAL = "expit erf erfc erfinv ndtr gamma gammaln digamma"
OF_TWO = """add subtract multiply divide power hypot arctan2 logaddexp maximum minimum fmax fmin mod
fmod copysign kron outer append"""


def overwritten(a, b):
    a = a.copy()
    a[1:, ::2] += b[:2, 1::2] * 3
    return a


def scattered(a, b):
    a = a.copy()
    np.add.at(a, ([0, 0, 2], [1, 1, 3]), b[0, :3])
    return a


FUNCTIONS = {
    **{name: lambda a, b, name=name: getattr(np, name)(a) for name in SMOOTH.split()},
    **{name: lambda a, b, name=name: getattr(scipy.special, name)(a) for name in SPECIAL.split()},
    **{name: getattr(np, name) for name in OF_TWO.split()},
    "arccosh": lambda a, b: np.arccosh(a + 1),
    "broadcast": lambda a, b: a[:, :1] * b[0],
    "where": lambda a, b: np.where((a > b) & (a > 0.3), a * a, b),
    "clip": lambda a, b: a.clip(0.25, 0.625),
    "sum": lambda a, b: (a - b).sum(0),
    "mean": lambda a, b: a.mean(1, keepdims=True),
    "std": lambda a, b: a.std(0),
    **{f"norm {p}": lambda a, b, p=p: np.linalg.norm(a, p, 1) for p in (2, 1, 3, np.inf, -np.inf)},
    **{f"matrix norm {p}": lambda a, b, p=p: np.linalg.norm(a, p) for p in ("fro", -1, np.inf)},
    "prod": lambda a, b: a.prod(1),
    "cumsum": lambda a, b: a.cumsum(1),
    "diff": lambda a, b: np.diff(a, 2),
    "max": lambda a, b: a.max(1) + b.min(),
    "matmul": lambda a, b: a @ b.T,
    "matrix by vector": lambda a, b: a @ b[0],
    "tensordot": lambda a, b: np.tensordot(a, b, (0, 0)),
    "einsum": lambda a, b: np.einsum("...ii,jk->kj", a[:, :3], b),
    "polyval": lambda a, b: np.polyval(a[0], b),
    "take": lambda a, b: a.take([2, 0, 2], 1),
    "pad": lambda a, b: np.pad(a, 1, constant_values=7) + np.pad(b, 1, "reflect"),
    "join and split": lambda a, b: np.split(np.concatenate([a, b], 1), [3], 1)[1],
    "write": overwritten,
    "add at": scattered,
}


def operands(seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, (2, 3, 4)).astype(np.float32)


def taped(values):
    x = exact(np.float64(values), SINGLE)
    x.origin = Origin(x.shape)
    return x


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_stays_inside_a_bound_that_is_not_vast(name):
    for seed in range(20):
        a, b = operands(seed)
        y = FUNCTIONS[name](taped(a), taped(b))
        np.testing.assert_allclose(y.value, FUNCTIONS[name](*np.float64([a, b])), 1e-12, 1e-14)
        assert (np.abs(FUNCTIONS[name](a, b) - y.value) <= y.error).all()
        assert (y.error <= 100 * 2.0**-24 * (1 + y.magnitude)).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_tape_agrees_with_finite_differences(name):
    function, point, rng = FUNCTIONS[name], np.float64(operands()), np.random.default_rng(1)
    inputs = list(map(taped, point))
    y = function(*inputs)
    head, direction = rng.normal(size=y.shape), rng.normal(size=point.shape)
    found = tape.gradients([(y, exact(head, SINGLE))])
    pairs = zip(inputs, direction, strict=True)
    slope = sum(np.sum(found[x.origin].value * way) for x, way in pairs if x.origin in found)
    after, before = (function(*point + side * direction) for side in (1e-6, -1e-6))
    assert slope == pytest.approx(np.sum(head * (after - before)) / 2e-6, rel=1e-6)


def test_a_comparison_within_the_error_allows_either_branch():
    x = Traced([-1e-9, 1], 1e-6, SINGLE)
    assert np.where(x > 0, 5.0, 2.0).error.tolist() == [3, 0]
    assert np.floor(x + 0.5).error.tolist() == [0, 0]
    assert np.floor(x).error.tolist() == [1, 1]


def test_what_may_be_any_number_stays_so_when_clipped_and_a_plain_nan_does_not():
    x = Traced([np.nan, np.nan, 1], [np.inf, 0, 0], SINGLE)
    assert np.clip(x, 0, 6).error.tolist() == [np.inf, 0, 0]


def test_whole_numbers_are_exact_only_while_the_format_holds_their_sum():
    ones = exact(np.ones(300), precision_of("bfloat16"), may_be_whole=True)
    assert (3 * ones[:80]).sum().is_whole
    assert not ones.sum().is_whole
    assert not ones[:7].mean().is_whole


@pytest.mark.parametrize("escape", [np.asarray, np.linalg.inv, np.ma.masked_invalid, float])
def test_no_float_leaves_the_trace_unnoticed(escape):
    with pytest.raises((Untraceable, TypeError)):
        escape(taped([[1.0]]))


def test_all_and_any_are_undecided_only_if_a_doubtful_zero_decides_them():
    x = Traced([[1e-9, 1], [1e-9, 0]], [[1e-6, 0], [1e-6, 0]], SINGLE)
    assert np.all(x, 1).error.tolist() == [1, 0]
    assert np.any(x, 1).error.tolist() == [0, 1]
