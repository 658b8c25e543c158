"""Recurrent layers, and the operators on sequences of (time, batch, ...)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.arrays.shapes import movement
from opcfg.catalog.shared import laws
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import DROP, Axis, Op, constant, derived, dtypes, each, normal, rows, uniform
from opcfg.spec.op import Draws, NoGradient

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def _relu(values: Array) -> Array:
    return np.maximum(values, 0)


def step(
    mode: str,
    fed: Array,
    kept: Array,
    hidden: Array,
    cell: Array,
    relu: Callable[[Array], Array] = _relu,
    limits: tuple[float, float] | None = None,
) -> tuple[Array, Array]:
    """The new hidden and cell states, from the input's and the old state's share of the gates."""
    sigmoid = scipy.special.expit
    if mode == "lstm":
        enter, forget, new, leave = np.split(fed + kept, 4, -1)
        cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(new)
        cell = np.clip(cell, *limits) if limits else cell
        return sigmoid(leave) * np.tanh(cell), cell
    if mode == "gru":
        size = hidden.shape[-1]
        reset, update = np.split(sigmoid((fed + kept)[:, : 2 * size]), 2, -1)
        new = np.tanh(fed[:, 2 * size :] + reset * kept[:, 2 * size :])
        return (1 - update) * new + update * hidden, cell
    return np.tanh(fed + kept) if mode == "rnn_tanh" else relu(fed + kept), cell


def unpacked(
    parameters: Array, widths: list[int], gates: int, size: int, cell_size: int = 0
) -> Iterator[tuple[Array, ...]]:
    """Each cell's two weights and two biases. All weights come before all biases.

    With a `cell_size`, the state of `size` is a projection, whose matrix is given last.
    """
    biases = parameters[-2 * gates * len(widths) :].reshape(len(widths), 2, gates)
    for width, bias in zip(widths, biases, strict=True):
        feed, keep, parameters = np.split(parameters, [gates * width, gates * (width + size)])
        projection = [parameters[: size * cell_size].reshape(size, cell_size)] if cell_size else []
        parameters = parameters[size * cell_size :]
        yield feed.reshape(gates, width), keep.reshape(gates, size), *bias, *projection


def recur(
    data: Array,
    parameters: Array,
    state: Array,
    mode: str,
    state_size: int,
    num_layers: int,
    state_cell: Array | None = None,
    bidirectional: bool = False,
    state_outputs: bool = False,
    p: float = 0,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float = np.inf,
    training: bool = False,
    draw: Any = None,
    relu: Callable[[Array], Array] = _relu,
    fed_back: Callable[[Array], Array] = np.positive,
) -> tuple[Array, ...]:
    """`draw` tells which outputs of each lower layer dropout keeps.

    `relu` and `fed_back`, which sees each state on its way to the gates, are for defects.
    """
    # Dropout acts between the layers, and only in training.
    drops = training and p > 0 and num_layers > 1
    ways = 1 + bidirectional
    size, cell_size = (projection_size, state_size) if projection_size else (state_size, 0)
    widths = [data.shape[2]] * ways + [size * ways] * ways * (num_layers - 1)
    cells = enumerate(unpacked(parameters, widths, GATES[mode] * state_size, size, cell_size))
    limits = None if lstm_state_clip_min is None else (lstm_state_clip_min, lstm_state_clip_max)
    memory = np.zeros_like(state) if state_cell is None else state_cell
    for layer in range(num_layers):
        if layer and drops and draw is not None:
            data = data * (
                np.broadcast_to(draw, (num_layers - 1, *data.shape))[layer - 1] / (1 - p)
            )
        out = np.zeros((*data.shape[:2], ways, size), like=data)
        for way in range(ways):
            n, (feed, keep, feed_bias, keep_bias, *projection) = next(cells)
            fed = data @ feed.T + feed_bias
            for time in range(len(data))[:: -1 if way else 1]:
                kept = fed_back(state[n]) @ keep.T + keep_bias
                hidden, memory[n] = step(mode, fed[time], kept, state[n], memory[n], relu, limits)
                state[n] = hidden @ projection[0].T if projection else hidden
                out[time, :, way] = state[n]
        data = out.reshape(*data.shape[:2], ways * size)
    outputs = (data, state, memory)[: 1 + state_outputs * (1 + (mode == "lstm"))]
    return tuple(undefined_where(drops and draw is None, output) for output in outputs)


def kept_between_layers(
    outputs: list[Array], data: Array, training: bool, **args: Any
) -> Array | None:
    """Tries every mask on each sequence of the batch, and takes the one that fits its output."""
    if not (training and args["p"]):
        return None
    steps, batch, width = outputs[0].shape
    shape = args["num_layers"] - 1, steps, width
    count = 2 ** int(np.prod(shape))
    bits = np.arange(count)[:, None] >> np.arange(np.prod(shape)) & 1
    masks = np.moveaxis(bits.reshape(count, *shape), 0, 2)
    states = {name: args[name].repeat(count, 1) for name in args.keys() & {"state", "state_cell"}}
    changes = {**states, "training": True, "draw": np.tile(masks, (batch, 1))}
    tried = recur(data.repeat(count, 1), **args | changes)[0]
    misses = np.abs(tried.reshape(steps, batch, count, width) - outputs[0][:, :, None])
    return masks[:, :, misses.sum((0, 3)).argmin(1)]


def _lengths(data: Array, lengths: Array | None, axis: int) -> tuple[Array, Array]:
    data = data.swapaxes(0, axis)
    return data, np.full(data.shape[1], len(data)) if lengths is None else lengths.astype(int)


def last(data: Array, sequence_length: Array | None = None, axis: int = 0) -> Array:
    data, lengths = _lengths(data, sequence_length, axis)
    return data[lengths - 1, np.arange(len(lengths))]


def mask(
    data: Array, sequence_length: Array | None = None, axis: int = 0, value: float = 0
) -> Array:
    data, lengths = _lengths(data, sequence_length, axis)
    data[np.arange(len(data))[:, None] >= lengths] = value
    return data.swapaxes(0, axis)


def reverse(data: Array, sequence_length: Array | None = None) -> Array:
    data, lengths = _lengths(data, sequence_length, 0)
    times = np.arange(len(data))[:, None]
    return data[np.where(times < lengths, lengths - 1 - times, times), np.arange(len(lengths))]


def lengths(dtype: str) -> Any:
    return constant([2, 4, 1], dtype=dtype, role="index")


sequence = Op(
    "sequence",
    based_on=movement,
    abstract=True,
    args={
        "data": rows(features=normal(4, 3, 5), matrix=normal(4, 3), image=normal(4, 3, 2, 2)),
        "sequence_length": rows(floats=lengths("float32"), integers=lengths("int32"), whole=DROP),
        "use_sequence_length": derived(lambda sequence_length=None: sequence_length is not None),
    },
    illegal={"lengths": {"sequence_length": constant([1, 1], dtype="float32", role="index")}},
    dtypes=dtypes.NUMBERS,
)
BATCH_FIRST = {"batch-first": {"data": normal(3, 4, 5), "axis": 1}}
TIME, BATCH = Axis("T", 3, least=1, short=True), Axis("B", 2, least=1, short=True)
SEQUENCES = {
    kernel: normal(TIME, 2, 5, role="fixed", dtype=dtype)
    for kernel, dtype in (("native", "float64"), ("onednn", "float32"))
}
"""The dtype chooses the kernel of an RNN."""

ENTRIES = [
    Op(
        "RNN",
        args={
            "mode": each(*GATES),
            "num_layers": each(1, 2, 3),
            "bidirectional": each(False, True),
            "state_outputs": each(True, False),
            "data,state_size": rows(
                narrow=(normal(TIME, BATCH, 5), 4), equal=(normal(TIME, BATCH, 3), 3)
            ),
            # Larger weights make the recurrence chaotic, and then no two right results agree.
            "parameters": normal(scale=0.4, role="fixed"),
            "state": normal(),
            "state_cell": derived(lambda mode: normal() if mode == "lstm" else DROP),
        },
        pairwise=True,
        illegal={"parameters": {"parameters": normal(7)}},
        reference=recur,
        dtypes=dtypes.FLOATS[:2],
    ),
    Op(
        "RNN.lstm",
        based_on="RNN",
        fresh=True,
        args={
            "mode,state_size,state_outputs": ("lstm", 4, True),
            "num_layers,data": (1, SEQUENCES["native"]),
            "parameters": normal(scale=0.4, role="fixed"),
            "state,state_cell": (normal(role="fixed"), normal(role="fixed")),
        },
        variations={
            "projection": {
                "data": each(**SEQUENCES),
                "projection_size": 3,
                "num_layers,bidirectional": rows(one=(1, False), stacked=(2, True)),
            },
            "projection-step": {
                "data": normal(1, 2, 4, role="fixed", dtype="float32"),
                "state_size,projection_size": (5, 3),
            },
            "projection-alone": {"projection_size": 3, "state_outputs": False},
            "clipped": {
                "data": each(**SEQUENCES),
                "lstm_state_clip_min,lstm_state_clip_max,lstm_state_clip_nan": (-0.25, 0.125, True),
            },
        },
        dtypes=["float64"],
    ),
    Op(
        "RNN.dropout",
        based_on="RNN",
        args={
            "p": 0.5,
            "num_layers": each(2, 1),
            "bidirectional,state_outputs": (True, True),
            "data,state_size": (normal(TIME, BATCH, 5), 4),
        },
        illegal={"parameters": DROP},
        differentiable=NoGradient("its masks are random, and RNN.drawn follows those"),
    ),
    Op(
        "RNN.drawn",
        operator="RNN",
        args={
            "mode": each(*GATES),
            # A sequence has at most 8 bits of mask.
            "num_layers,bidirectional,state_size": rows(both=(2, True, 2), deep=(3, False, 2)),
            "p": 0.25,
            # No unit is 0 or saturated, so each bit of the mask shows in the output.
            "data": uniform(2, 16, 3, low=0.2, high=1, role="fixed"),
            "parameters": uniform(low=0.05, high=0.4, role="fixed"),
            "state": uniform(low=0.2, high=1, role="fixed"),
            "state_cell": derived(
                lambda mode: uniform(low=0.2, high=1, role="fixed") if mode == "lstm" else DROP
            ),
        },
        reference=partial(recur, draw=1),
        random=True,
        draws=Draws(
            kept_between_layers,
            lambda draws, p: laws.coins(draws, 1 - p),
            calls=2**4,
        ),
        dtypes=("float64", "float32"),
    ),
    Op("SequenceLast", based_on=sequence, variations=BATCH_FIRST, reference=last),
    Op(
        "SequenceMask",
        based_on=sequence,
        variations={**BATCH_FIRST, "value": {"value": 7}},
        reference=mask,
    ),
    Op("SequenceReverse", based_on=sequence, reference=reverse),
]
