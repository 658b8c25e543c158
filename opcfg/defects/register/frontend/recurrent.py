"""Defects of Gluon's recurrent layers and cells."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.defects.effects import Computes, Raises
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.register.frontend.shared import in_gluon_mode, under
from opcfg.graph.graph import Node
from opcfg.numerics.reference import Between
from opcfg.spec.args import DROP

_CELLS = "python/mxnet/gluon/rnn/rnn_cell.py"
_LAYERS = "python/mxnet/gluon/rnn/rnn_layer.py"
_RELOADED = under("gluon.rnn", "RNN LSTM GRU")
_UNINITIALIZED = Raises("DeferredInitializationError")
_SECOND_CLAIM_FAILS = Computes(lambda: np.array([True, False]))


def _initializer_lost(right: Callable[..., Any], node: Node) -> Between:
    """A weight that has an initializer gets the usual uniform draws, and a bias zeros."""
    dropped = {key: DROP for key in node.attrs if key.endswith("bias_initializer")}
    (values,) = right(**dropped)
    return Between(np.where(values == 1, -0.07, values), np.where(values == 1, 0.07, values))


def _saves(layer: str) -> str:
    return in_gluon_mode(f"""
        import tempfile
        net = mx.gluon.rnn.{layer}
        net.initialize()
        {"net(A([[[1]]]))" * ("num_layers" in layer)}
        with tempfile.NamedTemporaryFile() as file:
            net.save_parameters(file.name)
    """)


def _in_training(cell: str, claim: str) -> str:
    """The plain cell's outputs are all 1."""
    return in_gluon_mode(f"""
        plain = mx.gluon.rnn.RNNCell(64, "relu", input_size=1, i2h_bias_initializer="ones")
        plain.initialize(mx.init.Zero())
        cell = {cell}
        cell.hybridize()
        with mx.autograd.train_mode():
            first, second = (y.asnumpy() for y in cell.unroll(2, A([[[0], [0]]] * 4))[0])
        assert ({claim}).all()
    """)


