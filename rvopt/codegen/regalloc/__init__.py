"""The register allocator. It runs once for each bank of registers, the integers last.

In: SSA form with no selects. Out: the bank's values in physical registers, with spills, reloads and moves.
The integer run also leaves `prologue`, `epilogue` and `cut_point` instructions.

Spilling comes first, and leaves no more live values than registers at any point (Hack, Grund and Goos).
Colouring then plans a register for each value. Rewriting follows the plan where it can, and adds moves
where it cannot, so a poor plan never costs a further spill.
"""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.regalloc.banks import Bank, FloatBank, VectorBank
from rvopt.codegen.regalloc.coalesce import Web, find_variables
from rvopt.codegen.regalloc.colour import Plan
from rvopt.codegen.regalloc.constraints import copy_constrained_uses
from rvopt.codegen.regalloc.live_ranges import Allocation
from rvopt.codegen.regalloc.prespill import prespill
from rvopt.codegen.regalloc.recolour import recolour
from rvopt.codegen.regalloc.rematerialize import find_remats, made_in_place
from rvopt.codegen.regalloc.rewrite import rewrite
from rvopt.codegen.regalloc.spill import spill
from rvopt.isel.riscv.op import Register
from rvopt.mir.frame import may_be_large
from rvopt.mir.function import MachineFunction
from rvopt.mir.liveness import live_out


def allocate_vector_registers(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    return _allocate_early(VectorBank.of(function, context.costs), context)


def allocate_float_registers(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    return _allocate_early(FloatBank.of(function, context.costs), context)


def _allocate_early(bank: Bank, context: CodegenContext) -> MachineFunction:
    function = bank.function
    if bank.values():
        _allocate(bank, context)
        function.classes = {value: kind for value, kind in function.classes.items() if kind.bank != bank.name}
    return function


def allocate_registers(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    if may_be_large(function):
        function.attributes |= {"large-frame"}
    _allocate(Bank.of(function, context.costs), context)
    function.anchored = set()
    return function


def _allocate(bank: Bank, context: CodegenContext) -> None:
    function, costs = bank.function, bank.costs
    copy_constrained_uses(bank)
    remats = {value: remat for value, remat in find_remats(function, costs).items() if bank.owns(value)}
    in_place = made_in_place(function, remats, costs)
    for block in function.blocks if in_place else ():
        block.instrs = [instr for instr in block.instrs if in_place.isdisjoint(instr.defs)]
    live = live_out(function)
    prespilled = prespill(bank, live, in_place) if bank.is_last else {}
    if prespilled:
        live = live_out(function)
    values: set[Register] = bank.values() - in_place

    def spilled(bank: Bank) -> tuple[Allocation, list[Web]]:
        state = Allocation(bank, live, remats, values)
        variables = find_variables(state)
        spill(state, variables)
        return state, variables

    slots = function.spill_slots
    state, variables = spilled(bank)
    if bank.link and function.spill_slots and may_be_large(function):
        function.attributes, function.spill_slots = function.attributes | {"large-frame"}, slots
        state, variables = spilled(Bank.of(function, costs))
    plan = Plan(state, variables)
    plan.colour()
    if costs.options.level and not bank.has_groups:
        recolour(plan)
    plan.commit()
    rewrite(state, plan.occupancy, prespilled, context.keeps_cut_points)
