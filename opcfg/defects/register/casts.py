"""Defects of casts, and of quantization as a single operator."""

from typing import Any

import numpy as np

from opcfg.catalog.elementwise.casts import quantized_type
from opcfg.defects.conditions import is_fed_by_node
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import (
    BACKWARD,
    FORWARD,
    Buffer,
    Computes,
    Corrupts,
    Formula,
    OnlyAt,
    Raises,
)
from opcfg.defects.formulas import as_float32
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1_7, V1_8, WITHOUT_ONEDNN, Defect
from opcfg.defects.rewrites import WITH_DENSE_OPERANDS
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import adds, gives, runs
from opcfg.graph.graph import Node
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.formats import NAMED_FORMATS
from opcfg.spec.args import Link
from opcfg.spec.layouts import BLOCKED_VIEW

_UNKNOWN_TYPE = "unknown type for (oneDNN|MKLDNN)"


def _dtypes(node: Node, scene: Scene) -> set[str]:
    """Those that a cast reads, and the one that it is asked for."""
    return {*map(scene.dtype_of, node.sources), node.attrs.get("dtype", scene.dtype)}


def _scaled(
    node: Node,
    right: Formula,
    data: Array,
    out_type: str = "int8",
    min_calib_range: float | None = None,
) -> tuple[Array, Array, Array]:
    """A product in float32 with no shift, rounded to even and saturated."""
    _, low, high = right()
    limits = np.iinfo(quantized_type(out_type, min_calib_range))
    reach = np.ma.filled(np.maximum(np.abs(low), np.abs(high)), np.nan).item()
    steps = np.ma.masked_invalid(as_float32(data * as_float32(np.divide(limits.max + 0.5, reach))))
    if is_fed_by_node(node):  # The range's end lands on a tie, which the data's last bit decides.
        steps = np.ma.masked_where(np.abs(steps % 1 - 0.5) < 1e-4, steps)
    return np.rint(steps).clip(limits.min, limits.max), low, high


def _is_shifted(
    right: Formula, out_type: str = "int8", min_calib_range: float | None = None
) -> bool:
    return quantized_type(out_type, min_calib_range) == "uint8" and bool(right()[1].any())


def _outside_range(right: Formula, data: Array, port: int) -> Array | bool:
    _, low, high = right()
    return port == 0 and np.ma.filled((data < low) | (data > high), True)


def _truncated(node: Node, right: Formula, data: Array | None = None) -> Array:
    wide: Any = right() if "arange" in node.operator else data
    return NAMED_FORMATS["bfloat16"].truncate(as_float32(wide))


def _rounded_by_amp(node: Node) -> Term:
    widened = node.bind(lambda source: op("Cast", source, dtype="float32"))
    asked = {"dtype": "float32"} if "dtype" in node.attrs else {}
    return op("amp_cast", same(node, **widened, **asked), dtype="bfloat16")


