"""Decides whether two terms are equal, trying the cheapest methods first."""

from __future__ import annotations

from rewrite.evaluate import fold
from rewrite.operators import to_primitives
from rewrite.term import Term, postorder, transform
from verify.cases import by_cases
from verify.direct import Direct, first_decided
from verify.goal import TRUE, Budget, Goal, Status, Verdict, is_input
from verify.inverses import by_inverses
from verify.samples import by_samples
from verify.steps import Steps

__all__ = ["EFFORT", "Status", "Verdict", "prove", "quickly", "thoroughly"]

EFFORT = 10_000_000  # The budget for an effort of 1: a few seconds.
_FIRST_LIMIT = 200_000
_GROWTH = 6


def prove(left: Term, right: Term, given: Term | None = None, effort: float = 1) -> Verdict:
    """Whether the scalar terms are equal for all values of their leaves for which `given` is not zero."""
    if left.width != right.width:
        raise ValueError(f"terms of {left.width} and {right.width} bits cannot be equal")
    terms = left, right, given or TRUE
    written_out: dict[Term, Term] = {}
    folded: dict[Term, Term] = {}
    goal = Goal(*(transform(to_primitives(term, written_out), fold, folded) for term in terms))
    verdict = first_decided([lambda: by_samples(goal, 24), lambda: thoroughly(goal, Budget(int(effort * EFFORT)))])
    if verdict.status == "refuted":
        return Verdict("refuted", {term: verdict.values.get(term, 0) for term in postorder(terms) if is_input(term)})
    return verdict


def quickly(goal: Goal, budget: Budget, limit: int = _FIRST_LIMIT) -> Verdict:
    direct = Direct(goal, budget)
    return first_decided([direct.by_normal_form, lambda: direct.by_queries(limit), direct.by_bitwise_normal_form])


def thoroughly(goal: Goal, budget: Budget) -> Verdict:
    direct = Direct(goal, budget)
    limit = _FIRST_LIMIT
    verdict = first_decided(
        [
            direct.by_normal_form,
            lambda: by_inverses(goal, lambda each: quickly(each, budget)),
            lambda: direct.by_queries(limit),
            lambda: by_samples(goal, 1000, thorough=True),
            direct.by_bitwise_normal_form,
        ]
    )

    def part(each: Goal) -> Verdict:
        return quickly(each, budget, limit)

    while verdict.status == "undecided" and budget.left > 0 and limit < 2**32:
        verdict = first_decided(
            [
                lambda: by_cases(goal, part),
                lambda: Steps(part, budget, {}).decide(goal),
                lambda: direct.by_queries(limit * _GROWTH),
            ]
        )
        limit *= _GROWTH
    return verdict
