"""Gluon's losses, against their documented formulas. Each gives the mean for each sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.frontend.layers import block
from opcfg.catalog.layers.softmax import log_softmax
from opcfg.catalog.training.losses import ctc
from opcfg.numerics.arrays import Array
from opcfg.spec import Op, constant, each, indices, normal, positive, uniform

_SIGNS = constant([[1, -1, 1, 1], [-1, -1, 1, -1], [1, 1, -1, -1]], role="index")
_BITS = indices(3, 4, high=2)
_SHARES = uniform(3, 4, low=0.1, high=0.9, role="fixed")
_OPTIONS = {
    "pred": normal(3, 4),
    "label": normal(3, 4),
    "weight": 2.5,
    "batch_axis": each(1, -1),
    "sample_weight": positive(3, 1),
    "margin": 0.25,
}


# MXNet 1 documents other reductions for these.
_IN_MXNET1: dict[str, Callable[[Array], Array]] = {
    "PoissonNLLLoss": lambda rows: rows.mean().reshape(1),
    "SDMLLoss": lambda rows: rows.sum(1),
}


def _softplus(x: Array) -> Array:
    return np.log1p(np.exp(x))


def loss(name: str, signature: str, terms: Callable[..., Array], **stated: Any) -> Op:
    """The block takes the required arguments and those that end in `?`, in that order."""

    def reference(
        release: int, weight: float = 1, batch_axis: int = 0, sample_weight: Any = 1, **args: Any
    ) -> Array:
        weighted = terms(**args) * weight * sample_weight
        rows = np.moveaxis(weighted, batch_axis, 0).reshape(weighted.shape[batch_axis], -1)
        return _IN_MXNET1[name](rows) if release == 1 and name in _IN_MXNET1 else rows.mean(1)

    required, _, keywords = signature.partition(";")
    inputs = [*required.split(), *(word[:-1] for word in keywords.split() if word.endswith("?"))]
    body = (
        f"inputs = [{', '.join(inputs)}]\nwhile inputs[-1] is None:\n    inputs.pop()\n"
        f"mx.gluon.loss.{name}(**keywords), inputs"
    )
    return block(
        f"loss.{name}", signature, body, stated.pop("whole", reference), table=_OPTIONS, **stated
    )


def _binary(pred: Array, label: Array, from_sigmoid: bool = False, pos_weight: Any = 1) -> Array:
    p = pred if from_sigmoid else 1 / (1 + np.exp(-pred))
    return -label * np.log(p) * pos_weight - (1 - label) * np.log(1 - p)


def _cross_entropy(
    pred: Array, label: Array, axis: int = -1, sparse_label: bool = True, from_logits: bool = False
) -> Array:
    logs = pred if from_logits else log_softmax(pred, axis)
    if sparse_label:
        label = np.moveaxis(np.eye(pred.shape[axis])[label.astype(int)], -1, axis)
    return -(logs * label).sum(axis, keepdims=True)


def _divergence(pred: Array, label: Array, from_logits: bool = True, axis: int = -1) -> Array:
    return label * (np.log(label) - (pred if from_logits else log_softmax(pred, axis)))


def _huber(pred: Array, label: Array, rho: float = 1) -> Array:
    error = np.abs(label - pred)
    return np.where(error < rho, error**2 / (2 * rho), error - rho / 2)


def _hinge(pred: Array, label: Array, margin: float = 1) -> Array:
    return np.maximum(margin - pred * label, 0)


def _logistic(pred: Array, label: Array, label_format: str = "signed") -> Array:
    return _softplus(-pred * (label if label_format == "signed" else 2 * label - 1))


def _triplet(
    pred: Array,
    near: Array,
    far: Array,
    margin: float = 1,
    weight: float = 1,
    batch_axis: int = 0,
    sample_weight: Any = 1,
) -> Array:
    gap = ((near - pred) ** 2 - (far - pred) ** 2).sum(1 - batch_axis % 2)
    return np.maximum(gap + margin, 0) * weight * sample_weight


def _poisson(
    pred: Array, label: Array, from_logits: bool = True, compute_full: bool = False
) -> Array:
    """The Stirling term stands for log(label!), which is 0 for 0 and 1."""
    terms = np.exp(pred) - label * pred if from_logits else pred - label * np.log(pred + 1e-8)
    many = np.maximum(label, 1)
    stirling = many * np.log(many) - many + np.log(2 * np.pi * many) / 2
    return terms + compute_full * stirling * (label > 1)


def _cosine(pred: Array, other: Array, label: Array, margin: float = 0) -> Array:
    cosine = (pred * other).sum(1) / np.sqrt((pred**2).sum(1) * (other**2).sum(1))
    return np.where(label == 1, 1 - cosine, np.maximum(cosine - margin, 0))[:, None]


def _metric(pred: Array, label: Array, smoothing_parameter: float = 0.3) -> Array:
    distances = ((pred[:, None] - label[None]) ** 2).sum(2)
    shares = np.where(
        np.eye(len(pred)), 1 - smoothing_parameter, smoothing_parameter / (len(pred) - 1)
    )
    return _divergence(-distances, shares, from_logits=False)


def _temporal(
    pred: Array,
    label: Array,
    layout: str = "NTC",
    label_layout: str = "NT",
    pred_lengths: Any = None,
    label_lengths: Any = None,
    weight: float = 1,
) -> Array:
    data, labels = (
        pred.swapaxes(0, int(layout == "NTC")),
        label.swapaxes(0, int(label_layout == "TN")),
    )
    return weight * ctc(data, labels, "last", pred_lengths, label_lengths)


_USUAL = "weight batch_axis sample_weight?"
ENTRIES = [
    loss("L1Loss", f"pred label; {_USUAL}", lambda pred, label: np.abs(label - pred)),
    loss("L2Loss", f"pred label; {_USUAL}", lambda pred, label: (label - pred) ** 2 / 2),
    loss("HuberLoss", f"pred label; rho {_USUAL}", _huber, rho=each(0.5, 2)),
    loss("HingeLoss", f"pred label; margin {_USUAL}", _hinge, label=_SIGNS),
    loss(
        "SquaredHingeLoss",
        f"pred label; margin {_USUAL}",
        lambda **args: _hinge(**args) ** 2,
        label=_SIGNS,
    ),
    loss(
        "LogisticLoss",
        f"pred label; {_USUAL}",
        _logistic,
        label=_SIGNS,
        variations={"binary": {"label_format": "binary", "label": _BITS}},
    ),
    *(
        loss(
            name,
            f"pred label; from_sigmoid {_USUAL} pos_weight?",
            _binary,
            pred=_SHARES,
            label=_BITS,
            from_sigmoid=True,
            pos_weight=positive(1, 4),
            pairs="Entropy" in name,
        )
        for name in ("SigmoidBinaryCrossEntropyLoss", "SigmoidBCELoss")
    ),
    *(
        loss(
            name,
            f"pred label; axis from_logits {_USUAL}",
            _cross_entropy,
            pred=normal(3, 3, 3),
            label=indices(3, 3, high=3),
            from_logits=True,
            sample_weight=positive(3, 1, 1),
            axis=each(1, -2),
            pairs="Entropy" in name,
            variations={
                "dense": {"sparse_label": False, "label": positive(3, 3, 3), "axis": each(1, -1)}
            },
        )
        for name in ("SoftmaxCrossEntropyLoss", "SoftmaxCELoss")
    ),
    loss(
        "KLDivLoss",
        f"pred label; from_logits axis {_USUAL}",
        _divergence,
        label=_SHARES,
        from_logits=False,
        axis=0,
    ),
    loss(
        "TripletLoss",
        f"pred near far; margin {_USUAL}",
        _triplet,
        whole=_triplet,
        pred=normal(4, 4),
        near=normal(4, 4),
        far=normal(4, 4, scale=0.5),
        sample_weight=positive(4),
    ),
    loss(
        "PoissonNLLLoss",
        f"pred label; from_logits compute_full {_USUAL}",
        _poisson,
        pred=positive(3, 4),
        label=constant(np.arange(12).reshape(3, 4) % 5 + 1, role="index"),
        from_logits=False,
        compute_full=True,
        variations={
            "no-events": {
                "label": constant(np.arange(12).reshape(3, 4) % 5, role="index"),
                "compute_full": each(False, True),
            }
        },
    ),
    loss(
        "CosineEmbeddingLoss",
        "pred other label; margin weight sample_weight?",
        _cosine,
        pred=positive(3, 4),
        other=normal(3, 4),
        label=constant([1, -1, -1], role="index"),
    ),
    loss("SDMLLoss", "pred label; smoothing_parameter weight", _metric, smoothing_parameter=0.125),
    loss(
        "CTCLoss",
        "pred label; layout label_layout weight pred_lengths? label_lengths?",
        _temporal,
        whole=_temporal,
        pred=normal(5, 5, 4),
        label=indices(5, 2, high=3),
        layout="TNC",
        label_layout="NT",
        pred_lengths=indices(5, low=3, high=6),
        label_lengths=indices(5, low=1, high=3),
        variations={"labels-by-time": {"label_layout": "TN", "label": indices(2, 5, high=3)}},
    ),
]
