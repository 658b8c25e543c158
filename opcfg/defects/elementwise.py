"""Defects of activations, elementwise arithmetic and casts."""

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.shorthand import raises

_REAL_FUNCTIONS = """exp expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh degrees radians"""

DEFECTS = [
    Defect(
        "relu-drops-nan",
        "ReLU turns NaN into 0, which hides a diverged model.",
        operators="Activation _contrib_BatchNormWithReLU",
        symptoms="lost-nan",
        kernel="onednn",
        when=lambda act_type="relu": act_type == "relu",
        workaround="Use the `relu` operator, which oneDNN does not take over.",
        script='close(call("Activation", [np.nan], act_type="relu"), [np.nan])',
    ),
    Defect(
        "relu-drops-bfloat16-nan",
        "In bfloat16, NaN is not recognised and becomes 0.",
        operators="relu Activation",
        symptoms="lost-nan",
        dtypes="bfloat16",
        when=lambda act_type="relu": act_type == "relu",
        script='close(call("relu", call("Cast", [np.nan], dtype="bfloat16")), [np.nan])',
    ),
    Defect(
        "softplus-cancellation",
        "Far from zero, softrelu, log_sigmoid and mish are off by an ulp of the input, so a result "
        "near 0 can have the wrong sign.",
        operators="Activation",
        symptoms="value",
        kernel="onednn",
        when=lambda act_type, finding: (
            act_type in ("softrelu", "log_sigmoid", "mish") and finding.error < 2e-4
        ),
        script="""
            x = np.linspace(-80, -20, 999, dtype="f")
            close(call("Activation", x, act_type="softrelu"), 0 * x, atol=1e-6)
        """,
    ),
    Defect(
        "log-sigmoid-underflow",
        "Below about -88 (-709 in float64, -17 in float16) the result is -inf or coarse, "
        "where it should be the input.",
        operators="Activation",
        symptoms="not-finite value",
        values="large extremes",
        builds=(V2,),
        kernel="native",
        when=lambda act_type: act_type == "log_sigmoid",
        workaround="Use `-softrelu(-x)`.",
        script='close(call("Activation", [-100], act_type="log_sigmoid"), [-100])',
    ),
    Defect(
        "selu-gradient",
        "SELU's gradient is wrong for every negative input, and turns negative below about -3.",
        operators="LeakyReLU",
        symptoms="gradient",
        when=lambda act_type: act_type == "selu",
        workaround="Use `1.0507 * LeakyReLU(x, act_type='elu', slope=1.6733)`.",
        script='close(gradients("LeakyReLU", [-4], act_type="selu")[0], [0.0322006], rtol=1e-3)',
    ),
    Defect(
        "leaky-relu-in-float32",
        "float64 is computed with float32's precision and range.",
        operators="LeakyReLU",
        symptoms="single-precision value not-finite",
        dtypes="float64",
        when=lambda case, finding: (
            finding.symptom == "single-precision" or case.values == "extremes"
        ),
        script='close(call("LeakyReLU", np.array([-0.1])), [-0.025], rtol=1e-12)',
    ),
    Defect(
        "integers-through-floats",
        "Integers pass through a float of the same width, and lose their last bits.",
        operators="abs _npi_absolute square _npi_square",
        symptoms="value",
        dtypes="int32 int64",
        values="large extremes",
        workaround="Use `maximum(x, -x)` and `x * x`.",
        script='assert call("square", np.int32([4097])).asnumpy()[0] == 4097**2',
    ),
    Defect(
        "integer-result-for-real-function",
        "An integer input gives an integer result, truncated, where NumPy gives floats.",
        operators=" ".join(f"_npi_{name}" for name in _REAL_FUNCTIONS.split()),
        symptoms="dtype",
        dtypes="int8 uint8 int32 int64",
        builds=(V1,),
        workaround="Cast to a float first.",
        script='close(call("_npi_sqrt", np.int32([2])), [2**0.5])',
    ),
    Defect(
        "bfloat16-becomes-float32",
        "bfloat16 is not counted as a float, so the result is float32.",
        operators="_npi_true_divide _npi_mean",
        symptoms="dtype",
        dtypes="bfloat16",
        builds=(V2,),
        script="""
            x = call("Cast", [1, 2], dtype="bfloat16")
            assert call("_npi_mean", x, axis=()).dtype == x.dtype
        """,
    ),
    Defect(
        "bfloat16-scalar-raises",
        "A 0-d bfloat16 array goes to oneDNN, which raises.",
        operators="_npi_where _npi_copy _npi_sum _npi_mean _npx_reshape _npi_transpose "
        "_npi_add_scalar _npi_subtract_scalar",
        symptoms="exception",
        message="doesn't support 0 dimensions",
        dtypes="bfloat16",
        script='gradients("_npi_copy", call("Cast", 1, dtype="bfloat16"))',
    ),
    Defect(
        "cast-truncates-to-bfloat16",
        "A cast to bfloat16 truncates, which biases every value towards zero. Casts to the other "
        "floats round to nearest.",
        operators="Cast amp_cast",
        symptoms="value",
        when=lambda dtype: dtype == "bfloat16",
        workaround="Use `amp_cast` with oneDNN on.",
        debatable="The documentation names no rounding mode.",
        script='close(call("Cast", [1.0077], dtype="bfloat16"), [1.0078125])',
    ),
    Defect(
        "quantize-scale",
        "The scale is 127.5 or 255.5 over the range, where the documentation and the native "
        "kernel have 127 or 255. Many values land one step further out.",
        operators="_contrib_quantize_v2",
        symptoms="value",
        message=r"^output 0\[",
        when=lambda finding: finding.error == 1,
        debatable="oneDNN's own operators dequantize with the same scale.",
        script="""
            y = call("_contrib_quantize_v2", [100.4], min_calib_range=-127, max_calib_range=127)
            close(y[0], [100])
        """,
    ),
    Defect(
        "quantize-uint8-ignores-minimum",
        "For uint8 the minimum of the range is ignored, so negative values become 0 although the "
        "returned range includes them.",
        operators="_contrib_quantize_v2",
        symptoms="value",
        message=r"^output 0\[",
        when=lambda out_type, min_calib_range: out_type == "uint8" and min_calib_range != 0,
        workaround="Use int8 for signed data.",
        script="""
            y = call("_contrib_quantize_v2", [0], out_type="uint8", min_calib_range=-1,
                     max_calib_range=2)
            close(y[0], [85], atol=1)
        """,
    ),
    Defect(
        "negative-slope-gradient",
        "With a negative slope, backward takes the output's sign for the input's, and gives 1.",
        operators="LeakyReLU",
        symptoms="gradient",
        kernel="native",
        when=lambda slope: slope < 0,
        script='close(gradients("LeakyReLU", [-1], slope=-0.5)[0], [-0.5])',
    ),
    Defect(
        "softrelu-cut-off",
        "Above 20, softrelu returns its input, which in float64 is off by up to 2e-9.",
        operators="Activation",
        symptoms="single-precision",
        when=lambda act_type, finding: act_type in ("softrelu", "mish") and finding.error < 1e-8,
        script="""
            y = call("Activation", np.array([20.5]), act_type="softrelu")
            close(y, [np.logaddexp(0, 20.5)], rtol=1e-13)
        """,
    ),
    raises(
        "prelu-slope-for-each-element",
        "Shape inference gives `gamma` the data's shape if it has its rank, but past two axes "
        "the kernel raises.",
        "LeakyReLU",
        'ramp(2, 3, 4), ramp(2, 3, 4), act_type="prelu"',
        "Cannot broadcast gamma to data",
        when=lambda gamma: len(gamma.shape or ()) > 2,
    ),
]
