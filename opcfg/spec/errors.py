"""The errors that opcfg raises for bad input."""

from collections.abc import Iterable
from difflib import get_close_matches


class OpcfgError(Exception):
    """Bad usage or input. The message is written for the user."""


class SpecError(OpcfgError):
    """A mistake in a declaration."""

    entry: str | None = None
    argument: str | None = None

    @classmethod
    def at(cls, entry: str, argument: str | None, problem: str) -> "SpecError":
        place = f"entry {entry!r}" + (f", argument {argument!r}" if argument else "")
        error = cls(f"{place}: {problem}")
        error.entry, error.argument = entry, argument
        return error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing if no name is near."""
    by_lowercase = {candidate.lower(): candidate for candidate in sorted(known)}
    near = get_close_matches(name.lower(), by_lowercase, n=3, cutoff=0.7)
    return f"; did you mean {' or '.join(repr(by_lowercase[n]) for n in near)}?" if near else ""
