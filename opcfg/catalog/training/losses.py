"""Losses, and the operators whose gradient is not that of their output."""

import functools
import math
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.arrays.indexing import pick, places
from opcfg.catalog.layers.softmax import log_softmax, softmax, softmax_of_instances
from opcfg.catalog.shared import storages
from opcfg.catalog.shared.templates import WIDE, M, N, pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import no_gradient
from opcfg.numerics.tracing.array import Traced
from opcfg.spec import (
    DROP,
    EXACT,
    UNIT_SCALE,
    Axis,
    Op,
    constant,
    derived,
    dtypes,
    each,
    indices,
    normal,
    positive,
    rows,
    uniform,
)
from opcfg.spec.args import call_by_name
from opcfg.spec.op import NoGradient


def softmax_output(data: Array, multi_output: bool = False, preserve_shape: bool = False) -> Array:
    if multi_output or preserve_shape:
        return softmax(data, None, 1 if multi_output else -1)
    return softmax_of_instances(data)


def cross_entropy(
    data: Array,
    label: Array,
    grad_scale: float = 1,
    ignore_label: float = -1,
    use_ignore: bool = False,
    multi_output: bool = False,
    normalization: str = "null",
    smooth_alpha: float = 0,
) -> Array:
    logs = log_softmax(np.moveaxis(data, 1, -1) if multi_output else data)
    classes, counted = logs.shape[-1], (label != ignore_label) | (not use_ignore)
    target = np.where(
        label[..., None] == np.arange(classes), 1 - smooth_alpha, smooth_alpha / (classes - 1)
    )
    count = {"null": 1, "batch": len(label), "valid": max(counted.sum(), 1)}[normalization]
    return -grad_scale / count * np.sum(target * logs, -1) * counted


def softmax_output_loss(
    data: Array, label: Array, head: Array, out_grad: bool = False, **settings: Any
) -> Array:
    if label.shape == data.shape:  # Probabilities, which are documented not to be normalized.
        return -settings.get("grad_scale", 1) * label * log_softmax(data)
    if out_grad:  # The gradient is the head's times (softmax - target), which no loss has.
        fixed: Any = data.changed(origin=None) if isinstance(data, Traced) else data
        target = label[..., None] == np.arange(data.shape[-1])
        return data * (softmax(fixed) - target) * head * settings.get("grad_scale", 1)
    return call_by_name(cross_entropy, {"data": data, "label": label, **settings})


def hinge(
    data: Array,
    label: Array,
    use_linear: bool,
    margin: float = 1,
    regularization_coefficient: float = 1,
) -> Array:
    signs = np.where(label[:, None] == np.arange(data.shape[1]), 1, -1)
    return regularization_coefficient * np.maximum(margin - signs * data, 0) ** (2 - use_linear)


def sparseness_penalized(
    data: Array,
    moving_avg: Array,
    head: Array,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
) -> tuple[Array, Array]:
    """Each sample gets the slope of the KL divergence at the new moving average of its unit."""
    average = momentum * moving_avg + (1 - momentum) * data.mean(0)
    divergence = -sparseness_target * np.log(average) - (1 - sparseness_target) * np.log1p(-average)
    return data * head, penalty * divergence * len(data) / (1 - momentum)


def made_loss(data: Array, normalization: str, grad_scale: float, valid_thresh: float = 0) -> Array:
    valid = max(np.count_nonzero(data > valid_thresh), 1)
    return data * grad_scale / {"null": 1, "batch": len(data), "valid": valid}[normalization]


def _alignments(logs: Array, labels: Array, blank: int) -> Array:
    """The log of the probability of all paths that spell `labels`."""
    path = np.full(2 * len(labels) + 1, blank)
    path[1::2] = labels
    may_skip = np.r_[False, False, path[2:] != path[:-2]][: len(path)]
    reached = np.where(np.arange(len(path)) < 2, logs[0, path], -np.inf)
    for step in logs[1:]:
        moved = np.append([-np.inf, -np.inf], reached)
        skipped = np.where(may_skip, moved[:-2], -np.inf)
        reached = np.logaddexp(np.logaddexp(reached, moved[1:-1]), skipped) + step[path]
    return functools.reduce(np.logaddexp, reached[-2:])


