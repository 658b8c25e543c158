"""The register. Each module is named for the catalog's family of its records' first operators.

Defects of the fusion passes are in `fusions` and `attention_fusions`, those of graphs that
went through the quantizer in `quantizer`, and those of what runs a graph in `graphs`.
"""

import importlib
import pkgutil

from opcfg.defects.record import Defect

BY_FAMILY: dict[str, list[Defect]] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").DEFECTS
    for module in pkgutil.iter_modules(__path__)
}
REGISTER = tuple(defect for defects in BY_FAMILY.values() for defect in defects)
BY_NAME = {name: defect for defect in REGISTER for name in (defect.name, *defect.aliases)}
