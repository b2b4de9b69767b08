"""Candidates for quotients, remainders and tests of remainders, by a constant, over a range."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

from rvopt.isel.strength import magic
from rvopt.isel.strength.estimate import WORD, is_low_word
from rvopt.isel.strength.magic import low_zeros, lshr, plus, shl
from rvopt.rewrite.term import Term, apply, compare, mask


class Staged(NamedTuple):
    """A candidate with a simpler division in it, which is reduced and proved by itself."""

    form: Term
    part: Term
    operand: Term  # The part's, and its range.
    least: int
    most: int


class Stepped(NamedTuple):
    """A candidate that is proved by way of another term."""

    form: Term
    via: Term


Candidate = Term | Staged | Stepped


def _with_fraction(x: Term, d: int, m: int, use: Callable[[Term], Term]) -> Stepped:
    """A use of the wrapped product x * m. Written over quotient and remainder, that plainly does not wrap."""
    return Stepped(use(x * m), use(apply("udiv", x, d) * (m * d) + apply("urem", x, d) * m))


def quotients(x: Term, divisor: int, least: int, most: int) -> Iterator[Term]:
    """x is signed if `least` or the divisor is negative."""
    if least < 0 or divisor < 0:
        return magic.signed_quotients(x, divisor, least, most)
    return magic.unsigned_quotients(x, divisor, most)


def long_quotients(x: Term, divisor: int, least: int, most: int) -> Iterator[Staged]:
    """For cores with no multiply-high: the quotient's upper half first, from a product that fits a word."""
    d, half = abs(divisor), x.width // 2
    if d & d - 1 == 0 or max(most, -least) >> half == 0 or d >> half - 4:
        return
    if least < 0 or divisor < 0:
        sign = magic.ashr(x, x.width - 1)
        magnitude = (x ^ sign) - sign
        part = apply("udiv", magnitude, d)
        form = sign - (part ^ sign) if divisor < 0 else (part ^ sign) - sign
        yield Staged(form, part, magnitude, 0, max(most, -least))
        return
    for kept in (half, half + 1):
        dropped = max(0, most.bit_length() - kept)
        shift = min(x.width - kept + d.bit_length() - 1, x.width - 1 + dropped)
        product = lshr(x, dropped) * ((1 << shift) // d)
        estimate = lshr(product, shift - dropped) if shift >= dropped else shl(product, dropped - shift)
        # The estimate is never too large. Each of its three roundings leaves something over.
        bound = ((most >> dropped) * ((1 << shift) % d) << dropped >> shift) + (1 << dropped) + d
        if bound < most >> 1:
            rest = x - estimate * d
            yield Staged(estimate + apply("udiv", rest, d), apply("udiv", rest, d), rest, 0, bound)


def remainders(x: Term, divisor: int, least: int, most: int) -> Iterator[Candidate]:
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
        # The very quotient that a division gets, so that the two share it.
        quotient = apply("sdiv" if least < 0 else "udiv", x, d)
        forms = [x - quotient * d, x + quotient * -d]
        if is_low_word(x) and d < 1 << 31:
            forms.append(apply("signext", x.args[0] - quotient * d, 32))
        yield from (Staged(form, quotient, x, least, most) for form in forms)
        if least >= 0 and most < 2 * d:
            yield apply("umin", x, x - d)
        if least >= 0 and (m := magic.wrapping_multiplier(d, most, width)):
            yield _with_fraction(x, d, m, lambda fraction: apply("mulhu", fraction, d))


def remainder_tests(x: Term, divisor: int, remainder: int, least: int, most: int) -> Iterator[Candidate]:
    """Forms of `x % divisor == remainder`, for a remainder that is not negative."""
    d, width = abs(divisor), x.width
    if remainder >= d or remainder > max(most, 0):
        yield x.like(0)
        return
    if d & d - 1 == 0:
        yield compare("eq", x & (d - 1 | (least < 0 < remainder) << width - 1), remainder, width)
        return
    # Multiples of d, counted from the first x that passes, are what its inverse turns into small numbers.
    first = remainder if remainder or least >= 0 else -(-least // d * d)
    count, zeros = (most - first) // d + 1, low_zeros(d)
    for bits in (width, 32) if width > 32 and most - least <= WORD else (width,):
        inverse = pow(d >> zeros, -1, 1 << bits)
        inverse -= inverse >> bits - 1 << bits
        whole = x.args[0] if bits < width and is_low_word(x) else x
        for product in (plus(whole, -first) * inverse, plus(whole * inverse, -first * inverse)):
            if zeros:  # Where rotating is dear, the divisor's even part is better tested apart.
                odd = apply("signext", product, 32) if bits < width else product
                is_even = compare("eq", whole & mask(zeros), first & mask(zeros), width)
                yield compare("ult", odd, (most - first) // (d >> zeros) + 1, width) & is_even
            if bits < width:
                low = product & WORD
                product = apply("signext", lshr(low, zeros) | low << 32 - zeros if zeros else product, 32)
            elif zeros:
                product = apply("rotr", product, zeros)
            yield compare("ult", product, count, width)
            if least >= 0 and (rounded := count + 4095 & -4096) * d + first <= mask(bits):
                yield compare("ult", product, rounded, width)
    if least >= 0:
        start = -remainder % d
        if m := magic.wrapping_multiplier(d, most + start, width):
            yield _with_fraction(plus(x, start), d, m, lambda fraction: compare("ult", fraction, m, width))
    elif not remainder and most - least + d < 1 << width - 1:
        moved = x + (d - first)
        part = compare("eq", apply("urem", moved, d), 0, width)
        yield Staged(part, part, moved, 0, most + d - first)


def rescalings(x: Term, multiplier: int, shift: int, most: int) -> Iterator[Term]:
    """Other forms of `x * multiplier / 2**shift`, for an unsigned x up to `most`."""
    return magic.scaled(x, most, *magic.neighbours(Fraction(multiplier, 1 << shift), most))
