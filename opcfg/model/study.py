"""A model and its data, checked once and kept in a folder where workers can read them."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.exported import load_symbol, read_params
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.model import Model
from opcfg.backend.signatures import registered_names
from opcfg.graph.graph import Graph, Source
from opcfg.graph.symbol_json import to_json
from opcfg.model import data as user_data
from opcfg.model.network import weighted
from opcfg.numerics import fills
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


@dataclass(frozen=True)
class Study:
    """`params` names the stored variables, and `counts` the batches of each set of data."""

    network: Graph
    folder: Path
    params: tuple[str, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def inputs(self) -> list[str]:
        """What the user must feed. A loss layer's label plays no part in prediction."""
        free = [name for name in self.network.tensors if name not in self.params]
        return [name for name in free if not name.endswith("_label")] or free

    def save(self, name: str, value: Any) -> None:
        try:
            with (self.folder / name).open("wb") as file:
                pickle.dump(value, file, protocol=5)
        except OSError as error:
            raise OpcfgError(f"cannot write in {self.folder}: {error.strerror}") from None

    def load(self, name: str) -> Any:
        """Only ever what `save` wrote, in a folder that is this run's own."""
        with (self.folder / name).open("rb") as file:
            return pickle.load(file)

    def batches(self, name: str) -> Iterator[dict[str, Array]]:
        return (self.load(f"{name}{number}") for number in range(self.counts[name]))

    def model(self, outputs: Sequence[Source], cut: Mapping[Source, str] | None = None) -> Model:
        return Model(
            load_symbol(to_json(self.network.cut(outputs, cut))), self.network.needs_numpy_shapes
        )


class Session:
    """A study, with the worker that does its MXNet work."""

    def __init__(self, study: Study, worker: Worker) -> None:
        self.study, self.worker = study, worker

    def attempt(self, work: Callable[..., Any], *args: Any) -> Any:
        """`work(study, *args)` in a fresh process, or how MXNet failed."""
        outcome = self.worker.call(partial(_guarded, work, self.study, *args), traced=False)
        return failure_of(outcome) if isinstance(outcome, Died | Hung) else outcome

    def ask(self, work: Callable[..., Any], *args: Any) -> Any:
        outcome = self.attempt(work, *args)
        if isinstance(outcome, Failure):
            raise OpcfgError(f"MXNet cannot run this model: {outcome}")
        return outcome

    def take(self, name: str, data: Any, labels: Any, size: int, most: int | None = None) -> None:
        """Reads a set of data through once, and refuses it if any batch is unfit."""
        study, count, is_zero = self.study, 0, True
        title = str(data) if isinstance(data, str | Path) else f"the {name} set"
        completions: dict[Any, dict[str, Array]] = {}
        for batch in user_data.batches(data, labels, study.inputs, size):
            for key, values in batch.items():
                require_finite(values, f"{title}: {key.strip('<>')} in batch {count + 1}")
            fed = {key: batch[key].astype(np.float32) for key in study.inputs}
            shapes = {key: values.shape for key, values in fed.items()}
            if not all(map(len, fed.values())):
                continue
            if (key := repr(shapes)) not in completions:
                completions[key] = self.ask(_labels_for, shapes, title)
            is_zero &= not any(values.any() for values in fed.values())
            study.save(f"{name}{count}", {**completions[key], **batch, **fed})
            if (count := count + 1) == most:
                break
        if not count:
            raise OpcfgError(f"{title} holds no samples")
        if is_zero and name == "calibration":
            raise OpcfgError(f"{title} is all zero, so it gives no range to calibrate")
        study.counts[name] = count

    def make_up_params(self, shapes: Mapping[str, Shape]) -> None:
        """For a model without a file of them: all variables but those in `shapes`."""
        self.study = replace(self.study, params=self.ask(_random_params, shapes))


@contextmanager
def session(network: Graph, params: Path | None, shared: Worker | None = None) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="opcfg-") as folder, Worker(TIMEOUT) as worker:
        opened = Session(Study(network, Path(folder)), shared or worker)
        opened.ask(_require_operators)
        names = opened.attempt(_stored_params, params) if params else ()
        if isinstance(names, Failure):
            raise OpcfgError(f"{params}: it is cut short, or not a file of MXNet parameters")
        opened.study = replace(opened.study, params=names)
        yield opened


def _guarded(work: Callable[..., Any], study: Study, *args: Any) -> Any:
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


def _inferred(study: Study, shapes: Mapping[str, Shape], problem: str) -> dict[str, Shape]:
    try:
        found, _ = symbols.infer_shapes(load_symbol(to_json(study.network)), shapes)
    except load_mxnet().MXNetError as error:
        raise OpcfgError(f"{problem}: {error_text(error)}") from None
    return {name: shape for name, shape in found.items() if shape is not None}


def _labels_for(study: Study, shapes: Mapping[str, Shape], title: str) -> dict[str, Array]:
    """Zeros for the inputs that prediction ignores, once these shapes are known to fit."""
    stored = {name: values.shape for name, values in study.load("params").items()}
    listed = ", ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
    found = _inferred(study, {**stored, **shapes}, f"{title}: {listed} does not fit the model")
    return {
        n: np.zeros(s, np.float32) for n, s in found.items() if n not in stored and n not in shapes
    }


def _random_params(study: Study, shapes: Mapping[str, Shape]) -> tuple[str, ...]:
    found = _inferred(study, shapes, f"the shapes {dict(shapes)} do not fit the model")
    params = {}
    for name in (name for name in study.network.tensors if name not in shapes):
        if name not in found:
            raise OpcfgError(
                f"the shape of {name!r} is unknown; give it, or the model's parameters"
            )
        rng, shape = fills.generator(name), found[name]
        # Scaled so that activations neither die out nor blow up.
        values = rng.normal(0, np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.1, shape)
        params[name] = (values + name.endswith(("var", "gamma"))).astype(np.float32)
    study.save("params", params)
    return tuple(params)
