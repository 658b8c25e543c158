"""Chooses between oneDNN and native kernels, and finds out which ran."""

import ctypes
import os
import tempfile
from dataclasses import dataclass


def kernel_settings(native: bool, traced: bool) -> dict[str, str]:
    """Environment variables for a process that has run no operator yet: they latch at first use."""
    settings = {"DNNL_VERBOSE": str(int(traced))}
    if native:
        settings |= {"MXNET_ONEDNN_ENABLED": "0", "MXNET_MKLDNN_ENABLED": "0"}
    return settings


@dataclass(frozen=True)
class Primitive:
    """One execution of a oneDNN primitive."""

    kind: str
    implementation: str
    post_ops: tuple[str, ...]

    def __str__(self) -> str:
        return "+".join([f"{self.kind}:{self.implementation}", *self.post_ops])


class Trace:
    """While open, takes over file descriptor 1: oneDNN's log there alone proves what ran."""

    def __enter__(self) -> "Trace":
        self._file = tempfile.TemporaryFile()
        self._stdout = os.dup(1)
        os.dup2(self._file.fileno(), 1)
        return self

    def __exit__(self, *exception: object) -> None:
        os.dup2(self._stdout, 1)
        os.close(self._stdout)
        self._file.close()

    def lines(self) -> list[list[str]]:
        ctypes.pythonapi.fflush(None)
        descriptor = self._file.fileno()
        text = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
        return [line.split(",") for line in text.splitlines() if "_verbose," in line]

    def primitives(self) -> list[Primitive]:
        """Everything that oneDNN has executed since the trace was opened."""
        return [_primitive(fields) for fields in self.lines() if fields[1] == "exec"]


def _primitive(fields: list[str]) -> Primitive:
    _, _, listed = fields[7].partition("attr-post-ops:")
    steps = listed.split(" ")[0].split("+") if listed else []
    return Primitive(fields[3], fields[4], tuple(step.split(":")[0] for step in steps))
