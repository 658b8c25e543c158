"""Defects of the layers that resize, warp or compare images."""

from collections.abc import Callable

import numpy as np

from opcfg.catalog.shared.sampling import resized
from opcfg.catalog.shared.templates import finite_only
from opcfg.defects.conditions import is_adding
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    BACKWARD,
    INFERENCE,
    Buffer,
    Computes,
    Corrupts,
    Garbage,
    GradientWithin,
    Raises,
    Within,
)
from opcfg.defects.record import EDGE, PRECISION, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import adds, gives
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import WriteInto
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array, epsilon
from opcfg.spec import DROP

RESIZE = "_contrib_BilinearResize2D"


def _from_first_pixel(right: Callable[..., Array], data: Array) -> Array:
    size = right().shape[2:]
    rows, columns = (slice(1 if side == 1 else None) for side in size)
    return finite_only(resized(data[:, :, rows, columns], size))


def _with_sizes(right: Callable[..., Array], node: Node, data: Source | Term) -> Term:
    height, width = right().shape[2:]
    others = dict.fromkeys(("mode", "like", "scale_height", "scale_width"), DROP)
    return same(node, data=data, height=height, width=width, **others)


def _from_middle(scene: Scene, right: Callable[..., Array], node: Node, data: Source) -> Term:
    old, new = scene.values(data).shape, right().shape
    image: Source | Term = data
    for axis in (2, 3):
        if new[axis] == 1:
            begin, end = (old[axis] - 1) // 2, old[axis] // 2 + 1
            middle = op("slice_axis", image, axis=axis, begin=begin, end=end)
            image = op("mean", middle, axis=axis, keepdims=True)
    return _with_sizes(right, node, image)


def _weight_error(data: Array) -> float:
    """A coordinate is at most its side, and is rounded to float32 twice: eps * side per axis."""
    return epsilon("float32") * sum(data.shape[2:])


def _resize_error(data: Array) -> Array:
    """A weight's error times the step between two pixels, which is at most twice the largest."""
    finite = np.where(np.isfinite(data), np.abs(data), 0)
    return 2 * _weight_error(data) * finite.max((2, 3), keepdims=True)


def _resize_gradient_error(data: Array, head: Array) -> Array:
    """A pixel's gradient is a weighted sum over its plane of the head gradient."""
    return np.full(data.shape, _weight_error(data)) * np.abs(head).sum((2, 3), keepdims=True)


