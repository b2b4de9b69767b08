"""Constant hoisting: a constant or an address that is made in many places is made once above them all."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from functools import reduce

from rvopt.codegen.context import CodegenContext, unallocated_op
from rvopt.ir.cfg import Dominators
from rvopt.isel.riscv.op import ZERO, Register
from rvopt.mir.function import MachineFunction
from rvopt.mir.instruction import MachineInstr
from rvopt.mir.liveness import live_out, max_pressure, other_banks
from rvopt.mir.registers import FIRST_VIRTUAL, INTEGER, RegisterClass

_MOST_HOISTED, _MOST_LOCAL = 24, 1000  # Across blocks, and in all.
_LONGEST = 8  # Instructions.

_Sequence = tuple[MachineInstr, ...]  # With no results. FIRST_VIRTUAL stands for that of the one before.


@dataclass
class _Constant:
    sequence: _Sequence
    kind: RegisterClass  # Of the last result. The others are integers.
    copies: list[tuple[int, int, Register]] = field(default_factory=list)  # A block, a place, and the result.


def hoist_constants(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """The instructions that it leaves unused are for dead-code elimination."""
    repeated, costs = [each for each in _constants(function) if len(each.copies) > 1], context.costs
    if not repeated:
        return function
    dominators, blocks = function.control_flow()[0], function.by_label()
    operands = {source for instr in function.instructions() for source in instr.operated}

    def home(constant: _Constant) -> int:
        return reduce(dominators.common, (label for label, _, _ in constant.copies))

    def weight(label: int) -> float:
        return 1 if costs.for_size else blocks[label].frequency

    def saving(constant: _Constant) -> float:
        price = sum(costs.op_cost(unallocated_op(instr)) for instr in constant.sequence)
        saved = sum(weight(label) * (price - (value not in operands)) for label, _, value in constant.copies)
        return saved - weight(home(constant)) * price

    live, others = live_out(function), other_banks(function)
    loads = {
        bank: {label: max_pressure(block.code, live[block], others[bank]) for label, block in blocks.items()}
        for bank in {each.kind.bank for each in repeated}
    }
    calling = {label for label, block in blocks.items() if block.calls}
    names: dict[Register, Register] = {}
    made: dict[tuple[int, int], list[MachineInstr]] = {}  # By the block and the place before which they go.
    local: dict[
        tuple[str, int], list[tuple[int, int]]
    ] = {}  # By bank and block: where one that stays there lives.
    budget = _MOST_HOISTED
    for constant in sorted(repeated, key=saving, reverse=True)[:_MOST_LOCAL]:
        is_local = len({label for label, _, _ in constant.copies}) == 1
        if not is_local and (budget := budget - 1) < 0:
            continue
        top, load = home(constant), loads[constant.kind.bank]
        registers, kept, free = function.convention.capacity_of(constant.kind.bank)
        span = _live_blocks(top, [label for label, _, _ in constant.copies], dominators)
        start, end = (constant.copies[0][1], constant.copies[-1][1]) if is_local else (0, sys.maxsize)
        beside = {
            label: sum(a <= end and start <= b for a, b in local.get((constant.kind.bank, label), ()))
            for label in span
        }
        most, across = (max(load[label][kind] + beside[label] for label in span) for kind in (0, 1))
        crosses = not calling.isdisjoint(span)
        toll = costs.save_cost if crosses or most >= free else 0
        if saving(constant) <= toll or most >= registers - 2 or (crosses and across >= kept):
            continue
        if is_local:
            local.setdefault((constant.kind.bank, top), []).append((start, end))
        else:
            load.update((label, (load[label][0] + 1, load[label][1] + 1)) for label in span)
        place = min((at for label, at, _ in constant.copies if label == top), default=len(blocks[top].instrs))
        number = ZERO
        for count, instr in enumerate(constant.sequence, 1):
            uses = tuple(number if source == FIRST_VIRTUAL else source for source in instr.uses)
            number = function.new_register(constant.kind if count == len(constant.sequence) else INTEGER)
            made.setdefault((top, place), []).append(instr.with_operands((number,), uses))
        names.update((value, number) for _, _, value in constant.copies)
    for block in function.blocks if names else ():
        block.rename_uses(lambda source: names.get(source, source))
    for label, place in sorted(made, reverse=True):
        blocks[label].instrs[place:place] = made[label, place]
    return function


def _constants(function: MachineFunction) -> list[_Constant]:
    """Those that something other than a longer constant reads."""
    sequences: dict[Register, _Sequence] = {}
    places: dict[Register, tuple[int, int]] = {}
    read: set[Register] = set()
    for block in function.blocks:
        for place, instr in enumerate(block.code):
            if instr.is_simple and function.classes.keys().isdisjoint(instr.uses):
                inputs = {source for source in instr.uses if source != ZERO}
                before = sequences.get(min(inputs)) if len(inputs) == 1 else None if inputs else ()
                if before is not None and len(before) < _LONGEST:
                    uses = tuple(source and FIRST_VIRTUAL for source in instr.uses)
                    sequences[instr.defs[0]] = (*before, instr.with_operands((), uses))
                    places[instr.defs[0]] = block.label, place
                    continue
            read.update(instr.uses)
        read.update(block.arguments)
    found: dict[_Sequence, _Constant] = {}
    for value, sequence in sequences.items():
        if value in read:
            found.setdefault(
                sequence, _Constant(sequence, function.classes.get(value, INTEGER))
            ).copies.append((*places[value], value))
    return list(found.values())


def _live_blocks(top: int, users: list[int], dominators: Dominators) -> list[int]:
    """The blocks in which a value is live that `top` makes for these."""
    span = dict.fromkeys([top, *users])
    pending = [label for label in span if label != top]
    for label in pending:
        for source in dominators.predecessors[label]:
            if source not in span:
                span[source] = None
                pending.append(source)
    return list(span)
