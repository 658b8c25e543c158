"""Every check, and the cases that it is for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opcfg.checks import errors, forward, fusion, gradient, inference, int8, schema, state
from opcfg.checks.trial import Trial
from opcfg.spec import dtypes
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError, did_you_mean
from opcfg.spec.op import ANYTHING


@dataclass(frozen=True)
class Check:
    """`applies` says where the check means something.

    `by_default` leaves out the cases in which another check does the same work, or that only
    repeat this one's; asking for the check by name brings those back.
    """

    run: Callable[[Trial], None]
    applies: Callable[[Case], bool]
    by_default: Callable[[Case], bool] = lambda case: True
    kind: str = "float"


def _is_half(case: Case) -> bool:
    return case.dtype in dtypes.HALVES


def _is_neighbour(case: Case) -> bool:
    return case.subgraph is not None and case.subgraph.into == ANYTHING


def _is_plain(case: Case) -> bool:
    return not (case.values or case.subgraph or case.memory)


def _has_inference(case: Case) -> bool:
    return _is_plain(case) and not case.nodes[0].facts.in_place


CHECKS = {
    "forward": Check(
        forward.check_forward,
        lambda case: True,
        lambda case: not _is_half(case) and not _is_neighbour(case),
    ),
    "precision": Check(forward.check_precision, _is_half, lambda case: not case.subgraph),
    "gradient": Check(gradient.check_gradient, gradient.applies),
    "inference": Check(inference.check_inference, _has_inference, lambda case: not case.native),
    "schema": Check(schema.check_schema, _is_plain),
    "state": Check(
        state.check_state,
        lambda case: not case.values and not _is_neighbour(case),
        lambda case: bool(case.relatives),
    ),
    "errors": Check(errors.check_errors, lambda case: True, kind="illegal"),
    "fusion": Check(fusion.check_fusion, lambda case: case.subgraph is not None),
    "int8": Check(int8.check_int8, lambda case: True, kind="int8"),
}


def require_known(names: Sequence[str]) -> None:
    for name in names:
        if name not in CHECKS:
            hint = did_you_mean(name, CHECKS) or f"; the checks are {', '.join(CHECKS)}"
            raise OpcfgError(f"unknown check {name!r}{hint}")


def checks_for(case: Case, names: Sequence[str] = ()) -> list[str]:
    """Those of `names` that apply to the case; without names, the ones that it gets by default."""
    kind = "illegal" if case.illegal else "int8" if case.int8 else "float"
    return [
        name
        for name, check in CHECKS.items()
        if check.kind == kind
        and check.applies(case)
        and (name in names if names else check.by_default(case))
    ]
