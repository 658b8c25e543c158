"""Defects of the fused operators that oneDNN's graph passes make."""

import math
from collections.abc import Callable

import numpy as np

from opcfg.defects.conditions import follows_convolution
from opcfg.defects.cures import WITHOUT_STATIC_SHAPE, Rewrite
from opcfg.defects.effects import (
    Computes,
    Corrupts,
    Crashes,
    Raises,
)
from opcfg.defects.passes.chains import (
    chain_of,
    is_in,
)
from opcfg.defects.record import EDGE, SERIOUS, V1_7, V1_8, V2, Defect
from opcfg.defects.rewrites import BARRIER, barrier, fenced, fenced_off
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import IMAGE_OF_4, WITH_CONV, WITH_DENSE, fuses_rightly
from opcfg.defects.templates import FROM_FUSING, PASSES
from opcfg.graph.graph import Array, Node, Source
from opcfg.graph.program import Call, Moment
from opcfg.graph.terms import Term, op, same


def _forgets_attributes(
    scene: Scene, moment: Moment, eps: float = 1e-3, axis: int = 1, fix_gamma: bool = True
) -> bool:
    is_default = (eps, axis, fix_gamma) == (1e-3, 1, True)
    return moment.reloaded and not is_default and is_in(scene, "BatchNorm")


def _caching_call(scene: Scene) -> Call:
    """The call that set up the block's present state. Other input shapes start a new one."""

    def shapes(call: Call) -> dict[str, tuple[int, ...]]:
        data = {**scene.moment.graph.data, **(call.data or {})}
        return {name: values.shape for name, values in data.items()}

    first, *earlier = scene.moment.calls[::-1]
    for call in earlier:
        if shapes(call) != shapes(first):
            break
        first = call
    return first


def _has_cached_weights(scene: Scene, moment: Moment) -> bool:
    return (
        moment.block.static_shape
        and bool(chain_of(scene))
        and not is_in(scene, "BatchNorm")
        and _caching_call(scene).data is not moment.call.data
    )


def _cached_weights(scene: Scene, node: Node) -> dict[str, Array]:
    call = _caching_call(scene)
    return {name: scene.values(node.input(name), call) for name in node.inputs.keys() - {"data"}}


def _product_by_matmul(
    lhs: Source, rhs: Source, transpose_a: bool = False, transpose_b: bool = False
) -> Term:
    return op(
        "_npi_matmul",
        op("SwapAxis", lhs, dim1=-1, dim2=-2) if transpose_a else lhs,
        op("SwapAxis", rhs, dim1=-1, dim2=-2) if transpose_b else rhs,
    )


def _product_in_any_dtype(scene: Scene, node: Node, lhs: Source, rhs: Source) -> Term:
    if scene.dtype == "float64":
        transposes = {k: v for k, v in node.attrs.items() if k.startswith("transpose")}
        return op("_linalg_gemm2", lhs, rhs, **transposes)
    wide = node.bind(lambda source: op("amp_cast", source, dtype="float32"))
    return op("amp_cast", same(node, **wide), dtype=scene.dtype)


def _exp_of_nan(right: Callable[[], Array]) -> Array:
    result = right()
    return np.where(np.isnan(result), np.inf, result)


_BN = """
    bn = mx.sym.BatchNorm(mx.sym.var("data"), fix_gamma=False, eps=0.1, name="bn")
    relu = mx.sym.Activation(bn, act_type="relu")
"""


