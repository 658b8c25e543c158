"""`forward` and `precision`: the block's outputs against the reference."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opcfg.backend import probes
from opcfg.backend.signatures import Unsupported, signature
from opcfg.checks.subject import Subject
from opcfg.graph.program import Call, Program


def programs(subject: Subject) -> Iterator[Program]:
    calls = [Call()]
    # Fusion is for inference only.
    if subject.graph.has_training_mode and not subject.case.subgraph:
        calls.append(Call(training=True, label="training mode"))
    yield subject.program(*subject.fusion, *calls)


def conclude(subject: Subject) -> dict[str, Any]:
    filled = [output for output in subject.expected() if output.values.size]
    if filled and all(np.isinf(output.allowed).all() for output in filled):
        raise Unsupported("no element of this result has one right answer")
    return {}


def conclude_precision(subject: Subject) -> dict[str, Any]:
    """Also says where the build's AMP lists put the operator: AMP users get these kernels."""
    lists = probes.amp_lists(subject.case.dtype)
    amp = {op: lists.get(signature(op).name) for op in subject.case.ops}
    return {**conclude(subject), "amp": amp}
