"""What the quantizer fuses, and the types and ranges that it gives to values."""

from collections.abc import Callable, Iterable

import numpy as np

from opcfg.defects.passes.walk import is_removable
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Call, Moment
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import STEPS, reach
from opcfg.spec.args import Link
from opcfg.spec.int8_variants import QUANTIZABLE

_REARRANGING = ("Reshape", "transpose", "_npi_transpose", "_npx_reshape")
"""MXNet 1 has no int8 form of these."""
_KEEP_TYPE = ("Flatten", "Pooling", *_REARRANGING)
_ALWAYS_QUANTIZED = (
    "Convolution",
    "FullyConnected",
    "batch_dot",
    "_contrib_interleaved_matmul_selfatt_qk",
    "_contrib_interleaved_matmul_selfatt_valatt",
)


def is_dynamic(moment: Moment) -> bool:
    return moment.int8 is not None and not moment.int8.is_calibrated


def producer_of(graph: Graph, source: object) -> Node | None:
    node = graph.producer(source)
    return producer_of(graph, node.sources[0]) if node and is_removable(node) else node


def users_of(graph: Graph, node: Node) -> list[Node]:
    groups = (users_of(graph, user) if is_removable(user) else [user] for user in graph.users(node))
    return [user for group in groups for user in group]


def fused_from(graph: Graph, source: object, operator: str) -> Node | None:
    """The node that makes `source`, if it is this operator and has no other user."""
    node = producer_of(graph, source)
    return node if node and node.operator == operator and len(users_of(graph, node)) == 1 else None


def convolution_of(graph: Graph, source: object) -> Node | None:
    """The convolution that makes `source`, alone or with a BatchNorm."""
    norm = fused_from(graph, source, "BatchNorm")
    layer = fused_from(graph, norm.input("data") if norm else source, "Convolution")
    return layer if layer and len(layer.attrs["kernel"]) > 1 else None


def convolution_sum_of(graph: Graph, source: object) -> Node | None:
    """The convolution that is fused with the sum that makes `source`."""
    total = fused_from(graph, source, "elemwise_add") or fused_from(graph, source, "_npi_add")
    layers = (convolution_of(graph, operand) for operand in (total.sources if total else ()))
    return next(filter(None, layers), None)


def dense_of(graph: Graph, source: object) -> Node | None:
    return fused_from(graph, source, "FullyConnected")


def is_relu(node: Node) -> bool:
    return node.operator == "Activation" and node.attrs["act_type"] == "relu"


def _is_dense_post_op(node: Node) -> bool:
    if node.operator == "LeakyReLU":
        return node.attrs.get("act_type", "leaky") in ("leaky", "gelu", "elu")
    if node.operator == "clip":
        return bool(node.attrs["a_min"] == 0)
    is_absolute = node.operator == "abs" or (node.operator == "_npi_absolute" and node.release > 1)
    return is_absolute or is_relu(node)


def activated_layer(graph: Graph, node: Node) -> Node | None:
    """The layer that this activation is fused into."""
    if not _is_dense_post_op(node):
        return None
    source = node.sources[0]
    if node.operator == "clip":
        return dense_of(graph, source) or convolution_of(graph, source)
    if node.operator in ("abs", "_npi_absolute") or node.attrs.get("act_type") == "elu":
        return dense_of(graph, source)
    return (
        dense_of(graph, source)
        or convolution_of(graph, source)
        or convolution_sum_of(graph, source)
    )


def head_of(graph: Graph, node: Node) -> Node:
    """The layer whose result stands for the node's once the graph is fused, or else the node."""
    before = producer_of(graph, node.sources[0]) if node.sources else None
    if before and before.operator == "FullyConnected" and _is_dense_post_op(node):
        return before  # With other users too, the pass may drop the activation.
    if node.operator == "BatchNorm":
        return fused_from(graph, node.input("data"), "Convolution") or node
    if node.operator == "elemwise_add" or (node.operator == "_npi_add" and node.release > 1):
        return next(filter(None, (convolution_of(graph, s) for s in node.sources)), node)
    return activated_layer(graph, node) or node


