"""Scores of a model's outputs, kept by sample so that they can be resampled."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.spec.errors import OpcfgError

Columns = Sequence[Array]
"""Arrays with a row for each sample."""
Function = Callable[[Any, Any], float]


@dataclass(frozen=True)
class Outputs:
    """One batch of `count` samples. `right` is what float32 gives, and `axis` the inputs' own."""

    got: Sequence[Array]
    right: Sequence[Array]
    labels: Array | None
    count: int
    axis: int = 0

    def samples_first(self, values: Array) -> Array:
        is_moved = values.shape[self.axis : self.axis + 1] == (self.count,)
        return np.moveaxis(values, self.axis, 0) if is_moved else values

    def sums(self, values: Array) -> Array:
        """By sample. What cannot be told apart by sample is shared evenly."""
        if values.size % self.count:
            return np.full(self.count, values.sum() / self.count)
        return np.asarray(self.samples_first(values).reshape(self.count, -1).sum(1), np.float64)

    def means(self, values: Array) -> Columns:
        return self.sums(values), np.full(self.count, values.size / self.count)


class Metric(ABC):
    """sign: -1 if lower is better.

    counts_events: the score falls by rare events, which few samples may not show at all.
    """

    name: str
    sign: ClassVar[int] = 1
    counts_events: ClassVar[bool] = True

    @abstractmethod
    def columns(self, batch: Outputs) -> Columns: ...

    def score(self, columns: Columns) -> float:
        part, whole = columns
        return float(part.sum() / whole.sum()) if whole.any() else 1.0


def by_class(output: Array) -> Array:
    """With the classes last. They lie on axis 1 of images."""
    output = output.astype(np.float64)
    if output.ndim > 3:
        return np.moveaxis(output, 1, -1)
    return output.reshape(-1, 1) if output.ndim < 2 else output


@dataclass(frozen=True)
class Agreement(Metric):
    """The share of places at which float32's class is among the `k` best.

    threshold: above it, a lone score means class 1.
    """

    name: str
    output: int
    threshold: float
    k: int = 1

    def columns(self, batch: Outputs) -> Columns:
        scores = self._scores(batch.got)
        best = np.argsort(-scores, axis=-1, kind="stable")[..., : self.k]
        return batch.means((best == self._truth(batch)[..., None]).any(-1))

    def _scores(self, outputs: Sequence[Array]) -> Array:
        scores = self._classes_last(outputs[self.output])
        if scores.shape[-1] > 1:
            return scores
        return np.concatenate([np.full_like(scores, self.threshold), scores], -1)

    def _classes_last(self, output: Array) -> Array:
        return by_class(output)

    def _truth(self, batch: Outputs) -> Array:
        return np.asarray(self._scores(batch.right).argmax(-1))


class PixelAgreement(Agreement):
    counts_events = False

    def _classes_last(self, output: Array) -> Array:
        if output.ndim < 3:
            raise OpcfgError(f"an output of shape {output.shape} has no pixels")
        return np.moveaxis(output.astype(np.float64), 1, -1)


class Accuracy(Agreement):
    """The same for the labels' class."""

    def _truth(self, batch: Outputs) -> Array:
        labels, scores = batch.labels, by_class(batch.right[self.output])
        if labels is None:
            raise OpcfgError(f"{self.name} needs labels; give --labels FILE")
        if labels.shape == scores.shape and scores.shape[-1] > 1:
            return np.asarray(labels.argmax(-1))
        classes = max(scores.shape[-1], 2)
        sizes, due = np.squeeze(labels).shape, np.squeeze(scores[..., 0]).shape
        if labels.size != scores[..., 0].size or (len(sizes) == len(due) and sizes != due):
            raise OpcfgError(
                f"labels of shape {labels.shape} do not fit an output of {scores.shape}"
            )
        if not np.isin(labels, np.arange(classes)).all():
            raise OpcfgError(f"a label must be a whole number from 0 to {classes - 1}")
        return labels.reshape(scores.shape[:-1])


@dataclass(frozen=True)
class Cosine(Metric):
    """The mean over the samples of a.b / (|a| |b|). Two zero vectors have 1."""

    name: str
    output: int
    counts_events = False

    def columns(self, batch: Outputs) -> Columns:
        a, b = (side[self.output].astype(np.float64) for side in (batch.got, batch.right))
        norms = np.sqrt(batch.sums(a * a) * batch.sums(b * b))
        is_same = batch.sums(np.abs(a - b)) == 0
        cosines = np.where(is_same, 1, batch.sums(a * b) / np.where(norms, norms, 1))
        return cosines, np.ones(batch.count)


@dataclass(frozen=True)
class RelativeError(Metric):
    """|got - right| / |right| in the 2-norm over all samples, for the worst of these outputs."""

    name: str
    outputs: tuple[int, ...]
    sign = -1
    counts_events = False

    def columns(self, batch: Outputs) -> Columns:
        pairs = [(batch.got[n], batch.right[n].astype(np.float64)) for n in self.outputs]
        noise = np.stack([batch.sums((got - right) ** 2) for got, right in pairs], 1)
        return noise, np.stack([batch.sums(right**2) for _, right in pairs], 1)

    def score(self, columns: Columns) -> float:
        noise, energy = (column.sum(0) for column in columns)
        return float(np.sqrt(noise / np.where(energy, energy, 1)).max())


@dataclass(frozen=True)
class OfEachBatch(Metric):
    """The mean over the samples of what a user's function gives for their batch."""

    name: str
    function: Function
    outputs: tuple[int, ...]

    def columns(self, batch: Outputs) -> Columns:
        value = _asked(self.function, [batch.got[n] for n in self.outputs], batch.labels)
        return np.full(batch.count, value), np.ones(batch.count)


@dataclass(frozen=True)
class OfAllSamples(Metric):
    """A user's function of all samples' outputs, and of their labels or else float32's outputs."""

    name: str
    function: Function
    outputs: tuple[int, ...]

    def columns(self, batch: Outputs) -> Columns:
        got, right = ([side[n] for n in self.outputs] for side in (batch.got, batch.right))
        truth = right if batch.labels is None else [batch.labels]
        columns = [batch.samples_first(values) for values in (*got, *truth)]
        for values in (values for values in columns if values.shape[:1] != (batch.count,)):
            raise OpcfgError(f"{self.name} needs a row for each sample, not shape {values.shape}")
        return columns

    def score(self, columns: Columns) -> float:
        # The function gets copies, since it may sort or scale them in place.
        copies, count = [column.copy() for column in columns], len(self.outputs)
        return _asked(self.function, copies[:count], _one_or_all(copies[count:]))


def _one_or_all(arrays: list[Array]) -> Any:
    return arrays if arrays[1:] else arrays[0]


def _asked(function: Function, outputs: list[Array], truth: Any) -> float:
    try:
        return float(function(_one_or_all(outputs), truth))
    except Exception as error:
        raise OpcfgError(f"the metric raised {type(error).__name__}: {error}") from error
