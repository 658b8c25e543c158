"""Tiny models, written as files without MXNet."""

import json
import os

import numpy as np

import opcfg
from opcfg.backend.arrays import DTYPES


def symbol(layers, outputs=None, dtypes=None):
    """`layers` holds each one's name, operator, inputs and attributes, and then any bodies."""
    nodes, places = [], {}

    def edge(source):
        name, _, port = source.partition(":")
        if name not in places:
            places[name] = len(nodes)
            declared = (
                {"__dtype__": str(DTYPES.index(dtypes[name]))} if name in (dtypes or ()) else {}
            )
            nodes.append({"op": "null", "name": name, "inputs": [], "attrs": declared})
        return [places[name], int(port or 0), 0]

    for name, operator, inputs, attrs, *bodies in layers:
        node = {"op": operator, "name": name, "inputs": list(map(edge, inputs.split()))}
        places[name] = len(nodes)
        nodes.append({**node, "attrs": attrs, **({"subgraphs": bodies} if bodies else {})})
    return {"nodes": nodes, "heads": list(map(edge, outputs or [name]))}


def write(folder, layers, outputs=None, dtypes=None, **params):
    """A parameter is float32 unless `dtypes` declares another."""
    (folder / "m-symbol.json").write_text(json.dumps(symbol(layers, outputs, dtypes)))
    with (folder / "m-0000.params").open("wb") as file:
        np.savez(file, **{n: np.array(x, (dtypes or {}).get(n, "f4")) for n, x in params.items()})
    return folder / "m-symbol.json"


def opened(worker, path, **options):
    """On a worker that has started already."""
    model = opcfg.ExportedModel(path, **options)
    model._worker = worker
    return model


def dense(name, source, units):
    return name, "FullyConnected", f"{source} {name}_w", {"num_hidden": units, "no_bias": True}


def conv(name, source, filters, **attrs):
    attrs = {"kernel": "(1, 1)", "num_filter": filters, "no_bias": True, **attrs}
    return name, "Convolution", f"{source} {name}_w", attrs


def relu(name, source):
    return name, "Activation", source, {"act_type": "relu"}


def wrong(report):
    return {(r.id, r.check): r.defects for r in report.results if r.findings}


def statuses(report):
    return {r.status for r in report.results}


def in_stock_mxnet(folder, found, x):
    """The outputs of a tuned model, loaded by the lines that `tune` prints. It needs a worker."""
    os.chdir(folder)
    names = {"mx": (mx := opcfg.load_mxnet())}
    exec("\n".join(found["load"]), names)
    outputs = names["net"]((mx.nd.array if mx.__version__ < "2" else mx.np.array)(np.float32(x)))
    return [y.asnumpy() for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]