def users_once_fused(graph: Graph, head: Node) -> list[Node]:
    members = (member for member in graph.nodes if head_of(graph, member) is head)
    users = (head_of(graph, user) for member in members for user in users_of(graph, member))
    return [user for user in users if user is not head]


def times_returned(graph: Graph, head: Node) -> int:
    made = (producer_of(graph, source) for source in graph.outputs or [graph.output(0)])
    return sum(head_of(graph, node) is head for node in made if node)


def has_int8_form(node: Node) -> bool:
    if node.operator == "Activation":
        return is_relu(node)
    return node.operator in QUANTIZABLE and (node.release > 1 or node.operator not in _REARRANGING)


def is_quantized(graph: Graph, node: Node, moment: Moment) -> bool:
    """In `smart` mode, all but the layers stay in float32 unless they lie between two layers."""

    def reaches_layer(start: Node, step: Callable[[Node], Iterable[Node | None]]) -> bool:
        if head_of(graph, start).operator in _ALWAYS_QUANTIZED:
            return True
        return has_int8_form(start) and any(reaches_layer(n, step) for n in step(start) if n)

    if not (moment.int8 and moment.int8.mode == "smart"):
        return has_int8_form(node)
    follows = reaches_layer(node, lambda n: (producer_of(graph, source) for source in n.sources))
    return follows and reaches_layer(node, lambda n: users_of(graph, n))


def is_unsigned(scene: Scene, source: Source) -> bool:
    """Whether a quantized node gets this value as uint8."""
    setting, graph = scene.moment.int8, scene.graph
    assert setting
    node = producer_of(graph, source)
    if node and node.operator in _KEEP_TYPE and setting.mode == "full":
        return is_unsigned(scene, node.sources[0])
    if node and setting.is_calibrated:  # A fused layer chooses its own type.
        if node.sources and activated_layer(graph, node):
            return node.operator != "LeakyReLU"
        if node.operator in ("Convolution", "FullyConnected") or convolution_of(graph, source):
            return False
        is_own_sum = node.operator == "elemwise_add" and head_of(graph, node) is node
        if is_own_sum and all(is_unsigned(scene, operand) for operand in node.sources):
            return True
    if setting.dtype == "auto" and setting.is_calibrated:
        return bool(scene.values(source).min() >= 0)
    return setting.dtype == "uint8"


def largest_of(scene: Scene, source: Source, call: Call | None = None) -> float:
    return float(np.abs(scene.values(source, call)).max())


def top_of(scene: Scene, node: Node) -> float:
    """The end of the calibrated range of a node's result."""
    ends = scene.range_of(Link(node.name))
    assert ends
    return reach(ends)


def folded_weight(scene: Scene, layer: Node) -> tuple[Array, Array]:
    """The weights, and what a BatchNorm that is fused with the layer multiplies each filter by."""
    weight, users = scene.values(layer.input("weight")), users_of(scene.graph, layer)
    factor = np.ones(len(weight))
    if layer.operator == "Convolution" and [user.operator for user in users] == ["BatchNorm"]:
        attrs, inputs = users[0].attrs, users[0].bind(scene.values)
        gamma = 1 if attrs.get("fix_gamma", True) else inputs["gamma"]
        factor = gamma / np.sqrt(inputs["moving_var"] + attrs.get("eps", 1e-3))
    return weight, factor.reshape(-1, *[1] * (weight.ndim - 1))


def as_int8(values: Array, step: float) -> Array:
    """Values that are stored as uint8 in steps of this size, with their bytes read as int8."""
    held = np.clip(values, 0, 255 * step)
    wrapped = np.where(held < 127.5 * step, held, held - 256 * step)
    # Within a step of each operand from the edge, rounding decides whether a value wraps.
    return np.where(np.abs(held - 127.5 * step) < 2 * step, np.nan, wrapped)


def doubled(values: Array, top: float) -> Array:
    """They are also stored on uint8's scale for 0 to `top`, and read on int8's."""
    return as_int8(values * STEPS["uint8"] / STEPS["int8"], top / STEPS["int8"])
