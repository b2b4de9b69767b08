"""Looks for a counterexample by propagation-based local search (Niemetz, Preiner and Biere).

Each move takes a condition that is not met, and passes the value that it needs down to one input.
"""

from __future__ import annotations

from random import Random

from rvopt.rewrite.operators import PRIMITIVES
from rvopt.rewrite.term import Term, compare, mask, postorder, signed
from rvopt.verify.conditions import literals
from rvopt.verify.goal import UNDECIDED, Goal, Verdict, is_input


class LocalSearch:
    def __init__(self, goal: Goal) -> None:
        self._goal, self._random = goal, Random(0)
        self._wanted = [(compare("eq", goal.left, goal.right), False), *literals(goal.given)]
        self._values: dict[Term, int] = {}
        self._users: dict[Term, list[Term]] = {each: [] for each in goal.inputs}  # Direct or not, in order.
        self._inputs: dict[Term, set[Term]] = {}
        for term in postorder([goal.given, *(each for each, _ in self._wanted)]):
            self._inputs[term] = (
                {term} if is_input(term) else {x for arg in term.args for x in self._inputs[arg]}
            )
            if term.args:
                self._evaluate([term])
                for each in self._inputs[term]:
                    self._users[each].append(term)
            else:
                self._values[term] = term.value if term.is_const else self._any(term.width)

    def run(self, moves: int) -> Verdict:
        """A later run goes on from where this one stops."""
        values = self._values
        for _ in range(moves):
            unmet = [(term, holds) for term, holds in self._wanted if bool(values[term]) != holds]
            if not unmet:
                return self._goal.tested([values[each] for each in self._goal.inputs])
            term, target = self._random.choice(unmet)
            self._move(term, int(target))
        return UNDECIDED

    def _evaluate(self, terms: list[Term]) -> None:
        values = self._values
        for term in terms:
            args = term.args
            if len(args) == 2:
                found = PRIMITIVES[term.op](args[1].width, values[args[0]], values[args[1]])
            else:
                found = PRIMITIVES[term.op](args[-1].width, *[values[arg] for arg in args])
            values[term] = found & (1 << term.width) - 1

    def _move(self, term: Term, target: int) -> None:
        while term.args:
            ways = [
                (arg, needed)
                for at, arg in enumerate(term.args)
                if self._inputs[arg]
                and (needed := self._operand(term, at, target) & mask(arg.width)) != self._values[arg]
            ]
            if not ways:
                return
            term, target = self._random.choice(ways)
        if not term.is_const:
            self._values[term] = target
            self._evaluate(self._users[term])

    def _any(self, width: int) -> int:
        bits = self._random.getrandbits
        return bits(width) if not bits(2) else bits(1 + bits(8) % width)

    def _operand(self, term: Term, at: int, target: int) -> int:
        """A value of one operand that gives the target, or at least is a step towards it."""
        args, random = term.args, self._random
        own, other, width = self._values[args[at]], self._values[args[at - 1]], args[at].width
        match term.op:
            case "and":
                return target | own & ~other
            case "or":
                return target & (own | ~other)
            case "xor":
                return target ^ other
            case "add":
                return target - other
            case "sub":
                return other - target if at else target + other
            case "mul" if other:
                low = (other & -other).bit_length() - 1
                exact, rounded = (target >> low) * pow(other >> low, -1, 1 << width), signed(target, width)
                return exact if random.getrandbits(1) else rounded // signed(other, width)
            case "eq":
                return other if target else other ^ (self._any(width) or 1)
            case "ult" | "slt":
                return self._ordered(term, at, bool(target))
            case "select":
                taken = 1 if self._values[args[0]] else 2
                if at:
                    return target if at == taken else own
                is_better = self._values[args[3 - taken]] == target or not self._inputs[args[taken]]
                return int(not own) if is_better or random.getrandbits(1) else own
            case "shl" if not at:
                return target >> other % width | own & ~(mask(width) >> other % width)
            case "lshr" | "ashr" if not at:
                return target << other % width | own & mask(other % width)
            case "udiv" | "sdiv" if not at:
                return target * other + random.randrange(other or 1)
            case "zext" | "sext":
                fits = PRIMITIVES[term.op](width, target & mask(width)) & mask(term.width) == target
                return target if fits or random.getrandbits(1) else self._any(width)
            case "trunc":
                return target | own & ~mask(term.width)
            case "concat":
                return target if at else target >> args[1].width
        return self._any(width)

    def _ordered(self, term: Term, at: int, holds: bool) -> int:
        width = term.args[0].width
        bias = (term.op == "slt") << width - 1
        other = self._values[term.args[1 - at]] ^ bias
        is_above = holds == bool(at)
        room = (mask(width) - other if is_above else other) - holds
        if room < 0:
            return self._any(width)
        distance = holds + (self._any(width) % (room + 1) if self._random.getrandbits(2) else 0)
        return (other + distance if is_above else other - distance) ^ bias
