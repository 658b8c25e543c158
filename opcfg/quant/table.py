"""Calibration tables, and their files."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import FORMAT, write_json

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
        try:
            content = _read(Path(path))
            if not isinstance(content, dict) or not isinstance(content.get("ranges"), dict):
                raise ValueError('it is not a calibration table, which has "format" and "ranges"')
            if content.get("format") != FORMAT:
                raise ValueError(f"format {content.get('format')!r} is unknown; upgrade opcfg")
            ranges = {name: _range(name, ends) for name, ends in content["ranges"].items()}
        except OSError as error:
            raise OpcfgError(f"{path}: {error.strerror}") from None
        except RecursionError:
            raise OpcfgError(f"{path}: it is nested too deeply to be a calibration table") from None
        except (ValueError, OverflowError) as error:
            raise OpcfgError(f"{path}: {error}") from None
        return cls(ranges, str(content.get("calibrator", "")))


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    return json.loads(raw, object_pairs_hook=_without_duplicates)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"{key!r} appears twice")
        content[key] = value
    return content


def _range(name: str, ends: Any) -> tuple[float, float]:
    is_pair = isinstance(ends, list) and len(ends) == 2
    if not (is_pair and all(type(end) in (int, float) and math.isfinite(end) for end in ends)):
        raise ValueError(f"the range of {name!r} must be two finite numbers")
    if ends[0] > ends[1]:
        raise ValueError(f"the range of {name!r} runs backwards")
    return float(ends[0]), float(ends[1])
