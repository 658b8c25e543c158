"""Every check, and the cases that it is for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from opcfg.checks import (
    errors,
    forward,
    frontend,
    fusion,
    gradient,
    inference,
    int8,
    schema,
    state,
    threads,
    ways,
)
from opcfg.checks.subject import Subject
from opcfg.graph.program import Environment, Program
from opcfg.spec import dtypes
from opcfg.spec.case import SINGLE, Case
from opcfg.spec.errors import OpcfgError, did_you_mean
from opcfg.spec.op import ANYTHING


@dataclass(frozen=True)
class Check:
    """`applies` says where the check means something.

    `by_default` leaves out the cases in which another check does the same work, or that only
    repeat this one's; asking for the check by name brings those back.
    `conclude` follows programs without a finding. It gives more to report, or raises `Unsupported`.
    """

    programs: Callable[[Subject], Iterable[Program]]
    applies: Callable[[Case], bool]
    by_default: Callable[[Case], bool] = lambda case: True
    kind: str = "float"
    conclude: Callable[[Subject], dict[str, Any]] = lambda subject: {}
    environment: Callable[[Case], Environment] = lambda case: Environment(case.native)


def _is_half(case: Case) -> bool:
    return case.dtype in dtypes.HALVES


def _is_neighbour(case: Case) -> bool:
    return case.subgraph is not None and case.subgraph.into == ANYTHING


def _is_plain(case: Case) -> bool:
    return not (case.values or case.subgraph or case.memory)


def _is_sparse(case: Case) -> bool:
    return any(tensor.storage for tensor in case.tensors())


def _has_inference(case: Case) -> bool:
    return _is_plain(case) and not case.nodes[0].facts.in_place


CHECKS = {
    "forward": Check(
        forward.programs,
        lambda case: True,
        lambda case: not _is_half(case) and not _is_neighbour(case),
        conclude=forward.conclude,
    ),
    "precision": Check(
        forward.programs,
        _is_half,
        lambda case: not case.subgraph,
        conclude=forward.conclude_precision,
    ),
    "gradient": Check(gradient.programs, gradient.is_asked_for),
    "inference": Check(inference.programs, _has_inference, lambda case: not case.native),
    "schema": Check(schema.programs, lambda case: not (case.values or case.subgraph)),
    "state": Check(
        state.programs,
        lambda case: not case.values and not _is_neighbour(case),
        lambda case: bool(case.relatives) or _is_sparse(case),
    ),
    "ways": Check(
        ways.programs,
        lambda case: _has_inference(case) and not case.is_random,
        lambda case: bool(case.relatives) and case.nodes[0].name != SINGLE and not case.native,
    ),
    "threads": Check(
        threads.split_programs,
        lambda case: not (case.values or case.memory or _is_neighbour(case)),
        threads.by_default,
        environment=threads.environment,
    ),
    "callers": Check(
        threads.caller_programs,
        lambda case: threads.has_weights(case) and not (case.is_random or case.memory),
        threads.by_default,
    ),
    "errors": Check(errors.programs, lambda case: True, kind="illegal"),
    "fusion": Check(fusion.programs, lambda case: case.subgraph is not None),
    "int8": Check(int8.programs, lambda case: True, kind="int8"),
    "frontend": Check(frontend.programs, lambda case: True, kind="frontend"),
    "autograd": Check(frontend.gradient_programs, frontend.has_gradient, kind="frontend"),
}


def require_known(names: Sequence[str]) -> None:
    for name in names:
        if name not in CHECKS:
            hint = did_you_mean(name, CHECKS) or f"; the checks are {', '.join(CHECKS)}"
            raise OpcfgError(f"unknown check {name!r}{hint}")


def checks_for(case: Case, names: Sequence[str] = ()) -> list[str]:
    """Those of `names` that apply to the case; without names, the ones that it gets by default."""
    kind = "illegal" if case.illegal else "int8" if case.int8 else "float"
    kind = "frontend" if case.front else kind
    return [
        name
        for name, check in CHECKS.items()
        if check.kind == kind
        and check.applies(case)
        and name in (names or case.sampled_for or CHECKS)
        and (names or check.by_default(case))
    ]
