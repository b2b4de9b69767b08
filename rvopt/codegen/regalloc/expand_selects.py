"""Turns each Pick into a branch. One side has nothing to do, and the other computes its values in place."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from rvopt.codegen.regalloc.graph import Block, Graph, Send, reads
from rvopt.isel.riscv.op import FIRST_VIRTUAL, ZERO, Op, Register
from rvopt.mir.function import Pick

_MOST_SUNK = 16
_DEEPEST = 3  # Picks within Picks.


@dataclass(frozen=True)
class Style:
    """Which is best depends on the registers that values end up in, so a small function tries several."""

    sinks: bool = True  # Work that one side needs moves into it,
    nests: bool = True  # other Picks too,
    both: bool = True  # and into both sides before a return.
    copies: bool = True  # An arm that lives on is copied before the branch, and not after it.
    flips: bool = False  # The less promising side is the one that works.


STYLES = (
    Style(),
    Style(copies=False),
    Style(both=False),
    Style(nests=False),
    Style(both=False, flips=True),
    Style(nests=False, both=False, copies=False),
    Style(sinks=False),
)


@dataclass
class _Side:
    arms: list[Register]
    sunk: list[int]  # The steps that only this side needs.
    moves: int  # What it costs as the side that works,
    copies: list[int]  # and the arms to copy beforehand if it is the other.


def expand_picks(graph: Graph, leaving: dict[Block, dict[Register, None]], style: Style) -> set[Register]:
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
            blocks += _Expansion(graph, block, uses, leaving[block], early, style).run(frameless)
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
        style: Style,
    ) -> None:
        self.graph, self.block, self.uses, self.leaving, self.early = graph, block, uses, leaving, early
        self.steps, self.style = block.steps, style
        self.last_use = {
            v: index for index, step in enumerate((*block.steps, block.exit)) for v in reads(step)
        }
        self.movable: dict[Register, int] = {}  # Pure steps since the last call, by result.
        self.plans: dict[int, list[_Side]] = {}
        self.blocks = [block]

    def run(self, frameless: bool) -> list[Block]:
        exit, machine, style = self.block.exit, self.graph.machine, self.style
        # A return costs no more than the jump to it, so both sides of the last Pick may work.
        returns = (
            style.both
            and frameless
            and not machine.for_size
            and isinstance(exit, Send)
            and exit.name == "ret"
        )
        claimed: set[int] = set()
        depths: dict[int, int] = {}
        for index, step in enumerate(self.steps):
            if isinstance(step, Pick):
                self.plans[index] = sides = self._plan(step, index, returns and index == len(self.steps) - 1)
                for side in sides:
                    side.sunk = [each for each in side.sunk if each not in claimed]
                    claimed.update(side.sunk)
                depths[index] = 1 + max(
                    (depths.get(each, 0) for side in sides for each in side.sunk), default=0
                )
                if style.nests and len(step.choices) == 1 and depths[index] < _DEEPEST:
                    self.movable[step.choices[0][0]] = index
            elif isinstance(step, Send):
                self.movable = {}
            elif isinstance(step, Op) and step.result is not None and machine.is_pure(step):
                self.movable[step.result] = index
        successors, self.block.steps, self.block.successors = self.block.successors, [], []
        self._write([index for index in range(len(self.steps)) if index not in claimed])
        self.blocks[-1].exit, self.blocks[-1].successors = exit, successors
        for edge in successors:
            edge.source = self.blocks[-1]
        return self.blocks

    def _write(self, indexes: list[int]) -> None:
        for index in indexes:
            if isinstance(step := self.steps[index], Pick):
                self._branch(step, self.plans[index])
            else:
                self.blocks[-1].steps.append(step)

    def _plan(self, pick: Pick, index: int, both_work: bool) -> list[_Side]:
        sides = [self._side([choice[place] for choice in pick.choices], index) for place in (1, 2)]
        costs = [(len(idle.copies) + busy.moves, -len(busy.sunk)) for idle, busy in (sides, sides[::-1])]
        idle, busy = sides if (costs[0] <= costs[1]) != self.style.flips else sides[::-1]
        busy.copies = []
        if both_work or not self.style.copies:
            idle.copies = []
        if both_work:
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
        while pending and self.style.sinks and len(sunk) < _MOST_SUNK:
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

    def _branch(self, pick: Pick, sides: list[_Side]) -> None:
        graph, block = self.graph, self.blocks[-1]
        join = graph.new_block([choice[0] for choice in pick.choices], [], block.frequency)
        block.exit, half = pick.condition, block.frequency / 2
        for side in sides:
            for place in side.copies:
                arm, side.arms[place] = side.arms[place], graph.fresh()
                block.steps.append(self._copy(side.arms[place], arm))
            if side.sunk:
                self.blocks.append(graph.new_block([], [], half))
                graph.connect(block, self.blocks[-1], [], half)
                self._write(side.sunk)
            graph.connect(self.blocks[-1] if side.sunk else block, join, side.arms, half)
        self.blocks.append(join)

    def _copy(self, result: Register, source: Register) -> Op:
        recipe = self.graph.recipes.get(source, ())
        if len(recipe) == 1 and recipe[0].name == "addi" and not self.graph.machine.for_size:
            return replace(recipe[0], result=result)
        return Op("mv", result, (source,))
