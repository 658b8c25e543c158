"""Defects of Gluon's layers, losses and transforms, and of AMP's conversion."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.defects.effects import Computes, OnlyAt, Raises
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.register.frontend.shared import in_gluon_mode, is_in_block, under
from opcfg.graph.graph import Node
from opcfg.numerics.reference import Between
from opcfg.spec.args import DROP

_LOSSES = "python/mxnet/gluon/loss.py"

_TRANSFORMS = "gluon.data.vision.transforms"


def _initializer_lost(right: Callable[..., Any], node: Node) -> Between:
    """A weight that has an initializer gets the usual uniform draws, and a bias zeros."""
    dropped = {key: DROP for key in node.attrs if key.endswith("bias_initializer")}
    (values,) = right(**dropped)
    return Between(np.where(values == 1, -0.07, values), np.where(values == 1, 0.07, values))


DEFECTS = [
    Defect(
        "switched-off-parameters-act",
        "With `center=False` a normalisation layer still adds its `beta`, and with `scale=False` "
        "all but BatchNorm still multiply by `gamma`. The switches only stop training them, so it "
        "shows once they are loaded or initialized otherwise.",
        severity=EDGE,
        source="python/mxnet/gluon/nn/basic_layers.py: the normalisation layers",
        operators=under(
            "gluon.nn", "BatchNorm BatchNormReLU SyncBatchNorm InstanceNorm LayerNorm GroupNorm"
        ),
        effect=Computes(
            given=lambda node: {
                "center": True,
                **({} if "Batch" in node.operator else {"scale": True}),
            }
        ),
        workaround="Keep `beta` at 0 and `gamma` at 1.",
        debatable="With the default initializers, the parameters change nothing.",
        script=in_gluon_mode(
            'net = mx.gluon.nn.LayerNorm(center=False, beta_initializer="ones")\n'
            "net.initialize()\nclose(net(A([[-1, 1]])), [[-1, 1]], atol=1e-3)"
        ),
    ),
    Defect(
        "grouped-transpose-needs-channels",
        "A transposed convolution layer with `groups` cannot be made without `in_channels`.",
        severity=SERIOUS,
        source="src/operator/nn/deconvolution.cc: DeconvolutionShape",
        operators=under("gluon.nn", "Conv1DTranspose Conv2DTranspose Conv3DTranspose"),
        builds=(V1,),
        when=lambda groups, in_channels=0: not in_channels,
        effect=Raises("input num_filter must divide group size"),
        workaround="Give `in_channels`.",
        script="mx.gluon.nn.Conv2DTranspose(4, 2, groups=2)",
    ),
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
        "random-gray-is-not-gray",
        "`RandomGray` gives a green image: its matrix is transposed, so each channel becomes its "
        "own weight times the sum of the three.",
        severity=SERIOUS,
        source="python/mxnet/gluon/data/vision/transforms/image.py: RandomGray.forward",
        operators=f"{_TRANSFORMS}.RandomGray",
        builds=(V2,),
        when=lambda p: p,
        effect=Computes(lambda data: data.sum(-1, keepdims=True) * [0.2989, 0.587, 0.114]),
        script=in_gluon_mode(
            f"close(mx.{_TRANSFORMS}.RandomGray(1)(A([[[1, 1, 1]]])), [[[1, 1, 1]]], 1e-3)"
        ),
    ),
    Defect(
        "hybrid-random-apply-raises",
        "`HybridRandomApply` raises for any input: it gives `npx.cond` its arguments wrongly.",
        severity=SERIOUS,
        source="python/mxnet/gluon/data/vision/transforms/__init__.py: HybridRandomApply.forward",
        operators=f"{_TRANSFORMS}.HybridRandomApply",
        builds=(V2,),
        effect=Raises("loop_vars must be"),
        workaround="Use `RandomApply`.",
        script=in_gluon_mode(f"mx.{_TRANSFORMS}.HybridRandomApply(mx.gluon.nn.Flatten())(A([1]))"),
    ),
    Defect(
        "poisson-loss-nan-for-zero",
        "`PoissonNLLLoss(compute_full=True)` is NaN if any target is 0: the Stirling term is NaN "
        "there, and is masked by multiplying.",
        severity=SERIOUS,
        source=f"{_LOSSES}: PoissonNLLLoss",
        operators="gluon.loss.PoissonNLLLoss",
        when=lambda compute_full, label: compute_full and not label.all(),
        effect=OnlyAt(lambda got: np.isnan(got)),
        workaround="Leave `compute_full` off. The term has no gradient.",
        script=in_gluon_mode(
            "close(mx.gluon.loss.PoissonNLLLoss(compute_full=True)(A([[0]]), A([[0]])), [1])"
        ),
    ),
    Defect(
        "sdml-loss-ignores-weight",
        "`SDMLLoss` ignores its `weight`.",
        severity=SERIOUS,
        source=f"{_LOSSES}: SDMLLoss",
        operators="gluon.loss.SDMLLoss",
        when=lambda weight: True,
        effect=Computes(given={"weight": 1}),
        workaround="Multiply the result.",
        script=in_gluon_mode(
            "x = A([[0, 1], [2, 0]])\n"
            "close(mx.gluon.loss.SDMLLoss(weight=2)(x, x), 2 * mx.gluon.loss.SDMLLoss()(x, x))"
        ),
    ),
    Defect(
        "divergence-loss-is-a-sum",
        "`KLDivLoss` adds up each sample's terms. It is documented to average them, as the other "
        "losses and MXNet 2's do, so it is larger by the number of classes.",
        severity=SERIOUS,
        source=f"{_LOSSES}: KLDivLoss",
        operators="gluon.loss.KLDivLoss",
        builds=(V1,),
        effect=Computes(lambda right, pred: right() * (pred.size // right().size)),
        workaround="Divide by the number of terms.",
        debatable="The documented formula is a sum, as is that of each other loss.",
        script=in_gluon_mode("close(mx.gluon.loss.KLDivLoss()(A([[-1, -1]]), A([[1, 1]])), [1])"),
    ),
    Defect(
        "cosine-loss-is-a-column",
        "`CosineEmbeddingLoss` has the shape (N, 1) where (N,) is documented, so its sum with "
        "another loss broadcasts to (N, N).",
        severity=EDGE,
        source=f"{_LOSSES}: CosineEmbeddingLoss",
        operators="gluon.loss.CosineEmbeddingLoss",
        builds=(V1,),
        effect=Computes(lambda right: right()[:, None]),
        workaround="Reshape the result.",
        script=in_gluon_mode(
            "x = A([[1, 2]])\nassert mx.gluon.loss.CosineEmbeddingLoss()(x, x, A([1])).ndim == 1"
        ),
    ),
    Defect(
        "amp-block-with-parameters",
        "`amp.convert_hybrid_block` raises for a block that has any parameter: it looks them up by "
        "their short names, and the graph has them by others.",
        severity=SERIOUS,
        source="python/mxnet/amp/amp.py: convert_hybrid_block",
        operators="amp.convert_hybrid_block",
        builds=(V2,),
        effect=Raises("^AssertionError: $"),
        workaround="Export the block, and convert its files with `amp.convert_model`.",
        script="""
            if mx.__version__ > "2":
                from mxnet import amp
                net = mx.gluon.nn.Dense(2)
                net.initialize(), net.hybridize(), net(mx.np.ones((1, 4)))
                amp.convert_hybrid_block(net, target_dtype="bfloat16", device=mx.cpu())
        """,
    ),
    Defect(
        "poisson-loss-cannot-train",
        "`PoissonNLLLoss(compute_full=True)` raises under `autograd.record` unless it is "
        "hybridized: it adds the Stirling term in place.",
        severity=SERIOUS,
        source=f"{_LOSSES}: PoissonNLLLoss.hybrid_forward",
        operators="gluon.loss.PoissonNLLLoss",
        builds=(V1,),
        when=lambda moment, compute_full: moment.call.wanted and not is_in_block(moment),
        effect=Raises("already in a computational graph"),
        workaround="Leave `compute_full` off. The term has no gradient.",
        script=in_gluon_mode("""
            x = A([[1]])
            x.attach_grad()
            with mx.autograd.record():
                mx.gluon.loss.PoissonNLLLoss(compute_full=True)(x, A([[2]]))
        """),
    ),
]
