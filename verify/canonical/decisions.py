"""Decides one small goal, by the methods that suit it and within a budget."""

from __future__ import annotations

from itertools import product

from rvopt.verify.direct import Direct
from rvopt.verify.goal import PROVED, UNDECIDED, Budget, Goal, Status
from rvopt.verify.local_search import LocalSearch
from rvopt.verify.prove import EFFORT, go_on_quickly, thoroughly
from rvopt.verify.samples import by_samples

_EASY_LIMIT, _STEP_LIMIT = 60_000, 400_000
_FLOAT_LIMIT = 2_000_000
_TERM_COST = 100
_FIRST_MOVES, _LATER_MOVES = 50, 150
_MOST_EVALUATIONS = 4000  # Of terms, in trying every input.
_MOST_REMEMBERED = 50_000
# Goals recur from function to function. Each is charged anew, so no outcome depends on earlier ones.
_decided: dict[tuple[Goal, bool], tuple[Status, int]] = {}


def decide(goal: Goal, budget: Budget, is_thorough: bool = False) -> Status:
    if goal.left is goal.right:
        return PROVED.status
    if budget.left <= 0:
        return "undecided"
    if (goal, is_thorough) not in _decided:
        if len(_decided) > _MOST_REMEMBERED:
            _decided.clear()
        _decided[Goal(goal.left, goal.right, goal.given), is_thorough] = _decide(goal, is_thorough)
    status, cost = _decided[goal, is_thorough]
    budget.left -= cost
    return status


def _decide(goal: Goal, is_thorough: bool) -> tuple[Status, int]:
    cost = _TERM_COST * len(goal.terms)
    if floating := [each.op for each in goal.terms if "." in each.op]:
        budget = Budget(_FLOAT_LIMIT)
        is_hard = any(each.endswith(("add", "sub", "mul", "div", "fma", "sqrt")) for each in floating)
        verdict = by_samples(goal, 24)
        if verdict.status == "undecided":
            verdict = Direct(goal, budget).by_bits(_STEP_LIMIT if is_hard else _FLOAT_LIMIT)
        return verdict.status, cost + _FLOAT_LIMIT - budget.left
    if by_samples(goal, 24, thorough=True).status == "refuted":
        return "refuted", cost
    if len(goal.terms) << sum(each.width for each in goal.inputs) <= _MOST_EVALUATIONS:
        every = product(*(range(1 << each.width) for each in goal.inputs))
        return "refuted" if any(goal.tested(row).status == "refuted" for row in every) else "proved", cost
    search, cost = LocalSearch(goal), 2 * cost
    if search.run(_FIRST_MOVES).status == "refuted":
        return "refuted", cost
    budget = Budget(allowed := 2 * EFFORT if is_thorough else 3 * _STEP_LIMIT)
    direct, verdict = Direct(goal, budget), UNDECIDED
    if direct.counts_bits:
        verdict = direct.by_bitwise_normal_form()
    elif direct.is_linear:
        verdict = direct.by_normal_form()
        verdict = direct.by_arithmetic(2 * _EASY_LIMIT) if verdict.status == "undecided" else verdict
    elif not direct.is_hard and not is_thorough:
        verdict = direct.by_bits(_EASY_LIMIT)
    if verdict.status == "undecided":
        verdict = search.run(_LATER_MOVES)
    if verdict.status == "undecided":
        verdict = thoroughly(goal, budget) if is_thorough else go_on_quickly(direct, _STEP_LIMIT)
    return verdict.status, cost + allowed - budget.left
