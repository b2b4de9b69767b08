"""Machine terms as operators on words, and the bits that each instruction needs of its operands."""

from __future__ import annotations

from functools import cache, lru_cache
from hashlib import blake2b

from rvopt.isel.riscv.costs import Costs
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.simplify import operand_demands
from rvopt.rewrite.term import Term, mask, postorder, select, substitute, transform, var


class Meanings:
    """For the instructions in `names`. To the search, the result of any other is an input."""

    def __init__(self, costs: Costs) -> None:
        self.costs, self.width = costs, costs.target.xlen
        branches = [name for name, row in costs.rows.items() if row.kind == "branch"]
        self.names = [*costs.available, *branches, "pick"]
        self.known = frozenset(f"rv.{name}" for name in self.names)
        self.branches = frozenset(f"rv.{name}" for name in branches)
        self.least_cost = min(
            costs.of(name, 1) for name, row in costs.available.items() if "rs1" in row.operands
        )
        target = costs.target
        self.identity = repr(
            (target.xlen, sorted(target.extensions), list(costs.rows.values()), costs.options)
        )
        self.identity = blake2b(self.identity.encode()).hexdigest()
        self.pattern = cache(self._pattern)
        self._demands = lru_cache(maxsize=1 << 14)(self._find_demands)

    def _pattern(self, name: str) -> tuple[list[Term], Term]:
        """An instruction's operands, and its meaning over them."""
        row = self.costs.rows.get(name)
        operands = [var(each, self.width) for each in (row.operands if row else ("rs1", "rs2", "rs3"))]
        meaning = row.meaning(*operands) if row else select(*operands)
        if any(term.width != self.width for term in postorder([meaning])):
            from rvopt.isel.rulebook import legalizer

            (meaning,) = legalizer(self.costs.target).split(meaning)
        return operands, meaning

    def of(self, term: Term, done: dict[Term, Term] | None = None) -> Term:
        return transform(term, self._write_out, {} if done is None else done)

    def _write_out(self, term: Term) -> Term:
        if term.op not in self.known:
            return term
        operands, meaning = self.pattern(term.op[3:])
        return substitute(meaning, dict(zip(operands, term.args, strict=True)))

    def demands(self, term: Term, demanded: int) -> list[int]:
        """For each operand, the bits on which the demanded bits of the result depend."""
        if term.op not in self.known:
            return [mask(arg.width) for arg in term.args]
        return self._demands(
            term.op[3:], tuple([arg if arg.is_const else None for arg in term.args]), demanded
        )

    def _find_demands(self, name: str, constants: tuple[Term | None, ...], demanded: int) -> list[int]:
        operands, meaning = self.pattern(name)
        meaning = substitute(
            meaning, {each: fixed for each, fixed in zip(operands, constants, strict=True) if fixed}
        )
        needed, nothing_known = {meaning: demanded}, Analysis({})
        for term in reversed(postorder([meaning])):
            for arg, bits in zip(term.args, operand_demands(term, needed[term], nothing_known), strict=True):
                needed[arg] = needed.get(arg, 0) | bits
        return [needed.get(each, 0) for each in operands]
