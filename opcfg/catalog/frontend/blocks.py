"""What is done to a block, or inside one, must have the same effect once it is hybridized.

The block scales its input by a weight, through a dense layer of one unit.
"""

from collections.abc import Callable
from typing import Any

from opcfg.catalog.frontend.calls import entry
from opcfg.spec import Op, each, normal

_SETTING = """
import copy
nn = mx.gluon.nn
def dense(weight):
    return holding(nn.Dense(1, in_units=1, use_bias=False), weight=weight)
def chain(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net
def calling(function):
    return as_block(lambda F, x: function(x), {"x": x}, {})[0]
def ready(net):
    net.hybridize(hybridized)
    return net
def called(net):
    ready(net)(x)
    return net
def slope(net):
    x.attach_grad()
    with mx.autograd.record():
        y = leaves(ready(net)(x))[0]
    y.backward()
    return x.grad
"""


def scenario(name: str, body: str, reference: Callable[..., Any], needs: str = "") -> Op:
    """`body` has the input `x`, and the weights `v` and `w`. A build may lack what it `needs`."""
    return entry(
        f"gluon.HybridBlock.{name}",
        "x v w hybridized",
        _SETTING + body.strip("\n"),
        front={"arrays": "gluon", "target": f"gluon.HybridBlock.{needs}"},
        reference=reference,
        returns=lambda: "float32",
        dtypes=["float32"],
        x=normal(3, 1),
        v=normal(1, 1),
        w=normal(1, 1),
        hybridized=each(yes=True, no=False),
    )


def _changed(name: str, change: str, needs: str = "") -> Op:
    """After its first call, the block gets the weight `w` in place of `v`."""
    return scenario(name, f"net = called(dense(v))\n{change}\nnet(x)", lambda x, w: x * w, needs)


_BY_STRUCTURE = "share_parameters"
"""It came with MXNet 2, where a parameter has no name of its own that a copy could clash with."""
_COPIED = "first = dense(v)\nsecond = copy.deepcopy(first)\nsecond.weight.set_data(w)\n"
_TRAINED = """\
net = ready(chain(first, second))
trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5})
x.attach_grad()
with mx.autograd.record():
    y = net(x)
y.backward()
trainer.step(1, ignore_stale_grad=True)
first.weight.data(), second.weight.data()
"""
_FUNCTION = """
class Tripled(mx.autograd.Function):
    def forward(self, x):
        return x * 2
    def backward(self, head):
        return head * 3
slope(calling(lambda x: Tripled()(x)))
"""
_PAUSED = """
def product(x):
    with mx.autograd.pause():
        doubled = x * 2
    return doubled * x
slope(calling(product))
"""
_ZEROED = """\
first, second = dense(v), dense(w)
second.cast("float64")
net = chain(first, nn.HybridLambda(lambda *given: given[-1].astype("float64")), second)
slope(net)
(net if hasattr(net, "zero_grad") else net.collect_params()).zero_grad()
first.weight.grad(), second.weight.grad().astype("float32")"""
_REUSED = """\
net, optimizer = ready(dense(v)), mx.optimizer.SGD(learning_rate=0.5)
for trainer in range(2):
    slope(net)
    mx.gluon.Trainer(net.collect_params(), optimizer).step(4)
net.weight.data()"""
_IMPORTED = """\
class Scaled(mx.gluon.HybridBlock):
    if mx.__version__ < "2":
        def hybrid_forward(self, F, x, factor):
            return F.broadcast_mul(x, factor)
    else:
        def forward(self, x):
            return x * self.factor.data()
last = Scaled()
last.factor = mx.gluon.Constant(w) if mx.__version__ > "2" else last.params.get_constant("c", w)
last.initialize()
first = chain(dense(v), last)
first.hybridize()
first(x)
net = reloaded(first, 1)
slope(net)
mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5}).step(1)
net(x)"""
_MOVED = """\
net.weight.set_data(w)
(net if hasattr(net, "reset_ctx") else net.collect_params()).reset_ctx(mx.cpu())"""
_SAVED = """\
import tempfile
with tempfile.NamedTemporaryFile() as file:
    dense(w).save_parameters(file.name)
    net.load_parameters(file.name)"""

ENTRIES = [
    _changed("set_data", "net.weight.set_data(w)"),
    _changed("load_parameters", _SAVED),
    _changed("share_parameters", "net.share_parameters(dense(w).collect_params())", _BY_STRUCTURE),
    _changed("reset_ctx", _MOVED),
    scenario(
        "add", "net = called(chain(dense(v)))\nnet.add(dense(w))\nnet(x)", lambda x, v, w: x * v * w
    ),
    scenario(
        "add.inside",
        "net = called(chain(chain(dense(v))))\nnet[0].add(dense(w))\nnet(x)",
        lambda x, v, w: x * v * w,
    ),
    scenario(
        "deepcopy",
        _COPIED + "ready(chain(first, second))(x)",
        lambda x, v, w: x * v * w,
        _BY_STRUCTURE,
    ),
    scenario(
        "deepcopy.trained",
        _COPIED + _TRAINED,
        lambda x, v, w: (v - x.sum() * w / 2, w - x.sum() * v / 2),
        _BY_STRUCTURE,
    ),
    scenario("optimizer.reused", _REUSED, lambda x, v: v - x.sum() / 4),
    scenario("imports.constant", _IMPORTED, lambda x, v, w: x * (v - x.sum() * w / 2) * w),
    scenario("zero_grad", _ZEROED, lambda v, w: (0 * v, 0 * w)),
    scenario("function", _FUNCTION, lambda x: 0 * x + 3),
    scenario("pause", _PAUSED, lambda x: 2 * x),
    scenario("detach", "slope(calling(lambda x: x.detach() * x))", lambda x: x),
]
