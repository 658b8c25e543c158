"""An output that fails ends no command, so the finished work still reaches the other outputs."""

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from opcfg.spec.errors import OpcfgError

problems: list[str] = []
"""To be told when the command has ended, with exit status 2."""


@contextmanager
def going_on() -> Iterator[None]:
    try:
        yield
    except OpcfgError as error:
        problems.append(str(error))


class _Stream(io.FileIO):
    """Drops everything from its first error on. A reader who has left is no problem."""

    is_lost = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.is_lost else super().write(data)
        except OSError as error:
            self.is_lost = True
            if self.fileno() == 1 and error.errno != errno.EPIPE:
                problems.append(f"cannot write to standard output: {error.strerror}")
            return len(data)


def guard_streams() -> None:
    sys.stdout, sys.stderr = (stream and _guarded(stream) for stream in (sys.stdout, sys.stderr))


def _guarded(stream: TextIO) -> TextIO:
    buffer = io.BufferedWriter(_Stream(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)


def is_lost() -> bool:
    """Whether nothing that is printed from now on will be read."""
    return getattr(getattr(getattr(sys.stdout, "buffer", None), "raw", None), "is_lost", False)