DEFECTS = [
    Defect(
        "recurrent-initializers-lost",
        "`RNN`, `LSTM` and `GRU` ignore `i2h_weight_initializer` and its like. A weight that is "
        "given one is drawn from -0.07 to 0.07, and a bias is 0.",
        severity=SERIOUS,
        source="python/mxnet/initializer.py: RNNFused.set_initializer",
        operators=under("gluon.rnn", "RNN LSTM GRU"),
        builds=(V2,),
        when=lambda node: any(key.endswith("_initializer") for key in node.attrs),
        effect=Computes(_initializer_lost),
        workaround="Pass the initializer to `initialize`, or set `rnn_param` yourself.",
        script=in_gluon_mode("""
            net = mx.gluon.rnn.RNN(1, i2h_weight_initializer="ones")
            net.initialize()
            close(net(A([[[5]]])), [[[5]]])
        """),
    ),
    Defect(
        "bidirectional-lengths-mix-samples",
        "With `valid_length` and the defaults of `layout` and `merge_outputs`, "
        "`BidirectionalCell.unroll` swaps batch and time in the backward outputs. It raises, or "
        "mixes the samples if there are as many as steps.",
        severity=SERIOUS,
        source="python/mxnet/gluon/rnn/rnn_cell.py: BidirectionalCell.unroll",
        operators="gluon.rnn.BidirectionalCell",
        when=lambda valid_length, layout="NTC", merge_outputs=None: (
            layout == "NTC" and merge_outputs is None
        ),
        effect=Raises("Incompatible input shape"),
        workaround="Give `merge_outputs=True`.",
        script=in_gluon_mode("""
            cells = [mx.gluon.rnn.RNNCell(1, input_size=1) for _ in range(2)]
            net = mx.gluon.rnn.BidirectionalCell(*cells)
            net.initialize(mx.init.One())
            x, lengths = A([[[0], [0]], [[1], [1]]]), A([2, 2])
            close(net.unroll(2, x, valid_length=lengths)[0][0], np.zeros((2, 2)))
        """),
    ),
    Defect(
        "cells-need-input-size",
        "A recurrent cell without `input_size` raises when it is called or unrolled. It is "
        "documented to infer the size, and MXNet 1's does.",
        severity=SERIOUS,
        source=f"{_CELLS}: RecurrentCell.__call__",
        operators=under("gluon.rnn", "RNNCell.step LSTMCell.step GRUCell.step LSTMPCell.step"),
        builds=(V2,),
        when=lambda input_size: not input_size,
        effect=_UNINITIALIZED,
        workaround="Give `input_size`.",
        script=in_gluon_mode(
            "cell = mx.gluon.rnn.LSTMCell(2)\ncell.initialize()\ncell.unroll(1, A([[[1]]]))"
        ),
    ),
    Defect(
        "recurrent-layers-ignore-input-size",
        "`RNN`, `LSTM` and `GRU` have no parameters until their first call, even with "
        "`input_size`. Reading or saving them before that raises.",
        severity=EDGE,
        source=f"{_LAYERS}: _RNNLayer.__init__",
        operators=_RELOADED,
        builds=(V2,),
        when=lambda unused: unused,
        effect=_UNINITIALIZED,
        workaround="Call the layer once.",
        script=_saves("GRU(1, input_size=1)"),
    ),
    Defect(
        "deep-recurrent-layer-unsaved",
        "`save_parameters` raises for an `RNN`, `LSTM` or `GRU` of more than 10 layers: it expects "
        "one digit in a parameter's name.",
        severity=EDGE,
        source=f"{_LAYERS}: _RNNLayer._collect_params_with_prefix",
        operators=_RELOADED,
        builds=(V1,),
        when=lambda num_layers: num_layers > 10,
        effect=Raises("has no attribute 'group'"),
        workaround="Use `collect_params().save`.",
        script=_saves("GRU(1, num_layers=11)"),
    ),
    Defect(
        "zoneout-refuses-stack",
        "`ZoneoutCell` raises for any `SequentialRNNCell`, since it asks for an attribute that the "
        "stack lacks. It means to refuse only a bidirectional one.",
        severity=EDGE,
        source=f"{_CELLS}: ZoneoutCell.__init__",
        operators="gluon.rnn.ZoneoutCell",
        when=lambda node: "ZoneoutCell(stacked" in node.facts.front.source,
        effect=Raises("no attribute '_bidirectional'"),
        workaround="Wrap each cell of the stack, or use `HybridSequentialRNNCell`.",
        script="mx.gluon.rnn.ZoneoutCell(mx.gluon.rnn.SequentialRNNCell(), 0.5)",
    ),
    Defect(
        "hybridized-zoneout-drops",
        "A hybridized `ZoneoutCell` sets the outputs that it holds back to 0, and not to those of "
        "the step before. Its graph keeps the zeros of the first step.",
        severity=SERIOUS,
        source=f"{_CELLS}: ZoneoutCell.hybrid_forward",
        operators="gluon.rnn.ZoneoutCell.training",
        builds=(V1,),
        when=lambda hybridized: hybridized,
        effect=_SECOND_CLAIM_FAILS,
        workaround="Hybridize the block that unrolls the cell, and not the cell alone.",
        script=_in_training("mx.gluon.rnn.ZoneoutCell(plain, 0.5)", "second >= first"),
    ),
    Defect(
        "hybridized-variational-dropout-redraws",
        "With `drop_states`, a hybridized `VariationalDropoutCell` draws new masks at each step, "
        "which makes it plain dropout.",
        severity=SERIOUS,
        source="python/mxnet/gluon/contrib/rnn/rnn_cell.py: VariationalDropoutCell.hybrid_forward",
        operators="gluon.rnn.VariationalDropoutCell.training",
        builds=(V1,),
        when=lambda hybridized, drop_states: hybridized and drop_states,
        effect=_SECOND_CLAIM_FAILS,
        workaround="Hybridize the block that unrolls the cell, and not the cell alone.",
        script=_in_training(
            "(mx.gluon if is_numpy else mx.gluon.contrib).rnn.VariationalDropoutCell("
            "plain, 0, 0.5, 0.5)",
            "second == first",
        ),
    ),
]
