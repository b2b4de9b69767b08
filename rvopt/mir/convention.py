"""The psABI's integer calling convention, which the float ABIs share for integers.

Arguments are numbered words: the first few are registers, and the rest lie on the stack in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rvopt.isel.riscv.op import A0, Register
from rvopt.isel.riscv.target import Target


@dataclass(frozen=True)
class Convention:
    registers: int
    word_bytes: int
    aligns_pairs: bool

    @staticmethod
    def of(target: Target) -> Convention:
        embedded = target.abi.endswith("e")
        return Convention(6 if embedded else 8, target.word_bytes, target.abi != "ilp32e")

    def positions(self, word_counts: Sequence[int], fixed: int | None = None) -> list[int]:
        """The number of each argument's first word, and then of the first free word."""
        found, free = [], 0
        for index, words in enumerate(word_counts):
            unnamed = fixed is not None and index >= fixed
            if words == 2 and self.aligns_pairs and (unnamed or free >= self.registers):
                free += free % 2
            found.append(free)
            free += words
        return [*found, free]

    def register(self, position: int) -> Register | None:
        return A0 + position if position < self.registers else None

    def stack_offset(self, position: int) -> int:
        """From the caller's SP. Negative for a register: where a variadic function saves it."""
        return (position - self.registers) * self.word_bytes
