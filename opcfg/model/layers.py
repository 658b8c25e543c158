"""Each ordinary layer as a job: one call in predict mode, on its tensors in the model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from opcfg.graph.graph import Graph
from opcfg.graph.program import Call, Program
from opcfg.model.activations import Activation, Tensors
from opcfg.model.describing import Described, alone
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array, is_float
from opcfg.runner.jobs import Job
from opcfg.spec.args import Link
from opcfg.spec.case import SINGLE, Case, CaseNode


class _Stored(Mapping[str, Array]):
    """Arrays that are read in the worker that needs them, so that none holds a whole model's."""

    def __init__(self, folder: Path, tensors: Mapping[str, Activation]) -> None:
        self._study, self._tensors = Study(Graph((), (), {}), folder), tensors
        self._read: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            self._read[name] = self._study.load(self._tensors[name].file)
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


def layer_job(study: Study, layer: Described, results: list[Link], tensors: Tensors) -> Job:
    """Its check is "ways", which runs the job's own program and nothing else."""
    graph, edges = alone(layer)
    given = {name: tensors[edge] for name, edge in edges.items()}
    (node,) = graph.nodes
    if node.subgraphs:  # Its reference follows no dtype through the body.
        made = {edge.port: tensors[edge].dtype for edge in results if edge in tensors}
        dtypes = [made.get(port, "float32") for port in range(node.attrs["num_outputs"])]
        node = replace(node, facts=replace(node.facts, returns=lambda: dtypes))
    outputs = () if node.facts.canonical else tuple(results)
    graph = Graph((node,), outputs, graph.tensors, _Stored(study.folder, given))
    told = {
        name: replace(graph.tensors[name], shape=x.shape, dtype=x.dtype, text=str(edges[name]))
        for name, x in given.items()
    }
    args = {**node.bind(lambda source: told[str(source)]), **node.attrs}
    case = Case(
        node.name,
        layer.entry,
        (CaseNode(SINGLE, layer.entry, node.facts, args),),
        dtype=next((x.dtype for x in given.values() if is_float(x.dtype)), "float32"),
    )
    return Job(case, "ways", programs=(Program(graph, (Call(),)),))
