"""Orders the blocks so that the fewest jumps run. It duplicates tails for speed, and merges them for size."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise, permutations

from rvopt.codegen.branch_folding import absorb_target, only_returns, thread_jumps
from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.costs import Costs
from rvopt.mir.frame import saved_registers
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import OPPOSITE

_COLD = 1 / 200
_IN_LOOP = 1.5
_LONGEST_COPY = 8
_LEAST_TAKEN = 0.05  # Breaks ties where a taken branch costs nothing.
_BACKWARD = 0.9  # Of equal ways to open a cycle, at the branch back.


def lay_out_blocks(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """Afterwards a block's last successor is the one that it falls into, or else jumps to."""
    costs = context.costs
    if len(function.blocks) > 1:
        if costs.for_size:
            _merge_tails(function)
            thread_jumps(function)
        elif costs.options.level and _duplicate_tails(function, costs):
            thread_jumps(function)
        function.blocks = _order(function, costs)
        for block, following in function.with_following():
            if block.jumps and block.targets[0] is not following and only_returns(block.targets[0]):
                _duplicate_target(block)
        function.remove_unreachable_blocks()
    for label, (block, following) in enumerate(function.with_following()):
        block.label = label
        if block.branches:
            taken, other = block.successors
            if taken.target is following or (
                other.target is not following and other.probability > taken.probability
            ):
                block.terminator = replace(block.terminator, name=OPPOSITE[block.terminator.name])
                block.successors.reverse()
    return function


def _order(function: MachineFunction, costs: Costs) -> list[MachineBlock]:
    """Greedily makes chains of the edges on which falling through saves most (Pettis and Hansen)."""
    blocks = function.blocks
    place = {block: index for index, block in enumerate(blocks)}
    edges = _gains(function, place, costs)
    following: dict[MachineBlock, MachineBlock] = {}
    followers = {blocks[0]}
    other_end = {block: block for block in blocks}
    for _, block, target in sorted(edges, key=lambda edge: -edge[0]):
        if block not in following and target not in followers and other_end[block] is not target:
            following[block] = target
            followers.add(target)
            head, tail = other_end[block], other_end[target]
            other_end[head], other_end[tail] = tail, head
    chains = [[block] for block in blocks if block is blocks[0] or block not in followers]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])

    def rank(chain: list[MachineBlock]) -> tuple[bool, int]:
        cold = not costs.for_size and max(block.frequency for block in chain) < _COLD * blocks[0].frequency
        return cold, min(place[block] for block in chain)

    return [block for chain in sorted(chains, key=rank) for block in chain]


def _gains(
    function: MachineFunction, place: dict[MachineBlock, int], costs: Costs
) -> list[tuple[float, MachineBlock, MachineBlock]]:
    """What each edge saves by falling through."""
    sources = function.predecessors()
    jump, taken = (1, 0.0) if costs.for_size else (costs.jump_cycles, costs.taken_branch_cycles)
    taken, gains = max(taken, _LEAST_TAKEN), {}
    for block in function.blocks:
        runs = 1 if costs.for_size else block.frequency
        if block.jumps:
            target = block.targets[0]
            gains[block, target] = runs * (_LEAST_TAKEN if only_returns(target) else jump + _LEAST_TAKEN)
        elif block.branches:
            # If neither side follows, the better of them takes a jump.
            neither = min(e.probability * jump + (1 - e.probability) * taken for e in block.successors)
            for edge in block.successors:
                gain = neither - (1 - edge.probability) * taken
                gains[block, edge.target] = (
                    runs * gain * (1 if place[edge.target] > place[block] else _BACKWARD)
                )
    # An edge to a join gives way to two that cannot be had otherwise: to the other side, and into the join.
    for block in function.blocks:
        for target, other in permutations(block.targets) if block.branches else ():
            if len(sources[target]) > len(sources[other]) == 1:
                rivals = (gains[each.source, target] for each in sources[target] if each.source.jumps)
                if gains[block, other] + max(rivals, default=0) >= gains[block, target] or costs.for_size:
                    gains[block, target] = min(gains[block, target], gains[block, other] * _LEAST_TAKEN)
    return [(gain, *edge) for edge, gain in gains.items()]


def _duplicate_target(block: MachineBlock) -> None:
    target = absorb_target(block)
    target.frequency = max(target.frequency - block.frequency, 0)


def _duplicate_tails(function: MachineFunction, costs: Costs) -> bool:
    """Replaces a frequent jump by a copy of its target, where that ends by a jump or a branch anyway."""
    order, epilogue = _order(function, costs), len(saved_registers(function)) + 1
    following, copied = dict(pairwise(order)), False
    for block in order:
        target = block.targets[0] if block.jumps else block
        if target is block or target is following.get(block) or target.terminator.name == "jump_table":
            continue
        if len(target.instrs) > 2 * _LONGEST_COPY or (
            target.jumps and target.targets[0] is following.get(target)
        ):
            continue
        if any(each.name == "asm" for each in target.instrs):  # Its text may define a label.
            continue
        length = sum(
            epilogue if each.name == "epilogue" else each.name != "cut_point" for each in target.instrs
        )
        if target.successors:
            worthwhile = block.frequency > _IN_LOOP and length <= min(block.frequency, _LONGEST_COPY)
        else:
            length += target.terminator.name != "unreachable"
            worthwhile = length <= 1 or (epilogue > 1 and length <= block.frequency * 4 * _LONGEST_COPY)
        if worthwhile:
            _duplicate_target(block)
            copied = True
    return copied


def _merge_tails(function: MachineFunction) -> None:
    """Blocks that end alike share one copy of their ending."""
    alike: dict[Hashable, list[MachineBlock]] = {}
    for block in function.blocks:
        alike.setdefault((block.terminator, *block.targets), []).append(block)
    pending = [group for group in alike.values() if len(group) > 1]
    added: dict[MachineBlock, list[MachineBlock]] = {}  # Each comes after the last block that leads to it.

    def merge(group: list[MachineBlock]) -> None:
        length, most, first = 0, min(len(block.instrs) for block in group), group[0].instrs
        while length < most and all(block.instrs[~length] == first[~length] for block in group):
            length += 1
        tail = function.new_block(sum(block.frequency for block in group))
        tail.instrs = first[len(first) - length :]
        tail.end_as(group[0])
        for block in group:
            del block.instrs[len(block.instrs) - length :]
            block.jump_to(tail)
        added.setdefault(group[-1], []).insert(0, tail)

    for group in pending:
        if group[0].terminator.name in ("ret", "tail"):
            merge(group)
    while pending:
        by_last: dict[Hashable, list[MachineBlock]] = {}
        for block in pending.pop():
            if block.instrs and block.instrs[-1].name != "cut_point":
                by_last.setdefault(block.instrs[-1], []).append(block)
        for group in by_last.values():
            if len(group) > 1:
                merge(group)
                pending.append(group)
    function.blocks = [each for block in function.blocks for each in (block, *added.get(block, ()))]
