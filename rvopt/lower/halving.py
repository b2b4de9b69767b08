"""Sums of two extended words that are shifted right need no second word.

Half of x + y is (x & y) + ((x ^ y) >> 1), and half of x + y + 1 is (x | y) - ((x ^ y) >> 1).
Neither overflows.
"""

from __future__ import annotations

from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, apply, resize, transform

_SHIFTS = {"zext": "lshr", "sext": "ashr"}


def halve_sums(function: Function, context: Context) -> Function:
    if not any(term.op in ("lshr", "ashr") and term.width > context.xlen for term in all_terms(function)):
        return function
    done: dict[Term, Term] = {}
    return map_operands(function, lambda root: transform(root, lambda term: halved(term, context.xlen), done))


def _addends(term: Term, depth: int = 2) -> list[Term]:
    return (
        [each for arg in term.args for each in _addends(arg, depth - 1)]
        if term.op == "add" and depth
        else [term]
    )


def halved(term: Term, xlen: int) -> Term:
    """The same value. If the shift is of the other kind, only its low word is the same."""
    shift = term.args[0] if term.op == "trunc" and term.width <= xlen else term
    if shift.op not in ("lshr", "ashr") or shift.width != 2 * xlen or not shift.args[1].is_const:
        return term
    count, addends = shift.args[1].value, _addends(shift.args[0])
    words, rounding = (
        [each for each in addends if not each.is_const],
        sum(each.value for each in addends if each.is_const),
    )
    if len(words) != 2 or rounding > 1 or not 0 < count <= xlen:
        return term
    extension = words[0].op
    if extension not in _SHIFTS or any(each.op != extension or each.args[0].width > xlen for each in words):
        return term
    if shift is term and extension == "sext" and shift.op == "lshr":
        return term
    x, y = (resize(each.args[0], xlen, extension) for each in words)
    rest = apply(_SHIFTS[extension], x ^ y, 1)
    half = (x | y) - rest if rounding else (x & y) + rest
    return resize(apply(_SHIFTS[extension], half, count - 1), term.width, extension)
