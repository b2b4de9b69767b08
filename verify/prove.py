"""Decides whether two terms are equal."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rewrite.evaluate import Program
from rewrite.operators import to_primitives
from rewrite.term import Term, const, mask, postorder
from verify.bits import bit_query
from verify.solver import solve

Status = Literal["proved", "refuted", "undecided"]


@dataclass(frozen=True)
class Verdict:
    status: Status
    values: dict[Term, int] = field(default_factory=dict)  # A counterexample, confirmed by the evaluator.


def prove(left: Term, right: Term, given: Term | None = None, effort: float = 1) -> Verdict:
    done: dict[Term, Term] = {}
    goal = [to_primitives(term, done) for term in (left, right, given or const(1, 1))]
    inputs = [term for term in postorder(goal) if not term.args and not term.is_const]
    answer = solve(bit_query(goal[0], goal[1], goal[2], inputs), int(effort * 3_000_000))
    if answer.status == "sat":
        values = [value & mask(term.width) for value, term in zip(answer.model, inputs, strict=True)]
        first, second, holds = Program(goal, inputs)(*values)
        if holds and first != second:
            return Verdict("refuted", dict(zip(inputs, values, strict=True)))
    return Verdict("proved" if answer.status == "unsat" else "undecided")
