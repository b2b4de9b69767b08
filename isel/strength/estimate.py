"""Sums the cost model's prices over a term that has no instructions yet, to rank candidates for proof."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache

from rvopt.isel.constants import price, provides, setting
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.strength.chains import Chains
from rvopt.rewrite.term import Term, mask, signed, substitute, var

WORD = mask(32)

_estimators: dict[Hashable, Estimator] = {}


def estimator_for(costs: Costs) -> Estimator:
    key = setting(costs)
    return _estimators.get(key) or _estimators.setdefault(key, Estimator(costs))


class Estimator:
    def __init__(self, costs: Costs) -> None:
        self.costs, self.xlen = costs, costs.target.xlen
        self.speed = not costs.for_size
        self.simple = costs.of("add")
        self.fused = tuple(shift for shift in (1, 2, 3) if self.has(f"sh{shift}add"))
        self._chains, self._x = Chains(self.fused), var("multiplicand", self.xlen)
        self._chain, self.scaling = cache(self._find_chain), cache(self._scaling)

    def has(self, name: str) -> bool:
        return provides(name, self.costs)

    def of(self, term: Term, constants: bool = True) -> int:
        """The cost with shared work counted once. Without `constants`, they are taken to be in registers."""
        total, seen, pending = 0, set(), [term]
        while pending:
            each = pending.pop()
            if each in seen:
                continue
            seen.add(each)
            if each.is_const:
                total += self._constant(each.value) if constants else 0
            elif each.args:
                cost, operands = self._cover(each)
                total += cost
                pending += operands
        return total

    def _constant(self, value: int) -> int:
        built = price(value, self.costs)
        return min(built, self.costs.of("pooled")) if self.xlen == 64 else built

    def _cover(self, term: Term) -> tuple[int, tuple[Term, ...]]:
        """The cost of the term's top, and the operands that this needs in registers.

        The cost model prices one operator. Only the pairs that the candidates count on are seen as one.
        """
        op, x, y = term.op, term.args[0], term.args[-1]
        if shifted := self._fuses(term):
            return self.costs.of("sh1add"), (shifted.args[0], x if shifted is y else y)
        if op == "signext" and y.value == 32 and x.op in ("add", "sub", "shl", "mul") and not self._fuses(x):
            return 0, (x,)
        if op in ("shl", "lshr") and y.is_const and is_low_word(x) and (op == "lshr" or y.value >= 32):
            return self.costs.of("slli" if op == "shl" else "srliw", y.value % 32), x.args[:1]
        return self.costs.of_operator(term, self.has)

    def _fuses(self, term: Term) -> Term | None:
        """The operand of a sum whose shift comes with the addition."""
        shifts = [
            a for a in term.args if a.op == "shl" and a.args[1].is_const and a.args[1].value in self.fused
        ]
        return shifts[0] if term.op == "add" and shifts else None

    def chain(self, x: Term, multiplier: int) -> Term | None:
        """Shifts and additions for a signed multiplier, if they cost less than multiplying."""
        form = self._chain(multiplier)
        return form and substitute(form, {self._x: x})

    def _find_chain(self, multiplier: int) -> Term | None:
        limit = self.of(self._x * multiplier)
        unlimited = self.speed and not self.has("mul")
        form = self._chains.times(self._x, multiplier, None if unlimited else (limit - 1) // self.simple)
        return form if form and (unlimited or self.of(form) < limit) else None

    def _scaling(self, multiplier: int) -> int:
        """What a multiplier adds to the cost of adding or subtracting a term."""
        size = abs(signed(multiplier, self.xlen))
        if size <= 1 or size in [1 << shift for shift in self.fused]:
            return 0
        return self.of(self._chain(signed(size, self.xlen)) or self._x * size)


def is_low_word(term: Term) -> bool:
    return term.width == 64 and term.op == "and" and term.args[1].is_const and term.args[1].value == WORD
