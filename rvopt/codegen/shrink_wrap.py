"""Shrink-wrapping: chooses the blocks that run with a frame."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.regalloc.rematerialize import find_remats, made_in_place
from rvopt.isel.riscv.costs import Costs
from rvopt.mir.frame import frame_registers
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import PURE, MachineInstr
from rvopt.mir.liveness import live_out, max_pressure
from rvopt.mir.registers import PHYSICAL

_MOST_PROLOGUES, _MOST_EPILOGUES = 4, 6
_WORTHWHILE = 0.9  # The share of calls that may still make the frame.
_NEAR = 1024  # A stack argument within this many bytes is reached without a spare register.
_WHOLE_FRAME = {
    "returns-twice",
    "return-address",
    "frame-pointer-reserved",
    "machine-interrupt",
    "supervisor-interrupt",
}


def shrink_wrap(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """On any path, the framed blocks come one after another, and outside them only temporaries are in use."""
    entry, for_size = function.blocks[0], context.costs.for_size
    if any(block.calls for block in (function.blocks if for_size else [entry])):
        return function
    if function.attributes & _WHOLE_FRAME or function.first_variadic is not None or frame_registers(function):
        return function
    needs = _needs(function, context.costs)
    if needs and for_size:
        return function
    framed = _region(function, needs)
    if len(_crossings(function, framed, True)) > _MOST_PROLOGUES:
        top = reduce(function.control_flow()[0].common, (block.label for block in framed))
        framed = _region(function, [*needs, function.by_label()[top]])
    entries = _crossings(function, framed, True)
    if (
        entry not in framed
        and len(entries) <= _MOST_PROLOGUES
        and len(_crossings(function, framed, False)) <= _MOST_EPILOGUES
        and sum(entries) <= _WORTHWHILE * entry.frequency
    ):
        for block in function.blocks:
            block.framed = block in framed
    return function


def _needs(function: MachineFunction, costs: Costs) -> list[MachineBlock]:
    """The blocks that call, use the stack, or have more live values than there are temporaries."""
    remats, leaving, predecessors = find_remats(function, costs), live_out(function), function.predecessors()
    in_place = made_in_place(function, remats, costs)
    addresses = {value for value in in_place if _touches_frame(remats[value][0])}
    ignored, most = PHYSICAL | in_place, len(function.convention.temporaries)
    saved = set(function.convention.float_saved)
    needs = [
        block
        for block in function.blocks
        if any(
            (each.is_transfer and each.name != "entry")
            or (saved and not saved.isdisjoint((*each.defs, *each.uses)))
            or (_touches_frame(each) and in_place.isdisjoint(each.defs))
            for each in block.instrs
        )
        or max_pressure(block.code, leaving[block], ignored)[0] > most
        or not addresses.isdisjoint(block.terminator.uses)
        or any(not addresses.isdisjoint(e.copies.values()) for e in (*block.successors, *predecessors[block]))
    ]
    if function.slots:  # Any later access may be to a slot, through a pointer.
        after = _reach(function, needs, True)
        needs += [block for block in after if any(each.ordering is not PURE for each in block.instrs)]
    return needs


def _touches_frame(instr: MachineInstr) -> bool:
    address = instr.immediate
    return isinstance(address, FrameAddress) and (address.area != "incoming" or address.offset > _NEAR)


def _reach(function: MachineFunction, blocks: Iterable[MachineBlock], forward: bool) -> set[MachineBlock]:
    predecessors = function.predecessors()
    pending = list(blocks)
    seen = set(pending)
    while pending:
        block = pending.pop()
        for edge in block.successors if forward else predecessors[block]:
            other = edge.target if forward else edge.source
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return seen


def _region(function: MachineFunction, needs: list[MachineBlock]) -> set[MachineBlock]:
    """The blocks between those that need the frame, and the blocks that are reached only through them."""
    between = _reach(function, needs, True) & _reach(function, needs, False)
    pending = [] if function.blocks[0] in between else [function.blocks[0]]
    avoiding = set(pending)
    while pending:
        for edge in pending.pop().successors:
            if edge.target not in avoiding and edge.target not in between:
                avoiding.add(edge.target)
                pending.append(edge.target)
    return set(function.blocks) - avoiding


def _crossings(function: MachineFunction, framed: set[MachineBlock], inward: bool) -> list[float]:
    """The frequencies of the edges into the region, or out of it."""
    return [
        edge.frequency
        for block in function.blocks
        if (block in framed) != inward
        for edge in block.successors
        if (edge.target in framed) == inward
    ]
