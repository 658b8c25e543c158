"""The text of one entry's test file."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opcfg.backend.limits import backward_refusals, refusals
from opcfg.export.printing import Test
from opcfg.graph.program import Environment
from opcfg.graph.threads import SERIAL
from opcfg.runner.jobs import Job
from opcfg.spec import operators
from opcfg.spec.errors import OpcfgError
from opcfg.trial import script_parts
from opcfg.trial.emit import preamble
from opcfg.trial.source import EntryCode

MARK = "# Written by `opcfg export`. Export again instead of editing it."
RUNNER = "mxnet_replay"
FORMAT = 1

_HELPERS = script_parts.HELPERS | {
    "handle": '''
def handle(operator):
    """An operator by any of its registered names, with no Python wrapper in between."""
    found, newest = ctypes.c_void_p(), suite.newest_name(operator)
    for name in [operator, *(name for name in suite.aliases if suite.aliases[name] == newest)]:
        if mx.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(found)) == 0:
            return found.value
    raise LookupError(f"MXNet {mx.__version__} has no operator {operator}")
''',
    "with_signs": '''
def with_signs(heads, outputs, forms):
    """Where MXNet chose the other sign for an output, its head gradient gets that sign too."""
    signs = (np.where(values_of(y) * form < 0, -1, 1) for y, form in zip(outputs, forms))
    return [head * mx.nd.array(sign, dtype=head.dtype) for head, sign in zip(heads, signs)]
''',
}


@dataclass(frozen=True)
class Check:
    job: Job
    code: EntryCode
    tests: Sequence[Test]


def identifier(text: str) -> str:
    signed = re.sub(r"(?<![^\W_])-(?=\d)", "minus", text)
    return re.sub(r"[^0-9A-Za-z_]+", "_", signed).rstrip("_")[:100]


def unique(names: Iterable[str]) -> Iterator[str]:
    """Numbers those that come again, in whatever case, which some file systems ignore."""
    taken = set[str]()
    for name in names:
        candidates = (f"{name}_{number}" for number in range(2, len(taken) + 3))
        free = next(each for each in (name, *candidates) if each.lower() not in taken)
        taken.add(free.lower())
        yield free


def portable_code(job: Job) -> EntryCode:
    code = EntryCode.of(job.case)
    try:
        ast.parse("\n".join([*code.setup, *code.canonical]), feature_version=(3, 7))
    except SyntaxError as error:
        raise OpcfgError(f"its entry's code is too new for Python 3.7: {error.msg}") from None
    return code


def file_text(entry: str, checks: Sequence[Check], build: tuple[str, bool], seed: int) -> str:
    setups = list(dict.fromkeys(tuple(c.code.setup) for c in checks if c.code.setup))
    forms = list(dict.fromkeys(tuple(c.code.canonical) for c in checks if c.code.canonical))
    parts = [_function(f"set_up_{number}()", lines) for number, lines in enumerate(setups)]
    ending = (
        "forms = canonical(*map(values_of, outputs))",
        "return forms if isinstance(forms, (tuple, list)) else [forms]",
    )
    parts += [
        _function(f"in_form_{number}(outputs)", (*lines, *ending))
        for number, lines in enumerate(forms)
    ]
    pairs = [(check, test) for check in checks for test in check.tests]
    stems = (f"{c.job.check}_{identifier(c.job.case.id.partition('/')[2])}" for c, _ in pairs)
    for name, (check, test) in zip(unique(stems), pairs, strict=True):
        title = f"{check.job.case.id} ({check.job.check})" + f": {test.label}" * bool(test.label)
        lines = [repr(title)]
        if check.code.setup:
            lines.append(f"set_up_{setups.index(tuple(check.code.setup))}()")
        if check.code.canonical:
            lines.append(f"in_form = in_form_{forms.index(tuple(check.code.canonical))}")
        options = {"variables": test.variables, "needs": test.needs}
        stated = ", ".join(f"{key}={value!r}" for key, value in options.items() if value)
        function = _function(f"test_{name}(run, a)", (*lines, test.body))
        parts.append(f"@suite.test({stated})\n{function}")
    body = "\n\n\n".join(parts)
    return (
        f"{MARK}\n# The entry {entry!a}, from MXNet {build[0]} with seed {seed}.\n"
        "import warnings\n"
        'warnings.simplefilter("ignore")  # MXNet\'s own, at import. pytest then undoes this.\n'
        f"{preamble(Environment(threading=SERIAL))}\n"
        f"sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))\n"
        f"from {RUNNER} import Known, Right, Suite, values_of\n\n"
        f"suite = Suite(mx, __file__, {FORMAT}, {build}, {_aliases(body)})\n"
        f"{script_parts.with_helpers(body, _HELPERS)}"
    )


def runner_text(source: str) -> str:
    refused = "|".join([refusals(), "has no operator"])
    for name, pattern in {"REFUSALS": refused, "DECLINES": backward_refusals()}.items():
        source = source.replace(f'{name} = ""', f"{name} = {pattern!r}", 1)
    return f"{MARK}\n{source}"


def _function(head: str, lines: Iterable[str]) -> str:
    return f"def {head}:\n" + textwrap.indent("\n".join(lines), "    ")


def _aliases(body: str) -> dict[str, str]:
    """The other names of the operators that the text quotes, by which other builds know them."""
    known = operators.canonical_names()
    used = {known[word] for word in re.findall(r"'(\w+)", body) if word in known}
    renamed = {newest for name, newest in known.items() if newest in used and name != newest}
    return {name: newest for name, newest in known.items() if newest in renamed}
