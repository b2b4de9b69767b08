"""Turns each Pick into a branch. One side has nothing to do, and the other computes its values in place."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from isel.allocate.graph import Block, Graph, Send, Step, reads
from isel.machine import FIRST_VIRTUAL, ZERO, Op, Pick, Register

_MOST_SUNK = 16


@dataclass
class _Side:
    arms: list[Register]
    sunk: list[int]  # The steps that only this side needs.
    moves: int  # What it costs as the side that works,
    copies: list[int]  # and the arms to copy beforehand if it is the other.


def expand_picks(graph: Graph, leaving: dict[Block, dict[Register, None]]) -> set[Register]:
    """Returns the values that must be made before their branch."""
    uses: Counter[Register] = Counter()
    for block in graph.blocks:
        for step in (*block.steps, block.exit):
            uses.update(reads(step))
        for edge in block.successors:
            uses.update(edge.copies.values())
    frameless = not any(isinstance(step, Send) for block in graph.blocks for step in block.steps)
    early: set[Register] = set()
    blocks = []
    for block in graph.blocks:
        if any(isinstance(step, Pick) for step in block.steps):
            blocks += _Expansion(graph, block, uses, leaving[block], early).run(frameless)
        else:
            blocks.append(block)
    graph.blocks = blocks
    return early


class _Expansion:
    def __init__(
        self,
        graph: Graph,
        block: Block,
        uses: Counter[Register],
        leaving: dict[Register, None],
        early: set[Register],
    ) -> None:
        self.graph, self.block, self.uses, self.leaving, self.early = graph, block, uses, leaving, early
        self.steps = block.steps
        self.last_use = {
            v: index for index, step in enumerate((*block.steps, block.exit)) for v in reads(step)
        }
        self.movable: dict[Register, int] = {}  # Pure steps since the last call, by result.

    def run(self, frameless: bool) -> list[Block]:
        exit, machine = self.block.exit, self.graph.machine
        # A return costs no more than the jump to it, so both sides of the last Pick may work.
        returns = frameless and not machine.for_size and isinstance(exit, Send) and exit.name == "ret"
        plans = {}
        for index, step in enumerate(self.steps):
            if isinstance(step, Pick):
                plans[index] = self._plan(step, index, returns and index == len(self.steps) - 1)
            elif isinstance(step, Send):
                self.movable = {}
            elif isinstance(step, Op) and step.result is not None and machine.is_pure(step):
                self.movable[step.result] = index
        sunk = {index for sides in plans.values() for side in sides for index in side.sunk}
        successors, blocks = self.block.successors, [self.block]
        self.block.steps, self.block.successors = [], []
        for index, step in enumerate(self.steps):
            if isinstance(step, Pick):
                blocks += self._branch(blocks[-1], step, plans[index])
            elif index not in sunk:
                blocks[-1].steps.append(step)
        blocks[-1].exit, blocks[-1].successors = exit, successors
        for edge in successors:
            edge.source = blocks[-1]
        return blocks

    def _plan(self, pick: Pick, index: int, both_work: bool) -> list[_Side]:
        sides = [self._side([choice[place] for choice in pick.choices], index) for place in (1, 2)]
        costs = [(len(idle.copies) + busy.moves, -len(busy.sunk)) for idle, busy in (sides, sides[::-1])]
        idle, busy = sides if costs[0] <= costs[1] else sides[::-1]
        busy.copies = []
        if both_work:
            idle.copies = []
            return sides
        idle.sunk = []
        if busy.sunk or idle.copies or any(arm in self.graph.recipes or arm == ZERO for arm in busy.arms):
            self.early.update(idle.arms)
        for step in busy.sunk:
            for value in reads(self.steps[step]):
                self.last_use[value] = max(self.last_use[value], index)
        return sides

    def _side(self, arms: list[Register], index: int) -> _Side:
        seen: Counter[Register] = Counter()
        sunk: list[int] = []
        pending = arms.copy()
        while pending and len(sunk) < _MOST_SUNK:
            value = pending.pop(0)
            seen[value] += 1
            if value in self.movable and seen[value] == self.uses[value]:
                sunk.append(self.movable[value])
                pending += reads(self.steps[sunk[-1]])
        copies = [
            place
            for place, arm in enumerate(arms)
            if arm < FIRST_VIRTUAL or arm in self.leaving or self.last_use[arm] > index or arm in arms[:place]
        ]
        return _Side(arms, sorted(sunk), sum(self.movable.get(arm) not in sunk for arm in arms), copies)

    def _branch(self, block: Block, pick: Pick, sides: list[_Side]) -> list[Block]:
        graph, half = self.graph, block.frequency / 2
        join = graph.new_block([choice[0] for choice in pick.choices], [], block.frequency)
        block.exit = pick.condition
        blocks = []
        for side in sides:
            for place in side.copies:
                arm, side.arms[place] = side.arms[place], graph.fresh()
                block.steps.append(self._copy(side.arms[place], arm))
            if side.sunk:
                steps: list[Step] = [self.steps[index] for index in side.sunk]
                blocks.append(graph.new_block([], steps, half))
                graph.connect(block, blocks[-1], [], half)
                graph.connect(blocks[-1], join, side.arms, half)
            else:
                graph.connect(block, join, side.arms, half)
        return [*blocks, join]

    def _copy(self, result: Register, source: Register) -> Op:
        recipe = self.graph.recipes.get(source, ())
        if len(recipe) == 1 and recipe[0].name == "addi" and not self.graph.machine.for_size:
            return replace(recipe[0], result=result)
        return Op("mv", result, (source,))
