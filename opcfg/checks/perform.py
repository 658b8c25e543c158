"""Performs one check in this process. Nothing here survives a crash; the runner sees to that."""

import math

from opcfg.backend import symbols
from opcfg.backend.kernels import Trace
from opcfg.backend.loader import shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.checks.fusion import require_valid_neighbour
from opcfg.checks.result import Finding, Result, Status
from opcfg.checks.table import CHECKS
from opcfg.checks.trial import Subject, Tamper, Trial
from opcfg.spec.errors import OpcfgError
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW


def perform(subject: Subject, check: str, tamper: Tamper | None = None) -> Result:
    unsupported = ""
    with Trace() as trace:
        trial = Trial(subject, trace, tamper)
        try:
            _run(trial, check)
        except Unsupported as reason:
            unsupported = str(reason)
        except OpcfgError as error:
            trial.findings.append(Finding("declaration", str(error)))
        primitives = list(dict.fromkeys(map(str, trace.primitives())))
    if unsupported and not trial.findings:
        return Result.of(subject.case, check, Status.UNSUPPORTED, message=unsupported)
    assert trial.comparisons or trial.findings, f"{check} compared nothing"
    ratio = max(trial.ratios, default=math.inf)
    return Result.of(
        subject.case,
        check,
        Status.FAILED if trial.findings else Status.PASSED,
        error_ratio=ratio if math.isfinite(ratio) else None,
        message=str(trial.findings[0]) if trial.findings else "",
        findings=tuple(trial.findings),
        kernel="onednn" if primitives else "native",
        observed=trial.observed | ({"primitives": primitives} if primitives else {}),
    )


def _run(trial: Trial, check: str) -> None:
    for node in trial.case.nodes:
        if node.facts.reference is None and not trial.case.illegal:
            raise Unsupported(f"{node.facts.operator} has no reference to compare with")
    with trial.stage():
        if "/near=" in trial.case.id or trial.case.memory in (BLOCKED, BLOCKED_VIEW):
            require_valid_neighbour(trial)
        # Drawing the data may be what an illegal case fails at, and that is for its check to see.
        numpy_shapes = trial.case.illegal or symbols.needs_numpy_shapes(trial.graph)
        trial.reseed()
        with shape_semantics(numpy_shapes):
            CHECKS[check].run(trial)
