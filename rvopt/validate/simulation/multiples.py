"""Writes shifts and sums of one term as the product that they stand for.

The form of a rotation that is multiplied depends on how the multiplication is done.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from rvopt.ir.function import map_operands
from rvopt.rewrite.term import Term, transform
from rvopt.validate.simulation.located import Located

_MOST_OPENED = 4


def with_multiples(located: Located) -> Located:
    done: dict[Term, Term] = {}
    depths: dict[Term, int] = {}

    def depth(term: Term) -> int:
        if term not in depths:
            depths[term] = 1 + max(map(depth, term.args), default=0)
        return depths[term]

    def collected(term: Term) -> Term:
        if term.op not in ("add", "sub") or term.lanes or term.args[1].is_const:
            return term
        factors = {term: 1}
        for _ in range(_MOST_OPENED):
            if not (opened := max(filter(_addends, factors), key=depth, default=None)):
                break
            factor, is_repeated = factors.pop(opened), False
            for each, own in _addends(opened):
                is_repeated |= each in factors and not each.is_const
                factors[each] = factors.get(each, 0) + own * factor
            if is_repeated:
                return reduce(
                    Term.__add__, (each * own if own != 1 else each for each, own in factors.items())
                )
        return term

    return replace(
        located, function=map_operands(located.function, lambda term: transform(term, collected, done))
    )


def _addends(term: Term) -> list[tuple[Term, int]]:
    """Each with its factor. The list is empty unless the term is linear."""
    if term.op in ("add", "sub"):
        return [(term.args[0], 1), (term.args[1], 1 if term.op == "add" else -1)]
    if term.op == "shl" and term.args[1].is_const:
        return [(term.args[0], 1 << term.args[1].value % term.width)]
    if term.op == "mul":
        return [(x, y.value) for x, y in (term.args, term.args[::-1]) if y.is_const][:1]
    return []
