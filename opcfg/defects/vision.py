"""Defects of the image and detection operators."""

from opcfg.defects.defect import Defect
from opcfg.defects.selectors import has_label
from opcfg.defects.shorthand import wrong

_ANCHOR = "[[[0, 0, 1, 1]]]"

DEFECTS = [
    wrong(
        "saturation-uses-blue",
        "The gray that colours are blended with is 0.114 times the blue channel alone.",
        "_image_random_saturation",
        "[[[100, 100, 100]]], min_factor=0.5, max_factor=0.5",
        "[[[100, 100, 100]]]",
        when=has_label("colour"),
    ),
    wrong(
        "gray-image-unwritten",
        "For an image of one channel, the output is left as uninitialised memory.",
        "_image_adjust_lighting _image_random_lighting _image_random_hue",
        "[[[77]]], alpha=(0, 0, 0)",
        "[[[77]]]",
        when=has_label("gray"),
    ),
    wrong(
        "no-jitter-unwritten",
        "With every amount 0, the output is left as uninitialised memory.",
        "_image_random_color_jitter",
        "[[[77, 78, 79]]], brightness=0, contrast=0, saturation=0, hue=0",
        "[[[77, 78, 79]]]",
        when=lambda brightness: brightness == 0,
    ),
    wrong(
        "roi-pooling-float32-floor",
        "In float64 no result is below float32's lowest number.",
        "ROIPooling",
        "np.full((1, 1, 1, 1), -1e300), np.zeros((1, 5)), pooled_size=(1, 1), spatial_scale=1",
        "[[[[-1e300]]]]",
        dtypes="float64",
        values="extremes inf",
    ),
    wrong(
        "roi-align-ignored-region",
        "A region with a negative image number is left as uninitialised memory, and an element of "
        "another is zeroed.",
        "_contrib_ROIAlign",
        "np.ones((1, 2, 2, 2), 'f'), [[0, 0, 0, 1, 1], [-1, 0, 0, 1, 1]], pooled_size=(1, 1), "
        "spatial_scale=1",
        "[[[[1]], [[1]]], [[[0]], [[0]]]]",
        symptoms="value lost-nan",
        when=has_label("ignored"),
        workaround="Remove such regions.",
    ),
    wrong(
        "matching-one-too-many",
        "`topk` allows one match more than it says.",
        "_contrib_bipartite_matching",
        "[[4, 1], [1, 3]], threshold=0, topk=1",
        "[0, -1]",
        when=lambda topk: True,
    ),
    wrong(
        "detection-ignores-background-id",
        "Class 0 is the background, whatever `background_id` says.",
        "_contrib_MultiBoxDetection",
        f"[[[0.75], [0.25]]], [[0, 0, 0, 0]], {_ANCHOR}, background_id=1",
        "[[[0, 0.75, 0, 0, 1, 1]]]",
        when=lambda background_id: background_id,
    ),
    Defect(
        "targets-ignore-minimum-negatives",
        "`minimum_negative_samples` is ignored.",
        operators="_contrib_MultiBoxTarget",
        symptoms="value",
        when=lambda minimum_negative_samples: minimum_negative_samples,
        script="""
        anchors = [[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]]
        y = call("_contrib_MultiBoxTarget", anchors, [[[0, 0, 0, 1, 1]]], ramp(1, 2, 3),
                 negative_mining_ratio=1, minimum_negative_samples=2)
        close(y[2], [[1, 0, 0]])
    """,
    ),
    wrong(
        "roi-align-reads-corner",
        "A sample outside the image is the corner pixel times 0, which is NaN if that pixel is not "
        "finite.",
        "_contrib_ROIAlign",
        "[[[[np.inf, 1], [1, 1]]]], [[0, 5, 5, 7, 7]], pooled_size=(1, 1), spatial_scale=1",
        "[[[[0]]]]",
        symptoms="not-finite",
        values="nan inf",
    ),
]
