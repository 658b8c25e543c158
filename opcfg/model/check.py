"""Checks each layer and each fused chain on the model's own tensors, then the model as a whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opcfg.api import run_jobs
from opcfg.catalog import builtin
from opcfg.checks.result import Result, Status
from opcfg.graph.graph import Graph, Source
from opcfg.model.activations import FUSION, Activations, activations, chains
from opcfg.model.matching import Match, match_layers, with_chain_on_the_left
from opcfg.model.study import Session, Study
from opcfg.model.whole import as_known, explained, first_wrong_layer, result_of, whole_result
from opcfg.numerics.arrays import is_float
from opcfg.numerics.symptoms import Symptom
from opcfg.report.report import Report
from opcfg.runner.jobs import Job
from opcfg.spec import Case, Tensor
from opcfg.spec.args import Link
from opcfg.spec.case import SINGLE, CaseNode
from opcfg.spec.layouts import BLOCKED
from opcfg.spec.neighbours import NEGATIVE
from opcfg.trial.finding import wording

_TIMEOUT = 600


def check(session: Session, workers: int | None, on_result: Callable[[int], None]) -> Report:
    study, network = session.study, session.study.network
    found, matches = activations(session), session.ask(match_layers)
    checks = () if found.failure else ("forward", "fusion")
    wholes = [whole_result(session, found.tensors, name) for name in checks]
    jobs, unchecked = [], []
    for members, name in _parts(session):
        is_chain = name == "fusion"
        title = "+".join(members)
        reason = next(filter(None, (_why_not(study, found, matches, m) for m in members)), None)
        if reason is None:
            own = {member: matches[member] for member in members}
            if wholes and not wholes[-1].findings:
                own = {member: with_chain_on_the_left(own[member], members) for member in members}
            jobs.append(Job(_case(study, found, own, members, title, is_chain), name))
        elif not is_chain:
            operators = (network.by_name[title].facts.operator,)
            unchecked.append(
                Result(title, name, Status.UNSUPPORTED, operators, "float32", {}, message=reason)
            )
    report = run_jobs(jobs, 0, workers, _TIMEOUT, True, lambda result: on_result(len(jobs)))
    results = [*map(_as_part_of_model, report.results), *unchecked]
    causes = [result for result in results if result.check == "fusion" and result.findings]
    if blamed := _blamed(session, found, wholes[:1] if causes else wholes):
        # What a layer shows on its own says more than what it shows inside the model.
        same = [r for r in results if (r.id, r.check) == (blamed.id, blamed.check)]
        blamed = next((r for r in same if r.findings), None) or _diagnosed(blamed, jobs)
        results, causes = [*(r for r in results if r not in same), blamed], [blamed]
    places = {name: place for place, name in enumerate(network.by_name)}
    last = {(job.case.id, job.check): job.case.entry for job in jobs}
    results.sort(key=lambda r: (places[last.get((r.id, r.check), r.id)], r.check))
    results += [explained(whole, causes) for whole in wholes]
    return replace(report, results=tuple(results))


def _blamed(session: Session, found: Activations, wholes: Sequence[Result]) -> Result | None:
    """The layer at which the model fails, or from which one of the `wholes` is wrong."""
    if found.failure:
        layer, death = found.failure
        return result_of(
            layer, "forward", (session.study.network.by_name[layer].facts.operator,), death
        )
    suspects = (first_wrong_layer(session, found.tensors, w.check) for w in wholes if w.findings)
    return next((suspect for suspect in suspects if suspect.findings), None)


def _diagnosed(blamed: Result, jobs: Sequence[Job]) -> Result:
    """A layer that is wrong only inside the model may have a known defect with oneDNN's layout."""
    own = (job.case for job in jobs if (job.case.id, job.check) == (blamed.id, "forward"))
    again = [Job(replace(case, memory=BLOCKED), "forward") for case in own]
    for result in run_jobs(again, 0, 1, _TIMEOUT, True).results:
        if result.status is Status.KNOWN and _endings(result) == _endings(blamed):
            return as_known(blamed, result.defects)
    return blamed


def _endings(result: Result) -> set[str]:
    """MXNet's error or the signal of each finding; empty text for a wrong result."""
    return {wording(finding.error) for finding in result.findings}


def _as_part_of_model(result: Result) -> Result:
    """A reference that raises on a layer says nothing about MXNet."""
    if any(finding.symptom is Symptom.DECLARATION for finding in result.findings):
        return replace(result, status=Status.UNSUPPORTED, findings=())
    return result


def _parts(session: Session) -> Iterator[tuple[list[str], str]]:
    yield from (([layer.name], "forward") for layer in session.study.network.nodes)
    yield from ((members, "fusion") for members in chains(session))


def _why_not(study: Study, found: Activations, matches: Mapping[str, Any], name: str) -> str | None:
    if isinstance(matches[name], str):
        return str(matches[name])
    if not all(edge in found.tensors for edge in study.network.by_name[name].sources):
        return "an earlier layer gave it no input"
    return None


def _read(study: Study, file: str, negated: bool, rng: object, shape: object) -> Any:
    return -study.load(file) if negated else study.load(file)


def _case(
    study: Study,
    found: Activations,
    matches: Mapping[str, Match],
    members: Sequence[str],
    title: str,
    is_chain: bool,
) -> Case:
    """Its entry is named for the last layer, which is its place in the model."""
    names = {name: f"layer{n}" if is_chain else SINGLE for n, name in enumerate(members)}
    fed: dict[Source, Link] = {}
    nodes: list[CaseNode] = []

    def source(member: str, argument: str, edge: Source) -> Link | Tensor:
        if isinstance(edge, Link) and edge.node in names:
            return Link(names[edge.node], edge.port)
        tensor = found.tensors[edge]
        role: Any = "index" if matches[member].roles[argument] == "index" else "fixed"
        is_computed = is_chain and isinstance(edge, Link)
        fill = partial(_read, Study(Graph((), (), {}), study.folder), tensor.file, is_computed)
        stored = Tensor(
            tensor.shape, fill, edge if isinstance(edge, str) else edge.node, tensor.dtype, role
        )
        if not is_computed:
            return stored
        # Graph passes treat a variable and an operator's result differently, so it stays a result.
        if edge not in fed:
            fed[edge] = Link(f"input{len(fed)}")
            nodes.append(CaseNode(fed[edge].node, title, NEGATIVE, {"data": stored}))
        return fed[edge]

    for member in members:
        match = matches[member]
        inputs: dict[str, Any] = {}
        for name, given in match.inputs.items():
            made = tuple(source(member, name, edge) for edge in match.sources(name))
            inputs[name] = made if isinstance(given, tuple) else made[0]
        facts = replace(
            builtin()._entry(match.entry).facts,
            operator=study.network.by_name[member].facts.operator,
        )
        nodes.append(CaseNode(names[member], title, facts, {**inputs, **match.attrs}))
    results = study.network.results_of(members) if is_chain else []
    edges = study.network.by_name[members[0]].sources
    return Case(
        id=title,
        entry=members[-1],
        nodes=tuple(nodes),
        outputs=tuple(Link(names[edge.node], edge.port) for edge in results),
        subgraph=FUSION if is_chain else None,
        dtype=next(
            (found.tensors[e].dtype for e in edges if is_float(found.tensors[e].dtype)), "float32"
        ),
    )
