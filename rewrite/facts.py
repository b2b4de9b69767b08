"""Known bits and ranges of terms. The transfer functions are rules/facts.rules, as in the e-graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from operator import and_, or_
from typing import NamedTuple

from rvopt.rewrite import floats
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.library import builtin
from rvopt.rewrite.operators import COMMUTATIVE
from rvopt.rewrite.rule import Instance, is_constant_variable
from rvopt.rewrite.term import Term, apply, compare, const, mask, postorder, signed
from rvopt.rewrite.widths import FACTS

PROVED_WIDTHS = (8, 16, 32, 64)  # Nothing is derived at any other.
BOUNDS = FACTS[2:]
# For each kind of fact, the operator that gives what holds where two both hold, and where either does.
MEETS = ("or", "or", "smax", "smin")
JOINS = ("and", "and", "smin", "smax")
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {"or": or_, "and": and_, "smax": max, "smin": min}
_MEET, _JOIN = ([_ON_NUMBERS[op] for op in table] for table in (MEETS, JOINS))


class Facts(NamedTuple):
    """Masks of the bits known to be 0 and to be 1, and the bounds of the value as a signed number."""

    zeros: int
    ones: int
    least: int
    most: int

    @staticmethod
    def unknown(width: int) -> Facts:
        return Facts(0, 0, -(1 << width - 1), mask(width - 1))

    @staticmethod
    def exactly(value: int, width: int) -> Facts:
        return Facts(~value & mask(width), value & mask(width), signed(value, width), signed(value, width))

    @staticmethod
    def extended(width: int, bits: int, extension: str) -> Facts:
        """Of a value of `bits` bits that was extended by `zext`, by `sext`, or by anything at all."""
        if bits >= width or not extension:
            return Facts.unknown(width)
        return (
            Facts(mask(width) ^ mask(bits), 0, 0, mask(bits)) if extension == "zext" else Facts.unknown(bits)
        )

    def either(self, other: Facts) -> Facts:
        """What holds of a value that may be one of two."""
        return Facts(*[join(a, b) for join, a, b in zip(_JOIN, self, other, strict=True)])

    def both(self, other: Facts) -> Facts:
        return Facts(*[meet(a, b) for meet, a, b in zip(_MEET, self, other, strict=True)])

    def reduced(self, width: int) -> Facts:
        """With what each kind of fact says of the other."""
        return _reduced(self, width)

    def is_possible(self, width: int) -> bool:
        """Whether one of the likeliest values has them all. In code that never runs, none may."""
        return not self.zeros & self.ones and any(
            self.least <= signed(value & ~self.zeros | self.ones, width) <= self.most
            for value in (self.least, self.most, 0)
        )

    def assumption(self, term: Term) -> Term:
        """One bit: these facts hold of the term."""
        unknown = Facts.unknown(term.width)
        tests = [
            (self.zeros | self.ones, compare("eq", term & (self.zeros | self.ones), self.ones)),
            (self.least > unknown.least, compare("sge", term, self.least)),
            (self.most < unknown.most, compare("sle", term, self.most)),
        ]
        result = const(1, 1)
        for matters, test in tests:
            if matters:
                result = test if result.is_const else result & test
        return result


@cache
def lattice_rule(name: str, width: int) -> Instance:
    (instance,) = (rule.at(width) for rule in builtin("lattice") if rule.name == name)
    assert instance, f"{name} is ill typed at {width} bits"
    return instance


@cache
def transfer_rules(op: str | None, width: int) -> list[Instance]:
    """The fact rules for one operator, or with None those that derive one kind of fact from another."""
    if width not in PROVED_WIDTHS:
        return []
    instances = (rule.at(width) for rule in builtin("facts") if rule.root_operator == (op or "name"))
    return [instance for instance in instances if instance]


class _Line(NamedTuple):
    """A fact rule, for one order of its operands."""

    kind: int
    width: int
    program: Program  # Gives the condition and the fact.
    reads: list[tuple[int, int, int]]  # For each input: the operand, the kind of fact, the mask of its width.
    constants: list[int]  # The operands that must be constant.


class Transfer:
    """Applies fact rules whose patterns are one operator, or none, on distinct variables."""

    def __init__(self, instances: Iterable[Instance]) -> None:
        self._lines: list[_Line] = []
        for instance in instances:
            pattern = instance.left.args[0]
            operands = pattern.args or (pattern,)
            if len({each for each in operands if each.op == "var"}) != len(operands):
                raise ValueError(f"the operands in fact {instance.name} are not distinct variables")
            self._add(instance, operands)
            if pattern.op in COMMUTATIVE:
                self._add(instance, operands[::-1])

    def _add(self, instance: Instance, operands: tuple[Term, ...]) -> None:
        results, fact = [instance.given, instance.right], instance.left
        inputs = [term for term in postorder(results) if term.op in FACTS or is_constant_variable(term)]
        # A constant is an operand whose bounds meet, and they are its value: see bounds-meet.
        asked = [term if term.args else apply("least", term) for term in inputs]
        reads = [(operands.index(term.args[0]), FACTS.index(term.op), mask(term.width)) for term in asked]
        constants = [place for place, operand in enumerate(operands) if is_constant_variable(operand)]
        self._lines.append(
            _Line(FACTS.index(fact.op), fact.width, Program(results, inputs), reads, constants)
        )

    def refine(self, facts: Facts, operands: tuple[Facts, ...]) -> Facts:
        found = list(facts)
        for kind, width, program, reads, constants in self._lines:
            if any(operands[place].least != operands[place].most for place in constants):
                continue
            applies, value = program(*[operands[place][read] & kept for place, read, kept in reads])
            if applies:
                found[kind] = _MEET[kind](found[kind], value if kind < 2 else signed(value, width))
        return Facts(*found)


@cache
def _transfer(op: str | None, width: int) -> Transfer:
    return Transfer(transfer_rules(op, width))


@lru_cache(maxsize=1 << 14)
def _reduced(facts: Facts, width: int) -> Facts:
    return _transfer(None, width).refine(facts, (facts,))


@lru_cache(maxsize=1 << 15)
def _result(op: str, width: int, operands: tuple[Facts, ...]) -> Facts:
    return _reduced(_transfer(op, width).refine(Facts.unknown(width), operands), width)


def float_facts(term: Term) -> Facts:
    """What the type of a floating-point operator's result says."""
    bits = floats.OPERATORS[term.op].result.bits
    return Facts.extended(term.width, bits, "sext" if bits > 1 else "zext")


class Analysis:
    """The facts of terms, given those of their leaves. Nothing is known across a change of width."""

    def __init__(self, known: Mapping[Term, Facts]) -> None:
        self._known = known
        self._found: dict[Term, Facts] = {}

    def of(self, term: Term) -> Facts:
        found = self._found
        if term not in found:
            for each in [term] if all(arg in found for arg in term.args) else postorder([term], found):
                found[each] = self._derive(each)
        return found[term]

    def given(self, terms: Iterable[Term]) -> dict[Term, Facts]:
        """What it was told of these terms."""
        return {term: self._known[term] for term in terms if term in self._known}

    def _derive(self, term: Term) -> Facts:
        width = term.width
        if term.is_const:
            return Facts.exactly(term.value, width)
        if term in self._known:
            return _reduced(self._known[term], width)
        return self.derived(term, tuple([self._found[arg] for arg in term.args]))

    @staticmethod
    def derived(term: Term, operands: tuple[Facts, ...]) -> Facts:
        """From these facts of its operands."""
        if term.op in floats.OPERATORS:
            return float_facts(term)
        if not term.args or any(arg.width != term.width for arg in term.args):
            return Facts.unknown(term.width)
        return _result(term.op, term.width, operands)
