"""A goal about words as one about the bit at an unknown position.

A shift then only adds to the position, and the solver compares small sums in place of barrel shifters.
"""

from __future__ import annotations

from rvopt.rewrite.term import Term, apply, compare, resize, select
from rvopt.verify.goal import Goal

_SHIFTS = ("shl", "lshr", "ashr")
_MOST_BITS = 100  # Which also bounds the depth of the recursion.


class _Bits:
    def __init__(self) -> None:
        self._found: dict[tuple[Term, Term], Term] = {}
        self._count = 0

    def bit(self, term: Term, at: Term) -> Term:
        """Right where `at` is less than the term's width."""
        if (term, at) not in self._found:
            self._count += 1
            moved = self._moved(term, at) if self._count <= _MOST_BITS else None
            self._found[term, at] = moved or resize(apply("lshr", term, resize(at, term.width)), 1)
        return self._found[term, at]

    def _moved(self, term: Term, at: Term) -> Term | None:
        bit, width = self.bit, term.width
        if not term.args:
            return None
        x, y = term.args[0], term.args[-1]
        match term.op:
            case "and" | "or" | "xor":
                return apply(term.op, bit(x, at), bit(y, at))
            case "select":
                return select(x, bit(term.args[1], at), bit(y, at))
            case "trunc":
                return bit(x, at)
            case "concat":
                return select(compare("ult", at, y.width), bit(y, at), bit(x, at - y.width))
            case "zext" | "sext":
                return self._extended(x, at, term.op == "sext")
            case "shl" | "lshr" | "ashr":
                count = resize(apply("urem", y, width) if width & width - 1 else y & width - 1, at.width)
                if term.op == "shl":
                    return compare("uge", at, count) & bit(x, at - count)
                return self._extended(x, at + count, term.op == "ashr")
        return None

    def _extended(self, term: Term, at: Term, is_signed: bool) -> Term:
        inside = compare("ult", at, term.width)
        if is_signed:
            return self.bit(term, select(inside, at, term.width - 1))
        return inside & self.bit(term, at)


def bit_at(term: Term, position: Term) -> Term:
    """The position must be less than the term's width, and wide enough for twice any width within."""
    return _Bits().bit(term, position)


def at_any_position(goal: Goal) -> Goal | None:
    """An equivalent goal, if this one shifts by a variable."""
    if goal.left.width == 1 or not any(
        term.op in _SHIFTS and not term.args[1].is_const for term in goal.terms
    ):
        return None
    position = goal.fresh(0, max(term.width for term in goal.terms).bit_length() + 1)
    given = compare("ne", goal.given, 0) & compare("ult", position, goal.left.width)
    return Goal(bit_at(goal.left, position), bit_at(goal.right, position), given)
