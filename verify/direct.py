"""The methods that take a goal whole: the normal form, and one query in either translation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from math import inf

from rvopt.rewrite.term import Term
from rvopt.verify.arithmetic import integer_query
from rvopt.verify.bits import bit_query
from rvopt.verify.conditions import Interval, intervals, literals
from rvopt.verify.goal import PROVED, UNDECIDED, Budget, Goal, Verdict, first_decided
from rvopt.verify.integers import Integers
from rvopt.verify.polynomial import Polynomial
from rvopt.verify.solver import Query, solve

_QUERY_COST = 10_000  # A fresh context.
_EASY_LIMIT = 200_000
_TERM_COST = 150  # A term's normal form.
_INTEGER_WEIGHT = 8  # Z3 counts arithmetic on long numbers as it does a step of the SAT solver.
_SHORT_QUERY = 20_000  # Characters. Each of Z3's steps takes longer in a longer query.
_LONGEST_QUERY = 500_000
_MOST_INPUT_BITS = 256  # For the bitwise normal form.
_SIGNEDNESS = {"slt": 1, "ashr": 2, "sext": 4, "sdiv": 4, "srem": 4}
_SIGNEDNESS |= {"ult": -1, "lshr": -2, "zext": -4, "udiv": -4, "urem": -4}


def is_hard(term: Term) -> bool:
    """Whether bit-blasting makes a multiplier or a divider of it."""
    if term.op not in ("mul", "udiv", "urem", "sdiv", "srem"):
        return False
    operands = term.args if term.op == "mul" else term.args[1:]
    return not any(arg.is_const and abs(arg.signed_value).bit_count() <= 1 for arg in operands)


def _mixes_bits(term: Term) -> bool:
    if term.op in ("shl", "lshr", "ashr", "udiv", "urem", "sdiv", "srem"):
        return not term.args[1].is_const
    return term.op == "mul" and not any(arg.is_const for arg in term.args)


def _signed_inputs(goal: Goal) -> set[Term]:
    """Those that are used more as signed numbers. Where its own users do not say, the whole goal does."""
    votes = dict.fromkeys(goal.inputs, 0)
    total = 0
    for term in goal.terms:
        total += (vote := _SIGNEDNESS.get(term.op, 0))
        for arg in term.args:
            if arg in votes:
                votes[arg] += vote
    return {term for term, vote in votes.items() if (vote or total) > 0}


class _Translation:
    def __init__(self, goal: Goal, bitwise: bool) -> None:
        parts = literals(goal.given)
        integers = Integers(goal.inputs, intervals(parts), _signed_inputs(goal), bitwise)
        self.integers = integers
        wanted = [(integers.equal(goal.left, goal.right), (0, 0))]
        if wanted[0][0].least == 0:
            wanted += [(integers.is_zero(term), (1 - holds, 1 - holds)) for term, holds in parts]
        self.constraints: list[tuple[Polynomial, Interval]] = wanted + integers.bounds

    @property
    def is_impossible(self) -> bool:
        return any(max(e.least, least) > min(e.most, most) for e, (least, most) in self.constraints)


class Direct:
    def __init__(self, goal: Goal, budget: Budget) -> None:
        self.goal = goal
        self.budget = budget
        self._tried: dict[str, float] = {}  # For each query, the largest limit that is known not to help.

    @cached_property
    def is_hard(self) -> bool:
        return any(map(is_hard, self.goal.terms))

    @cached_property
    def counts_bits(self) -> bool:
        """Whether it has a population count, for which the bitwise normal form is the first thing to try."""
        return any(term.op == "popcount" for term in self.goal.terms)

    @cached_property
    def is_linear(self) -> bool:
        """Whether it is made of sums, comparisons and fields, so that the integer query loses nothing."""
        return not any(
            _mixes_bits(term) or (term.op in ("and", "or", "xor") and term.width > 1)
            for term in self.goal.terms
        )

    @cached_property
    def _translation(self) -> _Translation:
        self.budget.left -= _TERM_COST * len(self.goal.terms)
        return _Translation(self.goal, bitwise=False)

    def by_normal_form(self) -> Verdict:
        return PROVED if self.goal.left is self.goal.right or self._translation.is_impossible else UNDECIDED

    def by_bitwise_normal_form(self) -> Verdict:
        bits = sum(term.width for term in self.goal.inputs)
        if bits > _MOST_INPUT_BITS or any(map(_mixes_bits, self.goal.terms)) or self.budget.left <= 0:
            return UNDECIDED
        self.budget.left -= _TERM_COST * len(self.goal.terms) * bits // 8
        return PROVED if _Translation(self.goal, bitwise=True).is_impossible else UNDECIDED

    def by_bits(self, limit: int) -> Verdict:
        goal = self.goal
        return self._ask("bits", lambda: bit_query(goal.left, goal.right, goal.given, goal.inputs), limit, 1)

    def _by_integers(self, limit: int, linear: bool) -> Verdict:
        def query() -> Query:
            integers = self._translation.integers
            inputs = [integers.value(term) for term in self.goal.inputs]
            made, has_products = integer_query(
                integers.algebra, self._translation.constraints, inputs, linear
            )
            if not has_products:
                self._tried["products"] = inf
            return made

        return self._ask("linear" if linear else "products", query, limit, _INTEGER_WEIGHT)

    def _ask(self, name: str, query: Callable[[], Query], limit: int, weight: int) -> Verdict:
        if limit <= self._tried.get(name, 0) or self.budget.left <= 0:
            return UNDECIDED
        self._tried[name] = limit
        made = query()
        if made.logic == "integers":
            self.budget.left -= len(made.text)
            if len(made.text) > _LONGEST_QUERY:
                self._tried[name] = inf
                return UNDECIDED
            weight *= 1 + len(made.text) // _SHORT_QUERY
        answer = solve(made, max(min(limit, self.budget.left), _QUERY_COST) // weight)
        self.budget.left -= answer.spent * weight + _QUERY_COST
        if answer.status == "sat":
            self._tried[name] = inf
            return self.goal.tested(answer.model)
        return PROVED if answer.status == "unsat" else UNDECIDED

    def by_arithmetic(self, limit: int) -> Verdict:
        return first_decided(self._by_integers(limit, linear) for linear in (True, False))

    def by_queries(self, limit: int) -> Verdict:
        return first_decided(self._queries(limit))

    def _queries(self, limit: int) -> Iterator[Verdict]:
        """Each translation in turn, the likelier first."""
        if self.is_hard:
            yield self.by_arithmetic(limit)
        else:
            yield UNDECIDED if "bits" in self._tried else self.by_bits(min(limit, _EASY_LIMIT))
            yield self._by_integers(limit, linear=True)
        yield self.by_bits(limit)
