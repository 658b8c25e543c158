"""Finds the registered defects that act on a model, and edits it. This runs in a worker."""

import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from opcfg.backend.loader import load_mxnet
from opcfg.backend.signatures import Unsupported
from opcfg.defects.cures import Cure
from opcfg.defects.effects import Computes, Crashes, Hangs, OnlyAt, Raises, Within
from opcfg.defects.explain import Match, matches
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import Call, Program
from opcfg.graph.symbol_json import from_json
from opcfg.model.activations import first_batch
from opcfg.model.describing import described_model
from opcfg.model.repair.general import GENERAL
from opcfg.model.repair.reference import Reference
from opcfg.model.repair.runs import Draft, Way
from opcfg.model.repair.writing import as_text, interface, patched
from opcfg.model.study import Study
from opcfg.numerics.answers import Answers
from opcfg.numerics.expected import Expected
from opcfg.numerics.reference import ReferenceFailed, as_list, filled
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
        super().__init__(described_model(study, first_batch(study)))
        self._study, self._due = study, reference.due

    def value(self, source: Source, training: bool = False) -> Expected:
        if source in self.graph.data:
            return Expected.exactly(self.graph.data[str(source)])
        if source not in self._due:
            raise ReferenceFailed(f"the reference has no value {source!r}")
        return self.kept(source, lambda: self._study.load(self._due[source].inside))

    def results_of(self, node: Node) -> list[Expected]:
        return [self.value(edge) for edge in self._due if self.graph.producer(edge) is node]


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
    defects = [d for d in REGISTER if d.may_name(*operators)]
    found: list[Match] = []
    for defect, moment in itertools.product(defects, Program(answers.graph, way.actions).moments):
        # A record may read a layer that has no reference, whose arguments have no names or types.
        with suppress(Exception):
            met = matches([defect], moment, answers)
            found += (match for match in met if any_end or _would_cause(match, failure))
    edits = dict.fromkeys(Edit(match.scene.node.name, match.defect.name) for match in found)
    return [edit for edit in edits if edit.layer not in reference.unchecked]


def _would_cause(match: Match, failure: Failure | None) -> bool:
    """Patterns are wide, and one defect's cure may happen to avoid another."""
    effect, scene = match.effect, match.scene
    if failure or isinstance(effect, Raises | Crashes | Hangs):
        return failure is not None and effect.ends_in(failure)
    is_of_kernel = isinstance(effect, Computes | Within | OnlyAt) and not match.defect.fused
    if is_of_kernel and scene.moment.is_fused:
        return False  # It would have shown in the unfused ways, which come first.
    if isinstance(effect, Computes) and effect.output and not (effect.given or effect.dtype):
        wrong, right = (as_list(scene.ask(f)) for f in (effect.output, lambda right: right()))
        pairs = zip(map(filled, wrong), map(filled, right), strict=False)
        return not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
    return True


def edited(study: Study, reference: Reference, text: str, edits: Sequence[Edit]) -> Draft | None:
    """None if the edits do not suit their layers, or would change what callers rely on."""
    answers = _Stored(study, reference)
    original = answers.graph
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
