"""Names the defect behind a whole model's fault, and shrinks the fault to a graph with a script."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.model.describing import Described, with_roles
from opcfg.model.study import Session
from opcfg.model.whole import Fault
from opcfg.model.window import window
from opcfg.numerics.answers import Answers
from opcfg.runner.verdicts import Judge
from opcfg.search import saving
from opcfg.search.drawn import Drawn
from opcfg.search.reduce import Reducer
from opcfg.search.shrink import script_of, shows_fault, with_plainer_data
from opcfg.spec.errors import OpcfgError
from opcfg.spec.neighbours import NEGATIVE
from opcfg.trial.finding import wording

_DATA_SECONDS = 10
_MOST_LAYERS = 100
"""Past so many, references take minutes and their bounds allow anything."""


def diagnosis(
    session: Session,
    judge: Judge,
    fault: Fault,
    layers: Mapping[str, Described | str],
) -> tuple[tuple[str, ...], dict[str, Any] | None]:
    """The defects that explain the fault, and its minimal graph as a report stores one."""
    drawn = _drawn(session, fault, layers)
    result = drawn and _judged(session, judge, drawn, fault)
    if not (drawn and result):
        return (), None
    defects = result.defects if result.status is Status.KNOWN else ()
    return defects, _shrunk(session, drawn, result)


def _drawn(session: Session, fault: Fault, layers: Mapping[str, Described | str]) -> Drawn | None:
    """A layer without a reference is left out, and its results are given."""
    parts = [one for layer in fault.layers if isinstance(one := layers[layer.name], Described)]
    part = window(session.study.network, [p.node for p in parts], fault.tensors)
    is_fed = all(edge in fault.tensors for edge in part.inputs.values())
    if not (0 < len(parts) <= _MOST_LAYERS and is_fed):
        return None
    names = {edge: name for name, edge in part.inputs.items()}
    renamed = [replace(p, indices=frozenset(names.get(e, e) for e in p.indices)) for p in parts]
    graph = with_roles(part.graph, renamed).with_data(part.data(session.study, fault.tensors))
    entries = dict.fromkeys(graph.by_name, NEGATIVE.operator) | {
        p.node.name: p.entry for p in parts
    }
    return Drawn(fault.layers[-1].name, "network", graph, entries, (fault.way,))


def _judged(session: Session, judge: Judge, drawn: Drawn, fault: Fault) -> Result | None:
    """None unless the references find it wrong in the same way."""
    program = drawn.program(fault.way, Answers(drawn.graph), 0)
    (result,) = judge.results(session.worker, [drawn.job(0, [program])])
    error = wording(getattr(fault.outcome, "error", ""))
    same = [f for f in result.findings if f.place[0] >= 0 and wording(f.error) == error]
    return replace(result, findings=tuple(same)) if same else None


def _shrunk(session: Session, drawn: Drawn, result: Result) -> dict[str, Any]:
    reducer, told = Reducer(session.worker, 0, is_steered=True), dict[str, Any]()
    message = result.findings[0].message
    with suppress(OpcfgError):  # Garbage may look right a second time.
        if best := reducer.fewest_nodes(drawn, result.findings[0]):
            best = reducer.smallest(best)
            deadline = time.monotonic() + _DATA_SECONDS
            failing = with_plainer_data(session.worker, best.failing, deadline)
            drawn, message = best.drawn, failing.finding.message
            if shows_fault(session.worker, script := script_of(session.worker, failing), failing):
                told["script"] = script
    return {"way": drawn.circumstances, "message": message, **saving.outline(drawn.graph), **told}
