"""Turns one replacement into a rule: constants become variables, and facts become conditions.

Formulas and conditions are guessed from short lists and tried on many 8-bit samples. Only a proof keeps one.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from itertools import combinations, islice, permutations, product
from operator import and_

import numpy as np

from rvopt.isel.search.arrays import Array, noise, words_of
from rvopt.isel.search.meanings import Meanings
from rvopt.isel.search.report import Replacement
from rvopt.isel.search.window import assumptions
from rvopt.rewrite.errors import read_text
from rvopt.rewrite.evaluate import evaluate, fold
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.library import FOLDER
from rvopt.rewrite.rule import Rule, parse_rules
from rvopt.rewrite.simplify import simplifier
from rvopt.rewrite.term import Term, compare, mask, postorder, show, substitute, transform, var, variables
from rvopt.rewrite.widths import FACTS
from rvopt.verify.prove import prove

VALUES, CONSTANTS = "xyzw", "cde"
MAX_OPERATORS = 6  # On the left side. Longer ones seldom match.
MAX_CONDITIONS = 3
_SAMPLES, _SAMPLE_WIDTH = 1 << 18, 8

_FORMULAS = (
    "{c}; -{c}; ~{c}; {c} + 1; {c} - 1; 1 - {c}; {c} ^ 1; 1 << {c}; -1 << {c}; low_mask({c}); width - {c}",
    "ctz({c}); {c} + {d}; {c} - {d}; -{c} - {d}; {c} ^ {d}; {c} & {d}; {c} | {d}; {c} << {d}",
    "lshr({c}, {d}); ashr({c}, {d}); lshr(-1, {c}); clz({c}); {c} + 2; {c} - 2; {c} << 1; width - 1 - {c}",
    "width - 1 - ctz({c}); popcount({c}); {c} + {d} + 1; {c} - {d} + 1; {c} - {d} - 1; {c} & low_mask({d})",
    "lshr(-{c}, {d}); {c} - ctz({d})",
)
_CONDITIONS = (
    "is_flag({x}); is_mask({x}); is_natural({x}); are_disjoint({x}, {y}); slt(0, least({x}))",
    "(maybe({x}) & {c}) == 0; (maybe({x}) & ~{c}) == 0; fits_unsigned({x}, {c})",
    "fits_unsigned({x}, width - {c}); ule(largest({x}), {c}); sle({c}, least({x})); sle(most({x}), {c})",
    "fits_signed({x}, width - {c}); {c} != 0; {c} != -1; ({c} & width - 1) != 0; is_power({c})",
    "is_power(-{c}); is_low_mask({c}); is_count({c}); ({c} & 1) == 0; ({c} & 1) == 1; sle(0, {c})",
    "slt(0, {c}); slt({c}, 0); {c} == 1 << width - 1; {c} == lshr(-1, 1); ult({c}, {d}); ule({c}, {d})",
    "slt({c}, {d}); ({c} & {d}) == 0; ({c} & ~{d}) == 0; {c} == {d} + 1; {c} == -{d}; {c} == ~{d}",
    "{c} == 1 << {d}; {c} == low_mask({d}); lshr({c}, {d}) == 0; is_power({c} ^ {d})",
    "({c} & low_mask({d})) == 0; {c} + {d} == width; is_count({c} + {d}); is_power({c} - {d})",
)


def essence(found: Replacement, meanings: Meanings) -> Example | None:
    """The two sides as operators, with a variable for every part that could be any value."""
    named = {term: var(f"v{index}", term.width) for index, term in enumerate(found.facts)}
    known = {named[term]: facts for term, facts in found.facts.items()}
    sides = [substitute(side, named) for side in (found.before, found.after)]
    analysis, simplify = Analysis(dict(known)), simplifier(None)

    def holds(left: Term, right: Term) -> bool:
        given = assumptions((each, known[each]) for each in variables(left))
        is_bound = all(each in variables(left) for each in variables(right))
        return is_bound and prove(meanings.of(left), meanings.of(right), given, 0.1).status == "proved"

    if not holds(*sides):  # It is right only on the demanded bits.
        return None
    renamed: dict[Term, Term] = {}
    for part in postorder(sides[:1])[-2::-1]:
        if part.args and variables(part) and part.op not in meanings.branches:
            name = var(f"v{len(known)}", part.width)
            known[name] = analysis.of(meanings.of(part))
            if holds(*(substitute(side, renamed | {part: name}) for side in sides)):
                renamed[part] = name
    left, right = (meanings.of(substitute(side, renamed)) for side in sides)
    left, right = (transform(transform(side, _as_written, {}), simplify, {}) for side in (left, right))
    inputs = variables(left)
    # A front end has already folded expressions that are constant.
    if not right.args or any(term not in inputs for term in variables(right)):
        return None
    if (
        len(inputs) > len(VALUES)
        or not 0 < sum(bool(term.args) for term in postorder([left])) <= MAX_OPERATORS
    ):
        return None
    named = {term: var(name, term.width) for term, name in zip(inputs, VALUES, strict=False)}
    return Example(
        substitute(left, named), substitute(right, named), {named[term]: known[term] for term in inputs}
    )


def _as_written(term: Term) -> Term:
    """Equality as the algebra has it, before it is spelled with the instructions' comparisons."""
    if term.op != "ult" or not (term.args[1] is term.like(1) or term.args[0] is term.like(0)):
        return term
    is_equal = term.args[1] is term.like(1)
    tested = term.args[0 if is_equal else 1]
    left, right = tested.args if tested.op in ("xor", "sub") else (tested, tested.like(0))
    if tested.op == "add" and tested.args[1].is_const:
        left, right = tested.args[0], fold(-tested.args[1])
    return compare("eq" if is_equal else "ne", left, right, term.width)


