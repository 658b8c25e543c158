"""`threads` and `callers`: results must hold when work is split, and when threads share weights."""

import math
from collections.abc import Iterator
from dataclasses import replace

from opcfg.backend.instantiate import instantiate
from opcfg.backend.signatures import Unsupported
from opcfg.checks import gradient
from opcfg.checks.subject import Subject
from opcfg.checks.validity import inferred_forms, is_valid, refusals
from opcfg.graph import threads
from opcfg.graph.program import Action, Backward, Call, Environment, Hybridize, Program
from opcfg.spec.args import map_inputs
from opcfg.spec.case import Case
from opcfg.spec.tensor import Axis, Tensor
from opcfg.spec.variants import LONG, axes_of, resize

SAMPLED = (
    "Activation BatchNorm Convolution Deconvolution Embedding FullyConnected LayerNorm Pooling RNN "
    "batch_dot broadcast_add conv+bn+act dot graph.copied graph.loop-amid-arithmetic softmax sum "
    "take topk transpose"
)
"""The entries that a run on one thread also tries on two: the kernels of most models."""
_SIZES = (LONG, 1025, 257, 65, 33, 17, 9)
"""Each is 2^k + 1 or prime, so that the usual counts of threads leave a remainder."""
_OTHER_AXES = 33
_MOST_ELEMENTS, _MOST_RESULTS = 2**17, 2**21
_REPEATS, _CALLERS, _ROUNDS = 16, 4, 24


def environment(case: Case) -> Environment:
    is_serial = threads.chosen() == threads.SERIAL
    return Environment(case.native, threading=threads.PARALLEL if is_serial else None)


def by_default(case: Case) -> bool:
    """An entry's first case; of every entry if the user asks for threads."""
    is_first = bool(case.relatives) and case.data_id == case.relatives[0].id
    is_sampled = case.entry in SAMPLED.split() and threads.CAN_KEEP_THREADS
    return is_first and (is_sampled or threads.chosen() != threads.SERIAL)


def has_weights(case: Case) -> bool:
    layer = case.nodes[0]
    return "data" in layer.inputs and not {"weight", "gamma", "parameters"}.isdisjoint(layer.inputs)


def split_programs(subject: Subject) -> Iterator[Program]:
    # A race spoils one call in many, and the worst is judged. A sampler's cases are large already.
    large, repeats = (subject, 1) if subject.case.is_random else (_enlarged(subject), _REPEATS)
    label = "large inputs on several threads"
    actions: list[Action] = [*large.fusion, Call(rounds=repeats, label=label)]
    if gradient.applies(large.case):
        names, heads = gradient.variables(large.graph), gradient.head_gradients(large)
        call = Call(training=True, wanted=names, label=f"{label}, training mode")
        actions += [call, Backward(heads, label=call.label)] * (2 if names and heads else 0)
    static: list[Action] = [*large.fusion, Hybridize(static_alloc=True, static_shape=True)]
    static += [Call(label=f"{label}, with static_shape")]
    for each in (actions, static):
        yield replace(large.program(*each), environment=environment(subject.case))


def caller_programs(subject: Subject) -> Iterator[Program]:
    label = f"{_CALLERS} threads that share the weights"
    yield subject.program(*subject.fusion, Call(callers=_CALLERS, rounds=_ROUNDS, label=label))


def _enlarged(subject: Subject) -> Subject:
    """With odd sizes and a long first axis. Sizes without a name grow too, if they still fit."""
    case = subject.case if axes_of(subject.case) else _with_named_sizes(subject.case)
    free = [name for name, uses in axes_of(case).items() if not any(axis.short for axis in uses)]
    for name in free:
        case = resize(case, name, axes_of(case)[name][0] | 1)
    for name in free:
        sizes = (size for size in _SIZES if name == free[0] or size <= _OTHER_AXES)
        grown = (resize(case, name, size) for size in sizes if size > axes_of(case)[name][0])
        case = next((each for each in grown if _is_small(each, subject.seed)), case)
    large = Subject(case, subject.seed)
    large.oracle = subject.oracle
    return large if axes_of(subject.case) or _fits(large) else subject


def _fits(large: Subject) -> bool:
    try:
        return is_valid(large.oracle.answers(large.graph))
    except refusals():
        return False


def _with_named_sizes(case: Case) -> Case:
    def named(tensor: Tensor) -> Tensor:
        if tensor.shape is None:
            return tensor
        return replace(tensor, shape=tuple(Axis(str(n), n) if n > 1 else n for n in tensor.shape))

    return case.map_args(lambda value: map_inputs(value, named))


def _is_small(case: Case, seed: object) -> bool:
    """The results count too, since those of an outer product are far larger than its inputs."""
    if sum(math.prod(tensor.shape or ()) for tensor in case.tensors()) > _MOST_ELEMENTS:
        return False
    try:
        forms = inferred_forms(instantiate(case, seed))
    except Unsupported:
        raise
    except refusals():  # The check itself tells whether that is a fault.
        return True
    return sum(math.prod(shape or ()) for shape, _ in forms) <= _MOST_RESULTS
