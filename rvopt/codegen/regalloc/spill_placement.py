"""Spill placement: puts a spilled variable's reloads and stores where they run least, by a minimum cut."""

from __future__ import annotations

from functools import cache

from rvopt.codegen.regalloc.coalesce import Web
from rvopt.codegen.regalloc.live_ranges import Allocation, LiveBlock, LiveEdge, LiveRange, Segment
from rvopt.codegen.regalloc.min_cut import NEVER, SINK, SOURCE, Link, source_side


@cache
def _adding(amount: int) -> bytes:
    """A table for `translate`."""
    return bytes((count + amount) % 256 for count in range(256))


def bounds(live: LiveRange) -> list[int]:
    """The points between which a live range's gaps lie. An end that goes on is just outside the block."""
    block = live.block
    marks = [live.start - (live.start == block.start), *live.uses]
    return [*marks, live.end + 1] if live.end == block.end else marks


def _divide(live: LiveRange, gaps: set[int], reloaded_last: bool = False) -> None:
    """Leaves the value out of its register in these gaps, and perhaps reloads it for the block's exit."""
    marks, segments, start = bounds(live), [], live.start
    for index in sorted(gaps):
        if start <= marks[index]:
            segments.append(Segment(live, start, marks[index]))
        start = marks[index + 1]
    if reloaded_last:
        start = live.end - 1
    live.segments = [*segments, Segment(live, start, live.end)] if start <= live.end else segments


def _edge_cost(edge: LiveEdge) -> int:
    """Spill code costs more on an edge than in a block, and more again on a critical edge."""
    critical = len(edge.source.successors) > 1 and len(edge.target.predecessors) > 1
    return edge.weight * (24 if critical else 18) + 2


def _block_cost(block: LiveBlock) -> int:
    return block.weight * 16


class SpillPlacer:
    def __init__(self, state: Allocation, evicted: dict[LiveRange, set[int]], capacity: list[int]) -> None:
        self.evicted = evicted
        for live, gaps in evicted.items():
            _divide(live, gaps)
        self.room = bytearray(most - held for most, held in zip(capacity, state.pressure(), strict=True))

    def settle(self, variable: Web) -> bool:
        """Whether the variable needs a slot."""
        ranges, remade = [segment.range for segment in variable.segments], bool(variable.remat)
        self._count(ranges, _adding(variable.size))
        placement = _VariablePlacement(ranges, {live: self._full_gaps(live) for live in ranges})
        spilled = any(placement.out.values())
        if spilled:
            placement.place_reloads(self.room)
            if not remade:
                placement.place_stores()
            placement.drop_idle_segments()
        for live in ranges:
            _divide(live, placement.out[live], live in placement.reloaded_last)
            if spilled:
                live.segments = [segment for segment in live.segments if not _is_needless(segment, remade)]
        self._count(ranges, _adding(-variable.size))
        return spilled and not remade

    def _count(self, ranges: list[LiveRange], change: bytes) -> None:
        room = self.room
        for live in ranges:
            for segment in live.segments:
                room[segment.start : segment.end + 1] = room[segment.start : segment.end + 1].translate(
                    change
                )

    def _full_gaps(self, live: LiveRange) -> set[int]:
        if live not in self.evicted:
            return set()
        marks = bounds(live)
        return {
            gap for gap in self.evicted[live] if min(self.room[marks[gap] + 1 : marks[gap + 1]]) < live.size
        }


def _is_needless(segment: Segment, remade: bool) -> bool:
    """An argument is loaded straight into its register, and an unread rematerialized value is not made."""
    if segment.start != segment.end:
        return False
    live = segment.range
    return remade if segment.start == live.start else segment.start in live.block.bindings


