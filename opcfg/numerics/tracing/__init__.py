"""Runs plain NumPy code on an array that carries a running error bound and a tape.

Each primitive has one rule, for its error and for its derivative. Higham, *Accuracy and Stability
of Numerical Algorithms*, section 3.3, describes running error analysis.
"""

from opcfg.numerics.tracing import (  # noqa: F401 (each adds its rules)
    arithmetic,
    choices,
    composite,
    functions,
    moves,
    sums,
)
