"""Guesses which variables of the two sides are equal where ways meet, and makes a state that says so."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term
from rvopt.validate.simulation.side import Environment, Side
from rvopt.validate.simulation.state import State, holding
from rvopt.verify.canonical.columns import column
from rvopt.verify.canonical.linear import concatenate, extract, resize, truncate
from rvopt.verify.canonical.logic import bitwise
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.value import Value, constant, substituted, variable

SOURCE, CODE = 0, 1
_MOST_HOPES = 3
_USUAL_BITS = (32, 16, 8, 1)


class Member(NamedTuple):
    """A variable, or one word of a wide one."""

    side: int
    term: Term
    low: int
    width: int

    def value(self, state: State) -> Value:
        return extract((state.code if self.side else state.source).values[self.term], self.low, self.width)


Plan = dict[Member, tuple[Member, int]]  # For each follower, its leader and the bits in which they agree.
Limits = dict[tuple[Member, Member], int]  # The bits in which two may agree, where a proof has failed.


def members_of(side: int, variables: Iterable[Term], word: int) -> list[Member]:
    return [
        Member(side, each, low, min(word, each.width - low))
        for each in variables
        for low in range(0, each.width, word)
    ]


def agreement(ones: Sequence[Value], others: Sequence[Value], ways: Sequence[State], prover: Prover) -> int:
    """The bits in which the samples agree on every way."""
    mask = full = (1 << min(ones[0].width, others[0].width)) - 1
    for one, other, way in zip(ones, others, ways, strict=True):
        if one is not other:
            differing = _differing(one, other) & full
            if differing and (facts := way.facts):
                differing &= _differing(prover.simplified(one, facts), prover.simplified(other, facts))
            if not (mask := mask & ~differing):
                break
    return mask


def _may_be_equal(ones: Sequence[Value], others: Sequence[Value], ways: Sequence[State]) -> bool:
    """Whether no sample that could take its way tells them apart."""
    for one, other, way in zip(ones, others, ways, strict=True):
        if one is not other and column(one) != column(other):
            facts = [
                column(each) for each in way.known.values() if each.support & (one.support | other.support)
            ]
            rows = zip(column(one), column(other), *facts, strict=True)
            if not one.support & other.support and not (one.is_const or other.is_const):
                return False
            if any(row[0] != row[1] and all(row[2:]) for row in rows):
                return False
    return True


def _differing(one: Value, other: Value) -> int:
    found = 0
    for x, y in zip(column(one), column(other), strict=True):
        found |= x ^ y
    return found


def plan(members: Sequence[Member], ways: Sequence[State], limits: Limits, prover: Prover) -> Plan:
    """The code's variables lead."""
    values = {each: tuple([each.value(way) for way in ways]) for each in members}
    found: Plan = {}
    leaders: dict[tuple[Value, ...], Member] = {}
    for member in sorted(members, key=lambda each: -each.side):
        leader = leaders.get(values[member])
        if leader and (member, leader) not in limits:
            found[member] = leader, (1 << member.width) - 1
        elif member.side == CODE:
            leaders.setdefault(values[member], member)
    if not unrelated(members, found):
        return found
    free: list[Member] = []
    for member in (each for each in members if each.side == CODE and each not in found):
        full = (1 << member.width) - 1
        alike = (each for each in free if each.width == member.width and (member, each) not in limits)
        if leader := next(
            (each for each in alike if agreement(values[member], values[each], ways, prover) == full), None
        ):
            followers = [member, *(each for each, (its, _) in found.items() if its is member)]
            for each in followers:
                found[each] = leader, full
                if (each, leader) in limits:
                    del found[each]
        else:
            free.append(member)
    for member in (each for each in members if each.side == SOURCE and each not in found):
        taken = {leader for each, (leader, _) in found.items() if each.side == SOURCE}
        if match := _best(member, sorted(free, key=taken.__contains__), values, ways, limits, prover):
            found[member] = match
    return found


def _best(
    member: Member,
    candidates: Sequence[Member],
    values: Mapping[Member, Sequence[Value]],
    ways: Sequence[State],
    limits: Limits,
    prover: Prover,
) -> tuple[Member, int] | None:
    """One that agrees on the samples; or is equal given each way's facts; or agrees in some bits."""
    own, full = values[member], (1 << member.width) - 1
    narrowed = {each: [truncate(x, min(x.width, member.width)) for x in values[each]] for each in candidates}
    masks = {}
    for leader in candidates:
        masks[leader] = agreement(own, narrowed[leader], ways, prover) & limits.get((member, leader), full)
        if masks[leader] == full:
            return leader, full
    hopeful = (each for each in candidates if (member, each) not in limits and each.width >= member.width)
    for leader in islice((each for each in hopeful if _may_be_equal(own, narrowed[each], ways)), _MOST_HOPES):
        if are_equal(own, narrowed[leader], ways, prover):
            return leader, full
    varying, masks = _varying(own), {leader: _plausible(mask) for leader, mask in masks.items()}
    best = max(candidates, key=lambda each: (masks[each] & varying).bit_count(), default=None)
    return (best, masks[best]) if best and masks[best] & varying else None


