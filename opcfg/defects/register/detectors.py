"""Defects of the anchors, targets and proposals of SSD and Faster R-CNN."""

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Buffer, Computes, Raises
from opcfg.defects.record import EDGE, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, runs, writes
from opcfg.defects.templates import insists_on_writing, silent_zero
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op, same


def _background_first(scene: Scene, node: Node, cls_prob: Source, background_id: int) -> Term:
    after, classes = background_id + 1, scene.values(cls_prob).shape[1]
    spans = (background_id, after), (0, background_id), (after, classes)
    parts = [op("slice_axis", cls_prob, axis=1, begin=a, end=b) for a, b in spans if a < b]
    return same(node, cls_prob=op("Concat", *parts, dim=1, num_args=len(parts)), background_id=0)


DEFECTS = [
    Defect(
        "detection-ignores-background-id",
        "Class 0 is the background, whatever `background_id` says.",
        severity=EDGE,
        operators="_contrib_MultiBoxDetection",
        source="src/operator/contrib/multibox_detection.cc: MultiBoxDetectionForward",
        when=lambda background_id: background_id != 0,
        effect=Computes(given={"background_id": 0}),
        cure=Rewrite(_background_first),
        workaround="Move the background to the front of `cls_prob`.",
        script=gives(
            "_contrib_MultiBoxDetection",
            "[[[0.75], [0.25]]], [[0, 0, 0, 0]], [[[0, 0, 1, 1]]], background_id=1",
            "[[[0, 0.75, 0, 0, 1, 1]]]",
        ),
    ),
    Defect(
        "targets-ignore-minimum-negatives",
        "`minimum_negative_samples` is ignored.",
        severity=EDGE,
        operators="_contrib_MultiBoxTarget",
        source="src/operator/contrib/multibox_target.cc: MultiBoxTargetForward",
        when=lambda minimum_negative_samples: minimum_negative_samples > 0,
        effect=Computes(given={"minimum_negative_samples": 0}),
        script="""
            anchors = [[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]]
            y = call("_contrib_MultiBoxTarget", anchors, [[[0, 0, 0, 1, 1]]], ramp(1, 2, 3),
                     negative_mining_ratio=1, minimum_negative_samples=2)
            close(y[2], [[1, 0, 0]])
        """,
    ),
    Defect(
        "mining-without-enough-negatives",
        "Negative mining raises if fewer anchors lie under `negative_mining_thresh` than it wants.",
        severity=EDGE,
        operators="_contrib_MultiBoxTarget",
        source="src/operator/contrib/multibox_target.cc: MultiBoxTargetForward",
        when=lambda negative_mining_ratio: negative_mining_ratio > 0,
        effect=Raises(r"temp\.size\(\) >= num_negative"),
        workaround="Raise the threshold, or lower the ratio.",
        script=runs(
            "_contrib_MultiBoxTarget",
            "[[[0, 0, 1, 1], [0, 0, 1, 0.4]]], [[[0, 0, 0, 1, 1]]], ramp(1, 2, 2), "
            "negative_mining_ratio=1, negative_mining_thresh=0.25",
        ),
    ),
    insists_on_writing(
        "proposal-scores-alone",
        'mx.sym.contrib.Proposal(*map(mx.sym.var, "sbi"), output_score=True)',
        "s=(1, 24, 2, 2)",
        operators="_contrib_Proposal _contrib_MultiProposal",
        source="src/operator/contrib/proposal.cc: ProposalOp::Forward",
    ),
    silent_zero(
        "detections-zero-gradient",
        "a detector's scores and boxes",
        "[[[0.1], [0.9]]], np.zeros((1, 4), 'f'), [[[0.1, 0.1, 0.5, 0.5]]]",
        operators="_contrib_MultiBoxDetection _contrib_Proposal _contrib_MultiProposal",
        source="src/operator/contrib/multibox_detection-inl.h, proposal.cc: Backward",
        severity=EDGE,
        debatable="Detectors are usually trained with these held constant.",
    ),
    Defect(
        "multibox-target-keeps-gradient",
        "The anchors and labels get no gradient. Their buffers keep the previous step's values.",
        severity=EDGE,
        operators="_contrib_MultiBoxTarget",
        source="src/operator/contrib/multibox_target-inl.h: MultiBoxTargetOp::Backward",
        effect=Buffer(held=1, new=0, of="anchor label"),
        workaround="Pass both through `BlockGrad`.",
        script=writes(
            "_contrib_MultiBoxTarget", "[[[0, 0, 1, 1]]], [[[0, 0, 0, 1, 1]]], [[[0], [1]]]"
        ),
    ),
]
