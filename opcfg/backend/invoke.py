"""Calls one operator imperatively, by its registered name."""

from collections.abc import Mapping, Sequence
from typing import Any

from opcfg.backend.blocks import as_list
from opcfg.backend.loader import load_mxnet
from opcfg.backend.symbols import lower
from opcfg.numerics.graph import Step


def invoke_in_place(step: Step, arrays: Mapping[str, Any]) -> list[Any]:
    """Calls the step on copies of the inputs that must also be its outputs."""
    inputs = lower(step).inputs
    copies = {str(inputs[n]): arrays[str(inputs[n])].copy() for n in step.facts.in_place}
    return invoke(step, {**arrays, **copies}, list(copies.values()))


def invoke(step: Step, arrays: Mapping[str, Any], out: Sequence[Any] | None = None) -> list[Any]:
    """The step's outputs, written into `out` if that is given."""
    call = lower(step)
    inputs = [arrays[str(source)] for source in call.inputs]
    return as_list(
        load_mxnet().nd._internal._imperative_invoke(
            call.signature.handle, inputs, [*call.attrs], [*call.attrs.values()], out, False, False
        )
    )
