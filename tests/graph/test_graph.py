import json

import pytest

from opcfg.graph.graph import UNDRAWN, Graph
from opcfg.graph.symbol_json import from_json, to_json
from opcfg.graph.terms import op, replaced, same, with_outputs
from opcfg.spec.args import DROP, Link


@pytest.fixture
def graph():
    """x feeds exp, which feeds a sum twice and a split, and is an output too."""
    grown = op("exp", "x")
    outputs = [op("elemwise_add", grown, grown), op("split", grown, num_outputs="2")[1], grown]
    return with_outputs(Graph((), (), {"x": UNDRAWN, "unused": UNDRAWN}), outputs)


def test_it_says_who_uses_a_value(graph):
    grown, total, parts = graph.nodes
    assert graph.users("x") == [grown]
    assert graph.users(grown) == [total, total, parts]
    assert all(map(graph.is_output, graph.nodes))
    assert graph.downstream(total) == {total.name}
    assert graph.results_of([parts.name]) == [Link(parts.name, 1)]


def test_a_cut_keeps_only_what_its_outputs_need(graph):
    grown, total, _ = graph.nodes
    assert list(graph.cut([Link(total.name)]).tensors) == ["x"]
    alone = graph.cut([Link(total.name)], {Link(grown.name): "given"})
    assert [(node.name, node.sources) for node in alone.nodes] == [(total.name, ["given"] * 2)]
    assert list(alone.tensors) == ["given"]


def test_a_replacement_takes_over_the_users_of_the_node(graph):
    grown, _, parts = graph.nodes
    changed = replaced(graph, grown, op("square", op("sqrt", same(grown))))
    assert [node.operator for node in changed.nodes[:3]] == ["exp", "sqrt", "square"]
    assert changed.producer(changed.nodes[3].sources[0]).operator == "square"
    assert len(changed.by_name) == 5
    assert replaced(graph, parts, same(parts, num_outputs=DROP)).nodes[-1].attrs == {}


def test_it_goes_to_json_and_back(graph):
    assert to_json(from_json(json.loads(to_json(graph)))) == to_json(graph)


def test_operators_that_share_a_name_get_their_own_and_variables_are_one():
    nodes = [{"op": "null", "name": "x", "inputs": []}] * 2
    nodes += [{"op": "exp", "name": "x", "inputs": [[place, 0, 0]]} for place in (1, 2)]
    read = from_json({"nodes": nodes, "heads": [[3, 0, 0]]})
    assert [(node.name, node.sources) for node in read.nodes] == [
        ("x_2", ["x"]),
        ("x_3", [Link("x_2")]),
    ]
