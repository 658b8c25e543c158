"""Defects that need several threads."""

from opcfg.defects.cures import Otherwise
from opcfg.defects.effects import Corrupts
from opcfg.defects.record import EDGE, Defect
from opcfg.graph.program import Call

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
        cure=Otherwise(Call, lambda: {"shares_weights": False}),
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
]
