"""`int8`: MXNet's quantized graph errs by rounding and clipping, and by nothing else."""

from collections.abc import Iterator

import numpy as np

from opcfg.checks.subject import Subject
from opcfg.graph.graph import Graph
from opcfg.graph.program import Action, Call, Data, Hybridize, Program, Quantize, TapConversions
from opcfg.numerics import fills
from opcfg.spec.int8 import Int8
from opcfg.trial.quantized import batch_names

_CALIBRATION_BATCHES = 4


def programs(subject: Subject) -> Iterator[Program]:
    assert subject.case.int8
    identity = subject.seed, subject.case.id
    yield subject.program(*actions(subject.graph, subject.case.int8, identity))


def actions(graph: Graph, setting: Int8, identity: tuple[object, ...]) -> list[Action]:
    """`identity` seeds the batches."""

    def drawn(name_of_batch: object, scale: float = 1.0) -> Data:
        batch = {}
        for name in batch_names(graph):
            tensor, like = graph.tensors[name], graph.data[name]
            rng = fills.generator(*identity, name, name_of_batch)
            values = fills.draw(tensor, like.shape, like.dtype.name, rng)
            batch[name] = values * np.float32(scale) if tensor.role == "data" else values
        return batch

    batch, later = drawn("evaluation"), drawn("later", 0.5 if setting.is_calibrated else 6)
    return [
        Quantize(setting, tuple(map(drawn, range(_CALIBRATION_BATCHES)))),
        TapConversions(batch, label="conversions"),
        Call(batch),
        Hybridize(static_alloc=True, static_shape=True),
        Call(batch, label="static_shape"),
        Call(later, label="static_shape, a batch of another scale"),
    ]
