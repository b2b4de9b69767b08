"""Division of a double word by a constant, inline, from divisions of single words."""

from __future__ import annotations

from functools import cache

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
    inline = _unsigned(wide, d, xlen)[not wants_quotient]
    sign = magic.ashr(x, x.width - 1)
    magnitude = resize((x ^ sign) - sign if is_signed else x, 2 * xlen)

    def around(core: Term) -> Term:
        result = resize(substitute(core, {wide: magnitude}), x.width)
        if not is_signed:
            return result
        return sign - (result ^ sign) if number < 0 and wants_quotient else (result ^ sign) - sign

    claims = (unsigned, inline), (term, around(unsigned))
    return around(inline) if all(prove(*claim).status == "proved" for claim in claims) else None


def _unsigned(x: Term, d: int, xlen: int) -> tuple[Term, Term]:
    """The quotient and the remainder."""
    whole, left = divmod(1 << xlen, d)
    if d * left >> xlen:
        quotient = next(magic.unsigned_quotients(x, d, mask(x.width)))
        rest = resize(x, xlen) - resize(quotient, xlen) * d if d >> xlen == 0 else x - quotient * d
        return quotient, resize(rest, x.width)
    # Each unit of the high word is `whole` divisors and `left` over, and so is a carry out of the low one.
    high, low = resize(magic.lshr(x, xlen), xlen), resize(x, xlen)

    def folded(units: Term) -> tuple[Term, Term]:
        total = low + units * left
        carry = compare("ult", total, low, xlen)
        return total + carry * left, units + carry

    rest, units = folded(apply("urem", high, d))
    quotient = concat(apply("udiv", high, d), units * whole + apply("udiv", rest, d))
    return quotient, resize(apply("urem", folded(high)[0] if left == 1 else rest, d), x.width)
