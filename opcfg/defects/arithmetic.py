"""Defects of the mathematical functions of one and two elements."""

from opcfg.defects.defect import V2, Defect
from opcfg.defects.selectors import has_label
from opcfg.defects.shorthand import raises, wrong, wrong_gradient

_MODS = "_npi_mod _npi_fmod _npi_rmod_scalar _npi_rfmod_scalar"
_ALL_MODS = f"_mod broadcast_mod _mod_scalar _rmod_scalar _npi_mod_scalar _npi_fmod_scalar {_MODS}"

DEFECTS = [
    wrong(
        "angles-in-float32",
        "float64 is converted with a float32 value of pi.",
        "degrees radians _npi_degrees _npi_radians",
        "np.array([np.pi])",
        "[180]",
        symptoms="single-precision gradient",
        dtypes="float64",
        when=lambda finding: finding.symptom != "gradient" or finding.error < 0.01,
    ),
    wrong(
        "erfinv-near-zero",
        "It works from 1 + x, so small float64 inputs lose their last digits.",
        "erfinv",
        "np.array([1e-6])",
        "[8.8622692545299e-07]",
        symptoms="single-precision value",
        when=lambda finding: finding.error < 1e-15,
    ),
    wrong(
        "digamma-in-float32",
        "float64 has only float32's precision.",
        "digamma",
        "np.array([1.5])",
        "[0.03648997397857652]",
        symptoms="single-precision value gradient not-finite",
        dtypes="float64",
        builds=(V2,),
        when=lambda case, finding: finding.error < 1e-3 or case.values != "",
    ),
    wrong(
        "log-sigmoid-operator-underflow",
        "Below about -88 the result is -inf, where it should be the input.",
        "log_sigmoid",
        "[-100]",
        "[-100]",
        symptoms="not-finite value",
        values="large extremes",
        builds=(V2,),
        workaround="Use `-softrelu(-x)`.",
    ),
    wrong(
        "logaddexp-overflows",
        "It takes `exp` of its inputs, and so overflows and underflows just where it is needed.",
        "_npi_logaddexp _npi_logaddexp_scalar",
        "[100], [0]",
        "[100]",
        symptoms="not-finite value gradient",
        values="large offset extremes",
        builds=(V2,),
        workaround="Subtract the larger operand first, and add it back.",
    ),
    wrong(
        "sign-drops-nan",
        "The sign of NaN is 0, where NumPy gives NaN.",
        "sign _npi_sign _contrib_sign_ste",
        "[np.nan]",
        "[np.nan]",
        symptoms="lost-nan",
        debatable="The classic documentation does not mention NaN.",
    ),
    wrong(
        "rint-ties-down",
        "Halves round down, where NumPy rounds them to even.",
        "_npi_rint",
        "[1.5, -0.5]",
        "[2, 0]",
        when=lambda finding: finding.error == 1,
        workaround="Use `np.around`.",
    ),
    wrong(
        "around-truncates-integers",
        "With negative `decimals`, integers are cut towards zero and not rounded.",
        "_npi_around",
        "np.int32([26]), decimals=-1",
        "[30]",
        dtypes="int32",
        when=lambda decimals: decimals < 0,
        workaround="Cast to a float first.",
    ),
    wrong(
        "bfloat16-nan-unrecognised",
        "bfloat16's NaN is taken for a number, so it is dropped, kept or misreported.",
        "_npi_isnan _npi_argmax _npi_argmin _npi_isfinite _npi_nan_to_num _npx_relu _maximum "
        "_minimum broadcast_maximum "
        "broadcast_minimum _maximum_scalar _minimum_scalar _npi_fmax _npi_fmin _npi_fmax_scalar "
        "_npi_fmin_scalar max min _npi_max _npi_min nansum nanprod",
        "bfloat16([np.nan])",
        "[True]",
        symptoms="value lost-nan not-finite",
        dtypes="bfloat16",
        values="nan",
        workaround="Cast to float32 first.",
    ),
    wrong(
        "mod-by-zero",
        "A float modulo 0 is 0, where NumPy gives NaN.",
        _MODS,
        "[1], [0]",
        "[np.nan]",
        symptoms="lost-nan",
    ),
    wrong(
        "mod-through-doubles",
        "int64 passes through float64, and loses its last bits.",
        f"{_ALL_MODS} _npi_floor_divide _npi_floor_divide_scalar _npi_rfloor_divide_scalar",
        "np.int64([2**60 + 1]), np.int64([2])",
        "[1]",
        dtypes="int64",
        values="large extremes",
    ),
    Defect(
        "rounding-through-doubles",
        "Rounding an int64 passes it through float64, and changes its last bits.",
        operators="ceil floor trunc fix round rint _contrib_round_ste _npi_ceil _npi_floor "
        "_npi_trunc _npi_fix _npi_rint",
        symptoms="value",
        dtypes="int32 int64",
        values="large extremes",
        script='assert call("ceil", np.int64([2**60 + 1])).asnumpy()[0] == 2**60 + 1',
    ),
    Defect(
        "power-through-floats",
        "Integer powers are computed in a float of the same width, and lose their last bits.",
        operators="_power broadcast_power _power_scalar _rpower_scalar _npi_power "
        "_npi_power_scalar _npi_rpower_scalar",
        symptoms="value",
        dtypes="int32 int64",
        when=lambda finding: abs(finding.evidence.expected) > 2**24,
        script='assert call("_power", np.int32([9]), np.int32([9])).asnumpy()[0] == 9**9',
    ),
    wrong(
        "comparison-through-doubles",
        "When they broadcast, int64 operands are compared as float64.",
        "_npi_equal _npi_not_equal _npi_greater _npi_greater_equal _npi_less _npi_less_equal",
        "np.int64([[2**60 + 1], [0]]), np.int64([2**60, 1])",
        "[[0, 0], [0, 0]]",
        dtypes="int64",
        values="large extremes",
        builds=(V2,),
    ),
    wrong(
        "copysign-negative-zero",
        "-0 counts as positive.",
        "_npi_copysign _npi_rcopysign_scalar",
        "[1], [-0.0]",
        "[-1]",
        values="zeros",
    ),
    wrong(
        "floor-divide-by-infinity",
        "An infinite operand gives the plain quotient, where NumPy gives NaN or -1.",
        "_npi_floor_divide _npi_floor_divide_scalar _npi_rfloor_divide_scalar",
        "[1], [-np.inf]",
        "[-1]",
        symptoms="value lost-nan",
        values="inf",
        builds=(V2,),
        debatable="The array API standard allows both.",
    ),
    wrong_gradient(
        "mod-bfloat16-gradient",
        "In bfloat16 the gradient is always 0.",
        _ALL_MODS,
        "bfloat16([5]), bfloat16([3])",
        "[1]",
        dtypes="bfloat16",
    ),
    wrong_gradient(
        "fmod-gradient",
        "The divisor's gradient is that of `mod`, which is off by 1 when the signs differ.",
        "_npi_fmod _npi_rfmod_scalar",
        "[-5], [3], only=1",
        "[1]",
        builds=(V2,),
        workaround="Use `sign(a) * mod(abs(a), abs(b))`.",
    ),
    wrong_gradient(
        "arctan2-scalar-gradient",
        "With a number as the first operand, the gradient is that for the other order.",
        "_npi_rarctan2_scalar",
        "[1], scalar=2",
        "[-0.4]",
        workaround="Pass the number as an array.",
    ),
    wrong_gradient(
        "power-gradient-at-zero",
        "At a base of 0 the gradient is NaN, even where it is plainly 0, as for `x ** 0`.",
        "_power_scalar _power broadcast_power _rpower_scalar _npi_power _npi_power_scalar "
        "_npi_rpower_scalar",
        "[0], scalar=0",
        "[0]",
        message="got -?(nan|inf)",
        when=lambda case, scalar=None: scalar == 0 or case.values in ("zeros", "ties", "edges"),
    ),
    wrong_gradient(
        "hypot-gradient-at-zero",
        "At the origin the gradient is NaN.",
        "_hypot broadcast_hypot _npi_hypot norm _npi_norm",
        "[0], [0]",
        "[0]",
        message="got nan",
        values="zeros ties edges",
        debatable="There is a kink there, but `abs` gives 0 at its own.",
    ),
    raises(
        "copysign-scalar-in-block",
        "With a number as an operand, it raises in any hybridized block, even without a backward "
        "pass.",
        "_npi_copysign_scalar _npi_rcopysign_scalar",
        "[1], scalar=-1",
        "Number of inputs to operator",
        backward=True,
        workaround="Pass the number as an array.",
    ),
    raises(
        "shift-scalar-in-block",
        "A shift by a number raises in any hybridized block, even without a backward pass.",
        "_npi_bitwise_left_shift_scalar _npi_bitwise_right_shift_scalar",
        "np.int32([1]), scalar=1",
        "Number of inputs to operator",
        backward=True,
        builds=(V2,),
        workaround="Pass the number as an array.",
    ),
    Defect(
        "sparse-column-broadcast",
        "A CSR column against a dense matrix raises in a sum, and gives a wrong product.",
        operators="broadcast_add broadcast_sub broadcast_mul broadcast_div",
        symptoms="value exception",
        when=has_label("left/storage=csr,first"),
        script="""
            column = array([[1], [2]]).tostype("csr")
            close(call("broadcast_mul", column, [[1, 2], [3, 4]]), [[1, 2], [6, 8]])
        """,
    ),
    raises(
        "amp-cast-float64",
        "With oneDNN on, a cast from or to float64 raises.",
        "amp_cast amp_multicast",
        '[1], dtype="float64"',
        "unknown type for",
        workaround="Use `Cast`.",
    ),
    Defect(
        "gamma-gradient-in-float32",
        "In float64, the gradient has only float32's precision.",
        operators="gamma gammaln",
        symptoms="gradient",
        dtypes="float64",
        when=lambda finding: finding.error < 1e-3,
        script="""
        x = array(np.array([1.5]))
        x.attach_grad()
        with mx.autograd.record():
            y = call("gammaln", x)
        y.backward()
        close(x.grad, [0.03648997397857652], rtol=1e-10)
    """,
    ),
    Defect(
        "erf-gradient-in-float32",
        "In float64 the gradient has only 8 digits, since it uses float32's pi.",
        operators="erf erfinv",
        symptoms="gradient",
        dtypes="float64",
        when=lambda finding: finding.error < 1e-7,
        script="""
            x = array(np.zeros(1))
            x.attach_grad()
            with mx.autograd.record():
                y = call("erfinv", x)
            y.backward()
            close(x.grad, [np.sqrt(np.pi) / 2], rtol=1e-12)
        """,
    ),
    wrong(
        "floor-divide-rounds-first",
        "The quotient is rounded before its floor is taken, so one just under a whole number comes "
        "out 1 higher than in NumPy.",
        "_npi_floor_divide _npi_floor_divide_scalar _npi_rfloor_divide_scalar",
        "[1], [0.1]",
        "[9]",
        dtypes="float32 float64 float16 bfloat16",
        builds=(V2,),
        when=lambda finding: finding.error == 1,
    ),
]
