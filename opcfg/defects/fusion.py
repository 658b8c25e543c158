"""Defects of oneDNN's graph passes and fused operators."""

from typing import Any

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.selectors import comes_from, consumers, is_empty, is_output, is_shared, producer
from opcfg.spec.args import Link
from opcfg.spec.case import Case, Node

WRONG = "value shape lost-nan not-finite"
BROKEN = f"{WRONG} exception crash"
SUMS = "elemwise_add _npi_add"

_CONV = """
    data = mx.sym.var("data")
    conv = mx.sym.Convolution(data, kernel=(1, 1), num_filter=4, name="conv")
"""
_DENSE = """
    fc = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
"""
_BN = """
    bn = mx.sym.BatchNorm(mx.sym.var("data"), fix_gamma=False, eps=0.1, name="bn")
    relu = mx.sym.Activation(bn, act_type="relu")
"""
_HEADS = """
    parts = mx.sym._internal._split_v2(mx.sym.var("data"), axis=-1, sections=3, indices=())
    def heads(part):
        split = mx.sym.npx.reshape(part.as_np_ndarray(), (-2, -2, 3, -1))
        return mx.sym.SwapAxis(split.as_nd_ndarray(), dim1=1, dim2=2)
    q, k = heads(parts[0]), heads(parts[1])
"""
_IMAGE, _MATRIX, _TOKENS = "data=(2, 4, 3, 3)", "data=(2, 4)", "data=(2, 3, 27)"


def _check(setup: str, net: str, shape: str, more: str = "") -> str:
    return f"{setup}    same_when_fused({net}, {shape}{more})\n"


def _fuses(name: str, summary: str, *, stage: str = "^(?!unfused graph)", **fields: Any) -> Defect:
    return Defect(name, summary, stage=stage, fused=True, **fields)


def _is_inner_output(case: Case, node: Node) -> bool:
    return is_output(case, node) and bool(consumers(case, node))


def _exposes_a_member(case: Case) -> bool:
    return any(_is_inner_output(case, node) for node in case.nodes if node.name != "inserted")


def _is_textbook_attention(case: Case, node: Node) -> bool:
    """Whether a `batch_dot` is one of the two that the attention passes take it for."""
    lhs, rhs = (_head_source(case, node.args[side]) for side in ("lhs", "rhs"))
    transposes = (node.args.get("transpose_a", False), node.args.get("transpose_b", False))
    return (lhs, rhs, transposes) in [(0, 1, (False, True)), (None, 2, (False, False))]


def _head_source(case: Case, edge: object) -> object:
    """Which third of a projection an operand holds, if it is cut into heads in the usual way."""
    swap = producer(case, edge)
    if swap is None or {swap.args.get("dim1"), swap.args.get("dim2")} != {1, 2}:
        return None
    reshape = producer(case, swap.args["data"])
    part = reshape and reshape.args.get("a")
    split = producer(case, part)
    if (
        isinstance(part, Link)
        and split
        and (split.args.get("sections"), split.args.get("axis")) == (3, -1)
    ):
        return part.port
    return None


def _is_shared_step(case: Case, node: Node) -> bool:
    if node.facts.operator == "_split_v2":  # It has several consumers in any case.
        return _is_inner_output(case, node) or len(consumers(case, node)) > case.ops.count(
            "SwapAxis"
        )
    return "_split_v2" in case.ops and is_shared(case, node)


