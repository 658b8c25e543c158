"""What oneDNN's graph passes make of convolutions, dense layers and their followers."""

from typing import Any

from opcfg.catalog.layers.activation import ACTIVATIONS
from opcfg.catalog.shared.templates import N
from opcfg.spec import DROP, UNFUSED, Op, Subgraph, each, fused, link, normal
from opcfg.spec.op import Fused, Missing, Outcome

CONV, FC = "_sg_onednn_conv", "_sg_onednn_fully_connected"
FUSING = each(*(name for name in ACTIVATIONS if name != "softsign"))


def conv(*flags: str) -> Fused:
    return fused(CONV, **{f"with_{flag}": True for flag in flags})


def fc(*flags: str) -> Fused:
    return fused(FC, **{f"with_{flag}": True for flag in flags})


def then(
    base: Op,
    name: str,
    entry: str,
    into: Outcome,
    args: dict[str, Any] | None = None,
    *,
    on_mxnet1: Outcome | Missing | None = None,
    **facts: Any,
) -> Op:
    """The pattern `base` with one more node, called `name`, on the end."""
    assert base.nodes
    node = name.partition(".")[0]
    edge: dict[str, Any] = {f"{node}.{_FIRST_INPUT.get(entry, 'data')}": link(list(base.nodes)[-1])}
    if entry.endswith("_add"):
        edge |= {f"{node}.rhs": normal()}
    return Op(
        f"{base.name}+{name}",
        based_on=base,
        nodes={node: entry},
        args=edge | {f"{node}.{key}": value for key, value in (args or {}).items()},
        subgraph=Subgraph(into, on_mxnet1=on_mxnet1),
        **facts,
    )


_FIRST_INPUT = {
    **dict.fromkeys(["elemwise_add", "broadcast_add", "_npi_add"], "lhs"),
    **dict.fromkeys(["_npi_square", "_npi_sqrt", "_npi_exp", "_npi_absolute"], "x"),
    "_npi_copy": "a",
}

# The first case keeps its shape, so that its input can be added back as a residual.
convolving = Op(
    "conv",
    abstract=True,
    nodes={"conv": "Convolution"},
    args={"conv.data": normal(N, 16, 5, 4), "conv.kernel,conv.pad": ((3, 3), (1, 1))},
    variations={
        "odd": {"conv.data": normal(N, 3, 9, 7), "conv.num_filter": 17},
        "no_bias": {"conv.no_bias": True},
        "groups": {"conv.num_group": 2},
        "depthwise": {"conv.num_group": 16},
        "dilated": {"conv.dilate": (2, 1)},
        "strided": {"conv.stride": (2, 3)},
        "volume": {"conv.data,conv.kernel,conv.pad": (normal(N, 3, 5, 4, 6), (2, 3, 2), DROP)},
    },
)
dense = Op(
    "fc",
    abstract=True,
    nodes={"fc": "FullyConnected"},
    args={"fc.data": normal(N, 16)},
    variations={
        "odd": {"fc.data": normal(N, 3, 4, 5), "fc.num_hidden": 17},
        "no_bias": {"fc.no_bias": True},
        "unflattened": {"fc.data": normal(N, 3, 5), "fc.flatten": False},
    },
)
normalising = Op("bn", abstract=True, nodes={"bn": "BatchNorm"}, args={"bn.fix_gamma": True})

RELU = {"act_type": "relu"}
conv_bn = then(convolving, "bn", "BatchNorm", [conv("bn")], {"fix_gamma": each(False, True)})
conv_sum = then(convolving, "sum", "elemwise_add", [conv("sum")])
conv_bn_sum = then(conv_bn, "sum", "elemwise_add", [conv("bn", "sum")])
conv_relu = then(convolving, "relu", "Activation", [conv("act")], RELU, abstract=True)
fc_sum = then(dense, "sum", "elemwise_add", [fc("sum")], on_mxnet1=[fc(), "elemwise_add"])
fc_tanh = then(dense, "tanh", "Activation", [fc("eltwise")], {"act_type": "tanh"}, abstract=True)


def activated(base: Op, into: Fused, leaky: tuple[str, ...] = ("leaky", "gelu")) -> list[Op]:
    return [
        then(base, "act", "Activation", [into], {"act_type": FUSING}),
        then(base, "leaky", "LeakyReLU", [into], {"act_type": each(*leaky)}),
        then(base, "clip", "clip", [into], {"a_min": 0, "a_max": 6}),
    ]


def inner(pattern: Op, layer: str, into: Fused, **args: Any) -> Op:
    """With another layer after it. Only then does its int8 form give integers, and not floats."""
    assert pattern.subgraph
    first = dense if layer == "FullyConnected" else convolving
    shapes = dict.fromkeys(first.variations or (), DROP)
    return then(pattern, "next", layer, [*pattern.subgraph.into, into], args, variations=shapes)


def left_alone(base: Op, head: Fused, leaky: tuple[str, ...]) -> list[Op]:
    return [
        then(base, "act.softsign", "Activation", [head, "Activation"], {"act_type": "softsign"}),
        then(base, "leaky.other", "LeakyReLU", [head, "LeakyReLU"], {"act_type": each(*leaky)}),
        then(
            base,
            "prelu",
            "LeakyReLU",
            [head, "LeakyReLU"],
            {"act_type": "prelu", "gamma": normal()},
        ),
        then(base, "rrelu", "LeakyReLU.rrelu", [head, "LeakyReLU"]),
        then(base, "clip.around", "clip", [head, "clip"]),
        then(base, "relu.plain", "relu", [head, "relu"]),
        then(base, "sum.broadcast", "broadcast_add", [head, "broadcast_add"]),
    ]


