"""Defects of losses, and of the operators whose gradient is not that of their output."""

import math
from typing import Any

import numpy as np

from opcfg.catalog.arrays.indexing import pick
from opcfg.catalog.layers.softmax import log_softmax
from opcfg.defects.conditions import has_dynamic_shapes, is_adding, is_unused, storage_of
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import (
    BACKWARD,
    Buffer,
    Computes,
    ComputesGradient,
    Crashes,
    Formula,
    Garbage,
    GradientOnlyAt,
    GradientWithin,
    OnlyAt,
    Within,
)
from opcfg.defects.formulas import ULP32, running_sum
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, Defect
from opcfg.defects.rewrites import COPY_FIRST, KEEP_FIRST_OUTPUT, in_float32, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import adds, gives, has_gradient, runs_backward
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Moment
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array, epsilon, float_info
from opcfg.numerics.reference import Between
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Link

REGRESSIONS = "LinearRegressionOutput MAERegressionOutput LogisticRegressionOutput"
LEAST_PROBABILITY = float(np.float32(1e-8))


def _regression_scale(label: Array, grad_scale: float = 1) -> np.float64:
    return np.float64(grad_scale) / math.prod(label.shape[1:])


def _with_classes_last(
    scene: Scene, node: Node, data: Source, normalization: str = "null", grad_scale: float = 1
) -> Term:
    shape = scene.values(data).shape
    last = len(shape) - 1
    # Even without normalization, `multi_output` divides by the number of places.
    places = math.prod(shape[2:]) if normalization == "null" else 1
    moved = same(
        node,
        data=op("transpose", data, axes=(0, *range(2, last + 1), 1)),
        multi_output=False,
        preserve_shape=True,
        grad_scale=grad_scale / places,
    )
    return op("transpose", moved, axes=(0, last, *range(1, last)))


def _losses(data: Array, label: Array) -> Array:
    return -pick(log_softmax(data), label)


def _summed_in_float16(data: Array, label: Array) -> Between:
    """A rounded sum rises with each term, so the terms' limits give its own.

    A loss is off by a rounding for each class, four more for the softmax, and three of its size.
    """
    losses = _losses(data, label)
    error = 2.0**-11 * (data.shape[-1] + 4 + 3 * losses)
    return Between(*(running_sum((losses + way * error)[None], "float16") for way in (-1, 1)))


def _saturated(scene: Scene, data: Array, label: Array) -> Array:
    """Each step is rounded to the dtype. So is the floor, which is 0 in float16."""
    gaps = (data - data.max(-1, keepdims=True)).astype(scene.dtype).astype(float)
    powers = np.exp(gaps).astype(scene.dtype).astype(float)
    probabilities = np.maximum(pick(powers, label) / powers.sum(-1), LEAST_PROBABILITY)
    return -np.log(probabilities.astype(scene.dtype).astype(float)).sum(keepdims=True)


def _from_log_softmax(data: Source | Term, label: Source | Term) -> Term:
    picked = op("pick", op("log_softmax", data), label)
    return op("negative", op("sum", picked, axis=0, keepdims=True))


def _summed_in_float32(data: Source, label: Source) -> Term:
    wide = _from_log_softmax(op("Cast", data, dtype="float32"), label)
    return op("Cast", wide, dtype="float16")


def _has_frozen_rate(graph: Graph, node: Node, moment: Moment) -> bool:
    rate = node.input("lda")
    assert not isinstance(rate, tuple)
    return graph.cut([rate]).tensors.keys().isdisjoint(moment.call.wanted)


def _state_error(state: Array, lags: Array) -> float:
    """exp(-x) in float32 is off by at most (1 + x) * exp(-x) * eps <= eps.

    A state is at most its start plus the T events, and is multiplied by T + 1 such factors.
    """
    events = lags.shape[1]
    return (events + 1) * epsilon("float32") * (np.abs(state).max() + events)


def _hawkes_error(
    port: int, lda: Array, alpha: Array, beta: Array, state: Array, lags: Array
) -> float:
    """T + K terms log(lda + alpha * beta * s) - alpha * s, each with the error of its state s."""
    if port == 1:
        return _state_error(state, lags)
    slope = (alpha * (1 + beta / lda)).max()
    highest = lda + alpha * beta * (state + lags.shape[1])
    logarithm = epsilon("float32") * (1 + np.abs(np.log([lda, highest])).max())
    return (lags.shape[1] + len(alpha)) * (slope * _state_error(state, lags) + logarithm)


