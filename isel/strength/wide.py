"""Division of a double word by a constant, inline, from divisions of single words."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

from isel.strength import magic
from isel.target import Options, Target
from rewrite.term import Term, apply, compare, concat, mask, resize, substitute, var
from verify.prove import prove


def wide_division(term: Term, target: Target, options: Options) -> Term | None:
    """A proved form without wide division, or None where a call of libgcc is the better code."""
    x, divisor = term.args
    if not divisor.is_const or not divisor.value or term.lanes:
        return None
    d = abs(divisor.signed_value) if term.op[0] == "s" else divisor.value
    wanted = options.objective == "speed" or options.constant_time
    if d & d - 1 and not (wanted and target.has("zmmul") and term.width <= 2 * target.xlen):
        return None
    operand = var("x", term.width)
    form = _proved(term.with_args((operand, divisor)), target.xlen)
    return form and substitute(form, {operand: x})


@cache
def _proved(term: Term, xlen: int) -> Term | None:
    x, divisor = term.args
    is_signed, wants_quotient = term.op[0] == "s", term.op[1:] == "div"
    number = divisor.signed_value if is_signed else divisor.value
    d, half = abs(number), 1 << term.width - 1
    if d & d - 1 == 0:
        quotient = (
            next(magic.signed_quotients(x, number, -half, half - 1))
            if is_signed
            else magic.lshr(x, d.bit_length() - 1)
        )
        rest = x - (x + magic.bias(x, d, -half, half - 1) & -d) if is_signed and d > 1 else x & d - 1
        form = quotient if wants_quotient else rest
        return form if prove(term, form).status == "proved" else None
    # The unsigned division and the handling of signs are proved apart: together they are much harder.
    wide = var("magnitude", 2 * xlen)
    unsigned = apply("udiv" if wants_quotient else "urem", wide, d)
    steps = _unsigned(wide, d, wants_quotient)
    sign = magic.ashr(x, x.width - 1)
    magnitude = resize((x ^ sign) - sign if is_signed else x, 2 * xlen)

    def around(core: Term) -> Term:
        result = resize(substitute(core, {wide: magnitude}), x.width)
        if not is_signed:
            return result
        return sign - (result ^ sign) if number < 0 and wants_quotient else (result ^ sign) - sign

    claims = *pairwise([unsigned, *steps]), (term, around(unsigned))
    return around(steps[-1]) if all(prove(*claim).status == "proved" for claim in claims) else None


def _unsigned(x: Term, d: int, wants_quotient: bool) -> list[Term]:
    """Forms of the quotient or the remainder. Each is easily proved from the one before; the last is used."""
    xlen = x.width // 2
    high, low = resize(magic.lshr(x, xlen), xlen), resize(x, xlen)
    if not wants_quotient and (1 << xlen) % d == 1:
        # The words' sum has the same remainder, and so has that sum with its carry added back in.
        total = low + high
        carry = compare("ult", total, low, xlen)
        wide_sum, word_sum = resize(total, x.width) + resize(carry, x.width), total + carry
        return [apply("urem", wide_sum, d), resize(apply("urem", word_sum, d), x.width)]
    whole, left = divmod(1 << xlen - 1, d)
    if (2 * d * left) >> xlen - 1:
        quotient = next(magic.unsigned_quotients(x, d, mask(x.width)))
        rest = low - resize(quotient, xlen) * d if d >> xlen == 0 else x - quotient * d
        return [quotient if wants_quotient else resize(rest, x.width)]
    # Long division, with the low word's top bit moved to the high part so that no sum can carry.
    # Each unit that the high part leaves is `whole` divisors, and `left` over.
    units = (apply("urem", high, d) << 1) + magic.lshr(low, xlen - 1)
    rest = (low & mask(xlen - 1)) + units * left
    if wants_quotient:
        return [concat(apply("udiv", high, d), units * whole + apply("udiv", rest, d))]
    return [resize(apply("urem", rest, d), x.width)]
