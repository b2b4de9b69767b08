"""What is known of terms where some tests are known to hold. The rules are rules/branches.rules."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.facts import PROVED_WIDTHS, Analysis, Facts
from rvopt.rewrite.library import builtin
from rvopt.rewrite.match import Formula, Rewrite, matches
from rvopt.rewrite.term import Term, compare, mask, signed, substitute

COMPARISONS = ("eq", "ult", "slt")
_MOST_FACTS = 48  # The oldest are forgotten.
_DEPTH = 3  # How many operators a fact passes through.


class _Implication:
    def __init__(self, test: Term, consequence: Term, given: Term) -> None:
        self.test = test
        if consequence.op == "eq":
            (self.subject, bits), value = consequence.args[0].args, consequence.args[1]
            self.kind, self.formula = "bits", Formula(given, value, bits)
        else:
            right, left = consequence.args[0].args  # `sle` is `slt`, swapped and negated.
            is_upper = left.op in ("var", *COMPARISONS) and not left.name.startswith("#")
            self.subject, bound = (left, right) if is_upper else (right, left)
            self.kind, self.formula = "most" if is_upper else "least", Formula(given, bound, bound)

    def facts(self, value: int, bits: int, width: int) -> Facts:
        unknown = Facts.unknown(width)
        if self.kind == "bits":
            return unknown._replace(zeros=bits & ~value & mask(width), ones=bits & value)
        return unknown._replace(**{self.kind: signed(value, width)})


@cache
def _rules(width: int) -> tuple[list[_Implication], list[Rewrite]]:
    instances = [
        found for rule in builtin("branches") if width in PROVED_WIDTHS and (found := rule.at(width))
    ]
    tests = [_Implication(x.left, x.right.args[1], x.given) for x in instances if x.right.op == "and"]
    return tests, [Rewrite(each) for each in instances if each.right.op == "select"]


class Assumptions:
    """An analysis, with more facts of some terms."""

    def __init__(self, analysis: Analysis, given: dict[Term, Facts] | None = None) -> None:
        self.analysis, self.given = analysis, given or {}

    def bears_on(self, term: Term, depth: int = _DEPTH) -> bool:
        """Whether it may know more of the term than the analysis does."""
        if term in self.given or (term.op == "eq" and term.with_args(term.args[::-1]) in self.given):
            return True
        return depth > 0 and any(self.bears_on(arg, depth - 1) for arg in term.args)

    def of(self, term: Term, depth: int = _DEPTH) -> Facts:
        facts = self.analysis.of(term)
        if not self.bears_on(term, depth):
            return facts
        if depth and term.args:
            operands = tuple([self.of(arg, depth - 1) for arg in term.args])
            facts = facts.both(self.analysis.derived(term, operands))
        found = self.given.get(term)
        if not found and term.op == "eq":
            found = self.given.get(term.with_args(term.args[::-1]))
        facts = facts.both(found).reduced(term.width) if found else facts
        return facts if facts.is_possible(term.width) else self.analysis.of(term)

    def truth(self, condition: Term) -> bool | None:
        """Whether it is not zero, if that is known."""
        test, holds = as_comparison(condition, True)
        facts = self.of(test)
        return bool(facts.least) == holds if facts.least == facts.most else None

    def assuming(self, condition: Term, is_set: bool) -> Assumptions:
        test, holds = as_comparison(condition, is_set)
        if any(arg.width != test.width or arg.lanes for arg in test.args):
            return self
        given = dict(list(self.given.items())[-_MOST_FACTS:])
        given[test] = Facts.exactly(holds, test.width)
        for term, facts in self._implied(test if holds else test ^ 1):
            if not term.is_const:
                given[term] = facts.both(given.pop(term, facts))
        return Assumptions(self.analysis, given)

    def _implied(self, test: Term) -> Iterator[tuple[Term, Facts]]:
        facts_of = cache(self.of)
        for rule in (each for each in _rules(test.width)[0] if each.test.op == test.op):
            for bound in matches(rule.test, test, {}):
                applies, value, bits = rule.formula(bound, facts_of, 0)
                if applies:
                    yield substitute(rule.subject, bound), rule.facts(value, bits, test.width)

    def choice(self, term: Term) -> Term | None:
        """The operand that a select, a minimum or the like takes, if that is known."""
        forms = [term] if term.op == "select" else []
        for rule in (each for each in _rules(term.width)[1] if each.instance.left.op == term.op):
            forms += (rule.build(bound, fold) for bound in matches(rule.instance.left, term, {}))
        for condition, then, otherwise in (each.args for each in forms if not term.lanes):
            if (truth := self.truth(condition)) is not None:
                return then if truth else otherwise
        return None


def without_negation(condition: Term) -> tuple[Term, bool]:
    """A negated comparison's own test, and whether it was one."""
    is_flipped = condition.op == "xor" and condition.args[1] is condition.like(1)
    return (
        (condition.args[0], True)
        if is_flipped and condition.args[0].op in COMPARISONS
        else (condition, False)
    )


def as_comparison(condition: Term, is_set: bool) -> tuple[Term, bool]:
    """A comparison, and whether it holds when the condition is, or is not, set."""
    test, is_negated = without_negation(condition)
    if test.op in COMPARISONS:
        return test, is_set != is_negated
    return compare("eq", test, 0, test.width), not is_set
