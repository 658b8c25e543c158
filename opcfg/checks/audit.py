"""Asks whether the checks can fail: spoils real results, and sees whether they notice."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.checks.perform import perform
from opcfg.checks.result import Status
from opcfg.checks.trial import Subject
from opcfg.numerics.arrays import Array, epsilon, float_info, is_float, narrow, typical, widen
from opcfg.numerics.formats import FloatFormat
from opcfg.numerics.reference import expect
from opcfg.numerics.terms import Terms
from opcfg.spec import dtypes
from opcfg.spec.op import ANYTHING


@dataclass(frozen=True)
class Injection:
    id: str
    check: str
    fault: str
    caught: bool


@dataclass(frozen=True)
class _Fault:
    """`spoil` gets the first `target` that the check reads. It gives None if it changes nothing."""

    target: str
    checks: tuple[str, ...]
    spoil: Callable[[Any, Subject], Any]


def _on_values(change: Callable[[Array, str], Array]) -> Callable[[Array, Subject], Array | None]:
    def spoil(array: Array, subject: Subject) -> Array | None:
        if not array.size:
            return None
        with np.errstate(all="ignore"):
            before, after = (
                widen(array),
                narrow(change(widen(array), _precision(array, subject)), array.dtype.name),
            )
        return None if np.array_equal(before, widen(after), equal_nan=True) else after

    return spoil


def _precision(array: Array, subject: Subject) -> str:
    """The array's dtype, or the case's if that is coarser: a wider result is no more precise."""
    own, given = array.dtype.name, subject.case.dtype
    is_rounded = is_float(own) and is_float(given) and not subject.case.nodes[0].facts.mixed
    return max(own, given, key=epsilon) if is_rounded else own


def _where_defined(
    change: Callable[[Array, str], Array],
) -> Callable[[Array, Subject], Array | None]:
    """Changes the output's elements that have a right answer, since the others cannot be wrong."""

    def spoil(array: Array, subject: Subject) -> Array | None:
        defined = np.broadcast_to(np.isfinite(subject.expected()[0].allowed), array.shape)
        if defined.all() or not defined.any():
            return _on_values(change)(array, subject)
        changed, spoiled = _on_values(change)(array[defined], subject), array.copy()
        if changed is None:
            return None
        spoiled[defined] = changed
        return spoiled

    return spoil


def _scaled(values: Array, dtype: str) -> Array:
    return values * (1 + 8 * Terms().relative_error(dtype)) if is_float(dtype) else values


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


def _left_unfused(fused: Any, subject: Subject) -> Any:
    assert subject.case.subgraph
    unfused = symbols.build_symbol(subject.graph)
    is_same = subgraphs.operator_nodes(unfused) == subgraphs.operator_nodes(fused)
    return None if is_same or subject.case.subgraph.into == ANYTHING else unfused


def _post_op_dropped(fused: Any, subject: Subject) -> Any:
    graph, subgraph = subject.graph, subject.case.subgraph
    if not subgraph or graph.outputs or len(graph.steps) < 2:
        return None
    shorter = replace(graph, steps=graph.steps[:-1])
    before, after = (narrow(expect(g)[0].values, subject.case.dtype) for g in (shorter, graph))
    if np.array_equal(widen(before), widen(after), equal_nan=True):
        return None
    return subgraphs.fuse(symbols.build_symbol(shorter), subgraph, graph.data)


def _operand_dropped(batch: Any, subject: Subject) -> Any:
    *_, last = batch
    return {**batch, last: 0 * batch[last]} if batch[last].any() else None


def _uncalibrated(quantized: Any, subject: Subject) -> Any:
    """As when a key of the table is wrong: the first tensor's range never reaches its node."""
    if not quantized.ranges:
        return None
    _, *others = quantized.ranges.items()
    symbol, params = quantized.quantizer.finish(dict(others))
    return replace(quantized, symbol=symbol, params=params)


_OUTPUT_CHECKS = ("forward", "precision", "fusion")
FAULTS = {
    "zeroed": _Fault("output", _OUTPUT_CHECKS, _on_values(lambda v, _: np.zeros_like(v))),
    "scaled": _Fault("output", _OUTPUT_CHECKS, _on_values(_scaled)),
    "shifted": _Fault("output", _OUTPUT_CHECKS, _on_values(lambda v, _: np.roll(v, 1))),
    "transposed": _Fault("output", _OUTPUT_CHECKS, _on_values(lambda v, _: v.T.reshape(v.shape))),
    "last element": _Fault("output", _OUTPUT_CHECKS, _where_defined(_last_wrong)),
    "mantissa cut": _Fault("output", _OUTPUT_CHECKS, _on_values(_mantissa_cut)),
    "NaN": _Fault("output", _OUTPUT_CHECKS, _where_defined(_with_nan)),
    "distribution": _Fault("output", _OUTPUT_CHECKS, _on_values(_wider)),
    "gradient scaled": _Fault("gradient", ("gradient",), _on_values(_steeper)),
    "gradient element": _Fault("gradient", ("gradient",), _on_values(_last_wrong)),
    "mutated input": _Fault("input", ("schema", "fusion"), _on_values(_last_wrong)),
    "dropped post-op": _Fault("graph", ("fusion",), _post_op_dropped),
    "int8 scale": _Fault("output", ("int8",), _on_values(lambda v, _: v * 1.05)),
    "dropped operand": _Fault("batch", ("int8",), _operand_dropped),
    "uncalibrated node": _Fault("quantized", ("int8",), _uncalibrated),
    "left unfused": _Fault("graph", ("fusion",), _left_unfused),
}
_OF_EXACT_RESULTS = ("scaled", "shifted", "transposed", "last element", "mantissa cut")
"""After these, a sampler's draws are still a right result."""
AUDITED = {check for fault in FAULTS.values() for check in fault.checks}


def inject_faults(subject: Subject, check: str) -> list[Injection] | None:
    """One injection for each fault that changes something. None if the check fails unspoiled."""
    status = perform(subject, check).status
    if status is not Status.PASSED:
        return [] if status is Status.UNSUPPORTED else None
    other = _OF_EXACT_RESULTS if subject.case.is_random else ("distribution",)
    names = [name for name in FAULTS if check in FAULTS[name].checks and name not in other]
    tried = (_inject(subject, check, name) for name in names)
    return [injection for injection in tried if injection]


def _inject(subject: Subject, check: str, name: str) -> Injection | None:
    fault = FAULTS[name]
    spoiled: list[Any] = []

    def tamper(target: str, value: Any) -> Any:
        # int8 tries again where the CPU saturates, and a real fault would still be there.
        if target != fault.target or (spoiled and check != "int8"):
            return value
        spoiled.append(fault.spoil(value, subject))
        return value if spoiled[-1] is None else spoiled[-1]

    caught = perform(subject, check, tamper).status is Status.FAILED
    is_injected = spoiled and spoiled[0] is not None
    return Injection(subject.case.id, check, name, caught) if is_injected else None
