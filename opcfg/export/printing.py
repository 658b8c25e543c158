"""Prints the programs of one check as test functions. This runs in a worker."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opcfg.backend.kernels import Trace, variables_of
from opcfg.backend.signatures import Unsupported, is_renamed
from opcfg.backend.subgraphs import is_onednn
from opcfg.checks.perform import Plan
from opcfg.export.claims import Arrays, Claims
from opcfg.graph.program import (
    Backward,
    Call,
    CallThrough,
    Fuse,
    Hybridize,
    Partition,
    Program,
    Reload,
)
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.jobs import Job, plan_of
from opcfg.spec.args import parameters
from opcfg.spec.errors import OpcfgError
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW
from opcfg.trial import emit
from opcfg.trial.execute import Observation, ends_program
from opcfg.trial.finding import Failure, Finding
from opcfg.trial.step import Step, steps_of

_PRINTABLE = (Call, Backward, Fuse, Partition, Hybridize, CallThrough, Reload)
"""Exactly these. Their subclasses, such as a second-order pass, need more than stored values."""
_FATAL = (Symptom.CRASH, Symptom.HANG)


@dataclass(frozen=True)
class Test:
    """One program. `needs` and `variables` are as `replay.Suite.test` takes them."""

    label: str
    body: str
    needs: str
    variables: dict[str, str]


@dataclass(frozen=True)
class Printed:
    """`obstacle` says why there are no tests."""

    tests: list[Test] = field(default_factory=list)
    arrays: Arrays = field(default_factory=Arrays)
    obstacle: str = ""


@dataclass(frozen=True)
class Printer:
    """`known` holds the findings that defects explain.

    Right values come from the references alone. MXNet runs only with `may_run`, and only to learn
    which wrong values those defects stand for.
    """

    job: Job
    known: Sequence[Finding] = ()
    may_run: bool = False

    def __call__(self) -> Printed:
        fatal = (finding for finding in self.known if finding.symptom in _FATAL)
        plan = plan_of(self.job, {f.place: Failure(Symptom(f.symptom), "") for f in fatal})
        programs = [
            (number, program)
            for number, program in enumerate(plan.programs)
            if all(type(action) in _PRINTABLE for action in program.actions)
        ]
        if plan.obstacle or not programs:
            return Printed(obstacle=str(plan.obstacle or "MXNet cannot infer its inputs' shapes"))
        arrays = Arrays()
        try:
            with emit.arrays_named_by(arrays.named):
                tests = [self._test(plan, number, program, arrays) for number, program in programs]
        except (Unsupported, OpcfgError) as obstacle:
            return Printed(obstacle=str(obstacle))
        return Printed(tests, arrays)

    def _test(self, plan: Plan, number: int, program: Program, arrays: Arrays) -> Test:
        findings = [finding for finding in self.known if finding.place[0] == number]
        lines = list(emit.preparation(program, ()))
        steps = self._steps(plan, number, program, bool(findings))
        for step, statements in zip(steps, emit.statements(program), strict=True):
            claims, action = (
                Claims(step, findings, arrays, plan.subject.oracle),
                step.scope.moment.action,
            )
            arguments = [repr(action.label or type(action).__name__.lower()), claims.of_failure()]
            arguments += ["needed=False"] * (not ends_program(action))
            call = step.scope.moment.call
            is_unusual = call.request == "add" or bool(call.storages or program.graph.storages)
            arguments += ["optional=True"] * (isinstance(action, Backward) and is_unusual)
            if isinstance(action, Backward) and program.graph.nodes[-1].facts.canonical:
                statements.insert(1, "heads = with_signs(heads, outputs, forms)")
            if block := "\n".join([*statements, *claims.lines()]):
                lines.append(f"with run.action({', '.join(filter(None, arguments))}):")
                lines.append(textwrap.indent(block, "    "))
        labels = dict.fromkeys(filter(None, (action.label for action in program.actions)))
        variables = variables_of(program.environment)
        return Test("; ".join(labels), "\n".join(lines), " ".join(_needs(program)), variables)

    def _steps(self, plan: Plan, number: int, program: Program, has_findings: bool) -> list[Step]:
        unseen = (Observation() for _ in program.actions)
        steps = list(steps_of(program, number, unseen, plan.subject.oracle))
        if has_findings and self.may_run:
            with Trace() as trace:
                run = list(plan.runner(trace)(number, program))
            steps[: len(run)] = run
        return steps


def _needs(program: Program) -> Iterator[str]:
    fusions = [a.subgraph for a in program.actions if isinstance(a, Fuse) and a.subgraph]
    if program.memory in (BLOCKED, BLOCKED_VIEW) or any(is_onednn(f.backend) for f in fusions):
        yield "onednn"
    nodes = program.graph.nodes
    functions = (f for n in nodes for f in (n.facts.reference, n.facts.returns, n.facts.objective))
    if (
        any(fusion.on_mxnet1 for fusion in fusions)
        or any(function and "release" in parameters(function) for function in functions)
        or any(is_renamed(node.operator, node.attrs) for node in nodes)
    ):
        yield "release"
