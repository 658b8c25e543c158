"""Operators that write values to given places."""

from typing import Any

import numpy as np

from opcfg.catalog.arrays.indexing import Bounds, places, places_named
from opcfg.catalog.arrays.shapes import movement
from opcfg.catalog.shared.templates import HASHES, M, N, pinned
from opcfg.numerics.arrays import Array
from opcfg.spec import ACCUMULATING, DROP, Op, dtypes, each, indices, normal, rows
from opcfg.spec.op import NO_BACKWARD


def assigned(array: Array, where: Any, values: Any) -> Array:
    array[where] = values
    return array


def added(a: Array, ind: Array, val: Array) -> Array:
    np.add.at(a, tuple(ind), val)
    return a


def _span(begin: Bounds, end: Bounds, step: Bounds) -> tuple[slice, ...]:
    return tuple(map(slice, begin, end, step))


def assign_under_mask(data: Array, mask: Array, value: Any, start_axis: int) -> Array:
    return assigned(data, (*[slice(None)] * start_axis, mask), value)


def insert(
    arr: Array,
    values: Any = None,
    val: Any = None,
    obj: Any = None,
    int_ind: Any = None,
    axis: Any = None,
    **span: Any,
) -> Array:
    return np.insert(
        arr, places_named(obj, int_ind, **span), val if values is None else values, axis
    )


def one_hot(indices: Array, depth: int, on_value: float = 1, off_value: float = 0) -> Array:
    return np.where(indices[..., None] == np.arange(depth), on_value, off_value)


