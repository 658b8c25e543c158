"""Operators for sparse storage alone. Others state `sparse=True`, and get it as a general input."""

import numpy as np

from opcfg.catalog.indexing import places
from opcfg.catalog.templates import WIDE, at_least_1d
from opcfg.numerics.arrays import Array
from opcfg.spec import DROP, EXACT, Op, Tensor, constant, dtypes, each, normal, rows
from opcfg.spec.op import NO_BACKWARD


def nothing(*shape: int, storage: str) -> Tensor:
    """A sparse array that stores no value, for which kernels have a path of their own."""
    return constant(np.zeros(shape), storage=storage)


def retain(data: Array, indices: Array) -> Array:
    return np.where(np.isin(np.arange(len(data)), indices)[:, None], data, 0)


def subgraph(graph: Array, data: tuple[Array, ...]) -> tuple[Array, Array]:
    """The edges among some vertices: numbered anew, and under their old numbers."""
    old = graph[np.ix_(data[0], data[0])]
    return np.where(old != 0, np.cumsum(old != 0).reshape(old.shape) - 1, 0), old


def sample(
    csr_matrix: Array, max_num_vertices: int, probability: Array | None = None
) -> tuple[Array, ...]:
    """Every vertex is a seed. The list of vertices ends with their count."""
    count = len(csr_matrix)
    spare = np.ma.masked_all(max_num_vertices - count, int)
    weights = [] if probability is None else [np.ma.concatenate([probability, spare])]
    return (
        np.ma.concatenate([np.arange(count), spare, [count]]),
        np.pad(csr_matrix, [(0, len(spare)), (0, 0)]),
        *weights,
        np.ma.concatenate([np.zeros(count, int), spare]),
    )


stored = Op(
    "stored", abstract=True, accuracy=EXACT, dtypes=dtypes.FLOATS[:2], differentiable=NO_BACKWARD
)
EDGES = [[0, 1, 0, 2], [3, 0, 4, 0], [0, 5, 0, 0], [0, 6, 7, 0]]
GRAPH = constant(EDGES, storage="csr", dtype="int64")
# With room for every neighbour, a sample leaves nothing to chance.
sampling = Op(
    "sampling_neighbours",
    based_on=stored,
    abstract=True,
    args={"csr_matrix": GRAPH, "num_hops,num_neighbor": (1, 3), "max_num_vertices": each(5, 4)},
    dtypes=["int64"],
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
        sparse=True,
    ),
    Op(
        "_sparse_retain",
        based_on=stored,
        args={
            "data": normal(7, 4, storage="row_sparse"),
            "indices": each(some=places([0, 1, 5]), absent=places([4])),
        },
        reference=retain,
    ),
    Op(
        "_contrib_getnnz",
        based_on=stored,
        args={"data": normal(5, WIDE, storage="csr", domain=(-9, 9)), "axis": each(DROP, 1)},
        reference=lambda data, axis=None: at_least_1d(np.count_nonzero(data, axis)),
        returns=lambda: "int64",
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
]
