"""By a kernel's defect, the pattern and effect of the front-end calls that meet it."""

from typing import Any

import numpy as np

from opcfg.defects.cures import WITH_POOL, Rewrite
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Computes,
    Corrupts,
    GradientWithin,
    Raises,
    Within,
)
from opcfg.defects.formulas import gelu_by_tanh, scaled_then_shifted
from opcfg.defects.register.frontend.arrays import READING, from_the_front, has_negative_place
from opcfg.defects.register.frontend.shared import is_in_block, under
from opcfg.graph.graph import Node
from opcfg.numerics.arrays import Array

_LOG_ERROR = 2.0**-18
_NEGATIVE_AXIS = Raises(r"index = -\d+ must be in range")


def _layer_scaled_first(
    node: Node, data: Array, gamma: Array, beta: Array, running_mean: Array, running_var: Array
) -> Array:
    given = {"epsilon": 1e-5, "center": True, "scale": True, **node.attrs}
    shift, eps, fix_gamma = beta * given["center"], given["epsilon"], not given["scale"]
    return scaled_then_shifted(data, gamma, shift, running_mean, running_var, eps, fix_gamma)


def _loss_error(weight: float = 1, sample_weight: Any = 1) -> float:
    """Each loss adds up at most four log-probabilities, whose factors are at most 2."""
    return float(8 * _LOG_ERROR * weight * np.max(sample_weight))


THROUGH: dict[str, dict[str, Any]] = {
    "sort-needs-axis": {
        "operators": "nd.NDArray.sort",
        "when": lambda node: "axis" not in node.attrs,
    },
    "pi-in-float32": {
        "operators": under("np", "deg2rad degrees rad2deg radians"),
        "dtypes": "float64",
        "effect": Within(lambda expected: np.abs(expected) * 2.0**-23),
    },
    "copysign-scalar-in-block": {
        "operators": "np.copysign",
        "when": lambda node, release, moment: (
            (is_in_block(moment) or moment.call.wanted)
            and ("x2" in node.attrs or (release == 1 and "x1" in node.attrs))
        ),
        "effect": Raises("Number of inputs to operator _backward_npi_", at=ANYWHERE),
    },
    "shift-scalar-in-block": {
        "operators": "np.bitwise_left_shift np.bitwise_right_shift np.ndarray.__lshift__ "
        "np.ndarray.__rshift__",
        "when": lambda node, moment: is_in_block(moment) and node.attrs.keys() & {"x2", "y"},
        "effect": Raises("Number of inputs to operator _backward_npi_"),
    },
    "cumsum-negative-axis": {
        "operators": "np.cumsum",
        "when": lambda axis: axis < 0,
        "effect": _NEGATIVE_AXIS,
    },
    "delete-ignores-negative-indices": {
        "operators": "np.delete",
        "when": lambda node, obj: "obj" in node.inputs and obj.min() < 0,
        "effect": Computes(lambda right, obj: right(obj=obj[obj >= 0])),
    },
    "negative-index-raises": {
        "operators": "np.take",
        "when": lambda chosen, mode="raise": mode == "raise" and chosen.min() < 0,
        "effect": Raises("indices out of bound"),
    },
    "flip-negative-axis": {
        "operators": "np.flip",
        "when": lambda axis: axis is not None and np.min(axis) < 0,
        "effect": _NEGATIVE_AXIS,
    },
    "average-weight-sum-shape": {
        "operators": "np.average",
        "when": lambda node, returned, axis: "weights" not in node.inputs,
        "effect": Computes(lambda right: (right()[0], right()[1].flat[0])),
    },
    "gather-negative-index-gradient": {
        "operators": READING,
        "when": has_negative_place,
        "effect": (
            Corrupts(at=BACKWARD),
            Corrupts(when=lambda node: "backward" in node.facts.front.source),
        ),
        "cure": Rewrite(from_the_front),
    },
    "tensorsolve-pivots-overrun": {
        "operators": "np.linalg.tensorsolve",
        "effect": Corrupts(),
        "cure": WITH_POOL,
    },
    "percentile-nearest-rounds-up": {
        "operators": "np.percentile np.quantile",
        "when": lambda interpolation: interpolation == "nearest",
        "effect": Computes(lambda right, q: right(q=q + 1e-9)),
    },
    "gelu-by-tanh": {
        "operators": "gluon.nn.GELU",
        "effect": Computes(gelu_by_tanh),
    },
    "max-pooling-floor": {
        "operators": under("gluon.nn", "MaxPool1D MaxPool2D MaxPool3D"),
        "when": lambda ceil_mode, padding: True,
        "effect": Computes(lambda right: np.maximum(right(), np.finfo("float32").min)),
    },
    "deconvolution-volume-dilation": {
        "operators": "gluon.nn.Conv3DTranspose",
        "when": lambda dilation: True,
        "effect": Raises("Dilate is not supported in 3d"),
    },
    "older-batchnorm-scales-first": {
        "operators": "gluon.nn.SyncBatchNorm",
        "when": lambda training, use_global_stats=False: use_global_stats or not training,
        "effect": Computes(_layer_scaled_first),
    },
    "batchnorm-relu-statistics-race": {
        "operators": "gluon.nn.BatchNormReLU",
        "when": lambda training, use_global_stats=False: training and not use_global_stats,
        "effect": Computes(
            updates={
                "running_mean": lambda running_mean: running_mean,
                "running_var": lambda running_var: running_var,
            }
        ),
    },
    "epsilon-outside-the-root": {
        "operators": "optimizer.RMSProp",
        "effect": Computes(given={"outside": True}),
    },
    "log-softmax-bias": {
        "operators": under(
            "gluon.loss", "SoftmaxCrossEntropyLoss SoftmaxCELoss KLDivLoss SDMLLoss"
        ),
        "kernel": "onednn",
        "effect": (Within(_loss_error), GradientWithin(_loss_error)),
    },
}
