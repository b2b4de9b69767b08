"""Proof in steps, for terms too large for one query.

Samples suggest which parts of the right term equal which parts of the left. Each such equality is proved
with what the two parts share replaced by fresh variables, and then the left part stands in for the right
one. Working up from the leaves, the two terms become one.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import reduce

from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import COMMUTATIVE
from rvopt.rewrite.term import Term, apply, compare, concat, mask, postorder, resize, var
from rvopt.verify.conditions import Interval, bits_for, literals, within
from rvopt.verify.goal import PROVED, TRUE, UNDECIDED, Budget, Goal, Verdict
from rvopt.verify.integers import Integers
from rvopt.verify.samples import Column, Samples, by_samples

_TRIALS = 48
_WORDS = (32, 64)
_MOST_CANDIDATES = 3
_MOST_EXPANSIONS = 64
_MOST_GIVEN_TERMS = 400
_TERM_COST = 100
_LEFT, _RIGHT = 1, 2
_CASTS = ("zext", "sext", "trunc", "concat")


class Steps:
    """Keeps the equalities that it has proved, which hold for all inputs within `bounds`, for later goals."""

    def __init__(
        self, decide: Callable[[Goal], Verdict], budget: Budget, bounds: Mapping[Term, Interval]
    ) -> None:
        self._decide, self._budget, self._bounds = decide, budget, bounds
        self.samples = Samples(_TRIALS, bounds)
        self._integers = Integers((), bounds, signed_inputs=(), bitwise=False)
        self._depths: dict[Term, tuple[int, int]] = {}
        self._merged: dict[Term, Term] = {}
        self._offers: dict[int, dict[Column, list[Term]]] = {}  # By width, then by values.

    def offer(self, root: Term) -> None:
        """Lets the parts of this term stand in for the parts of later ones."""
        for term in postorder([root], self._merged):
            self._merged[term] = term
            if not term.is_const:
                self._list(term)

    def _list(self, term: Term) -> None:
        words = [(word, at) for word in _WORDS if term.width > word for at in range(0, term.width, word)]
        for view in term, *(resize(apply("lshr", term, at) if at else term, word) for word, at in words):
            self._offers.setdefault(view.width, {}).setdefault(self.samples.of(view), []).append(view)

    def merged(self, root: Term) -> Term:
        """An equal term, made of offered parts as far as that could be proved."""
        for term in postorder([root], self._merged):
            rebuilt = fold(term.with_args([self._merged[arg] for arg in term.args]))
            if (
                rebuilt.op in COMMUTATIVE
                and (swapped := rebuilt.with_args(rebuilt.args[::-1])) in self._merged
            ):
                rebuilt = rebuilt if rebuilt in self._merged else swapped
            if rebuilt not in self._merged:
                self._merged[rebuilt] = self._match(rebuilt)
            self._merged[term] = self._merged[rebuilt]
        return self._merged[root]

    def plainly_equal(self, left: Term, right: Term) -> bool:
        return (
            self.samples.of(left) == self.samples.of(right) and self._integers.equal(left, right).least == 1
        )

    def bounded(self, goal: Goal) -> Goal:
        bounds = [within(term, self._bounds[term]) for term in goal.inputs if term in self._bounds]
        return (
            Goal(goal.left, goal.right, reduce(Term.__and__, bounds, compare("ne", goal.given, 0)))
            if bounds
            else goal
        )

    def decide(self, goal: Goal) -> Verdict:
        """Never refutes, but where no part was replaced by a variable."""
        self.offer(goal.left)
        return self.joined(Goal(goal.left, self.merged(goal.right), goal.given))

    def _match(self, term: Term) -> Term:
        if not term.args or term.op in _CASTS:
            return term
        values = self.samples.of(term)
        for width in sorted((width for width in self._offers if width <= term.width), reverse=True):
            low = tuple([value & mask(width) for value in values])
            if min(low) == max(low):
                break
            for part in self._offers[width].get(low, [])[:_MOST_CANDIDATES]:
                if self._budget.left <= 0:
                    return term
                extensions = (resize(part, term.width, extension) for extension in ("zext", "sext"))
                whole = next((each for each in extensions if self.samples.of(each) == values), None)
                if whole:
                    if self.joined(Goal(whole, term)) is PROVED:
                        return whole
                elif width >= 8 and self.joined(Goal(part, resize(term, width))) is PROVED:
                    return concat(resize(apply("lshr", term, width), term.width - width), part)
        return term

    def joined(self, goal: Goal) -> Verdict:
        """Decides the goal with as much of it replaced by variables as leaves it true."""
        if self.plainly_equal(goal.left, goal.right):
            return PROVED
        for cuts in self._frontiers(goal):
            if self._budget.left <= 0:
                break
            general = self.bounded(self._generalized(goal, cuts) if cuts else goal)
            self._budget.left -= _TERM_COST * len(general.terms)
            verdict = by_samples(general, _TRIALS)
            if verdict.status == "undecided":
                verdict = self._decide(general)
            if verdict.status != "refuted" or not cuts:
                return verdict
        return UNDECIDED

    def _depth(self, root: Term) -> tuple[int, int]:
        for term in postorder([root], self._depths):
            depth = 1 + max((self._depths[arg][0] for arg in term.args), default=0)
            self._depths[term] = depth, len(self._depths)
        return self._depths[root]

    def _frontiers(self, goal: Goal) -> Iterator[list[Term]]:
        """The highest terms that both sides use, then ever lower ones, and at last none."""
        opened: set[Term] = set()
        while len(opened) <= _MOST_EXPANSIONS and (cuts := self._shared(goal, opened)):
            yield cuts
            opened.update(cuts[: 1 + len(opened) // 3])
        yield []

    def _shared(self, goal: Goal, opened: Container[Term]) -> list[Term]:
        sides: dict[Term, int] = {}
        heap: list[tuple[int, int, Term]] = []

        def reach(term: Term, side: int) -> None:
            if term not in sides and term.args:
                depth, serial = self._depth(term)
                heapq.heappush(heap, (-depth, serial, term))
            sides[term] = sides.get(term, 0) | side

        reach(goal.left, _LEFT)
        reach(goal.right, _RIGHT)
        cuts = []
        while heap:
            term = heapq.heappop(heap)[2]
            if sides[term] == _LEFT | _RIGHT and term.op not in _CASTS and term not in opened:
                cuts.append(term)
            else:
                for arg in term.args:
                    reach(arg, sides[term])
        return cuts

    def _generalized(self, goal: Goal, cuts: Sequence[Term]) -> Goal:
        """A goal that implies this one: each cut is a variable, of which only its bounds are known."""
        replacements, given = {}, TRUE
        for index, term in enumerate(cuts):
            replacements[term], bounds = self._variable(f"cut {index}", term)
            given = bounds if given is TRUE else given if bounds is TRUE else given & bounds
        general = Goal(goal.left, goal.right).substituted(replacements)
        for term, holds in literals(goal.given):
            part = Goal(term, term).substituted(replacements)
            if len(part.terms) <= _MOST_GIVEN_TERMS and any(each in general.inputs for each in part.inputs):
                given &= compare("ne" if holds else "eq", part.left, 0)
        return Goal(general.left, general.right, given)

    def _variable(self, name: str, term: Term) -> tuple[Term, Term]:
        """A term that can take every value of this one, and a condition that the value meets."""
        width = term.width
        unsigned, twos = self._integers.unsigned(term), self._integers.signed(term)
        ones = self._integers.ones(term)
        least, most = unsigned.least, min(unsigned.most, ones)
        if twos.most - twos.least < most - least:
            least, most = twos.least, twos.most
        narrow = var(name, bits_for((least, most)))
        value = resize(narrow, width, "sext" if least < 0 else "zext")
        return value & ones if ones & ones + 1 else value, within(narrow, (least, most))
