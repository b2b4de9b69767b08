"""The target's instructions as functions of arrays, forwards and backwards, all from their meanings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Literal

import numpy as np

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.instruction import ImmediateField
from rvopt.isel.search.arrays import Array, Operation, WordArrays, noise, words_of
from rvopt.isel.search.meanings import Meanings
from rvopt.rewrite.operators import COMPARISONS
from rvopt.rewrite.term import Term, const, postorder, variables

# How the register operands are drawn. A pick takes a branch and two values.
Shape = Literal["unary", "commutative", "ordered", "ternary", "pick"]
MAX_COUNT_BITS = 6  # Narrower immediates are enumerated, and wider ones solved for.


class Opcode:
    """An instruction. Its operands are registers, then the immediate if it has one."""

    def __init__(self, name: str, meanings: Meanings, words: WordArrays) -> None:
        self.name, self.words, self._costs = name, words, meanings.costs
        row = meanings.costs.rows.get(name)
        self.is_branch = row is not None and row.kind == "branch"
        self.is_custom = row is not None and row.custom
        self.field: ImmediateField | None = row.immediate if row and not self.is_branch else None
        self.operands, meaning = meanings.pattern(name)
        self.registers = len(self.operands) - (self.field is not None)
        for operand in self.operands:
            if operand not in variables(meaning):  # Results must have the shape of all the operands.
                meaning |= operand & 0
        self.meaning = words.written_out(meaning)
        self.run: Operation = words.compile(self.meaning, self.operands)
        self.cost = cache(self._cost)
        self.least_cost = self.cost(1 if self.field else None)
        self._inverse = cache(self._find_inverse)

    def _cost(self, immediate: int | None) -> int:
        if self.name == "pick":
            return self._costs.of_pick(computes_arm=True)
        return self._costs.of(self.name, immediate, from_zero=self.is_branch)

    @property
    def has_count(self) -> bool:
        return self.field is not None and self.field.bits <= MAX_COUNT_BITS and not self.field.signed

    @property
    def gives_flag(self) -> bool:
        return self.meaning.op in COMPARISONS

    @cached_property
    def shape(self) -> Shape:
        if self.registers != 2:
            return "unary" if self.registers == 1 else "pick" if self.name == "pick" else "ternary"
        samples = self.words.word(np.concatenate([noise(8), np.arange(2, dtype=np.uint64)]))
        table = self.run(samples[:, None], samples[None, :])
        return "commutative" if (table == table.T).all() else "ordered"

    def term(self, operands: Sequence[Term], immediate: int = 0) -> Term:
        rest = [const(immediate, self.words.width)] if self.field else []
        return Term(f"rv.{self.name}", self.words.width, (*operands, *rest))

    def invertible(self, place: int) -> bool:
        return self._inverse(place) is not None

    def operand_for(self, place: int, wanted: Array, other: Array, constant: bool = False) -> Array:
        """The operand at `place` that gives `wanted` beside `other`, where one does.

        If it must be `constant`, there is one for all the vectors, which run along the first axis.
        """
        words = self.words
        for op, side, sibling, merge in self._inverse(place) or ():
            beside = sibling(other)
            found = words.operand_for(op, side, wanted, beside[: len(wanted)] if beside.ndim else beside)
            assert found is not None
            wanted = merge(found) if constant and merge else found
        return wanted[:1] if constant else wanted

    def _find_inverse(self, place: int) -> list[tuple[str, int, Operation, Operation | None]] | None:
        """The steps from the result down to an operand that occurs once."""
        if len(self.operands) > 2:
            return None
        words, hole, term, steps = self.words, self.operands[place], self.meaning, []
        other = self.operands[1 - place] if len(self.operands) == 2 else hole
        while term is not hole:
            sides = [side for side, arg in enumerate(term.args) if hole in postorder([arg])]
            probe = words.array([1])
            if len(sides) != 1 or words.operand_for(term.op, sides[0], probe, probe) is None:
                return None
            sibling = term.args[0 if sides[0] else -1] if len(term.args) > 1 else term.like(0)
            merge = words.merger(term.op) if variables(sibling) else None
            steps.append((term.op, sides[0], words.compile(sibling, [other]), merge))
            term = term.args[sides[0]]
        return steps


class Opcodes:
    """Every instruction that the search may meet or use."""

    def __init__(self, meanings: Meanings) -> None:
        self.meanings = meanings
        self.costs: Costs = meanings.costs
        self.words = words_of(self.costs.target.xlen)
        self.by_name = {name: Opcode(name, meanings, self.words) for name in meanings.names}
        self.computing = [opcode for opcode in self if opcode.registers and not opcode.is_branch]
        self.branches = [opcode for opcode in self if opcode.is_branch]
        self.least_cost = meanings.least_cost

    def __iter__(self) -> Iterator[Opcode]:
        return iter(self.by_name.values())

    def of(self, term: Term) -> Opcode:
        return self.by_name[term.op[3:]]

    def evaluate(self, terms: Sequence[Term], values: dict[Term, Array]) -> None:
        """Add the machine terms, operands first, to the values of their inputs."""
        for term in terms:
            if term.is_const:
                values[term] = self.words.array([term.value])
            else:
                values[term] = self.of(term).run(*[values[arg] for arg in term.args])


opcodes_of = cache(Opcodes)
