"""A model's answers for one batch, in a file that another build, CPU or machine is held to."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.graph.graph import Source
from opcfg.model.activations import Tensors, first_batch
from opcfg.model.stored import File, array_names, stored_array
from opcfg.model.study import Session, Study
from opcfg.numerics.arrays import Array
from opcfg.spec import files
from opcfg.spec.args import Link
from opcfg.spec.errors import OpcfgError
from opcfg.trial.finding import Failure

_INDEX = "opcfg"


@dataclass(frozen=True)
class Answers:
    """The file's arrays, each by its name there. A plain file has only `outputs`."""

    path: File
    outputs: tuple[str, ...]
    inputs: Mapping[str, str]
    layers: Mapping[Source, str]
    is_plain: bool = False

    def array(self, name: str) -> Array:
        return stored_array(self.path, name)


def read_answers(path: File) -> Answers:
    names = array_names(path)
    if not {_INDEX, "format"} <= {*names}:
        return Answers(path, tuple(names), {}, {}, is_plain=True)
    files.require_format(path, stored_array(path, "format").tolist())
    try:
        index = json.loads(stored_array(path, _INDEX).item())
        layers: dict[Source, str] = {Link(n, port): key for n, port, key in index["layers"]}
        return Answers(path, tuple(index["outputs"]), dict(index["inputs"]), layers)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise OpcfgError(f"{path}: its index is damaged ({error!r})") from None


def save_answers(
    session: Session, tensors: Tensors, environment: Mapping[str, Any], path: File
) -> None:
    """A model that does not run as a whole is stored with the outputs that its layers give."""
    study, arrays = session.study, dict[str, Array]()

    def key(values: Array) -> str:
        # A .npy file cannot name bfloat16, and float32 holds it exactly.
        is_plain = values.dtype.name != "bfloat16"
        arrays[name := f"array{len(arrays)}"] = values if is_plain else values.astype(np.float32)
        return name

    layers = {e: key(study.load(x.file)) for e, x in tensors.items() if isinstance(e, Link)}
    real = session.attempt(whole_outputs)
    if isinstance(real, Failure) and not all(edge in tensors for edge in study.network.outputs):
        raise OpcfgError(f"cannot write {path}: the model gives no outputs ({real})")
    if isinstance(real, Failure):
        real = [study.load(tensors[edge].file) for edge in study.network.outputs]
    batch = next(study.batches("data"))
    index = {
        "environment": environment,
        "inputs": {name: key(batch[name]) for name in study.inputs},
        "layers": [[edge.node, edge.port, name] for edge, name in layers.items()],
        "outputs": list(map(key, real)),
    }
    content = io.BytesIO()
    np.savez(content, format=files.FORMAT, **{_INDEX: json.dumps(index)}, **arrays)
    files.write_bytes(path, content.getvalue())


def whole_outputs(study: Study) -> list[Array]:
    return study.model(study.network.outputs).run(first_batch(study))
