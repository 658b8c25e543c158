"""Single steps of Gluon's recurrent cells, and what the random ones promise in training."""

from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.frontend.recurrent import KINDS, MODES
from opcfg.catalog.layers.convolution import convolve
from opcfg.catalog.layers.recurrent import GATES, step
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, each, normal, positive

_BATCH, _INPUTS, _SIZE, _PROJECTED = 2, 2, 3, 2

_CLASSES = """
def cell_of(name, *arguments, **keywords):
    package = mx.gluon.rnn if hasattr(mx.gluon.rnn, name) else mx.gluon.contrib.rnn
    return getattr(package, name)(*arguments, **keywords)
"""
_ONE_STEP = f"""\
cell = cell_of({{}}, **keywords)
cell.initialize()
cell(data, list(states))
for kind, w in zip({(*KINDS, "h2r_weight")}, weights):
    getattr(cell, kind)._data = [w]  # `set_data` would cut its gradient off.
cell.hybridize(bool(hybridized))
cell(data, list(states))[1]
"""
# Each output of the plain cell is positive, and larger than the one before.
_IN_TRAINING = """\
plain = cell_of("RNNCell", data.shape[2], "relu", input_size=data.shape[2])
plain.initialize(mx.init.One())
right = plain.unroll(data.shape[1], data, merge_outputs=True)[0].asnumpy()
cell = cell_of({}, plain, **keywords)
cell.hybridize(bool(hybridized))
with mx.autograd.train_mode():
    y = cell.unroll(data.shape[1], data, merge_outputs=True)[0].asnumpy()
{}
"""


def _entry(name: str, signature: str, body: str, reference: Any, **stated: Any) -> Op:
    return entry(
        f"gluon.rnn.{name}",
        signature,
        _CLASSES + body,
        front={"arrays": "gluon", "target": "gluon.rnn", "records": "accuracy" not in stated},
        operator=f"gluon.rnn.{name}",
        reference=reference,
        dtypes=["float32"],
        hybridized=True,
        **{"returns": lambda: "float32", **stated},
    )


def _weights(kind: str, feed: tuple[int, ...], keep: tuple[int, ...]) -> tuple[Any, ...]:
    rows = GATES[MODES[kind]] * _SIZE
    return normal(rows, *feed, scale=0.3), normal(rows, *keep, scale=0.3), *[normal(rows)] * 2


def _dense(name: str, kind: str, width: int = _SIZE) -> Op:
    """A state that is narrower than the cell is its projection."""
    is_projected = width != _SIZE

    def reference(data: Array, states: tuple[Array, ...], weights: tuple[Array, ...]) -> Any:
        feed, keep, feed_bias, keep_bias, *projection = weights
        fed, kept = data @ feed.T + feed_bias, states[0] @ keep.T + keep_bias
        hidden, memory = step(MODES[kind], fed, kept, states[0], states[-1])
        return (hidden @ projection[0].T if projection else hidden, memory)[: len(states)]

    return _entry(
        f"{name}Cell.step",
        "data states weights input_size!; hybridized?",
        _ONE_STEP.format(f"'{name}Cell', {_SIZE}" + f", {width}" * is_projected),
        reference,
        data=normal(_BATCH, _INPUTS),
        states=(normal(_BATCH, width), *[normal(_BATCH, _SIZE)] * (kind == "LSTM")),
        weights=(*_weights(kind, (_INPUTS,), (width,)), *[normal(width, _SIZE)] * is_projected),
        input_size=each(given=_INPUTS, inferred=0),
    )


def _convolutional(kind: str, rank: int) -> Op:
    """The input's convolution keeps the size, so that both have the same positions."""
    space, kernel = (5, 4, 3)[:rank], (3, 1, 3)[:rank]

    def reference(
        data: Array, states: tuple[Array, ...], weights: tuple[Array, ...], h2h_dilate: int = 1
    ) -> tuple[Array, ...]:
        def convolved(x: Array, weight: Array, bias: Array, gap: int) -> Array:
            pad = tuple(gap * (size // 2) for size in kernel)
            return convolve(x, weight, kernel, bias, dilate=(gap,) * rank, pad=pad)

        fed = convolved(data, weights[0], weights[2], 1)
        kept = convolved(states[0], weights[1], weights[3], h2h_dilate)
        by_position = (
            np.moveaxis(x, 1, -1).reshape(-1, x.shape[1])
            for x in (fed, kept, states[0], states[-1])
        )
        new = step(MODES[kind], *by_position)[: len(states)]  # type: ignore[arg-type]
        return tuple(np.moveaxis(x.reshape(_BATCH, *space, _SIZE), -1, 1) for x in new)

    name, pad = f"Conv{rank}D{kind}Cell", tuple(size // 2 for size in kernel)
    return _entry(
        name,
        "data states weights; hybridized? h2h_dilate",
        _ONE_STEP.format(f"{name!r}, data.shape[1:], {_SIZE}, {kernel}, {kernel}, {pad}"),
        reference,
        data=normal(_BATCH, _INPUTS, *space),
        states=(normal(_BATCH, _SIZE, *space),) * (1 + (kind == "LSTM")),
        weights=_weights(kind, (_INPUTS, *kernel), (_SIZE, *kernel)),
        h2h_dilate=2,
    )


def _in_training(name: str, signature: str, claims: str, **stated: Any) -> Op:
    """`claims` are two truths about the outputs `y`. Either fails by a chance below 2^-60."""
    return _entry(
        f"{name}.training",
        f"data {signature}; hybridized?",
        _IN_TRAINING.format(repr(name), f"np.array([{claims}])"),
        lambda: np.ones(2, bool),
        accuracy=EXACT,
        returns=lambda: "bool",
        random=True,
        data=positive(16, 4, 4),
        **stated,
    )


ENTRIES = [
    *(_dense(kind, kind) for kind in MODES),
    _dense("LSTMP", "LSTM", _PROJECTED),
    *(_convolutional(kind, rank) for kind in MODES for rank in (1, 2, 3)),
    # Some outputs are dropped, and the same ones at every step.
    _in_training(
        "VariationalDropoutCell",
        "drop_outputs! drop_states!",
        "(y == 0).any(), ((y == 0) == (y[:, :1] == 0)).all()",
        drop_outputs=0.5,
        drop_states=each(0.0, 0.5),
        variations={"states-hybridized": {"drop_states": 0.5, "hybridized": True}},
    ),
    # Some outputs are held back, and each of those repeats the one before.
    _in_training(
        "ZoneoutCell",
        "zoneout_outputs!",
        "(y < right * 0.9).any(), ((y > right * 0.9)[:, 1:] | (y[:, 1:] == y[:, :-1])).all()",
        zoneout_outputs=0.5,
    ),
]
