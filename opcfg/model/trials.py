"""Tries recipes on a model, each in a fresh process. A sweep tries them all."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from opcfg.backend.probes import cpu_saturates
from opcfg.graph.threads import chosen
from opcfg.model.calibration import calibrate_all
from opcfg.model.evaluation import evaluate, float_scores, run_float
from opcfg.model.layer_errors import layer_errors
from opcfg.model.recipe import FLOAT32_BITS, Recipe
from opcfg.model.scoring import Request, Scorer, output_names
from opcfg.model.study import OutOfTime, Session
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import Int8
from opcfg.trial.finding import Failure

Row = dict[str, Any]


class Stop:
    """Takes over the session's deadline. `reason` is "time" or "interrupted" once work is cut."""

    def __init__(self, session: Session) -> None:
        self.reason, self._session = "", session
        self._deadline, session.deadline = session.deadline, math.inf

    @contextmanager
    def caught(self) -> Iterator[None]:
        self._session.deadline = self._deadline
        try:
            yield
        except OutOfTime:
            self.reason = "time"
        except KeyboardInterrupt:
            self.reason = "interrupted"
        finally:
            self._session.deadline = math.inf

    def finish(self, work: Callable[..., Row], *args: Any) -> Row:
        """For work that no result can do without. A first Ctrl-C only makes it start again."""
        try:
            return work(*args)
        except KeyboardInterrupt:
            if self.reason == "interrupted":
                raise
            self.reason = "interrupted"
        return work(*args)


class Trials:
    """Runs the model in float32 once, on every set of data that is scored.

    as_files: each recipe's model is saved and loaded, as a user would get it.
    """

    def __init__(
        self,
        session: Session,
        request: Request,
        in_float: tuple[str, ...],
        on_row: Callable[[int | None], None],
        as_files: bool = False,
    ) -> None:
        self.session, self.in_float = session, in_float
        self._on_row, self._as_files = on_row, as_files
        self.total: int | None = None
        self.sets = [name for name in session.study.counts if name != "calibration"]
        self.scorer: Scorer = session.ask(run_float, request, self.sets)
        for sets in (self.sets, ["data"]) if self.sets[1:] else (self.sets,):
            self._baseline = session.ask(float_scores, self.scorer, sets)
            if self._baseline["score"] is None or self._baseline["sqnr_db"] is None:
                raise OpcfgError("in float32, the model's output or its score is NaN or infinite")
        self.facts = {
            "float32": self._baseline,
            "metric_chosen_because": self.scorer.why,
            "lower_is_better": self.scorer.metric.sign < 0,
            "outputs": output_names(session.study.network),
            "cpu_saturates": session.worker.value_of(cpu_saturates),
            **asdict(chosen()),
        }

    def drop(self, row: Row) -> float:
        return float(self.scorer.metric.sign * (self._baseline["score"] - row["score"]))

    def row(self, recipe: Recipe, most: int | None = None) -> Row:
        setting = recipe.setting
        row = {
            "calibrator": setting and setting.calibrator,
            "dtype": setting.dtype if setting else "float32",
            "granularity": setting and setting.granularity,
            "mantissa_bits": recipe.bits,
            "steps": list(recipe.rewrites.steps),
            "in_float": list(recipe.in_float),
            "ignored_samples": list(recipe.ignored_samples),
        }
        found = self.session.attempt(evaluate, recipe, self.scorer, self._as_files, most)
        self._on_row(self.total)
        if isinstance(found, Failure):
            status = "crashed" if found.is_fatal else "error"
            return {**row, "status": status, "message": found.message}
        if isinstance(found, str):
            return {**row, "status": "error", "message": found}
        if found["score"] is None or None in (found["sqnr_db"], *found["output_sqnr_db"]):
            return {**row, "status": "error", "message": "the score is NaN or infinite"}
        if setting and not found["int8_layers"]:
            return {**row, **found, "status": "float32", "message": "MXNet quantized no layer"}
        return {**row, **found, "status": "ok", "message": ""}

    def with_layers(self, recipe: Recipe, row: Row) -> Row:
        is_int8 = recipe.setting and row["status"] == "ok"
        layers = self.session.attempt(layer_errors, recipe) if is_int8 else []
        return {**row, "layers": [] if isinstance(layers, Failure) else layers}


def with_ratio(row: Row, fused: Row) -> Row:
    is_timed = "latency_ms" in row and "latency_ms" in fused
    return {**row, "latency_ratio": row["latency_ms"] / fused["latency_ms"]} if is_timed else row


def sweep(
    session: Session,
    open_trials: Callable[[], Trials],
    settings: Sequence[Int8],
    widths: Sequence[int],
) -> Row:
    """A row for each setting and mantissa width, or for those that are done when it is stopped."""
    stop, rows, facts = Stop(session), list[Row](), dict[str, Any](float32=None)
    with stop.caught():
        trials = open_trials()
        facts, tables = trials.facts, session.ask(calibrate_all, settings)
        int8 = [Recipe(*pair, trials.in_float) for pair in zip(settings, tables, strict=True)]
        recipes = [replace(r, bits=bits) for bits in widths for r in (Recipe(None), *int8)]
        recipes = [Recipe(None)] * (FLOAT32_BITS not in widths) + recipes
        trials.total = len(recipes)
        for recipe in recipes:
            rows.append(trials.with_layers(recipe, trials.row(recipe)))
    unrounded = (r for r in rows if not r["calibrator"] and r["mantissa_bits"] == FLOAT32_BITS)
    fused = next(unrounded, {})
    sound = (row for row in rows if row["calibrator"] and row["status"] == "ok")
    best = max(sound, key=lambda row: (-trials.drop(row), row["sqnr_db"]), default=None)
    marked = [{**with_ratio(row, fused), "is_best": row is best} for row in rows]
    return {**facts, "stopped": stop.reason, "rows": marked}
