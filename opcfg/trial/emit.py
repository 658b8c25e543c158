"""Prints a program as a script that needs only MXNet and NumPy."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from opcfg.backend import subgraphs, symbols
from opcfg.backend.arrays import arrangement
from opcfg.backend.kernels import UNPOOLED, log_settings, variables_of
from opcfg.backend.signatures import signature
from opcfg.graph.graph import Graph, Source
from opcfg.graph.program import (
    HELD,
    Backward,
    BackwardTwice,
    Call,
    CallThrough,
    Data,
    Environment,
    Fuse,
    Hybridize,
    Infer,
    Moment,
    Partition,
    Program,
    Quantize,
    Redraw,
    Reload,
    RunOther,
    Sample,
    TapConversions,
    WriteInto,
)
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.op import Subgraph
from opcfg.trial import front_source
from opcfg.trial.execute import DRAWS
from opcfg.trial.finding import Finding, Part
from opcfg.trial.quantized import Quantized, parameter_names
from opcfg.trial.script_parts import HELPERS, with_helpers
from opcfg.trial.source import EntryCode
from opcfg.trial.step import Step
from opcfg.trial.storage import documented_storage

_PREAMBLE = """\
import ctypes, os, sys, types
import numpy as np

os.environ.update({variables})
np.bool, np.int = bool, int  # MXNet predates NumPy 1.24 and Python 3.12
if sys.version_info >= (3, 12):
    sys.modules["distutils"] = types.ModuleType("distutils")
    sys.modules["distutils.version"] = types.SimpleNamespace(LooseVersion=str, StrictVersion=str)
import mxnet as mx
if sys.platform == "linux":
    ctypes.CDLL(None).mallopt(-6, 170)  # Fills fresh memory, so that an unwritten result shows.
"""
_USUAL = {"MXNET_SUBGRAPH_BACKEND": "NONE", **UNPOOLED}


def preamble(environment: Environment) -> str:
    variables = environment.runs_on.variables | _USUAL | variables_of(environment)
    return _PREAMBLE.format(variables=", ".join(f'{k}="{v}"' for k, v in variables.items()))


def write_script(title: str, step: Step, finding: Finding, code: EntryCode) -> str:
    """The step's program up to that step, and then an assertion that fails as the finding does."""
    program, quantized = step.scope.moment.program, step.scope.quantized
    moments = program.moments[: step.place[1] + 1]
    lines = list(preparation(program, code.setup))
    if moments[-1].interface != "imperative":
        lines += _built(program.graph)
    for moment in moments:
        lines += _action(moment, quantized, finding if moment is moments[-1] else None)
    body = "\n".join([*lines, "mx.nd.waitall()", *_verdict(step, finding, code)])
    wrapped = (
        line for text in f"{title}\n{finding}".splitlines() for line in textwrap.wrap(text, 98)
    )
    comment = "".join(f"# {line}\n" for line in wrapped)
    environment = program.environment
    if finding.symptom is Symptom.NOT_EXECUTED:
        variables = (*environment.variables, *log_settings(True).items())
        environment = replace(environment, variables=variables)
    return f"{comment}{preamble(environment)}{with_helpers(body, helpers_for(program))}"


def helpers_for(program: Program) -> dict[str, str]:
    return HELPERS | front_source.HELPERS if program.graph.front else HELPERS


def preparation(program: Program, setup: Iterable[str]) -> Iterator[str]:
    if program.needs_numpy_shapes:
        yield "mx.set_np_shape(True)"
    yield from setup
    if program.seed is not None:
        yield f"mx.random.seed({program.seed})"


def statements(program: Program) -> list[list[str]]:
    """Those of each action of a float program. The first action also builds the symbol."""
    each = [list(_action(moment, None, None)) for moment in program.moments]
    if program.moments[-1].interface != "imperative":
        each[0][:0] = _built(program.graph)
    return each


_namers: list[Callable[[Array], str]] = []


@contextmanager
def arrays_named_by(namer: Callable[[Array], str]) -> Iterator[None]:
    """Meanwhile, statements hold what `namer` says of an array, and not its values."""
    _namers.append(namer)
    try:
        yield
    finally:
        _namers.pop()


