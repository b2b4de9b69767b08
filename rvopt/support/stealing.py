"""Work stealing: a busy worker offers its calls to idle ones, through the parent."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")
parent: Connection | None = None  # Set in a worker.


class Offer(NamedTuple):
    """From an owner, who waits to be told its next call. Only the first of a series has the pickled calls."""

    calls: Sequence[bytes] = ()


class Stolen(NamedTuple):
    """To a thief, a pickled call; and from it, the pickled result, which is empty if the call failed."""

    data: bytes

    def run(self) -> Stolen:
        try:
            return Stolen(pickle.dumps(pickle.loads(self.data)()))
        except Exception:
            return Stolen(b"")  # The owner makes the call itself, and so raises the error.


def share(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Each call's result. Calls and results must pickle, since any worker may make any of them."""
    results: dict[int, Result] = {}
    if parent and len(calls) > 1:
        parent.send(Offer([pickle.dumps(call) for call in calls]))
        while isinstance(answer := parent.recv(), int):
            with suppress(Exception):  # It is raised again below, once the series has ended.
                results[answer] = calls[answer]()
            parent.send(Offer())
        results |= {index: pickle.loads(data) for index, data in answer.items() if data}
    return [results[index] if index in results else call() for index, call in enumerate(calls)]


@dataclass
class _Series:
    unclaimed: deque[tuple[int, bytes]]
    results: dict[int, bytes] = field(default_factory=dict)
    owner_waits: bool = False


class Broker:
    """The parent's side, which knows workers by their pipes. Owners take the first call, thieves the last."""

    def __init__(self) -> None:
        self._series: dict[Any, _Series] = {}
        self._thefts: dict[Any, tuple[Any, int]] = {}  # Each thief's victim and call.

    def steal(self, thief: Any) -> Stolen | None:
        for owner, series in self._series.items():
            if series.unclaimed:
                index, call = series.unclaimed.pop()
                self._thefts[thief] = owner, index
                return Stolen(call)
        return None

    def receive(self, pipe: Any, message: Offer | Stolen) -> None:
        if isinstance(message, Stolen):
            owner, index = self._thefts.pop(pipe)
            self._series[owner].results[index] = message.data
        else:
            owner = pipe
            self._series.setdefault(owner, _Series(deque(enumerate(message.calls)))).owner_waits = True
        series = self._series[owner]
        if series.owner_waits and series.unclaimed:
            series.owner_waits = False
            owner.send(series.unclaimed.popleft()[0])
        elif series.owner_waits and all(victim is not owner for victim, _ in self._thefts.values()):
            owner.send(self._series.pop(owner).results)
