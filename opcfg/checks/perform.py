"""Performs one check in this process. Nothing here survives a crash; the runner sees to that."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from opcfg.backend import symbols
from opcfg.backend.arrays import mxnet_dtype
from opcfg.backend.instantiate import sketch
from opcfg.backend.kernels import Trace
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Lacks, Unsupported
from opcfg.backend.subgraphs import require_backend
from opcfg.checks.errors import control
from opcfg.checks.result import Result, Status
from opcfg.checks.subject import Subject
from opcfg.checks.table import CHECKS
from opcfg.graph.program import Infer, Program
from opcfg.numerics.reference import ReferenceFailed
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.errors import OpcfgError
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW
from opcfg.trial import progress
from opcfg.trial.execute import execute
from opcfg.trial.finding import Failure, Finding, raised
from opcfg.trial.progress import PREPARING, Place
from opcfg.trial.step import Runner, Step, steps_of


@dataclass
class Plan:
    """A check's programs for one case.

    failures: the actions that are known to end without a result, and are not tried again.
    obstacle: why there are no further programs.
    """

    subject: Subject
    check: str
    programs: list[Program] = field(default_factory=list)
    failures: dict[Place, Failure] = field(default_factory=dict)
    obstacle: Unsupported | OpcfgError | None = None

    def runner(self, trace: Trace) -> Runner:
        def run(number: int, program: Program) -> Iterator[Step]:
            observations = execute(program, trace, number, self.failures)
            return steps_of(program, number, observations, self.subject.oracle)

        return run


def plan_check(
    subject: Subject, check: str, failures: Mapping[Place, Failure] | None = None
) -> Plan:
    plan = Plan(subject, check, failures=dict(failures or {}))
    progress.reach(PREPARING)
    try:
        failure = plan.failures.get(PREPARING) or _prepare(plan)
        if failure:  # MXNet infers shapes while the data is drawn, so that is the action at fault.
            graph = sketch(subject.case, subject.seed)
            plan.programs.append(subject.program(*control(subject), Infer(), graph=graph))
            plan.failures[len(plan.programs) - 1, len(plan.programs[-1].actions) - 1] = failure
    except (Unsupported, OpcfgError) as obstacle:
        plan.obstacle = obstacle
    except Exception as error:  # Even without MXNet's help, so it is the entry's own code.
        plan.obstacle = OpcfgError(f"the entry raised {type(error).__name__}: {error}")
    return plan


def _prepare(plan: Plan) -> Failure | None:
    case = plan.subject.case
    for node in case.nodes:
        if node.facts.reference is None and not case.illegal:
            raise Unsupported(f"{node.facts.operator} has no reference to compare with")
    mxnet_dtype(case.dtype)  # Inference alone would not notice that the build lacks it.
    is_blocked = case.memory in (BLOCKED, BLOCKED_VIEW)
    if is_blocked or case.int8 or case.subgraph:
        require_backend(case.subgraph.backend if case.subgraph else "ONEDNN")
    try:
        if case.is_near_miss or is_blocked:
            _require_valid(plan.subject)
        for program in CHECKS[plan.check].programs(plan.subject):
            plan.programs.append(program)
    except (Unsupported, OpcfgError):
        raise
    except Exception as error:
        return raised(error_text(error))
    return None


def _require_valid(subject: Subject) -> None:
    """Some cases are made blindly, and one whose shapes do not fit is no graph to run."""
    try:
        graph = subject.graph
        with shape_semantics(graph.needs_numpy_shapes):
            symbol = symbols.build_symbol(graph)
            symbols.infer_shapes(symbol, {k: v.shape for k, v in graph.data.items()})
        symbols.infer_dtypes(symbol, {k: v.dtype.name for k, v in graph.data.items()})
        subject.expected()
    except (load_mxnet().MXNetError, IndexError, ReferenceFailed) as error:
        reason = f"this generated case is not a valid graph ({error_text(error)})"
        raise Unsupported(reason) from error


@dataclass
class Trial:
    """What came of a plan."""

    plan: Plan
    steps: list[Step] = field(default_factory=list)
    observed: dict[str, Any] = field(default_factory=dict)
    obstacle: Unsupported | OpcfgError | None = None


def perform(
    plan: Plan, run: Runner, may_go_on: Callable[[Step], object] = lambda step: False
) -> Trial:
    """`may_go_on` is asked after a crash or a hang, since the next would cost as much again."""
    trial = Trial(plan, obstacle=plan.obstacle)
    try:
        for number, program in enumerate(plan.programs):
            for step in run(number, program):
                has_findings, failure = bool(step.findings), step.scope.seen.failure
                trial.steps.append(step)
                if has_findings and failure and failure.is_fatal and not may_go_on(step):
                    return trial
        if not (plan.obstacle or any(step.findings for step in trial.steps)):
            trial.observed = CHECKS[plan.check].conclude(plan.subject)
    except (Unsupported, OpcfgError) as obstacle:
        trial.obstacle = obstacle
    return trial


def result_of(trial: Trial) -> Result:
    """Before any defect has been considered."""
    case, check, obstacle = trial.plan.subject.case, trial.plan.check, trial.obstacle
    findings = [finding for step in trial.steps for finding in step.findings]
    if obstacle and not isinstance(obstacle, Unsupported):
        findings.append(Finding(Symptom.DECLARATION, str(obstacle), fingerprint="declaration"))
    if obstacle and not findings:
        lacks = {"lacks": obstacle.feature} if isinstance(obstacle, Lacks) else {}
        return Result.of(case, check, Status.UNSUPPORTED, message=str(obstacle), observed=lacks)
    comparisons = [c for step in trial.steps for _, c in step.assessment.comparisons]
    refusals = [s for s in trial.steps if "refuses_storage" in s.assessment.observed]
    if refusals and not (comparisons or findings):
        message = f"no kernel takes these storage types ({refusals[0].scope.seen.failure})"
        return Result.of(case, check, Status.UNSUPPORTED, message=message)
    assert comparisons or findings, f"{check} compared nothing"
    ratio = max((c.ratio for c in comparisons if c.ratio is not None), default=math.inf)
    observed = _observed(trial, bool(findings))
    is_finished = not any(f.symptom in (Symptom.CRASH, Symptom.HANG) for f in findings)
    return Result.of(
        case,
        check,
        Status.FAILED if findings else Status.PASSED,
        error_ratio=ratio if math.isfinite(ratio) else None,
        message=str(findings[0]) if findings else "",
        findings=tuple(findings),
        kernel=("onednn" if "primitives" in observed else "native") if is_finished else None,
        observed=observed,
    )


def _observed(trial: Trial, has_findings: bool) -> dict[str, Any]:
    """The first word on each matter counts. Lists that grow from step to step are joined."""
    observed = dict(trial.observed)
    for step in trial.steps:
        ran = list(map(str, step.scope.seen.primitives))
        for name, value in {
            **step.assessment.observed,
            **({"primitives": ran} if ran else {}),
        }.items():
            if name in _JOINED:
                observed[name] = list(dict.fromkeys([*observed.get(name, ()), *value]))
            else:
                observed.setdefault(name, value)
    if trial.plan.subject.case.int8 and (has_findings or "saturated" in observed):
        observed["cause"] = "defect" if has_findings else "saturation"
    if isinstance(trial.obstacle, Unsupported):
        observed["unsupported"] = str(trial.obstacle)
    return observed


_JOINED = ("primitives", "mutated", "refuses_out", "saturated", "skipped", "unprobed")
