"""The Python interface of sparse arrays. Each result is read back as a dense one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import FLOATS, entry
from opcfg.catalog.frontend.values import LONG, above_one
from opcfg.spec import EXACT, POINTWISE, Op, Tensor, each

CLASSES = {"csr": "CSRNDArray", "row_sparse": "RowSparseNDArray"}
_OPERATORS = {
    "add": ("add", "+"),
    "subtract": ("sub", "-"),
    "multiply": ("mul", "*"),
    "divide": ("truediv", "/"),
}
_STORED = np.array([[0, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 1, 0]])
_HOLLOW = Tensor(_STORED.shape, lambda rng, size: rng.uniform(1, 2, size) * _STORED)


def _entry(name: str, target: str, signature: str, body: str, like: str, **stated: Any) -> Op:
    """The last line of `body` gives an array of any storage."""
    *steps, result = body.splitlines()
    return entry(
        f"nd.sparse.{name}",
        signature,
        "\n".join([*steps, f"({result}).tostype('default')"]),
        like=like,
        front={"arrays": "nd", "target": f"nd.sparse.{target}"},
        operator=f"nd.sparse.{target}",
        **{"x": _HOLLOW, "dtypes": FLOATS, "accuracy": EXACT, **stated},
    )


def _arithmetic(storage: str) -> Iterator[Op]:
    """A number may stand on either side, of a function or of an operator."""
    owner, stored = CLASSES[storage], f"x = x.tostype({storage!r})\n"
    facts: dict[str, Any] = {
        "x": above_one(5, 3),
        "y": each(array=above_one(5, 3), row=above_one(1, 3), number=2.5),
        "accuracy": POINTWISE,
    }
    for name, (method, sign) in _OPERATORS.items():
        for side, left, right in (("", "x", "y"), (".reflected", "y", "x")):
            due = f"{left} {sign} {right}"
            call = f"{stored}mx.nd.sparse.{name}({left}, {right})"
            yield _entry(f"{name}.{storage}{side}", name, "x y", call, due, **facts)
            target = f"{owner}.__{method}__"
            yield _entry(target + side, target, "x y", stored + due, due, **facts)
        target, due = f"{owner}.__i{method}__", f"x {sign} y"
        yield _entry(target, target, "x y", f"{stored}x {sign}= y\nx", due, **facts)


def _methods(storage: str) -> Iterator[Op]:
    owner, stored = CLASSES[storage], f"x = x.tostype({storage!r})\n"

    def method(name: str, signature: str, body: str, like: str, **stated: Any) -> Op:
        target = f"{owner}.{name.partition('.')[0]}"
        return _entry(f"{owner}.{name}", target, signature, stored + body, like, **stated)

    dtypes = each("float64", "float32", "int32", "float16")
    yield method("astype", "x dtype", "x.astype(dtype)", "x.astype(dtype)", dtype=dtypes)
    yield method("copy", "x", "x.copy()", "x")
    yield method("__neg__", "x", "-x", "-x")
    pickled = "import pickle\nwith mx.np_shape(False):\n    x = pickle.loads(pickle.dumps(x))\nx"
    yield method("__reduce__", "x", pickled, "x")
    for way, value in {
        "dense": "y",
        "sparse": f"y.tostype({storage!r})",
        "numpy": "y.asnumpy()",
    }.items():
        body = f"x[:] = {value}\nx"
        yield method(f"__setitem__.{way}", "x y", body, "y", x=above_one(5, 3), y=_HOLLOW)
    if storage == "csr":
        keys = {"row": "1", "last": "-1", "from-end": "-2", "rows": "1:4", "tail": "-2:"}
        keys |= {"head": ":-1", "past-end": "2:9", "none": ":0"}
        body = "x[eval(f'np.s_[{key}]')]"
        yield method("__getitem__", "x key", body, f"np.atleast_2d({body})", key=each(**keys))
        yield method("asscipy", "x", "mx.nd.array(x.asscipy().toarray(), dtype=x.dtype)", "x")
    else:
        body = "x.retain(mx.nd.array([1, 2], dtype='int64'))"
        yield method("retain", "x", body, "x * (np.arange(5) == 1)[:, None].astype(x.dtype)")
        yield method("__setitem__.number", "x y", "x[:] = y\nx", "np.full_like(x, y)", y=LONG)


_SCIPY = "import scipy.sparse\nm = scipy.sparse.csr_matrix(x.asnumpy())\n"
_SOURCES = {
    "csr_matrix": {
        "dense": "x",
        "numpy": "x.asnumpy()",
        "sparse": "x.tostype('csr')",
        "scipy": "m",
        "parts": "(m.data, m.indices, m.indptr)",
        "arrays": "(x.tostype('csr').data, x.tostype('csr').indices, x.tostype('csr').indptr)",
        "coordinates": "(m.tocoo().data[::-1], (m.tocoo().row[::-1], m.tocoo().col[::-1]))",
    },
    "row_sparse_array": {
        "dense": "x",
        "numpy": "x.asnumpy()",
        "sparse": "x.tostype('row_sparse')",
        "parts": "(x.asnumpy()[[1, 3, 4]], [1, 3, 4])",
        "arrays": "(x[[1, 3, 4]], mx.nd.array([1, 3, 4], dtype='int64'))",
    },
}

ENTRIES = [
    *(op for storage in CLASSES for op in (*_arithmetic(storage), *_methods(storage))),
    *(
        _entry(
            name,
            name,
            "x source; shape dtype",
            f"{_SCIPY}mx.nd.sparse.{name}(eval(source), **keywords)",
            "x.astype(keywords.get('dtype', x.dtype))",
            source=each(**sources),
            shape=(5, 3),
            dtype="float64",
            variations={
                "converted": {"source": each(**sources), "dtype": each("float64", "int32")}
            },
        )
        for name, sources in _SOURCES.items()
    ),
]
