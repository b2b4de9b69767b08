"""Moves the source, whose accesses and branches the code must then answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Store
from rvopt.ir.function import Branch, Edge, Jump, Switch, Unreachable
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.located import BARRIER
from rvopt.validate.simulation.memory import Access, Address, Byte, bytes_of, value_of
from rvopt.validate.simulation.side import Side, is_silent
from rvopt.validate.simulation.state import Place, State, evident, holding, plain
from rvopt.validate.subject import BULK
from rvopt.verify.canonical.columns import column
from rvopt.verify.canonical.linear import is_inverted, resize, split_constant, subtract
from rvopt.verify.canonical.logic import all_of, any_of, equal, invert, select, truth
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.terms import is_set
from rvopt.verify.canonical.value import Value, constant, variable

_MOST_DRIFT, _DRIFT_FOR_A_LAP = 300, 50
_MOST_BULK_BYTES = 1 << 18
_MOST_COMPARED_BYTES = 32


@dataclass(frozen=True)
class World:
    """What is known of the objects in memory."""

    are_apart: Callable[[Value, Value], bool]
    constant_bytes: Callable[[Address, int], Value | None]
    is_library: Callable[[str], bool]


class Follower:
    def __init__(
        self,
        source: Side,
        world: World,
        prover: Prover,
        later: Callable[[State], None],
        led: Callable[[State], None],
    ) -> None:
        """`later` takes each state whose source has come to another block, or `led` if it went alone."""
        self.source, self.world, self.prover, self.later, self.led = source, world, prover, later, led

    def value(self, state: State, term: Term) -> Value:
        return self.source.value(term, state.source.values)

    def next_effect(self, state: State) -> Effect | None:
        effects = self.source.blocks[state.source.label].effects
        return effects[state.source.index] if state.source.index < len(effects) else None

    def owes_nothing(self, state: State) -> bool:
        """Whether the code may leave out the rest of the source's block."""
        effects = self.source.blocks[state.source.label].effects
        return all(is_silent(each) or _is_barrier(each) for each in effects[state.source.index :])

    def passed(self, state: State) -> None:
        state.source.index += 1
        state.waits, state.has_moved = False, True

    def define(self, state: State, term: Term, value: Value) -> None:
        if (given := self.source.known.get(term)) and not value.shows(given):
            state.assume(holding(given, value))
        self.source.bind(term, value, state.source.values)

    # Accesses.

    def address(self, state: State, term: Term, align: int) -> Address:
        address = Address(*split_constant(self.value(state, term)))
        state.memory.promise_alignment(address, align)
        return address

    def run_access(self, state: State) -> bool:
        """Runs the next effect, if it is a load, a store or a barrier."""
        effect, memory = self.next_effect(state), state.memory
        if isinstance(effect, Load):
            address = self.address(state, effect.address, effect.align)
            facts = self._facts_of(effect)
            value = value_of(self._read(state, address, effect.size, effect.volatile, effect.align, facts))
            self.define(state, effect.result, resize(value, effect.result.width, effect.signed))
        elif isinstance(effect, Store):
            contents = bytes_of(resize(self.value(state, effect.value), 8 * effect.size))
            address = self.address(state, effect.address, effect.align)
            owed = (1 << effect.size) - 1
            memory.add(Access(*address, contents, True, effect.volatile, owed, align=effect.align))
        elif effect and _is_barrier(effect):
            memory.forget()
        else:
            return False
        self.passed(state)
        return True

    def known_load(self, state: State) -> Value | None:
        """The address of the next effect, if it loads what is known. The code may have done so already."""
        load = self.next_effect(state)
        if not isinstance(load, Load) or load.volatile:
            return None
        address = Address(*split_constant(whole := self.value(state, load.address)))
        is_known = all(state.memory.source_bytes(address, load.size))
        return whole if is_known or self.world.constant_bytes(address, load.size) else None

    def _facts_of(self, load: Load) -> Facts | None:
        """Only a store of one bit may have written what is loaded as one."""
        given = self.source.known.get(load.result)
        is_bit = load.result.width == 1 or (given and given.least >= 0 and given.most <= 1)
        return Facts.extended(8, 1, "zext") if is_bit and load.size == 1 else None

    def _read(
        self,
        state: State,
        address: Address,
        size: int,
        volatile: bool,
        align: int = 1,
        facts: Facts | None = None,
    ) -> list[Byte]:
        if not volatile and (fixed := self.world.constant_bytes(address, size)):
            return bytes_of(fixed)
        held = [None] * size if volatile else state.memory.source_bytes(address, size)
        fresh = [] if all(held) else _fresh_bytes(size, facts)
        contents = [each or fresh[index] for index, each in enumerate(held)]
        if facts and not fresh:
            state.assume(holding(facts, value_of(contents)))
        if fresh or state.memory.window:
            state.memory.add(
                Access(*address, contents, False, volatile, ((1 << size) - 1) * volatile, align=align)
            )
        return contents

    def bulk_size(self, state: State) -> int | None:
        """Of the next effect, if it is a copy, a fill or a comparison that the code may do in line."""
        effect = self.next_effect(state)
        if isinstance(effect, Intrinsic) and effect.name in BULK:
            size, most = self.value(state, effect.operands[2]), _MOST_BULK_BYTES
        elif (
            isinstance(effect, Call)
            and effect.callee.name in ("memcmp", "bcmp")
            and len(effect.arguments) == 3
        ):
            most = _MOST_COMPARED_BYTES * self.world.is_library(effect.callee.name)
            size = self.value(state, effect.arguments[2].term)
        else:
            return None
        return size.data if size.is_const and size.data <= most else None

    def run_bulk(self, state: State, piece: int = 1) -> bool:
        """`piece` is the size of the code's access."""
        effect, size = self.next_effect(state), self.bulk_size(state)
        if size is None:
            return False
        if isinstance(effect, Call):
            self._compare(state, effect, size, piece if effect.callee.name == "bcmp" else 1)
        elif isinstance(effect, Intrinsic) and size:
            aligns, origin = effect.aligns or (1, 1), None
            if effect.name == "memset":
                contents = [(resize(self.value(state, effect.operands[1]), 8), 0)] * size
            else:
                origin = self.address(state, effect.operands[1], aligns[1])
                contents = self._read(state, origin, size, effect.volatile, aligns[1])
            to, spared = (
                self.address(state, effect.operands[0], aligns[0]),
                origin if effect.name == "memcpy" else None,
            )
            state.memory.add(Access(*to, contents, True, False, (1 << size) - 1, spared))
        self.passed(state)
        return True

    def _compare(self, state: State, call: Call, size: int, piece: int) -> None:
        """The difference of the first pieces that differ is one of the results that C allows."""
        one, other = (
            self._read(state, self.address(state, each.term, 1), size, False) for each in call.arguments[:2]
        )
        starts, result = [0], constant(0, 32)
        while (rest := size - starts[-1]) > 0:
            starts.append(starts[-1] + min(piece, 4, 1 << rest.bit_length() - 1))
        for start, end in zip(starts[-2::-1], starts[:0:-1], strict=True):
            x, y = (resize(value_of(each[start:end]), 32) for each in (one, other))
            result = select(equal(x, y), result, subtract(x, y)) if end < size else subtract(x, y)
        for each in call.results:
            self.define(state, each.term, resize(result, each.term.width, True))

    # Branches.

    def take(self, state: State, edge: Edge) -> None:
        if self.enter(state, edge):
            self.later(state)

    def enter(self, state: State, edge: Edge) -> bool:
        """Also passes blocks that only jump. False if the source is undefined from there on."""
        source = self.source
        while not source.is_dead_end(edge.target):
            order, origin = source.order, state.source.label
            state.source = Place(edge.target, 0, source.across(edge, state.source.values))
            state.waits, state.has_moved = edge.target in order.last, True
            state.drift += _DRIFT_FOR_A_LAP if state.waits else 1
            if state.waits:
                is_back = order.is_inside(origin, edge.target)
                state.is_in_new_loop |= not is_back
                state.laps = tuple(
                    (x, y, n + (1 if is_back else _MOST_DRIFT) * (y == edge.target)) for x, y, n in state.laps
                )
            if state.drift > _MOST_DRIFT:
                raise UnprovedError("the source goes round a loop that the code does not")
            block = source.blocks[edge.target]
            if state.waits or block.effects or not isinstance(block.terminator, Jump):
                return True
            edge = block.terminator.edge
        return False

    def decide(self, state: State, bit: Value) -> bool | None:
        if (found := plain(bit, state, self.prover)) is not None:
            return found
        facts = state.facts
        return next(
            (way for way in (True, False) if self.prover.seems(bit if way else invert(bit), facts)), None
        )

    def goes_first(self, state: State, bit: Value | None, support: int, may_fork: bool = True) -> bool:
        """Moves the source, which owes nothing in its block, unless its branch may be the code's."""
        end = self.source.blocks[state.source.label].terminator
        if isinstance(end, Switch):
            goes = bool(self.value(state, end.value).support & support) or self.source.rejoins_at_once(
                state.source.label
            )
        elif isinstance(end, Branch) and bit:
            goes = evident(bit, state.known) is not None or (
                may_fork and self.source.rejoins_at_once(state.source.label)
            )
            if not goes and (bit.support & state.unmatched or state.laps):
                goes = self.decide(state, bit) is not None
        else:
            goes = isinstance(end, Jump)
        if goes:
            self.advance(state)
        return goes

    def condition(self, state: State) -> Value | None:
        end = self.source.blocks[state.source.label].terminator
        while self.run_access(state):
            pass
        return is_set(self.value(state, end.condition)) if isinstance(end, Branch) else None

    def is_at_its_end(self, state: State) -> bool:
        """Whether the source may run to the end of its block."""
        if state.waits or isinstance(self.source.blocks[state.source.label].terminator, Jump):
            return not self.next_effect(state)
        return self.owes_nothing(state)

    def cases(self, state: State, value: Value, end: Switch) -> Iterator[tuple[Value, Edge]]:
        """The ways that may be taken, each with its condition."""
        facts, tests = state.facts, []
        plainer = self.prover.simplified(value := self.prover.merged(value), facts)
        if plainer.is_const:
            yield truth(True), dict(end.cases).get(plainer.data, end.default)
            return
        relevant = [each for each in facts if each.support & value.support]
        doubtful: dict[Edge, list[Value]] = {}
        for number, edge in end.cases:
            bit, same = (equal(each, constant(number, value.width)) for each in (value, plainer))
            tests.append(bit)
            if False not in (evident(bit, state.known), evident(same, state.known)):
                implied = [
                    self.prover.simplified(each, list(bit.args) if bit.op == "and" else [bit])
                    for each in relevant
                ]
                if truth(False) in implied:
                    continue
                if state.leads & value.support and not all(each.is_const for each in implied):
                    doubtful.setdefault(edge, []).append(bit)
                else:
                    yield bit, edge
        for edge, bits in doubtful.items():
            if not self.prover.seems(invert(any_of(bits)), facts):
                yield any_of(bits), edge
        least, most = plainer.unsigned_range
        if len({number for number, _ in end.cases if least <= number <= most}) > most - least:
            return
        other = all_of(map(invert, tests))
        if evident(other, state.known) is not False and not (
            relevant and self.prover.seems(invert(other), facts)
        ):
            yield other, end.default

    def advance(self, state: State) -> None:
        """Takes the source out of its block, by every way that may be open. It must owe nothing there."""
        while self.run_access(state):
            pass
        end = self.source.blocks[state.source.label].terminator
        if self.next_effect(state) or not isinstance(end, Jump | Branch | Switch | Unreachable):
            raise UnprovedError("the code and the source do not make the same accesses, calls and jumps")
        if isinstance(end, Jump):
            self.take(state, end.edge)
        elif isinstance(end, Switch):
            self.split(state, list(self.cases(state, self.value(state, end.value), end)))
        elif isinstance(end, Branch):
            bit = is_set(self.value(state, end.condition))
            is_likely = state.unmatched & bit.support or state.laps or _seems_fixed(bit)
            if (way := self.decide(state, bit) if is_likely else plain(bit, state, self.prover)) is None:
                self.split(state, [(bit, end.then), (invert(bit), end.otherwise)])
            else:
                state.assume(bit if way else invert(bit))
                state.leads |= bit.support
                self.take(state, end.then if way else end.otherwise)

    def split(self, state: State, ways: list[tuple[Value, Edge]]) -> None:
        for bit, edge in ways:
            other = state.copy()
            other.guess(bit)
            other.leads |= bit.support
            other.drift += _DRIFT_FOR_A_LAP * (len(ways) > 1 and state.drift >= _DRIFT_FOR_A_LAP)
            if self.enter(other, edge):
                self.led(other) if len(ways) > 1 else self.later(other)


def always_met(bit: Value) -> bool:
    """Whether it tests an equation that holds on every sample."""
    test = bit.args[0] if is_inverted(bit) else bit
    return test.op == "zero" and all(column(test))


def _seems_fixed(bit: Value) -> bool:
    """Samples seldom meet an equation, but they do fall on both sides of an order."""
    is_order = any(each.op in ("ult", "slt") for each in (bit, *bit.args[:1]))
    return (is_order and len(set(column(bit))) == 1) or always_met(bit)


def _is_barrier(effect: Effect) -> bool:
    return isinstance(effect, Intrinsic) and effect.name == BARRIER


def _fresh_bytes(size: int, facts: Facts | None) -> list[Byte]:
    if size <= 16:
        return bytes_of(variable("loaded", 8 * size, facts))
    return [each for at in range(0, size, 8) for each in bytes_of(variable("loaded", 8 * min(size - at, 8)))]
