"""The five things to do with an exported model, from Python."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from opcfg.model import check, extract, observe
from opcfg.model import data as user_data
from opcfg.model.evaluation import Metric
from opcfg.model.matching import Match, match_layers
from opcfg.model.network import read_network
from opcfg.model.recipe import FLOAT32_BITS, Recipe, model_files, require_layers
from opcfg.model.repair.files import repair_files
from opcfg.model.search import Search
from opcfg.model.study import Session, session
from opcfg.numerics import fills
from opcfg.report.report import Report
from opcfg.runner.worker import Worker
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError, did_you_mean
from opcfg.spec.int8 import CHOICES, OWN_CALIBRATORS, Int8

File = str | PathLike[str]
Shapes = Mapping[str, Sequence[int]] | Sequence[int]
_MAX_INPUT = 2**27


def _ignore(total: int) -> None:
    """Progress that nobody watches."""


class ExportedModel:
    """A `-symbol.json` with its parameters, by default the `-0000.params` beside it.

    Data is a .npy or .npz file, an array, a dict of arrays, or an iterable of batches.
    """

    def __init__(self, symbol: File, params: File | None = None) -> None:
        self._symbol, self._network = Path(symbol), read_network(symbol)
        self._name = self._symbol.stem.removesuffix("-symbol")
        beside = self._symbol.with_name(f"{self._name}-0000.params")
        self._params = Path(params) if params else beside if beside.is_file() else None
        if self._params and not self._params.is_file():
            raise OpcfgError(f"{self._params}: no such file")
        self._progress: Callable[[int], None] = _ignore
        self._worker: Worker | None = None  # Many small models can share one, to start it once.

    def extract(
        self, out: File, data: Any = None, *, shapes: Shapes | None = None, batch_size: int = 2
    ) -> dict[str, str]:
        """Writes the config, as JSON if `out` ends so. It returns the layers left out, with why."""
        files.require_writable(out, self._files(data))
        config, left_out = self._config(data, shapes, batch_size)
        extract.write_config(out, config)
        return left_out

    def check(
        self,
        data: Any = None,
        *,
        shapes: Shapes | None = None,
        batch_size: int = 2,
        workers: int | None = None,
    ) -> Report:
        """A result for each layer and fused chain in the model's order, then for the whole."""
        with self._with_one_batch(data, shapes, batch_size) as opened:
            return check.check(opened, workers, self._progress)

    def repair(
        self, data: Any = None, *, out: File, shapes: Shapes | None = None, batch_size: int = 2
    ) -> dict[str, Any]:
        """Writes the model, rewritten around what goes wrong, unless `status` is "unrepaired"."""
        paths = self._output_paths(out)[:2]
        files.require_outputs(paths, self._files(data))
        with self._with_one_batch(data, shapes, batch_size) as opened:
            return repair_files(opened, self._symbol, self._params, paths)

    def observe(self, data: Any, *, batch_size: int = 32) -> dict[str, Any]:
        with self._with_params() as opened:
            opened.take("calibration", data, None, batch_size)
            found: dict[str, Any] = opened.ask(observe.observe)
            return found

    def sweep(
        self,
        data: Any,
        labels: Any = None,
        *,
        mantissa_bits: Sequence[int] = (FLOAT32_BITS,),
        **search: Any,
    ) -> dict[str, Any]:
        """`search` may hold `calibration`, `metric`, `calibrators`, `dtypes`, `granularities`,
        `exclude` and `batch_size`.
        """
        if not (mantissa_bits and all(bits in range(FLOAT32_BITS + 1) for bits in mantissa_bits)):
            raise OpcfgError(f"a mantissa has 0 to {FLOAT32_BITS} bits here, not {mantissa_bits}")
        with self._search(data, labels, **search) as searching:
            return searching.sweep(list(dict.fromkeys(mantissa_bits)), self._progress)

    def tune(
        self, data: Any, labels: Any = None, *, out: File, max_drop: float = 0.01, **search: Any
    ) -> dict[str, Any]:
        """Writes the model and its recipe if the target is `met`. It takes what `sweep` takes."""
        if not max_drop >= 0:
            raise OpcfgError(f"the largest drop is a number from 0 up, not {max_drop}")
        paths = self._output_paths(out)
        files.require_outputs(paths, self._files(data, labels, search.get("calibration")))
        with self._search(data, labels, **search) as searching:
            recipe, row = searching.tune(max_drop)
            if recipe:
                self._write(searching.session, recipe, paths)
                files.write_json(paths[2], recipe.content(), indent=1)
        verdict = {"met": recipe is not None, "max_drop": max_drop, **searching.facts}
        return {
            **verdict,
            "rows": [{**row, "is_best": bool(recipe)}],
            "files": [*map(str, paths)] * bool(recipe),
        }

    def rebuild(self, recipe: File, out: File) -> None:
        """Writes the model that `tune` wrote with this recipe. It needs no data."""
        paths, loaded = self._output_paths(out)[:2], Recipe.load(recipe)
        files.require_outputs(paths, self._files(recipe))
        with self._with_params() as opened:
            require_layers(opened.study, loaded.in_float)
            self._write(opened, loaded, paths)

    def _files(self, *others: Any) -> list[Path]:
        return [
            Path(f) for f in (self._symbol, self._params, *others) if isinstance(f, str | PathLike)
        ]

    @staticmethod
    def _output_paths(prefix: File) -> list[Path]:
        return [Path(f"{prefix}-{end}") for end in ("symbol.json", "0000.params", "recipe.json")]

    @staticmethod
    def _write(opened: Session, recipe: Recipe, paths: Sequence[Path]) -> None:
        symbol, params = opened.ask(model_files, recipe)
        files.write_bytes(paths[1], params)
        files.write_text(paths[0], symbol)

    def _config(
        self, data: Any, shapes: Shapes | None, size: int
    ) -> tuple[dict[str, Any], dict[str, str]]:
        with self._with_one_batch(data, shapes, size) as opened:
            return extract.extract(opened, self._name)

    @contextmanager
    def _with_params(self) -> Iterator[Session]:
        if self._params is None:
            raise OpcfgError(f"{self._symbol}: this needs the model's parameters; give --params")
        with session(self._network, self._params) as opened:
            yield opened

    @contextmanager
    def _with_one_batch(self, data: Any, shapes: Shapes | None, size: int) -> Iterator[Session]:
        if (data is None) == (not shapes):
            raise OpcfgError(
                "give either data, or each input's shape as in --shape data=1,3,224,224"
            )
        with session(self._network, self._params, self._worker) as opened:
            inputs = opened.study.inputs if self._params else [*self._network.tensors][:1]
            if shapes:
                data = [_random_batch(opened, _by_name(shapes, inputs, [*self._network.tensors]))]
            if self._params is None:
                named = list(data[0]) if shapes else inputs
                data = [next(user_data.batches(data, None, named, size), {})]
                opened.make_up_params({name: values.shape for name, values in data[0].items()})
            opened.take("data", data, None, size, most=1)
            yield opened

    @contextmanager
    def _search(
        self,
        data: Any,
        labels: Any,
        *,
        calibration: Any = None,
        metric: Metric | None = None,
        calibrators: Sequence[str] = OWN_CALIBRATORS,
        dtypes: Sequence[str] = ("auto",),
        granularities: Sequence[str] = CHOICES["granularity"],
        exclude: Sequence[str] = (),
        batch_size: int = 32,
    ) -> Iterator[Search]:
        settings = [
            Int8(*how) for how in itertools.product(calibrators, dtypes, granularities, ["smart"])
        ]
        if not settings:
            raise OpcfgError("there is no setting to try")
        with self._with_params() as opened:
            require_layers(opened.study, tuple(exclude))
            opened.take("data", data, labels, batch_size)
            if calibration is None:
                calibration = (
                    {n: b[n] for n in opened.study.inputs} for b in opened.study.batches("data")
                )
            opened.take("calibration", calibration, None, batch_size)
            yield Search(opened, list(dict.fromkeys(settings)), tuple(exclude), metric)


