"""Where the names in `opcfg.__all__` come from."""

from opcfg.api import Built, build, explore, run
from opcfg.backend.loader import load_mxnet
from opcfg.catalog import builtin
from opcfg.checks.result import Result, Status
from opcfg.config import load_config
from opcfg.model.exported import ExportedModel
from opcfg.numerics.formats import FloatFormat, join_float, pack24, split_float, unpack24
from opcfg.numerics.statistics import pair_statistics, tensor_statistics
from opcfg.quant.advice import advise
from opcfg.quant.amplification import amplification
from opcfg.quant.calibrators import calibrate
from opcfg.quant.observer import Observer, observe_weights
from opcfg.quant.pipeline import quantize
from opcfg.quant.table import CalibrationTable
from opcfg.report.report import Report
from opcfg.runner.sweep import sweep
from opcfg.spec import *
