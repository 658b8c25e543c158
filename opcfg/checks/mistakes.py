"""Tells a mistake in a config from a fault of MXNet's, for a case that did not pass."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opcfg.backend import symbols
from opcfg.backend.instantiate import set_up
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Signature, Unsupported, attribute_name, signature
from opcfg.checks.subject import Subject
from opcfg.spec.args import is_input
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
        return (None if case.illegal else _unknown_choice(case, elsewhere)) or _refused(
            subject, is_as_written
        )
    except Unsupported:
        return None
    except OpcfgError as error:
        mistake = Mistake(getattr(error, "argument", "") or "", str(error))
    except Exception as error:  # No kernel has run, so it is the entry's own code.
        mistake = Mistake("", f"the entry raised {type(error).__name__}: {error}")
    return mistake if is_as_written else None


def _refused(subject: Subject, is_as_written: bool) -> Mistake | None:
    case, refusals = subject.case, (load_mxnet().MXNetError, IndexError, ValueError, TypeError)
    try:
        graph = subject.graph
    except refusals as error:
        problem = "MXNet infers no shapes from these arguments. If they are legal, state each shape"
        vague = Mistake("", f"{problem} ({error_text(error)})") if is_as_written else None
        return _misspelt(case, error, is_as_written) or vague
    try:
        with shape_semantics(graph.needs_numpy_shapes):
            symbols.build_symbol(graph)
    except refusals as error:
        if mistake := _misspelt(case, error, is_as_written):
            return mistake
    # What MXNet refuses and the reference takes is a finding.
    if is_as_written and all(node.facts.reference for node in case.nodes):
        subject.expected()
    return None


def _stated(case: Case) -> Iterator[tuple[str, Signature, str, Any]]:
    """The arguments that a config states: each one's key, operator, name and value."""
    for node in case.nodes:
        if node.facts.setup:  # It may be what registers the operator.
            set_up(node.facts.setup)
        for name, value in node.declared.items():
            key = name if node.name == SINGLE else f"{node.name}.{name}"
            if key in case.places:
                yield key, signature(node.facts.operator), name, value


def _unknown_choice(case: Case, elsewhere: Mapping[str, Collection[str]]) -> Mistake | None:
    for key, operator, name, value in _stated(case):
        if isinstance(value, str | int | float):
            choices = operator.enum_values(attribute_name(operator, name))
            if choices and str(value) not in (*choices, *elsewhere.get(name, ())):
                hint = did_you_mean(str(value), choices) or f"; use {', '.join(choices)}"
                return Mistake(key, f"{operator.name} has no {name}={value}{hint}")
    return None


def _misspelt(case: Case, error: Exception, is_as_written: bool) -> Mistake | None:
    """What MXNet could not read, in name or in value."""
    unknown, malformed = _UNKNOWN.search(str(error)), _MALFORMED.search(str(error))
    if case.illegal:  # A value that MXNet cannot read may be just what the case is about.
        malformed = None
    text = error_text(error).split(", in operator")[0]
    for key, operator, name, value in _stated(case):
        # MXNet takes tensors by position, and fails with an IndexError at one too many.
        is_spare = isinstance(error, IndexError) and is_input(value) and not case.illegal
        if (unknown and unknown[1] == name) or (is_spare and not name.isdigit()):
            if name not in operator.arguments:
                names = operator.arguments
                hint = did_you_mean(name, names) or f"; it has {', '.join(names)}"
                return Mistake(key, f"{operator.name} has no argument {name!r}{hint}")
            if not is_input(value):
                return Mistake(key, f"{name} is a tensor, such as {{normal: [2, 3]}}")
        if malformed and malformed[1] == name:
            return Mistake(key, text)
    return Mistake("", text) if malformed and is_as_written else None