def _filled(templates: Sequence[str], values: Sequence[str], constants: Sequence[str]) -> list[str]:
    texts = []
    for template in "; ".join(templates).split("; "):
        holes = [[hole for hole in kind if f"{{{hole}}}" in template] for kind in ("xy", "cd")]
        for first, second in product(
            combinations(values, len(holes[0])), permutations(constants, len(holes[1]))
        ):
            texts.append(template.format(**dict(zip(holes[0] + holes[1], first + second, strict=True))))
    return texts


def as_rule(text: str, name: str = "guess") -> Rule:
    return parse_rules(f"{read_text(FOLDER / 'definitions.rules')}\nrule {name}: {text}", "mined", {})[0]


@cache
def _parsed(text: str, width: int) -> Term:
    everything = " + ".join([*VALUES, *(f"#{name}" for name in CONSTANTS)])
    instance = as_rule(f"{everything} => {text}").at(width)
    assert instance is not None
    return instance.right


@cache
def _samples() -> dict[Term, Array]:
    names = [*VALUES, *(f"#{name}" for name in CONSTANTS)]
    bits, kind = (
        part.astype(np.uint8) for part in (noise(2 * len(names) * _SAMPLES) >> 20).reshape(2, len(names), -1)
    )
    bit = np.uint8(1) << (bits & 7)
    kinds = [bits, bits, bits & 1, bits & 7, bit, bit - 1, ~(bit - 1), bits >> (kind >> 5)]
    return dict(zip((var(name, _SAMPLE_WIDTH) for name in names), np.choose(kind & 7, kinds), strict=True))


def _sampled(text: str) -> Array:
    """The values of an expression on the samples, of which everything is known."""
    words, samples = words_of(_SAMPLE_WIDTH), _samples()

    def exactly(term: Term) -> Term:
        return term if term.op not in FACTS else ~term.args[0] if term.op == "zeros" else term.args[0]

    term = words.written_out(transform(_parsed(text, _SAMPLE_WIDTH), exactly, {}))
    inputs = variables(term)
    return np.broadcast_to(words.compile(term, inputs)(*(samples[each] for each in inputs)), _SAMPLES)


