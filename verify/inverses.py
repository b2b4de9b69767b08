"""Proofs about a product with a divisor's modular inverse or its reciprocal, as in tests of divisibility.

Solvers get lost in such a product. All that matters of an inverse is that multiplying by the divisor undoes
it, and that it undoes that in turn. Those two facts are proved, and the product becomes a variable known by
them.
"""

from __future__ import annotations

from collections.abc import Callable

from rvopt.rewrite.term import Term, apply, compare, concat, mask, resize
from rvopt.verify.goal import PROVED, TRUE, UNDECIDED, Goal, Verdict, is_input

_LEAST_BITS = 8


def by_inverses(goal: Goal, decide: Callable[[Goal], Verdict]) -> Verdict:
    divisions = [t for t in goal.terms if t.op in ("urem", "srem", "udiv", "sdiv") and t.args[1].is_const]
    divisors = [t.args[1].value if t.op[0] == "u" else abs(t.args[1].signed_value) for t in divisions]
    odd_parts = [d // (d & -d) for d in dict.fromkeys(divisors) if d & d - 1]
    # Users first: a product is best taken together with a constant that is added to it.
    for term in reversed(goal.terms if odd_parts else []):
        product, added = term.args if term.op == "add" and term.args[1].is_const else (term, term.like(0))
        if product.op != "mul" or not product.args[1].is_const:
            continue
        for odd in odd_parts:
            error = product.args[1].value * odd - 1
            bits = next(
                (n for n in (term.width, 32, 16, _LEAST_BITS) if n <= term.width and not error & mask(n)), 0
            )
            if bits and odd >> bits == 0:
                source = resize(product.args[0], bits) + added.value * odd
                return _abstracted(goal, term, source, odd, decide)
    return UNDECIDED


def _abstracted(
    goal: Goal, product: Term, source: Term, odd: int, decide: Callable[[Goal], Verdict]
) -> Verdict:
    """`product` times `odd` is `source`, in the source's width."""
    bits = source.width
    low, quotient, inverse = goal.fresh(0, bits), apply("udiv", source, odd), pow(odd, -1, 1 << bits)
    fresh = low if bits == product.width else concat(goal.fresh(1, product.width - bits), low)
    lemmas = (
        Goal(resize(product, bits) * odd, source),
        Goal(resize(product, bits), source * inverse),
        Goal(low * odd * inverse, low),
    )
    known = compare("eq", low * odd, source) & (
        compare("ne", quotient * odd, source) | compare("eq", low, quotient)
    )
    general = goal.substituted({product: fresh})
    given = known if general.given is TRUE else compare("ne", general.given, 0) & known
    # A counterexample to the general goal need not be one to the goal.
    claims = (*lemmas, Goal(general.left, general.right, given))
    return PROVED if all(decide(claim).status == "proved" for claim in claims) else UNDECIDED


def by_quotients(goal: Goal, decide: Callable[[Goal], Verdict]) -> Verdict:
    """An input that is both multiplied and divided becomes a multiple of the divisor plus a remainder.

    What the multiplier makes of the divisor then wraps to a small number.
    """
    factors = {term.args[0] for term in goal.terms if term.op == "mul" and term.args[1].is_const}
    for term in (each for each in goal.terms if each.op == "urem" and each.args[1].is_const):
        (dividend, divisor), d = term.args, term.args[1].value
        x = dividend.args[0] if dividend.op == "zext" else dividend
        if d > 2 and dividend in factors and is_input(x):
            quotient, remainder = goal.fresh(0, term.width), goal.fresh(1, term.width)
            whole, (most, rest) = quotient * d + remainder, divmod(mask(x.width), d)
            general = goal.substituted({x: resize(whole, x.width), dividend: whole, term: remainder})
            fits = compare("ult", quotient, most) | compare("ule", remainder, rest)
            known = compare("ule", quotient, most) & compare("ult", remainder, divisor) & fits
            claim = Goal(general.left, general.right, compare("ne", general.given, 0) & known)
            return PROVED if decide(claim).status == "proved" else UNDECIDED
    return UNDECIDED
