"""Parts of records that several families share."""

from typing import Any

from opcfg.defects.conditions import adds_to, has_empty_operand, is_frozen, is_unused
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    BACKWARD,
    FORWARD,
    INFERENCE,
    Actions,
    Buffer,
    Formula,
    Garbage,
    Raises,
    Shows,
)
from opcfg.defects.record import EDGE, SERIOUS, Defect
from opcfg.defects.rewrites import KEEP_FIRST_OUTPUT, times_one, with_stated_outputs
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import Fuse
from opcfg.graph.terms import rerouted
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link

OVERWRITES = "Under `grad_req='add'`, the gradient overwrites the buffer."


PASSES = "src/operator/subgraph/dnnl"

FROM_FUSING: Actions = (Fuse, *INFERENCE)
"""A graph that a pass has miswired fails in a later pass, or else when it is first used."""


POWERS = (
    "_power broadcast_power _power_scalar _rpower_scalar _npi_power _npi_power_scalar "
    "_npi_rpower_scalar"
)


ROUNDINGS = "_npi_ceil _npi_floor _npi_trunc _npi_fix _npi_rint"

REAL_FUNCTIONS = (
    "_npi_exp _npi_expm1 _npi_log _npi_log2 _npi_log10 _npi_log1p _npi_sqrt _npi_cbrt _npi_sin "
    "_npi_cos _npi_tan _npi_arcsin _npi_arccos _npi_arctan _npi_sinh _npi_cosh _npi_tanh "
    "_npi_arcsinh _npi_arccosh _npi_arctanh _npi_degrees _npi_radians"
)


def kept_beside_empty(
    name: str, what: str, of: str = "", when: Formula | None = None, **fields: Any
) -> Defect:
    return Defect(
        name,
        f"{what} is not written. The buffer keeps the previous step's values, where it should "
        "be zero.",
        severity=EDGE,
        when=has_empty_operand,
        effect=Buffer(held=1, new=0, of=of, when=when),
        workaround="Skip empty batches, or zero the gradients first.",
        **fields,
    )


def silent_zero(name: str, what: str, call: str, **fields: Any) -> Defect:
    """`call` is the text of the first operator's arguments, for which the slope is not 0."""
    operator = fields["operators"].split()[0]
    return Defect(
        name,
        f"The gradient of {what} is 0, with no error, so what comes before it does not learn.",
        effect=Buffer(new=0),
        script=f'assert gradients("{operator}", {call})[0].any()',
        **{"severity": SERIOUS, **fields},
    )


def spoils_head(name: str, how: str, call: str, **fields: Any) -> Defect:
    """`call` is the text of the first operator's arguments, with `head` as its head gradient."""
    operator = fields["operators"].split()[0]
    return Defect(
        name,
        f"{how} In `x + f(y)`, `x` can then get a wrong gradient.",
        severity=SERIOUS,
        effect=(
            Shows(Symptom.MUTATION, at=BACKWARD),
            Garbage(at=BACKWARD, when=lambda graph, node: graph.users(node)),
        ),
        cure=Rewrite(_with_own_head),
        workaround="Multiply its result by 1.",
        script=f"""
            head = array(np.ones((1, 1, 1)))
            gradients("{operator}", {call})
            close(head, [[[1]]])
        """,
        **fields,
    )


def _with_own_head(scene: Scene, graph: Graph, node: Node) -> Graph:
    graph, result = with_stated_outputs(scene, graph), Link(node.name)
    return rerouted(graph, node, {result: times_one(result)}, with_outputs=True)


def needs_first_output(name: str, what: str, net: str, shapes: str, **fields: Any) -> Defect:
    """`net` is the text of a symbol with two outputs or more."""
    return Defect(
        name,
        f"In a graph that does not use the first output, {what} made from uninitialised memory.",
        when=lambda scene: is_unused(scene),
        effect=Garbage(at=(*FORWARD, *BACKWARD)),
        cure=KEEP_FIRST_OUTPUT,
        workaround="Make the first output an output of the graph too.",
        script=f"net = {net}\nclose(run(net[1], {shapes})[0], run(net, {shapes})[1])",
        **{"severity": EDGE, **fields},
    )


def insists_on_writing(
    name: str, net: str, shapes: str, ports: tuple[int, ...] = (0,), **fields: Any
) -> Defect:
    return Defect(
        name,
        "It raises in a graph that uses only some of its outputs.",
        when=lambda scene: any(is_unused(scene, port) for port in ports),
        effect=Raises(r"Check failed: \(?req\[.+kWriteTo"),
        workaround="Make each output an output of the graph.",
        script=f"bound_and_run({net}[1], {shapes})",
        **{"severity": EDGE, **fields},
    )


def takes_request_of(other: str, of: str) -> Buffer:
    """The gradient of the input `of` is written, added or skipped as that of `other` is."""
    return Buffer(
        held=lambda scene: is_frozen(scene, other) or adds_to(scene, other),
        new=lambda scene: not is_frozen(scene, other),
        of=of,
    )
