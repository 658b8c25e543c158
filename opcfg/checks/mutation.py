"""Holds that inputs change only where their entry declares it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.checks.trial import Trial
from opcfg.numerics.arrays import widen
from opcfg.numerics.compare import compare
from opcfg.numerics.reference import Expected, expect_updates


def judge_inputs(trial: Trial, arrays: Mapping[str, Any], training: bool = False) -> None:
    has_updates = any(step.facts.updates for step in trial.graph.steps)
    known = trial.subject.known(training) if has_updates else {}
    updates = expect_updates(trial.graph, training, known)
    for name, array in arrays.items():
        before, after = trial.graph.data[name], trial.read(array, "input")
        outcome = compare(after, Expected(widen(before), before.dtype.name, np.zeros(())), name)
        if outcome.symptom and name not in trial.observed.setdefault("mutated", []):
            trial.observed["mutated"].append(name)
        if name in updates:
            outcome = compare(after, updates[name], name)
        if outcome.symptom:
            outcome = replace(outcome, symptom="update" if name in updates else "mutation")
        trial.note(outcome)
