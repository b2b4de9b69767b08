"""Runs each loop of the code again until the states at its header admit every way back."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from rvopt.ir.effects import Load
from rvopt.ir.function import Branch
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.agenda import Agenda, Position, Waiting
from rvopt.validate.simulation.following import Follower
from rvopt.validate.simulation.loops import Change, Header, Lessons
from rvopt.validate.simulation.side import Side
from rvopt.validate.simulation.state import Phase, State

_MOST_TRIES = 24
_MOST_HEADERS, _MOST_PASSES = 8, 3  # In one try: the states made at a header, and those that only pass it.
_MOST_TRIPS = 12  # Of a loop that stands for one operation of a source that has no loop.


@dataclass
class _Loop:
    """One of the code's, while it is being run."""

    header: int
    before: Waiting
    failures: int
    tries: int = 0
    is_unsettled: bool = False
    headers: int = 0
    passes: Counter[Position] = field(default_factory=Counter)


class Induction:
    def __init__(self, code: Side, follower: Follower, agenda: Agenda, change: Change) -> None:
        self.source, self.code, self.follower, self.agenda = follower.source, code, follower, agenda
        self.prover, self._change = follower.prover, change
        self._open: list[_Loop] = []
        self._headers: dict[int, dict[Position, Header]] = {}
        self._lessons: dict[int, dict[Position, Lessons]] = {}
        self._passed: set[int] = set()  # Headers that are no place to stop, unless the source is at one too.

    def goes_on(self) -> bool:
        """Closes the loops that have been run, and opens those of the next state. False at the end."""
        order, agenda = self.code.order, self.agenda
        while self._open and (
            agenda.next_rank is None or agenda.next_rank > order.last[self._open[-1].header]
        ):
            self._close(self._open[-1])
        if agenda.next_rank is None or (agenda.failures and not self._open):
            return False
        for header in order.headers[order.labels[agenda.next_rank]][len(self._open) :]:
            self._open.append(_Loop(header, *agenda.saved()))
        return True

    @property
    def has_failed(self) -> bool:
        """Whether some way has, in this try of the innermost loop."""
        return len(self.agenda.failures) > (self._open[-1].failures if self._open else 0)

    def _close(self, loop: _Loop) -> None:
        lessons = self._lessons.get(loop.header, {}).values()
        has_failed = self.has_failed
        for each in lessons:
            each.needs_ways = False
        for position, header in self._headers.get(loop.header, {}).items():
            # The first trip guesses nothing here. So an inner loop has, and has spoilt the ways back.
            if has_failed and header.is_first_trip:
                self._lessons[loop.header][position] = Lessons()
        if has_failed and not loop.is_unsettled:
            loop.is_unsettled = not all(each.is_thorough for each in lessons)
            for each in lessons:
                each.needs_ways, each.is_thorough = not each.ways and not each.is_thorough, True
            if (
                not loop.is_unsettled
                and loop.header not in self._passed
                and self._may_be_no_loop(loop.header)
            ):
                self._passed.add(loop.header)
                loop.is_unsettled = True
        if has_failed and loop.is_unsettled:  # What inner loops have learnt may be of this one's faults.
            for label in self.code.order.body(loop.header)[1:]:
                self._lessons.pop(label, None)
                self._passed.discard(label)
        self._headers.pop(loop.header, None)
        if not loop.is_unsettled:
            self._open.pop()
            return
        if loop.tries == _MOST_TRIES:
            raise UnprovedError("no invariant was found for a loop")
        loop.tries, loop.is_unsettled, loop.headers, loop.passes = loop.tries + 1, False, 0, Counter()
        self.agenda.restore(loop.before, loop.failures)

    def _may_be_no_loop(self, header: int) -> bool:
        return any(
            index or label not in self.source.order.last for label, index in self._lessons.get(header, ())
        )

    def owes_laps(self, state: State, end: Branch) -> bool:
        """At the exit test of an unrolled loop, whether the source has yet to reach the last copy's."""
        for label, inner, laps in state.laps:
            if not all(self.code.order.is_inside(each.target, label) for each in (end.then, end.otherwise)):
                header = self._headers[label].get((inner, 0))
                is_short = header and laps < header.trips - 1
                state.waits &= not (header and header.trips > 1 and laps < header.trips)
                return bool(is_short) and self.follower.owes_nothing(state)
        return False

    def _is_bulk_loop(self, state: State) -> bool:
        """Whether the code's loop may copy or fill a fixed number of bytes. It is then run in full."""
        order, window = self.code.order, state.memory.window
        if order.last[state.code.label] != order.rank[state.code.label]:
            return False
        return bool(window and len(window[0].contents) > 16) or (
            state.phase is Phase.ENTERING and not state.waits and bool(self.follower.bulk_size(state))
        )

    def enter(self, state: State) -> None:
        source = self.source
        if self._is_bulk_loop(state):
            state.phase = Phase.RUNNING
            self.agenda.later(state)
            return
        while not state.waits and self._leads_to_a_loop(state) and self.follower.known_load(state):
            self.follower.run_access(state)
        # The IR passes drop loads, but only the code generator moves a header to before some.
        may_go = self.follower.is_at_its_end if self.code.is_machine_code else self.follower.owes_nothing
        if not state.waits and may_go(state) and self._leads_to_a_loop(state):
            saved = state.copy()
            if self.follower.goes_first(state, self.follower.condition(state), 0):
                return
            state = saved
        if state.waits and self.code.is_machine_code:
            self._run_early_loads(state)
        # Merging equal tails can make a cycle that no run goes round.
        is_once = (
            not source.order.headers[state.source.label]
            or not state.is_in_new_loop
            or state.code.label in self._passed
        )
        passes = self._loop_at(state.code.label).passes
        most = _MOST_TRIPS if not source.order.last else _MOST_PASSES
        if is_once and not state.waits and passes[state.source.position] < most:
            passes[state.source.position] += 1
            state.phase = Phase.RUNNING
            self.agenda.later(state)
        else:
            self._generalize(state)

    def _leads_to_a_loop(self, state: State) -> bool:
        return any(
            each in self.source.order.last for each in self.source.reaches_silently(state.source.label)
        )

    def _run_early_loads(self, state: State) -> None:
        """Where the code's header lies after the first loads of the source's."""
        code, place = self.code, state.code
        effects, wanted = code.blocks[place.label].effects, self.source.blocks[state.source.label].effects
        loads = (each for each in effects if isinstance(each, Load))
        own = (
            code.value(each.address, place.values)
            for each in loads
            if code.is_over(each.address, place.values)
        )
        if len(wanted) > len(effects):
            excluded = {None, *own}
            while (
                len(wanted) - state.source.index > len(effects)
                and self.follower.known_load(state) not in excluded
            ):
                self.follower.run_access(state)
                state.waits = True

    def _generalize(self, state: State) -> None:
        label, position, loop = state.code.label, state.source.position, self._loop_at(state.code.label)
        if (loop.headers or not state.waits) and self.prover.are_impossible(state.facts, state.suspects):
            return
        loop.headers += 1
        if loop.headers > _MOST_HEADERS:
            raise UnprovedError("a loop of the code answers to none of the source's")
        lessons = self._lessons.setdefault(label, {}).setdefault(
            position, Lessons(needs_ways=self.code.is_machine_code)
        )
        others = (self.source.order.headers[each] for each, _ in self._headers.get(label, ()))
        lessons.shared = [each[-1] for each in others if each]
        for _ in range(_MOST_TRIES):
            header = Header(state, lessons, (self.source, self.code), self.prover, self._change)
            if header.admits(state, is_entry=True):
                self._headers.setdefault(label, {})[position] = header
                self.agenda.later(header.state.copy())
                return
        raise UnprovedError("no invariant was found for a loop")

    def _loop_at(self, header: int) -> _Loop:
        return next(each for each in self._open if each.header == header)

    def come_back(self, state: State) -> None:
        follower, label = self.follower, state.code.label
        if self._is_bulk_loop(state):
            state.phase = Phase.RUNNING
            self.agenda.later(state)
            return
        headers = self._headers.get(label, {})
        header, laps = (
            headers.get(state.source.position),
            next((n for each, _, n in state.laps if each == label), 0),
        )
        if header and state.has_moved and laps == header.trips:
            state.memory.forget()
            self._loop_at(label).is_unsettled |= not header.admits(state)
            return
        here, index = state.source.position
        is_behind = any(each == here and at > index for each, at in headers)
        if is_behind and follower.owes_nothing(state) and follower.run_access(state):
            self.agenda.later(state)
            return
        wanted = {each for each, _ in headers}
        is_short = any(laps < each.trips for each in headers.values()) or not state.has_moved
        is_near = not wanted.isdisjoint(self.source.reaches_silently(here)) and not (
            state.waits and here not in wanted
        )
        if follower.owes_nothing(state) and (is_short or (is_near and not header)):
            follower.advance(state)
        elif not state.has_moved or header:
            raise UnprovedError("the code goes round a loop that the source does not")
        else:
            state.phase, state.laps = Phase.ENTERING, tuple(each for each in state.laps if each[0] != label)
            self.agenda.later(state)
