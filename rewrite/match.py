"""Applies rules to plain terms, for the passes that prepare them for the e-graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.operators import COMMUTATIVE
from rvopt.rewrite.rule import DEMANDED, Instance, is_constant_variable
from rvopt.rewrite.term import Term, const, postorder
from rvopt.rewrite.widths import FACTS

Bindings = dict[Term, Term]
FactsOf = Callable[[Term], Sequence[int]]


def matches(pattern: Term, term: Term, bound: Bindings) -> Iterator[Bindings]:
    """Each way to see the term as the pattern. Every part of the pattern is bound to what it matched."""
    if pattern in bound or pattern.is_const:
        if bound.get(pattern, pattern) is term:
            yield bound
    elif pattern.op == "var":
        if pattern.width == term.width and (term.is_const or pattern.name[0] != "#"):
            yield {**bound, pattern: term}
    elif pattern.op == term.op:
        yield from _match_all(pattern.args, term.args, {**bound, pattern: term})
        if term.op in COMMUTATIVE:
            yield from _match_all(pattern.args, term.args[::-1], {**bound, pattern: term})
    elif term.is_const and pattern.op in ("concat", "trunc"):
        width = pattern.args[0].width
        # A narrow constant is widened by its sign, which keeps it small; but truth stays 1.
        extended = term.signed_value if term.width > 1 else term.value
        values = (term.value >> width, term.value) if pattern.op == "concat" else (extended,)
        yield from _match_all(
            pattern.args, [const(value, width) for value in values], {**bound, pattern: term}
        )


def _match_all(patterns: Sequence[Term], terms: Sequence[Term], bound: Bindings) -> Iterator[Bindings]:
    if len(patterns) == 1:
        yield from matches(patterns[0], terms[0], bound)
        return
    for more in matches(patterns[0], terms[0], bound):
        yield from _match_all(patterns[1:], terms[1:], more)


def is_known(term: Term) -> bool:
    """Whether a rule is told this term's value when it matches."""
    return term.op in FACTS or is_constant_variable(term) or term.name == DEMANDED


def computed_parts(*roots: Term) -> dict[Term, None]:
    """The parts of a rule that are constants once it has matched, operands first."""
    found: dict[Term, None] = {}
    for term in postorder(roots):
        operator = term.args and not term.op.startswith("rv.") and term.op not in ("address", "test")
        if term.is_const or is_known(term) or (operator and all(arg in found for arg in term.args)):
            found[term] = None
    return found


class Formula:
    """Terms over a rule's constants, facts and demanded bits, ready to evaluate for a match."""

    def __init__(self, *results: Term) -> None:
        self._inputs = [term for term in postorder(results) if is_known(term)]
        self._program = Program(results, self._inputs)
        self._remembered: dict[tuple[int, ...], list[int]] = {}

    def __call__(self, bound: Bindings, facts_of: FactsOf | None, demanded: int) -> list[int]:
        values = tuple(
            facts_of(bound[term.args[0]])[FACTS.index(term.op)] & (1 << term.width) - 1
            if term.args and facts_of
            else demanded
            if term.name == DEMANDED
            else bound[term].value
            for term in self._inputs
        )
        if values not in self._remembered:
            if len(self._remembered) > 4096:
                self._remembered.clear()
            self._remembered[values] = self._program(*values)
        return self._remembered[values]


class Rewrite:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self._shape = [arg.op for arg in instance.left.args if arg.args and arg.op not in ("concat", "trunc")]
        self._shape += ["const" for arg in instance.left.args if arg.is_const or is_constant_variable(arg)]

    @cached_property
    def _condition(self) -> Formula:
        return Formula(self.instance.given)

    @cached_property
    def _right(self) -> tuple[list[Term], Formula, list[Term]]:
        right = self.instance.right
        computed = computed_parts(right)
        steps = postorder([right], computed)
        used = [term for term in [right, *(arg for step in steps for arg in step.args)] if term in computed]
        return used, Formula(*used), [step for step in steps if step.args]

    def match(self, term: Term, facts_of: FactsOf | None = None, demanded: int = 0) -> Bindings | None:
        if self._shape:
            operators = [arg.op for arg in term.args]
            if not all(op in operators for op in self._shape):
                return None
        for bound in matches(self.instance.left, term, {}):
            if self._condition(bound, facts_of, demanded)[0]:
                return bound
        return None

    def build(
        self,
        bound: Bindings,
        make: Callable[[Term], Term],
        facts_of: FactsOf | None = None,
        demanded: int = 0,
    ) -> Term:
        """The right side for a match. Each new term passes through `make`."""
        computed, formula, steps = self._right
        built = dict(bound)
        for term, value in zip(computed, formula(bound, facts_of, demanded), strict=True):
            built[term] = const(value, term.width)
        for step in steps:
            if step not in built or step is self.instance.left:
                built[step] = make(step.with_args([built[arg] for arg in step.args]))
        return built[self.instance.right]
