"""What a defect does to a result. A finding is `known` only if it is just what an effect says.

Every function here takes what it needs by name, as `Scene` describes.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from opcfg.graph.program import (
    Action,
    Backward,
    BackwardTwice,
    Call,
    Infer,
    Quantize,
    Redraw,
    RunOther,
    TapConversions,
    WriteInto,
)
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.accuracy import Accuracy
from opcfg.trial.finding import Failure

Formula = Callable[..., Any]
Actions = tuple[type[Action], ...]

FORWARD: Actions = (Call, WriteInto, Quantize, TapConversions, Redraw, RunOther)
"""The actions that run an operator's forward kernel. Calibration does."""
BACKWARD: Actions = (Backward,)
SECOND_ORDER: Actions = (BackwardTwice,)
INFERENCE: Actions = (Infer, *FORWARD)
"""The actions that infer shapes and dtypes."""
ANYWHERE: Actions = (Action,)


@dataclass(frozen=True)
class Effect:
    """`at` and `when` narrow the defect's pattern, for one of its several effects."""

    _: KW_ONLY
    at: Actions = ANYWHERE
    when: Formula | None = None

    def ends_in(self, failure: Failure) -> bool:
        return False


@dataclass(frozen=True)
class Computes(Effect):
    """The node computes this wrong formula, within the usual bound. All else is right.

    output: in place of the reference. Gradients may be those of either.
    given: it acts as if it had these attributes or input values; a dict, or a formula for one.
    dtype: of its outputs; a name, or a formula like an entry's `returns`.
    accuracy: of the wrong formula, if that is not the entry's class.
    updates: by input, the values that it leaves there.
    objective: the terms whose sum backward differentiates.
    """

    output: Formula | None = None
    _: KW_ONLY
    given: Mapping[str, Any] | Formula | None = None
    dtype: str | Formula | None = None
    accuracy: Accuracy | None = None
    updates: Mapping[str, Formula] = field(default_factory=dict)
    objective: Formula | None = None


@dataclass(frozen=True)
class Rewires(Effect):
    """The results are those of the graph that `formula` gives: the same nodes, joined otherwise."""

    formula: Formula


@dataclass(frozen=True)
class GradientEffect(Effect):
    """`of` names the inputs whose gradients it touches, separated by spaces. The default is all.

    In the second order, "head" names the first head gradient, which the default leaves out.
    Formulas may take `argument`, the input's name, and `member`, its place in a variadic one.
    """

    _: KW_ONLY
    at: Actions = BACKWARD
    of: str = ""


@dataclass(frozen=True)
class ComputesGradient(GradientEffect):
    """The gradient is this wrong formula of `head` and the inputs, within the usual bound."""

    formula: Formula


@dataclass(frozen=True)
class Buffer(GradientEffect):
    """The buffer ends as `held` times what it held plus `new` times the gradient.

    Each is a number, or a formula for a number or an array. Without `held`, the request decides.
    """

    _: KW_ONLY
    held: float | Formula | None = None
    new: float | Formula = 1.0


@dataclass(frozen=True)
class GradientWithin(GradientEffect):
    """The gradient is off by at most `error` more than usual: a number, or a formula."""

    error: float | Formula


@dataclass(frozen=True)
class GradientOnlyAt(GradientEffect):
    """Only the elements of a gradient that `where` marks are wrong. It may take `got`."""

    where: Formula


@dataclass(frozen=True)
class Within(Effect):
    """An output is off by at most `error` more than usual: a number, or a formula.

    The formula may take `expected`, the right values of that output, and its `port`.
    """

    error: float | Formula


@dataclass(frozen=True)
class OnlyAt(Effect):
    """Only the elements that `where` marks are wrong. It may take `got`, `expected` and `port`."""

    where: Formula


@dataclass(frozen=True)
class Raises(Effect):
    """`message` is a regular expression to find in MXNet's error."""

    message: str
    _: KW_ONLY
    at: Actions = FORWARD

    def ends_in(self, failure: Failure) -> bool:
        return failure.symptom is Symptom.EXCEPTION and bool(re.search(self.message, failure.error))


@dataclass(frozen=True)
class Crashes(Effect):
    """The process is killed by one of these signals, which are separated by spaces."""

    signals: str
    _: KW_ONLY
    at: Actions = FORWARD

    def ends_in(self, failure: Failure) -> bool:
        # A wild address gives SIGBUS in place of SIGSEGV if it is not canonical.
        signal = "SIGSEGV" if failure.error == "SIGBUS" else failure.error
        return failure.symptom is Symptom.CRASH and signal in self.signals.split()


@dataclass(frozen=True)
class Hangs(Effect):
    _: KW_ONLY
    at: Actions = FORWARD

    def ends_in(self, failure: Failure) -> bool:
        return failure.symptom is Symptom.HANG


@dataclass(frozen=True)
class Shows(Effect):
    """A symptom that is all there is to say, such as illegal input that is accepted.

    output: narrows it to the outputs of which this is true.
    """

    symptom: Symptom
    output: Callable[[Array], object] | None = None


@dataclass(frozen=True)
class Garbage(Effect):
    """No formula tells the wrong values, so the action must pass once the defect is cured.

    It covers what depends on the node, and no exception or crash.
    """

    _: KW_ONLY
    at: Actions = FORWARD


@dataclass(frozen=True)
class Corrupts(Garbage):
    """It reads or writes outside its arrays, so this or a later action may also fail outright.

    A case that matches gets a process of its own.
    """

    def ends_in(self, failure: Failure) -> bool:
        is_own_crash = failure.symptom is Symptom.CRASH and failure.error != "SIGKILL"
        is_error = failure.error.startswith("MXNetError")
        return is_own_crash or is_error or failure.symptom is Symptom.HANG
