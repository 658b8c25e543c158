"""The minimal graphs of defects that no single operator shows. The `ways` check runs them."""

from typing import Any

from opcfg.catalog.composite.control import foreach
from opcfg.spec import Axis, Op, Tensor, constant, each, link, normal
from opcfg.spec.args import Body, Link

N = Axis("N", 2, least=1)


def fixed(*shape: int) -> Tensor:
    """Special values belong to the operators' own entries."""
    return normal(*shape, role="fixed")


def chain(name: str, *outputs: str | Link, **nodes: tuple[str, dict[str, Any]]) -> list[Op]:
    """Each node is an entry with these arguments alone."""
    parts = [
        Op(f"{name}.{node}", based_on=entry, fresh=True, abstract=True)
        for node, (entry, _) in nodes.items()
    ]
    args = {
        ",".join(f"{node}.{name}" for name in key.split(",")): value
        for node, (_, own) in nodes.items()
        for key, value in own.items()
    }
    whole = Op(
        name,
        nodes=dict(zip(nodes, parts, strict=True)),
        args=args,
        outputs=[link(out) if isinstance(out, str) else out for out in outputs] or None,
        dtypes=["float32"],
    )
    return [*parts, whole]


def negative(data: Tensor | str) -> tuple[str, dict[str, Any]]:
    return "negative", {"data": link(data) if isinstance(data, str) else data}


def relu(data: str) -> tuple[str, dict[str, Any]]:
    return "Activation", {"data": link(data), "act_type": "relu"}


def convolution(*shape: int, data: Tensor | Link | None = None) -> tuple[str, dict[str, Any]]:
    width, kernel = shape[1], (1,) * (len(shape) - 2)
    weights = {"weight": fixed(width, width, *kernel), "no_bias": True}
    layer = {"kernel": kernel, "num_filter": width}
    return "Convolution", {"data": data or fixed(*shape), **weights, **layer}


def dense(data: Tensor | Link, width: int = 8) -> tuple[str, dict[str, Any]]:
    weights = {"weight": fixed(width, width), "no_bias": True}
    return "FullyConnected", {"data": data, **weights, "num_hidden": width}


def batch_norm(data: str, width: int) -> tuple[str, dict[str, Any]]:
    statistics = {"moving_mean": fixed(width), "moving_var": constant([2] * width, role="fixed")}
    scaling = {"gamma": fixed(width), "beta": fixed(width), "fix_gamma": False}
    return "BatchNorm", {"data": link(data), **scaling, **statistics, "use_global_stats": True}


def seven_readers(data: Link) -> dict[str, tuple[str, dict[str, Any]]]:
    return {f"times{k}": ("_mul_scalar", {"data": data, "scalar": k}) for k in range(2, 9)}


def counter(value: int) -> Tensor:
    return constant([value], role="index", dtype="float32")


