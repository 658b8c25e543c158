"""Runs the search, and judges what it finds as files, in a fresh process, on held-out data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from opcfg.model.evaluation import float_scores, last_interval, score_files
from opcfg.model.loading import loading_lines
from opcfg.model.recipe import Recipe, build
from opcfg.model.study import Session
from opcfg.model.trials import Row, Stop, Trials, with_ratio
from opcfg.model.tuning.holdout import HELD
from opcfg.model.tuning.search import Search, Target, Trial
from opcfg.model.tuning.workarounds import Workarounds
from opcfg.quant.intervals import RISK, samples_needed
from opcfg.spec.int8 import Int8
from opcfg.trial.finding import Failure

_LOOKS = 3
"""So many recipes may see the held-out data. The last one's interval widens with their number."""
_STRICTER_DB = 3.0
"""After one has failed there, the next must have half its noise."""


class Tuner:
    """After `run`, the files of `recipe` are at the study's `model_paths`, if there is a recipe."""

    def __init__(self, session: Session, target: Target, open_trials: Callable[[], Trials]) -> None:
        self.recipe: Recipe | None = None
        self._session, self._target, self._open_trials = session, target, open_trials
        self._stop = Stop(session)
        self._search: Search | None = None
        self._fused: Row = {}
        self._judged: list[tuple[Trial, Row]] = []

    def run(self, settings: Sequence[Int8], paths: Sequence[str]) -> dict[str, Any]:
        with self._stop.caught():
            self._workarounds = Workarounds(self._session)
            self._trials = self._open_trials()
            self._fused = self._trials.row(Recipe(None))
            self._search = Search(self._trials, self._workarounds, self._target)
            self._search.with_all_layers(settings)
        search = self._search
        while search and not self.recipe and len(self._judged) < _LOOKS:
            if not (self._stop.reason or search.fastest()):
                with self._stop.caught():
                    search.leave_out_layers()
            if not (trial := search.fastest()):
                break
            held = self._stop.finish(self._judge, trial)
            self._judged.append((trial, held))
            self.recipe = trial.recipe if held["met"] else None
            search.target = replace(self._target, least_db=trial.row["sqnr_db"] + _STRICTER_DB)
        return self._stop.finish(self._told, paths)

    def _judge(self, trial: Trial) -> Row:
        session, scorer = self._session, self._trials.scorer
        name = HELD if HELD in session.study.counts else "data"
        self._inputs = session.ask(build, trial.recipe)
        got = session.attempt(score_files, self._inputs, trial.recipe, scorer, [name])
        if isinstance(got, Failure | str) or got["score"] is None:
            return {
                "met": False,
                "message": "its score is NaN" if isinstance(got, dict) else str(got),
            }
        right = session.ask(float_scores, scorer, [name])["score"]
        drop = scorer.metric.sign * (right - got["score"])
        risk = RISK / (len(self._judged) + 1)
        low, high = session.ask(last_interval, scorer, name, risk)
        samples = sum(map(session.study.count, session.study.batches(name)))
        needed = samples_needed(scorer.metric, self._target.max_drop)
        is_enough = name == HELD and needed is not None and samples >= needed
        return {
            "met": self._target.holds(drop, got),
            "message": "",
            "is_held_out": name == HELD,
            "samples": samples,
            "samples_needed": needed,
            "score": got["score"],
            "float32": right,
            "drop": drop,
            "interval": [low, high],
            "is_supported": is_enough and high <= self._target.max_drop,
            "output_sqnr_db": got["output_sqnr_db"],
            "looks": len(self._judged) + 1,
        }

    def _told(self, paths: Sequence[str]) -> dict[str, Any]:
        told: dict[str, Any] = {
            "met": self.recipe is not None,
            "max_drop": self._target.max_drop,
            "min_sqnr": self._target.min_sqnr,
            "stopped": self._stop.reason,
            "files": list(paths) if self.recipe else [],
            **{key: [] for key in ("rows", "trials", "workarounds", "load")},
            **dict.fromkeys(("float32", "holdout")),
        }
        if not (self._search and self._search.tried):
            return told
        search, trials = self._search, self._trials
        shown, held = self._judged[-1] if self._judged else (self._nearest(search), None)
        search.target = self._target
        rows = [
            {**with_ratio(t.row, self._fused), "is_best": bool(self.recipe) and t is shown}
            | {"meets": search.meets(t)}
            for t in search.tried
        ]
        row, facts = rows[search.tried.index(shown)], trials.facts
        if self.recipe:
            row, facts = self._over_all_data(self.recipe, row)
        assert shown.recipe.setting
        fused = with_ratio(self._fused, self._fused)
        return told | {
            **facts,
            "rows": [{"layers": [], **row}],
            "holdout": held,
            "trials": [{**fused, "is_best": False, "meets": False}, *rows],
            "workarounds": self._workarounds.listed(shown.recipe.setting),
            "unrepaired": self._workarounds.unrepaired,
            "load": loading_lines(self._session.study, self.recipe, self._inputs, paths)
            if self.recipe
            else [],
        }

    def _nearest(self, search: Search) -> Trial:
        def shortfall(trial: Trial) -> tuple[float, float]:
            if trial.row["status"] != "ok":
                return math.inf, math.inf
            return max(self._target.min_sqnr - trial.quality[0], 0), self._trials.drop(trial.row)

        return min(search.tried, key=shortfall)

    def _over_all_data(self, recipe: Recipe, row: Row) -> tuple[Row, Row]:
        """The chosen row and float32, as a user would measure them on all that they gave."""
        session, scorer, sets = self._session, self._trials.scorer, self._trials.sets
        facts = {**self._trials.facts, "float32": session.ask(float_scores, scorer, sets)}
        row = row | session.ask(score_files, self._inputs, recipe, scorer, sets)
        return row if self._stop.reason else self._trials.with_layers(recipe, row), facts
