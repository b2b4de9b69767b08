"""Whether two accesses may share a byte."""

from __future__ import annotations

from collections.abc import Iterable

from rvopt.ir.effects import Effect, Load, Store
from rvopt.midend.addresses import alignment_at, split_offset
from rvopt.rewrite.term import Term


def may_overlap(first: tuple[Term, int], first_size: int, second: tuple[Term, int], second_size: int) -> bool:
    """Each place is a base and an offset."""
    if first[0] is second[0]:
        return first[1] < second[1] + second_size and second[1] < first[1] + first_size
    kinds = {first[0].op, second[0].op}
    return not ("slot" in kinds and kinds <= {"slot", "symbol"})  # Two symbols may be aliases.


class Overlaps:
    """Learns from the effects that have run: different places within aligned words never meet."""

    def __init__(self, effects: Iterable[Effect] = ()) -> None:
        self._aligned: dict[Term, tuple[int, int]] = {}  # By base: an alignment, and the offset that has it.
        for effect in effects:
            self.add(effect)

    def add(self, effect: Effect) -> None:
        if isinstance(effect, Load | Store):
            base, offset = split_offset(effect.address)
            self._aligned[base] = max(self._aligned.get(base, (1, 0)), (effect.align, offset))

    def alignment(self, access: Load | Store) -> int:
        base, offset = split_offset(access.address)
        align, start = self._aligned[base]
        return max(access.align, alignment_at(align, offset - start))

    def may(self, first: Load | Store, second: Load | Store) -> bool:
        places = split_offset(first.address), split_offset(second.address)
        if not may_overlap(places[0], first.size, places[1], second.size):
            return False
        unit = min(self._aligned[base][0] for base, _ in places)
        one, other = (
            {(offset - self._aligned[base][1] + at) % unit for at in range(access.size)}
            for (base, offset), access in zip(places, (first, second), strict=True)
        )
        return not one.isdisjoint(other)
