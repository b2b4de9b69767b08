"""What holds of a machine function at every stage."""

from __future__ import annotations

from collections.abc import Iterator

from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import Callee, FrameAddress, JumpTable
from rvopt.mir.instruction import TERMINATORS, MachineInstr
from rvopt.mir.liveness import live_in
from rvopt.mir.printer import print_instruction
from rvopt.mir.registers import BANKS, FIRST_VIRTUAL, bank_of, register_name


def validate(function: MachineFunction) -> None:
    """Raises ValueError at the first fault."""
    for fault in _faults(function):
        raise ValueError(f"invalid machine function {function.name!r}: {fault}")


def _faults(function: MachineFunction) -> Iterator[str]:
    blocks, convention = set(function.blocks), function.convention
    if not blocks or len(function.by_label()) != len(function.blocks):
        yield "it has no block, or two with one label"
    if not convention.clobbers.issuperset((convention.link, *convention.arguments, *convention.results)):
        yield f"{convention.name} must clobber ra and its argument and result registers"
    defined: set[Register] = set()
    for block in function.blocks:
        yield from (f"bb{block.label}: {fault}" for fault in _edge_faults(block, blocks, function))
        for index, instr in enumerate(block.code):
            faults = list(_instruction_faults(instr, function))
            if (instr.name in TERMINATORS) != (index == len(block.instrs)):
                faults.append("a terminator must come last, and only there")
            if instr.name == "entry" and (index or block is not function.blocks[0]):
                faults.append("it must come first in the function")
            yield from (f"bb{block.label}: {print_instruction(instr)}: {fault}" for fault in faults)
        for value in (*block.parameters, *(each for instr in block.code for each in instr.defs)):
            if value >= FIRST_VIRTUAL and (
                value in defined or value >= function.next_register or function.stack
            ):
                yield f"{register_name(value)} is defined twice, or is not one of the function's registers"
            defined.add(value)
    # With one definition, a value that is not live on entry is defined on every path to its uses.
    for value in sorted(live_in(function)[function.blocks[0]]):
        if value >= FIRST_VIRTUAL:
            yield f"{register_name(value)} may be used before it is defined"


def _edge_faults(block: MachineBlock, blocks: set[MachineBlock], function: MachineFunction) -> Iterator[str]:
    end = block.terminator
    wanted = set(end.immediate.entries) if isinstance(end.immediate, JumpTable) else None
    count = len(wanted) if wanted else 2 if block.branches else int(block.jumps)
    if len(block.successors) != count or (wanted and wanted != set(range(count))):
        yield f"{end.name} has the wrong number of successors"
    for edge in block.successors:
        if edge.source is not block or edge.target not in blocks or edge.target is function.blocks[0]:
            yield f"an edge may not lead to bb{edge.target.label}"
        if list(edge.copies) != edge.target.parameters:
            yield f"the arguments do not match the parameters of bb{edge.target.label}"
        if any(
            bank_of(each, function.classes) != bank_of(value, function.classes)
            for each, value in edge.copies.items()
        ):
            yield f"an argument for bb{edge.target.label} is in the wrong register bank"


def _instruction_faults(instr: MachineInstr, function: MachineFunction) -> Iterator[str]:
    rules, immediate, convention = instr.constraints, instr.immediate, function.convention
    if len(rules.fixed_defs) not in (0, len(instr.defs)) or len(rules.fixed_uses) not in (0, len(instr.uses)):
        yield "its constraints do not match its operands"
        return
    for operand in instr.operands(function.classes):
        register, fixed, kind = operand.register, operand.fixed, operand.register_class
        if register >= FIRST_VIRTUAL:
            if fixed is not None and (fixed not in BANKS[kind.bank] or fixed % kind.size):
                yield f"{register_name(fixed)} cannot hold {register_name(register)}"
        elif function.stack or register in BANKS["v"]:
            if fixed not in (None, register) or (operand.tied and instr.defs[:1] != (register,)):
                yield f"{register_name(register)} is not the register that its constraint asks for"
            if operand.early_clobber and register in instr.defs:
                yield f"a result overlaps {register_name(register)}"
    if instr.name == "select" and len(instr.uses) != 2 + 2 * len(instr.defs):
        yield "it needs two uses to compare, and two for each result"
    if instr.name in ("call", "tail") and not isinstance(immediate, Callee):
        yield "it needs a callee"
    if instr.name == "tail" and isinstance(immediate, Callee):
        if not immediate.convention.is_shared and not immediate.convention.clobbers <= convention.clobbers:
            yield "its callee clobbers a register that the function must keep"
    elif isinstance(immediate, FrameAddress):
        count = {"slot": len(function.slots), "spill": function.spill_slots}.get(immediate.area, 1)
        if function.stack or not 0 <= immediate.index < count:
            yield "there is no such place in the frame, or the frame is already laid out"
