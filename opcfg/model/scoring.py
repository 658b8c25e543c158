"""Chooses a run's metric, once, and adds up a model's score and each output's noise."""

import pkgutil
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph, Source
from opcfg.numerics.arrays import Array
from opcfg.quant import metrics
from opcfg.quant.detections import Detections, detection_outputs
from opcfg.quant.metrics import Columns, Function, Metric, Outputs, by_class
from opcfg.spec.errors import OpcfgError, did_you_mean

NAMES = ("accuracy", "agreement", "pixel-agreement", "cosine", "relative-error", "detections")
_MOST_DB = 200.0
_LEAST_VARIANCE = 1e-6
"""Of an output's energy, so that float32's own rounding does not fail a constant output."""
_SOFTMAXES = ("softmax", "log_softmax", "SoftmaxOutput", "SoftmaxActivation")
_HEADS = ("FullyConnected", "Pooling", "Convolution")
_RESHAPES = ("Flatten", "Reshape", "_npx_reshape", "_np_reshape", "squeeze", "Dropout", "_copy")
_SUPPRESSIONS = ("_contrib_box_nms", "_contrib_MultiBoxDetection")


@dataclass(frozen=True)
class Request:
    """What the user asked for. `function` is the one that `metric` is, or names."""

    metric: str | None
    function: Function | None
    output: int | None

    @classmethod
    def of(
        cls, network: Graph, metric: str | Function | None, output: str | int | None
    ) -> "Request":
        place = None if output is None else _place_of(network, str(output))
        if metric is None or callable(metric):
            return cls(None, metric, place)
        if ":" in metric:
            return cls(metric, _imported(metric), place)
        if metric not in NAMES and not re.fullmatch(r"top-?[1-9]\d{0,5}", metric):
            hint = did_you_mean(metric, NAMES) or f"; use {', '.join(NAMES)}, top-K or MODULE:NAME"
            raise OpcfgError(f"unknown metric {metric!r}{hint}")
        return cls(metric, None, place)


def output_names(network: Graph) -> list[str]:
    return [
        edge if isinstance(edge, str) else edge.node + f":{edge.port}" * bool(edge.port)
        for edge in network.outputs
    ]


def _place_of(network: Graph, output: str) -> int:
    names = output_names(network)
    for place, name in enumerate(names):
        if output in (name, f"{name}_output", str(place)):
            return place
    listed = ", ".join(f"{place} ({name})" for place, name in enumerate(names))
    raise OpcfgError(f"the model has no output {output!r}; it has {listed}")


def _imported(name: str) -> Function:
    try:
        function: Function = pkgutil.resolve_name(name.replace(".py:", ":"))
    except Exception as error:  # The user's module may raise anything.
        raise OpcfgError(
            f"cannot load the metric {name}: {type(error).__name__}: {error}"
        ) from None
    if not callable(function):
        raise OpcfgError(f"the metric {name} is not a function")
    return function


@dataclass(frozen=True)
class Scorer:
    """`why` tells how the metric was chosen, if the user gave none.

    agreement: reported beside a metric that needs labels.
    boxes: pairs up a detector's results before their noise is measured.
    """

    metric: Metric
    why: str
    agreement: Metric | None
    boxes: Detections | None


def choose(network: Graph, request: Request, batches: Iterable[Outputs]) -> Scorer:
    """From all of float32's outputs, so that the size of a batch plays no part."""
    place, is_probability, are_classes, winners = request.output or 0, True, True, set[int]()
    for batch in batches:
        scores = by_class(batch.right[place])
        is_probability &= bool(((scores >= 0) & (scores <= 1)).all())
        are_classes &= batch.labels is not None and _are_classes(batch.labels, scores)
        winners |= {*np.unique(scores.argmax(-1)).tolist()} if scores.size else set()
    threshold = 0.5 * is_probability
    chosen = tuple(range(len(batch.right))) if request.output is None else (place,)
    boxes = Detections("detections", detection_outputs(batch.right, place))
    is_detector = bool(boxes.outputs and network.find(*_SUPPRESSIONS))
    name, why = request.metric, ""
    if not (name or request.function):
        is_lone = len(chosen) == 1 and len(winners) > 1
        name, why = _default(network, place, batch.right[place].shape, are_classes, is_lone)
        why += "; for boxes, give --metric detections" * is_detector

    metric: Metric
    agreement = metrics.Agreement("agreement", place, threshold)
    if request.function:
        kind = metrics.OfAllSamples if name else metrics.OfEachBatch
        metric = kind(name or "metric", request.function, chosen)
    elif name == "detections" and not boxes.outputs:
        shapes = ", ".join(str(output.shape) for output in batch.right[place:])
        raise OpcfgError(
            "detections are one output of shape (images, boxes, 6), or three that end in 1, 1 and "
            f"4, with class, score and corners; this model has {shapes}"
        )
    else:
        assert name
        k = int(name.lstrip("top-")) if name.startswith("top") else 1
        metric = {
            "agreement": agreement,
            "pixel-agreement": metrics.PixelAgreement(name, place, threshold),
            "cosine": metrics.Cosine(name, place),
            "relative-error": metrics.RelativeError(name, chosen),
            "detections": boxes,
        }.get(name, metrics.Accuracy(name, place, threshold, k))
    is_labelled = isinstance(metric, metrics.Accuracy | metrics.OfEachBatch)
    is_paired = is_detector or metric is boxes
    return Scorer(metric, why, agreement if is_labelled else None, boxes if is_paired else None)


