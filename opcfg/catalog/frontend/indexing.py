"""Indexing and index assignment. A key is the text between the brackets."""

from typing import Any

from opcfg.catalog.frontend.arrays import CLASSES, LARGE, member
from opcfg.catalog.frontend.values import truths
from opcfg.spec import EXACT, Op, Tensor, constant, normal


def _places(values: Any, dtype: str = "int64") -> Tensor:
    return constant(values, dtype=dtype, role="index")


_ARRAYS = {
    "i": _places([2, 0]),
    "j": _places([1, 3]),
    "column": _places([[1], [2]]),
    "negative": _places([-1, 0]),
    "narrow": _places([2, 0], "int32"),
    "one": _places(1),
    "rows": truths(3),
    "middle": truths(4),
    "last": truths(5),
    "plane": truths(3, 4),
    "back": truths(4, 5),
    "mask": truths(3, 4, 5),
}
_KEYS = {
    "int": "1",
    "negative-int": "-1",
    "ints": "1, -2",
    "element": "2, 1, -1",
    "whole": ":",
    "slice": "1:3",
    "from-end": "-2:",
    "to-end": ":-1",
    "past-end": "1:9",
    "before-start": "-9:2",
    "step": "::2",
    "reversed": "::-1",
    "back-step": "2:0:-1, ::-2",
    "back-past-end": "9::-1",
    "back-before-start": ":, 2:-9:-1",
    "inner": ":, 1:3",
    "inner-int": ":, -1",
    "int-slice": "1, 1:3",
    "int-step": "1, ::2",
    "slice-int-slice": "1:2, 2, 1:4",
    "one-row": "1:2, 1:3",
    "ellipsis": "...",
    "ellipsis-int": "..., 1",
    "int-ellipsis": "1, ..., 1:3",
    "new-axis": "None",
    "new-axes": ":, None, 1, None",
    "ellipsis-new-axis": "..., None",
    "int-new-axis": "1, None",
    "list": "[2, 0]",
    "negative-list": "[-1, 0]",
    "lists": "[2, 0], [1, 3]",
    "repeated-list": "[2, 0, 2]",
    "inner-list": ":, [3, 0]",
    "numpy-array": "np.array([2, 0])",
    "numpy-int": "np.int64(1), np.int32(2)",
    "array": "i",
    "int32-array": "narrow",
    "negative-array": "negative",
    "inner-negative-array": ":, negative",
    "matrix": "column",
    "arrays": "i, j",
    "negative-arrays": "negative, negative",
    "broadcast-arrays": "column, j",
    "inner-array": ":, j",
    "last-array": "..., j",
    "inner-arrays": ":, i, j",
    "parted-arrays": "i, :, j",
    "int-parted-array": "1, :, j",
    "negative-int-array": "-1, j",
    "array-step": "i, ::-2",
    "array-new-axis": "i, None",
    "new-axis-array": "None, i",
    "arrays-parted-by-new-axis": ":, i, None, j",
    "arrays-parted-by-ellipsis": "i, ..., j",
}
_NUMPY_KEYS = {
    "empty": "2:1",
    "inner-empty": ":, 9:",
    "empty-list": "[]",
    "nothing": "()",
    "0-d-array": "one",
    "true": "True",
    "false": "False",
    "mask": "mask",
    "row-mask": "rows",
    "plane-mask": "plane",
    "inner-mask": ":, middle",
    "last-mask": "..., last",
    "back-mask": ":, back",
    "int-mask": "1, middle",
    "mask-int": "rows, 1",
    "mask-slice": "rows, 1:3",
    "step-mask": "::2, middle",
    "int-parted-mask": "1, :, last",
    "mask-array": "rows, j",
    "mask-new-axis": "rows, None",
    "list-mask": "[True, False, True]",
    "numpy-mask": "np.array([True, False, True])",
}
_KEY = 'key = eval(f"np.s_[{key}]", {"np": np}, keywords)\n'
_ASSIGNED = {
    # NumPy tells the shape of the selection, so that a fault in reading cannot hide one here.
    "": "value",
    ".array": "mx.{kind}.array(filling, dtype=x.dtype)",
    ".row": "mx.{kind}.array(filling[(0,) * (filling.ndim - 1)], dtype=x.dtype)",
    ".numpy": "filling",
}
_FILLING = """\
parts = key if isinstance(key, tuple) else (key,)
shape = np.zeros(x.shape)[tuple(p.asnumpy() if hasattr(p, "asnumpy") else p for p in parts)].shape
filling = 9.0 + np.arange(np.prod(shape)).reshape(shape)
"""
_GRADIENT = """\
x.attach_grad()
with mx.autograd.record():
    y = (x * 2)[key]
y.backward(mx.{}.arange(1, y.size + 1).reshape(y.shape))
x.grad
"""
_GRADIENT_IN_NUMPY = """\
read = np.arange(x.size).reshape(x.shape)[key].ravel()
2 * np.bincount(read, np.arange(1, read.size + 1), x.size).reshape(x.shape).astype(x.dtype)
"""


