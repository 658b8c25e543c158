"""Defects of the attributes that MXNet 2's functions write down for an exported graph."""

from typing import Any

from opcfg.defects.effects import Computes, Raises
from opcfg.defects.record import SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_numpy_mode, is_exported, under
from opcfg.graph.graph import Node


def _six_digits(node: Node) -> dict[str, Any]:
    numbers = {k: v for k, v in node.attrs.items() if type(v) in (int, float)}
    return {name: type(value)(float(f"{value:.6g}")) for name, value in numbers.items()}


def _start_as_parsed(node: Node, start: float) -> dict[str, Any]:
    """dmlc reads "1.5e+07" as (1 + 5 / 10) * 1e7, which may fall short and so add an element."""
    digits, _, exponent = f"{start:.5e}".replace(".", "").partition("e")
    whole, fraction = divmod(int(digits), 10**5)
    return {**_six_digits(node), "start": (whole + fraction / 10**5) * 10.0 ** int(exponent)}


def _exports(call: str, then: str = "") -> str:
    return in_numpy_mode(
        f"y = hybridized(lambda F, x: {call}, mnp.full(2, 9.0), reload=True)\n{then}"
    )


DEFECTS = [
    Defect(
        "export-keeps-six-digits",
        "An exported block keeps only six digits of a number that was given to `clip`, `where`, "
        "`full`, `pad`, `arange` and their like, so 1234567 comes back as 1234570.",
        severity=SERIOUS,
        source="src/operator/tensor/matrix_op-inl.h: ClipParam::SetAttrDict, and its like",
        operators=under("np", "clip where full full_like insert pad arange linspace logspace"),
        builds=(V2,),
        when=is_exported,
        effect=(
            Computes(given=_six_digits),
            Computes(given=_start_as_parsed, when=lambda start: start >= 1e6),
        ),
        workaround="Hold the number in a parameter, or correct it in the symbol file.",
        script=_exports("F.np.clip(x, 1234567, None)", "close(y, [1234567] * 2, rtol=0)"),
    ),
    Defect(
        "exported-sort-unreadable",
        "A block that uses `mx.np.sort` or `argsort` exports a file that cannot be loaded: the "
        "direction is written under the name `is_ascend_s`.",
        severity=SERIOUS,
        source="src/operator/tensor/ordering_op-inl.h: SetAttrDict of SortParam and ArgSortParam",
        operators="np.sort np.argsort np.ndarray.sort np.ndarray.argsort",
        builds=(V2,),
        when=is_exported,
        effect=Raises("Cannot find argument 'is_ascend_s'"),
        workaround="Rename the attribute to `is_ascend` in the symbol file.",
        script=_exports("F.np.sort(x)"),
    ),
    Defect(
        "exported-round-unreadable",
        "A block that uses `mx.np.round` or `around` exports a file that cannot be loaded: "
        "`decimals` is written as `decimal`.",
        severity=SERIOUS,
        source="src/operator/tensor/elemwise_unary_op.h: AroundParam::SetAttrDict",
        operators="np.around np.round np.round_ np.ndarray.round",
        builds=(V2,),
        when=is_exported,
        effect=Raises("Cannot find argument 'decimal'"),
        workaround="Rename the attribute in the symbol file.",
        script=_exports("F.np.around(x)"),
    ),
    Defect(
        "exported-choice-unreadable",
        "A block that uses `mx.np.random.choice` exports a file that cannot be loaded: none of its "
        "arguments is written.",
        severity=SERIOUS,
        source="src/api/operator/numpy/random/np_choice_op.cc: _npi.choice",
        operators="np.random.choice",
        builds=(V2,),
        when=is_exported,
        effect=Raises("Required parameter a of"),
        workaround="Use `randint` and `take`.",
        script=_exports("x * F.np.random.choice(3, 2).astype('float32')"),
    ),
]
