"""The public functions that no case calls, and why. Keys are globs, separated by spaces."""

NOT_CALLED = {
    "*.wrap_*_func np.linalg.reduce npx.check_call npx.classproperty npx.with_metaclass": (
        "a helper that its module happens to import"
    ),
    "npx.cpu* npx.gpu* npx.num_gpus npx.current_* npx.get_cuda_* npx.is_np_* npx.set_np* "
    "npx.reset_np npx.waitall np.set_printoptions": "it reads or changes a setting",
    "np.random.seed npx.random.seed": "the `state` check holds the generator to its seed",
    "np.genfromtxt": "it only passes its arguments on to NumPy",
    "np.mirr np.npv np.pmt np.ppmt np.pv np.rate": "it calls a function that NumPy 1.20 removed",
    "npx.quantized_* npx.contrib_* npx.requantize npx.intgemm_* npx.cast npx.add_n npx.multibox_* "
    "npx.*deformable_convolution npx.sldwin_* npx.*_poisson npx.*batch_norm* npx.constraint_check "
    "npx.random.categorical npx.random.multinomial": (
        "it is generated from its operator, which has an entry of its own"
    ),
    "npx.dropout": "only its operator's own entry checks it",
    "gluon.*.Block gluon.*.HybridBlock gluon.nn.SymbolBlock gluon.loss.Loss": "a base for others",
}
