"""Graphs that look like the networks which people build, from the usual blocks."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

from opcfg.graph.passes import MANY_USES
from opcfg.search.generate.growing import Edge, Growing, Rejected
from opcfg.spec.tensor import Shape, Tensor, normal, positive

_WIDTHS = (3, 4, 8, 8, 16, 16, 16, 17, 24, 32, 32, 64, 200)
_ACTIVATIONS: tuple[tuple[str, dict[str, Any]], ...] = (
    *[("Activation", {"act_type": "relu"})] * 4,
    *(("Activation", {"act_type": kind}) for kind in ("sigmoid", "tanh", "softrelu", "softsign")),
    *(("LeakyReLU", {"act_type": kind}) for kind in ("leaky", "elu", "gelu")),
    ("clip", {"a_min": 0, "a_max": 6}),
    *((name, {}) for name in ("relu", "sigmoid", "hard_sigmoid")),
)
_UNSCALED: dict[str, dict[str, Any]] = {
    "LRN": {"nsize": 3, "alpha": 0.5},
    "L2Normalization": {"mode": "instance"},
}
Block = Callable[[Tensor], Edge]


def _shape(x: Tensor) -> Shape:
    assert x.shape is not None
    return x.shape


class Network:
    """`outputs` holds the values that are outputs although a later layer takes them.

    axes: the spatial axes of its feature maps: 1 as for sound, 2 for images or 3 for video.
    """

    def __init__(self, growing: Growing, rng: Random, axes: int) -> None:
        self._axes = axes
        self._growing, self._rng, self._layer = growing, rng, growing.layer
        self._is_numpy = rng.random() < 0.3  # as Gluon 2 writes arithmetic
        self.outputs: list[Edge] = []

    def grow(self, count: int) -> None:
        """Until there are `count` nodes or a few more."""
        pick = self._rng.choice
        batch, width = pick([1, 2, 2, 3]), pick(_WIDTHS)
        image: Shape = (batch, width, pick([1, 2, 4, 5, 7]), pick([1, 3, 4, 6]))
        image, point = (*image, 2)[: 2 + self._axes], (batch, width, *self._each(1))
        x: Tensor = normal(pick([*[image] * 6, point, image[:2], (batch, 5, width)]))
        for _ in range(4 * count):
            if len(self._growing.graph.nodes) >= count:
                return
            with self._growing.undone_if_rejected():
                x = pick(self._blocks(x))(x)
                self.outputs += [x] * (self._rng.random() < 0.08)

    def _blocks(self, x: Tensor) -> list[Block]:
        rank = len(_shape(x))
        blocks: list[Block] = [self._unit, self._unit]
        if isinstance(x, Edge):
            blocks += [self._residual, self._residual, self._branches, self._activation]
            blocks += [self._sliced, self._split, self._normalised, self._swish, self._reshaped]
            blocks += [self._softmax, self._passed_on, self._joined, self._rejoined]
            blocks += [self._tied, self._tied, self._wide]
        if isinstance(x, Edge) and self._is_map(x):
            blocks += [self._pooled, self._pooled, self._gated, self._gated, self._upsampled]
            blocks += [self._shuffled, self._flattened, self._unit]
        if isinstance(x, Edge) and rank == 3:
            blocks += (
                [self._recurrent, self._attention] if self._is_map(x) else [self._attention] * 3
            )
        return blocks if rank > 1 else [self._reshaped]

    def _is_map(self, x: Tensor) -> bool:
        """Feature maps have their channels first, and all other values last."""
        return len(_shape(x)) == 2 + self._axes

    def _has_channels_first(self, x: Tensor) -> bool:
        return self._is_map(x) or len(_shape(x)) != 3

    def _each(self, size: int) -> Shape:
        return (size,) * self._axes

    def _chance(self, share: float) -> bool:
        return self._rng.random() < share

    def _linear(self, x: Tensor, width: int, keeps_size: bool = False) -> Edge:
        shape, pick = _shape(x), self._rng.choice
        bias: dict[str, Any] = pick([{"no_bias": True}, {"bias": normal(width), "no_bias": False}])
        if not self._is_map(x):
            weight = normal(width, shape[-1], scale=shape[-1] ** -0.5)
            return self._layer(
                "FullyConnected", data=x, weight=weight, num_hidden=width, flatten=False, **bias
            )
        size, stride = pick([1, 1, 3] if shape[1] < 64 else [1]), pick([1, 1, 1, 2 - keeps_size])
        groups = pick([1, 1, 1, math.gcd(2, shape[1], width), math.gcd(shape[1], width)])
        fan_in = shape[1] // groups
        return self._layer(
            "Convolution",
            data=x,
            weight=normal(
                width, fan_in, *self._each(size), scale=(fan_in * size**self._axes) ** -0.5
            ),
            kernel=self._each(size),
            pad=self._each(size // 2),
            stride=self._each(stride),
            num_filter=width,
            num_group=groups,
            **bias,
        )

    def _unit(self, x: Tensor, width: int = 0, keeps_size: bool = False) -> Edge:
        y = self._linear(x, width or self._rng.choice(_WIDTHS), keeps_size)
        y = self._batch_norm(y) if self._chance(0.45) and self._has_channels_first(y) else y
        return self._activation(y) if self._chance(0.55) else y

    def _activation(self, x: Tensor) -> Edge:
        entry, attrs = self._rng.choice(_ACTIVATIONS)
        return self._layer(entry, data=x, **attrs)

    def _batch_norm(self, x: Tensor) -> Edge:
        width = _shape(x)[1]
        scales = {name: normal(width) for name in ("gamma", "beta", "moving_mean")}
        fixed = {"fix_gamma": self._chance(0.2), "use_global_stats": self._chance(0.15)}
        return self._layer("BatchNorm", data=x, **scales, moving_var=positive(width), **fixed)

    def _normalised(self, x: Tensor) -> Edge:
        kind = self._rng.choice(
            ["BatchNorm", "LayerNorm", "InstanceNorm", "LRN", "L2Normalization"]
        )
        if kind == "BatchNorm":
            return self._batch_norm(x)
        attrs = _UNSCALED.get(kind, {"gamma": normal(), "beta": normal()})
        if (kind == "InstanceNorm" and not self._is_map(x)) or (
            kind == "LRN" and len(_shape(x)) != 4
        ):
            raise Rejected
        return self._layer(kind, data=x, **attrs)

    def _width(self, x: Tensor) -> int:
        return _shape(x)[self._channels(x)]

    def _channels(self, x: Tensor) -> int:
        return 1 if self._is_map(x) else len(_shape(x)) - 1

    def _binary(self, numpy: str, classic: str, a: Tensor, b: Tensor) -> Edge:
        a, b = self._rng.sample([a, b], 2)
        return self._layer(numpy if self._is_numpy else classic, lhs=a, rhs=b)

    def _residual(self, x: Tensor) -> Edge:
        y = self._unit(x, self._width(x), keeps_size=True)
        other = self._unit(x, self._width(x), keeps_size=True) if self._chance(0.25) else x
        if self._chance(0.1):
            return self._layer("add_n", args=(y, other, x))
        classic = self._rng.choice(["elemwise_add", "elemwise_add", "broadcast_add"])
        y = self._binary("_npi_add", classic, y, other)
        return self._activation(y) if self._chance(0.5) else y

    def _joined(self, x: Tensor) -> Edge:
        """With a position embedding, or a second input."""
        return self._binary("_npi_add", "elemwise_add", x, normal(_shape(x)))

    def _gated(self, x: Tensor) -> Edge:
        """Squeeze-excite."""
        y = self._global_pool(x)
        y = self._unit(y) if self._chance(0.3) else y
        y = self._activation(self._linear(y, self._width(x)))
        return self._binary("_npi_multiply", "broadcast_mul", x, y)

    def _swish(self, x: Tensor) -> Edge:
        classic = self._rng.choice(["elemwise_mul", "broadcast_mul"])
        return self._binary("_npi_multiply", classic, x, self._activation(x))

    def _rejoined(self, x: Tensor) -> Edge:
        """A skip around a branch that has no weights, which the passes would like to fuse."""
        y = self._batch_norm(x) if self._has_channels_first(x) and self._chance(0.5) else x
        y = self._activation(y) if y is x or self._chance(0.5) else y
        return self._binary("_npi_add", "elemwise_add", x, y)

    def _branches(self, x: Tensor) -> Edge:
        parts = [self._unit(x, keeps_size=True), self._unit(x, 0, True) if self._chance(0.5) else x]
        return self._layer("Concat", data=tuple(self._rng.sample(parts, 2)), dim=self._channels(x))

    def _wide(self, x: Tensor) -> Edge:
        """So many branches that their gradients are added up in another way."""
        branch = self._rng.choice([self._unit, self._linear])
        total = self._rng.choice([x, branch(x, self._width(x), keeps_size=True)])
        for _ in range(MANY_USES - 1):
            y = branch(x, self._width(x), keeps_size=True)
            total = self._binary("_npi_add", "elemwise_add", total, y)
        assert isinstance(total, Edge)
        return total

    def _tied(self, x: Tensor) -> Edge:
        """A unit applied twice: in a row as in an unrolled loop, or side by side as in a detector.

        Each of its parameters may be the second one's own.
        """
        growing, before = self._growing, len(self._growing.graph.nodes)
        y = self._unit(x, self._width(x), keeps_size=True)
        unit, is_in_a_row = growing.graph.nodes[before:], self._chance(0.4)
        z = y if is_in_a_row else self._layer("_mul_scalar", data=x, scalar=-4.0)
        for node in unit:
            declared = node.bind(lambda source: growing.graph.tensors.get(str(source)))
            own = {name: t for name, t in declared.items() if t and self._chance(0.25)}
            args = {**node.attrs, **node.bind(growing.edge), **own, "data": z}
            z = self._layer(growing.entries[node.name], **args)
        return z if is_in_a_row else self._binary("_npi_add", "elemwise_add", y, z)

    def _sliced(self, x: Tensor) -> Edge:
        axis = self._rng.choice([self._channels(x), self._rng.randrange(len(_shape(x)))])
        size = _shape(x)[axis]
        begin, end = self._rng.choice([(0, size // 2), (size // 2, size), (1, size), (0, size)])
        if self._chance(0.5):
            return self._layer("slice_axis", data=x, axis=axis, begin=begin, end=end)
        return self._layer(
            "slice", data=x, begin=(*[None] * axis, begin), end=(*[None] * axis, end)
        )

    def _split(self, x: Tensor) -> Edge:
        """A gated linear unit, or one half alone."""
        first = self._layer("SliceChannel", data=x, axis=self._channels(x), num_outputs=2)
        second = self._growing.edges[-1]
        if self._chance(0.3):
            return self._rng.choice([first, second])
        return self._binary("_npi_multiply", "elemwise_mul", first, self._activation(second))

    def _pooled(self, x: Tensor) -> Edge:
        entry, kind = self._rng.choice([("Pooling", "max"), ("Pooling.avg", "avg")])
        size, stride = self._rng.choice([(2, 2), (3, 2), (3, 1)])
        window = {"kernel": size, "stride": stride, "pad": size - 2}
        return self._layer(
            entry, data=x, pool_type=kind, **{k: self._each(n) for k, n in window.items()}
        )

    def _global_pool(self, x: Tensor) -> Edge:
        if self._axes == 2 and self._chance(0.2):
            return self._layer("_contrib_AdaptiveAvgPooling2D", data=x, output_size=(1, 1))
        if self._chance(0.2):
            return self._layer("mean", data=x, axis=(2, 3, 4)[: self._axes], keepdims=True)
        return self._layer(
            "Pooling.avg", data=x, pool_type="avg", kernel=self._each(1), global_pool=True
        )

    def _upsampled(self, x: Tensor) -> Edge:
        if self._axes == 2 and self._chance(0.4):
            return self._layer("UpSampling", data=(x,), scale=2, sample_type="nearest")
        width = self._rng.choice(_WIDTHS)
        weight = normal(self._width(x), width, *self._each(2), scale=self._width(x) ** -0.5)
        window = {"kernel": self._each(2), "stride": self._each(2), "no_bias": True}
        return self._layer("Deconvolution", data=x, weight=weight, num_filter=width, **window)

    def _reshape(self, x: Tensor, shape: Shape) -> Edge:
        if self._chance(0.2):
            return self._layer("reshape_like", lhs=x, rhs=normal(shape))
        if self._is_numpy:
            return self._layer("_npx_reshape", a=x, newshape=shape)
        return self._layer("Reshape", data=x, shape=shape)

    def _transpose(self, x: Tensor, axes: Shape) -> Edge:
        if self._is_numpy:
            return self._layer("_npi_transpose", a=x, axes=axes)
        return self._layer("transpose", data=x, axes=axes)

    def _reshaped(self, x: Tensor) -> Edge:
        """Once or twice, to the same elements as a matrix, a sequence or an image."""
        batch, *others = _shape(x)
        width, size = (others or [1])[0], math.prod(others)
        shapes = [
            (batch, size),
            (batch, width, size // width),
            (batch, size, *self._each(1)),
            _shape(x),
        ]
        y = self._reshape(x, self._rng.choice([*shapes, (1, *_shape(x))]))
        return (
            self._reshape(y, self._rng.choice(shapes))
            if len(_shape(y)) > 2 + self._axes or self._chance(0.3)
            else y
        )

    def _shuffled(self, x: Tensor) -> Edge:
        batch, width, *area = _shape(x)
        rank = len(_shape(x))
        if self._chance(0.5):
            return self._transpose(x, (0, *range(2, rank), 1))
        y = self._reshape(x, (batch, 2, width // 2, *area))
        y = self._transpose(y, (0, 2, 1, *range(3, rank + 1)))
        return self._reshape(y, _shape(x))

    def _flattened(self, x: Tensor) -> Edge:
        y = self._global_pool(x) if self._chance(0.5) else x
        if self._chance(0.5):
            return self._layer("Flatten", data=y)
        width, size = self._rng.choice(_WIDTHS), math.prod(_shape(y)[1:])
        weight = normal(width, size, scale=size**-0.5)
        return self._layer("FullyConnected", data=y, weight=weight, bias=normal(), num_hidden=width)

    def _softmax(self, x: Tensor) -> Edge:
        entry = self._rng.choice(["softmax", "softmax", "log_softmax"])
        return self._layer(entry, data=x, axis=self._rng.choice([1, -1]))

    def _passed_on(self, x: Tensor) -> Edge:
        entry, attrs = self._rng.choice(
            [
                ("Dropout", {"p": 0.5}),
                ("_copy", {}),
                ("BlockGrad", {}),
                ("_mul_scalar", {"scalar": 0.5}),
            ]
        )
        return self._layer(entry, data=x, **attrs)

    def _recurrent(self, x: Tensor) -> Edge:
        """Over the steps of a 1-D convolution's result, and back to its order of axes."""
        mode, size = self._rng.choice(["lstm", "gru", "rnn_tanh"]), self._rng.choice([4, 8, 16])
        states = {name: normal() for name in ("state", "state_cell")[: 1 + (mode == "lstm")]}
        y = self._layer(
            "RNN",
            data=self._transpose(x, (2, 0, 1)),
            parameters=normal(scale=0.2, role="fixed"),
            mode=mode,
            state_size=size,
            num_layers=1,
            bidirectional=self._chance(0.3),
            **states,
        )
        return self._transpose(y, (1, 2, 0))

    def _attention(self, x: Tensor) -> Edge:
        keys = self._linear(x, self._width(x), keeps_size=True)
        scores = self._layer("batch_dot", lhs=x, rhs=keys, transpose_b=True)
        scores = self._layer("_mul_scalar", data=scores, scalar=0.125)
        return self._layer("batch_dot", lhs=self._layer("softmax", data=scores, axis=-1), rhs=x)
