"""Defects that need several threads."""

import re

import numpy as np

from opcfg.defects.cures import WITHOUT_STATIC_SHAPE, Otherwise, Rewrite
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Computes,
    Corrupts,
    Garbage,
    Hangs,
    OnlyAt,
    Shows,
)
from opcfg.defects.record import ANY_OPERATOR, EDGE, SERIOUS, V2, Defect
from opcfg.graph.program import Call
from opcfg.graph.terms import op
from opcfg.graph.threads import Threading
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom

_OWN_WEIGHTS = Otherwise(Call, lambda: {"shares_weights": False})


def _repeated_rows(key: str, x: Array) -> Array:
    """Marks the rows that a list of numbers names more than once."""
    rows = re.findall(r"\d+", key) if re.fullmatch(r"\[[\d, ]+\]", key) else []
    counts = np.bincount(np.array(rows, int), minlength=len(x))
    return np.broadcast_to(counts > 1, x.T.shape).T


DEFECTS = [
    Defect(
        "callers-race-to-reorder-weights",
        "On the naive engine, threads that make their first calls with the same convolution "
        "weights at once get wrong results or crash. Each call lays the weights out anew in place, "
        "while the others read them.",
        severity=EDGE,
        operators="Convolution Deconvolution FullyConnected",
        kernel="onednn",
        when=lambda moment: (
            moment.call.callers > 1 and moment.program.environment.runs_on.engine == "naive"
        ),
        effect=Corrupts(),
        cure=_OWN_WEIGHTS,
        workaround="Give each thread its own copy of the weights, or use the threaded engine.",
        debatable="MXNet promises thread safety only for its thread-safe CachedOp.",
        source="src/operator/nn/dnnl/dnnl_convolution.cc: DNNLConvolutionForwardFullFeature",
        script="""
            from concurrent.futures import ThreadPoolExecutor
            from threading import Barrier
            x = mx.nd.array(np.sin(ramp(1, 768, 3, 3) * 500))
            # So large that reordering it outlasts a time slice, where threads share one core.
            w = np.cos(ramp(768, 768, 3, 3) * 90000).astype("float32")
            gate = Barrier(4)
            def convolve(weight, wait=gate.wait):
                wait()
                y = mx.nd.Convolution(x, weight, kernel=(3, 3), num_filter=768, no_bias=True)
                return y.asnumpy()
            right = convolve(mx.nd.array(w), lambda: None)
            with ThreadPoolExecutor(4) as pool:
                for _ in range(40):
                    for y in list(pool.map(convolve, [mx.nd.array(w)] * 4)):
                        close(y, right, atol=1e-2)
        """,
    ),
    Defect(
        "callers-race-to-name-inputs",
        "Threads that run hybridized blocks with the same parameters damage the heap, and the "
        "process crashes sooner or later. Each call writes the profiler's name for every input "
        "into that array, without a lock.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        builds=(V2,),
        when=lambda moment: moment.call.callers > 1 and moment.call.shares_weights,
        effect=Corrupts(),
        cure=_OWN_WEIGHTS,
        workaround="Give each thread its own copy of the parameters, or use a CachedOp with "
        "`thread_safe=True`.",
        debatable="MXNet promises thread safety only for its thread-safe CachedOp.",
        source="src/imperative/cached_op.cc: CachedOp::Forward, which calls AssignStorageInfo",
        script="""
            import time
            from concurrent.futures import ThreadPoolExecutor
            # BatchNorm's four parameters take thousands of calls to crash. These take a few.
            weights = [mx.nd.ones(1) for _ in range(2000)]
            net = mx.sym.add_n(*(mx.sym.var(f"w{i}") for i in range(2000)))
            blocks = [mx.nd.CachedOp(net) for _ in range(4)]
            def predict(block, until):
                while time.monotonic() < until:
                    close(block(*weights), [2000])
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(predict, blocks, [time.monotonic() + 10] * 4))
        """,
    ),
    Defect(
        "callers-deadlock-on-shared-statistics",
        "On the threaded engine, threads that predict with the same BatchNorm can hang for ever. A "
        "call queues for each array that it may write in turn, so one call can get the moving mean "
        "and another the moving variance.",
        severity=EDGE,
        operators="BatchNorm BatchNorm_v1 _contrib_BatchNormWithReLU _contrib_SyncBatchNorm "
        "_contrib_quantized_batch_norm",
        threading=Threading(engine="threaded"),
        when=lambda moment: moment.call.callers > 1 and moment.call.shares_weights,
        effect=Hangs(),
        workaround="Give each thread its own copy of the moving statistics, or call under a lock.",
        debatable="MXNet promises thread safety only for its thread-safe CachedOp.",
        source="src/engine/threaded_engine.cc: ThreadedEngine::Push",
        script="""
            import time
            from concurrent.futures import ThreadPoolExecutor
            # BatchNorm's two arrays take some 50,000 calls to deadlock. A thousand take a few.
            arrays = [mx.nd.ones(1) for _ in range(1000)]
            def write(until):
                while time.monotonic() < until:
                    mx.nd.reset_arrays(*arrays, num_arrays=len(arrays))
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(write, [time.monotonic() + 1.5] * 4))
            mx.nd.waitall()
        """,
    ),
    Defect(
        "static-shape-outruns-subgraph",
        "On the threaded engine and with `static_shape`, what follows a `foreach` or a subgraph "
        "node in mid-graph runs before it. The block gives the previous call's result, or "
        "uninitialised memory.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        threading=Threading(engine="threaded"),
        when=lambda moment, graph, node: (
            moment.block.static_shape
            and (node.subgraphs or node.facts.operator in moment.partitioned)
            and len(graph.nodes) > 1
        ),
        effect=Corrupts(),
        cure=WITHOUT_STATIC_SHAPE,
        workaround="Hybridize without `static_shape`.",
        source="src/imperative/imperative_utils.h: CreateEngineOpSeg, which takes a subgraph for "
        "done once it has queued its operators",
        script="""
            x = mx.sym.var("x")
            doubled, _ = mx.sym.contrib.foreach(lambda row, states: (row * 2, states), -x, [])
            block = mx.nd.CachedOp(-doubled, [("static_alloc", True), ("static_shape", True)])
            for value in range(1, 21):
                close(block(mx.nd.full((2, 100_000), value))[0, 0], 2 * value)
        """,
    ),
    Defect(
        "deconvolution-weights-read-transposed",
        "On the threaded engine, weights that are read while a Deconvolution runs, as when they "
        "are saved just after `backward`, come out shuffled. The kernel swaps their axes for a "
        "while, though it has told the engine that it only reads them.",
        severity=SERIOUS,
        operators="Deconvolution",
        kernel="onednn",
        threading=Threading(engine="threaded"),
        effect=Shows(Symptom.MUTATION),
        workaround="Call `waitall` before reading the weights.",
        source="src/operator/nn/dnnl/dnnl_deconvolution-inl.h: IOLogicalSwapDNNLMem",
        script="""
            w = np.sin(ramp(64, 48, 3, 3) * 9000)
            x, weight = mx.nd.ones((8, 64, 48, 48)), array(w)
            weight.attach_grad()
            for _ in range(20):
                with mx.autograd.record():
                    y = mx.nd.Deconvolution(x, weight, kernel=(3, 3), num_filter=48)
                y.backward()
                for _ in range(100):
                    close(weight, w)
                mx.nd.waitall()
        """,
    ),
    Defect(
        "repeated-index-assignment-races",
        "On several threads, `x[[2, 0, 2]] = values` leaves any of a repeated index's values, "
        "and may mix them within a row. NumPy, and MXNet on one thread, leave the last.",
        severity=EDGE,
        operators="np.ndarray.__setitem__ nd.NDArray.__setitem__",
        threading=Threading(2),
        when=lambda key, x: _repeated_rows(key, x).any(),
        effect=OnlyAt(_repeated_rows),
        workaround="Keep only the last value for each index before assigning.",
        debatable="`scatter_nd`, whose kernel it uses, warns of this. Indexing does not.",
        source="src/operator/tensor/indexing_op.h: scatter_nd",
        script="""
            # One thread ends with the place that the other begins with.
            half = 2_000_000
            places = mx.nd.array(np.r_[:half, half - 1 : 2 * half - 1], dtype="int32")
            x, values = mx.nd.zeros(2 * half), mx.nd.arange(2 * half)
            for _ in range(50):
                x[places] = values
                close(x[half - 1 : half], [half], rtol=0)
        """,
    ),
    Defect(
        "batchnorm-relu-statistics-race",
        "On the threaded engine, the moving statistics may still be the old ones when read "
        "after backward. The backward operator updates them without telling the engine.",
        severity=EDGE,
        operators="_contrib_BatchNormWithReLU",
        threading=Threading(engine="threaded"),
        when=lambda training, use_global_stats=False: training and not use_global_stats,
        effect=Computes(
            updates={
                "moving_mean": lambda moving_mean: moving_mean,
                "moving_var": lambda moving_var: moving_var,
            },
            at=BACKWARD,
        ),
        workaround="Call `waitall` after backward, or use BatchNorm and a separate ReLU.",
        source="src/operator/contrib/batch_norm_relu.cc: _backward_contrib_BatchNormWithReLU, "
        "which has no FMutateInputs",
        script="""
            x, large = mx.nd.ones((2, 1, 2, 2)) * 4, mx.nd.ones((1500, 1500))
            x.attach_grad()
            for _ in range(5):
                gamma, beta, mean, var = (mx.nd.array([v]) for v in (1, 0, 0, 1))
                with mx.autograd.record():
                    y = mx.nd.contrib.BatchNormWithReLU(x, gamma, beta, mean, var, momentum=0.5)
                # Backward must wait for this head gradient, and the read should wait for backward.
                y.backward(x * mx.nd.dot(large, large).mean())
                close(mean, [2])
        """,
    ),
    Defect(
        "static-shape-reads-before-copy",
        "With `static_shape` on the default engine, what follows `x.copy()` or `mx.np.array(x)` in "
        "a block may run before the copy is made. It then gets zeros, or an earlier call's values.",
        severity=SERIOUS,
        operators="_copyto",
        builds=(V2,),
        threading=Threading(engine="threaded"),
        when=lambda moment: moment.block.static_shape,
        effect=Garbage(at=ANYWHERE),
        source="src/ndarray/ndarray.cc: CopyFromToSimple queues the copy from inside an operation",
        cure=Rewrite(lambda data: op("_copy", data)),
        workaround="Use `mx.np.copy(x)`.",
        script="""
            v = mx.sym.var("v")
            net = -mx.sym._internal._copyto(mx.sym.dot(v, v))
            block = mx.nd.CachedOp(net, [("static_alloc", True), ("static_shape", True)])
            for k in range(1, 9):
                close(block(mx.nd.full((512, 512), k))[0, 0], [-512 * k * k])
        """,
    ),
]
