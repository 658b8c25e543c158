"""Control flow whose bodies are random graphs."""

from collections.abc import Sequence
from random import Random
from typing import Any

from opcfg.catalog.composite.control import BELOW, ITERATIONS, counted_to
from opcfg.graph.terms import body_graph
from opcfg.search.generate import palette
from opcfg.search.generate.growing import Edge, Rejected
from opcfg.spec.args import Body
from opcfg.spec.case import CaseNode
from opcfg.spec.tensor import normal

_UNARY = ("tanh", "sigmoid", "relu", "sin", "negative", "abs", "square", "round", "sign", "floor")
_BINARY = ("elemwise_add", "elemwise_sub", "elemwise_mul", "broadcast_mul", "_maximum", "_greater")


def drawn(edge: Edge, rng: Random) -> CaseNode:
    if edge.dtype != "float32" or not edge.shape:
        raise Rejected
    entry, arguments = rng.choice(
        [("_cond", _cond), ("_foreach", _foreach), ("_while_loop", _loop)]
    )
    return CaseNode("", entry, palette.entry(entry).facts, arguments(edge, rng))


def _term(variables: Sequence[str], rng: Random, depth: int = 2) -> Any:
    def operand() -> Any:
        is_leaf = depth == 0 or rng.random() < 0.6
        return rng.choice(variables) if is_leaf else _term(variables, rng, depth - 1)

    if rng.random() < 0.5:
        return rng.choice(_UNARY), operand()
    return rng.choice(_BINARY), operand(), operand()


def _body(variables: Sequence[str], count: int, rng: Random, *more: Any) -> tuple[Body, list[str]]:
    """With the variables that it takes, in MXNet's order."""
    body = Body((*(_term(variables, rng) for _ in range(count)), *more))
    if len(set(body.outputs)) < len(body.outputs):  # MXNet's own front end would add a copy.
        raise Rejected
    return body, list(body_graph(body).tensors)


def _places(names: Sequence[str], among: Sequence[str]) -> tuple[int, ...]:
    if not set(names) <= set(among):
        raise Rejected
    return tuple(map(among.index, names))


def _cond(edge: Edge, rng: Random) -> dict[str, Any]:
    (then, taken), (otherwise, others) = (_body(("a", "b"), 1, rng) for _ in range(2))
    names = ["count", "limit", *sorted({*taken, *others})]
    return {
        "cond": BELOW,
        "then_branch": then,
        "else_branch": otherwise,
        "data": (*counted_to(rng.choice([0, 4]))[:2], edge, normal(edge.shape or ()))[: len(names)],
        "num_outputs": 1,
        "cond_input_locs": (0, 1),
        "then_input_locs": _places(taken, names),
        "else_input_locs": _places(others, names),
    }


def _foreach(edge: Edge, rng: Random) -> dict[str, Any]:
    shape = edge.shape or ()
    if len(shape) < 2 or shape[0] > ITERATIONS:
        raise Rejected
    body, taken = _body(("x", "state", "weight"), 2, rng)
    return {
        "fn": body,
        "data": (edge, *[normal(shape[1:])] * (len(taken) - 1)),
        "num_outputs": 2,
        "num_out_data": 1,
        "in_data_locs": _places(["x"], taken),
        "in_state_locs": _places(["state"], taken),
        "remain_locs": _places(["weight"] * ("weight" in taken), taken),
    }


def _loop(edge: Edge, rng: Random) -> dict[str, Any]:
    """The body takes the limit too, as the step of its counter is `ones_like(limit)`."""
    counting = ("elemwise_add", "count", ("ones_like", "limit"))
    body, taken = _body(("value", "weight"), 2, rng, counting)
    names = ["count", "limit", "value", "weight"][: len(taken)]
    return {
        "cond": BELOW,
        "func": body,
        "data": (*counted_to(rng.randint(2, 8))[:2], edge, normal(edge.shape or ()))[: len(names)],
        "num_outputs": 3,
        "num_out_data": 1,
        "max_iterations": ITERATIONS,
        "cond_input_locs": (0, 1),
        "func_input_locs": _places(taken, names),
        "func_var_locs": _places(["value", "count"], taken),
    }