def _variations(kind: str) -> dict[str, dict[str, Any]]:
    keys = _KEYS | (_NUMPY_KEYS if kind == "np" else {})
    return {
        name: {"key": key, **{word: _ARRAYS[word] for word in key.split(", ") if word in _ARRAYS}}
        for name, key in keys.items()
    }


def _entries(kind: str) -> list[Op]:
    variations = _variations(kind)
    facts: dict[str, Any] = {"x": normal(3, 4, 5), "key": "0", "accuracy": EXACT}
    # MXNet 1's classic arrays are never 0-d.
    read = f"{_KEY}x[key]" + " if x[key].ndim else x[key].reshape(1)" * (kind == "nd")
    entries = [
        member(
            kind,
            "__getitem__",
            "x key",
            read,
            variations=variations,
            dtypes=("float32", "int64"),
            hybridizes=kind == "np",
            **facts,
        )
    ]
    facts |= {"hybridizes": False, "records": False}
    entries.append(
        member(
            kind,
            "__getitem__.gradient",
            "x key",
            _KEY + _GRADIENT.format(kind),
            like=_KEY + _GRADIENT_IN_NUMPY,
            variations=variations,
            dtypes=["float32"],
            **facts,
        )
    )
    for way, value in _ASSIGNED.items():
        body = f"{_KEY}{_FILLING * bool(way)}x = x.copy()\nx[key] = {value}\nx"
        bodies = {"body": body.replace("{kind}", kind), "like": body.replace("{kind}", "np")}
        own = variations if way else variations | _special_numbers(variations)
        own = {k: v for k, v in own.items() if way != ".row" or k not in _SELECT_NOTHING}
        signature = "x key" if way else "x key value"
        entries.append(
            member(
                kind,
                f"__setitem__{way}",
                signature,
                variations=own,
                value=2.5,
                dtypes=("float32",) if way else ("float32", "int32"),
                **bodies,
                **facts,
            )
        )
    body = f"{_KEY}x = x.copy()\nx[key] += 2\nx"
    entries.append(
        member(
            kind,
            "__setitem__.add",
            "x key",
            body,
            variations=variations,
            dtypes=["float32"],
            **{**facts, "x": constant([[range(5)] * 4] * 3)},
        )
    )
    return entries


_SELECT_NOTHING = ("empty", "inner-empty", "empty-list", "false")


def _special_numbers(variations: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Numbers that pass through no narrower type unchanged, by each way of assigning."""
    numbers = {"tenth": (0.1, "float64"), "large": (LARGE, "int64"), "odd": (2**24 + 1, "int32")}
    return {
        f"{name}-{label}": {**variations[name], "value": value, "x": normal(3, 4, 5, dtype=dtype)}
        for name in ("whole", "int", "inner", "array", "mask")
        if name in variations
        for label, (value, dtype) in numbers.items()
    }


ENTRIES = [entry for kind in CLASSES for entry in _entries(kind)]
