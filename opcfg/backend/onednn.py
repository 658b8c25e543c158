"""Which oneDNN primitive, with which post-ops, stands behind each fused node."""

from opcfg.graph.graph import Graph, Node

_PRIMITIVES = {
    "_sg_onednn_conv": "convolution",
    "_sg_onednn_fully_connected": "inner_product",
    "_sg_onednn_batch_dot": "matmul",
    "_sg_onednn_selfatt_qk": "matmul",
    "_sg_onednn_selfatt_valatt": "matmul",
    "_contrib_BatchNormWithReLU": "batch_normalization",
}
_POST_OPS = {
    "relu": "eltwise_relu",
    "leaky": "eltwise_relu",
    "sigmoid": "eltwise_logistic",
    "log_sigmoid": "eltwise_logsigmoid",
    "tanh": "eltwise_tanh",
    "softrelu": "eltwise_soft_relu",
    "mish": "eltwise_mish",
    "gelu": "eltwise_gelu_erf",
    "elu": "eltwise_elu",
    "clip": "eltwise_bounded_relu",
    "square": "eltwise_square",
    "sqrt": "eltwise_sqrt",
    "exp": "eltwise_exp",
    "abs": "eltwise_abs",
    "absolute": "eltwise_abs",
    "elemwise_add": "sum",
    "add": "sum",
}


def expected_primitives(fused: Graph) -> list[tuple[str, tuple[str, ...]]]:
    """What oneDNN must execute for the graph's fused nodes, going by the operators they hold."""
    expected = []
    for node in fused.find(*_PRIMITIVES):
        kind = _PRIMITIVES[node.operator]
        names = map(_function, node.held if kind in ("convolution", "inner_product") else [])
        expected.append((kind, tuple(_POST_OPS[name] for name in names if name in _POST_OPS)))
    return expected


def _function(node: Node) -> str:
    if node.operator in ("Activation", "LeakyReLU"):
        return str(node.attrs.get("act_type", "leaky"))
    return node.facts.operator.removeprefix("_npi_")
