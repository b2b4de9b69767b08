"""What an instruction's registers must be for it to compress."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from rvopt.codegen.regalloc.registers import Machine
from rvopt.isel.riscv.compressed import COMMUTATIVE, compress
from rvopt.isel.riscv.op import A0, FIRST_VIRTUAL, ZERO, FrameAddress, Op, Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.function import Condition

NO_REGISTERS, POPULAR_REGISTERS, ANY_REGISTERS = range(3)
_UNPOPULAR = 28


@dataclass(frozen=True)
class Terms:
    """The registers that will do: in general, and where the result takes its first operand's."""

    apart: int
    tied: int
    commutes: bool


def terms_for(step: Op | Condition, machine: Machine) -> Terms:
    if isinstance(step, Condition):
        step = Op(step.name, None, (step.left, step.right), 0)
    # Most of the frame is near enough.
    immediate = 8 if isinstance(step.immediate, FrameAddress) else step.immediate
    if not isinstance(immediate, int | None) or (step.result or FIRST_VIRTUAL) < FIRST_VIRTUAL:
        return Terms(NO_REGISTERS, NO_REGISTERS, False)
    fixed = tuple(source if source < FIRST_VIRTUAL else None for source in step.sources)
    return _probe(
        step.name, step.result is not None, fixed, immediate, machine.target.xlen, machine.target.extensions
    )


@lru_cache(maxsize=4096)
def _probe(
    name: str,
    has_result: bool,
    fixed: tuple[Register | None, ...],
    immediate: int | None,
    xlen: int,
    extensions: frozenset[str],
) -> Terms:
    target = Target(xlen, extensions, "")

    def fits(first: Register, tied: bool) -> bool:
        spare = iter(range(first + (not tied), first + 4))
        sources = tuple(next(spare) if source is None else source for source in fixed)
        return compress(Op(name, first if has_result else None, sources, immediate), target) is not None

    apart, tied = (ANY_REGISTERS if fits(_UNPOPULAR, tied) else int(fits(A0, tied)) for tied in (False, True))
    return Terms(apart, tied, name in COMMUTATIVE and ZERO not in fixed)


def is_short(op: Op, machine: Machine) -> bool:
    """Whether it is no longer than a move, given an argument register."""
    return not machine.compresses or terms_for(op, machine).apart != NO_REGISTERS
