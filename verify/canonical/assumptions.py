"""Uses facts, which are one-bit values that are known to be 1, with no solver."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from rvopt.rewrite.term import signed
from rvopt.verify.canonical.linear import form_of, from_form, is_inverted, with_bits
from rvopt.verify.canonical.logic import invert, truth
from rvopt.verify.canonical.thresholds import not_negative
from rvopt.verify.canonical.value import Value, by_number, constant, rebuilt, substituted

_MOST_FACTS = 12


class Equations:
    def __init__(self) -> None:
        self._equations: dict[Value, tuple[Value, Value] | None] = {}

    def simplified(self, value: Value, facts: Sequence[Value]) -> Value:
        """With what the equations among the facts say of its parts."""
        for _ in range(2):  # One equation may bring in what another speaks of.
            before = value
            for fact in reversed(facts):
                if fact.op == "zero" and fact.support & value.support and (equation := self.of(fact)):
                    value = substituted(value, dict([equation]), equation[0].support)
            if value is before or value.is_const:
                break
        return value

    def of(self, fact: Value) -> tuple[Value, Value] | None:
        if fact not in self._equations:
            self._equations[fact] = _solved(fact.args[0]) if fact.op == "zero" else None
        return self._equations[fact]


def with_choices_made(values: Sequence[Value], facts: Sequence[Value]) -> list[Value]:
    """Without the choices that the facts make."""
    done, support = _truths(facts)
    # A condition may be one of the facts only once the choices inside it are made.
    return [substituted(substituted(each, done, support), done, support) for each in values]


def with_operands_chosen(bits: Sequence[Value], facts: Sequence[Value]) -> list[Value]:
    """The comparisons without the choices in their operands that the facts make."""
    done, support = _truths(facts)

    def inside(bit: Value) -> Value:
        if is_inverted(bit):
            return invert(inside(bit.args[0]))
        if not is_comparison(bit) and "." not in bit.op:
            return bit
        return rebuilt(bit, [substituted(each, done, support) for each in bit.args])

    return list(map(inside, bits))


def _truths(facts: Sequence[Value]) -> tuple[dict[Value, Value], int]:
    """As replacements, with their variables. A false conjunction whose other parts hold settles the last."""
    holding = dict.fromkeys(facts)
    for fact in facts:
        if is_inverted(fact) and fact.args[0].op == "and":
            rest = [each for each in fact.args[0].args if each not in holding]
            if len(rest) == 1:
                holding[invert(rest[0])] = None
    done = {each.args[0] if is_inverted(each) else each: truth(not is_inverted(each)) for each in holding}
    return done, reduce(or_, (each.support for each in facts), 0)


def without_signs(values: Sequence[Value], facts: Sequence[Value]) -> Sequence[Value]:
    """A compiler may extend in either way what a branch has shown not to be negative."""
    support = reduce(or_, (each.support for each in values))
    for found in filter(None, (not_negative(each) for each in facts if each.support & support)):
        done = {found: with_bits(found, (1 << found.signed_bits - 1) - 1, 0) or found}
        values = [substituted(each, done, found.support) for each in values]
    return values


def is_comparison(bit: Value) -> bool:
    return (bit.args[0] if is_inverted(bit) else bit).op in ("zero", "ult", "slt")


def constraining(facts: list[Value], bit: Value) -> list[Value]:
    """A comparison with a variable of its own can nearly always be met, and so says little of the others."""
    once, twice = bit.support, 0
    for fact in facts:
        once, twice = once | fact.support, twice | once & fact.support
    kept = [each for each in facts if not (each.support & ~twice and is_comparison(each))]
    return facts if len(kept) == len(facts) else constraining(kept, bit)


def relevant_to(facts: Sequence[Value], support: int) -> list[Value]:
    """The latest facts about these variables, above all about these alone; then about others in those."""
    about = [fact for fact in reversed(facts) if fact.support & support]
    found = list(
        dict.fromkeys([*about[:3], *[each for each in about[3:] if not each.support & ~support][:5], *about])
    )
    del found[_MOST_FACTS:]
    for fact in found:
        support |= fact.support
    more = [fact for fact in reversed(facts) if fact.support & support and fact not in found]
    return (found + more[: min(_MOST_FACTS - len(found), 4)])[::-1]


def _solved(zero: Value) -> tuple[Value, Value] | None:
    """A value and what it equals, given that this one is zero."""
    (terms, number), width = form_of(zero), zero.width
    units = [atom for atom, factor in terms.items() if abs(signed(factor, width)) == 1]
    if not units or len(terms) > 2:
        return None
    atom = max(units, key=by_number)
    sign = -signed(terms[atom], width)
    rest = from_form({each: sign * terms[each] for each in terms if each is not atom}, sign * number, width)
    base, low, size = atom.data[0] if atom.op == "fields" else (None, 0, 0)
    if not base or low < 0 or not rest.is_const or len(atom.data) > 2:
        return atom, rest
    if not low and base.signed_bits <= size:
        return base, constant(signed(rest.data & (1 << size) - 1, size), base.width)
    bits = (1 << size) - 1 << low
    settled = with_bits(base, (1 << base.width) - 1 ^ bits, rest.data << low & bits)
    return base, settled or base
