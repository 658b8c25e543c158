"""Defects of recurrent layers, losses, resizing and control flow."""

from opcfg.defects.defect import V1, Defect
from opcfg.defects.selectors import has_label, is_empty, is_long
from opcfg.defects.shorthand import crashes, raises, wrong, wrong_gradient

_RESIZE = "_contrib_BilinearResize2D"
_LABELS = "LinearRegressionOutput MAERegressionOutput LogisticRegressionOutput"

DEFECTS = [
    Defect(
        "rnn-without-onednn",
        "With oneDNN switched off, float32 gets oneDNN's state and the native kernel, which reads "
        "garbage from it.",
        operators="RNN",
        symptoms="exception crash value shape not-finite",
        dtypes="float32",
        kernel="native",
        when=lambda case: case.native,
        workaround="Set MXNET_USE_ONEDNN_RNN=0 too (MKLDNN on 1.9.1).",
        script="""
        y = call("RNN", [[[1]]], [1, 0, 0, 0], [[[0]]], state_size=1, num_layers=1, mode="rnn_relu")
        close(y, 1)
        """,
    ),
    Defect(
        "rnn-keeps-weights",
        "A block with `static_alloc` keeps its first weights when it is given another array of "
        "them.",
        operators="RNN",
        symptoms="value",
        stage="^static",
        kernel="onednn",
        workaround="Change weights in place.",
        script="""
        rnn = mx.sym.RNN(*map(mx.sym.var, "xwh"), state_size=1, num_layers=1, mode="rnn_relu")
        block = mx.nd.CachedOp(rnn, [("static_alloc", True), ("static_shape", True)])
        for weight in (1, 2):
            close(block(array([[[1]]]), array([weight, 0, 0, 0]), array([[[0]]])), [[[weight]]])
    """,
    ),
    wrong(
        "rnn-relu-drops-nan",
        "The mode `rnn_relu` turns NaN into 0.",
        "RNN",
        '[[[np.nan]]], ramp(4), [[[0]]], state_size=1, num_layers=1, mode="rnn_relu"',
        "[[[np.nan]]]",
        symptoms="lost-nan value",
        values="nan inf",
        when=lambda mode: mode == "rnn_relu",
    ),
    wrong(
        "rnn-relu-in-float32",
        "In the mode `rnn_relu`, float64 has only float32's precision.",
        "RNN",
        "np.array([[[0.1]]]), np.array([1.0, 0, 0, 0]), np.zeros((1, 1, 1)), "
        'state_size=1, num_layers=1, mode="rnn_relu"',
        "[[[0.1]]]",
        symptoms="single-precision",
        when=lambda mode: mode == "rnn_relu",
    ),
    wrong_gradient(
        "sequence-last-without-lengths",
        "Without `use_sequence_length`, backward takes its indices from uninitialised memory.",
        "SequenceLast",
        "ramp(3, 2)",
        "[[0, 0], [0, 0], [1, 1]]",
        symptoms="gradient overwritten crash",
        when=lambda use_sequence_length: not use_sequence_length,
        workaround="Pass the lengths.",
    ),
    wrong_gradient(
        "make-loss-batch-size",
        "For three or more axes, 'batch' divides by all but the last, and not by the batch size.",
        "MakeLoss",
        'ramp(2, 3, 1), normalization="batch"',
        "np.full((2, 3, 1), 0.5)",
        when=lambda data, normalization: normalization == "batch" and len(data.shape) > 2,
    ),
    crashes(
        "regression-empty-batch",
        "Backward on an empty batch kills the process with SIGFPE.",
        _LABELS,
        "*np.ones((2, 0, 2), 'f')",
        backward=True,
        when=is_empty,
    ),
    wrong_gradient(
        "softmax-output-ignores-smoothing",
        "With `multi_output`, `smooth_alpha` is ignored.",
        "SoftmaxOutput",
        "np.zeros((1, 2, 1), 'f'), [[0]], multi_output=True, smooth_alpha=0.25",
        "[[[-0.25], [0.25]]]",
        when=lambda multi_output, smooth_alpha: multi_output and smooth_alpha,
    ),
    wrong(
        "softmax-output-drops-nan",
        "A row that holds NaN or infinity comes out as 0 elsewhere.",
        "SoftmaxOutput",
        "[[np.nan, 1, 2]], [0]",
        "[[np.nan] * 3]",
        symptoms="lost-nan",
        kernel="onednn",
    ),
    wrong(
        "cross-entropy-saturates",
        "Each probability is raised to 1e-8, so no sample's loss passes 18.4.",
        "softmax_cross_entropy",
        "[[0, 50]], [0]",
        "[50]",
        symptoms="value not-finite",
        values="large inf",
        workaround="Use `pick(log_softmax(x), label)`.",
    ),
    wrong(
        "cross-entropy-float16-sum",
        "float16 losses are summed in float16, so a large batch's is too small.",
        "softmax_cross_entropy",
        'np.zeros((4096, 2), "float16"), np.zeros(4096, "float16")',
        "[2839], rtol=0.01",
        dtypes="float16",
        when=is_long,
    ),
    wrong(
        "l2-normalization-float16-sum",
        "float16 squares are summed in float16, so a long axis is not normalised.",
        "L2Normalization",
        'np.ones((1, 4096), "float16")',
        "np.full((1, 4096), 1 / 64), rtol=0.01",
        dtypes="float16",
        when=is_long,
        workaround="Cast to float32 first.",
    ),
    wrong(
        "softmax-activation-instance",
        "For three or more axes, 'instance' normalises the last axis, and not each instance.",
        "SoftmaxActivation",
        "np.zeros((1, 2, 2), 'f')",
        "np.full((1, 2, 2), 0.25)",
        symptoms="value lost-nan not-finite",
        when=lambda data, mode: mode == "instance" and len(data.shape) > 2,
        debatable="Old releases refused such input.",
    ),
    crashes(
        "softmax-activation-empty",
        "An empty batch kills the process with SIGFPE.",
        "SoftmaxActivation",
        "np.ones((0, 2, 2), 'f'), mode='channel'",
        backward=True,
        when=is_empty,
    ),
    Defect(
        "hawkes-in-float32",
        "float64 has only float32's precision.",
        operators="_contrib_hawkesll",
        symptoms="single-precision",
        script="""
        one = np.ones((1, 1))
        events = one, np.int32([[0]]), one[0], one[0]
        y = call("_contrib_hawkesll", 3 * one, 0 * one[0], one[0], one, *events)
        close(y[0], [np.log(3) - 3], rtol=1e-12)
    """,
    ),
    Defect(
        "sync-batchnorm-cancellation",
        "The variance is the mean square less the squared mean, so data far from 0 is normalised "
        "wrongly.",
        operators="_contrib_SyncBatchNorm",
        symptoms="value not-finite gradient",
        when=lambda case, finding: case.values == "offset" or finding.error < 0.01,
        script="""
        with mx.autograd.train_mode():
            y = call("_contrib_SyncBatchNorm", [[9999], [10001]], [1], [0], [0], [1], key="one")
        close(y, [[-1], [1]], rtol=0.01)
    """,
    ),
    raises(
        "im2col-other-ranks",
        "One or three spatial axes raise, though the documentation has them.",
        "im2col col2im",
        "ramp(1, 1, 3), kernel=(2,)",
        "must be in range|do not match total elements",
        when=lambda kernel: len(kernel) != 2,
    ),
    wrong(
        "resize-to-one-pixel",
        "Without `align_corners`, a side of 1 takes the first pixel and not the middle.",
        _RESIZE,
        "[[[[1, 3]]]], align_corners=False",
        "[[[[2]]]]",
        when=lambda height, align_corners: height == 1 and not align_corners,
        debatable="PyTorch once did the same.",
    ),
    wrong(
        "resize-scale-width",
        "`scale_width` counts only with `scale_height`, which without it raises.",
        _RESIZE,
        "[[[[1]]]], scale_width=2",
        "[[[[1, 1]]]]",
        symptoms="shape exception",
        when=lambda scale_height=None, scale_width=None: (
            (scale_height is None) != (scale_width is None)
        ),
        workaround="Give both.",
    ),
    wrong(
        "resize-in-float32",
        "In float64, the weights have only float32's precision.",
        _RESIZE,
        "np.array([[[[0.0, 1]]]]), width=4",
        "[[[np.arange(4) / 3]]]",
        symptoms="single-precision",
    ),
    Defect(
        "old-convolution-dilated-gradient",
        "With both stride and dilation, pixels that no window reads get a gradient.",
        operators="Convolution_v1",
        symptoms="gradient",
        builds=(V1,),
        when=lambda stride, dilate: max(stride) > 1,
        workaround="Use `Convolution`.",
        script="""
        window = dict(kernel=(2, 2), stride=(2, 2), dilate=(2, 2), num_filter=1)
        dx, _, _ = gradients("Convolution_v1", ramp(1, 1, 5, 5), ramp(1, 1, 2, 2), [0], **window)
        close(dx[0, 0, 3], np.zeros(5))
    """,
    ),
    wrong(
        "old-pooling-in-float32",
        "In float64, an average has only float32's precision.",
        "Pooling_v1",
        "np.ones((1, 1, 1, 3)), kernel=(1, 3), pool_type='avg'",
        "[[[[1]]]]",
        symptoms="single-precision",
        builds=(V1,),
    ),
    Defect(
        "foreach-spoils-add",
        "Under `grad_req='add'`, what a buffer held leaks into the gradients of earlier steps.",
        operators="_foreach",
        symptoms="gradient overwritten",
        stage="grad_req=add",
        workaround="Use `grad_req='write'`.",
        script="""
        v = {name: mx.sym.var(name) for name in "xsw"}
        step = lambda total: (total * v["w"], mx.sym.tanh(total))
        net, _ = mx.sym.contrib.foreach(lambda x, s: step(x + s), v["x"], v["s"])
        inputs = {"x": array([[1], [2]]), "s": array([0]), "w": array([1])}
        for x in inputs.values():
            x.attach_grad("add")
            x.grad[:] = 5
        with mx.autograd.record():
            y = mx.nd.CachedOp(net)(*[inputs[name] for name in net.list_inputs()])
        y.backward()
        close(inputs["x"].grad, [[6.42], [6]], rtol=1e-3)
    """,
    ),
    Defect(
        "cond-keeps-gradient",
        "An input of the branch that was not taken keeps the previous step's gradient.",
        operators="_cond",
        symptoms="unwritten",
        when=has_label("otherwise"),
        script="""
        p, a, b = map(mx.sym.var, "pab")
        net = mx.sym.contrib.cond(p * 1, lambda: a * 1, lambda: b * 1)
        x = {name: array([1]) for name in net.list_inputs()}
        x["a"].attach_grad(), x["b"].attach_grad()
        x["b"].grad[:] = 5
        with mx.autograd.record():
            y = mx.nd.CachedOp(net)(*x.values())
        y.backward()
        close(x["b"].grad, [0])
    """,
    ),
    Defect(
        "while-loop-condition-input",
        "If the condition has an input that the body lacks, backward raises.",
        operators="_while_loop",
        symptoms="exception",
        message="num_forward_outputs",
        workaround="Make it a loop variable.",
        script="""
        count, limit = mx.sym.var("count"), mx.sym.var("limit")
        _, (_, net) = mx.sym.contrib.while_loop(
            lambda n, v: n < limit, lambda n, v: (v * 2, [n + 1, v * 3]), [count, mx.sym.var("v")],
            max_iterations=3)
        x = [array([3 if name == "limit" else 1]) for name in net.list_inputs()]
        x[net.list_inputs().index("v")].attach_grad()
        with mx.autograd.record():
            y = mx.nd.CachedOp(net)(*x)
        y.backward()
    """,
    ),
    crashes(
        "instance-norm-empty-batch",
        "An empty batch kills the process with SIGFPE.",
        "InstanceNorm",
        "np.ones((0, 1, 2), 'f'), [1], [0]",
        builds=(V1,),
        when=is_empty,
    ),
    Defect(
        "rnn-deep-gradient",
        "With three or more plain layers in one direction, the native kernel gets the gradient of "
        "the weights wrong.",
        operators="RNN",
        symptoms="gradient",
        when=lambda mode, num_layers, case: (
            mode.startswith("rnn_") and num_layers > 2 and (case.native or case.dtype != "float32")
        ),
        workaround="Use float32 with oneDNN on.",
        script="""
        x = ramp(3, 2, 5) - 1.5, np.sin(ramp(124) * 500) / 2, ramp(3, 2, 4) - 1.5
        layer = dict(state_size=4, num_layers=3, mode="rnn_tanh")
        native = gradients("RNN", *map(np.float64, x), **layer)
        close(native[1], gradients("RNN", *x, **layer)[1], atol=1e-3)
    """,
    ),
]
