"""Repairs a model, and tells what was wrong, what changed and what that costs."""

from collections.abc import Iterable
from typing import Any

from opcfg.backend.kernels import variables_of
from opcfg.defects.cures import Setting
from opcfg.graph.program import Environment
from opcfg.model.repair.edits import Edit
from opcfg.model.repair.proof import Fault, Prover
from opcfg.model.repair.reference import Reference, work_out
from opcfg.model.repair.runs import ALONE, WAYS, Draft, milliseconds
from opcfg.model.repair.search import Edits, Search
from opcfg.model.study import Session
from opcfg.trial.finding import Failure

_TIMEOUT = 600
_UNFUSED = (ALONE, *(way for way in WAYS if not way.is_fused))


def repair(session: Session, text: str) -> tuple[str | None, dict[str, Any]]:
    """The symbol file that is proved right, if there is one, and the account of it."""
    return repair_against(session, text, session.attempt(work_out))


def repair_against(
    session: Session, text: str, reference: Reference | Failure | str
) -> tuple[str | None, dict[str, Any]]:
    """The same, given what `work_out` came to."""
    told: dict[str, Any] = {"status": "unrepaired", "reason": "", "faults": {}, "changes": []}
    told |= {"defects": [], "setting": "", "latency_ms": {}, "unchecked": []}
    if not isinstance(reference, Reference):
        return None, told | {"reason": str(reference)}
    told["unchecked"] = list(reference.unchecked)
    original = Draft(text, session.study.network)
    search = Search(session, reference, original)
    with session.worker.waiting_at_most(_TIMEOUT):
        if not (first := search.prover.first_fault(original)):
            return text, told | {"status": "right"}
        faults = filter(None, (search.prover.fault(original, way) for way in (ALONE, *WAYS)))
        told["faults"] = {fault.way.name: str(fault.outcome) for fault in (first, *faults)}
        found = search.run()
        if isinstance(found, Fault):
            layer, causes = search.layer_of(found), search.defects(found.at_its_place())
            return None, told | {
                "reason": f"no rewrite gets past layer {layer!r} ({found})",
                "defects": _names(cause for cause in causes if cause.layer == layer),
                "setting": _setting(session, reference, search, original, found),
            }
        draft = search.draft(found)
        assert draft
        changes = [_change(session, search, found, edit) for edit in found]
        return draft.text, told | {
            "status": "repaired",
            "changes": changes,
            "defects": list(dict.fromkeys(name for c in changes for name in c["defects"])),
            "latency_ms": _latencies(session, text, draft.text),
        }


def _change(session: Session, search: Search, edits: Edits, edit: Edit) -> dict[str, Any]:
    """Its reason is what goes wrong if it alone is taken back."""
    rest = tuple(other for other in edits if other != edit)
    fault = search.fault(rest) if search.draft(rest) else None
    causes = search.defects(fault) if fault else []
    if fault and edit not in causes:
        if edit in (hidden := search.defects(fault.at_its_place())):
            fault = fault.at_its_place()
        layers = edit.layer, search.layer_of(fault)
        causes = [cause for cause in (*causes, *hidden) if cause.layer in layers]
    return {
        "layer": edit.layer,
        "operator": session.study.network.by_name[edit.layer].facts.operator,
        "rewrite": edit.words,
        "defects": _names([edit] if edit in causes else causes),
        "why": str(fault or "another change would not apply"),
    }


def _names(causes: Iterable[Edit]) -> list[str]:
    return list(dict.fromkeys(cause.rewrite for cause in causes))


def _setting(
    session: Session, reference: Reference, search: Search, original: Draft, fault: Fault
) -> str:
    """How to run the model as it is so that it is right, in words; "" if no way is known."""
    for cure in (edit.cure for edit in search.defects(fault)):
        if isinstance(cure, Setting) and cure.variables:
            setting = Environment(variables=tuple(cure.variables.items()))
            if not Prover(session, reference, setting).first_fault(original):
                return _in_words(setting)
    if not search.prover.first_fault(original, _UNFUSED):
        return "Do not fuse it: leave out `optimize_for`, and set MXNET_SUBGRAPH_BACKEND=NONE."
    native = Environment(native=True)
    if not Prover(session, reference, native).first_fault(original, _UNFUSED):
        return f"{_in_words(native)} Do not fuse it."
    return ""


def _in_words(setting: Environment) -> str:
    variables = " ".join(f"{name}={value}" for name, value in variables_of(setting).items())
    return f"Set {variables} before MXNet starts."


def _latencies(session: Session, before: str, after: str) -> dict[str, dict[str, float | None]]:
    """By way. A model that does not run has none."""

    def timed(text: str, way: object) -> float | None:
        outcome = session.attempt(milliseconds, text, way)
        return outcome if isinstance(outcome, float) else None

    return {way.name: {"before": timed(before, way), "after": timed(after, way)} for way in WAYS}
