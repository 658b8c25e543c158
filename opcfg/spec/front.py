"""A call of MXNet's Python front end, which an entry declares in place of a registered operator."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal


@dataclass(frozen=True)
class Front:
    """`source` defines `front(mx, ...)`, which takes the case's arguments by name.

    arrays: the kind that tensors become. "gluon" is the kind that the release's blocks take.
    target: the function or class, as a path under `mx`. A build without it is not asked.
    gives_block: `front` returns a block and its inputs, and not results.
    hybridizes: the call also works inside a hybridized block.
    records: autograd is to follow the call, or else to refuse it.
    takes_out: `front` passes `out=` on.
    """

    source: str
    _: KW_ONLY
    arrays: Literal["np", "nd", "gluon"] = "np"
    target: str = ""
    gives_block: bool = False
    hybridizes: bool = False
    takes_out: bool = False
    records: bool = False