def _are_classes(labels: Array, scores: Array) -> bool:
    """As opposed to a regression's targets. Numbers that fit neither are refused as classes."""
    if labels.size != scores.size:
        return True
    if scores.shape[-1] == 1:
        return bool(np.isin(labels, (0, 1)).all())
    return bool((labels >= 0).all() and np.allclose(labels.sum(-1), 1, atol=0.01))


def _default(
    network: Graph, place: int, shape: Sequence[int], are_classes: bool, is_lone: bool
) -> tuple[str, str]:
    """`is_lone`: no other output is in question, and its largest element moves with the sample."""
    last = _last_operator(network, network.outputs[place])
    if are_classes:
        return "accuracy", "the labels are classes"
    if last in _SOFTMAXES and is_lone:
        return "pixel-agreement" if len(shape) > 3 else "agreement", "the output is a softmax"
    if last in _HEADS and is_lone and len(shape) == 2:
        return "agreement", "the output looks like logits; if not, give --metric relative-error"
    return "relative-error", "the model is not plainly a classifier"


def _last_operator(network: Graph, edge: Source) -> str:
    node = network.producer(edge)
    if node and node.operator in _RESHAPES:
        return _last_operator(network, node.sources[0])
    return node.operator if node else ""


def decibels(signal: float, noise: float) -> float | None:
    """SQNR from two energies, as JSON can hold it."""
    if not np.isfinite(signal + noise):
        return None
    if not noise:
        return _MOST_DB
    return float(np.clip(10 * np.log10(max(signal, 1e-300) / noise), -_MOST_DB, _MOST_DB))


class Tally:
    """Takes a model's outputs a batch at a time."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        kept = filter(None, [scorer.agreement, scorer.metric])
        self._columns: dict[Metric, list[Columns]] = {metric: [] for metric in kept}
        self._centred = np.zeros(2)
        self._moments: Any = 0

    def add(self, batch: Outputs) -> None:
        for metric, columns in self._columns.items():
            columns.append(metric.columns(batch))
        pairs = dict(enumerate(zip(batch.got, batch.right, strict=True)))
        pairs |= self._scorer.boxes.aligned(batch) if self._scorer.boxes else {}
        self._moments += np.array([_moments(*pair) for pair in pairs.values()])
        for pair in pairs.values():
            # What all classes share decides nothing, and would flatter the figure.
            got, right = (
                x - x.mean(-1, keepdims=True) if x.shape[-1] > 1 else x for x in map(by_class, pair)
            )
            self._centred += np.sum(right**2), np.sum((got - right) ** 2)

    def columns(self, metric: Metric) -> Columns:
        try:
            return [np.concatenate(parts) for parts in zip(*self._columns[metric], strict=True)]
        except ValueError:
            raise OpcfgError(f"{metric.name} needs outputs of one shape in all batches") from None

    def totals(self) -> dict[str, Any]:
        scores = {metric.name: metric.score(self.columns(metric)) for metric in self._columns}
        finite = {name: score if np.isfinite(score) else None for name, score in scores.items()}
        return {
            **finite,
            "score": finite[self._scorer.metric.name],
            "scored_by": self._scorer.metric.name,
            "sqnr_db": decibels(*self._centred),
            "output_sqnr_db": [_about_its_mean(*moments) for moments in self._moments],
        }


def _moments(got: Array, right: Array) -> tuple[float, ...]:
    right = right.astype(np.float64)
    return right.size, right.sum(), np.sum(right**2), np.sum((got - right) ** 2)


def _about_its_mean(count: float, total: float, energy: float, noise: float) -> float | None:
    """An offset tells nothing of the input, so only the output's variance counts as signal."""
    return decibels(max(energy - total**2 / max(count, 1), _LEAST_VARIANCE * energy), noise)
