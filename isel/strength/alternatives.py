"""Recognizes the terms worth reducing, and keeps the cheapest candidates that can be proved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from rvopt.isel.memo import is_proved
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.strength import cones, counting, division, fitting, idioms
from rvopt.isel.strength.division import Candidate, Staged, Stepped
from rvopt.isel.strength.estimate import Estimator, estimator_for, is_low_word
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.term import Term, compare, const, mask, postorder, signed, substitute, transform, var

IDIOM = 4  # The fewest operators that are worth matching with an idiom.
EFFORT = 0.2
ATTEMPTS = 3  # Proofs tried for one term.
TRUE = const(1, 1)

Claim = tuple[Term, Term, Term]  # Two terms that are equal where the third is not zero.


def alternatives(term: Term, analysis: Analysis, costs: Costs) -> list[Term]:
    """A few proved forms of a word-wide term, given the analysis's facts about its operands."""
    if not term.args or term.lanes or term.width != costs.target.xlen:
        return []
    reducer = _reducer(estimator_for(costs))
    found = reducer.by_shape(term, analysis)
    return (
        list(dict.fromkeys(found + reducer.by_values(term, analysis))) if costs.options.level >= 2 else found
    )


@cache
def _reducer(estimator: Estimator) -> _Reducer:
    return _Reducer(estimator)


def _constant_operand(term: Term, *ops: str) -> int | None:
    return term.args[1].value if term.op in ops and term.args[1].is_const else None


def _bounds(facts: Facts, width: int, is_signed: bool) -> tuple[int, int]:
    """The range that the forms may count on: signed, or else from zero."""
    if facts.least >= 0:
        return 0, facts.most
    return (facts.least, facts.most) if is_signed else (0, mask(width) & ~facts.zeros)


def _within(x: Term, least: int, most: int) -> Term:
    if least < 0:
        return Facts(0, 0, least, most).assumption(x)
    return compare("ule", x, most) if most < mask(x.width) else TRUE


def _holds(left: Term, right: Term, given: Term) -> bool:
    return left is right or (left is given and right is TRUE) or is_proved(left, right, given, EFFORT)


