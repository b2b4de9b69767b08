"""Dead-code elimination, before or after register allocation."""

from __future__ import annotations

from dataclasses import replace

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import CutPoint
from rvopt.mir.liveness import live_at_end, live_in, step_back


def eliminate_dead_code(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """Removes instructions, results and block parameters. Cut points forget the registers that are dead."""
    entering = live_in(function, strong=True) if function.blocks[0].successors else {}
    for block in function.blocks:
        live, kept = live_at_end(block, entering, strong=True), []
        step_back(live, block.terminator)
        for instr in reversed(block.instrs):
            if isinstance(cut := instr.immediate, CutPoint):
                places = {
                    value: tuple(each for each in found if not isinstance(each, Register) or each in live)
                    for value, found in cut.places.items()
                }
                instr = replace(instr, immediate=replace(cut, places=places))
            if needed := instr.pruned(live):
                step_back(live, needed)
                kept.append(needed)
        block.instrs = kept[::-1]
        block.parameters = [each for each in block.parameters if each in live]
    for block in function.blocks:
        for edge in block.successors:
            edge.copies = {each: edge.copies[each] for each in edge.target.parameters}
    return function
