"""What surrounds an optimizer: schedules of its rate, the key-value store, and Gluon's helpers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, each, normal

_UPDATES = 14
_SCHEDULE = f"""
rate = keywords.pop("learning_rate", keywords.get("base_lr", 0.01))
schedule = mx.lr_scheduler.{{}}(**keywords)
mx.optimizer.SGD(learning_rate=rate, lr_scheduler=schedule)
np.float32([schedule(update) for update in range({_UPDATES})])
"""
_STOPPED = """
from mxnet.gluon.contrib.estimator import EarlyStoppingHandler
monitor = (mx if mx.__version__ < "2" else mx.gluon).metric.Loss(watched)
handler = EarlyStoppingHandler(monitor, **keywords)
handler.train_begin(None)
for score in scores:
    monitor.reset()
    monitor.update(None, [score.reshape((1,))])
    handler.epoch_end(None)
np.float32(handler.best)
"""
_PUSHED = """
store = mx.kv.create(kind or "local")
store.init("key", mx.nd.zeros_like(arrays[0]))
for count in counts:
    pushed = [x.copyto(mx.cpu(device)) for device, x in enumerate(arrays[:count])]
    store.push("key", pushed)
if cleared:
    for x in pushed:
        x[:] = 0
total = mx.nd.zeros_like(arrays[0])
store.pull("key", total)
total
"""


def schedule(name: str, signature: str, rates: Callable[..., Array], **stated: Any) -> Op:
    """An optimizer's `learning_rate` is documented to replace the schedule's `base_lr`."""

    def reference(
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
        **args: Any,
    ) -> Array:
        """`warmed_to` is for a defect."""
        start, updates = args.pop("learning_rate", base_lr), np.arange(_UPDATES)
        rise = (args.pop("warmed_to", start) - warmup_begin_lr) * (warmup_mode == "linear")
        warming = warmup_begin_lr + rise * updates / max(warmup_steps, 1)
        later = rates(updates, start, warmup_steps, **args)
        return np.where(updates < warmup_steps, warming, later)

    return entry(
        f"lr_scheduler.{name}",
        f"{signature} base_lr learning_rate warmup_steps",
        _SCHEDULE.format(name),
        front={"arrays": "gluon", "target": f"lr_scheduler.{name}"},
        reference=reference,
        table={"base_lr": 0.5, "learning_rate": 0.25, "warmup_steps": 3, "final_lr": 0.001},
        variations={
            "warmup": {
                "warmup_steps": 3,
                "warmup_begin_lr": 0.005,
                "warmup_mode": each("linear", "constant"),
            }
        },
        **stated,
    )


def _by_factor(
    updates: Array, start: float, _: int, step: Any, factor: float, **args: Any
) -> Array:
    """`late` is for a defect."""
    passed = np.maximum(updates - args.get("late", 0), 0)
    if np.ndim(step):
        return start * factor ** np.searchsorted(step, passed, "right")
    return np.maximum(start * factor ** (passed // step), args.get("stop_factor_lr", 1e-8))


def _decaying(curve: Callable[..., Array]) -> Callable[..., Array]:
    def rates(updates: Array, start: float, warmup: int, max_update: int, **args: Any) -> Array:
        final = args.pop("final_lr", 0)
        done = np.clip((updates - warmup) / (max_update - warmup), 0, 1)
        return final + (start - final) * curve(done, **args)

    return rates


def _clipped_together(arrays: tuple[Array, ...], max_norm: float) -> tuple[Array, ...]:
    norm = np.sqrt(sum((x**2).sum() for x in arrays))
    return (*(x * np.minimum(max_norm / norm, 1) for x in arrays), norm)


def _best(scores: Array, watched: str, mode: str = "auto") -> Array:
    """By default the metric's name is documented to tell which way is better."""
    is_maximized = watched == "accuracy" if mode == "auto" else mode == "max"
    return scores.max() if is_maximized else scores.min()


ENTRIES = [
    schedule(
        "FactorScheduler",
        "step! factor!; stop_factor_lr",
        _by_factor,
        step=4,
        factor=0.5,
        stop_factor_lr=0.004,
    ),
    schedule("MultiFactorScheduler", "step! factor!;", _by_factor, step=[4, 9], factor=0.5),
    schedule(
        "PolyScheduler",
        "max_update!; pwr final_lr",
        _decaying(lambda done, pwr=2: (1 - done) ** pwr),
        max_update=11,
        pwr=3,
    ),
    schedule(
        "CosineScheduler",
        "max_update!; final_lr",
        _decaying(lambda done: (1 + np.cos(np.pi * done)) / 2),
        max_update=11,
    ),
    entry(
        "gluon.utils.clip_global_norm",
        "arrays max_norm",
        "arrays = [x.copy() for x in arrays]\n"
        "norm = mx.gluon.utils.clip_global_norm(arrays, max_norm)\narrays, np.float32(norm)",
        front={"arrays": "gluon", "target": "gluon.utils.clip_global_norm"},
        reference=_clipped_together,
        dtypes=["float32"],
        max_norm=each(1.5, 99),
        returns=lambda arrays: (*arrays, "float32"),
        variations={"float16": {"arrays": (normal(3, 4, scale=300, dtype="float16"),)}},
    ),
    entry(
        "gluon.utils.split_data",
        "data num_slice; batch_axis",
        "mx.gluon.utils.split_data(data, num_slice, even_split=False, **keywords)",
        front={"arrays": "gluon", "target": "gluon.utils.split_data"},
        reference=lambda data, num_slice, batch_axis=0: np.array_split(data, num_slice, batch_axis),
        accuracy=EXACT,
        dtypes=["float32"],
        data=normal(6, 5),
        num_slice=each(2, 4, 1),
        batch_axis=each(1, -1),
    ),
    entry(
        "gluon.contrib.estimator.EarlyStoppingHandler",
        "scores watched; mode",
        _STOPPED,
        front={"arrays": "gluon", "target": "gluon.contrib"},
        reference=_best,
        accuracy=EXACT,
        dtypes=["float32"],
        scores=normal(5, 1),
        watched=each("accuracy", "loss"),
        mode=each("min", "max"),
    ),
    entry(
        "kv.KVStore.push",
        "arrays counts; kind? cleared?",
        _PUSHED,
        front={"arrays": "nd", "target": "kv.KVStore"},
        reference=lambda arrays, counts: sum(arrays[: counts[-1]]),
        dtypes=["float32", "float64", "int32"],
        arrays=(normal(3, 4),) * 6,
        counts=each(two=(2,), one=(1,), six=(6,), fewer=(6, 3), more=(2, 6)),
        kind="device",
        cleared=True,
        variations={"one-cleared": {"counts": (1,), "cleared": True}},
    ),
]