class _Reducer:
    def __init__(self, estimator: Estimator) -> None:
        self.estimator, self.xlen = estimator, estimator.xlen
        self.x = var("operand", self.xlen)
        self.shaped, self.matched = cache(self._shaped), cache(self._matched)
        self.chain = cache(lambda multiplier: self.estimator.chain(self.x, multiplier))

    def by_shape(self, term: Term, analysis: Analysis) -> list[Term]:
        inner = self._inner(term)
        if inner is None:
            return []
        operand = inner.args[0]
        whole = -(1 << self.xlen - 1), mask(self.xlen - 1)
        uses_range = inner.op != "mul" or term.op == "lshr"
        bounds = (
            _bounds(analysis.of(operand), self.xlen, inner.op in ("sdiv", "srem")) if uses_range else whole
        )
        return self._reduced(term, operand, *bounds)

    def _inner(self, term: Term) -> Term | None:
        """The operation to reduce, in a term of one of the shapes that `_candidates` knows."""
        first, last = term.args[0], term.args[-1]
        if term.op == "popcount":
            return None if self.estimator.has("cpop") else term
        if not last.is_const or first.is_const:
            return None
        if term.op in ("mul", "udiv", "urem", "sdiv", "srem"):
            return term if last.value else None
        if term.op == "eq":
            kept = _constant_operand(first, "and")
            if (kept and kept >= 0xFF and kept & kept + 1 == 0) or _constant_operand(first, "signext"):
                first = first.args[0]
            return first if _constant_operand(first, "urem", "srem") and last.signed_value >= 0 else None
        if term.op in ("lshr", "signext", "and") and _constant_operand(first, "mul"):
            return first if term.op != "and" or last.value & last.value + 1 == 0 else None
        if (term.op, first.op, last.value) == ("and", "popcount", 1):
            return None if self.estimator.has("cpop") else first
        if (term.op, first.op) == ("lshr", "bitreverse") and self.xlen - last.value in (
            4,
            8,
            16,
            self.xlen // 2,
        ):
            return first
        return None

    def _candidates(self, term: Term, inner: Term, least: int, most: int) -> Iterator[Candidate]:
        x, number, last = inner.args[0], inner.args[-1].value, term.args[-1].value
        if inner.op in ("sdiv", "srem"):
            number = signed(number, self.xlen)
        if inner.op == "mul" and term.op == "lshr":
            if number * most >> self.xlen == 0 and last < self.xlen and most:
                yield from division.rescalings(x, number, last, most)
        elif inner.op == "mul":
            # Where only low bits count, the multiplier may be the nearest to zero that agrees in those.
            bits = {"signext": last, "and": last.bit_length()}.get(term.op, self.xlen)
            if term is inner:
                yield x * number
            elif 0 < bits < self.xlen and signed(number, bits) != signed(number, self.xlen):
                yield term.with_args((x * signed(number, bits), term.args[1]))
        elif inner.op == "popcount":
            yield from (counting.populations if term is inner else counting.parities)(
                x, max(1, most.bit_length())
            )
        elif inner.op == "bitreverse":
            yield from counting.reversals(x, self.xlen - last)
        elif term.op == "eq" and term.args[0] is not inner:
            # The extension of a narrow remainder mostly changes nothing.
            bare = term.with_args((inner, term.args[1]))
            yield Staged(bare, bare, x, least, most)
        elif term.op == "eq":
            yield from division.remainder_tests(x, number, last, least, most)
        elif term.op in ("udiv", "sdiv"):
            yield from division.quotients(x, number, least, most)
            if self.estimator.speed and not self.estimator.has("mul"):
                yield from division.long_quotients(x, number, least, most)
        else:
            yield from division.remainders(x, number, least, most)

    def _reduced(self, term: Term, operand: Term, least: int, most: int) -> list[Term]:
        # A zero extension is often free, as part of a shift: the forms get to see it.
        hidden = operand.args[0] if is_low_word(operand) and least >= 0 else operand
        shape = substitute(term, {hidden: self.x})
        return [substitute(form, {self.x: hidden}) for form in self.shaped(shape, least, most)]

    def _shaped(self, term: Term, least: int, most: int) -> list[Term]:
        inner = self._inner(term)
        assert inner
        given = _within(inner.args[0], least, most)
        return self._cheapest(term, self._candidates(term, inner, least, most), given)

    def _finished(self, term: Term, candidate: Candidate, given: Term) -> Iterator[tuple[Term, list[Claim]]]:
        """The candidate with chains for its multiplications, and without, each with what must be proved."""
        form = candidate if isinstance(candidate, Term) else candidate.form
        via = candidate.via if isinstance(candidate, Stepped) else form
        claims: list[Claim] = [(term, via, given), (via, form, given)]
        if isinstance(candidate, Staged):
            bounded = _within(candidate.operand, candidate.least, candidate.most)
            claims.append((bounded, TRUE, given))
            parts = self._reduced(*candidate[1:])
            form = substitute(form, {candidate.part: parts[0]}) if parts else form
        chains: list[Claim] = []

        def with_chain(each: Term) -> Term:
            if (
                each.op != "mul"
                or not each.args[1].is_const
                or not (chain := self.chain(each.args[1].signed_value))
            ):
                return each
            chains.append((self.x * each.args[1], chain, TRUE))
            return substitute(chain, {self.x: each.args[0]})

        yield transform(form, with_chain, {}), claims + chains
        yield form, claims

    def _cheapest(self, term: Term, candidates: Iterable[Candidate], given: Term) -> list[Term]:
        """The best proved candidate, and the best for a loop, where constants are in registers already."""
        estimate = self.estimator.of
        forms = dict(pair for each in dict.fromkeys(candidates) for pair in self._finished(term, each, given))
        if not forms.keys() - {term}:
            return []
        costs = {form: (estimate(form), estimate(form, constants=False)) for form in [term, *forms]}
        chosen: list[Term] = []
        attempts = ATTEMPTS
        for side in (0, 1) if self.estimator.speed else (0,):
            limit = min(costs[each][side] for each in [term, *chosen]) - self.estimator.simple // 2 * side
            for form in sorted(forms, key=lambda form: (costs[form][side], costs[form])):
                if costs[form][side] >= limit or not attempts:
                    break
                attempts -= 1
                if all(_holds(*claim) for claim in forms[form]):
                    chosen.append(form)
                    break
        return chosen

    def by_values(self, term: Term, analysis: Analysis) -> list[Term]:
        """For a function of one operand, forms that are found from its results alone."""
        for operand in reversed(cones.sole_operands(term)):
            if (cone := cones.between(term, operand)) is None:
                continue
            facts, read = analysis.of(operand), cones.bits_read(cone, operand)
            is_long = self.estimator.has("cpop") and sum(bool(each.args) for each in cone) >= IDIOM
            if is_long or cones.domain(cone, operand, facts, read):
                forms = self.matched(substitute(term, {operand: self.x}), facts, read, is_long)
                if forms:
                    return [substitute(form, {self.x: operand}) for form in forms]
        return []

    def _matched(self, term: Term, facts: Facts, read: int, is_long: bool) -> list[Term]:
        cone = postorder([term], (self.x,))
        candidates = list(idioms.look_alikes(term, self.x, facts)) if is_long else []
        if domain := cones.domain(cone, self.x, facts, read):
            index, values = domain[0], sorted(domain[1])
            parts = [each for each in cone if each.args]
            program = Program(parts, [self.x])
            rows = [program(value & mask(self.xlen)) for value in values]
            columns = {part: [signed(row[i], self.xlen) for row in rows] for i, part in enumerate(parts)}
            candidates += fitting.formulas(index, values, columns.pop(term), columns)
        return self._cheapest(term, candidates, facts.assumption(self.x))
