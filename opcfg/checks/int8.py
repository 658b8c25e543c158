"""`int8`: MXNet's quantized graph errs by rounding and clipping, and by nothing else."""

from collections.abc import Iterator

import numpy as np

from opcfg.checks.subject import Subject
from opcfg.graph.program import Call, Data, Hybridize, Program, Quantize, TapConversions
from opcfg.numerics import fills
from opcfg.trial.quantized import batch_names

_CALIBRATION_BATCHES = 4


def programs(subject: Subject) -> Iterator[Program]:
    setting = subject.case.int8
    assert setting
    calibration = tuple(_batch(subject, number) for number in range(_CALIBRATION_BATCHES))
    batch = _batch(subject, "evaluation")
    later = _batch(subject, "later", 0.5 if setting.is_calibrated else 6)
    yield subject.program(
        Quantize(setting, calibration),
        TapConversions(batch, label="conversions"),
        Call(batch),
        Hybridize(static_alloc=True, static_shape=True),
        Call(batch, label="static_shape"),
        Call(later, label="static_shape, a batch of another scale"),
    )


def _batch(subject: Subject, name_of_batch: object, scale: float = 1.0) -> Data:
    batch = {}
    for name in batch_names(subject.graph):
        tensor, like = subject.graph.tensors[name], subject.graph.data[name]
        rng = fills.generator(subject.seed, subject.case.id, name, name_of_batch)
        values = fills.draw(tensor, like.shape, like.dtype.name, rng)
        batch[name] = values * np.float32(scale) if tensor.role == "data" else values
    return batch
