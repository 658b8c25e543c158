"""The five things to do with an exported model, from Python."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from opcfg.model import check, extract, observe
from opcfg.model.against import require_comparable
from opcfg.model.answers import read_answers
from opcfg.model.integers import has_integers
from opcfg.model.matching import entries_by_operator
from opcfg.model.network import params_beside, read_network
from opcfg.model.one_batch import Shapes, take_one_batch, with_batch_axes
from opcfg.model.recipe import FLOAT32_BITS, Recipe, build, require_layers
from opcfg.model.repair.files import repair_files
from opcfg.model.rewrites import fingerprint
from opcfg.model.scoring import Request
from opcfg.model.study import Session, session
from opcfg.model.trials import Trials, sweep
from opcfg.model.tuning.holdout import hold_out, take_holdout
from opcfg.model.tuning.search import Target
from opcfg.model.tuning.verdict import Tuner
from opcfg.quant.metrics import Function
from opcfg.report.report import Report
from opcfg.runner.worker import Worker
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import CHOICES, OWN_CALIBRATORS, Int8

File = str | PathLike[str]


def _ignore(total: int | None) -> None:
    """Progress that nobody watches."""


def _warm_up() -> None:
    """Being of this module, it also makes a worker import every step of every command."""
    entries_by_operator()


class ExportedModel:
    """A `-symbol.json` with its parameters, by default those of the latest epoch beside it.

    Data is a .npy or .npz file, an array, a dict of arrays, or an iterable of batches.
    `batch_axis` counts its samples: one axis for all inputs, or one for each name.
    """

    def __init__(
        self, symbol: File, params: File | None = None, *, batch_axis: int | Mapping[str, int] = 0
    ) -> None:
        self._symbol, self._network = Path(symbol), read_network(symbol)
        self._name = self._symbol.stem.removesuffix("-symbol")
        self._params = Path(params) if params else params_beside(self._symbol)
        self._batch_axis = batch_axis
        if self._params and not self._params.is_file():
            raise OpcfgError(f"{self._params}: no such file")
        self._progress: Callable[[int | None], None] = _ignore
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
        save: File | None = None,
        against: File | None = None,
    ) -> Report:
        """A result for each layer and fused chain in the model's order, then for the whole.

        `save` stores the answers. `against` compares them with stored ones, on the data that those
        were saved with unless any is given.
        """
        files.require_outputs([Path(save) if save else None], self._files(data, against))
        answers = read_answers(against) if against else None
        if answers and answers.inputs and data is None and not shapes:
            data = [{name: answers.array(key) for name, key in answers.inputs.items()}]
        with self._with_one_batch(data, shapes, batch_size) as opened:
            if answers:
                require_comparable(opened.study, answers)
            report = check.check(opened, workers, self._progress, save, answers)
        told: dict[str, Any] = {
            "params": self._params and str(self._params),
            "against": against and str(against),
        }
        told |= {"int8": True} if any(map(has_integers, self._network.nodes)) else {}
        return replace(report, environment={**report.environment, **told})

    def repair(
        self, data: Any = None, *, out: File, shapes: Shapes | None = None, batch_size: int = 2
    ) -> dict[str, Any]:
        """Writes the model, rewritten around what goes wrong, unless `status` is "unrepaired"."""
        for layer in filter(has_integers, self._network.nodes):
            raise OpcfgError(
                f"{self._symbol}: layer {layer.name!r} is in int8, which repair does not rewrite; "
                "give the float model to `opcfg model tune`, which works around int8's defects too"
            )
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
        """`search` may hold `calibration`, `metric`, `output`, `calibrators`, `dtypes`,
        `granularities`, `exclude`, `batch_size` and `minutes`.

        After those minutes, or Ctrl-C, it is `stopped` and has the rows that are done.
        """
        if not (mantissa_bits and all(bits in range(FLOAT32_BITS + 1) for bits in mantissa_bits)):
            raise OpcfgError(f"a mantissa has 0 to {FLOAT32_BITS} bits here, not {mantissa_bits}")
        with self._search(data, labels, None, **search) as (opened, trials, settings):
            return sweep(opened, trials, settings, list(dict.fromkeys(mantissa_bits)))

    def tune(
        self,
        data: Any,
        labels: Any = None,
        *,
        out: File,
        max_drop: float = 0.01,
        min_sqnr: float = 15.0,
        holdout: Any = None,
        holdout_labels: Any = None,
        **search: Any,
    ) -> dict[str, Any]:
        """Writes the model and its recipe if the target is `met`. It takes what `sweep` takes.

        The target is judged on `holdout`, or else on half of the data, which the search never sees.
        """
        if not max_drop >= 0:
            raise OpcfgError(f"the largest drop is a number from 0 up, not {max_drop}")
        if not math.isfinite(min_sqnr):
            raise OpcfgError(f"the least SQNR is a number of decibels, not {min_sqnr}")
        if holdout is None and holdout_labels is not None:
            raise OpcfgError("held-out labels need their data; give --holdout FILE")
        paths = self._output_paths(out)
        inputs = self._files(data, labels, search.get("calibration"), holdout, holdout_labels)
        files.require_outputs(paths, inputs)

        def set_aside(opened: Session, size: int) -> None:
            if holdout is None:
                hold_out(opened)
            else:
                take_holdout(opened, holdout, holdout_labels, size)

        with self._search(data, labels, set_aside, **search) as (opened, trials, settings):
            tuner = Tuner(opened, Target(max_drop, min_sqnr), partial(trials, as_files=True))
            found = tuner.run(settings, [*map(str, paths)])
            if recipe := tuner.recipe:
                self._copy_model(opened, paths)
                files.write_json(paths[2], recipe.content(fingerprint(self._network)), indent=1)
        return found

    def rebuild(self, recipe: File, out: File) -> None:
        """Writes the model that `tune` wrote with this recipe. It needs no data."""
        paths, loaded = self._output_paths(out)[:2], Recipe.load(recipe)
        files.require_outputs(paths, self._files(recipe))
        if loaded.source not in ("", fingerprint(self._network)):
            raise OpcfgError(f"{recipe}: it was made for another graph than {self._symbol}")
        with self._with_params() as opened:
            require_layers(loaded.rewrites.graph or self._network, loaded.in_float)
            opened.ask(build, loaded)
            self._copy_model(opened, paths)

    def _files(self, *others: Any) -> list[Path]:
        return [
            Path(f) for f in (self._symbol, self._params, *others) if isinstance(f, str | PathLike)
        ]

    @staticmethod
    def _output_paths(prefix: File) -> list[Path]:
        return [Path(f"{prefix}-{end}") for end in ("symbol.json", "0000.params", "recipe.json")]

    @staticmethod
    def _copy_model(opened: Session, paths: Sequence[Path]) -> None:
        for made, path in reversed([*zip(opened.study.model_paths, paths, strict=False)]):
            files.write_bytes(path, made.read_bytes())

    def _config(
        self, data: Any, shapes: Shapes | None, size: int
    ) -> tuple[dict[str, Any], dict[str, str]]:
        with self._with_one_batch(data, shapes, size) as opened:
            return extract.extract(opened, self._name)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with session(self._network, self._params, self._worker) as opened:
            opened.worker.warm_ups.add(_warm_up)
            with_batch_axes(opened, self._batch_axis)
            yield opened

    @contextmanager
    def _with_params(self) -> Iterator[Session]:
        if self._params is None:
            raise OpcfgError(f"{self._symbol}: this needs the model's parameters; give --params")
        with self._session() as opened:
            yield opened

    @contextmanager
    def _with_one_batch(self, data: Any, shapes: Shapes | None, size: int) -> Iterator[Session]:
        if (data is None) == (not shapes):
            raise OpcfgError(
                "give either data, or each input's shape as in --shape data=1,3,224,224"
            )
        with self._session() as opened:
            take_one_batch(opened, data, shapes, size, self._params is not None)
            yield opened

    @contextmanager
    def _search(
        self,
        data: Any,
        labels: Any,
        set_aside: Callable[[Session, int], None] | None,
        *,
        calibration: Any = None,
        metric: str | Function | None = None,
        output: str | int | None = None,
        calibrators: Sequence[str] = OWN_CALIBRATORS,
        dtypes: Sequence[str] = ("auto",),
        granularities: Sequence[str] = CHOICES["granularity"],
        exclude: Sequence[str] = (),
        batch_size: int = 32,
        minutes: float | None = None,
    ) -> Iterator[tuple[Session, Callable[..., Trials], list[Int8]]]:
        if not (minutes is None or minutes > 0):
            raise OpcfgError(f"a budget is a number of minutes above 0, not {minutes}")
        deadline = time.monotonic() + 60 * (minutes or math.inf)
        settings = [
            Int8(*how) for how in itertools.product(calibrators, dtypes, granularities, ["smart"])
        ]
        if not settings:
            raise OpcfgError("there is no setting to try")
        request = Request.of(self._network, metric, output)
        require_layers(self._network, tuple(exclude))
        with self._with_params() as opened:
            opened.take("data", data, labels, batch_size)
            if set_aside:
                set_aside(opened, batch_size)
            if calibration is None:
                calibration = (
                    {n: b[n] for n in opened.study.inputs} for b in opened.study.batches("data")
                )
            opened.take("calibration", calibration, None, batch_size)
            opened.deadline = deadline
            trials = partial(Trials, opened, request, tuple(exclude), self._progress)
            yield opened, trials, list(dict.fromkeys(settings))
