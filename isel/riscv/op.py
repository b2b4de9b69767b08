"""Registers, and single instructions with their operands."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# 0 to 31 are x0 to x31, and those from FIRST_VIRTUAL are virtual.
Register = int
ZERO, RA, SP, GP, TP, T0, T1, T2, FP, S1, A0, A1 = range(12)
FIRST_VIRTUAL = 64


@dataclass(frozen=True)
class SymbolPart:
    """An immediate that the linker fills in: a symbol's whole address, or a part for `lui` or its user."""

    part: Literal["whole", "hi", "lo"]
    symbol: str
    offset: int = 0


@dataclass(frozen=True)
class FrameAddress:
    """An immediate that is relative to the frame. Its instruction's base register is SP until the
    frame is laid out.

    `slot` is one of the function's slots; `incoming` starts at the caller's SP (variadic registers are
    saved just below); `outgoing` holds the stack arguments of calls.
    """

    area: Literal["slot", "incoming", "outgoing"]
    index: int = 0
    offset: int = 0


@dataclass(frozen=True)
class VectorFields:
    """A vector instruction's own registers and numbers, as assembly orders them. They are settled."""

    numbers: tuple[int, ...] = ()
    masked: bool = False


Immediate = int | SymbolPart | FrameAddress | VectorFields


@dataclass(frozen=True)
class Op:
    """A row of the instruction table, with `sources` as (rs1, rs2, rs3); or one of these:

    - `mv`: a copy, which the allocator tries to remove.
    - `la`: a symbol's whole address by auipc, through the GOT where the symbol needs that.
    - `alloca`, `stacksave`, `stackrestore`: before the frame is laid out. `alloca` takes a size that is a
      multiple of 16, and its immediate is the alignment.
    - A vector instruction, by its mnemonic, with `VectorFields` as the immediate.
    - `call`, `tail`: after allocation, with the callee as the immediate.

    The immediate of `lui` is its 20-bit field, unsigned. The others are as assembly writes them.
    """

    name: str
    result: Register | None = None
    sources: tuple[Register, ...] = ()
    immediate: Immediate | None = None
    volatile: bool = False  # A load that may not be dropped, or pass another.
