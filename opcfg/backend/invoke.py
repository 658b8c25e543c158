"""Calls one operator imperatively, by its registered name."""

from collections.abc import Mapping, Sequence
from typing import Any

from opcfg.backend.blocks import as_list
from opcfg.backend.loader import load_mxnet
from opcfg.backend.symbols import lower
from opcfg.numerics.graph import Step


def invoke(step: Step, arrays: Mapping[str, Any], out: Sequence[Any] | None = None) -> list[Any]:
    """The step's outputs, written into `out` if that is given."""
    call = lower(step)
    inputs = [arrays[str(source)] for source in call.inputs]
    return as_list(
        load_mxnet().nd._internal._imperative_invoke(
            call.signature.handle, inputs, [*call.attrs], [*call.attrs.values()], out, False, False
        )
    )
