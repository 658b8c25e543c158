"""What the records of front-end defects share."""

import textwrap
from collections.abc import Callable

from opcfg.defects.effects import OnlyAt
from opcfg.graph.graph import Node
from opcfg.graph.program import MARK, Moment, WriteInto

LEAVES_OUT = OnlyAt(lambda got: got == MARK, at=(WriteInto,))


def under(module: str, names: str) -> str:
    return " ".join(f"{module}.{name}" for name in names.split())


def in_numpy_mode(script: str) -> str:
    """The script has `mx.np` as `mnp`."""
    return f"mx.npx.set_np()\nmnp = mx.np\n{textwrap.dedent(script).strip()}"


def in_gluon_mode(script: str) -> str:
    """The script has `A`, which makes the arrays that the release's blocks take."""
    return (
        'is_numpy = mx.__version__ > "2"\nmx.npx.set_np(is_numpy, is_numpy)\n'
        f"A = (mx.np if is_numpy else mx.nd).array\n{textwrap.dedent(script).strip()}"
    )


def calls(*names: str) -> Callable[[Node], bool]:
    return lambda node: node.operator in names


def is_exported(moment: Moment) -> bool:
    return moment.reloaded


def is_in_block(moment: Moment) -> bool:
    return moment.interface == "block"