ENTRIES = [
    *chain("graph.sum", sum=("elemwise_add", {"lhs": fixed(3), "rhs": fixed(3)})),
    *chain(
        "graph.inner-sum",
        sum=("elemwise_add", {"lhs": fixed(3), "rhs": fixed(3)}),
        last=negative("sum"),
    ),
    *chain(
        "graph.sum-with-parameter",
        first=negative(fixed(3)),
        sum=("elemwise_add", {"lhs": link("first"), "rhs": fixed(3)}),
        last=negative("sum"),
    ),
    *chain(
        "graph.added-in-place",
        conv=convolution(1, 2, 2, 2),
        turned=("Activation", {"data": link("conv"), "act_type": "tanh"}),
        sum=("_grad_add", {"lhs": link("conv"), "rhs": link("turned")}),
    ),
    *chain(
        "graph.signed-then-unsigned",
        first=convolution(2, 8, 3, 3, data=normal(2, 8, 3, 3)),
        gate=("sigmoid", {"data": link("first")}),
        last=convolution(2, 8, 3, 3, data=link("gate")),
    ),
    *chain(
        "graph.rectified-sum",
        first=convolution(2, 8, 3, 3, data=normal(2, 8, 3, 3)),
        left=relu("first"),
        second=convolution(2, 8, 3, 3, data=link("left")),
        right=relu("second"),
        sum=("elemwise_add", {"lhs": link("right"), "rhs": link("left")}),
        last=relu("sum"),
    ),
    *chain(
        "graph.dense-block",
        first=dense(normal(4, 8)),
        second=dense(link("first")),
        last=("Concat", {"data": (link("second"), link("first")), "dim": 1}),
    ),
    *chain(
        "graph.dense-residual",
        first=negative(normal(4, 8)),
        dense=dense(link("first")),
        last=("elemwise_add", {"lhs": link("first"), "rhs": link("dense")}),
    ),
    *chain(
        "graph.shared-dropout",
        first=negative(normal(4, 8)),
        kept=("Dropout", {"data": link("first"), "p": 0.5}),
        dense=dense(link("kept")),
        last=("Concat", {"data": (link("kept"), link("dense")), "dim": 1}),
    ),
    *chain(
        "graph.root-of-relu",
        relu=("Activation", {"data": fixed(8), "act_type": "relu"}),
        root=("sqrt", {"data": link("relu")}),
    ),
    *chain("graph.output-twice", "last", "last", last=negative(fixed(3))),
    *chain("graph.input-returned", link("last", "data"), "last", last=negative(fixed(3))),
    *chain(
        "graph.copied",
        first=("tanh", {"data": fixed(N, 32)}),
        copy=("_copyto", {"data": link("first")}),
        last=negative("copy"),
    ),
    *chain(
        "graph.copied-volume",
        conv=convolution(1, 16, 2, 2, 2),
        maps=batch_norm("conv", 16),
        copy=("_copyto", {"data": link("maps")}),
        last=negative("copy"),
    ),
    *chain(
        "graph.compared",
        joined=("Concat", {"data": (fixed(2, 3), fixed(2, 3)), "dim": 1}),
        turned=negative("joined"),
        last=("_lesser_scalar", {"data": link("turned"), "scalar": 0.5}),
    ),
    *chain(
        "graph.rounding-branch",
        cond=(
            "_cond",
            {
                "cond": Body((("_lesser", "count", "limit"),)),
                "then_branch": Body((("elemwise_mul", "x", "w"),)),
                "else_branch": Body((("round", "x"),)),
                "data": (counter(1), counter(4), fixed(3), fixed(3)),
                "num_outputs": 1,
                "cond_input_locs": (0, 1),
                "then_input_locs": (2, 3),
                "else_input_locs": (2,),
            },
        ),
    ),
    *chain(
        "graph.masked-and-reused",
        "shared",
        "kept",
        "last",
        shared=negative(fixed(3, 2)),
        kept=(
            "_contrib_boolean_mask",
            {"data": link("shared"), "index": constant([1, 0, 1], role="index", dtype="float32")},
        ),
        last=negative("shared"),
    ),
    *chain(
        "graph.masked-softmax-beside",
        "shares",
        "last",
        shares=("masked_softmax", {"data": fixed(3), "mask": constant([1, 0, 1], dtype="bool")}),
        last=("negative", {"data": link("shares", "data")}),
    ),
    *chain(
        "graph.prelu",
        first=negative(fixed(4, 3)),
        prelu=("LeakyReLU", {"data": link("first"), "gamma": fixed(3), "act_type": "prelu"}),
        last=negative("prelu"),
    ),
    *chain(
        "graph.rejoined-convolution",
        conv=convolution(2, 8, 3, 3, data=normal(2, 8, 3, 3)),
        relu=("Activation", {"data": link("conv"), "act_type": "relu"}),
        last=("elemwise_add", {"lhs": link("conv"), "rhs": link("relu")}),
    ),
    *chain(
        "graph.rejoined-batch-norm",
        conv=convolution(2, 8, 3, 3),
        norm=batch_norm("conv", 8),
        relu=("Activation", {"data": link("norm"), "act_type": "relu"}),
        last=("elemwise_add", {"lhs": link("relu"), "rhs": link("norm")}),
    ),
    *chain(
        "graph.two-dropouts",
        first=("Dropout", {"data": fixed(3), "p": 0.5}),
        second=("Dropout", {"data": link("first"), "p": 0.5}),
        last=negative("second"),
    ),
    *chain(
        "graph.reshaped-convolution",
        conv=convolution(1, 16, 2, 2),
        tall=("reshape_like", {"lhs": link("conv"), "rhs": fixed(1, 16, 4, 1)}),
        last=("Pooling", {"data": link("tall"), "kernel": (1, 1), "pool_type": "max"}),
    ),
    *chain(
        "graph.pooled-convolution",
        conv=convolution(1, 16, 4, 4),
        pool=("Pooling", {"data": link("conv"), "kernel": (2, 2), "pool_type": "max"}),
    ),
    *chain(
        "graph.loop-amid-arithmetic",
        "steps",
        "last",
        first=negative(fixed(Axis("T", 4, least=1, short=True), N, 3)),
        state=negative(fixed(N, 3)),
        loop=("_foreach", {**foreach.args, "data": tuple(map(link, ("first", "state", "state")))}),
        steps=negative("loop"),
        last=("negative", {"data": link("loop", 1)}),
    ),
    *chain(
        "graph.flattened-volume",
        conv=convolution(1, 16, 2, 3, 2),
        flat=("Flatten", {"data": link("conv")}),
        last=("elemwise_add", {"lhs": link("flat"), "rhs": fixed(1, 192)}),
    ),
    *chain(
        "graph.squeeze-excite",
        conv=convolution(1, 16, 2, 2),
        gated=("broadcast_mul", {"lhs": link("conv"), "rhs": fixed(1, 16, 1, 1)}),
        last=("Activation", {"data": link("gated"), "act_type": "relu"}),
    ),
    *chain(
        "graph.normalized-in-two-ranks",
        conv=convolution(2, 16, 1, 1),
        maps=batch_norm("conv", 16),
        flat=("Flatten", {"data": link("maps")}),
        last=batch_norm("flat", 16),
    ),
    *chain(
        "graph.dense-on-single-pixels", conv=convolution(2, 16, 1, 1), last=dense(link("conv"), 16)
    ),
    *chain(
        "graph.inserted",
        first=negative(fixed(2, 3)),
        last=("_npi_insert_scalar", {"arr": link("first"), "values": fixed(1), "int_ind": 1}),
    ),
    *chain(
        "graph.created",
        eye=("_eye", {"N": 3, "k": 0, "dtype": "float32"}),
        last=("elemwise_mul", {"lhs": link("eye"), "rhs": fixed(3, 3)}),
    ),
    *chain(
        "graph.measured",
        image=("_image_to_tensor", {"data": fixed(2, 2, 3)}),
        last=("_contrib_arange_like", {"data": link("image"), "axis": 1}),
    ),
    *chain("graph.unique", first=negative(fixed(4)), last=("_npi_unique", {"data": link("first")})),
    *chain(
        "graph.computed-weights",
        weight=negative(fixed(32, 16, 3, 2)),
        last=(
            "Deconvolution",
            {
                "data": fixed(2, 32, 5, 4),
                "weight": link("weight"),
                "kernel": (3, 2),
                "num_filter": 16,
            },
        ),
    ),
    *chain(
        "graph.stacked",
        first=negative(fixed(3)),
        last=("_npi_dstack", {"data": (link("first"), fixed(3))}),
    ),
    *chain(
        "graph.stacked-and-turned",
        stack=("stack", {"data": (fixed(2, 3, 4),) * 3, "axis": 1}),
        last=("transpose", {"data": link("stack"), "axes": (0, 2, 1, 3)}),
    ),
    *chain(
        "graph.joined",
        first=negative(fixed(2, 3)),
        last=("Concat", {"data": (link("first"), fixed(1, 3)), "dim": each(rows=0, flat=None)}),
    ),
    *chain(
        "graph.returned-and-pooled",
        "conv",
        "pooled",
        conv=convolution(2, 16, 3, 3),
        pooled=("Pooling", {"data": link("conv"), "kernel": (2, 2), "pool_type": "avg"}),
    ),
    *chain(
        "graph.clip-among-eight",
        clip=("clip", {"data": fixed(3), "a_min": -1, "a_max": 1}),
        **seven_readers(link("clip", "data")),
        last=("add_n", {"args": (link("clip"), *(link(f"times{k}") for k in range(2, 9)))}),
    ),
    *chain(
        "graph.skip-among-eight",
        skip=("elemwise_add", {"lhs": fixed(3), "rhs": fixed(3)}),
        **seven_readers(link("skip", "lhs")),
        branches=("add_n", {"args": tuple(link(f"times{k}") for k in range(2, 9))}),
        last=("elemwise_add", {"lhs": link("skip"), "rhs": link("branches")}),
    ),
]
