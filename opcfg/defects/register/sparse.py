"""Defects of the operators for sparse storage."""

import numpy as np

from opcfg.defects.conditions import starts_before, storage_of
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Corrupts, Formula, Shows
from opcfg.defects.record import EDGE, SERIOUS, V1_7, Defect
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import Backward
from opcfg.graph.terms import Term, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom

_BY_CSR_PRODUCT = "abs relu square sign"


def _with_sorted_edges(right: Formula) -> tuple[Array, ...]:
    vertices, edges, *others = right()
    edges = np.array(edges)
    for row in edges:
        row[row != 0] = np.sort(row[row != 0])
    return vertices, edges, *others


def _with_clipped_begin(node: Node, scene: Scene, data: Source) -> Term:
    starts = zip(node.attrs["begin"], scene.values(data).shape, strict=False)
    return same(node, begin=tuple(start and max(start, -size) for start, size in starts))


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
        "csr-result-malformed",
        "The sum, difference or product of two CSR arrays is no valid CSR array: its columns are "
        "not sorted, and `data` and `indices` end in uninitialised memory. So slices of its "
        "columns are wrong. Some gradients under a CSR head gradient are such products.",
        severity=SERIOUS,
        operators="elemwise_mul elemwise_add elemwise_sub _grad_add _maximum _minimum _hypot "
        + _BY_CSR_PRODUCT,
        source="src/operator/tensor/elemwise_binary_op-inl.h: CsrCsrOp",
        when=lambda scene, node: all(storage_of(scene, name) == "csr" for name in node.inputs),
        effect=Shows(
            Symptom.MALFORMED,
            when=lambda node, moment: len(node.inputs) == 2 or isinstance(moment.action, Backward),
        ),
        workaround='Make the result dense, and then call `tostype("csr")`.',
        script="""
            a, b = (array([row]).tostype("csr") for row in ([2, 3, 4, 0], [0, 5, 6, 7]))
            assert call("elemwise_mul", a, b).indices.asnumpy().tolist() == [1, 2]
        """,
    ),
    Defect(
        "neighbours-share-a-draw",
        "The generator starts anew for each vertex, so all vertices with as many neighbours take "
        "the same ones among them.",
        severity=SERIOUS,
        operators="_contrib_dgl_csr_neighbor_uniform_sample "
        "_contrib_dgl_csr_neighbor_non_uniform_sample",
        source="src/operator/contrib/dgl_graph.cc: SampleSubgraph",
        effect=Computes(given={"share_a_draw": True}),
        workaround="Sample from one seed vertex at a time.",
        script="""
            graph = array(np.int64([[0, 0, 1, 2]] * 2 + [[1, 0, 0, 0]] * 2)).tostype("csr")
            sample = dict(num_args=2, num_hops=1, num_neighbor=1, max_num_vertices=5)
            name, seeds = "_contrib_dgl_csr_neighbor_uniform_sample", np.arange(4)
            edges = [call(name, graph, seeds, **sample)[1].asnumpy() for _ in range(50)]
            assert any((taken[0] != taken[1]).any() for taken in edges)
        """,
    ),
    Defect(
        "neighbours-drawn-by-the-clock",
        "The generator is seeded with the time in seconds, so all calls within a second take the "
        "same neighbours, whatever `mx.random.seed` was given.",
        severity=SERIOUS,
        operators="_contrib_dgl_csr_neighbor_uniform_sample "
        "_contrib_dgl_csr_neighbor_non_uniform_sample",
        source="src/operator/contrib/dgl_graph.cc: SampleSubgraph",
        effect=(Shows(Symptom.DISTRIBUTION), Shows(Symptom.UNSEEDED)),
        builds=(V1_7,),
        workaround="Draw the neighbours with NumPy.",
        script="""
            graph = array(np.eye(40, 1, dtype="int64") * np.arange(40)).tostype("csr")
            sample = dict(num_args=2, num_hops=1, num_neighbor=1, max_num_vertices=3)
            name, seeds = "_contrib_dgl_csr_neighbor_uniform_sample", np.arange(1)
            taken = {call(name, graph, seeds, **sample)[0].asnumpy()[1] for _ in range(50)}
            assert len(taken) > 10
        """,
    ),
    Defect(
        "csr-times-dense-is-csr",
        "The product of a CSR array and a dense one is CSR, where dense storage is documented.",
        severity=EDGE,
        operators="elemwise_mul",
        source="src/operator/tensor/elemwise_binary_op.h: PreferSparseStorageType",
        when=lambda scene: (
            {storage_of(scene, "lhs"), storage_of(scene, "rhs")} == {"csr", "default"}
        ),
        effect=Shows(Symptom.STORAGE),
        workaround='Call `tostype("default")` on the result.',
        debatable="The values are right, and the kernel is meant to do this.",
        script='assert call("elemwise_mul", array([[1]]).tostype("csr"), [[2]]).stype == "default"',
    ),
    Defect(
        "dot-turned-csr-storage",
        "`dot(dense, csr, transpose_b=True)` gives a CSR array, where a dense one is documented.",
        severity=EDGE,
        operators="dot",
        source="src/operator/tensor/dot-inl.h: DotForwardInferStorageType",
        when=lambda scene, transpose_a=False, transpose_b=False, forward_stype=None: (
            (storage_of(scene, "lhs"), storage_of(scene, "rhs")) == ("default", "csr")
            and transpose_b
            and not (transpose_a or forward_stype)
        ),
        effect=Shows(Symptom.STORAGE),
        workaround='Pass `forward_stype="default"`.',
        debatable="The values are right.",
        script="""
            product = call("dot", [[1, 2]], array([[3, 4]]).tostype("csr"), transpose_b=True)
            assert product.stype == "default"
        """,
    ),
    Defect(
        "csr-slice-starts-before-array",
        "On a CSR array, a `begin` before the start of its axis is not clipped. Columns come out "
        "shifted, and rows are read from outside the array.",
        severity=EDGE,
        operators="slice",
        source="src/operator/tensor/matrix_op-inl.h: SliceCsrImpl",
        when=lambda scene, data, begin: (
            storage_of(scene, "data") == "csr" and starts_before(data, begin)
        ),
        effect=Corrupts(),
        cure=Rewrite(_with_clipped_begin),
        workaround="Give 0.",
        script="""
            part = call("slice", array([[1, 2]]).tostype("csr"), begin=(0, -3), end=(1, 2))
            close(part, [[1, 2]])
        """,
    ),
    Defect(
        "weighted-sample-mixes-edges",
        "The sampled neighbours and their edges' ids are sorted apart, so the ids get mixed up.",
        severity=SERIOUS,
        operators="_contrib_dgl_csr_neighbor_non_uniform_sample",
        source="src/operator/contrib/dgl_graph.cc: GetNonUniformSample",
        when=lambda csr_matrix, num_neighbor: (
            1 < num_neighbor < np.count_nonzero(csr_matrix, 1).max()
        ),
        effect=Computes(_with_sorted_edges),
        workaround="Number the edges of each vertex in the order of its neighbours.",
        script="""
            graph = array(np.int64([[0, 3, 2, 1]] + [[1, 0, 0, 0]] * 3)).tostype("csr")
            sample = dict(num_args=3, num_hops=1, num_neighbor=2, max_num_vertices=5)
            name, seed = "_contrib_dgl_csr_neighbor_non_uniform_sample", np.int64([0])
            edges = call(name, graph, [1, 1, 1, 1], seed, **sample)[1].asnumpy()[0]
            close(edges, [0, 3, 2, 1] * (edges != 0))
        """,
    ),
]
