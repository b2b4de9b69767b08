"""Runs the code in its order of blocks, with the source following, and joins the paths wherever both meet.

Once each loop's header has a state that admits every way back, then by induction the code does on every run
what the source does.
"""

from __future__ import annotations

from collections.abc import Hashable

from rvopt.ir.function import Branch, Edge, Jump, Return, Switch
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.agenda import Agenda
from rvopt.validate.simulation.effects import Matcher
from rvopt.validate.simulation.expansions import Expansions
from rvopt.validate.simulation.following import Follower, World, always_met
from rvopt.validate.simulation.induction import Induction
from rvopt.validate.simulation.joins import join
from rvopt.validate.simulation.located import at
from rvopt.validate.simulation.loops import Change
from rvopt.validate.simulation.memory import Memory
from rvopt.validate.simulation.quotients import Quotients
from rvopt.validate.simulation.side import Side
from rvopt.validate.simulation.state import Phase, Place, State, evident, plain, propagated
from rvopt.verify.canonical.assumptions import with_operands_chosen
from rvopt.verify.canonical.logic import invert, truth
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.terms import is_set
from rvopt.verify.canonical.value import Value, variable

_STEP_COST = 4000  # In the budget's units.


class Product:
    def __init__(self, source: Side, code: Side, world: World, prover: Prover, change: Change) -> None:
        self.source, self.code, self.prover = source, code, prover
        source.expansions = Expansions(code.terms, source.word)
        if code.is_machine_code:
            code.quotients = Quotients(source.terms, code.terms, code.word, prover, source.computed)
        self.agenda = Agenda(source.order, code.order)
        self.follower = Follower(source, world, prover, self.agenda.later, self._follow)
        self.matcher = Matcher(code, self.follower)
        self._loops = Induction(code, self.follower, self.agenda, change)

    def run(self) -> None:
        """Raises UnprovedError unless the code simulates the source."""
        self._start()
        while self._loops.goes_on():
            self._next()
        if self.agenda.failures:
            raise self.agenda.failures[0]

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
        self.agenda.later(state)

    # The order of work.

    def _next(self) -> None:
        self.prover.budget.left -= _STEP_COST
        if self.prover.budget.left < 0:
            raise UnprovedError("its proof is too long")
        ways, others = self.agenda.pop()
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
                self._fail(state, error)

    def _fail(self, state: State, error: UnprovedError) -> None:
        """A try that has failed already goes on only to learn from its ways back."""
        if self._loops.has_failed or not self.prover.are_impossible(state.facts, state.suspects):
            self.agenda.failures.append(error)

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
                self.agenda.later(state)
                return True
            return False
        if state.waits or (self.follower.next_effect(state) and not self._is_at_a_join(state)):
            return False
        if not any(each in self.source.reaches_silently(label) for each, _ in others):
            return False
        self.follower.advance(state)
        return True

    # The code's moves.

    def _step(self, state: State) -> None:
        if state.phase is not Phase.RUNNING:
            (self._loops.enter if state.phase is Phase.ENTERING else self._loops.come_back)(state)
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
                value = self.matcher.value(state, end.value)
                if (plainer := self.prover.simplified(value, state.facts)).is_const:
                    edge = dict(end.cases).get(plainer.data, end.default)
                elif state.leads & value.support and len(ways := self._open_cases(state, value, end)) == 1:
                    edge = ways[0][1]
                else:
                    break
            else:
                break
            self._cross(state, edge)
        self._arrive(state)

    def _arrive(self, state: State) -> None:
        """Before a join or a loop, both sides pass the branches that this way alone has settled."""
        position = state.source.position
        if not (self._is_at_a_join(state) or state.phase is Phase.ENTERING) or self._lead(state):
            self.agenda.later(state) if state.source.position == position else self._follow(state)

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

    def _branch(self, state: State, end: Branch) -> None:
        follower, prover, bit = self.follower, self.prover, is_set(self.matcher.value(state, end.condition))
        if self._loops.owes_laps(state, end):
            follower.advance(state)
            return
        way = plain(bit, state, prover) if state.leads else propagated(bit, state.known)
        is_evident = way is not None and not state.leads & bit.support
        is_select = way is None and self.code.rejoins_at_once(state.code.label)
        if way is None and self.follower.is_at_its_end(state) and not (is_select and state.waits):
            before = state.copy() if follower.next_effect(state) else state
            wanted, own = self.follower.condition(state), self.source.blocks[state.source.label].terminator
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
                        else with_operands_chosen((wanted, holds), state.facts)
                    )
                    if pair[0] is not invert(pair[1]) and prover.seem_equal(pair[0], pair[1], state.facts):
                        self._both(state.copy(), wanted, own.then, edges[0])
                        self._both(state, invert(wanted), own.otherwise, edges[1])
                        return
            # The code generator makes branches of selects, but seldom the reverse.
            is_own = is_select and self.code.is_machine_code
            if not state.waits and follower.goes_first(state, wanted, bit.support, not is_own):
                return
            if not (wanted and wanted.support & bit.support):
                state = before
        # The source may have passed its test of a loop so long ago that nothing is left of it.
        is_last = self.code.is_machine_code and self.code.ends_a_trip(state.code.label)
        if way is None and (state.leads & bit.support or is_last or always_met(bit)):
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
        if edge := self.code.selects.get(state.code.label):
            self._take(state, edge)
            return
        state.unmatched |= bit.support
        self._split(state, [(bit, end.then), (invert(bit), end.otherwise)])

    def _both(self, state: State, bit: Value, source_edge: Edge, code_edge: Edge) -> None:
        state.assume(bit)
        if self.follower.enter(state, source_edge):
            self._guarded_take(state, code_edge)

    def _guarded_take(self, state: State, edge: Edge) -> None:
        try:
            self._take(state, edge)
        except UnprovedError as error:
            self._fail(state, error)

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
        value = self.matcher.value(state, end.value)
        is_open = not self.prover.simplified(value, state.facts).is_const
        if is_open and self.follower.is_at_its_end(state) and not state.waits:
            wanted = self.follower.condition(state)
            if wanted and wanted.support & value.support:  # It is the test of the range.
                self.follower.advance(state)
                return
            if self.follower.goes_first(state, wanted, value.support):
                return
        state.unmatched |= value.support * is_open
        self._split(state, self._open_cases(state, value, end))

    def _open_cases(self, state: State, value: Value, end: Switch) -> list[tuple[Value, Edge]]:
        """Cases that the source has already taken for one are kept together."""
        ways = list(self.follower.cases(state, value, end))
        return [(truth(True), ways[0][1])] if len({edge for _, edge in ways}) == 1 else ways
