"""Defects of MXNet's Python front end, and the ways in which it meets those of the kernels."""

from opcfg.defects.register.frontend import arrays, exporting, functions, gluon, kernels, samplers

DEFECTS = [d for part in (functions, samplers, arrays, exporting, gluon) for d in part.DEFECTS]
THROUGH = kernels.THROUGH
