"""Chooses between oneDNN and native kernels, and finds out which ran."""

import ctypes
import os
import tempfile
from dataclasses import dataclass

from opcfg.graph.program import Environment


def kernel_settings(environment: Environment, traced: bool) -> dict[str, str]:
    """Environment variables for a process that has run no operator yet: they latch at first use."""
    settings = {"DNNL_VERBOSE": "1" if traced else "0"}
    return settings | variables_of(environment)


def variables_of(environment: Environment) -> dict[str, str]:
    switches = ("MXNET_ONEDNN_ENABLED", "MXNET_MKLDNN_ENABLED") if environment.native else ()
    return dict.fromkeys(switches, "0") | dict(environment.variables)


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
        self._stdout, self._read = os.dup(1), 0
        os.dup2(self._file.fileno(), 1)
        return self

    def __exit__(self, *exception: object) -> None:
        os.dup2(self._stdout, 1)
        os.close(self._stdout)
        self._file.close()

    def lines(self) -> list[list[str]]:
        """What oneDNN has logged since the last look."""
        ctypes.pythonapi.fflush(None)
        descriptor = self._file.fileno()
        start, self._read = self._read, os.fstat(descriptor).st_size
        text = os.pread(descriptor, self._read - start, start).decode(errors="replace")
        return [line.split(",") for line in text.splitlines() if "_verbose," in line]

    def primitives(self) -> list[Primitive]:
        """What oneDNN has executed since the last look."""
        return [_primitive(fields) for fields in self.lines() if fields[1] == "exec"]


def _primitive(fields: list[str]) -> Primitive:
    _, _, listed = fields[7].partition("attr-post-ops:")
    steps = listed.split(" ")[0].split("+") if listed else []
    return Primitive(fields[3], fields[4], tuple(step.split(":")[0] for step in steps))
