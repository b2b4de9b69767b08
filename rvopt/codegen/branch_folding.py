"""Branch folding: removes the jumps and the small blocks that allocation leaves."""

from __future__ import annotations

from collections.abc import Hashable

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.dead_code import eliminate_dead_code
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import CutPoint
from rvopt.mir.instruction import UNREACHABLE
from rvopt.mir.liveness import LiveSets, live_in

_LONGEST_HOISTED = 4


def fold_branches(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    if len(function.blocks) > 1:
        branches = sum(block.branches for block in function.blocks)
        thread_jumps(function)
        if sum(block.branches for block in function.blocks) < branches:
            eliminate_dead_code(function, context)
        _merge_equal_blocks(function)
        _hoist_moves(function, context.costs.for_size)
        thread_jumps(function)
    return function


def only_returns(block: MachineBlock) -> bool:
    notes = block.instrs
    return (
        block.terminator.name == "ret" and len(notes) < 4 and all(each.name == "cut_point" for each in notes)
    )


def absorb_target(block: MachineBlock) -> MachineBlock:
    """Replaces the block's jump by a copy of its target, and returns that target."""
    target = block.successors[0].target
    block.instrs += target.instrs
    block.end_as_copy_of(target)
    return target


def thread_jumps(function: MachineFunction) -> None:
    """Leads edges past empty blocks, and joins a block to its only predecessor."""
    onward: dict[MachineBlock, MachineBlock] = {}

    def through(block: MachineBlock) -> MachineBlock:
        path: dict[MachineBlock, None] = {}
        while block not in onward and block not in path and block.jumps and _is_empty(block):
            path[block] = None
            block = block.successors[0].target
        block = onward.get(block, block)
        onward.update(dict.fromkeys(path, block))
        return block

    for block in reversed(function.blocks):
        for edge in block.successors:
            edge.target = through(edge.target)
        if block.branches and len(set(block.targets)) == 1:
            block.jump_to(block.targets[0])
    function.remove_unreachable_blocks()
    predecessors = function.predecessors()
    for block in function.blocks:
        while block.jumps and len(predecessors[block.targets[0]]) == 1 and block.targets[0] is not block:
            target = absorb_target(block)
            target.terminator, target.successors = UNREACHABLE, []
    function.remove_unreachable_blocks()


def _is_empty(block: MachineBlock) -> bool:
    return all(isinstance(each.immediate, CutPoint) and not each.immediate.in_cycle for each in block.instrs)


def _merge_equal_blocks(function: MachineFunction) -> None:
    """Edges with the same moves to the same place share them."""
    first: dict[Hashable, MachineBlock] = {}
    twin = {}
    for block in function.blocks[1:]:
        if block.jumps and len(block.instrs) <= _LONGEST_HOISTED:
            twin[block] = first.setdefault((block.targets[0], *block.instrs), block)
            twin[block].frequency += block.frequency * (twin[block] is not block)
    for block in function.blocks:
        for edge in block.successors:
            edge.target = twin.get(edge.target, edge.target)
    function.remove_unreachable_blocks()


def _hoist_moves(function: MachineFunction, for_size: bool) -> None:
    """Moves one side's few instructions above a branch, where that saves the jump after them."""
    predecessors = function.predecessors()
    live: LiveSets = {}
    for block in function.blocks:
        ways = [block.successors, block.successors[::-1]] if block.branches else []
        for edge, other_edge in sorted(
            ways, key=lambda way: (-way[0].probability, len(way[0].target.instrs))
        ):
            side, other, instrs = edge.target, other_edge.target, edge.target.instrs
            if not side.jumps or len(predecessors[side]) > 1 or not 0 < len(instrs) <= _LONGEST_HOISTED:
                continue
            join = side.targets[0]
            if other is join or (only_returns(join) and not for_size) or not all(i.is_simple for i in instrs):
                continue
            cheap = all(instr.name in ("mv", "addi", "lui") for instr in instrs)
            diamond = other.jumps and other.targets[0] is join and bool(other.instrs) and len(instrs) <= 2
            often = len(instrs) * other_edge.probability <= edge.probability
            if for_size or (cheap and (diamond or often)):
                live = live or live_in(function)
                if live[other].union(block.terminator.uses).isdisjoint(instr.defs[0] for instr in instrs):
                    block.instrs += instrs
                    side.instrs, live[side] = [], live[join]
                    break
