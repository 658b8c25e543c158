"""The register. Each module is named for the catalog's family of its records' first operators.

Defects of fusion are in `fusions`, `fused_kernels` and `attention_fusions`, those of graphs that
went through the quantizer in `quantizer` and `quantized_layers`, and those of what runs a graph in
`graphs`, `autograd`, `partitions` and `threads`.
"""

import copyreg
import importlib
import pkgutil
from dataclasses import replace
from typing import Any

from opcfg.defects.record import Defect
from opcfg.defects.register.frontend import THROUGH


def _with_front_end(defect: Defect) -> Defect:
    if defect.name not in THROUGH:
        return defect
    pattern = {"when": None, "dtypes": "", "cure": None, **THROUGH[defect.name]}
    return replace(defect, through=(replace(defect, **pattern),))


BY_FAMILY: dict[str, list[Defect]] = {
    module.name: list(
        map(_with_front_end, importlib.import_module(f"{__name__}.{module.name}").DEFECTS)
    )
    for module in pkgutil.iter_modules(__path__)
}
REGISTER = tuple(defect for defects in BY_FAMILY.values() for defect in defects)
BY_NAME = {name: defect for defect in REGISTER for name in (defect.name, *defect.aliases)}


def _named(name: str) -> Defect:
    return BY_NAME[name]


def _pickled(defect: Defect) -> Any:
    """Workers have the register, so they are sent a name and not the code of each formula."""
    is_registered = BY_NAME.get(defect.name) is defect
    return (_named, (defect.name,)) if is_registered else defect.__reduce_ex__(2)


copyreg.pickle(Defect, _pickled)
