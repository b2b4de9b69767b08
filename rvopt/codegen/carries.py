"""Takes a sum's carry from the addend that is not a loop's total, so that the total can stay in place."""

from __future__ import annotations

from dataclasses import replace

from rvopt.codegen.context import CodegenContext
from rvopt.mir.function import MachineFunction


def choose_carries(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    carried = {pair for block in function.blocks for edge in block.successors for pair in edge.copies.items()}
    for block in function.blocks if carried else ():
        sums = {
            instr.defs[0]: instr.uses for instr in block.instrs if instr.name == "add" and instr.is_simple
        }
        for place, instr in enumerate(block.instrs):
            if instr.name == "sltu" and instr.uses[::-1] in carried:
                total, old = instr.uses
                if old in (addends := sums.get(total, ())):
                    block.instrs[place] = replace(instr, uses=(total, addends[addends[0] == old]))
    return function
