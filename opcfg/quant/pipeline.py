"""From a float model and batches of data to MXNet's int8 graph."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opcfg.backend.arrays import to_mxnet
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.quantizer import Arrays, Quantizer
from opcfg.graph.passes import int8_nodes
from opcfg.graph.symbol_json import graph_of
from opcfg.numerics.arrays import Array, real_array
from opcfg.numerics.int8 import Range
from opcfg.quant.calibrators import calibrate
from opcfg.quant.observer import Observation, Observer, require_finite
from opcfg.quant.table import CalibrationTable
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import MXNET_CALIBRATORS, Int8


def observe(quantizer: Quantizer, batches: Iterable[Arrays]) -> dict[str, Observation]:
    """One pass over the batches, which serves every calibrator."""
    tap = quantizer.tap()
    if tap is None:
        return {}
    names = [point.name for point in quantizer.points]
    observers = {name: Observer(channel_axis=None) for name in names}
    for batch in batches:
        tensors = dict(zip(names, tap.run({**quantizer.params, **batch}), strict=True))
        for name, values in tensors.items():
            with naming(name):
                observers[name].update(values)
    summaries = {}
    for name, observer in observers.items():
        with naming(name):
            summaries[name] = observer.summary()
    return summaries


def ranges_for(quantizer: Quantizer, batches: Iterable[Arrays]) -> dict[str, Range]:
    """The ranges by the quantizer's calibrator."""
    setting = quantizer.setting
    if setting.calibrator in MXNET_CALIBRATORS:
        return quantizer.mxnet_ranges(batches) if setting.is_calibrated else {}
    ranges = {}
    for name, observation in observe(quantizer, batches).items():
        with naming(name):
            ranges[name] = calibrate(observation, setting.calibrator, dtype=setting.dtype)
    return ranges


def quantize(
    symbol: Any,
    params: Mapping[str, Any],
    calibration: Iterable[Mapping[str, Any]] | CalibrationTable = (),
    *,
    calibrator: str = "minmax",
    dtype: str = "auto",
    granularity: str = "tensor-wise",
    mode: str = "smart",
) -> tuple[Any, dict[str, Any], CalibrationTable]:
    """An int8 symbol for stock MXNet, its parameters, and the ranges that went into it.

    `params` holds arguments and auxiliary states by name. `calibration` is a table, or batches
    that map each input's name to an array. Unlike MXNet, this refuses to leave a graph all in
    float32, or a tensor without its range.
    """
    setting = Int8(calibrator, dtype, granularity, mode)
    stored = {
        name.removeprefix("arg:").removeprefix("aux:"): _floats(v) for name, v in params.items()
    }
    inputs = [name for name in symbol.list_inputs() if name not in stored]
    try:
        with shape_semantics(numpy=False):
            quantizer = Quantizer(symbol.as_nd_ndarray(), stored, setting)
            if isinstance(calibration, CalibrationTable):
                table = calibration
            else:
                batches = (_checked(batch, inputs, n) for n, batch in enumerate(calibration, 1))
                table = CalibrationTable(ranges_for(quantizer, batches), calibrator)
            missing = [point.name for point in quantizer.points if point.name not in table.ranges]
            if missing and setting.is_calibrated:
                raise OpcfgError(f"there is no range for {', '.join(missing)}")
            quantized, made = quantizer.finish(table.ranges)
    except load_mxnet().MXNetError as error:
        raise OpcfgError(f"MXNet cannot quantize this model: {error_text(error)}") from error
    if not int8_nodes(graph_of(quantized)):
        raise OpcfgError(f"in mode {mode!r}, MXNet leaves every operator in float32")
    return quantized, {name: to_mxnet(values) for name, values in made.items()}, table


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except OpcfgError as error:
        raise OpcfgError(f"{name}: {error}") from None


def _floats(values: Any) -> Array:
    return real_array(values).astype("float32")


def _checked(batch: Mapping[str, Any], inputs: list[str], number: int) -> Arrays:
    if not isinstance(batch, Mapping) or not set(inputs) <= set(batch):
        raise OpcfgError(f"batch {number} must be a dict with an array for {', '.join(inputs)}")
    arrays = {name: _floats(batch[name]) for name in inputs}
    for name, values in arrays.items():
        require_finite(values, f"{name} in batch {number}")
    return arrays