@cache
def _where(text: str) -> int:
    """A bit for each sample on which the expression is not zero."""
    return int.from_bytes(np.packbits(_sampled(text) != 0).tobytes(), "little")


class Example:
    """Two terms that are equal, given the facts of their variables."""

    def __init__(self, left: Term, right: Term, facts: Mapping[Term, Facts]) -> None:
        self.left, self._right, self.facts, self._width = left, right, facts, left.width
        self._literals = {0: "0", 1: "1", mask(left.width): "-1", left.width - 1: "(width - 1)"}
        terms = postorder([left, right])
        blanks = {term: "c" for term in terms if term.is_const and term.value not in self._literals}
        self.pattern = self._text(left, blanks)
        self.shape = f"{self.pattern} => {self._text(right, blanks)}"
        self.size = sum(bool(term.args) for term in postorder([left]))

    def _value(self, text: str, constants: Mapping[Term, str]) -> int:
        term = _parsed(text, self._width)
        values = {var(f"#{name}", self._width): constant.value for constant, name in constants.items()}
        for part in postorder([term]):
            if part.op in FACTS:
                values[part] = getattr(self.facts[part.args[0]], part.op) & mask(self._width)
        return evaluate(term, values)

    def rules(self) -> list[str]:
        """Guesses at a rule, as `LEFT => RIGHT if CONDITION`, the most general first."""
        own = [term for term in postorder([self.left]) if term.is_const and term.value not in self._literals]
        if len(own) > len(CONSTANTS):
            return []
        constants = dict(zip(own, CONSTANTS, strict=False))
        names, values = list(constants.values()), [term.name for term in self.facts]
        formulas = [(text, self._value(text, constants)) for text in _filled(_FORMULAS, values, names)]
        conditions = [text for text in _filled(_CONDITIONS, values, names) if self._value(text, constants)]
        needed = [term for term in postorder([self._right]) if term.is_const]
        options = [self._spellings(term, formulas) for term in needed]
        left = self._text(self.left, {term: f"#{name}" for term, name in constants.items()})
        guesses = []
        for chosen in islice(product(*options), 40):
            right = self._text(self._right, dict(zip(needed, chosen, strict=True)))
            wrong = int.from_bytes(np.packbits(_sampled(left) != _sampled(right)).tobytes(), "little")
            for covered, kept in _sufficient(conditions, wrong):
                guesses.append(
                    (-covered, len(kept), f"{left} => {right}" + " if " * bool(kept) + " && ".join(kept))
                )
        return [text for *_, text in sorted(guesses, key=lambda guess: guess[:2])]

    def _spellings(self, constant: Term, formulas: list[tuple[str, int]]) -> list[str]:
        found = [
            text if re.fullmatch(r"[-~]?\w+(\([^()]*\))?", text) else f"({text})"
            for text, value in formulas
            if value == constant.value
        ]
        if constant.value in self._literals:
            return [self._literals[constant.value], *found[:2]]
        return found[:4] + [str(constant.signed_value)] * (abs(constant.signed_value) <= 3)

    def _text(self, term: Term, spelled: Mapping[Term, str]) -> str:
        literals = {term.like(value): text for value, text in self._literals.items()}
        return show(
            substitute(
                term, {each: var(text, term.width) for each, text in (literals | dict(spelled)).items()}
            )
        )


def _sufficient(conditions: list[str], wrong: int) -> list[tuple[int, tuple[str, ...]]]:
    """The widest few conjunctions that leave no wrong sample, each with how many samples it admits."""
    found: list[tuple[int, tuple[str, ...]]] = []
    for count in range(MAX_CONDITIONS + 1):
        for kept in combinations(conditions, count):
            if not any(set(shorter) <= set(kept) for _, shorter in found):
                admitted = reduce(and_, map(_where, kept), mask(_SAMPLES))
                if not admitted & wrong and admitted.bit_count() >= 200:
                    found.append((admitted.bit_count(), kept))
    return sorted(found, key=lambda each: -each[0])[:2]
