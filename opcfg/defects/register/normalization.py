"""Defects of the normalisation layers."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.catalog.layers.normalization import local_response_norm
from opcfg.catalog.shared.templates import along, single
from opcfg.defects.conditions import (
    adds_to,
    head_may_be_blocked,
    is_frozen,
    is_in_place,
    may_be_blocked,
)
from opcfg.defects.cures import OUT_OF_PLACE, Rewrite, Setting
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    FORWARD,
    INFERENCE,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Formula,
    Garbage,
    GradientOnlyAt,
    OnlyAt,
    Raises,
    Shows,
    Within,
)
from opcfg.defects.formulas import overflows_float16, rounded, running_sum, scaled_then_shifted
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V1_7, V2, Defect
from opcfg.defects.rewrites import ALL_IN_FLOAT32, PLAIN_COPY, in_float32, times_one
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import IMAGES, gives, refuses, runs, runs_backward, writes
from opcfg.defects.templates import insists_on_writing, kept_beside_empty, needs_first_output
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Call
from opcfg.graph.terms import Term, op, replaced, same
from opcfg.numerics.arrays import Array, epsilon
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW

_BATCH_NORMS = "BatchNorm BatchNorm_v1 _contrib_SyncBatchNorm _contrib_BatchNormWithReLU"
_ONES = 'np.ones((2, 4, 3, 3), "f")'


def _with_one_changed(
    graph: Graph, node: Node, inner: Term, port: int, change: Callable[[Any], Term]
) -> Graph:
    """`inner` in the place of a normalisation, with `change` applied to one of its outputs."""
    count = 3 if node.attrs.get("output_mean_var") else 1
    outputs = graph.outputs or tuple(graph.output(place) for place in range(count))
    graph = replaced(graph, node, change(inner[port]))
    made = graph.by_name[node.name].sources[0]
    assert isinstance(made, Link)

    def moved(source: Source) -> Source:
        if isinstance(source, Link) and source.node == node.name:
            return Link(node.name) if source.port == port else Link(made.node, source.port)
        return source

    nodes = tuple(replace(other, inputs=other.bind(moved)) for other in graph.nodes)
    return replace(graph, nodes=nodes, outputs=tuple(map(moved, outputs)))


def _with_separate_relu(graph: Graph, node: Node) -> Graph:
    plain = Term("BatchNorm", node.inputs, node.attrs)
    return _with_one_changed(graph, node, plain, 0, lambda out: op("relu", out))


def _scaled_first(
    right: Formula,
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    eps: float = 1e-3,
    fix_gamma: bool = True,
) -> tuple[Array, ...]:
    _, *statistics = right()
    out = scaled_then_shifted(data, gamma, beta, moving_mean, moving_var, eps, fix_gamma)
    return out, *statistics


def _by_mean_square(
    scene: Scene,
    node: Node,
    data: Array,
    gamma: Array,
    beta: Array,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    output_mean_var: bool = False,
) -> Any:
    """The variance's error is a constant here, since backward treats it as one."""
    given = scene.values(node.sources[0])
    rows = np.float32(given).reshape(*data.shape[:2], math.prod(data.shape[2:]))
    share = np.float32(data.shape[1]) / np.float32(data.size)
    mean, square = (share * x.cumsum(2)[..., -1].cumsum(0)[-1] for x in (rows, rows * rows))
    others = (0, *range(2, data.ndim))
    variance = data.var(others) + (square - mean * mean - given.var(others))
    inverse = 1 / np.sqrt(variance + single(eps))
    centred = data - data.mean(others, keepdims=True)
    scale = inverse if fix_gamma else gamma * inverse
    y = centred * along(scale, 1, data.ndim) + along(beta, 1, data.ndim)
    return (y, data.mean(others), inverse) if output_mean_var else y


