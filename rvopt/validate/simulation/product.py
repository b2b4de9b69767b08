"""Runs the code in its order of blocks, with the source following, and joins the paths wherever both meet.

Each loop of the code is run again until its header's state admits every way back. Then, by induction, the
code does on every run what the source does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from rvopt.ir.function import Branch, Edge, Jump, Return, Switch
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.effects import Matcher
from rvopt.validate.simulation.expansions import Expansions
from rvopt.validate.simulation.following import Follower, World
from rvopt.validate.simulation.joins import join
from rvopt.validate.simulation.located import at
from rvopt.validate.simulation.loops import Change, Header, Lessons
from rvopt.validate.simulation.memory import Memory
from rvopt.validate.simulation.side import Side
from rvopt.validate.simulation.state import Phase, Place, State, evident, plain, propagated
from rvopt.verify.canonical.logic import invert, truth
from rvopt.verify.canonical.sweeping import Prover
from rvopt.verify.canonical.terms import is_set
from rvopt.verify.canonical.value import Value, variable

Position = tuple[int, int]  # A block's rank, and a place in it.
_Waiting = dict[Position, dict[Position, list[State]]]  # By the code's position, and then the source's.
_AFTER_THE_BLOCK = 1 << 30
_MOST_TRIES = 24
_MOST_HEADERS, _MOST_PASSES = 8, 3  # In one try: the states made at a header, and those that only pass it.
_STEP_COST = 200  # In the budget's units.


@dataclass
class _Loop:
    """One of the code's, while it is being run."""

    header: int
    before: _Waiting
    failures: int
    tries: int = 0
    is_unsettled: bool = False
    headers: int = 0
    passes: Counter[Position] = field(default_factory=Counter)


