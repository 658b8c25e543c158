"""Defects of the quantizer's pass, and of the other operators that it makes.

Patterns name nodes of the float graph.
"""

import math

from opcfg.defects.cures import EXCLUDE, FRESH_PROCESS, LEAVE_IN_FLOAT, WITH_POOL
from opcfg.defects.effects import Computes, Corrupts, Garbage, Hangs, Raises, Shows
from opcfg.defects.passes.int8 import (
    has_int8_form,
    is_dynamic,
    is_quantized,
    is_relu,
    is_unsigned,
    producer_of,
    times_returned,
    users_of,
    users_once_fused,
)
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.scripts import CONV, DATA, DENSE, IMAGE, UNCALIBRATED, quantizes_rightly
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Moment, Quantize
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.int8_variants import QUANTIZABLE


def _is_attention(graph: Graph, source: Source) -> bool:
    """Whether an operand of `batch_dot` is a part of a projection, cut into heads."""
    for operator in ("SwapAxis", "_npx_reshape", "_split_v2"):
        node = producer_of(graph, source)
        if node is None or node.operator != operator:
            return False
        source = node.sources[0]
    return True


def _is_scores(graph: Graph, node: Node) -> bool:
    if node.operator == "batch_dot":
        return all(_is_attention(graph, source) for source in node.sources)
    return node.release == 1


def _is_misnamed(graph: Graph, node: Node) -> bool:
    """Whether the pass and the collector's hook have different names for one of its tensors."""
    if node.operator == "elemwise_mul":
        return True
    is_quantized = node.operator != "Activation" or is_relu(node)
    return is_quantized and producer_of(graph, node.sources[0]) is None


def _is_returned_and_used_in_float(graph: Graph, node: Node, moment: Moment) -> bool:
    if not (has_int8_form(node) and times_returned(graph, node)):
        return False
    return not all(is_quantized(graph, user, moment) for user in users_once_fused(graph, node))


def _shares_requantize(graph: Graph, node: Node, moment: Moment) -> bool:
    """Whether the layer takes in a `dequantize` although its `requantize` has other users."""
    if is_dynamic(moment) or (node.release == 1 and node.operator != "FullyConnected"):
        return False
    returned = times_returned(graph, node)
    users = users_of(graph, node)
    users = users if len(users) > 1 else users_once_fused(graph, node)
    in_int8 = {*(is_quantized(graph, user, moment) for user in users), *[False] * returned}
    return returned > 1 or (node.release == 1 and in_int8 == {True, False})


_PASS = "src/operator/quantization/quantize_graph_pass.cc: QuantizeGraph"

