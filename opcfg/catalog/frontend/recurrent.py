"""Gluon's recurrent layers, its cells, and the cells that wrap others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.layers.recurrent import GATES, recur
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import filled
from opcfg.spec import EXACT, Op, constant, derived, each, normal

_SIZE, _STEPS, _BATCH = 4, 3, 2
"""Inputs are as wide as states, so that cells can be stacked and their inputs added."""
MODES = {"RNN": "rnn_tanh", "LSTM": "lstm", "GRU": "gru"}
KINDS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


def _count(mode: str, num_layers: int = 1, ways: int = 1) -> int:
    widths = 2 * _SIZE + 2 + (num_layers - 1) * ((ways + 1) * _SIZE + 2)
    return GATES[mode] * _SIZE * ways * widths


def _data(default: str) -> Any:
    shapes = {"TNC": (_STEPS, _BATCH, _SIZE), "NTC": (_BATCH, _STEPS, _SIZE)}
    return derived(lambda layout=default: normal(*shapes[layout]))


def _entry(name: str, signature: str, body: str, reference: Any, **stated: Any) -> Op:
    target = f"gluon.rnn.{name.partition('.')[0]}"
    return entry(
        f"gluon.rnn.{name}",
        signature,
        body,
        front={"arrays": "gluon", "target": target, "records": stated.pop("records", False)},
        operator=stated.pop("operator", None) or target,
        reference=reference,
        dtypes=["float32"],
        hybridized=True,
        **stated,
    )


# MXNet 2 keeps a layer's parameters in one vector, and MXNet 1 joins them in this order.
_LAYER = f"""
net = mx.gluon.rnn.{{}}({_SIZE}, **keywords)
net.initialize(mx.init.Constant(2))
net(data)
places = [way + str(n) for n in range(net._num_layers) for way in "lr"[: net._dir]]
groups = {(KINDS[:2], KINDS[2:])}
names = [place + "_" + kind for kinds in groups for place in places for kind in kinds]
held = [getattr(net, name) for name in (names if mx.__version__ < "2" else ["rnn_param"])]
"""
_CALLED = """\
for parameter in held:
    size = parameter.data().size
    parameter.set_data(parameters[:size].reshape(parameter.shape))
    parameters = parameters[size:] if parameter is not held[-1] else None
net.hybridize(bool(hybridized))
net(data) if states is None else net(data, list(states))
"""


def _layer(name: str) -> Op:
    def reference(
        data: Array,
        parameters: Array,
        states: tuple[Array, ...] = (),
        layout: str = "TNC",
        num_layers: int = 1,
        bidirectional: bool = False,
        activation: str = "relu",
    ) -> tuple[Array, ...]:
        mode = f"rnn_{activation}" if name == "RNN" else MODES[name]
        zeros = np.zeros((num_layers * (1 + bidirectional), _BATCH, _SIZE), like=data)
        state, *cell = (x.copy() for x in states or (zeros, zeros))
        axis = layout.index("T")
        memory, data = cell[0] if cell else None, data.swapaxes(0, axis)
        out, *last = recur(
            data, parameters, state, mode, _SIZE, num_layers, memory, bidirectional, bool(states)
        )
        return out.swapaxes(0, axis), *last

    def states(num_layers: int = 1, bidirectional: bool = False) -> Any:
        state = normal(num_layers * (1 + bidirectional), _BATCH, _SIZE)
        return (state,) * (1 + (name == "LSTM"))

    def parameters(num_layers: int = 1, bidirectional: bool = False) -> Any:
        return normal(_count(MODES[name], num_layers, 1 + bidirectional), scale=0.4)

    own = "activation" * (name == "RNN")
    return _entry(
        name,
        f"data parameters; states? hybridized? layout num_layers bidirectional input_size {own}",
        _LAYER.format(name) + _CALLED,
        reference,
        returns=lambda: "float32",
        data=_data("TNC"),
        parameters=derived(parameters),
        states=derived(states),
        layout="NTC",
        num_layers=2,
        bidirectional=True,
        input_size=_SIZE,
        activation="tanh",
    )


def _initialized(name: str) -> Op:
    def reference(**given: Any) -> tuple[Array, ...]:
        """The network's own initializer, which gives 2, is for weights alone."""
        rows = GATES[MODES[name]] * _SIZE
        usual = {"weight": np.full(rows * _SIZE, 2.0), "bias": np.zeros(rows)}
        parts = [(usual[kind[4:]], f"{kind}_initializer" in given) for kind in KINDS]
        return (np.concatenate([np.ones_like(x) if is_given else x for x, is_given in parts]),)

    keywords = [f"{kind}_initializer" for kind in KINDS]
    return _entry(
        f"{name}.initialized",
        f"data; {' '.join(keywords)}",
        _LAYER.format(name) + "np.concatenate([p.data().asnumpy().ravel() for p in held])",
        reference,
        accuracy=EXACT,
        pairs=False,
        data=_data("TNC"),
        table=dict.fromkeys(keywords, "ones"),
    )


