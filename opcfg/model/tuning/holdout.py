"""Sets part of the data aside, for a verdict that the search cannot have flattered."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.model.data import LABELS
from opcfg.model.study import Session
from opcfg.numerics.arrays import Array
from opcfg.spec.errors import OpcfgError

HELD = "holdout"


def hold_out(session: Session) -> None:
    """Every second batch, since a model may take only one batch size and data may be sorted.

    Of a lone batch it is every second sample, or nothing if the model takes no smaller batch.
    """
    study = session.study
    if study.counts["data"] == 1:
        (batch,) = study.batches("data")
        samples = np.arange(study.count(batch))
        halves = [study.some_of(batch, samples[start::2]) for start in (0, 1)]
        with suppress(OpcfgError):
            session.take(HELD, halves[1:], None, 1)
            try:
                session.take("data", halves[:1], None, 1)
            except OpcfgError:
                del study.counts[HELD]
        return
    count = study.counts["data"]
    for number in range(count):
        name = f"{HELD if number % 2 else 'data'}{number // 2}"
        (study.folder / f"data{number}").replace(study.folder / name)
    study.counts.update({"data": count - count // 2, HELD: count // 2})


def take_holdout(session: Session, data: Any, labels: Any, size: int) -> None:
    session.take(HELD, data, labels, size)
    searched, held = (LABELS in next(session.study.batches(name)) for name in ("data", HELD))
    if searched != held:
        raise OpcfgError(
            "the data and the held-out data must both have labels, or neither; "
            "see --labels and --holdout-labels"
        )


def few_samples(session: Session, count: int, name: str) -> Session:
    """A session whose data is the first samples, or the first batch if the model needs it whole."""
    study = session.study
    (study.folder / name).mkdir()
    (study.folder / name / "params").symlink_to(study.folder / "params")
    own = replace(study, folder=study.folder / name, counts={})
    small = Session(own, session.worker, session.deadline)
    batch: dict[str, Array] = next(study.batches("data"))
    first = study.some_of(batch, np.arange(min(count, study.count(batch))))
    try:
        small.take("data", [first], None, count)
    except OpcfgError:
        small.take("data", [batch], None, count)
    return small
