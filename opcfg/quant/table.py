"""Calibration tables, and their files."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import read_json, require_format, write_json

MAX_BYTES = 2**24


@dataclass(frozen=True)
class CalibrationTable:
    """The (low, high) range of each tensor that is quantized, by its name in the float model."""

    ranges: Mapping[str, tuple[float, float]]
    calibrator: str = ""

    def save(self, path: str | PathLike[str]) -> None:
        write_json(path, {"calibrator": self.calibrator, "ranges": dict(self.ranges)}, indent=1)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "CalibrationTable":
        content = read_json(path, "calibration table", "ranges", MAX_BYTES)
        require_format(path, content.get("format"))
        return cls(parse_ranges(path, content["ranges"]), str(content.get("calibrator", "")))


def parse_ranges(path: str | PathLike[str], ranges: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(ranges, dict):
        raise OpcfgError(f'{path}: it is not a calibration table, whose "ranges" go by name')
    try:
        return {name: _range(name, ends) for name, ends in ranges.items()}
    except (ValueError, OverflowError) as error:
        raise OpcfgError(f"{path}: {error}") from None


def _range(name: str, ends: Any) -> tuple[float, float]:
    is_pair = isinstance(ends, list) and len(ends) == 2
    if not (is_pair and all(type(end) in (int, float) and math.isfinite(end) for end in ends)):
        raise ValueError(f"the range of {name!r} must be two finite numbers")
    if ends[0] > ends[1]:
        raise ValueError(f"the range of {name!r} runs backwards")
    return float(ends[0]), float(ends[1])
