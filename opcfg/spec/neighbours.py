"""Near misses: the graphs one step from a pattern, which a graph pass may mistake for it.

A backend may fuse a neighbour or not, but the result must be that of the unfused graph.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Derived, Link, from_values, is_input, map_inputs
from opcfg.spec.case import Case, CaseNode, Facts
from opcfg.spec.entry import Entry
from opcfg.spec.errors import SpecError
from opcfg.spec.expand import choices, holds
from opcfg.spec.op import ANYTHING
from opcfg.spec.tensor import Shape, Tensor, normal

Changed = Iterator[tuple[str, Case]]

NEGATIVE = Facts("negative", lambda data: -data, EXACT)
_DROPOUT = Facts("Dropout", lambda data: data, EXACT)
_BROADCASTS: dict[str, Callable[[Shape], Shape]] = {
    "scalar": lambda shape: (1,),
    "batch": lambda shape: (1, *shape[1:]),
    "channel": lambda shape: (1, shape[1], *[1] * (len(shape) - 2)),
    "larger": lambda shape: (2, *shape),
}
_OPTIONS = ("dedup_subgraph", "skip_infer")


def free_to_fuse(case: Case) -> Case:
    """`case` without an expectation of what the backend makes of it."""
    assert case.subgraph
    return replace(case, subgraph=replace(case.subgraph, into=ANYTHING, on_mxnet1=None))


def neighbours(case: Case, entry: Entry) -> Iterator[Case]:
    assert case.subgraph
    changes: list[tuple[str, Case]] = []
    for node in case.nodes:
        if entry.parts:
            changes += _other_attributes(case, node, entry.parts[node.name])
        changes += [*_other_operands(case, node), *_insertions(case, node), *_branches(case, node)]
    for option in _OPTIONS:
        options = {**case.subgraph.options, option: True}
        changes.append((option, replace(case, subgraph=replace(case.subgraph, options=options))))
    for label, changed in dict(changes).items():
        yield free_to_fuse(changed).variant(f"near={label}", is_near_miss=True)


def _other_attributes(case: Case, node: CaseNode, part: Entry) -> Changed:
    """Each choice that the node's own entry declares, as far as it leaves the edges alone."""
    linked = {name for name, value in node.declared.items() if _links(value)}
    seen = {repr(node.args)}
    for label, args in choices(part):
        if linked:  # Shapes now come down the edge, so MXNet infers those of the other inputs.
            args = {
                name: map_inputs(value, lambda tensor: replace(tensor, shape=None))
                for name, value in args.items()
                if name not in linked and not (is_input(value) and name in node.inputs)
            }
        changed = node.with_args(args)
        try:
            is_new = repr(changed.args) not in seen and holds(case.entry, part.only_if, changed)
        except SpecError:  # It is derived from the shape of what is now an edge.
            continue
        if is_new:
            seen.add(repr(changed.args))
            yield f"{node.name}.{label}", case.with_node(changed)


def _links(value: Any) -> list[Link]:
    return [
        item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, Link)
    ]


def _other_operands(case: Case, node: CaseNode) -> Changed:
    def changed(**args: Any) -> Case:
        return case.with_node(node.with_args(args))

    for name, value in node.inputs.items():
        if isinstance(value, Link) and isinstance(value.port, int) and value.port:
            yield f"{node.name}.{name}.port", changed(**{name: Link(value.node, value.port - 1)})
    lhs, rhs = node.inputs.get("lhs"), node.inputs.get("rhs")
    if not (isinstance(lhs, Link) and rhs):
        return
    yield f"{node.name}.swapped", changed(lhs=rhs, rhs=lhs)
    yield f"{node.name}.repeated", changed(rhs=lhs)
    if not isinstance(rhs, Tensor):
        return
    first = case.nodes[0]
    residual = Link(first.name, next(iter(first.inputs)))
    yield f"{node.name}.residual", changed(rhs=residual)
    yield f"{node.name}.residual-swapped", changed(lhs=residual, rhs=lhs)
    facts = replace(node.facts, operator=node.facts.operator.replace("elemwise_", "broadcast_"))
    for label, reshape in _BROADCASTS.items():
        broadcasting = replace(node, facts=facts).with_args({"rhs": _shaped_by_lhs(reshape)})
        yield f"{node.name}.broadcast-{label}", case.with_node(broadcasting)


def _shaped_by_lhs(reshape: Callable[[Shape], Shape]) -> Derived:
    return from_values(lambda lhs: normal(reshape(lhs.shape)))


def _insertions(case: Case, node: CaseNode) -> Changed:
    """An operator on each edge into the node, which also turns a variable into an intermediate."""
    place = case.nodes.index(node)
    for name, value in node.inputs.items():
        if not isinstance(value, Link | Tensor) or name in node.facts.updates:
            continue
        for facts in (NEGATIVE, _DROPOUT) if isinstance(value, Link) else (NEGATIVE,):
            inserted = CaseNode("inserted", case.entry, facts, {"data": value})
            # Derived arguments keep their values, since an edge has no shape to derive from.
            pair = (inserted, node.with_args({**node.args, name: Link(inserted.name)}))
            longer = replace(case, nodes=(*case.nodes[:place], *pair, *case.nodes[place + 1 :]))
            yield f"{node.name}.{name}.via-{facts.operator}", longer
            if name == "rhs" and facts is NEGATIVE:
                # A fused sum works in its operand's memory, which someone else may still need.
                outputs = (*_outputs(case), Link(inserted.name))
                yield f"{node.name}.{name}.shared", replace(longer, outputs=outputs)


def _branches(case: Case, node: CaseNode) -> Changed:
    """The node's result also goes elsewhere, before the graph's outputs or after them."""
    outputs = _outputs(case)
    if any(output.node == node.name for output in outputs):
        return
    consumer = CaseNode("consumer", case.entry, NEGATIVE, {"data": Link(node.name)})
    for kind, nodes, extra in (
        ("output", case.nodes, Link(node.name)),
        ("consumer", (*case.nodes, consumer), Link(consumer.name)),
    ):
        yield f"{node.name}.{kind}-first", replace(case, nodes=nodes, outputs=(extra, *outputs))
        yield f"{node.name}.{kind}-last", replace(case, nodes=nodes, outputs=(*outputs, extra))


def _outputs(case: Case) -> tuple[Link, ...]:
    return case.outputs or (Link(case.nodes[-1].name),)
