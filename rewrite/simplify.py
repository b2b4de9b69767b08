"""Simplifies terms by their known and demanded bits, outside the e-graph.

The rules are rules/identities.rules, rules/demands.rules and rules/undemanded.rules.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.facts import PROVED_WIDTHS, Analysis
from rvopt.rewrite.library import builtin
from rvopt.rewrite.match import FactsOf, Formula, Rewrite, matches
from rvopt.rewrite.term import Term, const, mask
from rvopt.rewrite.widths import FACTS


@cache
def _rewrites(name: str, op: str, width: int, with_facts: bool = True) -> list[Rewrite]:
    if width not in PROVED_WIDTHS:
        return []
    rules = [rule for rule in builtin(name) if rule.root_operator == op]
    instances = [rule.at(width) for rule in rules if with_facts or not rule.mentions(FACTS)]
    return [Rewrite(instance) for instance in instances if instance and instance.can_apply]


def apply_identities(term: Term, make: Callable[[Term], Term], facts_of: FactsOf | None = None) -> Term:
    """The first identity that fits the term, if any. `make` simplifies what that builds."""
    for rewrite in _rewrites("identities", term.op, term.width, facts_of is not None):
        if (bound := rewrite.match(term, facts_of)) is not None:
            return rewrite.build(bound, make, facts_of)
    return term


def _is_word_operation(term: Term) -> bool:
    return bool(term.args) and not term.lanes and all(arg.width == term.width for arg in term.args)


def simplifier(analysis: Analysis | None) -> Callable[[Term], Term]:
    """A step for `transform` that folds constants and applies the identities."""

    def make(term: Term) -> Term:
        folded = fold(term)
        if folded is not term or not _is_word_operation(term):
            return folded
        if analysis and (facts := analysis.of(term)).least == facts.most:
            return const(facts.least, term.width)
        return apply_identities(term, make, analysis.of if analysis else None)

    return make


@cache
def _demands(op: str, width: int) -> list[tuple[Rewrite, Formula]]:
    found = []
    for rewrite in _rewrites("demands", op, width):
        instance = rewrite.instance
        masks = [part.args[1] if part.op == "and" else part.like(-1) for part in instance.right.args]
        found.append((rewrite, Formula(instance.given, *masks)))
    return found


def operand_demands(term: Term, demanded: int, analysis: Analysis) -> list[int]:
    """For each operand, the bits on which the term's demanded bits depend."""
    if _is_word_operation(term):
        for rewrite, formula in _demands(term.op, term.width):
            pattern = rewrite.instance.left
            for bound in matches(pattern, term, {}):
                applies, *masks = formula(bound, analysis.of, demanded)
                if applies:
                    return masks if bound[pattern.args[0]] is term.args[0] else masks[::-1]
    return [demanded if term.op == "trunc" else mask(arg.width) for arg in term.args]


def without_undemanded(term: Term, bits: int, analysis: Analysis) -> Term:
    """A simpler term that agrees with this one on the demanded bits, or the term itself."""
    while bits != mask(term.width) and _is_word_operation(term):
        before = term
        for rewrite in _rewrites("undemanded", term.op, term.width):
            if (bound := rewrite.match(term, analysis.of, bits)) is not None:
                term = rewrite.build(bound, fold, analysis.of, bits)
                break
        # A shift that has dropped one part of its operand may drop another.
        if not term.op == before.op == "lshr" or term is before:
            break
    return term
