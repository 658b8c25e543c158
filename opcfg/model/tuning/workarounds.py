"""Keeps a model clear of MXNet's defects: `repair` for float32, and the register for int8."""

import json
from dataclasses import replace
from typing import Any

from opcfg.defects.record import PRECISION
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.graph.symbol_json import to_json
from opcfg.model.network import network_of
from opcfg.model.repair.edits import suspects
from opcfg.model.repair.outcome import repair_against
from opcfg.model.repair.reference import Reference, work_out
from opcfg.model.repair.runs import Way
from opcfg.model.rewrites import REPAIR, UNCHANGED
from opcfg.model.study import Session
from opcfg.model.tuning.holdout import few_samples
from opcfg.runner.verdicts import Judge
from opcfg.spec.int8 import OWN_CALIBRATORS, Int8
from opcfg.trial.finding import Failure

_SAMPLES = 2
"""The references run in NumPy and keep every value, so they get only so many."""


class Workarounds:
    """Repairs the session's model. `unrepaired` says why that failed, if it did."""

    def __init__(self, session: Session) -> None:
        self._small = small = few_samples(session, _SAMPLES, "few")
        self._judge, self._found = Judge(REGISTER), dict[Int8, dict[str, list[str]]]()
        self._reference = small.attempt(work_out)
        text, told = repair_against(small, to_json(small.study.network), self._reference)
        self.rewrites, self.unrepaired = UNCHANGED, told["reason"]
        self._changes = [
            {key: change[key] for key in ("layer", "rewrite", "defects")}
            for change in told["changes"]
        ]
        if text and self._changes:
            # The variables keep their order and their declared dtypes.
            network = network_of(json.loads(text), "the repaired model")
            network = replace(network, tensors=session.study.network.tensors)
            self.rewrites = UNCHANGED.then(REPAIR, graph=network)
            for each in (session, small):
                each.study = replace(each.study, network=network)
            self._reference = small.attempt(work_out)

    def in_float(self, setting: Int8) -> dict[str, list[str]]:
        """The layers that a defect would spoil in int8, each with the defects' names."""
        if setting.calibrator in OWN_CALIBRATORS:  # No defect tells these apart.
            setting = replace(setting, calibrator=OWN_CALIBRATORS[0])
        if setting not in self._found and isinstance(self._reference, Reference):
            way = Way("int8", is_fused=True, is_static=setting.is_calibrated, int8=setting)
            edits = self._small.attempt(suspects, self._reference, way, None, True)
            layers = self._found[setting] = {}
            for edit in [] if isinstance(edits, Failure) else edits:
                defect = BY_NAME[edit.rewrite]
                is_harmful = defect.int8 and defect.severity is not PRECISION
                if is_harmful and self._judge.is_present(self._small.worker, defect):
                    layers.setdefault(edit.layer, []).append(defect.name)
        return self._found.get(setting, {})

    def listed(self, setting: Int8) -> list[dict[str, Any]]:
        """Those that a model of this setting has."""
        return self._changes + [
            {"layer": layer, "rewrite": "Leave it in float32.", "defects": defects}
            for layer, defects in self.in_float(setting).items()
        ]