class _VariablePlacement:
    """Live range i is node 2i + 2 at its start, and node 2i + 3 at its end."""

    def __init__(self, ranges: list[LiveRange], out: dict[LiveRange, set[int]]) -> None:
        self.out = out
        self.reloaded_last: set[LiveRange] = set()
        self.ranges = [live for live in ranges if _enters(live) or _leaves(live)]
        self.inner = [live for live in ranges if not _enters(live) and out[live]]
        self.node = {live: 2 * index + 2 for index, live in enumerate(self.ranges)}
        self.count = 2 * len(self.ranges) + 2
        self.dirty = [False] * self.count  # Where the slot does not hold the value yet.
        # What each edge brings: the variable itself, or None for something else.
        self.flows: list[tuple[LiveRange | None, LiveEdge, LiveRange]] = []
        self.copied: list[tuple[LiveRange, LiveEdge]] = []  # Where it is the argument for another variable.
        for live in self.ranges:
            for edge in live.block.predecessors if _enters(live) else ():
                source = edge.source.ranges.get(edge.copies.get(live.value, live.value))
                self.flows.append((source if source in self.node else None, edge, live))
            for edge in live.block.successors if _leaves(live) else ():
                for parameter, argument in edge.copies.items():
                    if argument == live.value and edge.target.ranges.get(parameter) not in self.node:
                        self.copied.append((live, edge))

    def place_reloads(self, room: bytearray) -> None:
        """The source's side of the cut is memory."""
        links = [
            (self.node[old] + 1, self.node[new], _edge_cost(edge)) for old, edge, new in self.flows if old
        ]
        links += [(self.node[live] + 1, SINK, edge.weight * 12) for live, edge in self.copied]
        for live, head in self.node.items():
            block, tail, out = live.block, head + 1, self.out[live]
            if not block.framed:
                links += [(head, SINK, NEVER), (tail, SINK, NEVER)]
                continue
            late = (
                _block_cost(block) + block.weight + 1
                if min(room[block.end - 1 : block.end + 1]) >= live.size
                else NEVER
            )
            if live.uses and live.uses[-1] == block.end - 1:
                late = NEVER
            if _enters(live):
                if 0 in out:
                    links.append((SOURCE, head, NEVER))
                links.append((head, SINK, _block_cost(block)) if live.uses else (head, tail, late))
            if _leaves(live) and len(live.uses) in out and not _passes(live):
                links.append((SOURCE, tail, late))
        in_memory = source_side(self.count, links)
        for live, head in self.node.items():
            out, last = self.out[live], len(live.uses)
            if _enters(live) and in_memory[head]:
                out.add(0)
            if _leaves(live) and in_memory[head + 1]:
                out.add(last)
            elif _leaves(live) and last in out:
                self.reloaded_last.add(live)

    def place_stores(self) -> None:
        """The source's side of the cut is where the register is ahead of the slot."""
        links: list[Link] = []
        for old, edge, new in self.flows:
            cost = _edge_cost(edge) if edge.source.framed or edge.target.framed else NEVER
            links.append((self.node[old] + 1 if old else SOURCE, self.node[new], cost))
        for live, head in self.node.items():
            cost = _block_cost(live.block) if live.block.framed else NEVER
            if not _enters(live):
                if not self.out[live]:
                    links.append((SOURCE, head + 1, cost))
            elif self.out[live]:
                links.append((head, SINK, NEVER if 0 in self.out[live] else cost + 1))
            elif _leaves(live):
                links.append((head, head + 1, cost + 1))
        dirty = self.dirty = source_side(self.count, links)
        for old, edge, new in self.flows:
            if (not old or dirty[self.node[old] + 1]) and not dirty[self.node[new]]:
                edge.stores.append(new.value)
        for live, head in self.node.items():
            live.clean = _enters(live) and not dirty[head]
            if not live.clean:
                live.stored = bool(self.out[live]) or (_leaves(live) and not dirty[head + 1])
        for live in self.inner:
            live.stored = True

    def drop_idle_segments(self) -> None:
        """Frees the register wherever neither a use nor a store will read it."""
        sources: dict[LiveRange, list[LiveRange]] = {}
        for old, _, new in self.flows:
            if old:
                sources.setdefault(new, []).append(old)
        wanted = {live for live, _ in self.copied}
        wanted.update(s for s, head in self.node.items() if self.dirty[head + 1] or not s.block.framed)
        pending = [
            live
            for live, head in self.node.items()
            if _enters(live) and 0 not in self.out[live] and (live.uses or live in wanted or self.dirty[head])
        ]
        entering = set(pending)
        while pending:
            for live in sources.get(pending.pop(), ()):
                wanted.add(live)
                if _passes(live) and not self.out[live] and live not in entering:
                    entering.add(live)
                    pending.append(live)
        for live in self.ranges:
            if _leaves(live) and live not in wanted and not (_passes(live) and live in entering):
                self.out[live].add(len(live.uses))
                self.reloaded_last.discard(live)


def _enters(live: LiveRange) -> bool:
    return live.start == live.block.start


def _leaves(live: LiveRange) -> bool:
    return live.end == live.block.end


def _passes(live: LiveRange) -> bool:
    return _enters(live) and not live.uses