DEFECTS = [
    Defect(
        "int8-batchnorm-statistics",
        "With `output_mean_var`, the quantizer looks for the output's range in outputs that do not "
        "exist. The process crashes or hangs, or MXNet raises.",
        severity=EDGE,
        operators="BatchNorm",
        int8=True,
        when=lambda output_mean_var: output_mean_var,
        effect=(Corrupts(), Hangs()),
        source=_PASS,
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        script=quantizes_rightly(
            f'mx.sym.BatchNorm({DATA}, fix_gamma=False, output_mean_var=True, name="bn")', IMAGE
        ),
    ),
    Defect(
        "int8-pooling-crashes",
        "Quantizing sum or Lp pooling raises, or is a segmentation fault.",
        severity=EDGE,
        operators="Pooling",
        int8=True,
        when=lambda pool_type: pool_type in ("sum", "lp"),
        # The float operator is put in as if it were the quantized one, with ranges as inputs.
        # Its user then reads outputs 1 and 2, which lie past the end of the graph's tables.
        effect=(
            Shows(Symptom.UNQUANTIZED, at=(Quantize,)),
            Corrupts(),
            Raises(r"in_shape->size"),
        ),
        source="src/operator/quantization/quantized_pooling.cc: FQuantizedOp of Pooling",
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        script=quantizes_rightly(f'mx.sym.Pooling({DATA}, kernel=(2, 2), pool_type="sum")', IMAGE),
    ),
    Defect(
        "int8-average-of-overhang",
        "With the 'full' convention, a window that hangs over the end is divided by its whole "
        "size.",
        severity=EDGE,
        operators="Pooling",
        int8=True,
        when=lambda pool_type, pooling_convention, count_include_pad=True, global_pool=False: (
            (pool_type, pooling_convention) == ("avg", "full")
            and count_include_pad
            and not global_pool
        ),
        effect=Computes(lambda right, kernel: right(pool_type="sum") / math.prod(kernel)),
        source="src/operator/quantization/quantized_pooling.cc: QuantizedPoolingStorageType",
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        script=quantizes_rightly(
            f'mx.sym.Pooling({DATA}, kernel=(2, 2), stride=(2, 2), pool_type="avg", '
            'pooling_convention="full")',
            IMAGE,
        ),
    ),
    Defect(
        "int8-batch-dot-unsigned",
        "A right operand that is given the type uint8 raises.",
        severity=SERIOUS,
        operators="batch_dot",
        int8=True,
        when=lambda scene, node: is_unsigned(scene, node.input("rhs")),
        effect=Raises("could not create a descriptor for a matmul"),
        source="src/operator/subgraph/dnnl/dnnl_batch_dot.cc: DNNLBatchDotType",
        builds=(V2,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or use `quantized_dtype='int8'`.",
        script=quantizes_rightly(
            f'mx.sym.batch_dot({DATA}, mx.sym.var("data1"))',
            'data=(2, 3, 4), data1=(2, 4, 5), unsigned=["data1"]',
        ),
    ),
    Defect(
        "int8-batch-dot-scale-sticks",
        "Calibrated products of the same shapes share one cached scale, so all but the first in a "
        "process are scaled wrongly.",
        severity=SERIOUS,
        operators="batch_dot",
        int8=True,
        when=lambda graph, node, moment: not (is_dynamic(moment) or _is_scores(graph, node)),
        # The scale is that of whichever such product the process ran first.
        effect=Garbage(),
        source="src/operator/nn/dnnl/dnnl_batch_dot.cc: DNNLBatchDotFwd::GetCached",
        builds=(V2,),
        cure=FRESH_PROCESS,
        workaround="Run one such product in a process, and exclude the others.",
        script=f"""
            net = mx.sym.batch_dot({DATA}, mx.sym.var("data1"))
            for scale in (1, 3):
                similar_in_int8(net, data=(2, 3, 4), data1=(2, 4, 5), scales=[scale])
        """,
    ),
    Defect(
        "int8-range-never-arrives",
        "MXNet's collectors are given a wrong name for some tensors, which then stay uncalibrated "
        "without a word.",
        severity=PRECISION,
        operators="Activation Flatten Reshape transpose elemwise_mul",
        int8=True,
        when=lambda graph, node, moment: (
            moment.int8.calibrator.startswith("mxnet") and _is_misnamed(graph, node)
        ),
        effect=Shows(Symptom.UNCALIBRATED, at=(Quantize,)),
        source=_PASS,
        workaround="Use one of opcfg's calibrators.",
        script=f"""
            net = similar_in_int8(mx.sym.elemwise_mul({DATA}, mx.sym.var("data1")), data=(4, 8))
            assert net.tojson().count("min_calib_range") >= 3
        """,
    ),
    Defect(
        "int8-product-unsigned",
        "An operand that is given the type uint8 raises.",
        severity=SERIOUS,
        operators="elemwise_mul",
        int8=True,
        when=lambda scene, node: any(is_unsigned(scene, source) for source in node.sources),
        effect=Raises("data type do not match specified type.Expected: unsigned char"),
        source="src/operator/quantization/quantized_elemwise_mul.cc: QuantizedElemwiseMulOpType",
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or use `quantized_dtype='int8'`.",
        script=quantizes_rightly(
            f'mx.sym.elemwise_mul({DATA}, mx.sym.var("data1"))', 'data=(4, 8), unsigned=["data1"]'
        ),
    ),
    Defect(
        "int8-attention-types",
        "The quantizer makes a graph that raises, unless the attention weights are uint8 and the "
        "values int8.",
        severity=EDGE,
        operators="_contrib_interleaved_matmul_selfatt_valatt",
        int8=True,
        when=lambda scene, node: [is_unsigned(scene, s) for s in node.sources] != [False, True],
        effect=Raises("selfatt_valatt.*Type inconsistent"),
        source="src/operator/subgraph/mkldnn/mkldnn_transformer.cc: SgMKLDNNSelfAttValAttInferType",
        builds=(V1,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or calibrate with `quantized_dtype='auto'` on weights from "
        "a softmax.",
        script=quantizes_rightly(
            f'mx.sym.contrib.interleaved_matmul_selfatt_valatt({DATA}, mx.sym.var("data1"), '
            "heads=2)",
            "data=(4, 1, 12), data1=(2, 4, 4)",
        ),
    ),
    Defect(
        "int8-attention-reads-freed-weights",
        "The first call of fused int8 attention frees its copy of the attention weights before it "
        "reads them. The result is right only while a memory pool leaves that buffer alone.",
        severity=EDGE,
        operators="batch_dot",
        int8=True,
        when=lambda graph, node: (
            _is_attention(graph, node.input("rhs")) and not _is_scores(graph, node)
        ),
        effect=Garbage(),
        source="src/operator/subgraph/dnnl/dnnl_transformer.cc: DNNLSelfAttValAttOp::Initialize",
        builds=(V2,),
        cure=WITH_POOL,
        workaround="Leave MXNET_CPU_MEM_POOL_TYPE unset, and do not run two models at once.",
        script="""
            if mx.__version__ > "2":
                sym, data = mx.sym, mx.sym.var("data")
                part = sym._internal._split_v2(data, axis=-1, sections=3, indices=())[2]
                part = sym.npx.reshape(part.as_np_ndarray(), (-2, -2, 2, -1))
                values = sym.SwapAxis(part.as_nd_ndarray(), dim1=1, dim2=2)
                net = sym.batch_dot(sym.softmax(sym.var("data1")), values).as_np_ndarray()
                net = sym.npx.reshape(sym.np.transpose(net, (0, 2, 1, 3)), (-2, -2, -1))
                similar_in_int8(net.as_nd_ndarray(), data=(4, 3, 12), data1=(4, 2, 3, 3))
        """,
    ),
    Defect(
        "int8-attention-uncalibrated",
        "Without calibration, fused attention scores get a range of 0, so they are all 0.",
        severity=SERIOUS,
        operators="_contrib_interleaved_matmul_selfatt_qk batch_dot",
        int8=True,
        when=lambda graph, node, moment: is_dynamic(moment) and _is_scores(graph, node),
        effect=Computes(lambda right: 0 * right()),
        source="src/operator/subgraph/dnnl/dnnl_transformer.cc: SgDNNLSelfAttQKOp::Initialize",
        cure=LEAVE_IN_FLOAT,
        workaround="Calibrate, or exclude the layer.",
        script=f"""
            data = {DATA}
            if mx.__version__ < "2":
                net = mx.sym.contrib.interleaved_matmul_selfatt_qk(data, heads=2)
            else:
                parts = mx.sym._internal._split_v2(data, axis=-1, sections=3, indices=())
                q, k = (parts[i].as_np_ndarray() for i in (0, 1))
                q, k = (mx.sym.npx.reshape(x, (-2, -2, 2, -1)) for x in (q, k))
                q, k = (mx.sym.SwapAxis(x.as_nd_ndarray(), dim1=1, dim2=2) for x in (q, k))
                net = mx.sym.batch_dot(q, k, transpose_b=True)
            similar_in_int8(net, data=(4, 3, 12), {UNCALIBRATED})
        """,
    ),
    Defect(
        "int8-output-with-float-user",
        "A quantized result that is an output of the graph, and also feeds an operator that stays "
        "in float32, is dequantized twice. The graph is broken, and mostly crashes the process.",
        severity=SERIOUS,
        operators=" ".join(QUANTIZABLE),
        int8=True,
        when=_is_returned_and_used_in_float,
        effect=Corrupts(),
        source=_PASS,
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        aliases=("int8-copy-of-branch", "int8-reshape-as-output"),
        script=f"""
            conv = {CONV}
            similar_in_int8(mx.sym.Group([conv, mx.sym.negative(conv)]), {IMAGE})
        """,
    ),
    Defect(
        "int8-float-output-shared",
        "A calibrated layer is made to give floats although something else still needs its "
        "integers, and MXNet raises or crashes. It happens if the layer is an output of the graph "
        "twice, and on 1.9.1 if a dense layer has both quantized and float32 users.",
        severity=EDGE,
        operators="FullyConnected Convolution",
        int8=True,
        when=_shares_requantize,
        effect=Corrupts(),
        source="src/operator/subgraph/dnnl/dnnl_post_quantize_property.h: "
        "SgDNNLPostQuantizeSelector::SelectOutput",
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        script=f"""
            fc = {DENSE}
            similar_in_int8(mx.sym.Group([fc, fc]), data=(4, 8))
        """,
    ),
]
