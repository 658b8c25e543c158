"""Writes versioned files whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from opcfg.spec.errors import OpcfgError

FORMAT = 1


def require_writable(path: str | PathLike[str], inputs: Iterable[Path] = ()) -> None:
    """Refuses a bad path before a run, and not after it."""
    target = Path(path)
    folder = target.resolve().parent
    if target.resolve() in (source.resolve() for source in inputs):
        raise OpcfgError(f"cannot write {target}: it is an input")
    if target.is_dir():
        raise OpcfgError(f"cannot write {target}: it is a folder")
    if not folder.is_dir():
        raise OpcfgError(f"cannot write {target}: there is no folder {folder}")
    if not os.access(target if target.exists() else folder, os.W_OK):
        raise OpcfgError(f"cannot write {target}: permission denied")


def write_json(
    path: str | PathLike[str], content: Mapping[str, Any], indent: int | None = None
) -> None:
    write_text(
        path, json.dumps({"format": FORMAT, **content}, allow_nan=False, indent=indent) + "\n"
    )


def write_text(path: str | PathLike[str], text: str) -> None:
    given = Path(path)
    try:
        if given.exists() and not given.is_file():  # A pipe or a device cannot be replaced.
            given.write_text(text, "utf-8")
            return
        target = given.resolve()
        draft = target.with_name(f".opcfg-{uuid.uuid4().hex}.tmp")
        try:
            draft.write_text(text, "utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OpcfgError(f"cannot write {given}: {error.strerror}") from error
