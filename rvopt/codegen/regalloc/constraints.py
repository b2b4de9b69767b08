"""Adds the copies that tied and fixed operands need, before live ranges are found."""

from __future__ import annotations

from rvopt.codegen.regalloc.banks import Bank
from rvopt.isel.riscv.op import ZERO, Register
from rvopt.mir.function import MachineBlock
from rvopt.mir.instruction import UNCONSTRAINED, MachineInstr, copy
from rvopt.mir.liveness import live_out, step_back
from rvopt.mir.registers import FIRST_VIRTUAL


def copy_constrained_uses(bank: Bank) -> None:
    """Afterwards a tied use is its value's last, and values that need one fixed register do not overlap."""
    function = bank.function
    instrs = function.instructions()
    if all((each.constraints is UNCONSTRAINED and each.name != "asm") or each.is_transfer for each in instrs):
        return
    leaving = live_out(function)
    wanted = {pair for instr in function.instructions() for pair in _fixed_uses(instr, bank).values()}
    contended: set[Register] = set()  # They are live where another value needs their register.
    shared: set[int] = set()  # The instructions whose tied use must be copied, by identity.
    for block in function.blocks:
        live = leaving[block]
        for instr in reversed(block.code):
            rules = instr.constraints
            if rules.tied is not None and not instr.is_transfer and bank.owns(old := instr.uses[rules.tied]):
                is_late = any(instr.uses[index] == old for index in rules.early_clobber)
                is_other = old < FIRST_VIRTUAL or bank.size(old) != bank.size(instr.defs[0])
                if old in live or is_late or is_other:
                    shared.add(id(instr))
            step_back(live, instr)
            for register, value in _fixed_uses(instr, bank).values():
                contended.update(other for other in live if other != value and (register, other) in wanted)
    for block in function.blocks:
        _add_copies(block, bank, contended, shared)


def _fixed_uses(instr: MachineInstr, bank: Bank) -> dict[int, tuple[Register, Register]]:
    places = enumerate(() if instr.is_transfer else instr.constraints.fixed_uses)
    return {index: (place, instr.uses[index]) for index, place in places if place and bank.owns(place)}


def _add_copies(block: MachineBlock, bank: Bank, contended: set[Register], shared: set[int]) -> None:
    function, instrs = bank.function, list[MachineInstr]()
    latest: dict[Register, tuple[Register, Register]] = {}  # For a fixed register: its value, and the copy.

    def copied(value: Register, like: Register) -> Register:
        result = function.new_register_like(like)
        instrs.append(copy(result, value) if value != ZERO else MachineInstr("addi", (result,), (ZERO,), 0))
        return result

    for instr in block.instrs:
        uses = list(instr.uses)
        if instr.name == "asm" and bank.is_last and not instr.is_transfer:  # In its text, x0 may mean more.
            uses = [each if each != ZERO else copied(ZERO, ZERO) for each in uses]
        if id(instr) in shared and (tied := instr.constraints.tied) is not None:
            uses[tied] = copied(uses[tied], instr.defs[0])
        for index, (register, value) in _fixed_uses(instr, bank).items():
            if latest.get(register, (None,))[0] != value:
                latest[register] = value, copied(value, value) if value in contended else value
            uses[index] = latest[register][1]
        if instr.clobbers:
            latest = {}
        instrs.append(instr.with_operands(instr.defs, tuple(uses)))
    block.instrs = instrs