def _by_name(
    shapes: Shapes, inputs: Sequence[str], variables: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """A shape without a name is the first input's."""
    named = shapes if isinstance(shapes, Mapping) else {"": shapes}
    found = {name or inputs[0]: tuple(shape) for name, shape in named.items()}
    for name, shape in found.items():
        if name not in variables:
            hint = did_you_mean(name, variables) or f"; it has {', '.join(inputs)}"
            raise OpcfgError(f"the model has no input {name!r}{hint}")
        if not (shape and min(shape) > 0 and math.prod(shape) <= _MAX_INPUT):
            raise OpcfgError(
                f"the shape of {name} must hold from 1 to {_MAX_INPUT:,} elements, not {shape}"
            )
    for name in (name for name in inputs if name not in found):
        raise OpcfgError(f"the input {name!r} needs a shape too")
    return found


def _random_batch(opened: Session, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """Normal values, but ones for an input that a layer takes as indices or lengths."""
    matches = (match for match in opened.ask(match_layers).values() if isinstance(match, Match))
    indices = {
        edge
        for m in matches
        for name in m.inputs
        for edge in m.sources(name)
        if m.roles[name] == "index"
    }
    return {
        name: np.ones(shape) if name in indices else fills.generator(name).normal(size=shape)
        for name, shape in shapes.items()
    }
