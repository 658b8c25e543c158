"""Chooses between oneDNN and native kernels, and finds out which ran."""

import ctypes
import os
import re
import tempfile
from dataclasses import dataclass

from opcfg.graph.program import Environment

UNPOOLED = {"MXNET_CPU_MEM_POOL_TYPE": "Unpooled"}
"""MXNet 2's pool hands out a buffer as it was, which may be with the last call's right answer."""


def kernel_settings(environment: Environment, traced: bool, pooled: bool) -> dict[str, str]:
    """Environment variables for a process that has run no operator yet: they latch at first use."""
    return log_settings(traced) | ({} if pooled else UNPOOLED) | variables_of(environment)


def log_settings(is_on: bool) -> dict[str, str]:
    """Under each name that oneDNN has had, since the user's value of one would beat the others."""
    return {f"{name}_VERBOSE": str(int(is_on)) for name in ("ONEDNN", "DNNL", "MKLDNN")}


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
        # A timestamp may come before "exec".
        return [_primitive(line[line.index("exec") :]) for line in self.lines() if "exec" in line]


def _primitive(fields: list[str]) -> Primitive:
    _, _, kind, implementation, _, _, attributes, *_ = fields
    # `attr-post-ops:sum+eltwise_relu:0:1`, or up to MXNet 1.9.0 `post_ops:'sum;eltwise_relu;'`
    listed = re.search(r"post[-_]ops:'?([^ ']*)", attributes)
    steps = re.findall(r"(?:^|[+;])([a-z]\w*)", listed[1]) if listed else []
    return Primitive(kind, implementation, tuple(steps))
