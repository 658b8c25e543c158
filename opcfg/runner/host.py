"""A worker's own process. It imports MXNet once, runs no operator, and forks for each batch.

A fork is a hundred times quicker than an import, and gives every batch a process with no history:
settings that latch at first use can differ, and no batch sees another's caches or stray writes.
"""

import ctypes
import gc
import os
import pickle
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Any, NoReturn

import cloudpickle

from opcfg.backend.loader import load_mxnet, seed_mxnet
from opcfg.backend.probes import amp_lists
from opcfg.graph.threads import choosing, chosen
from opcfg.runner import forking
from opcfg.spec.errors import OpcfgError
from opcfg.trial import progress

_PR_SET_PDEATHSIG = 1
_POLL = 0.1
"""Seconds between looks at how far a check has come."""


@dataclass(frozen=True)
class Batch:
    """`calls` is a pickled list of functions, and a test of their values that ends it early.

    warm_ups: called before the fork, so that later batches find their imports and caches.
    """

    calls: bytes
    settings: dict[str, str]
    timeout: float
    import_path: list[str]
    warm_ups: set[Callable[[], object]]


@dataclass(frozen=True)
class Died:
    """`signal` is empty if the process exited, and `place` the action that it had reached."""

    cause: str
    log: str = ""
    signal: str = ""
    place: progress.Place = progress.PREPARING

    def __str__(self) -> str:
        return self.cause


@dataclass(frozen=True)
class Hung:
    seconds: float
    place: progress.Place = progress.PREPARING

    def __str__(self) -> str:
        return f"no result after {self.seconds:g} s"


@dataclass(frozen=True)
class Raised:
    message: str


def serve(parent: Connection) -> None:
    """Answers each batch with one message for each call that it ran, then an empty one."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        # MXNet would spend half of its import on these, for helpers that no check uses.
        with _hidden("sklearn"), _hidden("scipy.stats"):
            load_mxnet()
    except OpcfgError as error:
        parent.send(Raised(str(error)))
        return
    amp_lists("float16")  # so that no batch has to import them
    seed_mxnet(0)  # The first call for scratch memory would set up a thousand generators.
    forking.prepare(chosen())
    parent.send(None)
    while True:
        batch: Batch = parent.recv()
        for warm_up in batch.warm_ups:
            warm_up()
        # A fork's collector would otherwise touch, and so copy, every object that exists by now.
        gc.freeze()
        gc.enable()
        with tempfile.TemporaryFile() as log:
            _supervise(batch, parent, log)
        parent.send_bytes(b"")


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]


def _supervise(batch: Batch, parent: Connection, log: IO[bytes]) -> None:
    results, sender = Pipe(duplex=False)
    child = forking.fork(chosen())
    if child == 0:
        parent.close()
        _work(batch, sender, log)
    sender.close()
    died = False
    try:
        # The parent speaks out of turn only by going away.
        while (ready := _wait([results, parent], batch.timeout)) and parent not in ready:
            try:
                message = results.recv_bytes()
            except (EOFError, OSError):
                died = True
                break
            if not message:
                return
            parent.send_bytes(message)
    finally:
        os.kill(child, signal.SIGKILL)
        _, status = os.waitpid(child, 0)
        results.close()
    parent.send(_post_mortem(status, log) if died else Hung(batch.timeout, progress.reached()))


def _wait(connections: list[Connection], timeout: float) -> list[Any]:
    """Each action gets the whole timeout, so that a long check on a slow machine is no hang."""
    place, since = progress.reached(), time.monotonic()
    while not (ready := wait(connections, min(timeout, _POLL))):
        if progress.reached() != place:
            place, since = progress.reached(), time.monotonic()
        elif time.monotonic() - since >= timeout:
            break
    return ready


def _post_mortem(status: int, log: IO[bytes]) -> Died:
    code = os.waitstatus_to_exitcode(status)
    name = signal.Signals(-code).name if code < 0 else ""
    cause = f"killed by {name}" if name else f"exited with status {code}"
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    return Died(cause, log.read().decode(errors="replace").strip(), name, progress.reached())


def _work(batch: Batch, results: Connection, log: IO[bytes]) -> NoReturn:
    try:
        if sys.platform == "linux":
            ctypes.pythonapi.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        # MXNet's handlers hide the signal: MXNet 1 exits with 255, and MXNet 2 runs on
        # after SIGFPE.
        for fatal in (signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS):
            signal.signal(fatal, signal.SIG_DFL)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        os.environ.update(batch.settings)
        sys.path[:] = batch.import_path
        calls: list[Callable[[], Any]]
        calls, is_last = pickle.loads(batch.calls)
        for call in calls:
            log.truncate(log.seek(0))
            progress.reach(progress.PREPARING)
            value = call()
            results.send_bytes(cloudpickle.dumps(value))
            if is_last(value):
                break
    except OpcfgError as error:
        results.send(Raised(str(error)))
    except BaseException:
        results.send(Raised(traceback.format_exc()))
    finally:
        results.send_bytes(b"")
        os._exit(0)


def main() -> None:
    gc.disable()  # What the imports make is kept, so a search for garbage would be wasted.
    # Loaded before the first fork, so that no batch has to.
    import scipy.special  # noqa: F401

    import opcfg.catalog
    import opcfg.runner.verdicts  # noqa: F401

    try:
        parent = Connection(int(sys.argv[1]))
        with choosing(parent.recv()):
            serve(parent)
    except (EOFError, ConnectionError):
        os._exit(0)
