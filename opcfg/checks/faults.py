"""The faults that the audit plants. Each gives None where it would change nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opcfg.graph.program import Call, Fuse, Program, Quantize, RunOther, WriteInto
from opcfg.numerics.arrays import Array, epsilon, float_info, is_float, narrow, typical, widen
from opcfg.numerics.expected import expect
from opcfg.numerics.formats import FloatFormat
from opcfg.numerics.symptoms import Symptom
from opcfg.spec import dtypes
from opcfg.spec.accuracy import ACCUMULATING
from opcfg.spec.args import Link
from opcfg.spec.op import ANYTHING
from opcfg.trial.execute import Observation
from opcfg.trial.finding import Failure, raised
from opcfg.trial.gradients import derivative_of
from opcfg.trial.scope import Scope

Change = Callable[[Array, str], Array]
"""Takes widened values, and the dtype whose precision they have."""
_SCALED_ULPS = {"float64": 128, "float32": 64, "float16": 32, "bfloat16": 32}


@dataclass(frozen=True)
class Spoiling:
    """A fault in what an action gave. With no `checks` it is for all.

    at: of the actions that it can spoil, the "first", "any" one by a hash, or "all".
    """

    spoil: Callable[[Scope], Observation | None]
    checks: tuple[str, ...] = ()
    at: str = "first"


@dataclass(frozen=True)
class Swapping:
    """A fault in what is executed. `swap` gets the program, and what that gave unspoiled."""

    swap: Callable[[Program, Sequence[Observation]], Program | None]
    checks: tuple[str, ...]


def _changed(
    array: Array, change: Change, scope: Scope, among: Array | bool = True
) -> Array | None:
    if not (array.size and np.any(among)):
        return None
    with np.errstate(all="ignore"):
        chosen = ... if np.all(among) else among
        after = array.copy()
        after[chosen] = narrow(
            change(widen(array[chosen]), _precision(array, scope)), array.dtype.name
        )
    return None if np.array_equal(widen(array), widen(after), equal_nan=True) else after


def _precision(array: Array, scope: Scope) -> str:
    """The array's dtype, or the input's if that is coarser: a wider result is no more precise."""
    graph, own = scope.answers.graph, array.dtype.name
    operands = (v.dtype.name for n, v in graph.data.items() if graph.tensors[n].role != "index")
    given = next(operands, own)
    is_rounded = is_float(own) and is_float(given) and not graph.nodes[0].facts.mixed
    return max(own, given, key=epsilon) if is_rounded else own


def _defined(scope: Scope, port: int, array: Array) -> Array | bool:
    """The elements that have a right answer, since the others cannot be wrong."""
    expected = scope.answers.outputs(scope.moment.call.training)
    if port >= len(expected) or expected[port].values.shape != array.shape:
        return True
    return np.broadcast_to(np.isfinite(expected[port].allowed), array.shape)


def _of_output(change: Change, where_defined: bool = True) -> Callable[[Scope], Observation | None]:
    def spoil(scope: Scope) -> Observation | None:
        if not scope.seen.outputs:
            return None
        first, *others = scope.seen.outputs
        changed = _changed(
            first, change, scope, _defined(scope, 0, first) if where_defined else True
        )
        return None if changed is None else replace(scope.seen, outputs=[changed, *others])

    return spoil


def _of_input(change: Change) -> Callable[[Scope], Observation | None]:
    def spoil(scope: Scope) -> Observation | None:
        name = next(iter(scope.seen.inputs), "")
        changed = _changed(scope.seen.inputs[name], change, scope) if name else None
        if changed is None:
            return None
        return replace(scope.seen, inputs={**scope.seen.inputs, name: changed})

    return spoil


def _changed_gradient(scope: Scope, name: str, change: Change) -> Array | None:
    """Where it has a derivative, since nothing else can be wrong."""
    got, error = scope.seen.gradients[name], derivative_of(scope, name).gradient.error
    return _changed(got, change, scope, np.isfinite(error) if error.shape == got.shape else True)


def _of_gradient(change: Change) -> Callable[[Scope], Observation | None]:
    def spoil(scope: Scope) -> Observation | None:
        name = next(iter(scope.seen.gradients), "")
        changed = _changed_gradient(scope, name, change) if name else None
        if changed is None:
            return None
        return replace(scope.seen, gradients={**scope.seen.gradients, name: changed})

    return spoil


def _in_training(scope: Scope) -> Observation | None:
    return _of_output(_slightly_larger)(scope) if scope.moment.call.training else None


def _slightly_larger(values: Array, dtype: str) -> Array:
    return (
        _scaled(values, dtype) if dtype in dtypes.HALVES or not is_float(dtype) else values * 1.001
    )


def _small_zeroed(values: Array, dtype: str) -> Array:
    """The smallest element that is at least this share of the largest."""
    if is_float(dtype):
        sizes = np.where(np.isfinite(values), np.abs(values), 0).ravel()
        least = sizes.max() * (0.25 if dtype in dtypes.HALVES else 0.001)
        values.flat[np.where(sizes >= least, sizes, np.inf).argmin()] = 0
    return values


def _scaled(values: Array, dtype: str) -> Array:
    return values * (1 + _SCALED_ULPS[dtype] * epsilon(dtype)) if is_float(dtype) else values


def _last_wrong(values: Array, dtype: str) -> Array:
    last = values.flat[-1]
    if is_float(dtype):
        values.flat[-1] = last + abs(last) + (typical(values) or 1) if np.isfinite(last) else 1
    else:
        values.flat[-1] = last ^ True
    return values


def _mantissa_cut(values: Array, dtype: str) -> Array:
    """To a third of its bits, as from float32 to bfloat16."""
    return (
        FloatFormat(float_info(dtype).nmant // 3, 11).truncate(values)
        if is_float(dtype)
        else values
    )


def _with_nan(values: Array, dtype: str) -> Array:
    if is_float(dtype):
        values.flat[values.size // 2] = np.nan
    return values


def _wider(values: Array, dtype: str) -> Array:
    return values * 1.5 + 1


def _steeper(values: Array, dtype: str) -> Array:
    return values * (2 if dtype in dtypes.HALVES else 1.01)


def _unrelated(values: Array, dtype: str) -> Array:
    return ~values if dtype == "bool" else 41 - 3 * values


def _garbage(scope: Scope) -> Observation | None:
    """In every output or gradient of the action."""
    seen = scope.seen
    if scope.moment.program.illegal or _has_no_verdict(scope):
        return None
    outputs = [
        _changed(y, _unrelated, scope, _defined(scope, n, y))
        for n, y in enumerate(seen.outputs or ())
    ]
    gradients = {name: _changed_gradient(scope, name, _unrelated) for name in seen.gradients}
    if all(array is None for array in (*outputs, *gradients.values())):
        return None
    return replace(
        seen,
        outputs=seen.outputs
        and [old if new is None else new for old, new in zip(seen.outputs, outputs, strict=True)],
        gradients={n: seen.gradients[n] if new is None else new for n, new in gradients.items()},
    )


def _has_no_verdict(scope: Scope) -> bool:
    action = scope.moment.action
    return isinstance(action, RunOther) or (isinstance(action, WriteInto) and bool(action.shared))


def _crash(scope: Scope) -> Observation | None:
    failure = scope.seen.failure
    if failure and failure.error == "SIGSEGV":
        return None
    return Observation(Failure(Symptom.CRASH, "killed by SIGSEGV", "SIGSEGV"))


def _exception(scope: Scope) -> Observation | None:
    """Illegal input should raise, so there the fault is that legal input raises the same."""
    program = scope.moment.program
    is_moot = len(program.actions) < 2 if program.illegal else _has_no_verdict(scope)
    return None if is_moot else Observation(raised("MXNetError: Check failed: planted"))


def _left_unfused(program: Program, seen: Sequence[Observation]) -> Program | None:
    fuse, *others = program.actions
    if not (
        isinstance(fuse, Fuse)
        and fuse.subgraph
        and fuse.subgraph.into != ANYTHING
        and seen[0].fused
    ):
        return None
    before, after = ([node.operator for node in g.nodes] for g in (program.graph, seen[0].fused))
    return (
        None if sorted(before) == sorted(after) else replace(program, actions=(Fuse(None), *others))
    )


def _post_op_dropped(program: Program, seen: Sequence[Observation]) -> Program | None:
    graph = program.meaning or program.graph
    has_result = any(observation.outputs for observation in seen)
    if not (seen[0].fused and has_result) or graph.outputs or len(graph.nodes) < 2:
        return None
    before, after = (
        narrow(right.values, right.dtype)
        for g in (replace(graph, nodes=graph.nodes[:-1]), graph)
        for right in expect(g)[:1]
    )
    if np.array_equal(widen(before), widen(after), equal_nan=True):
        return None
    last = graph.nodes[-2].name  # A cure may have written it out as other nodes.
    has_last = last in program.graph.by_name
    return replace(program, graph=program.graph.cut([Link(last)])) if has_last else None


def _tail_dropped(program: Program, seen: Sequence[Observation]) -> Program | None:
    """As when a loop forgets its remainder: a sum lacks the last 3% of its first input."""
    graph = program.meaning or program.graph
    name = next((name for name, tensor in graph.tensors.items() if tensor.role == "data"), "")
    is_sum = any(node.facts.accuracy_for(node.attrs) == ACCUMULATING for node in graph.nodes)
    if not (is_sum and name and seen[-1].outputs):
        return None
    shorter = graph.data[name].copy()
    shorter.flat[shorter.size * 97 // 100 :] = 0
    before, after = (expect(g)[0] for g in (graph, graph.with_data({name: shorter})))
    defined = np.broadcast_to(np.isfinite(before.allowed), before.values.shape)
    old, new = (widen(narrow(y.values, y.dtype))[defined] for y in (before, after))
    if np.array_equal(old, new, equal_nan=True):
        return None
    return replace(program, graph=program.graph.with_data({name: shorter}))


def _operand_dropped(program: Program, seen: Sequence[Observation]) -> Program | None:
    def dropped(call: Call) -> Call:
        assert call.data
        *_, last = call.data
        return replace(call, data={**call.data, last: 0 * call.data[last]})

    if not any(observation.outputs for observation in seen):
        return None
    actions = (
        dropped(action) if isinstance(action, Call) else action for action in program.actions
    )
    return replace(program, actions=tuple(actions))


def _uncalibrated(program: Program, seen: Sequence[Observation]) -> Program | None:
    """As when a key of the table is wrong: the first tensor's range never reaches its node."""
    quantize, *others = program.actions
    if not (isinstance(quantize, Quantize) and seen[0].quantized and seen[0].quantized.ranges):
        return None
    _, *kept = seen[0].quantized.ranges.items()
    return replace(program, actions=(replace(quantize, ranges=dict(kept)), *others))


