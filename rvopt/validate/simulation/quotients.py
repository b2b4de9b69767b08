"""Finds the source's divisions by constants in the code's multiplications.

Once such a formula is part of a larger sum, the solver can no longer tell it. So it is proved where it is
computed, and takes the value of the division.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, apply, compare, resize, var
from rvopt.validate.simulation.origins import Origins, origins_of
from rvopt.verify.canonical.columns import column
from rvopt.verify.canonical.linear import resize as resize_value
from rvopt.verify.canonical.products import DIVISIONS
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.value import Value, variable

_FARTHEST = 4  # Operations between a dividend and its multiplication.
_DEEPEST = 12  # And between it and the quotient.
Evaluate = Callable[[Term, dict[Term, Value]], Value]


class Quotients:
    def __init__(
        self, source: Iterable[Term], code: Sequence[Term], word: int, prover: Prover, meaning: Evaluate
    ) -> None:
        """`meaning` gives the value that a term has in the source."""
        self._x, self._prover, self._meaning = var("x", word), prover, meaning
        self._candidates = dict.fromkeys(
            each
            for term in source
            if term.op in DIVISIONS and term.width <= word and term.args[1].is_const and term.args[1].value
            for each in _derived(term, self._x)
        )
        self.dividends = _formulas(code, word) if self._candidates else {}
        self._found: dict[tuple[Term, Term, Facts], Term | None] = {}

    def of(self, term: Term, values: Mapping[Term, Value], evaluate: Evaluate) -> Value | None:
        """`evaluate` gives a term's value with no help from here."""
        for dividend in self.dividends[term]:
            if (x := values.get(dividend)) and not x.is_const:
                if (key := (term, dividend, x.facts)) not in self._found:
                    generic = variable("dividend", x.width, x.facts)
                    self._found[key] = self._equal_to(evaluate(term, {dividend: generic}), generic, evaluate)
                if found := self._found[key]:
                    return self._meaning(found, {self._x: resize_value(x, self._x.width)})
        return None

    def _equal_to(self, formula: Value, x: Value, evaluate: Evaluate) -> Term | None:
        for candidate in self._candidates if not formula.is_const else ():
            value = evaluate(candidate, {self._x: resize_value(x, self._x.width)})
            if column(value) == column(formula) and self._prover.equal(value, formula):
                return candidate
        return None


def _derived(division: Term, x: Term) -> Iterator[Term]:
    """The words that a multiplication may stand for: the quotient, and whether there is a remainder."""
    operands = resize(x, division.width), division.args[1]
    yield from (resize(apply(division.op[0] + "div", *operands), x.width, each) for each in ("sext", "zext"))
    if division.op.endswith("rem"):
        yield from (compare(each, apply(division.op, *operands), 0, x.width) for each in ("eq", "ne"))


def _formulas(terms: Sequence[Term], word: int) -> dict[Term, list[Term]]:
    """For each word that comes of multiplying one value by a constant: the terms that may be that value."""
    found: dict[Term, list[Term]] = {}
    origins: dict[Term, Origins] = {}
    for term in terms:
        ways = [origins[arg] for arg in term.args if arg in origins]
        own = origins[term] = origins_of(term, ways, term.op == "mul", _FARTHEST, _DEEPEST)
        if term.is_const or (term.args and not ways):
            del origins[term]
        elif term.width == word and (dividends := [x for x in own if own[x][1] and 32 <= x.width <= word]):
            found[term] = dividends[::-1]
    return found
