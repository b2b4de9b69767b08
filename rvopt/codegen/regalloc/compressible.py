"""What an instruction's registers must be for it to compress."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from rvopt.isel.riscv.compressed import COMMUTATIVE, compress
from rvopt.isel.riscv.op import A0, ZERO, Op, Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import OPPOSITE, MachineInstr
from rvopt.mir.registers import FIRST_VIRTUAL

POPULAR = range(8, 16)  # What the three-bit fields of compressed instructions can name.
NO_REGISTERS, POPULAR_REGISTERS, ANY_REGISTERS = range(3)
_UNPOPULAR = 28


@dataclass(frozen=True)
class ShortForm:
    """The registers that will do: in general, and where the result takes its first operand's."""

    apart: int
    tied: int
    commutes: bool


def short_form(instr: MachineInstr, target: Target) -> ShortForm:
    # Most of the frame is near enough.
    immediate = (
        8 if isinstance(instr.immediate, FrameAddress) else 0 if instr.name in OPPOSITE else instr.immediate
    )
    if not isinstance(immediate, int | None) or min(instr.defs, default=FIRST_VIRTUAL) < FIRST_VIRTUAL:
        return ShortForm(NO_REGISTERS, NO_REGISTERS, False)
    fixed = tuple(source if source < FIRST_VIRTUAL else None for source in instr.uses)
    return _probe(instr.name, bool(instr.defs), fixed, immediate, target.xlen, target.extensions)


@lru_cache(maxsize=4096)
def _probe(
    name: str,
    has_result: bool,
    fixed: tuple[Register | None, ...],
    immediate: int | None,
    xlen: int,
    extensions: frozenset[str],
) -> ShortForm:
    target = Target(xlen, extensions, "")

    def fits(first: Register, tied: bool) -> bool:
        sources = iter(range(first + (not tied), first + 1 + len(fixed)))
        registers = tuple(next(sources) if source is None else source for source in fixed)
        return compress(Op(name, first if has_result else None, registers, immediate), target) is not None

    apart, tied = (ANY_REGISTERS if fits(_UNPOPULAR, tied) else int(fits(A0, tied)) for tied in (False, True))
    return ShortForm(apart, tied, name in COMMUTATIVE and ZERO not in fixed)


def is_short(instr: MachineInstr, target: Target) -> bool:
    """Whether it is no longer than a move, given an argument register."""
    return not target.has("zca") or short_form(instr, target).apart != NO_REGISTERS