_OUTPUT_CHECKS = ("forward", "precision", "fusion")
FAULTS: dict[str, Spoiling | Swapping] = {
    "garbage": Spoiling(_garbage, at="any"),
    "crash": Spoiling(_crash, at="any"),
    "exception": Spoiling(_exception, at="any"),
    "zeroed": Spoiling(_of_output(lambda v, _: np.zeros_like(v)), _OUTPUT_CHECKS),
    "scaled": Spoiling(_of_output(_scaled), _OUTPUT_CHECKS, at="all"),
    "shifted": Spoiling(_of_output(lambda v, _: np.roll(v, 1)), _OUTPUT_CHECKS),
    "transposed": Spoiling(
        _of_output(lambda v, _: v.T.reshape(v.shape), where_defined=False), _OUTPUT_CHECKS
    ),
    "last element": Spoiling(_of_output(_last_wrong), _OUTPUT_CHECKS),
    "mantissa cut": Spoiling(_of_output(_mantissa_cut), _OUTPUT_CHECKS, at="all"),
    "small element": Spoiling(_of_output(_small_zeroed), _OUTPUT_CHECKS, at="all"),
    "dropped tail": Swapping(_tail_dropped, ("forward", "precision")),
    "training only": Spoiling(_in_training, ("forward", "precision")),
    "NaN": Spoiling(_of_output(_with_nan), _OUTPUT_CHECKS),
    "distribution": Spoiling(_of_output(_wider), _OUTPUT_CHECKS),
    "gradient scaled": Spoiling(_of_gradient(_steeper), ("gradient",), at="all"),
    "gradient element": Spoiling(_of_gradient(_last_wrong), ("gradient",)),
    "small gradient element": Spoiling(_of_gradient(_small_zeroed), ("gradient",), at="all"),
    "mutated input": Spoiling(_of_input(_last_wrong), ("schema", "fusion")),
    "dropped post-op": Swapping(_post_op_dropped, ("fusion",)),
    "int8 scale": Spoiling(_of_output(lambda v, _: v * 1.05), ("int8",), at="all"),
    "dropped operand": Swapping(_operand_dropped, ("int8",)),
    "uncalibrated node": Swapping(_uncalibrated, ("int8",)),
    "left unfused": Swapping(_left_unfused, ("fusion",)),
}
_OF_EXACT_RESULTS = (
    *("scaled", "shifted", "transposed", "last element", "mantissa cut"),
    *("small element", "training only"),
)
"""After these, a sampler's draws are still a right result."""


def applies(fault: str, check: str, is_random: bool) -> bool:
    checks = FAULTS[fault].checks
    is_moot = fault in _OF_EXACT_RESULTS if is_random else fault == "distribution"
    return (not checks or check in checks) and not is_moot
