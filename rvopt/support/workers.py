"""Runs tasks in forked processes, with a progress bar on long runs."""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any, TypeVar

from rvopt.support import processes

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")
_QUIET_SECONDS = 1.0


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _may_fork() -> bool:
    """egglog 13 starts a thread as it is imported, and in a fork waits for that thread for ever."""
    if "egglog" not in sys.modules:
        return True
    from importlib.metadata import version

    return not version("egglog").startswith("13.")


def run_all(
    tasks: Sequence[Callable[[], Result]], jobs: int, sizes: Sequence[int] = (), title: str = ""
) -> list[Result]:
    """Each task's result, which must pickle. The largest start first, and the first error stops them all.

    With a title, a terminal shows progress.
    """
    sizes = sizes or [1] * len(tasks)
    order = sorted(range(len(tasks)), key=lambda index: -sizes[index])
    results: dict[int, Result] = {}
    if jobs > 1 and tasks and _may_fork():  # Even for one task, so that this process stays fit to fork.
        finished = _in_workers(tasks, order, min(jobs, len(tasks)))
    else:
        finished = ((index, tasks[index]()) for index in order)
    with _progress(title, sum(sizes)) as advance, closing(finished):
        for index, result in finished:
            results[index] = result
            advance(sizes[index])
    return [results[index] for index in range(len(tasks))]


def _in_workers(
    tasks: Sequence[Callable[[], Result]], order: list[int], count: int
) -> Generator[tuple[int, Result], None, None]:
    from multiprocessing.connection import Pipe, wait

    pending = order[::-1]
    workers: dict[Any, int] = {}
    try:
        for _ in range(count):
            ours, theirs = Pipe()
            workers[ours] = processes.start(partial(_serve, tasks, theirs, [ours, *workers]))
            theirs.close()
            ours.send(pending.pop())
        for _ in order:
            pipe: Any = wait(list(workers))[0]
            try:
                index, result, error = pipe.recv()
            except (EOFError, ConnectionError):
                raise RuntimeError("a worker process died, perhaps for lack of memory") from None
            if error:
                raise error
            if pending:
                pipe.send(pending.pop())
            yield index, result
    finally:
        for pipe, child in workers.items():
            processes.stop(child)
            pipe.close()


def _skip_egglog_front_end() -> None:
    """It takes long to import, and only the engine is used. This is for a process that runs nothing else."""
    if "egglog" not in sys.modules and (spec := find_spec("egglog")):
        sys.modules["egglog"] = module_from_spec(spec)


def _serve(tasks: Sequence[Callable[[], Result]], pipe: Connection, unused: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in unused:
        other.close()
    gc.freeze()  # Collecting what the parent made would copy its pages.
    _skip_egglog_front_end()
    while True:
        index = pipe.recv()
        try:
            pipe.send((index, tasks[index](), None))
        except Exception as error:
            import traceback

            remote = "".join(traceback.format_exception(error))
            plain = error if type(error).__module__.startswith("rvopt.") else RuntimeError(repr(error))
            plain.add_note(remote)
            pipe.send((index, None, plain))


@contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """The bar has no thread of its own, which a fork would lose."""
    start, done, drawn = time.monotonic(), 0, 0.0
    bar = None

    def advance(amount: int) -> None:
        nonlocal bar, done, drawn
        done += amount
        elapsed = time.monotonic() - start
        if (
            elapsed < max(_QUIET_SECONDS, drawn + 0.1)
            or done == total
            or not title
            or not sys.stderr.isatty()
        ):
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(
                Progress(console=Console(stderr=True), auto_refresh=False, transient=True)
            )
            bar.add_task(title, total=total)
        bar.update(bar.task_ids[0], completed=done, refresh=True)
        drawn = elapsed

    with ExitStack() as stack:
        yield advance