def ctc(
    data: Array, label: Array, blank_label: str, data_lengths: Any = None, label_lengths: Any = None
) -> Array:
    blank, padding = (0, 0) if blank_label == "first" else (data.shape[2] - 1, -1)
    times = [len(data)] * len(label) if data_lengths is None else data_lengths.astype(int)
    counts = (label != padding).sum(1) if label_lengths is None else label_lengths.astype(int)
    logs, label = log_softmax(data), label.astype(int)
    return -np.stack(
        [_alignments(logs[: times[n], n], label[n, : counts[n]], blank) for n in range(len(label))]
    )


def hawkes(
    lda: Array,
    alpha: Array,
    beta: Array,
    state: Array,
    lags: Array,
    marks: Array,
    valid_length: Array,
    max_time: Array,
) -> tuple[Array, Array]:
    likelihood = -lda.sum(1) * max_time
    for n, count in enumerate(valid_length.astype(int)):
        waits = [*lags[n, :count], max_time[n] - lags[n, :count].sum()]
        for wait, mark in zip(waits, [*marks[n, :count], None], strict=True):
            decayed = state[n] * np.exp(-beta * wait)
            likelihood[n] -= np.sum(alpha * (state[n] - decayed))
            state[n] = decayed
            if mark is not None:
                likelihood[n] += np.log((lda[n] + alpha * beta * state[n])[mark])
                state[n, mark] += 1
    return likelihood, state


def regression(name: str, predict: Any, loss: Any, **facts: Any) -> Op:
    """The gradient is the mean over each row, whatever comes from above."""
    return Op(
        name,
        args={
            "data,label": rows(
                matrix=(normal(N, 5), uniform(N, 5, low=0, high=1, role="index")),
                column=(normal(M, 1), uniform(M, low=0, high=1, role="index")),
                maps=(normal(2, 3, 4), uniform(2, 3, 4, low=0, high=1, role="index")),
            ),
            "grad_scale": each(1, 0.5),
        },
        illegal={"label": {"label": normal(3, 5)}},
        reference=lambda data: predict(data),
        objective=lambda data, label, grad_scale: (
            loss(data, label.reshape(data.shape)) * grad_scale / math.prod(data.shape[1:])
        ),
        **{"accuracy": EXACT, **facts},
    )


passing = Op(
    "passing",
    abstract=True,
    args={"data": normal(M, WIDE)},
    reference=lambda data: data,
    accuracy=EXACT,
)
SOME = Axis("N", 4, least=1)
LOGITS, CLASSES = pinned(normal(4, 5)), places([1, 0, 4, 1], "float32")
LABELS = {"first": [[2, 2, 1], [3, 1, 0]], "last": [[1, 1, 0], [2, 0, -1]]}

