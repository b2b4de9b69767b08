"""Finds the source's divisions by constants in the code's multiplications.

Once such a formula is part of a larger sum, the solver can no longer tell it. So it is proved where it is
computed, and takes the value of the division.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term
from rvopt.verify.canonical.columns import column
from rvopt.verify.canonical.linear import resize
from rvopt.verify.canonical.products import DIVISIONS
from rvopt.verify.canonical.sweeping import Prover
from rvopt.verify.canonical.terms import compute
from rvopt.verify.canonical.value import Value, constant, variable

_FARTHEST = 4  # Operations between a dividend and its multiplication.
_DEEPEST = 12  # And between it and the quotient.
_Division = tuple[str, int, int, bool]  # The operator, its width, the divisor, and the result's extension.
Evaluate = Callable[[Term, dict[Term, Value]], Value]


class Quotients:
    def __init__(self, source: Iterable[Term], code: Sequence[Term], word: int, prover: Prover) -> None:
        self._word, self._prover = word, prover
        self._divisions = dict.fromkeys(
            (term.op[0] + "div", term.width, term.args[1].value, is_signed)
            for term in source
            if term.op in DIVISIONS and term.width <= word and term.args[1].is_const and term.args[1].value
            for is_signed in (True, False)
        )
        self.dividends = _formulas(code, word) if self._divisions else {}
        self._found: dict[tuple[Term, Term, Facts], _Division | None] = {}

    def of(self, term: Term, values: Mapping[Term, Value], evaluate: Evaluate) -> Value | None:
        """`evaluate` gives a term's value with no help from here."""
        for dividend in self.dividends[term]:
            if (x := values.get(dividend)) and not x.is_const:
                if (key := (term, dividend, x.facts)) not in self._found:
                    generic = variable("dividend", x.width, x.facts)
                    self._found[key] = self._division(evaluate(term, {dividend: generic}), generic)
                if division := self._found[key]:
                    return self._quotient(division, x)
        return None

    def _division(self, formula: Value, x: Value) -> _Division | None:
        for division in self._divisions:
            quotient = self._quotient(division, x)
            if column(quotient) == column(formula) and self._prover.equal(quotient, formula):
                return division
        return None

    def _quotient(self, division: _Division, x: Value) -> Value:
        op, width, divisor, is_signed = division
        found = compute(op, width, (resize(x, width), constant(divisor, width)), self._word)
        return resize(found, self._word, is_signed)


def _formulas(terms: Sequence[Term], word: int) -> dict[Term, list[Term]]:
    """For each word that comes of multiplying one value by a constant: the terms that may be that value."""
    found: dict[Term, list[Term]] = {}
    # For each term, those of which alone it is a function: how far away each is, and whether it multiplies.
    origins: dict[Term, dict[Term, tuple[int, bool]]] = {}
    for term in terms:
        ways = [origins[arg] for arg in term.args if arg in origins]
        own = origins[term] = {term: (0, False)}
        for origin in ways[0] if ways else ():
            if all(origin in each for each in ways):
                distance = 1 + max(each[origin][0] for each in ways)
                multiplies = term.op == "mul" or any(each[origin][1] for each in ways)
                if distance <= (_DEEPEST if multiplies else _FARTHEST):
                    own[origin] = distance, multiplies
        if term.is_const or (term.args and not ways):
            del origins[term]
        elif term.width == word and (dividends := [x for x in own if own[x][1] and x.width == word]):
            found[term] = dividends[::-1]
    return found
