"""Loads a table into a registry, where its operators get the catalog's references."""

import ast
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from typing import Any

from opcfg.backend.arrays import to_numpy
from opcfg.backend.signatures import Unsupported, signature
from opcfg.backend.subgraphs import operator_nodes
from opcfg.catalog import builtin
from opcfg.graph.symbol_json import graph_of
from opcfg.model.matching import match_layer
from opcfg.numerics.arrays import widen
from opcfg.op_cfg.building import Traced, trace
from opcfg.op_cfg.table import CFG_RTOL_ATOL, CFG_SUBGRAPH, Config, Table, scenarios_of
from opcfg.spec import DROP, Op, Registry, Subgraph, Tensor, constant, link, rows, tolerance
from opcfg.spec.args import Link, members
from opcfg.spec.case import CaseNode, Facts
from opcfg.spec.op import Fused
from opcfg.spec.operators import canonical


def load_table(table: Table) -> Registry:
    """A registry with one entry for each of the table's, and one case for each scenario."""
    return Registry(entry for name in table for entry in _entries(name, table))


def _entries(name: str, table: Table) -> Iterator[Op]:
    """A scenario that this build lacks gets an entry of its own, which is `unsupported`."""
    scenarios, traces = list(scenarios_of(name, table)), dict[int, Traced]()
    for number, scenario in enumerate(scenarios):
        try:
            traces[number] = trace(name, scenario)
        except Unsupported as reason:
            decline = partial(_decline, reason)
            own = f"{name}.scenario{number}" if len(scenarios) > 1 else name
            yield Op(own, external=True, setup=decline, reference=decline, dtypes=["float32"])
    if traces:
        yield _entry(name, [scenarios[number] for number in traces], traces)


def _decline(reason: Unsupported, *given: object) -> None:
    raise reason


def _entry(name: str, scenarios: list[Config], by_number: dict[int, Traced]) -> Op:
    traces = list(by_number.values())
    graphs = [_read(traced) for traced in traces]
    operators = [operator for operator, _ in graphs[0]]
    stated = [_facts(operator) for operator in operators]
    if tolerances := [s[CFG_RTOL_ATOL] for s in scenarios if CFG_RTOL_ATOL in s]:
        rtol, atol = (max(pair[side] or 0 for pair in tolerances) for side in (0, 1))
        stated[-1]["accuracy"] = tolerance(rtol=rtol, atol=atol, reason="the table's CFG_RTOL_ATOL")
    is_graph = len(operators) > 1
    cases = [
        {
            f"n{i}.{key}" if is_graph else key: v
            for i, (_, args) in enumerate(graph)
            for key, v in args.items()
        }
        for graph in graphs
    ]
    keys = list(dict.fromkeys(key for case in cases for key in case))
    values = [tuple(case.get(key, DROP) for key in keys) for case in cases]
    named = {
        f"scenario{number}": row if len(keys) > 1 else row[0]
        for number, row in zip(by_number, values, strict=True)
    }
    common: dict[str, Any] = {"args": {",".join(keys): rows(**named)}}
    # The arrays have their dtypes already, so there are no others to try.
    common["dtypes"] = [to_numpy(next(iter(traces[0].inputs.values()))).dtype.name]
    if CFG_SUBGRAPH in scenarios[0]:
        backend = scenarios[0][CFG_SUBGRAPH][1]
        common["subgraph"] = Subgraph(
            [_with_flags(node) for node in operator_nodes(graph_of(traces[0].symbol))],
            backend=backend,
        )
    if is_graph:
        return Op(
            name, nodes={f"n{i}": Op(f"n{i}", **facts) for i, facts in enumerate(stated)}, **common
        )
    return Op(name, **stated[0] | common)


def _with_flags(node: Fused) -> Fused:
    return Fused(node.operator, {k: v for k, v in node.attrs.items() if k.startswith("with_")})


def _catalogued(operator: str) -> CaseNode | None:
    name = canonical(operator)
    is_known = name in builtin().names() and not name.startswith("_sg_")
    return next(builtin().cases(name)).nodes[0] if is_known else None


def _facts(operator: str) -> dict[str, Any]:
    node = _catalogued(operator)
    facts = node.facts if node else Facts(operator)
    return {field.name: getattr(facts, field.name) for field in fields(Facts)} | {"external": True}


def _read(traced: Traced) -> list[tuple[str, dict[str, Any]]]:
    """Each operator with its arguments, read from the symbol so that no Python wrapper is
    in the way.
    """
    graph, steps = graph_of(traced.unfused), []
    places = {node.name: place for place, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        found, known = signature(node.facts.operator), _catalogued(node.facts.operator)
        names = [
            name for name, kind in found.arguments.items() if kind.startswith(("NDArray", "Symbol"))
        ]
        is_variadic = bool(found.count_attr)
        inputs: list[Any] = []
        for position, source in enumerate(node.sources):
            if isinstance(source, Link):
                inputs.append(link(f"n{places[source.node]}", source.port))
            else:
                like = known and members(known.args.get(names[0 if is_variadic else position]))[0]
                inputs.append(_tensor(traced.inputs[source], like))
        args = {names[0]: tuple(inputs)} if is_variadic else dict(zip(names, inputs, strict=False))
        # A table leaves out MXNet's defaults, which a reference expects to be given.
        defaults = {} if isinstance(match := match_layer(node), str) else match.attrs
        attrs = {**defaults, **{k: _literal(v) for k, v in node.attrs.items()}}
        attrs.pop(found.count_attr, None)
        steps.append(
            (node.facts.operator, args | {k: v for k, v in attrs.items() if v is not None})
        )
    return steps


def _tensor(array: Any, like: Any) -> Tensor:
    """The table's own values, kept as they are. Indices stay indices, and so get no gradient."""
    values = to_numpy(array)
    role = "index" if isinstance(like, Tensor) and like.role == "index" else "fixed"
    return constant(widen(values), dtype=values.dtype.name, role=role)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
