"""Work on several threads: waiting for its end, and giving a race its chance."""

import statistics
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np

from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.model import Caller
from opcfg.graph.program import Call
from opcfg.numerics.arrays import Array, widen


@contextmanager
def finishing() -> Iterator[None]:
    """Waits for the engine, so that an error belongs to the work that made it."""
    wait = load_mxnet().nd.waitall
    try:
        yield
    except Exception:
        with suppress(Exception):  # The engine keeps the same error for this call too.
            wait()
        raise
    wait()


def worst_outputs(
    models: Sequence[Caller], data: Mapping[str, Array], how: Call, numpy_shapes: bool
) -> list[Array]:
    """The outputs that lie farthest from the commonest. A call alone counts as one of them.

    Each model gets a thread. All but the first get other values for the first input, so that a
    shared buffer shows.
    """
    # Each block builds its graph at its first call, which MXNet does not offer to threads.
    alone, *_ = [model.run(data) for model in models]
    name, gate = next(iter(data), ""), threading.Barrier(len(models))

    def call(model: Caller, arrays: Mapping[str, object]) -> list[Array]:
        with shape_semantics(numpy_shapes):
            gate.wait()
            return list(map(to_numpy, model.call(arrays)))

    results = [alone]
    with ThreadPoolExecutor(len(models)) as pool:
        for _ in range(how.rounds):
            own = models[0].arrays(data)
            others = (own if how.shares_weights else model.arrays(data) for model in models[1:])
            rolled = ({**arrays, name: to_mxnet(np.roll(data[name], 1))} for arrays in others)
            first, *_ = pool.map(call, models, [own, *rolled])
            results.append(first)
    contents = [b"".join(y.tobytes() for y in outputs) for outputs in results]
    usual = results[contents.index(statistics.mode(contents))]
    return max(results, key=lambda outputs: _distance(outputs, usual))


def _distance(outputs: Sequence[Array], others: Sequence[Array]) -> float:
    if [y.shape for y in outputs] != [y.shape for y in others]:
        return np.inf
    with np.errstate(all="ignore"):
        gaps = (
            np.nan_to_num(np.abs(widen(a).astype(float) - widen(b)), nan=np.inf).max(initial=0)
            for a, b in zip(outputs, others, strict=True)
            if a.tobytes() != b.tobytes()
        )
        return max(gaps, default=0.0)
