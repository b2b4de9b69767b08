"""Turns moves that happen at once into a sequence."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from rvopt.codegen.regalloc.graph import Graph
from rvopt.isel.riscv.op import ZERO, FrameAddress, Op, Register

Place = Register | FrameAddress
Source = Place | tuple[Op, ...]  # Or a recipe.


def fetch(register: Register, source: Source, graph: Graph) -> list[Op]:
    if isinstance(source, FrameAddress):
        return [graph.machine.load(register, source)]
    if isinstance(source, tuple):
        rest = (replace(op, result=register, sources=(register,)) for op in source[1:])
        return [replace(source[0], result=register), *rest]
    return [Op("addi", register, (ZERO,), 0) if source == ZERO else Op("mv", register, (source,))]


class Mover:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.spare_slots: dict[str, FrameAddress] = {}

    def sequence(self, moves: dict[Place, Source]) -> list[Op]:
        """`moves` has each destination's source, and names every register that is live afterwards."""
        pending = {place: source for place, source in moves.items() if place != source}
        if not pending:
            return []
        ops: list[Op] = []
        readers = Counter(pending.values())

        def spare() -> Register | None:
            idle = (r for r in self.graph.machine.temporaries if not readers[r])
            return next((r for r in idle if r in pending or r not in moves), None)

        # Slots first, while the most registers are spare; constants and loads last.
        ready = [place for place in pending if not readers[place]][::-1]
        ready.sort(key=lambda p: 2 if isinstance(p, FrameAddress) else isinstance(pending[p], Register))
        while pending:
            if not ready:
                ready = self._break_cycle(pending, readers, spare(), ops)
                continue
            place = ready.pop()
            source = pending[place]
            if isinstance(place, Register):
                ops += fetch(place, source, self.graph)
            else:
                ops += self._store(place, source, spare())
            del pending[place]
            readers[source] -= 1
            if not readers[source] and not isinstance(source, tuple) and source in pending:
                ready.append(source)
        return ops

    def _store(self, slot: FrameAddress, source: Source, spare: Register | None) -> list[Op]:
        machine = self.graph.machine
        if isinstance(source, Register):
            return [machine.store(source, slot)]
        if spare is not None:
            return [*fetch(spare, source, self.graph), machine.store(spare, slot)]
        borrowed, keep = machine.temporaries[0], self._spare_slot("borrowed")
        return [
            machine.store(borrowed, keep),
            *self._store(slot, source, borrowed),
            machine.load(borrowed, keep),
        ]

    def _break_cycle(
        self, pending: dict[Place, Source], readers: Counter[Source], spare: Register | None, ops: list[Op]
    ) -> list[Place]:
        """All that is pending is in cycles. Returns what is ready once one of them is opened."""
        cycle = [next(iter(pending))]
        while (source := pending[cycle[-1]]) != cycle[0]:
            assert not isinstance(source, tuple)
            cycle.append(source)
        registers = [place for place in cycle if isinstance(place, Register)]
        if spare is None and len(registers) == len(cycle):
            for pair in pairwise(registers):
                ops += (Op("xor", result, pair) for result in (*pair, pair[0]))
            for register in registers:
                del pending[register]
                readers[register] -= 1
            return []
        aside = self._spare_slot("cycle") if spare is None else spare
        ops += (
            self._store(aside, cycle[0], None)
            if isinstance(aside, FrameAddress)
            else fetch(aside, cycle[0], self.graph)
        )
        pending[cycle[-1]] = aside
        readers[aside] += 1
        readers[cycle[0]] -= 1
        return [cycle[0]]

    def _spare_slot(self, purpose: str) -> FrameAddress:
        if purpose not in self.spare_slots:
            self.spare_slots[purpose] = self.graph.new_spill_slot()
        return self.spare_slots[purpose]