class Product:
    def __init__(
        self, source: Side, code: Side, world: World, prover: Prover, change: Change, is_machine_code: bool
    ) -> None:
        self.source, self.code, self.prover, self._change = source, code, prover, change
        source.expansions = Expansions(code.terms, source.word)
        self.follower = Follower(source, world, prover, self._later, self._follow)
        self.matcher = Matcher(code, self.follower, is_machine_code)
        self._waiting: _Waiting = {}
        self._heap: list[Position] = []
        self._open: list[_Loop] = []
        self._headers: dict[int, dict[Position, Header]] = {}
        self._lessons: dict[int, dict[Position, Lessons]] = {}
        self._passed: set[int] = set()  # Headers that are no place to stop, unless the source is at one too.
        self._failures: list[UnprovedError] = []

    def run(self) -> None:
        """Raises UnprovedError unless the code simulates the source."""
        self._start()
        order = self.code.order
        while self._heap or self._open:
            if self._open and (not self._heap or self._heap[0][0] > order.last[self._open[-1].header]):
                self._close(self._open[-1])
                continue
            if self._failures and not self._open:
                break
            for header in order.headers[order.labels[self._heap[0][0]]][len(self._open) :]:
                self._open.append(_Loop(header, _copied(self._waiting), len(self._failures)))
            self._next()
        if self._failures:
            raise self._failures[0]

    def _start(self) -> None:
        source, code = self.source, self.code
        state = State(
            Place(source.function.entry, 0, {}),
            Place(code.function.entry, 0, {}),
            {},
            Memory(self.follower.world.are_apart),
        )
        values = {
            place: variable(term.name, term.width, source.known.get(term))
            for place, term in at(source.function.parameters).items()
        }
        state.source.values = {term: values[place] for place, term in at(source.function.parameters).items()}
        live = set(code.live(code.function.entry))
        for place, term in at(code.function.parameters).items():
            if term in live:
                self.matcher.define(state, term, values.get(place) or variable(term.name, term.width))
        self._later(state)

    # The order of work.

    def _later(self, state: State) -> None:
        rank = self.code.order.rank
        position = rank[state.code.label], state.code.index if state.phase is Phase.RUNNING else -1
        if state.phase is Phase.RETURNING:
            position = rank[state.latch], _AFTER_THE_BLOCK - rank[state.code.label]
        if position not in self._waiting:
            self._waiting[position] = {}
            heappush(self._heap, position)
        place = self.source.order.rank[state.source.label], state.source.index
        self._waiting[position].setdefault(place, []).append(state)

    def _next(self) -> None:
        self.prover.budget.left -= _STEP_COST
        if self.prover.budget.left < 0:
            raise UnprovedError("its proof is too long")
        here = self._waiting[self._heap[0]]
        ways, others = here.pop(min(here)), [each[0].source.position for each in here.values()]
        if not here:
            del self._waiting[heappop(self._heap)]
        groups: dict[Hashable, list[State]] = {}
        for way in ways:
            if way.phase is Phase.ENTERING:
                way.memory.unused = ()
            groups.setdefault((way.memory.debts, way.laps), []).append(way)
        for state in (each for group in groups.values() for each in self._joined(group)):
            try:
                if not self._catch_up(state, others):
                    self._step(state)
            except UnprovedError as error:
                if not self.prover.are_impossible(state.facts, state.suspects):
                    self._failures.append(error)

    def _joined(self, ways: list[State]) -> list[State]:
        if len(ways) == 1:
            return ways
        if one := join(ways, (self.source, self.code), self.prover):
            return [one]
        for way in ways:
            way.delays += 1
        return ways

    def _catch_up(self, state: State, others: list[tuple[int, int]]) -> bool:
        """Moves the source on towards where it is on another way to this place in the code."""
        label, index = state.source.position
        if not others or not self.follower.owes_nothing(state):
            same = [other for each, other in others if each == label]
            effects = self.source.blocks[label].effects[index : min(same, default=0)]
            if effects and all(each.is_removable for each in effects):
                for _ in effects:
                    self.follower.run_access(state)
                self._later(state)
                return True
            return False
        if state.waits or (self.follower.next_effect(state) and not self._is_at_a_join(state)):
            return False
        if not any(each in self.source.reaches_silently(label) for each, _ in others):
            return False
        self.follower.advance(state)
        return True

    def _close(self, loop: _Loop) -> None:
        lessons = self._lessons.get(loop.header, {}).values()
        has_failed = len(self._failures) > loop.failures
        if has_failed and not loop.is_unsettled:
            loop.is_unsettled = not all(each.is_thorough for each in lessons)
            for each in lessons:
                each.is_thorough = True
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
        del self._failures[loop.failures :]
        self._waiting = _copied(loop.before)
        self._heap = list(self._waiting)
        heapify(self._heap)

    def _may_be_no_loop(self, header: int) -> bool:
        return any(
            index or label not in self.source.order.last for label, index in self._lessons.get(header, ())
        )

    # The code's moves.

    def _step(self, state: State) -> None:
        if state.phase is not Phase.RUNNING:
            (self._enter if state.phase is Phase.ENTERING else self._return)(state)
            return
        block = self.code.blocks[state.code.label]
        while state.code.index < len(block.effects):
            if not self.matcher.match(state, block.effects[state.code.index]):
                return
            state.code.index, state.drift = state.code.index + 1, 0
        end = block.terminator
        if isinstance(end, Jump):
            self._take(state, end.edge)
        elif isinstance(end, Branch):
            self._branch(state, end)
        elif isinstance(end, Switch):
            self._switch(state, end)
        elif isinstance(end, Return):
            self.matcher.leave(state, end)
        else:
            self.follower.advance(state)

    def _follow(self, state: State) -> None:
        """Takes the code through the branches that the source's last one has settled."""
        while state.phase is Phase.RUNNING and self.matcher.pass_junk(state):
            if isinstance(end := self.code.blocks[state.code.label].terminator, Jump):
                edge = end.edge
            elif isinstance(end, Branch):
                bit = is_set(self.matcher.value(state, end.condition))
                is_likely = state.leads & bit.support
                if (
                    way := self.follower.decide(state, bit) if is_likely else plain(bit, state, self.prover)
                ) is None:
                    break
                edge = end.then if way else end.otherwise
            elif isinstance(end, Switch):
                value = self.prover.simplified(self.matcher.value(state, end.value), state.facts)
                if value.is_const:
                    edge = dict(end.cases).get(value.data, end.default)
                elif state.leads & value.support and len(ways := self._open_cases(state, value, end)) == 1:
                    edge = ways[0][1]
                else:
                    break
            else:
                break
            self._cross(state, edge)
        self._arrive(state)

    def _arrive(self, state: State) -> None:
        """Before a join, both sides pass the branches that this way alone has settled."""
        position = state.source.position
        if not self._is_at_a_join(state) or self._lead(state):
            self._later(state) if state.source.position == position else self._follow(state)

    def _is_at_a_join(self, state: State) -> bool:
        is_first = not state.code.index and state.phase is Phase.RUNNING
        return is_first and len(self.code.order.sources[state.code.label]) > 1

    def _take(self, state: State, edge: Edge) -> None:
        self._cross(state, edge)
        end = self.source.blocks[state.source.label].terminator
        is_free = not state.waits and not self.follower.next_effect(state)
        if isinstance(end, Jump) and is_free and not self.follower.enter(state, end.edge):
            return
        self._follow(state) if state.leads else self._arrive(state)

    def _cross(self, state: State, edge: Edge) -> None:
        """Also passes blocks that only jump, as the source does."""
        self._cross_one(state, edge)
        while state.phase is Phase.RUNNING and not (block := self.code.blocks[state.code.label]).effects:
            if not isinstance(block.terminator, Jump):
                break
            self._cross_one(state, block.terminator.edge)

    def _cross_one(self, state: State, edge: Edge) -> None:
        order, origin, values = self.code.order, state.code.label, self.code.across(edge, state.code.values)
        for each in self.code.blocks[edge.target].parameters if self.code.known else ():
            if each in values:
                self.matcher.require_facts(state, each, values[each])
        if state.memory.unused and len(order.sources[origin]) > 1:
            state.memory.age()
        state.code, state.drift = Place(edge.target, 0, values), 0
        state.laps = tuple(each for each in state.laps if order.is_inside(edge.target, each[0]))
        if edge.target in order.last:
            state.phase = Phase.RETURNING if order.is_inside(origin, edge.target) else Phase.ENTERING
            state.latch = origin

    def _source_goes_first(self, state: State, bit: Value | None, support: int) -> bool:
        """Moves the source, which owes nothing in its block, unless its branch may be the code's."""
        follower, end = self.follower, self.source.blocks[state.source.label].terminator
        if isinstance(end, Switch):
            goes = bool(follower.value(state, end.value).support & support) or self.source.rejoins_at_once(
                state.source.label
            )
        elif isinstance(end, Branch) and bit:
            goes = evident(bit, state.known) is not None or self.source.rejoins_at_once(state.source.label)
            if not goes and (bit.support & state.unmatched or state.laps):
                goes = follower.decide(state, bit) is not None
        else:
            goes = isinstance(end, Jump)
        if goes:
            follower.advance(state)
        return goes

    def _source_condition(self, state: State) -> Value | None:
        end = self.source.blocks[state.source.label].terminator
        while self.follower.run_access(state):
            pass
        return is_set(self.follower.value(state, end.condition)) if isinstance(end, Branch) else None

    def _is_at_its_end(self, state: State) -> bool:
        """Whether the source may run to the end of its block."""
        if state.waits or isinstance(self.source.blocks[state.source.label].terminator, Jump):
            return not self.follower.next_effect(state)
        return self.follower.owes_nothing(state)

    def _branch(self, state: State, end: Branch) -> None:
        follower, prover, bit = self.follower, self.prover, is_set(self.matcher.value(state, end.condition))
        if self._owes_laps(state, end):
            follower.advance(state)
            return
        way = plain(bit, state, prover) if state.leads else propagated(bit, state.known)
        is_evident = way is not None and not state.leads & bit.support
        is_select = way is None and self.code.rejoins_at_once(state.code.label)
        if way is None and self._is_at_its_end(state) and not (is_select and state.waits):
            wanted, own = self._source_condition(state), self.source.blocks[state.source.label].terminator
            if (
                wanted
                and isinstance(own, Branch)
                and wanted.support & bit.support
                and evident(wanted, state.known) is None
            ):
                for holds, edges in (
                    (bit, (end.then, end.otherwise)),
                    (invert(bit), (end.otherwise, end.then)),
                ):
                    pair = (
                        (wanted, holds)
                        if wanted in (bit, invert(bit))
                        else prover.settled((wanted, holds), state.facts)
                    )
                    if pair[0] is not invert(pair[1]) and prover.equal(pair[0], pair[1]):
                        self._both(state.copy(), wanted, own.then, edges[0])
                        self._both(state, invert(wanted), own.otherwise, edges[1])
                        return
            if not state.waits and self._source_goes_first(state, wanted, bit.support):
                return
        if way is None and state.leads & bit.support:
            way = follower.decide(state, bit)
        if way is not None:
            if (
                is_evident
                and not state.waits
                and not follower.next_effect(state)
                and not self._lead(state, 1)
            ):
                return
            self._take(state, end.then if way else end.otherwise)
            return
        state.unmatched |= bit.support
        self._split(state, [(bit, end.then), (invert(bit), end.otherwise)])

    def _owes_laps(self, state: State, end: Branch) -> bool:
        """At the exit test of an unrolled loop, whether the source has yet to reach the last copy's."""
        for label, inner, laps in state.laps:
            if not all(self.code.order.is_inside(each.target, label) for each in (end.then, end.otherwise)):
                header = self._headers[label].get((inner, 0))
                is_short = header and laps < header.trips - 1
                state.waits &= not (header and header.trips > 1 and laps < header.trips)
                return bool(is_short) and self.follower.owes_nothing(state)
        return False

    def _both(self, state: State, bit: Value, source_edge: Edge, code_edge: Edge) -> None:
        state.assume(bit)
        if self.follower.enter(state, source_edge):
            self._guarded_take(state, code_edge)

    def _guarded_take(self, state: State, edge: Edge) -> None:
        try:
            self._take(state, edge)
        except UnprovedError as error:
            if not self.prover.are_impossible(state.facts, state.suspects):
                self._failures.append(error)

    def _split(self, state: State, ways: list[tuple[Value, Edge]]) -> None:
        for bit, edge in ways:
            other = state.copy()
            other.guess(bit)
            if self._lead(other):
                self._guarded_take(other, edge)

    def _lead(self, state: State, most: int = -1) -> bool:
        """Takes the source through the branches that the code's have settled. False if that is undefined."""
        follower = self.follower
        while most and not state.waits and not follower.next_effect(state):
            most -= 1
            if isinstance(end := self.source.blocks[state.source.label].terminator, Branch):
                bit = is_set(follower.value(state, end.condition))
                way = (
                    follower.decide(state, bit)
                    if bit.support & state.unmatched
                    else plain(bit, state, self.prover)
                )
                if way is None:
                    break
                state.assume(bit if way else invert(bit))
                if not follower.enter(state, end.then if way else end.otherwise):
                    return False
            else:
                break
        return True

    def _switch(self, state: State, end: Switch) -> None:
        value = self.prover.simplified(self.matcher.value(state, end.value), state.facts)
        if not value.is_const and self._is_at_its_end(state) and not state.waits:
            wanted = self._source_condition(state)
            if wanted and wanted.support & value.support:  # It is the test of the range.
                self.follower.advance(state)
                return
            if self._source_goes_first(state, wanted, value.support):
                return
        state.unmatched |= value.support
        self._split(state, self._open_cases(state, value, end))

    def _open_cases(self, state: State, value: Value, end: Switch) -> list[tuple[Value, Edge]]:
        """Cases that the source has already taken for one are kept together."""
        ways = list(self.follower.cases(state, value, end))
        return [(truth(True), ways[0][1])] if len({edge for _, edge in ways}) == 1 else ways

    # Loops.

    def _is_bulk_loop(self, state: State) -> bool:
        """Whether the code's loop may copy or fill a fixed number of bytes. It is then run in full."""
        order, window = self.code.order, state.memory.window
        if order.last[state.code.label] != order.rank[state.code.label]:
            return False
        return bool(window and len(window[0].contents) > 16) or (
            state.phase is Phase.ENTERING and not state.waits and bool(self.follower.bulk_size(state))
        )

    def _enter(self, state: State) -> None:
        source = self.source
        if self._is_bulk_loop(state):
            state.phase = Phase.RUNNING
            self._later(state)
            return
        if (
            not state.waits
            and self._is_at_its_end(state)
            and any(each in source.order.last for each in source.reaches_silently(state.source.label))
        ):
            saved = state.copy()
            if self._source_goes_first(state, self._source_condition(state), 0):
                return
            state = saved
        # Merging equal tails can make a cycle that no run goes round.
        is_once = (
            not source.order.headers[state.source.label]
            or not state.is_in_new_loop
            or state.code.label in self._passed
        )
        passes = self._loop_at(state.code.label).passes
        if is_once and not state.waits and passes[state.source.position] < _MOST_PASSES:
            passes[state.source.position] += 1
            state.phase = Phase.RUNNING
            self._later(state)
        else:
            self._generalize(state)

    def _generalize(self, state: State) -> None:
        label, position, loop = state.code.label, state.source.position, self._loop_at(state.code.label)
        if (loop.headers or not state.waits) and self.prover.are_impossible(state.facts, state.suspects):
            return
        loop.headers += 1
        if loop.headers > _MOST_HEADERS:
            raise UnprovedError("a loop of the code answers to none of the source's")
        lessons = self._lessons.setdefault(label, {}).setdefault(position, Lessons())
        others = (self.source.order.headers[each] for each, _ in self._headers.get(label, ()))
        lessons.shared = [each[-1] for each in others if each]
        for _ in range(_MOST_TRIES):
            header = Header(state, lessons, (self.source, self.code), self.prover, self._change)
            if header.admits(state, is_entry=True):
                self._headers.setdefault(label, {})[position] = header
                self._later(header.state.copy())
                return
        raise UnprovedError("no invariant was found for a loop")

    def _loop_at(self, header: int) -> _Loop:
        return next(each for each in self._open if each.header == header)

    def _return(self, state: State) -> None:
        follower, label = self.follower, state.code.label
        if self._is_bulk_loop(state):
            state.phase = Phase.RUNNING
            self._later(state)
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
            self._later(state)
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
            self._later(state)


def _copied(waiting: _Waiting) -> _Waiting:
    return {x: {y: [way.copy() for way in ways] for y, ways in here.items()} for x, here in waiting.items()}
