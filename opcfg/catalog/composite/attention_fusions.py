"""Both halves of self-attention, in the layout that each release fuses."""

from typing import Any

from opcfg.catalog.layers.attention import BATCH
from opcfg.spec import UNFUSED, Op, Subgraph, fused, link, normal
from opcfg.spec.op import Missing

QK, VALATT = "_sg_onednn_selfatt_qk", "_sg_onednn_selfatt_valatt"
HEADS, LENGTH = 3, 5
OTHER_LAYOUT = Missing("MXNet 1 fuses attention only in the layout of the selfatt.* entries")


def heads(name: str, source: Any) -> dict[str, Any]:
    """Arguments that turn (batch, length, width) into (batch, heads, length, depth)."""
    return {
        f"{name}.a": source,
        f"{name}.newshape": (-2, -2, HEADS, -1),
        f"{name}_heads.data": link(name),
    }


def head_nodes(*names: str) -> dict[str, str]:
    pairs = (((name, "_npx_reshape"), (f"{name}_heads", "SwapAxis")) for name in names)
    return dict(node for pair in pairs for node in pair)


# Queries, keys and values side by side. Length and depth are equal in one variation, so that
# neighbours with other axes or transposes are still valid graphs.
SPLIT = {"split.data": normal(BATCH, LENGTH, 36), "split.axis": -1, "split.sections": 3}
SCORES = {"dot.lhs": link("q_heads"), "dot.rhs": link("k_heads"), "dot.transpose_b": True}

ENTRIES = [
    Op(
        "_sg_onednn_selfatt_qk_split",
        nodes={"split": "_split_v2", **head_nodes("q", "k"), "dot": "batch_dot"},
        args={**SPLIT, **heads("q", link("split", 0)), **heads("k", link("split", 1)), **SCORES},
        variations={"square": {"split.data": normal(BATCH, HEADS, 3 * HEADS * HEADS)}},
        subgraph=Subgraph([fused(QK, heads=HEADS)], on_mxnet1=OTHER_LAYOUT),
    ),
    # No release has the form with separate queries and keys; its product alone is fused.
    Op(
        QK,
        nodes={**head_nodes("q", "k"), "dot": "batch_dot"},
        args={**heads("q", normal(BATCH, 5, 12)), **heads("k", normal(BATCH, 7, 12)), **SCORES},
        subgraph=Subgraph(
            [*head_nodes("q", "k").values(), "_sg_onednn_batch_dot"], on_mxnet1=OTHER_LAYOUT
        ),
    ),
    Op(
        VALATT,
        nodes={
            "weights": "softmax",  # the pass leaves the graph alone if these are a variable
            "split": "_split_v2",
            **head_nodes("v"),
            "dot": "batch_dot",
            "swap": "_npi_transpose",
            "merge": "_npx_reshape",
        },
        args={
            "weights.data": normal(BATCH, HEADS, LENGTH, LENGTH),
            **SPLIT,
            **heads("v", link("split", 2)),
            "dot.lhs,dot.rhs": (link("weights"), link("v_heads")),
            "swap.a,swap.axes": (link("dot"), (0, 2, 1, 3)),
            "merge.a,merge.newshape": (link("swap"), (-2, -2, -1)),
        },
        variations={
            "square": {
                "weights.data": normal(BATCH, HEADS, HEADS, HEADS),
                "split.data": normal(BATCH, HEADS, 3 * HEADS * HEADS),
            }
        },
        subgraph=Subgraph(["softmax", fused(VALATT, heads=HEADS)], on_mxnet1=OTHER_LAYOUT),
    ),
    *(
        Op(
            f"selfatt.{half}",
            based_on=f"_contrib_interleaved_matmul_selfatt_{half}",
            subgraph=Subgraph(UNFUSED, on_mxnet1=[operator]),
        )
        for half, operator in (("qk", QK), ("valatt", VALATT))
    ),
]
