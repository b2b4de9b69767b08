"""Short formulas that fit a table of results: for functions of an operand with few values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import combinations

from rvopt.isel.strength import magic
from rvopt.isel.strength.magic import ashr, plus, shl
from rvopt.rewrite.term import Term, apply, compare, const, mask

Column = Sequence[int]  # Signed values, one for each value of the operand, which ascend.


def formulas(x: Term, xs: Column, ys: Column, parts: Mapping[Term, Column]) -> Iterator[Term]:
    """Terms that give `ys` where x is `xs`. `parts` holds terms that they may use, with their values."""
    results = sorted(set(ys))
    if len(results) == 1:
        yield x.like(ys[0])
        return
    if len(results) == 2:
        for base, other in (results, results[::-1]):
            for test in _tests(x, xs, [y == other for y in ys]):
                yield plus(_times(test, other - base), base)
    yield from _lines(x, xs, ys)
    yield from _packed(x, xs, ys)
    for part, values in parts.items():
        yield from _combinations(x, xs, ys, part, values)


def _times(x: Term, factor: int) -> Term:
    return x if factor == 1 else -x if factor == -1 else x * factor


def _in_range(x: Term, keys: Column, chosen: Sequence[bool]) -> Iterator[Term]:
    inside = [key for key, is_chosen in zip(keys, chosen, strict=True) if is_chosen]
    low, high = min(inside), max(inside)
    if sum(low <= key <= high for key in keys) == len(inside):
        if low == min(keys):
            yield compare("ult" if low >= 0 else "slt", x, high + 1, x.width)
        if high == max(keys):
            yield compare("slt", x.like(low - 1), x, x.width)
        yield compare("ult", plus(x, -low), high - low + 1, x.width)


def _tests(x: Term, xs: Column, chosen: Sequence[bool]) -> Iterator[Term]:
    """Terms that are 1 for the chosen values, and 0 for the others."""
    inside = [value for value, is_chosen in zip(xs, chosen, strict=True) if is_chosen]
    yield from _in_range(x, xs, chosen)
    members = set(inside)
    spare = sum(1 << bit for bit in range(11) if all(value ^ 1 << bit in members for value in inside))
    if spare:
        yield from _in_range(x & ~spare, [value & ~spare for value in xs], chosen)
    span = inside[-1] - inside[0] + 1
    for width in (32, 64) if x.width == 64 else (32,):
        for origin in (0, inside[0]):
            bits = sum({1 << (value - origin) % width for value in inside})
            index = plus(x, -origin)
            bit = apply("lshr", x.like(bits), index if width == x.width else index & width - 1)
            if all(
                (bits >> (value - origin) % width & 1) == is_chosen
                for value, is_chosen in zip(xs, chosen, strict=True)
            ):
                yield bit & 1
            elif span <= width:
                start = origin if origin <= inside[0] and inside[-1] - origin < width else inside[0]
                yield bit & compare("ult", plus(x, -start), inside[-1] - start + 1, x.width)


def _lines(x: Term, xs: Column, ys: Column) -> Iterator[Term]:
    """A multiplication, an addition and a shift."""
    run, rise = xs[-1] - xs[0], ys[-1] - ys[0]
    if any(abs((y - ys[0]) * run - (value - xs[0]) * rise) >= run for value, y in zip(xs, ys, strict=True)):
        return
    if xs[0] >= 0 and ys[0] >= 0 and rise > 0:
        for added in (0, 1):
            points = [(value + added, y) for value, y in zip(xs, ys, strict=True) if value + added]
            low, high = max(Fraction(y, at) for at, y in points), min(Fraction(y + 1, at) for at, y in points)
            yield from magic.scaled(plus(x, added), xs[-1] + added, low, high)

    def offsets(slope: int) -> tuple[int, int]:
        gaps = [(y << shift) - value * slope for value, y in zip(xs, ys, strict=True)]
        return max(gaps) - min(gaps), max(gaps)

    slope, shift = round(Fraction(rise, run)), 0
    while shift <= 16 and max(abs(ys[0]), abs(ys[-1])) + 1 << shift < 1 << x.width - 1:
        (spread, offset), slope = min((offsets(each), each) for each in (slope - 1, slope, slope + 1))
        if spread >> shift == 0:
            yield ashr(plus(_times(x, slope), offset), shift)
            return
        slope, shift = 2 * slope, shift + 1


def _packed(x: Term, xs: Column, ys: Column) -> Iterator[Term]:
    """The table itself, in a constant. Shift counts wrap, so the index needs no offset."""
    for base in dict.fromkeys((0, min(ys))):
        bits = (max(ys) - base).bit_length()
        scale = (bits - 1).bit_length()
        places = {(value << scale) % x.width: y - base for value, y in zip(xs, ys, strict=True)}
        if min(ys) >= base and len(places) == len(xs) and bits < x.width:
            table = const(sum(y << place for place, y in places.items()), x.width)
            yield plus(apply("lshr", table, shl(x, scale)) & mask(bits), base)


def _combinations(x: Term, xs: Column, ys: Column, part: Term, values: Column) -> Iterator[Term]:
    """a * x + b * part + c."""
    first = {value: index for index, value in reversed(list(enumerate(values)))}
    rows = sorted({1, len(xs) // 2, len(xs) - 1, *sorted(first.values())[:3]} - {0})
    for i, j in combinations(rows, 2):
        (x1, p1, y1), (x2, p2, y2) = ((xs[k] - xs[0], values[k] - values[0], ys[k] - ys[0]) for k in (i, j))
        if determinant := x1 * p2 - x2 * p1:
            a, b = (y1 * p2 - y2 * p1) // determinant, (x1 * y2 - x2 * y1) // determinant
            c = ys[0] - a * xs[0] - b * values[0]
            if b and all(a * value + b * p + c == y for value, p, y in zip(xs, values, ys, strict=True)):
                if not a:
                    yield plus(_times(part, b), c)
                else:
                    yield plus(
                        _times(x, a) + _times(part, b) if b > 0 else _times(x, a) - _times(part, -b), c
                    )
            return
