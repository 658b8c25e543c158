"""Loads a user's entries from a Python file."""

import runpy
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opcfg.catalog import builtin
from opcfg.spec import Op, OpcfgError, Registry


def load_registry(paths: Iterable[str | Path] = ()) -> Registry:
    """The built-in registry, changed by each file in turn.

    A file's `registry` takes its place. If it has none, the entries that it names at top level,
    alone or in lists, are added.
    """
    registry = builtin()
    for path in map(Path, paths):
        names = _run(path)
        if isinstance(names.get("registry"), Registry):
            registry = names["registry"]
            continue
        values = (v if isinstance(v, list | tuple) else [v] for v in names.values())
        ops = dict.fromkeys(op for group in values for op in group if isinstance(op, Op))
        if not ops:
            raise OpcfgError(f"{path}: it has no `registry`, and no variable holds an Op")
        try:
            registry = registry.extended(*ops)
        except OpcfgError as error:
            raise OpcfgError(f"{path}: {error}") from error
    return registry


def _run(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise OpcfgError(f"{path}: no such file")
    if path.suffix.lower() != ".py":
        raise OpcfgError(f"{path}: a config is a Python file, ending in .py")
    # As for a script, so that it and the workers can import the modules beside it.
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return runpy.run_path(str(path), run_name="opcfg_config")
    except SyntaxError as error:
        place = f"{error.filename or path}:{error.lineno or 1}"
        raise OpcfgError(f"{place}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno for f in reversed(frames) if f.filename == str(path)), 1)
        cause = error if isinstance(error, OpcfgError) else f"{type(error).__name__}: {error}"
        raise OpcfgError(f"{path}:{line}: {cause}") from error