def _hawkes_gradient_error(
    head: Array, lda: Array, alpha: Array, beta: Array, state: Array, lags: Array
) -> float:
    """As above, with the slopes in s of the terms' derivatives in lda, alpha and beta."""
    slope = (alpha * beta / lda**2 + 1 + (alpha + beta) / lda).max()
    return np.abs(head).sum() * (lags.shape[1] + 1) * slope * _state_error(state, lags)


def _positions(
    label: Array, multi_output: bool = False, normalization: str = "null", data: Any = None
) -> int:
    """What the gradient is divided by, beyond what `normalization` asks for."""
    is_divided = normalization == "batch" or (multi_output and normalization == "null")
    return label[0].size if is_divided and label.shape != data.shape else 1


def _has_no_label(
    label: Array, blank_label: str = "first", label_lengths: Array | None = None
) -> Array:
    padding = 0 if blank_label == "first" else -1
    return np.asarray(label[:, 0] == padding if label_lengths is None else label_lengths == 0)


def _is_unaligned(scene: Scene, right: Formula) -> Array:
    return np.asarray(scene.ask(_has_no_label) | np.isinf(right()))


def _over_stalled_count(data: Array, grad_scale: float = 1, valid_thresh: float = 0) -> Array:
    is_valid = (data > valid_thresh).reshape(-1, data.shape[-1])
    count = running_sum(running_sum(1.0 * is_valid.T, "float16"), "float16")
    return data * grad_scale / max(float(count), 1)


