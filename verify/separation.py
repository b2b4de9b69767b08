"""Separates a goal's arithmetic from its bit logic, so that each goes to the translation that suits it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import permutations

from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, apply, compare, postorder
from rvopt.verify.conditions import literals
from rvopt.verify.direct import is_hard
from rvopt.verify.goal import TRUE, Goal, Verdict

_MOST_OPERANDS = 4


def _orders(x: Term, y: Term) -> list[Term]:
    return [compare("ule", x, y), compare("sle", x, y), compare("ule", to_primitives(apply("abs", x)), y)]


def _is_easy(term: Term) -> bool:
    return not any(map(is_hard, postorder([term])))


def with_plain_operands(goal: Goal, decide: Callable[[Goal], Verdict]) -> Goal | None:
    """A goal that implies this one, in which products and quotients have variables as operands.

    All that is kept of those is how they compare with one another, as far as `decide` proves that.
    """
    operands: dict[Term, None] = {}
    for operand in (arg for term in goal.terms if is_hard(term) for arg in term.args):
        while operand.op in ("zext", "sext"):
            operand = operand.args[0]
        if not operand.is_const and _is_easy(operand):
            operands[operand] = None
    names = {each: goal.fresh(index, each.width) for index, each in enumerate(operands) if each.args}
    if not names or len(operands) > _MOST_OPERANDS:
        return None
    easy = kept = TRUE
    for term, holds in literals(goal.given):
        part = compare("ne" if holds else "eq", term, 0)
        if _is_easy(term):
            easy &= part
        if all(each in operands for each in Goal(term, term).inputs) or not _is_easy(term):
            kept &= part
    for x, y in permutations(operands, 2):
        for order in _orders(x, y) if x.width == y.width else ():
            if decide(Goal(order, TRUE, easy)).status == "proved":
                kept &= order
    return Goal(goal.left, goal.right, kept).substituted(names)


def without_divisions(goal: Goal, decide: Callable[[Goal], Verdict]) -> Goal | None:
    """A goal that implies this one, in which each unsigned division is a variable with bounds."""
    divisions = [term for term in goal.terms if is_hard(term)]
    if not divisions or any(term.op not in ("udiv", "urem") for term in divisions):
        return None
    given = compare("ne", goal.given, 0)
    for term in divisions:
        x, y = term.args
        at_most, below = compare("ule", term, x), compare("ult", term, y)
        bounds = (
            compare("eq", y, 0) | at_most if term.op == "udiv" else at_most & (compare("eq", y, 0) | below)
        )
        if decide(Goal(bounds, TRUE).substituted({x: goal.fresh(0, x.width)})).status == "proved":
            given &= bounds
    names = {term: goal.fresh(index, term.width) for index, term in enumerate(divisions)}
    return Goal(goal.left, goal.right, given).substituted(names)
