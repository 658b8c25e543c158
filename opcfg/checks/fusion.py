"""`fusion`: the backend made what it should of the graph, and that computes the same."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.kernels import Primitive
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.model import Model
from opcfg.backend.onednn import expected_primitives
from opcfg.backend.signatures import Unsupported
from opcfg.checks.mutation import judge_inputs
from opcfg.checks.trial import Trial
from opcfg.numerics.arrays import widen
from opcfg.numerics.compare import compare_all
from opcfg.numerics.reference import ReferenceFailed
from opcfg.spec.op import Fused


def check_fusion(trial: Trial) -> None:
    expected = trial.subject.expected()
    unfused, held = [], [False]
    with trial.stage("unfused graph"):
        unfused = Model(trial.unfused, symbols.needs_numpy_shapes(trial.graph)).run(
            trial.graph.data
        )
        held = [trial.note(comparison) for comparison in compare_all(unfused, expected)]
    prove_fused(trial)
    model = trial.model()
    arrays = model.arrays(trial.graph.data)
    already_ran = len(trial.trace.primitives())
    outputs = model.call(arrays)
    is_right = trial.judge(outputs, expected)
    _prove_executed(trial, trial.trace.primitives()[already_ran:])
    with trial.stage("inputs"):
        judge_inputs(trial, arrays)
    if not is_right:
        return
    if all(held):
        with trial.stage("against the unfused graph"):
            # Each may be off by the allowed error, in opposite directions.
            trial.judge(
                outputs,
                [
                    replace(right, values=widen(plain), allowed=2 * np.asarray(right.allowed))
                    for right, plain in zip(expected, unfused, strict=True)
                ],
            )
    with trial.stage("second call"):
        trial.judge(model.call(model.arrays(trial.graph.data)), expected)
    with trial.stage("export and reload"):
        reloaded = model.reloaded()
        trial.judge(reloaded.call(reloaded.arrays(trial.graph.data)), expected)


def require_valid_neighbour(trial: Trial) -> None:
    """Neighbours are made blindly, and one whose shapes do not fit is no graph to fuse."""
    try:
        with shape_semantics(symbols.needs_numpy_shapes(trial.graph)):
            symbols.infer_shapes(trial.unfused, {k: v.shape for k, v in trial.graph.data.items()})
        symbols.infer_dtypes(trial.unfused, {k: v.dtype.name for k, v in trial.graph.data.items()})
        trial.subject.expected()
    except (load_mxnet().MXNetError, IndexError, ReferenceFailed) as error:
        reason = f"this generated case is not a valid graph ({error_text(error)})"
        raise Unsupported(reason) from error


def prove_fused(trial: Trial) -> None:
    """Holds that the graph has exactly the nodes that its entry expects, if it expects any."""
    if trial.case.subgraph is None:
        return
    wanted = subgraphs.expected_nodes(trial.case.subgraph, trial.unfused)
    got = _flagged(subgraphs.operator_nodes(trial.symbol), wanted or [])
    trial.observed["nodes"] = got
    if wanted is not None:
        right = _flagged(wanted, wanted)
        message = f"expected the nodes {', '.join(right)}, got {', '.join(got)}"
        trial.require(sorted(got) == sorted(right), "unfused", message)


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


def _prove_executed(trial: Trial, ran: Sequence[Primitive]) -> None:
    executed = [(primitive.kind, primitive.post_ops) for primitive in ran]
    if not all(values.size for values in trial.graph.data.values()):
        return
    for kind, post_ops in expected_primitives(trial.symbol):
        message = (
            f"oneDNN should have executed {'+'.join([kind, *post_ops])}, "
            f"but ran {', '.join(map(str, ran)) or 'nothing'}"
        )
        if trial.require((kind, post_ops) in executed, "not-executed", message):
            executed.remove((kind, post_ops))
