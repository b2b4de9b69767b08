"""Makes more instructions compress, once they have registers.

An operand is read from an equal register that short forms can name. For size, a free one gets a copy of a
value that several instructions read, or a base from which their offsets are small.
"""

from __future__ import annotations

from dataclasses import replace

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.regalloc.compressible import POPULAR
from rvopt.isel.riscv.compressed import size
from rvopt.isel.riscv.op import F0, FP, S1, SP, ZERO, Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.frame import frame_registers, interrupt_return, saved_registers
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import LOADS, OPPOSITE, PROLOGUE, STORES, UNCONSTRAINED, MachineInstr, copy
from rvopt.mir.liveness import live_at_end, live_in, step_back

_ACCESSES = frozenset((*LOADS.values(), *STORES.values()))
_FARTHEST = 48  # Instructions that one new register may serve.


def make_compressible(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    target = context.costs.target
    if not target.has("zca") or not context.costs.for_size or not context.costs.options.level:
        return function
    spare = [
        each for each in function.convention.temporaries if each in POPULAR and not interrupt_return(function)
    ]
    if PROLOGUE in function.blocks[0].instrs and "naked" not in function.attributes:
        spare += {FP, S1}.intersection(saved_registers(function)).difference(frame_registers(function))
    for block in function.blocks:
        _read_copies(block, target)
    entering = live_in(function)
    for block in function.blocks:
        _add_copies(block, live_at_end(block, entering), sorted(spare, reverse=True), target)
    return function


def _is_plain(instr: MachineInstr) -> bool:
    is_row = instr.name in OPPOSITE or instr.name in _ACCESSES or instr.is_simple
    return (
        is_row
        and instr.constraints is UNCONSTRAINED
        and isinstance(instr.immediate, int | None)
        and instr.name != "cm.mva01s"
    )


def _is_long(instr: MachineInstr, target: Target) -> bool:
    return size(instr.to_op(), target) > 2


def _read_copies(block: MachineBlock, target: Target) -> None:
    twins: dict[Register, Register] = {}  # A popular register with the same value.
    code = block.code
    for place, instr in enumerate(code):
        if twins and _is_plain(instr) and not twins.keys().isdisjoint(instr.uses):
            other = instr.with_uses(lambda each: twins.get(each, each))
            if _is_long(instr, target) and not _is_long(other, target):
                code[place] = other
        lost = instr.clobbers.union(instr.defs)
        for register, twin in list(twins.items()):
            if register in lost or twin in lost or instr.name in ("epilogue", "asm"):
                del twins[register]
        if instr.name == "mv":
            rare, popular = sorted((*instr.defs, *instr.uses), key=lambda each: each in POPULAR)
            if popular in POPULAR and rare not in POPULAR and rare not in (ZERO, SP):
                twins[rare] = popular
    *block.instrs, block.terminator = code


def _add_copies(block: MachineBlock, live: set[Register], spare: list[Register], target: Target) -> None:
    code = block.code
    long = [_is_plain(instr) and _is_long(instr, target) for instr in code]
    if sum(long) < 2:
        return
    before = [set(live)]  # What is live before each instruction, and at the end.
    for instr in reversed(code):
        step_back(live, instr)
        before.append(set(live))
    before.reverse()
    added: dict[int, MachineInstr] = {}
    for first, instr in enumerate(code):
        options = [
            _served(code, long, before, first, source, offset, register, target)
            for source, offset in (_wanted(instr) if long[first] else ())
            for register in spare
            if register not in before[first]
        ]
        gain, made, changes = max(options, key=lambda option: option[0], default=(0, instr, {}))
        if gain > 0:
            added[first] = made
            for place, changed in changes.items():
                code[place], long[place] = changed, False
            for place in range(first, max(changes) + 1):
                before[place].add(made.defs[0])
    *block.instrs, block.terminator = (
        each for place, instr in enumerate(code) for each in (added.get(place), instr) if each
    )


def _wanted(instr: MachineInstr) -> list[tuple[Register, int]]:
    """Each register of which a copy might help, with what to add to it."""
    found = [(each, 0) for each in instr.uses if each not in POPULAR and each != SP and each < F0]
    if instr.name in _ACCESSES and isinstance(instr.immediate, int) and instr.uses[0] != SP:
        found += (
            (instr.uses[0], each)
            for each in {instr.immediate & -128, instr.immediate & -32, instr.immediate} - {0}
        )
    return found


def _rebased(instr: MachineInstr, source: Register, offset: int, register: Register) -> MachineInstr:
    """Given that the register holds the source plus the offset."""
    if not offset:
        return instr.with_uses(lambda each: register if each == source else each)
    if instr.name in _ACCESSES and instr.uses[0] == source and isinstance(instr.immediate, int):
        return replace(instr, uses=(register, *instr.uses[1:]), immediate=instr.immediate - offset)
    return instr


def _served(
    code: list[MachineInstr],
    long: list[bool],
    before: list[set[Register]],
    first: int,
    source: Register,
    offset: int,
    register: Register,
    target: Target,
) -> tuple[int, MachineInstr, dict[int, MachineInstr]]:
    """The bytes that are saved, the instruction that sets the register, and those that then compress."""
    changes = {}
    for place in range(first, min(first + _FARTHEST, len(code))):
        instr = code[place]
        if register in before[place] or instr.is_transfer or instr.name in ("epilogue", "prologue", "asm"):
            break
        if long[place] and source in instr.uses:
            other = _rebased(instr, source, offset, register)
            if not _is_long(other, target):
                changes[place] = other
        if source in instr.defs or register in instr.defs:
            break
    made = (
        MachineInstr("addi", (register,), (source,), offset)
        if offset or source == ZERO
        else copy(register, source)
    )
    return (
        2 * len(changes) - size(made.to_op(), target),
        replace(made, location=code[first].location),
        changes,
    )
