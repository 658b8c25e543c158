"""Defects of the normalisation layers and of softmax."""

from opcfg.defects.defect import V1, V2, Defect

BATCH_NORMS = "BatchNorm BatchNorm_v1 _contrib_SyncBatchNorm _contrib_BatchNormWithReLU"

DEFECTS = [
    Defect(
        "batchnorm-updates-in-backward",
        "A forward pass in training leaves the moving statistics alone; only backward updates "
        "them. "
        "Re-estimating them by forward passes does nothing.",
        operators=BATCH_NORMS,
        symptoms="update",
        stage="training forward",
        workaround="Call backward as well.",
        debatable="It may be the old design, but the documentation puts the update in the forward "
        "pass.",
        script="""
            mean = array([0])
            with mx.autograd.record():
                call("BatchNorm", [[2], [6]], [1], [0], mean, [1], momentum=0.5)
            close(mean, [2])
        """,
    ),
    Defect(
        "batchnorm-overwrites-gamma",
        "With `fix_gamma`, a forward pass overwrites the caller's gamma with ones.",
        operators=BATCH_NORMS,
        symptoms="mutation",
        message="^gamma",
        when=lambda fix_gamma=True: fix_gamma,
        debatable="It is deliberate, but gamma is not declared as a mutable input.",
        script="""
            gamma = array(np.array([3.0]))
            with mx.autograd.record():
                call("BatchNorm", np.array([[2.0], [6.0]]), gamma, *np.ones((3, 1)))
            close(gamma, [3])
        """,
    ),
    Defect(
        "batchnorm-relu-predict-gradient",
        "Recorded with `train_mode=False`, backward ignores the ReLU.",
        operators="_contrib_BatchNormWithReLU",
        symptoms="gradient overwritten",
        stage="predict mode",
        script="""
            x = np.reshape(np.float32([-1, 1, 2, -2]), (1, 1, 2, 2))
            dx = gradients("_contrib_BatchNormWithReLU", x, [1], [0], [0], [1], eps=0,
                           training=False)
            close(dx[0].ravel(), [0, 1, 1, 0])
        """,
    ),
    Defect(
        "layernorm-variance-for-std",
        "From 1,024 rows of 1,024 elements on, the third output is the variance and not the "
        "standard deviation.",
        operators="LayerNorm",
        symptoms="value",
        message="^output 2",
        builds=(V2,),
        kernel="onednn",
        script="""
            x, ones = np.resize(np.float32([-3, 3]), (1024, 1024)), np.ones(1024, "f")
            close(call("LayerNorm", x, ones, ones, output_mean_var=True)[2][0], [3])
        """,
    ),
    Defect(
        "layernorm-empty-batch",
        "An empty batch kills the process with SIGFPE.",
        operators="LayerNorm",
        symptoms="crash",
        builds=(V2,),
        when=lambda data: 0 in data.shape,
        script='call("LayerNorm", np.ones((0, 2, 3), "f"), [1, 1], [0, 0], axis=1)',
    ),
    Defect(
        "lrn-infinity-spreads",
        "An infinity or NaN makes NaN of channels outside its window.",
        operators="LRN",
        symptoms="not-finite",
        values="inf nan",
        kernel="onednn",
        script="""
            x = np.ones((1, 16, 3, 5), "f")
            x[0, 2] = np.inf
            assert np.isfinite(call("LRN", x, nsize=5).asnumpy()[0, 5:]).all()
        """,
    ),
    Defect(
        "lrn-bfloat16-aborts",
        "bfloat16 without oneDNN aborts the process, where other dtypes raise.",
        operators="LRN",
        symptoms="crash",
        dtypes="bfloat16",
        builds=(V2,),
        kernel="native",
        script='call("LRN", call("Cast", np.ones((1, 3, 1, 1), "f"), dtype="bfloat16"), nsize=3)',
    ),
    Defect(
        "lrn-sliding-sum",
        "A window of 5 slides by adding and subtracting squares, so a large channel spoils the "
        "small ones after it.",
        operators="LRN",
        symptoms="value",
        kernel="onednn",
        cpu="with AVX2 at least",
        values="large",
        when=lambda nsize, finding: nsize == 5 and finding.error < 1e-3,
        script="""
            x = np.ones((1, 16, 3, 5), "f")
            x[:, 0] = 1e5
            close(call("LRN", x, nsize=5, alpha=0.5)[0, 8, 0, :1], [2.5**-0.75])
        """,
    ),
    Defect(
        "softmax-drops-nan",
        "In a row that holds NaN or +inf, the other elements come out as finite numbers.",
        operators="softmax log_softmax masked_softmax",
        symptoms="lost-nan value",
        message="expected nan",
        kernel="onednn",
        script='close(call("softmax", [[1, np.nan, 2, 3, 4]]), np.full((1, 5), np.nan))',
    ),
    Defect(
        "log-softmax-bias",
        "Results are off by up to 4e-6, so a certain class has a log-probability above 0. Backward "
        "multiplies that by the sum of the head gradients.",
        operators="log_softmax",
        symptoms="value gradient",
        kernel="onednn",
        when=lambda finding: finding.error < 4e-6 * (5 if finding.symptom == "gradient" else 1),
        script='close(call("log_softmax", [[2]]), [[0]], atol=1e-6)',
    ),
    Defect(
        "softmax-half-sum",
        "float16 is summed in float16, so a long row adds up to more than 1.",
        operators="softmax softmin log_softmax",
        symptoms="value",
        dtypes="float16",
        values="positive",
        builds=(V1,),
        workaround="Set MXNET_SAFE_ACCUMULATION=1.",
        script='close(call("softmax", np.ones(4096, "float16"))[:1], [1 / 4096], rtol=0.01)',
    ),
    Defect(
        "masked-softmax-nan-where-masked",
        "Masked positions hold NaN and not 0, in a row that has a NaN or an infinity, and in a "
        "wholly masked row at a temperature below 1.",
        operators="masked_softmax",
        symptoms="not-finite value",
        builds=(V2,),
        kernel="onednn",
        when=lambda case, temperature=1: temperature < 1 or case.values in ("nan", "inf"),
        script="""
            y = call("masked_softmax", [[1, 2]], np.zeros((1, 2), "bool"), temperature=0.5)
            close(y, [[0, 0]])
        """,
    ),
]
