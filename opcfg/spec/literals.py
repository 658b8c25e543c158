"""Values as MXNet and people write them in text."""

import ast
import re
from typing import Any

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_INTEGER = re.compile(r"[-+]?\d{1,30}L?")
_REAL = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.?inf|\.?nan)", re.IGNORECASE | re.ASCII)
_MAX_LENGTH = 2000


def parse_literal(text: str) -> Any:
    """A boolean, None, a number or a tuple of them. Any other text stays as it is."""
    word = text.strip()
    if len(word) > _MAX_LENGTH:
        return text
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    if _INTEGER.fullmatch(word):
        return int(word.removesuffix("L"))
    if _REAL.fullmatch(word):
        return float(re.sub(r"\.(?=[in])", "", word.lower()))
    if re.fullmatch(r"[(\[]([-+\d\s,.eEL()\[\]]|None)*[)\]]", word):
        try:
            return _as_tuples(ast.literal_eval(word.replace("L", "")))
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            pass
    return text


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