def are_equal(ones: Sequence[Value], others: Sequence[Value], ways: Sequence[State], prover: Prover) -> bool:
    return all(prover.equal(x, y, way.facts) for x, y, way in zip(ones, others, ways, strict=True))


def _plausible(mask: int) -> int:
    """Samples agree in scattered bits by chance. A compiler keeps the low ones, or else a field or two."""
    low = mask & ~(mask + 1)
    return mask if (mask ^ mask << 1).bit_count() <= 4 else low


def _varying(values: Sequence[Value]) -> int:
    first = constant(column(values[0])[0], values[0].width)
    return reduce(lambda bits, each: bits | _differing(first, each), values, 0)


def unrelated(members: Sequence[Member], found: Plan) -> list[Member]:
    """Those that say nothing of the other side."""
    led = {leader for member, (leader, _) in found.items() if member.side == SOURCE}
    return [each for each in members if (found[each][0] if each in found else each) not in led]


class Generalization:
    """A state with new variables for some members. Another is an instance of it if its values fit them."""

    def __init__(self, first: State, sides: Sequence[Side], prover: Prover) -> None:
        self.state, self._sides, self._prover = first.copy(), sides, prover
        self.symbols: dict[Value, Member] = {}
        self.values: dict[Member, Value] = {}

    def _given(self, member: Member) -> Facts | None:
        """The source's are assumed, and the code's have been proved wherever the variable was set."""
        return self._sides[member.side].known.get(member.term) if member.width == member.term.width else None

    def symbol(self, member: Member, facts: Iterable[Facts | None]) -> Value:
        made = variable(
            member.term.name,
            member.width,
            reduce(Facts.both, filter(None, facts), Facts.unknown(member.width)),
        )
        if not made.is_const:
            self.symbols[made] = member
        return made

    def introduce(
        self, members: Sequence[Member], found: Plan, guess: Callable[[Member], Facts | None]
    ) -> None:
        equals: dict[Member, list[Member]] = {each: [each] for each in members if each not in found}
        for member, (leader, mask) in found.items():
            if member.width == leader.width == mask.bit_count():
                equals[leader].append(member)
        for leader, same in equals.items():
            self.values |= dict.fromkeys(same, self.symbol(leader, [*map(self._given, same), guess(leader)]))
        for member, (leader, mask) in found.items():
            if member not in self.values:
                self.values[member] = self._following(member, self.values[leader], mask)
        self.assign(self.values)

    def _following(self, member: Member, leader: Value, mask: int) -> Value:
        width, given, run = member.width, self._given(member), (~mask & mask + 1).bit_length() - 1
        if run >= width:
            return truncate(leader, width)
        if given and (bits := max(given.most, ~given.least).bit_length() + (given.least < 0)) <= run and bits:
            return resize(truncate(leader, run if given.least < 0 else bits), width, given.least < 0)
        parts = (
            (resize(leader, width), constant(mask, width)),
            (self.symbol(member, [given]), constant(~mask, width)),
        )
        return bitwise("or", [bitwise("and", each) for each in parts])

    def assign(self, values: Mapping[Member, Value]) -> None:
        words: dict[tuple[int, Term], list[Member]] = {}
        for member in values:
            words.setdefault(member[:2], []).append(member)
        for (side, term), members in words.items():
            parts = [values[each] for each in sorted(members, key=lambda each: each.low)]
            value = self._environment(self.state, side)[term] = concatenate(parts) if parts[1:] else parts[0]
            if (given := self._sides[side].known.get(term)) and not value.shows(given):
                self.state.assume(holding(given, value))
        self.state = (
            self.state.copy()
        )  # A side must not take the changed environment for one that it has seen.

    def with_values(self, values: Mapping[Member, Value]) -> State:
        self.assign(values)
        return self.state

    @staticmethod
    def _environment(state: State, side: int) -> Environment:
        return (state.code if side else state.source).values

    def instance(self, way: State, more: Mapping[Value, Value]) -> Callable[[Value], Value]:
        """What a value of this state is on that way."""
        done = {symbol: member.value(way) for symbol, member in self.symbols.items()} | dict(more)
        support = sum(each.support for each in done)
        return lambda value: substituted(value, done, support)

    def misfits(self, way: State, instance: Callable[[Value], Value]) -> list[tuple[int, Term]]:
        """The live variables whose values on that way could not be proved to be as this state says."""
        found, facts = [], way.facts
        for side, place in enumerate((way.source, way.code)):
            own = self._environment(self.state, side)
            for term in self._sides[side].live(*place.position):
                wanted, value = instance(own[term]), place.values[term]
                if wanted is not value and not self._prover.equal(
                    *((wanted, value) if side else (value, wanted)), facts
                ):
                    found.append((side, term))
        return found

    def limit(self, member: Member, leader: Member, mask: int, way: State) -> int:
        """For two that may not agree in that mask: the low bits in which they do."""
        whole = [member.width] * (
            member.width == leader.width < member.term.width
        )  # Another word may be at fault.
        shorter = (each for each in _USUAL_BITS if each < mask.bit_length())
        for bits in (each for each in (*whole, *shorter) if not ~mask & (1 << each) - 1):
            if self._prover.equal(
                truncate(member.value(way), bits), truncate(leader.value(way), bits), way.facts
            ):
                return (1 << bits) - 1
        return 0
