"""Decides whether two terms are equal, trying the cheapest methods first."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.floats import OPERATORS
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, postorder, transform
from rvopt.verify.cases import by_cases
from rvopt.verify.direct import Direct
from rvopt.verify.goal import PROVED, TRUE, UNDECIDED, Budget, Goal, Status, Verdict, first_decided, is_input
from rvopt.verify.inverses import by_inverses, by_quotients
from rvopt.verify.positions import at_any_position
from rvopt.verify.samples import by_samples
from rvopt.verify.separation import with_plain_operands, without_divisions
from rvopt.verify.steps import Steps

__all__ = ["EFFORT", "Status", "Verdict", "go_on_quickly", "prove", "quickly", "thoroughly"]

EFFORT = 10_000_000  # The budget for an effort of 1: about two seconds.
_FIRST_LIMIT = 200_000
_GROWTH = 8
_MOST_PUT_OFF = 4


def prove(left: Term, right: Term, given: Term | None = None, effort: float = 1) -> Verdict:
    """Whether the scalar terms are equal for all values of their leaves for which `given` is not zero."""
    if left.width != right.width:
        raise ValueError(f"terms of {left.width} and {right.width} bits cannot be equal")
    terms = left, right, given or TRUE
    written_out: dict[Term, Term] = {}
    folded: dict[Term, Term] = {}
    goal = Goal(*(transform(to_primitives(term, written_out), fold, folded) for term in terms))
    verdict = by_samples(goal, 24)
    if verdict.status == "undecided":
        verdict = thoroughly(goal, Budget(int(effort * EFFORT)))
    if verdict.status == "refuted":
        return Verdict(
            "refuted", {each: verdict.values.get(each, 0) for each in postorder(terms) if is_input(each)}
        )
    return verdict


def quickly(goal: Goal, budget: Budget, limit: int = _FIRST_LIMIT) -> Verdict:
    """For a part of a larger proof."""
    return go_on_quickly(Direct(goal, budget), limit)


def go_on_quickly(direct: Direct, limit: int) -> Verdict:
    """The same, without what has been tried."""
    goal, budget = direct.goal, direct.budget

    def attempts() -> Iterator[Verdict]:
        yield direct.by_normal_form()
        yield by_inverses(goal, lambda each: _whole(each, budget, limit))
        yield by_quotients(goal, lambda each: _whole(each, budget, limit))
        yield direct.by_queries(limit)
        yield direct.by_bitwise_normal_form()

    return first_decided(attempts())


def _whole(goal: Goal, budget: Budget, limit: int) -> Verdict:
    direct = Direct(goal, budget)
    return direct.by_queries(limit) if (verdict := direct.by_normal_form()).status == "undecided" else verdict


def thoroughly(goal: Goal, budget: Budget) -> Verdict:
    if any(term.op in OPERATORS for term in goal.terms):  # Only bit-blasting knows these.
        return PROVED if goal.left is goal.right else Direct(goal, budget).by_bits(budget.left)
    return first_decided(_attempts(goal, budget))


def _attempts(goal: Goal, budget: Budget) -> Iterator[Verdict]:
    direct, limit = Direct(goal, budget), _FIRST_LIMIT
    yield direct.by_normal_form()
    if direct.counts_bits:
        yield direct.by_bitwise_normal_form()
    yield by_inverses(goal, partial(_whole, budget=budget, limit=limit))
    yield direct.by_queries(limit)
    yield by_samples(goal, 600, thorough=True)
    yield direct.by_bitwise_normal_form()
    one_bit = None if direct.is_hard else at_any_position(goal)
    if one_bit and Direct(one_bit, budget).by_bits(limit * _GROWTH).status == "proved":
        yield PROVED
    yield _by_plain_cases(goal, budget, depth=1)
    arithmetic = with_plain_operands(goal, lambda order: Direct(order, budget).by_bits(2 * _FIRST_LIMIT))
    logic = without_divisions(goal, partial(quickly, budget=budget))
    stronger = [Direct(each, budget) for each in (arithmetic, logic, one_bit) if each]
    while budget.left > 0 and limit < 2**32:
        for each in stronger:
            if (each.by_arithmetic if each.is_hard else each.by_bits)(limit * _GROWTH).status == "proved":
                yield PROVED
        yield direct.by_queries(limit * _GROWTH)
        if limit == _FIRST_LIMIT:
            yield _by_plain_cases(goal, budget, depth=2)
        with budget.share(limit * _GROWTH) as part:
            verdict = Steps(partial(_part, goal, budget=part, limit=limit), part, {}).decide(goal)
        yield verdict
        yield by_cases(goal, partial(quickly, budget=budget, limit=limit * _GROWTH))
        limit *= _GROWTH


def _part(whole: Goal, part: Goal, budget: Budget, limit: int) -> Verdict:
    return UNDECIDED if part == whole else quickly(part, budget, limit)


def _by_plain_cases(goal: Goal, budget: Budget, depth: int) -> Verdict:
    """Cases, on up to `depth` inputs, of which the normal form settles all but a few."""
    put_off: list[Goal] = []

    def decide(case: Goal, depth: int) -> Verdict:
        if budget.left <= 0:
            return UNDECIDED
        if case.left.is_const and case.right.is_const:  # As when there is no further case.
            return quickly(case, budget)
        if Direct(case, budget).by_normal_form() is PROVED:
            return PROVED
        if depth > 1:
            return by_cases(case, partial(decide, depth=depth - 1))
        put_off.append(case)
        return PROVED if len(put_off) <= _MOST_PUT_OFF else UNDECIDED

    verdict = by_cases(goal, partial(decide, depth=depth))
    if verdict is PROVED and not all(quickly(case, budget) is PROVED for case in put_off):
        return UNDECIDED
    return verdict
