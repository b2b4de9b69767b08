"""Turns an inline assembly statement's constraints into the register allocator's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rvopt.ir.assembly import AssemblyStatement
from rvopt.isel.riscv.op import Register
from rvopt.mir.convention import Convention
from rvopt.mir.instruction import ORDERED, UNCONSTRAINED, Constraints, MachineInstr
from rvopt.rewrite.errors import InputError


def assembly_instruction(
    statement: AssemblyStatement, defs: Sequence[Register], uses: Sequence[Register], convention: Convention
) -> MachineInstr:
    """The allocator has a free choice, unless the statement names registers or has several ties."""
    ties = {place: each.tie for place, each in enumerate(statement.operands) if each.tie is not None}
    is_fixed = any(each.register is not None for each in (*statement.results, *statement.operands))
    if is_fixed or statement.clobbers or len(ties) > 1:
        fixed_defs, fixed_uses = _fixed_registers(statement, convention)
        rules = Constraints(fixed_defs, fixed_uses, clobbers=frozenset((*statement.clobbers, *fixed_uses)))
        return MachineInstr("asm", tuple(defs), tuple(uses), statement.text, ORDERED, rules)
    tied, first = next(iter(ties.items()), (None, 0))
    order = sorted(range(len(defs)), key=lambda place: place != first)  # Only the first result can be tied.
    pieces = (order.index(each) if each in order else each for each in statement.text.pieces)
    is_early = any(each.is_early for each in statement.results)
    rules = Constraints(
        tied=tied, early_clobber=tuple(at for at in range(len(uses)) if is_early and at != tied)
    )
    return MachineInstr(
        "asm",
        tuple(defs[place] for place in order),
        tuple(uses),
        replace(statement.text, pieces=tuple(pieces)),
        ORDERED,
        UNCONSTRAINED if rules == UNCONSTRAINED else rules,
    )


def _fixed_registers(
    statement: AssemblyStatement, convention: Convention
) -> tuple[tuple[Register, ...], tuple[Register, ...]]:
    """For each result and each operand. Only when registers run out does a result share an operand's."""
    named = {each.register for each in (*statement.results, *statement.operands)}.union(statement.clobbers)
    integers = (*convention.temporaries[::-1], *convention.callee_saved[::-1])
    floats = (*convention.float_temporaries[::-1], *convention.float_saved)
    free = {
        is_float: sorted(
            (each for each in bank if each not in named), key=lambda each: not 12 <= each % 32 < 16
        )
        for is_float, bank in ((False, integers), (True, floats))
    }
    tied = {each.tie for each in statement.operands}
    shared: dict[bool, list[Register]] = {False: [], True: []}
    defs: list[Register] = []
    uses: list[Register] = []
    try:
        for place, result in enumerate(statement.results):
            defs.append(result.register or free[bool(result.floating)].pop(0))
            if not result.is_early and result.register is None and place not in tied:
                shared[bool(result.floating)].append(defs[-1])
        for operand in statement.operands:
            if operand.tie is not None:
                uses.append(defs[operand.tie])
            else:
                uses.append(
                    operand.register
                    or (free[bool(operand.floating)] or shared[bool(operand.floating)]).pop(0)
                )
    except IndexError:
        raise InputError("inline assembly needs more registers than there are") from None
    return tuple(defs), tuple(uses)
