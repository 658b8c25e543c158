"""Defects of Gluon's layers and losses, and of AMP's conversion."""

import numpy as np

from opcfg.defects.effects import Computes, OnlyAt, Raises
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.register.frontend.shared import in_gluon_mode, is_in_block, under

_LOSSES = "python/mxnet/gluon/loss.py"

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
        "modulated-convolution-layer-raises",
        "The layer `ModulatedDeformableConvolution` raises for any input: it calls "
        "`npx.slice_axis`, which does not exist. With even `groups` and an odd kernel it raises "
        "earlier, since it splits the offsets' channels into those groups too.",
        severity=SERIOUS,
        source="python/mxnet/gluon/nn/conv_layers.py: ModulatedDeformableConvolution",
        operators="gluon.nn.ModulatedDeformableConvolution",
        builds=(V2,),
        effect=Raises("no attribute 'slice_axis'|num_filter must divide group size"),
        workaround="Call `npx.modulated_deformable_convolution` yourself.",
        script=in_gluon_mode("""
            if is_numpy:
                net = mx.gluon.nn.ModulatedDeformableConvolution(1)
                net.initialize()
                net(A([[[[1]]]]))
        """),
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
