"""Forked children that end with their parent, also in a host that ignores SIGCHLD or reaps them itself."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

_PR_SET_PDEATHSIG = 1


def start(work: Callable[[], object]) -> int:
    """Runs `work` in a child, and gives its process ID. The calling thread must wait for it or stop it."""
    parent = os.getpid()
    if child := os.fork():
        return child
    try:
        end_with(parent)
        work()
    finally:
        os._exit(0)


def end_with(parent: int) -> None:
    """Has Linux kill this process when its parent ends, whatever it is doing."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)


def wait(child: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(child, 0)


def stop(child: int) -> None:
    with suppress(ChildProcessError, ProcessLookupError):
        if not os.waitpid(child, os.WNOHANG)[0]:  # Once it is reaped, the ID may be another process's.
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
