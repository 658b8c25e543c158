"""Defects of the iterators in `mx.io`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Corrupts, OnlyAt, Raises
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_gluon_mode
from opcfg.graph.terms import same
from opcfg.numerics.arrays import Array

_UTILITIES = "python/mxnet/io/utils.py"
_RECORDS = "src/io/iter_image_recordio_2.cc: ImageRecordIOParser2::ParseNext"
_PIXEL = (
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de0000000c49"
    "444154789c63606060000000040001f61738550000000049454e44ae426082"
)
"""One black pixel as a PNG file."""
_PARSER = "3rdparty/dmlc-core/include/dmlc/strtonum.h: ParseFloat"


def _in_a_file(text: str, *lines: str) -> str:
    """`text` is an expression."""
    body = "".join(f"\n    {line}" for line in (f"file.write({text})", "file.flush()", *lines))
    return in_gluon_mode(
        "import tempfile, time\n"
        f'with tempfile.TemporaryDirectory() as folder, open(folder + "/data", "w") as file:{body}'
    )


def _parses(number: str, right: str) -> str:
    return _in_a_file(
        f'"{number}"',
        "(batch,) = mx.io.CSVIter(data_csv=file.name, data_shape=(1,), batch_size=1)",
        f"close(batch.data[0], [[{right}]])",
    )


def _over_images(options: str, *lines: str) -> str:
    """A script with an iterator over three `images`, in batches of two."""
    return _in_a_file(
        '""',
        f"png = bytes.fromhex(\n        {_PIXEL[:76]!r}\n        {_PIXEL[76:]!r})",
        'records = mx.recordio.MXRecordIO(file.name, "w")',
        "for label in range(3):",
        "    records.write(mx.recordio.pack(mx.recordio.IRHeader(0, label, 0, 0), png))",
        "records.close()",
        "images = mx.io.ImageRecordIter(",
        f"    path_imgrec=file.name, data_shape=(3, 1, 1), batch_size=2, verbose=False{options})",
        *lines,
    )


def _by_name(right: Callable[..., Any], data: tuple[Array, ...]) -> Any:
    order = sorted(range(len(data)), key=lambda place: f"_{place}_")
    return right(data=tuple(data[place] for place in order))


DEFECTS = [
    Defect(
        "shuffling-makes-float32",
        "With `shuffle=True`, `NDArrayIter` turns every array into float32. Ids above 2^24 and "
        "float64 values change silently.",
        severity=SERIOUS,
        source=f"{_UTILITIES}: _getdata_by_idx",
        operators="io.NDArrayIter.shuffled",
        dtypes="float64 int64 uint8",
        effect=Computes(lambda data: data.astype(np.float32), dtype="float32"),
        workaround="Shuffle the arrays yourself.",
        script="""
            ids = mx.nd.array([2**24 + 1], dtype="int64")
            assert mx.io.NDArrayIter(ids, shuffle=True).next().data[0].asscalar() == 2**24 + 1
        """,
    ),
    Defect(
        "iterator-sorts-inputs-as-text",
        "Given a list of more than 10 arrays, `NDArrayIter` hands them out in the order 0, 10, 11, "
        "1, 2 and so on.",
        severity=EDGE,
        source=f"{_UTILITIES}: _init_data",
        operators="io.NDArrayIter",
        when=lambda data: len(data) > 10,
        effect=Computes(_by_name),
        workaround="Find each array by its name in `provide_data`.",
        script="""
            batch = mx.io.NDArrayIter([np.array([n]) for n in range(11)]).next()
            close([x.asscalar() for x in batch.data], range(11))
        """,
    ),
    Defect(
        "iterator-cannot-pad-numpy-arrays",
        "`NDArrayIter` over arrays of `mx.np` raises at a short last batch, unless it discards it.",
        severity=SERIOUS,
        source="python/mxnet/io/io.py: NDArrayIter._concat, _tile",
        operators="io.NDArrayIter",
        builds=(V2,),
        when=lambda label, batch_size: len(label) % batch_size,
        effect=Raises("can only accept legacy ndarrays"),
        workaround="Give it NumPy's own arrays.",
        script=in_gluon_mode("list(mx.io.NDArrayIter(A([1, 2, 3]), batch_size=2))"),
    ),
    Defect(
        "reset-skips-first-samples",
        "If an iterator over a file has read ahead to its short last batch, `reset` skips as many "
        "samples as filled that batch up. `Module.predict` resets first, so on a short file it "
        "silently leaves out the first rows.",
        severity=SERIOUS,
        source="src/io/iter_batchloader.h: BatchLoader::BeforeFirst",
        operators="io.CSVIter io.LibSVMIter io.ImageRecordIter",
        when=lambda restarted: restarted,
        effect=Computes(given=lambda data, batch_size: {"lost": -len(data) % batch_size}),
        workaround="Do not reset a new iterator. Give `predict` the argument `reset=False`.",
        script=_in_a_file(
            r'"1\n2\n3\n"',
            "for wait in (0.05, 0.5, 2):",
            "    rows = mx.io.CSVIter(data_csv=file.name, data_shape=(1,), batch_size=2)",
            "    time.sleep(wait)",
            "    rows.reset()",
            "    close(rows.next().data[0], [[1], [2]])",
        ),
    ),
    Defect(
        "image-batches-keep-old-pad",
        "Once an epoch has ended in a short batch, `ImageRecordIter` reports that `pad` for full "
        "batches too. `Module.predict` and other code that heeds it drop real samples.",
        severity=SERIOUS,
        source=_RECORDS,
        operators="io.ImageRecordIter",
        when=lambda epochs=1, restarted=False: epochs > 1 or restarted,
        effect=OnlyAt(lambda got, port: port == 0 and got == 1),
        workaround="Count the samples yourself, or make a new iterator for each epoch.",
        script=_over_images(
            "",
            "for epoch in range(40):",
            "    assert [batch.pad for batch in images] == [[0, 1], [0]][epoch % 2]",
            "    images.reset()",
        ),
    ),
    Defect(
        "image-batches-hide-their-pad",
        "With `round_batch=False`, `ImageRecordIter` reports a `pad` of 0 for a short last batch. "
        "The stale or unwritten rows that fill it up pass for samples.",
        severity=SERIOUS,
        source=_RECORDS,
        operators="io.ImageRecordIter",
        when=lambda round_batch: not round_batch,
        effect=Computes(lambda right: [0 * right()[0], *right()[1:]]),
        workaround="Count the samples yourself.",
        script=_over_images(", round_batch=False", "assert [x.pad for x in images] == [0, 1]"),
    ),
    Defect(
        "text-numbers-have-19-digits",
        "`CSVIter` reads 19 digits on either side of the point. Without an exponent, a number "
        "above 1.8e19 wraps around, and one below 1e-19 becomes 0.",
        severity=EDGE,
        source=_PARSER,
        operators="io.CSVIter",
        when=lambda style: style.endswith("f"),
        effect=OnlyAt(
            lambda data, port: port == 1 and (abs(data) >= 2.0**64) | (abs(data) < 1e-12)
        ),
        workaround="Write numbers with an exponent.",
        script=_parses("1" + "0" * 20, "1e20"),
    ),
    Defect(
        "text-exponent-stops-at-38",
        "`CSVIter` takes any exponent beyond 38 for 38. It reads 2e-90 as 2e-38 and 2e90 as 2e38, "
        "where float32 has 0 and infinity.",
        severity=EDGE,
        source=_PARSER,
        operators="io.CSVIter",
        when=lambda style: style.endswith("e"),
        effect=OnlyAt(lambda data, port: port == 1 and abs(np.log10(abs(data))) > 38),
        workaround="Convert the values to float32 before you write them.",
        script=_parses("2e-90", "0"),
    ),
    Defect(
        "libsvm-batches-taken-for-dense",
        "Under NumPy semantics, which are the default, `LibSVMIter` wraps each sparse batch as a "
        "dense array. Reading it raises.",
        severity=SERIOUS,
        source="python/mxnet/io/io.py: MXDataIter.getdata",
        operators="io.LibSVMIter",
        builds=(V2,),
        when=lambda as_numpy: as_numpy,
        effect=Raises("copying size mismatch"),
        workaround="Call `mx.npx.reset_np()` first.",
        script=_in_a_file(
            '"1 0:5"',
            "(batch,) = mx.io.LibSVMIter(data_libsvm=file.name, data_shape=(2,), batch_size=1)",
            "close(batch.data[0], [[5, 0]])",
        ),
    ),
    Defect(
        "libsvm-iterator-freed-while-reading",
        "A `LibSVMIter` that is dropped before the end of an epoch, or after `reset`, frees its "
        "reader before it stops the thread that uses it. The process may crash.",
        severity=SERIOUS,
        source="src/io/iter_sparse_prefetcher.h: SparsePrefetcherIter",
        operators="io.LibSVMIter",
        when=lambda abandoned: abandoned,
        effect=Corrupts(),
        cure=Rewrite(lambda node: same(node, abandoned=False)),
        workaround="Read it to the end before you drop it.",
        script=_in_a_file(
            r'"1 0:5\n" * 100_000',
            "for attempt in range(200):",
            "    mx.io.LibSVMIter(data_libsvm=file.name, data_shape=(2,), batch_size=5000)",
        ),
    ),
]
