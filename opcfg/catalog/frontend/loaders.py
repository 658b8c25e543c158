"""Gluon's datasets, samplers and loader. Each sample must arrive once, unchanged and in order."""

from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, each, normal

_PACKAGE = "gluon.data"
_PARTS = {
    "shard": ("shard(2, 1)", slice(4, None)),
    "take": ("take(5)", slice(5)),
    "sample": ("sample(D.SequentialSampler(4, 2))", slice(2, 6)),
}
"""Methods of a dataset, and what each leaves of seven samples."""

# Worker processes would outlive a crash, so the workers are threads.
_LOADED = f"""
D = mx.{_PACKAGE}
dataset = D.ArrayDataset(data, label)
if part:
    dataset = eval("dataset." + { {name: call for name, (call, _) in _PARTS.items()} }[part])
if start:
    keywords["sampler"] = D.SequentialSampler(len(dataset) - start, start)
loader = D.DataLoader(dataset, thread_pool=True, **keywords)
if peeked:
    next(iter(loader))
epochs = (list(loader) if kept else loader for _ in range(2))
[x.asnumpy() for epoch in epochs for batch in epoch for x in batch]
"""
_BATCHED = f"mx.{_PACKAGE}.batchify.{{}}(**keywords)(list(samples))"
_PADDED_BY_LOADER = f"""
D = mx.{_PACKAGE}
how = dict(batchify_fn=D.batchify.Pad(**keywords), num_workers=num_workers, thread_pool=True)
[batch.asnumpy() for batch in D.DataLoader(D.ArrayDataset(data), len(data), **how)]
"""


def _entry(name: str, signature: str, body: str, reference: Any, **stated: Any) -> Op:
    target = f"{_PACKAGE}.{stated.pop('target', name)}"
    return entry(
        f"{_PACKAGE}.{name}",
        signature,
        body,
        front={"arrays": "gluon", "target": target},
        reference=reference,
        accuracy=EXACT,
        **{"dtypes": ["float32"], "pairs": False, **stated},
    )


def _epochs(
    data: Array,
    label: Array,
    batch_size: int,
    last_batch: str = "keep",
    part: str = "",
    start: int = 0,
    stop: int | None = None,
    lost: int = 0,
) -> list[Array]:
    """`stop`, and the count of samples that the first epoch has `lost`, are for defects."""
    order = list(range(len(data)))[_PARTS[part][1] if part else slice(start, stop)]
    waiting: list[int] = []
    results = []
    for due in (order[lost:], order):
        waiting = (waiting if last_batch == "rollover" else []) + due
        while len(waiting) >= (1 if last_batch == "keep" else batch_size):
            batch, waiting = waiting[:batch_size], waiting[batch_size:]
            results += [data[batch], label[batch]]
    return results


def _padded(samples: Any, val: float = 0, round_to: int = 1, dtype: str | None = None) -> Array:
    shape = -(-np.max([x.shape for x in samples], 0) // round_to) * round_to
    margins = ([(0, more) for more in shape - x.shape] for x in samples)
    padded = [np.pad(x, m, constant_values=val) for x, m in zip(samples, margins, strict=True)]
    return np.stack(padded).astype(dtype or samples[0].dtype)


def _intervals(length: int, interval: int, rollover: bool = True) -> tuple[Array, Array]:
    starts = range(interval if rollover else 1)
    order = np.concatenate([np.arange(start, length, interval) for start in starts])
    return order, np.array(len(order))


_WORKERS = each(0, 1)
"""With workers, MXNet 2 runs a loader of its own that is written in C++."""
_USES: dict[str, dict[str, Any]] = {
    "last_batch": {"last_batch": each("discard", "rollover")},
    "part": {"part": each(*_PARTS)},
    "start": {"start": 2},
    "peeked": {"peeked": True},
    # More batches than any loader prefetches.
    "kept": {"kept": True, "data": normal(32, 2), "label": normal(32), "batch_size": 1},
}
_PADDING: dict[str, Any] = {"val": -1, "round_to": 4, "dtype": "float64"}
_UNEQUAL = each(
    vectors=(normal(3), normal(5), normal(1)),
    matrices=(normal(2, 3), normal(3, 1)),
    empty=(normal(2), normal(0)),
)

ENTRIES = [
    _entry(
        "DataLoader",
        "data label batch_size! num_workers!; part? start? peeked? kept?",
        _LOADED,
        _epochs,
        dtypes=["float32", "float64", "int64", "uint8"],
        returns=lambda data: data,
        data=normal(7, 2),
        label=normal(7),
        batch_size=each(3, 9),
        num_workers=_WORKERS,
        table=dict.fromkeys(("part", "start", "peeked", "kept")),
        variations={name: {**use, "num_workers": _WORKERS} for name, use in _USES.items()},
    ),
    _entry(
        "DataLoader.padding",
        "data num_workers",
        _PADDED_BY_LOADER,
        lambda data, val=0, round_to=1, dtype=None: _padded(data, val, round_to, dtype),
        target="batchify.Pad",
        data=normal(2, 3),
        num_workers=_WORKERS,
        variations={key: {key: value, "num_workers": _WORKERS} for key, value in _PADDING.items()},
    ),
    _entry(
        "batchify.Pad",
        "samples; val round_to dtype",
        _BATCHED.format("Pad"),
        _padded,
        samples=_UNEQUAL,
        pairs=True,
        **_PADDING,
    ),
    _entry(
        "batchify.Append",
        "samples; expand batch_axis",
        _BATCHED.format("Append"),
        lambda samples, expand=True, batch_axis=0: [
            np.expand_dims(x, batch_axis) if expand else x for x in samples
        ],
        samples=(normal(3), normal(5)),
        expand=False,
        batch_axis=1,
    ),
    _entry(
        "IntervalSampler",
        "length! interval!; rollover",
        f"sampler = mx.{_PACKAGE}.IntervalSampler(**keywords)\nnp.array([*sampler]), len(sampler)",
        _intervals,
        returns=lambda: "int64",
        length=7,
        interval=each(3, 1, 7),
        rollover=False,
    ),
]
