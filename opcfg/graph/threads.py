"""How MXNet spreads its work: OpenMP threads inside a kernel, and the engine between kernels."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from opcfg.spec.errors import OpcfgError

ENGINES = {"naive": "NaiveEngine", "threaded": "ThreadedEnginePerDevice"}
MOST_THREADS = 256
CAN_KEEP_THREADS = hasattr(ctypes.CDLL(None), "_Fork")
"""Workers need POSIX's fork without handlers, which glibc has had since 2.34."""


@dataclass(frozen=True)
class Threading:
    threads: int = 1
    engine: str = "naive"

    def __post_init__(self) -> None:
        if not (isinstance(self.threads, int) and 1 <= self.threads <= MOST_THREADS):
            raise OpcfgError(f"threads is from 1 to {MOST_THREADS}, not {self.threads!r}")
        if self.engine not in ENGINES:
            raise OpcfgError(f"the engine is {' or '.join(ENGINES)}, not {self.engine!r}")

    def __str__(self) -> str:
        return f"{self.threads} thread{'s' * (self.threads > 1)}, {self.engine} engine"

    @property
    def variables(self) -> dict[str, str]:
        """MXNet reads these when it is loaded."""
        variables = {
            "MXNET_ENGINE_TYPE": ENGINES[self.engine],
            "OMP_NUM_THREADS": str(self.threads),
        }
        if self.threads > 1:
            # Otherwise timings taken at import decide which kernels are split.
            variables["MXNET_USE_OPERATOR_TUNING"] = "0"
            # Threads that spin between small kernels make a run ten times slower.
            variables["OMP_WAIT_POLICY"] = "passive"
        return variables

    @property
    def options(self) -> list[str]:
        """As the command line gives it."""
        threads = ["--threads", str(self.threads)] * (self.threads > 1)
        return threads + ["--engine", self.engine] * (self.engine != "naive")

    def includes(self, other: "Threading") -> bool:
        """Whether it is concurrent in each way in which `other` is."""
        return (self.threads > 1 or other.threads == 1) and other.engine in ("naive", self.engine)


SERIAL = Threading()
PARALLEL = Threading(2, "threaded")
"""The least that is like production in both ways."""

_chosen = [SERIAL]


def chosen() -> Threading:
    """What the user asked for, or in a worker what it runs on."""
    return _chosen[-1]


@contextmanager
def choosing(threading: Threading) -> Iterator[None]:
    """Like the build, it holds for all that a command does, so it is not passed along."""
    _chosen.append(threading)
    try:
        yield
    finally:
        _chosen.pop()
