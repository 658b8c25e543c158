"""One check on one case: what it has to work with, and what it has found so far."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from opcfg.backend import limits, subgraphs, symbols
from opcfg.backend.arrays import to_numpy
from opcfg.backend.instantiate import instantiate
from opcfg.backend.kernels import Trace
from opcfg.backend.loader import seed_mxnet
from opcfg.backend.model import Model
from opcfg.backend.signatures import Unsupported
from opcfg.checks.result import Finding
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array
from opcfg.numerics.compare import Comparison, compare_all
from opcfg.numerics.derivatives import Derivative
from opcfg.numerics.graph import Graph, Source
from opcfg.numerics.reference import Expected, expect_everywhere, graph_outputs, in_canonical_form
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError

Tamper = Callable[[str, Any], Any]
"""The audit's way in. It gets a kind, such as "output" or "graph", and what MXNet made of it."""


class Subject:
    """A case with its data and its right answers, which all of its checks share."""

    def __init__(self, case: Case, seed: object) -> None:
        self.case, self.seed = case, seed
        self._known: dict[bool, dict[Source, Expected]] = {}
        self.derivatives: dict[bool, dict[str, Derivative]] = {}

    @cached_property
    def graph(self) -> Graph:
        return instantiate(self.case, self.seed)

    def expected(self, training: bool = False) -> list[Expected]:
        return graph_outputs(self.graph, self.known(training))

    def known(self, training: bool) -> dict[Source, Expected]:
        """What every input and every node's output must be."""
        training = training and self.graph.has_training_mode
        if training not in self._known:
            self._known[training] = expect_everywhere(self.graph, training)
        return self._known[training]


class Trial:
    def __init__(self, subject: Subject, trace: Trace, tamper: Tamper | None = None) -> None:
        self.subject, self.case, self.trace = subject, subject.case, trace
        self.tamper: Tamper = tamper or (lambda kind, value: value)
        self.findings: list[Finding] = []
        self.ratios: list[float] = []
        self.comparisons = 0
        self.observed: dict[str, Any] = {}
        self._stage = ""

    @property
    def graph(self) -> Graph:
        return self.subject.graph

    @cached_property
    def unfused(self) -> Any:
        return symbols.build_symbol(self.graph)

    @cached_property
    def symbol(self) -> Any:
        """The symbol under test: fused, if the case names a subgraph backend."""
        if self.case.subgraph is None:
            return self.unfused
        return self.tamper(
            "graph", subgraphs.fuse(self.unfused, self.case.subgraph, self.graph.data)
        )

    def model(self, **hybridize: bool) -> Model:
        return Model.of(self.graph, self.symbol, **hybridize)

    def reseed(self) -> None:
        """Makes a random operator draw the same, whatever ran before it."""
        if self.case.is_random:
            seed_mxnet(int(fills.generator(self.subject.seed, self.case.id).integers(2**31)))

    def read(self, array: Any, kind: str = "output") -> Array:
        values: Array = self.tamper(kind, to_numpy(array))
        return values

    def read_outputs(self, outputs: Sequence[Any], expected: list[Expected]) -> list[Array]:
        return in_canonical_form(self.graph, [self.read(output) for output in outputs], expected)

    @contextmanager
    def stage(self, name: str = "") -> Iterator[None]:
        """Labels the findings made inside. An error from MXNet is one, and ends only the stage."""
        outer, self._stage = self._stage, name or self._stage
        try:
            yield
        except (Unsupported, OpcfgError):
            raise
        except Exception as error:
            message = limits.error_text(error)
            reason = limits.why_unsupported(self.case, message)
            if reason:
                raise Unsupported(reason) from error
            self.note(Comparison("exception", message))
        finally:
            self._stage = outer

    def note(self, comparison: Comparison) -> bool:
        """Records a comparison, and says whether it held."""
        self.comparisons += 1
        if comparison.ratio is not None:
            self.ratios.append(comparison.ratio)
        if comparison.symptom:
            self.findings.append(
                Finding(
                    comparison.symptom,
                    comparison.message,
                    self._stage,
                    comparison.error,
                    comparison.evidence,
                )
            )
        return not comparison.symptom

    def require(self, condition: object, symptom: str, message: str) -> bool:
        return self.note(Comparison() if condition else Comparison(symptom, message))

    def judge(self, outputs: Sequence[Any], expected: list[Expected]) -> bool:
        """Compares MXNet's outputs with the right ones, and says whether all held."""
        held = [self.note(c) for c in compare_all(self.read_outputs(outputs, expected), expected)]
        return all(held)
