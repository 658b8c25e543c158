"""Checks each layer and each fused chain on the model's own tensors, then the model as a whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from opcfg.api import run_jobs
from opcfg.checks.result import Result, Status
from opcfg.defects.register import REGISTER
from opcfg.graph.graph import Node
from opcfg.model.activations import Activations, activations, fused_network
from opcfg.model.against import compared
from opcfg.model.answers import Answers, save_answers
from opcfg.model.describing import Described, describe_layers
from opcfg.model.integers import is_kernel
from opcfg.model.kernels import kernel_results
from opcfg.model.layers import layer_job
from opcfg.model.minimal import diagnosis
from opcfg.model.network import results_by_layer
from opcfg.model.stored import File
from opcfg.model.study import Session
from opcfg.model.surroundings import surroundings
from opcfg.model.verdicts import WHOLE, as_known, result_for
from opcfg.model.whole import Fault, Whole
from opcfg.numerics.compare import Comparison
from opcfg.numerics.symptoms import Symptom
from opcfg.report.report import Report
from opcfg.runner.environment import environment_of
from opcfg.runner.jobs import Job, batches
from opcfg.runner.verdicts import Judge

_TIMEOUT = 600
_FEW_ELEMENTS = 10**6
"""Layers that take no more than this between them are done before another worker has started."""
_DRAWN = 20


def check(
    session: Session,
    workers: int | None,
    on_result: Callable[[int], None],
    save: File | None = None,
    against: Answers | None = None,
) -> Report:
    """Ctrl-C gives a report of what had finished."""
    results, environment, is_interrupted = list[Result](), dict[str, Any](seed=0), False
    try:
        with session.worker.waiting_at_most(_TIMEOUT):
            environment |= environment_of(session.worker)
            checker = _Checker(session, results)
            checker.check_layers(workers, on_result)
            checker.check_wholes()
            if against:
                results += compared(session, checker.found.tensors, against)
            if save:
                save_answers(session, checker.found.tensors, environment, save)
                environment["saved"] = str(save)
            checker.draw()
    except KeyboardInterrupt:
        is_interrupted = True
    places = {name: place for place, name in enumerate(session.study.network.by_name)}
    results.sort(key=lambda result: places.get(_layers_of(result)[-1], len(places)))
    environment["legacy_shapes"] = session.study.is_legacy
    return Report(environment, tuple(results), is_interrupted)


def _layers_of(result: Result) -> list[str]:
    return list(result.observed.get("layers", [result.id]))


class _Checker:
    """It adds to `results` as it goes."""

    def __init__(self, session: Session, results: list[Result]) -> None:
        self._session, self._results, self._judge = session, results, Judge(REGISTER)
        self._network = session.study.network
        self.found = activations(session)
        self._layers: dict[str, Described | str] = session.ask(describe_layers)
        self._diagnoses: dict[tuple[str, str], tuple[tuple[str, ...], Any]] = {}

    def check_layers(self, workers: int | None, on_result: Callable[[int], None]) -> None:
        found, results = self.found, results_by_layer(self._network)
        jobs, kernels, size = list[Job](), [], 0
        for layer in self._network.nodes:
            described = self._layers[layer.name]
            if obstacle := _obstacle(layer, found):
                self._results.append(obstacle)
            elif is_kernel(layer):
                kernels.append(layer)
            elif isinstance(described, str):
                outcome = found.failures.get(layer.name, described)
                self._results.append(result_for(layer, "forward", outcome))
            else:
                study, own = self._session.study, results[layer.name]
                jobs.append(layer_job(study, described, own, found.tensors))
                size += sum(found.tensors[edge].size for edge in layer.sources)

        def note(result: Result) -> None:
            self._results.append(self._as_layer(result))
            on_result(len(jobs))

        if workers == 1 or size <= _FEW_ELEMENTS:
            for batch in batches(jobs):
                for result in self._judge.results(self._session.worker, batch):
                    note(result)
        elif run_jobs(jobs, 0, workers, _TIMEOUT, True, note).interrupted:
            raise KeyboardInterrupt
        self._results += kernel_results(self._session, self._judge, kernels, found, "forward")

    def _as_layer(self, result: Result) -> Result:
        """A reference that raises on a layer says nothing about MXNet."""
        if any(finding.symptom is Symptom.DECLARATION for finding in result.findings):
            outcome = self.found.failures.get(result.id, result.message)
            return result_for(self._network.by_name[result.id], "forward", outcome)
        return replace(result, check="forward")

    def check_wholes(self) -> None:
        """A model that MXNet's passes have finished is not fused again."""
        is_plain = not any(map(is_kernel, self._network.nodes))
        if is_plain:
            self._results += self._chains()
        unknown = (n for n in self._network.nodes if isinstance(self._layers[n.name], str))
        whole = Whole(self._session, self.found, any(not is_kernel(n) for n in unknown))
        for name in ("forward", "fusion")[: 1 + is_plain]:
            outcome, fault = whole.examine(name)
            result = result_for(self._network, name, outcome)
            if fault:
                result = self._explained(result, fault)
            else:
                self._results[:] = [
                    _unless_cut_out(r) if r.check == name else r for r in self._results
                ]
            self._results.append(result)

    def _chains(self) -> Iterator[Result]:
        """The very nodes of the fused model, since a chain that is cut out may fuse otherwise."""
        fused = fused_network(self._session)
        held = {node.name: [n.name for n in node.held] for node in fused.nodes} if fused else {}
        if not (fused and any(held.values())):
            return
        session = Session(replace(self._session.study, network=fused), self._session.worker)
        found = activations(session)
        sound = (
            node for node in fused.nodes if self.found.spoiled.keys().isdisjoint(held[node.name])
        )
        nodes = [node for node in sound if node.held and not _obstacle(node, found)]
        for result in kernel_results(session, self._judge, nodes, found, "fusion"):
            members = held[result.id]
            observed = {**result.observed, "layers": members}
            yield replace(result, id="+".join(members), observed=observed)

    def _explained(self, whole: Result, fault: Fault) -> Result:
        """Blames a layer, unless it or its chain is wrong alone, and names the defects."""
        layer = fault.layers[-1]
        key = layer.name, str(whole.findings[0].symptom)
        if is_new := key not in self._diagnoses:
            self._diagnoses[key] = diagnosis(self._session, self._judge, fault, self._layers)
        defects, shrunk = self._diagnoses[key]
        about = [r for r in self._results if layer.name in _layers_of(r)]
        cause = next((r for r in about if r.findings and r.check in (whole.check, "forward")), None)
        if cause is None:
            cause = _blamed(layer, whole, fault, any(r.status is Status.PASSED for r in about))
        if defects and cause.status is not Status.KNOWN:
            cause = as_known(cause, defects)
        elif cause.status is Status.KNOWN and _endings(cause) == _endings(whole):
            defects = defects or cause.defects
        self._results[:] = [r for r in self._results if (r.id, r.check) != (cause.id, cause.check)]
        self._results.append(cause)
        observed = {"cause": cause.id, **({"shrunk": shrunk} if shrunk and is_new else {})}
        whole = replace(whole, observed=observed)
        return as_known(whole, defects) if defects else whole

    def draw(self) -> None:
        wrong = [n for n, r in enumerate(self._results) if r.findings and r.id != WHOLE]
        for place in wrong[:_DRAWN]:
            result = self._results[place]
            around = surroundings(self._network, self.found.tensors, _layers_of(result))
            self._results[place] = replace(result, observed={**result.observed, "around": around})


