"""Loads a user's entries from a Python file."""

import ast
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opcfg.spec import KnownFailure, Op, OpcfgError, Registry
from opcfg.spec.registry import Places

_MAKERS = ("Op", "KnownFailure")


def read_python(path: Path) -> tuple[Registry | None, dict[Op | KnownFailure, Places]]:
    """The file's `registry` if it has one, and what that or its other variables hold."""
    names = _run(path)
    registry = names["registry"] if isinstance(names.get("registry"), Registry) else None
    values = (v if isinstance(v, list | tuple) else [v] for v in names.values())
    declared = [each for group in values for each in group if isinstance(each, Op | KnownFailure)]
    if registry:
        known = [each for each in declared if isinstance(each, KnownFailure)]
        declared = [*registry._ops.values(), *registry._known.values(), *known]
    elif not declared:
        raise OpcfgError(f"{path}: it has no `registry`, and no variable holds an Op")
    written = dict(_calls(path))
    return registry, {each: written.get(each.name, {("", ""): f"{path}:1"}) for each in declared}


def _calls(path: Path) -> Iterator[tuple[object, Places]]:
    """Each `Op("name", ...)` and `KnownFailure("name", ...)`, with its keywords and keys."""
    for call in ast.walk(ast.parse(path.read_bytes())):
        match call:
            case ast.Call(func, [ast.Constant(name), *_]) if ast.unparse(func).endswith(_MAKERS):
                places = {("", ""): f"{path}:{call.lineno}"}
                for node in ast.walk(call):
                    if isinstance(node, ast.keyword) and node.arg:
                        places.setdefault(("", node.arg), f"{path}:{node.lineno}")
                    for key in node.keys if isinstance(node, ast.Dict) else ():
                        if isinstance(key, ast.Constant):
                            places.setdefault(("", str(key.value)), f"{path}:{key.lineno}")
                yield name, places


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
