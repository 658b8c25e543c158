"""Defects of the arrays' operators, methods and indexing."""

import ast
import re
from typing import Any

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Corrupts, Crashes, Raises
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.register.frontend.functions import truncated
from opcfg.defects.register.frontend.shared import calls, in_numpy_mode, is_in_block, under
from opcfg.graph.graph import Graph, Node
from opcfg.graph.terms import Term, same

_ARRAY = "python/mxnet/numpy/multiarray.py"
_CLASSIC = "python/mxnet/ndarray/ndarray.py"


def _methods(owner: str, names: str, prefixes: tuple[str, ...] = ("",)) -> str:
    return " ".join(f"{owner}.__{prefix}{name}__" for name in names.split() for prefix in prefixes)


_ORDERS = "eq ne lt le gt ge"
_COMPARING = under("np", "equal not_equal less less_equal greater greater_equal")
READING = "np.ndarray.__getitem__ nd.NDArray.__getitem__"
_WRITING = "np.ndarray.__setitem__ nd.NDArray.__setitem__"


def _numbers(node: Node) -> dict[str, Any]:
    return {name: value for name, value in node.attrs.items() if type(value) in (int, float)}


def _divides_by_zero(node: Node, y: Any) -> bool:
    return node.operator == "nd.NDArray.__truediv__" and "y" in node.attrs and int(y) == 0


def has_negative_place(node: Node, key: str) -> bool:
    is_advanced = len(node.inputs) > 1 or "[" in key
    return is_advanced and bool(re.search(r"negative|(?<!:)-\d(?!:)", key))


def from_the_front(node: Node, graph: Graph, key: str) -> Term:
    """Each part of the key is modulo the size of its axis."""
    parsed = ast.parse(f"x[{key},]", mode="eval").body
    assert isinstance(parsed, ast.Subscript) and isinstance(parsed.slice, ast.Tuple)
    parts = []
    for part, size in zip(map(ast.unparse, parsed.slice.elts), graph.data["x"].shape, strict=False):
        is_list = part.startswith("[")
        parts.append(part if ":" in part else f"{'np.array' * is_list}({part}) % {size}")
    return same(node, key=", ".join(parts))


