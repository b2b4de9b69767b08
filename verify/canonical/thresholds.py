"""Selects that compare one value with constants, as minima, maxima and clamps do."""

from __future__ import annotations

from typing import NamedTuple

from rvopt.verify.canonical.linear import is_inverted
from rvopt.verify.canonical.value import Value

Span = tuple[int, int]


class Threshold(NamedTuple):
    """Says that a value is less than a number."""

    value: Value
    is_signed: bool
    limit: int

    @property
    def domain(self) -> Span:
        return (self.value.least, self.value.most) if self.is_signed else self.value.unsigned_range

    def is_like(self, other: Threshold) -> bool:
        return self.value is other.value and (self.is_signed == other.is_signed or self.value.least >= 0)


def threshold(bit: Value) -> Threshold | None:
    """The one that holds exactly where the bit is set."""
    if bit.op in ("ult", "slt"):
        (x, y), is_signed = bit.args, bit.op == "slt"
        return Threshold(x, is_signed, y.least if is_signed else y.data) if y.is_const else None
    field = bit.args[0] if bit.op == "zero" else bit
    if field.op != "fields" or any(piece[:2] != (None, 0) for piece in field.data[1:]):
        return None
    base, low, count = field.data[0]
    if not base or low <= 0:
        return None
    if bit.op == "zero":
        return Threshold(base, False, 1 << low) if low + count >= base.unsigned_bits else None
    return Threshold(base, True, 0) if low + 1 >= base.signed_bits else None


def not_negative(bit: Value) -> Value | None:
    """The value that this bit shows to have no sign, where its form does not."""
    is_false = is_inverted(bit)
    test = threshold(bit.args[0] if is_false else bit)
    if not test or test.value.least >= 0:
        return None
    value = test.value
    if test.is_signed != is_false or not 0 <= test.limit <= 1 << value.width - 1:
        return None
    base, low, count = value.data[0] if value.op == "fields" else (None, 0, 0)
    return base if base and not low and count == value.width >= base.signed_bits else value


def span(value: Value, test: Threshold, least: int, most: int) -> Span:
    """Its signed range, where the tested value lies between those two."""
    if value is test.value and least <= most < 1 << value.width - 1:
        return least, most
    if value.op == "select" and (own := threshold(value.args[0])) and own.is_like(test):
        return span_of_choice(own, value.args[1], value.args[2], least, most)
    return value.least, value.most


def span_of_choice(test: Threshold, then: Value, otherwise: Value, least: int, most: int) -> Span:
    arms = (then, least, min(most, test.limit - 1)), (otherwise, max(least, test.limit), most)
    spans = [span(arm, test, low, high) for arm, low, high in arms if low <= high]
    return min(each[0] for each in spans), max(each[1] for each in spans)


def may_be_lower(test: Threshold, then: Value, otherwise: Value) -> bool:
    """Whether the arms are equal at the last value for which the test holds, though not before."""

    def agree(at: int) -> bool:
        one, other = (span(each, test, at, at) for each in (then, otherwise))
        return one == other and one[0] == one[1]

    return test.limit - 1 > test.domain[0] and agree(test.limit - 1) and not agree(test.limit - 2)


def compared_inside(value: Value, is_signed: bool, limit: int) -> Value | None:
    """For a minimum or a maximum: its operand, if that is less than the limit exactly when it is."""
    if value.op != "select" or not (test := threshold(value.args[0])) or test.value.width != value.width:
        return None
    x = test.value
    if not test.is_like(Threshold(x, is_signed, limit)):
        return None
    _, then, otherwise = value.args
    fixed = otherwise if then is x else then
    if not fixed.is_const or x not in (then, otherwise):
        return None
    number = fixed.least if is_signed else fixed.data
    is_same = limit <= min(test.limit, number) if then is x else limit >= max(test.limit, number + 1)
    return x if is_same else None
