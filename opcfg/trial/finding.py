"""One thing that went wrong: where, in what way, and in which elements."""

import enum
import re
from dataclasses import dataclass, field

from opcfg.numerics.compare import Evidence, Extent
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.progress import PREPARING, Place

MISFITTING_HEADS = "the head gradients do not fit the outputs"


class Part(str, enum.Enum):
    OUTPUT = "output"
    INFERRED = "inferred"
    GRADIENT = "gradient"
    INPUT = "input"
    HEAD = "head"
    STORAGE = "storage"
    DRAW = "draw"
    CONVERSION = "conversion"
    GRAPH = "graph"
    ACTION = "action"


@dataclass(frozen=True)
class Value:
    """What was wrong: an output by number, or a variable or a node by name."""

    part: Part
    name: int | str = ""

    def __str__(self) -> str:
        return f"{self.part.value} {self.name}".strip()


ACTION, GRAPH = Value(Part.ACTION), Value(Part.GRAPH)


@dataclass(frozen=True)
class Finding:
    """`message` and `stage` are for people, and no code reads them.

    fingerprint: the symptom, the kind of action and the value. No seed or machine changes it.
    defects: those that explain it.
    error: MXNet's own text for an exception, or the signal of a crash.
    """

    symptom: Symptom | str
    message: str
    stage: str = ""
    fingerprint: str = ""
    defects: tuple[str, ...] = ()
    place: Place = field(default=PREPARING, compare=False)
    value: Value = field(default=ACTION, compare=False)
    evidence: Evidence | None = field(default=None, compare=False)
    error: str = field(default="", compare=False)
    extent: Extent | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.stage}: {self.message}" if self.stage else self.message


@dataclass(frozen=True)
class Failure:
    """An action that did not end with a result. `error` is as a finding has it."""

    symptom: Symptom
    message: str
    error: str = ""

    @property
    def is_fatal(self) -> bool:
        return self.symptom in (Symptom.CRASH, Symptom.HANG)

    def __str__(self) -> str:
        return self.message


def raised(message: str) -> Failure:
    return Failure(Symptom.EXCEPTION, message, message)


def wording(error: str) -> str:
    """MXNet's message without the sizes and addresses that differ between two cases of a fault."""
    return re.sub(r"0x[\da-f]+|[-\d]+", "", error)[:80]