CONV_ACTIVATED = activated(convolving, conv("act"))
DENSE_ACTIVATED = activated(dense, fc("eltwise"), ("leaky", "elu", "gelu"))

ENTRIES = [
    Op(
        CONV,
        based_on="Convolution",
        only_if=lambda kernel: len(kernel) > 1,
        subgraph=Subgraph([conv()]),
    ),
    Op(FC, based_on="FullyConnected", variations={"bias": DROP}, subgraph=Subgraph([fc()])),
    Op("_sg_onednn_batch_dot", based_on="batch_dot", subgraph=Subgraph(["_sg_onednn_batch_dot"])),
    # The releases' nearest form of this operator includes the ReLU.
    Op(
        "_sg_onednn_batch_norm",
        based_on=normalising,
        nodes={"act": "Activation"},
        args={"bn.fix_gamma": each(True, False), "act.data": link("bn"), "act.act_type": "relu"},
        variations={"eps": {"bn.eps": 0.125}, "matrix": {"bn.data": normal(4, 19)}},
        subgraph=Subgraph(
            ["_contrib_BatchNormWithReLU"],
            on_mxnet1=Missing("MXNet 1 has no pass that fuses BatchNorm on its own"),
        ),
    ),
    then(normalising, "relu", "relu", ["_contrib_BatchNormWithReLU"], on_mxnet1=UNFUSED),
    conv_bn,
    conv_sum,
    conv_bn_sum,
    *CONV_ACTIVATED,
    *activated(conv_sum, conv("sum", "postsum_act")),
    then(conv_bn, "act", "Activation", [conv("bn", "act")], {"act_type": each("relu", "tanh")}),
    then(conv_bn_sum, "act", "Activation", [conv("bn", "sum", "postsum_act")], RELU),
    then(convolving, "sum.numpy", "_npi_add", [conv("sum")], on_mxnet1=[conv(), "_npi_add"]),
    *DENSE_ACTIVATED,
    *(then(dense, name, name, [fc("eltwise")]) for name in ("square", "sqrt", "exp", "abs")),
    *(
        then(dense, f"{name}.numpy", op, [fc("eltwise")], on_mxnet1=[fc(), op])
        for name in ("square", "sqrt", "exp", "absolute")
        for op in [f"_npi_{name}"]
    ),
    fc_sum,
    then(
        fc_tanh,
        "sum",
        "elemwise_add",
        [fc("eltwise", "sum")],
        on_mxnet1=[fc("eltwise"), "elemwise_add"],
    ),
    *(inner(pattern, "FullyConnected", fc(), num_hidden=5) for pattern in DENSE_ACTIVATED),
    *(
        inner(pattern, "Convolution", conv(), kernel=(1, 1), num_filter=5)
        for pattern in CONV_ACTIVATED
    ),
    # Identities vanish.
    then(dense, "dropout", "Dropout", [fc()]),
    then(convolving, "copy", "_npi_copy", [conv()], on_mxnet1=[conv(), "_npi_copy"]),
    then(convolving, "copy.classic", "_copy", [conv(), "_copy"], on_mxnet1=[conv()]),
    Op(
        "conv+sum.own-input",
        based_on=conv_sum,
        args={"sum.rhs": link("conv", "data")},
        variations=dict.fromkeys(["odd", "dilated", "strided", "volume"], DROP),
        subgraph=Subgraph(
            [fused(CONV, with_sum=True, dedup_sum=True)],
            on_mxnet1=[conv("sum")],
            options={"dedup_subgraph": True},
        ),
    ),
    # These must not fuse.
    *left_alone(convolving, conv(), ("elu", "selu")),
    *left_alone(dense, fc(), ("selu",)),
    then(conv_relu, "sum", "elemwise_add", [conv("act"), "elemwise_add"]),
    then(conv_relu, "bn", "BatchNorm", [conv("act"), "BatchNorm"]),
    then(
        fc_sum,
        "act",
        "Activation",
        [fc("sum"), "Activation"],
        RELU,
        on_mxnet1=[fc(), "elemwise_add", "Activation"],
    ),
    then(dense, "dropout.always", "Dropout", [fc(), "Dropout"], {"p": 0, "mode": "always"}),
    Op(
        "conv+branches",
        based_on=convolving,
        nodes={"act": "Activation", "square": "square"},
        args={"act.data": link("conv"), "square.data": link("conv")},
        outputs=[link("act"), link("square")],
        subgraph=Subgraph([conv(), "Activation", "square"]),
    ),
    Op(
        "conv.line",
        based_on="Convolution",
        only_if=lambda kernel: len(kernel) == 1,
        subgraph=Subgraph(UNFUSED),
    ),
    Op(
        "deconv+act",
        nodes={"deconv": "Deconvolution", "act": "Activation"},
        args={"act.data": link("deconv"), "act.act_type": "tanh"},
        subgraph=Subgraph(UNFUSED),
    ),
]
