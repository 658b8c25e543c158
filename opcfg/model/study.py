"""A model and its data, checked once and kept in a folder where workers can read them."""

import math
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from opcfg.backend.exported import load_symbol, read_params
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics, use_legacy_shapes
from opcfg.backend.model import Model
from opcfg.backend.signatures import registered_names
from opcfg.graph.graph import Graph, Source
from opcfg.graph.symbol_json import to_json
from opcfg.model import data as user_data
from opcfg.model import fitting
from opcfg.model.network import label_inputs, weighted
from opcfg.numerics.arrays import Array
from opcfg.quant.observer import require_finite
from opcfg.runner.host import Died, Hung
from opcfg.runner.survival import failure_of
from opcfg.runner.worker import Worker
from opcfg.spec.errors import OpcfgError
from opcfg.spec.tensor import Shape
from opcfg.trial.finding import Failure, raised

TIMEOUT = 86_400.0
"""A pass over a user's data may rightly take hours."""


class OutOfTime(Exception):
    """The session's deadline has passed."""


@dataclass(frozen=True)
class Study:
    """`params` names the stored variables, and `counts` the batches of each set of data.

    axes: those that count the samples, as `data.Axes` has them.
    is_legacy: the model fits its data only with MXNet 1's meaning of shapes, and so gets that.
    held: values that stand in for the files of their names.
    """

    network: Graph
    folder: Path
    params: tuple[str, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)
    axes: Mapping[str, int] = field(default_factory=dict)
    is_legacy: bool = False
    held: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> list[str]:
        """What the user must feed. A loss layer's label plays no part in prediction."""
        free = [name for name in self.network.tensors if name not in self.params]
        labels = label_inputs(self.network)
        return [name for name in free if name not in labels] or free

    @property
    def model_paths(self) -> tuple[Path, Path]:
        """Of the symbol and parameters of the model that is being tried."""
        return self.folder / "model-symbol.json", self.folder / "model.params"

    def count(self, batch: Mapping[str, Array]) -> int:
        """The samples in a batch."""
        return int(batch[self.inputs[0]].shape[self.axes.get(self.inputs[0], 0)])

    def some_of(self, batch: Mapping[str, Array], samples: Array) -> dict[str, Array]:
        """These samples of each array that has one row for each."""
        count, axes = self.count(batch), {name: self.axes.get(name, 0) for name in batch}
        return {
            name: v.take(samples, axes[name]) if v.shape[axes[name]] == count else v
            for name, v in batch.items()
        }

    def save(self, name: str, value: Any) -> None:
        try:
            with (self.folder / name).open("wb") as file:
                pickle.dump(value, file, protocol=5)
        except OSError as error:
            raise OpcfgError(f"cannot write in {self.folder}: {error.strerror}") from None

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def load(self, name: str) -> Any:
        """Only ever what `save` wrote, in a folder that is this run's own."""
        if name in self.held:
            return self.held[name]
        with (self.folder / name).open("rb") as file:
            return pickle.load(file)

    def batches(self, name: str) -> Iterator[dict[str, Array]]:
        return (self.load(f"{name}{number}") for number in range(self.counts[name]))

    def model(self, outputs: Sequence[Source], cut: Mapping[Source, str] | None = None) -> Model:
        return self.model_of(self.network.cut(outputs, cut))

    def model_of(self, part: Graph) -> Model:
        return Model(load_symbol(to_json(part)), self.network.needs_numpy_shapes)