def _edge(source: Source) -> str:
    return f"v[{source!r}]" if isinstance(source, str) else f"v[{source.node!r}][{source.port}]"


def _front_end(moment: Moment) -> Iterator[str]:
    """Each such action stands alone."""
    graph, action = moment.program.graph, moment.action
    module = front_source.array_module(graph.nodes[0])

    def array(values: Array) -> str:
        return f"mx.{module}.array({_values(values)}, dtype={values.dtype.name!r})"

    yield "mx.npx.set_np()" if module == "np" else 'mx.npx.set_np(mx.__version__ > "2", False)'
    yield from front_source.definitions(graph.nodes[0])
    variables = front_source.variables(moment).items()
    yield from ("x = {", *(f"    {name!r}: {array(x)}," for name, x in variables), "}")
    if given := front_source.given_arrays(moment):
        yield f"given = [{', '.join(map(array, given))}]"
    yield from front_source.statements(moment)
    yield from front_source.backward(moment) if isinstance(action, Backward) else ()


def _built(graph: Graph, name: str = "net") -> Iterator[str]:
    if graph.front:
        return
    if graph.nodes and graph.nodes[0].facts.in_place:  # It can only be called directly.
        return
    for node in graph.nodes:
        for place, body in enumerate(node.subgraphs):
            yield from _built(body, f"{name}_{node.name}_{place}")
    yield f"v = {{name: mx.sym.var(name) for name in {list(graph.tensors)}}}"
    for node in graph.nodes:
        lowered = symbols.lower(node)
        bodies = [f"{name}_{node.name}_{place}" for place in range(len(node.subgraphs))]
        inputs = ", ".join([*bodies, *map(_edge, lowered.inputs)])
        arguments = f"{lowered.signature.name!r}, {node.name!r}, [{inputs}], {lowered.attrs}"
        yield f"v[{node.name!r}] = node({arguments})"
    outputs = ", ".join(map(_edge, graph.outputs))
    yield f"{name} = " + (
        f"mx.sym.Group([{outputs}])" if outputs else f"v[{graph.nodes[-1].name!r}]"
    )


