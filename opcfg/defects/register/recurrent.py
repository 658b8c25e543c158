"""Defects of recurrent layers and of the operators on sequences, and that of `out=` an input."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from opcfg.catalog.layers.recurrent import GATES, unpacked
from opcfg.defects.conditions import head_may_be_blocked, is_adding, is_frozen, may_be_blocked
from opcfg.defects.cures import OUT_OF_PLACE, WITHOUT_STATIC_SHAPE, Rewrite, Setting
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    FORWARD,
    SECOND_ORDER,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Garbage,
    GradientOnlyAt,
    GradientWithin,
    Raises,
    Shows,
)
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1_7, V2, Defect
from opcfg.defects.rewrites import COPY_FIRST, PLAIN_COPY, among_plain_copies, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, has_gradient
from opcfg.defects.templates import spoils_head
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import Call, Moment, WriteInto
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array, epsilon
from opcfg.numerics.symptoms import Symptom

NATIVE_RNN = {"MXNET_USE_ONEDNN_RNN": "0", "MXNET_USE_MKLDNN_RNN": "0"}
UNSAFE_AS_OUT = {
    "SequenceReverse": "data",
    "RNN": "data state state_cell",
    "add_n": "args",
    "batch_dot": "lhs rhs",
    "dot": "lhs rhs",
    "_npi_dot": "a b",
    "FullyConnected": "data weight",
    "reverse": "data",
    "_npi_flip": "data",
    "_npi_roll": "data",
    "_npi_rot90": "data",
    "_npi_diff": "a",
    "_npi_atleast_1d": "arys",
    "reshape_like": "rhs",
    "_identity_with_attr_like_rhs": "rhs",
    "UpSampling": "data",
    "_contrib_hawkesll": "valid_length max_time",
    "_contrib_sldwin_atten_context": "score value",
    "_contrib_box_nms": "data",
    "_contrib_DeformablePSROIPooling": "data trans",
}
"""By operator, the inputs that it still needs after it has begun to write. In a list of inputs
they are all but the first."""


def _writes_onto_needed(node: Node, moment: Moment) -> bool:
    inputs = (node.inputs.get(name, ()) for name in UNSAFE_AS_OUT[node.operator].split())
    needed = [s for value in inputs for s in (value[1:] if isinstance(value, tuple) else [value])]
    return isinstance(moment.action, WriteInto) and moment.action.onto in needed


def _kept_weights(scene: Scene, node: Node, moment: Moment) -> dict[str, Array]:
    """Those of the first call since the shapes last changed, when the state was made."""
    data, weights = node.sources[0], node.input("parameters")
    assert not isinstance(weights, tuple)
    shape = scene.values(data).shape
    *_, first = takewhile(lambda call: scene.values(data, call).shape == shape, moment.calls[::-1])
    return {"parameters": scene.values(weights, first)}


def _relu_without_nan(values: Array) -> Array:
    return np.where(values > 0, values, 0)


def _relu_in_float32(values: Array) -> Array:
    return _relu_without_nan(values).astype("float32").astype(float)


def _gradient_from_own_output(
    head_gradients: tuple[Array, ...],
    data: Array,
    parameters: Array,
    state: Array,
    mode: str,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
) -> Array:
    """Backpropagation through time, in which a middle layer takes its output for its input."""
    ways = 1 + bidirectional
    widths = [data.shape[2]] * ways + [state_size * ways] * ways * (num_layers - 1)
    cells = list(unpacked(parameters, widths, state_size, state_size))
    times = [range(len(data)), range(len(data))[::-1]]
    layers, before = [data], np.zeros((len(cells), *data.shape[:2], state_size))
    for layer in range(num_layers):
        out = np.zeros((*data.shape[:2], ways, state_size))
        for way, n in enumerate(range(layer * ways, (layer + 1) * ways)):
            (feed, keep, *biases), hidden = cells[n], state[n]
            for time in times[way]:
                before[n, time] = hidden
                total = layers[-1][time] @ feed.T + hidden @ keep.T + sum(biases)
                hidden = out[time, :, way] = np.tanh(total) if mode == "rnn_tanh" else total.clip(0)
        layers.append(out.reshape(*data.shape[:2], -1))

    above, *of_states = head_gradients
    weights, offsets = list[Array](), list[Array]()
    for layer in reversed(range(num_layers)):
        out, below = layers[layer + 1], np.zeros(layers[layer].shape)
        slopes = 1 - out**2 if mode == "rnn_tanh" else out > 0
        taken = out if 0 < layer < num_layers - 1 else layers[layer]
        for way in reversed(range(ways)):
            n, own = layer * ways + way, slice(way * state_size, (way + 1) * state_size)
            feed, keep, *_ = cells[n]
            carried, deltas = of_states[0][n] if of_states else 0, np.zeros(before[n].shape)
            for time in reversed(times[way]):
                deltas[time] = (above[time, :, own] + carried) * slopes[time, :, own]
                carried = deltas[time] @ keep
            below += deltas @ feed
            weights[:0] = (np.einsum("tbh,tbi->hi", deltas, x).ravel() for x in (taken, before[n]))
            offsets[:0] = [deltas.sum((0, 1))] * 2
        above = below
    return np.concatenate(weights + offsets)


def _below_top_layer(
    got: Array,
    argument: str,
    mode: str,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
) -> Array:
    ways, below = 1 + bidirectional, np.ones(got.shape, bool)
    if argument != "parameters":
        below[-ways:] = False
        return below
    gates = ways * GATES[mode] * state_size
    first_bias = len(got) - 2 * gates * num_layers
    below[first_bias - gates * (ways + 1) * state_size : first_bias] = below[-2 * gates :] = False
    return below


def _without_feedback(scene: Scene, right: Callable[..., Any]) -> Any:
    """The gates get the states of the unperturbed run, so no gradient flows back through them."""
    states: list[Array] = []

    def noted(state: Array) -> Array:
        states.append(state.copy())
        return state

    scene.ask(lambda right: right(fed_back=noted))
    return right(fed_back=lambda state: states.pop(0))


def _relu_gradient_error(got: Array, data: Array, num_layers: int) -> float:
    """A path through T steps and L layers is rounded T + L times forward, and as often backward.

    Each rounding is eps / 2 of a term, and the largest gradient stands for the size of the terms.
    """
    return (
        (len(data) + num_layers) * epsilon("float32") * np.abs(got[np.isfinite(got)]).max(initial=0)
    )


def _marked_weights(
    which: str,
    got: Array,
    data: Array,
    mode: str,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
) -> Array:
    """The "recurrent" weights below the top layer, or the "input" weights of the middle layers."""
    ways, marked = 1 + bidirectional, np.zeros(got.shape, bool)
    widths = [data.shape[2]] * ways + [state_size * ways] * ways * (num_layers - 1)
    cells = list(unpacked(marked, widths, GATES[mode] * state_size, state_size))
    for feed, keep, *_ in cells[ways * (which == "input") : -ways]:
        (feed if which == "input" else keep)[:] = True  # It is a view.
    return marked


def _meets_blocks(scene: Scene, graph: Graph, node: Node) -> bool:
    """Outside training a convolution also lays out its weights so, for whoever shares them."""
    weights = [layer.input("weight") for layer in graph.find("Convolution")]
    takes = any(may_be_blocked(scene, source) or source in weights for source in node.sources)
    return takes or head_may_be_blocked(scene, node)


DEFECTS = [
    Defect(
        "rnn-without-onednn",
        "With oneDNN switched off, a float32 RNN raises, crashes or gives wrong numbers: the "
        "native kernel is handed the state of oneDNN's.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/rnn.cc: CreateRNNState",
        dtypes="float32",
        kernel="native",
        when=lambda moment, use_sequence_length=False: (
            moment.program.environment.native
            and not use_sequence_length
            and not NATIVE_RNN.items() <= set(moment.program.environment.variables)
        ),
        effect=Corrupts(at=FORWARD + BACKWARD),
        cure=Setting(variables=NATIVE_RNN),
        workaround="Set MXNET_USE_ONEDNN_RNN=0 too (MXNET_USE_MKLDNN_RNN on 1.9.1).",
        script="""
            y = call("RNN", [[[1]]], [1, 0, 0, 0], [[[0]]], state_size=1, num_layers=1,
                     mode="rnn_relu")
            close(y, 1)
        """,
    ),
    Defect(
        "lstm-projection-needs-state-outputs",
        "Without `state_outputs`, the native LSTM writes its projection through a null pointer.",
        severity=EDGE,
        operators="RNN",
        source="src/operator/rnn_impl.h: LstmForwardInferenceSingleLayer",
        when=lambda scene, projection_size, state_outputs=False: (
            projection_size and not state_outputs and "native" in scene.kernels
        ),
        effect=Crashes("SIGSEGV"),
        workaround="Pass `state_outputs=True`.",
        script="""
            x = [np.ones(shape) for shape in [(1, 1, 1), 34, (1, 1, 1), (1, 1, 2)]]
            call("RNN", *x, mode="lstm", state_size=2, num_layers=1, projection_size=1)
        """,
    ),
    Defect(
        "lstm-projection-single-step",
        "A small LSTM with a projection crashes inside oneDNN on a sequence of one step.",
        severity=EDGE,
        operators="RNN",
        source="src/operator/nn/dnnl/dnnl_rnn.cc: DNNLRnnOp::Forward",
        dtypes="float32",
        when=lambda moment, data, projection_size: (
            projection_size and len(data) == 1 and not moment.program.environment.native
        ),
        effect=Crashes("SIGSEGV"),
        builds=(V2,),
        cpu="without AVX-512",
        cure=Setting(variables=NATIVE_RNN),
        workaround="Set MXNET_USE_ONEDNN_RNN=0.",
        script="""
            x = [np.ones(shape, "f") for shape in [(1, 1, 4), 195, (1, 1, 3), (1, 1, 5)]]
            sizes = dict(state_size=5, num_layers=1, projection_size=3)
            call("RNN", *x, mode="lstm", state_outputs=True, **sizes)
        """,
    ),
    Defect(
        "rnn-keeps-weights",
        "A block with `static_shape` keeps its first weights when it is given another array of "
        "them.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/nn/dnnl/dnnl_rnn.cc: DNNLRnnOp::Forward",
        kernel="onednn",
        when=lambda moment: (
            moment.block.static_shape
            and len(moment.calls) > 1
            and not (moment.call.training or moment.call.wanted)
        ),
        effect=Computes(given=_kept_weights, at=(Call,)),
        cure=WITHOUT_STATIC_SHAPE,
        workaround="Hybridize without `static_shape`, or change the weights in place.",
        script="""
            rnn = mx.sym.RNN(*map(mx.sym.var, "xwh"), state_size=1, num_layers=1, mode="rnn_relu")
            block = mx.nd.CachedOp(rnn, [("static_alloc", True), ("static_shape", True)])
            for weight in (1, 2):
                close(block(array([[[1]]]), array([weight, 0, 0, 0]), array([[[0]]])), [[[weight]]])
        """,
    ),
    Defect(
        "rnn-after-convolution",
        "An RNN raises if its data or a state is the result of a 1-D convolution, which is in "
        "oneDNN's layout. A later operator may then crash.",
        severity=SERIOUS,
        operators="RNN _contrib_quantized_rnn",
        source="src/operator/nn/dnnl/dnnl_rnn.cc: DNNLRnnOp::Forward",
        kernel="onednn",
        when=_meets_blocks,
        # It has queued work by then, which the next kernel runs on freed memory.
        effect=(
            Raises("We can't generate TBlob", at=(*FORWARD, *BACKWARD)),
            Corrupts(at=(*FORWARD, *BACKWARD)),
        ),
        cpu="with AVX2 at least",
        cure=Rewrite(among_plain_copies),
        workaround=f"Pass {PLAIN_COPY}.",
        script="""
            x, weights, state = blocked(ramp(2, 32, 3)), ramp(6), ramp(1, 32, 1)
            call("RNN", x, weights, state, mode="rnn_tanh", state_size=1, num_layers=1).asnumpy()
        """,
    ),
    Defect(
        "rnn-relu-drops-nan",
        "The mode `rnn_relu` turns NaN into 0.",
        severity=EDGE,
        operators="RNN",
        source="src/operator/rnn_impl.h: relu",
        when=lambda mode, data, parameters, state: (
            mode == "rnn_relu" and not all(np.isfinite(x).all() for x in (data, parameters, state))
        ),
        effect=Computes(given={"relu": _relu_without_nan}),
        script=gives(
            "RNN",
            '[[[np.nan]]], ramp(4), [[[0]]], state_size=1, num_layers=1, mode="rnn_relu"',
            "[[[np.nan]]]",
        ),
    ),
    Defect(
        "rnn-relu-in-float32",
        "In the mode `rnn_relu`, float64 has only float32's precision and range.",
        severity=PRECISION,
        operators="RNN",
        source="src/operator/rnn_impl.h: relu",
        dtypes="float64",
        when=lambda mode: mode == "rnn_relu",
        effect=(
            Computes(given={"relu": _relu_in_float32}, at=FORWARD),
            GradientWithin(_relu_gradient_error),
        ),
        script=gives(
            "RNN",
            "np.array([[[0.1]]]), np.array([1.0, 0, 0, 0]), np.zeros((1, 1, 1)), "
            'state_size=1, num_layers=1, mode="rnn_relu"',
            "[[[0.1]]], rtol=1e-12",
        ),
    ),
    Defect(
        "rnn-deep-gradient",
        "With three or more `rnn_tanh` or `rnn_relu` layers, the native kernel gets the gradient "
        "of the middle layers' input weights wrong: it takes a layer's output for its input.",
        severity=EDGE,
        operators="RNN",
        source="src/operator/rnn_impl.h: VanillaRNNBackward",
        when=lambda scene, mode, num_layers: (
            mode.startswith("rnn_") and num_layers > 2 and "native" in scene.kernels
        ),
        effect=(
            ComputesGradient(
                _gradient_from_own_output,
                of="parameters",
                when=lambda training, p=0: not (training and p),
            ),
            GradientOnlyAt(
                partial(_marked_weights, "input"),
                of="parameters",
                when=lambda training, p: training and p,
            ),
        ),
        workaround="Use float32 with oneDNN on, or stack operators of at most two layers.",
        script="""
            x, w, state = (np.sin(ramp(*s, dtype="d") * 50) for s in [(2, 1, 1), (12,), (3, 1, 1)])
            layer = dict(state_size=1, num_layers=3, mode="rnn_tanh")
            total = lambda w: call("RNN", x, w, state, **layer).asnumpy().sum()
            slopes = [(total(w + step) - total(w - step)) / 2e-6 for step in 1e-6 * np.eye(12)]
            close(gradients("RNN", x, w, state, **layer)[1], slopes, atol=1e-4)
        """,
    ),
    Defect(
        "rnn-frozen-weights",
        "With frozen weights, the native kernel passes no gradient back through the recurrent "
        "weights, so those of the data and the first state are wrong. LSTM is right.",
        severity=EDGE,
        operators="RNN",
        source="src/operator/rnn_impl.h: VanillaRNNBackwardSingleLayer, GruBackwardSingleLayer",
        when=lambda scene, mode: mode != "lstm" and "native" in scene.kernels,
        effect=Computes(
            _without_feedback, at=BACKWARD, when=lambda scene: is_frozen(scene, "parameters")
        ),
        workaround="Ask for the gradient of the weights too, or use float32 with oneDNN on.",
        script=has_gradient(
            "RNN",
            "np.ones((2, 1, 1)), np.array([1.0, 1, 0, 0]), np.zeros((1, 1, 1)), only=0, "
            'state_size=1, num_layers=1, mode="rnn_relu"',
            "[[[2]], [[1]]]",
        ),
    ),
    Defect(
        "rnn-frozen-data",
        "If the data needs no gradient, the native kernel passes none from layer to layer either. "
        "All layers but the top one get theirs from uninitialised memory.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/rnn_impl.h: VanillaRNNBackward, GruBackward, LstmBackward",
        when=lambda scene, num_layers: num_layers > 1 and "native" in scene.kernels,
        effect=GradientOnlyAt(
            _below_top_layer,
            of="parameters state state_cell",
            when=lambda scene: is_frozen(scene, "data"),
        ),
        workaround="Call `attach_grad` on the data too, or use float32 with oneDNN on.",
        script="""
            x = ramp(3, 2, 5) - 1.5, np.sin(ramp(84) * 500) / 2, ramp(2, 2, 4) - 1.5
            x, layer = [*map(np.float64, x)], dict(state_size=4, num_layers=2, mode="rnn_tanh")
            close(gradients("RNN", *x, only=1, **layer)[0], gradients("RNN", *x, **layer)[1])
        """,
    ),
    Defect(
        "sequence-last-without-lengths",
        "Without `use_sequence_length`, backward takes its indices from uninitialised memory, so "
        "the gradient lands anywhere, or the process crashes.",
        severity=SERIOUS,
        operators="SequenceLast",
        source="src/operator/sequence_last-inl.h: SequenceLastOp::Backward",
        when=lambda use_sequence_length=False: not use_sequence_length,
        # MXNet refuses the second order of the cure, so no second run can vouch for that crash.
        effect=(Corrupts(at=BACKWARD), Crashes("SIGSEGV SIGABRT", at=SECOND_ORDER)),
        cure=Rewrite(
            lambda data, axis=0: op(
                "squeeze", op("slice_axis", data, axis=axis, begin=-1, end=None), axis=axis
            )
        ),
        workaround="Slice the last step off instead, or pass the lengths.",
        script=has_gradient("SequenceLast", "ramp(3, 2)", "[[0, 0], [0, 0], [1, 1]]"),
    ),
    Defect(
        "out-overlaps-input",
        "With `out=` one of the inputs, that input is overwritten before it has been read. MXNet "
        "never asks whether the operator can work in place.",
        severity=EDGE,
        operators=" ".join(UNSAFE_AS_OUT),
        source="src/imperative/imperative_utils.h: SetWriteInplaceReq",
        when=_writes_onto_needed,
        effect=Garbage(at=(WriteInto,)),
        cure=OUT_OF_PLACE,
        workaround="Write to another array. `add_n` is safe with `out=` its first input.",
        script="""
            x = [array([n]) for n in range(7)]
            close(call("add_n", *x, num_args=7, out=x[1]), [21])
        """,
    ),
    Defect(
        "rnn-dropout-in-predict-mode",
        "Dropout between layers also acts in predict mode if the call is recorded, as every call "
        "of MXNet 2's executor is.",
        severity=EDGE,
        operators="RNN",
        kernel="native",
        when=lambda moment, training, release, p, num_layers: (
            p > 0
            and num_layers > 1
            and not training
            and (moment.call.wanted or (release == 2 and moment.interface == "executor"))
        ),
        effect=Garbage(at=ANYWHERE),
        source="src/operator/rnn-inl.h: RNNOp::Forward",
        cure=Rewrite(lambda node: same(node, p=0)),
        workaround="Set the dropout to 0 for such calls.",
        script="""
            inputs = [array(ramp(*n, dtype="d")) for n in ((1, 9, 1), (32,), *[(2, 9, 1)] * 2)]
            layers = {"mode": "lstm", "num_layers": 2, "state_size": 1, "p": 0.5}
            with mx.autograd.record(train_mode=False):
                recorded = call("RNN", *inputs, **layers)
            close(recorded, call("RNN", *inputs, **layers))
        """,
    ),
    spoils_head(
        "rnn-overwrites-head-gradient",
        "With several layers, the native GRU and plain RNN pass each layer's gradient down in the "
        "memory of the head gradient, though others may need it.",
        'np.ones((1, 1, 1)), np.full(8, 0.5), np.ones((2, 1, 1)), mode="rnn_relu", state_size=1, '
        "num_layers=2, head=head",
        operators="RNN",
        when=lambda scene, mode, num_layers: (
            mode != "lstm" and num_layers > 1 and "native" in scene.kernels
        ),
        source="src/operator/rnn_impl.h: GruBackward, VanillaRNNBackward",
    ),
    Defect(
        "rnn-ignores-dropout",
        "In float32, `p` is ignored, so `LSTM(dropout=0.9)` trains with no dropout at all.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/nn/dnnl/dnnl_rnn.cc: DNNLRnnOp::Forward",
        kernel="onednn",
        when=lambda training, p, num_layers: training and p > 0 and num_layers > 1,
        effect=Computes(given={"p": 0}),
        cure=Setting(variables=NATIVE_RNN),
        workaround="Put Dropout between operators of one layer each.",
        script="""
            x = ramp(3, 9, 1), ramp(8) / 4, ramp(2, 9, 1)
            layers = dict(mode="rnn_relu", state_size=1, num_layers=2)
            with mx.autograd.record():
                plain, dropped = (call("RNN", *x, p=p, **layers).asnumpy() for p in (0, 0.5))
            assert not np.allclose(plain, dropped), "p=0.5 changes nothing"
        """,
    ),
    Defect(
        "rnn-dropout-ignores-seed",
        "The native kernel draws its dropout from C's `rand`, so `mx.random.seed` does not repeat "
        "a training run.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/rnn_impl.h: LstmForwardTraining",
        when=lambda p, num_layers: p > 0 and num_layers > 1,
        effect=Shows(Symptom.UNSEEDED),
        builds=(V1_7,),
        workaround="Put Dropout between operators of one layer each.",
        script="""
            x = [ramp(*shape, dtype="d") for shape in [(3, 9, 1), (8,), (2, 9, 1)]]
            def seeded():
                mx.random.seed(0)
                with mx.autograd.record():
                    return call("RNN", *x, mode="rnn_relu", state_size=1, num_layers=2, p=0.5)
            close(seeded(), seeded())
        """,
    ),
    Defect(
        "rnn-dropout-gradient",
        "With dropout, the native kernel gets the gradient of the lower layers' recurrent weights "
        "wrong, and for a GRU every gradient below the top layer. It drops a layer's outputs in "
        "place, and backward takes those for the layer's own states.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/rnn_impl.h: LstmForwardTraining, GruForwardTraining, "
        "VanillaRNNForwardTraining",
        when=lambda scene, training, p, num_layers: (
            training and p > 0 and num_layers > 1 and "native" in scene.kernels
        ),
        effect=(
            GradientOnlyAt(partial(_marked_weights, "recurrent"), of="parameters"),
            GradientOnlyAt(
                _below_top_layer, of="parameters state", when=lambda mode: mode == "gru"
            ),
            GradientOnlyAt(lambda: True, of="data", when=lambda mode: mode == "gru"),
        ),
        workaround="Put Dropout between operators of one layer each.",
        script="""
            x, state, weights = np.ones((2, 9, 1)), np.zeros((2, 9, 1)), np.eye(8)[[0, 2]].sum(0)
            layers = dict(mode="rnn_relu", state_size=1, num_layers=2, p=0.5)
            mx.random.seed(0)
            by_x, by_weights, _ = gradients("RNN", x, weights, state, **layers)
            # Each state of the first layer is 1, so its weight gets what the second step gets.
            close(by_weights[1], by_x[1].sum())
        """,
    ),
    Defect(
        "lstm-ignores-state-clipping",
        "In float32, `state_clip_min` and `state_clip_max` are ignored. The native kernel refuses "
        "them.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/nn/dnnl/dnnl_rnn-inl.h: SupportDNNLRnn",
        kernel="onednn",
        when=lambda lstm_state_clip_min: lstm_state_clip_min is not None,
        effect=Computes(given={"lstm_state_clip_min": None}),
        workaround="Unroll an `LSTMCell`, and clip its state after each step.",
        script="""
            state = np.ones((1, 1, 1), "f")
            limits = dict(lstm_state_clip_min=0, lstm_state_clip_max=0.5)
            *_, cell = call("RNN", state, np.ones(16, "f"), state, state, mode="lstm", state_size=1,
                            num_layers=1, state_outputs=True, **limits)
            close(cell, [[[0.5]]])
        """,
    ),
    Defect(
        "rnn-doubles-added-gradient",
        "Under `grad_req='add'`, the native kernel doubles the weights' gradient buffer at each "
        "time step, so even a buffer of zeros ends up wrong by a factor of up to 2^steps.",
        severity=SERIOUS,
        operators="RNN",
        source="src/operator/rnn_impl.h: LstmBackwardSingleLayer, GruBackwardSingleLayer and "
        "VanillaRNNBackwardSingleLayer",
        when=lambda scene, moment: "native" in scene.kernels and is_adding(moment),
        effect=Garbage(at=BACKWARD),
        cure=through_copies("parameters"),
        workaround=COPY_FIRST,
        script="""
            weights = mx.nd.zeros(4, dtype="float64")
            x, state = (mx.nd.ones((steps, 1, 1), dtype="float64") for steps in (3, 1))
            weights.attach_grad("add")
            with mx.autograd.record():
                y = mx.nd.RNN(x, weights, state, mode="rnn_tanh", state_size=1, num_layers=1)
            y.backward()
            close(weights.grad[0], [3])
        """,
    ),
]
