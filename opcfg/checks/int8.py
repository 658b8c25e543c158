"""`int8`: MXNet's quantized graph errs by rounding and clipping, and by nothing else."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opcfg.backend.model import Model
from opcfg.backend.probes import cpu_saturates
from opcfg.backend.quantizer import Arrays
from opcfg.checks import int8_exact, int8_graph
from opcfg.checks.quantized import (
    Quantized,
    batch_names,
    clipped_share,
    parameter_names,
    quantize_graph,
)
from opcfg.checks.trial import Trial
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.compare import Comparison, compare_all
from opcfg.numerics.graph import Graph, Source
from opcfg.numerics.int8 import Budget, Plan, error_budgets, reach, representable
from opcfg.numerics.reference import evaluate
from opcfg.numerics.statistics import pair_statistics
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Link

_CALIBRATION_BATCHES = 4
_PRODUCTS = re.compile("Convolution|FullyConnected|batch_dot|matmul")
_OF_SATURATION = ("value", "gain", "not-finite", "lost-nan")
"""What an overflowed sum can look like. One that changed sign leaves the domain of `sqrt`."""


def check_int8(trial: Trial) -> None:
    _check(trial, trial.graph, 1.0)
    may_saturate = any(map(_PRODUCTS.search, trial.case.ops)) and cpu_saturates()
    if not (may_saturate and any(f.symptom in _OF_SATURATION for f in trial.findings)):
        return
    # Without VNNI, two adjacent products are added in int16. With every other weight zero, or with
    # small data where there are no weights, no such sum overflows and real defects remain.
    first = dict(trial.observed)
    trial.findings.clear()
    trial.ratios.clear()
    weights = {n: trial.graph.data[n].copy() for n in parameter_names(trial.graph, ["weight"])}
    for values in weights.values():
        values[:, 1::2] = 0
    _check(trial, trial.graph.with_data(weights), 1.0 if weights else 0.25)
    trial.observed.update(first, cause="defect" if trial.findings else "saturation")


def _check(trial: Trial, graph: Graph, scale: float) -> None:
    setting = trial.case.int8
    assert setting
    calibration = [_batch(trial, graph, number) for number in range(_CALIBRATION_BATCHES)]
    quantized = trial.tamper("quantized", quantize_graph(graph, setting, calibration))
    int8_graph.require_quantized(trial, quantized)
    int8_graph.require_calibrated(trial, quantized, calibration)
    batch = _batch(trial, graph, "evaluation", scale)
    with trial.stage("conversions"):
        int8_exact.judge_conversions(trial, quantized, batch)
    model = Model(quantized.symbol, numpy_shapes=False)
    outputs, budgets = _judge(trial, graph, quantized, model, batch)
    cause = "clipping" if budgets[0].is_mostly_clipping else "rounding"
    trial.observed["clipped_share"] = clipped_share(quantized, [batch])
    if not trial.findings:
        sqnr = pair_statistics(budgets[0].unquantized, outputs[0]).sqnr_db
        trial.observed["sqnr_db"] = round(sqnr, 1) if np.isfinite(sqnr) else None
        with trial.stage("integer model"):
            int8_exact.judge_by_integer_model(trial, graph.with_data(batch), quantized, outputs[0])
        with trial.stage("static_shape, a batch of another scale"):
            model = Model(
                quantized.symbol, False, active=True, static_alloc=True, static_shape=True
            )
            model.run({**quantized.params, **batch})
            other = scale * (0.5 if setting.is_calibrated else 6)
            _judge(trial, graph, quantized, model, _batch(trial, graph, "later", other))
    trial.observed["cause"] = "defect" if trial.findings else cause


def _batch(trial: Trial, graph: Graph, label: object, scale: float = 1.0) -> dict[str, Array]:
    batch = {}
    for name in batch_names(graph):
        tensor, like = graph.tensors[name], graph.data[name]
        rng = fills.generator(trial.subject.seed, trial.case.id, name, label)
        values = fills.draw(tensor, like.shape, like.dtype.name, rng)
        batch[name] = values * np.float32(scale) if tensor.role == "data" else values
    return batch


def _judge(
    trial: Trial, graph: Graph, quantized: Quantized, model: Model, batch: Arrays
) -> tuple[list[Array], list[Budget]]:
    graph = graph.with_data(batch)
    budgets = error_budgets(graph, _plan(graph, quantized))
    fed = {**quantized.params, **trial.tamper("batch", batch)}
    outputs = [trial.read(output) for output in model.call(model.arrays(fed))]
    for port, outcome in enumerate(compare_all(outputs, [budget.expected for budget in budgets])):
        if outcome.symptom == "value":
            likeness = pair_statistics(budgets[port].unquantized, outputs[port])
            outcome = replace(outcome, message=f"{outcome.message} ({likeness})")
        if trial.note(outcome):
            trial.note(_compare_gain(budgets[port], outputs[port]))
    return outputs, budgets


def _compare_gain(budget: Budget, output: Array) -> Comparison:
    """Noise averages out over a tensor and a wrong scale does not."""
    gain = budget.gain(widen(output))
    ratio = abs(gain - 1) / budget.gain_allowed
    message = f"output: {gain:.3f} times what it should be; allowed 1 +- {budget.gain_allowed:.3f}"
    return Comparison("gain", message, ratio) if ratio > 1 else Comparison(ratio=ratio)


def _plan(graph: Graph, quantized: Quantized) -> Plan:
    dtype = quantized.quantizer.setting.dtype
    largest: dict[Source, float] = {}

    def measure(source: Source, values: Array) -> Array:
        largest[source] = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        return values

    evaluate(graph, {name: widen(values) for name, values in graph.data.items()}, visit=measure)
    results = {Link(step.name): quantized.ranges.get(f"{step.name}_output") for step in graph.steps}
    may_clip: dict[Source, tuple[float, float]] = {
        link: representable(ends or (-np.inf, np.inf), dtype) for link, ends in results.items()
    }
    inputs = quantized.input_limits()
    uses = [source for step in graph.steps for source in step.sources()]
    # Of two consumers, one may still get the floats.
    may_clip |= {name: ends for name, ends in inputs.items() if uses.count(name) > 1}
    computing = (
        s for s in graph.steps if s.facts.accuracy_for(s.attrs) != EXACT or results[Link(s.name)]
    )
    rounded: Sequence[Source] = [*inputs, *parameter_names(graph, ["weight", "bias"])]
    steps = {}
    for source in [*rounded, *(Link(step.name) for step in computing)]:
        held = reach(inputs.get(source) or may_clip.get(source) or (0, 0))
        is_input = source in inputs
        widest = (
            largest[source] if np.isinf(held) else held if is_input else max(held, largest[source])
        )
        steps[source] = widest / 127
    for step in graph.steps:
        if step.facts.operator == "Convolution":  # Some kernels halve the scale of the weights.
            steps[str(step.inputs["weight"])] *= 2
        if step.facts.operator == "Pooling":  # A mean is small, but it keeps its input's scale.
            (source,), result = step.sources(), Link(step.name)
            if result in steps:
                steps[result] = max(steps[result], steps.get(source, largest[source] / 127))
    may_clip = {source: ends for source, ends in may_clip.items() if np.isfinite(ends).any()}
    return Plan(
        steps, {name: ends for name, ends in inputs.items() if name not in may_clip}, may_clip
    )