DEFECTS = [
    Defect(
        "fused-dense-keeps-first-layout",
        "With `static_shape`, the second call of a fused dense layer raises if its input is a "
        "convolution's 1 by 1 maps. Those counted as plain in the first call, and now do not.",
        severity=SERIOUS,
        operators="FullyConnected",
        fused=True,
        when=lambda scene, moment, node, data: (
            moment.block.static_shape
            and data.ndim > 2
            and math.prod(data.shape[1:]) in data.shape[1:]
            and follows_convolution(scene.graph, node)
        ),
        effect=Raises("can't generate TBlob"),
        source=f"{PASSES}/dnnl_fc.cc: SgDNNLFCOp::Forward",
        cpu="in float32 only with AVX-512",
        cure=Rewrite(lambda node: fenced(node, "data")),
        workaround=f"Put {BARRIER} before the dense layer, or leave `static_shape` off.",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=16)
            net = optimized(mx.sym.FullyConnected(conv, num_hidden=8), "ONEDNN")
            inputs = [array(ramp(*shape)) for shape in net.infer_shape(data=(2, 16, 3, 3))[0]]
            block = mx.nd.CachedOp(net, [("static_alloc", True), ("static_shape", True)])
            for _ in range(2):
                block(*inputs).wait_to_read()
            # Without AVX-512, only an int8 convolution gives that layout.
            net = mx.sym.FullyConnected(conv, num_hidden=8)
            similar_in_int8(net, data=(2, 16, 3, 3), scales=(1, 1, 1))
        """,
    ),
    Defect(
        "batchnorm-relu-loses-attributes",
        "Fused BatchNorm and ReLU are saved without BatchNorm's attributes. After a reload they "
        "run with the default `eps`, `axis` and `fix_gamma`.",
        severity=SERIOUS,
        operators="BatchNorm",
        fused=True,
        when=_forgets_attributes,
        effect=(
            Computes(
                given={"eps": 1e-3, "axis": 1, "fix_gamma": True},
                when=lambda data, gamma: data.shape[1:2] == gamma.shape,
            ),
            # It reads as many statistics as axis 1 is long.
            Corrupts(when=lambda data, gamma: data.shape[1:2] != gamma.shape),
        ),
        builds=(V2,),
        source=f"{PASSES}/dnnl_bn_relu_property.h: SgDNNLBNReLUProperty::CreateSubgraphNode",
        cure=Rewrite(fenced_off),
        workaround=f"Put {BARRIER} before the ReLU, or save the unfused graph and fuse after "
        "loading.",
        script=fuses_rightly(_BN, "relu", f"{IMAGE_OF_4}, reload=True"),
    ),
    Defect(
        "batchnorm-relu-ignores-dtype",
        "BatchNorm and ReLU are fused in float16 and float64 too, and then raise.",
        severity=EDGE,
        operators="BatchNorm",
        fused=True,
        dtypes="float16 float64",
        when=lambda scene: is_in(scene, "BatchNorm"),
        effect=Raises("only supports oneDNN Backend"),
        builds=(V2,),
        source=f"{PASSES}/dnnl_bn_relu_property.h: SgDNNLBNReLUSelector::Select",
        cure=Rewrite(fenced_off),
        workaround=f"Put {BARRIER} before the ReLU.",
        script=_BN
        + """
    x = {name: array(np.ones((1, 1) if name == "data" else 1)) for name in relu.list_inputs()}
    net = relu.optimize_for("ONEDNN", dict(x), dict(x), mx.cpu())
    mx.nd.CachedOp(net)(*x.values())
""",
    ),
    Defect(
        "fused-weights-go-stale",
        "With `static_shape`, a fused convolution or dense layer keeps its first weights, and "
        "those of a BatchNorm folded into it, and ignores new ones.",
        severity=EDGE,
        operators="Convolution FullyConnected BatchNorm",
        fused=True,
        when=_has_cached_weights,
        effect=Computes(given=_cached_weights, at=(Call,)),
        source=f"{PASSES}/dnnl_conv.cc: SgDNNLConvOperator::Forward",
        cure=WITHOUT_STATIC_SHAPE,
        workaround="Leave `static_shape` off, or hybridize again after changing weights.",
        debatable="The weights are cached on purpose.",
        script=WITH_CONV
        + """
    net = optimized(conv, "ONEDNN")
    block = mx.gluon.SymbolBlock(net, [mx.sym.var(name) for name in net.list_inputs()])
    block.hybridize(static_alloc=True, static_shape=True)
    for weight in (1, 2):
        y = block(array([[[[1]]]]), array(np.full((4, 1, 1, 1), weight, "f")), array([0] * 4))
    close(y, np.full((1, 4, 1, 1), 2))
""",
    ),
    Defect(
        "layer-fusion-ignores-dtype",
        "Only `get_backend_symbol` runs oneDNN's passes, and it knows no dtypes. So convolutions "
        "and dense layers are fused in float16 and float64 too, and then raise.",
        severity=EDGE,
        operators="Convolution FullyConnected",
        fused=True,
        dtypes="float16 float64",
        effect=Raises("unknown type for MKLDNN"),
        builds=(V1_7, V1_8),
        source="src/operator/subgraph/mkldnn/mkldnn_subgraph_base-inl.h: SupportMKLDNNAttr",
        workaround="Fuse only float32 models.",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=1, no_bias=True)
            x = {name: array(np.ones((1, 1, 1, 1))) for name in conv.list_inputs()}
            mx.nd.CachedOp(optimized(conv, "ONEDNN", dict(x), {}, mx.cpu()))(*x.values()).asnumpy()
        """,
    ),
    Defect(
        "fusion-ignores-dtype",
        "`batch_dot` and attention are fused in any dtype, and then raise in all but float32.",
        severity=EDGE,
        operators="batch_dot",
        fused=True,
        dtypes="float64 bfloat16 float16",
        effect=Raises("Type inconsistent", at=FROM_FUSING),
        builds=(V2,),
        source=f"{PASSES}/dnnl_batch_dot_property.h: SgDNNLBatchDotSelector::Select",
        cure=Rewrite(_product_in_any_dtype),
        workaround="Use `linalg_gemm2` in float64, and cast narrower operands to float32.",
        script="""
            net = mx.sym.batch_dot(mx.sym.var("a"), mx.sym.var("b"))
            x = {name: array(np.ones((1, 2, 2))) for name in "ab"}
            mx.nd.CachedOp(net.optimize_for("ONEDNN", dict(x), {}, mx.cpu()))(*x.values())
        """,
    ),
    Defect(
        "fused-batch-dot-empty",
        "Empty operands, which the unfused `batch_dot` takes, raise once it is fused: an "
        "MXNetError for an empty batch, and else a FloatingPointError. A second one of those "
        "kills the process.",
        severity=EDGE,
        operators="batch_dot",
        fused=True,
        when=lambda lhs, rhs: not (lhs.size and rhs.size),
        effect=(Raises("could not create a descriptor"), Crashes("SIGFPE")),
        builds=(V2,),
        source="src/operator/nn/dnnl/dnnl_batch_dot.cc: DNNLBatchDotFwd::DNNLBatchDotFwd",
        cure=Rewrite(_product_by_matmul),
        workaround="Use NumPy's `matmul`.",
        script="""
            net = mx.sym.batch_dot(mx.sym.var("a"), mx.sym.var("b"))
            same_when_fused(net, a=(0, 3, 5), b=(0, 5, 4))
        """,
    ),
    Defect(
        "fused-relu-of-minus-infinity",
        "A ReLU fused into a convolution turns -inf into NaN.",
        severity=EDGE,
        operators="Activation",
        fused=True,
        when=lambda scene, data, act_type: (
            act_type == "relu" and np.isneginf(data).any() and is_in(scene, "Convolution")
        ),
        # Negative values are multiplied by a slope of 0.
        effect=Computes(lambda right, data: np.where(data == -np.inf, np.nan, right())),
        cpu="with AVX-512",
        cure=Rewrite(lambda data: op("relu", barrier(data))),
        workaround=f"Use plain `relu`, after {BARRIER}.",
        script=WITH_CONV
        + """
    net = optimized(mx.sym.Activation(conv, act_type="relu"), "ONEDNN")
    x = [np.full((1, 3, 9, 7), -np.inf, "f"), np.ones((4, 3, 1, 1), "f"), [0] * 4]
    close(mx.nd.CachedOp(net)(*map(array, x)), np.zeros((1, 4, 9, 7)))
""",
    ),
    Defect(
        "fused-function-drops-nan",
        "Once fused, `clip` and `exp` turn NaN into a number, which they do not on their own.",
        severity=EDGE,
        operators="clip exp _npi_exp",
        fused=True,
        when=lambda scene, node: chain_of(scene) and np.isnan(scene.values(node.sources[0])).any(),
        effect=(
            Computes(
                lambda right, data: np.where(np.isnan(data), 0, right()),
                when=lambda node: node.operator == "clip",
            ),
            Computes(_exp_of_nan, when=lambda node: node.operator != "clip"),
        ),
        cure=Rewrite(lambda node: fenced(node, *node.inputs)),
        workaround=f"Put {BARRIER} before the function.",
        script=WITH_DENSE
        + """
    net = optimized(mx.sym.clip(fc, 0, 6), "ONEDNN")
    close(mx.nd.CachedOp(net)(*map(array, [[[np.nan]], [[1]] * 4, [0] * 4])), [[np.nan] * 4])
""",
    ),
]
