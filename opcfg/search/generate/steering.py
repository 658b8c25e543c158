"""Keeps registered defects out of larger graphs, where one would hide whatever else goes wrong."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from opcfg.backend.build import installed
from opcfg.defects.effects import Computes, Raises
from opcfg.defects.record import V1, V2, Defect
from opcfg.defects.register import REGISTER
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import Call, Environment, Moment, Program
from opcfg.numerics.answers import Answers
from opcfg.numerics.expected import Expected
from opcfg.numerics.reference import ReferenceFailed


@cache
def of_this_build() -> list[Defect]:
    builds = {installed().version, V1 if installed().release == 1 else V2}
    return [defect for defect in REGISTER if builds.intersection(defect.builds)]


@cache
def _acting_on(operator: str) -> list[Defect]:
    """A record for any operator that merely raises has a wide pattern, and hides no wrong value."""
    return [
        defect
        for defect in of_this_build()
        if defect.may_name(operator)
        and not (defect.may_name() and all(isinstance(e, Raises) for e in defect.effects))
    ]


class _Predicted(Answers):
    """Gives the values of predict mode for either mode, which saves a second reference run."""

    def __init__(self, answers: Answers) -> None:
        super().__init__(answers.graph)
        self._answers = answers

    def value(self, source: Source, training: bool = False) -> Expected:
        return self._answers.value(source)


class Steering:
    """With the register off, nothing is avoided."""

    def __init__(self, is_on: bool, environment: Environment) -> None:
        self._environment = environment
        self._is_on = is_on

    def avoids(self, answers: Answers, nodes: Sequence[Node]) -> bool:
        """Whether a defect acts on one of the nodes even in a plain call."""
        (moment,) = Program(answers.graph, (Call(),), self._environment).moments
        return any(self._met(moment, answers, nodes))

    def met(self, program: Program, answers: Answers) -> set[str]:
        """The defects that act on the program, going by the values of one plain call."""
        alike, nodes = _Predicted(answers), answers.graph.nodes
        return {name for moment in program.moments for name in self._met(moment, alike, nodes)}

    def _met(self, moment: Moment, answers: Answers, nodes: Sequence[Node]) -> Iterator[str]:
        kernels = ("native",) if self._environment.native else ("onednn", "native")
        for node in nodes:
            scene = Scene(moment, node, answers, kernels)
            for defect in _acting_on(node.operator) if self._is_on else ():
                with suppress(ReferenceFailed):
                    # Under a wrong formula all else is still judged, so it hides nothing.
                    if not all(isinstance(e, Computes) for e in defect.effects_in(scene)):
                        yield defect.name
