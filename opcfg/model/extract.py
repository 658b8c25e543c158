"""Writes a model's distinct layers and fused chains as a config."""

import math
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from opcfg.config.document import as_yaml
from opcfg.graph.graph import Graph, Source
from opcfg.model.activations import Activation, activations, chains
from opcfg.model.matching import Match, match_layers, with_chain_on_the_left
from opcfg.model.study import Session
from opcfg.numerics.arrays import is_float
from opcfg.spec.args import Link
from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import FORMAT, write_json, write_text


def extract(session: Session, prefix: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, and the reason for each layer that is not in it."""
    found, matches = activations(session), session.ask(match_layers)
    for name, failure in found.failures.items():
        raise OpcfgError(f"MXNet fails at layer {name!r}: {failure}")
    entries: dict[str, Any] = {}
    names: dict[str, str] = {}

    def add(title: str, entry: dict[str, Any]) -> str:
        """The entry's name, which is an earlier one's if that is the same."""
        if repr(entry) not in names:
            name = re.sub(r"[^A-Za-z0-9_.+-]", "_", f"{prefix}.{title}").lstrip(".+-")
            while name in entries:
                name += "_"
            names[repr(entry)], entries[name] = name, entry
        return names[repr(entry)]

    usable = {name: match for name, match in matches.items() if isinstance(match, Match)}
    entry_of = {name: add(name, _layer(match, found.tensors)) for name, match in usable.items()}
    for members in chains(session):
        if {*members} <= {*usable}:
            add(
                "+".join([*members, "fused"]),
                _chain(session.study.network, members, usable, entry_of),
            )
    left_out = {name: reason for name, reason in matches.items() if isinstance(reason, str)}
    if not entries:
        raise OpcfgError(f"no layer can be checked: {next(iter(left_out.values()))}")
    return {"format": FORMAT, "entries": entries}, left_out


def write_config(path: str | PathLike[str], config: Mapping[str, Any]) -> None:
    if str(path).lower().endswith(".json"):
        write_json(path, config, indent=1)
    else:
        write_text(path, as_yaml(config))


def _layer(match: Match, tensors: Mapping[Source, Activation]) -> dict[str, Any]:
    args: dict[str, Any] = {}
    for name, edges in match.inputs.items():
        role = match.roles[name]
        is_variadic = isinstance(edges, tuple)
        described = [_tensor(tensors[edge], role) for edge in match.sources(name)]
        args[name] = described if is_variadic else described[0]
    args |= {name: _plain(value) for name, value in match.attrs.items()}
    given = (tensors[edge] for name in match.inputs for edge in match.sources(name))
    dtype = next((tensor.dtype for tensor in given if is_float(tensor.dtype)), "float32")
    return {"based_on": match.entry, "fresh": True, "dtypes": [dtype], "args": args}


def _tensor(tensor: Activation, role: str) -> dict[str, Any]:
    shape = list(tensor.shape)
    typed = {"dtype": tensor.dtype} if tensor.dtype != "float32" or role == "index" else {}
    if role == "index":
        return {"indices": shape, "low": int(tensor.low), "high": int(tensor.high) + 1, **typed}
    if role == "data":
        return {"normal": shape, **typed}
    if tensor.low >= 0:
        return {"positive": shape, **typed}
    # A power of 2, so that layers which differ only in their values stay one entry.
    reach = 2.0 ** math.ceil(math.log2(max(-tensor.low, tensor.high)))
    return {"uniform": shape, "low": -reach, "high": reach, "role": role, **typed}


def _plain(value: Any) -> Any:
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def _chain(
    network: Graph,
    members: Sequence[str],
    matches: Mapping[str, Match],
    entry_of: Mapping[str, str],
) -> dict[str, Any]:
    nodes = {name: f"n{place}" for place, name in enumerate(members)}

    def linked(edge: Link) -> dict[str, Any]:
        return {"link": nodes[edge.node], **({"port": edge.port} if edge.port else {})}

    args = {
        f"{nodes[member]}.{name}": linked(edge)
        for member in members
        for name, edge in with_chain_on_the_left(matches[member], members).inputs.items()
        if isinstance(edge, Link) and edge.node in nodes
    }
    return {
        "nodes": {nodes[member]: entry_of[member] for member in members},
        "args": args,
        "outputs": list(map(linked, network.results_of(members))),
        "dtypes": ["float32"],
        "subgraph": {"into": "anything"},
    }
