"""Machine LICM: moves what a loop does not change out of it, as far as registers allow."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from rvopt.codegen.context import CodegenContext, unallocated_op
from rvopt.isel.riscv.costs import MNEMONICS, Costs
from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import MachineInstr
from rvopt.mir.liveness import LiveSets, live_out, max_pressure, other_banks
from rvopt.mir.registers import FIRST_VIRTUAL, bank_of


def hoist_loop_invariants(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    dominators, loops = function.control_flow()
    blocks, live = function.by_label(), live_out(function) if loops.all else {}
    others = other_banks(function)
    for loop in loops.all:
        body, preheader = [blocks[label] for label in loop.blocks], blocks[dominators.parent[loop.header]]
        _LoopHoister(body, preheader, live, function, others, context.costs).run()
    return function


class _LoopHoister:
    def __init__(
        self,
        body: list[MachineBlock],
        preheader: MachineBlock,
        live: LiveSets,
        function: MachineFunction,
        others: Mapping[str, frozenset[Register]],
        costs: Costs,
    ) -> None:
        self.body, self.preheader, self.live = body, preheader, live
        self.function, self.others, self.costs = function, others, costs
        # The first of each set of equal invariant instructions stands for them all.
        self.first: dict[Register, Register] = {}
        self.ops: dict[Register, MachineInstr] = {}
        self.runs: dict[Register, float] = defaultdict(float)
        self.copies: Counter[Register] = Counter()
        self.readers: dict[Register, set[Register | None]] = {}  # None stands for the instructions that stay.
        self.operands: set[Register] = set()  # Those that are not merely copied somewhere.
        self.inside: set[Register] = set()

    def run(self) -> None:
        self._survey()
        if self.ops and (chosen := self._choose()):
            self._move(chosen)

    def _survey(self) -> None:
        found: dict[Hashable, Register] = {}
        for block in self.body:
            self.inside.update(block.parameters, *(instr.defs for instr in block.instrs))
            for instr in block.code:
                instr, reader = instr.with_uses(self._representative), None
                if (
                    instr.is_simple
                    and not (self.costs.options.constant_time and instr.name in MNEMONICS.values())
                    and all(source in self.ops or source not in self.inside for source in instr.uses)
                ):
                    key, result = (instr.name, instr.uses, instr.immediate), instr.defs[0]
                    reader = self.first[result] = found.setdefault(key, result)
                    self.ops.setdefault(reader, instr)
                    self.runs[reader] += block.frequency
                    self.copies[reader] += 1
                for source in instr.uses:
                    if source >= FIRST_VIRTUAL:
                        self.readers.setdefault(source, set()).add(reader)
                self.operands.update(instr.operated)
            for source in block.arguments:
                if source >= FIRST_VIRTUAL:
                    self.readers.setdefault(self._representative(source), set()).add(None)

    def _representative(self, value: Register) -> Register:
        return self.first.get(value, value)

    def _cone(self, value: Register, chosen: set[Register]) -> list[Register]:
        """The instructions that must move for this one to."""
        cone = {value: None}
        pending = [value]
        for each in pending:
            for source in self.ops[each].uses:
                if source in self.ops and source not in chosen and source not in cone:
                    cone[source] = None
                    pending.append(source)
        return pending

    def _cycles(self, cone: list[Register]) -> int:
        """What one use saves. A value that is only copied somewhere must still be copied."""
        cycles = sum(self.costs.op_cycles(unallocated_op(self.ops[each])) for each in cone)
        return cycles - (cone[0] not in self.operands)

    def _choose(self) -> set[Register]:
        used, calls = self.inside.union(self.readers), sum(each.frequency * each.calls for each in self.body)
        pressure = {}
        for bank, ignored in self.others.items():
            peaks = [max_pressure(block.code, self.live[block] & used, ignored) for block in self.body]
            pressure[bank] = max(each[0] for each in peaks), max(each[1] for each in peaks)
        chosen: set[Register] = set()
        wanted = [value for value in self.ops if None in self.readers.get(value, ())]
        for value in sorted(
            wanted, key=lambda each: -self.runs[each] * self._cycles(self._cone(each, set()))
        ):
            cone = self._cone(value, chosen)
            cycles, bank = self._cycles(cone), bank_of(value, self.function.classes)
            (most, across), (registers, kept, free) = (
                pressure[bank],
                self.function.convention.capacity_of(bank),
            )
            moving = chosen.union(cone)
            sources = {source for each in cone for source in self.ops[each].uses}
            freed = sum(
                source in self.readers and self.readers[source] <= moving
                for source in sources.difference(cone, self.others[bank])
            )
            gain = cycles * (self.runs[value] - self.preheader.frequency)
            if self.costs.for_size:
                gain = cycles * (self.copies[value] - 1)
            if freed or cycles > self.costs.load_cycles:
                worthwhile = gain > 0
            elif most >= registers or (calls and across >= kept and self.runs[value] < 2 * calls):
                worthwhile = False
            else:
                worthwhile = gain > (self.costs.save_cycles if calls or most >= free else 0)
            if worthwhile:
                chosen = moving
                pressure[bank] = most + 1 - freed, across + 1 - freed
        return chosen

    def _move(self, chosen: set[Register]) -> None:
        """Results that are read after the loop keep their own instructions, which are dropped if unused."""
        names = {result: first for result, first in self.first.items() if first in chosen}
        leaving = {each for block in self.body for each in self.live[block] if names.get(each, each) != each}
        gone = names.keys() - leaving
        held = {value for value in chosen if not self.readers.get(value, set()) <= chosen}
        for block in self.body:
            block.instrs = [instr for instr in block.instrs if gone.isdisjoint(instr.defs)]
            block.rename_uses(lambda source: names.get(source, source))
            self.live[block] |= held
        self.live[self.preheader] |= held
        self.preheader.instrs += (instr for result, instr in self.ops.items() if result in chosen)
