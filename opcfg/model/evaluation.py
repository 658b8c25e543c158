"""Runs a recipe's model over the data, against the float model."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.model import Model
from opcfg.graph.symbol_json import to_json
from opcfg.model.data import LABELS
from opcfg.model.network import weighted
from opcfg.model.recipe import Recipe, cook, layers_in_int8
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.spec.errors import OpcfgError

Metric = Callable[[Any, Any], float]
"""Takes a batch's output, or the list of them if there are several, and its labels or None."""

_MOST_DB = 200.0
_TIMED_CALLS = 5


def decibels(signal: float, noise: float) -> float | None:
    """SQNR from two energies, as JSON can hold it."""
    if not np.isfinite(signal + noise):
        return None
    return (
        float(np.clip(10 * np.log10(max(signal, 1e-300) / noise), -_MOST_DB, _MOST_DB))
        if noise
        else _MOST_DB
    )


def run_float(study: Study, metric: Metric | None) -> dict[str, Any]:
    """Keeps the unfused model's outputs, as what every recipe is measured against."""
    model, params = study.model(study.network.outputs), study.load("params")
    tally = _Tally(metric)
    for number, batch in enumerate(study.batches("data")):
        outputs = model.run({**params, **batch})
        study.save(f"right{number}", outputs)
        tally.add(outputs, outputs, batch.get(LABELS))
    return tally.totals()


def evaluate(
    study: Study, recipe: Recipe, metric: Metric | None, most: int | None = None
) -> dict[str, Any]:
    """`most` limits the batches."""
    symbol, params = cook(to_json(study.network), study.load("params"), recipe)
    is_dynamic = recipe.setting is not None and not recipe.setting.is_calibrated
    # A static block keeps its prepared weights, but would keep a dynamic range too.
    modes = {"static_alloc": not is_dynamic, "static_shape": not is_dynamic}
    model = Model(symbol, study.network.needs_numpy_shapes, None, "", active=True, **modes)
    tally, latency = _Tally(metric), None
    stored = {name: to_mxnet(values) for name, values in params.items()}
    for number, batch in enumerate(itertools.islice(study.batches("data"), most)):
        fed = {name: to_mxnet(values) for name, values in recipe.rounded(batch).items()}
        outputs = [to_numpy(output) for output in model.call(stored | fed)]
        tally.add(outputs, study.load(f"right{number}"), batch.get(LABELS))
        latency = latency or min(
            _seconds(model, stored | fed) for _ in range(1 if most else _TIMED_CALLS)
        )
    in_int8 = layers_in_int8(study, symbol)
    return {
        **tally.totals(),
        "latency_ms": 1000 * (latency or 0),
        "size_bytes": sum(values.nbytes for values in params.values()),
        "int8_layers": in_int8,
        "int8_share": len(in_int8) / max(len(weighted(study.network)), 1),
    }


def _seconds(model: Model, arrays: dict[str, Any]) -> float:
    start = time.perf_counter()
    for output in model.call(arrays):
        output.wait_to_read()
    return time.perf_counter() - start


class _Tally:
    """Means over the samples.

    Classes lie along the first output's last axis, or axis 1 of images.
    """

    def __init__(self, metric: Metric | None) -> None:
        self.metric = metric
        self.sums: dict[str, float] = {}
        self.samples, self.signal, self.noise = 0, 0.0, 0.0

    def add(self, outputs: Sequence[Array], right: Sequence[Array], labels: Array | None) -> None:
        got, wanted = _by_class(outputs[0]), _by_class(right[0])
        figures = {"agreement": np.mean(_classes(got) == _classes(wanted))}
        if self.metric:
            figures["metric"] = self._ask_metric(outputs, labels)
        elif labels is not None:
            figures["accuracy"] = np.mean(_classes(got) == _truth(labels, got))
        self.samples += len(got)
        for name, value in figures.items():
            self.sums[name] = self.sums.get(name, 0.0) + float(value) * len(got)
        for mine, theirs in zip(outputs, right, strict=True):
            # What all classes share decides nothing, and would flatter the figure.
            a, b = (
                x - x.mean(-1, keepdims=True) * (x.shape[-1] > 1)
                for x in map(_by_class, (mine, theirs))
            )
            self.signal += float(np.sum(b**2))
            self.noise += float(np.sum((a - b) ** 2))

    def _ask_metric(self, outputs: Sequence[Array], labels: Array | None) -> float:
        assert self.metric
        try:
            return float(self.metric(list(outputs) if outputs[1:] else outputs[0], labels))
        except Exception as error:
            raise OpcfgError(f"the metric raised {type(error).__name__}: {error}") from error

    def totals(self) -> dict[str, Any]:
        means = {
            n: total / self.samples if np.isfinite(total) else None
            for n, total in self.sums.items()
        }
        scored = next(name for name in ("metric", "accuracy", "agreement") if name in means)
        return {
            **means,
            "score": means[scored],
            "scored_by": scored,
            "sqnr_db": decibels(self.signal, self.noise),
        }


def _by_class(output: Array) -> Array:
    output = output.astype(np.float64)
    return (
        np.moveaxis(output, 1, -1)
        if output.ndim > 3
        else output.reshape(-1, 1)
        if output.ndim < 2
        else output
    )


def _classes(scores: Array) -> Array:
    """One score decides between two classes: it is a probability if all lie from 0 to 1."""
    if scores.shape[-1] > 1:
        return np.asarray(scores.argmax(-1))
    return (scores[..., 0] > 0.5 * bool(((scores >= 0) & (scores <= 1)).all())).astype(int)


def _truth(labels: Array, scores: Array) -> Array:
    if labels.shape == scores.shape and scores.shape[-1] > 1:
        return np.asarray(labels.argmax(-1))
    classes = max(scores.shape[-1], 2)
    sizes, due = np.squeeze(labels).shape, np.squeeze(scores[..., 0]).shape
    if labels.size != scores[..., 0].size or (len(sizes) == len(due) and sizes != due):
        raise OpcfgError(f"labels of shape {labels.shape} do not fit an output of {scores.shape}")
    if not np.isin(labels, np.arange(classes)).all():
        raise OpcfgError(f"a label must be a whole number from 0 to {classes - 1}")
    return labels.reshape(scores.shape[:-1])
