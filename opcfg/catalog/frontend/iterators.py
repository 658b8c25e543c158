"""The iterators of `mx.io`, over arrays and over files that the call writes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, constant, each, indices, normal, tolerance
from opcfg.spec.args import call_by_name

_OVER_ARRAYS = """
batches = mx.io.NDArrayIter(list(data), label, **keywords)
results = []
for epoch in range(2):
    results += [x.asnumpy() for batch in batches for x in batch.data + batch.label]
    batches.reset()
results
"""
_SHUFFLED = """
batches = list(mx.io.NDArrayIter(data, np.arange(len(data)), 2, shuffle=True))
order = np.concatenate([batch.label[0].asnumpy() for batch in batches]).argsort()
np.concatenate([batch.data[0].asnumpy() for batch in batches])[order]
"""
# A thread reads ahead, and has come to rest once an epoch is over. No epoch fills its buffers.
# The file has a folder of its own: MXNet lists that, and raises if a neighbour goes meanwhile.
_OVER_A_FILE = """
import tempfile, time
is_numpy, pads, folder = bool(as_numpy), [], tempfile.TemporaryDirectory()
with folder, open(folder.name + "/data", "wb") as file, mx.util.np_array(is_numpy):
    {write}
    file.flush()
    keywords.update({path}=file.name, data_shape=data.shape[1:], prefetch_buffer=8)
    if abandoned:
        mx.io.{name}(**keywords)
    iterator = mx.io.{name}(**keywords)
    for epoch in range(epochs or 1):
        if epoch or restarted:
            time.sleep(0.05 * bool(restarted))
            iterator.reset()
        batches = list(iterator)
        pads += [batch.pad for batch in batches]
def joined(part):
    return np.concatenate([getattr(batch, part)[0].asnumpy() for batch in batches])[: len(data)]
np.float32(pads), joined("data"), joined("label")
"""
_CSV = """np.savetxt(file, data.asnumpy(), style, ",")
    keywords["dtype"] = np.dtype(data.dtype).name if style == "%d" else "float32\""""
_LIBSVM = """for row, y in zip(data.asnumpy(), label.asnumpy()):
        pairs = [f"{place}:{x}" for place, x in enumerate(row) if x]
        file.write(" ".join([str(y), *pairs, "\\n"]).encode())"""
_RECORDS = """import struct, zlib
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    def png(image):
        header = b"IHDR" + struct.pack(">2I5B", *image.shape[1::-1], 8, 2, 0, 0, 0)
        rows = b"IDAT" + zlib.compress(b"".join(b"\\0" + row.tobytes() for row in image))
        return b"\\x89PNG\\r\\n\\x1a\\n" + chunk(header) + chunk(rows) + chunk(b"IEND")
    records = mx.recordio.MXRecordIO(file.name, "w")
    for image, y in zip(data.asnumpy(), label.asnumpy()):
        header = mx.recordio.IRHeader(0, float(y), 0, 0)
        records.write(mx.recordio.pack(header, png(image.transpose(1, 2, 0))))
    records.close()
    keywords.update(verbose=False, preprocess_threads=1)"""

PARSED = tolerance(
    rtol=16 * 2**-24, reason="up to 12 roundings in the power of ten, and 4 in the digits"
)


def _entry(name: str, signature: str, body: str, reference: Any, **stated: Any) -> Op:
    target = f"io.{name.partition('.')[0]}"
    return entry(
        f"io.{name}",
        signature,
        body,
        front={"arrays": stated.pop("arrays", "gluon"), "target": target},
        reference=reference,
        **{"dtypes": ["float32"], "accuracy": EXACT, "pairs": False, **stated},
    )