def _action(moment: Moment, quantized: Quantized | None, finding: Finding | None) -> Iterator[str]:
    if moment.program.graph.front:
        is_call = isinstance(moment.action, Call | Backward | WriteInto)
        yield from _front_end(moment) if is_call else ()
        return
    action, graph, memory = moment.action, moment.program.graph, moment.program.memory
    match action:
        case Infer():
            shapes = {name: values.shape for name, values in graph.data.items()}
            dtypes = ", ".join(f"{n!r}: {_dtype(v.dtype.name)}" for n, v in graph.data.items())
            yield f"shapes = net.infer_shape_partial(**{shapes})[1]"
            yield f"dtypes = net.infer_type_partial(**{{{dtypes}}})[1]"
        case Fuse(subgraph) if subgraph:
            yield from (*_inputs(graph, graph.data, ""), _fused("net", subgraph))
        case Partition(operators):
            yield f"net = partitioned(net, {[signature(name).name for name in operators]})"
        case Quantize(setting):
            yield from _inputs(
                graph, {n: graph.data[n] for n in parameter_names(graph)}, "", "params"
            )
            table = dict(quantized.table) if quantized else {}
            excluded = list(quantized.excluded if quantized else action.in_float)
            how = f"{setting.dtype!r}, {setting.mode!r}, {setting.granularity!r}, {excluded}"
            yield f"ranges = {_numbers(repr(table))}  # by {setting.calibrator}"
            yield f"net, params = quantize(net, params, ranges, {how})"
        case Sample():
            yield from (*_inputs(graph, graph.data, memory), "block = Block(net)")
            yield f"with mx.autograd.{'train' if action.training else 'predict'}_mode():"
            yield f"    *samples, outputs = [block(x) for _ in range({action.count})]"
        case Call():
            yield from _call(moment, action, finding)
        case Backward(heads):
            yield f"heads = [{', '.join(_laid_out(head, memory) for head in heads)}]"
            if action.sparse_heads:
                yield "heads = [head.tostype(y.stype) for head, y in zip(heads, outputs)]"
            mode = f"train_mode={moment.call.training}" + ", retain_graph=True" * action.keeps_graph
            if isinstance(action, BackwardTwice):
                yield from _inputs(graph, action.weights, "", "weights")
                yield f"grads = backward_twice(outputs, heads, x, grads, weights, {mode})"
            elif moment.interface == "executor":
                yield "executor.backward(heads)"
            else:
                yield f"mx.autograd.backward(outputs[:{len(heads)}], heads, {mode})"
        case WriteInto(marks, onto, shared):
            yield from _inputs(graph, graph.data, memory)
            yield f"outputs = [{', '.join(_laid_out(mark, memory) for mark in marks)}]"
            yield from [f"outputs[0] = x[{onto!r}]"] * bool(onto)
            yield from [f"outputs[{shared[1]}] = outputs[{shared[0]}]"] if shared else ()
            yield _invoked(graph)
        case Reload():
            yield 'net = (getattr(mx.sym, "fromjson", None) or mx.sym.load_json)(net.tojson())'
        case TapConversions(data):
            yield from (*_inputs(graph, data, ""), "x.update(params)", "taps = conversions(net, x)")
        case Redraw():
            yield from _inputs(graph, graph.data, memory)
            yield "draw = lambda: Block(net)(x)[0].asnumpy().tobytes()"
            yield from ["mx.autograd.set_training(True)"] * graph.has_training_mode
            seed = f"mx.random.seed({moment.program.seed})"
            yield f"draws = [{seed} or [draw() for _ in range({DRAWS})] for _ in range(2)]"
        case RunOther(other, subgraph):
            yield from (*_built(other, "other"), *_inputs(other, other.data, memory))
            yield from [_fused("other", subgraph)] if subgraph else ()
            yield "Block(other)(x)[0].wait_to_read()"
        case Hybridize() | CallThrough():
            pass  # The next call makes the block.


def _call(moment: Moment, call: Call, finding: Finding | None) -> Iterator[str]:
    graph, is_first = moment.program.graph, len(moment.calls) == 1
    data = call.data if moment.int8 and call.data else {**graph.data, **(call.data or {})}
    if is_first or not call.reuses_arrays:
        yield from _inputs(graph, data, moment.program.memory)
        yield from ["x.update({name: y.copy() for name, y in params.items()})"] * bool(moment.int8)
    if graph.nodes[0].facts.in_place:
        inputs = symbols.lower(graph.nodes[0]).inputs
        names = [inputs[place] for place in graph.nodes[0].facts.in_place]
        yield from (f"outputs = [x[name] for name in {names}]", _invoked(graph))
        return
    if call.rounds > 1:
        yield f"outputs = worst_of({call.rounds}, net, x, callers={call.callers})"
        return
    if is_first and moment.interface == "imperative":
        yield from _imperative(graph)
    elif moment.interface == "block" and all(c.rounds > 1 for c in moment.calls[:-1]):
        flags = (flag for flag in ("static_alloc", "static_shape") if getattr(moment.block, flag))
        parameters = [str(moment.block.parameters_of(graph))] * moment.block.has_parameters
        arguments = ["net", *parameters, *(f"{flag}=True" for flag in flags)]
        yield f"block = Block({', '.join(arguments)})"
    if call.wanted or moment.interface == "executor":
        held = {name: np.full_like(data[name], HELD) for name in call.wanted}
        yield from _inputs(graph, held, moment.program.memory, "grads", call.storages)
    if call.wanted and moment.interface != "executor":
        marked = f"[x[name] for name in grads], [*grads.values()], {[*call.requests.values()]}"
        yield f"mx.autograd.mark_variables({marked})"
    if moment.interface == "executor":
        yield f"executor, outputs = bound(net, x, grads, {call.requests}, {call.training})"
    elif call.wanted:
        yield f"with mx.autograd.record(train_mode={call.training}):\n    outputs = block(x)"
    elif finding and finding.symptom is Symptom.NOT_EXECUTED:
        yield "log = printed_by(lambda: block(x)[0].wait_to_read())"
    else:
        yield "with mx.autograd.train_mode():\n    " * call.training + "outputs = block(x)"


