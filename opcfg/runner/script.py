"""Writes a failure as a script that needs only MXNet and NumPy. This runs in a worker."""

import json
import re
import textwrap
from collections.abc import Iterator

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.arrays import arrangement
from opcfg.backend.loader import is_mxnet1, load_mxnet
from opcfg.checks import gradient, schema, state
from opcfg.checks.trial import Subject
from opcfg.defects.helpers import HELPERS
from opcfg.defects.script import preamble
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.graph import Graph, Source
from opcfg.numerics.reference import expect
from opcfg.runner.shrink import Failure

_NODE = '''
def node(operator, name, *inputs, **attrs):
    """Builds a node by its registered name, with no Python wrapper in between."""
    handle = ctypes.c_void_p()
    mx.base._LIB.NNGetOpHandle(operator.encode(), ctypes.byref(handle))
    create = mx.sym._internal._symbol_creator
    return create(handle.value, inputs, None, [*attrs], [*attrs.values()], name, False, False)
'''
_BFLOAT16 = """
def bfloat16(values):
    return mx.nd.Cast(mx.nd.array(values), dtype=np.dtype([("bfloat16", np.uint16)]))
"""
_OUT = """
handle = ctypes.c_void_p()
mx.base._LIB.NNGetOpHandle(b"{operator}", ctypes.byref(handle))
attrs = {attrs}
invoke = mx.nd._internal._imperative_invoke
invoke(handle.value, [{inputs}], [*attrs], [*attrs.values()], outputs, False, False)"""


def write_script(failure: Failure) -> str:
    case, finding = failure.job.case, failure.finding
    title = f"{case.id} ({failure.job.check}), on MXNet {load_mxnet().__version__}\n{finding}"
    body = "\n".join([*_setup(failure), *_run(failure), *_verdict(failure)])
    helpers = _NODE * ("node(" in body) + _BFLOAT16 * ("bfloat16(" in body)
    helpers += HELPERS["blocked"] * ("blocked(" in body)
    comment = "\n".join(
        f"# {line}" for text in title.splitlines() for line in textwrap.wrap(text, 98)
    )
    return f"{comment}\n{preamble(case.native)}{helpers}\n{body}\n"


def _setup(failure: Failure) -> Iterator[str]:
    if is_mxnet1() and (failure.job.case.illegal or symbols.needs_numpy_shapes(failure.graph)):
        yield "mx.set_np_shape(True)"
    yield from _inputs(failure.graph)


def _inputs(graph: Graph) -> Iterator[str]:
    used = {source for step in graph.steps for source in step.sources()}
    yield "x = {"
    for name in (name for name in graph.data if name in used):
        stored = f'.tostype("{graph.storages[name]}")' if name in graph.storages else ""
        yield f'    "{name}": {_laid_out(graph.data[name], graph.memory)}{stored},'
    yield "}"


def _laid_out(values: Array, memory: str) -> str:
    is_view, is_blocked = arrangement(values, memory)
    text = _array(np.concatenate([values[-1:], values]) if is_view else values)
    return (f"blocked({text})" if is_blocked else text) + "[1:]" * is_view


def _array(array: Array) -> str:
    dtype = array.dtype.name
    shortest = array if dtype.startswith("float") else widen(array)
    flat = [re.sub("(inf|nan)", r"np.\1", str(value)) for value in shortest.ravel()]
    period = next((n for n in range(1, 10) if flat[n:] == flat[:-n]), len(flat))
    listed = f"[{', '.join(flat[:period])}]"
    values = f'np.resize(np.array({listed}, "{shortest.dtype.name}"), {array.shape})'
    return (
        f"bfloat16({values})" if dtype == "bfloat16" else f'mx.nd.array({values}, dtype="{dtype}")'
    )


def _run(failure: Failure) -> Iterator[str]:
    stage = failure.finding.stage
    subject = Subject(failure.job.case, failure.job.seed)
    subject.graph = failure.graph
    if stage.startswith("out="):
        yield from _with_out(subject, stage.removeprefix("out="))
        return
    yield from _block(failure)
    call = "outputs = block(*[x[name] for name in net.list_inputs()])"
    training = "training" in stage
    if "grad_req" in stage or "backward" in stage:
        request = "add" if stage.endswith("add") else "write"
        alone = stage.split("only for ")[1:]
        yield f"for name in {alone or gradient.variables(failure.graph)}:"
        yield f'    x[name].attach_grad("{request}")'
        yield f"    x[name].grad[:] = {gradient.BEFORE}"
        yield f"with mx.autograd.record(train_mode={training}):"
        yield f"    {call}"
        heads = gradient.head_gradients(subject)
        yield f"heads = [{', '.join(_laid_out(head, failure.graph.memory) for head in heads)}]"
        chosen = f"outputs[:{len(heads)}]" if len(subject.expected()) > 1 else "outputs"
        yield f"mx.autograd.backward({chosen}, heads, train_mode={training})"
        return
    yield f"with mx.autograd.record():\n    {call}" if training else call
    for name, later in state.later_calls(subject).items():
        if stage.endswith(name):
            yield from [*_inputs(later.graph), call]
    if stage.endswith("second call"):
        yield call


