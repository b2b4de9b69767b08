"""Copy propagation: in SSA form, and on physical registers and spill slots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import count

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.dead_code import eliminate_dead_code
from rvopt.isel.riscv.op import RA, SP, ZERO, Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import OPPOSITE, PURE, MachineInstr, copy
from rvopt.mir.registers import FIRST_VIRTUAL

_MOST_REMEMBERED = 64

_ZERO = "addi", (ZERO,), 0  # The value number of that constant.

_Contents = dict[Register | FrameAddress, Hashable]  # A value number for each register and spill slot.


def propagate_copies(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """Each use of a copy reads its source instead."""
    sources: dict[Register, Register] = {}

    def rename(register: Register) -> Register:
        return sources.get(register, register)

    for block in function.blocks:
        for instr in filter(_is_copy, block.instrs):
            sources[instr.defs[0]] = rename(instr.uses[0])
        if sources:
            block.rename_uses(rename)
    return function


def _is_copy(instr: MachineInstr) -> bool:
    return (
        (instr.name == "mv" or (instr.name == "addi" and instr.immediate == 0))
        and instr.ordering is PURE
        and instr.defs[0] >= FIRST_VIRTUAL
        and (instr.uses[0] == ZERO or instr.uses[0] >= FIRST_VIRTUAL)
    )


def propagate_vector_copies(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """A view of a value is that value, where it has as many registers, or fewer and the value lives on."""
    if not (classes := {value: kind for value, kind in function.classes.items() if kind.bank == "v"}):
        return function
    readers = Counter(value for instr in function.instructions() for value in instr.uses)
    whole = {value for block in function.blocks for value in block.arguments}  # These need their own size.
    for instr in function.instructions():
        whole.update(
            instr.copied, instr.uses[instr.constraints.tied :] if instr.constraints.tied is not None else ()
        )
    sources: dict[Register, Register] = {}
    for block in function.blocks:
        instrs: list[MachineInstr] = []
        for instr in block.instrs:
            widths: dict[Register, int] = {}
            uses = [sources.get(value, value) for value in instr.uses]
            for index, (view, value) in enumerate(zip(instr.uses, uses, strict=True)):
                # No instruction may read a register at two widths.
                if view in classes and widths.setdefault(value, classes[view].width) != classes[view].width:
                    uses[index] = function.new_register(classes[view])
                    instrs.append(copy(uses[index], value))
            instrs.append(instr.with_operands(instr.defs, tuple(uses)))
            if instr.name == "mv" and (result := instr.defs[0]) in classes:
                spare = classes[uses[0]].size - classes[result].size
                if not spare or (spare > 0 and result not in whole and readers[instr.uses[0]] > 1):
                    sources[result] = uses[0]
        block.instrs = instrs
        block.rename_exit(lambda value: sources.get(value, value))
    return eliminate_dead_code(function, context)


def remove_redundant_copies(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """Drops moves, spills, reloads and constants whose value is in place, by local value numbering.

    It follows each tree of blocks that has no join. There it knows what the branches on the way have found.
    """
    predecessors, numbers, convention = function.predecessors(), count(), function.convention
    registers = (*convention.temporaries, RA, *convention.callee_saved)
    inherited: dict[MachineBlock, _Contents] = {}
    outcomes: dict[MachineBlock, dict[Hashable, bool]] = {}
    may_learn = not context.keeps_cut_points and not context.costs.options.constant_time
    for block in function.blocks:
        held, instrs = inherited.pop(block, {}), []
        for instr in block.instrs:
            if instr.name in ("cut_point", "asm"):
                held = {}
            elif instr.name == "epilogue":
                held = {place: value for place, value in held.items() if place in convention.temporaries}
            elif instr.clobbers:
                held = {p: value for p, value in held.items() if p in registers and p not in instr.clobbers}
            slot = instr.immediate
            slot = slot if isinstance(slot, FrameAddress) and slot.area == "spill" else None
            places = instr.defs or ((slot,) if slot else ())
            value: Hashable = None
            if slot or instr.name == "mv":
                value = held.setdefault(slot if slot and instr.defs else instr.uses[-1], next(numbers))
            elif instr.uses in ((), (ZERO,), (SP,)) and instr.is_simple:
                value = instr.name, instr.uses, instr.immediate
            if value is not None and held.get(places[0]) == value:
                continue
            if slot and instr.defs and (source := next((r for r in registers if held.get(r) == value), None)):
                instr = copy(instr.defs[0], source)
            held.update((place, next(numbers) if value is None else value) for place in places)
            instrs.append(instr)
        block.instrs = instrs
        if len(held) > _MOST_REMEMBERED:
            held = {place: value for place, value in held.items() if isinstance(place, Register)}
        known = outcomes.pop(block, {})
        test = _test(block, held, numbers) if block.branches and may_learn else None
        if test and test[0] in known:
            block.jump_to(block.targets[known[test[0]] != test[1]])
        for place, target in enumerate(block.targets):
            if len(predecessors[target]) == 1:
                inherited[target], outcomes[target] = (
                    dict(held),
                    dict(list(known.items())[-_MOST_REMEMBERED:]),
                )
                if test and block.branches:
                    outcomes[target][test[0]] = holds = test[1] != bool(place)
                    if holds and block.terminator.name in ("beq", "bne"):
                        _equate(inherited[target], *block.terminator.uses)
    function.remove_unreachable_blocks()
    return function


def _test(block: MachineBlock, held: _Contents, numbers: Iterator[int]) -> tuple[Hashable, bool]:
    """The relation between values that a branch tests, and whether it is taken when that holds."""
    name, held[ZERO] = block.terminator.name, _ZERO
    relation = min(name, OPPOSITE[name])
    return (
        relation,
        *(held.setdefault(each, next(numbers)) for each in block.terminator.uses),
    ), name == relation


def _equate(held: _Contents, first: Register, second: Register) -> None:
    """A register that equals a constant holds that constant."""
    for constant, other in (first, second), (second, first):
        if isinstance(held[constant], tuple) and not isinstance(held[other], tuple):
            held[other] = held[constant]
