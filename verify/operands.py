"""Separates the arithmetic in a goal from the bit logic that computes its operands.

The operands of products and quotients become variables. All that is kept of them is how they compare with
one another, as far as bit-blasting proves that.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import permutations

from rewrite.operators import to_primitives
from rewrite.term import Term, apply, compare, postorder
from verify.conditions import literals
from verify.direct import is_hard
from verify.goal import TRUE, Goal, Verdict

_MOST_OPERANDS = 4


def _orders(x: Term, y: Term) -> list[Term]:
    return [compare("ule", x, y), compare("sle", x, y), compare("ule", to_primitives(apply("abs", x)), y)]


def _is_easy(term: Term) -> bool:
    return not any(map(is_hard, postorder([term])))


def with_plain_operands(goal: Goal, decide: Callable[[Goal], Verdict]) -> Goal | None:
    """A goal that implies this one, or None if its operands are plain already or too many."""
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
