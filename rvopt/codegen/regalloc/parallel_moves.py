"""Turns moves that happen at once into a sequence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from rvopt.codegen.regalloc.banks import Bank, VectorBank
from rvopt.codegen.regalloc.rematerialize import Remat
from rvopt.isel.riscv.op import ZERO, Register
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import MachineInstr
from rvopt.mir.registers import INTEGER, RegisterClass

Place = Register | FrameAddress
Source = Place | Remat
Moves = dict[Place, Source]  # Each destination's source. It names every register that is live afterwards.


def fetch(register: Register, source: Source, bank: Bank, size: int = 1) -> list[MachineInstr]:
    if isinstance(source, FrameAddress):
        return bank.load(register, source)
    if isinstance(source, tuple):
        rest = (instr.with_operands((register,), (register,)) for instr in source[1:])
        return [source[0].with_operands((register,), source[0].uses), *rest]
    return [
        MachineInstr("addi", (register,), (ZERO,), 0) if source == ZERO else bank.move(register, source, size)
    ]


class MoveSequencer:
    def __init__(self, bank: Bank) -> None:
        self.bank = bank
        self.spare_slots: dict[str, FrameAddress] = {}

    def sequence(self, moves: Moves, values: Mapping[Place, Register]) -> list[MachineInstr]:
        """`values` has the value that each destination gets."""
        pending = {place: source for place, source in moves.items() if place != source}
        if not pending:
            return []
        if isinstance(self.bank, VectorBank):
            return _sequence_groups(
                moves, {p: self.bank.slot_kind([v]) for p, v in values.items()}, self.bank
            )
        instrs: list[MachineInstr] = []
        readers = Counter(pending.values())

        def spare() -> Register | None:
            idle = (r for r in self.bank.temporaries if not readers[r])
            return next((r for r in idle if r in pending or r not in moves), None)

        # Slots first, while the most registers are spare; constants and loads last.
        ready = [place for place in pending if not readers[place]][::-1]
        ready.sort(key=lambda p: 2 if isinstance(p, FrameAddress) else isinstance(pending[p], Register))
        while pending:
            if not ready:
                ready = self._break_cycle(pending, readers, spare(), instrs)
                continue
            place = ready.pop()
            source = pending[place]
            if isinstance(place, Register):
                instrs += fetch(place, source, self.bank)
            else:
                instrs += self._store(place, source, spare())
            del pending[place]
            readers[source] -= 1
            if not readers[source] and not isinstance(source, tuple) and source in pending:
                ready.append(source)
        return instrs

    def _store(self, slot: FrameAddress, source: Source, spare: Register | None) -> list[MachineInstr]:
        bank = self.bank
        if isinstance(source, Register):
            return bank.store(source, slot)
        if spare is not None:
            return [*fetch(spare, source, bank), *bank.store(spare, slot)]
        borrowed, keep = bank.temporaries[0], self._spare_slot("borrowed")
        return [*bank.store(borrowed, keep), *self._store(slot, source, borrowed), *bank.load(borrowed, keep)]

    def _break_cycle(
        self, pending: Moves, readers: Counter[Source], spare: Register | None, instrs: list[MachineInstr]
    ) -> list[Place]:
        """All that is pending is in cycles. Returns what is ready once one of them is opened."""
        cycle = [next(iter(pending))]
        while (source := pending[cycle[-1]]) != cycle[0]:
            assert not isinstance(source, tuple)
            cycle.append(source)
        registers = [place for place in cycle if isinstance(place, Register)]
        if spare is None and len(registers) == len(cycle) and self.bank.name == "x":
            for pair in pairwise(registers):
                instrs += (MachineInstr("xor", (result,), pair) for result in (*pair, pair[0]))
            for register in registers:
                del pending[register]
                readers[register] -= 1
            return []
        aside = self._spare_slot("cycle") if spare is None else spare
        instrs += (
            self._store(aside, cycle[0], None)
            if isinstance(aside, FrameAddress)
            else fetch(aside, cycle[0], self.bank)
        )
        pending[cycle[-1]] = aside
        readers[aside] += 1
        readers[cycle[0]] -= 1
        return [cycle[0]]

    def _spare_slot(self, purpose: str) -> FrameAddress:
        if purpose not in self.spare_slots:
            self.spare_slots[purpose] = self.bank.new_slot(INTEGER)
        return self.spare_slots[purpose]


def _sequence_groups(moves: Moves, kinds: Mapping[Place, RegisterClass], bank: Bank) -> list[MachineInstr]:
    """Groups of registers may overlap in part, so a move waits for every move that reads any of its group."""
    moves, instrs = dict(moves), list[MachineInstr]()

    def cells(place: Source, size: int) -> set[Source]:
        return set(range(place, place + size)) if isinstance(place, Register) else {place}

    def emit(place: Place, source: Source, size: int, through: Register | None) -> None:
        if isinstance(place, Register):
            instrs.extend(fetch(place, source, bank, size))
        elif isinstance(source, Register):
            instrs.extend(bank.store(source, place))
        else:
            assert through is not None
            instrs.extend([*fetch(through, source, bank), *bank.store(through, place)])

    def set_aside(place: Place, aside: Place, through: Register | None = None) -> None:
        emit(aside, moves[place], kinds[place].size, through)
        moves[place] = aside

    while pending := [place for place, source in moves.items() if place != source]:
        read = {place: cells(source, kinds[place].size) for place, source in moves.items()}
        busy = set[Source]().union(*read.values())

        def spare(size: int, taken: set[Source]) -> Register | None:
            return next(
                (r for r in bank.temporaries if not r % size and taken.isdisjoint(cells(r, size))), None
            )

        for place in pending:
            size, written = kinds[place].size, cells(place, kinds[place].size)
            through = spare(size, busy)
            is_direct = isinstance(place, Register) or isinstance(moves[place], Register)
            if (is_direct or through) and all(
                written.isdisjoint(read[each]) for each in pending if each != place
            ):
                emit(place, moves[place], size, through)
                moves[place] = place
                break
        else:
            goals = set[Source]().union(*(cells(place, kinds[place].size) for place in pending))
            blocking = [place for place in pending if not goals.isdisjoint(read[place])]
            place = min(blocking, key=lambda each: not isinstance(moves[each], Register), default=pending[0])
            size = kinds[place].size
            if blocking and (aside := spare(size, busy | goals)):
                set_aside(place, aside)
            elif blocking and ((through := spare(size, busy)) or isinstance(moves[place], Register)):
                set_aside(place, bank.new_slot(kinds[place]), through)
            else:  # A move between slots needs a group, so everything goes by way of memory.
                for each in sorted(moves, key=lambda each: not isinstance(moves[each], Register)):
                    if each in pending or isinstance(each, Register):
                        set_aside(each, bank.new_slot(kinds[each]), bank.temporaries[0])
                for each in sorted(moves, key=lambda each: isinstance(each, Register)):
                    if each != moves[each]:
                        emit(each, moves[each], kinds[each].size, bank.temporaries[0])
                break
    return instrs
