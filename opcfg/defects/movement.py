"""Defects of indexing, and of the operators that rearrange or create tensors."""

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.selectors import has_label, is_empty
from opcfg.defects.shorthand import crashes, raises, wrong, wrong_gradient

DEFECTS = [
    wrong(
        "repeats-wrong-axis",
        "Along any axis but the first, the wrong elements are repeated.",
        "_npi_repeats",
        "[[1, 2], [3, 4]], repeats=(2, 2), axis=1",
        "[[1, 1, 2, 2], [3, 3, 4, 4]]",
        symptoms="value not-finite lost-nan",
        builds=(V2,),
        when=lambda axis: axis != 0,
        workaround="Use `np.repeat`, which swaps axes first.",
    ),
    wrong_gradient(
        "repeats-has-no-gradient",
        "The gradient is always 0.",
        "_npi_repeats",
        "[1, 2], repeats=(2,)",
        "[2, 2]",
        builds=(V2,),
        workaround="Use the classic `repeat`.",
    ),
    Defect(
        "rot90-gradient",
        "Backward turns the same way as forward, so for odd `k` the gradient is upside down.",
        operators="_npi_rot90",
        symptoms="gradient",
        when=lambda k: k % 2,
        workaround="Use `transpose` and `flip`.",
        script="""
        x = array([[1, 2], [3, 4]])
        x.attach_grad()
        with mx.autograd.record():
            y = call("_npi_rot90", x, k=1, axes=(0, 1))
        y.backward(y.copy())
        close(x.grad, x)
    """,
    ),
    raises(
        "flip-negative-axis",
        "A negative axis raises.",
        "_npi_flip",
        "[[1, 2]], axis=(-1,)",
        "must be in range",
        builds=(V1,),
        when=lambda axis: min(axis) < 0,
        workaround="Count axes from the front.",
    ),
    raises(
        "tile-four-axes",
        "Tiling along three or more axes of a 4-D input raises.",
        "tile",
        "ramp(2, 1, 3, 2), reps=(1, 2, 2, 2)",
        "Too many reduction axes",
        workaround="Tile one axis at a time.",
    ),
    wrong(
        "pad-extreme-ignores-nan",
        "The modes 'maximum' and 'minimum' pass over NaN, where NumPy pads with it.",
        "_npi_pad",
        '[1, np.nan, 2], pad_width=(1, 0), mode="maximum"',
        "[np.nan, 1, np.nan, 2]",
        symptoms="lost-nan",
        when=lambda mode: mode in ("maximum", "minimum"),
    ),
    Defect(
        "vstack-out",
        "With `out=`, the rows are counted twice and it raises.",
        operators="_npi_vstack _npi_column_stack",
        symptoms="exception",
        message="Shape inconsistent",
        stage="out=",
        script='call("_npi_vstack", [1], [2], num_args=2, out=array([[0], [0]]))',
    ),
    Defect(
        "gather-negative-index-gradient",
        "Forward takes negative indices, but backward writes before the start of the buffer.",
        operators="gather_nd _npi_advanced_indexing_multiple",
        symptoms="gradient overwritten crash",
        when=has_label("negative"),
        workaround="Add the axis' size to negative indices.",
        script='close(gradients("gather_nd", [1, 2], np.int32([[-1]]), only=0)[0], [0, 1])',
    ),
    crashes(
        "batch-take-empty",
        "An empty input kills the process with SIGFPE.",
        "batch_take",
        'np.ones((0, 2), "f"), np.int32([])',
        when=is_empty,
    ),
    crashes(
        "ravel-empty",
        "An empty list of indices kills the process with SIGFPE.",
        "_ravel_multi_index _unravel_index",
        'np.ones((2, 0), "f"), shape=(2, 2)',
        when=is_empty,
    ),
    wrong(
        "unravel-matrix",
        "For indices of several axes, the result has the wrong shape.",
        "_unravel_index",
        "[[0, 1, 2]], shape=(2, 2)",
        "[[[0, 0, 1]], [[0, 1, 0]]]",
        symptoms="shape crash",
        builds=(V1,),
        when=has_label("matrix"),
        workaround="Flatten the indices.",
    ),
    raises(
        "insert-number",
        "Inserting a number into an array of several axes raises, or crashes.",
        "_npi_insert_scalar _npi_insert_slice _npi_insert_tensor",
        "ramp(3, 4), val=7, int_ind=1, axis=1",
        "dimension do not match|data type do not match|SIG",
        symptoms="exception crash",
        when=lambda val: True,
        workaround="Pass the number as an array.",
    ),
    wrong_gradient(
        "where-scalar-gradient",
        "With a number as one branch, the gradient goes to the elements that were not chosen.",
        "_npi_where_lscalar _npi_where_rscalar",
        "[1, 0], [5, 6], scalar=3, only=1",
        "[0, 1]",
        builds=(V1,),
        workaround="Pass the number as an array.",
    ),
    wrong(
        "windows-in-float32",
        "float64 has only float32's precision.",
        "_npi_hanning _npi_hamming _npi_blackman",
        'M=7, dtype="float64", ctx="cpu(0)"',
        "np.hanning(7), atol=1e-12",
        symptoms="single-precision",
    ),
    crashes(
        "bfloat16-aborts",
        "bfloat16 aborts the process, where other missing kernels raise.",
        "gather_nd _npi_advanced_indexing_multiple InstanceNorm SoftmaxActivation",
        "bfloat16([1, 2]), np.int32([[0]]), only=0",
        backward=True,
        dtypes="bfloat16",
        builds=(V2,),
    ),
    Defect(
        "delete-in-graph",
        "In a bound graph the result is empty.",
        operators="_npi_delete",
        symptoms="shape",
        builds=(V1,),
        workaround="Call it imperatively.",
        script="""
        x = array([1, 2, 3])
        net = mx.sym.np.delete(mx.sym.var("x").as_np_ndarray(), 1).as_nd_ndarray()
        close((getattr(net, "_bind", None) or net.bind)(mx.cpu(), {"x": x}).forward()[0], [1, 3])
    """,
    ),
    crashes(
        "diagflat-empty",
        "An empty input is a segmentation fault.",
        "_npi_diagflat",
        "np.ones((0, 5), 'f'), k=1",
        when=is_empty,
    ),
    Defect(
        "neighbour-sample-full",
        "When the seeds fill `max_num_vertices`, as in the documented example, no edge is sampled.",
        operators="_contrib_dgl_csr_neighbor_uniform_sample "
        "_contrib_dgl_csr_neighbor_non_uniform_sample",
        symptoms="value",
        when=lambda csr_matrix, max_num_vertices: max_num_vertices == csr_matrix.shape[0],
        workaround="Allow one vertex more.",
        script="""
        graph, seeds = array(np.int64([[0, 1], [2, 0]])).tostype("csr"), np.int64([0, 1])
        sample = dict(num_args=2, num_hops=1, num_neighbor=2, max_num_vertices=2)
        _, edges, _ = call("_contrib_dgl_csr_neighbor_uniform_sample", graph, seeds, **sample)
        close(edges, [[0, 1], [2, 0]])
    """,
    ),
    Defect(
        "copyto-in-graph",
        "It infers no type, so a graph that holds it raises.",
        operators="_copyto",
        symptoms="exception",
        message="dtype_num_unknown_nodes",
        builds=(V1,),
        workaround="Use `identity`.",
        debatable="The operator is meant for imperative code.",
        script="""
        mx.nd.CachedOp(mx.sym._internal._copyto(mx.sym.var("x")))(array([1])).asnumpy()
    """,
    ),
]
