"""MXNet's operators, known without loading it. tools/list_operators.py makes the table."""

from functools import cache
from importlib.resources import files

_DYNAMIC = (
    *("_cond", "_while_loop", "_contrib_boolean_mask", "_contrib_dynamic_reshape", "_npx_nonzero"),
    *("_npi_bincount", "_npi_unique", "_npi_delete", "_npi_lstsq", "_npi_advanced_indexing"),
    *("_npi_advanced_indexing_multiple", "_contrib_allclose"),
)


@cache
def _table() -> list[list[str]]:
    lines = files(__package__).joinpath("operators.tsv").read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines[1:]]


@cache
def canonical_names() -> dict[str, str]:
    """Each name and alias in either release, with the operator's name in the newest that has it."""
    aliases = {alias: row[0] for row in _table() for alias in row[2].split()}
    return aliases | {row[0]: row[0] for row in _table()}


@cache
def _onednn_operators() -> frozenset[str]:
    return frozenset(row[0] for row in _table() if row[1] == "yes")


def canonical(name: str) -> str:
    return canonical_names().get(name, name)


def has_onednn_kernel(name: str) -> bool:
    return canonical(name) in _onednn_operators()


def needs_onednn(name: str) -> bool:
    """Whether it may have no other CPU kernel."""
    return has_onednn_kernel(name) and ("quantized_" in name or "BatchNormWithReLU" in name)


def is_opaque(name: str) -> bool:
    """Whether its result is laid out for the CPU, so that only what takes it can be judged."""
    return canonical(name) in ("_contrib_intgemm_prepare_weight", "_contrib_intgemm_take_weight")


def has_dynamic_shape(name: str) -> bool:
    """Whether MXNet does not infer the shapes of its results, since they depend on the data."""
    return canonical(name) in _DYNAMIC


def is_for_numpy(name: str) -> bool:
    """Whether `mx.np` or `npx` offers it, which promise to take empty and 0-d arrays."""
    return any(spelling.startswith("_np") for spelling in spellings(name))


def spellings(name: str) -> list[str]:
    """All names of an operator, `name` first."""
    own = canonical(name)
    return [name, *(other for other, real in canonical_names().items() if real == own)]
