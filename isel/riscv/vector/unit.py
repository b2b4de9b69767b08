"""What a target's vector unit holds."""

from __future__ import annotations

from dataclasses import dataclass

from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import Term

WIDTHS = (8, 16, 32, 64)
LARGEST_GROUP = 8


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@dataclass(frozen=True)
class Unit:
    xlen: int
    vlen: int  # The least; 0 where there is no unit.
    elen: int
    has_wide_high: bool  # Multiply-high at 64 bits.

    @staticmethod
    def of(target: Target) -> Unit:
        elen = 64 if target.has("zve64x") else 32 if target.has("zve32x") else 0
        return Unit(target.xlen, target.vlen if elen else 0, elen, target.has("v"))

    @property
    def word(self) -> int:
        """The widest lane that one instruction moves to or from a scalar."""
        return min(self.xlen, self.elen)

    def has_lanes_of(self, width: int) -> bool:
        return width in (1, *WIDTHS) and width <= self.elen

    def fits(self, width: int, lanes: int, registers: int = LARGEST_GROUP) -> bool:
        return self.has_lanes_of(width) and max(width, 8) * lanes <= registers * self.vlen

    def registers(self, vector: Term) -> int:
        return max(1, power_of_two(vector.lanes) * vector.width // self.vlen)

    def ratio(self, lanes: int) -> int:
        """SEW over LMUL. It depends on the lane count alone, so any width can follow any other."""
        return min(self.elen, self.vlen // power_of_two(lanes))
