"""Which action a process has reached, kept where its parent can read it after a crash."""

import mmap
import struct

Place = tuple[int, int]
"""The number of a program in its check, and of an action in that program."""
PREPARING: Place = (-1, -1)

_FORMAT = struct.Struct("ii")
_shared = mmap.mmap(-1, _FORMAT.size)  # A fork inherits this very memory.


def reach(place: Place) -> None:
    _FORMAT.pack_into(_shared, 0, *place)


def reached() -> Place:
    program, action = _FORMAT.unpack_from(_shared)
    return program, action