ENTRIES = [
    Op("BlockGrad", based_on=passing, objective=no_gradient, dtypes=dtypes.ALL, sparse=True),
    Op("make_loss", based_on=passing, objective=lambda data: data, sparse=storages.kept),
    Op(
        "MakeLoss",
        based_on=passing,
        args={
            "data": each(normal(SOME, 5, role="fixed"), normal(2, 3, 4, role="fixed")),
            "normalization": each("null", "batch", "valid"),
            "grad_scale": 0.5,
        },
        variations={"threshold": {"normalization": "valid", "valid_thresh": 0.5}},
        objective=made_loss,
    ),
    Op(
        "_contrib_gradientmultiplier",
        based_on=passing,
        args={"scalar,is_int": rows((-1.5, False), (2, True))},
        objective=lambda data, scalar, head: data * scalar * head,
        sparse=True,
    ),
    Op(
        "_identity_with_attr_like_rhs",
        args={"lhs": normal(M, WIDE), "rhs": normal(M, WIDE)},
        reference=lambda lhs: lhs,
        accuracy=EXACT,
    ),
    Op(
        "IdentityAttachKLSparseReg",
        based_on=passing,
        args={
            "data": uniform(SOME, 5, low=0.1, high=0.9),
            "moving_avg": uniform(5, low=0.2, high=0.8, role="index"),
        },
        variations={"settings": {"sparseness_target,penalty,momentum": (0.25, 0.5, 0.75)}},
        reference=lambda data, moving_avg: data.reshape(len(data), *moving_avg.shape),
        objective=sparseness_penalized,
        dtypes=["float32"],
        differentiable=NoGradient("its backward pass moves `moving_avg`", is_tried=True),
    ),
    regression("LinearRegressionOutput", np.positive, lambda x, y: (x - y) ** 2 / 2),
    regression("MAERegressionOutput", np.positive, lambda x, y: np.abs(x - y)),
    regression(
        "LogisticRegressionOutput",
        lambda x: scipy.special.expit(x),
        lambda x, y: np.logaddexp(0, x) - x * y,
        accuracy=UNIT_SCALE,
    ),
    Op(
        "SoftmaxOutput",
        args={
            "data,label,multi_output,preserve_shape": rows(
                matrix=(normal(SOME, 5), indices(SOME, high=5), False, False),
                pixels=(normal(2, 3, 4), indices(2, 4, high=3), True, False),
                steps=(normal(2, 4, 3), indices(2, 4, high=3), False, True),
            ),
            "normalization": each("null", "batch", "valid"),
            "use_ignore,ignore_label": rows(all=DROP, ignoring=(True, 1)),
            "smooth_alpha": each(0, 0.25),
            "grad_scale": 0.5,
        },
        variations={
            "probabilities": {
                "data": LOGITS,
                "label": constant(np.full((4, 5), 0.2), role="index", dtype="float32"),
            },
            "weighted": {"data,label,out_grad": (LOGITS, CLASSES, True)},
            "unused-ignore": {
                "data,label,ignore_label,normalization": (LOGITS, CLASSES, 1, "valid")
            },
            "normalized": {
                "data,label": (pinned(normal(2, 3, 3)), indices(2, 3, high=3, dtype="float32")),
                "multi_output,preserve_shape,normalization": rows(
                    pixels=(True, False, "null"), steps=(False, True, "batch")
                ),
            },
        },
        pairwise=True,
        reference=softmax_output,
        objective=softmax_output_loss,
    ),
    Op(
        "SVMOutput",
        args={
            "data": normal(SOME, 5),
            "label": indices(SOME, high=5),
            "use_linear": each(False, True),
        },
        variations={"margin": {"margin,regularization_coefficient": (0.5, 1.5)}},
        reference=lambda data: data,
        objective=hinge,
        accuracy=EXACT,
    ),
    Op(
        "softmax_cross_entropy",
        args={"data": normal(SOME, 5), "label": indices(SOME, high=5)},
        illegal={"label": {"label": indices(3, high=5)}},
        reference=lambda data, label: -pick(log_softmax(data), label).sum(keepdims=True),
    ),
    Op(
        "CTCLoss",
        args={
            "data": normal(6, 2, 4),
            "blank_label": each("first", "last"),
            "label": derived(lambda blank_label: places(LABELS[blank_label], "float32")),
            "data_lengths,use_data_lengths": rows(
                whole=DROP, timed=(places([6, 4], "float32"), True)
            ),
            "label_lengths,use_label_lengths": rows(
                padded=DROP, counted=(places([2, 1], "float32"), True)
            ),
        },
        variations={
            "silence": {
                "data,label": (pinned(normal(6, 2, 4)), places([[2, 1], [0, 0]], "float32"))
            },
            "too-short": {
                "data,label": (pinned(normal(2, 2, 4)), places([[2, 1], [3, 3]], "float32"))
            },
        },
        reference=ctc,
        dtypes=["float32"],
    ),
    Op(
        "_contrib_hawkesll",
        args={
            "lda,alpha,beta": (positive(2, 3), positive(3), positive(3)),
            "state": positive(2, 3, role="index"),
            "lags": positive(2, 4, role="index"),
            "marks": indices(2, 4, high=3, dtype="int32"),
            "valid_length": constant([4, 2], role="index"),
            "max_time": constant([9, 6], role="index"),
        },
        reference=hawkes,
        dtypes=dtypes.FLOATS[:2],
        differentiable=1,
    ),
]
