"""Registers, and the concrete instruction that the encoder takes and the decoder gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Register = int  # 0 to 31 are x0 to x31, and 32 to 63 are f0 to f31, as in DWARF.
F0 = 32
ZERO, RA, SP, GP, TP, T0, T1, T2, FP, S1, A0, A1 = range(12)
REGISTER_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *(f"t{number}" for number in range(3, 7)),
    *(f"ft{number}" for number in range(8)),
    *("fs0", "fs1"),
    *(f"fa{number}" for number in range(8)),
    *(f"fs{number}" for number in range(2, 12)),
    *(f"ft{number}" for number in range(8, 12)),
)


@dataclass(frozen=True)
class SymbolPart:
    """An immediate that the linker fills in: a symbol's whole address, or a part for `lui` or its user.

    The parts named `tprel` are those of a thread-local symbol's offset from TP.
    """

    part: Literal["whole", "hi", "lo", "tprel_hi", "tprel_add", "tprel_lo"]
    symbol: str
    offset: int = 0


@dataclass(frozen=True)
class VectorFields:
    """A vector instruction's vector registers and numbers, in the order of its assembly text."""

    numbers: tuple[int, ...] = ()
    masked: bool = False


@dataclass(frozen=True)
class Op:
    """A row of the instruction table, with `sources` as (rs1, rs2, rs3), or a vector instruction.

    The assembler also takes `call`, `tail`, `la`, `la.tls.ie`, `la.tls.gd` and a load, with a whole symbol
    as the immediate.
    The immediate of `lui` is its 20-bit field, unsigned. The others are as assembly writes them.
    """

    name: str
    result: Register | None = None
    sources: tuple[Register, ...] = ()
    immediate: int | SymbolPart | VectorFields | None = None
