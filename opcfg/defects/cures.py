"""Changes to a program that avoid a defect, and leave its results as they should be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph
from opcfg.graph.program import (
    Action,
    Backward,
    Environment,
    Hybridize,
    Program,
    Quantize,
    WriteInto,
)
from opcfg.graph.terms import Term, replaced
from opcfg.graph.threads import Threading


@dataclass(frozen=True)
class Cure:
    """On its own, this only repeats the program in a fresh process."""

    def applied(self, program: Program, scene: Scene) -> Program:
        """`scene` holds the node that the defect's pattern names."""
        return program


FRESH_PROCESS = Cure()


@dataclass(frozen=True)
class Rewrite(Cure):
    """`formula` gives a term to put in the node's place, or a whole new graph.

    It takes names as `Scene` describes, but gets the node's inputs as values of the graph.
    """

    formula: Callable[..., Term | Graph]

    def applied(self, program: Program, scene: Scene) -> Program:
        graph = program.graph
        node = graph.by_name[scene.node.name]
        made = scene.ask(self.formula, **{**node.inputs, "graph": graph, "node": node})
        return replace(
            program, graph=replaced(graph, node, made) if isinstance(made, Term) else made
        )


@dataclass(frozen=True)
class Setting(Cure):
    """Switches oneDNN or threads on or off, or sets variables that MXNet reads after its import."""

    native: bool | None = None
    variables: Mapping[str, str] | None = None
    threading: Threading | None = None

    def applied(self, program: Program, scene: Scene) -> Program:
        old = program.environment
        native = old.native if self.native is None else self.native
        variables = tuple({**dict(old.variables), **(self.variables or {})}.items())
        new = Environment(native, variables, self.threading or old.threading)
        return replace(program, environment=new)


@dataclass(frozen=True)
class Otherwise(Cure):
    """Does each action of this `kind` another way. `changes` gives its new fields.

    It takes `action`, and names as `Scene` describes.
    """

    kind: type[Action]
    changes: Callable[..., Mapping[str, Any]]

    def applied(self, program: Program, scene: Scene) -> Program:
        actions = (
            replace(a, **scene.ask(self.changes, action=a)) if isinstance(a, self.kind) else a
            for a in program.actions
        )
        return replace(program, actions=tuple(actions))


@dataclass(frozen=True)
class CallAgain(Cure):
    """Each backward pass gets a call of its own, so one that another follows becomes a call."""

    def applied(self, program: Program, scene: Scene) -> Program:
        actions = (
            moment.call if isinstance(a, Backward) and a.keeps_graph else a
            for a, moment in zip(program.actions, program.moments, strict=True)
        )
        return replace(program, actions=tuple(actions))


WITHOUT_STATIC_SHAPE = Otherwise(Hybridize, lambda: {"static_shape": False})
OUT_OF_PLACE = Otherwise(WriteInto, lambda: {"onto": ""})
WITH_POOL = Setting(variables={"MXNET_CPU_MEM_POOL_TYPE": "Naive"})
"""MXNet 2's default, which hands out whole pages and leaves a freed buffer as it is."""
LEAVE_IN_FLOAT = Otherwise(
    Quantize, lambda action, node: {"in_float": (*action.in_float, node.name)}
)
EXCLUDE = "Exclude the layer."
"""In words, what `LEAVE_IN_FLOAT` does."""
