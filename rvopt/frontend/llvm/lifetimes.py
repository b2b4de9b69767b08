"""Which stack slots may be live together, from the lifetime markers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Marker(NamedTuple):
    slot: int
    is_start: bool


def lifetimes(graph: Mapping[int, Sequence[int]], markers: Mapping[int, Sequence[Marker]]) -> dict[int, int]:
    """`Slot.lifetime` for each slot that starts: a bit for each start at which it may be live."""
    entering, pending = dict.fromkeys(graph, 0), dict.fromkeys(graph)
    live_at: dict[tuple[int, int], int] = {}
    while pending:
        label = next(iter(pending))
        del pending[label]
        live = entering[label]
        for place, (slot, is_start) in enumerate(markers.get(label, ())):
            live = live | 1 << slot if is_start else live & ~(1 << slot)
            if is_start:
                live_at[label, place] = live
        for target in graph[label]:
            if live & ~entering[target]:
                entering[target] |= live
                pending[target] = None
    starts = list(dict.fromkeys(live_at.values()))
    started = {slot for found in markers.values() for slot, is_start in found if is_start}
    return {
        slot: sum((live >> slot & 1) << bit for bit, live in enumerate(starts)) for slot in sorted(started)
    }
