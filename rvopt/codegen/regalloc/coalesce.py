"""Coalescing: joins the segments that a move would connect into webs, which share one register."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from rvopt.codegen.regalloc.live_ranges import Allocation, LiveBlock, Segment
from rvopt.codegen.regalloc.rematerialize import Remat
from rvopt.isel.riscv.op import Register
from rvopt.mir.instruction import UNCONSTRAINED, MachineInstr


@dataclass(eq=False, slots=True)
class Web:
    segments: list[Segment]
    low: int
    bits: int  # Its points, counted from `low`.
    size: int
    register: Register | None = None
    remat: Remat = ()  # Of a variable that is rematerialized, and never stored.
    hints: list[tuple[int, Segment | Register]] = field(default_factory=list)  # The moves that are left.

    @staticmethod
    def of(segments: list[Segment]) -> Web:
        low, bits = min(segment.start for segment in segments), 0
        for segment in segments:
            bits |= (2 << segment.end - segment.start) - 1 << segment.start - low
        return Web(segments, low, bits, segments[0].range.size)

    @property
    def points(self) -> int:
        return self.bits << self.low

    def overlaps(self, other: Web) -> bool:
        first, second = (self, other) if self.low <= other.low else (other, self)
        return bool(first.bits >> second.low - first.low & second.bits)


Affinity = tuple[int, Segment, Segment | Register]  # What a move costs, if the two differ in their registers.


def segment_at(block: LiveBlock, value: Register, point: int) -> Segment | None:
    live = block.ranges.get(value)
    return live.at(point) if live else None


def affinities(state: Allocation, across_frames: bool) -> Iterator[Affinity]:
    for block in state.blocks:
        for point, bindings in block.bindings.items():
            for register, value in bindings:
                if segment := segment_at(block, value, point):
                    yield block.weight, segment, register
        for instr, point, _ in block.points:
            is_plain = instr.name != "mv" and instr.constraints is UNCONSTRAINED and not state.bank.has_groups
            if not is_plain and point not in block.bindings:
                yield from _operand_affinities(block, instr, point)
        for edge in block.predecessors:
            # A move on a critical edge may need a jump as well.
            critical = len(block.predecessors) > 1 and len(edge.source.successors) > 1
            weight = edge.weight * 5 // 4 if critical and not state.costs.for_size else edge.weight
            cut = across_frames and edge.source.framed != block.framed
            for value in [live.value for live in block.entering] if cut else edge.copies:
                old = segment_at(edge.source, edge.copies.get(value, value), edge.source.end)
                new = segment_at(block, value, block.start)
                if old and new:
                    yield weight, old, new


def _operand_affinities(block: LiveBlock, instr: MachineInstr, point: int) -> Iterator[Affinity]:
    rules = instr.constraints
    new = segment_at(block, instr.defs[0], point + 1) if instr.defs else None
    for index, value in enumerate(instr.uses):
        if not (old := segment_at(block, value, point)):
            continue
        if rules.fixed_uses and (register := rules.fixed_uses[index]):
            yield block.weight * 2, old, register
        elif new and index == rules.tied:
            yield block.weight * 4, old, new
        elif new and (instr.name == "mv" or old.range.size > new.range.size):
            yield block.weight, old, new


class Occupancy:
    """The points at which each register is taken."""

    def __init__(self, state: Allocation, across_frames: bool) -> None:
        bank = state.bank
        self.calls = sum(1 << point for point in state.calls)
        self.frameless = 0
        for block in state.blocks:
            if across_frames and not block.framed:
                self.frameless |= (2 << block.end - block.start) - 1 << block.start
        self.taken = dict.fromkeys(bank.temporaries, 0) | dict.fromkeys(
            bank.link + bank.saved, self.frameless
        )
        points: dict[frozenset[Register], int] = {}
        for point, lost in state.calls.items():
            points[lost] = points.get(lost, 0) | 1 << point
        for lost, bits in points.items():
            for register in lost & self.taken.keys():
                self.taken[register] |= bits

    def is_free(self, register: Register, points: int, size: int = 1) -> bool:
        taken = self.taken
        if register not in taken or taken[register] & points:
            return False
        return size == 1 or not (register % size or any(taken[register + at] & points for at in range(size)))

    def assign(self, web: Web, register: Register) -> None:
        web.register = register
        for each in range(register, register + web.size):
            self.taken[each] |= web.bits << web.low

    def release(self, web: Web) -> None:
        assert web.register is not None
        for each in range(web.register, web.register + web.size):
            self.taken[each] ^= web.bits << web.low
        web.register = None


def coalesce(groups: list[list[Segment]], wanted: list[Affinity], occupancy: Occupancy) -> list[Web]:
    """Costliest move first. A web that can have a fixed register is assigned it at once."""
    webs = [Web.of(group) for group in groups]
    web_of = {segment: web for web in webs for segment in web.segments}
    left = []
    # Between equals fixed registers come first, since those moves have no second chance.
    for affinity in sorted(wanted, key=lambda each: (-each[0], isinstance(each[2], Segment))):
        _, segment, other = affinity
        web = web_of[segment]
        if isinstance(other, Segment):
            if web is not web_of[other] and not _merge(web, web_of[other], web_of, occupancy):
                left.append(affinity)
        else:
            if web.register is None and occupancy.is_free(other, web.points, web.size):
                occupancy.assign(web, other)
            left.append(affinity)
    for weight, segment, other in left:
        if not isinstance(other, Segment):
            web_of[segment].hints.append((weight, other))
        elif not web_of[segment].overlaps(web_of[other]):
            web_of[segment].hints.append((weight, other))
            web_of[other].hints.append((weight, segment))
    return [web for web in webs if web.segments]


def _merge(web: Web, other: Web, web_of: dict[Segment, Web], occupancy: Occupancy) -> bool:
    if web.size != other.size or web.overlaps(other):
        return False
    if web.register is None and other.register is None:
        if occupancy.frameless and occupancy.calls:
            points = web.points | other.points
            if points & occupancy.frameless and points & occupancy.calls:
                return False
    elif web.register != other.register:
        fixed, loose = (web, other) if other.register is None else (other, web)
        assert fixed.register is not None
        if loose.register is not None or not occupancy.is_free(fixed.register, loose.points, loose.size):
            return False
        occupancy.assign(loose, fixed.register)
    if len(web.segments) < len(other.segments):
        web, other = other, web
    low = min(web.low, other.low)
    web.low, web.bits = low, web.bits << web.low - low | other.bits << other.low - low
    web.segments += other.segments
    web_of.update(dict.fromkeys(other.segments, web))
    other.segments = []
    return True


def find_variables(state: Allocation) -> list[Web]:
    """Coalesces whole values into variables. The values of a variable share a spill slot."""
    groups: dict[Register, list[Segment]] = {}
    for block in state.blocks:
        for value, live in block.ranges.items():
            groups.setdefault(value, []).extend(live.segments)
    # After a second return from setjmp, a value's slot must still hold it.
    wanted = [] if "returns-twice" in state.function.attributes else list(affinities(state, False))
    return coalesce(list(groups.values()), wanted, Occupancy(state, False))


def connected_segments(variable: Web) -> list[list[Segment]]:
    """A variable's segments, in groups that no spill, prologue or epilogue separates."""
    ranges = [segment.range for segment in variable.segments]
    framed = ranges[0].block.framed
    if all(
        segment.range.segments == [segment] and segment.range.block.framed == framed
        for segment in variable.segments
    ):
        return [variable.segments]
    group_of = {segment: [segment] for live in ranges for segment in live.segments}
    for live in ranges:
        block = live.block
        if new := live.at(block.start):
            for edge in block.predecessors:
                old = segment_at(edge.source, edge.copies.get(live.value, live.value), edge.source.end)
                if old in group_of and edge.source.framed == block.framed and old:
                    small, large = sorted((group_of[old], group_of[new]), key=len)
                    if small is not large:
                        large += small
                        group_of.update(dict.fromkeys(small, large))
    return list({id(group): group for group in group_of.values()}.values())
