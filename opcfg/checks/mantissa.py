"""Measures how an operator's error grows as its inputs or its weights lose mantissa bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.loader import shape_semantics
from opcfg.backend.model import Model
from opcfg.checks.subject import Subject
from opcfg.numerics.arrays import Array, is_float, narrow, widen
from opcfg.numerics.formats import FloatFormat


@dataclass(frozen=True)
class MantissaLoss:
    """The worst error of the first output as a share of its largest value, if it has one."""

    id: str
    rounded: str
    bits: int
    error: float | None


def measure_loss(subject: Subject, widths: Sequence[int]) -> list[MantissaLoss]:
    """Rounded values are held in the case's own dtype, so this needs nothing of the CPU."""
    graph = subject.graph
    floats = [
        name
        for name, tensor in graph.tensors.items()
        if tensor.role != "index" and is_float(graph.data[name].dtype.name)
    ]
    groups = {"input": floats[:1], "weights": floats[1:], "both": floats if floats[1:] else []}
    expected = subject.expected()[0]
    comparable = np.isfinite(expected.values) & np.isfinite(expected.allowed)

    def error_of(output: Array) -> float | None:
        right = expected.values[comparable].astype(np.float64)
        with np.errstate(all="ignore"):
            worst = np.abs(widen(output)[comparable] - right).max(initial=0)
            share = worst / np.abs(right).max(initial=0)
        return float(share) if np.isfinite(share) else None

    def rounded(name: str, bits: int) -> Array:
        return narrow(FloatFormat(bits).round(graph.data[name]), graph.data[name].dtype.name)

    with shape_semantics(graph.needs_numpy_shapes):
        symbol = symbols.build_symbol(graph)
        if subject.case.subgraph:
            symbol = subgraphs.fuse(symbol, subject.case.subgraph, graph.data)
        model = Model.of(graph, symbol, subject.case.memory)
        return [
            MantissaLoss(
                subject.case.id, group, bits, error_of(model.run({**graph.data, **cut})[0])
            )
            for group, names in groups.items()
            for bits in (widths if names else ())
            for cut in [{name: rounded(name, bits) for name in names}]
        ]
