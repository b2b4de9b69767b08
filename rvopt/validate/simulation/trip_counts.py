"""What holds of the number of trips that a counted loop has made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rvopt.ir.effects import Load, Store
from rvopt.ir.function import Branch
from rvopt.rewrite.implications import COMPARISONS
from rvopt.rewrite.term import Term, signed
from rvopt.validate.simulation.relations import CODE, SOURCE
from rvopt.validate.simulation.side import Side
from rvopt.validate.simulation.state import State
from rvopt.verify.canonical.linear import (
    add,
    form_of,
    from_form,
    is_inverted,
    plus,
    scale,
    shift_right,
    subtract,
    truncate,
)
from rvopt.verify.canonical.logic import all_of, below, bitwise, equal, invert, is_zero, truth
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.terms import compute, is_set
from rvopt.verify.canonical.value import Value, constant, variable

_PAGE = 4096
_Implication = tuple[list[Value], list[Value]]  # Premises and conclusions.


class Bound(NamedTuple):
    """A guess that the trips have not passed an exit of the code."""

    holds: Value
    kept_if: Value  # If this bit is set too, it holds of the next trip.


def _within(trips: Value, distance: Value, stride: int) -> Value:
    return invert(below(shift_right(distance, stride.bit_length() - 1), trips))


def _next_trip(stride: int, distance: Value, trips: Value) -> _Implication:
    """A progression that will reach zero exactly does not pass it."""
    is_exact = is_zero(truncate(distance, stride.bit_length() - 1)) if stride > 1 else truth(True)
    goes_on = invert(equal(distance, scale(trips, stride)))
    return [_within(trips, distance, stride), is_exact, goes_on], [_within(plus(trips, 1), distance, stride)]


def _all_laps(
    goes_on: Callable[[Value, Value], Value], stride: int, laps: int, first: Value, limit: Value, trips: Value
) -> _Implication:
    """An unrolled loop that covers the distance rounded down makes no lap at which the source leaves."""
    length, size = scale(subtract(limit, first), 1 if stride > 0 else -1), abs(stride)
    covered = bitwise("and", (length, constant(-size, length.width)))
    premises = [
        goes_on(first, limit),
        invert(below(length, constant(size, length.width))),
        _within(trips, plus(covered, -size), size),
    ]
    moved = add(first, scale(trips, stride))
    return premises, [goes_on(plus(moved, lap * stride // laps), limit) for lap in range(laps)]


def _goes_on(relation: str, holds: bool, is_swapped: bool, moving: Value, limit: Value) -> Value:
    bit = compute(relation, 1, (limit, moving) if is_swapped else (moving, limit), moving.width)
    return bit if holds else invert(bit)


def _ordered(test: Value) -> tuple[Value, ...]:
    """The two that it compares, if it says that the first is less."""
    if test.op in ("ult", "slt"):
        return test.args
    field = test.args[0] if test.op == "zero" else test
    base, low, count = field.data[0] if field.op == "fields" and len(field.args) == 1 else (None, 0, 0)
    if not base or low <= 0 or low + count != base.width:
        return ()
    return base, constant(1 << low if test.op == "zero" else 0, base.width)


class TripCount:
    def __init__(
        self, state: State, sides: Sequence[Side], prover: Prover, counter: Value, laps: int, changing: int
    ) -> None:
        """`state` is at the headers. The source makes `laps` trips in one of the code's, or 0 if they are not
        counted. `changing` has the variables that differ from trip to trip."""
        self._state, self._sides, self._source, self._prover = state, sides, sides[SOURCE], prover
        self._counter, self._laps, self._changing = counter, laps, changing

    def _by_lemma(self, lemma: Callable[..., _Implication], *operands: Value) -> _Implication | None:
        """It is proved for any operands. That is quicker than for these, and one proof serves many loops."""
        premises, conclusions = lemma(*(variable("any", each.width) for each in operands))
        is_proved = all(self._prover.follows(each, premises) for each in conclusions)
        return lemma(*operands) if is_proved else None

    def bounds(self) -> Iterator[tuple[int, Bound]]:
        """Each with the block of its exit."""
        for label, stride, distance in self._exits(CODE) if self._laps else ():
            if stride.bit_count() == 1:
                step = distance.width == self._counter.width and self._by_lemma(
                    partial(_next_trip, stride), distance, self._counter
                )
                kept_if = all_of(step[0]) if step else truth(False)
                yield label, Bound(_within(self._counter, distance, stride), kept_if)
            elif distance.is_const:
                most = constant(distance.data // stride, distance.width)
                yield label, Bound(invert(below(most, self._counter)), truth(False))

    def whole_laps(self) -> Iterator[Value]:
        """That the source goes on at each test that an unrolled loop leaves out."""
        source, place, facts = self._source, self._state.source, self._state.facts
        for _, condition, holds in self._exit_terms(SOURCE) if self._laps > 1 else ():
            while condition.op == "xor" and condition.args[1] is condition.like(1):
                condition, holds = condition.args[0], not holds
            if condition.op not in COMPARISONS or condition.args[0].width != self._counter.width:
                continue
            operands = [source.value(each, place.values) for each in condition.args]
            for is_swapped, (moving, limit) in enumerate((operands, operands[::-1])):
                found = None if limit.support & self._changing else self._progression(moving)
                if found and abs(found[0]).bit_count() == 1 and not subtract(found[1], limit).is_const:
                    goes_on = partial(_goes_on, condition.op, holds, bool(is_swapped))
                    lemma = partial(_all_laps, goes_on, found[0], self._laps)
                    instance = self._by_lemma(lemma, found[1], limit, self._counter)
                    if instance and all(self._prover.holds(each, facts) for each in instance[0]):
                        yield from instance[1]

    def _progression(self, value: Value) -> tuple[int, Value] | None:
        """The constant that each trip adds to it, and what it starts as."""
        terms, number = form_of(value)
        start = from_form(
            {atom: each for atom, each in terms.items() if atom is not self._counter}, number, value.width
        )
        stride = signed(terms.get(self._counter, 0), value.width)
        return (stride, start) if stride and not start.support & self._changing else None

    def _exit_terms(self, number: int) -> Iterator[tuple[int, Term, bool]]:
        """For each exit that every trip passes: its block, its condition, and the truth that goes on."""
        side, place = self._sides[number], self._state.places[number]
        for label in side.order.runs_each_time(place.label):
            end = side.blocks[label].terminator
            if isinstance(end, Branch) and side.is_over(end.condition, side.live(place.label)):
                for leaving, holds in (end.then, False), (end.otherwise, True):
                    if not side.order.is_inside(leaving.target, place.label):
                        yield label, end.condition, holds

    def _tests(self, number: int) -> Iterator[tuple[int, Value]]:
        """The same, with the bit that says that the loop goes on."""
        for label, condition, holds in self._exit_terms(number):
            bit = is_set(self._sides[number].value(condition, self._state.places[number].values))
            yield label, bit if holds else invert(bit)

    def _exits(self, number: int) -> Iterator[tuple[int, int, Value]]:
        """For each at which a progression reaches zero: its block, the stride's size and the distance."""
        for label, goes_on in self._tests(number):
            test = invert(goes_on)
            if test.op == "zero" and (found := self._progression(test.args[0])):
                yield label, abs(found[0]), scale(found[1], -1 if found[0] > 0 else 1)

    def in_one_object(self) -> Iterator[Value]:
        """A loop that accesses memory in short steps stays in one object, and none is half of memory."""
        source, place = self._source, self._state.source
        effects = (
            (
                each
                for label in source.order.runs_each_time(place.label)
                for each in source.blocks[label].effects
            )
            if self._laps
            else ()
        )
        addresses = (
            source.value(each.address, place.values)
            for each in effects
            if isinstance(each, Load | Store)
            and not each.volatile
            and source.is_over(each.address, source.live(place.label))
        )
        strides = [abs(found[0]) for each in addresses if (found := self._progression(each))]
        if not (stride := max((each for each in strides if each <= _PAGE * self._laps), default=0)):
            return
        width = self._counter.width
        most = (1 << width - 1) // stride
        yield invert(below(constant(most, width), self._counter))
        body = source.order.body(place.label)
        exits = [
            each
            for label in body
            for each in source.order.graph[label]
            if not source.order.is_inside(each, place.label)
        ]
        if self._laps == len(exits) == 1 and all(
            isinstance(each, Load | Store) for label in body for each in source.blocks[label].effects
        ):
            for _, step, distance in self._exits(SOURCE):
                if not most * step >> width:
                    yield invert(below(constant(most * step, width), distance))
            for goes_on, step, distance in self._approaches():
                if not most * step >> width:
                    yield invert(all_of([goes_on, below(constant(most * step, width), distance)]))

    def _approaches(self) -> Iterator[tuple[Value, int, Value]]:
        """For each of the source's exits at which a progression passes a bound: the bit that says that the
        loop goes on, the stride's size, and the distance that is left."""
        for _, goes_on in self._tests(SOURCE):
            sides = _ordered(goes_on.args[0] if is_inverted(goes_on) else goes_on)
            if sides and sides[0].width == self._counter.width:
                low, high = sides[::-1] if is_inverted(goes_on) else sides
                for moving, fixed, sign in (low, high, 1), (high, low, -1):
                    found = self._progression(moving)
                    if found and found[0] * sign > 0 and not fixed.support & self._changing:
                        yield goes_on, abs(found[0]), subtract(high, low)