def _closed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The leading size may be left open, as -1."""
    return (2**20, *shape[1:]) if shape[0] == -1 else shape


SPANS = rows(
    box=((1, 2), (3, 5), (1, 1)),
    strided=((0, None), (4, None), (2, 2)),
    backwards=((-1, 4), (-3, 1), (-1, -1)),
)
CELLS = places([[2, 0, 1], [3, 3, 0]], "int32")
MASK = places([[True, False, True], [False, False, True]], "bool")
writing = Op("writing", based_on=movement, abstract=True, dtypes=dtypes.NUMBERS)
inserting = Op(
    "inserting",
    based_on=writing,
    abstract=True,
    args={
        "arr": normal(3, 4),
        "values,val,axis": rows(
            rows=(normal(4), DROP, 0),
            columns=(normal(1), DROP, -1),
            number=(DROP, 7, 1),
            flat=(normal(()), DROP, DROP),
        ),
    },
    illegal={"axis": {"axis": 2}},
    reference=insert,
    differentiable=NO_BACKWARD,
)
updating = Op(
    "updating",
    based_on=writing,
    abstract=True,
    args={
        "a": normal(3, 4, 2),
        "ind,val": rows(
            rows=(CELLS, normal(3, 2)),
            broadcast=(CELLS, normal(2)),
            leading=(places([[2, 0]], "int32"), normal(2, 1, 2)),
        ),
    },
)

ENTRIES = [
    Op(
        "_slice_assign",
        based_on=writing,
        args={"lhs": normal(4, 6, N), "rhs": normal(2, 3, N), "begin,end,step": SPANS},
        illegal={"shapes": {"rhs": normal(3, 3, 2)}},
        reference=lambda lhs, rhs, begin, end, step: assigned(lhs, _span(begin, end, step), rhs),
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_slice_assign_scalar",
        based_on=writing,
        args={"data": normal(4, 6, N), "scalar": 7, "begin,end,step": SPANS},
        reference=lambda data, scalar, begin, end, step: assigned(
            data, _span(begin, end, step), scalar
        ),
        differentiable=NO_BACKWARD,
    ),
    Op(
        "scatter_nd",
        based_on=writing,
        args={
            "data,shape": rows(cells=(normal(3), (3, 4)), rows=(normal(3, 5), (3, 4, 5))),
            "indices": CELLS,
        },
        illegal={"out-of-range": {"indices": places([[2, 0, 1], [3, 4, 0]], "int32")}},
        reference=lambda data, indices, shape: assigned(
            np.zeros(shape, data.dtype, like=data), tuple(indices), data
        ),
    ),
    Op(
        "_scatter_set_nd",
        based_on=writing,
        args={"lhs,rhs": (normal(3, 4), normal(3)), "indices": CELLS, "shape": (3, 4)},
        reference=lambda lhs, rhs, indices: assigned(lhs, tuple(indices), rhs),
        in_place=[0],
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_contrib_index_copy",
        based_on=writing,
        args={
            "old_tensor": normal(5, M),
            "index_vector": each(integers=places([3, 0]), floats=places([1, 4], "float32")),
            "new_tensor": normal(2, M),
        },
        illegal={
            "shapes": {"new_tensor": normal(3, 3)},
            "out-of-range": {"index_vector": places([5, 0])},
        },
        reference=lambda old_tensor, index_vector, new_tensor: assigned(
            old_tensor, index_vector.astype(int), new_tensor
        ),
    ),
    Op(
        "_npx_index_update",
        based_on=updating,
        reference=lambda a, ind, val: assigned(a, tuple(ind), val),
    ),
    Op(
        "_npx_index_add",
        based_on=updating,
        variations={"repeated": {"ind": places([[1, 1, 0], [2, 2, 0]], "int32")}},
        reference=added,
        accuracy=ACCUMULATING,
    ),
    Op(
        "_npi_boolean_mask_assign_scalar",
        based_on=writing,
        args={
            "data,start_axis": rows(
                whole=(normal(2, 3), 0), leading=(normal(2, 3, 4), 0), inner=(normal(4, 2, 3), 1)
            ),
            "mask": MASK,
            "value": 7,
        },
        reference=assign_under_mask,
        in_place=[0],
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npi_boolean_mask_assign_tensor",
        based_on="_npi_boolean_mask_assign_scalar",
        args={"value": normal(1)},
        variations={
            "each": {"value": normal(3)},
            "rows": {"data,value": (normal(2, 3, 4), normal(3, 4))},
        },
        reference=assign_under_mask,
        differentiable=NO_BACKWARD,
    ),
    Op("_npi_insert_scalar", based_on=inserting, args={"int_ind": each(1, -1, 3)}),
    Op(
        "_npi_insert_slice",
        based_on=inserting,
        args={"start,stop,step": rows((0, 3, 2), (2, None, -1))},
    ),
    Op(
        "_npi_insert_tensor",
        based_on=inserting,
        args={"obj": each(several=places([2, 0, 2]), negative=places([-1, 1]), one=places([1]))},
    ),
    Op(
        "one_hot",
        based_on=writing,
        args={
            "indices": each(
                inside=indices(M, 4, high=5, dtype="int32"),
                outside=indices(9, low=-2, high=8, dtype="float32"),
            ),
            "depth": 5,
        },
        variations={
            "hashed": {"indices": HASHES},
            "values": {"on_value,off_value": (7, 2), "dtype": each("float64", "int32", "uint8")},
            "type": {
                "indices": pinned(indices(3, high=5)),
                "dtype": each("float16", "bfloat16", "int8", "int64"),
            },
        },
        reference=one_hot,
        returns=lambda dtype="float32": dtype,
        dtypes=["float32"],
    ),
    Op(
        "_ravel_multi_index",
        based_on=writing,
        args={
            "data,shape": rows(
                small=(indices(3, M, high=3), (3, 4, 5)),
                large=(places([[4098], [4098]]), (4099, 4099)),
            )
        },
        variations={"open": {"data,shape": (places([[7, 1], [2, 0]]), (-1, 3))}},
        reference=lambda data, shape: np.ravel_multi_index(data.astype(int), _closed(shape)),
        dtypes=("int64", "int32", "float32"),
    ),
    Op(
        "_unravel_index",
        based_on="_ravel_multi_index",
        args={
            "data,shape": rows(
                vector=(indices(M, high=60), (3, 4, 5)), matrix=(indices(2, 3, high=12), (3, 4))
            )
        },
        reference=lambda data, shape: np.array(np.unravel_index(data.astype(int), _closed(shape))),
        variations={"open": {"data,shape": (places([23, 3]), (-1, 3))}},
    ),
]
