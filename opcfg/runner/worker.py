"""The parent's handle on one worker process."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from opcfg.backend.kernels import kernel_settings
from opcfg.backend.loader import MXNetUnavailable
from opcfg.graph.program import Environment
from opcfg.runner.host import Batch, Died, Hung, Raised
from opcfg.spec.errors import OpcfgError

DEFAULT_TIMEOUT = 30.0
USUAL = Environment()

_SETTINGS = {
    # On the threaded engine an error surfaces in some later call, and forking is unsafe.
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # MXNet 1 otherwise fuses by itself in some calls.
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    # Fresh memory is often zero, which hides an output that is never written.
    "MALLOC_PERTURB_": "170",
}
_ATTEMPTS = 6
_START = "import sys; sys.path[:] = sys.argv[2:]; from opcfg.runner.host import main; main()"


class Stopped(Exception):
    """The worker was told to stop."""


class Worker:
    """Runs functions in processes that may crash. It starts on first use, and again if killed."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(
        self, function: Callable[[], Any], environment: Environment = USUAL, traced: bool = True
    ) -> Any:
        """The function's value from a fresh process, or `Died` or `Hung`."""
        for _attempt in range(_ATTEMPTS):
            outcome, *_ = self.run([function], environment, traced=traced)
            # MXNet never sends SIGKILL, so that death says nothing about the function.
            if not (isinstance(outcome, Died) and outcome.signal == "SIGKILL"):
                break
        return outcome

    def value_of(self, function: Callable[[], Any], environment: Environment = USUAL) -> Any:
        """Like `call`, for work that has no use for a crash."""
        outcome = self.call(function, environment)
        if isinstance(outcome, Died | Hung):
            raise OpcfgError(f"a worker failed: {outcome}")
        return outcome

    def run(
        self,
        calls: Sequence[Callable[[], Any]],
        environment: Environment = USUAL,
        is_last: Callable[[Any], bool] = lambda value: False,
        traced: bool = True,
    ) -> Iterator[Any]:
        """The calls' values from one fresh process, up to the first `Died`, `Hung` or `is_last`."""
        try:
            payload = cloudpickle.dumps((list(calls), is_last))
        except Exception as error:
            raise OpcfgError(f"an entry cannot be sent to a worker process: {error}") from error
        finished = False
        try:
            connection = self._connect()
            connection.send(
                Batch(payload, kernel_settings(environment, traced), self.timeout, _import_path())
            )
            while raw := connection.recv_bytes():
                message = pickle.loads(raw)
                if isinstance(message, Raised):
                    raise OpcfgError(message.message)
                yield message
            finished = True
        except (EOFError, OSError):
            if self._stopped:
                raise Stopped from None
            yield Died("its worker process was killed", signal="SIGKILL")
        finally:
            if not finished:
                self.close()

    @contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        usual, self.timeout = self.timeout, min(self.timeout, seconds)
        try:
            yield
        finally:
            self.timeout = usual

    def stop(self) -> None:
        """Kills the processes for good. Another thread may call this."""
        self._stopped = True
        self._kill()

    def close(self) -> None:
        self._kill()
        process, self._process = self._process, None
        if process:
            process.wait()
            self._connection.close()

    def _kill(self) -> None:
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def _connect(self) -> Connection:
        if self._process and self._process.poll() is not None:
            self.close()
        if self._process is None:
            self._start()
        return self._connection

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs, tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *_import_path()],
                env=os.environ | _SETTINGS,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C goes to the parent alone, which then ends the worker's whole group.
                start_new_session=True,
            )
            theirs.close()
            if self._stopped:
                self._kill()
            try:
                greeting = self._connection.recv()
            except (EOFError, OSError):
                if self._process.wait() == -signal.SIGKILL:  # from outside, and no fault of MXNet's
                    raise
                log.seek(0)
                last_words = log.read().decode(errors="replace").strip().splitlines()[-1:]
                greeting = Raised(f"a worker died while loading MXNet. {''.join(last_words)}")
        if greeting is not None or self._stopped:
            self.close()
            raise Stopped if self._stopped else MXNetUnavailable(greeting.message)


def _import_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]
