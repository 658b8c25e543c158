"""Defects of the operators for sparse storage."""

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import ANYWHERE, Computes, Corrupts
from opcfg.defects.record import EDGE, Defect
from opcfg.graph.terms import same

DEFECTS = [
    Defect(
        "neighbour-sample-full",
        "When the seeds fill `max_num_vertices`, as in the documented example, no edge is sampled.",
        severity=EDGE,
        operators="_contrib_dgl_csr_neighbor_uniform_sample "
        "_contrib_dgl_csr_neighbor_non_uniform_sample",
        when=lambda seed_arrays, max_num_vertices: any(
            len(np.unique(seeds)) >= max_num_vertices for seeds in seed_arrays
        ),
        effect=Computes(lambda right, csr_matrix: right(csr_matrix=np.zeros_like(csr_matrix))),
        source="src/operator/contrib/dgl_graph.cc: SampleSubgraph",
        workaround="Allow one vertex more.",
        script="""
            graph, seeds = array(np.int64([[0, 1], [2, 0]])).tostype("csr"), np.int64([0, 1])
            sample = dict(num_args=2, num_hops=1, num_neighbor=2, max_num_vertices=2)
            _, edges, _ = call("_contrib_dgl_csr_neighbor_uniform_sample", graph, seeds, **sample)
            close(edges, [[0, 1], [2, 0]])
        """,
    ),
    Defect(
        "square-sum-ignores-exclude",
        "With `exclude`, the shape is that of the other axis but the kernel sums over the named "
        "one, and writes past its output.",
        severity=EDGE,
        operators="_square_sum",
        when=lambda exclude: exclude,
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/tensor/square_sum-inl.h: SquareSumRspImpl",
        cure=Rewrite(lambda node, axis: same(node, axis=1 - axis, exclude=False)),
        workaround="Name the other axis.",
        script="""
            x = array([[1, 2], [3, 4]]).tostype("row_sparse")
            close(mx.nd._internal._square_sum(x, axis=0, exclude=True), [5, 25])
        """,
    ),
]
