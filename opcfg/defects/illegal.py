"""Illegal input that gives a result, or kills the process, where it should raise."""

from typing import Any

from opcfg.defects.defect import V2, Defect
from opcfg.defects.selectors import has_label

_ONES = 'np.ones((2, 4, 3, 3), "f")'


def _accepted(
    name: str, summary: str, operators: str, label: str, call: str, **more: Any
) -> Defect:
    """`label` is the illegal variation that shows it."""
    more = {"symptoms": "accepted", **more}
    script = f"y = call({call})\nraise AssertionError(f'accepted: {{y}}')"
    return Defect(
        name,
        summary,
        operators=operators,
        when=has_label(f"illegal={label}"),
        script=script,
        **more,
    )


def _fatal(name: str, summary: str, operators: str, label: str, call: str, **more: Any) -> Defect:
    script = f"call({call})"
    more = {"symptoms": "crash", **more}
    return Defect(
        name,
        summary,
        operators=operators,
        when=has_label(f"illegal={label}"),
        script=script,
        **more,
    )


DEFECTS = [
    _accepted(
        "reshape-drops-elements",
        "A shape with fewer elements than the input is accepted, and the rest is dropped.",
        "Reshape",
        "size",
        '"Reshape", [[1, 2, 3], [4, 5, 6]], shape=(2, 2)',
        debatable="The input is illegal, but the native kernel refuses it.",
    ),
    _accepted(
        "batchnorm-parameter-size",
        "A gamma of the wrong length is accepted.",
        "BatchNorm _contrib_BatchNormWithReLU",
        "wrong-gamma",
        f'"_contrib_BatchNormWithReLU", {_ONES}, np.ones(5, "f"), *np.ones((3, 4), "f")',
    ),
    _accepted(
        "lrn-even-window",
        "An even `nsize` is accepted, though the native kernel refuses it.",
        "LRN",
        "even",
        f'"LRN", {_ONES}, nsize=2',
        kernel="onednn",
    ),
    _accepted(
        "attention-uneven-heads",
        "A width that the heads do not divide is accepted, and part of it is ignored.",
        "_contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_selfatt_valatt",
        "heads/heads=5",
        '"_contrib_interleaved_matmul_selfatt_qk", np.ones((2, 1, 36), "f"), heads=5',
    ),
    _accepted(
        "transpose-repeated-axis",
        "An axis named twice is accepted, and memory outside the arrays is read or written.",
        "transpose",
        "axes/axes=0x0",
        '"transpose", np.ones((2, 3), "f"), axes=(0, 0)',
        symptoms="accepted crash",
    ),
    _accepted(
        "stack-unequal-shapes",
        "Inputs of different shapes are accepted.",
        "stack",
        "shapes",
        '"stack", np.ones((2, 3), "f"), np.ones((2, 4), "f"), num_args=2',
        builds=(V2,),
        kernel="onednn",
    ),
    _fatal(
        "zero-groups",
        "`num_group=0` kills the process with SIGFPE. On 2.0.0b1 only Deconvolution does.",
        "Convolution Deconvolution Convolution_v1",
        "no-groups",
        f'"Deconvolution", {_ONES}, {_ONES}, kernel=(3, 3), num_filter=4, num_group=0',
    ),
    _fatal(
        "zero-heads",
        "`heads=0` kills the process with SIGFPE.",
        "_contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_selfatt_valatt",
        "heads/heads=0",
        '"_contrib_interleaved_matmul_selfatt_qk", np.ones((2, 1, 36), "f"), heads=0',
    ),
    _fatal(
        "reshape-split-by-zero",
        "Splitting an axis into 0 and -1 kills the process with SIGFPE.",
        "Reshape _npx_reshape",
        "size",
        '"Reshape", np.ones((2, 3), "f"), shape=(-4, 0, -1, -2)',
        message="SIGFPE",
    ),
    _fatal(
        "take-from-nothing",
        "Taking from an empty axis is a segmentation fault.",
        "take",
        "nothing-to-take",
        '"take", np.ones((0, 3), "f"), [0]',
    ),
    _fatal(
        "pick-from-nothing",
        "Picking from an empty axis is a segmentation fault.",
        "pick",
        "nothing-to-take",
        '"pick", np.ones((1, 0), "f"), [0]',
    ),
    _fatal(
        "groupnorm-zero-groups",
        "`num_groups=0` kills the process with SIGFPE.",
        "GroupNorm",
        "groups/num_groups=0",
        '"GroupNorm", [[[1]]], [1], [0], num_groups=0',
    ),
    _fatal(
        "randint-empty-range",
        "`low == high` kills the process with SIGFPE.",
        "_random_randint",
        "parameters",
        '"_random_randint", low=5, high=5, shape=(1,), ctx="cpu(0)"',
    ),
    _fatal(
        "gamma-negative-shape",
        "A negative `alpha` hangs for ever.",
        "_sample_gamma",
        "parameters",
        '"_sample_gamma", [-1], [1]',
        symptoms="hang",
    ),
    _accepted(
        "laplace-negative-scale",
        "A negative scale is accepted.",
        "_npi_laplace",
        "parameters",
        '"_npi_laplace", loc=0, scale=-1, size=(1,)',
        builds=(V2,),
    ),
    _accepted(
        "index-array-axis",
        "An axis that the input lacks is taken modulo its rank.",
        "_contrib_index_array",
        "axis",
        '"_contrib_index_array", [[1, 2]], axes=(2,)',
    ),
    _accepted(
        "crop-before-image",
        "A negative `x` is accepted, and counts from the right.",
        "_image_crop",
        "outside/x=-1",
        '"_image_crop", ramp(4, 6, 3), x=-1, y=0, width=3, height=2',
    ),
]
