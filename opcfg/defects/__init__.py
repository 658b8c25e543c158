"""The register of known MXNet defects."""

from opcfg.defects.defect import Defect

REGISTER: tuple[Defect, ...] = ()

__all__ = ["REGISTER", "Defect"]