def _norm_in_half(data: Array, mode: str, eps: float) -> tuple[Array, tuple[int, ...]]:
    """The norms, and the axes that they are taken over. The sum starts from eps."""
    axes = tuple(range(2 if mode == "spatial" else 1, 2 if mode == "channel" else data.ndim))
    squares = np.moveaxis(rounded(data, "float16") ** 2, axes, range(-len(axes), 0))
    rows = squares.reshape(*squares.shape[: -len(axes)], math.prod(squares.shape[-len(axes) :]))
    total = running_sum(np.insert(rows, 0, eps, -1), "float16")
    return np.expand_dims(np.sqrt(total), axes), axes


def _l2_in_half(data: Array, mode: str = "instance", eps: float = 1e-10) -> Array:
    return data / _norm_in_half(data, mode, eps)[0]


def _l2_gradient_in_half(
    head: Array, data: Array, mode: str = "instance", eps: float = 1e-10
) -> Array:
    """Backward takes forward's norm for the true one."""
    norm, axes = _norm_in_half(data, mode, eps)
    return (head - data / norm * np.sum(head * data / norm, axes, keepdims=True)) / norm


def _largest_square_so_far(data: Array) -> Array:
    """Of the channels that have entered a window of 5 which slides up from channel 0."""
    squares = np.pad(data * data, [(0, 0), (0, 2), (0, 0), (0, 0)])
    return np.maximum.accumulate(squares, 1)[:, 2:]


def _sliding_error(data: Array, alpha: float = 1e-4, knorm: float = 2) -> Array:
    """Running error: up to channel c there are 2c + 3 roundings of a sum of at most 5 squares."""
    roundings = along(2 * np.arange(data.shape[1]) + 3, 1, 4)
    drift = alpha * roundings * epsilon("float32") / 2 * _largest_square_so_far(data)
    right = local_response_norm(data, 5, alpha, 0.75, knorm)
    base = np.abs(data / right) ** (1 / 0.75)
    return np.nan_to_num(np.abs(right) * (np.maximum(1 - drift / base, 0) ** -0.75 - 1))


_TIMES_ONE = Rewrite(lambda node, data: same(node, data=times_one(data)))


def _learns(training: bool, use_global_stats: bool = False) -> bool:
    return training and not use_global_stats


def _statistics_overflow(node: Node, data: Array, num_groups: int = 1, axis: int = -1) -> bool:
    if not data.size:
        return False
    if node.operator == "GroupNorm":
        return overflows_float16(data.reshape(len(data) * num_groups, -1).T, has_squares=True)
    return overflows_float16(np.moveaxis(data, axis, 0), has_squares=True)


