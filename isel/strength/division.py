"""Candidates for quotients, remainders and tests of remainders, by a constant, over a range."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

from isel.strength import magic
from isel.strength.estimate import WORD, Estimator
from isel.strength.magic import low_zeros, lshr, plus, shl
from rewrite.term import Term, apply, compare, mask, postorder


def quotients(x: Term, divisor: int, least: int, most: int, estimator: Estimator) -> Iterator[Term]:
    """x is signed if `least` or the divisor is negative."""
    if least < 0 or divisor < 0:
        yield from magic.signed_quotients(x, divisor, least, most)
    else:
        yield from magic.unsigned_quotients(x, divisor, most)
    d = abs(divisor)
    if estimator.speed and not estimator.has("mul") and d & d - 1 and max(most, -least) >> x.width // 2:
        sign = magic.ashr(x, x.width - 1)
        for form in _by_shifts((x ^ sign) - sign if least < 0 else x, d, max(most, -least)):
            if least < 0:
                yield sign - (form ^ sign) if divisor < 0 else (form ^ sign) - sign
            else:
                yield -form if divisor < 0 else form


def _by_shifts(x: Term, divisor: int, most: int) -> Iterator[Term]:
    """Without a multiplier: half of the quotient's bits at a time, from products that fit a word."""
    width = x.width
    for keep in range(width // 2 - 4, width // 2 + 1, 2):
        parts, rest, bound = [], x, most
        while len(parts) < 4:
            if last := [
                f for f in magic.unsigned_quotients(rest, divisor, bound) if "mulh" not in _ops(f, rest)
            ]:
                yield sum(parts, last[0])
                break
            drop = max(0, bound.bit_length() - keep)
            shift = width - keep + divisor.bit_length() - 1
            multiplier = (1 << shift) // divisor
            # The estimate is never too large, and what it leaves over is small.
            product = lshr(rest, drop) * multiplier
            parts.append(lshr(product, shift - drop) if shift >= drop else shl(product, drop - shift))
            lost = (bound >> drop) * ((1 << shift) % divisor) << drop >> shift
            rest, bound = rest - parts[-1] * divisor, lost + (1 << drop) + divisor
            if shift - drop >= width:
                break


def _ops(form: Term, operand: Term) -> str:
    return " ".join(each.op for each in postorder([form], (operand,)))


def remainders(x: Term, divisor: int, least: int, most: int, best: list[Term]) -> Iterator[Term]:
    """`best` holds the cheapest quotients by the divisor's magnitude."""
    d, width = abs(divisor), x.width
    if -d < least and most < d:
        yield x
    elif d & d - 1 == 0 and (least >= 0 or d == 1):
        yield x & d - 1
    elif d & d - 1 == 0:
        bias = magic.bias(x, d, least, most)
        yield x - (x + bias & -d)
        yield (x + bias & d - 1) - bias
    else:
        whole = x.args[0] if _is_masked(x) else None
        for quotient in best:
            yield x - quotient * d
            yield x + quotient * -d
            if whole and d < 1 << 31:
                yield apply("signext", whole - quotient * d, 32)
        if least >= 0 and most < 2 * d:
            yield apply("umin", x, x - d)
        if least >= 0 and (m := magic.wrapping_multiplier(d, most, width)):
            yield apply("mulhu", x * m, d)
            yield lshr(lshr(x * m, d.bit_length()) * d, width - d.bit_length())


def _is_masked(x: Term) -> bool:
    return x.op == "and" and x.args[1].value == WORD


def remainder_tests(x: Term, divisor: int, remainder: int, least: int, most: int) -> Iterator[Term]:
    """Forms of `x % divisor == remainder`, for a remainder that is not negative."""
    d, width = abs(divisor), x.width
    if remainder >= d or remainder > most:
        yield x.like(0)
    elif d & d - 1 == 0:
        kept = d - 1 | (least < 0 < remainder) << width - 1
        yield compare("eq", x & kept, remainder, width)
    else:
        # The first x that passes. Multiples of d, counted from there, are the small products with its inverse.
        first = remainder if remainder or least >= 0 else -(-least // d * d)
        count, zeros = (most - first) // d + 1, low_zeros(d)
        for bits in (width, 32) if width > 32 and most - least <= WORD else (width,):
            inverse = pow(d >> zeros, -1, 1 << bits)
            inverse -= inverse >> bits - 1 << bits
            whole = x.args[0] if bits < width and _is_masked(x) else x
            for product in (plus(whole, -first) * inverse, plus(whole * inverse, -first * inverse)):
                if bits < width:
                    low = product & WORD
                    product = apply("signext", lshr(low, zeros) | low << 32 - zeros if zeros else product, 32)
                elif zeros:
                    product = apply("rotr", product, zeros)
                yield compare("ult", product, count, width)
                if least >= 0 and (rounded := count + 4095 & -4096) * d + first <= mask(bits):
                    yield compare("ult", product, rounded, width)
        start = -first % d if least >= 0 else -first + d * (least < first)
        if (least >= 0 or not remainder) and (m := magic.wrapping_multiplier(d, most + start, width)):
            yield compare("ult", plus(x, start) * m, m, width)


def rescalings(x: Term, multiplier: int, shift: int, most: int) -> Iterator[Term]:
    """Other forms of `x * multiplier / 2**shift`, for an unsigned x up to `most`."""
    low, high = magic.neighbours(Fraction(multiplier, 1 << shift), most)
    return magic.scaled(x, most, low, high)
