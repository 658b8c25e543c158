"""The evaluation metrics. Each is reset once, and then gets its samples in two unequal batches."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import Op, Tensor, constant, each, normal

BATCHES = (slice(0, 11), slice(11, 16))
_EVALUATION = f"""
metric = (mx if mx.__version__ < "2" else mx.gluon).metric.{{}}(**keywords)
metric.update([label[:4]], [pred[4:8]])
metric.reset()
for batch in {BATCHES}:
    metric.update([label[batch]], [pred[batch]])
np.float32(float(metric.get()[1]))
"""


def metric(name: str, signature: str, score: Callable[..., Any], **stated: Any) -> Op:
    return entry(
        f"metric.{name}",
        f"label pred {signature}",
        _EVALUATION.format(name),
        front={"arrays": "gluon", "target": f"metric.{name}"},
        reference=score,
        returns=lambda: "float32",
        dtypes=["float32"],
        **stated,
    )


def _classes(count: int, *shape: int) -> Tensor:
    """Each class occurs in each batch, and some more often than others."""
    return constant(np.arange(np.prod(shape)).reshape(shape) % 5 % count, role="index")


def _shares(*shape: int) -> Tensor:
    return Tensor(shape, lambda rng, size: rng.dirichlet([2] * size[-1], size[:-1]), role="fixed")


def _in_top(label: Array, pred: Array, top_k: int = 1, axis: int = 1) -> Array:
    own = np.take_along_axis(pred, np.expand_dims(label.astype(int), axis), axis)
    return ((pred > own).sum(axis) < top_k).mean()


def _one_hot(label: Array, pred: Array) -> tuple[Array, Array]:
    classes = np.eye(pred.shape[1])
    return classes[label.astype(int)], classes[pred.argmax(1)]


def _by_batch(score: Callable[..., Any]) -> Callable[..., Any]:
    """In MXNet 1, `average="macro"` is the mean over the batches, and the default."""

    def reference(label: Array, pred: Array, release: int, **args: Any) -> Any:
        if release == 1 and args.pop("average", "macro") == "macro":
            return sum(score(label[batch], pred[batch], **args) for batch in BATCHES) / len(BATCHES)
        return score(label, pred, **args)

    return reference


def _f_score(
    label: Array,
    pred: Array,
    class_type: str = "binary",
    threshold: float = 0.5,
    average: str = "micro",
    beta: float = 1,
) -> Array:
    if class_type == "multiclass":
        true, said = _one_hot(label, pred)
    else:
        true, said = label, (pred[:, 1] if class_type == "binary" else pred) > threshold
    axis = 0 if average == "macro" else None
    weight = beta**2 * true.sum(axis) + said.sum(axis)
    return np.mean((1 + beta**2) * (true * said).sum(axis) / weight)


def _correlation(x: Array, y: Array) -> Array:
    x, y = x - x.mean(0), y - y.mean(0)
    return (x * y).sum() / np.sqrt((x**2).sum() * (y**2).sum())


def _matthews(label: Array, pred: Array) -> Array:
    """It is 0 if one class is always predicted."""
    return np.nan_to_num(_correlation(*_one_hot(label, pred)))


def _cross_entropy(
    label: Array, pred: Array, ignore_label: Any = None, from_logits: bool = False, axis: int = -1
) -> Array:
    shares = np.exp(pred) / np.exp(pred).sum(axis, keepdims=True) if from_logits else pred
    own = np.take_along_axis(shares, np.expand_dims(label.astype(int), axis), axis).squeeze(axis)
    return -np.log(own)[label != ignore_label].mean()


def _cosine(label: Array, pred: Array) -> Array:
    return ((label * pred).sum(-1) / np.sqrt((label**2).sum(-1) * (pred**2).sum(-1))).mean()


_TWO: dict[str, Any] = {"label": _classes(2, 16), "pred": _shares(16, 2)}
_FOUR: dict[str, Any] = {"label": _classes(4, 16), "pred": _shares(16, 4)}
_REAL: dict[str, Any] = {"label": normal(16, 3), "pred": normal(16, 3)}
_VECTORS = {"vectors": {"label": normal(16), "pred": normal(16)}}
_SEQUENCES = {"label": _classes(3, 16, 2), "pred": _shares(16, 2, 3)}
_AVERAGES = each("micro", "macro")
_KINDS = {
    "multiclass": {**_FOUR, "class_type": "multiclass", "average": _AVERAGES},
    "multilabel": {
        "label": _classes(2, 16, 2),
        "pred": _shares(16, 2),
        "class_type": "multilabel",
        "average": _AVERAGES,
    },
}

ENTRIES = [
    metric("Accuracy", "", _in_top, **_FOUR, variations={"sequences": {**_SEQUENCES, "axis": 2}}),
    metric("TopKAccuracy", "top_k!", _in_top, **_FOUR, top_k=each(2, 3)),
    metric(
        "BinaryAccuracy",
        "; threshold",
        lambda label, pred, threshold=0.5: ((pred > threshold) == label).mean(),
        label=_classes(2, 16, 2),
        pred=_shares(16, 2),
        threshold=0.25,
    ),
    *(
        metric(
            name,
            f"; threshold average {keywords}",
            _by_batch(_f_score),
            **_TWO,
            threshold=0.25,
            average=_AVERAGES,
            beta=2,
            variations=_KINDS,
        )
        for name, keywords in (("F1", ""), ("Fbeta", "beta"))
    ),
    metric("MCC", "", _by_batch(_matthews), **_TWO),
    metric("PCC", "", _matthews, **_FOUR, variations={"binary": _TWO}),
    metric(
        "PearsonCorrelation",
        "",
        _by_batch(lambda label, pred: _correlation(label.ravel(), pred.ravel())),
        **_REAL,
    ),
    *(
        metric(name, "", score, **_REAL, variations=_VECTORS)
        for name, score in (
            ("MAE", lambda label, pred: np.abs(label - pred).mean()),
            ("MSE", lambda label, pred: ((label - pred) ** 2).mean()),
            ("RMSE", lambda label, pred: np.sqrt(((label - pred) ** 2).mean())),
        )
    ),
    metric(
        "MeanPairwiseDistance",
        "; p",
        lambda label, pred, p=2: ((np.abs(label - pred) ** p).sum(1) ** (1 / p)).mean(),
        **_REAL,
        p=each(4, 1),
    ),
    metric("MeanCosineSimilarity", "", _cosine, **_REAL),
    metric("Loss", "", lambda pred: pred.mean(), **_REAL),
    metric("NegativeLogLikelihood", "", _cross_entropy, **_FOUR),
    metric(
        "CrossEntropy",
        "; ignore_label from_logits",
        _cross_entropy,
        **_FOUR,
        ignore_label=1,
        from_logits=True,
    ),
    metric(
        "Perplexity",
        "ignore_label!; from_logits",
        lambda **args: np.exp(_cross_entropy(**args)),
        **_FOUR,
        ignore_label=each(None, 1),
        from_logits=True,
        variations={"sequences": {**_SEQUENCES, "ignore_label": each(None, 1)}},
    ),
]
