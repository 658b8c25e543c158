"""Reads the model's files, and writes the repaired ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opcfg.model.network import MAX_BYTES
from opcfg.model.repair.outcome import repair
from opcfg.model.study import Session
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError


def repair_files(
    session: Session, symbol: Path, params: Path | None, paths: Sequence[Path]
) -> dict[str, Any]:
    """Writes the symbol and a copy of any parameters to `paths`, if the model is proved right."""
    try:
        original = files.read_bytes(symbol, MAX_BYTES).decode()
    except UnicodeDecodeError:
        original = "\ufeff"
    if original.startswith("\ufeff"):
        raise OpcfgError(f"{symbol}: MXNet reads only UTF-8 without a byte order mark")
    text, told = repair(session, original)
    written = []
    if text is not None:
        if params:
            files.write_bytes(paths[1], files.read_bytes(params, params.stat().st_size))
        files.write_text(paths[0], text)
        written = [str(path) for path in paths[: 2 if params else 1]]
    is_random = not params and bool(session.study.params)
    return {**told, "random_weights": is_random, "files": written}
