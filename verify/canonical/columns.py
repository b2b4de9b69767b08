"""Each value's bits in a few fixed trials. They only suggest what is worth proving."""

from __future__ import annotations

from functools import lru_cache, partial, reduce
from operator import and_, mul, or_, xor
from random import Random
from zlib import crc32

from rvopt.rewrite.operators import PRIMITIVES
from rvopt.rewrite.term import signed
from rvopt.verify.canonical.linear import FILL
from rvopt.verify.canonical.value import Bounds, Value

Column = tuple[int, ...]
ROWS = 16
_FOLDED = {"and": and_, "or": or_, "xor": xor, "mul": mul}


@lru_cache(maxsize=1 << 14)
def _raw(seed: int, width: int) -> Column:
    """In some trials all variables are small, so that they are often equal."""
    random, found = Random(seed), []
    for row in range(ROWS):
        kind = row % 4 if row < 12 else random.randrange(5)
        edge = random.choice((0, 1, -1, 1 << width - 1, (1 << width - 1) - 1))
        bits = random.getrandbits(width)
        found.append((bits, bits, bits & 1 + 2 * (row > 2), bits >> random.randrange(width), edge)[kind])
    return tuple(found)


def _trials(seed: int, width: int, bounds: Bounds) -> Column:
    may_be_one, ones, least, most = bounds
    found = []
    for raw in _raw(seed, width):
        number = signed(raw, width)
        number = (number if least <= number <= most else least + raw % (most - least + 1)) & may_be_one | ones
        found.append(number if least <= signed(number, width) <= most else most & may_be_one | ones)
    return tuple(found)


def column(root: Value) -> Column:
    pending = [root]
    while root.column is None:
        value = pending[-1]
        if missing := [arg for arg in value.args if arg.column is None]:
            pending += missing
        elif pending.pop().column is None:
            value.column = _computed(value)
    return root.column


def _computed(value: Value) -> Column:
    op, width, kept = value.op, value.width, (1 << value.width) - 1
    if value.is_const:
        return (value.data,) * ROWS
    if op == "var":
        bounds = value.may_be_one, value.ones, value.least, value.most
        return _trials(value.support.bit_length(), width, bounds)
    if op == "fields":
        return _of_fields(value)
    rows = zip(*map(column, value.args), strict=True)
    if op == "sum":
        factors, number = value.data
        return tuple([sum(map(mul, row, factors), number) & kept for row in rows])
    if op in _FOLDED:
        return tuple([reduce(_FOLDED[op], row) & kept for row in rows])
    if op == "zero":
        return tuple([int(not row[0]) for row in rows])
    if op == "mulhu":
        return tuple([x * y >> width for x, y in rows])
    if op == "mulhs":
        return tuple([signed(x, width) * signed(y, width) >> width & kept for x, y in rows])
    if "." in op:  # Floating point is slow to compute, and is seldom more than an unknown function.
        salt = crc32(op.encode())
        orders = (
            sorted(row[:2]) + list(row[2:]) if op.endswith(("add", "mul", "eq", "fma")) else row
            for row in rows
        )
        return tuple([hash((salt, *row)) & kept for row in orders])
    meaning = partial(PRIMITIVES[op], value.args[0].width)
    return tuple([meaning(*row) & kept for row in rows])


def _of_fields(value: Value) -> Column:
    found, at = [0] * ROWS, 0
    for base, low, count in value.data:
        kept = (1 << count) - 1
        if base is None:
            found = [each | low << at for each in found] if low else found
        elif low == FILL:
            found = [each | kept * bit << at for each, bit in zip(found, column(base), strict=True)]
        else:
            found = [
                each | (bits >> low & kept) << at for each, bits in zip(found, column(base), strict=True)
            ]
        at += count
    return tuple(found)
