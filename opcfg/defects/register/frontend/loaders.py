"""Defects of Gluon's loader, samplers and batch functions."""

import numpy as np

from opcfg.defects.effects import Computes, OnlyAt, Raises
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_gluon_mode
from opcfg.numerics.arrays import Array
from opcfg.spec.args import DROP

_PYTHON = "python/mxnet/gluon/data"
_IN_PYTHON = "Give `try_nopython=False`."
"""With workers, MXNet 2 otherwise runs its loader in C++ wherever the dataset allows it."""


def _loads(then: str, data: str = "A(np.arange(32))", options: str = "") -> str:
    """A script with a `loader` that has a worker, and `read`, which gives an epoch as a list."""
    return in_gluon_mode(f"""
        D = mx.gluon.data
        dataset = D.ArrayDataset({data})
        loader = D.DataLoader(dataset, 1, num_workers=1, thread_pool=True{options})
        read = lambda batches: [x.asnumpy().item() for x in batches]
        {then}
    """)


def _is_some_sample(got: Array, data: Array, label: Array, port: int) -> Array:
    return np.isin(got.astype(np.float32), (label if port % 2 else data).astype(np.float32))


def _in_mxnet2(line: str) -> str:
    return in_gluon_mode(f"if is_numpy:\n    D = mx.gluon.data\n    {line}")


DEFECTS = [
    Defect(
        "loader-overwrites-batches",
        "With `num_workers`, a `DataLoader` over arrays writes later batches into the memory of "
        "earlier ones. Batches that are kept, as by `list(loader)`, change silently.",
        severity=SERIOUS,
        source="src/io/iter_prefetcher.h: PrefetcherIter::Next",
        operators="gluon.data.DataLoader",
        builds=(V2,),
        when=lambda num_workers, kept: num_workers,
        effect=OnlyAt(_is_some_sample),
        workaround=f"Copy each batch as it comes. Or: {_IN_PYTHON}",
        script=_loads("close(read(list(loader)), range(32))"),
    ),
    Defect(
        "loader-makes-float32",
        "With `num_workers`, a `DataLoader` turns NumPy arrays and all one-dimensional arrays into "
        "float32. Labels change their dtype, and ids above 2^24 their value.",
        severity=SERIOUS,
        source=f"{_PYTHON}/dataset.py: ArrayDataset.__mx_handle__",
        operators="gluon.data.DataLoader",
        builds=(V2,),
        dtypes="float64 int64 uint8",
        when=lambda num_workers: num_workers,
        effect=Computes(dtype=lambda data: (data, "float32") * 64),
        workaround=_IN_PYTHON,
        script=_loads("assert read(loader) == [2**24 + 1]", "np.array([2**24 + 1])"),
    ),
    Defect(
        "loader-resumes-after-break",
        "With `num_workers`, a loop over a `DataLoader` goes on where an unfinished one stopped. "
        "After a `break` or `next(iter(loader))`, the next epoch lacks those batches.",
        severity=SERIOUS,
        source=f"{_PYTHON}/dataloader.py: _MXThreadedDataLoader.__iter__",
        operators="gluon.data.DataLoader",
        builds=(V2,),
        when=lambda num_workers, peeked: num_workers,
        effect=Computes(given=lambda batch_size: {"lost": batch_size}),
        workaround=_IN_PYTHON,
        script=_loads("next(iter(loader))\n        assert len(read(loader)) == 32"),
    ),
    Defect(
        "loader-ignores-sampler-start",
        "With `num_workers`, a `DataLoader` ignores the `start` of a `SequentialSampler` and "
        "reads from 0. A validation split that is made so holds training samples.",
        severity=SERIOUS,
        source="src/io/iter_sampler.cc: SequentialSampler::Init",
        operators="gluon.data.DataLoader",
        builds=(V2,),
        when=lambda num_workers, start: num_workers,
        effect=Computes(given=lambda start: {"start": 0, "stop": -start}),
        workaround="Use the dataset's `sample` method.",
        script=_loads("close(read(loader), [5, 6])", options=", sampler=D.SequentialSampler(2, 5)"),
    ),
    Defect(
        "loader-drops-padding-options",
        "With `num_workers`, a `DataLoader` over arrays ignores the `round_to` of `batchify.Pad`, "
        "and raises for its `dtype`.",
        severity=EDGE,
        source=f"{_PYTHON}/batchify.py: Pad.__mx_handle__",
        operators="gluon.data.DataLoader.padding",
        builds=(V2,),
        when=lambda num_workers: num_workers,
        effect=(
            Computes(given={"round_to": DROP}),
            Raises("Invalid Parameter format for dtype"),
        ),
        workaround=_IN_PYTHON,
        script=_in_mxnet2(
            "how = dict(num_workers=1, batchify_fn=D.batchify.Pad(round_to=4))\n    "
            "assert [x.shape for x in D.DataLoader(D.ArrayDataset(A([[1]])), 1, **how)] == [(1, 4)]"
        ),
    ),
    Defect(
        "padding-refuses-empty-sample",
        "`batchify.Pad` raises if one sample is empty, as are the boxes of an image without any.",
        severity=EDGE,
        source=f"{_PYTHON}/batchify.py: _pad_arrs_to_max_length",
        operators="gluon.data.batchify.Pad",
        builds=(V2,),
        when=lambda samples: not all(x.size for x in samples),
        effect=Raises("^AssertionError: $"),
        workaround="Give that sample one element of padding.",
        script=_in_mxnet2("D.batchify.Pad()([np.ones(2), np.ones(0)])"),
    ),
    Defect(
        "batchify-append-raises",
        "`batchify.Append` raises for any input under NumPy semantics, which are the default.",
        severity=SERIOUS,
        source=f"{_PYTHON}/batchify.py: _append_arrs",
        operators="gluon.data.batchify.Append",
        builds=(V2,),
        effect=Raises("has no attribute 'NDArray'"),
        workaround="Use `batchify.AsList`.",
        script=_in_mxnet2("D.batchify.Append()([A([1])])"),
    ),
    Defect(
        "interval-sampler-length",
        "With `rollover=False`, the length of an `IntervalSampler` counts the indices that it "
        "skips. So does that of a loader or dataset that uses it.",
        severity=EDGE,
        source=f"{_PYTHON}/sampler.py: IntervalSampler.__len__",
        operators="gluon.data.IntervalSampler",
        builds=(V2,),
        when=lambda rollover: not rollover,
        effect=Computes(lambda right, length: (right()[0], np.array(length))),
        workaround="Make a list of it.",
        script=_in_mxnet2("assert len(D.IntervalSampler(4, 2, rollover=False)) == 2"),
    ),
]
