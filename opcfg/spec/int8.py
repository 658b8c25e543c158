"""How a case is quantized, and the settings with which every quantizable entry is tried."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields

from opcfg.spec.errors import OpcfgError, did_you_mean

OWN_CALIBRATORS = ("minmax", "entropy", "percentile", "mse")
MXNET_CALIBRATORS = ("mxnet-none", "mxnet-naive", "mxnet-entropy")
CHOICES = {
    "calibrator": (*OWN_CALIBRATORS, *MXNET_CALIBRATORS),
    "dtype": ("auto", "int8", "uint8"),
    "granularity": ("tensor-wise", "channel-wise"),
    "mode": ("full", "smart"),
}
PARAMETERS = ("weight", "bias", "gamma", "beta", "moving_mean", "moving_var")
"""The inputs that a model stores. All others arrive in batches."""


def require_choice(what: str, given: object, choices: Collection[str]) -> None:
    if given not in choices:
        hint = did_you_mean(str(given), choices) or f"; use {', '.join(choices)}"
        raise OpcfgError(f"unknown {what} {given!r}{hint}")


@dataclass(frozen=True)
class Int8:
    """A setting of MXNet's quantizer."""

    calibrator: str = "mxnet-naive"
    dtype: str = "auto"
    granularity: str = "tensor-wise"
    mode: str = "full"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)

    @property
    def label(self) -> str:
        """The type, and whatever else differs from the default."""
        values = ((getattr(self, field.name), field.default) for field in fields(self))
        changed = [value for value, default in values if value not in (default, self.dtype)]
        return ",".join([self.dtype, *changed])

    @property
    def is_calibrated(self) -> bool:
        return self.calibrator != "mxnet-none"


def settings(operands: int, has_weights: bool) -> Iterator[tuple[Int8, str]]:
    """Settings, each with a letter for each operand: "s" for signed and "u" for non-negative."""
    signed, unsigned = "s" * operands, "u" * operands
    for signs in itertools.product("su", repeat=min(operands, 2)):
        for dtype in CHOICES["dtype"]:
            yield Int8(dtype=dtype), "".join(signs).ljust(operands, "s")
    yield Int8(mode="smart"), signed
    yield Int8("mxnet-none", "int8"), signed
    yield Int8("mxnet-none", "uint8"), unsigned
    yield Int8("minmax"), signed
    yield Int8("entropy"), unsigned
    yield Int8("percentile"), signed
    yield Int8("mse", "int8"), signed
    if has_weights:
        yield Int8(granularity="channel-wise"), signed
        yield Int8(granularity="channel-wise", mode="smart"), unsigned
        yield Int8("mxnet-none", "int8", "channel-wise"), signed
