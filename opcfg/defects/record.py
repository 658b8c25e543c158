"""The record of a known defect: one cause, where it acts, and what it does there."""

import enum
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

from opcfg.defects.cures import Cure
from opcfg.defects.effects import Effect
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Node
from opcfg.graph.program import Environment
from opcfg.graph.threads import SERIAL, Threading
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import Failure

V1, V2 = "1.9.1", "2.0.0b1"
V1_7, V1_8, V1_9_0 = "1.7.0", "1.8.0", "1.9.0"
WITHOUT_ONEDNN = "mxnet-native"
"""A record names these builds only for a defect that the two above do not have."""
ANY_OPERATOR = "*"


class Severity(str, enum.Enum):
    SERIOUS = "serious"
    """Ordinary use gives a wrong number, an error or a crash."""
    EDGE = "edge"
    """It takes unusual input."""
    PRECISION = "precision"
    """The result is right, but has fewer good digits than its dtype."""

    def __str__(self) -> str:
        return self.value


SERIOUS, EDGE, PRECISION = Severity


@dataclass(frozen=True)
class Defect:
    """A fault in MXNet.

    summary: what a user of plain MXNet sees.
    source: the place of the cause in MXNet's source, as "path: function", if it is known.
    script: plain MXNet and NumPy that fails in this way where the defect is present. It alone
        decides whether the defect applies; `builds` and `cpu` tell readers what to expect.
    effect: what it does to the node that the pattern names; one effect or several.
    cure: the workaround in a form that runs, and `workaround` the same in words.
    debatable: why someone might call this behaviour intended.
    aliases: the names of records that turned out to have this cause.
    through: the same record with the patterns, effects and cures of front-end calls that meet it.

    The pattern names each node for which all of these hold:

    operators: one of these, separated by spaces; or ANY_OPERATOR.
    when: a condition on the node and the graph around it, as `Scene` describes.
    dtypes: the dtype of its first operand is one of these.
    memory: the inputs lie in memory in one of these ways.
    kernel: "onednn" or "native", if only that kind of kernel has the fault.
    threading: the run is at least as concurrent as this.
    fused: the graph went through a subgraph backend or the quantizer.
    int8: it went through the quantizer.
    """

    name: str
    summary: str
    _: KW_ONLY
    severity: Severity
    operators: str
    effect: Effect | tuple[Effect, ...]
    script: str
    source: str = ""
    when: Callable[..., object] | None = None
    dtypes: str = ""
    memory: str = ""
    kernel: Literal["onednn", "native"] | None = None
    threading: Threading = SERIAL
    fused: bool = False
    int8: bool = False
    builds: tuple[str, ...] = (V1, V2)
    cpu: str = ""
    cure: Cure | None = None
    workaround: str = ""
    debatable: str = ""
    aliases: tuple[str, ...] = ()
    through: tuple["Defect", ...] = ()

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return (*self._own_effects, *(e for front in self.through for e in front.effects))

    @cached_property
    def _own_effects(self) -> tuple[Effect, ...]:
        return self.effect if isinstance(self.effect, tuple) else (self.effect,)

    @property
    def environment(self) -> Environment:
        """The one that its script needs."""
        return Environment(native=self.kernel == "native", threading=self.threading)

    def may_name(self, *operators: str) -> bool:
        return ANY_OPERATOR in self._operators or not self._operators.isdisjoint(operators)

    @cached_property
    def _operators(self) -> frozenset[str]:
        return frozenset(name for d in (self, *self.through) for name in d.operators.split())

    def is_shown_by(self, failure: Failure) -> bool:
        """Whether the script failed in this defect's way, and not by some accident."""
        is_assertion = failure.symptom is Symptom.VALUE
        return is_assertion or any(effect.ends_in(failure) for effect in self.effects)

    def cure_at(self, node: Node) -> Cure | None:
        return self.through[0].cure if self.through and self.is_met_through(node) else self.cure

    def is_met_through(self, node: Node) -> bool:
        """Whether the node is a front-end call for which only `through` can speak."""
        return bool(node.facts.front) and node.operator not in self.operators.split()

    def effects_in(self, scene: Scene) -> Iterator[Effect]:
        """What the defect does to this node at this moment; nothing if the pattern does not fit."""
        moment = scene.moment
        if self.is_met_through(scene.node):
            yield from (effect for front in self.through for effect in front.effects_in(scene))
            return
        due = [effect for effect in self._own_effects if isinstance(moment.action, effect.at)]
        if (
            due
            and self.may_name(scene.node.operator)
            and moment.program.environment.runs_on.includes(self.threading)
            and (moment.is_fused or not self.fused)
            and (moment.int8 or not self.int8)
            and (not self.memory or moment.program.memory in self.memory.split())
            and (not self.kernel or self.kernel in scene.kernels)
            and (not self.dtypes or scene.dtype in self.dtypes.split())
            and scene.holds(self.when)
        ):
            yield from (effect for effect in due if scene.holds(effect.when))
