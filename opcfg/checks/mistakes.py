"""Tells a mistake in a config from a fault of MXNet's, for a case that did not pass."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from opcfg.backend import symbols
from opcfg.backend.instantiate import set_up
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported, attribute_name, signature
from opcfg.checks.subject import Subject
from opcfg.spec.case import SINGLE, Case
from opcfg.spec.errors import OpcfgError, did_you_mean

# What MXNet says while it reads a node's arguments, before any kernel or inference has run.
_UNKNOWN = re.compile(r"Cannot find argument '(\w+)'")
_MALFORMED = re.compile(
    r"(?:Invalid Parameter format for|Required parameter|for Parameter) (\w+)"
    r"|Some trailing characters|Incorrect number of arguments|Invalid Input: "
)


@dataclass(frozen=True)
class Mistake:
    """`argument` is "" if no single one is at fault."""

    argument: str
    problem: str


def mistake_in(subject: Subject, elsewhere: Mapping[str, Collection[str]]) -> Mistake | None:
    """`elsewhere` holds, by attribute, values that exist in some build, if not in this one."""
    case = subject.case
    # opcfg made a general input, so what only that provokes is not the user's doing.
    is_as_written = not case.illegal and set(case.changes) <= {"native"}
    try:
        if not case.illegal and (mistake := _unknown_choice(case, elsewhere)):
            return mistake
        graph = subject.graph
        with shape_semantics(graph.needs_numpy_shapes):
            symbols.build_symbol(graph)
        if is_as_written and all(node.facts.reference for node in case.nodes):
            subject.expected()
    except Unsupported:
        return None
    except OpcfgError as error:
        return Mistake(getattr(error, "argument", "") or "", str(error)) if is_as_written else None
    except (load_mxnet().MXNetError, IndexError, ValueError, TypeError) as error:
        return _refusal(case, str(error), error_text(error), is_as_written)
    return None


def _unknown_choice(case: Case, elsewhere: Mapping[str, Collection[str]]) -> Mistake | None:
    for node in case.nodes:
        if node.facts.setup:  # It may be what registers the operator.
            set_up(node.facts.setup)
        operator = signature(node.facts.operator)
        for name, value in node.args.items():
            argument = name if node.name == SINGLE else f"{node.name}.{name}"
            if argument in case.places and isinstance(value, str | int | float):
                choices = operator.enum_values(attribute_name(operator, name))
                if choices and str(value) not in (*choices, *elsewhere.get(name, ())):
                    hint = did_you_mean(str(value), choices) or f"; use {', '.join(choices)}"
                    return Mistake(argument, f"{operator.name} has no {name}={value}{hint}")
    return None


def _refusal(case: Case, whole: str, text: str, is_as_written: bool) -> Mistake | None:
    def stated(name: str | None) -> str:
        return next((key for key in case.places if key.rpartition(".")[2] == name), "")

    if (unknown := _UNKNOWN.search(whole)) and (argument := stated(unknown[1])):
        node = next(n for n in case.nodes if n.name == (argument.rpartition(".")[0] or n.name))
        operator = signature(node.facts.operator)
        names = [name for name in operator.arguments if not operator.takes_tensor(name)]
        hint = did_you_mean(unknown[1], names) or f"; it has {', '.join(names)}"
        return Mistake(argument, f"{operator.name} has no argument {unknown[1]!r}{hint}")
    if (malformed := _MALFORMED.search(whole)) and not case.illegal:
        argument = stated(malformed[1])
        return (
            Mistake(argument, text.split(", in operator")[0]) if argument or is_as_written else None
        )
    if is_as_written and "Error in operator" in whole:
        problem = "MXNet infers no shapes from these arguments. If they are legal, state each shape"
        return Mistake("", f"{problem} ({text})")
    return None
