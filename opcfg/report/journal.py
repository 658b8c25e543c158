"""A run's results on disk as they come, so that a run which is killed can be finished.

The file has a line of JSON for the run, then one for each result.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from opcfg.checks.result import Result
from opcfg.report.baseline import differences
from opcfg.report.report import DAMAGE, MAX_BYTES, as_json, from_json
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError


class Journal:
    """It lies beside the `report`. `earlier` holds what an earlier run has left, after `resume`."""

    def __init__(self, report: Path, selection: Mapping[str, Any]) -> None:
        self.path = report.with_name(f"{report.name}.partial")
        self.earlier: list[Result] = []
        self.problem = ""
        self._report, self._selection = report, selection
        self._resumed: Mapping[str, Any] | None = None
        self._file: BinaryIO | None = None
        self._written = 0

    def resume(self) -> None:
        # What follows the last line break was cut off by the kill.
        *lines, _ = files.read_bytes(self.path, MAX_BYTES).split(b"\n")
        if not lines:
            return
        number = 1
        try:
            head = json.loads(lines[0])
            files.require_format(self.path, head["format"])
            selection, self._resumed = dict(head["selection"]), dict(head["environment"])
            for number, line in enumerate(lines[1:], 2):  # noqa: B007
                self.earlier.append(from_json(json.loads(line)))
        except DAMAGE:
            raise self._refusal(f"line {number} is damaged") from None
        if selection.get("digest") != self._selection["digest"]:
            other = [
                n for n in selection if selection[n] != self._selection.get(n) and n in _CHOSEN
            ]
            raise self._refusal(f"that run had other {' and '.join(other) or 'config contents'}")
        for name in ("shard", "timeout"):
            if selection.get(name) != self._selection[name]:
                raise self._refusal(f"that run had the {name} {selection.get(name)}")

    def record(self, environment: Mapping[str, Any], results: Sequence[Result]) -> None:
        """Writes those that are not written yet. If that fails, the report gets the room."""
        if self.problem:
            return
        lines = [files.json_line(as_json(result)) for result in results[self._written :]]
        try:
            if self._file is None:
                self._require_same(environment)
                head = {"environment": environment, "selection": self._selection}
                lines.insert(0, files.json_line({"format": files.FORMAT, **head}))
                self.path.unlink(missing_ok=True)
                self._file = files.create_like(self.path, self._report)
            self._file.write("".join(lines).encode())
            self._file.flush()
            self._written = len(results)
        except OSError as error:
            self.problem = f"This run cannot be resumed: {self.path}: {error.strerror}."
            self.remove()

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        with suppress(OSError):
            if self._file:
                self._file.close()

    def _require_same(self, environment: Mapping[str, Any]) -> None:
        if self._resumed and (found := " ".join(differences(self._resumed, environment))):
            raise self._refusal(found.removesuffix("."))

    def _refusal(self, why: str) -> OpcfgError:
        return OpcfgError(f"cannot resume {self.path}: {why}. Without --resume, it starts again")


_CHOSEN = ("select", "checks", "dtypes", "full", "configs", "known", "expect_fixed")
