"""Makes a case concrete: draws its data, with the shapes and dtypes that MXNet infers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.build import installed
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.terms import body_graph
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array
from opcfg.numerics.expected import expect_everywhere
from opcfg.spec.args import DROP, Body, Derived, Link, is_input, members, parameters
from opcfg.spec.case import SINGLE, Case, CaseNode
from opcfg.spec.errors import OpcfgError, SpecError
from opcfg.spec.tensor import MAX_ELEMENTS, Shape, Tensor


def instantiate(case: Case, seed: object) -> Graph:
    _require_room(case, None, sum(math.prod(tensor.shape or ()) for tensor in case.tensors()))
    maker = _Maker(case, seed)
    for declared in case.nodes:
        maker.add(declared)
    for name in sorted(maker.tensors.keys() - maker.data.keys()):
        raise SpecError.at(case.entry, name, "MXNet cannot infer its shape; state one")
    return maker.graph(maker.nodes, case.outputs)


def sketch(case: Case, seed: object) -> Graph:
    """The case's graph without asking MXNet: only inputs with a stated shape have values."""
    maker = _Maker(case, seed)
    for declared in case.nodes:
        maker.nodes.append(maker.drafted(declared, dict(declared.args)))
    return maker.graph(maker.nodes, case.outputs)


def _require_room(case: Case, argument: str | None, elements: int) -> None:
    if elements > MAX_ELEMENTS:
        problem = f"inputs of {elements:,} elements are past the limit of {MAX_ELEMENTS:,}"
        raise SpecError.at(case.entry, argument, problem)


@cache
def set_up(setup: Callable[[Any], object]) -> None:
    try:
        setup(load_mxnet())
    except Unsupported:
        raise
    except Exception as error:
        raise OpcfgError(f"setup raised {type(error).__name__}: {error}") from error


def set_up_all(graph: Graph) -> None:
    for setup in filter(None, (node.facts.setup for node in graph.nodes)):
        set_up(setup)


class _Maker:
    def __init__(self, case: Case, seed: object) -> None:
        self.case, self.seed = case, seed
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        self.data: dict[str, Array] = {}

    def graph(self, nodes: list[Node], outputs: tuple[Link, ...] = ()) -> Graph:
        sources = [source for link in outputs for source in members(self._linked(link))]
        return Graph(tuple(nodes), tuple(sources), self.tensors, self.data)

    def add(self, declared: CaseNode) -> None:
        if declared.facts.setup:
            set_up(declared.facts.setup)
        args = dict(declared.args)
        waiting = [
            name for name in declared.derivation_order() if isinstance(args.get(name), Derived)
        ]
        node = self.drafted(declared, args)
        # Inference may need a derived attribute, and a derived argument an inferred tensor.
        for may_infer in (False, True):
            for name in list(waiting):
                needs = set(parameters(args[name].function))
                undrawn = {k for k, v in node.bind(self._is_drawn).items() if not np.all(v)}
                if needs & undrawn and may_infer:
                    self._draw_inferred(node)
                elif needs & (undrawn | set(waiting)):
                    continue
                args[name] = declared.derive(name, {**node.attrs, **self._values(node, needs)})
                waiting.remove(name)
                node = self.drafted(declared, args)
        self._draw_inferred(node)
        self.nodes.append(node)

    def drafted(self, declared: CaseNode, args: dict[str, Any]) -> Node:
        """The node so far. Tensors whose shapes are known are drawn on the way."""
        attrs: dict[str, Any] = {}
        inputs: dict[str, Any] = {}
        for name, value in args.items():
            stem = f"arg{name}" if name.isdigit() else name
            stem = stem if declared.name == SINGLE else f"{declared.name}_{stem}"
            if isinstance(value, Tensor | Link):
                inputs[name] = self._source(stem, value)
            elif is_input(value):
                inputs[name] = tuple(self._source(f"{stem}{i}", v) for i, v in enumerate(value))
            elif value is not DROP and not isinstance(value, Derived | Body):
                attrs[name] = value
        bodies = tuple(body_graph(value) for value in args.values() if isinstance(value, Body))
        return Node(declared.name, declared.facts, attrs, inputs, bodies, installed().release)

    def _source(self, name: str, value: Tensor | Link) -> Source | tuple[Source, ...]:
        if isinstance(value, Link):
            return self._linked(value)
        self.tensors[name] = value
        if value.shape is not None and name not in self.data:
            self._draw(name, value.shape, value.dtype or self.case.dtype)
        return name

    def _linked(self, link: Link) -> Source | tuple[Source, ...]:
        """A port that is a name stands for that input of the node."""
        earlier = next(node for node in self.nodes if node.name == link.node)
        return earlier.inputs[link.port] if isinstance(link.port, str) else link

    def _is_drawn(self, source: Source) -> bool:
        return isinstance(source, Link) or source in self.data

    def _values(self, node: Node, needs: set[str]) -> dict[str, Any]:
        node = replace(node, inputs={k: v for k, v in node.inputs.items() if k in needs})
        if all(isinstance(source, str) for source in node.sources):
            return node.bind(lambda source: self.data[str(source)])
        known = expect_everywhere(self.graph(self.nodes))
        return node.bind(lambda source: known[source].values)

    def _draw_inferred(self, node: Node) -> None:
        """Draws what can be inferred so far. A later node may settle the rest."""
        missing = [name for name in self.tensors if name not in self.data]
        if not missing:
            return
        graph = self.graph([*self.nodes, node])
        stated = {name: tensor.dtype for name, tensor in self.tensors.items() if tensor.dtype}
        drawn = {name: values.dtype.name for name, values in self.data.items()}
        with shape_semantics(graph.needs_numpy_shapes):
            symbol = symbols.build_symbol(graph, is_whole=False)
            shapes, _ = symbols.infer_shapes(symbol, {k: v.shape for k, v in self.data.items()})
            dtypes, _ = symbols.infer_dtypes(symbol, stated | drawn)
        for name in missing:
            if shapes.get(name) is not None:
                self._draw(name, shapes[name], dtypes[name] or self.case.dtype)
        self._draw_like_edge(node)

    def _draw_like_edge(self, node: Node) -> None:
        """An operand that broadcasts could have any shape, so it gets that of its edge."""
        missing = [name for name in self.tensors if name not in self.data]
        edges = [source for source in node.sources if isinstance(source, Link)]
        if not (missing and edges):
            return
        symbol = symbols.build_symbol(self.graph(self.nodes, tuple(edges)))
        with shape_semantics(numpy=True):
            _, shapes = symbols.infer_shapes(symbol, {k: v.shape for k, v in self.data.items()})
        for shape in [shape for shape in shapes if shape is not None][:1]:
            for name in missing:
                self._draw(name, shape, self.tensors[name].dtype or self.case.dtype)

    def _draw(self, name: str, shape: Shape, dtype: str) -> None:
        shape = tuple(map(int, shape))
        _require_room(self.case, name, math.prod(shape) + sum(v.size for v in self.data.values()))
        special, dense = self.case.values, self.case.is_elementwise
        is_first = not any(self.tensors[other].role == "data" for other in self.data)
        # Whether a NaN weight poisons padding depends on the algorithm, and neither way is wrong.
        if special in fills.NOT_FINITE and not (dense or is_first):
            special = ""
        rng = fills.generator(self.seed, self.case.data_id, name)
        try:
            self.data[name] = fills.draw(self.tensors[name], shape, dtype, rng, special, dense)
        except Exception as error:
            raise OpcfgError(f"filling {name!r} raised {type(error).__name__}: {error}") from error
