"""Tells a CPU's int8 saturation from a defect.

Without VNNI, two adjacent products are added in int16. With every other weight zero, or with small
data where there are no weights, no such sum overflows and real defects remain.
"""

import re
from dataclasses import replace

import numpy as np

from opcfg.backend.probes import cpu_saturates
from opcfg.graph.graph import Graph
from opcfg.graph.program import Action, Call, Program, TapConversions
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.quantized import parameter_names
from opcfg.trial.step import Step

_PRODUCTS = re.compile("Convolution|FullyConnected|batch_dot|matmul")
_SYMPTOMS = (Symptom.VALUE, Symptom.NOT_FINITE, Symptom.LOST_NAN)
"""What an overflowed sum can look like. One that changed sign leaves the domain of `sqrt`."""


def may_have_saturated(step: Step) -> bool:
    moment = step.scope.moment
    return bool(
        moment.int8
        and step.findings
        and all(finding.symptom in _SYMPTOMS for finding in step.findings)
        and any(_PRODUCTS.search(node.operator) for node in moment.graph.nodes)
        and cpu_saturates()
    )


def spared(program: Program) -> Program:
    """The same actions on data that cannot saturate."""
    graph = program.meaning or program.graph
    weights = {name: graph.data[name].copy() for name in parameter_names(graph, ["weight"])}
    for values in weights.values():
        values[:, 1::2] = 0
    if not weights:
        return replace(program, actions=tuple(_quartered(a, graph) for a in program.actions))
    meaning = program.meaning and program.meaning.with_data(weights)
    return replace(program, graph=program.graph.with_data(weights), meaning=meaning)


def _quartered(action: Action, graph: Graph) -> Action:
    if not (isinstance(action, Call | TapConversions) and action.data):
        return action
    data = {
        name: values * np.float32(0.25) if graph.tensors[name].role == "data" else values
        for name, values in action.data.items()
    }
    return replace(action, data=data)