DEFECTS = [
    Defect(
        "cast-truncates-to-bfloat16",
        "A cast to bfloat16 truncates, which biases every value towards zero. Casts to the other "
        "floats round to nearest.",
        severity=PRECISION,
        source="3rdparty/mshadow/mshadow/bfloat.h: FloatToBF16",
        operators="Cast amp_cast _contrib_arange_like _arange _npi_arange",
        kernel="native",
        when=lambda node, scene: scene.dtype_of(Link(node.name)) == "bfloat16",
        effect=Computes(_truncated),
        cure=Rewrite(_rounded_by_amp),
        workaround="Use `amp_cast` from float32, with oneDNN on.",
        debatable="The documentation names no rounding mode.",
        script=gives("Cast", '[1.0077], dtype="bfloat16"', "[1.0078125]"),
    ),
    Defect(
        "quantize-scale",
        "The scale is 127.5 or 255.5 over the range, where the documentation and the native "
        "kernel have 127 or 255. Many values land one step further out.",
        severity=PRECISION,
        source="src/operator/quantization/quantization_utils.h: kInt8Range, kUint8Range",
        operators="_contrib_quantize_v2",
        when=lambda scene: not scene.holds(_is_shifted),
        effect=Computes(_scaled),
        debatable="oneDNN's own operators dequantize with the same scale.",
        script="""
            y = call("_contrib_quantize_v2", [100.4], min_calib_range=-127, max_calib_range=127)
            close(y[0], [100])
        """,
    ),
    Defect(
        "quantize-sparse-raises",
        "A sparse input raises, where other operators without a sparse kernel make it dense.",
        severity=EDGE,
        source="src/operator/quantization/quantize_v2.cc: QuantizeV2StorageType",
        operators="_contrib_quantize_v2",
        when=lambda graph, node: graph.cut(node.sources).storages,
        effect=Raises(r"storage_type\(\) == kDefaultStorage"),
        cure=WITH_DENSE_OPERANDS,
        workaround="Make the input dense first.",
        script=runs("_contrib_quantize_v2", 'array([[1]]).tostype("csr")'),
    ),
    Defect(
        "quantize-uint8-ignores-minimum",
        "For uint8 the minimum of the range is ignored, so negative values become 0 although the "
        "returned range includes them.",
        severity=SERIOUS,
        source="src/operator/quantization/dnnl/dnnl_quantize_v2-inl.h: "
        "SgDNNLQuantizeOperator::Forward",
        operators="_contrib_quantize_v2",
        when=_is_shifted,
        effect=Computes(_scaled),
        workaround="Use int8 for signed data.",
        script="""
            y = call("_contrib_quantize_v2", [0], out_type="uint8", min_calib_range=-1,
                     max_calib_range=2)
            close(y[0], [85], atol=1)
        """,
    ),
    Defect(
        "quantize-slice-of-convolution",
        "Without a calibrated range, a slice of a convolution's result is read from freed memory. "
        "The memory pool of 2.0.0b1 mostly hides that.",
        severity=EDGE,
        source="src/operator/quantization/dnnl/dnnl_quantize_v2-inl.h: "
        "SgDNNLQuantizeOperator::Forward",
        operators="_contrib_quantize_v2",
        cpu="with AVX2 at least",
        memory=BLOCKED_VIEW,
        when=lambda min_calib_range=None: min_calib_range is None,
        effect=Corrupts(),
        cure=Rewrite(lambda node, data: same(node, data=op("_mul_scalar", data, scalar=1))),
        workaround="Calibrate, or quantize `x * 1`.",
        script="""
            x = np.sin(ramp(2, 32, 3, 5) * 500)
            right = call("_contrib_quantize_v2", x[1:])[0]
            close(call("_contrib_quantize_v2", blocked(x)[1:])[0], right, atol=1)
        """,
    ),
    Defect(
        "amp-cast-float64",
        "With oneDNN on, a float64 input raises, as does a cast to float64 from any but float16.",
        severity=EDGE,
        source="src/operator/tensor/amp_cast.cc: AMPCastExCPU",
        operators="amp_cast",
        kernel="onednn",
        when=lambda node, scene: scene.dtype != "float16" and "float64" in _dtypes(node, scene),
        effect=Raises(_UNKNOWN_TYPE),
        cure=Rewrite(lambda data: op("Cast", data, dtype="float64")),
        workaround="Use `Cast`, or leave a float64 input as it is.",
        script=runs("amp_cast", '[1], dtype="float64"'),
    ),
    Defect(
        "amp-multicast-float16",
        "With oneDNN on, a float16 or float64 input raises. A later operator may then crash.",
        severity=EDGE,
        source="src/operator/tensor/amp_cast.cc: AMPMultiCastExCPU",
        operators="amp_multicast",
        kernel="onednn",
        when=lambda node, scene: _dtypes(node, scene) & {"float16", "float64"},
        # It has queued the earlier inputs' copies by then, which then run on freed memory.
        effect=(Raises(_UNKNOWN_TYPE), Corrupts()),
        cure=Setting(native=True),
        workaround="Switch oneDNN off, or `Cast` each input.",
        script=runs("amp_multicast", "[1], np.float16([1]), num_outputs=2"),
    ),
    Defect(
        "amp-cast-spoils-add",
        "Under `grad_req='add'`, the gradient is dropped.",
        severity=EDGE,
        source="src/operator/tensor/amp_cast.cc: AMPCastExCPU, AMPMultiCastExCPU",
        operators="amp_cast amp_multicast",
        kernel="onednn",
        when=lambda node, scene, moment: (
            moment.call.request == "add" and "float16" not in _dtypes(node, scene)
        ),
        effect=Buffer(held=1, new=0),
        cure=Rewrite(
            lambda node: same(node, **node.bind(lambda x: op("_mul_scalar", x, scalar=1)))
        ),
        workaround="Cast `x * 1`, whose own gradient is added rightly.",
        script=adds("amp_cast", '[1, 2], dtype="bfloat16"'),
    ),
    Defect(
        "cast-rounds-twice",
        "float64 goes to float16 through float32, so a value just beside a tie is rounded the "
        "wrong way.",
        severity=PRECISION,
        source="3rdparty/mshadow/mshadow/half.h: half_t::constructor",
        operators="Cast",
        dtypes="float64",
        when=lambda dtype: dtype == "float16",
        effect=Computes(lambda data: as_float32(data)),
        debatable="The documentation names no rounding mode.",
        script=gives("Cast", 'np.array([1719.49999999]), dtype="float16"', "[1719]"),
    ),
    Defect(
        "amp-cast-float16",
        "With oneDNN on, a cast from or to float16 raises, so no float16 AMP model runs.",
        severity=SERIOUS,
        source="src/operator/tensor/amp_cast.cc: AMPCastExCPU",
        operators="amp_cast amp_multicast",
        kernel="onednn",
        when=lambda node, scene: "float16" in _dtypes(node, scene),
        effect=Raises(_UNKNOWN_TYPE, at=(*FORWARD, *BACKWARD)),
        builds=(V1_7, V1_8),
        workaround="Use `Cast`.",
        script=runs("amp_cast", '[1], dtype="float16"'),
    ),
    Defect(
        "quantize-uint8-wraps",
        "In a build without oneDNN, a value outside the range wraps around in uint8 and does not "
        "saturate, so the largest activations become the smallest.",
        severity=SERIOUS,
        source="src/operator/quantization/quantize_v2-inl.h: quantize_v2_unsigned",
        operators="_contrib_quantize_v2 _contrib_quantize",
        kernel="native",
        when=lambda scene, node: scene.dtype_of(Link(node.name)) == "uint8",
        effect=OnlyAt(_outside_range),
        builds=(WITHOUT_ONEDNN,),
        workaround="Clip to the range first.",
        script="""
            y = call("_contrib_quantize_v2", [1.1], out_type="uint8", min_calib_range=0,
                     max_calib_range=1)
            close(y[0], [255])
        """,
    ),
]
