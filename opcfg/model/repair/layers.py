"""A model's graph in the catalog's terms, as references and the register's records take it."""

from dataclasses import replace

from opcfg.backend.loader import is_mxnet1
from opcfg.catalog import builtin
from opcfg.graph.graph import Graph
from opcfg.model.activations import first_batch
from opcfg.model.matching import match_layers
from opcfg.model.study import Study


def described(study: Study) -> Graph:
    """With the first batch as its data. A layer that no entry covers has no reference."""
    network, matches = study.network, match_layers(study)
    nodes, tensors = [], dict(network.tensors)
    for layer in network.nodes:
        match = matches[layer.name]
        if not isinstance(match, str):
            facts = replace(builtin()._entry(match.entry).facts, operator=layer.facts.operator)
            layer = replace(layer, facts=facts, attrs=match.attrs, inputs=match.inputs)
            for argument in (name for name in match.inputs if match.roles[name] == "index"):
                indices = (s for s in match.sources(argument) if isinstance(s, str))
                tensors |= {name: replace(tensors[name], role="index") for name in indices}
        nodes.append(replace(layer, release=1 if is_mxnet1() else 2))
    given = first_batch(study)
    data = {name: given[name] for name in tensors}
    return replace(network, nodes=tuple(nodes), tensors=tensors, data=data)