def _obstacle(layer: Node, found: Activations) -> Result | None:
    if not all(edge in found.tensors for edge in layer.sources):
        return result_for(layer, "forward", "an earlier layer gave it no input")
    if names := found.spoiled.get(layer.name):
        message = f"the parameter {' or '.join(map(repr, names))} makes NaN in its result"
        result = result_for(layer, "forward", Comparison(Symptom.NOT_FINITE, message))
        return replace(result, observed={"parameters": names})
    return None


def _blamed(layer: Node, whole: Result, fault: Fault, is_right_alone: bool) -> Result:
    own = result_for(layer, whole.check, fault.outcome)
    place = "inside the model" + f" ({fault.way})" * (fault.way.mode != "block")
    message = f"{place}{', though not alone' * is_right_alone}: {own.message or whole.message}"
    return replace(whole, id=layer.name, ops=own.ops, message=message)


def _unless_cut_out(result: Result) -> Result:
    """For a part of a model that runs: what it raises alone does not happen in the model."""
    if result.findings and all(f.symptom is Symptom.EXCEPTION for f in result.findings):
        message = f"it runs in the model, but alone it raises {result.findings[0].error}"
        return replace(result, status=Status.UNSUPPORTED, message=message, findings=(), defects=())
    return result


def _endings(result: Result) -> Sequence[bool]:
    return sorted({bool(finding.error) for finding in result.findings})