def _block(failure: Failure) -> Iterator[str]:
    graph, stage, subgraph = failure.graph, failure.finding.stage, failure.job.case.subgraph

    def edge(source: Source) -> str:
        return f'v["{source}"]' if isinstance(source, str) else f"{source.node}_[{source.port}]"

    load = "mx.sym.load_json" if is_mxnet1() else "mx.sym.fromjson"
    yield "v = {name: mx.sym.var(name) for name in x}"
    for step in graph.steps:
        call = symbols.lower(step)
        attrs = [f"{name}={value!r}" for name, value in call.attrs.items()]
        bodies = (json.dumps(json.loads(symbols.body_symbol(b).tojson())) for b in call.bodies)
        inputs = [*(f"{load}({text!r})" for text in bodies), *map(edge, call.inputs)]
        arguments = [repr(call.signature.name), repr(step.name), *inputs, *attrs]
        yield f"{step.name}_ = node({', '.join(arguments)})"
    outputs = ", ".join(map(edge, graph.outputs))
    yield f"net = mx.sym.Group([{outputs}])" if outputs else f"net = {graph.steps[-1].name}_"
    if subgraph and stage != "unfused graph":
        options = "".join(f", {name}={value!r}" for name, value in subgraph.options.items())
        yield "states = {name: x[name] for name in net.list_auxiliary_states()}"
        backend = subgraphs.backend_name(subgraph.backend)
        yield f'net = net.optimize_for("{backend}", dict(x), states, mx.cpu(){options})'
    if "reload" in stage:
        yield f"net = {load}(net.tojson())"
    if not graph.data:  # A block needs an input.
        yield 'x["anchor"] = mx.nd.ones(1)'
        yield 'net = mx.sym.Group([net, mx.sym.identity(mx.sym.var("anchor"))])'
    yield "block = mx.gluon.SymbolBlock(net, [mx.sym.var(name) for name in net.list_inputs()])"
    for mode, flags in state.MODES.items():
        if mode and stage.startswith(mode):
            yield f"block.hybridize({', '.join(f'{flag}=True' for flag in flags)})"


def _with_out(subject: Subject, reused: str) -> Iterator[str]:
    buffers = [_array(values) for values in schema.marks(subject)]
    yield f"outputs = [{', '.join([f'x[{reused!r}]', *buffers[1:]] if reused else buffers)}]"
    call = symbols.lower(subject.graph.steps[0])
    inputs = ", ".join(f"x[{source!r}]" for source in call.inputs)
    yield _OUT.format(operator=call.signature.name, attrs=call.attrs, inputs=inputs).strip()


def _verdict(failure: Failure) -> Iterator[str]:
    finding, evidence = failure.finding, failure.finding.evidence
    yield "outputs = outputs if isinstance(outputs, list) else [outputs]"
    if not failure.graph.data and not finding.stage.startswith("out="):
        yield "outputs.pop()"
    yield "mx.nd.waitall()"
    if finding.symptom == "accepted":
        yield 'raise AssertionError(f"illegal input was accepted: {outputs}")'
    elif finding.symptom == "unfused":
        yield "print(net.tojson())"
        yield f"raise AssertionError({finding.message!r})"
    elif finding.symptom in ("shape", "dtype", "count"):
        forms = [(e.values.shape, e.dtype) for e in expect(failure.graph)]
        yield "name = lambda dtype: (dtype.names or [dtype.name])[0]"
        yield "forms = [(y.shape, name(np.dtype(y.dtype))) for y in outputs]"
        yield f"assert forms == {forms}, forms"
    elif evidence and failure.graph.steps[-1].facts.canonical:
        yield f"print(outputs)  # in canonical form, {finding.message}"
    elif evidence:
        port = re.fullmatch(r"output ?(\d*)", evidence.array)
        name = evidence.array.removeprefix("gradient of ")
        array = (
            f"outputs[{port[1] or 0}]"
            if port
            else f"x[{name!r}]" + ".grad" * (name != evidence.array)
        )
        is_half = failure.job.case.dtype == "bfloat16" or "bfloat16" in repr(failure.job.case.args)
        yield f"got = {array}" + '.astype("float32")' * is_half + ".asnumpy()"
        yield 'print("got", got)'
        got = "got.sum()" if evidence.index is None else f"got[{evidence.index}]"
        right = re.sub("(inf|nan)", r"np.\1", repr(evidence.expected))
        if evidence.allowed:
            yield f"np.testing.assert_allclose({got}, {right}, rtol=0, atol={evidence.allowed:.3g})"
        else:
            yield f"np.testing.assert_equal({got}.item(), {right})"
