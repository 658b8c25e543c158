"""Defects of reductions and of the operators that move data."""

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.selectors import is_empty

DEFECTS = [
    Defect(
        "sum-infinity-becomes-nan",
        "A sum that holds one infinity and goes on gives NaN, from its compensation term.",
        operators="_npi_sum _npi_mean sum mean nansum norm moments GroupNorm _npi_norm "
        "_npi_average _npi_trace "
        "LayerNorm",
        symptoms="not-finite",
        values="inf",
        message="expected -?inf, got nan",
        script='close(call("_npi_sum", np.array([np.inf, 1, 1])), np.inf)',
    ),
    Defect(
        "exclude-negative-axis",
        "`exclude=True` with a negative axis among several raises an index error.",
        operators="sum mean",
        symptoms="exception",
        message="must be in range",
        builds=(V2,),
        when=lambda exclude, axis: exclude and isinstance(axis, tuple) and min(axis) < 0,
        workaround="Count axes from the front.",
        script='call("sum", np.ones((2, 3, 4), "f"), axis=(0, -1), exclude=True)',
    ),
    Defect(
        "mean-of-nothing",
        "The mean over an empty axis is 0, where NumPy gives NaN.",
        operators="_npi_mean",
        symptoms="lost-nan",
        builds=(V1,),
        when=is_empty,
        script='close(call("_npi_mean", np.ones((2, 0), "f"), axis=1), [np.nan, np.nan])',
    ),
    Defect(
        "reduce-to-nothing-raises",
        "A reduction whose result is empty raises.",
        operators="_npi_sum _npi_mean",
        symptoms="exception",
        message="Shape size mismatch 0",
        builds=(V1,),
        when=is_empty,
        script='call("_npi_sum", np.ones((0, 3, 4), "f"), axis=1)',
    ),
    Defect(
        "where-spreads-infinity",
        "oneDNN multiplies by the condition, so an infinity or NaN in the branch that is not taken "
        "gives NaN. That defeats masking with -inf.",
        operators="_npi_where",
        symptoms="not-finite",
        values="inf nan",
        builds=(V2,),
        kernel="onednn",
        workaround="Mask with a large finite number.",
        script="""
            x = np.ones((3, 4), "f")
            close(call("_npi_where", x, x, np.full(4, -np.inf, "f")), x)
        """,
    ),
    Defect(
        "where-empty-broadcast",
        "Broadcasting the condition over empty operands is a segmentation fault.",
        operators="_npi_where",
        symptoms="crash",
        when=is_empty,
        script="""
            x = np.ones((2, 0, 5), "f")
            call("_npi_where", np.ones((2, 1, 5), "bool"), x, x)
        """,
    ),
    Defect(
        "transpose-bfloat16-overruns",
        "bfloat16 is copied as if it were float32, past the end of the array.",
        operators="transpose",
        symptoms="crash value not-finite lost-nan",
        dtypes="bfloat16",
        builds=(V1,),
        kernel="onednn",
        script="""
            x = np.arange(2**20, dtype="f").reshape(4, -1) % 200
            close(call("transpose", call("Cast", x, dtype="bfloat16")), x.T)
        """,
    ),
    Defect(
        "broadcast-after-convolution",
        "A convolution, a broadcasting sum and then an activation raise an internal check.",
        operators="broadcast_add _npi_add",
        symptoms="exception",
        message="Check failed: !is_view",
        builds=(V2,),
        kernel="onednn",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=16)
            total = mx.sym.broadcast_add(conv, mx.sym.var("y"))
            run(mx.sym.Activation(total, act_type="relu"), data=(1, 16, 2, 2), y=(1,))
        """,
    ),
    Defect(
        "out-overlaps-input",
        "With `out=` one of the inputs, that input is overwritten before it has been read.",
        operators="add_n batch_dot dot _npi_dot FullyConnected reverse _npi_flip _npi_roll "
        "_npi_rot90 _npi_diff _npi_atleast_1d reshape_like _identity_with_attr_like_rhs "
        "SequenceReverse RNN UpSampling _contrib_hawkesll _contrib_sldwin_atten_context "
        "_contrib_box_nms _contrib_DeformablePSROIPooling",
        symptoms="overlap",
        workaround="Write to another array. `add_n` is safe with `out=` its first input.",
        script="""
            x = [array([n]) for n in range(7)]
            close(call("add_n", *x, num_args=7, out=x[1]), [21])
        """,
    ),
    Defect(
        "bfloat16-total-aborts",
        "Reducing a bfloat16 array over all its axes aborts the process.",
        operators="sum mean _npi_sum",
        symptoms="crash",
        dtypes="bfloat16",
        builds=(V2,),
        cpu="with bfloat16",
        kernel="onednn",
        when=lambda axis=None: axis is None,
        script='call("sum", call("Cast", np.ones((3, 4), "f"), dtype="bfloat16"))',
    ),
    Defect(
        "bfloat16-sum-truncates",
        "bfloat16 is summed in bfloat16, truncating at each step, so a long sum is several "
        "percent short.",
        operators="sum mean nansum norm _npi_sum _npi_mean _npi_cumsum",
        symptoms="value",
        dtypes="bfloat16",
        values="positive",
        kernel="native",
        workaround="Cast to float32 first.",
        script="""
            x = call("Cast", np.linspace(0, 2, 16384, dtype="f"), dtype="bfloat16")
            close(call("sum", x), call("sum", x.astype("float32")), rtol=0.03)
        """,
    ),
]
