"""Multiplication, division, shifts by variables, and the operators of which the form knows nothing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from rvopt.rewrite import floats
from rvopt.rewrite.operators import PRIMITIVES
from rvopt.verify.canonical.linear import (
    add,
    combine,
    extract,
    form_of,
    plus,
    resize,
    scale,
    shift_left,
    shift_right,
    standard,
    truncate,
)
from rvopt.verify.canonical.value import BUILDERS, Bounds, Value, anything, at_most, by_number, constant, node

_MOST_PRODUCTS = 6  # That multiplying out two sums may make.
COUNT_BITS = 16  # The width of a shift's count, which is less than the width that is shifted.
DIVISIONS = ("udiv", "urem", "sdiv", "srem")
COUNTS = ("clz", "ctz", "popcount")


def multiply(x: Value, y: Value) -> Value:
    width = x.width
    if x.is_const or y.is_const:
        return scale(y, x.data) if x.is_const else scale(x, y.data)
    if width != (wide := standard(width)):
        return truncate(multiply(resize(x, wide), resize(y, wide)), width)
    if width == 1:
        return BUILDERS["and"](_AND, (x, y))
    first, second = _addends(x), _addends(y)
    if len(first) * len(second) > _MOST_PRODUCTS:
        return _product([x, y])
    parts = [
        (_product([one, other]) if one and other else one or other or constant(1, width), a * b)
        for one, a in first
        for other, b in second
    ]
    return combine(parts, 0, width)


def _addends(value: Value) -> list[tuple[Value | None, int]]:
    terms, number = form_of(value)
    if value.op == "fields" and len(terms) > 1:
        return [(value, 1)]
    return [*terms.items(), *[(None, number)] * bool(number)]


def _span(factors: Sequence[Value]) -> tuple[int, int]:
    least = most = 1
    for each in factors:
        corners = least * each.least, least * each.most, most * each.least, most * each.most
        least, most = min(corners), max(corners)
    return least, most


def _product(given: Sequence[Value]) -> Value:
    factors = sorted(
        (each for one in given for each in (one.args if one.op == "mul" else (one,))), key=by_number
    )
    width, (least, most) = factors[0].width, _span(factors)
    narrow = max(standard(max(most, ~least).bit_length() + (least < 0)), 8)
    if narrow < width:
        return resize(reduce(multiply, [truncate(each, narrow) for each in factors]), width, least < 0)
    fits = max(most, ~least).bit_length() < width
    return node("mul", width, tuple(factors), None, lambda: (-1, 0, least, most) if fits else anything(width))


def multiply_high(x: Value, y: Value, is_signed: bool) -> Value:
    """The upper half of the full product."""
    width = x.width
    if is_signed and x.least >= 0 and y.least >= 0:
        is_signed = False
    for one, other in (x, y), (y, x):
        if other.is_const and (one.is_const or other.data.bit_count() <= 1):
            wide = scale(resize(one, 2 * width, is_signed), other.least if is_signed else other.data)
            return extract(wide, width, width)
        if other.is_const and not is_signed:
            zeros = (other.data & -other.data).bit_length() - 1
            if zeros and not one.unsigned_range[1] * (other.data >> zeros) >> width:
                return shift_right(scale(one, other.data >> zeros), width - zeros)
    least, most = _span((x, y)) if is_signed else (0, x.unsigned_range[1] * y.unsigned_range[1])
    if max(most, ~least).bit_length() + is_signed <= width:
        return shift_right(multiply(x, y), width - 1, True) if is_signed else constant(0, width)
    bounds = (-1, 0, least >> width, most >> width) if is_signed else at_most(most >> width, width)
    operands = tuple(sorted((x, y), key=by_number))
    return node("mulhs" if is_signed else "mulhu", width, operands, None, lambda: bounds)


def divide(op: str, x: Value, y: Value) -> Value:
    width = x.width
    if x.is_const and y.is_const:
        return constant(PRIMITIVES[op](width, x.data, y.data), width)
    if op[0] == "s" and x.least >= 0 and y.least >= 0:
        op = "u" + op[1:]
    if op[0] == "u" and y.is_const and y.data.bit_count() == 1:
        bits = y.data.bit_length() - 1
        if op == "udiv":
            return shift_right(x, bits)
        return resize(truncate(x, bits), width) if bits else constant(0, width)
    if op == "sdiv" and y.is_const and y.least > 1 and y.data.bit_count() == 1:
        bits = y.data.bit_length() - 1
        return shift_right(add(x, shift_right(shift_right(x, width - 1, True), width - bits)), bits, True)

    def bounds() -> Bounds:
        (_, dividend), (smallest, largest) = x.unsigned_range, y.unsigned_range
        if op == "urem":
            return at_most(min(dividend, largest - 1) if smallest else dividend, width)
        if op == "udiv" and smallest:
            return at_most(dividend // smallest, width)
        if op == "sdiv" and y.least > 0:
            return -1, 0, min(-(-x.least // y.least), 0), max(x.most // y.least, 0)
        if op == "srem":
            reach = y.most - 1 if y.least > 0 else 1 << width
            return -1, 0, max(min(x.least, 0), -reach), min(max(x.most, 0), reach)
        return anything(width)

    return node(op, width, (x, y), None, bounds)


def shift(op: str, x: Value, count: Value) -> Value:
    """The count has COUNT_BITS, and must be less than the width, which is standard."""
    width = x.width
    if count.is_const:
        places = count.data % width
        return shift_left(x, places) if op == "shl" else shift_right(x, places, op == "ashr")
    if x.is_const and not x.data:
        return x
    if op == "shl" and x.op == "lshr" and x.args[1] is count:
        return BUILDERS["and"](_AND, (x.args[0], shift(op, constant(-1, width), count)))
    if op == "ashr" and x.least >= 0:
        op = "lshr"

    def bounds() -> Bounds:
        if op == "ashr":
            return -1, 0, min(x.least, 0), max(x.most, 0)
        return at_most(x.unsigned_range[1] << max(count.most, 0) * (op == "shl"), width)

    if op == "shl" and 0 <= count.most < width:
        narrow = max(standard(x.unsigned_bits + count.most), 8)
        if narrow < width:
            return resize(shift(op, truncate(x, narrow), count), width)
    return node(op, width, (x, count), None, bounds)


def count_bits(op: str, x: Value) -> Value:
    if x.is_const:
        return constant(PRIMITIVES[op](x.width, x.data), x.width)
    if op == "popcount" and (narrow := max(standard((x.may_be_one ^ x.ones).bit_length()), 8)) < x.width:
        return plus(resize(count_bits(op, truncate(x, narrow)), x.width), (x.ones >> narrow).bit_count())
    return node(op, x.width, (x,), None, lambda: at_most(x.width, x.width))


def operate(op: str, operands: Sequence[Value]) -> Value:
    """A floating-point operator. The operands and the result have the widths of their types."""
    operator = floats.OPERATORS[op]
    if all(each.is_const for each in operands):
        return constant(PRIMITIVES[op](0, *[each.data for each in operands]), operator.result.bits)
    if operator.action == "mul":
        for one, other in operands, operands[::-1]:
            if other.is_const and other.data == 1 << other.width - 2:  # Two.
                return operate(op.replace("mul", "add"), [one, one])
    if operator.action in ("add", "mul", "eq", "fma"):
        operands = [*sorted(operands[:2], key=by_number), *operands[2:]]
    return node(op, operator.result.bits, tuple(operands), None)


def unknown_function(op: str, width: int, operands: Sequence[Value]) -> Value:
    """Its operator starts with `?.`. All that is known is that equal operands give equal results."""
    BUILDERS.setdefault(op, lambda old, args: unknown_function(old.op, old.width, args))
    return node(op, width, tuple(operands), None)


_AND = Value("and", 1, (), None, anything(1))
BUILDERS["mul"] = lambda old, args: reduce(multiply, args)
BUILDERS["mulhu"] = BUILDERS["mulhs"] = lambda old, args: multiply_high(
    args[0], args[1], is_signed=old.op == "mulhs"
)
BUILDERS.update(dict.fromkeys(DIVISIONS, lambda old, args: divide(old.op, *args)))
BUILDERS.update(dict.fromkeys(("shl", "lshr", "ashr"), lambda old, args: shift(old.op, *args)))
BUILDERS.update(dict.fromkeys(COUNTS, lambda old, args: count_bits(old.op, *args)))
BUILDERS.update(dict.fromkeys(floats.OPERATORS, lambda old, args: operate(old.op, args)))
