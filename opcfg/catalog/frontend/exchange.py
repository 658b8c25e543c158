"""Arrays on their way through a file or to another library. Each must arrive as it left."""

from typing import Any

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, each, normal

_DTYPES = ("float32", "float64", "float16", "int32", "int64", "uint8", "bool")
_SHAPES = each(cube=normal(2, 3, 4), scalar=normal(()), empty=normal(0, 3))
_NAMES = each(plain="weight bias", nested="0.weight 1.weight", cases="w W")

_IN_A_FILE = """
import tempfile
with tempfile.NamedTemporaryFile() as file:
    {save}
    file.flush()
    loaded = {load}
{result}
"""
_PARAMETERS = """
import tempfile
def block_of(*arrays):
    net = mx.gluon.nn.Sequential()
    net.add(mx.gluon.Block())
    for name, array in zip(names.split(), arrays):
        parameter = mx.gluon.Parameter(name, shape=array.shape, dtype=array.dtype)
        parameter.initialize("zeros")
        parameter.set_data(array)
        setattr(net[0], name, parameter)
    return net
other = block_of(b, a)
with tempfile.TemporaryDirectory() as folder:
    block_of(a, b).save_parameters(folder + "/net.params")
    other.load_parameters(folder + "/net.params")
[getattr(other[0], name).data() for name in names.split()]
"""
# The weights are the identity, so only the layout in memory changes.
_FROM_CONVOLUTION = """
if convolved:
    ones = mx.nd.array(np.eye(16).reshape(16, 16, 1, 1), dtype=image.dtype)
    image = mx.nd.Convolution(
        image.as_nd_ndarray(), ones, kernel=(1, 1), num_filter=16, no_bias=True)
"""


def _unchanged(**args: Any) -> list[Array]:
    return [args[name] for name in ("a", "b", "image") if name in args]


def _moved(name: str, signature: str, body: str, arrays: str = "np", **stated: Any) -> Op:
    return entry(
        name,
        signature,
        body,
        front={"arrays": arrays, "target": stated.pop("target", name)},
        reference=_unchanged,
        accuracy=EXACT,
        **{"dtypes": _DTYPES, "names": _NAMES, **stated},
    )


def _lent(name: str, call: str, arrays: str = "np") -> Op:
    return _moved(
        name,
        "image; convolved?",
        _FROM_CONVOLUTION + call,
        arrays,
        dtypes=_DTYPES[:2],
        image=normal(2, 16, 2, 3),
        convolved=True,
    )


def _alone(save: str) -> str:
    return _IN_A_FILE.format(save=save, load="mx.npx.load(file.name)", result="loaded")


def _by_name(save: str, load: str = "mx.npx.load(file.name)") -> str:
    """`save` takes the dict `named`."""
    save = f"named = dict(zip(names.split(), (a, b)))\n    {save}"
    return _IN_A_FILE.format(save=save, load=load, result="[loaded[name] for name in named]")


_CLASSIC_SAVE = "mx.nd.save(file.name, {k: v.as_nd_ndarray() for k, v in named.items()})"

ENTRIES = [
    _moved("npx.save", "a", _alone("mx.npx.save(file.name, a)"), a=_SHAPES),
    _moved("npx.savez", "a b names", _by_name("mx.npx.savez(file.name, **named)")),
    _moved("npx.load", "a b names", _by_name(_CLASSIC_SAVE)),
    _moved(
        "npx.load.from-numpy",
        "a order",
        _alone("np.save(file, np.asarray(a.asnumpy(), order=order))"),
        target="npx.savez",  # The release that has it reads NumPy's files.
        a=_SHAPES,
        order=each("C", "F"),
    ),
    _moved(
        "nd.load_frombuffer",
        "a b names",
        _by_name(_CLASSIC_SAVE, "mx.nd.load_frombuffer(file.read())"),
        "nd",
    ),
    _moved(
        "gluon.Block.save_parameters",
        "a b names",
        _PARAMETERS,
        "gluon",
        dtypes=_DTYPES[:3],
        names=each(plain="weight bias", cases="w W"),
    ),
    _moved("npx.from_numpy", "a", "mx.npx.from_numpy(a.asnumpy())", a=_SHAPES),
    _moved(
        "npx.from_dlpack",
        "a",
        "mx.npx.from_dlpack(a.asnumpy().__dlpack__())",
        dtypes=_DTYPES[:-1],  # DLPack got its bool after MXNet's last release.
        a=_SHAPES,
    ),
    *(
        _lent(f"npx.{name}", f"mx.npx.from_dlpack(mx.npx.{name}(image))")
        for name in ("to_dlpack_for_read", "to_dlpack_for_write")
    ),
    _lent("np.from_dlpack", "mx.np.from_dlpack(image.as_np_ndarray())"),
    _lent("nd.from_dlpack", "mx.nd.from_dlpack(image.to_dlpack_for_read())", "nd"),
]
