"""Holds a quantized graph's outputs to the integer model, and says what its error is due to."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opcfg.backend.probes import cpu_saturates
from opcfg.graph.graph import Source
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.reference import evaluate
from opcfg.numerics.statistics import pair_statistics
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.int8_model import IntegerModel, Sums, ways_to_add
from opcfg.trial.outputs import compare_outputs
from opcfg.trial.quantized import Quantized, clipped_share
from opcfg.trial.scope import Assessment, Scope


def assess_outputs(
    scope: Scope, outputs: Sequence[Array], quantized: Quantized, found: Assessment
) -> None:
    graph, plain = scope.answers.graph, [right.values for right in scope.answers.outputs()]
    tried = {}
    for sums in ways_to_add(graph, cpu_saturates()):
        model = scope.answers.kept((quantized, sums), partial(IntegerModel, graph, quantized, sums))
        comparisons = tried[sums] = list(compare_outputs(scope, outputs, model.outputs, found))
        if not any(outcome.symptom for _, outcome in comparisons):
            break
    else:  # The nearest model tells best what is wrong.
        comparisons = min(tried.values(), key=lambda all_: max(c.ratio or 0 for _, c in all_))
    for port, (value, outcome) in enumerate(comparisons):
        if outcome.symptom is Symptom.VALUE:
            likeness = pair_statistics(plain[port], outputs[port])
            outcome = replace(outcome, message=f"{outcome.message} ({likeness})")
        found.note(value, outcome)
    found.observed["clipped_share"] = clipped_share(quantized, [scope.moment.data or graph.data])
    if found.wrong:
        return
    if sums.saturates:
        found.observed["saturated"] = [c.message for _, c in tried[Sums()] if c.symptom]

    def clip(source: Source, values: Array) -> Array:
        return np.clip(values, *model.limits[source]) if source in model.limits else values

    clipped = evaluate(graph, {name: widen(x) for name, x in graph.data.items()}, visit=clip)[0]
    with np.errstate(all="ignore"):
        by_clipping, by_rounding = (np.nansum((clipped - y) ** 2) for y in (plain[0], outputs[0]))
    found.observed["cause"] = "clipping" if by_clipping > by_rounding else "rounding"
    sqnr = pair_statistics(plain[0], outputs[0]).sqnr_db
    found.observed["sqnr_db"] = round(sqnr, 1) if np.isfinite(sqnr) else None