DEFECTS = [
    Defect(
        "resize-to-one-pixel",
        "Without `align_corners`, a side of 1 takes the first pixel and not the middle.",
        severity=EDGE,
        operators=RESIZE,
        source="src/operator/contrib/bilinear_resize-inl.h: area_pixel_compute_scale",
        when=lambda right, align_corners: not align_corners and 1 in right().shape[2:],
        effect=Computes(_from_first_pixel),
        cure=Rewrite(_from_middle),
        workaround="Along that side, take the mean of the middle one or two pixels first.",
        debatable="PyTorch once did the same.",
        script=gives(RESIZE, "[[[[1, 3]]]], align_corners=False", "[[[[2]]]]"),
    ),
    Defect(
        "resize-scale-width",
        "`scale_width` alone is ignored, and `scale_height` alone raises.",
        severity=EDGE,
        operators=RESIZE,
        source="src/operator/contrib/bilinear_resize-inl.h: BilinearSampleOpInferShape",
        when=lambda mode="size", scale_height=None, scale_width=None: (
            mode == "size" and (scale_height is None) != (scale_width is None)
        ),
        effect=(
            Computes(given={"scale_width": None}, when=lambda scale_width: scale_width),
            Raises("bad optional access", at=INFERENCE, when=lambda scale_height: scale_height),
            Raises(
                "output has invalid shape", at=(WriteInto,), when=lambda scale_width: scale_width
            ),
        ),
        cure=Rewrite(_with_sizes),
        workaround="Give `height` and `width`, or both scales.",
        script=gives(RESIZE, "[[[[1]]]], scale_width=2", "[[[[1, 1]]]]"),
    ),
    Defect(
        "resize-in-float32",
        "In float64, the weights have only float32's precision.",
        severity=PRECISION,
        operators=RESIZE,
        source="src/operator/contrib/bilinear_resize.cc: SpatialUpSamplingBilinearUpdateOutput",
        dtypes="float64",
        effect=(
            Within(_resize_error),
            GradientWithin(_resize_gradient_error, of="data"),
        ),
        script=gives(
            RESIZE, "np.array([[[[0.0, 1]]]]), width=4", "[[[np.arange(4) / 3]]], rtol=1e-12"
        ),
    ),
    Defect(
        "spatialtransformer-ignores-add",
        "Under `grad_req='add'`, both gradients overwrite their buffers.",
        severity=EDGE,
        operators="SpatialTransformer",
        source="src/operator/spatial_transformer-inl.h: SpatialTransformerOp::Backward",
        when=is_adding,
        effect=Buffer(held=0),
        cure=Rewrite(
            lambda node, data, loc: same(node, data=op("identity", data), loc=op("identity", loc))
        ),
        workaround="Pass both inputs through `identity`, whose gradient does add.",
        script=adds(
            "SpatialTransformer",
            "ramp(1, 1, 2, 2), ramp(1, 6), target_shape=(2, 2), "
            'transform_type="affine", sampler_type="bilinear"',
        ),
    ),
    Defect(
        "deformable-convolution-ignores-add",
        "Under `grad_req='add'`, the gradients of `data` and `offset` overwrite their buffers.",
        severity=EDGE,
        operators="_npx_deformable_convolution _contrib_DeformableConvolution",
        source="src/operator/deformable_convolution-inl.h: DeformableConvolutionOp::Backward",
        when=is_adding,
        effect=Buffer(of="data offset", held=0),
        cure=Rewrite(
            lambda node, data, offset: same(
                node, data=op("identity", data), offset=op("identity", offset)
            )
        ),
        workaround="Pass both through `identity`, whose gradient does add.",
        aliases=("deformableconvolution-ignores-add",),
        script="""
            is_1x = mx.__version__ < "2"
            name = "_contrib_DeformableConvolution" if is_1x else "_npx_deformable_convolution"
            x = ramp(1, 1, 2, 2), ramp(1, 2, 2, 2) - 1, ramp(1, 1, 1, 1), [0]
            adds_gradients(name, *x, kernel=(1, 1), num_filter=1)
        """,
    ),
    Defect(
        "resize-like-overruns",
        "With `mode='like'`, backward clears a gradient of `like` for each sample of the data. If "
        "`like` has fewer samples, that writes past the end of the array.",
        severity=EDGE,
        source="src/operator/contrib/bilinear_resize.cc: SpatialUpSamplingBilinearUpdateGradInput",
        operators=RESIZE,
        when=lambda data, like: len(like) < len(data),
        effect=Corrupts(at=BACKWARD),
        cure=Rewrite(_with_sizes),
        workaround="Give `height` and `width`.",
        script=f"""
            x, like = array(np.ones((4, 1, 2, 2), "f")), array(np.ones((1, 1, 3, 3), "f"))
            memory = array(np.ones((4, 1, 3, 3), "f"))
            mx.autograd.mark_variables([x, like], [x.copy(), memory[:1]])
            with mx.autograd.record():
                y = call("{RESIZE}", x, like, mode="like")
            y.backward()
            close(memory[1:], np.ones((3, 1, 3, 3)))
        """,
    ),
    Defect(
        "spatial-transformer-spoils-grid",
        "Backward writes the grid's gradient over the saved grid, so a second pass through a "
        "retained graph gives wrong gradients.",
        severity=EDGE,
        operators="SpatialTransformer",
        source="src/operator/spatial_transformer-inl.h: SpatialTransformerOp::Backward",
        when=lambda moment: moment.repeats_backward,
        effect=Garbage(at=BACKWARD),
        cure=Rewrite(
            lambda data, loc, target_shape: op(
                "BilinearSampler",
                data,
                op("GridGenerator", loc, transform_type="affine", target_shape=target_shape),
            )
        ),
        workaround="Use `GridGenerator` and `BilinearSampler`.",
        script="""
            x = array(ramp(1, 1, 3, 3))
            kinds = dict(transform_type="affine", sampler_type="bilinear")
            x.attach_grad()
            with mx.autograd.record():
                y = call("SpatialTransformer", x, np.eye(2, 3, dtype="f").reshape(1, 6) / 2,
                         target_shape=(2, 2), **kinds)
            y.backward(retain_graph=True)
            first = x.grad.asnumpy()
            y.backward()
            close(x.grad, first)
        """,
    ),
    Defect(
        "resize-like-clears-gradient",
        "Under `grad_req='add'`, the gradient buffer of the array that gives the size is set to 0.",
        severity=EDGE,
        operators="_contrib_BilinearResize2D",
        effect=Buffer(of="like", held=0),
        source="src/operator/contrib/bilinear_resize.cc: SpatialUpSamplingBilinearUpdateGradInput",
        workaround="Pass that array through `stop_gradient`.",
        script="""
            x, like = mx.nd.ones((1, 1, 1, 1)), mx.nd.ones((1, 1, 1, 2))
            like.attach_grad("add")
            like.grad[:] = 5
            with mx.autograd.record():
                y = mx.nd.contrib.BilinearResize2D(x, like, mode="like")
            y.backward()
            close(like.grad, [[[[5, 5]]]])
        """,
    ),
]
