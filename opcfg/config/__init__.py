"""Loads a user's entries and known failures from files."""

import math
from os import PathLike
from pathlib import Path

from opcfg.catalog import builtin
from opcfg.spec import KnownFailure, Op, OpcfgError, Registry, SpecError
from opcfg.spec.args import tensors_in
from opcfg.spec.expand import declared_cases
from opcfg.spec.registry import Places
from opcfg.spec.tensor import MAX_ELEMENTS


def load_config(*paths: str | PathLike[str]) -> Registry:
    """The built-in registry with what these YAML, JSON or Python files declare."""
    registry = builtin()
    for path in map(Path, paths):
        if not path.is_file():
            raise OpcfgError(f"{path}: no such file")
        if path.suffix.lower() == ".py":
            from opcfg.config.python import read_python

            own, declared = read_python(path)
            registry = _extended(own or registry, declared)
        elif path.suffix.lower() in (".yaml", ".yml", ".json"):
            from opcfg.config.entries import read_data

            registry = _extended(registry, read_data(path))
        else:
            raise OpcfgError(f"{path}: a config ends in .yaml, .yml, .json or .py")
    for known in registry._known.values():
        from opcfg.config.known import require_valid

        require_valid(known, registry)
    return registry


def _extended(registry: Registry, declared: dict[Op | KnownFailure, Places]) -> Registry:
    catalog = set(builtin()._ops.values())
    declared = {each: places for each, places in declared.items() if each not in catalog}
    held = {*registry._ops.values(), *registry._known.values()}
    try:
        registry = registry.extended(*(each for each in declared if each not in held))
        # Expansion is lazy, and later it would no longer know the file.
        for op in (op for op in declared if isinstance(op, Op) and not op.abstract):
            _require_cases(registry, op)
    except SpecError as error:
        by_name = {each.name: places for each, places in declared.items()}
        places = by_name.get(error.entry or "") or next(iter(by_name.values()))
        stated = (place for (_, argument), place in places.items() if argument == error.argument)
        raise OpcfgError(f"{next(stated, places['', ''])}: {error}") from None
    registry._places = declared | registry._places
    return registry


def _require_cases(registry: Registry, op: Op) -> None:
    cases = list(declared_cases(registry._entry(op.name)))
    if not cases:
        raise SpecError.at(op.name, None, "it has no case that only_if accepts")
    for case in cases:
        sizes = {
            name: sum(math.prod(tensor.shape or ()) for tensor in tensors_in({name: value}))
            for name, value in case.args.items()
        }
        if (total := sum(sizes.values())) > MAX_ELEMENTS:
            problem = f"inputs of {total:,} elements are past the limit of {MAX_ELEMENTS:,}"
            raise SpecError.at(op.name, max(sizes, key=sizes.__getitem__), problem)


def default_selection(registry: Registry) -> list[str]:
    """Config files stand for their own entries. Without any, nothing is selected."""
    own = [op for op in registry._ops.values() if op in registry._places]
    if own and all(op.abstract for op in own):
        place = registry._places[own[0]]["", ""]
        raise OpcfgError(f"{place}: every entry is abstract, so the config has no case to select")
    return [f"{op.name}/*" for op in own if not op.abstract]
