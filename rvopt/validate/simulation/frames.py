"""The stack frame while code is lifted. Its private words are places, as registers are."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce

from rvopt.isel.riscv.op import SP
from rvopt.isel.riscv.target import Target
from rvopt.midend.addresses import INCOMING
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, concat, resize, slot
from rvopt.validate import abi
from rvopt.validate.machine import normalized, split_sum
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.ssa import Places

REALIGNED = -3  # As a slot's number: what the caller's SP would be, if aligning SP had not moved it.


@dataclass(frozen=True)
class FrameLayout:
    areas: Sequence[range]  # What the source can reach through pointers, by offsets from the caller's SP.
    incoming_bytes: int


class Frame:
    """A cell is at most a word, and its place is its offset and its size."""

    def __init__(self, layout: FrameLayout, target: Target) -> None:
        self._layout, self._word, self._target = layout, target.word_bytes, target
        self.top, self._realigned = slot(INCOMING, target.xlen), slot(REALIGNED, target.xlen)
        self.lowest_area = min((each.start for each in layout.areas), default=0)
        self.realignment = (0, 0)  # The offset of SP when it was aligned, and the alignment.
        self._sizes = {target.word_bytes}
        self._highest_realigned, self._lowest_plain = -(1 << 62), 0

    def offset(self, address: Term) -> int | None:
        base, offset = split_sum(address)
        return offset if base is self.top or base is self._realigned else None

    def depth(self, places: Places) -> int:
        offset = self.offset(places.get(SP, self.top.like(0)))
        if offset is None or offset > 0:
            raise UnprovedError("the stack pointer is not a constant distance below the caller's")
        return -offset

    def realigned(self, value: Term) -> Term:
        """An address that is rounded down, as a distance from the base at which that does not move it."""
        if value.op == "shl" and value.args[0].op == "lshr" and value.args[0].args[1] is value.args[1]:
            address, count = value.args[0].args
            value = address & -(1 << count.value) if count.is_const and count.value < 31 else value
        if value.op != "and" or not value.args[1].is_const or split_sum(value.args[0])[0] is not self.top:
            return value
        found = split_sum(value.args[0])[1], -value.args[1].signed_value
        if found[1] < 2 or found[1].bit_count() != 1 or self.realignment not in (found, (0, 0)):
            return value
        self.realignment = found
        return normalized(self._realigned + found[0])

    def is_private(self, address: Term, size: int, places: Places) -> bool:
        offset = self.offset(address)
        if offset is None or not -self.depth(places) <= offset <= self._layout.incoming_bytes - size:
            return False
        if any(area.start < offset + size and offset < area.stop for area in self._layout.areas):
            return False
        if split_sum(address)[0] is self.top:
            self._lowest_plain = min(self._lowest_plain, offset)
        else:
            self._highest_realigned = max(self._highest_realigned, offset + size)
        is_aligned = not offset % size and size <= abi.stack_alignment(self._target)
        return is_aligned or self._target.unaligned

    def require_order(self) -> None:
        """Aligning SP moves the lower part of the frame down by an unknown amount."""
        slots = [area.stop for area in self._layout.areas if self.realignment[1]]
        if max([self._highest_realigned, *slots]) > self._lowest_plain:
            raise UnprovedError("the parts of its frame may overlap")

    def _overlapping(self, offset: int, size: int, places: Places) -> list[tuple[int, int]]:
        return [
            (start, length)
            for length in self._sizes
            for start in range(offset - length + 1, offset + size)
            if (start, length) in places
        ]

    def store(self, offset: int, value: Term, places: Places) -> None:
        size = value.width // 8
        for start, length in self._overlapping(offset, size, places):
            old = places.pop((start, length))
            for at in (at for at in range(start, start + length) if not offset <= at < offset + size):
                places[at, 1] = _part(old, at - start, 1)
                self._sizes.add(1)
        self._sizes.add(piece := min(size, self._word))
        for at in range(0, size, piece):
            places[offset + at, piece] = _part(value, at, piece)

    def load(self, offset: int, size: int, places: Places) -> Term | None:
        """None if some of it may hold anything."""
        if found := places.get((offset, size)):
            return found
        cells, parts, at = self._overlapping(offset, size, places), [], offset
        while at < offset + size:
            if not (covering := [cell for cell in cells if cell[0] <= at < sum(cell)]):
                return None
            start, length = max(covering, key=sum)
            count = min(start + length, offset + size) - at
            parts.append(_part(places[start, length], at - start, count))
            at += count
        if (
            len(parts) == 2
            and parts[0].op == "trunc"
            and parts[1] is _part(whole := parts[0].args[0], size // 2, size // 2)
        ):
            return resize(whole, 8 * size)
        return reduce(lambda low, high: fold(concat(high, low)), parts)

    def read(self, places: Places, place: Hashable) -> Term | None:
        return self.load(place[0], place[1], places) if isinstance(place, tuple) else places.get(place)

    def forget(self, offsets: range, places: Places) -> None:
        for place in [each for each in places if isinstance(each, tuple)] if offsets else ():
            if place[0] < offsets.stop and offsets.start < sum(place):
                del places[place]


def _part(value: Term, at: int, size: int) -> Term:
    return fold(resize(fold(apply("lshr", value, 8 * at)) if at else value, 8 * size))
