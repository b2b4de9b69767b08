"""Calling conventions. Each machine function and each call has one.

Arguments are numbered words: the first few are registers, and the rest lie on the stack in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from rvopt.isel.riscv.op import A0, A1, FP, RA, S1, T0, T1, T2, Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.registers import BANKS

_ALLOCATION_ORDER = (*range(A0, A0 + 8), T1, T2, *range(28, 32), T0, FP, S1, *range(18, 28))


@dataclass(frozen=True)
class Convention:
    """A register that is neither callee-saved nor clobbered is never allocated."""

    name: str
    arguments: tuple[Register, ...]
    results: tuple[Register, ...]
    callee_saved: tuple[Register, ...]
    clobbers: frozenset[Register]  # With the argument and result registers, and RA.
    stack_alignment: int
    word_bytes: int
    aligns_pairs: bool

    @staticmethod
    def of(target: Target) -> Convention:
        """The psABI's integer convention, which the float ABIs share for integers."""
        return _standard(target.abi, target.word_bytes)

    @cached_property
    def for_routines(self) -> Convention:
        """That of libgcc's word-wide multiplication and division, which change no vector register."""
        return replace(self, name=f"{self.name}.routine", clobbers=self.clobbers.difference(BANKS["v"]))

    @property
    def is_standard(self) -> bool:
        """Whether its name alone describes it."""
        abi = self.name.removesuffix(".routine")
        standard = _standard(abi, self.word_bytes)
        return abi.startswith(("ilp32", "lp64")) and self in (standard, standard.for_routines)

    @cached_property
    def temporaries(self) -> tuple[Register, ...]:
        """The integer registers that a function may use without saving them, in allocation order."""
        return tuple(register for register in _ALLOCATION_ORDER if register in self.clobbers)

    @property
    def capacity(self) -> tuple[int, int, int]:
        """How many integers fit in all the registers, in those that calls keep, and in the others."""
        return len(self.callee_saved) + len(self.temporaries), len(self.callee_saved), len(self.temporaries)

    @property
    def registers(self) -> int:
        return len(self.arguments)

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
        return self.arguments[position] if position < self.registers else None

    def stack_offset(self, position: int) -> int:
        """From the caller's SP. Negative for a register: where a variadic function saves it."""
        return (position - self.registers) * self.word_bytes


@cache
def _standard(abi: str, word_bytes: int) -> Convention:
    embedded = abi.endswith("e")
    usable = [register for register in _ALLOCATION_ORDER if register < (16 if embedded else 32)]
    saved = tuple(usable[usable.index(FP) :])
    return Convention(
        name=abi,
        arguments=tuple(range(A0, A0 + (6 if embedded else 8))),
        results=(A0, A1),
        callee_saved=saved,
        clobbers=frozenset((RA, *usable, *BANKS["v"])).difference(saved),
        stack_alignment=word_bytes if embedded else 16,
        word_bytes=word_bytes,
        aligns_pairs=abi != "ilp32e",
    )
