"""Starts and ends the process that `host` describes."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from threading import Event

from opcfg.backend.loader import MXNetUnavailable
from opcfg.graph.threads import CAN_KEEP_THREADS, Threading
from opcfg.runner.host import Raised
from opcfg.spec.errors import OpcfgError

_SETTINGS = {
    # Its pool of threads starts when it is loaded, and no fork could inherit that.
    "OPENBLAS_NUM_THREADS": "1",
    # MXNet 1 otherwise fuses by itself in some calls.
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    # Fresh memory is often zero, which hides an output that is never written.
    "MALLOC_PERTURB_": "170",
}
_START = "import sys; sys.path[:] = sys.argv[2:]; from opcfg.runner.host import main; main()"


class Stopped(Exception):
    """The worker was told to stop."""


class Launched:
    """It starts on first use, and again if it was killed, until `stopped` is set."""

    def __init__(self, threading: Threading, stopped: Event) -> None:
        self._threading, self._stopped = threading, stopped
        self._process: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        self.kill()
        process, self._process = self._process, None
        if process:
            process.wait()
            self._connection.close()

    def kill(self) -> None:
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def connect(self) -> Connection:
        if self._process and self._process.poll() is not None:
            self.close()
        if self._process is None:
            self._start()
        return self._connection

    def _start(self) -> None:
        if self._threading.threads > 1 and not CAN_KEEP_THREADS:
            raise OpcfgError("checks on several threads need Linux with glibc 2.34 or later")
        self._connection, theirs = Pipe()
        with theirs, tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *import_path()],
                env=os.environ | _SETTINGS | self._threading.variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C goes to the parent alone, which then ends the worker's whole group.
                start_new_session=True,
            )
            theirs.close()
            if self._stopped.is_set():
                self.kill()
            try:
                self._connection.send(self._threading)
                greeting = self._connection.recv()
            except (EOFError, OSError):
                if self._process.wait() == -signal.SIGKILL:  # from outside, and no fault of MXNet's
                    raise
                log.seek(0)
                last_words = log.read().decode(errors="replace").strip().splitlines()[-1:]
                greeting = Raised(f"a worker died while loading MXNet. {''.join(last_words)}")
        if greeting is not None or self._stopped.is_set():
            self.close()
            raise Stopped if self._stopped.is_set() else MXNetUnavailable(greeting.message)


def import_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]
