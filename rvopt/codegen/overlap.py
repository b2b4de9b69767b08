"""Whether two machine accesses may share a byte."""

from __future__ import annotations

from collections.abc import Hashable

from rvopt.isel.riscv.op import SymbolPart
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import FLOAT_LOADS, FLOAT_STORES, LOADS, STORES, MachineInstr

SIZES = {name: size for (size, _), name in LOADS.items()} | {name: size for size, name in STORES.items()}
_ALL_SIZES = SIZES | {
    name: bits // 8 for table in (FLOAT_LOADS, FLOAT_STORES) for bits, name in table.items()
}


def _place(access: MachineInstr) -> tuple[Hashable, int] | None:
    """A base and an offset."""
    match access.immediate if access.name in _ALL_SIZES else None:
        case int(offset):
            return access.uses[0], offset
        case FrameAddress(area, index, offset):
            return (area, index), offset
        case SymbolPart("lo", symbol, offset):
            return (access.uses[0], symbol), offset
    return None


def may_overlap(one: MachineInstr, other: MachineInstr) -> bool:
    """A register that both read must hold the same value for both."""
    first, second = _place(one), _place(other)
    if not first or not second or first[0] != second[0]:
        return True
    return first[1] < second[1] + _ALL_SIZES[other.name] and second[1] < first[1] + _ALL_SIZES[one.name]
