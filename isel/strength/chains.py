"""Multiplication by a constant as a chain of shifts, additions and subtractions.

A chain is found on the multipliers alone: each step is a sum or difference of two smaller multiples.
Short chains come from a search over many kinds of step, long ones from factoring and signed digits.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from rvopt.isel.strength.magic import low_zeros, shl
from rvopt.rewrite.term import Term

SEARCHED = 5  # The longest chain that the full search looks for.


class _Step(NamedTuple):
    """`(left << shift) + right`, or with a sign changed. Each side is a multiplier."""

    length: int  # In instructions, without those of `source`.
    source: int  # The side that is still to be made.
    left: int
    shift: int
    right: int
    signs: tuple[int, int] = (1, 1)


class _Chain(NamedTuple):
    length: int
    steps: tuple[tuple[int, _Step], ...]  # Each multiplier, after those that it is made of.


def _weight(number: int) -> int:
    """The fewest signed powers of two that sum to the number."""
    return (3 * abs(number) ^ abs(number)).bit_count()


class Chains:
    def __init__(self, fused: tuple[int, ...]) -> None:
        """`fused` holds the shifts that one instruction can do together with an addition."""
        self._fused = fused
        self._within, self._long = cache(self._search), cache(self._factored)

    def times(self, x: Term, multiplier: int, longest: int | None = None) -> Term | None:
        """The shortest chain found for a signed multiplier, unless it is longer than `longest`."""
        chain = None
        if longest is None or (longest > SEARCHED and _weight(multiplier) <= 8):
            chain = self._long(multiplier)
            longest = min(chain.length, longest or chain.length)
            chain, longest = (chain, longest - 1) if chain.length == longest else (None, longest)
        for length in range(min(longest, SEARCHED - (_weight(multiplier) > 8)) + 1):
            if found := self._within(multiplier, length):
                chain = found
                break
        if chain is None:
            return None
        made = {0: x.like(0), 1: x}
        for result, step in chain.steps:
            left, right = shl(self._side(made, step.left), step.shift), self._side(made, step.right)
            if step.signs == (1, 1):
                made[result] = left + right if step.right else left
            else:
                made[result] = left - right if step.signs[0] > 0 else right - left
        return made[multiplier]

    @staticmethod
    def _side(made: dict[int, Term], multiplier: int) -> Term:
        """A multiple that a step made, or 3, 5 or 9 times x, which a step may ask for on the side."""
        return made.get(multiplier) or (made[1] << low_zeros(multiplier - 1)) + made[1]

    def _search(self, number: int, length: int) -> _Chain | None:
        if number in (0, 1):
            return _Chain(0, ())
        # An addition at most doubles the weight, and without fused ones it takes a shift as well.
        if length == 0 or _weight(number) > 1 << (length if self._fused else (length + 1) // 2):
            return None
        for step in self._steps(number, rich=True):
            if step.length <= length and (rest := self._within(step.source, length - step.length)):
                return _Chain(rest.length + step.length, (*rest.steps, (number, step)))
        return None

    def _factored(self, number: int) -> _Chain:
        if number in (0, 1):
            return _Chain(0, ())
        step = min(self._steps(number, rich=False), key=lambda s: s.length + self._long(s.source).length)
        rest = self._long(step.source)
        return _Chain(rest.length + step.length, (*rest.steps, (number, step)))

    def _steps(self, number: int, rich: bool) -> Iterator[_Step]:
        """Last steps. Unless `rich`, only those whose source is nearer to 1."""

        def adding(shift: int) -> int:
            return 1 if not shift or shift in self._fused else 2

        if number == -1 or (rich and number < 0):
            yield _Step(1, -number, -number, 0, 0, (-1, 1))
        if number % 2 == 0:
            yield _Step(1, number >> low_zeros(number), number >> low_zeros(number), low_zeros(number), 0)
        elif number != -1:
            for shift in range(1, abs(number).bit_length() + 1):
                if number % ((1 << shift) + 1) == 0:
                    source = number // ((1 << shift) + 1)
                    yield _Step(adding(shift), source, source, shift, source)
                if shift > 1 and number % ((1 << shift) - 1) == 0:
                    source = number // ((1 << shift) - 1)
                    yield _Step(2, source, source, shift, source, (1, -1))
                    if number < 0:
                        yield _Step(2, -source, -source, shift, -source, (-1, 1))
            shift = low_zeros(number - 1)
            yield _Step(adding(shift), number >> shift, number >> shift, shift, 1)
            if number < 0:
                yield _Step(2, -(number >> shift), -(number >> shift), shift, 1, (-1, 1))
            shift = low_zeros(number + 1)
            yield _Step(2, number + 1 >> shift, number + 1 >> shift, shift, 1, (1, -1))
        if not rich:
            return
        top = abs(number).bit_length()
        for shift in dict.fromkeys((0, *self._fused, low_zeros(number), top - 1, top)):
            power = 1 << shift
            yield _Step(adding(shift), number - power, 1, shift, number - power)
            yield _Step(1 + bool(shift), power - number, 1, shift, power - number, (1, -1))
            yield _Step(1 + bool(shift), number + power, 1, shift, number + power, (-1, 1))
        for small in (1, *[(1 << shift) + 1 for shift in self._fused]):
            for shift in self._fused:
                if (number - small) % (1 << shift) == 0:
                    source = number - small >> shift
                    yield _Step(1 + (small > 1), source, source, shift, small)
                if small > 1:
                    yield _Step(2, number - (small << shift), small, shift, number - (small << shift))
