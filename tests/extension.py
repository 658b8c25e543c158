"""Compiles operators for `mx.library.load`, against the headers that MXNet's wheel ships."""

import subprocess
from importlib.util import find_spec
from pathlib import Path

from opcfg import POINTWISE, Op, normal

PRELUDE = """
using namespace mxnet::ext;
using Attrs = const std::unordered_map<std::string, std::string>&;
using Tensors = std::vector<MXTensor>*;

template <class T> MXReturnValue same(Attrs, T* in, T* out) { *out = *in; return MX_SUCCESS; }
MXReturnValue one_to_one(Attrs, int* in, int* out) { *in = *out = 1; return MX_SUCCESS; }
MXReturnValue initialize(int) { return MX_SUCCESS; }

// A kernel: its tensors are `in` and `out`. A backward one gets the head gradient, x and y.
#define KERNEL(name) MXReturnValue name(Attrs attrs, Tensors in, Tensors out, const OpResource&)
// An operator from one array to another of the same shape and dtype.
#define UNARY(name) \\
  REGISTER_OP(name).setParseAttrs(one_to_one).setInferType(same).setInferShape(same)
"""


def compiled(source, folder, *flags):
    """The path of a library made of `PRELUDE` and `source`. It takes 6 core-seconds."""
    package = Path(find_spec("mxnet").origin).parent
    code, library = folder / "extension.cc", folder / "libextension.so"
    code.write_text(f'#include "{package}/src/lib_api.cc"\n{PRELUDE}{source}')
    command = ["c++", "-shared", "-fPIC", "-std=c++11", f"-I{package}/include", *flags]
    subprocess.run([*command, code, "-o", library], check=True)
    return library


def entry(name, library, reference, **fields):
    """For a float32 operator that the library registers with `UNARY`."""
    path = str(library)
    fields = {"args": {"data": (normal(3, 5),)}, "accuracy": POINTWISE, **fields}
    return Op(
        name,
        external=True,
        setup=lambda mx: mx.library.load(path),
        reference=lambda data: reference(data[0]),
        dtypes=["float32"],
        **fields,
    )
