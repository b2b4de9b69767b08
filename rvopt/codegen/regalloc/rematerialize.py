"""Rematerialization: the values that can be made again in place of a reload."""

from __future__ import annotations

from collections import Counter

from rvopt.codegen.regalloc.compressible import is_short
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import SP, ZERO, Register, SymbolPart
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import FLOAT_LOADS, LOAD, PURE, MachineInstr
from rvopt.mir.registers import FIRST_VIRTUAL

Remat = tuple[MachineInstr, ...]  # Each instruction but the first reads the result of the one before.


def find_remats(function: MachineFunction, costs: Costs) -> dict[Register, Remat]:
    """Constants, symbol and frame addresses, stack arguments, and other banks' values made from integers."""
    remats: dict[Register, Remat] = {}
    instrs, classes = [instr for block in function.blocks for instr in block.instrs], function.classes
    arguments_stay = not any(not instr.defs and _is_incoming(instr) for instr in instrs)
    for instr in instrs:
        if (
            instr.ordering > LOAD
            or len(instr.defs) != 1
            or instr.name == "mv"
            or instr.defs[0] < FIRST_VIRTUAL
        ):
            continue
        result, source = instr.defs[0], instr.uses[0] if instr.uses else ZERO
        if result in classes:
            is_dear = classes[result].bank == "f" and instr.name.startswith("fcvt") and source != ZERO
            if instr.is_simple and classes.keys().isdisjoint(instr.uses) and not is_dear:
                remats[result] = (instr,)
        elif len(instr.uses) > 1:
            continue
        elif source == ZERO or (source == SP and isinstance(instr.immediate, FrameAddress)):
            if instr.is_simple or (arguments_stay and _is_incoming(instr)):
                remats[result] = (instr,)
        elif instr.is_simple and source not in classes and remat_cost(remats.get(source, ()), costs) == 1:
            remats[result] = (*remats[source], instr)
    return remats


def _is_incoming(instr: MachineInstr) -> bool:
    return isinstance(instr.immediate, FrameAddress) and instr.immediate.area == "incoming"


def remat_cost(remat: Remat, costs: Costs) -> int:
    def cost(instr: MachineInstr) -> int:
        if isinstance(instr.immediate, SymbolPart) and instr.immediate.part == "whole":
            return costs.address_cost + (instr.name != "la")
        is_load = instr.ordering is not PURE or instr.name in FLOAT_LOADS.values()
        return costs.reload_cost if is_load else costs.move_cost

    return sum(map(cost, remat))


def made_in_place(function: MachineFunction, remats: dict[Register, Remat], costs: Costs) -> set[Register]:
    """The constants that are only ever moved somewhere. They are made there, and need no register."""
    moves: Counter[Register] = Counter()
    operands = function.anchored.union(function.classes)  # A vector might need a vsetvli at each place.
    for block in function.blocks if remats else ():
        for instr in block.code:
            (moves if instr.is_transfer else operands).update(instr.uses)
        moves.update(block.arguments)
    return {
        value
        for value, remat in remats.items()
        if value in moves and value not in operands and remat[0].ordering is PURE
        if remat_cost(remat, costs) == costs.move_cost
        and (moves[value] == 1 or not costs.for_size or is_short(remat[0], costs.target))
    }
