"""Sweeping: from the leaves up, each part of a value that agrees on the samples with one that has been seen
is proved equal to it, and replaced by it.
"""

from __future__ import annotations

from collections import Counter
from functools import reduce
from itertools import count, islice
from operator import or_

from rvopt.verify.canonical.assumptions import Equations
from rvopt.verify.canonical.columns import ROWS, Column, column
from rvopt.verify.canonical.cones import goals, is_float, top_of, without_common_addends
from rvopt.verify.canonical.decisions import decide
from rvopt.verify.canonical.logic import invert, truth
from rvopt.verify.canonical.value import Value, by_number, operands_first, rebuilt, substituted
from rvopt.verify.goal import Budget

MOST_LEVELS = 5
_MOST_CANDIDATES = 3
_MOST_MISSES = 4
_COSTLY = 300_000  # Of a guess that fails. None is then made of values that differ only as its two do.


class Sweeper:
    def __init__(self, budget: Budget, equations: Equations) -> None:
        self.budget, self._equations = budget, equations
        self._merged: dict[Value, Value] = {}
        self._offers: dict[tuple[int, Column], list[Value]] = {}
        self._misses: Counter[tuple[Column, int]] = Counter()  # Where the samples have misled, by support.
        # For each value, a mask of the conditions in it that go one way on every sample.
        self._untested: dict[Value, int] = {}
        self._untested_bits = count()
        self._rivals: dict[Value, list[Value]] = {}

    def merged(self, root: Value, depth: int = 0) -> Value:
        """An equal value, made of parts that have been seen before as far as that can be proved."""
        for value in operands_first([root], self._merged):
            if value not in self._merged:
                self._merged[value] = value
                fresh = rebuilt(value, [self._merged[arg] for arg in value.args])
                if fresh is value:
                    self._merged[value] = self._match(value)
                else:  # A new form has new parts, and merging those may make newer ones without end.
                    self._merged[value] = self.merged(fresh, depth + 1) if depth < 3 else fresh
        return self._merged[root]

    def _match(self, value: Value) -> Value:
        if value.is_const:
            return value
        samples, width = column(value), value.width
        candidates = self._offers.get((width, samples), [])
        if width == 1:
            opposite = self._offers.get((1, tuple([1 - each for each in samples])), [])
            candidates = [each for each in candidates if each.support == value.support]
            candidates += (invert(each) for each in opposite if each.support == value.support)
        elif samples.count(samples[0]) > ROWS - 3:
            candidates = [each for each in candidates if each.support == value.support]
        untested = reduce(or_, (self._untested.get(each, 0) for each in value.args), 0)
        likely = [each for each in candidates if width > 1 and self._untested[each] == untested]
        key = samples, value.support
        for candidate in islice(
            dict.fromkeys(likely[::-1] + candidates[::-1]), _MOST_CANDIDATES * bool(value.args)
        ):
            is_part = width > 1 and candidate in top_of(value)
            if candidate not in likely and (is_part or self._misses[key] >= _MOST_MISSES):
                continue
            if width == 1 and self._are_told_apart(candidate, value):
                continue
            left, is_hopeless = self.budget.left, self._rest_on_rivals(candidate, value)
            if not is_hopeless and self._may_join(candidate, value):
                return candidate
            self._misses[key] += 1
            if width > 1 and (is_hopeless or left - self.budget.left > _COSTLY):
                self._rivals.setdefault(value, []).append(candidate)
        if width == 1 and len(set(samples)) == 1:
            untested |= 1 << next(self._untested_bits)
        self._untested[value] = untested
        self._offers.setdefault((width, samples), []).append(value)
        return value

    def _rest_on_rivals(self, one: Value, other: Value) -> bool:
        """Whether they are made of two values that seemed equal and could not be joined."""
        ours, theirs = top_of(one), top_of(other)
        rivals = (each for part in theirs if part not in ours for each in self._rivals.get(part, ()))
        return any(each in ours and each not in theirs for each in rivals)

    def _are_told_apart(self, one: Value, other: Value) -> bool:
        """Samples seldom meet an equation, so they take any two for the same."""
        for x, y in (one, other), (other, one), (invert(one), invert(other)), (invert(other), invert(one)):
            if self._equations.simplified(y, x.args if x.op == "and" else (x,)) is truth(False):
                return True
        return False

    def _may_join(self, left: Value, right: Value) -> bool:
        """For a pair that may only seem equal."""
        if by_cases(left, right, 3):
            return True
        for goal in islice(
            goals(*without_common_addends(left, right), (), is_float), MOST_LEVELS if left.width > 1 else 3
        ):
            if (status := decide(goal, self.budget)) != "refuted":
                return status == "proved"
        return False


def by_cases(left: Value, right: Value, depth: int, oldest: bool = False) -> bool:
    """Whether the forms are the same for each way that the highest selects may go, or those of them with
    the oldest conditions."""
    if left is right or not depth or not (choices := _near_choices(left, right)):
        return left is right
    bit = (
        min((each.args[0] for each in choices), key=by_number)
        if oldest
        else max(choices, key=by_number).args[0]
    )
    for way in True, False:
        done = {bit: truth(way)}
        if not by_cases(
            substituted(left, done, bit.support), substituted(right, done, bit.support), depth - 1, oldest
        ):
            return False
    return True


def _near_choices(left: Value, right: Value) -> list[Value]:
    """The selects that are near the top of one, and not in the other."""
    near = []
    for root in left, right:
        found = {root: None}
        for _ in range(4):
            found |= dict.fromkeys(arg for each in found for arg in each.args) if len(found) < 60 else {}
        near.append(found)
    return [
        each for one, other in (near, near[::-1]) for each in one if each.op == "select" and each not in other
    ]
