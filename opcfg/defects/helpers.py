"""What reproductions may use besides `mx` and `np`. A printed one carries those that it names."""

from opcfg.trial import script_parts

HELPERS = {
    "close": """
def close(got, right, rtol=1e-5, atol=0):
    got, right = (
        (x.astype("float32") if np.dtype(x.dtype).names else x).asnumpy()  # bfloat16 has a name
        if isinstance(x, mx.nd.NDArray) else x
        for x in (got, right)
    )
    np.testing.assert_allclose(got, right, rtol=rtol, atol=atol)
""",
    "call": '''
def call(operator, *inputs, out=None, **attrs):
    """Runs an operator by its registered name, with no Python wrapper in between."""
    mx.set_np_shape(True)
    arrays = [x if isinstance(x, mx.nd.NDArray) else array(x) for x in inputs]
    handle = ctypes.c_void_p()
    for name in (operator, operator.replace("_npi_", "_np_")):  # as MXNet 1 spells some
        if mx.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)) == 0:
            invoke = mx.nd._internal._imperative_invoke
            return invoke(handle.value, arrays, [*attrs], [*attrs.values()], out, False, False)
    raise LookupError(operator)
''',
    "gradients": '''
def gradients(operator, *inputs, request="write", training=True, before=0, only=None, head=None,
              **attrs):
    """The gradients of the first output's sum, in buffers that hold `before` at the start."""
    arrays = [x if isinstance(x, mx.nd.NDArray) else array(x) for x in inputs]
    wanted = arrays if only is None else [arrays[only]]
    for x in wanted:
        x.attach_grad(request)
        x.grad[:] = before
    with mx.autograd.record(train_mode=training):
        y = call(operator, *arrays, **attrs)
    head = head if head is None or isinstance(head, mx.nd.NDArray) else array(head)
    (y[0] if isinstance(y, list) else y).backward(head, train_mode=training)
    return [x.grad.astype("float32").asnumpy() for x in wanted]
''',
    "second_gradients": '''
def second_gradients(operator, x, head, **attrs):
    """The gradients of the sum of x's gradient: by x, and by the head gradient."""
    x, head = array(x), array(head)
    x.attach_grad(), head.attach_grad()
    with mx.autograd.record():
        first = mx.autograd.grad(call(operator, x, **attrs), [x], head, True, True)[0]
    first.backward()
    return x.grad, head.grad
''',
    "adds_gradients": """
def adds_gradients(*operator, **attrs):
    right = gradients(*operator, **attrs)
    for got, written in zip(gradients(*operator, request="add", before=5, **attrs), right):
        close(got, written + 5, atol=1e-3)
""",
    "writes_gradients": """
def writes_gradients(*operator, **attrs):
    for got, right in zip(gradients(*operator, before=5, **attrs), gradients(*operator, **attrs)):
        close(got, right, atol=1e-3)
""",
    "hybridized": '''
def hybridized(function, x, reload=False):
    """`function(F, x)` in a hybridized block, or in what that block's exported file gives back."""
    import tempfile
    if mx.__version__ < "2":
        methods = {"hybrid_forward": lambda self, F, x: function(F, x)}
    else:
        methods = {"forward": lambda self, x: function(mx, x)}
    block = type("Net", (mx.gluon.HybridBlock,), methods)()
    block.hybridize()
    y = block(x)
    if reload:
        with tempfile.TemporaryDirectory() as folder:
            block.export(folder + "/net")
            y = mx.gluon.SymbolBlock.imports(folder + "/net-symbol.json", ["data"])(x)
    return y.asnumpy()
''',
    "ramp": """
def ramp(*shape, dtype="float32"):
    return np.linspace(1, 2, int(np.prod(shape)), dtype=dtype).reshape(shape)
""",
    "bfloat16": """
def bfloat16(values):
    return call("Cast", values, dtype="bfloat16")
""",
    "blocked": script_parts.HELPERS["blocked"],
    "optimized": script_parts.HELPERS["optimized"],
    "run": '''
def run(net, fuse=False, reload=False, options={}, **shapes):
    """A symbol's outputs on fixed random inputs of these shapes; MXNet infers the other shapes."""
    arguments, _, states = net.infer_shape(**shapes)
    sizes = dict(zip(net.list_arguments() + net.list_auxiliary_states(), arguments + states))
    random = np.random.RandomState(0)
    x = {name: array(random.normal(size=sizes[name]).astype("f")) for name in sorted(sizes)}
    x.update({name: x[name].abs() + 0.5 for name in x if name.endswith("_var")})
    if fuse:
        aux = {name: x[name] for name in net.list_auxiliary_states()}
        net = optimized(net, "ONEDNN", dict(x), aux, mx.cpu(), **options)
    if reload:
        net = (getattr(mx.sym, "fromjson", None) or mx.sym.load_json)(net.tojson())
    outputs = mx.nd.CachedOp(net)(*[x[name] for name in net.list_inputs()])
    return [y.asnumpy() for y in (outputs if isinstance(outputs, list) else [outputs])]
''',
    "bound_and_run": '''
def bound_and_run(net, **shapes):
    """In an executor, which on MXNet 1 also takes operators that have no gradient."""
    bind = getattr(net, "simple_bind", None) or net._simple_bind
    return bind(mx.cpu(), grad_req="null", **shapes).forward()
''',
    "same_when_fused": """
def same_when_fused(net, **arguments):
    unfused = run(net, **{**arguments, "reload": False})
    for got, right in zip(run(net, fuse=True, **arguments), unfused):
        np.testing.assert_allclose(got, right, rtol=1e-3, atol=1e-3)
""",
    "similar_in_int8": '''
def similar_in_int8(net, unsigned=(), scales=(1,), calibrate=True, dtype="auto", **arguments):
    """Quantizes as `quantize_net` does. Tuples are input shapes; the rest goes to the quantizer."""
    from mxnet.contrib import quantization as q
    mx.npx.reset_np()
    is_1x = mx.__version__ < "2"
    shapes = {k: arguments.pop(k) for k, v in list(arguments.items()) if isinstance(v, tuple)}
    sizes, _, states = net.infer_shape(**shapes)
    random, x = np.random.RandomState(0), {}
    for name, size in zip(net.list_arguments() + net.list_auxiliary_states(), sizes + states):
        values = random.normal(size=size).astype("f")
        x[name] = np.abs(values) if name in unsigned or name.endswith("_var") else values
        if name.endswith("weight"):
            x[name][:, 1::2] = 0  # so that no int16 sum overflows on a CPU without VNNI
    params = {name: array(x[name]) for name in x if not name.startswith("data")}

    def runner(net, params, hook=None):
        def inputs(scale):
            return {n: params[n] if n in params else array(x[n] * scale) for n in net.list_inputs()}
        if is_1x:
            bound = net.bind(mx.cpu(), inputs(1), grad_req="null", aux_states=inputs(1))
            if hook:
                bound.set_monitor_callback(hook, monitor_all=True)
            fresh = lambda scale: {n: v for n, v in inputs(scale).items() if n not in params}
            return lambda scale: bound.forward(**fresh(scale))[0].asnumpy()
        block = mx.gluon.SymbolBlock(net, [mx.sym.var(name) for name in net.list_inputs()])
        block.hybridize(static_alloc=not hook, static_shape=not hook)
        if hook:
            block.register_op_hook(hook, monitor_all=True)
        first = lambda y: y[0] if isinstance(y, list) else y
        return lambda scale: first(block(*inputs(scale).values())).asnumpy()

    fused = optimized(net, "ONEDNN_QUANTIZE")
    quantized, layers = q._quantize_symbol(
        fused, mx.cpu(), offline_params=list(params), quantized_dtype=dtype, quantize_mode="full",
        **arguments)
    collector = q._LayerOutputMinMaxCollector(dtype, layers)
    if calibrate:
        runner(fused, params, collector.collect)(scales[0])
    quantized = q._calibrate_quantized_sym(quantized, collector.min_max_dict)
    made = {**params, **q._quantize_params(quantized, params, collector.min_max_dict)}
    quantized = optimized(quantized, "ONEDNN_QUANTIZE")
    in_int8, in_float = runner(quantized, made), runner(net, params)
    for scale in scales:
        right = in_float(scale)
        np.testing.assert_allclose(in_int8(scale), right, atol=0.08 * np.abs(right).max())
    return quantized
''',
    "array": '''
def array(values):
    """NumPy values keep their dtype; lists and numbers become float32."""
    mx.set_np_shape(True)
    values = np.asarray(values, getattr(values, "dtype", "float32"))
    return mx.nd.array(values, dtype=values.dtype)
''',
}
