"""Proves values equal where their forms differ, given some facts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from operator import or_

from rvopt.verify.canonical.assumptions import (
    Equations,
    constraining,
    is_comparison,
    relevant_to,
    with_choices_made,
    with_operands_chosen,
    without_signs,
)
from rvopt.verify.canonical.columns import column
from rvopt.verify.canonical.cones import (
    LAST_LEVEL,
    bearing_on,
    goals,
    is_float,
    shallow_goal,
    top_of,
    without_common_addends,
)
from rvopt.verify.canonical.decisions import decide
from rvopt.verify.canonical.logic import invert, truth
from rvopt.verify.canonical.products import COUNTS, DIVISIONS
from rvopt.verify.canonical.sweeping import MOST_LEVELS, Sweeper, by_cases
from rvopt.verify.canonical.value import Value, by_number, operands_first
from rvopt.verify.goal import Budget, Goal

_HARD = ("mul", "mulhu", "mulhs", *DIVISIONS, *COUNTS)
_MOST_SPLITS = 4
_MOST_DEEP_FACTS = 8


class Prover:
    """Facts are one-bit values that are known to be 1."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self._equations = budget, Equations()
        self.simplified = self._equations.simplified
        self.merged = Sweeper(budget, self._equations).merged
        self._outcomes: dict[tuple[object, ...], bool] = {}

    def equal(
        self, wanted: Value, found: Value, facts: Sequence[Value] = (), is_needed: bool = False
    ) -> bool:
        """More is spent on what `is_needed`."""
        if wanted is found:
            return True
        relevant = relevant_to(facts, wanted.support | found.support)
        if relevant:
            plain = self.simplified(wanted, relevant), self.simplified(found, relevant)
            if plain[0] is plain[1] or any(
                len(set(step(plain, relevant))) == 1 for step in (with_choices_made, without_signs)
            ):
                return True
        rows = list(zip(column(wanted), column(found), *map(column, relevant), strict=True))
        if any(row[0] != row[1] and all(row[2:]) for row in rows):
            return is_needed and self._by_floats(wanted, found)
        one, other = with_choices_made((wanted, found), relevant)
        if by_cases(one, other, _MOST_SPLITS) or by_cases(one, other, 2, oldest=True):
            return True
        wanted, found = self.merged(wanted), self.merged(found)
        agree = all(row[0] == row[1] for row in rows)
        is_claim = wanted.is_const and wanted.width == 1
        if wanted is found or (agree and not (is_claim and relevant) and self._joined(wanted, found)):
            return True
        relevant = [each for each in map(self.merged, relevant) if each is not truth(True)]
        if relevant and (found in relevant if is_claim else False) and wanted.data:
            return True
        near = bearing_on([wanted, found], relevant)
        if near and near != relevant and self._joined(wanted, found, near):
            return True
        if relevant and self._joined(wanted, found, relevant):
            return True
        if is_needed:
            one, other = with_choices_made((wanted, found), relevant)
            if self._by_shared_cases(one, other, relevant, _MOST_SPLITS):
                return True
        if relevant and is_needed and self._joined(wanted, found, relevant, True):
            return True
        return is_needed and (
            (agree and self._joined(wanted, found, (), True)) or self._by_floats(wanted, found)
        )

    def seem_equal(self, one: Value, other: Value, facts: Sequence[Value]) -> bool:
        """Proves it, if that needs only the facts' signs and equations."""
        if one is other or self.equal(one, other):
            return True
        plain, second = (self.simplified(each, facts) for each in without_signs((one, other), facts))
        return (plain, second) != (one, other) and not plain.is_const and self.equal(plain, second)

    def _by_shared_cases(self, left: Value, right: Value, facts: Sequence[Value], depth: int) -> bool:
        """One side may have chosen its operands where the other chose among results."""
        if not depth or not (bit := _commonest_choice(left, right)):
            return False
        for holds in bit, invert(bit):
            given, (one, other) = [*facts, holds], with_choices_made((left, right), [holds])
            if not (self.equal(one, other, given) or self._by_shared_cases(one, other, given, depth - 1)):
                return False
        return True

    def _by_floats(self, wanted: Value, found: Value) -> bool:
        """Samples do not know what floating point means."""
        if not any("." in each.op for each in operands_first([wanted, found])):
            return False
        tries = islice(goals(self.merged(wanted), self.merged(found), (), _is_unknown), MOST_LEVELS)
        return any(decide(goal, self.budget) == "proved" for goal in tries)

    def holds(self, bit: Value, facts: Sequence[Value], is_needed: bool = False) -> bool:
        return bit in facts or self.equal(truth(True), bit, facts, is_needed)

    def follows(self, bit: Value, facts: Sequence[Value]) -> bool:
        """In one goal with all of them, for a small claim."""
        whole = next(goals(truth(True), bit, facts, is_float, LAST_LEVEL))
        return decide(whole, self.budget, is_thorough=True) == "proved"

    def seems(self, bit: Value, facts: Sequence[Value], is_deep: bool = False) -> bool:
        """Proves it, if that is easy. This is for claims that are more often false.

        Unless `is_deep`, the solver sees only the tops of the claim and of the facts that bear on that.
        """
        relevant = (
            relevant_to(facts, bit.support)[-_MOST_DEEP_FACTS:] if is_deep else bearing_on([bit], facts)
        )
        if any(not row[0] and all(row[1:]) for row in zip(column(bit), *map(column, relevant), strict=True)):
            return False
        if bit in relevant or self.simplified(bit, relevant) is truth(True):
            return True
        bit, *relevant = with_operands_chosen([bit, *relevant], facts)
        if bit.is_const or bit in relevant or invert(bit) in relevant:
            return bit is truth(True) or bit in relevant
        relevant = constraining(relevant, bit)
        is_free = bit.support & ~reduce(or_, (each.support for each in relevant), 0)
        if is_free and is_comparison(bit) and not all(column(bit)):
            return False
        pins = [each for each in relevant if (found := self._equations.of(each)) and found[0].op == "var"]
        plain = [self.simplified(each, pins) for each in (bit, *relevant)]
        if any(not row[0] and all(row[1:]) for row in zip(*map(column, plain), strict=True)):
            return False
        key = "seems", is_deep, bit, *relevant
        if key not in self._outcomes:
            if not all(is_inner or not part.args for part, is_inner in top_of(bit).items()):
                *relevant, bit = map(self.merged, (*relevant, bit))
            goal = (
                next(goals(truth(True), bit, relevant, _is_hard, MOST_LEVELS - 1))
                if is_deep
                else shallow_goal(bit, relevant, _is_hard)
            )
            self._outcomes[key] = bit in relevant or decide(goal, self.budget) == "proved"
        return self._outcomes[key]

    def are_impossible(self, facts: Sequence[Value], suspects: Sequence[Value]) -> bool:
        """Each suspect is one of the facts, and is tried against the rest."""
        claims = [(invert(each), [x for x in facts if x is not each]) for each in suspects]
        return any(self.seems(*each, is_deep=True) for each in claims) or any(
            self.holds(*each) for each in claims[:2]
        )

    def _joined(
        self, left: Value, right: Value, given: Sequence[Value] = (), is_thorough: bool = False
    ) -> bool:
        key = left, right, is_thorough, *given
        if key not in self._outcomes:
            self._outcomes[key] = self._search(left, right, given, is_thorough)
        return self._outcomes[key]

    def _search(self, left: Value, right: Value, given: Sequence[Value], is_thorough: bool) -> bool:
        undecided: list[Goal] = []
        left, right = without_common_addends(left, right)
        for goal in goals(left, right, given, is_float):
            if (status := decide(goal, self.budget)) == "proved":
                return True
            if status == "undecided":
                undecided.append(goal)
                if len(undecided) > is_thorough:
                    break
        return is_thorough and any(
            decide(goal, self.budget, is_thorough=True) == "proved" for goal in undecided
        )


def _is_unknown(value: Value) -> bool:
    return value.op[0] == "?"


def _is_hard(value: Value) -> bool:
    return "." in value.op or value.op in _HARD


def _commonest_choice(left: Value, right: Value) -> Value | None:
    """The condition of the most selects that are in only one of the two."""
    unshared = set(operands_first([left])).symmetric_difference(operands_first([right]))
    conditions = Counter(each.args[0] for each in sorted(unshared, key=by_number) if each.op == "select")
    return max(conditions, key=conditions.__getitem__, default=None)
