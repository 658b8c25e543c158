"""Holds that a quantized graph errs by rounding and clipping, and by nothing else."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opcfg.graph.graph import Graph, Source
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.compare import Comparison, Evidence, compare
from opcfg.numerics.int8 import Budget, Plan, error_budgets, reach, representable
from opcfg.numerics.reference import evaluate
from opcfg.numerics.statistics import pair_statistics
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Link
from opcfg.trial.int8_exact import by_integer_model
from opcfg.trial.outputs import compare_outputs, with_leeway
from opcfg.trial.quantized import Quantized, clipped_share, parameter_names
from opcfg.trial.scope import Assessment, Scope


def assess_outputs(
    scope: Scope, outputs: Sequence[Array], quantized: Quantized, found: Assessment
) -> None:
    graph = scope.answers.graph
    budgets = scope.answers.kept(quantized, lambda: error_budgets(graph, _plan(graph, quantized)))
    comparisons = compare_outputs(scope, outputs, [budget.expected for budget in budgets], found)
    for port, (value, outcome) in enumerate(comparisons):
        output, budget = outputs[port], budgets[port]
        if outcome.symptom is Symptom.VALUE:
            likeness = pair_statistics(budget.unquantized, output)
            outcome = replace(outcome, message=f"{outcome.message} ({likeness})")
        budget = replace(budget, expected=with_leeway(scope, port, output, budget.expected))
        is_close = found.note(value, outcome) and found.note(value, _compare_gain(budget, output))
        models = by_integer_model(graph, quantized) if is_close else ()
        if exact := [compare(output, with_leeway(scope, port, output, right)) for right in models]:
            found.note(value, min(exact, key=lambda one: one.ratio or 0))
    found.observed["cause"] = "clipping" if budgets[0].is_mostly_clipping else "rounding"
    found.observed["clipped_share"] = clipped_share(quantized, [scope.moment.data or graph.data])
    if not found.wrong:
        sqnr = pair_statistics(budgets[0].unquantized, outputs[0]).sqnr_db
        found.observed["sqnr_db"] = round(sqnr, 1) if np.isfinite(sqnr) else None


def _compare_gain(budget: Budget, output: Array) -> Comparison:
    """Noise averages out over a tensor and a wrong scale does not."""
    gain = budget.gain(widen(output))
    ratio = abs(gain - 1) / budget.gain_allowed
    if ratio <= 1:
        return Comparison(ratio=ratio)
    message = f"output: {gain:.3f} times what it should be; allowed 1 +- {budget.gain_allowed:.3f}"
    right = np.where(np.isfinite(budget.expected.allowed), budget.expected.values, 0)
    evidence = Evidence(right / np.sum(right**2), 1.0, budget.gain_allowed)
    return Comparison(Symptom.GAIN, message, ratio, evidence)


def _plan(graph: Graph, quantized: Quantized) -> Plan:
    dtype = quantized.setting.dtype
    largest: dict[Source, float] = {}

    def measure(source: Source, values: Array) -> Array:
        largest[source] = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        return values

    evaluate(graph, {name: widen(values) for name, values in graph.data.items()}, visit=measure)
    results = {Link(node.name): quantized.ranges.get(f"{node.name}_output") for node in graph.nodes}
    may_clip: dict[Source, tuple[float, float]] = {
        link: representable(ends or (-np.inf, np.inf), dtype) for link, ends in results.items()
    }
    inputs = quantized.input_limits()
    uses = [source for node in graph.nodes for source in node.sources]
    # Of two consumers, one may still get the floats.
    may_clip |= {name: ends for name, ends in inputs.items() if uses.count(name) > 1}
    computing = (
        s for s in graph.nodes if s.facts.accuracy_for(s.attrs) != EXACT or results[Link(s.name)]
    )
    rounded: Sequence[Source] = [*inputs, *parameter_names(graph, ["weight", "bias"])]
    steps = {}
    for source in [*rounded, *(Link(node.name) for node in computing)]:
        held = reach(inputs.get(source) or may_clip.get(source) or (0, 0))
        is_input = source in inputs
        widest = (
            largest[source] if np.isinf(held) else held if is_input else max(held, largest[source])
        )
        steps[source] = widest / 127
    for node in graph.nodes:
        if node.facts.operator == "Convolution":  # Some kernels halve the scale of the weights.
            steps[str(node.inputs["weight"])] *= 2
        if node.facts.operator == "Pooling":  # A mean is small, but it keeps its input's scale.
            (source,), result = node.sources, Link(node.name)
            if result in steps:
                steps[result] = max(steps[result], steps.get(source, largest[source] / 127))
    may_clip = {source: ends for source, ends in may_clip.items() if np.isfinite(ends).any()}
    return Plan(
        steps, {name: ends for name, ends in inputs.items() if name not in may_clip}, may_clip
    )
