"""Loads a user's entries from files."""

from os import PathLike
from pathlib import Path

from opcfg.catalog import builtin
from opcfg.spec import OpcfgError, Registry


def load_config(*paths: str | PathLike[str]) -> Registry:
    """The built-in registry with the entries of these YAML, JSON or Python files added."""
    registry = builtin()
    for path in map(Path, paths):
        if not path.is_file():
            raise OpcfgError(f"{path}: no such file")
        if path.suffix.lower() == ".py":
            from opcfg.config.python import load_python

            registry = load_python(path, registry)
        elif path.suffix.lower() in (".yaml", ".yml", ".json"):
            from opcfg.config.entries import load_data

            registry = load_data(path, registry)
        else:
            raise OpcfgError(f"{path}: a config ends in .yaml, .yml, .json or .py")
    return registry


def own_entries(registry: Registry) -> list[str]:
    """The names that config files added to the catalog's."""
    catalog = set(builtin().names())
    return [name for name in registry.names() if name not in catalog]
