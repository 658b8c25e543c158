"""What the assessment of one action works from, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from opcfg.graph.program import Moment
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import Array
from opcfg.numerics.compare import Comparison
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.execute import Observation
from opcfg.trial.finding import Value
from opcfg.trial.quantized import Quantized


@dataclass(frozen=True, eq=False)
class Leeway:
    """How a defect lets one array differ from the right one.

    slack: more error in each element; infinite where any value will do.
    held, new: a gradient buffer ends as `held * HELD + new * gradient`.
    gradient: in place of the derivative.
    """

    slack: Array | float = 0.0
    held: Array | float | None = None
    new: Array | float = 1.0
    gradient: Array | None = None


def _none(value: Value, got: Array, expected: Array | None) -> Leeway:
    return Leeway()


@dataclass(frozen=True, eq=False)
class Scope:
    """`earlier` holds what the program's earlier actions gave.

    To see whether a defect explains a finding, the action is assessed again with the defect's
    own `answers` and `leeway`.
    """

    moment: Moment
    seen: Observation
    earlier: tuple[Observation, ...]
    answers: Answers
    leeway: Callable[[Value, Array, Array | None], Leeway] = _none

    @property
    def quantized(self) -> Quantized | None:
        return next((s.quantized for s in (self.seen, *self.earlier[::-1]) if s.quantized), None)

    @property
    def holds_structure(self) -> bool:
        """A rewritten program need not fuse or quantize as the original must."""
        return self.moment.program.meaning is None

    @property
    def kernels(self) -> tuple[str, ...]:
        """The kinds of kernel that may have run. A failure may come before oneDNN logs any."""
        if self.moment.program.environment.native:
            return ("native",)
        has_onednn = self.seen.failure or any(s.primitives for s in (*self.earlier, self.seen))
        # A reorder may only feed a native kernel. The log does not tell which node ran what.
        has_native = len(self.moment.graph.nodes) > 1 or (
            all(primitive.kind == "reorder" for primitive in self.seen.primitives)
        )
        return ("onednn",) * bool(has_onednn) + ("native",) * has_native


@dataclass
class Assessment:
    """`observed` holds what is worth reporting but has no verdict.

    uncompared: the gradients that have no derivative, or whose probes met a jump.
    """

    comparisons: list[tuple[Value, Comparison]] = field(default_factory=list)
    observed: dict[str, Any] = field(default_factory=dict)
    uncompared: set[Value] = field(default_factory=set)

    def note(self, value: Value, comparison: Comparison) -> bool:
        """Records a comparison, and says whether it held."""
        self.comparisons.append((value, comparison))
        return not comparison.symptom

    def require(self, value: Value, condition: object, symptom: Symptom, message: str) -> bool:
        return self.note(value, Comparison() if condition else Comparison(symptom, message))

    @property
    def wrong(self) -> set[Value]:
        return {value for value, comparison in self.comparisons if comparison.symptom}
