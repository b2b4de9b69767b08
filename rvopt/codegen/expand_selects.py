"""Turns each select into a branch. One side has nothing to do, and the other computes its values in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.regalloc.rematerialize import Remat, find_remats
from rvopt.isel.riscv.compressed import size
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import ZERO, Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import NOTES, ORDERED, MachineInstr, copy
from rvopt.mir.liveness import LiveSets, live_out
from rvopt.mir.registers import FIRST_VIRTUAL

_SMALL = 80  # Instructions.
_MOST_SUNK = 16
_RARE = 0.125
_DEEPEST = 3  # Selects within selects.


@dataclass(frozen=True)
class SelectStyle:
    """Which is best depends on the registers that values end up in, so a small function tries several."""

    sinks: bool = True  # Work that one side needs moves into it,
    nests: bool = True  # other selects too,
    both: bool = True  # and into both sides before a return.
    copies: bool = True  # An arm that lives on is copied before the branch, and not after it.
    flips: bool = False  # The less promising side is the one that works.


STYLES = (
    SelectStyle(),
    SelectStyle(copies=False),
    SelectStyle(both=False),
    SelectStyle(nests=False),
    SelectStyle(both=False, flips=True),
    SelectStyle(nests=False, both=False, copies=False),
    SelectStyle(sinks=False),
)


@dataclass
class _Side:
    arms: list[Register]
    sunk: list[int]  # The instructions that only this side needs.
    moves: int  # What it costs as the side that works,
    copies: list[int]  # and the arms to copy beforehand if it is the other.


def expand_selects(
    function: MachineFunction, context: CodegenContext, finish: Callable[[MachineFunction], MachineFunction]
) -> MachineFunction:
    """`finish` runs the later passes."""
    names, costs = [instr.name for block in function.blocks for instr in block.instrs], context.costs
    if "select" not in names:
        return function
    if costs.options.level < 2 or len(names) > _SMALL:
        return _expand(function, STYLES[0], costs)
    trials: dict[Hashable, MachineFunction] = {}
    for style in STYLES:
        trial = _expand(function.copy(), style, costs)
        code = ((*b.code, *b.arguments, *(target.label for target in b.targets)) for b in trial.blocks)
        trials.setdefault((*code, *sorted(trial.anchored)), trial)
    if len(trials) == 1:
        return trial
    return min(trials.values(), key=lambda trial: _cost(finish(trial.copy()), costs))


def _cost(function: MachineFunction, costs: Costs) -> float:
    """Bytes, with every branch taken to be near; or instructions as they stand plus as they run."""
    total = 0.0
    for block, following in function.with_following():
        code = [each for each in block.instrs if each.name not in NOTES]
        code += (instr for instr, _ in block.closing(following))
        if costs.for_size:
            total += sum(size(instr.to_op(), costs.target) for instr in code if instr.is_one_op)
        else:
            total += sum(instr.name != "ret" for instr in code) * (1 + block.frequency / 2)
    return total


def _expand(function: MachineFunction, style: SelectStyle, costs: Costs) -> MachineFunction:
    uses = Counter(value for instr in function.instructions() for value in instr.uses)
    uses.update(value for block in function.blocks for value in block.arguments)
    leaving, remats = live_out(function), find_remats(function, costs)
    frameless = not any(block.calls for block in function.blocks)
    blocks = []
    for block in function.blocks:
        if any(instr.name == "select" for instr in block.instrs):
            blocks += _Expansion(function, block, uses, leaving, remats, style, costs.for_size).run(frameless)
        else:
            blocks.append(block)
    function.blocks = blocks
    return function


class _Expansion:
    def __init__(
        self,
        function: MachineFunction,
        block: MachineBlock,
        uses: Counter[Register],
        leaving: LiveSets,
        remats: dict[Register, Remat],
        style: SelectStyle,
        for_size: bool,
    ) -> None:
        self.function, self.block, self.uses, self.leaving = function, block, uses, leaving[block]
        self.instrs, self.remats, self.style, self.for_size = block.instrs, remats, style, for_size
        self.last_use = {value: index for index, instr in enumerate(block.code) for value in instr.uses}
        self.movable: dict[Register, int] = {}  # Pure instructions since the last call, by result.
        self.plans: dict[int, list[_Side]] = {}
        self.blocks = [block]

    def run(self, frameless: bool) -> list[MachineBlock]:
        terminator, style = self.block.terminator, self.style
        # A return costs no more than the jump to it, so both sides of the last select may work.
        returns = style.both and frameless and not self.for_size and terminator.name == "ret"
        claimed: set[int] = set()
        depths: dict[int, int] = {}
        for index, instr in enumerate(self.instrs):
            if instr.name == "select":
                self.plans[index] = sides = self._plan(
                    instr, index, returns and index == len(self.instrs) - 1
                )
                for side in sides:
                    side.sunk = [each for each in side.sunk if each not in claimed]
                    claimed.update(side.sunk)
                depths[index] = 1 + max(
                    (depths.get(each, 0) for side in sides for each in side.sunk), default=0
                )
                if style.nests and len(instr.defs) == 1 and depths[index] < _DEEPEST:
                    self.movable[instr.defs[0]] = index
            elif instr.is_transfer:
                self.movable = {}
            elif instr.is_simple:
                self.movable[instr.defs[0]] = index
        successors, self.block.instrs, self.block.successors = self.block.successors, [], []
        self._write([index for index in range(len(self.instrs)) if index not in claimed])
        self.blocks[-1].terminator, self.blocks[-1].successors = terminator, successors
        for edge in successors:
            edge.source = self.blocks[-1]
        return self.blocks

    def _write(self, indexes: list[int]) -> None:
        for index in indexes:
            if (instr := self.instrs[index]).name == "select":
                self._branch(instr, self.plans[index])
            else:
                self.blocks[-1].instrs.append(instr)

    def _plan(self, select: MachineInstr, index: int, both_work: bool) -> list[_Side]:
        sides = [self._side([choice[place] for choice in select.choices], index) for place in (1, 2)]
        costs = [(len(idle.copies) + busy.moves, -len(busy.sunk)) for idle, busy in (sides, sides[::-1])]
        idle, busy = sides if (costs[0] <= costs[1]) != self.style.flips else sides[::-1]
        if (taken := self._probability(select)) in (_RARE, 1 - _RARE):
            idle, busy = sides if taken > 0.5 else sides[::-1]
        busy.copies = []
        if both_work or not self.style.copies:
            idle.copies = []
        if both_work:
            return sides
        idle.sunk = []
        if busy.sunk or idle.copies or any(arm in self.remats or arm == ZERO for arm in busy.arms):
            self.function.anchored.update(self.remats.keys() & idle.arms)
        for each in busy.sunk:
            for value in self.instrs[each].uses:
                self.last_use[value] = max(self.last_use[value], index)
        return sides

    def _probability(self, select: MachineInstr) -> float:
        """That its branch is taken. In a loop, a comparison that picks a constant limit seldom does."""
        limits = [each for each in select.uses[:2] if each in self.remats]
        if self.for_size or self.block.frequency < 2 or len(limits) != 1:
            return 0.5
        if select.immediate in ("beq", "bne"):
            return 0.5
        _, taken, otherwise = select.choices[0]
        if (taken in self.remats) == (otherwise in self.remats):
            return 0.5
        return _RARE if taken in self.remats else 1 - _RARE

    def _side(self, arms: list[Register], index: int) -> _Side:
        seen: Counter[Register] = Counter()
        sunk: list[int] = []
        pending = arms.copy()
        while pending and self.style.sinks and len(sunk) < _MOST_SUNK:
            value = pending.pop(0)
            seen[value] += 1
            if value in self.movable and seen[value] == self.uses[value]:
                sunk.append(self.movable[value])
                pending += self.instrs[sunk[-1]].uses
        copies = [
            place
            for place, arm in enumerate(arms)
            if arm < FIRST_VIRTUAL or arm in self.leaving or self.last_use[arm] > index or arm in arms[:place]
        ]
        return _Side(arms, sorted(sunk), sum(self.movable.get(arm) not in sunk for arm in arms), copies)

    def _branch(self, select: MachineInstr, sides: list[_Side]) -> None:
        function, block = self.function, self.blocks[-1]
        join = function.new_block(block.frequency, select.defs)
        block.terminator = MachineInstr(
            str(select.immediate), (), select.uses[:2], None, ORDERED, location=select.location
        )
        taken = self._probability(select)
        for side, share in zip(sides, (taken, 1 - taken), strict=True):
            for place in side.copies:
                arm, side.arms[place] = side.arms[place], function.new_register_like(select.defs[place])
                block.instrs.append(self._copy(side.arms[place], arm))
            if side.sunk:
                self.blocks.append(function.new_block(block.frequency * share))
                block.connect(self.blocks[-1], (), share)
                self._write(side.sunk)
                self.blocks[-1].jump_to(join, side.arms)
            else:
                block.connect(join, side.arms, share)
        self.blocks.append(join)

    def _copy(self, result: Register, source: Register) -> MachineInstr:
        remat = self.remats.get(source, ())
        if len(remat) == 1 and remat[0].name == "addi" and not self.for_size:
            self.function.anchored.add(result)
            return remat[0].with_operands((result,), remat[0].uses)
        return copy(result, source)
