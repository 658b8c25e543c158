"""Compares a graph's outputs, with whatever leeway a defect gives them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcfg.numerics.arrays import Array
from opcfg.numerics.compare import Comparison, compare
from opcfg.numerics.expected import Expected
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import ACTION, Part, Value
from opcfg.trial.scope import Assessment, Scope


def require_count(count: int, expected: Sequence[Expected], found: Assessment) -> bool:
    message = f"expected {len(expected)} outputs, got {count}"
    return count == len(expected) or found.require(ACTION, False, Symptom.COUNT, message)


def with_leeway(scope: Scope, port: int, got: Array, expected: Expected) -> Expected:
    if got.shape != expected.values.shape:
        return expected
    slack = scope.leeway(Value(Part.OUTPUT, port), got, expected.values).slack
    return replace(expected, allowed=expected.allowed + slack)


def compare_outputs(
    scope: Scope, got: Sequence[Array], expected: Sequence[Expected], found: Assessment
) -> Iterator[tuple[Value, Comparison]]:
    """One comparison for each output, or none if their count is wrong, which `found` is told."""
    if require_count(len(got), expected, found):
        for port, (array, right) in enumerate(zip(got, expected, strict=True)):
            name = f"output {port}" if len(got) > 1 else "output"
            yield (
                Value(Part.OUTPUT, port),
                compare(array, with_leeway(scope, port, array, right), name),
            )
