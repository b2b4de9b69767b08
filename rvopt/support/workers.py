"""Runs tasks in forked processes. A task may pause until the others of its group have come as far."""

from __future__ import annotations

import gc
import os
import re
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rvopt.rewrite.errors import InputError
from rvopt.support import processes, stealing
from rvopt.support.progress import progress

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")
_Key = tuple[int, int]  # A group, and a task of it.
_Answer = tuple[_Key, bool, Any]  # Whether the task has ended, and what it yielded, returned or raised.


def default_jobs() -> int:
    """One for each core; but under `make -j`, make keeps the cores busy."""
    if re.search(r"(^|\s)(-j(?!1\b)|--jobserver-)", os.environ.get("MAKEFLAGS", "").partition(" -- ")[0]):
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Group(Generic[Result]):
    """Each task makes a generator. Once all have yielded, `meet` turns those values into ones to send back.

    A task stays in one process, so only what it yields, is sent and returns must pickle.
    """

    tasks: Sequence[Callable[[], Generator[Any, Any, Result]]]
    sizes: Sequence[int]  # The largest start first.
    meet: Callable[[list[Any]], Sequence[Any]] = list
    most_processes: int = 0  # That its tasks can keep busy by work stealing, if more than one each.


def run_all(
    tasks: Sequence[Callable[[], Result]],
    jobs: int,
    sizes: Sequence[int] = (),
    title: str = "",
    report: Callable[[int, Result], None] | None = None,
) -> list[Result]:
    """Each task's result. The first error stops them all. With a title, a terminal shows progress.

    `report` is given each task's number and result as soon as it ends.
    """

    def without_pause(task: Callable[[], Result]) -> Generator[Any, Any, Result]:
        yield from ()
        return task()

    group = Group([partial(without_pause, task) for task in tasks], sizes or [1] * len(tasks))
    (results,) = run_groups([group], jobs, title, report)
    if isinstance(results, InputError):
        raise results
    return results


def run_groups(
    groups: Sequence[Group[Result]],
    jobs: int,
    title: str = "",
    report: Callable[[int, Result], None] | None = None,
) -> list[list[Result] | InputError]:
    """Each group's results, or the InputError that stopped that group. Any other error stops them all."""
    schedule = _Schedule(groups)
    count = min(jobs, max(len(schedule.unstarted), *(each.most_processes for each in groups), 0))
    # Even one task gets a worker, so that this process stays fit to fork.
    answers = _in_workers(schedule, count) if jobs > 1 and count and _may_fork() else _here(schedule)
    with progress(title, sum(sum(group.sizes) for group in groups)) as advance, closing(answers):
        for worker, (key, has_ended, value) in answers:
            if key not in schedule.workers:
                advance(groups[key[0]].sizes[key[1]])
            schedule.record(worker, key, has_ended, value)
            if report and has_ended and not isinstance(value, Exception):
                report(key[1], value)
    return [schedule.outcomes[number] for number in range(len(groups))]


@dataclass
class _Schedule:
    groups: Sequence[Group[Any]]
    workers: dict[_Key, int] = field(default_factory=dict)
    resumable: dict[int, deque[tuple[_Key, Any]]] = field(default_factory=dict)  # By worker.

    def __post_init__(self) -> None:
        keys = [
            (number, index) for number, group in enumerate(self.groups) for index in range(len(group.tasks))
        ]
        self.unstarted = deque(sorted(keys, key=lambda key: -self.groups[key[0]].sizes[key[1]]))
        self.outcomes: dict[int, Any] = {
            number: [] for number, each in enumerate(self.groups) if not each.tasks
        }
        self._values: list[dict[int, Any]] = [{} for _ in self.groups]

    @property
    def is_done(self) -> bool:
        return len(self.outcomes) == len(self.groups)

    def next_for(self, worker: int) -> tuple[_Key, Any] | None:
        """A task to start or resume, and what to send it."""
        own = self.resumable.setdefault(worker, deque())
        while own or self.unstarted:
            key, sent = own.popleft() if own else (self.unstarted.popleft(), None)
            if key[0] not in self.outcomes:
                return key, sent
        return None

    def record(self, worker: int, key: _Key, has_ended: bool, value: Any) -> None:
        number, values, group = key[0], self._values[key[0]], self.groups[key[0]]
        self.workers[key], values[key[1]] = worker, value
        try:
            if isinstance(value, Exception):
                raise value
            if number not in self.outcomes and len(values) == len(group.tasks):
                in_order = [values.pop(index) for index in range(len(values))]
                if has_ended:
                    self.outcomes[number] = in_order
                for index, sent in enumerate(() if has_ended else group.meet(in_order)):
                    self.resumable[self.workers[number, index]].append(((number, index), sent))
        except InputError as error:
            self.outcomes.setdefault(number, error)


