"""Says whether plain MXNet runs exported models rightly. It never imports opcfg.

Each line of standard input is a JSON list of a model's prefix and a .npz file. That holds `data`,
the input's `name`, and `rightN` and `allowedN` for each output. Each answer is a line of JSON: ""
if the model is right when plain, static and fused, or else what went wrong first.
"""

import gc
import json
import os
import signal
import sys
import warnings

import numpy as np

np.bool, np.int = bool, int  # MXNet needs these names, which NumPy has dropped.
warnings.simplefilter("ignore")

import mxnet as mx  # noqa: E402

IS_MXNET1 = mx.__version__.startswith("1.")
SECONDS = 120


def outputs(prefix, given, is_fused, is_static):
    """Those of two calls."""
    params = f"{prefix}-0000.params"
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", [str(given["name"])], params)
    data = (mx.nd.array if IS_MXNET1 else mx.np.array)(given["data"])
    flags = {"static_alloc": is_static, "static_shape": is_static}
    if is_fused:
        net.optimize_for(data, backend="MKLDNN" if IS_MXNET1 else "ONEDNN", **flags)
    else:
        net.hybridize(**flags)
    for _ in range(2):
        results = net(data)
        yield [y.asnumpy() for y in (results if isinstance(results, list | tuple) else [results])]


def difference(got, given):
    if len(got) != sum(name.startswith("right") for name in given):
        return f"{len(got)} outputs"
    for port, y in enumerate(got):
        right = given[f"right{port}"]
        if y.shape != right.shape:
            return f"output {port} has the shape {y.shape}"
        if not (np.abs(y - right) <= given[f"allowed{port}"]).all():
            return f"output {port} is off by {np.abs(y - right).max():.3g}"
    return ""


def fault(prefix, given):
    for is_fused, is_static in ((False, False), (False, True), (True, False), (True, True)):
        way = f"fused={is_fused}, static={is_static}"
        try:
            for got in outputs(prefix, given, is_fused, is_static):
                if wrong := difference(got, given):
                    return f"{way}: {wrong}"
        except Exception as error:
            return f"{way}: {str(error).strip().splitlines()[-1][:200]}"
    return ""


def in_a_fork(prefix, path):
    """So that a crash or a hang is an answer."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        signal.alarm(SECONDS)
        os.write(writing, json.dumps(fault(prefix, dict(np.load(path)))).encode())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return answer or json.dumps(f"the process ended with status {status}")


if __name__ == "__main__":
    gc.freeze()  # or each fork would copy every object
    for line in sys.stdin:
        print(in_a_fork(*json.loads(line)), flush=True)
