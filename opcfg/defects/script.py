"""Runs a defect's reproduction, and makes it into a file that stands alone."""

import re
import textwrap

from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet
from opcfg.checks.result import Finding

_NATIVE = 'os.environ["MXNET_ONEDNN_ENABLED"] = os.environ["MXNET_MKLDNN_ENABLED"] = "0"\n'
_PREAMBLE = """\
import ctypes, os, sys, types
import numpy as np

os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
{native}np.bool, np.int = bool, int  # MXNet predates NumPy 1.24 and Python 3.12
if sys.version_info >= (3, 12):
    sys.modules["distutils"] = types.ModuleType("distutils")
    sys.modules["distutils.version"] = types.SimpleNamespace(LooseVersion=str, StrictVersion=str)
import mxnet as mx
"""

# What reproductions may use besides `mx` and `np`. A printed one carries those that it names.
_HELPERS = {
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
def gradients(operator, *inputs, request="write", training=True, before=0, **attrs):
    """The gradients of the first output's sum, in buffers that hold `before` at the start."""
    arrays = [x if isinstance(x, mx.nd.NDArray) else array(x) for x in inputs]
    for x in arrays:
        x.attach_grad(request)
        x.grad[:] = before
    with mx.autograd.record(train_mode=training):
        y = call(operator, *arrays, **attrs)
    (y[0] if isinstance(y, list) else y).backward(train_mode=training)
    return [x.grad.astype("float32").asnumpy() for x in arrays]
''',
    "run": '''
def run(net, fuse=False, reload=False, options={}, **shapes):
    """A symbol's outputs on fixed random inputs of these shapes; MXNet infers the other shapes."""
    arguments, _, states = net.infer_shape(**shapes)
    sizes = dict(zip(net.list_arguments() + net.list_auxiliary_states(), arguments + states))
    random = np.random.RandomState(0)
    x = {name: array(random.normal(size=sizes[name]).astype("f")) for name in sorted(sizes)}
    x.update({name: x[name].abs() + 0.5 for name in x if name.endswith("_var")})
    if fuse:
        backend = "MKLDNN" if mx.__version__ < "2" else "ONEDNN"
        aux = {name: x[name] for name in net.list_auxiliary_states()}
        net = net.optimize_for(backend, dict(x), aux, mx.cpu(), **options)
    if reload:
        net = (getattr(mx.sym, "fromjson", None) or mx.sym.load_json)(net.tojson())
    outputs = mx.nd.CachedOp(net)(*[x[name] for name in net.list_inputs()])
    return [y.asnumpy() for y in (outputs if isinstance(outputs, list) else [outputs])]
''',
    "same_when_fused": """
def same_when_fused(net, **arguments):
    unfused = run(net, **{**arguments, "reload": False})
    for got, right in zip(run(net, fuse=True, **arguments), unfused):
        np.testing.assert_allclose(got, right, rtol=1e-3, atol=1e-3)
""",
    "array": '''
def array(values):
    """NumPy values keep their dtype; lists and numbers become float32."""
    mx.set_np_shape(True)
    values = np.asarray(values, getattr(values, "dtype", "float32"))
    return mx.nd.array(values, dtype=values.dtype)
''',
}


def preamble(native: bool) -> str:
    return _PREAMBLE.format(native=_NATIVE * native)


def _with_helpers(script: str) -> str:
    script, helpers = textwrap.dedent(script).strip("\n"), dict[str, str]()
    while needed := {
        name: code
        for name, code in _HELPERS.items()
        if name not in helpers
        and re.search(rf"(?<![.\w]){name}\b", script + "".join(helpers.values()))
    }:
        helpers |= needed
    return (
        "".join(code for name, code in _HELPERS.items() if name in helpers)
        + f"\n{script}\nmx.nd.waitall()\n"
    )


def standalone(script: str, native: bool) -> str:
    return preamble(native) + _with_helpers(script)


def run_script(script: str) -> Finding | None:
    """How a standalone script fails, if it does. This is for a worker, which it may kill."""
    load_mxnet()
    try:
        exec(compile(script, "<script>", "exec"), {})
    except AssertionError as error:
        return Finding("assertion", str(error))
    except Exception as error:
        return Finding("exception", error_text(error))
    return None
