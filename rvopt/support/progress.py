"""A progress bar, on a terminal and for long runs only."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 1.0


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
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