class _Runner:
    """Holds one process's paused tasks."""

    def __init__(self, groups: Sequence[Group[Any]]) -> None:
        self._groups, self._paused = groups, dict[_Key, Generator[Any, Any, Any]]()

    def step(self, key: _Key, sent: Any) -> _Answer:
        task = self._paused.pop(key, None) or self._groups[key[0]].tasks[key[1]]()
        try:
            value = task.send(sent)
        except StopIteration as stop:
            return key, True, stop.value
        except InputError as error:
            return key, True, error
        self._paused[key] = task
        return key, False, value


def _here(schedule: _Schedule) -> Generator[tuple[int, _Answer], None, None]:
    runner = _Runner(schedule.groups)
    while request := schedule.next_for(0):
        yield 0, runner.step(*request)


def _may_fork() -> bool:
    """egglog 13 starts a thread as it is imported, and in a fork waits for that thread for ever."""
    if "egglog.bindings" not in sys.modules:
        return True
    from importlib.metadata import version

    return not version("egglog").startswith("13.")


def _in_workers(schedule: _Schedule, count: int) -> Generator[tuple[int, _Answer], None, None]:
    from multiprocessing.connection import Pipe, wait

    children: dict[Any, int] = {}  # By pipe.
    busy: list[Any] = []
    broker = stealing.Broker()
    try:
        for _ in range(count):
            ours, theirs = Pipe()
            children[ours] = processes.start(partial(_serve, schedule.groups, theirs, [ours, *children]))
            theirs.close()
        while not schedule.is_done:
            try:
                for pipe, child in children.items():
                    if pipe not in busy and (request := schedule.next_for(child) or broker.steal(pipe)):
                        pipe.send(request)
                        busy.append(pipe)
                ready: Any = wait(busy)[0]
                answer = ready.recv()
                if not isinstance(answer, stealing.Offer):
                    busy.remove(ready)
                if isinstance(answer, stealing.Offer | stealing.Stolen):
                    broker.receive(ready, answer)
                    continue
            except (EOFError, ConnectionError):
                raise RuntimeError("a worker process died, perhaps for lack of memory") from None
            yield children[ready], answer
    finally:
        for pipe, child in children.items():
            processes.stop(child)
            pipe.close()


def skip_egglog_front_end() -> None:
    """It takes long to import, and only the engine is used. This is for a process that runs nothing else."""
    if "egglog" not in sys.modules and (spec := find_spec("egglog")):
        sys.modules["egglog"] = module_from_spec(spec)


def _serve(groups: Sequence[Group[Any]], pipe: Connection, unused: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in unused:
        other.close()
    gc.freeze()  # Collecting what the parent made would copy its pages.
    skip_egglog_front_end()
    runner, stealing.parent = _Runner(groups), pipe
    while True:
        if isinstance(request := pipe.recv(), stealing.Stolen):
            pipe.send(request.run())
            continue
        key, sent = request
        try:
            pipe.send(runner.step(key, sent))
        except Exception as error:
            import traceback

            plain = error if type(error).__module__.startswith("rvopt.") else RuntimeError(repr(error))
            plain.add_note("".join(traceback.format_exception(error)))
            pipe.send((key, True, plain))
