"""Liveness, by backward data flow. It holds for virtual and physical registers, in SSA form or not."""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import MachineInstr
from rvopt.mir.registers import PHYSICAL

LiveSets = dict[MachineBlock, set[Register]]


def live_in(function: MachineFunction, strong: bool = False) -> LiveSets:
    """What is live at each block's start, its parameters included.

    With `strong`, a use counts only if its instruction or parameter is itself needed.
    """
    predecessors = function.predecessors()
    live: LiveSets = {block: set() for block in function.blocks}
    pending = dict.fromkeys(function.blocks)
    while pending:
        block = pending.popitem()[0]
        here = live_at_end(block, live, strong)
        for instr in reversed(block.code):
            if needed := instr.pruned(here) if strong else instr:
                step_back(here, needed)
        if len(here) > len(live[block]):
            live[block] = here
            pending.update((edge.source, None) for edge in predecessors[block])
    return live


def live_at_end(block: MachineBlock, entering: LiveSets, strong: bool = False) -> set[Register]:
    """After the terminator has read its operands, with the edges' arguments."""
    live: set[Register] = set()
    for edge in block.successors:
        there = entering[edge.target]
        live |= there.difference(edge.copies) if edge.copies else there
        live.update([value for each, value in edge.copies.items() if each in there or not strong])
    return live


def step_back(live: set[Register], instr: MachineInstr) -> None:
    """Takes `live` from after the instruction to before it."""
    live.difference_update(instr.defs, instr.constraints.clobbers)
    live.update(instr.uses)


def live_out(function: MachineFunction) -> LiveSets:
    """The virtual registers that are live at each block's end."""
    if not function.blocks[0].successors:
        return {block: set() for block in function.blocks}
    entering = live_in(function)
    return {block: live_at_end(block, entering) - PHYSICAL for block in function.blocks}


def other_banks(function: MachineFunction) -> dict[str, frozenset[Register]]:
    """For the integer and the floating-point bank, the registers that add nothing to its pressure."""
    others = {"x": PHYSICAL.union(function.classes)}
    return others | {"f": PHYSICAL.union(function.values_in("x"))} if function.classes else others


def max_pressure(
    code: Sequence[MachineInstr], after: set[Register], ignored: frozenset[Register] = PHYSICAL
) -> tuple[int, int]:
    """The most values that are live at once in a block's code, and across a call."""
    live = after - ignored
    most = across = 0
    for instr in reversed(code):
        live.update([each for each in instr.defs if each not in ignored])
        live.update(
            [instr.uses[at] for at in instr.constraints.early_clobber if instr.uses[at] not in ignored]
        )
        most = max(most, len(live))
        live.difference_update(instr.defs)
        if instr.constraints.clobbers:
            across = max(across, len(live))
        live.update([each for each in instr.uses if each not in ignored])
    return max(most, len(live)), across
