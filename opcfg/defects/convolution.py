"""Defects of convolution, pooling and dense layers."""

from opcfg.defects.defect import V1, V2, Defect

DEFECTS = [
    Defect(
        "deconvolution-dilation",
        "With dilation, many outputs are wrong.",
        operators="Deconvolution",
        symptoms="value gradient lost-nan not-finite",
        builds=(V1,),
        kernel="native",
        when=lambda dilate: max(dilate) > 1,
        workaround="Use float32 with oneDNN on.",
        script="""
            x = [[[[1, 2], [3, 4]]]]
            y = call("Deconvolution", x, np.ones((1, 1, 2, 2), "f"), kernel=(2, 2), stride=(2, 2),
                     dilate=(2, 2), num_filter=1)
            close(y[0, 0, ::2, ::2], [[1, 3, 2], [4, 10, 6], [3, 7, 4]])
        """,
    ),
    Defect(
        "deconvolution-target-shape",
        "The padding that `target_shape` implies is not applied, so the output is shifted.",
        operators="Deconvolution",
        symptoms="value gradient lost-nan not-finite",
        builds=(V2,),
        kernel="native",
        when=lambda target_shape: True,
        workaround="Give `pad` and `adj`.",
        script="""
            x, w = np.arange(9, dtype="f").reshape(1, 1, 3, 3), np.ones((1, 1, 3, 3), "f")
            same = dict(kernel=(3, 3), stride=(2, 2), num_filter=1)
            close(call("Deconvolution", x, w, target_shape=(5, 5), **same),
                  call("Deconvolution", x, w, pad=(1, 1), **same))
        """,
    ),
    Defect(
        "deconvolution-target-shape-raises",
        "A `target_shape` that implies padding raises.",
        operators="Deconvolution",
        symptoms="exception",
        message="could not create a descriptor",
        kernel="onednn",
        when=lambda target_shape: True,
        workaround="Give `pad` and `adj`.",
        script="""
            ones = np.ones((1, 1, 3, 3), "f")
            call("Deconvolution", ones, ones, kernel=(3, 3), stride=(2, 2), num_filter=1,
                 target_shape=(5, 5))
        """,
    ),
    Defect(
        "max-pooling-predict-gradient",
        "Recorded with `train_mode=False`, the gradient is misplaced or missing.",
        operators="Pooling",
        symptoms="gradient overwritten unwritten",
        kernel="onednn",
        stage="predict mode",
        when=lambda pool_type="max": pool_type == "max",
        workaround="Record in training mode, or switch oneDNN off.",
        script="""
            x = [[[[1, 2, 3, 4], [5, 6, 7, 8]]]]
            (dx,) = gradients("Pooling", x, kernel=(2, 2), stride=(2, 2), training=False)
            close(dx[0, 0], [[0, 0, 0, 0], [0, 1, 0, 1]])
        """,
    ),
    Defect(
        "max-pooling-drops-nan",
        "NaN in a window is ignored, which hides a diverged model.",
        operators="Pooling",
        symptoms="lost-nan",
        when=lambda pool_type="max": pool_type == "max",
        script='close(call("Pooling", [[[1, np.nan]]], kernel=(2,)), [[[np.nan]]])',
    ),
    Defect(
        "max-pooling-floor",
        "The maximum starts from a finite number, so a window of lower values gives that number.",
        operators="Pooling",
        symptoms="value",
        values="inf extremes",
        message=r"expected -(inf|\S+e\+38)",
        when=lambda pool_type="max": pool_type == "max",
        script='close(call("Pooling", [[[-np.inf, -np.inf]]], kernel=(2,)), [[[-np.inf]]])',
    ),
    Defect(
        "pooling-same-raises",
        "`pooling_convention='same'` is offered for 1-D alone, and there it raises an index error.",
        operators="Pooling",
        symptoms="exception",
        message="index = 1 must be in range",
        when=lambda pooling_convention: pooling_convention == "same",
        workaround="Use 'full', or pad the input.",
        script='call("Pooling", [[[1, 2, 3]]], kernel=2, stride=2, pooling_convention="same")',
    ),
    Defect(
        "adaptive-pooling-half-sum",
        "16-bit floats are summed in 16 bits, so the average of a large window is far too small.",
        operators="_contrib_AdaptiveAvgPooling2D",
        symptoms="value",
        dtypes="float16 bfloat16",
        values="positive",
        workaround="Cast to float32 first.",
        script="""
            x = np.ones((1, 1, 64, 64), "float16")
            close(call("_contrib_AdaptiveAvgPooling2D", x, output_size=1), [[[[1]]]])
        """,
    ),
    Defect(
        "adaptive-pooling-backward-dtype",
        "Backward sends float16 and float64 to oneDNN, and raises.",
        operators="_contrib_AdaptiveAvgPooling2D",
        symptoms="exception",
        message="unknown type for oneDNN",
        builds=(V2,),
        script='gradients("_contrib_AdaptiveAvgPooling2D", np.ones((1, 1, 4, 4)), output_size=2)',
    ),
    Defect(
        "dense-column-bias",
        "Shape inference accepts a bias of shape (n, 1), then oneDNN's forward and the native "
        "backward raise.",
        operators="FullyConnected",
        symptoms="exception",
        message="Unexpected shape for bias|dimension do not match target dimension 1 vs 2",
        workaround="Flatten the bias.",
        debatable="MXNet's tracker files it as a feature request.",
        script='gradients("FullyConnected", [[1, 2]], [[1, 1], [2, 2]], [[1], [2]], num_hidden=2)',
    ),
    Defect(
        "dense-vector-out",
        "With a 1-D input and `flatten=False`, `out=` of the right shape is refused.",
        operators="FullyConnected",
        symptoms="exception",
        stage="^out=",
        message="Shape inconsistent",
        when=lambda data: len(data.shape) == 1,
        script="""
            call("FullyConnected", [1, 2], np.ones((3, 2), "f"), num_hidden=3, no_bias=True,
                 flatten=False, out=array([0, 0, 0]))
        """,
    ),
]
