"""The allocator's side table: numbered program points, and each value's live range in each block."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate

from rvopt.codegen.regalloc.banks import Bank
from rvopt.codegen.regalloc.rematerialize import Remat
from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock, MachineEdge
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import Binding, MachineInstr
from rvopt.mir.liveness import LiveSets

ONCE = 1 << 24  # The weight of what runs once for each call or, for size, of anything.


@dataclass(eq=False, slots=True)
class LiveEdge:
    edge: MachineEdge
    source: LiveBlock
    target: LiveBlock
    copies: dict[Register, Register]  # Those of the bank in hand.
    weight: int
    stores: list[Register] = field(default_factory=list)  # Values of the target that are spilled here.


@dataclass(eq=False, slots=True)
class LiveBlock:
    """Its start takes two points. An instruction reads at one point and writes at the next, but a call
    clobbers at the next and writes two points later."""

    block: MachineBlock
    weight: int
    framed: bool
    start: int
    end: int = 0
    points: list[tuple[MachineInstr, int, int]] = field(default_factory=list)  # Where each reads and writes.
    bindings: dict[int, list[Binding]] = field(default_factory=dict)  # Of transfers, at both those points.
    successors: list[LiveEdge] = field(default_factory=list)
    predecessors: list[LiveEdge] = field(default_factory=list)
    ranges: dict[Register, LiveRange] = field(default_factory=dict)
    entering: list[LiveRange] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class LiveRange:
    """Where a value is live within one block, ends included."""

    value: Register
    block: LiveBlock
    start: int
    end: int
    uses: list[int]
    size: int = 1  # In registers.
    segments: list[Segment] = field(default_factory=list)
    stored: bool = False  # It is written to its slot at the start,
    clean: bool = False  # or is there already.

    def at(self, point: int) -> Segment | None:
        segments = self.segments
        index = bisect_right(segments, point, key=_start) if len(segments) > 1 else len(segments)
        return found if index and (found := segments[index - 1]).start <= point <= found.end else None


@dataclass(eq=False, slots=True)
class Segment:
    """A part of a live range for which the value is in a register. A later one starts with a reload."""

    range: LiveRange
    start: int
    end: int
    register: Register | None = None


def _start(segment: Segment) -> int:
    return segment.start


class Allocation:
    """One run of the allocator. At first, every value is in a register throughout."""

    def __init__(
        self, bank: Bank, live: LiveSets, remats: dict[Register, Remat], values: set[Register]
    ) -> None:
        self.bank, self.function, self.costs, self.remats = bank, bank.function, bank.costs, remats
        self.slots: dict[Register, FrameAddress] = {}  # Of the values that are spilled.
        self.calls: dict[int, frozenset[Register]] = {}  # The registers that are lost at each such point.
        self.blocks: list[LiveBlock] = []
        for block in self.function.blocks:
            start, framed = self.blocks[-1].end + 1 if self.blocks else 0, block.framed or not bank.is_last
            self.blocks.append(LiveBlock(block, self.weight(block.frequency), framed, start))
            self._number(self.blocks[-1])
            self._find_ranges(self.blocks[-1], live[block] & values, values)
        by_block = {each.block: each for each in self.blocks}
        for source in self.blocks:
            for edge in source.block.successors:
                copies = {each: value for each, value in edge.copies.items() if each in values}
                link = LiveEdge(edge, source, by_block[edge.target], copies, self.weight(edge.frequency))
                source.successors.append(link)
                link.target.predecessors.append(link)

    def weight(self, frequency: float) -> int:
        return ONCE if self.costs.for_size else max(1, round(frequency * ONCE))

    def _number(self, block: LiveBlock) -> None:
        point = block.start + 2
        for instr in block.block.code:
            written = point + 1
            if instr.is_transfer:
                uses, defs = self.bank.bindings(instr)
                if instr.name not in ("entry", "ret", "tail"):
                    self.calls[written] = instr.clobbers.union(
                        register + offset
                        for register, value in (*uses, *defs)
                        for offset in range(self.bank.size(value))
                    )
                    written += 2
                block.bindings[point], block.bindings[written] = uses, defs
            block.points.append((instr, point, written))
            point = written + 1
        block.end = point - 1

    def _find_ranges(self, block: LiveBlock, leaving: set[Register], values: set[Register]) -> None:
        start = block.start
        ranges = block.ranges = {
            value: LiveRange(value, block, start, block.end, []) for value in sorted(leaving)
        }
        for instr, read, written in reversed(block.points):
            for value in instr.defs:
                if value in ranges:
                    ranges[value].start = written
                elif value in values:
                    ranges[value] = LiveRange(value, block, written, written, [])
            reads = [(value, read) for value in instr.uses]
            # A use that no result may overlap lasts until they are written.
            if instr.constraints.early_clobber and not instr.is_transfer:
                reads[:0] = [(instr.uses[index], written) for index in instr.constraints.early_clobber]
            for value, point in reads:
                if value in ranges:
                    uses = ranges[value].uses
                    if not uses or uses[-1] != point:
                        uses.append(point)
                elif value in values:
                    ranges[value] = LiveRange(value, block, start, point, [point])
        for live in ranges.values():
            live.uses.reverse()
            live.size, live.segments = self.bank.size(live.value), [Segment(live, live.start, live.end)]
        block.entering = [live for live in ranges.values() if live.start == start]

    def pressure(self) -> list[int]:
        """How many registers are taken at each point."""
        change = [0] * (self.blocks[-1].end + 2)
        for block in self.blocks:
            for live in block.ranges.values():
                for segment in live.segments:
                    change[segment.start] += live.size
                    change[segment.end + 1] -= live.size
        return list(accumulate(change))[:-1]

    def saving_cost(self) -> int:
        """The weight of saving and restoring one register."""
        edges = [edge for block in self.blocks if not block.framed for edge in block.successors]
        frames = sum(edge.weight for edge in edges if edge.target.framed) or self.blocks[0].weight
        return int(frames * self.costs.save_cost)
