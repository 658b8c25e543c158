"""Judges the nodes that MXNet's passes made, fused or in int8, just as they are in the model.

No program can build such a node, so it is run here, and assessed as a call of the float layers
that it stands for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from opcfg.backend.kernels import Trace
from opcfg.backend.signatures import Unsupported
from opcfg.checks.perform import Plan, Trial, result_of
from opcfg.checks.result import Result
from opcfg.checks.subject import Subject
from opcfg.defects.explain import Explainer
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import Action, Call, Fuse, Program, Quantize
from opcfg.model import integers
from opcfg.model.activations import FUSION, Activations, Arrays, run_alone
from opcfg.model.study import Session, Study
from opcfg.model.verdicts import as_known, result_for
from opcfg.numerics.answers import Oracle
from opcfg.numerics.reference import ReferenceFailed
from opcfg.runner.verdicts import Judge
from opcfg.spec.args import Link
from opcfg.spec.case import Case, CaseNode
from opcfg.trial.execute import Observation
from opcfg.trial.finding import Failure
from opcfg.trial.step import Step, steps_of

Excuses = list[list[tuple[str, ...]]]
"""For each finding, the sets of defects that would explain it."""


def kernel_results(
    session: Session, judge: Judge, layers: Sequence[Node], found: Activations, check: str
) -> Iterator[Result]:
    for layer, outcome in zip(layers, list(session.each(_judged, layers, found)), strict=True):
        if isinstance(outcome, Failure | str):
            yield result_for(layer, check, outcome)
            continue
        result, excuses = outcome
        is_present = partial(_are_present, session, judge)
        named = [next(filter(is_present, sets), ()) for sets in excuses]
        if named and all(named):
            result = as_known(result, tuple(dict.fromkeys(n for names in named for n in names)))
        yield replace(result, check=check)


def _are_present(session: Session, judge: Judge, names: Sequence[str]) -> bool:
    return all(judge.is_present(session.worker, BY_NAME[name]) for name in names)


def _judged(study: Study, layer: Node, found: Activations) -> tuple[Result, Excuses] | str:
    arrays = {edge: study.load(found.tensors[edge].file) for edge in layer.sources}
    try:
        step = _step(study, layer, arrays, found.failures.get(layer.name))
        nodes = (CaseNode(n.name, "", n.facts, {}) for n in layer.held or [layer])
        plan = Plan(Subject(Case(layer.name, "", tuple(nodes)), 0), "ways")
        result = result_of(Trial(plan, [step]))
    except (Unsupported, ReferenceFailed) as reason:
        return str(reason)
    explainer = Explainer(step, [], REGISTER, Oracle())
    # A cure cannot be tried on a finished node. Shrinking the whole model tries those.
    return result, [
        [e.defects for e in explainer.excuses(f) if not e.remedy] for f in step.findings
    ]


def _step(study: Study, layer: Node, arrays: Arrays, failure: Failure | None) -> Step:
    results = [Link(layer.name, port) for port in range(integers.output_count(layer))]
    with Trace() as trace:
        made = [] if failure else list(run_alone(study, layer, results, arrays).values())
        seen = Observation(failure, primitives=trace.primitives())
    first: Action
    if integers.is_conversion(layer):
        graph, first, before = Graph((layer,), (), {}), Action(), Observation()
        given = integers.converted([arrays[edge] for edge in layer.sources])
        seen = replace(seen, conversions={layer.name: (given, made)})
    else:
        graph, quantized = integers.float_form(layer, [arrays[edge] for edge in layer.sources])
        if quantized:
            first, before = Quantize(quantized.setting, ()), Observation(quantized=quantized)
        else:
            first, before = Fuse(FUSION), Observation(fused=Graph((layer,), (), {}))
        if not failure:
            seen = replace(seen, outputs=[integers.as_floats(*made)] if quantized else made)
    return list(steps_of(Program(graph, (first, Call())), 0, [before, seen], Oracle()))[-1]
