"""Division and multiplication of a double word by a constant, inline."""

from __future__ import annotations

from functools import cache, reduce
from operator import add

from rvopt.isel.memo import is_proved
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.strength import magic
from rvopt.isel.strength.chains import Chains
from rvopt.rewrite.term import Term, apply, compare, concat, mask, postorder, resize, substitute, var

Equality = tuple[Term, Term]

# Steps of about four instructions each, beyond which a call of libgcc costs less.
_LONGEST_CHAIN = {"speed": 10, "size": 2}
_MOST_SEARCHED_BITS = 64  # The search for a chain takes exponential time.


def wide_chain(x: Term, factor: Term, options: Options) -> Term | None:
    """Proved shifts and additions for a product with a constant, or None where they would be too many."""
    form = _proved_chain(factor, _LONGEST_CHAIN[options.objective])
    return form and substitute(form, {var("x", x.width): x})


def chain(x: Term, factor: Term, longest: int | None) -> Term | None:
    """Proved shifts and additions for a product with a constant, in at most `longest` steps."""
    is_searched = abs(factor.signed_value).bit_length() <= _MOST_SEARCHED_BITS
    form = (_proved_chain if is_searched else _proved_sum)(factor, longest)
    return form and substitute(form, {var("x", x.width): x})


@cache
def _proved_sum(factor: Term, longest: int | None) -> Term | None:
    """One shift for each bit that is set."""
    x, shifts = var("x", factor.width), [n for n in range(factor.width) if factor.value >> n & 1]
    if longest is not None and 2 * len(shifts) - 1 > longest:
        return None
    form = reduce(add, (magic.shl(x, n) for n in shifts))
    return form if is_proved(x * factor, form) else None


@cache
def _proved_chain(factor: Term, longest: int | None) -> Term | None:
    x = var("x", factor.width)
    form = Chains(fused=()).times(x, factor.signed_value, longest)
    return form if form and is_proved(x * factor, form) else None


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
    form = proved_form(term.with_args((operand, divisor)), target.xlen)
    return form and substitute(form, {operand: x})


@cache
def proved_form(term: Term, xlen: int) -> Term | None:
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
        return form if is_proved(term, form) else None
    # The unsigned division and the handling of signs are proved apart: together they are much harder.
    wide = var("magnitude", 2 * xlen)
    unsigned = apply("udiv" if wants_quotient else "urem", wide, d)
    inline, equalities = _unsigned(unsigned)
    sign = magic.ashr(x, x.width - 1)
    magnitude = resize((x ^ sign) - sign if is_signed else x, 2 * xlen)

    def around(core: Term) -> Term:
        result = resize(substitute(core, {wide: magnitude}), x.width)
        if not is_signed:
            return result
        if not wants_quotient and d >> xlen - 1 == 0:
            word_sign = resize(sign, xlen)
            return resize((resize(result, xlen) ^ word_sign) - word_sign, x.width, "sext")
        return sign - (result ^ sign) if number < 0 and wants_quotient else (result ^ sign) - sign

    claims = *equalities, (term, around(unsigned))
    return around(inline) if all(is_proved(*claim) for claim in claims) else None


def _unsigned(whole: Term) -> tuple[Term, list[Equality]]:
    """A form of a double word's quotient or remainder, and equalities from which it follows."""
    x, d, wants_quotient = whole.args[0], whole.args[1].value, whole.op == "udiv"
    xlen, zeros = x.width // 2, magic.low_zeros(d)
    high, low = resize(magic.lshr(x, xlen), xlen), resize(x, xlen)
    if not wants_quotient and d >> xlen == 0 and (1 << xlen) % (d >> zeros) == 1:
        return _folded_remainder(whole)
    each, left = divmod(1 << xlen - 1, d)
    if (2 * d * left) >> xlen - 1:
        quotient = min(magic.unsigned_quotients(x, d, mask(x.width)), key=lambda form: len(postorder([form])))
        rest = low - resize(quotient, xlen) * d if d >> xlen == 0 else x - quotient * d
    else:
        # Long division, with the low word's top bit moved to the high part so that no sum can carry.
        # A unit that the high part leaves is `each` divisors, and `left` over.
        units = (apply("urem", high, d) << 1) + magic.lshr(low, xlen - 1)
        total = (low & mask(xlen - 1)) + units * left
        quotient = concat(apply("udiv", high, d), units * each + apply("udiv", total, d))
        rest = apply("urem", total, d)
    form = quotient if wants_quotient else resize(rest, x.width)
    return form, [(whole, form)]


def _folded_remainder(whole: Term) -> tuple[Term, list[Equality]]:
    """Where the high word's weight leaves 1, the words' sum with its carry has the same remainder."""
    x, d = whole.args[0], whole.args[1].value
    xlen, zeros = x.width // 2, magic.low_zeros(d)
    low, word = resize(x, xlen), var("word", xlen)
    if zeros:
        odd = apply("urem", x, d >> zeros)
        odd_form, equalities = _folded_remainder(odd)
        general, form = (
            resize(
                resize(substitute(part, {x: magic.lshr(x, zeros)}), xlen) << zeros | low & mask(zeros),
                x.width,
            )
            for part in (odd, odd_form)
        )
        return form, [*equalities, (whole, general)]
    total = low + resize(magic.lshr(x, xlen), xlen)
    carry = compare("ult", total, low, xlen)
    wide_sum = resize(total, x.width) + resize(carry, x.width)
    return resize(apply("urem", total + carry, d), x.width), [
        (whole, apply("urem", wide_sum, d)),
        (wide_sum, resize(total + carry, x.width)),
        (apply("urem", resize(word, x.width), d), resize(apply("urem", word, d), x.width)),
    ]
