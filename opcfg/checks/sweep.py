"""Measures one case's accuracy under one setting and one distribution of data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend import limits, symbols
from opcfg.backend.instantiate import instantiate
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.model import Model
from opcfg.backend.quantizer import Arrays
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Graph
from opcfg.graph.passes import int8_nodes
from opcfg.graph.program import Quantize
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.formats import FloatFormat
from opcfg.numerics.reference import evaluate
from opcfg.numerics.statistics import pair_statistics
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import Int8
from opcfg.spec.tensor import Shape
from opcfg.trial.quantized import batch_names, clipped_share, quantize_graph

_NOISELESS_DB = 200.0
"""Stands in for the infinite SQNR of an exact result, which JSON cannot hold."""
_BATCHES = 8
"""For calibration, and as many others for evaluation."""


def _with_outlier(rng: np.random.Generator, shape: Shape, number: int) -> Array:
    values = rng.normal(size=shape)
    if number == 0:
        values.flat[:1] = 100
    return values


# Each takes the batch's number, which runs on from calibration into evaluation.
DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, Shape, int], Array]] = {
    "normal": lambda rng, shape, number: rng.normal(size=shape),
    "uniform": lambda rng, shape, number: rng.uniform(-1, 1, shape),
    "heavy-tailed": lambda rng, shape, number: rng.standard_t(3, shape),
    "outliers": _with_outlier,
    "drifting": lambda rng, shape, number: rng.normal(size=shape) * 1.15**number,
}


@dataclass(frozen=True)
class SweepRow:
    """One setting's accuracy on the first output, against float64 on the unrounded data.

    status: "ok", "float32" (MXNet quantized nothing), "error", "crashed" or "timeout".
    worst_error: as a share of the largest output.
    clipped_share: of the input elements.
    is_best: the highest SQNR among the int8 settings for this case and distribution.
    """

    id: str
    distribution: str
    calibrator: str | None
    dtype: str
    granularity: str | None
    mantissa_bits: int
    status: str = "ok"
    sqnr_db: float | None = None
    worst_error: float | None = None
    clipped_share: float | None = None
    is_best: bool = False
    message: str = ""


@dataclass(frozen=True)
class SweepJob:
    """Without `setting` the graph stays in float32, and only `bits` costs accuracy."""

    case: Case
    distribution: str
    setting: Int8 | None
    bits: int
    seed: int

    def row(self, **measured: Any) -> SweepRow:
        setting = self.setting
        return SweepRow(
            id=self.case.id,
            distribution=self.distribution,
            calibrator=setting.calibrator if setting else None,
            dtype=setting.dtype if setting else "float32",
            granularity=setting.granularity if setting else None,
            mantissa_bits=self.bits,
            **measured,
        )

    def __call__(self) -> SweepRow:
        try:
            with shape_semantics(numpy=False):
                return self._measure(instantiate(self.case, self.seed))
        except (load_mxnet().MXNetError, Unsupported, OpcfgError) as error:
            return self.row(status="error", message=limits.error_text(error))

    def _measure(self, graph: Graph) -> SweepRow:
        batches = [self._batch(graph, number) for number in range(2 * _BATCHES)]
        given = [self._rounded(graph, batch) for batch in batches]
        stored = graph.with_data(self._rounded(graph, graph.data))
        symbol, params, clipped = symbols.build_symbol(graph), stored.data, None
        if self.setting:
            quantized = quantize_graph(stored, Quantize(self.setting, tuple(given[:_BATCHES])))
            if not int8_nodes(quantized.graph):
                return self.row(status="float32", message="MXNet quantized nothing")
            symbol, params = quantized.symbol, quantized.params
            clipped = clipped_share(quantized, given[_BATCHES:])
        model = Model(symbol, graph.needs_numpy_shapes)
        got = np.array([widen(model.run({**params, **batch})[0]) for batch in given[_BATCHES:]])
        exact = ({k: widen(v) for k, v in {**graph.data, **b}.items()} for b in batches[_BATCHES:])
        right = np.array([evaluate(graph, data)[0] for data in exact])
        defined = np.isfinite(right)
        with np.errstate(all="ignore"):
            worst = np.abs(got - right)[defined].max(initial=0) / np.abs(right[defined]).max(
                initial=0
            )
        if not np.isfinite(got[defined]).all():
            return self.row(status="error", message="the output holds NaN or infinity")
        sqnr = min(pair_statistics(right, got).sqnr_db, _NOISELESS_DB)
        return self.row(sqnr_db=_finite(sqnr), worst_error=_finite(worst), clipped_share=clipped)

    def _batch(self, graph: Graph, number: int) -> Arrays:
        batch = {}
        for name in batch_names(graph):
            tensor, like = graph.tensors[name], graph.data[name]
            rng = fills.generator(self.seed, self.case.id, name, number)
            values = DISTRIBUTIONS[self.distribution](rng, like.shape, number)
            is_free = tensor.role == "data"
            batch[name] = np.clip(values, *tensor.domain).astype(like.dtype) if is_free else like
        return batch

    def _rounded(self, graph: Graph, data: Arrays) -> Arrays:
        form = FloatFormat(self.bits)
        return {
            name: v if graph.tensors[name].role == "index" else form.round(v).astype(v.dtype)
            for name, v in data.items()
        }


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
