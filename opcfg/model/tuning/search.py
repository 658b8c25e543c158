"""Looks for the fastest recipe that meets the target on the search's part of the data."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from statistics import median
from typing import Any

from opcfg.model.calibration import bystanders, calibrate_all
from opcfg.model.network import weighted
from opcfg.model.outliers import outlier_samples
from opcfg.model.recipe import Recipe
from opcfg.model.rewrites import SMOOTH, Rewrites
from opcfg.model.trials import Row, Trials
from opcfg.model.tuning.biases import corrected
from opcfg.model.tuning.equalize import equalized, smoothed
from opcfg.model.tuning.workarounds import Workarounds
from opcfg.spec.int8 import Int8
from opcfg.trial.finding import Failure

Groups = Sequence[Sequence[str]]
_RANKING_SAMPLES = 8
_AS_FAST, _AS_FAST_MS = 1.1, 0.1
"""Times within this ratio, or this difference, cannot be told apart."""


@dataclass(frozen=True)
class Target:
    """`least_db` is a bar for the SQNR over all outputs, which a failed verdict raises."""

    max_drop: float
    min_sqnr: float
    least_db: float = -math.inf

    def holds(self, drop: float, row: Row) -> bool:
        return bool(drop <= self.max_drop + 1e-9 and min(row["output_sqnr_db"]) >= self.min_sqnr)


@dataclass(frozen=True, eq=False)
class Trial:
    recipe: Recipe
    row: Row

    @property
    def kernels(self) -> object:
        """Trials that differ only in ranges and weights take the same time, but for noise."""
        row = self.row
        return row["dtype"], frozenset(row["in_float"]), SMOOTH in row["steps"]

    @property
    def quality(self) -> tuple[float, float]:
        """By noise, which unlike a count of errors needs few samples to tell two recipes apart."""
        if self.row["status"] != "ok":
            return -math.inf, -math.inf
        return min(self.row["output_sqnr_db"]), self.row["sqnr_db"]


class Search:
    """`tried` is up to date whenever the search is stopped."""

    def __init__(self, trials: Trials, workarounds: Workarounds, target: Target) -> None:
        self.target, self.tried = target, list[Trial]()
        self._trials, self._session, self._workarounds = trials, trials.session, workarounds
        self._others: Groups = []
        self._ranked: tuple[Recipe, Groups] | None = None

    def meets(self, trial: Trial) -> bool:
        row = trial.row
        is_clean = row["status"] == "ok" and row["sqnr_db"] >= self.target.least_db
        return is_clean and self.target.holds(self._trials.drop(row), row)

    def fastest(self) -> Trial | None:
        """Of those that are as fast as any, the least noisy with the most layers in int8."""
        alike: dict[object, list[float]] = {}
        for trial in (trial for trial in self.tried if "latency_ms" in trial.row):
            alike.setdefault(trial.kernels, []).append(trial.row["latency_ms"])
        times = {trial: median(alike[trial.kernels]) for trial in filter(self.meets, self.tried)}
        least = min(times.values(), default=0)
        return max(
            (t for t in times if times[t] <= max(least * _AS_FAST, least + _AS_FAST_MS)),
            key=lambda t: (len(t.row["int8_layers"]), t.quality, -len(t.recipe.in_float)),
            default=None,
        )

    def cleanest(self) -> Trial:
        return max(self.tried, key=lambda trial: trial.quality)

    def with_all_layers(self, settings: Sequence[Int8]) -> None:
        """Each step starts from the least noisy recipe so far."""
        session, plain = self._session, self._workarounds.rewrites
        # Convolutions are channel-wise anyway.
        if not session.study.network.find("FullyConnected"):
            settings = [s for s in settings if s.granularity == settings[0].granularity]
        self._calibrate(settings, (), plain)
        outliers = tuple(sorted({found["sample"] for found in session.ask(outlier_samples)}))
        if outliers:
            self._calibrate(settings, outliers, plain)
        self._others = session.ask(bystanders)
        self._try(_without(self.cleanest().recipe, self._others))
        for step in (equalized, smoothed):
            best = self.cleanest().recipe
            made = session.attempt(step, best.rewrites, best.ignored_samples)
            if isinstance(made, Rewrites):
                kinds = [s for s in settings if replace(s, calibrator="minmax") == _kind(best)]
                self._calibrate(kinds, best.ignored_samples, made, best.in_float)
        # A cleaner recipe may be slower, so the fastest gets its correction too.
        for trial in dict.fromkeys(filter(None, [self.cleanest(), self.fastest()])):
            made = session.attempt(corrected, trial.recipe, trial.row.get("int8_layers", ()))
            if isinstance(made, Rewrites):
                self._try(replace(trial.recipe, rewrites=made))

    def leave_out_layers(self) -> None:
        """The fewest of the most harmful, by doubling and then bisection; then takes back others.

        Layers without weights go first, since they gain little from int8 and some raise in it.
        """
        self._ranked = self._ranked or self._rank(self.cleanest().recipe)
        (recipe, ranked), others = self._ranked, self._others

        def works(groups: Groups) -> bool:
            return self.meets(self._try(_without(recipe, groups)))

        failed = -1
        for count in sorted({min(2**n // 2, len(ranked) - 1) for n in range(len(ranked) + 2)}):
            if count >= 0 and works([*others, *ranked[:count]]):
                break
            failed = count
        else:
            return
        count = bisect_left(
            range(count), True, failed + 1, key=lambda n: works([*others, *ranked[:n]])
        )
        for group in others:
            fewer = [other for other in others if other != group]
            others = fewer if works([*fewer, *ranked[:count]]) else others

    def _rank(self, recipe: Recipe) -> tuple[Recipe, Groups]:
        """By the noise at the worst output with that layer alone in int8."""
        study = self._session.study
        layers = [n.name for n in weighted(study.network) if n.name not in recipe.in_float]
        counts = list(accumulate(map(study.count, study.batches("data"))))
        batches = 1 + bisect_left(counts, _RANKING_SAMPLES)

        def quality(name: str) -> tuple[float, float]:
            alone = _without(recipe, [*self._others, [other for other in layers if other != name]])
            return Trial(alone, self._trials.row(alone, batches)).quality

        return recipe, [[name] for name in sorted(layers, key=quality)]

    def _calibrate(
        self,
        settings: Sequence[Int8],
        ignored: tuple[int, ...],
        rewrites: Rewrites,
        in_float: Iterable[str] = (),
    ) -> None:
        # The user's own model must calibrate. A rewrite that MXNet cannot run is passed over.
        work: Callable[..., Any] = self._session.attempt if self.tried else self._session.ask
        tables = work(calibrate_all, settings, ignored, rewrites)
        if isinstance(tables, Failure):
            return
        for setting, table in zip(settings, tables, strict=True):
            recipe = Recipe(setting, table, ignored_samples=ignored, rewrites=rewrites)
            spoiled = self._workarounds.in_float(setting)
            self._try(_without(recipe, [self._trials.in_float, [*spoiled], [*in_float]]))

    def _try(self, recipe: Recipe) -> Trial:
        for trial in self.tried:
            if _key(trial.recipe) == _key(recipe):
                return trial
        self.tried.append(Trial(recipe, self._trials.row(recipe)))
        return self.tried[-1]


def _kind(recipe: Recipe) -> Int8:
    assert recipe.setting
    return replace(recipe.setting, calibrator="minmax")


def _key(recipe: Recipe) -> tuple[object, ...]:
    return recipe.setting, {*recipe.in_float}, recipe.ignored_samples, recipe.rewrites.steps


def _without(recipe: Recipe, groups: Groups) -> Recipe:
    in_float = tuple(dict.fromkeys(chain(recipe.in_float, *groups)))
    return replace(recipe, in_float=in_float, rewrites=recipe.rewrites.uncorrected(in_float))