def _imperative(graph: Graph) -> Iterator[str]:
    yield "def block(x):\n    v = dict(x)"
    for node in graph.nodes:
        lowered = symbols.lower(node)
        inputs = ", ".join(map(_edge, lowered.inputs))
        arguments = f"{lowered.signature.name!r}, [{inputs}], {lowered.attrs}"
        yield f"    v[{node.name!r}] = invoke({arguments})"
    outputs = ", ".join(map(_edge, graph.outputs))
    yield "    return " + (f"[{outputs}]" if outputs else f"v[{graph.nodes[-1].name!r}]")


def _fused(name: str, subgraph: Subgraph) -> str:
    options = "".join(f", {option}={value!r}" for option, value in subgraph.options.items())
    backend, arguments = subgraph.backend, f"dict(x), dict(x), mx.cpu(){options}"
    if subgraphs.is_onednn(backend):
        return f"{name} = optimized({name}, {backend.replace('MKLDNN', 'ONEDNN')!r}, {arguments})"
    return f"{name} = {name}.optimize_for({backend!r}, {arguments})"


def _invoked(graph: Graph) -> str:
    lowered = symbols.lower(graph.nodes[0])
    inputs = ", ".join(f"x[{source!r}]" for source in lowered.inputs)
    return f"invoke({lowered.signature.name!r}, [{inputs}], {lowered.attrs}, outputs)"


def _inputs(
    graph: Graph,
    data: Data,
    memory: str,
    name: str = "x",
    storages: Mapping[str, str] | None = None,
) -> Iterator[str]:
    storages = graph.storages if storages is None else storages
    yield f"{name} = {{"
    for variable, values in data.items():
        stored = f".tostype({storages[variable]!r})" if variable in storages else ""
        yield f"    {variable!r}: {_laid_out(values, memory)}{stored},"
    yield "}"


def _laid_out(values: Array, memory: str) -> str:
    is_view, is_blocked = arrangement(values, memory)
    text = _array(np.concatenate([values[-1:], values]) if is_view else values)
    return (f"blocked({text})" if is_blocked else text) + "[1:]" * is_view


def _array(array: Array) -> str:
    dtype = array.dtype.name
    if dtype == "bfloat16":
        return f"mx.nd.Cast(mx.nd.array({_values(array)}), dtype={_dtype(dtype)})"
    return f"mx.nd.array({_values(array)}, dtype={dtype!r})"


def _values(array: Array) -> str:
    shortest = array if array.dtype.name.startswith("float") else widen(array)
    if _namers:
        return _namers[-1](shortest)
    flat = list(map(str, shortest.ravel()))
    period = next((n for n in range(1, 10) if flat[n:] == flat[:-n]), len(flat))
    listed = _numbers(", ".join(flat[:period]))
    return f"np.resize(np.array([{listed}], {shortest.dtype.name!r}), {array.shape})"


def _numbers(text: str) -> str:
    return re.sub(r"\b(inf|nan)\b", r"np.\1", text)


def _dtype(name: str) -> str:
    return 'np.dtype([("bfloat16", np.uint16)])' if name == "bfloat16" else repr(name)


