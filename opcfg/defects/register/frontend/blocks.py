"""Defects of hybridized blocks: what their trace leaves out, and what it keeps for too long."""

import re

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Corrupts, Raises
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import calls, in_gluon_mode, in_numpy_mode, under
from opcfg.graph.terms import same
from opcfg.numerics.arrays import Array

_BLOCK = "python/mxnet/gluon/block.py"
_DENSE = """
def dense(weight):
    layer = mx.gluon.nn.Dense(1, in_units=1, use_bias=False)
    layer.initialize(mx.init.Constant(weight))
    return layer
"""
_SLOPE = """
methods = {"forward" if is_numpy else "hybrid_forward": lambda *given: product(given[-1])}
net = type("Net", (mx.gluon.HybridBlock,), methods)()
net.hybridize()
x = A([3])
x.attach_grad()
with mx.autograd.record():
    y = net(x)
y.backward()
"""


def _is_hybridized(hybridized: bool) -> bool:
    return hybridized


def _rows_as_traced(x: Array, key: str) -> Array:
    """The trace had one row less."""
    return np.asarray(x[eval(f"np.arange({len(x) - 1})[{key}]")])


DEFECTS = [
    Defect(
        "reused-optimizer-shrinks-steps",
        "A new `Trainer` takes the scale that an earlier one has left in the optimizer for the "
        "user's. With one optimizer object, each further trainer divides by the batch size again.",
        severity=SERIOUS,
        source="python/mxnet/gluon/trainer.py: Trainer.__init__, _check_and_rescale_grad",
        operators="gluon.HybridBlock.optimizer.reused",
        effect=Computes(lambda x, v: v - x.sum() / 8 - x.sum() / 32),
        workaround="Give each trainer an optimizer of its own.",
        script=in_gluon_mode(
            _DENSE
            + """
net, optimizer = dense(0), mx.optimizer.SGD(learning_rate=1)
for trainer in range(2):
    with mx.autograd.record():
        y = net(A([[1]]))
    y.backward()
    mx.gluon.Trainer(net.collect_params(), optimizer).step(2)
close(net.weight.data(), [[-1]])
"""
        ),
    ),
    Defect(
        "imported-constants-are-trained",
        "`SymbolBlock.imports` makes every argument trainable, so fine-tuning an exported model "
        "changes what was frozen or a `Constant`, such as the mean of its inputs.",
        severity=SERIOUS,
        source=f"{_BLOCK}: SymbolBlock.__init__",
        operators="gluon.HybridBlock.imports.constant",
        effect=Computes(lambda x, v, w: x * (v - x.sum() * w / 2) * (w - x.sum() * v / 2)),
        workaround="Set `grad_req` to 'null' for those parameters.",
        debatable="The exported files do not say which arguments are constant.",
        script=in_gluon_mode(
            _DENSE
            + """
import tempfile
net = dense(1)
net.weight.grad_req = "null"
net.hybridize()
net(A([[1]]))
with tempfile.TemporaryDirectory() as folder:
    net.export(folder + "/net")
    files = folder + "/net-symbol.json", ["data"], folder + "/net-0000.params"
    (weight,) = mx.gluon.SymbolBlock.imports(*files).collect_params().values()
assert weight.grad_req == "null"
"""
        ),
    ),
    Defect(
        "trace-keeps-batch-size",
        "In a hybridized block, `x[-1]`, `x[1:]` and `x[:-1]` keep the rows that they had in the "
        "first call, so a longer batch or sequence silently gives others. `broadcast_arrays`, "
        "`vector_norm` and `SDMLLoss` raise for one.",
        severity=SERIOUS,
        source="python/mxnet/ndarray/ndarray.py: _at and _slice resolve the key against the shape",
        operators="np.ndarray.__getitem__ np.broadcast_arrays np.linalg.vector_norm "
        "gluon.loss.SDMLLoss",
        builds=(V2,),
        when=lambda moment: moment.data,
        effect=(
            Computes(_rows_as_traced, when=lambda key: re.fullmatch(r"-?\d*:?-?\d*", key)),
            Raises("broadcast|Cannot reshape", when=lambda key=None: key is None),
        ),
        workaround="Index with a tuple, as in `x[1:,]`.",
        script=in_numpy_mode("""
            last = type("Last", (mx.gluon.HybridBlock,), {"forward": lambda self, x: x[-1] * 1})()
            last.hybridize()
            last(mnp.arange(2))
            close(last(mnp.arange(3)), 2)
        """),
    ),
    Defect(
        "copied-layer-shares-identity",
        "`copy.deepcopy` of a layer keeps its parameters' identity. A `Trainer` then never updates "
        "the copy, and a hybridized network runs both layers with the weights of one.",
        severity=SERIOUS,
        source="python/mxnet/gluon/parameter.py: Parameter._uuid",
        operators=under("gluon.HybridBlock", "deepcopy deepcopy.trained"),
        builds=(V2,),
        effect=(
            Computes(lambda x, w: x * w * w, when=calls("gluon.HybridBlock.deepcopy")),
            Computes(
                lambda right, v, w, hybridized: (v if hybridized else right()[0], w),
                when=calls("gluon.HybridBlock.deepcopy.trained"),
            ),
        ),
        workaround="Construct each layer anew.",
        script=in_gluon_mode(f"""{_DENSE}
import copy
net = mx.gluon.nn.HybridSequential()
layers = [dense(2)]
layers.append(copy.deepcopy(layers[0]))
layers[1].weight.set_data(A([[3]]))
net.add(*layers)
net.hybridize()
close(net(A([[1]])), [[6]]) if is_numpy else None
"""),
    ),
    Defect(
        "trace-outlives-change",
        "A hybridized block that has been called goes on with its old weights after "
        "`share_parameters`, and with its old layers after a change inside one of its children.",
        severity=SERIOUS,
        source=f"{_BLOCK}: only a change of the block's own children clears its cached graph",
        operators=under("gluon.HybridBlock", "share_parameters add.inside"),
        when=_is_hybridized,
        effect=Computes(lambda x, v: x * v),
        workaround="Call `hybridize` again after the change.",
        script=in_gluon_mode(f"""{_DENSE}
net, inner = mx.gluon.nn.HybridSequential(), mx.gluon.nn.HybridSequential()
inner.add(dense(2))
net.add(inner)
net.hybridize()
net(A([[1]]))
inner.add(dense(3))
close(net(A([[1]])), [[6]])
"""),
    ),
    Defect(
        "traced-function-loses-backward",
        "In a hybridized block, an `autograd.Function`'s own `backward` is never called. MXNet 2 "
        "silently differentiates its `forward`. MXNet 1 takes a symbol for an array, and may "
        "crash.",
        severity=SERIOUS,
        source="python/mxnet/autograd.py: Function.__call__",
        operators="gluon.HybridBlock.function",
        when=_is_hybridized,
        effect=(Computes(lambda x: 0 * x + 2), Corrupts(when=lambda release: release == 1)),
        cure=Rewrite(lambda node: same(node, hybridized=False)),
        workaround="Register a `CustomOp`, or leave that block unhybridized.",
        script=in_gluon_mode(f"""
methods = {{"forward": lambda self, x: x * 2, "backward": lambda self, head: head * 3}}
product = type("Tripled", (mx.autograd.Function,), methods)()
{_SLOPE}
close(x.grad, [3])
"""),
    ),
    Defect(
        "trace-ignores-pause",
        "In a hybridized block, `autograd.pause()` has no effect, so gradients flow through what "
        "it was to hold constant.",
        severity=EDGE,
        source=f"{_BLOCK}: HybridBlock._get_graph",
        operators="gluon.HybridBlock.pause",
        when=_is_hybridized,
        effect=Computes(lambda x: 4 * x),
        workaround="Use `stop_gradient`.",
        debatable="A trace holds operators, and no Python scope. Nothing warns of it.",
        script=in_gluon_mode(f"""
def product(x):
    with mx.autograd.pause():
        doubled = x * 2
    return doubled * x
{_SLOPE}
close(x.grad, [6])
"""),
    ),
    Defect(
        "detach-in-block-raises",
        "`x.detach()` raises in a hybridized block, with a message about symbolic variables.",
        severity=EDGE,
        source="include/mxnet/ndarray.h: NDArray::Detach drops the traced history too",
        operators="gluon.HybridBlock.detach",
        builds=(V2,),
        effect=Raises("must be associated with a symbolic variable"),
        workaround="Use `npx.stop_gradient`.",
        debatable="MXNet 1 refuses it too, and says so.",
        script=in_gluon_mode(
            "hybridized(lambda F, x: x.detach() * x, A([1])) if is_numpy else None"
        ),
    ),
    Defect(
        "traced-block-cannot-move",
        "`reset_ctx` and `reset_device` raise for a hybridized block that has been called.",
        severity=SERIOUS,
        source=f"{_BLOCK}: HybridBlock.reset_device",
        operators="gluon.HybridBlock.reset_ctx",
        builds=(V2,),
        effect=Raises("'tuple' object has no attribute 'name'"),
        workaround="Call `hybridize` again first.",
        script=in_gluon_mode(f"""{_DENSE}
net = dense(2)
net.hybridize()
net(A([[1]]))
net.reset_ctx(mx.cpu()) if is_numpy else None
"""),
    ),
]
