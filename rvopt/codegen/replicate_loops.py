"""Repeats the body of a short loop, with its exits, so that most trips take no branch back.

It needs no trip count, and adds no instruction to any path.
"""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import JumpTable, VectorInfo
from rvopt.mir.instruction import NOTES

_MOST_INSTRUCTIONS = 56  # With all copies.
_LEAST_GAIN = 0.03  # Of a trip's cycles, for one more copy.
_LEAST_TRIPS, _MOST_COPIES = 4, 4


def replicate_loops(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    costs = context.costs
    if costs.for_size or costs.options.level < 2 or context.keeps_cut_points or not costs.taken_branch_cycles:
        return function
    loops, blocks, predecessors = function.control_flow()[1].all, function.by_label(), function.predecessors()
    outer, added = {loop.parent for loop in loops}, {}
    for loop in loops:
        header, body = blocks[loop.header], [blocks[label] for label in loop.blocks]
        code = [(instr, block.frequency) for block in body for instr in block.code if instr.name not in NOTES]
        if loop in outer or any(
            each.name in ("call", "asm") or isinstance(each.immediate, JumpTable | VectorInfo)
            for each, _ in code
        ):
            continue
        entries = sum(edge.frequency for edge in predecessors[header] if edge.source not in body)
        if not header.frequency or header.frequency < _LEAST_TRIPS * entries:
            continue
        cycles = sum(costs.latency(instr.name) * runs for instr, runs in code) / header.frequency
        count = 1
        while count < _MOST_COPIES and (count + 1) * len(code) <= _MOST_INSTRUCTIONS:
            if costs.taken_branch_cycles / (count * (count + 1)) < _LEAST_GAIN * cycles:
                break
            count += 1
        if count > 1:
            added[max(body, key=function.blocks.index)] = _copies(function, header, body, count)
    function.blocks = [each for block in function.blocks for each in (block, *added.get(block, ()))]
    return function


def _copies(
    function: MachineFunction, header: MachineBlock, body: list[MachineBlock], count: int
) -> list[MachineBlock]:
    for block in body:
        block.frequency /= count
    copies = [{block: block for block in body}]
    copies += ({block: function.new_block(block.frequency) for block in body} for _ in range(count - 1))
    for copy in copies[1:]:
        for block in body:
            copy[block].instrs = block.instrs.copy()
            copy[block].end_as_copy_of(block)
    for copy, following in zip(copies, [*copies[1:], copies[0]], strict=True):
        for edge in (edge for block in copy.values() for edge in block.successors):
            edge.target = following[header] if edge.target is header else copy.get(edge.target, edge.target)
    return [block for copy in copies[1:] for block in copy.values()]
