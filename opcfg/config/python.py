"""Loads a user's entries from a Python file."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from opcfg.spec import Op, OpcfgError, Registry


def load_python(path: Path, registry: Registry) -> Registry:
    """The file's `registry`, or else `registry` with the entries that it names at top level."""
    names = _run(path)
    if isinstance(names.get("registry"), Registry):
        own: Registry = names["registry"]
        return own
    values = (v if isinstance(v, list | tuple) else [v] for v in names.values())
    ops = dict.fromkeys(op for group in values for op in group if isinstance(op, Op))
    if not ops:
        raise OpcfgError(f"{path}: it has no `registry`, and no variable holds an Op")
    try:
        return registry.extended(*ops)
    except OpcfgError as error:
        raise OpcfgError(f"{path}: {error}") from error


def _run(path: Path) -> dict[str, Any]:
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
