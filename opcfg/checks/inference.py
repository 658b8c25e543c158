"""`inference`: inferred shapes and dtypes agree with the reference and with what ran."""

from opcfg.backend import symbols
from opcfg.checks.trial import Trial
from opcfg.numerics.compare import compare_form


def check_inference(trial: Trial) -> None:
    data, expected = trial.graph.data, trial.subject.expected()
    _, shapes = symbols.infer_shapes(trial.symbol, {k: v.shape for k, v in data.items()})
    _, dtypes = symbols.infer_dtypes(trial.symbol, {k: v.dtype.name for k, v in data.items()})
    ran = trial.model().run(data)
    counts = f"expected {len(expected)} outputs, got {len(shapes)}"
    if not trial.require(len(shapes) == len(ran) == len(expected), "count", counts):
        return
    for port, (shape, dtype, output) in enumerate(zip(shapes, dtypes, ran, strict=True)):
        if shape is None:  # It depends on the data.
            trial.observed.setdefault("dynamic_shape", []).append(port)
            shape = output.shape
        trial.note(compare_form(shape, dtype, expected[port], f"inferred output {port}"))
        trial.note(compare_form(output.shape, output.dtype.name, expected[port], f"output {port}"))
