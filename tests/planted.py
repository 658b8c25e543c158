"""A real CustomOp that should give x * x, and has whichever fault a test asks for."""

import os
import signal
import time

from opcfg import POINTWISE, Op, normal
from opcfg.defects.record import EDGE, Defect


def register(mx):
    armed = []

    class Square(mx.operator.CustomOp):
        def __init__(self, does):
            self.does = does

        def forward(self, is_train, req, in_data, out_data, aux):
            y = in_data[0].asnumpy() ** 2
            if self.does == "arm":
                armed.append(True)
            if self.does == "dawdle":
                time.sleep(0.5)
            if self.does == "raise":
                raise RuntimeError("planted")
            if self.does == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            if "double" in self.does:
                y = 2 * y
            if self.does == "offset":
                y = y + 1e-3
            if self.does == "first element":
                y.flat[0] = -1
            is_onednn = os.environ.get("MXNET_ONEDNN_ENABLED") != "0"
            if self.does in ("garbage", "garbage with oneDNN" * is_onednn) or (
                "once armed" in self.does and armed
            ):
                y = 41 - 3 * y
            self.assign(out_data[0], req[0], y)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            if self.does == "crash in backward":
                os.kill(os.getpid(), signal.SIGSEGV)
            if self.does == "armed in backward, garbage once armed":
                armed.append(True)
            slope = 7 if "steep" in self.does else 2
            request = "write" if "overwrite" in self.does else req[0]
            self.assign(in_grad[0], request, slope * in_data[0] * out_grad[0])

    @mx.operator.register("planted")
    class Properties(mx.operator.CustomOpProp):
        def __init__(self, does):
            super().__init__()
            self.does = does

        def create_operator(self, ctx, shapes, dtypes):
            return Square(self.does)


def entry(name, does):
    return Op(
        name,
        operator="Custom",
        setup=register,
        args={"data": (normal(3, 5),), "op_type": "planted", "does": does},
        reference=lambda data: data[0] ** 2,
        accuracy=POINTWISE,
        dtypes=["float32"],
    )


def defect(effect, name="planted", **fields):
    fields = {"operators": "Custom", "script": "assert False", **fields}
    return Defect(name, "A test's.", severity=EDGE, effect=effect, **fields)
