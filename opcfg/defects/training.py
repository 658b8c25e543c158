"""Defects of optimizer updates, samplers and densities."""

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.shorthand import wrong

_CLIPPING = """sgd_update mp_sgd_update sgd_mom_update mp_sgd_mom_update nag_mom_update
    mp_nag_mom_update signum_update adam_update _adamw_update _mp_adamw_update _adabelief_update
    _mp_adabelief_update rmsprop_update rmspropalex_update ftrl_update lamb_update_phase1
    mp_lamb_update_phase1 _sparse_adagrad_update _contrib_group_adagrad_update"""

DEFECTS = [
    wrong(
        "clip-gradient-zero",
        "`clip_gradient=0` zeroes the gradient, though the documentation says that it turns "
        "clipping off.",
        _CLIPPING,
        "[0], [1], lr=1, clip_gradient=0",
        "[-1]",
        symptoms="value update lost-nan not-finite",
        when=lambda clip_gradient: clip_gradient == 0,
        workaround="Pass -1.",
    ),
    Defect(
        "adamw-scales-gradient",
        "The gradient input is overwritten with its rescaled and clipped values.",
        operators="_adamw_update _adabelief_update",
        symptoms="mutation",
        message="^grad",
        script="""
        grad = array([1])
        call("_adamw_update", [1], grad, [0], [0], [0.5], lr=1, eta=1)
        close(grad, [1])
    """,
    ),
    wrong(
        "rmspropalex-swaps-states",
        "The inputs named `n` and `g` are read the other way round.",
        "rmspropalex_update",
        "[0], [1], [4], [0], [0], lr=1, rho=1, momentum=0",
        "[-0.5]",
        symptoms="value not-finite update lost-nan",
        builds=(V2,),
        workaround="Pass the mean first, as `optimizer.RMSProp` does.",
    ),
    Defect(
        "mixed-lamb-keeps-master-weights",
        "The float32 copy of the weights is never updated, so training stays one step from its "
        "start.",
        operators="mp_lamb_update_phase2",
        symptoms="update",
        workaround="Use `multi_mp_lamb_update`.",
        script="""
        master = array([1])
        call("mp_lamb_update_phase2", np.float16([1]), [1], [1], [1], master, lr=0.5)
        close(master, [0.5])
    """,
    ),
    Defect(
        "binomial-is-biased",
        "For large `n` the draws have the wrong distribution.",
        operators="_random_binomial _sample_binomial",
        symptoms="value",
        builds=(V2,),
        when=lambda case: "n=7" not in case.id,
        script="""
        draws = call("_sample_binomial", [90], [0.625], shape=(10**5,)).asnumpy()
        close([draws.mean(), draws.std()], [56.25, 4.593], rtol=0, atol=0.15)
    """,
    ),
    Defect(
        "choice-is-not-shuffled",
        "Without replacement the draws come partly in order, and wholly so if all are drawn.",
        operators="_npi_choice",
        symptoms="repeats",
        workaround="Shuffle the result.",
        script="""
        draws = call("_npi_choice", a=50, size=(50,), replace=False, ctx="cpu(0)").asnumpy()
        assert (draws != np.arange(50)).any()
    """,
    ),
    Defect(
        "samplers-reach-infinity",
        "About one draw in 30 million is infinite, as the uniform draw behind it rounds to 0 or 1.",
        operators="_sample_exponential _random_exponential _random_exponential_like "
        "_npi_exponential _npi_rayleigh _npi_weibull _npi_pareto _npi_gumbel _npi_logistic "
        "_npi_laplace",
        symptoms="not-finite",
        builds=(V1,),
        message="; [12] of",
        script="""
        mx.random.seed(0)
        for _ in range(200):
            assert np.isfinite(call("_sample_exponential", [1], shape=(2**20,)).asnumpy()).all()
    """,
    ),
    wrong(
        "uniform-density-outside",
        "The density is not 0 outside the interval.",
        "_random_pdf_uniform",
        "[[5]], [0], [1]",
        "[[0]]",
        when=lambda case: ".outside" in case.id,
    ),
    wrong(
        "normal-density-in-float32",
        "In float64 the density has only float32's precision.",
        "_random_pdf_normal",
        "np.zeros((1, 1)), np.zeros(1), np.ones(1)",
        "[[(2 * np.pi) ** -0.5]]",
        symptoms="single-precision",
    ),
    Defect(
        "mixed-nesterov-momentum",
        "The momentum takes its decay from the new weight, where the plain update takes the old.",
        operators="mp_nag_mom_update",
        symptoms="update",
        message="^mom",
        builds=(V1,),
        script="""
        mom = array([0])
        call("mp_nag_mom_update", *np.float16([[1], [0]]), mom, [1], lr=0.5, wd=1)
        close(mom, [-0.5])
    """,
    ),
    Defect(
        "density-gradient-in-float32",
        "In float64, the gradient of a shape parameter has only float32's precision, since digamma "
        "takes a float32 logarithm.",
        operators="_random_pdf_gamma _random_pdf_dirichlet _random_pdf_negative_binomial "
        "_random_pdf_generalized_negative_binomial",
        symptoms="gradient",
        dtypes="float64",
        when=lambda finding: finding.error < 1e-5,
        script="""
            sample, alpha, beta = map(array, [np.ones((1, 1)), np.array([1.5]), np.ones(1)])
            alpha.attach_grad()
            with mx.autograd.record():
                y = call("_random_pdf_gamma", sample, alpha, beta, is_log=True)
            y.backward()
            close(alpha.grad, [-0.03648997397857652], rtol=1e-12)
        """,
    ),
]
