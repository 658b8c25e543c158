"""The functions that a printed program may need. A script carries only those that it names."""

import re
import textwrap
from collections.abc import Mapping


def with_helpers(script: str, helpers: Mapping[str, str]) -> str:
    script, used = textwrap.dedent(script).strip("\n"), dict[str, str]()
    while needed := {
        name: code
        for name, code in helpers.items()
        if name not in used and re.search(rf"(?<![.\w]){name}\b", script + "".join(used.values()))
    }:
        used |= needed
    return "".join(code for name, code in helpers.items() if name in used) + f"\n{script}\n"


HELPERS = {
    "handle": '''
def handle(operator):
    """An operator by its registered name, with no Python wrapper in between."""
    found = ctypes.c_void_p()
    mx.base._LIB.NNGetOpHandle(operator.encode(), ctypes.byref(found))
    return found.value
''',
    "node": """
def node(operator, name, inputs, attrs):
    create = mx.sym._internal._symbol_creator
    return create(handle(operator), inputs, None, [*attrs], [*attrs.values()], name, False, False)
""",
    "invoke": """
def invoke(operator, inputs, attrs, out=None):
    run = mx.nd._internal._imperative_invoke
    y = run(handle(operator), inputs, [*attrs], [*attrs.values()], out, False, False)
    return y if isinstance(y, list) else [y]
""",
    "bound": '''
def bound(net, x, buffers, requests, training):
    """An executor after its forward pass, and its outputs."""
    requests = {name: requests.get(name, "null") for name in net.list_arguments()}
    bind = getattr(net, "bind", None) or net._bind
    executor = bind(mx.cpu(), x, buffers or None, requests, x)
    outputs = executor.forward(training)
    return executor, executor._get_outputs() if mx.__version__ < "2" else outputs
''',
    "optimized": '''
def optimized(net, backend, *arrays, **options):
    """Through one of oneDNN's backends. Before MXNet 1.9, `optimize_for` raises for those."""
    backend = backend.replace("ONEDNN", "MKLDNN") if mx.__version__ < "2" else backend
    if mx.__version__ < "1.9":
        return net.get_backend_symbol(backend)
    return net.optimize_for(backend, *arrays, **options)
''',
    "partitioned": '''
def partitioned(net, operators):
    """Wraps these operators in subgraph nodes, as an extension's backend would."""
    names = mx.base.c_str_array(operators)
    mx.base._LIB.MXSetSubgraphPropertyOpNamesV2(b"default", len(operators), names)
    return net.optimize_for("default")
''',
    "Block": '''
def Block(net, parameters=(), **flags):
    """A function from the inputs by name to a list of outputs."""
    count = len(net)
    if not net.list_inputs():  # A block needs one.
        net = mx.sym.Group([net, mx.sym.identity(mx.sym.var("anchor"))])
    inputs = [name for name in net.list_inputs() if name not in parameters]
    block = mx.gluon.SymbolBlock(net, [mx.sym.var(name) for name in inputs])
    block.hybridize(**flags)
    def run(x):
        for name, parameter in block.params.items():
            parameter._data = [x[name]]
        try:
            y = block(*[x[name] if x else mx.nd.ones(1) for name in inputs])
        except mx.MXNetError as error:  # MXNet 1 runs some operators only in an executor.
            if "non-differentiable" not in str(error):
                raise
            y = net.bind(mx.cpu(), x, grad_req="null", aux_states=x)
            y = y.forward(mx.autograd.is_training())
        return (y if isinstance(y, list) else [y])[:count]
    return run
''',
    "values": """
def values(x):
    x = (x.astype("float32") if np.dtype(x.dtype).names else x).asnumpy()  # bfloat16 has a name
    return x.astype("float64") if x.dtype.kind == "f" else x
""",
    "worst_of": '''
def worst_of(rounds, net, x, callers):
    """The outputs that stray most from a call alone. Callers share all inputs but the first."""
    from concurrent.futures import ThreadPoolExecutor
    from threading import Barrier
    blocks, gate, first = [Block(net) for _ in range(callers)], Barrier(callers), next(iter(x), "")
    fresh = lambda: {name: y.copy() for name, y in x.items()}
    alone = [block(fresh()) for block in blocks][0]
    def call(block, inputs):
        gate.wait()
        outputs = block(inputs)
        return np.nan_to_num(abs(1.0 * values(outputs[0]) - right), nan=np.inf).max(), outputs
    right, results = values(alone[0]), [(0, alone)]
    with ThreadPoolExecutor(callers) as pool:
        for shared in (fresh() for _ in range(20 * rounds)):
            others = [{**shared, first: mx.nd.array(np.roll(values(y), 1), dtype=y.dtype)}
                      for y in [x.get(first)] * (callers - 1)]
            results.append(list(pool.map(call, blocks, [shared, *others]))[0])
    return max(results, key=lambda result: result[0])[1]
''',
    "backward_twice": '''
def backward_twice(outputs, heads, x, grads, weights, train_mode):
    """The gradients of sum(weights * gradients), for the variables and the head gradients."""
    for head in heads:
        head.attach_grad()
    for grad in grads.values():
        grad[:] = 0
    with mx.autograd.record(train_mode):
        first = mx.autograd.grad(outputs[: len(heads)], [x[name] for name in weights], heads,
                                 create_graph=True, train_mode=train_mode)
    mx.autograd.backward(first, [*weights.values()], train_mode=train_mode)
    return {**grads, **{f"head {port}": head.grad for port, head in enumerate(heads)}}
''',
    "is_well_formed": '''
def is_well_formed(x):
    """Whether a sparse array has an index for each value, in range, sorted and unique."""
    indices, size = x.indices.asnumpy(), x.shape[x.stype == "csr"]
    ends = x.indptr.asnumpy() if x.stype == "csr" else np.array([0, len(indices)])
    rows = [indices[start:end] for start, end in zip(ends, ends[1:])]
    return (len(rows) == (x.shape[0] if x.stype == "csr" else 1) and ends[0] == 0
            and ends[-1] == len(indices) == len(x.data) and (np.diff(ends) >= 0).all()
            and all((np.diff([-1, *row, size]) > 0).all() for row in rows))
''',
    "by_name": '''
def by_name(function, args, **more):
    """Calls the function with those of the arguments that it takes."""
    import inspect
    takes, args = inspect.getfullargspec(function), {**args, **more}
    return function(**{k: v for k, v in args.items() if takes.varkw or k in takes.args})
''',
    "blocked": '''
def blocked(x):
    """As a convolution leaves it: the same values, in oneDNN's own layout."""
    x, channels = x if isinstance(x, mx.nd.NDArray) else mx.nd.array(x), x.shape[1]
    kernel, groups = (1,) * (x.ndim - 2), channels if x.ndim == 4 else 1
    identity = np.tile(np.eye(channels // groups), (groups, 1))
    weight = mx.nd.array(identity.reshape(identity.shape + kernel), dtype="float32")
    return mx.nd.Convolution(x, weight, kernel=kernel, num_filter=channels, num_group=groups,
                             no_bias=True)
''',
    "quantize": '''
def quantize(net, params, ranges, dtype, mode, granularity, excluded):
    """As `quantize_net` does it, with these ranges in place of its calibration."""
    from mxnet.contrib import quantization
    net = optimized(net, "ONEDNN_QUANTIZE")
    net, _ = quantization._quantize_symbol(
        net, mx.cpu(), excluded_symbols=excluded, quantized_dtype=dtype, quantize_mode=mode,
        offline_params=[name for name in net.list_arguments() if name in params],
        quantize_granularity=granularity)
    net = optimized(quantization._calibrate_quantized_sym(net, ranges), "ONEDNN_QUANTIZE")
    for name, x in list(params.items()):
        made = mx.nd.contrib.quantize(x, x.min().reshape(1), x.max().reshape(1), out_type="int8")
        params.update(zip([name + "_quantize" + end for end in ("", "_min", "_max")], made))
    for name, (low, high) in ranges.items():
        params.update({name + "_min": mx.nd.array([low]), name + "_max": mx.nd.array([high])})
    return net, params
''',
    "conversions": '''
def conversions(net, x):
    """The outputs of each quantize, dequantize and requantize."""
    import json
    nodes = json.loads(net.tojson())["nodes"]
    names = [n["name"] for n in nodes if n["op"].endswith(("quantize", "quantize_v2"))]
    taps = {name: [y for y in net.get_internals() if y.name == name] for name in names}
    return {name: Block(mx.sym.Group([*ys, *ys[0].get_children()]))(x)[: len(ys)]
            for name, ys in taps.items()}
''',
    "outline": '''
def outline(net):
    """Each operator, with the attributes that tell how it is fused and quantized."""
    import json
    telling = ("with_", "quantized", "min_calib")
    return [(n["op"], sorted(name for name in n.get("attrs", {}) if name.startswith(telling)))
            for n in json.loads(net.tojson())["nodes"] if n["op"] != "null"]
''',
    "printed_by": '''
def printed_by(work):
    """What C code prints meanwhile."""
    import tempfile
    with tempfile.TemporaryFile() as file:
        stdout = os.dup(1)
        os.dup2(file.fileno(), 1)
        work()
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        file.seek(0)
        return file.read().decode()
''',
}
