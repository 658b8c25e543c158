"""The source of an entry's function, with all that it needs from its file, for a script."""

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError

_Function = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True)
class EntryCode:
    """Statements that call a case's `setup` functions, and define its `canonical` and `draws`.

    They are read before the case goes to a worker, since a pickled function forgets its file.
    """

    setup: list[str]
    canonical: list[str]
    draws: Sequence[str] = ()

    @classmethod
    def of(cls, case: Case) -> "EntryCode":
        setups = dict.fromkeys(node.facts.setup for node in case.nodes if node.facts.setup)
        canonical, draws = case.nodes[-1].facts.canonical, case.nodes[-1].facts.draws
        return cls(
            [line for setup in setups for line in (*_source_of(setup, "setup"), "setup(mx)")],
            _source_of(canonical, "canonical") if canonical else [],
            _source_of(draws.recover, "recover") + _source_of(draws.laws, "laws") if draws else [],
        )


def _source_of(function: Callable[..., Any], name: str) -> list[str]:
    """Statements that leave the function under this name."""
    if not inspect.isfunction(function):
        return [f"{name} = {_literal(function, name)}"]
    code = function.__code__
    try:
        module = _Unannotated().visit(ast.parse(Path(code.co_filename).read_bytes()))
        own = next(n for n in ast.walk(module) if isinstance(n, _Function) and _is(n, code))
    except (OSError, SyntaxError, StopIteration):
        raise OpcfgError(f"the source of {name} cannot be read, so no script can hold it") from None
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    given = {variable: cell.cell_contents for variable, cell in cells}
    needed, names = _needed(module, own, set(given))
    for statement in (s for s in needed if _imports_opcfg(s)):
        given |= {n: function.__globals__[n] for n in _bound(statement) if n in names}
    given |= {"__file__": str(Path(code.co_filename).resolve())} if "__file__" in names else {}
    lines = [line for variable, value in given.items() for line in _source_of(value, variable)]
    lines += [ast.unparse(s) for s in needed if s is not own and not _imports_opcfg(s)]
    if isinstance(own, ast.Lambda):
        return [*lines, f"{name} = {ast.unparse(own)}"]
    return [*lines, ast.unparse(own), *[f"{name} = {own.name}"] * (name != own.name)]


def _literal(value: Any, name: str) -> str:
    text = repr(str(value) if isinstance(value, Path) else value)
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise OpcfgError(f"no script can hold {name} = {text}; use a plain function") from None
    return text


def _is(node: _Function, code: Any) -> bool:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    parameters = [argument.arg for argument in node.args.args]
    named = getattr(node, "name", "<lambda>"), first, parameters
    return named == (code.co_name, code.co_firstlineno, list(code.co_varnames[: code.co_argcount]))


def _needed(module: ast.Module, own: _Function, given: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """The file's statements that bind a name which the function uses, or which those use."""
    names, needed = _used(own) - given, set[ast.stmt]()
    while more := {s for s in module.body if s not in needed and names.intersection(_bound(s))}:
        needed |= more
        names |= {name for statement in more for name in _used(statement)}
    return [statement for statement in module.body if statement in needed], names


def _used(tree: ast.AST) -> set[str]:
    """The names that it reads and does not bind itself."""
    parts = list(ast.walk(tree))
    names = [
        (part.id, isinstance(part.ctx, ast.Load)) for part in parts if isinstance(part, ast.Name)
    ]
    local = (
        {name for name, is_read in names if not is_read} if isinstance(tree, _Function) else set()
    )
    local |= {part.arg for part in parts if isinstance(part, ast.arg)}
    return {name for name, is_read in names if is_read} - local


def _bound(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        yield from ((alias.asname or alias.name).partition(".")[0] for alias in statement.names)
    else:
        names = (part for part in ast.walk(statement) if isinstance(part, ast.Name))
        yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def _imports_opcfg(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith("opcfg")


class _Unannotated(ast.NodeTransformer):
    """Annotations would pull in imports that the script has no other use for."""

    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Name("object", ast.Load())
        return node
