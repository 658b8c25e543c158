"""Executes the actions of a program whose one node is a call of the Python front end."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from opcfg.backend import frontend
from opcfg.backend.arrays import to_numpy
from opcfg.backend.limits import error_text, refuses_gradient
from opcfg.backend.loader import load_mxnet, seed_mxnet
from opcfg.backend.signatures import Unsupported
from opcfg.graph.program import Action, Backward, Call, Moment, Program, WriteInto
from opcfg.numerics.arrays import Array
from opcfg.trial import front_source
from opcfg.trial.finding import MISFITTING_HEADS


@cache
def _helpers() -> dict[str, Any]:
    names = {"mx": load_mxnet(), "np": np}
    exec("".join(front_source.HELPERS.values()), names)
    return names


@cache
def _compiled(*lines: str) -> Any:
    return compile("\n".join(lines), "<front>", "exec")


def perform(program: Program, action: Action) -> dict[str, Any]:
    """The fields of the action's observation. Only the plain call is unsupported if declined."""
    if not isinstance(action, Call | Backward | WriteInto):
        return {}
    moment = next(moment for moment in program.moments if moment.action is action)
    front = program.graph.front
    assert front
    frontend.resolve(front.target)
    try:
        with frontend.semantics_for(front), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _run(moment)
    except Exception as error:
        text = error_text(error)
        is_plain = not isinstance(action, WriteInto) and moment.interface != "block"
        if is_plain and moment.call.wanted and refuses_gradient(text):
            raise Unsupported(f"MXNet refuses to differentiate it ({text})") from error
        if is_plain and (frontend.declines(front, text) or frontend.lacks_option(text)):
            raise Unsupported(text) from error
        if not is_plain and (frontend.declines(front, text) or frontend.cannot_trace(text)):
            return {"skipped": text}
        raise


def _run(moment: Moment) -> dict[str, Any]:
    program, action = moment.program, moment.action
    node = program.graph.nodes[0]

    def array(values: Array) -> Any:
        assert node.facts.front
        return frontend.front_array(node.facts.front, values)

    names = {
        **_helpers(),
        "x": {name: array(x) for name, x in front_source.variables(moment).items()},
    }
    names["given"] = list(map(array, front_source.given_arrays(moment)))
    if program.seed is not None:
        seed_mxnet(program.seed)
    for part in (front_source.definitions(node), front_source.statements(moment)):
        exec(_compiled(*part), names)
    if isinstance(action, Backward):
        return _gradients(moment, names)
    watched = names["x"] if moment.call.watches_inputs else {}
    # The statements read bfloat16 as float32, since a script's NumPy has no such dtype.
    outputs = [
        to_numpy(result) if isinstance(result, load_mxnet().nd.NDArray) else y
        for result, y in zip(names["results"], names["outputs"], strict=True)
    ]
    return {"outputs": outputs, "inputs": {name: to_numpy(x) for name, x in watched.items()}}


def _gradients(moment: Moment, names: dict[str, Any]) -> dict[str, Any]:
    pairs = list(zip(names["results"], names["given"], strict=False))
    if not all(isinstance(y, load_mxnet().nd.NDArray) for y, _ in pairs):
        raise Unsupported("the result is no array of MXNet's, so it has no gradient")
    if any(y.shape != head.shape or np.dtype(y.dtype).kind in "biu" for y, head in pairs):
        return {"skipped": MISFITTING_HEADS}
    exec(_compiled(*front_source.backward(moment)), names)
    return {"gradients": {name: to_numpy(x) for name, x in names["grads"].items()}}
