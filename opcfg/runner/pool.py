"""Spreads tasks over workers, with one thread in this process waiting on each."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

from opcfg.graph.threads import chosen
from opcfg.runner.launch import Stopped
from opcfg.runner.worker import Worker
from opcfg.spec.errors import OpcfgError

_MAX_TIMEOUT = 86_400
T = TypeVar("T")
Task = Callable[[Worker], Iterable[T]]


def core_count() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return len(usable) if usable else os.cpu_count() or 1


def run_tasks(
    tasks: Sequence[Task[T]], workers: int | None, timeout: float
) -> Generator[T, None, None]:
    """What the tasks yield, as it comes. However the iteration ends, no process is left."""
    if not (0 < timeout <= _MAX_TIMEOUT and (workers is None or workers > 0)):
        raise OpcfgError(f"workers must be positive, and the timeout from 0 to {_MAX_TIMEOUT:,} s")
    waiting = iter(tasks)
    finished = object()
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def drive(worker: Worker) -> None:
        try:
            with worker:
                for task in waiting:
                    for item in task(worker):
                        messages.put(item)
        except Stopped:
            pass
        except Exception as error:
            messages.put(error)
        messages.put(finished)

    count = workers or max(1, core_count() // chosen().threads)
    pool = [Worker(timeout) for _ in range(min(count, len(tasks)))]
    threads = [threading.Thread(target=drive, args=(worker,), daemon=True) for worker in pool]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            while (message := messages.get()) is not finished:
                if isinstance(message, Exception):
                    raise message
                yield message
    finally:
        for worker in pool:
            worker.stop()
        for thread in threads:
            if thread.ident is not None:
                thread.join()
