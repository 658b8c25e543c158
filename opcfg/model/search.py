"""Tries settings on a model: all of them for a sweep, and towards a target for tuning."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from opcfg.backend.probes import cpu_saturates
from opcfg.model.calibration import bystanders, calibrate_all
from opcfg.model.evaluation import Metric, evaluate, run_float
from opcfg.model.layer_errors import layer_errors
from opcfg.model.network import weighted
from opcfg.model.outliers import outlier_samples
from opcfg.model.recipe import FLOAT32_BITS, Recipe
from opcfg.model.study import Session
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import Int8
from opcfg.trial.finding import Failure

Row = dict[str, Any]
Groups = Sequence[Sequence[str]]
_FINALISTS = 3
_RANKING_BATCHES = 4


class Search:
    """Observes the model and runs it in float32, once."""

    def __init__(
        self,
        session: Session,
        settings: Sequence[Int8],
        in_float: tuple[str, ...],
        metric: Metric | None,
    ) -> None:
        self.session, self.metric = session, metric
        self.baseline = session.ask(run_float, metric)
        if self.baseline["score"] is None or self.baseline["sqnr_db"] is None:
            raise OpcfgError("in float32, the model's output or its score is NaN or infinite")
        self.facts = {
            "float32": self.baseline,
            "cpu_saturates": session.worker.value_of(cpu_saturates),
        }
        self.settings, self.in_float = settings, in_float
        self.recipes = self._calibrated()

    def _calibrated(self, ignored: tuple[int, ...] = ()) -> list[Recipe]:
        tables = self.session.ask(calibrate_all, self.settings, ignored)
        return [
            Recipe(setting, table, self.in_float, ignored_samples=ignored)
            for setting, table in zip(self.settings, tables, strict=True)
        ]

    def row(self, recipe: Recipe, most: int | None = None) -> Row:
        setting = recipe.setting
        row = {
            "calibrator": setting and setting.calibrator,
            "dtype": setting.dtype if setting else "float32",
            "granularity": setting and setting.granularity,
            "mantissa_bits": recipe.bits,
            "in_float": list(recipe.in_float),
            "ignored_samples": list(recipe.ignored_samples),
        }
        found = self.session.attempt(evaluate, recipe, self.metric, most)
        if isinstance(found, Failure):
            return {
                **row,
                "status": "crashed" if found.is_fatal else "error",
                "message": found.message,
            }
        if found["score"] is None or found["sqnr_db"] is None:
            return {**row, "status": "error", "message": "the output holds NaN or infinity"}
        if setting and not found["int8_layers"]:
            return {**row, **found, "status": "float32", "message": "MXNet quantized no layer"}
        return {**row, **found, "status": "ok", "message": ""}

    def with_layers(self, recipe: Recipe, row: Row) -> Row:
        is_int8 = recipe.setting and row["status"] == "ok"
        layers = self.session.attempt(layer_errors, recipe) if is_int8 else []
        return {**row, "layers": [] if isinstance(layers, Failure) else layers}

    def sweep(self, widths: Sequence[int], on_row: Callable[[int], None]) -> Row:
        recipes = [replace(r, bits=bits) for bits in widths for r in (Recipe(None), *self.recipes)]
        recipes = [Recipe(None)] * (FLOAT32_BITS not in widths) + recipes
        rows = []
        for recipe in recipes:
            rows.append(self.with_layers(recipe, self.row(recipe)))
            on_row(len(recipes))
        fused = next(r for r in rows if not r["calibrator"] and r["mantissa_bits"] == FLOAT32_BITS)
        best = max((row for row in rows if row["calibrator"]), key=_merit)
        for row in rows:
            row["is_best"] = row is best and row["status"] == "ok"
            if "latency_ms" in row and "latency_ms" in fused:
                row["latency_ratio"] = row["latency_ms"] / fused["latency_ms"]
        return {**self.facts, "rows": rows}

    def tune(self, max_drop: float) -> tuple[Recipe | None, Row]:
        """The recipe with the most int8 layers that meets the target; or else the nearest row."""
        least = self.baseline["score"] - max_drop - 1e-9

        def meets(row: Row) -> bool:
            return row["status"] == "ok" and row["score"] >= least

        outliers = tuple(sorted({found["sample"] for found in self.session.ask(outlier_samples)}))
        recipes = self.recipes + (self._calibrated(outliers) if outliers else [])
        tried = [(recipe, self.row(recipe)) for recipe in recipes]
        if not any(meets(row) for _, row in tried):
            for recipe, _ in sorted(tried, key=lambda pair: _merit(pair[1]), reverse=True)[
                :_FINALISTS
            ]:
                tried += self._leaving_out(recipe, meets)
        sound = [(recipe, row) for recipe, row in tried if meets(row)]
        if not sound:
            return None, max((row for _, row in tried), key=_merit)
        recipe, row = max(sound, key=lambda pair: _preference(pair[1]))
        return recipe, self.with_layers(recipe, row)

    def _leaving_out(
        self, recipe: Recipe, meets: Callable[[Row], bool]
    ) -> list[tuple[Recipe, Row]]:
        """Leaves out more and more of the most harmful layers, then takes back what it can.

        Layers without weights go first, since they gain little from int8 and some raise in it.
        """
        heavy = weighted(self.session.study.network)
        layers = [layer.name for layer in heavy if layer.name not in recipe.in_float]
        others, tried = self.session.ask(bystanders), []

        def without(groups: Groups) -> Recipe:
            return replace(recipe, in_float=tuple(dict.fromkeys(chain(recipe.in_float, *groups))))

        def harm(name: str) -> float:
            """By the noise at the output with that layer alone in int8."""
            rest = [other for other in layers if other != name]
            row = self.row(without([*others, rest]), _RANKING_BATCHES)
            return -row.get("sqnr_db", -float("inf"))

        def works(groups: Groups) -> bool:
            if groups:
                tried.append((without(groups), self.row(without(groups))))
            return bool(groups) and meets(tried[-1][1])

        ranked = [[name] for name in sorted(layers, key=harm, reverse=True)]
        counts = {min(2**n // 2, len(ranked) - 1) for n in range(len(ranked).bit_length() + 2)}
        left_out: Groups = next(filter(works, (others + ranked[:n] for n in sorted(counts))), [])
        for group in reversed(left_out):
            fewer = [other for other in left_out if other != group]
            if works(fewer):
                left_out = fewer
        return tried


def _preference(row: Row) -> tuple[int, int, tuple[bool, float, float]]:
    return len(row["int8_layers"]), -len(row["in_float"]), _merit(row)


def _merit(row: Row) -> tuple[bool, float, float]:
    return (True, row["score"], row["sqnr_db"]) if row["status"] == "ok" else (False, 0, 0)