DEFECTS = [
    Defect(
        "make-loss-count-stalls",
        "With `normalization='valid'`, float16 elements are counted in float16. A column's count "
        "stops at 2,048, so the gradient of a larger batch is too large.",
        severity=EDGE,
        operators="MakeLoss",
        source="src/operator/make_loss-inl.h: MakeLossOp::Backward",
        dtypes="float16",
        when=lambda data, normalization: normalization == "valid" and data.size > 2048,
        effect=Computes(objective=_over_stalled_count, at=BACKWARD),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script=has_gradient(
            "MakeLoss",
            'np.ones((4096, 1), "float16"), normalization="valid"',
            "np.full((4096, 1), 2**-12)",
        ),
    ),
    Defect(
        "make-loss-batch-size",
        "Unless the data is a matrix, `normalization='batch'` divides the gradient by the product "
        "of all axes but the last, and not by the batch size.",
        severity=SERIOUS,
        operators="MakeLoss",
        source="src/operator/make_loss-inl.h: MakeLossOp::Backward",
        when=lambda data, normalization: (
            normalization == "batch" and math.prod(data.shape[:-1]) != len(data)
        ),
        effect=Computes(
            objective=lambda data, grad_scale=1: data * grad_scale / math.prod(data.shape[:-1]),
            at=BACKWARD,
        ),
        cure=Rewrite(
            lambda node, data: op("reshape_like", same(node, data=op("Flatten", data)), data)
        ),
        workaround="Flatten the data to a matrix first.",
        script=has_gradient(
            "MakeLoss", 'ramp(2, 3, 1), normalization="batch"', "np.full((2, 3, 1), 0.5)"
        ),
    ),
    Defect(
        "regression-empty-batch",
        "Backward on an empty batch divides by zero: 1.9.1 dies of SIGFPE, and 2.0.0b1 raises "
        "`FloatingPointError`.",
        severity=EDGE,
        operators=REGRESSIONS,
        source="src/operator/regression_output-inl.h: RegressionBackward",
        when=lambda data: len(data) == 0,
        effect=Crashes("SIGFPE", at=BACKWARD),
        workaround="Skip empty batches.",
        script=runs_backward("LinearRegressionOutput", "*np.ones((2, 0, 2), 'f')"),
    ),
    Defect(
        "linearregressionoutput-spoils-add",
        "Under `grad_req='add'`, the unscaled gradient is added, and the whole buffer is then "
        "multiplied by 1 + `grad_scale` / (outputs per sample).",
        severity=EDGE,
        operators=REGRESSIONS,
        source="src/operator/regression_output-inl.h: RegressionBackward",
        when=is_adding,
        effect=(
            # (1 + s) * (held + gradient / s), for the scale s.
            Buffer(
                of="data",
                held=lambda scene: 1 + scene.ask(_regression_scale),
                new=lambda scene: 1 + 1 / scene.ask(_regression_scale),
            ),
            # Where a CSR label is stored, the output is added once more.
            ComputesGradient(
                lambda scene, right, label: (
                    scene.ask(_regression_scale) * (right() * (1 + (label != 0)) - label)
                ),
                of="data",
                when=lambda scene, node: (
                    storage_of(scene, "label") == "csr" and node.operator != "MAERegressionOutput"
                ),
            ),
        ),
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        script=adds("LinearRegressionOutput", "[[1, 2]], [[0, 0]], only=0"),
    ),
    Defect(
        "softmax-output-ignores-smoothing",
        "With `multi_output`, `smooth_alpha` is ignored.",
        severity=EDGE,
        operators="SoftmaxOutput",
        source="src/operator/softmax_output-inl.h: SoftmaxOutputOp::Backward",
        when=lambda multi_output, smooth_alpha: multi_output and smooth_alpha,
        effect=Computes(given={"smooth_alpha": 0}, at=BACKWARD),
        cure=Rewrite(_with_classes_last),
        workaround="Move the classes to the last axis, and use `preserve_shape`.",
        script=has_gradient(
            "SoftmaxOutput",
            "np.zeros((1, 2, 1), 'f'), [[0]], multi_output=True, smooth_alpha=0.25",
            "[[[-0.25], [0.25]]]",
        ),
    ),
    Defect(
        "softmax-output-drops-nan",
        "A row that holds NaN or infinity comes out as 0 elsewhere.",
        severity=EDGE,
        operators="SoftmaxOutput",
        source="src/operator/nn/dnnl/dnnl_softmax_output.cc: DNNLSoftmaxOutputForward",
        kernel="onednn",
        when=lambda data, training, multi_output=False: (
            not (training or multi_output or np.isfinite(data).all())
        ),
        effect=OnlyAt(lambda got, expected: np.isnan(expected) & (got == 0)),
        cure=Setting(native=True),
        workaround="Switch oneDNN off.",
        script=gives("SoftmaxOutput", "[[np.nan, 1, 2]], [0]", "[[np.nan] * 3]"),
    ),
    Defect(
        "softmaxoutput-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="SoftmaxOutput",
        source="src/operator/softmax_output-inl.h: SoftmaxOutputOp::Backward",
        when=is_adding,
        effect=Buffer(of="data", held=0),
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        script=adds("SoftmaxOutput", "[[1, 2]], [0], only=0"),
    ),
    Defect(
        "svmoutput-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="SVMOutput",
        source="src/operator/svm_output-inl.h: SVMOutputOp::Backward",
        when=is_adding,
        effect=Buffer(of="data", held=0),
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        script=adds("SVMOutput", "[[1, 2]], [0], only=0"),
    ),
    Defect(
        "cross-entropy-saturates",
        "A probability below 1e-8 counts as 1e-8, so no sample's loss passes 18.4. In float16 it "
        "counts as 0, and the loss is infinite.",
        severity=EDGE,
        operators="softmax_cross_entropy",
        source="src/operator/loss_binary_op-inl.h: SoftmaxCrossEntropyForward",
        when=lambda scene, data, label: (
            np.exp(-_losses(data, label)) < max(LEAST_PROBABILITY, float_info(scene.dtype).tiny)
        ).any(),
        effect=Computes(_saturated),
        cure=Rewrite(_from_log_softmax),
        workaround="Use `-sum(pick(log_softmax(data), label))`.",
        debatable="The floor is deliberate, to keep the loss finite, but it is not documented.",
        script=gives("softmax_cross_entropy", "[[0, 50]], [0]", "[50]"),
    ),
    Defect(
        "cross-entropy-float16-sum",
        "float16 losses are summed in float16, so a large batch's is too small.",
        severity=PRECISION,
        operators="softmax_cross_entropy",
        source="src/operator/loss_binary_op-inl.h: SoftmaxCrossEntropyForward",
        dtypes="float16",
        effect=Computes(_summed_in_float16, accuracy=EXACT),
        cure=Rewrite(_summed_in_float32),
        workaround="Compute the loss in float32.",
        script=gives(
            "softmax_cross_entropy",
            'np.zeros((4096, 2), "float16"), np.zeros(4096, "float16")',
            "[2839], rtol=0.01",
        ),
    ),
    Defect(
        "hawkes-in-float32",
        "float64 has only float32's precision, as exponentials and logarithms are in float32.",
        severity=PRECISION,
        operators="_contrib_hawkesll",
        source="src/operator/contrib/hawkes_ll-inl.h: hawkesll_forward",
        dtypes="float64",
        effect=(Within(_hawkes_error), GradientWithin(_hawkes_gradient_error)),
        script="""
            one = np.ones((1, 1))
            events = one, np.int32([[0]]), one[0], one[0]
            y = call("_contrib_hawkesll", 3 * one, 0 * one[0], one[0], one, *events)
            close(y[0], [np.log(3) - 3], rtol=1e-12)
        """,
    ),
    Defect(
        "hawkes-frozen-rate",
        "With `lda` frozen, the gradients of `alpha` and `beta` are 0.",
        severity=EDGE,
        operators="_contrib_hawkesll",
        source="src/operator/contrib/hawkes_ll-inl.h: HawkesLLBackward",
        when=_has_frozen_rate,
        effect=Buffer(of="alpha beta", new=0),
        workaround="Ask for the gradient of `lda` too.",
        script="""
            x = [[1]], [1], [1], [[0]], [[1]], np.int32([[0]]), [1], [2]
            alone = gradients("_contrib_hawkesll", *x, only=1)
            close(alone[0], [np.exp(-1) - 1])
        """,
    ),
    Defect(
        "hawkesll-spoils-add",
        "With `grad_req='add'` for `lda`, the gradients of `lda`, `alpha` and `beta` are all "
        "wrong: each update of a running sum or state is added to its old value.",
        severity=EDGE,
        operators="_contrib_hawkesll",
        source="src/operator/contrib/hawkes_ll-inl.h: HawkesLLBackward",
        when=is_adding,
        effect=Garbage(at=BACKWARD),
        cure=Rewrite(lambda node, lda: same(node, lda=op("identity", lda))),
        workaround="Pass `lda` through `identity`, whose gradient does add.",
        script=adds(
            "_contrib_hawkesll", "[[1]], [1], [1], [[0]], [[1]], np.int32([[0]]), [1], [2], only=0"
        ),
    ),
    Defect(
        "loss-scale-in-float32",
        "In float64 the gradient has only 7 digits, since `grad_scale` is divided by the count of "
        "samples or outputs in float32. So is `smooth_alpha`, by the count of other classes.",
        severity=PRECISION,
        operators=f"{REGRESSIONS} SoftmaxOutput MakeLoss",
        source="src/operator/regression_output-inl.h: RegressionBackward",
        dtypes="float64",
        # SoftmaxOutput divides twice, and each division is off by at most half an ulp.
        effect=GradientWithin(
            lambda got, smooth_alpha=0, grad_scale=1: (
                ULP32 * (np.abs(got) + smooth_alpha * abs(grad_scale))
            ),
            of="data",
        ),
        script="""
            slope = gradients("LinearRegressionOutput", np.ones((1, 3)), np.zeros((1, 3)), only=0)
            close(slope[0], np.full((1, 3), 1 / 3), rtol=1e-12)
        """,
    ),
    Defect(
        "hawkes-state-alone",
        "In a graph that does not use the log-likelihood, the state is returned as it was given.",
        severity=EDGE,
        operators="_contrib_hawkesll",
        when=lambda scene: is_unused(scene),
        effect=(
            Computes(lambda right, state: (right()[0], state)),
            # Beside control flow, a node that Gluon leaves out of its static parts is spared.
            Garbage(when=has_dynamic_shapes),
        ),
        cure=KEEP_FIRST_OUTPUT,
        source="src/operator/contrib/hawkes_ll-inl.h: HawkesLLForward",
        workaround="Make the log-likelihood an output of the graph too.",
        script="""
            one, row = mx.sym.ones(1), mx.sym.ones((1, 1))
            marks = mx.sym.zeros((1, 1), dtype="int32")
            net = mx.sym.contrib.hawkesll(row, one, one, mx.sym.var("x"), row, marks, one, one * 2)
            close(run(net[1], x=(1, 1))[0], run(net, x=(1, 1))[1])
        """,
    ),
    Defect(
        "softmax-output-divides-by-positions",
        "With `multi_output`, the gradient is divided by the number of pixels, also under "
        "`normalization='null'`. With `preserve_shape`, 'batch' also divides by the steps.",
        severity=SERIOUS,
        operators="SoftmaxOutput",
        source="src/operator/softmax_output-inl.h: SoftmaxOutputOp::Backward",
        when=lambda scene: scene.ask(_positions) > 1,
        effect=Computes(
            given=lambda scene, grad_scale=1: {"grad_scale": grad_scale / scene.ask(_positions)},
            at=BACKWARD,
        ),
        cure=Rewrite(
            lambda scene, node, grad_scale=1: same(
                node, grad_scale=grad_scale * scene.ask(_positions)
            )
        ),
        workaround="Multiply `grad_scale` by that number.",
        debatable="Segmentation models were tuned with it.",
        script=has_gradient(
            "SoftmaxOutput",
            "np.zeros((1, 2, 2), 'f'), [[0, 0]], multi_output=True",
            "[[[-0.5, -0.5], [0.5, 0.5]]]",
        ),
    ),
    Defect(
        "softmax-output-ignores-head",
        "With `out_grad`, the gradient is multiplied by the operator's own output, and not by the "
        "head gradient.",
        severity=SERIOUS,
        operators="SoftmaxOutput",
        source="src/operator/softmax_output-inl.h: SoftmaxOutputGradCompute",
        when=lambda out_grad: out_grad,
        effect=Computes(
            objective=lambda right, scene, node: right(head=scene.values(Link(node.name)))
        ),
        workaround="Write the loss with `log_softmax` and `pick`.",
        script=has_gradient(
            "SoftmaxOutput", "[[0, 0]], [1], out_grad=True, head=[[2, 4]]", "[[1, -2]]"
        ),
    ),
    Defect(
        "softmax-output-miscounts-valid",
        "Without `use_ignore`, 'valid' still leaves `ignore_label` out of its count, so the "
        "gradient is too large.",
        severity=EDGE,
        operators="SoftmaxOutput",
        source="src/operator/softmax_output-inl.h: SoftmaxOutputOp::Backward",
        when=lambda normalization, label, ignore_label=-1, use_ignore=False: (
            normalization == "valid" and not use_ignore and (label == ignore_label).any()
        ),
        effect=Buffer(
            new=lambda label, ignore_label=-1: label.size / max((label != ignore_label).sum(), 1),
            of="data",
        ),
        workaround="Set `ignore_label` only together with `use_ignore`.",
        script=has_gradient(
            "SoftmaxOutput",
            "np.zeros((2, 2), 'f'), [0, 1], normalization='valid', ignore_label=1",
            "[[-0.25, 0.25], [0.25, -0.25]]",
        ),
    ),
    Defect(
        "ctc-without-alignment",
        "A sample with no label gets uninitialised memory as its loss. One whose labels do not fit "
        "into its steps gets a loss of 0, and not infinity. The gradient of both is uninitialised.",
        severity=SERIOUS,
        operators="CTCLoss",
        source="src/operator/nn/ctc_loss-inl.h: CTCLossOpForward",
        when=lambda scene: scene.ask(_is_unaligned).any(),
        effect=(
            OnlyAt(
                lambda scene, got, expected: (
                    scene.ask(_has_no_label) | (np.isinf(expected) & (got == 0))
                )
            ),
            GradientOnlyAt(lambda scene: scene.ask(_is_unaligned)[:, None], of="data"),
        ),
        workaround="Leave such samples out of the batch.",
        script=gives("CTCLoss", "np.zeros((2, 1, 3), 'f'), [[1, 1]]", "[np.inf]"),
    ),
]