_RELOADED = f"""
import tempfile
first, second = (mx.gluon.rnn.{{}}({_SIZE}, input_size={_SIZE}, **keywords) for _ in range(2))
first.initialize(mx.init.Normal(1))
if not unused:
    first(data)
with tempfile.NamedTemporaryFile() as file:
    first.save_parameters(file.name)
    second.load_parameters(file.name)
second(data) - first(data)
"""


def _reloaded(name: str) -> Op:
    """A layer that loads another's parameters differs from it by nothing."""
    return _entry(
        f"{name}.reloaded",
        "data; num_layers unused?",
        _RELOADED.format(name),
        lambda data: 0 * data,
        accuracy=EXACT,
        data=_data("TNC"),
        num_layers=11,
        unused=True,
        pairs=False,
    )


_UNROLLED = f"""
rnn = mx.gluon.rnn
def cell(name, sign=1):
    made = getattr(rnn, name + "Cell")({_SIZE}, input_size={_SIZE})
    made.initialize()
    for kind, w in zip({KINDS}, weights):
        getattr(made, kind)._data = [sign * w]  # `set_data` would cut its gradient off.
    return made
def stacked(stack, *cells):
    for one in cells:
        stack.add(one)
    return stack
net = {{}}
net.hybridize(bool(hybridized))
{{}}
y, states
"""
_STEP_BY_STEP = f"""\
y, states = net.unroll({_STEPS}, data, **keywords)
if isinstance(y, list):
    axis = keywords.get("layout", "NTC").index("T")
    y = mx.nd.stack(*y, axis=axis) if mx.__version__ < "2" else mx.np.stack(y, axis)"""
_IN_A_LOOP = f"""\
module = mx.gluon.contrib.rnn.rnn_cell if mx.__version__ < "2" else rnn.rnn_cell
first = net.begin_state(batch_size={_BATCH})
y, states = module.dynamic_unroll(net, data, first, **{{"layout": "NTC", **keywords}})"""
Sequence = tuple[Array, list[Array]]
"""The outputs for one sample, as (steps, 1, width), and the last states."""


def _cell(name: str, data: Array, weights: tuple[Array, ...], sign: int = 1) -> Sequence:
    flat = sign * np.concatenate([w.ravel() for w in weights])
    state, cell = (np.zeros((1, 1, _SIZE), like=data) for _ in range(2))
    out, *states = recur(data, flat, state, MODES[name], _SIZE, 1, cell, state_outputs=True)
    # Nothing is undefined without dropout, and a masked array takes no matrix product.
    return filled(out) if np.ma.isMaskedArray(out) else out, [state[0] for state in states]


def _stack(name: str, data: Array, weights: tuple[Array, ...]) -> Sequence:
    lower, states = _cell(name, data, weights)
    out, more = _cell(name, lower, weights, -1)
    return out, states + more


