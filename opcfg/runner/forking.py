"""Forks a process that has imported MXNet, so that the child runs as a new process would."""

import ctypes
import os

from opcfg.backend.loader import load_mxnet
from opcfg.graph.threads import Threading


def prepare(threading: Threading) -> None:
    """Ends the engine's worker thread, which MXNet 2 starts at import and no child could inherit.

    MXNet's fork handlers do that, and the engine starts another at its first operator.
    """
    if threading.threads > 1:
        os.waitpid(os.fork() or os._exit(0), 0)


def fork(threading: Threading) -> int:
    """Like `os.fork`. MXNet's handlers switch OpenMP off in a child, so threads need them skipped.

    OpenMP survives because the parent never runs an operator, and so has no team of threads.
    """
    child = _fork_without_handlers() if threading.threads > 1 else os.fork()
    # MXNet 2's import makes the worker thread flush subnormals, so its successor must be told too.
    flush = getattr(load_mxnet().util, "set_flush_denorms", None)
    if child == 0 and flush and threading.engine == "threaded":
        flush(True)
    return child


def _fork_without_handlers() -> int:
    python = ctypes.PyDLL(None, use_errno=True)
    python.PyOS_BeforeFork()
    child: int = python._Fork()
    error = ctypes.get_errno()
    (python.PyOS_AfterFork_Parent if child else python.PyOS_AfterFork_Child)()
    if child < 0:
        raise OSError(error, os.strerror(error))
    return child
