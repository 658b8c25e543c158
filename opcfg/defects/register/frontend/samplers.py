"""Defects of the functions of `mx.np.random`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Crashes, Garbage, Raises
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.register.frontend.shared import in_numpy_mode, is_in_block
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import WriteInto
from opcfg.graph.terms import Term, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between

_SAMPLERS = "python/mxnet/ndarray/numpy/random.py"


def _mapped(change: Callable[[Array], Array]) -> Callable[..., Between]:
    """The right draws under a rising function."""
    return lambda right: Between(change(right().low), change(right().high))


def _with_size(node: Node, graph: Graph) -> Term:
    return same(node, size=graph.data[str(node.sources[0])].shape)


def _transposed_factor(right: Callable[..., Between], cov: Array) -> Between:
    factor = np.linalg.cholesky(cov)
    return right(cov=factor.T @ factor)


def _unweighted(right: Callable[..., Any], node: Node, a: int, size: int) -> Any:
    """Without replacement, the k-th smallest of `size` draws leaves room for the others."""
    if node.facts.front and "replace=False" in node.facts.front.source:
        return Between(np.arange(size), np.arange(size) + a - size)
    return right(p=np.ones(a))


DEFECTS = [
    Defect(
        "choice-ignores-p",
        "`mx.np.random.choice(n, p=...)` draws uniformly: `p` is read only if the population is an "
        "array.",
        severity=SERIOUS,
        source="src/api/operator/numpy/random/np_choice_op.cc: _npi.choice",
        operators="np.random.choice",
        builds=(V2,),
        when=lambda node, p: "a" in node.attrs,
        effect=(Computes(_unweighted), Crashes("SIGSEGV", when=is_in_block)),
        workaround="Draw from `mx.np.arange(n)`.",
        script=in_numpy_mode(
            "close(mnp.random.choice(3, 50, p=mnp.array([1, 0, 0])), np.zeros(50))"
        ),
    ),
    Defect(
        "choice-refuses-list",
        "`mx.np.random.choice` raises if `p` is a list, though it documents any array-like.",
        severity=EDGE,
        source=f"{_SAMPLERS}: choice",
        operators="np.random.choice",
        builds=(V1,),
        when=lambda p: isinstance(p, list),
        effect=Raises("must have NDArray type"),
        workaround="Pass `mx.np.array(p)`.",
        script=in_numpy_mode("""
            try:
                mnp.random.choice(2, p=[1, 0])
            except AssertionError as error:
                raise TypeError(error)
        """),
    ),
    Defect(
        "choice-out-gets-indices",
        "`mx.np.random.choice` from an array raises with `out=`, into which it first writes the "
        "indices.",
        severity=EDGE,
        source=f"{_SAMPLERS}: choice",
        operators="np.random.choice",
        builds=(V2,),
        when=lambda node: "a" in node.inputs,
        effect=Raises("output has invalid dtype", at=(WriteInto,)),
        workaround="Assign the result: `out[...] = ...`.",
        script=in_numpy_mode("mnp.random.choice(mnp.ones(2), 2, out=mnp.zeros(2))"),
    ),
    Defect(
        "multivariate-normal-transposed",
        "`multivariate_normal` multiplies by the transposed Cholesky factor L, so its draws have "
        "the covariance L'L and not `cov`. Only a diagonal `cov` comes out right.",
        severity=SERIOUS,
        source="python/mxnet/numpy_op_fallback.py: MultivariateNormal.forward",
        operators="np.random.multivariate_normal",
        effect=Computes(_transposed_factor),
        workaround="Draw `mean + normal(size=(n, d)) @ cholesky(cov).T`.",
        script=in_numpy_mode("""
            y = mnp.random.multivariate_normal(mnp.zeros(2), mnp.array([[1, 0.9], [0.9, 1]]), 9999)
            close(y.asnumpy().var(0), [1, 1], atol=0.2)
        """),
    ),
    Defect(
        "chisquare-quarter-scale",
        "`mx.np.random.chisquare` gives a quarter of the right values: its gamma has the scale 1/2 "
        "and not 2.",
        severity=SERIOUS,
        source=f"{_SAMPLERS}: chisquare",
        operators="np.random.chisquare",
        builds=(V1,),
        effect=Computes(_mapped(lambda draws: draws / 4)),
        workaround="Use `gamma(df / 2, 2)`.",
        script=in_numpy_mode("close(mnp.random.chisquare(4, 9999).asnumpy().mean(), 4, atol=0.5)"),
    ),
    Defect(
        "ratio-shares-one-draw",
        "With one parameter an array, the other a number and no `size`, `beta` and `f` draw the "
        "number's part once and use it for every element, so the draws are not independent.",
        severity=SERIOUS,
        source=f"{_SAMPLERS}: beta, f",
        operators="np.random.beta np.random.f",
        when=lambda node, size: size is None and len(node.inputs) == 1,
        effect=Garbage(),
        cure=Rewrite(_with_size),
        workaround="Give `size`.",
        script=in_numpy_mode("""
            means = [float(mnp.random.beta(mnp.ones(9999), 1).mean()) for _ in range(9)]
            close(means, np.full(9, 0.5), atol=0.03)
        """),
    ),
    Defect(
        "lognormal-out-gets-normal",
        "`lognormal(out=...)` leaves the normal draws in `out`, and not their exponentials.",
        severity=EDGE,
        source=f"{_SAMPLERS}: lognormal",
        operators="np.random.lognormal",
        effect=Computes(_mapped(np.log), at=(WriteInto,)),
        workaround="Use the result.",
        script=in_numpy_mode(
            "out = mnp.ones(99)\nmnp.random.lognormal(size=99, out=out)\nassert out.min() > 0"
        ),
    ),
    Defect(
        "rayleigh-symbol-default-scale",
        "In a hybridized block, `random.rayleigh` gives zeros by default: its `scale` there is 0, "
        "and not 1.",
        severity=SERIOUS,
        source="python/mxnet/symbol/numpy/random.py: rayleigh",
        operators="np.random.rayleigh",
        builds=(V1,),
        when=lambda moment, scale=None: is_in_block(moment) and scale is None,
        effect=Computes(given={"scale": 0}),
        workaround="Give `scale=1`.",
        script=in_numpy_mode(
            "assert hybridized(lambda F, x: x * F.np.random.rayleigh(size=9), mnp.ones(9)).any()"
        ),
    ),
    Defect(
        "uniform-array-high-raises",
        "`mx.np.random.uniform` raises if `low` is a number and `high` an array.",
        severity=EDGE,
        source="src/api/operator/random/np_uniform_op.cc: _npi.uniform",
        operators="np.random.uniform",
        builds=(V2,),
        when=lambda node: list(node.inputs) == ["high"],
        effect=Raises("expected NDArray but get"),
        workaround="Pass `low` as an array too.",
        script=in_numpy_mode("mnp.random.uniform(0, mnp.ones(2))"),
    ),
    Defect(
        "randint-ends-in-int32",
        "`mx.np.random.randint` raises for an end past 2**31, though it draws int64.",
        severity=EDGE,
        source="src/api/operator/random/np_randint_op.cc: _npi.randint",
        operators="np.random.randint",
        builds=(V2,),
        when=lambda high: high >= 2**31,
        effect=Raises(r"numeric_limits<int>::max"),
        workaround="Use `mx.nd.random.randint` with `dtype='int64'`.",
        script=in_numpy_mode("mnp.random.randint(0, 2**40)"),
    ),
]
