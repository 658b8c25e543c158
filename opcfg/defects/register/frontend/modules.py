"""Defects of MXNet 1's `Module`."""

import numpy as np

from opcfg.defects.effects import Computes
from opcfg.defects.record import SERIOUS, V1, Defect

_BASE = "python/mxnet/module/base_module.py"


def _with_module(*lines: str) -> str:
    """A script whose `module` starts as the identity, and whose `batches` hold 1, 2 and 3."""
    setting = (
        'net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True)',
        'module = mx.mod.Module(mx.sym.LinearRegressionOutput(net, name="softmax"))',
        "batches = mx.io.NDArrayIter(np.array([[1], [2], [3]]), np.zeros((3, 1)), 2)",
        "module.bind(batches.provide_data, batches.provide_label)",
        "module.init_params(mx.init.One())",
    )
    return 'if hasattr(mx, "mod"):' + "".join(f"\n    {line}" for line in (*setting, *lines))


DEFECTS = [
    Defect(
        "module-overwrites-predictions",
        "`Module.predict` on an array, and `iter_predict`, return the module's own output buffer. "
        "Every prediction that is kept turns into the latest one.",
        severity=SERIOUS,
        source=f"{_BASE}: predict, iter_predict",
        operators="mod.Module.predict.arrays mod.Module.iter_predict",
        builds=(V1,),
        when=lambda devices=1: devices == 1,
        effect=Computes(lambda right, batch_size: np.resize(right()[-batch_size:], right().shape)),
        workaround="Copy each result.",
        script=_with_module(
            "first, second = (module.predict(mx.nd.ones((2, 1)) * n) for n in (1, 2))",
            "close(first, [[1], [1]])",
        ),
    ),
    Defect(
        "module-scores-padding",
        "`Module.score`, and so the validation in `fit`, counts the samples that fill up the last "
        "batch. The first samples weigh double, and the score depends on the batch size.",
        severity=SERIOUS,
        source=f"{_BASE}: score",
        operators="mod.Module.score",
        builds=(V1,),
        effect=Computes(
            given=lambda data, batch_size: {"count": len(data) + -len(data) % batch_size}
        ),
        workaround="Score the result of `predict`, which leaves them out.",
        script=_with_module('close(module.score(batches, "mae")[0][1], 2)'),
    ),
    Defect(
        "module-rebind-loses-training",
        "`Module.bind(force_rebind=True)` silently goes back to the parameters that were last set "
        "or fetched, and loses each `update` since.",
        severity=SERIOUS,
        source="python/mxnet/module/module.py: Module.bind",
        operators="mod.Module.update",
        builds=(V1,),
        when=lambda rebound: rebound,
        effect=Computes(lambda weight, bias: (weight, bias)),
        workaround="Call `get_params` first.",
        script=_with_module(
            "module.init_optimizer()",
            "module.forward_backward(batches.next())",
            "module.update()",
            "trained = module.predict(batches)",
            "module.bind(batches.provide_data, batches.provide_label, force_rebind=True)",
            "close(module.predict(batches), trained)",
        ),
    ),
]
