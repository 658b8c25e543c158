"""Gluon's layers, with each option of their constructors."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.layers import convolution, normalization, pooling
from opcfg.catalog.layers.activation import ACTIVATIONS, accuracy_of, leaky_relu
from opcfg.catalog.shared.templates import along
from opcfg.numerics.arrays import Array
from opcfg.spec import DROP, EXACT, UNIT_SCALE, Op, derived, each, indices, normal, positive

OPTIONS = {
    "data": normal(2, 4, 5),
    "activation": each("tanh", "relu"),
    "center": False,
    "scale": each(False, True),
    "epsilon": 0.5,
    "use_bias": False,
}


def block(name: str, signature: str, body: str, reference: Any, **stated: Any) -> Op:
    """`body` gives the block and its inputs. `name` is under `gluon`, and may go on after it."""
    target = ".".join(["gluon", *name.split(".")[:2]])
    front = {"arrays": "gluon", "target": target, "gives_block": True}
    front["hybridizes"] = target.rpartition(".")[2] not in ("Lambda", "Sequential", "Concatenate")
    front["records"] = name != "nn.Dropout"  # Its draws are left to the operator's entry.
    facts = {"dtypes": ["float32"], "table": OPTIONS, "operator": target, **stated}
    return entry(f"gluon.{name}", signature, body, front=front, reference=reference, **facts)


def layer(name: str, signature: str, reference: Any, parameters: str = "", **stated: Any) -> Op:
    """`parameters` are arguments that the layer gets as its own. One that is dropped is absent."""
    held = "".join(f", {key}=given[{key!r}]" for key in parameters.split())
    taken = f"given = {{key: keywords.pop(key, None) for key in {parameters.split()}}}\n"
    body = f"{taken * bool(held)}holding(mx.gluon.nn.{name}(**keywords){held}), [data]"
    always = "".join(f"{key}! " for key in parameters.split())
    return block(f"nn.{name}", f"data {always}{signature}", body, reference, **stated)


def _sizes(value: Any, rank: int) -> tuple[int, ...]:
    return tuple(np.broadcast_to(value, rank).tolist())


def _activated(data: Array, activation: str | None) -> Array:
    return ACTIVATIONS[activation](data) if activation else data


def _dense(
    data: Array, weight: Array, bias: Any = 0, flatten: bool = True, activation: str | None = None
) -> Array:
    rows = data.reshape(len(data), -1) if flatten else data
    return _activated(rows @ weight.T + bias, activation)


def _convolved(
    data: Array,
    weight: Array,
    bias: Array | None = None,
    is_transposed: bool = False,
    **options: Any,
) -> Array:
    names = {"stride": "strides", "dilate": "dilation", "pad": "padding", "adj": "output_padding"}
    rank = data.ndim - 2
    window: Any = {k: _sizes(options[key], rank) for k, key in names.items() if key in options}
    compute: Any = convolution.deconvolve if is_transposed else convolution.convolve
    out = compute(
        data, weight, weight.shape[2:], bias, num_group=options.get("groups", 1), **window
    )
    return _activated(out, options.get("activation"))


def _deformable(name: str) -> Op:
    """Its offsets start at 0 and its mask at 1, which leaves a plain convolution."""
    return layer(
        name,
        "channels! kernel_size!; strides padding dilation groups activation num_deformable_group",
        lambda data, deformable_conv_weight, deformable_conv_bias, **options: _convolved(
            data, deformable_conv_weight, deformable_conv_bias, **options
        ),
        "deformable_conv_weight deformable_conv_bias",
        data=normal(2, 4, 7, 6),
        deformable_conv_weight=derived(lambda groups=1: normal(6, 4 // groups, 3, 3, scale=0.3)),
        deformable_conv_bias=normal(6),
        channels=6,
        kernel_size=3,
        strides=(2, 1),
        padding=(1, 2),
        dilation=2,
        groups=2,
        num_deformable_group=2,
        pairs=False,
    )


def _convolution(rank: int, is_transposed: bool) -> Op:
    def reference(data: Array, weight: Array, bias: Array | None = None, **options: Any) -> Array:
        return _convolved(data, weight, bias, is_transposed, **options)

    def weight(kernel_size: Any, groups: int = 1) -> Any:
        channels = (4, 6 // groups) if is_transposed else (6, 4 // groups)
        return normal(*channels, *_sizes(kernel_size, rank), scale=0.3)

    uneven = (3, 1, 2)[:rank]
    extra = {"output_padding": {"strides": 3, "output_padding": each(1, (2, 0, 1)[:rank])}}
    return layer(
        f"Conv{rank}D{'Transpose' * is_transposed}",
        "channels! kernel_size!; strides padding dilation groups activation use_bias in_channels",
        reference,
        "weight bias",
        data=normal(2, 4, *(7, 6, 8)[:rank]),
        weight=derived(weight),
        bias=derived(lambda use_bias=True: normal(6) if use_bias else DROP),
        channels=6,
        kernel_size=each(2, (3, 2, 1)[:rank]),
        strides=each(2, uneven),
        padding=each(1, (2, 0, 1)[:rank]),
        dilation=each(2, uneven),
        groups=2,
        in_channels=4,
        pairs=rank == 2,
        variations=extra if is_transposed else {},
    )


def _pooling(kind: str, rank: int) -> Iterator[Op]:
    def reference(data: Array, pool_size: Any = 2, strides: Any = None, **options: Any) -> Array:
        return pooling.pool(
            data,
            kind.lower(),
            _sizes(pool_size, rank),
            _sizes(strides or pool_size, rank),
            _sizes(options.get("padding", 0), rank),
            pooling_convention="full" if options.get("ceil_mode") else "valid",
            count_include_pad=options.get("count_include_pad", True),
            layout=options.get("layout"),
        )

    def of_all(data: Array, layout: str | None = None) -> Array:
        return pooling.pool(data, kind.lower(), global_pool=True, layout=layout)

    shared: dict[str, Any] = {
        "data": normal(2, 5, *(7, 5, 9)[:rank]),
        "layout": f"N{'DHW'[-rank:]}C",
    }
    yield layer(f"Global{kind}Pool{rank}D", "; layout", of_all, **shared)
    yield layer(
        f"{kind}Pool{rank}D",
        f"; pool_size strides padding ceil_mode layout {'count_include_pad' * (kind == 'Avg')}",
        reference,
        pool_size=each(3, (4, 2, 3)[:rank]),
        strides=each(1, (3, 1, 2)[:rank]),
        padding=each(1, (0, 1, 1)[:rank]),
        ceil_mode=True,
        count_include_pad=False,
        **shared,
    )


def _affine(x: Array, gamma: Array, beta: Array, axis: int, center: bool, scale: bool) -> Array:
    """The documentation says that a layer ignores `gamma` or `beta` if it is switched off."""
    scaled = x * along(gamma, axis, x.ndim) if scale else x
    return scaled + along(beta, axis, x.ndim) if center else scaled


def _standardized(data: Array, axes: Any, epsilon: float) -> Array:
    centred = data - data.mean(axes, keepdims=True)
    return centred / np.sqrt(data.var(axes, keepdims=True) + epsilon)


def _layer_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Array:
    return _affine(_standardized(data, axis, epsilon), gamma, beta, axis, center, scale)


def _instance_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = False,
) -> Array:
    axes = tuple(other for other in range(1, data.ndim) if other != axis % data.ndim)
    return _affine(_standardized(data, axes, epsilon), gamma, beta, axis, center, scale)


def _group_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    num_groups: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Array:
    plain = _standardized(data.reshape(len(data), num_groups, -1), 2, epsilon).reshape(data.shape)
    gamma, beta = (x.repeat(data.shape[1] // len(x)) for x in (gamma, beta))
    return _affine(plain, gamma, beta, 1, center, scale)


def _batch_norm(name: str, activation: str | None, keywords: str = "axis") -> Op:
    def statistics(data: Array, training: bool, **args: Any) -> tuple[Array, Array]:
        if not training or args.get("use_global_stats"):
            return args["running_mean"], args["running_var"]
        return normalization._moments(data, args.get("axis", 1))

    def reference(data: Array, gamma: Array, beta: Array, training: bool, **args: Any) -> Array:
        axis = args.get("axis", 1)
        mean, variance = (along(x, axis, data.ndim) for x in statistics(data, training, **args))
        plain = (data - mean) / np.sqrt(variance + args.get("epsilon", 1e-5))
        out = _affine(plain, gamma, beta, axis, args.get("center", True), args.get("scale", True))
        return _activated(out, activation)

    def moved(place: int, key: str) -> Callable[..., Array]:
        def update(data: Array, training: bool, momentum: float = 0.9, **args: Any) -> Array:
            return momentum * args[key] + (1 - momentum) * statistics(data, training, **args)[place]

        return update

    return layer(
        name,
        f"; {keywords} momentum epsilon center scale use_global_stats in_channels",
        reference,
        "gamma beta running_mean running_var",
        updates={
            key: moved(place, key) for place, key in enumerate(("running_mean", "running_var"))
        },
        running_mean=normal(4),
        running_var=positive(4),
        momentum=0.75,
        use_global_stats=True,
        **_NORMALIZED,
    )


def _pixel_shuffle(rank: int) -> Op:
    def reference(data: Array, factor: Any) -> Array:
        factors, sizes = _sizes(factor, rank), data.shape[2:]
        order = [axis for place in range(rank) for axis in (2 + rank + place, 2 + place)]
        blocks = data.reshape(len(data), -1, *factors, *sizes).transpose(0, 1, *order)
        return blocks.reshape(len(data), -1, *np.multiply(sizes, factors))

    data = derived(lambda factor: normal(2, 2 * math.prod(_sizes(factor, rank)), *(3, 2, 4)[:rank]))
    factor = each(2, (3, 2, 1)[:rank]) if rank > 1 else 3
    return layer(
        f"PixelShuffle{rank}D", "factor!", reference, data=data, factor=factor, accuracy=EXACT
    )


def _leaking(data: Array, alpha: Any) -> Array:
    return np.where(data > 0, data, alpha * data)


def _elu(data: Array, alpha: float = 1) -> Array:
    return np.where(data > 0, data, alpha * np.expm1(data))


def _swish(data: Array, beta: float = 1) -> Array:
    return data / (1 + np.exp(-beta * data))


def _reflected(data: Array, padding: int = 0) -> Array:
    return np.pad(data, [(0, 0), (0, 0), (padding, padding), (padding, padding)], "reflect")


_NORMALIZED: dict[str, Any] = {
    "data": normal(3, 4, 4, 4),
    "gamma": positive(4),
    "beta": normal(4),
    "axis": each(2, -1, 3, -3),
    "in_channels": 4,
}
_SWITCHES = "epsilon center scale in_channels"
_RANKS = (1, 2, 3)

ENTRIES = [
    *map(_deformable, ("DeformableConvolution", "ModulatedDeformableConvolution")),
    layer(
        "Dense",
        "units!; activation use_bias flatten in_units",
        _dense,
        "weight bias",
        units=3,
        weight=derived(lambda flatten=True: normal(3, 20 if flatten else 5)),
        bias=derived(lambda use_bias=True: normal(3) if use_bias else DROP),
        flatten=False,
        in_units=derived(lambda flatten=True: 20 if flatten else 5),
    ),
    *(_convolution(rank, is_transposed) for is_transposed in (False, True) for rank in _RANKS),
    *(op for kind in ("Max", "Avg") for rank in _RANKS for op in _pooling(kind, rank)),
    _batch_norm("BatchNorm", None),
    _batch_norm("BatchNormReLU", "relu"),
    _batch_norm("SyncBatchNorm", None, ""),
    layer("LayerNorm", f"; axis {_SWITCHES}", _layer_norm, "gamma beta", **_NORMALIZED),
    layer("InstanceNorm", f"; axis {_SWITCHES}", _instance_norm, "gamma beta", **_NORMALIZED),
    # With a group for each channel, the parameters have one shape in both releases.
    layer(
        "GroupNorm",
        "num_groups!; epsilon center scale",
        _group_norm,
        "gamma beta",
        num_groups=4,
        **_NORMALIZED,
    ),
    layer(
        "Embedding",
        "input_dim! output_dim!",
        lambda data, weight: weight[data.astype(int)],
        "weight",
        data=indices(2, 3, high=5),
        weight=normal(5, 4),
        input_dim=5,
        output_dim=4,
        accuracy=EXACT,
    ),
    layer(
        "Activation",
        "activation!",
        _activated,
        activation=each("relu", "sigmoid", "tanh", "softrelu", "softsign"),
        accuracy=lambda activation: accuracy_of(activation),
    ),
    layer("LeakyReLU", "alpha!", _leaking, alpha=each(0.25, 0, 2)),
    layer(
        "PReLU",
        "in_channels!",
        lambda data, alpha: _leaking(data, alpha[:, None]),
        "alpha",
        in_channels=each(1, 4),
        alpha=derived(lambda in_channels: normal(in_channels)),
    ),
    layer("ELU", "; alpha", _elu, alpha=0.25, accuracy=UNIT_SCALE),
    layer(
        "SELU",
        "",
        lambda data: 1.0507009873554805 * _elu(data, 1.6732632423543772),
        accuracy=UNIT_SCALE,
    ),
    layer("GELU", "", lambda data: leaky_relu(data, act_type="gelu"), accuracy=UNIT_SCALE),
    layer("Swish", "; beta", _swish, beta=2.5),
    layer("SiLU", "", _swish),
    layer("Dropout", "rate!; axes", lambda data: data, rate=0.5, axes=(1,), accuracy=EXACT),
    layer("Flatten", "", lambda data: data.reshape(len(data), -1), accuracy=EXACT),
    layer("Identity", "", lambda data: data, accuracy=EXACT),
    layer(
        "ReflectionPad2D",
        "; padding",
        _reflected,
        data=normal(2, 3, 4, 5),
        padding=each(1, 3),
        accuracy=EXACT,
    ),
    *map(_pixel_shuffle, _RANKS),
    *(
        layer(name, "function!", lambda data: np.tanh(data), function="tanh")
        for name in ("Lambda", "HybridLambda")
    ),
    *(
        block(
            f"nn.{name}",
            f"data{signature}",
            f"net = mx.gluon.nn.{name}(**keywords)\n"
            "net.add(mx.gluon.nn.Activation('tanh'), mx.gluon.nn.LeakyReLU(0.25))\nnet, [data]",
            reference,
        )
        for names, signature, reference in (
            ("Sequential HybridSequential", "", lambda data: _leaking(np.tanh(data), 0.25)),
            (
                "Concatenate HybridConcatenate",
                "; axis",
                lambda data, axis=-1: np.concatenate([np.tanh(data), _leaking(data, 0.25)], axis),
            ),
        )
        for name in names.split()
    ),
]