DEFECTS = [
    Defect(
        "batchnorm-updates-in-backward",
        "A forward pass in training leaves the moving statistics alone; only backward updates "
        "them. Re-estimating them by forward passes does nothing.",
        severity=SERIOUS,
        source="src/operator/nn/batch_norm.cc: BatchNormBackwardImpl",
        operators=_BATCH_NORMS,
        when=lambda training, use_global_stats=False: training and not use_global_stats,
        effect=Computes(
            updates={
                "moving_mean": lambda moving_mean: moving_mean,
                "moving_var": lambda moving_var: moving_var,
            },
            at=(Call,),
        ),
        workaround="Call backward as well.",
        debatable="It may be the old design, but the documentation puts the update in the forward "
        "pass.",
        script="""
            mean = array([0])
            with mx.autograd.record():
                call("BatchNorm", [[2], [6]], [1], [0], mean, [1], momentum=0.5)
            close(mean, [2])
        """,
    ),
    Defect(
        "batchnorm-overwrites-gamma",
        "With `fix_gamma`, a forward pass overwrites the caller's gamma with ones.",
        severity=EDGE,
        source="src/operator/nn/batch_norm.cc: BatchNormForwardImpl",
        operators=_BATCH_NORMS,
        when=lambda fix_gamma=True: fix_gamma,
        effect=Computes(updates={"gamma": lambda gamma: np.ones_like(gamma)}),
        cure=Rewrite(lambda node, gamma: same(node, gamma=times_one(gamma))),
        workaround="Pass a copy of gamma.",
        debatable="It is deliberate, but gamma is not declared as a mutable input.",
        script="""
            gamma = array(np.array([3.0]))
            with mx.autograd.record():
                call("BatchNorm", np.array([[2.0], [6.0]]), gamma, *np.ones((3, 1)))
            close(gamma, [3])
        """,
    ),
    Defect(
        "batchnorm-relu-predict-gradient",
        "Recorded with `train_mode=False`, the gradient is wrong: forward does not note where the "
        "ReLU was active, and backward reads uninitialised memory for that.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_batch_norm-inl.h: _GetFwd",
        operators="_contrib_BatchNormWithReLU",
        kernel="onednn",
        when=lambda training: not training,
        effect=Garbage(at=BACKWARD),
        cure=Rewrite(_with_separate_relu),
        workaround="Use BatchNorm and a separate ReLU.",
        script="""
            x = np.reshape(np.float32([-1, 1, 2, -2]), (1, 1, 2, 2))
            dx = gradients("_contrib_BatchNormWithReLU", x, [1], [0], [0], [1], eps=0,
                           training=False)
            close(dx[0].ravel(), [0, 1, 1, 0])
        """,
    ),
    Defect(
        "batchnorm-clears-gamma-gradient",
        "With `fix_gamma`, gamma's gradient buffer is zeroed under `grad_req='add'`.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_batch_norm-inl.h: DNNLBatchNormBackwardImpl",
        operators="BatchNorm _contrib_BatchNormWithReLU",
        kernel="onednn",
        when=lambda fix_gamma=True: fix_gamma,
        effect=Buffer(held=0, of="gamma"),
        cure=Rewrite(lambda node, gamma: same(node, gamma=times_one(gamma))),
        workaround="Multiply gamma by 1 first.",
        script="""
            x = np.arange(4, dtype="f").reshape(2, 1, 1, 2)
            close(gradients("BatchNorm", x, [1], [0], [0], [1], request="add", before=5)[1], [5])
        """,
    ),
    Defect(
        "batchnorm-in-place-after-convolution",
        "With `out=` its own input, which is a convolution's result, the elements come out in the "
        "wrong order unless the data is a whole array of four axes and `axis` is 1.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_batch_norm-inl.h: DNNLBatchNormForwardImpl",
        operators="BatchNorm _contrib_BatchNormWithReLU",
        kernel="onednn",
        memory=f"{BLOCKED} {BLOCKED_VIEW}",
        when=lambda moment, data, axis=1: (
            is_in_place(moment)
            and (axis != 1 or data.ndim != 4 or moment.program.memory == BLOCKED_VIEW)
        ),
        effect=Garbage(),
        cpu="with AVX2 at least",
        cure=OUT_OF_PLACE,
        workaround="Leave out `out=`.",
        script=IMAGES
        + """y, rest = blocked(x), [ramp(5) + 1] * 4
call("BatchNorm", y, *rest, axis=3, out=y)
close(y, call("BatchNorm", x, *rest, axis=3), atol=1e-4)""",
    ),
    Defect(
        "batchnorm-axis-after-convolution",
        "Next to a convolution, backward raises unless the data has four axes and `axis` is 1. So "
        "a 1-D or 3-D convolution with a BatchNorm cannot be trained.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_batch_norm-inl.h: DNNLBatchNormBackwardImpl",
        operators="BatchNorm _contrib_BatchNormWithReLU",
        kernel="onednn",
        when=lambda scene, node, data, axis=1: (
            (axis != 1 or data.ndim != 4)
            and (may_be_blocked(scene, node.input("data")) or head_may_be_blocked(scene, node))
        ),
        effect=Raises("Check failed: !is_view", at=BACKWARD),
        cpu="with AVX2 at least",
        cure=Rewrite(
            lambda graph, node, data: _with_one_changed(
                graph, node, same(node, data=times_one(data)), 0, times_one
            )
        ),
        workaround=f"Pass the data and the result through {PLAIN_COPY}, or switch oneDNN off.",
        script=IMAGES
        + runs_backward("BatchNorm", "blocked(x), *[ramp(5)] * 4, axis=3, head=blocked(x)"),
    ),
    Defect(
        "batchnorm-spoils-cached-layout",
        "Once it has followed a convolution whose maps are 1 by 1, any BatchNorm in the process on "
        "a matrix of that many rows and channels is a segmentation fault. oneDNN's cache takes "
        "the two layouts for one, and MXNet does not.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_batch_norm-inl.h: DNNLBatchNormForwardImpl",
        operators="BatchNorm _contrib_BatchNormWithReLU",
        kernel="onednn",
        # Other ranks are viewed as (N, C, 1, D), which has both layouts at once if C or D is 1.
        when=lambda scene, node, data: (
            data.ndim == 4
            and data.shape[2] == 1
            and 1 in data.shape[1::2]
            and may_be_blocked(scene, node.input("data"))
        ),
        effect=Corrupts(at=ANYWHERE),
        cpu="with AVX-512",
        cure=Rewrite(lambda node, data: same(node, data=times_one(data))),
        workaround=f"Pass the convolution's result through {PLAIN_COPY}, or set "
        "DNNL_PRIMITIVE_CACHE_CAPACITY=0.",
        script="""
            y = call("Convolution", ramp(2, 16, 1, 1), ramp(16, 16, 1, 1), kernel=(1, 1),
                     num_filter=16, no_bias=True)
            for x in (y, ramp(2, 16)):
                call("BatchNorm", x, *[ramp(16)] * 4)
        """,
    ),
    Defect(
        "batchnorm-parameter-size",
        "A gamma of the wrong length is accepted. On 2.0.0b1 only BatchNormWithReLU accepts it.",
        severity=EDGE,
        source="src/operator/contrib/batch_norm_relu.cc: BatchNormWithReLUShape",
        operators="BatchNorm _contrib_BatchNormWithReLU",
        when=lambda node, release, data, gamma, axis=1: (
            (release == 1 or node.operator != "BatchNorm")
            and -data.ndim <= axis < data.ndim
            and gamma.shape != (data.shape[axis],)
        ),
        effect=Shows(Symptom.ACCEPTED),
        script=f"""
            name = "BatchNorm" if mx.__version__ < "2" else "_contrib_BatchNormWithReLU"
            y = call(name, {_ONES}, np.ones(5, "f"), *np.ones((3, 4), "f"))
            raise AssertionError(f"accepted: {{y}}")
        """,
    ),
    Defect(
        "sync-batchnorm-cancellation",
        "The variance is the mean square less the squared mean, so data far from 0 is normalised "
        "wrongly.",
        severity=PRECISION,
        source="src/operator/contrib/sync_batch_norm-inl.h: SyncBatchNorm::Forward",
        operators="_contrib_SyncBatchNorm",
        when=lambda data, training, use_global_stats=False: (
            training and not use_global_stats and data.size
        ),
        effect=Computes(_by_mean_square),
        cure=Rewrite(
            lambda node: Term(
                "BatchNorm",
                node.inputs,
                {name: value for name, value in node.attrs.items() if name not in ("key", "ndev")},
            )
        ),
        workaround="On one device, use BatchNorm.",
        script="""
            with mx.autograd.train_mode():
                y = call("_contrib_SyncBatchNorm", [[9999], [10001]], [1], [0], [0], [1], key="one")
            close(y, [[-1], [1]], rtol=0.01)
        """,
    ),
    Defect(
        "layernorm-variance-for-std",
        "From 1,024 rows of 1,024 elements on, the third output is the variance and not the "
        "standard deviation.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_layer_norm.cc: DNNLLayerNormFwd::Execute",
        operators="LayerNorm",
        kernel="onednn",
        when=lambda output_mean_var: output_mean_var,
        effect=Computes(
            lambda right, data: (*right()[:2], data.var(-1, keepdims=True)), at=FORWARD
        ),
        builds=(V2,),
        cure=Setting(native=True),
        workaround="Switch oneDNN off.",
        script="""
            x, ones = np.resize(np.float32([-3, 3]), (1024, 1024)), np.ones(1024, "f")
            close(call("LayerNorm", x, ones, ones, output_mean_var=True)[2][0], [3])
        """,
    ),
    Defect(
        "layernorm-beta-follows-gamma",
        "From 1,024 rows of 1,024 elements on, `beta` is given the `grad_req` of `gamma`. If "
        "`gamma` is frozen, as with `scale=False`, the gradient of `beta` is uninitialised memory.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_layer_norm.cc: DNNLLayerNormBwd::Execute",
        operators="LayerNorm",
        kernel="onednn",
        when=lambda data: data.size >= 2**20,
        effect=(
            GradientOnlyAt(lambda: True, of="beta", when=lambda scene: is_frozen(scene, "gamma")),
            Buffer(held=lambda scene: adds_to(scene, "gamma"), of="beta"),
        ),
        builds=(V2,),
        cure=Setting(native=True),
        workaround="Give `gamma` and `beta` the same `grad_req`, or switch oneDNN off.",
        script="""
            x, ones = np.resize(np.float32([-3, 3]), (1024, 1024)), np.ones(1024, "f")
            close(gradients("LayerNorm", x, ones, ones, only=2)[0], 1024 * ones)
        """,
    ),
    Defect(
        "layernorm-empty-batch",
        "An empty batch divides by zero, which raises `FloatingPointError`.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_layer_norm.cc: SupportDNNLLayerNorm",
        operators="LayerNorm",
        when=lambda data: len(data) == 0,
        effect=Crashes("SIGFPE"),
        builds=(V2,),
        workaround="Skip empty batches.",
        script=runs("LayerNorm", 'np.ones((0, 2, 3), "f"), [1, 1], [0, 0], axis=1'),
    ),
    Defect(
        "instance-norm-empty-batch",
        "An empty batch kills the process with SIGFPE.",
        severity=EDGE,
        source="src/operator/instance_norm-inl.h: InstanceNormOp::Forward",
        operators="InstanceNorm",
        when=lambda data: 0 in data.shape[:2],
        effect=Crashes("SIGFPE"),
        builds=(V1,),
        workaround="Skip empty batches.",
        script=runs("InstanceNorm", "np.ones((0, 1, 2), 'f'), [1], [0]"),
    ),
    Defect(
        "groupnorm-zero-groups",
        "`num_groups=0` divides by zero, which kills the process: 1.9.1 with SIGFPE, and 2.0.0b1 "
        "with SIGABRT.",
        severity=EDGE,
        source="src/operator/nn/group_norm.cc: GroupNormShape",
        operators="GroupNorm",
        when=lambda num_groups: num_groups == 0,
        effect=Crashes("SIGFPE", at=INFERENCE),
        script=runs("GroupNorm", "[[[1]]], [1], [0], num_groups=0"),
    ),
    Defect(
        "norm-statistics-overflow-float16",
        "In float16 the result is NaN or far off once a group's count, sum or sum of squared "
        "deviations is over 65,504, as for 16 channels of 64 by 64 pixels.",
        severity=SERIOUS,
        source="src/operator/nn/group_norm-inl.h: GroupNormCompute; "
        "src/operator/nn/layer_norm-inl.h: LayerNormComputeGeneral",
        operators="GroupNorm LayerNorm",
        dtypes="float16",
        when=_statistics_overflow,
        effect=(
            # LayerNorm has a forward kernel for the last axis, which sums in float32.
            Garbage(
                when=lambda node, data, axis=-1: (
                    node.operator == "GroupNorm" or axis not in (-1, data.ndim - 1)
                )
            ),
            Garbage(at=BACKWARD),
        ),
        cure=ALL_IN_FLOAT32,
        workaround="Cast to float32 first.",
        script="""
            x = np.resize(np.float16([1, -1]), (1, 1, 256, 256))
            close(call("GroupNorm", x, np.float16([1]), np.float16([0])), x, rtol=0.01)
        """,
    ),
    Defect(
        "l2-normalization-float16-sum",
        "float16 squares are summed in float16, so a long axis is not normalised.",
        severity=EDGE,
        source="src/operator/l2_normalization.cc: L2NormalizationOpCPU::Forward",
        operators="L2Normalization",
        dtypes="float16",
        effect=(Computes(_l2_in_half, at=FORWARD), ComputesGradient(_l2_gradient_in_half)),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        script=gives(
            "L2Normalization",
            'np.ones((1, 4096), "float16")',
            "np.full((1, 4096), 1 / 64), rtol=0.01",
        ),
    ),
    Defect(
        "lrn-sliding-sum",
        "A window of 5 slides by adding and subtracting squares. So a large channel spoils the "
        "small ones after it, and an infinity or NaN makes NaN of them all.",
        severity=EDGE,
        operators="LRN",
        kernel="onednn",
        when=lambda nsize, beta=0.75: nsize == 5 and beta == 0.75,
        effect=(
            Within(_sliding_error),
            OnlyAt(
                lambda data, got: (
                    np.isnan(got) & ~np.isfinite(np.float32(_largest_square_so_far(data)))
                )
            ),
        ),
        cpu="with AVX2 at least",
        cure=Setting(native=True),
        workaround="Switch oneDNN off.",
        aliases=("lrn-infinity-spreads",),
        script="""
            x = np.ones((1, 16, 3, 5), "f")
            x[:, 0] = 1e5
            close(call("LRN", x, nsize=5, alpha=0.5)[0, 8, 0, :1], [2.5**-0.75])
        """,
    ),
    Defect(
        "lrn-ignores-add",
        "The native gradient overwrites the buffer under `grad_req='add'`.",
        severity=EDGE,
        source="src/operator/nn/lrn-inl.h: LRNBackward",
        operators="LRN",
        kernel="native",
        effect=Buffer(held=0),
        cure=_TIMES_ONE,
        workaround="Multiply the data by 1 first.",
        script="""
            (dx,) = gradients("LRN", [[[[1]]]], nsize=1, alpha=0, knorm=1, request="add", before=5)
            close(dx, [[[[6]]]])
        """,
    ),
    Defect(
        "lrn-gradient-before-convolution",
        "The gradient is wrong if the head gradient is in oneDNN's layout, as it is when a "
        "convolution follows.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_lrn-inl.h: DNNLLRNBackward",
        operators="LRN",
        kernel="onednn",
        when=head_may_be_blocked,
        # The elements are mixed up in the order of the layout that oneDNN chose.
        effect=Garbage(at=BACKWARD),
        cpu="with AVX2 at least",
        cure=Rewrite(lambda node: times_one(same(node))),
        workaround=f"Pass the result through {PLAIN_COPY}, or switch oneDNN off for training.",
        script=IMAGES + 'right = gradients("LRN", x, nsize=3, alpha=0.5, head=x)[0]\n'
        'close(gradients("LRN", x, nsize=3, alpha=0.5, head=blocked(x))[0], right, atol=1e-3)',
    ),
    Defect(
        "lrn-even-window",
        "An even `nsize` is accepted, though the native kernel refuses it.",
        severity=EDGE,
        source="src/operator/nn/lrn.cc: LRNComputeExCPU",
        operators="LRN",
        kernel="onednn",
        when=lambda nsize: nsize % 2 == 0,
        effect=Shows(Symptom.ACCEPTED),
        script=refuses("LRN", f"{_ONES}, nsize=2"),
    ),
    kept_beside_empty(
        "empty-instance-norm-keeps-gradient",
        "With an empty batch, the gradient of gamma and of beta",
        of="gamma beta",
        source="src/operator/instance_norm-inl.h: InstanceNormBackward",
        operators="InstanceNorm",
        builds=(V2,),
        script=writes("InstanceNorm", 'np.ones((0, 1, 2), "f"), [1], [0]'),
    ),
    needs_first_output(
        "norm-statistics-alone",
        "the mean and the deviation are",
        'mx.sym.LayerNorm(mx.sym.var("x"), output_mean_var=True)',
        "x=(2, 3)",
        operators="LayerNorm GroupNorm",
        source="src/operator/nn/layer_norm.cc: LayerNormCPU, group_norm-inl.h: GroupNormCompute",
    ),
    Defect(
        "older-batchnorm-scales-first",
        "With the moving statistics, the data and the mean are each scaled before they are "
        "subtracted, so data far from 0 loses digits.",
        severity=PRECISION,
        source="src/operator/contrib/sync_batch_norm-inl.h: SyncBatchNorm::Forward",
        operators="_contrib_SyncBatchNorm BatchNorm_v1",
        when=lambda training, use_global_stats=False: use_global_stats or not training,
        effect=Computes(_scaled_first),
        workaround="Centre the data first.",
        debatable="Folding the statistics into a scale and a shift is common.",
        script="""
            x = [[2**23 + 1]], [1], [0], [2**23], [9]
            close(call("_contrib_SyncBatchNorm", *x, eps=0, key="far"), [[1 / 3]], rtol=1e-3)
        """,
    ),
    Defect(
        "older-batchnorm-statistics",
        "With `output_mean_var`, the statistics are not written in predict mode. In training the "
        "third output is the variance, and not the inverse deviation as in BatchNorm.",
        severity=EDGE,
        operators="_contrib_SyncBatchNorm BatchNorm_v1",
        when=lambda output_mean_var: output_mean_var,
        effect=(
            OnlyAt(lambda port: port > 0, when=lambda scene: not scene.holds(_learns)),
            Computes(lambda right, eps=1e-3: (*right()[:2], right()[2] ** -2 - eps), when=_learns),
        ),
        source="src/operator/contrib/sync_batch_norm-inl.h: SyncBatchNorm::Forward",
        script="""
            inputs = [[1], [3]], [1], [0], [7], [1]
            close(call("_contrib_SyncBatchNorm", *inputs, key="two", output_mean_var=True)[1], 7)
        """,
    ),
    insists_on_writing(
        "batchnorm-statistics-alone",
        'mx.sym.BatchNorm(mx.sym.var("x"), output_mean_var=True)',
        "x=(2, 3, 2, 2)",
        operators="BatchNorm BatchNorm_v1 _contrib_SyncBatchNorm",
        kernel="native",
        source="src/operator/nn/batch_norm-inl.h: BatchNormForward, and its older forms",
    ),
    Defect(
        "batchnorm-backward-keeps-mode",
        "The backward kernel is cached without the mode. After training, the data's gradient in "
        "predict mode is wrong for that shape, and the other way round.",
        severity=SERIOUS,
        source="src/operator/nn/mkldnn/mkldnn_batch_norm-inl.h: GetBNBackward",
        operators="BatchNorm",
        kernel="onednn",
        when=lambda data, axis=1, use_global_stats=False: (
            data.ndim == 4 and axis == 1 and not use_global_stats
        ),
        effect=Garbage(at=BACKWARD),
        builds=(V1_7,),
        cure=Setting(native=True),
        workaround="Set `use_global_stats` for gradients in predict mode, or switch oneDNN off.",
        script="""
            inputs = "BatchNorm", ramp(2, 1, 1, 2), [1], [0], [0], [1]
            gradients(*inputs)
            close(gradients(*inputs, training=False)[0], np.ones((2, 1, 1, 2)), rtol=0.01)
        """,
    ),
    Defect(
        "lrn-even-window-is-narrow",
        "An even `nsize` sums one channel fewer than it says, and two fewer than the documented "
        "formula. The native kernel raises.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_lrn-inl.h: GetLRNFwdDesc",
        operators="LRN",
        when=lambda nsize: nsize % 2 == 0,
        effect=(
            Computes(
                given=lambda nsize, alpha=1e-4: {
                    "nsize": nsize - 1,
                    "alpha": alpha * (nsize - 1) / nsize,
                }
            ),
            Raises("LRN only supports odd values", at=(*FORWARD, *BACKWARD)),
        ),
        workaround="Use an odd `nsize`.",
        script="""
            y = call("LRN", np.ones((1, 3, 1, 1), "f"), nsize=2, alpha=2, beta=1, knorm=0)
            close(y[0, 1], [[1 / 3]])
        """,
    ),
]
