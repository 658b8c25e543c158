"""The chains of nodes that the passes fuse into a convolution, a dense layer or a BatchNorm."""

from opcfg.defects.passes.walk import has_option, in_order, readers, stripped
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Node

SUMS = ("elemwise_add", "_npi_add")

_FUNCTIONS = "square sqrt exp abs _npi_square _npi_sqrt _npi_exp _npi_absolute"

ACTIVATIONS = f"Activation LeakyReLU clip {_FUNCTIONS}"


def is_post_op(node: Node, head: Node, int8: bool) -> bool:
    """Whether oneDNN applies this function inside a convolution or a dense layer."""
    is_dense, kind = head.operator == "FullyConnected", node.attrs.get("act_type", "leaky")
    if node.operator == "Activation":
        return bool(kind == "relu" if int8 else kind != "softsign")
    if node.operator == "LeakyReLU":
        return kind in ("leaky", "gelu") or (is_dense and kind == "elu")
    if node.operator == "clip":
        return bool(node.attrs.get("a_min") == 0)
    if node.release == 1 and node.operator.startswith("_npi_"):
        return False
    return is_dense and node.operator in (("abs", "_npi_absolute") if int8 else _FUNCTIONS.split())


def _is_relu(node: Node) -> bool:
    return node.operator == "relu" or (
        node.operator == "Activation" and node.attrs.get("act_type") == "relu"
    )


def has_fused_kernel(scene: Scene, head: Node) -> bool:
    """The passes for convolutions and dense layers look at dtypes, if they are told them."""
    is_layer = head.operator == "FullyConnected" or (
        head.operator == "Convolution" and len(head.attrs["kernel"]) in (2, 3)
    )
    if not is_layer:
        return False
    is_blind = has_option(scene.moment, "skip_infer")
    return is_blind or scene.dtype_of(head.input("data")) in ("float32", "bfloat16")


def _chain_from(scene: Scene, head: Node) -> list[Node]:
    """A layer, and then the nodes that are fused into it."""
    graph, int8, is_2 = stripped(scene.graph), scene.moment.int8 is not None, head.release > 1
    chain = [head]
    if head.operator == "Convolution":
        sums = SUMS if is_2 else SUMS[:1]
        stages = [
            lambda node: node.operator == "BatchNorm",
            lambda node: node.operator in sums,
            lambda node: (
                is_post_op(node, head, int8)
                and not (int8 and node.operator == "clip" and chain[-1].operator in sums)
            ),
        ]
    else:
        stages = [
            lambda node: is_post_op(node, head, int8),
            lambda node: is_2 and node.operator == "elemwise_add",
        ]
    for fits in stages:
        after = readers(graph, chain[-1])
        if len(after) == 1 and fits(after[0]):
            chain += after
    return chain


def chain_of(scene: Scene) -> list[Node]:
    """All that is fused with the scene's node, in order. It is empty if the node is left alone."""

    def chains() -> dict[str, list[Node]]:
        graph, found = stripped(scene.graph), dict[str, list[Node]]()
        # One pass after the other, and none takes what an earlier one has taken.
        for head in sorted(in_order(graph), key=lambda node: node.operator != "Convolution"):
            if has_fused_kernel(scene, head):
                chain = _chain_from(scene, head)
                free = next((n for n, node in enumerate(chain) if node.name in found), None)
                found |= {node.name: chain[:free] for node in chain[:free]}
        for head in graph.find("BatchNorm"):
            after = readers(graph, head)
            is_free = head.release > 1 and not scene.moment.int8 and head.name not in found
            if is_free and len(after) == 1 and _is_relu(after[0]):
                found |= {node.name: [head, *after] for node in (head, *after)}
        return found

    key = "fused chains", scene.moment.fusion, scene.moment.quantization
    return scene.answers.kept(key, chains).get(scene.node.name, [])


def is_in(scene: Scene, layer: str) -> bool:
    """Whether the node is part of a fused node that starts with this operator."""
    return any(head.operator == layer for head in chain_of(scene)[:1])


def around(scene: Scene) -> tuple[list[Node], list[Node]]:
    """The members of its fused node that come before the scene's node, and after it."""
    chain = chain_of(scene)
    place = next((n for n, node in enumerate(chain) if node.name == scene.node.name), 0)
    return chain[:place], chain[place + 1 :]
