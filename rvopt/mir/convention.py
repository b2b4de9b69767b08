"""Calling conventions. Each machine function and each call has one.

Named floating-point arguments take floating-point registers while there are any. The other arguments are
numbered words: the first few are registers, and the rest lie on the stack in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from rvopt.isel.riscv.op import A0, A1, F0, FP, RA, S1, T0, T1, T2, Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.registers import BANKS

_ALLOCATION_ORDER = (*range(A0, A0 + 8), T1, T2, *range(28, 32), T0, FP, S1, *range(18, 28))
FLOAT_ARGUMENTS = tuple(range(F0 + 10, F0 + 18))
_SHARED = "shared"
_FLOAT_SAVED = tuple(F0 + number for number in (8, 9, *range(18, 28)))
_FLOAT_ORDER = (*FLOAT_ARGUMENTS, *range(F0, F0 + 8), *range(F0 + 28, F0 + 32), *_FLOAT_SAVED)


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
    float_bits: int = 0  # The most that a floating-point register passes, and that a saved one keeps.
    flen: int = 0  # The bits in a floating-point register.
    reserved: frozenset[Register] = frozenset()  # Never allocated, whatever a call may do to them.
    link: Register = RA

    @staticmethod
    def of(target: Target) -> Convention:
        """The psABI's."""
        return _standard(target.abi, target.word_bytes, target.flen, target.reserved)

    @cached_property
    def for_routines(self) -> Convention:
        """That of libgcc's word-wide multiplication and division, which change only integer registers."""
        return replace(self, name=f"{self.name}.routine", clobbers=self.clobbers.intersection(BANKS["x"]))

    @cached_property
    def private(self) -> Convention:
        """That of a function which saves only the two registers that a caller's frame may rest on."""
        kept = tuple(each for each in self.callee_saved if each in (FP, S1))
        clobbers = self.clobbers.union(self.callee_saved).difference(kept)
        return replace(self, name=f"{self.name}.private", callee_saved=kept, clobbers=clobbers)

    def narrowed(self, clobbers: frozenset[Register]) -> Convention:
        """That of a call whose callee is known to change only these."""
        if not clobbers.isdisjoint(self.callee_saved):
            return self.private.narrowed(clobbers)
        kept = self.clobbers - clobbers
        return (
            replace(self, name=f"{self.name}.{_digest(kept)}", clobbers=self.clobbers - kept)
            if kept
            else self
        )

    def shared(self, link: Register, clobbers: frozenset[Register]) -> Convention:
        """That of code which functions share: it works on their registers, and in their frames."""
        name = f"{_SHARED}{link}.{_digest(clobbers)}"
        return replace(self, name=name, arguments=(), results=(), clobbers=clobbers | {link}, link=link)

    @property
    def is_shared(self) -> bool:
        return self.name.startswith(_SHARED)

    @property
    def is_standard(self) -> bool:
        """Whether its name alone describes it."""
        abi = self.name.removesuffix(".routine")
        standard = _standard(abi, self.word_bytes, self.flen, self.reserved)
        return abi.startswith(("ilp32", "lp64")) and self in (standard, standard.for_routines)

    @cached_property
    def temporaries(self) -> tuple[Register, ...]:
        """The integer registers that a function may use without saving them, in allocation order."""
        return tuple(
            each for each in _ALLOCATION_ORDER if each in self.clobbers and each not in self.reserved
        )

    @cached_property
    def float_temporaries(self) -> tuple[Register, ...]:
        return tuple(register for register in _FLOAT_ORDER if register in self.clobbers)

    @property
    def float_saved(self) -> tuple[Register, ...]:
        return _FLOAT_SAVED if self.float_bits else ()

    def capacity_of(self, bank: str) -> tuple[int, int, int]:
        """How many values fit in all of a bank's registers, in those that calls keep, and in the others."""
        if bank == "x":
            return (
                len(self.callee_saved) + len(self.temporaries),
                len(self.callee_saved),
                len(self.temporaries),
            )
        # Saved registers that keep only a part of their bits hold no values.
        kept = len(self.float_saved) * (self.float_bits >= self.flen)
        return kept + len(self.float_temporaries), kept, len(self.float_temporaries)

    def float_registers(self, formats: Sequence[int], fixed: int | None = None) -> list[Register | None]:
        """For each argument or result, given `Passed.floating`, its floating-point register if it has one."""
        free = iter(FLOAT_ARGUMENTS)
        return [
            next(free, None)
            if 0 < bits <= min(self.float_bits, 64) and (fixed is None or at < fixed)
            else None
            for at, bits in enumerate(formats)
        ]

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


def _digest(registers: frozenset[Register]) -> str:
    return f"{sum(1 << each for each in registers):x}"


@cache
def _standard(abi: str, word_bytes: int, flen: int, reserved: frozenset[Register]) -> Convention:
    float_bits = {"f": 32, "d": 64, "q": 128}.get(abi[-1:], 0)
    floats = [each for each in _FLOAT_ORDER if flen and not (float_bits and each in _FLOAT_SAVED)]
    embedded = abi.endswith("e")
    usable = [register for register in _ALLOCATION_ORDER if register < (16 if embedded else 32)]
    saved = tuple(usable[usable.index(FP) :])
    return Convention(
        name=abi,
        arguments=tuple(range(A0, A0 + (6 if embedded else 8))),
        results=(A0, A1),
        callee_saved=tuple(register for register in saved if register not in reserved),
        clobbers=frozenset((RA, *usable, *floats, *BANKS["v"])).difference(saved),
        stack_alignment=word_bytes if embedded else 16,
        word_bytes=word_bytes,
        aligns_pairs=abi != "ilp32e",
        float_bits=float_bits,
        flen=flen,
        reserved=reserved,
    )
