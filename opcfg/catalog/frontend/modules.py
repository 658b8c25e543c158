"""MXNet 1's `Module`, as it predicts, scores and trains a linear regression."""

from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import Op, each, normal

_RATE, _DECAY = 0.25, 0.5
_SETTING = """
net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="dense")
net = mx.sym.LinearRegressionOutput(net, name="softmax")
module = mx.mod.Module(net, context=[mx.cpu(n) for n in range(devices or 1)])
batches = mx.io.NDArrayIter(data, label, batch_size)
module.bind(batches.provide_data, batches.provide_label)
module.set_params({"dense_weight": weight, "dense_bias": bias}, {})
"""
_TRAINED = f"""\
settings = dict(learning_rate={_RATE}, wd={_DECAY}, rescale_grad=1 / batch_size)
module.init_optimizer(optimizer="sgd", optimizer_params=settings)
for batch in batches:
    module.forward_backward(batch)
    module.update()
if rebound:
    module.bind(batches.provide_data, batches.provide_label, force_rebind=True)
[module.get_params()[0][name] for name in ("dense_weight", "dense_bias")]
"""


def _entry(name: str, body: str, reference: Any, keywords: str = "", **stated: Any) -> Op:
    return entry(
        f"mod.Module.{name}",
        f"data label weight bias batch_size; devices? {keywords}",
        _SETTING + body,
        front={"arrays": "nd", "target": "mod.Module"},
        reference=reference,
        returns=lambda: "float32",
        dtypes=["float32"],
        table={
            "data": normal(6, 3),
            "label": normal(6, 1),
            "weight": normal(1, 3),
            "bias": normal(1),
            "batch_size": each(2, 4),
            "devices": 2,
        },
        **stated,
    )


def _predicted(data: Array, weight: Array, bias: Array) -> Array:
    return data @ weight.T + bias


def _scored(data: Array, label: Array, weight: Array, bias: Array, count: int = 0) -> Array:
    """The mean absolute error. `count`, for a defect, is that of the samples with the padding."""
    errors = np.abs(_predicted(data, weight, bias) - label)
    return errors[np.arange(count or len(data)) % len(data)].mean()


def _trained(
    data: Array, label: Array, weight: Array, bias: Array, batch_size: int
) -> tuple[Array, Array]:
    """SGD is documented to leave a bias undecayed."""
    for start in range(0, len(data), batch_size):
        x, y = data[start : start + batch_size], label[start : start + batch_size]
        error = (_predicted(x, weight, bias) - y) / batch_size
        weight = weight - _RATE * (error.T @ x + _DECAY * weight)
        bias = bias - _RATE * error.sum(0)
    return weight, bias


_JOINED = "mx.nd.concatenate({})"

ENTRIES = [
    _entry("predict", "module.predict(batches)", _predicted),
    _entry(
        "predict.arrays",
        _JOINED.format("[module.predict(batch.data[0]) for batch in batches]"),
        _predicted,
        batch_size=2,
    ),
    _entry(
        "iter_predict",
        _JOINED.format("[outputs[0] for outputs, _, _ in module.iter_predict(batches)]"),
        _predicted,
        batch_size=2,
    ),
    _entry("score", 'np.float32(module.score(batches, "mae")[0][1])', _scored),
    _entry(
        "update",
        _TRAINED,
        _trained,
        "rebound?",
        batch_size=2,
        rebound=True,
    ),
]
