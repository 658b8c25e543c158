"""Runs a recipe's model over the data, against the float model."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.blocks import as_list
from opcfg.backend.loader import load_mxnet
from opcfg.backend.model import Model
from opcfg.model.data import LABELS
from opcfg.model.network import counted
from opcfg.model.recipe import Recipe, cooked, layers_in_int8, store
from opcfg.model.scoring import Request, Scorer, Tally, choose
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.quant.intervals import drop_interval
from opcfg.quant.metrics import Outputs

Call = Callable[[Mapping[str, Any]], list[Any]]
"""From MXNet's arrays by input name to its outputs."""
_TIMED_CALLS = ((2, 0.3), (5, 0.02), (200, 0.0))
"""Timing ends after so many calls, if they have taken so many seconds."""


class Unscorable(Exception):
    """The outputs cannot be compared with float32's."""


def run_float(study: Study, request: Request, sets: Sequence[str]) -> Scorer:
    """Keeps the unfused model's outputs, as what every recipe is measured against."""
    model, params = study.model(study.network.outputs), study.load("params")
    for name in sets:
        for number, batch in enumerate(study.batches(name)):
            study.save(f"right-{name}{number}", model.run({**params, **batch}))
    return choose(study.network, request, _outputs(study, sets))


def float_scores(study: Study, scorer: Scorer, sets: Sequence[str]) -> dict[str, Any]:
    return _tallied(scorer, _outputs(study, sets)).totals()


def evaluate(
    study: Study, recipe: Recipe, scorer: Scorer, as_files: bool, most: int | None = None
) -> dict[str, Any] | str:
    """On the search's data, or why it has no score. `most` limits the batches."""
    symbol, params = cooked(study, recipe)
    if as_files:
        call = _imported(study, store(study, symbol, params), recipe)
    else:
        model = Model(symbol, study.network.needs_numpy_shapes, hybridize=recipe.flags)
        stored = {name: to_mxnet(values) for name, values in params.items()}
        call = lambda fed: model.call({**stored, **fed})  # noqa: E731

    def run(batch: Mapping[str, Array]) -> list[Array]:
        return _run(call, recipe.rounded(batch))

    try:
        totals = _tallied(scorer, itertools.islice(_outputs(study, ["data"], run), most)).totals()
    except Unscorable as error:
        return str(error)
    in_int8 = layers_in_int8(study, symbol)
    return {
        **totals,
        "latency_ms": 0 if most else _milliseconds(call, next(study.batches("data"))),
        "size_bytes": sum(values.nbytes for values in params.values()),
        "int8_layers": in_int8,
        "int8_share": len(in_int8) / max(len(counted(study.network)), 1),
    }


def score_files(
    study: Study, inputs: list[str], recipe: Recipe, scorer: Scorer, sets: Sequence[str]
) -> dict[str, Any] | str:
    """The stored model on these sets of data, or why it has no score."""
    run = partial(_run, _imported(study, inputs, recipe))
    try:
        tally = _tallied(scorer, _outputs(study, sets, run))
    except Unscorable as error:
        return str(error)
    study.save("columns", tally.columns(scorer.metric))
    return tally.totals()


def last_interval(study: Study, scorer: Scorer, name: str, risk: float) -> tuple[float, float]:
    """Of the drop from float32 on the set that `score_files` took last."""
    right = _tallied(scorer, _outputs(study, [name])).columns(scorer.metric)
    return drop_interval(scorer.metric, study.load("columns"), right, risk)


def _imported(study: Study, inputs: list[str], recipe: Recipe) -> Call:
    """The files that `store` wrote, loaded as users are told to."""
    symbol, params = map(str, study.model_paths)
    block = load_mxnet().gluon.SymbolBlock.imports(symbol, inputs, params)
    block.hybridize(**recipe.flags)
    return lambda fed: as_list(block(*(fed[name] for name in inputs)))


def _fed(batch: Mapping[str, Array]) -> dict[str, Any]:
    return {name: to_mxnet(values) for name, values in batch.items() if name != LABELS}


def _run(call: Call, batch: Mapping[str, Array]) -> list[Array]:
    return [to_numpy(output) for output in call(_fed(batch))]


def _outputs(
    study: Study, sets: Sequence[str], run: Callable[[Any], list[Array]] | None = None
) -> Iterator[Outputs]:
    """Of `run`, or without it of float32."""
    axis = study.axes.get(study.inputs[0], 0)
    for name in sets:
        for number, batch in enumerate(study.batches(name)):
            right = study.load(f"right-{name}{number}")
            got = run(batch) if run else right
            if [y.shape for y in got] != [y.shape for y in right]:
                raise Unscorable("the outputs' shapes differ from float32's")
            if run and not all(np.isfinite(y).all() for y in got):
                raise Unscorable("the output holds NaN or infinity")
            yield Outputs(got, right, batch.get(LABELS), study.count(batch), axis)


def _tallied(scorer: Scorer, batches: Iterator[Outputs]) -> Tally:
    tally = Tally(scorer)
    for batch in batches:
        tally.add(batch)
    return tally


def _milliseconds(call: Call, batch: Mapping[str, Array]) -> float:
    """The quickest call. On a busy machine, the time in which it had no core does not count."""
    fed, times = _fed(batch), list[float]()
    while not any(len(times) >= n and sum(times) >= least for n, least in _TIMED_CALLS):
        wall, cpu = time.perf_counter(), time.process_time()
        for output in call(fed):
            output.wait_to_read()
        times.append(min(time.perf_counter() - wall, time.process_time() - cpu))
    return 1000 * min(times)