def _verdict(step: Step, finding: Finding, code: EntryCode) -> Iterable[str]:
    """An exception, a crash or a hang needs none."""
    scope, value = step.scope, finding.value
    match finding.symptom:
        case Symptom.ACCEPTED:
            return ['raise AssertionError(f"illegal input was accepted: {outputs}")']
        case Symptom.UNSEEDED | Symptom.REPEATS:
            return ["assert draws[0] == draws[1] and len(set(draws[0])) > 1"]
        case Symptom.STORAGE:
            return [f"assert outputs[0].stype == {documented_storage(scope)!r}, outputs[0].stype"]
        case Symptom.MALFORMED:
            part, name = str(value.name).split(" ", 1)
            arrays = {"output": f"outputs[{name}]", "gradient": f"grads[{name!r}]"}
            return [f"assert is_well_formed({arrays.get(part, f'x[{name!r}]')})"]
        case Symptom.DISTRIBUTION:
            return [*_sorted_draws(scope.moment, str(value.name), code), *_asserted(finding)]
        case Symptom.NOT_EXECUTED:
            ran = [primitive.kind for primitive in scope.seen.primitives]
            kinds = '[after.split(",")[1] for after in log.split(",exec,")[1:]]'
            return ["print(log)", f"assert {kinds} != {ran}"]
        case Symptom.COUNT | Symptom.SHAPE | Symptom.DTYPE | Symptom.OVERLAP if (
            not finding.evidence
        ):
            is_inferred = isinstance(scope.moment.action, Infer)
            got = "zip(shapes, dtypes)" if is_inferred else "[(y.shape, y.dtype) for y in outputs]"
            forms = [(right.values.shape, right.dtype) for right in scope.answers.outputs()]
            name = "(np.dtype(dtype).names or [np.dtype(dtype).name])[0]"
            return [
                f"forms = [(shape, {name}) for shape, dtype in {got}]",
                f"assert forms == {forms}, forms",
            ]
    if value.part is Part.GRAPH:
        made = scope.seen.fused or (scope.quantized and scope.quantized.graph)
        assert made
        wrong = [(n.facts.operator, sorted(filter(_tells, n.attrs))) for n in made.nodes]
        return [f"assert outline(net) != {wrong}, outline(net)"]
    return _compared(finding, code) if value.part is not Part.ACTION else []


def _tells(attribute: str) -> bool:
    """As `outline` in the script has it."""
    return attribute.startswith(("with_", "quantized", "min_calib"))


def _sorted_draws(moment: Moment, law: str, code: EntryCode) -> Iterator[str]:
    node = moment.graph.nodes[-1]
    given = {**node.attrs, "training": moment.call.training, "release": node.release}
    calls = "[*samples, outputs]" if isinstance(moment.action, Sample) else "[outputs]"
    yield from code.draws
    yield f"args = {{**{given}, **{{n: values(x[v]) for n, v in {dict(node.inputs)}.items()}}}}"
    yield f"draws = [by_name(recover, args, outputs=[*map(values, ys)]) for ys in {calls}]"
    yield f"got = np.sort(by_name(laws, args, draws=np.array(draws))[{law!r}][0], None)"


def _compared(finding: Finding, code: EntryCode) -> Iterator[str]:
    name = finding.value.name
    if finding.value.part is Part.OUTPUT and code.canonical:
        yield "# The operator is free to choose signs or an order, so this fixes them."
        yield from code.canonical
        yield "forms = canonical(*map(values, outputs))"
        yield f"got = (forms if isinstance(forms, (tuple, list)) else [forms])[{name}]"
    else:
        array = {
            Part.OUTPUT: f"outputs[{name}]",
            Part.GRADIENT: f"grads[{name!r}]",
            Part.INPUT: f"x[{name!r}]",
            Part.HEAD: f"heads[{name}]",
            Part.CONVERSION: f"taps[{name!r}][0]",
        }
        yield f"got = values({array[finding.value.part]})"
    yield from _asserted(finding)


def _asserted(finding: Finding) -> Iterator[str]:
    name, evidence = finding.value.name, finding.evidence
    yield 'print("got", got)'
    if evidence is None:
        yield f"assert all(np.isfinite(values(y)).all() for y in taps[{name!r}])"
        return
    is_element = isinstance(evidence.where, tuple)
    got = (
        f"got[{evidence.where}]"
        if is_element
        else f"np.sum(got * {_values(np.asarray(evidence.where))})"
    )
    right = _numbers(repr(evidence.expected))
    if evidence.allowed:
        yield f"np.testing.assert_allclose({got}, {right}, rtol=0, atol={evidence.allowed:.3g})"
    else:
        yield f"np.testing.assert_equal({got}.item(), {right})"
