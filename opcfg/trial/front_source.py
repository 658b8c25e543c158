"""The Python that makes a front-end call. Workers execute the very text that scripts print."""

import re
from collections.abc import Iterator

from opcfg.backend.frontend import has_numpy_arrays
from opcfg.graph.graph import Array, Node
from opcfg.graph.program import Backward, Data, Moment, WriteInto

HELPERS = {
    "values": """
def values(result):
    if isinstance(result, mx.nd.NDArray):
        is_bfloat16 = np.dtype(result.dtype).names
        return (result.astype("float32") if is_bfloat16 else result).asnumpy()
    if np.asarray(result).dtype.kind not in "biuf":
        raise TypeError(f"the result is {type(result).__name__}, and no array or number")
    return np.asarray(result)
""",
    "leaves": """
def leaves(nested):
    is_nested = isinstance(nested, (tuple, list)) or type(nested).__name__ == "ADT"
    return [leaf for item in nested for leaf in leaves(item)] if is_nested else [nested]
""",
    "as_block": '''
def as_block(front, arrays, attrs):
    """A block that makes the call, and its inputs. With none it gets one, and gives that last."""
    def call(F, *inputs):
        if not arrays:
            return [*leaves(front(F, **attrs)), inputs[0] * 1]
        given = iter(inputs)
        return leaves(front(F, **attrs, **{
            name: tuple(next(given) for _ in value) if isinstance(value, tuple) else next(given)
            for name, value in arrays.items()}))
    if mx.__version__ < "2":
        methods = {"hybrid_forward": lambda self, F, *inputs: call(F, *inputs)}
    else:
        methods = {"forward": lambda self, *inputs: call(mx, *inputs)}
    inputs = leaves(list(arrays.values())) or [(mx.np if mx.util.is_np_array() else mx.nd).ones(1)]
    return type("Front", (mx.gluon.HybridBlock,), methods)(), inputs
''',
    "reloaded": '''
def reloaded(block, count):
    """As its exported files give it back. `count` is that of its inputs."""
    import os, tempfile
    with tempfile.TemporaryDirectory() as folder:
        block.export(folder + "/net")
        names = [f"data{place}" for place in range(count)] if count > 1 else ["data"]
        params = folder + "/net-0000.params" if list(block.collect_params().keys()) else None
        return mx.gluon.SymbolBlock.imports(folder + "/net-symbol.json", names, params)
''',
    "holding": '''
def holding(block, **parameters):
    """The block, initialized, with these values in its parameters."""
    block.initialize()
    for name, array in parameters.items():
        if array is not None:
            getattr(block, name).set_data(array)
    return block
''',
    "back_propagate": '''
def back_propagate(results, heads):
    """The heads are variables too, so a result that has left the graph gives 0, as in a model."""
    heads = [x if x.dtype == y.dtype else x.astype(y.dtype) for x, y in zip(heads, results)]
    for head in heads:
        head.attach_grad()
    with mx.autograd.record():
        products = [y * head for head, y in zip(heads, results)]
    mx.autograd.backward(products)
''',
    "gradient_of": '''
def gradient_of(array, parameter):
    """A block holds a copy of each of its parameters, and may give it no gradient buffer."""
    if not isinstance(parameter, mx.gluon.Parameter):
        return array.grad
    return parameter.grad() if parameter.grad_req != "null" else parameter.data() * 0
''',
}


def definitions(node: Node) -> Iterator[str]:
    assert node.facts.front
    yield node.facts.front.source
    attrs = ", ".join(f"{name}={value!r}" for name, value in node.attrs.items())
    yield "attrs = dict({})".format(re.sub(r"(?<!')\b(inf|nan)\b(?![='])", r"np.\1", attrs))


def array_module(node: Node) -> str:
    assert node.facts.front
    return "np" if has_numpy_arrays(node.facts.front) else "nd"


def statements(moment: Moment) -> Iterator[str]:
    """They take the variables from `x`, and other arrays from `given`, and set `outputs`.

    A backward pass makes its call anew.
    """
    action, node = moment.action, moment.program.graph.nodes[0]
    assert node.facts.front
    bound = ", ".join(f"{k}={v}" for k, v in node.bind(lambda name: _Text(f"x[{name!r}]")).items())
    yield f"arrays = dict({bound})"
    is_hybridized, result = moment.interface == "block", "block(*inputs)"
    if isinstance(action, WriteInto):
        yield "front(mx, **arrays, **attrs, out=given[0])"
        result = "given[0]"
    elif node.facts.front.gives_block:
        yield "block, inputs = front(mx, **arrays, **attrs)"
    elif is_hybridized:
        yield "block, inputs = as_block(front, arrays, attrs)"
        result += "[:-1]" * (not node.inputs)
    else:
        result = "front(mx, **arrays, **attrs)"
    if is_hybridized and not isinstance(action, WriteInto):
        yield "block.hybridize()"
    if moment.data:
        yield "first = dict(zip(map(id, x.values()), given))"
        yield "block(*(first.get(id(y), y) for y in inputs))"
    if moment.reloaded:
        yield from ("block(*inputs)", "inputs = [y for y in inputs if y is not None]")
        yield "block = reloaded(block, len(inputs))"
    if moment.call.wanted:
        yield f"for name in {list(moment.call.wanted)}:\n    x[name].attach_grad()"
        yield f"with mx.autograd.record():\n    results = leaves({result})"
    elif moment.call.training and node.facts.front.gives_block:
        # Some kernels move their running statistics only in the backward pass.
        yield "inputs[0].attach_grad()"
        yield f"with mx.autograd.record():\n    results = leaves({result})\nresults[0].backward()"
    else:
        mode = "with mx.autograd.train_mode():\n    " * moment.call.training
        yield f"{mode}results = leaves({result})"
    yield "outputs = [values(y) for y in results]"
    if moment.call.watches_inputs and node.facts.front.gives_block:
        yield from (f"x[{name!r}] = block.{name}.data()" for name in node.facts.updates)


def backward(moment: Moment) -> Iterator[str]:
    """They follow those of the call, take the head gradients from `given`, and set `grads`."""
    assert moment.graph.front
    is_block = moment.graph.front.gives_block
    gradient = "gradient_of(x[n], getattr(block, n, None))" if is_block else "x[n].grad"
    yield "back_propagate(results, given)"
    yield f"grads = {{n: {gradient} for n in {list(moment.call.wanted)}}}"


def variables(moment: Moment) -> Data:
    return {**moment.program.graph.data, **(moment.data or {})}


def given_arrays(moment: Moment) -> tuple[Array, ...]:
    """What `out=` holds beforehand, the head gradients, or the variables of the block's trace."""
    match moment.action:
        case WriteInto(marks):
            return marks
        case Backward(heads):
            return heads
    return tuple(moment.program.graph.data.values()) if moment.data else ()


class _Text(str):
    """Prints without quotes inside a tuple too."""

    __repr__ = str.__str__
