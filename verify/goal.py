"""What the prover's methods work on, and what they answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from rvopt.rewrite.evaluate import Program, fold
from rvopt.rewrite.term import Term, const, mask, postorder, transform, var

Status = Literal["proved", "refuted", "undecided"]
TRUE = const(1, 1)


@dataclass(frozen=True)
class Verdict:
    status: Status
    values: dict[Term, int] = field(default_factory=dict)  # A counterexample, confirmed by the evaluator.


PROVED, UNDECIDED = Verdict("proved"), Verdict("undecided")


@dataclass
class Budget:
    """What is left to spend, in Z3's resource units. Other work is charged at about its worth in those."""

    left: int

    @contextmanager
    def share(self, most: int) -> Iterator[Budget]:
        """A smaller budget, whose spending comes out of this one."""
        part = Budget(allowed := min(self.left, most))
        try:
            yield part
        finally:
            self.left -= allowed - part.left


def first_decided(attempts: Iterable[Verdict]) -> Verdict:
    """Given a generator, makes no attempt after the first that succeeds."""
    return next((verdict for verdict in attempts if verdict.status != "undecided"), UNDECIDED)


def is_input(term: Term) -> bool:
    return not term.args and not term.is_const


@dataclass(frozen=True)
class Goal:
    """Terms of primitives: `left` equals `right` wherever `given` is not zero."""

    left: Term
    right: Term
    given: Term = TRUE

    @cached_property
    def terms(self) -> list[Term]:
        return postorder([self.left, self.right, self.given])

    @cached_property
    def inputs(self) -> list[Term]:
        return [term for term in self.terms if is_input(term)]

    @cached_property
    def _program(self) -> Program:
        return Program([self.left, self.right, self.given], self.inputs)

    def tested(self, values: Sequence[int]) -> Verdict:
        """Refuted if these values of the inputs show it. No other route leads to that verdict."""
        values = [value & mask(term.width) for value, term in zip(values, self.inputs, strict=True)]
        left, right, given = self._program(*values)
        if given and left != right:
            return Verdict("refuted", dict(zip(self.inputs, values, strict=True)))
        return UNDECIDED

    def fresh(self, number: int, width: int) -> Term:
        """A variable that the goal does not have."""
        return var(f"{max((term.name for term in self.inputs), key=len, default='')}'{number}", width)

    def substituted(self, replacements: Mapping[Term, Term]) -> Goal:
        done = dict(replacements)
        return Goal(*(transform(term, fold, done) for term in (self.left, self.right, self.given)))
