"""`forward` and `precision`: the block's outputs against the reference."""

import numpy as np

from opcfg.backend import probes
from opcfg.backend.signatures import Unsupported, signature
from opcfg.checks.fusion import prove_fused
from opcfg.checks.trial import Trial


def check_forward(trial: Trial) -> None:
    prove_fused(trial)
    model = trial.model()
    trial.judge(model.call(model.arrays(trial.graph.data)), trial.subject.expected())
    # Fusion is for inference only.
    if trial.graph.has_training_mode and not trial.case.subgraph:
        with trial.stage("training mode"):
            outputs = model.call(model.arrays(trial.graph.data), training=True)
            trial.judge(outputs, trial.subject.expected(training=True))
    filled = [output for output in trial.subject.expected() if output.values.size]
    if filled and all(np.isinf(output.allowed).all() for output in filled):
        raise Unsupported("no element of this result has one right answer")


def check_precision(trial: Trial) -> None:
    """Also says where the build's AMP lists put the operator: AMP users get these kernels."""
    lists = probes.amp_lists(trial.case.dtype)
    trial.observed["amp"] = {op: lists.get(signature(op).name) for op in trial.case.ops}
    check_forward(trial)
