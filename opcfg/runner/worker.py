"""The parent's handle on one worker, which has a process for each way of threading."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event
from typing import Any

import cloudpickle

from opcfg.backend.kernels import kernel_settings
from opcfg.graph.program import Environment
from opcfg.graph.threads import Threading
from opcfg.runner.host import Batch, Died, Hung, Raised
from opcfg.runner.launch import Launched, Stopped, import_path
from opcfg.spec.errors import OpcfgError

DEFAULT_TIMEOUT = 30.0
USUAL = Environment()

_ATTEMPTS = 6


class Worker:
    """Runs functions in processes that may crash. It starts on first use, and again if killed.

    pooled: MXNet keeps its memory pool, as it does where a user's model is deployed.
    warm_ups: cached functions of opcfg's own that run no operator. Their work, and the import of
    their modules, is then done once and not in each call's process.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, pooled: bool = False) -> None:
        self.timeout, self._pooled = timeout, pooled
        self.warm_ups: set[Callable[[], object]] = set()
        self._hosts: dict[Threading, Launched] = {}
        self._stopped = Event()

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
        threading, finished = environment.runs_on, False
        host = self._hosts.setdefault(threading, Launched(threading, self._stopped))
        try:
            connection = host.connect()
            settings = kernel_settings(environment, traced, self._pooled)
            connection.send(Batch(payload, settings, self.timeout, import_path(), self.warm_ups))
            while raw := connection.recv_bytes():
                message = pickle.loads(raw)
                if isinstance(message, Raised):
                    raise OpcfgError(message.message)
                yield message
            finished = True
        except (EOFError, OSError):
            if self._stopped.is_set():
                raise Stopped from None
            yield Died("its worker process was killed", signal="SIGKILL")
        finally:
            if not finished:
                host.close()

    @contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        usual, self.timeout = self.timeout, min(self.timeout, seconds)
        try:
            yield
        finally:
            self.timeout = usual

    def stop(self) -> None:
        """Kills the processes for good. Another thread may call this."""
        self._stopped.set()
        for host in list(self._hosts.values()):
            host.kill()

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()
