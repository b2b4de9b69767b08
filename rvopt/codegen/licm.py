"""Instructions that a loop does not change move out of it, as far as registers allow."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from rvopt.ir.analyses import Shape
from rvopt.ir.cfg import Loop
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Op, Register
from rvopt.isel.timing import MNEMONICS
from rvopt.mir.function import CallOp, MachineBlock, MachineFunction
from rvopt.mir.operands import (
    is_pure,
    live_out,
    op_cycles,
    operated,
    pressures,
    reads,
    register_counts,
    renamed_exit,
    renamed_step,
    writes,
)

_SAVE_CYCLES = 3  # To save and restore one.
_RELOAD_CYCLES = 2


def hoist(function: MachineFunction, shape: Shape, costs: Costs) -> MachineFunction:
    if not shape.loops.all:
        return function
    blocks, live = dict(function.blocks), live_out(function)
    for loop in shape.loops.all:
        _Hoisting(loop, blocks, live, shape, costs).run()
    return replace(function, blocks=blocks)


class _Hoisting:
    def __init__(
        self,
        loop: Loop,
        blocks: dict[int, MachineBlock],
        live: dict[int, set[Register]],
        shape: Shape,
        costs: Costs,
    ) -> None:
        self.loop, self.blocks, self.live, self.costs = loop, blocks, live, costs
        self.entrance = shape.dominators.parent[loop.header]
        self.frequency = shape.frequency
        # The first of each set of equal invariant instructions stands for them all.
        self.first: dict[Register, Register] = {}
        self.ops: dict[Register, Op] = {}
        self.runs: dict[Register, float] = defaultdict(float)
        self.copies: Counter[Register] = Counter()
        self.readers: dict[Register, set[Register | None]] = {}  # None stands for the steps that stay.
        self.operands: set[Register] = set()  # Those that are not merely copied somewhere.
        self.inside: set[Register] = set()

    def run(self) -> None:
        self._survey()
        if self.ops and (chosen := self._choose()):
            self._move(chosen)

    def _survey(self) -> None:
        found: dict[Op, Register] = {}
        for label in self.loop.blocks:
            block = self.blocks[label]
            self.inside.update(block.parameters, *map(writes, block.steps))
            for step in (*block.steps, block.exit):
                sources = [self.first.get(source, source) for source in reads(step)]
                reader = None
                if (
                    isinstance(step, Op)
                    and step.result is not None
                    and is_pure(step, self.costs)
                    and not (self.costs.options.constant_time and step.name in MNEMONICS.values())
                    and all(source in self.ops or source not in self.inside for source in sources)
                ):
                    op = replace(step, sources=tuple(self.first.get(each, each) for each in step.sources))
                    reader = self.first[step.result] = found.setdefault(replace(op, result=None), step.result)
                    self.ops.setdefault(reader, op)
                    self.runs[reader] += self.frequency[label]
                    self.copies[reader] += 1
                for source in sources:
                    self.readers.setdefault(source, set()).add(reader)
                self.operands.update(self.first.get(source, source) for source in operated(step))

    def _cone(self, value: Register, chosen: set[Register]) -> list[Register]:
        """The instructions that must move for this one to."""
        cone = {value: None}
        pending = [value]
        for each in pending:
            for source in self.ops[each].sources:
                if source in self.ops and source not in chosen and source not in cone:
                    cone[source] = None
                    pending.append(source)
        return pending

    def _cycles(self, cone: list[Register]) -> int:
        """What one use saves. A value that is only copied somewhere must still be copied."""
        return sum(op_cycles(self.ops[each], self.costs) for each in cone) - (cone[0] not in self.operands)

    def _choose(self) -> set[Register]:
        most, across, calls = 0, 0, 0.0
        used = self.inside.union(self.readers)
        for label in self.loop.blocks:
            here = pressures(self.blocks[label], self.live[label] & used)
            most, across = max(most, here[0]), max(across, here[1])
            calls += self.frequency[label] * sum(
                isinstance(step, CallOp) for step in self.blocks[label].steps
            )
        registers, kept, free = register_counts(self.costs)
        chosen: set[Register] = set()
        wanted = [value for value in self.ops if None in self.readers.get(value, ())]
        for value in sorted(
            wanted, key=lambda each: -self.runs[each] * self._cycles(self._cone(each, set()))
        ):
            cone = self._cone(value, chosen)
            cycles = self._cycles(cone)
            moving = chosen.union(cone)
            sources = {source for each in cone for source in self.ops[each].sources}
            freed = sum(
                source in self.readers and self.readers[source] <= moving
                for source in sources.difference(cone)
            )
            gain = cycles * (self.runs[value] - self.frequency[self.entrance])
            if self.costs.options.objective == "size":
                gain = cycles * (self.copies[value] - 1)
            if freed or cycles > _RELOAD_CYCLES:
                worthwhile = gain > 0
            elif most >= registers or (calls and across >= kept and self.runs[value] < 2 * calls):
                worthwhile = False
            else:
                worthwhile = gain > (_SAVE_CYCLES if calls or most >= free else 0)
            if worthwhile:
                chosen = moving
                most, across = most + 1 - freed, across + 1 - freed
        return chosen

    def _move(self, chosen: set[Register]) -> None:
        """Results that are read after the loop keep their own instructions, which are dropped if unused."""
        names = {result: first for result, first in self.first.items() if first in chosen}
        escaping = {
            result
            for label in self.loop.blocks
            for result in self.live[label]
            if result in names and names[result] != result
        }

        def rename(source: Register) -> Register:
            return names.get(source, source)

        for label in self.loop.blocks:
            block = self.blocks[label]
            steps = tuple(
                renamed_step(step, rename)
                for step in block.steps
                if not (isinstance(step, Op) and step.result in names and step.result not in escaping)
            )
            self.blocks[label] = replace(block, steps=steps, exit=renamed_exit(block.exit, rename))
        held = {value for value in chosen if not self.readers.get(value, set()) <= chosen}
        for label in (self.entrance, *self.loop.blocks):
            self.live[label] |= held
        entrance = self.blocks[self.entrance]
        hoisted = (op for result, op in self.ops.items() if result in chosen)
        self.blocks[self.entrance] = replace(entrance, steps=(*entrance.steps, *hoisted))
