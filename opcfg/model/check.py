"""Checks each layer and each fused chain on the model's own tensors, then the model as a whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opcfg.api import run_jobs
from opcfg.backend import subgraphs
from opcfg.backend.model import Model
from opcfg.catalog import builtin
from opcfg.checks.result import Finding, Result, Status
from opcfg.model.activations import FUSION, Activations, activations, chains, first_batch
from opcfg.model.matching import Match, match_layers, with_chain_on_the_left
from opcfg.model.network import Network
from opcfg.model.study import Session, Study
from opcfg.numerics.arrays import Array, epsilon, is_float, widen
from opcfg.numerics.compare import Comparison, compare_all
from opcfg.numerics.reference import Expected
from opcfg.report.report import Report
from opcfg.runner.host import Died
from opcfg.runner.jobs import Job
from opcfg.spec import Case, Tensor
from opcfg.spec.args import Link, map_inputs
from opcfg.spec.case import SINGLE, Node
from opcfg.spec.neighbours import NEGATIVE

WHOLE = "(whole model)"
_TIMEOUT = 600


def check(session: Session, workers: int | None, on_result: Callable[[int], None]) -> Report:
    study, network = session.study, session.study.network
    found, matches = activations(session), session.ask(match_layers)
    whole = None if found.failure else _whole(session)
    jobs, unchecked = [], []
    for members, name in _parts(session):
        is_chain = name == "fusion"
        title = "+".join(members)
        reason = next(filter(None, (_why_not(study, found, matches, m) for m in members)), None)
        if reason is None:
            own = {member: matches[member] for member in members}
            if whole and not whole.findings:
                own = {member: with_chain_on_the_left(own[member], members) for member in members}
            jobs.append(Job(_case(study, found, own, members, title, is_chain), name))
        elif not is_chain:
            operators = (network.nodes[title].operator,)
            unchecked.append(
                Result(title, name, Status.UNSUPPORTED, operators, "float32", {}, message=reason)
            )
    report = run_jobs(jobs, 0, workers, _TIMEOUT, True, lambda result: on_result(len(jobs)))
    results = [*map(_as_part_of_model, report.results), *unchecked]
    if found.failure and not any(r.id == found.failure[0] and r.findings for r in results):
        layer, death = found.failure
        results = [r for r in results if (r.id, r.check) != (layer, "forward")]
        results.append(_result(layer, "forward", (network.nodes[layer].operator,), death))
    places = {name: place for place, name in enumerate(network.nodes)}
    last = {(job.case.id, job.check): job.case.entry for job in jobs}
    results.sort(key=lambda r: (places[last.get((r.id, r.check), r.id)], r.check))
    if whole:
        results.append(_explained(whole, results))
    return replace(report, results=tuple(results))


def _as_part_of_model(result: Result) -> Result:
    """A reference that raises on a layer says nothing about MXNet."""
    if any(finding.symptom == "declaration" for finding in result.findings):
        return replace(result, status=Status.UNSUPPORTED, findings=())
    return result


def _parts(session: Session) -> Iterator[tuple[list[str], str]]:
    yield from (([layer.name], "forward") for layer in session.study.network.layers)
    yield from ((members, "fusion") for members in chains(session))


def _why_not(study: Study, found: Activations, matches: Mapping[str, Any], name: str) -> str | None:
    if isinstance(matches[name], str):
        return str(matches[name])
    if not all(edge in found.tensors for edge in study.network.nodes[name].inputs):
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
    fed: dict[Link, Link] = {}
    nodes: list[Node] = []

    def source(member: str, argument: str, edge: Link) -> Link | Tensor:
        if edge.node in names:
            return Link(names[edge.node], edge.port)
        tensor = found.tensors[edge]
        role: Any = "index" if matches[member].roles[argument] == "index" else "fixed"
        is_computed = is_chain and study.network.nodes[edge.node].operator != "null"
        fill = partial(_read, Study(Network({}, ()), study.folder), tensor.file, is_computed)
        stored = Tensor(tensor.shape, fill, edge.node, tensor.dtype, role)
        if not is_computed:
            return stored
        # Graph passes treat a variable and an operator's result differently, so it stays a result.
        if edge not in fed:
            fed[edge] = Link(f"input{len(fed)}")
            nodes.append(Node(fed[edge].node, title, NEGATIVE, {"data": stored}))
        return fed[edge]

    for member in members:
        match = matches[member]
        inputs = {
            k: map_inputs(v, partial(source, member, k), Link) for k, v in match.inputs.items()
        }
        facts = replace(
            builtin()._entry(match.entry).facts, operator=study.network.nodes[member].operator
        )
        nodes.append(Node(names[member], title, facts, {**inputs, **match.attrs}))
    results = study.network.results_of(members) if is_chain else []
    edges = study.network.nodes[members[0]].inputs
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


def _whole(session: Session) -> Result:
    operators = tuple(dict.fromkeys(layer.operator for layer in session.study.network.layers))
    return _result(WHOLE, "fusion", operators, session.attempt(_fused_against_unfused))


def _explained(result: Result, parts: Sequence[Result]) -> Result:
    """The whole model's fault is known if that of every chain is."""
    wrong = [part for part in parts if part.check == "fusion" and part.findings]
    if result.findings and wrong and all(part.status is Status.KNOWN for part in wrong):
        defects = tuple(dict.fromkeys(name for part in wrong for name in part.defects))
        message = f"{', '.join(defects)}: {result.message}"
        return replace(result, status=Status.KNOWN, defects=defects, message=message)
    return result


def _result(
    name: str, check: str, operators: tuple[str, ...], outcome: Died | Comparison | str
) -> Result:
    blank = Result(name, check, Status.PASSED, operators, "float32", {})
    if isinstance(outcome, str):
        return replace(blank, status=Status.UNSUPPORTED, message=outcome)
    if isinstance(outcome, Died):
        status = Status.FAILED if outcome.is_exception else Status.CRASHED
        finding = Finding("exception" if outcome.is_exception else "crash", outcome.cause)
        return replace(blank, status=status, message=outcome.cause, findings=(finding,))
    ratio = outcome.ratio if outcome.ratio is not None and np.isfinite(outcome.ratio) else None
    findings = (Finding(outcome.symptom, outcome.message),) if outcome.symptom else ()
    status = Status.FAILED if findings else Status.PASSED
    return replace(
        blank, status=status, error_ratio=ratio, message=outcome.message, findings=findings
    )


def _fused_against_unfused(study: Study) -> Comparison | str:
    given, plain = first_batch(study), study.model()
    right = plain.run(given)
    if [output.tobytes() for output in plain.run(given)] != [o.tobytes() for o in right]:
        return "the model is random, so two runs cannot be compared"
    fused = Model(subgraphs.fuse(plain.symbol, FUSION, given), study.network.needs_numpy_shapes)
    comparisons = compare_all(fused.run(given), list(map(_to_half_its_digits, right)))
    return max(comparisons, key=lambda found: (bool(found.symptom), found.ratio or 0))


def _to_half_its_digits(output: Array) -> Expected:
    """Bounds carried through a hundred layers would allow anything.

    Those of the chains are tight.
    """
    values, dtype = widen(output), output.dtype.name
    largest = np.abs(values[np.isfinite(values)] * 1.0).max(initial=0)
    return Expected(
        values, dtype, np.asarray(largest * np.sqrt(epsilon(dtype)) if is_float(dtype) else 0.0)
    )
