"""The derivatives of a gradient, as `autograd.grad(create_graph=True)` offers them.

With g = J(x)' h the gradient under the head gradients h, they are those of sum(w * g). That by h is
J w, and that by x is H w, since the Hessian H of sum(h * y) is symmetric. So both are differences
along the one direction w: of the outputs, and of their taped gradients.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from opcfg.numerics import probing
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import Array, typical, widen
from opcfg.numerics.derivatives import Derivative
from opcfg.numerics.reference import evaluate
from opcfg.numerics.tracing.array import Traced
from opcfg.numerics.tracing.precision import Precision, precision_of

_POWER = 3
"""A second derivative has a factor of the first at most cubed, as arcsin's has (1 - x^2)^(-1/2)."""


def head_name(port: int) -> str:
    """Among the gradients. No variable has a space in its name."""
    return f"head {port}"


def second_derivatives(
    answers: Answers, heads: Sequence[Array], weights: Mapping[str, Array], training: bool
) -> dict[str, Derivative]:
    """By variable, and by `head_name`. The error is infinite where there is none to compare."""
    graph, precision = answers.graph, precision_of(heads[0].dtype.name)
    point = {name: widen(values) for name, values in graph.data.items()}
    step = probing.STEP * min(typical(point[name]) or 1.0 for name in weights)
    before, after = (
        point | {name: point[name] + side * widen(w) for name, w in weights.items()}
        for side in (-step, step)
    )
    terms = max(size for values in (*heads, *weights.values()) for size in (1, *values.shape))
    found = {}
    with np.errstate(all="ignore"):
        first = answers.derivatives(heads, training)
        sides = [Answers(graph.with_data(x)).derivatives(heads, training) for x in (before, after)]
        for name in weights:
            left, centre, right = (d.taped(name) for d in (sides[0], first, sides[1]))
            inherited = _POWER * centre.error / np.maximum(centre.magnitude, centre.error + 1e-300)
            values = left.value, centre.value, right.value
            found[name] = _difference(values, step, precision, terms, inherited)
        outputs = zip(*(evaluate(graph, x, training) for x in (before, point, after)), strict=True)
        for port, (_, ys) in enumerate(zip(heads, outputs, strict=False)):
            # With an objective of its own, the gradient is not J' h.
            known = [(np.nan if graph.nodes[-1].facts.objective else 1.0) * y for y in ys]
            found[head_name(port)] = _difference(known, step, precision, terms, 0.0)
    return found


def _difference(
    values: Sequence[Array], step: float, precision: Precision, terms: int, inherited: Array | float
) -> Derivative:
    """The differences to the left and to the right bracket a slope, and each choice at a kink.

    The backward formula counts as an unknown algorithm, in which terms of the typical size may
    cancel. `inherited` is the relative error that it takes over from the first derivative.
    """
    before, centre, after = (np.asarray(each, np.float64) for each in values)
    left, right = (centre - before) / step, (after - centre) / step
    slope = (left + right) / 2
    noise = probing.relative_error(precision_of("float64"), terms) / step
    error = (
        np.abs(left - right) / 2
        + noise * (np.abs(centre) + typical(centre))
        + probing.relative_error(precision, terms) * (np.abs(slope) + typical(slope))
        + inherited * np.abs(slope)
    )
    is_defined = np.isfinite(slope + error)
    gradient = Traced(
        np.where(is_defined, slope, 0), np.where(is_defined, error, np.inf), precision
    )
    return Derivative(gradient, {})
