"""A region's machine terms, cut into windows and changed in place, from the roots down."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from rvopt.isel.region import Root
from rvopt.isel.search.efforts import SearchEffort
from rvopt.isel.search.meanings import Meanings
from rvopt.isel.search.window import Window
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.term import Term, mask, postorder, substitute, transform, var

MAX_VALUES = 13  # With the inputs. Each one doubles the size of a table.
MAX_NEIGHBOURS = 12  # Of a value's users, those that are looked at.


class PlacedWindow(NamedTuple):
    window: Window
    inputs: dict[Term, Term]  # What each of the window's inputs stands for.


class MachineDag:
    """Visit `order`, and `replace` at will.

    A term's users come before it, so its demanded bits are final when it is visited. Nothing below it has
    changed yet, so the facts of its operands hold, though a replacement keeps only the demanded bits.
    """

    def __init__(
        self,
        roots: Sequence[Root],
        terms: Sequence[Term],
        meanings: Meanings,
        analysis: Analysis,
        invariant: Container[Term] | None,
    ) -> None:
        """In a loop, work on `invariant` variables and constants alone is hoisted, so it costs nothing."""
        self._terms, self._meanings, self._analysis = terms, meanings, analysis
        self._users: dict[Term, dict[Term | None, None]] = {}
        self._demanded: dict[Term, int] = {}
        self._constant: set[Term] = set()
        self._hoisted: set[Term] = set()
        self._invariant = invariant
        self._doomed: Term | None = None  # It dies with any of its users, since all are to be replaced.
        self._replaced: dict[Term, Term] = {}
        self._written_out: dict[Term, Term] = {}
        self.order = postorder(terms)[::-1]
        for term in terms:
            self._add(term, [None])
        for root, term in zip(roots, terms, strict=True):
            self._demanded[term] |= (
                root.demanded & mask(term.width) if root.use == "value" else mask(term.width)
            )
        for term in self.order:
            for arg, bits in zip(term.args, meanings.demands(term, self._demanded[term]), strict=True):
                self._demanded[arg] |= bits

    def _add(self, top: Term, users: Sequence[Term | None]) -> None:
        for term in postorder([top], self._users):
            self._users[term], self._demanded[term] = {}, 0
            for arg in term.args:
                self._users[arg][term] = None
            if term.is_const or (term.op in self._meanings.known and self._constant.issuperset(term.args)):
                self._constant.add(term)
            if self._invariant is not None and (
                term in self._invariant if term.op == "var" else self._hoisted.issuperset(term.args)
            ):
                self._hoisted.add(term)
        self._users[top].update(dict.fromkeys(users))

    def is_open(self, term: Term) -> bool:
        """Whether this is a live instruction on values, which a window may look into."""
        return term.op in self._meanings.known and term in self._users and term not in self._constant

    def is_worthwhile(self, term: Term) -> bool:
        return self.is_open(term) and term not in self._hoisted and self._demanded[term] != 0

    def _dies_with(self, term: Term, dying: Container[Term | None]) -> bool:
        is_last = term is self._doomed or all(user in dying for user in self._users[term])
        return is_last and term not in self._hoisted

    def cut_pair(self, shared: Term, effort: SearchEffort) -> dict[Term, PlacedWindow]:
        """If an instruction has just two users, and neither needs the other: a window for each, with it."""
        users = [each for each in self._users[shared] if each and self.is_worthwhile(each)]
        if len(users) != 2 or len(self._users[shared]) != 2 or not self.is_worthwhile(shared):
            return {}
        if not set(users).isdisjoint(postorder(arg for each in users for arg in each.args)):
            return {}
        self._doomed = shared
        cuts = {user: cut for user in users if (cut := self.cut(user, effort))}
        self._doomed = None
        return cuts if len(cuts) == 2 else {}

    def saving(self, replacements: Mapping[Term, Term]) -> int:
        """What would be saved with all of these in place. None of the new terms may use an old one."""
        done, price = dict(replacements), self._meanings.costs.of_term
        after = [transform(term, lambda same: same, done) for term in self._terms]
        old, new = (sum(map(price, postorder(each, self._hoisted))) for each in (self._terms, after))
        return old - new

    def cut(self, root: Term, effort: SearchEffort) -> PlacedWindow | None:
        inside, edge = self._cone(root, effort)
        inputs = [term for term in edge if term not in self._constant]
        if not inputs or len(inputs) > effort.inputs + 1 or any(each.width != root.width for each in edge):
            return None
        dying: dict[Term | None, None] = {root: None}
        terms = postorder([root], inputs)
        for term in terms[-2::-1]:
            if term.args and self._dies_with(term, dying):
                dying[term] = None
        values = [term for term in inside if term is not root] + [
            term for term in edge if term.args and term in self._constant
        ]
        values = (values + self._neighbours(root, [*inputs, *values], effort.shared))[
            : MAX_VALUES - len(inputs)
        ]
        names = {term: var(f"x{index}", term.width) for index, term in enumerate(inputs)}
        facts = tuple(self._analysis.of(self._meanings.of(term, self._written_out)) for term in inputs)
        renamed = dict(names)
        top, *offered = (transform(term, lambda same: same, renamed) for term in [root, *values])
        freed = tuple(renamed[term] for term in terms if term in dying)
        window = Window(top, self._demanded[root], tuple(names.values()), facts, tuple(offered), freed)
        return PlacedWindow(window, {name: term for term, name in names.items()})

    def _cone(self, root: Term, effort: SearchEffort) -> tuple[list[Term], list[Term]]:
        """The instructions nearest the root, first those that die with it; and the operands of all those."""
        inside, dying = [root], {root}
        edge = list(dict.fromkeys(root.args))
        shared = effort.shared
        while True:
            choices = []
            count = sum(term not in self._constant for term in edge)
            for place, term in enumerate(edge):
                if self.is_open(term):
                    new = [arg for arg in dict.fromkeys(term.args) if arg not in edge and arg not in inside]
                    growth = sum(arg not in self._constant for arg in new) - 1
                    dies = self._dies_with(term, dying)
                    allowed = len(dying) < effort.instructions if dies else shared > 0 and growth < 1
                    if term.op in self._meanings.branches:  # It is no value, so it cannot be an input.
                        choices.append((not dies, -2, place, new))
                    elif allowed and count + growth + (term.op == "rv.pick") <= effort.inputs:
                        choices.append((not dies, 0 if dies else growth, place, new))
            if not choices:
                return inside, edge
            stays, _, place, new = min(choices)
            inside.append(edge.pop(place))
            edge += new
            shared -= stays
            if not stays:
                dying.add(inside[-1])

    def _neighbours(self, root: Term, values: list[Term], most: int) -> list[Term]:
        """Other instructions that are computed from these values alone."""
        there, found = {root, *values}, list[Term]()
        for value in values:
            for user, _ in zip(self._users[value], range(MAX_NEIGHBOURS), strict=False):
                if user is None or user in there or user.op not in self._meanings.known or len(found) == most:
                    continue
                if user.op not in self._meanings.branches and all(
                    arg is not root and (arg in there or arg in self._constant) for arg in user.args
                ):
                    found.append(user)
                    there.add(user)
        return found

    def replace(self, old: Term, cut: PlacedWindow, answer: Term) -> Term | None:
        """Put the answer for a window in the place of its root, and return it."""
        new = substitute(answer, cut.inputs)
        if any(term in self._replaced for term in postorder([new], set(cut.inputs.values()))):
            return None
        self._add(new, list(self._users[old]))
        self._replaced[old] = new
        pending = [(new, self._demanded[old])]
        while pending:
            term, bits = pending.pop()
            if bits & ~self._demanded[term]:
                self._demanded[term] |= bits
                pending += zip(term.args, self._meanings.demands(term, self._demanded[term]), strict=True)
        dead = [old]
        while dead:
            term = dead.pop()
            del self._users[term]
            for arg in dict.fromkeys(term.args):
                del self._users[arg][term]
                dead += [arg] * (not self._users[arg])
        return new

    def result(self) -> list[Term]:
        done: dict[Term, Term] = {}
        pending = list(self._terms)
        while pending:
            term = pending[-1]
            parts = [self._replaced[term]] if term in self._replaced else term.args
            if missing := [part for part in parts if part not in done]:
                pending += missing
            else:
                done[term] = (
                    done[parts[0]] if term in self._replaced else term.with_args([done[arg] for arg in parts])
                )
                pending.pop()
        return [done[term] for term in self._terms]
