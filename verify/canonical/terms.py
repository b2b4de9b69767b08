"""From terms to values and back.

An operation on two words is done a word at a time, as a machine of that word does it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from rvopt.rewrite import floats, operators
from rvopt.rewrite import term as terms
from rvopt.rewrite.term import Term, apply, compare, const
from rvopt.verify.canonical.linear import (
    FILL,
    add,
    bit_of,
    combine,
    concatenate,
    extract,
    resize,
    shift_left,
    shift_right,
    sign_follows,
    standard,
    subtract,
    truncate,
)
from rvopt.verify.canonical.logic import all_of, below, bitwise, equal, invert, is_zero, less, select
from rvopt.verify.canonical.products import (
    COUNT_BITS,
    COUNTS,
    DIVISIONS,
    count_bits,
    divide,
    multiply,
    multiply_high,
    operate,
    shift,
    unknown_function,
)
from rvopt.verify.canonical.value import Value, constant

_WORDWISE = frozenset(("add", "sub", "mul", "and", "or", "xor", "eq", "ult", "slt"))
_ON_WORDS: dict[str, Callable[[Value, Value], Value]] = {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "and": lambda x, y: bitwise("and", (x, y)),
    "or": lambda x, y: bitwise("or", (x, y)),
    "xor": lambda x, y: bitwise("xor", (x, y)),
    "eq": equal,
    "ult": below,
    "slt": less,
}


def is_set(value: Value) -> Value:
    return value if value.width == 1 else invert(is_zero(value))


def compute(op: str, width: int, args: Sequence[Value], word: int) -> Value:
    """Any scalar operator of `rewrite.operators`, with a result of this width."""
    x = args[0]
    if op == "mul" and width == 4 * word and all(each.unsigned_bits <= 2 * word for each in args):
        return _full_product(truncate(x, 2 * word), truncate(args[1], 2 * word), word)
    if op in _WORDWISE:
        wide = word < x.width <= 2 * word
        return resize(_on_pairs(op, x, args[1], word) if wide else _ON_WORDS[op](x, args[1]), width)
    match op:
        case "zext" | "trunc" | "sext":
            return resize(x, width, op == "sext")
        case "shl" | "lshr" | "ashr":
            return _shifted(op, x, args[1], word)
        case "select" | floats.SELECT:
            return choose(is_set(x), args[1], args[2], word)
        case "concat":
            return concatenate(args[::-1])
        case "signext" if args[1].is_const and 0 < args[1].data <= width:
            return resize(truncate(x, args[1].data), width, True)
        case "saddsat" | "ssubsat" if width < word:
            exact = (add if op == "saddsat" else subtract)(*(resize(each, word, True) for each in args))
            least, most = constant(-1 << width - 1, word), constant((1 << width - 1) - 1, word)
            capped = select(less(exact, most), exact, most)
            return truncate(select(less(least, capped), capped, least), width)
        case "rotl32" | "rotr32" if width > 32:
            return resize(compute(op[:-2], 32, [truncate(each, 32) for each in args], word), width, True)
        case "bswap" | "bitreverse":
            unit = 8 if op == "bswap" else 1
            return concatenate(extract(x, at, unit) for at in range(width - unit, -1, -unit))
    if op in DIVISIONS:
        wide_args = [resize(each, max(standard(width), word), op[0] == "s") for each in args]
        return truncate(divide(op, *wide_args), width)
    if op[0] == "?":
        return unknown_function(op, width, args)
    if op in COUNTS:
        return count_bits(op, x)
    if op in floats.OPERATORS:
        return resize(_floating(op, args), width, floats.OPERATORS[op].result.bits > 1)
    names = [
        const(arg.data, arg.width) if arg.is_const else terms.var(str(at), arg.width)
        for at, arg in enumerate(args)
    ]
    done = dict(zip(names, args, strict=True))
    definition = operators.DEFINITIONS[op](width, *names)
    for each in terms.postorder([definition], done):
        operands = [done[arg] for arg in each.args]
        done[each] = (
            compute(each.op, each.width, operands, word) if operands else constant(each.value, each.width)
        )
    return done[definition]


def choose(bit: Value, then: Value, otherwise: Value, word: int) -> Value:
    if not word < then.width <= 2 * word or bit.is_const or then is otherwise:
        return select(bit, then, otherwise)
    halves = zip(_halves(then, word), _halves(otherwise, word), strict=True)
    return truncate(concatenate(select(bit, *pair) for pair in halves), then.width)


def _halves(value: Value, word: int, is_signed: bool = False) -> tuple[Value, Value]:
    return truncate(value, word), resize(extract(value, word, value.width - word), word, is_signed)


def _on_pairs(op: str, x: Value, y: Value, word: int) -> Value:
    (x_low, x_high), (y_low, y_high) = _halves(x, word, op == "slt"), _halves(y, word, op == "slt")
    low, high = _ON_WORDS["ult" if op == "slt" else op](x_low, y_low), _ON_WORDS[op](x_high, y_high)
    if op == "eq":
        return all_of([low, high])
    if op in ("ult", "slt"):
        is_sign_test = y_low.is_const and not y_low.data
        return high if is_sign_test else select(equal(x_high, y_high), low, high)
    if op == "add":
        high = add(high, resize(below(low, x_low), word))
    elif op == "sub":
        high = subtract(high, resize(below(x_low, y_low), word))
    elif op == "mul" and max(x.signed_bits, y.signed_bits) <= word:
        high = multiply_high(x_low, y_low, is_signed=True)
    elif op == "mul":
        parts = multiply_high(x_low, y_low, is_signed=False), multiply(x_low, y_high), multiply(x_high, y_low)
        high = combine([(each, 1) for each in parts], 0, word)
    return truncate(concatenate([low, high]), x.width)


def _full_product(x: Value, y: Value, word: int) -> Value:
    """Of two unsigned pairs, by long multiplication."""
    (b, a), (d, c) = ([resize(half, 2 * word) for half in _halves(each, word)] for each in (x, y))

    def add_product(one: Value, other: Value, carry: Value) -> tuple[Value, Value]:
        product = _on_pairs("mul", one, other, word)
        return _halves(_on_pairs("add", product, resize(carry, 2 * word), word), word)

    low, high = add_product(a, d, _halves(_on_pairs("mul", b, d, word), word)[1])
    upper = concatenate(add_product(a, c, high))
    upper = _on_pairs("add", upper, resize(add_product(b, c, low)[1], 2 * word), word)
    return concatenate([_on_pairs("mul", x, y, word), upper])


def _shifted(op: str, x: Value, count: Value, word: int) -> Value:
    width = x.width
    if count.is_const:
        places = count.data % width
        return shift_left(x, places) if op == "shl" else shift_right(x, places, op == "ashr")
    if width == 1:
        return x
    if width & width - 1:
        count = compute("urem", width, (count, constant(width, width)), word)
    count = resize(truncate(count, (width - 1).bit_length()), COUNT_BITS)
    wide = standard(width) if op == "shl" else max(standard(width), word)
    return truncate(shift(op, resize(x, wide, op == "ashr"), count), width)


def _floating(op: str, args: Sequence[Value]) -> Value:
    operator = floats.OPERATORS[op]
    x, *rest = (resize(each, kind.bits) for each, kind in zip(args, operator.operands, strict=True))
    top = x.width - 1
    match operator.action:
        case "neg" | "abs" | "copysign":
            sign = bit_of(rest[0], top) if rest else invert(bit_of(x, top))
            return concatenate([truncate(x, top), constant(0, 1) if operator.action == "abs" else sign])
        case "low" | "high":
            return extract(x, 32 * (operator.action == "high"), 32)
        case "pair":
            return concatenate([x, *rest])
    return operate(op.replace("fmuladd", "fma"), [x, *rest])


def as_term(value: Value, args: Sequence[Term]) -> Term:
    """What a value means, given terms for its operands. The solver and the samples know no other meaning."""
    op, width = value.op, value.width
    if value.is_const:
        return const(value.data, width)
    if op == "sum":
        factors, number = value.data
        total = const(number, width) if number else None
        for arg, factor in sorted(zip(args, factors, strict=True), key=lambda pair: pair[1] >> width - 1):
            is_negative = total is not None and factor >> width - 1
            size = -factor % (1 << width) if is_negative else factor
            part = arg if size == 1 else arg * size if size & size - 1 else arg << size.bit_length() - 1
            total = part if total is None else total - part if is_negative else total + part
        assert total
        return total
    if op == "fields":
        return _of_fields(value, dict(zip(value.args, args, strict=True)))
    if op in ("and", "or", "xor", "mul"):
        return reduce(lambda x, y: apply(op, x, y), args)
    if op in ("zero", "ult", "slt"):
        return compare("eq", args[0], 0) if op == "zero" else compare(op, args[0], args[1])
    if op in ("shl", "lshr", "ashr"):
        return apply(op, args[0], terms.resize(args[1], width))
    made = Term(op, width, tuple(args))
    return operators.to_primitives(made, {arg: arg for arg in args})


def _of_fields(value: Value, given: dict[Value, Term]) -> Term:
    pieces, extension = list(value.data), "zext"
    if len(pieces) > 1 and (
        (is_signed := sign_follows(pieces, len(pieces) - 2)) or pieces[-1][:2] == (None, 0)
    ):
        pieces, extension = pieces[:-1], "sext" if is_signed else "zext"
    parts = [_piece(given[base], low, n) if base else const(low, n) for base, low, n in pieces]
    return terms.resize(reduce(lambda low, high: terms.concat(high, low), parts), value.width, extension)


def _piece(base: Term, low: int, count: int) -> Term:
    if low == FILL:
        return terms.resize(base, count, "sext")
    return terms.resize(apply("lshr", base, low) if low else base, count)
