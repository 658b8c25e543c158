"""Finds the registered defects that act on a model, and makes edits to it. This runs in a worker."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from opcfg.backend.loader import load_mxnet
from opcfg.backend.signatures import Unsupported
from opcfg.defects.cures import Cure
from opcfg.defects.effects import Crashes, Hangs, Raises
from opcfg.defects.explain import Match, matches
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Source
from opcfg.graph.program import Call, Program
from opcfg.graph.symbol_json import from_json
from opcfg.model.repair.general import GENERAL
from opcfg.model.repair.layers import described
from opcfg.model.repair.reference import Reference
from opcfg.model.repair.runs import Draft, Way
from opcfg.model.repair.writing import as_text, interface, patched
from opcfg.model.study import Study
from opcfg.numerics.answers import Answers
from opcfg.numerics.expected import Expected
from opcfg.numerics.reference import ReferenceFailed
from opcfg.spec.errors import OpcfgError
from opcfg.trial.finding import Failure


@dataclass(frozen=True)
class Edit:
    """`rewrite` is the name of a defect, for its cure, or a key of `GENERAL`."""

    layer: str
    rewrite: str

    @property
    def cure(self) -> Cure | None:
        return GENERAL.get(self.rewrite) or BY_NAME[self.rewrite].cure

    @property
    def words(self) -> str:
        return self.rewrite if self.rewrite in GENERAL else BY_NAME[self.rewrite].workaround


class _Stored(Answers):
    """Reads a value from the study when a record asks for it."""

    def __init__(self, study: Study, reference: Reference) -> None:
        super().__init__(described(study))
        self._study, self._due = study, reference.due

    def value(self, source: Source, training: bool = False) -> Expected:
        if source in self.graph.data:
            return Expected.exactly(self.graph.data[str(source)])
        if source not in self._due:
            raise ReferenceFailed(f"the reference has no value {source!r}")
        return self.kept(source, lambda: self._study.load(self._due[source].inside))


def suspects(
    study: Study,
    reference: Reference,
    way: Way,
    failure: Failure | None = None,
    any_end: bool = False,
) -> list[Edit]:
    """Each defect whose pattern fits a layer in this way of running, with that layer.

    Unless `any_end`, its effect must be this `failure`, or without one a wrong result.
    """
    answers = _Stored(study, reference)
    operators = {node.operator for node in answers.graph.nodes}
    defects = [d for d in REGISTER if operators.intersection(d.operators.split())]

    def fits(match: Match) -> bool:
        if failure:
            return match.effect.ends_in(failure)
        return not isinstance(match.effect, Raises | Crashes | Hangs)

    moments = Program(answers.graph, way.actions).moments
    found = (match for moment in moments for match in matches(defects, moment, answers))
    edits = (Edit(m.scene.node.name, m.defect.name) for m in found if any_end or fits(m))
    return list(dict.fromkeys(edits))


def edited(study: Study, reference: Reference, text: str, edits: Sequence[Edit]) -> Draft | None:
    """None if the edits do not suit their layers, or would change what callers rely on."""
    answers = _Stored(study, reference)
    original: Graph = answers.graph
    program = Program(original, (Call(),))
    (moment,) = program.moments
    try:
        for edit in edits:
            assert edit.cure
            scene = Scene(moment, original.by_name[edit.layer], answers)
            program = edit.cure.applied(program, scene)
        content = patched(json.loads(text), original, program.graph)
        draft = Draft(as_text(content), from_json(content))
        return draft if interface(draft.text) == interface(text) else None
    # A cure is written for its own operator, which an earlier edit may have replaced.
    except (LookupError, TypeError, ValueError, OpcfgError, Unsupported, load_mxnet().MXNetError):
        return None
