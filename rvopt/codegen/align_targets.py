"""Marks the frequent branch targets, which the assembler keeps from straddling two words."""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.mir.function import MachineFunction
from rvopt.mir.instruction import ORDERED, MachineInstr

_LEAST_FREQUENCY = 1.0


def align_targets(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    costs = context.costs
    if costs.for_size or not costs.straddle_cycles or costs.options.level < 2:
        return function
    if not context.is_alone:
        function.attributes |= {"aligned"}
    predecessors = function.predecessors()
    for before, block in zip(function.blocks, function.blocks[1:], strict=False):
        falls = before.successors[-1:] if before.terminator.name != "jump_table" else []
        falling = sum(edge.frequency for edge in falls if edge.target is block)
        taken = sum(edge.frequency for edge in predecessors[block]) - falling
        if taken >= _LEAST_FREQUENCY:
            may_pad = taken * costs.straddle_cycles > 2 * falling
            block.instrs.insert(0, MachineInstr("align", immediate=int(may_pad), ordering=ORDERED))
            function.attributes |= {"aligned"}
    return function
