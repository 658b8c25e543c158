"""Holds that a backend made what it should of a graph, and that oneDNN really ran it."""

from collections.abc import Sequence

from opcfg.backend import subgraphs
from opcfg.backend.build import installed
from opcfg.backend.onednn import expected_primitives
from opcfg.graph.program import Fuse
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.op import Fused
from opcfg.trial.finding import GRAPH
from opcfg.trial.scope import Assessment, Scope


def assess_nodes(scope: Scope, found: Assessment) -> None:
    """The graph has exactly the nodes that its entry expects, if it expects any."""
    action, fused = scope.moment.action, scope.seen.fused
    if not (isinstance(action, Fuse) and action.subgraph and fused and scope.holds_structure):
        return
    wanted = subgraphs.expected_nodes(action.subgraph, scope.moment.graph)
    got = found.observed["nodes"] = _flagged(subgraphs.operator_nodes(fused), wanted or [])
    if wanted is not None:
        right = _flagged(wanted, wanted)
        message = f"expected the nodes {', '.join(right)}, got {', '.join(got)}"
        message += "".join(f"; {switch} is set" for switch in installed().fusion_switches)
        found.require(GRAPH, sorted(got) == sorted(right), Symptom.UNFUSED, message)


def _flagged(nodes: Sequence[Fused], wanted: Sequence[Fused]) -> list[str]:
    """Nodes as text, with every fusion flag that is set and any other attribute that is wanted."""
    asked = {(node.operator, name) for node in wanted for name in node.attrs}
    texts = []
    for node in nodes:
        # Booleans read "true" on convolutions and "True" on the others.
        attrs = {name: str(value).lower() for name, value in sorted(node.attrs.items())}
        shown = {
            name: value
            for name, value in attrs.items()
            if (name.startswith("with_") or (node.operator, name) in asked) and value != "false"
        }
        texts.append(repr(Fused(node.operator, shown)))
    return texts


def assess_primitives(scope: Scope, found: Assessment) -> None:
    """The call that follows a fusion executes each fused node's primitive, with its post-ops."""
    fused, ran = scope.earlier and scope.earlier[-1].fused, scope.seen.primitives
    is_filled = all(values.size for values in scope.answers.graph.data.values())
    if not (fused and scope.seen.outputs and is_filled and scope.holds_structure):
        return
    executed = [(primitive.kind, primitive.post_ops) for primitive in ran]
    for kind, post_ops in expected_primitives(fused):
        message = (
            f"oneDNN should have executed {'+'.join([kind, *post_ops])}, "
            f"but ran {', '.join(map(str, ran)) or 'nothing'}"
        )
        if found.require(GRAPH, (kind, post_ops) in executed, Symptom.NOT_EXECUTED, message):
            executed.remove((kind, post_ops))
