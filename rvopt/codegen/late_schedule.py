"""Fills the cycle after a load whose result is needed at once, when all code has its registers and its frame.

The filler is a later instruction of the block, an earlier one, or the first of a successor.
"""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.overlap import SIZES, may_overlap
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import F0, SP, Register
from rvopt.mir.frame import interrupt_return
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import VectorInfo
from rvopt.mir.instruction import (
    FLOAT_LOADS,
    LOAD,
    LOADS,
    NOTES,
    ORDERED,
    STORE,
    UNCONSTRAINED,
    MachineInstr,
)
from rvopt.mir.liveness import LiveSets, live_in

_LOADS = frozenset((*LOADS.values(), *FLOAT_LOADS.values()))
_FARTHEST = 10


def fill_stalls(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    costs = context.costs
    if costs.for_size or not costs.options.level or not costs.result_delay("lw"):
        return function
    for block in function.blocks:
        _fill_within(block, context.keeps_cut_points)
    if not context.keeps_cut_points and not costs.options.constant_time and not interrupt_return(function):
        _fill_from_successors(function, costs)
    return function


def _stalls(first: MachineInstr, second: MachineInstr) -> bool:
    return first.name in _LOADS and first.defs[0] in (second.operated if second.is_transfer else second.uses)


def _count(code: list[MachineInstr]) -> int:
    return sum(map(_stalls, code, code[1:]))


def _accesses(code: list[MachineInstr]) -> list[MachineInstr]:
    return [instr for instr in code if instr.ordering >= LOAD]


def _is_movable(instr: MachineInstr) -> bool:
    is_plain = instr.constraints is UNCONSTRAINED and not isinstance(instr.immediate, VectorInfo)
    return (
        is_plain
        and instr.ordering is not ORDERED
        and SP not in instr.defs
        and not instr.name.startswith("cm.")
    )


def _commute(one: MachineInstr, other: MachineInstr) -> bool:
    """The first is movable."""
    if not _is_movable(other) and not (other.name in SIZES and one.is_simple):
        return False
    if any(each in other.uses or each in other.defs for each in one.defs) or any(
        each in one.uses for each in other.defs
    ):
        return False
    if max(one.ordering, other.ordering) < STORE or min(one.ordering, other.ordering) < LOAD:
        return True
    return not may_overlap(one, other)


def _fill_within(block: MachineBlock, keeps_order: bool) -> None:
    """The tests' checker of register allocation needs the accesses in their order."""
    code = block.code
    for at in range(len(code) - 1):
        if _stalls(code[at], code[at + 1]):
            start, end = max(at - _FARTHEST, 0), min(at + _FARTHEST, len(code))
            window = code[start:end]
            orders = (
                each
                for each in _orders(window, at - start)
                if not keeps_order or _accesses(each) == _accesses(window)
            )
            best = min(orders, key=_count, default=window)
            # What lies just outside the window must not come to stall.
            before, after = code[start - 1 : start] if start else [], code[end : end + 1]
            if _count(before + best + after) < _count(before + window + after):
                code[start:end] = best
    block.instrs = code[:-1]


def _orders(code: list[MachineInstr], load: int) -> list[list[MachineInstr]]:
    """Each has one instruction moved: between the load and its user, or one of those two away."""
    found = []
    for at, instr in enumerate(code):
        if not _is_movable(instr):
            continue
        if at in (load, load + 1):
            step = -1 if at == load else 1
            places = range(at + step, -1 if at == load else len(code), step)
        else:
            places = range(at + 1, load + 1) if at < load else range(at - 1, load, -1)
        for place in places:
            if not _commute(instr, code[place]):
                break
            if at in (load, load + 1) or place == places[-1]:
                rest = code[:at] + code[at + 1 :]
                found.append([*rest[:place], instr, *rest[place:]])
    return found


def _fill_from_successors(function: MachineFunction, costs: Costs) -> None:
    """Before a branch. It runs for nothing on the other way, which is free only if the stall is certain."""
    predecessors = function.predecessors()
    live: LiveSets = {}
    # Liveness does not show what the caller expects back.
    kept = set(range(F0)).difference(function.convention.temporaries)
    least = 0 if costs.options.pipeline.load_use else 0.6
    for block in function.blocks:
        if not block.branches or not block.instrs or not _stalls(block.instrs[-1], block.terminator):
            continue
        for edge, other in sorted(
            (block.successors, block.successors[::-1]), key=lambda way: -way[0].probability
        ):
            if len(predecessors[edge.target]) > 1 or edge.probability < least:
                continue
            live = live or live_in(function)
            taken = kept.union(live[other.target], block.terminator.uses)
            if (at := _first_free(edge.target.instrs, taken, block.instrs[-1].defs[0])) is not None:
                block.instrs.append(instr := edge.target.instrs.pop(at))
                live[edge.target].update(instr.defs)
                break


def _first_free(instrs: list[MachineInstr], taken: set[Register], loaded: Register) -> int | None:
    for at, instr in enumerate(instrs[:4]):
        if instr.name in NOTES:
            break
        is_quick = (
            instr.is_simple
            and not instr.name.startswith(("mul", "div", "rem", "f", "la", "ld"))
            and _is_movable(instr)
        )
        if (
            is_quick
            and instr.defs[0] not in taken
            and loaded not in instr.uses
            and all(_commute(instr, each) for each in instrs[:at])
        ):
            return at
    return None
