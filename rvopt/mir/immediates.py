"""What an instruction carries besides its registers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rvopt.ir.assembly import AssemblyText
from rvopt.isel.riscv.op import Register, SymbolPart
from rvopt.mir.convention import Convention


@dataclass(frozen=True)
class FrameAddress:
    """An address in the frame. Its instruction's base register is SP until the frame is laid out.

    `slot` is one of the function's slots, and `spill` one of the allocator's words. `incoming` starts at the
    caller's SP, with the variadic registers just below. `outgoing` holds the stack arguments of calls.
    """

    area: Literal["slot", "spill", "incoming", "outgoing"]
    index: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Callee:
    symbol: str | None  # None if its address is the last use.
    convention: Convention = field(hash=False)


@dataclass(frozen=True)
class JumpTable:
    """Its entries have 4 bytes: addresses under medlow, and otherwise offsets from the table's start."""

    name: str
    entries: tuple[int, ...]  # Indexes of the block's successors.


@dataclass(frozen=True)
class FrameNote:
    """A call-frame directive, named as in assembly less `.cfi_`: def_cfa(register, offset),
    def_cfa_offset(offset), offset(register, offset), restore(register) or register(register, its holder)."""

    name: str
    operands: tuple[int, ...] = ()


@dataclass(frozen=True)
class SaveRoutine:
    """Routines that save and restore RA and the first saved registers, `count` in all, in `size` bytes."""

    save: str
    restore: str
    count: int
    size: int


class StackWord(NamedTuple):
    base: Register
    offset: int


@dataclass(frozen=True, eq=False)
class CutPoint:
    """Where a join of the SSA form starts in allocated code. Every cycle passes one.

    The code after it relies on nothing but what it lists, so a proof may start there.
    """

    block: int
    in_cycle: bool  # It may be the only one in a cycle.
    # Where each live virtual register is, if the function is to be verified. One that is nowhere is
    # rematerialized where it is needed.
    places: dict[Register, tuple[Register | FrameAddress | StackWord, ...]] = field(default_factory=dict)
    depth: int = 0  # How far SP is below the caller's, but for `alloca` and realignment.
    saved: dict[Register, int] = field(default_factory=dict)  # By offset from the caller's SP.


class VectorNeed(NamedTuple):
    """What a vector instruction needs of vl and vtype."""

    lanes: int = 0  # 0 for any but none.
    sew: int = 8
    other_sews: Literal["none", "wider", "any"] = "any"
    keeps_tail: bool = False
    keeps_masked: bool = False


class VectorInfo(NamedTuple):
    """A vector instruction's uses are its sources in assembly's order, then any mask, then any tied value."""

    sources: tuple[int | None, ...]  # For each source field a number, or None for the next use.
    need: VectorNeed | None = None
    masked: bool = False
    rounding: int | None = None  # What it needs of vxrm.


Immediate = (
    AssemblyText
    | int
    | str
    | SymbolPart
    | FrameAddress
    | Callee
    | JumpTable
    | FrameNote
    | CutPoint
    | VectorInfo
)