DEFECTS = [
    Defect(
        "number-truncated-beside-integers",
        "A number loses its fraction beside an integer `mx.np` array: `x * 2.5` is `x * 2`, and "
        "`x < 0.5` is `x < 0`.",
        severity=SERIOUS,
        source="python/mxnet/ndarray/numpy/_op.py: _ufunc_helper, which never clears is_int",
        operators=f"{_methods('np.ndarray', 'add sub mul mod pow', ('', 'r'))} "
        f"{_methods('np.ndarray', _ORDERS)} "
        f"{under('np', 'add subtract multiply maximum minimum mod remainder power')} {_COMPARING}",
        builds=(V1,),
        dtypes="int32 int64 bool",
        effect=Computes(given=truncated),
        workaround="Convert the array to a float dtype first.",
        script=in_numpy_mode('close(mnp.array([2], dtype="int32") * 2.5, [5])'),
    ),
    Defect(
        "classic-number-truncated",
        "A number loses its fraction beside an integer `mx.nd` array: `x * 2.5` is `x * 2`, "
        "`x < 0.5` is `x < 0`, and `x / 0.5` kills the process.",
        severity=SERIOUS,
        source="src/operator/tensor/elemwise_binary_scalar_op.h: BinaryScalarOp::Compute",
        operators=f"{_methods('nd.NDArray', 'add sub mul truediv mod pow', ('', 'r'))} "
        f"{_methods('nd.NDArray', _ORDERS)}",
        dtypes="int32 int64",
        effect=(
            Computes(given=truncated),
            Crashes("SIGFPE", when=_divides_by_zero),
            Raises("FloatingPointError", when=_divides_by_zero),
        ),
        workaround="Convert the array to a float dtype first.",
        debatable="A classic operator computes in its array's dtype.",
        script='close(mx.nd.array([2], dtype="int32") * 2.5, [5])',
    ),
    Defect(
        "number-as-truth-value",
        "Beside a bool array, a number counts only as true or false: `mask > 0.5` is all false. "
        "It can hold for `&`, `|` and `^` too.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_binary_scalar_op.h: BinaryScalarOp::ComputeLogic",
        operators=f"{_methods('np.ndarray', f'{_ORDERS} and or xor rand ror rxor')} "
        f"{under('np', 'bitwise_and bitwise_or bitwise_xor')}",
        dtypes="bool",
        effect=Computes(
            given=lambda node: {name: bool(value) for name, value in _numbers(node).items()}
        ),
        workaround="Convert the array to a number dtype first.",
        script=in_numpy_mode('assert (mnp.array([1], dtype="bool") > 0.5).item()'),
    ),
    Defect(
        "number-through-double",
        "A whole number above 2**53 loses its last bits as an operand or as an assigned value, "
        "even beside an int64 array.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_binary_scalar_op.h: NumpyBinaryScalarParam; "
        f"{_CLASSIC}: _set_nd_basic_indexing",
        operators=" ".join(
            _methods(owner, "add iadd sub isub eq setitem")
            for owner in ("np.ndarray", "nd.NDArray")
        )
        + " np.ndarray.__and__ np.ndarray.__iand__ np.full",
        when=lambda node: any(abs(value) > 2**53 for value in _numbers(node).values()),
        effect=Computes(given=lambda node: {k: int(float(v)) for k, v in _numbers(node).items()}),
        workaround="Pass the number as an int64 array.",
        script=in_numpy_mode('assert (mnp.zeros(1, dtype="int64") + (2**53 + 1)).item() % 2'),
    ),
    Defect(
        "matmul-in-place-gives-zeros",
        "`a @= b` gives zeros: the product clears `a` before it reads it.",
        severity=SERIOUS,
        source=f"{_ARRAY}: ndarray.__imatmul__",
        operators="np.ndarray.__imatmul__",
        effect=Computes(lambda x: 0 * x),
        workaround="Write `a = a @ b`.",
        script=in_numpy_mode("a = mnp.eye(2)\na @= mnp.eye(2)\nclose(a, np.eye(2))"),
    ),
    Defect(
        "numpy-on-the-left-raises",
        "A NumPy array or NumPy number divided by an `mx.np` array raises, and so does one that is "
        "shifted by it. NumPy's names for these are not among those that MXNet takes over.",
        severity=EDGE,
        source=f"{_ARRAY}: ndarray.__array_ufunc__",
        operators=_methods("np.ndarray", "truediv lshift rshift"),
        effect=Raises(r"'numpy\.\w+' object has no attribute '(device|ctx)'"),
        workaround="Convert the left operand with `mx.np.array` or `float`.",
        script=in_numpy_mode("np.float32(1) / mnp.ones(2)"),
    ),
    Defect(
        "prod-method-raises",
        "`x.prod()` raises for any array: it calls a function that has moved.",
        severity=SERIOUS,
        source=f"{_ARRAY}: ndarray.prod",
        operators="np.ndarray.prod",
        builds=(V2,),
        effect=Raises("has no attribute 'prod'"),
        workaround="Use `mx.np.prod(x)`.",
        script=in_numpy_mode("mnp.ones(2).prod()"),
    ),
    Defect(
        "sort-method-raises",
        "`x.sort()` raises for any array: its source says `raise` for `return`.",
        severity=SERIOUS,
        source=f"{_ARRAY}: ndarray.sort",
        operators="np.ndarray.sort",
        builds=(V1,),
        effect=Raises("exceptions must derive from BaseException"),
        workaround="Use `mx.np.sort(x)`.",
        script=in_numpy_mode("mnp.ones(2).sort()"),
    ),
    Defect(
        "reshape-method-refuses-list",
        "`x.reshape([2, -1])` raises, though `mx.np.reshape` takes a list.",
        severity=EDGE,
        source=f"{_ARRAY}: ndarray.reshape",
        operators="np.ndarray.reshape",
        when=lambda newshape: isinstance(newshape, list),
        effect=Raises("Downcast from MXNet.ADT|Invalid Parameter format for newshape"),
        workaround="Pass a tuple.",
        script=in_numpy_mode("mnp.ones(4).reshape([2, -1])"),
    ),
    Defect(
        "assignment-negative-places",
        "`x[[-1, 0]] = v` does not count a negative place from the end if the key holds a list or "
        "an array. It writes before the axis: into other elements, or outside the array.",
        severity=SERIOUS,
        source="src/operator/tensor/indexing_op.h: scatter_nd",
        operators=_WRITING,
        when=has_negative_place,
        effect=Corrupts(),
        cure=Rewrite(from_the_front),
        workaround="Add the axis's size to negative places.",
        script=in_numpy_mode("x = mnp.zeros((2, 2))\nx[[1], [-1]] = 1\nclose(x, [[0, 0], [0, 1]])"),
    ),
    Defect(
        "assignment-mask-as-places",
        "`x[[True, False, True]] = v` takes a list or a NumPy array of truth values for the places "
        "1, 0 and 1, and so writes the wrong rows. Reading takes it for a mask.",
        severity=SERIOUS,
        source=f"{_ARRAY}: ndarray.__setitem__",
        operators="np.ndarray.__setitem__",
        when=lambda key: "[True" in key,
        effect=(
            Computes(given=lambda key: {"key": key.replace("True", "1").replace("False", "0")}),
            Raises("is not broadcastable to"),
        ),
        workaround="Make the mask an `mx.np` array of dtype bool.",
        script=in_numpy_mode(
            "x = mnp.zeros(3)\nx[np.array([False, False, True])] = 1\nclose(x, [0, 0, 1])"
        ),
    ),
    Defect(
        "index-arrays-do-not-broadcast",
        "If a key is all integer arrays, they are stacked and not broadcast: `x[rows[:, None], "
        "columns]` gives one element for each row, and not the whole block.",
        severity=SERIOUS,
        source=f"{_ARRAY}: ndarray.__getitem__",
        operators="np.ndarray.__getitem__",
        builds=(V2,),
        when=lambda column, j: column.shape != j.shape,
        effect=Computes(given=lambda column, j: {"j": j.reshape(column.shape)}),
        workaround="Broadcast the index arrays first.",
        script=in_numpy_mode("""
            places = mnp.array([0, 1], dtype="int64")
            assert mnp.eye(2)[places[:, None], places].shape == (2, 2)
        """),
    ),
    Defect(
        "new-axis-after-index-array",
        "`x[i, None]` puts the new axis before the axis of the index array, and not after it. "
        "Assigning an array of the right shape there raises.",
        severity=SERIOUS,
        source=f"{_CLASSIC}: _new_axes_after_advanced_indexing",
        operators=f"{READING} {_WRITING}",
        when=lambda key: re.fullmatch(r"[a-z]+, None", key),
        effect=(
            Computes(lambda right: right().swapaxes(0, 1), when=calls(*READING.split())),
            Raises("cannot select an axis to squeeze out", when=calls(*_WRITING.split())),
        ),
        workaround="Index first, and add the axis afterwards.",
        script=in_numpy_mode("assert mnp.ones(3)[[0, 1], None].shape == (2, 1)"),
    ),
    Defect(
        "mask-after-ellipsis-raises",
        "`x[..., mask]` raises unless the first axis is as long as the mask, against which its "
        "size is checked.",
        severity=SERIOUS,
        source=f"{_CLASSIC}: indexing_key_expand_implicit_axes",
        operators="np.ndarray.__getitem__ np.ndarray.__setitem__",
        when=lambda key, last: key.startswith("..."),
        effect=Raises("boolean index did not match indexed array along axis 0"),
        workaround="Write a `:` for each axis.",
        script=in_numpy_mode('mnp.ones((1, 2))[..., mnp.ones(2, dtype="bool")]'),
    ),
    Defect(
        "backward-slice-raises",
        "`x[2:1]` raises, for reading and for assigning, where NumPy selects nothing.",
        severity=EDGE,
        source=f"{_CLASSIC}: _slice, _get_dim_size",
        operators="np.ndarray.__getitem__ np.ndarray.__setitem__",
        when=lambda key: (
            (ends := re.fullmatch(r"(\d+):(\d+)", key)) and int(ends[1]) > int(ends[2])
        ),
        effect=Raises(r"Invalid slicing range|^AssertionError: $"),
        workaround="Raise the end to the start.",
        script=in_numpy_mode("mnp.ones(3)[2:1]"),
    ),
    Defect(
        "mask-assignment-of-row",
        "`x[mask] = row` raises if the row has fewer axes than the selection and so must be "
        "broadcast.",
        severity=EDGE,
        source="src/operator/numpy/np_boolean_mask_assign.cc: NumpyBooleanAssignForwardCPU",
        operators="np.ndarray.__setitem__",
        when=lambda key: key in ("True", "rows"),
        effect=Raises(r"index = -1 must be in range"),
        workaround="Broadcast the value first.",
        script=in_numpy_mode('x = mnp.ones((2, 2, 2))\nx[mnp.ones(2, dtype="bool")] = mnp.ones(2)'),
    ),
    Defect(
        "assignment-of-numpy-with-new-axis",
        "Assigning a NumPy array to all of an array through a key with a new axis, as in "
        "`x[..., None] = v`, raises.",
        severity=EDGE,
        source=f"{_CLASSIC}: _set_nd_basic_indexing",
        operators=_WRITING,
        when=lambda key: key == "..., None",
        effect=Raises("cannot reshape array of size"),
        workaround="Convert the value to an MXNet array.",
        script=in_numpy_mode("mnp.ones((2, 3))[..., None] = np.ones((2, 3, 1))"),
    ),
    Defect(
        "last-row-in-block",
        "In a hybridized block, `x[-1]` raises: it becomes the empty slice from -1 to 0.",
        severity=SERIOUS,
        source="python/mxnet/symbol/numpy/_symbol.py: _Symbol.__getitem__",
        operators="np.ndarray.__getitem__",
        builds=(V1,),
        when=lambda moment, key: is_in_block(moment) and key == "-1",
        effect=Raises("-3 index should only be used"),
        workaround="Write `x[-1,]`.",
        script=in_numpy_mode("hybridized(lambda F, x: x[-1], mnp.ones((2, 2)))"),
    ),
]
