"""The one batch on which a model is checked: the data's first, or a random one."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.model import data as user_data
from opcfg.model.matching import Match, match_layers
from opcfg.model.study import Session
from opcfg.numerics import fills
from opcfg.numerics.arrays import is_float
from opcfg.spec.errors import OpcfgError, did_you_mean

Shapes = Mapping[str, Sequence[int]] | Sequence[int]
_MAX_INPUT = 2**27


def take_one_batch(
    opened: Session, data: Any, shapes: Shapes | None, size: int, has_params: bool
) -> None:
    variables = [*opened.study.network.tensors]
    inputs = opened.study.inputs if has_params else variables[:1]
    if shapes:
        data = [_random_batch(opened, _by_name(shapes, inputs, variables))]
    if not has_params:
        given = user_data.names_in(data[0] if isinstance(data, list) and data else data)
        named = [name for name in given if name in variables] or inputs
        first = next(user_data.batches(data, None, named, size, opened.study.axes), {})
        data = [{name: values for name, values in first.items() if name in named}]
        opened.make_up_params({name: values.shape for name, values in data[0].items()})
    try:
        opened.take("data", data, None, size, most=1)
    except OpcfgError as error:
        # Arrays whose first axes are time or layers may fit only as they are, uncut.
        if not _could_be_one_batch(data):
            raise
        try:
            opened.take("data", [user_data.uncut(data, opened.study.inputs)], None, size)
        except OpcfgError:
            raise error from None


def _could_be_one_batch(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        return os.path.isfile(data) and os.path.getsize(data) <= _MAX_INPUT
    return user_data.is_whole(data)


def _by_name(
    shapes: Shapes, inputs: Sequence[str], variables: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """A shape without a name is the first input's."""
    named = shapes if isinstance(shapes, Mapping) else {"": shapes}
    found = {name or inputs[0]: tuple(shape) for name, shape in named.items()}
    for name, shape in found.items():
        if name not in variables:
            hint = did_you_mean(name, variables) or f"; it has {', '.join(inputs)}"
            raise OpcfgError(f"the model has no input {name!r}{hint}")
        if not (shape and min(shape) > 0 and math.prod(shape) <= _MAX_INPUT):
            raise OpcfgError(
                f"the shape of {name} must hold from 1 to {_MAX_INPUT:,} elements, not {shape}"
            )
    for name in (name for name in inputs if name not in found):
        raise OpcfgError(f"the input {name!r} needs a shape too")
    return found


def _random_batch(opened: Session, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """Normal values, but ones for integers and for what a layer takes as indices or lengths."""
    matches = (match for match in opened.ask(match_layers).values() if isinstance(match, Match))
    whole = {
        edge
        for m in matches
        for name in m.inputs
        for edge in m.sources(name)
        if m.roles[name] == "index"
    }
    declared = opened.study.network.tensors
    whole |= {name for name in shapes if not is_float(declared[name].dtype or "float32")}
    return {
        name: np.ones(shape) if name in whole else fills.generator(name).normal(size=shape)
        for name, shape in shapes.items()
    }


def with_batch_axes(opened: Session, batch_axis: int | Mapping[str, int]) -> None:
    """An axis without a name is every input's. The labels' has the name "labels"."""
    named = dict(batch_axis) if isinstance(batch_axis, Mapping) else {"": batch_axis}
    variables = opened.study.network.tensors
    for name, axis in named.items():
        if name not in ("", "labels", *variables):
            raise OpcfgError(f"the model has no input {name!r}{did_you_mean(name, variables)}")
        if not (isinstance(axis, int) and axis >= 0):
            raise OpcfgError(f"a batch axis is a whole number from 0 up, not {axis!r}")
    axes = {name: named.get(name, named.get("", 0)) for name in opened.study.inputs}
    opened.study = replace(opened.study, axes={**axes, user_data.LABELS: named.get("labels", 0)})
