"""Defects of the operators on bounding boxes."""

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes
from opcfg.defects.record import EDGE, Defect
from opcfg.defects.scripts import gives
from opcfg.defects.templates import silent_zero
from opcfg.graph.terms import same

DEFECTS = [
    Defect(
        "matching-one-too-many",
        "`topk` allows one match more than it says.",
        severity=EDGE,
        operators="_contrib_bipartite_matching",
        source="src/operator/contrib/bounding_box-inl.h: bipartite_matching",
        when=lambda topk: topk > 0,
        effect=Computes(given=lambda topk: {"topk": topk + 1}),
        cure=Rewrite(lambda node, topk: same(node, topk=max(topk - 1, 1))),
        workaround="Ask for one fewer. A single match cannot be had, as 0 means no limit.",
        script=gives(
            "_contrib_bipartite_matching", "[[4, 1], [1, 3]], threshold=0, topk=1", "[0, -1]"
        ),
    ),
    Defect(
        "matching-ignores-threshold-itself",
        "A score equal to `threshold` is ignored. The documentation ignores only worse ones.",
        severity=EDGE,
        source="src/operator/contrib/bounding_box-inl.h: bipartite_matching::Map",
        operators="_contrib_bipartite_matching",
        when=lambda data, threshold: (data == threshold).any(),
        effect=Computes(
            given=lambda threshold, is_ascend=False: {
                "threshold": np.nextafter(threshold, -np.inf if is_ascend else np.inf)
            }
        ),
        script=gives("_contrib_bipartite_matching", "[[0.5]], threshold=0.5", "[0]"),
    ),
    silent_zero(
        "boxes-zero-gradient",
        "`box_iou`, `box_encode` and `box_decode`",
        "[[0, 0, 2, 2]], [[1, 1, 3, 3]]",
        operators="_contrib_box_iou _contrib_box_encode _contrib_box_decode",
        source="src/operator/contrib/bounding_box.cc: FGradient",
        workaround="For a loss on boxes, write the formula with elementwise operators.",
    ),
]
