"""Many claims about one graph of terms, as a function's code gives. They share their work and one budget."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from rewrite.term import Term
from verify.conditions import Interval
from verify.direct import Direct, first_decided
from verify.goal import PROVED, TRUE, UNDECIDED, Budget, Goal, Verdict
from verify.prove import EFFORT, quickly, thoroughly
from verify.samples import Column, by_samples
from verify.steps import Steps

_SMALL_TERMS = 120
_SMALL_LIMIT = 100_000
_STEP_LIMIT = 600_000


class Session:
    """Takes terms of primitives. Inputs are assumed to lie within their `bounds`, which may be added to."""

    def __init__(self, budget: Budget, bounds: Mapping[Term, Interval]) -> None:
        self._budget, self._bounds = budget, bounds
        self._decided: dict[Goal, Verdict] = {}
        self.forget()

    def forget(self) -> None:
        """Drops the terms seen so far, where later claims will have little to do with them."""
        self._steps = Steps(self._step, self._budget, self._bounds)

    def values(self, term: Term) -> Column:
        return self._steps.samples.of(term)

    def expect(self, term: Term) -> None:
        """Says that a term will be on the left of a claim, or that parts of it will."""
        self._steps.offer(term)

    def _step(self, goal: Goal) -> Verdict:
        if goal not in self._decided:
            self._decided[goal] = quickly(goal, self._budget, _STEP_LIMIT)
        return self._decided[goal]

    def prove(self, left: Term, right: Term, given: Term = TRUE, effort: float = 1) -> Verdict:
        """`left` is the one with the plainer parts: the source's."""
        if left is right or self._steps.plainly_equal(left, right):
            return PROVED
        rows = list(zip(self.values(left), self.values(right), self.values(given), strict=True))
        goal = Goal(left, right, given)
        if any(holds and x != y for x, y, holds in rows):
            row = next(row for row, (x, y, holds) in enumerate(rows) if holds and x != y)
            return goal.tested([self.values(term)[row] for term in goal.inputs])
        attempts = [partial(self._in_steps, goal), partial(self._at_length, goal, effort)]
        if given is not TRUE and all(x == y for x, y, _ in rows):
            # Most claims hold without their condition, which only slows the solver.
            attempts.insert(0, lambda: PROVED if self._in_steps(Goal(left, right)) is PROVED else UNDECIDED)
        return first_decided(attempts)

    def _in_steps(self, goal: Goal) -> Verdict:
        direct = Direct(self._steps.bounded(goal), self._budget)
        is_small = len(direct.goal.terms) <= _SMALL_TERMS and not direct.is_hard
        return first_decided(
            [lambda: direct.by_bits(_SMALL_LIMIT) if is_small else UNDECIDED, lambda: self._steps.decide(goal)]
        )

    def _at_length(self, goal: Goal, effort: float) -> Verdict:
        goal = self._steps.bounded(Goal(goal.left, self._steps.merged(goal.right), goal.given))
        allowed = min(self._budget.left, int(effort * EFFORT))
        if allowed <= 0:
            return UNDECIDED
        budget = Budget(allowed)
        verdict = first_decided([lambda: by_samples(goal, 200, thorough=True), lambda: thoroughly(goal, budget)])
        self._budget.left -= allowed - budget.left
        return verdict
