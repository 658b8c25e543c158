"""Operators for sparse storage alone, and the sparse kernels that general inputs would miss.

Other entries state `sparse`, and get sparse operands as a general input.
"""

from typing import Any

import numpy as np

from opcfg.catalog.arrays.indexing import places
from opcfg.catalog.layers.products import dot
from opcfg.catalog.shared import laws, storages
from opcfg.catalog.shared.storages import CSR, DENSE, ROW_SPARSE
from opcfg.catalog.shared.templates import WIDE, at_least_1d
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import (
    DROP,
    EXACT,
    POINTWISE,
    Op,
    Tensor,
    constant,
    dtypes,
    each,
    indices,
    normal,
    positive,
    rows,
)
from opcfg.spec.args import call_by_name
from opcfg.spec.op import DISCRETE, NO_BACKWARD, Draws, NoGradient


def nothing(*shape: int, storage: str) -> Tensor:
    """A sparse array that stores no value, for which kernels have a path of their own."""
    return constant(np.zeros(shape), storage=storage)


def csr(*shape: int) -> Tensor:
    return normal(*shape, storage=CSR)


def some_rows(*shape: int) -> Tensor:
    return normal(*shape, storage=ROW_SPARSE)


def finite(*shape: int, storage: str | None = None) -> Tensor:
    """Whether NaN times a zero that is not stored is NaN has no documented answer."""

    def fill(rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        values = rng.uniform(0.5, 2, size) * rng.choice([-1, 1], size)
        values[::3] *= storage is None
        return values

    return Tensor(shape, fill, "finite", role="fixed", storage=storage)


def kernel(base: str, args: dict[str, Any], rule: Any = True, **facts: Any) -> Op:
    """The operator of `base` on these sparse operands. `rule` gives the storage of its result."""
    usual: dict[str, Any] = {"fresh": True, "dtypes": dtypes.FLOATS[:2], "sparse": rule}
    return Op(f"{base}.sparse", based_on=base, args=args, **usual | facts)


def sparse_dot(lhs: Array, rhs: Array, transpose_a: bool, transpose_b: bool) -> Array:
    """The zeros of `rhs` are those that it does not store, so NaN times one has no answer."""
    turns = transpose_a, transpose_b
    return undefined_where(dot(~np.isfinite(lhs), rhs == 0, *turns), dot(lhs, rhs, *turns))


def retain(data: Array, indices: Array) -> Array:
    return np.where(np.isin(np.arange(len(data)), indices)[:, None], data, 0)


def where_stored(data: Array, result: Array, storage: str) -> Array:
    """The `_scatter` operators leave what is not stored at 0."""
    return np.where(data != 0 if storage == CSR else data.any(1, keepdims=True), result, 0)


def scattering(name: str, function: np.ufunc, storage: str) -> Op:
    return Op(
        f"{name}.{storage}",
        based_on=stored,
        operator=name,
        args={"data": finite(5, WIDE, storage=storage), "scalar": 3.5},
        reference=lambda data, scalar: where_stored(data, function(data, scalar), storage),
        accuracy=POINTWISE,
        sparse=storages.kept,
        differentiable=NoGradient("its dense entry has the gradient"),
    )


def subgraph(graph: Array, data: tuple[Array, ...]) -> tuple[Array, Array]:
    """The edges among some vertices: numbered anew, and under their old numbers."""
    old = graph[np.ix_(data[0], data[0])]
    return np.where(old != 0, np.cumsum(old != 0).reshape(old.shape) - 1, 0), old


def sample(
    csr_matrix: Array,
    seed_arrays: tuple[Array, ...],
    num_hops: int,
    max_num_vertices: int,
    probability: Array | None = None,
) -> tuple[Array, ...]:
    """The vertices in reach, ending with their count; their edges; and the hops to each."""
    hops = np.where(np.isin(np.arange(len(csr_matrix)), seed_arrays[0]), 0, num_hops + 1)
    for hop in range(num_hops):
        hops[csr_matrix[hops == hop].any(0) & (hops > hop)] = hop + 1
    reached = np.flatnonzero(hops <= num_hops)
    spare = np.ma.masked_all(max_num_vertices - len(reached), int)
    weights = [] if probability is None else [np.ma.concatenate([probability[reached], spare])]
    return (
        np.ma.concatenate([reached, spare, [len(reached)]]),
        np.pad((csr_matrix * (hops < num_hops)[:, None])[reached], [(0, len(spare)), (0, 0)]),
        *weights,
        np.ma.concatenate([hops[reached], spare]),
    )


def sampled_edges(csr_matrix: Array, draw: Any = 1, **args: Any) -> Any:
    return call_by_name(sample, args, [csr_matrix * draw])


def neighbours_taken(outputs: list[Array], csr_matrix: Array) -> Array:
    return outputs[1][: len(csr_matrix)] != 0


def neighbour_laws(
    draws: Array, num_neighbor: int, probability: Array | None = None, share_a_draw: bool = False
) -> dict[str, laws.Law]:
    """The first two vertices have the same neighbours, and each takes all but one, or one alone.

    `share_a_draw` is for defects.
    """
    taken = draws[:, :2, 2:5]
    shares = np.ones(3) / 3 if probability is None else probability[2:5] / probability[2:5].sum()
    odd = (taken if num_neighbor == 1 else ~taken).argmax(-1)
    if num_neighbor == 2:  # One is left if the other two are drawn, in either order.
        a, b = np.roll(shares, 1), np.roll(shares, 2)
        shares = a * b / (1 - a) + a * b / (1 - b)
    same = 1.0 if share_a_draw else float(shares @ shares)
    return {
        "count": laws.discrete(taken.sum(-1), np.arange(4) == num_neighbor),
        "choice": laws.discrete(odd[:, 0], shares),
        "equal choices": laws.discrete(odd[:, 0] == odd[:, 1], [1 - same, same]),
    }


stored = Op(
    "stored", abstract=True, accuracy=EXACT, dtypes=dtypes.FLOATS[:2], differentiable=NO_BACKWARD
)
EDGES = [[0, 1, 0, 2], [3, 0, 4, 0], [0, 5, 0, 0], [0, 6, 7, 0]]
GRAPH = constant(EDGES, storage="csr", dtype="int64")
FORKS = [
    [0, 0, 1, 2, 3, 0],
    [0, 0, 6, 5, 4, 0],
    [7, 0, 0, 0, 0, 0],
    [0, 8, 0, 0, 0, 0],
    [0, 0, 0, 0, 0, 9],
    [0, 0, 0, 0, 0, 0],
]
"""The last seed reaches the last vertex, so no output has a spare place that is left unwritten."""
# With room for every neighbour, a sample leaves nothing to chance.
sampling = Op(
    "sampling_neighbours",
    based_on=stored,
    abstract=True,
    args={"csr_matrix": GRAPH, "num_hops,num_neighbor": (1, 3), "max_num_vertices": each(5, 4)},
    variations={"hops": {"seed_arrays,num_hops": ((places([2]),), 2)}},
    dtypes=["int64"],
    differentiable=DISCRETE,
)

ENTRIES = [
    *(
        Op(
            f"{name}.storages",
            based_on=name,
            fresh=True,
            args={
                "lhs,rhs": rows(
                    mixed=(normal(5, WIDE, storage="csr"), normal(5, WIDE, storage="row_sparse")),
                    csr=(normal(5, WIDE, storage="csr"), nothing(5, WIDE, storage="csr")),
                    rows=(
                        nothing(5, WIDE, storage="row_sparse"),
                        normal(5, WIDE, storage="row_sparse"),
                    ),
                )
            },
            dtypes=["float32"],
        )
        for name in ("elemwise_add", "elemwise_sub", "elemwise_mul")
    ),
    Op(
        "cast_storage",
        based_on=stored,
        args={"data": normal(5, WIDE), "stype": each("csr", "row_sparse", "default")},
        reference=lambda data: data,
        differentiable=True,
        sparse=lambda data, stype: stype,
    ),
    Op(
        "_sparse_retain",
        based_on=stored,
        args={
            "data": normal(7, 4, storage="row_sparse"),
            "indices": each(some=places([0, 1, 5]), absent=places([4])),
        },
        variations={"empty": {"data": nothing(7, 4, storage=ROW_SPARSE)}},
        reference=retain,
        differentiable=True,
        sparse=storages.kept,
    ),
    Op(
        "_contrib_getnnz",
        based_on=stored,
        args={"data": normal(5, WIDE, storage="csr", domain=(-9, 9)), "axis": each(DROP, 1)},
        reference=lambda data, axis=None: at_least_1d(np.count_nonzero(data, axis)),
        returns=lambda: "int64",
        differentiable=DISCRETE,
    ),
    Op(
        "_contrib_edge_id",
        based_on=stored,
        args={
            "data": constant(EDGES, storage="csr"),
            "u,v": (constant([0, 0, 3, 2]), constant([1, 2, 2, 1])),
        },
        reference=lambda data, u, v: np.where(data != 0, data, -1)[u.astype(int), v.astype(int)],
    ),
    Op(
        "_contrib_dgl_adjacency",
        based_on=stored,
        args={"data": GRAPH},
        reference=lambda data: data != 0,
        returns=lambda: "float32",
        dtypes=["int64"],
    ),
    Op(
        "_contrib_dgl_subgraph",
        based_on=stored,
        args={"graph": GRAPH, "data": (places([0, 1, 3]),), "return_mapping": True},
        reference=subgraph,
        dtypes=["int64"],
    ),
    Op(
        "_contrib_dgl_csr_neighbor_uniform_sample",
        based_on=sampling,
        args={"seed_arrays": (places([0, 1, 2, 3]),), "num_args": 2},
        reference=sample,
    ),
    Op(
        "_contrib_dgl_csr_neighbor_non_uniform_sample",
        based_on=sampling,
        args={
            "probability": constant([0.5, 0.25, 1, 0.75], dtype="float32"),
            "seed_arrays": (places([0, 1, 2, 3]),),
            "num_args": 3,
        },
        reference=sample,
        returns=lambda: ("int64", "int64", "float32", "int64"),
    ),
    Op(
        "_contrib_dgl_graph_compact",
        based_on=stored,
        args={
            "graph_data": (
                constant(np.pad(EDGES, (0, 2)), storage="csr", dtype="int64"),
                places([0, 1, 2, 3, -1, -1, 4]),
            ),
            "num_args,return_mapping,graph_sizes": (2, False, (4,)),
        },
        reference=lambda graph_data: subgraph(graph_data[0], (np.arange(4),))[0],
        dtypes=["int64"],
    ),
    *(
        Op(
            f"{name}.drawn",
            based_on=name,
            args={
                "csr_matrix": constant(FORKS, storage=CSR, dtype="int64"),
                "seed_arrays": (places([0, 1, 2, 3, 4]),),
                "num_hops,max_num_vertices": (1, 6),
                "num_neighbor": each(1, 2),
                **weights,
            },
            variations={"hops": DROP},
            reference=sampled_edges,
            random=True,
            draws=Draws(neighbours_taken, neighbour_laws, laws.CALLS // 2),
        )
        for name, weights in (
            ("_contrib_dgl_csr_neighbor_uniform_sample", {}),
            (
                "_contrib_dgl_csr_neighbor_non_uniform_sample",
                {"probability": constant([1, 1, 0.125, 1, 0.25, 1], dtype="float32")},
            ),
        )
    ),
    kernel(
        "dot",
        {
            "lhs,rhs,transpose_a,transpose_b,forward_stype": rows(
                left=(csr(5, 7), finite(7, WIDE), False, False, DROP),
                vector=(csr(5, 7), finite(7), False, False, DROP),
                rows=(csr(5, 7), finite(7, WIDE, storage=ROW_SPARSE), False, False, DROP),
                turned=(csr(7, 5), finite(7, WIDE), True, False, DENSE),
                turned_to_rows=(csr(7, 5), finite(7, WIDE), True, False, ROW_SPARSE),
                turned_rows=(csr(7, 5), finite(7, WIDE, storage=ROW_SPARSE), True, False, DROP),
                right=(finite(5, 7), csr(7, WIDE), False, False, CSR),
                right_to_dense=(finite(5, 7), csr(7, WIDE), False, False, DENSE),
                right_turned=(finite(5, 7), csr(WIDE, 7), False, True, DENSE),
                empty=(
                    nothing(5, 7, storage=CSR),
                    finite(7, 4, storage=ROW_SPARSE),
                    False,
                    False,
                    DROP,
                ),
            )
        },
        storages.of_dot,
        reference=sparse_dot,
    ),
    kernel(
        "Embedding",
        {
            "data": indices(3, 4, high=7, dtype="float32"),
            "weight": each(rows=some_rows(7, WIDE), dense=normal(7, WIDE)),
            "input_dim,output_dim": (7, WIDE),
            "sparse_grad": each(True, False),
        },
        False,
    ),
    kernel(
        "FullyConnected",
        {
            "data,weight,bias": rows(
                # It is documented to need every row.
                all_rows=(
                    normal(3, 7),
                    positive(5, 7, storage=ROW_SPARSE),
                    positive(5, 1, storage=ROW_SPARSE),
                ),
                csr=(csr(3, 7), finite(5, 7), finite(5)),
            ),
            "num_hidden": 5,
        },
        False,
    ),
    kernel(
        "take",
        {
            "a": csr(7, WIDE),
            "mode,indices": rows(
                clip=("clip", indices(9, low=-3, high=10, dtype="float32")),
                wrap=("wrap", indices(9, low=-9, high=16, dtype="int32")),
            ),
            "axis": 0,
        },
        storages.of_take,
    ),
    kernel(
        "where",
        {
            "condition": each(
                some=indices(5, WIDE, low=-1, high=2, storage=CSR),
                none=constant(np.zeros((5, WIDE)), storage=CSR, role="index"),
            ),
            "x,y": (normal(5, WIDE), normal(5, WIDE)),
        },
        False,
    ),
    kernel(
        "slice",
        {
            "data": csr(7, WIDE),
            "begin,end": rows(
                box=((1, 2), (5, 18)),
                leading=((2,), (6,)),
                columns=((None, 3), (None, 4)),
                negative=((-5, -9), (-1, None)),
            ),
        },
        storages.of_slice,
    ),
    kernel(
        "Concat",
        {"data": (csr(4, WIDE), nothing(2, WIDE, storage=CSR), csr(3, WIDE)), "dim": 0},
        storages.of_concat,
    ),
    kernel(
        "add_n",
        {
            "args": rows(
                rows=(
                    some_rows(7, 4),
                    nothing(7, 4, storage=ROW_SPARSE),
                    finite(7, 4, storage=ROW_SPARSE),
                ),
                between=(finite(5, 4), csr(5, 4), finite(5, 4)),
                many=(csr(5, 4), some_rows(5, 4), finite(5, 4), csr(5, 4), finite(5, 4)),
            )
        },
        storages.of_add_n,
    ),
    *(
        kernel(
            name,
            {
                "lhs": csr(5, WIDE),
                "rhs": each(finite(WIDE), finite(1, WIDE), finite(5, 1), finite(1)),
            },
            storages.kept,
        )
        for name in ("broadcast_mul", "broadcast_div")
    ),
    *(
        kernel(name, {"data": csr(5, WIDE), "axis": each(0, 1), "keepdims": False}, storages.dense)
        for name in ("sum", "mean")
    ),
    kernel(
        "norm", {"data": each(csr=csr(5, WIDE), rows=some_rows(5, WIDE)), "ord,axis": (2, None)}
    ),
    *(
        kernel(
            f"{name}RegressionOutput",
            {
                "data": normal(5, 7),
                "label": indices(5, 7, high=2, storage=CSR),
                "grad_scale": 0.5,
            },
            False,
        )
        for name in ("Linear", "Logistic", "MAE")
    ),
    *(
        scattering(name, function, storage)
        for name, function in (
            ("_scatter_plus_scalar", np.add),
            ("_scatter_minus_scalar", np.subtract),
        )
        for storage in (CSR, ROW_SPARSE)
    ),
    kernel(
        "_scatter_elemwise_div",
        {
            "lhs": finite(5, 7, storage=ROW_SPARSE),
            # Each stores every element, so that no divisor is 0.
            "rhs": each(
                **{
                    storage or DENSE: constant(np.arange(1, 36).reshape(5, 7), storage=storage)
                    for storage in (None, ROW_SPARSE, CSR)
                }
            ),
        },
        storages.kept,
    ),
    Op(
        "ftrl_update.sparse",
        based_on="ftrl_update",
        args={
            # Every row has a gradient, since the others are left as they are.
            **dict.fromkeys(["weight", "grad", "z", "n"], positive(5, WIDE, storage=ROW_SPARSE))
        },
        in_place=[0],
    ),
]