def _both_ways(name: str, data: Array, weights: tuple[Array, ...]) -> Sequence:
    (left, states), (right, more) = _cell(name, data, weights), _cell(name, data[::-1], weights, -1)
    return np.concatenate([left, right[::-1]], 2), states + more


def _residual(name: str, data: Array, weights: tuple[Array, ...]) -> Sequence:
    out, states = _cell(name, data, weights)
    return out + data, states


def _unrolled(
    name: str, base: str, made: str, run: Callable[..., Sequence] = _cell, in_a_loop: bool = False
) -> Op:
    def reference(
        data: Array, weights: tuple[Array, ...], layout: str = "NTC", valid_length: Any = None
    ) -> tuple[Array, ...]:
        """Each sample runs alone, as far as it is valid. Its later outputs are 0."""
        axis = layout.index("T")
        lengths = [_STEPS] * _BATCH if valid_length is None else valid_length.astype(int)
        data = data.swapaxes(0, axis)
        runs = [run(base, data[:end, n : n + 1], weights) for n, end in enumerate(lengths)]
        padded = [np.pad(out, [(0, _STEPS - len(out)), (0, 0), (0, 0)]) for out, _ in runs]
        states = zip(*(states for _, states in runs), strict=True)
        return np.concatenate(padded, 1).swapaxes(0, axis), *map(np.concatenate, states)

    rows = GATES[MODES[base]] * _SIZE
    return _entry(
        name,
        f"data weights; hybridized? layout {'merge_outputs' * (not in_a_loop)} valid_length",
        _UNROLLED.format(
            made.format(f"cell({base!r})", f"cell({base!r}, -1)"),
            _IN_A_LOOP if in_a_loop else _STEP_BY_STEP,
        ),
        reference,
        operator="gluon.rnn.dynamic_unroll" * in_a_loop,
        records="0.5" not in made,  # In training, dropout and zoneout are random.
        returns=lambda: "float32",
        data=_data("NTC"),
        weights=(*[normal(rows, _SIZE, scale=0.4)] * 2, *[normal(rows)] * 2),
        layout="TNC",
        merge_outputs=each(True, False),
        valid_length=constant([2, 3], role="index"),
    )


# Outside training, dropout and zoneout change nothing.
ENTRIES = [
    *map(_layer, MODES),
    *map(_initialized, MODES),
    *map(_reloaded, MODES),
    *(_unrolled(f"{name}Cell", name, "{}") for name in MODES),
    *(
        _unrolled(f"{name}Cell.dynamic_unroll", name, "{}", in_a_loop=True)
        for name in ("LSTM", "GRU")
    ),
    _unrolled("SequentialRNNCell", "LSTM", "stacked(rnn.SequentialRNNCell(), {}, {})", _stack),
    _unrolled(
        "HybridSequentialRNNCell", "GRU", "stacked(rnn.HybridSequentialRNNCell(), {}, {})", _stack
    ),
    _unrolled("BidirectionalCell", "LSTM", "rnn.BidirectionalCell({}, {})", _both_ways),
    _unrolled("ResidualCell", "GRU", "rnn.ResidualCell({})", _residual),
    _unrolled("ZoneoutCell", "LSTM", "rnn.ZoneoutCell({}, 0.5, 0.5)"),
    _unrolled(
        "ZoneoutCell.stacked",
        "GRU",
        "rnn.ZoneoutCell(stacked(rnn.SequentialRNNCell(), {}, {}), 0.5, 0.5)",
        _stack,
    ),
    _unrolled("VariationalDropoutCell", "GRU", "rnn.VariationalDropoutCell({}, 0.5, 0, 0.5)"),
    _unrolled("DropoutCell", "RNN", "stacked(rnn.SequentialRNNCell(), rnn.DropoutCell(0.5), {})"),
]
