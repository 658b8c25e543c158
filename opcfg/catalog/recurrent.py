"""Recurrent layers, and the operators on sequences of (time, batch, ...)."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.shapes import movement
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import DROP, Axis, Op, constant, derived, dtypes, each, normal, rows
from opcfg.spec.op import NoGradient

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def _relu(values: Array) -> Array:
    return np.maximum(values, 0)


def _step(
    mode: str, fed: Array, kept: Array, hidden: Array, cell: Array, relu: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The new hidden and cell states, from the input's and the old state's share of the gates."""
    sigmoid = scipy.special.expit
    if mode == "lstm":
        enter, forget, new, leave = np.split(fed + kept, 4, -1)
        cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(new)
        return sigmoid(leave) * np.tanh(cell), cell
    if mode == "gru":
        size = hidden.shape[-1]
        reset, update = np.split(sigmoid((fed + kept)[:, : 2 * size]), 2, -1)
        new = np.tanh(fed[:, 2 * size :] + reset * kept[:, 2 * size :])
        return (1 - update) * new + update * hidden, cell
    return np.tanh(fed + kept) if mode == "rnn_tanh" else relu(fed + kept), cell


def unpacked(
    parameters: Array, widths: list[int], gates: int, size: int
) -> Iterator[tuple[Array, ...]]:
    """Each cell's two weights and two biases. All weights come before all biases."""
    biases = parameters[-2 * gates * len(widths) :].reshape(len(widths), 2, gates)
    for width, bias in zip(widths, biases, strict=True):
        feed, keep, parameters = np.split(parameters, [gates * width, gates * (width + size)])
        yield feed.reshape(gates, width), keep.reshape(gates, size), *bias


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
    training: bool = False,
    relu: Callable[[Array], Array] = _relu,
    fed_back: Callable[[Array], Array] = np.positive,
) -> tuple[Array, ...]:
    """`relu` and `fed_back`, which sees each state on its way to the gates, are for defects."""
    ways = 1 + bidirectional
    widths = [data.shape[2]] * ways + [state_size * ways] * ways * (num_layers - 1)
    cells = enumerate(unpacked(parameters, widths, GATES[mode] * state_size, state_size))
    memory = np.zeros_like(state) if state_cell is None else state_cell
    for _ in range(num_layers):
        out = np.zeros((*data.shape[:2], ways, state_size), like=data)
        for way in range(ways):
            n, (feed, keep, feed_bias, keep_bias) = next(cells)
            fed = data @ feed.T + feed_bias
            for time in range(len(data))[:: -1 if way else 1]:
                kept = fed_back(state[n]) @ keep.T + keep_bias
                state[n], memory[n] = _step(mode, fed[time], kept, state[n], memory[n], relu)
                out[time, :, way] = state[n]
        data = out.reshape(*data.shape[:2], ways * state_size)
    outputs = (data, state, memory)[: 1 + state_outputs * (1 + (mode == "lstm"))]
    # Dropout acts between the layers, and only in training.
    is_random = training and p > 0 and num_layers > 1
    return tuple(undefined_where(is_random, output) for output in outputs)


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
    Op("SequenceLast", based_on=sequence, variations=BATCH_FIRST, reference=last),
    Op(
        "SequenceMask",
        based_on=sequence,
        variations={**BATCH_FIRST, "value": {"value": 7}},
        reference=mask,
    ),
    Op("SequenceReverse", based_on=sequence, reference=reverse),
]