def _from_file(
    name: str, path: str, signature: str, write: str, read: Callable[..., Array], **stated: Any
) -> Op:
    """`read` gives the samples as they should arrive. The results are each batch's count of
    samples that only fill it up, and the last epoch's samples and labels."""

    def reference(batch_size: int, epochs: int = 1, lost: int = 0, **args: Any) -> list[Array]:
        """The samples that fill up a batch come from the next epoch. `lost` is for a defect."""
        samples, pads = call_by_name(read, args), []
        for _ in range(epochs):
            start, lost = lost, (lost - len(samples)) % batch_size
            pads += [0] * ((len(samples) - start + lost) // batch_size - 1) + [lost]
        labels = args.get("label", np.zeros(len(samples)))
        return [np.array(pads, float), samples[start:], labels[start:]]

    return _entry(
        name,
        f"{signature} epochs? restarted? abandoned? as_numpy?",
        _OVER_A_FILE.format(name=name, path=path, write=write),
        reference,
        table={
            **dict.fromkeys(("restarted", "abandoned", "as_numpy"), True),
            "label": constant(np.arange(5)),
            "batch_size": each(2, 5, 1),
            "epochs": 21,
            "round_batch": False,
        },
        **{"arrays": "nd", "returns": lambda: "float32", **stated},
    )


def _batches(
    data: tuple[Array, ...], label: Array, batch_size: int, last_batch_handle: str = "pad"
) -> list[Array]:
    """Two epochs. A short last batch is filled from the start, dropped, or left to the next."""
    count = len(label)
    whole = count // batch_size * batch_size
    order = {
        "pad": np.tile(np.arange(-(-count // batch_size) * batch_size), 2),
        "discard": np.tile(np.arange(whole), 2),
        "roll_over": np.arange(2 * count // batch_size * batch_size),
    }[last_batch_handle] % count
    return [x[batch] for batch in order.reshape(-1, batch_size) for x in (*data, label)]


def _normalized(data: Array, **given: Any) -> Array:
    mean, std = (
        np.reshape([given.get(f"{kind}_{colour}", usual) for colour in "rgb"], (3, 1, 1))
        for kind, usual in (("mean", 0), ("std", 1))
    )
    images = (data - mean) / std * given.get("scale", 1)
    return images[..., ::-1] if given.get("mirror") else images


def _decades(low: int, high: int) -> Any:
    """Five rows of two values, each in a decade of its own."""
    return constant(
        (np.linspace(-8.7, 9.1, 10) * 10.0 ** np.linspace(low, high, 10).round()).reshape(5, 2),
        dtype="float64",
    )


_SPARSE = constant([[0.5, 0, 3], [0, 0, 0], [1, -2, 0.25], [0, 4, 0], [0, 0, -1]])
_WIDE = constant(2**24 + np.arange(-5, 5).reshape(5, 2) * 1001, dtype="int64")

ENTRIES = [
    _entry(
        "NDArrayIter",
        "data label batch_size!",
        _OVER_ARRAYS,
        _batches,
        dtypes=["float32", "float64", "int64"],
        returns=lambda label: label,
        data=each(one=(normal(6, 2),), twelve=(normal(6),) * 12),
        label=normal(6),
        batch_size=each(3, 4, 15),
        variations={
            "last_batch_handle": {
                "last_batch_handle": each("discard", "roll_over"),
                "batch_size": 4,
            }
        },
    ),
    _entry(
        "NDArrayIter.shuffled",
        "data",
        _SHUFFLED,
        lambda data: data,
        dtypes=["float32", "float64", "int64", "uint8"],
        returns=lambda data: data,
        data=normal(6, 2),
    ),
    _from_file(
        "CSVIter",
        "data_csv",
        "data style batch_size!; round_batch",
        _CSV,
        lambda data, style: data if style == "%d" else data.astype(np.float32),
        accuracy=lambda style: EXACT if style == "%d" else PARSED,
        returns=lambda data, style: ("float32", *[data if style == "%d" else "float32"] * 2),
        data=normal(5, 2),
        style="%.18e",
        variations={
            "whole": {"data": _WIDE, "style": "%d"},
            "sizes": {
                "data": each(small=_decades(-35, -8), large=_decades(8, 35)),
                "style": each(scientific="%.18e", fixed="%.60f"),
            },
            "beyond": {"data": each(below=_decades(-90, -50), above=_decades(40, 90))},
        },
    ),
    _from_file(
        "LibSVMIter",
        "data_libsvm",
        "data label batch_size!;",
        _LIBSVM,
        lambda data: data,
        data=_SPARSE,
    ),
    _from_file(
        "ImageRecordIter",
        "path_imgrec",
        "data label batch_size!; round_batch scale mirror",
        _RECORDS,
        _normalized,
        data=indices(7, 3, 4, 6, high=256, dtype="uint8"),
        label=constant(np.arange(7)),
        scale=0.25,
        mirror=True,
        variations={"normalized": {"mean_r": 9, "mean_g": -2, "std_r": 2, "std_b": 8, "scale": 4}},
    ),
]