class Session:
    """A study, with the worker that does its MXNet work until `deadline` by `time.monotonic`."""

    def __init__(self, study: Study, worker: Worker, deadline: float = math.inf) -> None:
        self.study, self.worker, self.deadline = study, worker, deadline

    def attempt(self, work: Callable[..., Any], *args: Any) -> Any:
        """`work(study, *args)` in a fresh process, or how MXNet failed."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        with self.worker.waiting_at_most(left):
            outcome = self.worker.call(partial(_guarded, work, self.study, *args), traced=False)
        if isinstance(outcome, Hung) and time.monotonic() >= self.deadline:
            raise OutOfTime
        return failure_of(outcome) if isinstance(outcome, Died | Hung) else outcome

    def each(self, work: Callable[..., Any], items: Sequence[Any], *args: Any) -> Iterator[Any]:
        """`work(study, item, *args)` for each item in turn, or how MXNet failed.

        They share a process until one fails. The session is free for other work after that one.
        """
        while items:
            calls = [partial(_guarded, work, self.study, item, *args) for item in items]
            outcomes = list(self.worker.run(calls, is_last=_is_failure))[: len(items)]
            items = items[len(outcomes) :]
            yield from (failure_of(o) if isinstance(o, Died | Hung) else o for o in outcomes)

    def ask(self, work: Callable[..., Any], *args: Any) -> Any:
        outcome = self.attempt(work, *args)
        if isinstance(outcome, Failure):
            raise OpcfgError(f"MXNet cannot run this model: {outcome}")
        return outcome

    def take(self, name: str, data: Any, labels: Any, size: int, most: int | None = None) -> None:
        """Reads a set of data through once, and refuses it if any batch is unfit."""
        study, count, is_zero = self.study, 0, True
        title = str(data) if isinstance(data, str | Path) else f"the {name} set"
        fits: dict[str, tuple[dict[str, str], dict[str, Array]]] = {}
        for batch in user_data.batches(data, labels, study.inputs, size, study.axes):
            places = {key: f"{title}: {key.strip('<>')} in batch {count + 1}" for key in batch}
            for key, values in batch.items():
                require_finite(values, places[key])
            shapes = {key: batch[key].shape for key in study.inputs}
            if not all(batch[key].size for key in shapes):
                continue
            choices = {
                key: fitting.dtype_choices(batch[key], study.network.tensors[key].dtype)
                for key in shapes
            }
            if (form := repr((shapes, choices))) not in fits:
                fits[form] = self._fitted(f"{title}: ", _fit, shapes, choices)
            dtypes, zeros = fits[form]
            fed = {key: fitting.fed_as(batch[key], dtypes[key], places[key]) for key in shapes}
            is_zero &= not any(values.any() for values in fed.values())
            real = {key: values * 1.0 for key, values in batch.items() if key not in fed}
            study.save(f"{name}{count}", {**zeros, **real, **fed})
            if (count := count + 1) == most:
                break
        if not count:
            raise OpcfgError(f"{title} holds no samples")
        if is_zero and name == "calibration":
            raise OpcfgError(f"{title} is all zero, so it gives no range to calibrate")
        study.counts[name] = count

    def make_up_params(self, shapes: Mapping[str, Shape]) -> None:
        """For a model without a file of them: all variables but those in `shapes`."""
        names = self._fitted("", _random_params, shapes)
        self.study = replace(self.study, params=names)

    def _fitted(
        self, prefix: str, work: Callable[..., Any], shapes: Mapping[str, Shape], *args: Any
    ) -> Any:
        """Like `ask`, but it turns to legacy shapes if only those make these fit."""
        outcome = self.attempt(work, shapes, *args)
        if not isinstance(outcome, Failure):
            return outcome
        legacy = Session(replace(self.study, is_legacy=True), self.worker)
        if not isinstance(other := legacy.attempt(work, shapes, *args), Failure):
            self.study = legacy.study
            return other
        listed = ", ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
        raise OpcfgError(f"{prefix}{listed} does not fit the model: {outcome}")


@contextmanager
def session(network: Graph, params: Path | None, shared: Worker | None = None) -> Iterator[Session]:
    with (
        tempfile.TemporaryDirectory(prefix="opcfg-") as folder,
        Worker(TIMEOUT, pooled=True) as worker,
    ):
        opened = Session(Study(network, Path(folder)), shared or worker)
        opened.ask(_require_operators)
        names = opened.attempt(_stored_params, params.absolute()) if params else ()
        if isinstance(names, Failure):
            raise OpcfgError(f"{params}: it is cut short, or not a file of MXNet parameters")
        opened.study = replace(opened.study, params=names)
        yield opened


def _is_failure(outcome: object) -> bool:
    return isinstance(outcome, Failure)


def _guarded(work: Callable[..., Any], study: Study, *args: Any) -> Any:
    use_legacy_shapes(study.is_legacy)
    tempfile.tempdir = str(study.folder)  # A worker that is killed cannot clean up after itself.
    try:
        with shape_semantics(study.network.needs_numpy_shapes):
            return work(study, *args)
    except load_mxnet().MXNetError as error:
        return raised(error_text(error))


def _require_operators(study: Study) -> None:
    known = set(registered_names())
    for layer in study.network.nodes:
        if layer.facts.operator not in known:
            version = load_mxnet().__version__
            raise OpcfgError(
                f"layer {layer.name!r} needs {layer.facts.operator}, which MXNet {version} lacks"
            )
    load_symbol(to_json(study.network))


def _stored_params(study: Study, path: Path) -> tuple[str, ...]:
    stored, variables = read_params(path), study.network.tensors
    params = {name: stored[name] for name in variables if name in stored}
    weights = (edge for layer in weighted(study.network) for edge in layer.sources[1:])
    lacking = [name for name in weights if name in variables and name not in params]
    if lacking:
        raise OpcfgError(f"{path} lacks the parameter {lacking[0]!r}; is it another model's?")
    study.save("params", params)
    return tuple(params)


def _fit(study: Study, shapes: Mapping[str, Shape], choices: Mapping[str, Sequence[str]]) -> Any:
    return fitting.fit(study.network, study.load("params"), shapes, choices)


def _random_params(study: Study, shapes: Mapping[str, Shape]) -> tuple[str, ...]:
    params = fitting.random_params(study.network, shapes)
    study.save("params", params)
    return tuple(params)