DEFECTS = [
    _fuses(
        "fusion-swallows-output",
        "A result that is also an output of the graph is fused into its consumer all the same. "
        "Both outputs then hold the same values, or the pass raises.",
        operators="Convolution FullyConnected BatchNorm",
        symptoms=f"{BROKEN} mutation",
        when=_exposes_a_member,
        workaround="Return `identity(x)` of a convolution; put `identity` before a dense layer's "
        "consumers.",
        script=_check(
            _CONV, 'mx.sym.Group([conv, mx.sym.Activation(conv, act_type="relu")])', _IMAGE
        ),
    ),
    _fuses(
        "dense-fusion-ignores-branch",
        "A dense layer with two consumers is fused with one of them, and the other gets a wrong "
        "input.",
        operators="FullyConnected",
        symptoms=BROKEN,
        when=lambda case, node: len({other.name for other in consumers(case, node)}) > 1,
        script=_check(
            _DENSE,
            'mx.sym.Group([mx.sym.negative(fc), mx.sym.Activation(fc, act_type="relu")])',
            _MATRIX,
        ),
    ),
    _fuses(
        "conv-batchnorm-axis",
        "BatchNorm is folded into the filters whatever its `axis`. The result is wrong if the "
        "sizes "
        "happen to match, and an error or a stray read if not.",
        operators="BatchNorm",
        symptoms=BROKEN,
        when=lambda case, data, axis: axis != 1 and comes_from(case, data, "Convolution"),
        workaround="Set MXNET_DISABLE_ONEDNN_FUSE_CONV_BN=1 (MKLDNN on 1.9.1).",
        script=_check(_CONV, 'mx.sym.BatchNorm(conv, axis=3, name="bn")', "data=(2, 4, 3, 4)"),
    ),
    _fuses(
        "conv-batchnorm-statistics",
        "With `output_mean_var`, the mean and variance become copies of the main output.",
        operators="BatchNorm",
        symptoms="shape",
        when=lambda case, data, output_mean_var: (
            output_mean_var and comes_from(case, data, "Convolution")
        ),
        script=_check(_CONV, 'mx.sym.BatchNorm(conv, output_mean_var=True, name="bn")', _IMAGE),
    ),
    _fuses(
        "conv-sum-operand-order",
        "With the convolution as the right operand of a sum, or as both, the pass may shuffle the "
        "fused node's inputs and raise. A residual block, whose operands share an ancestor, is "
        "spared.",
        operators=SUMS,
        symptoms="exception",
        message="Error in operator sg_.*_conv.*Shape inconsistent",
        when=lambda case, rhs: comes_from(case, rhs, "Convolution BatchNorm"),
        workaround="Put the convolution on the left.",
        script=_check(_CONV, "mx.sym.elemwise_add(conv, conv)", _IMAGE),
    ),
    _fuses(
        "conv-sum-broadcast",
        "NumPy's `add` is fused as an elementwise sum even when it broadcasts, and then raises.",
        operators="_npi_add",
        symptoms="exception",
        message="could not create a descriptor",
        builds=(V2,),
        when=lambda case, lhs: comes_from(case, lhs, "Convolution BatchNorm"),
        workaround="Use `broadcast_add`.",
        script=_check(
            _CONV,
            '(conv.as_np_ndarray() + mx.sym.var("y").as_np_ndarray()).as_nd_ndarray()',
            f"{_IMAGE}, y=(1, 4, 1, 1)",
        ),
    ),
    _fuses(
        "dense-sum-of-itself",
        "Adding a dense layer's result to itself makes the pass use freed memory, and mostly "
        "crash.",
        operators="elemwise_add",
        symptoms="crash exception",
        message="killed by|entry_top_order_map",
        builds=(V2,),
        when=lambda lhs, rhs: lhs == rhs,
        workaround="Multiply by 2.",
        script=_check(_DENSE, "mx.sym.elemwise_add(fc, fc)", _MATRIX),
    ),
    _fuses(
        "batchnorm-relu-loses-attributes",
        "The fused node is saved without BatchNorm's attributes. After a reload it runs with the "
        "default `eps`, `axis` and `fix_gamma`.",
        operators="BatchNorm",
        symptoms=BROKEN,
        stage="export and reload|^$",
        builds=(V2,),
        when=lambda finding, eps=1e-3, axis=1, fix_gamma=True: (
            (eps, axis, fix_gamma) != (1e-3, 1, True)
            and (finding.stage or finding.symptom == "crash")
        ),
        workaround="Save the unfused graph, and fuse after loading.",
        script=_check(_BN, "relu", _IMAGE, ", reload=True"),
    ),
    _fuses(
        "fused-weights-go-stale",
        "With `static_shape`, a fused node keeps its first weights and ignores new ones.",
        operators="Convolution FullyConnected",
        symptoms=WRONG,
        stage="^static_(alloc|shape), (new data|new shapes|first data again)",
        workaround="Hybridize again after changing weights.",
        debatable="The weights are cached on purpose.",
        script=_CONV
        + """
    net = conv.optimize_for("MKLDNN" if mx.__version__ < "2" else "ONEDNN")
    block = mx.gluon.SymbolBlock(net, [mx.sym.var(name) for name in net.list_inputs()])
    block.hybridize(static_alloc=True, static_shape=True)
    for weight in (1, 2):
        y = block(array([[[[1]]]]), array(np.full((4, 1, 1, 1), weight, "f")), array([0] * 4))
    close(y, np.full((1, 4, 1, 1), 2))
""",
    ),
    _fuses(
        "fusion-ignores-dtype",
        "`batch_dot` and attention are fused in any dtype, and then raise in all but float32.",
        operators="batch_dot",
        symptoms="exception",
        message="Type inconsistent",
        dtypes="float64 bfloat16 float16",
        builds=(V2,),
        script="""
            net = mx.sym.batch_dot(mx.sym.var("a"), mx.sym.var("b"))
            x = {name: array(np.ones((1, 2, 2))) for name in "ab"}
            mx.nd.CachedOp(net.optimize_for("ONEDNN", dict(x), {}, mx.cpu()))(*x.values())
        """,
    ),
    _fuses(
        "fused-batch-dot-empty",
        "Empty operands, which the unfused operator takes, raise or kill the process.",
        operators="batch_dot",
        symptoms="exception crash",
        message="could not create a descriptor|SIGFPE",
        builds=(V2,),
        when=is_empty,
        script="""
            net = mx.sym.batch_dot(mx.sym.var("a"), mx.sym.var("b"))
            same_when_fused(net, a=(0, 3, 5), b=(0, 5, 4))
        """,
    ),
    _fuses(
        "attention-fusion-by-outline",
        "Anything with the outline of attention is replaced by Q.K^T or by weights.V, whatever its "
        "transposes, its order of operands and its way of splitting.",
        operators="batch_dot",
        symptoms=BROKEN,
        builds=(V2,),
        when=lambda case, node: "_split_v2" in case.ops and not _is_textbook_attention(case, node),
        workaround="Put an `identity` between `SwapAxis` and `batch_dot`.",
        script=_check(_HEADS, "mx.sym.batch_dot(k, q, transpose_b=True)", _TOKENS),
    ),
    _fuses(
        "attention-fusion-swallows-heads",
        "A step of attention that is also used elsewhere is replaced there by the fused result, "
        "or the pass crashes.",
        operators="SwapAxis _npx_reshape _npi_transpose _split_v2 batch_dot",
        symptoms=BROKEN,
        builds=(V2,),
        when=_is_shared_step,
        workaround="Put an `identity` between `SwapAxis` and `batch_dot`.",
        script=_check(
            _HEADS, "mx.sym.Group([mx.sym.batch_dot(q, k, transpose_b=True), k])", _TOKENS
        ),
    ),
    _fuses(
        "batchnorm-relu-ignores-dtype",
        "BatchNorm and ReLU are fused in float16 and float64 too, and then raise.",
        operators="BatchNorm",
        symptoms="exception",
        message="only supports oneDNN Backend",
        builds=(V2,),
        script=_BN
        + """
    x = {name: array(np.ones((1, 1) if name == "data" else 1)) for name in relu.list_inputs()}
    net = relu.optimize_for("ONEDNN", dict(x), dict(x), mx.cpu())
    mx.nd.CachedOp(net)(*x.values())
""",
    ),
    _fuses(
        "fused-relu-of-minus-infinity",
        "A ReLU fused into a convolution turns -inf into NaN.",
        operators="Activation",
        symptoms="not-finite",
        values="inf",
        cpu="with AVX-512",
        when=lambda act_type: act_type == "relu",
        script=_CONV
        + """
    backend = "ONEDNN" if mx.__version__ > "2" else "MKLDNN"
    net = mx.sym.Activation(conv, act_type="relu").optimize_for(backend)
    x = [np.full((1, 3, 9, 7), -np.inf, "f"), np.ones((4, 3, 1, 1), "f"), [0] * 4]
    close(mx.nd.CachedOp(net)(*map(array, x)), np.zeros((1, 4, 9, 7)))
""",
    ),
    _fuses(
        "fused-function-drops-nan",
        "Once fused, `clip` and `exp` turn NaN into a number, which they do not on their own.",
        operators="clip exp _npi_exp",
        symptoms="lost-nan",
        script=_DENSE
        + """
    net = mx.sym.clip(fc, 0, 6).optimize_for("ONEDNN" if mx.__version__ > "2" else "MKLDNN")
    close(mx.nd.CachedOp(net)(*map(array, [[[np.nan]], [[1]] * 4, [0] * 4])), [[np.nan] * 4])
""",
    ),
    Defect(
        "fused-sum-of-own-input",
        "With `dedup_subgraph=True`, a convolution that is added to its own input loses an "
        "operand, and crashes or raises.",
        operators="elemwise_add",
        symptoms="crash exception",
        message="killed|input_size",
        builds=(V1,),
        fused=True,
        when=lambda case, rhs: (
            case.subgraph
            and case.subgraph.options.get("dedup_subgraph")
            and isinstance(rhs, Link)
            and rhs.port == "data"
            and comes_from(case, Link(rhs.node), "Convolution")
        ),
        workaround="Leave the option out.",
        script="""
        data = mx.sym.var("data")
        conv = mx.sym.Convolution(data, kernel=(1, 1), num_filter=16, name="conv")
        same_when_fused(conv + data, options={"dedup_subgraph": True}, data=(2, 16, 5, 4))
    """,
    ),
]
