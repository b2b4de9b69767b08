"""Rewrites each block on physical registers. It follows the plan where it can, and is right regardless.

Spilling left room for every value at every point. Groups that fit by count also fit in fact, once they are
packed from the largest to the smallest.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce
from operator import or_

from rvopt.codegen.regalloc.coalesce import Occupancy
from rvopt.codegen.regalloc.live_ranges import Allocation, LiveBlock, LiveEdge, Segment
from rvopt.codegen.regalloc.parallel_moves import Moves, MoveSequencer, Place, Source, fetch
from rvopt.codegen.regalloc.prespill import Prespilled
from rvopt.isel.riscv.op import RA, T0, Register
from rvopt.mir.immediates import Callee, CutPoint, FrameAddress, StackWord
from rvopt.mir.instruction import EPILOGUE, ORDERED, PROLOGUE, Binding, MachineInstr
from rvopt.mir.registers import FIRST_VIRTUAL

Holding = dict[Register, Register]  # Each value's register.
_RESULT = -1  # Stands for a value that is yet to be made.


def rewrite(state: Allocation, occupancy: Occupancy, prespilled: Prespilled, with_places: bool) -> None:
    function, bank = state.function, state.bank
    rewriter = _Rewriter(state, occupancy, prespilled, with_places)
    for block in state.blocks:
        rewriter.block(block)
    function.blocks = []
    for block in state.blocks:
        function.blocks.append(own := block.block)
        for edge in block.successors:
            instrs = rewriter.edge(edge)
            edge.edge.copies = {
                each: value for each, value in edge.edge.copies.items() if not bank.owns(each)
            }
            if own.jumps:
                own.instrs += instrs
            elif instrs:
                function.blocks.append(function.split_edge(edge.edge, instrs))
        if bank.is_last:
            own.framed, own.is_cut_point = True, False


class _Rewriter:
    def __init__(
        self, state: Allocation, occupancy: Occupancy, prespilled: Prespilled, with_places: bool
    ) -> None:
        self.state, self.bank, self.prespilled, self.with_places = state, state.bank, prespilled, with_places
        self.planned = occupancy.taken
        self.sequencer = MoveSequencer(state.bank)
        self.entering: dict[LiveBlock, Holding] = {}
        self.leaving: dict[LiveBlock, Holding] = {}
        # Of the block in hand.
        self.allowed = state.bank.registers
        self.holding: Holding = {}
        self.holder: dict[Register, Segment] = {}  # For every register of a group.
        self.instrs: list[MachineInstr] = []

    def block(self, block: LiveBlock) -> None:
        self.holding, self.holder, self.instrs = {}, {}, []
        self.allowed = self.bank.registers if block.framed else self.bank.temporaries
        reloads: dict[int, list[Segment]] = {}
        endings: dict[int, list[Register]] = {}
        for value, live in block.ranges.items():
            for segment in live.segments:
                endings.setdefault(segment.end, []).append(value)
                if segment.start != live.start:
                    reloads.setdefault(segment.start, []).append(segment)
        self._enter(block)
        for instr, read, written in block.points:
            for segment in reloads.get(read, ()):
                if segment.register is not None and segment.register in self.holder:
                    self._make_way(segment.register, read)
                register = self._take(segment, read)
                self.instrs += fetch(register, self._in_memory(segment.range.value), self.bank)
            if read in block.bindings:
                self._transfer(block, instr, read, written, endings.get(read, ()))
            else:
                self._instruction(block, instr, read, endings)
            if written < block.end:
                self._release(endings.get(written, ()))
        self.leaving[block] = self.holding
        own = block.block
        own.parameters = [each for each in own.parameters if not self.bank.owns(each)]
        own.instrs, own.terminator = self.instrs[:-1], self.instrs[-1]

    def _enter(self, block: LiveBlock) -> None:
        segments = [live.segments[0] for live in block.entering if live.at(block.start)]
        for segment in segments:
            if segment.register is not None:
                self._hold(segment, segment.register)
        for segment in segments:
            if segment.register is None:
                value = segment.range.value
                edges = sorted(
                    (e for e in block.predecessors if e.source in self.leaving), key=lambda e: -e.weight
                )
                before = (self.leaving[edge.source].get(edge.copies.get(value, value)) for edge in edges)
                free = self._free(segment.range.size)
                if register := next((each for each in before if each in free), None):
                    self._hold(segment, register)
                else:
                    self._take(segment, segment.start)
        self.entering[block], self.instrs = dict(self.holding), []  # The edges make any moves.
        if not block.predecessors and block.framed and self.bank.is_last:
            self.instrs.append(PROLOGUE)
        if block.block.is_cut_point and self.bank.is_last:
            in_cycle = any(edge.source.start >= block.start for edge in block.predecessors)
            cut = CutPoint(block.block.label, in_cycle, self._places(block) if self.with_places else {})
            self.instrs.append(MachineInstr("cut_point", immediate=cut, ordering=ORDERED))
        for live in block.entering:
            if live.stored:
                self._store(live.value)

    def _places(self, block: LiveBlock) -> dict[Register, tuple[Register | FrameAddress | StackWord, ...]]:
        places: dict[Register, tuple[Register | FrameAddress | StackWord, ...]] = {
            value: (slot,) for value, slot in self.prespilled.get(block.block, {}).items()
        }
        for live in block.entering:
            held = (self.holding[live.value],) if live.value in self.holding else ()
            places[live.value] = (*held, self.state.slots[live.value]) if live.clean else held
        return places

    def _instruction(
        self, block: LiveBlock, instr: MachineInstr, point: int, endings: dict[int, list[Register]]
    ) -> None:
        holding, rules, dying = self.holding, instr.constraints, endings.get(point, ())
        made = [block.ranges[value] for value in instr.defs if value in block.ranges]
        segments = [segment for live in made if (segment := live.at(point + 1))]
        for segment in segments if rules.tied is None else ():
            if segment.register in self.holder and self.holder[segment.register].end > point:
                self._make_way(segment.register, point)
        pinned = {v: r for v, r in zip(instr.uses, rules.fixed_uses, strict=False) if r and v in holding}
        if any(holding[value] != register for value, register in pinned.items()):
            self._rearrange(pinned)
        if self.bank.has_groups and segments and not self._free(segments[0].range.size, dying):
            host = next((value for value in dying if value in holding and value not in pinned), _RESULT)
            self._rearrange(pinned, host, segments[0].range.size)
        uses = tuple([holding.get(value, value) for value in instr.uses])
        groups = [(holding[value], self.bank.size(value)) for value in dying if value in holding]
        self._release(dying)
        for segment in segments:
            is_tied = rules.tied is not None and segment.range.value == instr.defs[0]
            register = uses[rules.tied or 0] if is_tied else self._choose(segment, point + 1)
            # Only the start of a longer source may be overwritten.
            self._hold(
                segment, next((first for first, size in groups if first < register < first + size), register)
            )
        if made and not segments:  # It is rematerialized where it is needed.
            return
        defs = tuple([holding.get(value, value) for value in instr.defs])
        if instr.name != "mv" or not made:
            self.instrs.append(instr.with_operands(defs, uses))
        elif defs != uses:
            size = min(made[0].size, self.bank.size(instr.uses[0]))
            self.instrs.append(self.bank.move(defs[0], uses[0], size))
        for live in made:
            if live.stored:
                self._store(live.value)

    def _transfer(
        self, block: LiveBlock, instr: MachineInstr, read: int, written: int, dying: Iterable[Register]
    ) -> None:
        uses, defs, bank = block.bindings[read], block.bindings[written], self.bank
        if instr.name != "entry":
            uses = self._send(instr, uses, self.state.calls.get(read + 1, frozenset()), dying)
        if instr.name in ("ret", "tail") and block.framed and bank.is_last:
            self.instrs.append(EPILOGUE)
        results, sources = (
            tuple(next(registers) if bank.owns(each) else each for each in operands)
            for operands, bindings in ((instr.defs, defs), (instr.uses, uses))
            for registers in [(register for register, _ in bindings)]
        )
        if instr.name != "entry" or not bank.is_last:
            self.instrs.append(instr.with_operands(results, sources))
        if defs:
            self._receive(block, defs, written)

    def _send(
        self, instr: MachineInstr, given: list[Binding], lost: frozenset[Register], dying: Iterable[Register]
    ) -> list[Binding]:
        """Moves the operands into place, and the values that live on out of the registers that are lost."""
        bank, bindings, before = self.bank, given, dict(self.holding)
        if isinstance(instr.immediate, Callee) and instr.immediate.symbol is None and bank.is_last:
            # The callee's address may stay where it is, unless that is overwritten or a link register.
            register = before.get(given[-1][1], RA)
            usable = register not in (RA, T0) and (instr.name == "call" or register in bank.temporaries)
            if usable and register not in dict(given):
                bindings = [*given[:-1], (register, given[-1][1])]
        self._release(dying)
        for register in list(self.holding.values()):
            if register in lost:
                segment = self.holder[register]
                free = [r for r in self._free(segment.range.size) if r not in lost]
                if any(r not in dict(bindings) for r in free):
                    free = [r for r in free if r not in dict(bindings)]
                else:  # The callee's address is in the last one.
                    bindings = given
                self._move(segment, free, segment.start)
        self._emit_moves([*bindings, *((r, value) for value, r in self.holding.items())], before)
        return bindings

    def _receive(self, block: LiveBlock, bindings: list[Binding], point: int) -> None:
        before, length = self.holding | {value: register for register, value in bindings}, len(self.instrs)
        goals: list[tuple[Place, Register]] = []
        for _, value in bindings:
            live = block.ranges[value]
            if live.stored:
                goals.append((self.state.slots[value], value))
            if live.segments[0].end > point:
                self._take(live.segments[0], point)
        del self.instrs[length:]  # The moves below do their work too.
        self._emit_moves([*goals, *((register, value) for value, register in self.holding.items())], before)

    def edge(self, edge: LiveEdge) -> list[MachineInstr]:
        self.instrs = []
        goals: list[tuple[Place, Register]] = [(r, value) for value, r in self.entering[edge.target].items()]
        goals += ((self.state.slots[value], value) for value in edge.stores)
        self._emit_moves([(place, edge.copies.get(v, v)) for place, v in goals], self.leaving[edge.source])
        if edge.source.framed == edge.target.framed:
            return self.instrs
        return [PROLOGUE, *self.instrs] if edge.target.framed else [*self.instrs, EPILOGUE]

    def _emit_moves(self, goals: Iterable[tuple[Place, Register]], before: Holding) -> None:
        values = dict(goals)
        moves: Moves = {place: before.get(value) or self._in_memory(value) for place, value in values.items()}
        self.instrs += self.sequencer.sequence(moves, values)

    def _in_memory(self, value: Register) -> Source:
        return value if value < FIRST_VIRTUAL else self.state.slots.get(value) or self.state.remats[value]

    def _store(self, value: Register) -> None:
        self.instrs += self.bank.store(self.holding[value], self.state.slots[value])

    def _free(self, size: int, leaving: Iterable[Register] = ()) -> list[Register]:
        """The first registers of the groups that are empty, once the `leaving` values are gone."""
        busy = (
            {r for r, each in self.holder.items() if each.range.value not in leaving}
            if leaving
            else self.holder
        )
        if size == 1:
            return [r for r in self.allowed if r not in busy]
        return [r for r in self.allowed if not r % size and not any(r + at in busy for at in range(size))]

    def _take(self, segment: Segment, point: int) -> Register:
        if segment.range.size > 1 and not self._free(segment.range.size):
            self._rearrange({}, _RESULT, segment.range.size)
        self._hold(segment, register := self._choose(segment, point))
        return register

    def _choose(self, segment: Segment, point: int) -> Register:
        planned, size = segment.register, segment.range.size
        if planned is not None and self.holder.keys().isdisjoint(range(planned, planned + size)):
            return planned
        return self._roomiest(self._free(size), point, size)

    def _roomiest(self, free: list[Register], point: int, size: int) -> Register:
        """The group for which the plan has no use for longest."""

        def room(register: Register) -> int:
            planned = reduce(or_, (self.planned[register + offset] for offset in range(size)))
            ahead = planned >> point & (1 << 1000) - 1 | 1 << 1000
            return ahead & -ahead

        return max(free, key=room)

    def _make_way(self, register: Register, point: int) -> None:
        """Moves a value that is off the plan out of a register, if there is anywhere to go."""
        live = self.holder[register].range
        if not self.bank.has_groups and (free := self._free(1)):
            self._move(self.holder[register], free, point)
            self.instrs.append(self.bank.move(self.holding[live.value], register))

    def _move(self, segment: Segment, free: list[Register], point: int) -> None:
        self._release([segment.range.value])
        is_planned = segment.register is not None and segment.register in free
        self._hold(
            segment, segment.register or 0 if is_planned else self._roomiest(free, point, segment.range.size)
        )

    def _rearrange(self, pinned: Holding, host: Register = _RESULT, room: int = 0) -> None:
        """Moves values so that the pinned ones are in place, and `host` has a group of `room` to itself."""
        before, segments = dict(self.holding), {each.range.value: each for each in self.holder.values()}
        sizes = {value: each.range.size for value, each in segments.items()} | ({host: room} if room else {})
        after: Holding = {}
        taken: set[Register] = set()

        def fits(first: Register, size: int) -> bool:
            return not first % size and taken.isdisjoint(range(first, first + size))

        def crowding(first: Register, size: int) -> int:
            others = {self.holder[r].range.value for r in range(first, first + size) if r in self.holder}
            return len(others - after.keys() - {host})

        def rank(value: Register) -> tuple[bool, int, bool]:
            return value not in pinned, -sizes[value], value == host or not fits(before[value], sizes[value])

        while waiting := sizes.keys() - after.keys():
            value = min(sorted(waiting), key=rank)
            size, first = sizes[value], pinned.get(value, before.get(value))
            if first is None or value == host or not fits(first, size):
                first = min((r for r in self.allowed if fits(r, size)), key=partial(crowding, size=size))
            after[value] = first
            taken.update(range(first, first + size))
        self._release(before)
        for value, segment in segments.items():
            self._hold(segment, after[value])
        self._emit_moves([(register, value) for value, register in self.holding.items()], before)

    def _hold(self, segment: Segment, register: Register) -> None:
        self.holding[segment.range.value] = register
        for each in range(register, register + segment.range.size):
            self.holder[each] = segment

    def _release(self, values: Iterable[Register]) -> None:
        for value in values:
            if (register := self.holding.pop(value, None)) is not None:
                for each in range(register, register + self.holder[register].range.size):
                    del self.holder[each]
