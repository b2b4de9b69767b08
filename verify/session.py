"""Many claims about one graph of terms, as a function's code gives. They share their work and one budget."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rvopt.rewrite.term import Term
from rvopt.verify.conditions import Interval
from rvopt.verify.direct import Direct
from rvopt.verify.goal import PROVED, TRUE, UNDECIDED, Budget, Goal, Verdict, first_decided
from rvopt.verify.prove import EFFORT, quickly, thoroughly
from rvopt.verify.samples import Column, by_samples
from rvopt.verify.steps import Steps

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
        return first_decided(self._attempts(Goal(left, right, given), effort))

    def _attempts(self, goal: Goal, effort: float) -> Iterator[Verdict]:
        rows = zip(self.values(goal.left), self.values(goal.right), self.values(goal.given), strict=True)
        differing = {row: holds for row, (x, y, holds) in enumerate(rows) if x != y}
        for row in filter(differing.get, differing):
            yield goal.tested([self.values(term)[row] for term in goal.inputs])
        # Most claims hold without their condition, which only slows the solver.
        if goal.given is not TRUE and not differing and self._in_steps(Goal(goal.left, goal.right)) is PROVED:
            yield PROVED
        yield self._in_steps(goal)
        goal = self._steps.bounded(Goal(goal.left, self._steps.merged(goal.right), goal.given))
        yield by_samples(goal, 100, thorough=True)
        with self._budget.share(int(effort * EFFORT)) as budget:
            verdict = thoroughly(goal, budget) if budget.left > 0 else UNDECIDED
        yield verdict

    def _in_steps(self, goal: Goal) -> Verdict:
        direct = Direct(self._steps.bounded(goal), self._budget)
        is_small = len(direct.goal.terms) <= _SMALL_TERMS and not direct.is_hard
        verdict = direct.by_bits(_SMALL_LIMIT) if is_small else UNDECIDED
        return self._steps.decide(goal) if verdict.status == "undecided" else verdict
