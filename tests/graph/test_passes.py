from opcfg.graph.passes import attention_products
from opcfg.graph.symbol_json import from_json


def chain(**operators):
    nodes = [{"op": "null", "name": "x", "inputs": []}]
    for place, (name, operator) in enumerate(operators.items()):
        nodes.append({"op": operator, "name": name, "inputs": [[place, 0, 0]] * 2})
    return from_json({"nodes": nodes, "heads": [[len(operators), 0, 0]]})


def test_fused_attention_is_traced_back_to_its_own_product():
    graph = chain(scores="batch_dot", plain="batch_dot", mixed="batch_dot")
    fused = chain(qk="_sg_onednn_selfatt_qk", plain="batch_dot", valatt="_sg_onednn_selfatt_valatt")
    assert attention_products(graph, fused) == {"qk": ["scores"], "valatt": ["mixed"]}
    assert attention_products(graph, graph) == {}
