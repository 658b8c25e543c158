"""Defects of the operators for sparse storage."""

import numpy as np

from opcfg.defects.effects import Computes
from opcfg.defects.record import EDGE, Defect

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
]
