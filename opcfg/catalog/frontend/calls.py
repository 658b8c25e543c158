"""Makes entries from signatures: each argument gets its values from a table, by its name."""

import itertools
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from opcfg.catalog.frontend.dialect import NUMPY_AS_MXNET
from opcfg.catalog.frontend.values import VALUES
from opcfg.spec import Op
from opcfg.spec.args import Alternatives
from opcfg.spec.front import Front

FLOATS = ("float32", "float64")
NUMBERS = (*FLOATS, "int32")
_FACTS = {
    *("operator", "variations", "only_if", "reference", "accuracy", "returns", "updates"),
    *("dtypes", "mixed", "canonical", "random"),
}


@dataclass(frozen=True)
class InNumpy:
    """The reference that runs a call's own source, with NumPy in MXNet's place."""

    source: str

    def __call__(self, **args: Any) -> Any:
        results = leaves(_function(self.source)(NUMPY_AS_MXNET, **args))
        return results if len(results) > 1 else results[0]

    @property
    def __name__(self) -> str:
        return "the same call in NumPy"


@cache
def _function(source: str) -> Callable[..., Any]:
    names: dict[str, Any] = {"np": NUMPY_AS_MXNET.np}
    exec(source, names)
    return names["front"]


def leaves(nested: Any) -> list[Any]:
    if not isinstance(nested, tuple | list):
        return [nested]
    return [leaf for item in nested for leaf in leaves(item)]


def _source(named: str, body: str) -> str:
    """The last line of `body` is the result."""
    *steps, result = textwrap.dedent(body).strip().splitlines()
    lines = "".join(f"    {line}\n" for line in (*steps, f"return {result}"))
    return f"def front({', '.join(['mx', *named.split(), '**keywords'])}):\n{lines}"


def _first(value: Any) -> Any:
    return value.options[0][1] if isinstance(value, Alternatives) else value


def entry(
    name: str,
    signature: str,
    body: str,
    *,
    like: str = "",
    front: Mapping[str, Any] = {},
    table: Mapping[str, Any] = {},
    pairs: bool = True,
    **stated: Any,
) -> Op:
    """An entry for the Python in `body`, which passes the keywords on as `**keywords`.

    signature: "required; keywords". The base case has each required argument's first value. Every
        other value makes a variation, and so does each pair of keywords. A name that ends in `!`
        is a keyword that is always given, and one that ends in `?` is a parameter of `body` that
        is None unless it is given. `out` is tried by the check itself.
    like: what the reference runs in NumPy, if not `body`.
    front: fields of `Front`.
    stated: fields of `Op`, and values that replace those of `table` and `VALUES`.
    """
    required, _, keywords = (part.split() for part in signature.partition(";"))
    facts = {key: stated.pop(key) for key in _FACTS & stated.keys()}
    known = {**VALUES, **table, **stated}
    always = [word.rstrip("!") for word in required]
    optional = [word.rstrip("?") for word in keywords if word != "out"]
    variations: dict[str, Any] = {}
    for key in always:
        if isinstance(known[key], Alternatives) and known[key].options[1:]:
            variations[key] = {key: Alternatives(known[key].options[1:])}
    variations |= {key: {key: known[key]} for key in optional}
    for pair in itertools.combinations(optional, 2) if pairs else ():
        variations["+".join(pair)] = {key: _first(known[key]) for key in pair}
    named = " ".join(
        [word for word in required if not word.endswith("!")]
        + [f"{word[:-1]}=None" for word in keywords if word.endswith("?")]
    )
    defaults = {"reference": InNumpy(_source(named, like or body)), "dtypes": NUMBERS}
    return Op(
        name,
        args={key: _first(known[key]) for key in always},
        front=Front(_source(named, body), takes_out="out" in keywords, **front),
        **{**defaults, **facts, "variations": variations | facts.get("variations", {})},
    )


def functions(
    names: str,
    signature: str,
    *,
    module: str = "np",
    passing: str = "",
    hybridizes: bool = True,
    **stated: Any,
) -> list[Op]:
    """An entry for each function of the module. `passing` is the text of its first arguments."""
    required = signature.partition(";")[0].split()
    arguments = [passing] if passing else [word for word in required if not word.endswith("!")]
    return [
        entry(
            f"{module}.{name}",
            signature,
            f"mx.{module}.{name}({', '.join([*arguments, '**keywords'])})",
            front={"target": f"{module}.{name}", "hybridizes": hybridizes, "records": True},
            **stated,
        )
        for name in names.split()
    ]
