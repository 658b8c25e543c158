"""Reads versioned files with care, and writes them whole or not at all."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from opcfg.spec.errors import OpcfgError

FORMAT = 1


def read_bytes(path: str | PathLike[str], limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise OpcfgError(f"{path}: {error.strerror}") from None
    if len(raw) > limit:
        raise OpcfgError(f"{path}: it is larger than the limit of {limit:,} bytes")
    return raw


def read_json(path: str | PathLike[str], kind: str, key: str, limit: int) -> dict[str, Any]:
    """The object in a file of that `kind`, which always has `key`."""
    try:
        content = json.loads(read_bytes(path, limit), object_pairs_hook=_without_duplicates)
    except RecursionError:
        raise OpcfgError(f"{path}: it is nested too deeply to be a {kind}") from None
    except UnicodeDecodeError:
        raise OpcfgError(f"{path}: it is not a {kind}, which is JSON text") from None
    except json.JSONDecodeError as error:
        problem = f"it is damaged, or not a {kind} ({error})"
        raise OpcfgError(f"{path}: {problem}") from None
    except ValueError as error:
        raise OpcfgError(f"{path}: {error}") from None
    if not isinstance(content, dict) or key not in content:
        raise OpcfgError(f'{path}: it is not a {kind}, which has "{key}"')
    return content


def require_format(path: str | PathLike[str], found: object) -> None:
    if found != FORMAT:
        cure = (
            "upgrade opcfg" if isinstance(found, int) else f"this opcfg reads the number {FORMAT}"
        )
        raise OpcfgError(f"{path}: format {found!r} is unknown; {cure}")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"{key!r} appears twice")
        content[key] = value
    return content


def require_outputs(paths: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """`require_writable` for each of the paths that is given, and no two the same."""
    taken = [path for path in inputs if path]
    for path in filter(None, paths):
        require_writable(path, taken)
        taken.append(path)


def require_writable(path: str | PathLike[str], inputs: Iterable[Path] = ()) -> None:
    """Refuses a bad path before a run, and not after it."""
    try:
        _require_writable(Path(path), inputs)
    except (OSError, RuntimeError) as error:  # such as a name too long, or a loop of links
        raise OpcfgError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _require_writable(target: Path, inputs: Iterable[Path]) -> None:
    folder = target.resolve().parent
    if target.resolve() in (source.resolve() for source in inputs):
        raise OpcfgError(f"cannot write {target}: it is an input, or another output")
    if target.is_dir():
        raise OpcfgError(f"cannot write {target}: it is a folder")
    if not folder.is_dir():
        raise OpcfgError(f"cannot write {target}: there is no folder {folder}")
    if not os.access(target if target.exists() else folder, os.W_OK):
        raise OpcfgError(f"cannot write {target}: permission denied")
    if is_replaceable(target):
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            problem = f"it is first drafted in {folder}: {error.strerror}"
            raise OpcfgError(f"cannot write {target}: {problem}") from None


def is_replaceable(path: Path) -> bool:
    """A pipe or a device is not."""
    return path.is_file() or not path.exists()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OpcfgError(f"cannot make the folder {path}: {error.strerror}") from None


def write_json(
    path: str | PathLike[str], content: Mapping[str, Any], indent: int | None = None
) -> None:
    write_text(path, json_line({"format": FORMAT, **content}, indent))


def json_line(content: Mapping[str, Any], indent: int | None = None) -> str:
    """Strict JSON has no NaN or infinity, so they become null."""
    text = json.dumps(content, indent=indent)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda word: None), indent=indent)
    return text + "\n"


def write_text(path: str | PathLike[str], text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def create_like(path: Path, model: Path) -> BinaryIO:
    """A new file, with the mode and, if that is allowed, the owner of a `model` that exists."""
    file = path.open("xb")
    with suppress(FileNotFoundError, PermissionError):
        like = model.stat()
        os.fchmod(file.fileno(), like.st_mode & 0o777)
        os.fchown(file.fileno(), -1, like.st_gid)
        os.fchown(file.fileno(), like.st_uid, -1)
    return file


def write_bytes(path: str | PathLike[str], content: bytes) -> None:
    given = Path(path)
    try:
        if not is_replaceable(given):
            given.write_bytes(content)
            return
        target = given.resolve()
        draft = target.with_name(f".opcfg-{uuid.uuid4().hex}.tmp")
        try:
            with create_like(draft, target) as file:
                file.write(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OpcfgError(f"cannot write {given}: {error.strerror}") from error
