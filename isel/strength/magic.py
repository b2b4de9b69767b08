"""Division by a constant as multiplication by a fraction. Works at any width, on scalars and on lanes.

Over a bounded operand a whole interval of fractions gives the right quotients, and the narrower the
operand's range, the wider the interval. The forms here are candidates: callers price and prove them.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

from rvopt.rewrite.term import Term, apply, compare, mask

LUI_SHIFT = 12


def lshr(x: Term, count: int) -> Term:
    return apply("lshr", x, count) if count else x


def ashr(x: Term, count: int) -> Term:
    return apply("ashr", x, count) if count else x


def shl(x: Term, count: int) -> Term:
    return x << count if count else x


def plus(x: Term, number: int) -> Term:
    return x + number if number & mask(x.width) else x


def low_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


def neighbours(ratio: Fraction, most: int) -> tuple[Fraction, Fraction]:
    """The interval [low, high) of f for which floor(x * f) is floor(x * ratio) for x up to `most`.

    Its ends are the ratio's neighbours among the fractions whose denominator is at most `most`.
    """
    p, q = ratio.numerator, ratio.denominator
    a, b, c, d = p // q, 1, p // q + 1, 1
    while b + d <= most:
        below, above = p * b - a * q, c * q - p * d
        if below >= above:
            steps = min(below // above, (most - b) // d)
            a, b = a + steps * c, b + steps * d
        else:
            steps = min((above - 1) // below if below else most, (most - d) // b)
            c, d = c + steps * a, d + steps * b
    return Fraction(a, b), Fraction(c, d)


def multipliers(low: Fraction, high: Fraction, count: int = 3) -> Iterator[tuple[int, int]]:
    """The simplest fractions m / 2**s in [low, high), as (m, s)."""
    shift = 0
    while count and low < high:
        first = -(-(low.numerator << shift) // low.denominator)
        first += bool(shift) and first % 2 == 0
        if first * high.denominator < high.numerator << shift:
            yield first, shift
            count -= 1
        shift += 1


def scaled(x: Term, most: int, low: Fraction, high: Fraction) -> Iterator[Term]:
    """floor(x * f) for some f in [low, high), for an unsigned x up to `most`."""
    width = x.width
    room = width - most.bit_length()
    for m, s in multipliers(low, high, 3 if room else 1):
        for more in (0, LUI_SHIFT):
            if m * most << more >> width == 0 and s + more < width and m:
                yield lshr(x * (m << more) if m << more > 1 else x, s + more)
        # Moving x up first makes the multiplier smaller, and clears upper bits for nothing.
        for up in (0, width // 2) if room >= width // 2 else (0,):
            for more in dict.fromkeys((max(0, width - up - s), 0, LUI_SHIFT)):
                if 0 <= s + more + up - width < width and m << more >> width == 0:
                    yield lshr(apply("mulhu", shl(x, up), m << more), s + more + up - width)
        if m >> width == 1 and s > width:
            part = apply("mulhu", x, m)
            yield lshr(x + part, s - width) if room else lshr(lshr(x - part, 1) + part, s - width - 1)


def unsigned_quotients(x: Term, divisor: int, most: int) -> Iterator[Term]:
    """Forms of x / divisor for x up to `most`."""
    if most < divisor:
        yield x.like(0)
    elif divisor & divisor - 1 == 0:
        yield lshr(x, low_zeros(divisor))
    elif most < 2 * divisor:
        yield compare("ult", x.like(divisor - 1), x, x.width)
        yield compare("ult", x, divisor, x.width) ^ 1
    else:
        for drop in dict.fromkeys((0, min(1, low_zeros(divisor)), low_zeros(divisor))):
            y, d, top = lshr(x, drop), divisor >> drop, most >> drop
            yield from scaled(y, top, *neighbours(Fraction(1, d), top))
            # A fraction just below 1 / d serves for x + 1. The last x may stay if it is no multiple.
            rounded_down = Fraction(top // d, top - top % d + 1), Fraction(1, d)
            if top < mask(x.width):
                yield from scaled(y + 1, top + 1, *rounded_down)
            elif top % d:
                yield from scaled(y + compare("ult", y, top, x.width), top, *rounded_down)


def signed_quotients(x: Term, divisor: int, least: int, most: int) -> Iterator[Term]:
    """Forms of x / divisor, rounded toward zero, for a signed x from `least` to `most`."""
    width, d = x.width, abs(divisor)
    if least >= 0 or d == 1:
        forms = unsigned_quotients(x, d, max(most, 1))
        yield from (-form if divisor < 0 else form for form in forms)
    elif d & d - 1 == 0:
        form = ashr(x + bias(x, d, least, most), low_zeros(d))
        yield -form if divisor < 0 else form
    else:
        # Just above 1 / d, so that every negative product falls one short of its quotient.
        # For those products the interval includes its upper end.
        below_zero = neighbours(Fraction(1, d), -least)[1] + Fraction(1, 1 << 4 * width)
        high = min(neighbours(Fraction(1, d), max(most, 1))[1], below_zero)
        for form in _signed_scaled(x, max(most, -least), Fraction(1, d), high):
            yield ashr(x, width - 1) - form if divisor < 0 else form + lshr(x, width - 1)


def bias(x: Term, power: int, least: int, most: int) -> Term:
    """`power - 1` for a negative x, and 0 for the others."""
    width, bits = x.width, low_zeros(power)
    has_sign_bits = max(most, ~least).bit_length() + bits <= width
    return lshr(x if has_sign_bits else ashr(x, width - 1), width - bits)


def _signed_scaled(x: Term, magnitude: int, low: Fraction, high: Fraction) -> Iterator[Term]:
    width = x.width
    for m, s in multipliers(low, high, 1 if magnitude >> width - 2 else 3):
        for more in (0, LUI_SHIFT):
            if m * magnitude << more >> width - 1 == 0 and s + more < width:
                yield ashr(x * (m << more), s + more)
        for more in dict.fromkeys((max(0, width - s), 0, LUI_SHIFT)):
            if 0 <= s + more - width < width and m << more >> width == 0:
                op = "mulhsu" if m << more >> width - 1 else "mulhs"
                yield ashr(apply(op, x, m << more), s + more - width)


def wrapping_multiplier(divisor: int, most: int, width: int) -> int | None:
    """The simplest m for which x * m wraps to the fractional part of x / divisor, for x up to `most`."""
    whole = 1 << width
    low, high = -(-whole // divisor), (whole + (whole - 1) // max(most, 1)) // divisor
    zeros = (low - 1 ^ high).bit_length() - 1
    return high >> zeros << zeros if low <= high else None
