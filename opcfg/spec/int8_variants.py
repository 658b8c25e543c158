"""The int8 cases of every entry that MXNet can quantize."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from opcfg.spec.args import Link, map_inputs, tensors_in
from opcfg.spec.case import Case
from opcfg.spec.entry import Entry
from opcfg.spec.int8 import PARAMETERS, Int8, settings
from opcfg.spec.neighbours import neighbours
from opcfg.spec.operators import canonical
from opcfg.spec.tensor import Tensor

QUANTIZABLE = """
    Activation BatchNorm Concat Convolution Embedding Flatten FullyConnected Pooling Reshape
    batch_dot elemwise_add elemwise_mul transpose _npi_transpose _npx_reshape
    _contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_selfatt_valatt
""".split()  # noqa: SIM905


def is_quantizable(case: Case) -> bool:
    return (
        case.dtype == "float32"
        and not case.illegal
        and not any(tensor.storage for tensor in case.tensors())
        and any(canonical(operator) in QUANTIZABLE for operator in case.ops)
        and all(t.shape is None or math.prod(t.shape) > 1 for t in _operands(case))
        # Without nodes of its own, a subgraph entry has its base's graph.
        and (case.subgraph is None or len(case.nodes) > 1)
    )


def int8_variants(case: Case, entry: Entry, with_neighbours: bool) -> Iterator[Case]:
    if not is_quantizable(case):
        return
    operands = sum(1 for _ in _operands(case))
    for setting, signs in settings(operands, has_weights="FullyConnected" in case.ops):
        yield _quantized(_with_signs(case, signs), setting, f",{signs}" * bool(signs))
    for near in neighbours(case, entry) if with_neighbours and case.subgraph else ():
        # The quantizer takes no options, and wants its parameters stored, not computed.
        is_stored = _computed_parameters(near) <= _computed_parameters(case)
        if near.subgraph and not near.subgraph.options and is_stored:
            yield _quantized(near, Int8())


def _computed_parameters(case: Case) -> set[tuple[str, str, Link]]:
    given = ((node, name, node.args.get(name)) for node in case.nodes for name in PARAMETERS)
    return {(node.name, name, value) for node, name, value in given if isinstance(value, Link)}


def _quantized(case: Case, setting: Int8, suffix: str = "") -> Case:
    return case.variant(f"int8={setting.label}{suffix}", int8=setting, subgraph=None)


def _operands(case: Case) -> Iterator[Tensor]:
    for node in case.nodes:
        batched = {name: value for name, value in node.args.items() if name not in PARAMETERS}
        yield from (tensor for tensor in tensors_in(batched) if tensor.role == "data")


def _with_signs(case: Case, signs: str) -> Case:
    """An operand marked "u" is cut off at 0, as it would be after a ReLU."""
    letters = itertools.cycle(signs)

    def signed(tensor: Tensor) -> Tensor:
        is_cut = tensor.role == "data" and next(letters) == "u"
        return replace(tensor, domain=(0, math.inf)) if is_cut else tensor

    for node in case.nodes if "u" in signs else ():
        changes = {k: map_inputs(v, signed) for k, v in node.args.items() if k not in PARAMETERS}
        case = case.with_node(node.with_args(changes))
    return case
