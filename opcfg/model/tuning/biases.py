"""Takes the mean error of each int8 layer out of its bias.

The error is measured on MXNet's own kernel, with the layer alone on float32's inputs. It thus holds
the rounding of the weights, the clipping of the inputs, and sums that saturate.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opcfg.backend.model import Model
from opcfg.graph.graph import UNDRAWN, Graph, Node, Source
from opcfg.graph.symbol_json import to_json
from opcfg.model.calibration import tensor_names
from opcfg.model.outliers import calibration_without
from opcfg.model.recipe import Recipe, cook
from opcfg.model.rewrites import CORRECT, Adjustment, Rewrites, rewritten, unused_name
from opcfg.model.study import Study
from opcfg.model.tuning.channels import channel_axis, own_parameters
from opcfg.numerics.arrays import Array
from opcfg.spec.args import Link

_BATCHES = 8


def corrected(study: Study, recipe: Recipe, layers: Sequence[str]) -> Rewrites | None:
    """For those of these layers that have a bias of their own, or can be given one."""
    study = rewritten(study, recipe.rewrites)
    network, names = study.network, tensor_names(study)
    own, made = own_parameters(network, study.params), list[Adjustment]()
    chains = [
        (layer, end)
        for layer in map(network.by_name.__getitem__, layers)
        if channel_axis(layer) and names.get(layer.sources[0]) in recipe.ranges
        if {*layer.sources[1:]} <= {*study.params}
        if {*(end := _last_linear(network, layer)).sources[2:3]} <= own
    ]
    if not chains:
        return None
    for (layer, end), error in zip(chains, _mean_errors(study, recipe, chains), strict=True):
        bias = str(end.sources[2]) if end.sources[2:] else unused_name(network, f"{end.name}_bias")
        if bias not in network.tensors:
            made.append(Adjustment(CORRECT, layer.name, bias, "create", np.zeros_like(error)))
            attrs, inputs = {**end.attrs, "no_bias": "False"}, {**end.inputs, "2": bias}
            network = replace(network, tensors={**network.tensors, bias: UNDRAWN})
            network = network.with_node(replace(end, attrs=attrs, inputs=inputs))
        made.append(Adjustment(CORRECT, layer.name, bias, "add", -error))
    return recipe.rewrites.then(CORRECT, made, None if network is study.network else network)


def _last_linear(network: Graph, layer: Node) -> Node:
    """The BatchNorm that MXNet folds into the layer's weights, or else the layer."""
    user, *others = network.users(layer) or [layer]
    is_alone = not (others or network.is_output(layer))
    is_folded = (layer.operator, user.operator) == ("Convolution", "BatchNorm")
    return user if is_alone and is_folded and channel_axis(user) == 1 else layer


def _mean_errors(study: Study, recipe: Recipe, chains: Sequence[tuple[Node, Node]]) -> list[Array]:
    """By channel. One graph holds all the layers side by side, each on a variable of its own."""
    network, params, names = study.network, study.load("params"), tensor_names(study)
    ends: list[Source] = [Link(end.name) for _, end in chains]
    inputs = [layer.sources[0] for layer, _ in chains]
    variables = [unused_name(network, f"{layer.name}_input") for layer, _ in chains]
    apart = replace(network, tensors={**network.tensors, **dict.fromkeys(variables, UNDRAWN)})
    for (layer, _), variable in zip(chains, variables, strict=True):
        apart = apart.with_node(replace(layer, inputs={**layer.inputs, "0": variable}))
    tapped = list(dict.fromkeys(edge for edge in (*inputs, *ends) if isinstance(edge, Link)))
    exact, sums, rounded = study.model(tapped), list[list[Array]](), None
    for batch in itertools.islice(calibration_without(study, recipe.ignored_samples), _BATCHES):
        values = dict[Source, Array](batch.items())
        values |= zip(tapped, exact.run({**params, **batch}), strict=True)
        if rounded is None:
            ranges = {v: recipe.ranges[names[e]] for v, e in zip(variables, inputs, strict=True)}
            # MXNet 1 rounds even a final result, and that must not clip.
            tops = {end.name: 2 * float(np.abs(values[Link(end.name)]).max()) for _, end in chains}
            ranges |= {f"{name}_output": (-top or -1, top or 1) for name, top in tops.items()}
            symbol, stored = cook(to_json(apart.cut(ends)), params, Recipe(recipe.setting, ranges))
            rounded = Model(symbol, network.needs_numpy_shapes, hybridize=recipe.flags)
        fed = {variable: values[edge] for variable, edge in zip(variables, inputs, strict=True)}
        pairs = zip(chains, ends, rounded.run({**stored, **fed}), strict=True)
        sums.append([_by_channel(got - values[edge], layer) for (layer, _), edge, got in pairs])
    totals = (np.sum(of_layer, 0) for of_layer in zip(*sums, strict=True))
    return [total / count for total, count in totals]


def _by_channel(errors: Array, layer: Node) -> Array:
    """The sum of each channel, and how many values are in it."""
    rows = np.moveaxis(errors, channel_axis(layer) or 1, 0)
    sums = rows.sum(tuple(range(1, rows.ndim)), np.float64)
    return np.stack([sums, np.full(len(sums), rows[0].size)])
