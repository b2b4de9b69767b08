"""Bitwise operators, selects and comparisons. A comparison is one bit wide, and one-bit `or` is `and`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_, or_

from rvopt.rewrite.term import signed
from rvopt.verify.canonical.linear import (
    FILL,
    add,
    as_bit,
    bit_of,
    combine,
    extract,
    fields,
    form_of,
    from_form,
    is_inverted,
    plus,
    resize,
    scale,
    standard,
    subtract,
    truncate,
    with_bits,
)
from rvopt.verify.canonical.thresholds import (
    Threshold,
    compared_inside,
    may_be_lower,
    span_of_choice,
    threshold,
)
from rvopt.verify.canonical.truth_tables import ON_NUMBERS, ONES, Formula, usual_formula
from rvopt.verify.canonical.value import BUILDERS, Bounds, Value, any_within, by_number, constant, node


def truth(holds: bool) -> Value:
    return constant(holds, 1)


def invert(value: Value) -> Value:
    if is_inverted(value):
        return value.args[0]
    if value.inverse is None:
        value.inverse = bitwise("xor", (value, constant(-1, value.width)))
    return value.inverse


def all_of(bits: Iterable[Value]) -> Value:
    return bitwise("and", (*bits, truth(True)))


def any_of(bits: Iterable[Value]) -> Value:
    return invert(all_of(map(invert, bits)))


def _narrowest(values: Sequence[Value]) -> tuple[int, bool]:
    """The least standard width of which all are extensions, and whether those are signed."""
    unsigned = standard(max(each.unsigned_bits for each in values))
    twos = standard(max(each.signed_bits for each in values))
    return min(unsigned, twos), twos < unsigned


def bitwise(op: str, given: Sequence[Value], is_usual: bool = False) -> Value:
    """`is_usual` says that it is a part of the formula that stands for a truth table."""
    width = given[0].width
    if width != (wide := standard(width)):
        return truncate(bitwise(op, [resize(each, wide) for each in given]), width)
    if width == 1 and op == "or":
        return any_of(given)
    everything = (1 << width) - 1
    number, found = everything * (op == "and"), dict[Value, None]()
    pending = list(given)
    for each in pending:
        if each.op == op:
            pending += each.args
        elif each.is_const:
            number = ON_NUMBERS[op](number, each.data)
        elif op == "xor" and each in found:
            del found[each]
        else:
            found[each] = None
    if not found or (op != "xor" and number == everything * (op == "or")):
        return constant(number, width)
    if op != "xor" and any(is_inverted(each) and each.args[0] in found for each in found):
        return constant(everything * (op == "or"), width)
    operands = sorted(found, key=by_number)
    usual = None if is_usual or width == 1 or len(operands) == 1 else usual_formula(op, operands)
    value = _written_out(*usual) if usual else _of_variables(op, operands)
    if op != "xor":
        return _with_constant(op, value, number)
    return _flipped(value, number) if number else value


def _written_out(formula: Formula, values: Sequence[Value]) -> Value:
    if isinstance(formula, int):
        return constant(-1, values[0].width) if formula == ONES else values[formula]
    return bitwise(formula[0], [_written_out(each, values) for each in formula[1]], is_usual=True)


def _with_constant(op: str, value: Value, number: int) -> Value:
    if value.is_const:
        return constant(ON_NUMBERS[op](value.data, number), value.width)
    everything = (1 << value.width) - 1
    if not (value.may_be_one & ~number if op == "and" else number & ~value.ones):
        return value
    if op == "or" and not value.may_be_one & number:
        return plus(value, number)
    found = with_bits(value, number, 0) if op == "and" else with_bits(value, everything ^ number, number)
    inner = value.args if value.op == op else (value,)
    return found or _node(op, (*inner, constant(number, value.width)))


def _flipped(value: Value, number: int) -> Value:
    """The constant of an xor stands apart from its other operands."""
    width, other = value.width, constant(number, value.width)
    if value.is_const or (value.op == "xor" and value.args[-1].is_const):
        return bitwise("xor", (value, other))
    if width > 1 and number == (1 << width) - 1 and form_of(value) != ({value: 1}, 0):
        return combine([(value, -1)], -1, width)
    return _of_variables("xor", (value, other))


def _of_variables(op: str, operands: Sequence[Value]) -> Value:
    width = operands[0].width
    if len(operands) == 1:
        return operands[0]
    if width == 1:
        return _node(op, tuple(operands))
    masks = [each.may_be_one for each in operands]
    if op != "and" and sum(masks) == reduce(or_, masks):
        return reduce(add, operands)
    narrow, is_signed = _narrowest(operands)
    if op == "and" and (least := standard(reduce(and_, masks).bit_length())) <= narrow:
        narrow, is_signed = least, False
    if narrow < width:
        return resize(bitwise(op, [truncate(each, narrow) for each in operands]), width, is_signed)
    for each in operands if op != "xor" else ():
        if each.signed_bits == 1:
            rest = bitwise(op, [other for other in operands if other is not each])
            arms = (rest, constant(0, width)) if op == "and" else (constant(-1, width), rest)
            return select(bit_of(each, 0), *arms)
    return _node(op, tuple(operands))


def _node(op: str, operands: tuple[Value, ...]) -> Value:
    def bounds() -> Bounds:
        masks, ones = [each.may_be_one for each in operands], [each.ones for each in operands]
        reach = 1 << max(each.signed_bits for each in operands) - 1
        least, most = -reach, reach - 1
        if op == "and":
            most = min([most, *(each.most for each in operands if each.least >= 0)])
            return reduce(and_, masks), reduce(and_, ones), least, most
        return reduce(or_, masks), reduce(or_, ones) * (op == "or"), least, most

    return node(op, operands[0].width, operands, None, bounds)


def select(bit: Value, then: Value, otherwise: Value) -> Value:
    if bit.is_const or then is otherwise:
        return then if bit.data else otherwise
    if is_inverted(bit):
        return select(bit.args[0], otherwise, then)
    width = then.width
    if width == 1:
        if then.is_const or otherwise.is_const or bit in (then, otherwise):
            if then is bit or (then.is_const and then.data):
                return any_of([bit, otherwise])
            if otherwise is bit or (otherwise.is_const and not otherwise.data):
                return all_of([bit, then])
            return all_of([invert(bit), otherwise]) if then.is_const else any_of([invert(bit), then])
        return any_of([all_of([bit, then]), all_of([invert(bit), otherwise])])
    if width != (wide := standard(width)):
        return truncate(select(bit, resize(then, wide), resize(otherwise, wide)), width)
    if then.op == "select" and then.args[0] is bit:
        return select(bit, then.args[1], otherwise)
    if otherwise.op == "select" and otherwise.args[0] is bit:
        return select(bit, then, otherwise.args[2])
    if (other := _same_extreme(bit, then, otherwise)) is not bit:
        return select(other, then, otherwise)
    least, most = min(then.least, otherwise.least), max(then.most, otherwise.most)
    if test := threshold(bit):
        if sorted_choice := _by_rising_limits(bit, test, then, otherwise):
            return sorted_choice
        least, most = span_of_choice(test, then, otherwise, *test.domain)
    if factored := _factored(bit, then, otherwise):
        return factored
    bounds = then.may_be_one | otherwise.may_be_one, then.ones & otherwise.ones, least, most
    narrow, is_signed = _narrowest([any_within(width, bounds)])
    if narrow < width:
        found = select(bit, truncate(then, narrow), truncate(otherwise, narrow))
        if -1 << narrow - 1 <= least and most < 1 << narrow - 1:
            found.share_facts(any_within(narrow, (-1, 0, least, most)))
        return resize(found, width, is_signed)
    return node("select", width, (bit, then, otherwise), None, lambda: bounds)


def _by_rising_limits(bit: Value, test: Threshold, then: Value, otherwise: Value) -> Value | None:
    """Nested tests of one value start from the lowest, and each limit is as low as it can be."""
    inner = threshold(then.args[0]) if then.op == "select" else None
    if inner and inner.is_like(test) and inner.limit < test.limit:
        return select(then.args[0], then.args[1], select(bit, then.args[2], otherwise))
    if may_be_lower(test, then, otherwise):
        lower = constant(test.limit - 1, test.value.width)
        return select((less if test.is_signed else below)(test.value, lower), then, otherwise)
    return None


def _same_extreme(bit: Value, then: Value, otherwise: Value) -> Value:
    """A minimum or a maximum may take either arm where they are equal. This is the test that is kept."""
    if bit.op not in ("ult", "slt") or bit.args[0] not in (then, otherwise):
        return bit
    x, y = bit.args
    other = otherwise if x is then else then
    if y is other and not y.is_const and x.number > y.number:
        swapped = (below if bit.op == "ult" else less)(y, x)
        return invert(swapped) if swapped.args == (y, x) else bit
    return bit


def _factored(bit: Value, then: Value, otherwise: Value) -> Value | None:
    """With what both arms add taken out."""
    width = then.width
    if then.is_const and otherwise.is_const:
        return combine([(resize(bit, width), then.data - otherwise.data)], otherwise.data, width)
    if "sum" not in (then.op, otherwise.op):
        return None
    (first, one), (second, other) = form_of(then), form_of(otherwise)
    common = {atom: each for atom, each in first.items() if second.get(atom) == each}
    if common:
        shared = from_form(common, one * (one == other), width)
        return add(shared, select(bit, subtract(then, shared), subtract(otherwise, shared)))
    if len(first) + len(second) == 1 and not one and not other:
        ((atom, factor),) = (first | second).items()
        arms = (atom, otherwise) if first else (then, atom)
        return scale(select(bit, *arms), factor) if atom.op != "sum" else None
    return None


def equal(x: Value, y: Value) -> Value:
    if x is y:
        return truth(True)
    if x.ones & ~y.may_be_one or y.ones & ~x.may_be_one or x.most < y.least or y.most < x.least:
        return truth(False)
    if x.is_const:
        x, y = y, x
    if y.is_const and not y.data:
        return is_zero(x)
    if x.width == 1:
        return bitwise("xor", (x, y, truth(True)))
    if y.is_const and x.op == "select" and (x.args[1].is_const or x.args[2].is_const):
        return select(x.args[0], equal(x.args[1], y), equal(x.args[2], y))
    narrow, is_signed = _narrowest((x, y))
    if narrow != x.width:
        return equal(resize(x, narrow, is_signed), resize(y, narrow, is_signed))
    return _is_zero_sum(subtract(x, y))


def is_zero(value: Value) -> Value:
    if value.ones or value.least > 0 or value.most < 0 or value.is_const:
        return truth(value.is_const and not value.data)
    if value.width == 1:
        return invert(value)
    if value.op == "or":
        return all_of(map(is_zero, value.args))
    if value.op == "xor" and len(value.args) == 2:
        return equal(*value.args)
    if value.op == "select" and (value.args[1].is_const or value.args[2].is_const):
        return select(value.args[0], *map(is_zero, value.args[1:]))
    if value.op != "fields":
        return _is_zero_sum(value)
    tests: list[Value] = []
    bits = min(value.signed_bits, value.width)
    for base, low, count in value.data:
        if base and bits > 0:
            part = base if low == FILL else fields([(base, low, count), (None, 0, standard(count) - count)])
            is_field = part.op == "fields" and part.width > 1
            tests.append(_is_zero_sum(part) if is_field else is_zero(part))
        bits -= count
    return all_of(tests)


def _is_zero_sum(value: Value) -> Value:
    width, (terms, number) = value.width, form_of(value)
    if value.ones or value.least > 0 or value.most < 0 or value.is_const:
        return truth(value.is_const and not value.data)
    if width == 1:
        return invert(value)
    everything = (1 << width) - 1
    terms = {atom: signed(factor, width) for atom, factor in terms.items() if factor & everything}
    first = min(terms, key=by_number)
    if len(terms) == 1 and (bit := as_bit(first)):
        return select(bit, truth(not number + terms[first] & everything), truth(not number & everything))
    narrow = standard(max(value.most, -value.least).bit_length())
    if narrow < width:
        return _is_zero_sum(truncate(value, narrow))
    together = reduce(or_, terms.values())
    if (shift := (together & -together).bit_length() - 1) and value.op != "fields":
        return is_zero(extract(value, shift, width - shift)) if 2 * shift >= width else _tested(value, terms)
    return _tested(value, terms)


def _tested(value: Value, terms: dict[Value, int]) -> Value:
    """A number and its negation are zero together."""
    if terms[min(terms, key=by_number)] < 0:
        value = scale(value, -1)
    return node("zero", 1, (value,), None)


def below(x: Value, y: Value) -> Value:
    """Unsigned."""
    (x_least, x_most), (y_least, y_most) = x.unsigned_range, y.unsigned_range
    if x is y or x_most < y_least or x_least >= y_most:
        return truth(x is not y and x_most < y_least)
    if x.is_const:
        return invert(below(y, constant(x.data + 1, x.width)))
    if y.is_const and (inside := compared_inside(x, False, y.data)):
        return below(inside, y)
    if halves := _upper_halves(x, y):
        return below(*halves)
    if y.is_const and not y.data & y.data - 1:
        low = y.data.bit_length() - 1
        return is_zero(extract(x, low, x.width - low))
    if y_most == 1:
        return all_of([bit_of(y, 0), is_zero(x)])
    if y.is_const and y.data in (x_most, x_least + 1):
        return invert(equal(x, y)) if y.data == x_most else equal(x, constant(x_least, x.width))
    narrow, is_signed = _narrowest((x, y))
    if narrow != x.width:
        return below(resize(x, narrow, is_signed), resize(y, narrow, is_signed))
    if narrow == 1:
        return all_of([invert(x), y])
    # A sum is below one of its addends exactly when it is below the other.
    if "sum" in (x.op, y.op) and not y.is_const and _rank(other := subtract(x, y)) < _rank(y):
        return below(x, other)
    return node("ult", 1, (x, y), None)


def _upper_halves(x: Value, y: Value) -> tuple[Value, Value] | None:
    """If they compare as the two do. A constant is rounded up, unless that changes its sign."""
    half = x.width // 2
    low = (1 << half) - 1
    if x.width < 16 or x.width != standard(x.width) or x.may_be_one & low:
        return None
    if y.is_const and not (y.data + low ^ y.data) >> x.width - 1:
        return extract(x, half, half), constant(y.data + low >> half, half)
    return None if y.may_be_one & low else (extract(x, half, half), extract(y, half, half))


def _rank(value: Value) -> tuple[int, list[int], int]:
    terms, number = form_of(value)
    return len(terms), sorted(atom.number for atom in terms), number & (1 << value.width) - 1


def less(x: Value, y: Value) -> Value:
    """Signed."""
    if x is y or x.most < y.least or x.least >= y.most:
        return truth(x is not y and x.most < y.least)
    if x.is_const:
        return invert(less(y, constant(x.data + 1, x.width)))
    if y.is_const and (inside := compared_inside(x, True, y.least)):
        return less(inside, y)
    if x.least >= 0 and y.least >= 0:
        return below(x, y)
    if halves := _upper_halves(x, y):
        return less(*halves)
    if y.is_const and not y.data:
        return bit_of(x, x.width - 1)
    narrow = standard(max(x.signed_bits, y.signed_bits))
    if narrow != x.width:
        return less(resize(x, narrow, True), resize(y, narrow, True))
    return all_of([x, invert(y)]) if narrow == 1 else node("slt", 1, (x, y), None)


BUILDERS.update(dict.fromkeys(ON_NUMBERS, lambda old, args: bitwise(old.op, args)))
BUILDERS["select"] = lambda old, args: select(*args)
BUILDERS["zero"] = lambda old, args: is_zero(*args)
BUILDERS["ult"] = lambda old, args: below(*args)
BUILDERS["slt"] = lambda old, args: less(*args)
