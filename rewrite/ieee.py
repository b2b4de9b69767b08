"""Evaluates the floating-point operators exactly, on rational numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from rvopt.rewrite.floats import Operator, Type
from rvopt.rewrite.term import mask, signed

_HALF = Fraction(1, 2)
_TO_INTEGER: dict[str, Callable[[Fraction], int]] = {
    "trunc": math.trunc,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": lambda x: math.trunc(x + _HALF if x > 0 else x - _HALF),
    "roundeven": round,
    "rint": round,
}


class Number(NamedTuple):
    is_negative: bool
    size: Fraction | None  # None for an infinity.

    @property
    def value(self) -> Fraction:
        assert self.size is not None
        return -self.size if self.is_negative else self.size

    @property
    def order(self) -> Fraction | float:
        return self.value if self.size is not None else -math.inf if self.is_negative else math.inf

    def negated(self) -> Number:
        return Number(not self.is_negative, self.size)


def infinity(kind: Type) -> int:
    return mask(kind.bits - kind.precision) << kind.precision - 1


def canonical_nan(kind: Type) -> int:
    return infinity(kind) | 1 << kind.precision - 2


def _least_exponent(kind: Type) -> int:
    """Of the last bit of a subnormal number."""
    return 3 - (1 << kind.bits - kind.precision - 1) - kind.precision


def decode(bits: int, kind: Type) -> Number | None:
    """None for a NaN."""
    if not kind.precision:
        value = signed(bits, kind.bits) if kind.name[0] == "i" else bits & mask(kind.bits)
        return Number(value < 0, Fraction(abs(value)))
    is_negative, rest = bool(bits >> kind.bits - 1 & 1), bits & mask(kind.bits - 1)
    if rest >= infinity(kind):
        return Number(is_negative, None) if rest == infinity(kind) else None
    scale = max((rest >> kind.precision - 1) - 1, 0)
    significand = rest - (scale << kind.precision - 1)
    return Number(is_negative, significand * Fraction(2) ** (scale + _least_exponent(kind)))


def encode(number: Number | None, kind: Type) -> int:
    """Rounds to nearest, ties to even."""
    if number is None:
        return canonical_nan(kind)
    size, rest = number.size, infinity(kind)
    if size is not None:
        top = size.numerator.bit_length() - size.denominator.bit_length()
        top -= size < Fraction(2) ** top
        last = max(top + 1 - kind.precision, _least_exponent(kind))
        scale = last - _least_exponent(kind) if size else 0
        rest = min(rest, round(size / Fraction(2) ** last) + (scale << kind.precision - 1))
    return number.is_negative << kind.bits - 1 | rest


def _sum(x: Number | None, y: Number) -> Number | None:
    if x is None or (x.size is None and x == y.negated()):
        return None
    if x.size is None or y.size is None:
        return x if x.size is None else y
    total = x.value + y.value
    return Number(total < 0 if total else x.is_negative and y.is_negative, abs(total))


def _product(x: Number, y: Number) -> Number | None:
    is_negative = x.is_negative != y.is_negative
    if x.size is None or y.size is None:
        return None if 0 in (x.size, y.size) else Number(is_negative, None)
    return Number(is_negative, x.size * y.size)


def _reciprocal(x: Number) -> Number:
    return Number(x.is_negative, Fraction(0) if x.size is None else 1 / x.size if x.size else None)


def _root(x: Number) -> Number | None:
    if not x.size or x.is_negative:
        return None if x.is_negative and x.size != 0 else x
    # Far more bits than any format has, and a last one that says whether the root is exact.
    shift = 2 * (x.size.denominator.bit_length() + 256)
    square = int(x.size * (1 << shift))
    root = math.isqrt(square)
    return Number(False, Fraction(2 * root + (root * root != square), 2 << shift // 2))


_ARITHMETIC: dict[str, Callable[..., Number | None]] = {
    "add": _sum,
    "sub": lambda x, y: _sum(x, y.negated()),
    "mul": _product,
    "div": lambda x, y: _product(x, _reciprocal(y)),
    "fma": lambda x, y, z: _sum(_product(x, y), z),
    "sqrt": _root,
    "convert": lambda x: x,
}


def _saturated(number: Number | None, rounding: str, kind: Type) -> int:
    least = -(1 << kind.bits - 1) if kind.name[0] == "i" else 0
    most = least + mask(kind.bits)
    if number is None or number.size is None:
        return least if number and number.is_negative else most
    return min(max(_TO_INTEGER[rounding](number.value), least), most)


def _bits(operator: Operator, operands: tuple[int, ...]) -> int:
    action, kind, (x, *rest) = operator.action, operator.result, operands
    sign = 1 << kind.bits - 1
    match action:
        case "neg":
            return x ^ sign
        case "abs" | "copysign":
            return x & ~sign | (rest[0] & sign if rest else 0)
        case "low" | "high":
            return x >> 32 * (action == "high")
        case "pair":
            return x << 32 | rest[0] & mask(32)
    numbers = list(map(decode, operands, operator.operands))
    present = [each for each in numbers if each]
    if action in _ARITHMETIC:
        return encode(_ARITHMETIC[action](*present) if present == numbers else None, kind)
    if action in ("min", "max"):
        best = min if action == "min" else max
        return encode(best(present, key=lambda each: (each.order, not each.is_negative), default=None), kind)
    if action in _TO_INTEGER and not kind.precision:
        return _saturated(numbers[0], action, kind)
    if action in _TO_INTEGER:  # A NaN stays as it is.
        if not present or present[0].size is None:
            return x
        return encode(present[0]._replace(size=Fraction(abs(_TO_INTEGER[action](present[0].value)))), kind)
    if present != numbers:
        return 0
    left, right = (each.order for each in present)
    return {"eq": left == right, "lt": left < right, "le": left <= right}[action]


def compute(operator: Operator, width: int, *operands: int) -> int:
    """As a primitive of `rewrite.operators`. The width plays no part."""
    bits = _bits(operator, operands)
    return signed(bits, operator.result.bits) if operator.result.bits > 1 else int(bits)
