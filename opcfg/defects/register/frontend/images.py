"""Defects of Gluon's transforms and of `mx.image`."""

from opcfg.catalog.frontend.augmenters import flipped
from opcfg.defects.effects import Computes, Raises
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_gluon_mode, under

_TRANSFORMS = "gluon.data.vision.transforms"
_WITH_BOXES = "gluon.contrib.data.vision.transforms.bbox"
_BOXES = "python/mxnet/gluon/contrib/data/vision/transforms/bbox/bbox.py"
_GLUON = "python/mxnet/gluon/data/vision/transforms/image.py"
_IMAGE = "python/mxnet/image/image.py"


def _with_boxes(call: str, then: str) -> str:
    return in_gluon_mode(f"""
        if is_numpy:
            image, boxes = A(np.ones((4, 4, 3))), A([[0, 0, 1, 1]])
            new_image, new_boxes = mx.{_WITH_BOXES}.{call}(image, boxes)
            {then}
    """)


DEFECTS = [
    Defect(
        "random-gray-is-not-gray",
        "`RandomGray` gives a green image: its matrix is transposed, so each channel becomes its "
        "own weight times the sum of the three.",
        severity=SERIOUS,
        source=f"{_GLUON}: RandomGray.forward",
        operators=f"{_TRANSFORMS}.RandomGray",
        builds=(V2,),
        when=lambda p: p,
        effect=Computes(lambda data: data.sum(-1, keepdims=True) * [0.2989, 0.587, 0.114]),
        script=in_gluon_mode(
            f"close(mx.{_TRANSFORMS}.RandomGray(1)(A([[[1, 1, 1]]])), [[[1, 1, 1]]], 1e-3)"
        ),
    ),
    Defect(
        "hybrid-random-apply-raises",
        "`HybridRandomApply` raises for any input: it gives `npx.cond` its arguments wrongly.",
        severity=SERIOUS,
        source="python/mxnet/gluon/data/vision/transforms/__init__.py: HybridRandomApply.forward",
        operators=f"{_TRANSFORMS}.HybridRandomApply",
        builds=(V2,),
        effect=Raises("loop_vars must be"),
        workaround="Use `RandomApply`.",
        script=in_gluon_mode(f"mx.{_TRANSFORMS}.HybridRandomApply(mx.gluon.nn.Flatten())(A([1]))"),
    ),
    Defect(
        "crop-resize-needs-interpolation",
        "`CropResize` with a `size` raises unless it is also given `interpolation`, which is "
        "documented to be bilinear by default.",
        severity=SERIOUS,
        source=f"{_GLUON}: CropResize",
        operators=f"{_TRANSFORMS}.CropResize",
        when=lambda size: size,
        effect=Raises("Invalid Parameter format for interp"),
        workaround="Give `interpolation=1`.",
        script=in_gluon_mode(f"mx.{_TRANSFORMS}.CropResize(0, 0, 1, 1, 2)(A([[[1, 2, 3]]]))"),
    ),
    Defect(
        "random-rotation-drops-label",
        "Whenever `RandomRotation` leaves an image as it is, it returns that alone, and not the "
        "label that the other transforms pass on.",
        severity=EDGE,
        source=f"{_GLUON}: RandomRotation.forward",
        operators="transforms.RandomRotation",
        builds=(V2,),
        when=lambda label: True,
        effect=Computes(lambda data: data),
        workaround="Use `transform_first`.",
        script=in_gluon_mode(f"""
            rotation = mx.{_TRANSFORMS}.RandomRotation((0, 90), rotate_with_proba=0)
            assert not is_numpy or len(rotation(A([[[1]]]), A([7]))) == 2
        """),
    ),
    Defect(
        "image-augment-normalizes-in-two-units",
        "With `mean=True`, `create_image_augment` and so `ImageDataLoader` divide the pixels by "
        "255 and then subtract a mean near 120. Every image comes out almost constant.",
        severity=SERIOUS,
        source="python/mxnet/gluon/contrib/data/vision/dataloader.py: create_image_augment",
        operators="transforms.create_image_augment",
        builds=(V2,),
        when=lambda mean: mean,
        effect=Computes(given={"unit": 1}),
        workaround="Give `mean` and `std` as lists, each divided by 255.",
        script=in_gluon_mode("""
            if is_numpy:
                create = mx.gluon.contrib.data.vision.dataloader.create_image_augment
                assert create((3, 1, 1), mean=True, std=True)(A([[[255] * 3]], "uint8")).min() > 0
        """),
    ),
    Defect(
        "augmenters-refuse-numpy-arrays",
        "The augmenters of `mx.image` that flip, gray or jitter an image raise under NumPy "
        "semantics, which are the default, although `imread` then gives such arrays.",
        severity=SERIOUS,
        source=f"{_IMAGE}: HorizontalFlipAug and others",
        operators=under(
            "image", "HorizontalFlipAug RandomGrayAug ContrastJitterAug SaturationJitterAug"
        ),
        builds=(V2,),
        effect=Raises("can only accept legacy ndarrays"),
        workaround="Use Gluon's transforms, or call `mx.npx.reset_np()`.",
        script=in_gluon_mode("mx.image.HorizontalFlipAug(1)(A([[[1, 2, 3]]]))"),
    ),
    Defect(
        "color-normalize-overwrites",
        "`color_normalize` returns its input, which it has overwritten. A dataset in memory is "
        "normalized once more in each epoch.",
        severity=SERIOUS,
        source=f"{_IMAGE}: color_normalize",
        operators="image.color_normalize",
        effect=Computes(updates={"image": lambda image, mean, std: (image - mean) / std}),
        workaround="Give it a copy.",
        debatable="Working in place saves memory, but the documentation does not mention it.",
        script=in_gluon_mode("x = A([3])\nmx.image.color_normalize(x, 1, 2)\nclose(x, [3])"),
    ),
    Defect(
        "box-crop-skipped-at-border",
        "`ImageBboxCrop` returns the whole image if the crop reaches its right or lower border.",
        severity=EDGE,
        source=f"{_BOXES}: ImageBboxCrop.forward",
        operators=f"{_WITH_BOXES}.ImageBboxCrop",
        builds=(V2,),
        when=lambda image, crop: (
            crop[0] + crop[2] == image.shape[1] or crop[1] + crop[3] == image.shape[0]
        ),
        effect=Computes(lambda image, boxes: (image, boxes)),
        workaround="Slice the image, and use `bbox_crop`.",
        script=_with_boxes("ImageBboxCrop((0, 0, 4, 2))", "assert new_image.shape == (2, 4, 3)"),
    ),
    Defect(
        "box-flip-overwrites",
        "`ImageBboxRandomFlipLeftRight` mirrors the caller's boxes in place, but not the caller's "
        "image. In a dataset in memory, the two no longer match in the next epoch.",
        severity=SERIOUS,
        source=f"{_BOXES}: ImageBboxRandomFlipLeftRight._flip_bbox",
        operators=f"{_WITH_BOXES}.ImageBboxRandomFlipLeftRight",
        builds=(V2,),
        when=lambda p: p,
        effect=Computes(updates={"boxes": lambda image, boxes, p: flipped(image, boxes, p)[1]}),
        workaround="Give it a copy of the boxes.",
        script=_with_boxes("ImageBboxRandomFlipLeftRight(1)", "close(boxes, [[0, 0, 1, 1]])"),
    ),
]
