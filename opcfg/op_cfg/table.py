"""The table format: its keys, its inheritance and its scenarios."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opcfg.spec.errors import SpecError, did_you_mean

CFG_BASED_ON = "__based_on__"
CFG_SUBGRAPH = "__subgraph__"
CFG_RTOL_ATOL = "__rtol_atol__"

Config = Mapping[str, Any]
Table = Mapping[str, Config]


# The reprs hold no address: they end up in test ids, on which pytest-xdist's workers must agree.
@dataclass(frozen=True, repr=False)
class TensorArg:
    """An input whose shape and dtype MXNet infers. `gen_tensor(shape, dtype)` makes it."""

    gen_tensor: Callable[[tuple[int, ...], Any], Any]

    def __repr__(self) -> str:
        return "TensorArg"


@dataclass(frozen=True, repr=False)
class CfgBasedArg:
    """A value or a tensor that `gen_arg(scenario)` makes from the other arguments."""

    gen_arg: Callable[[Config], Any]

    def __repr__(self) -> str:
        return "CfgBasedArg"


class SubgraphCfg(NamedTuple):
    """Build `base_op`, and let `backend` turn it into the entry's operator."""

    base_op: str
    backend: str


def adopted(value: Any) -> Any:
    """A table from MXNet's own op_cfg.py holds that module's classes, which have these fields."""
    if hasattr(value, "gen_tensor"):
        return TensorArg(value.gen_tensor)
    return CfgBasedArg(value.gen_arg) if hasattr(value, "gen_arg") else value


def names_in(key: str) -> list[str]:
    return [name.strip() for name in str(key).split(",")]


def product_dict(dict_of_lists: Config) -> Iterator[dict[str, Any]]:
    """One dict for each combination of the alternatives."""
    for key, alternatives in dict_of_lists.items():
        _check_alternatives(key, alternatives)
    for values in itertools.product(*dict_of_lists.values()):
        yield dict(zip(dict_of_lists, values, strict=True))


def _check_alternatives(key: str, alternatives: Any) -> None:
    if isinstance(alternatives, str) or not isinstance(alternatives, Sequence):
        raise SpecError(f"argument {key!r}: expected a list of alternatives, not {alternatives!r}")
    if not alternatives:
        raise SpecError(f"argument {key!r}: the list of alternatives is empty")
    for row in alternatives:
        split_row(key, row)


def split_row(key: str, row: Any) -> dict[str, Any]:
    names = names_in(key)
    if len(names) == 1:
        return {names[0]: row}
    if not isinstance(row, tuple | list) or len(row) != len(names):
        raise SpecError(f"argument {key!r}: each alternative needs {len(names)} values")
    return dict(zip(names, row, strict=True))


def resolve_cfg_references(args_cfg: Config, all_ops_cfgs: Table) -> dict[str, Any]:
    """The entry with its inheritance applied. A child may override one member of a bound key."""
    chain, visited = [args_cfg], list[str]()
    while CFG_BASED_ON in chain[-1]:
        base = chain[-1][CFG_BASED_ON]
        if not isinstance(base, str) or base not in all_ops_cfgs:
            raise SpecError(f"unknown base {base!r}{did_you_mean(str(base), all_ops_cfgs)}")
        if base in visited:
            raise SpecError(f"bases form a cycle: {' -> '.join([*visited, base])}")
        visited.append(base)
        chain.append(all_ops_cfgs[base])
    resolved: dict[str, Any] = {}
    for config in reversed(chain):
        own = {key: values for key, values in config.items() if key != CFG_BASED_ON}
        overridden = {name for key in own for name in names_in(key)}
        inherited = (_without(key, values, overridden) for key, values in resolved.items())
        resolved = {key: values for key, values in inherited if key} | own
    return resolved


def _without(key: str, alternatives: Any, names: set[str]) -> tuple[str, Any]:
    kept = [name for name in names_in(key) if name not in names]
    if len(kept) in (0, len(names_in(key))):
        return key if kept else "", alternatives
    rows: dict[tuple[int, ...], Any] = {}
    for row in alternatives:
        values = tuple(split_row(key, row)[name] for name in kept)
        rows[tuple(map(id, values))] = values if len(kept) > 1 else values[0]
    return ",".join(kept), list(rows.values())


def scenarios_of(name: str, table: Table) -> Iterator[dict[str, Any]]:
    try:
        yield from product_dict(resolve_cfg_references(table[name], table))
    except SpecError as error:
        raise SpecError(f"entry {name!r}, {error}") from None
