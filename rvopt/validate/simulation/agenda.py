"""The states that wait to be run, in the code's order of blocks and then the source's."""

from __future__ import annotations

from heapq import heappop, heappush

from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.order import Order
from rvopt.validate.simulation.state import Phase, State

Position = tuple[int, int]  # A block's rank, and a place in it.
Waiting = dict[Position, dict[Position, list[State]]]  # By the code's position, and then the source's.
_AFTER_THE_BLOCK = 1 << 30


class Agenda:
    def __init__(self, source: Order, code: Order) -> None:
        self._source, self._code = source, code
        self._waiting: Waiting = {}
        self._heap: list[Position] = []
        self.failures: list[UnprovedError] = []  # Of the ways that have ended without a proof.

    @property
    def next_rank(self) -> int | None:
        """Of the first block of the code at which a state waits."""
        return self._heap[0][0] if self._heap else None

    def later(self, state: State) -> None:
        rank = self._code.rank
        position = rank[state.code.label], state.code.index if state.phase is Phase.RUNNING else -1
        if state.phase is Phase.RETURNING:
            position = rank[state.latch], _AFTER_THE_BLOCK - rank[state.code.label]
        if position not in self._waiting:
            self._waiting[position] = {}
            heappush(self._heap, position)
        place = self._source.rank[state.source.label], state.source.index
        self._waiting[position].setdefault(place, []).append(state)

    def pop(self) -> tuple[list[State], list[Position]]:
        """The first ways, and where the source is on others that have come to the same place in the code."""
        here = self._waiting[self._heap[0]]
        ways, others = here.pop(min(here)), [each[0].source.position for each in here.values()]
        if not here:
            del self._waiting[heappop(self._heap)]
        return ways, others

    def saved(self) -> tuple[Waiting, int]:
        return _copied(self._waiting), len(self.failures)

    def restore(self, waiting: Waiting, failures: int) -> None:
        self._waiting, self._heap = _copied(waiting), sorted(waiting)
        del self.failures[failures:]


def _copied(waiting: Waiting) -> Waiting:
    return {x: {y: [way.copy() for way in ways] for y, ways in here.items()} for x, here in waiting.items()}
