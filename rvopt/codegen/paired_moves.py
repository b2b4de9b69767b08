"""Joins two moves between a0 and a1 and the saved registers into one instruction of Zcmp."""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.op import A0, A1
from rvopt.isel.riscv.zcmp import MOVABLE
from rvopt.mir.function import MachineFunction
from rvopt.mir.instruction import MachineInstr

_FARTHEST = 6  # Instructions between the two.


def pair_moves(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    if context.may_use_zcmp:
        for block in function.blocks:
            instrs, at = block.instrs, 0
            while at < len(instrs):
                at += not any(
                    _join(instrs, at, other) for other in range(at + 1, min(at + _FARTHEST, len(instrs)))
                )
    return function


def _is_independent(move: MachineInstr, others: list[MachineInstr]) -> bool:
    return all(
        not each.is_transfer
        and each.name != "asm"
        and move.defs[0] not in (*each.defs, *each.uses)
        and move.uses[0] not in each.defs
        for each in others
    )


def _join(instrs: list[MachineInstr], first: int, second: int) -> bool:
    moves = instrs[first], instrs[second]
    if any(each.name != "mv" for each in moves):
        return False
    for name, arguments, saved in ("cm.mva01s", "defs", "uses"), ("cm.mvsa01", "uses", "defs"):
        pairs = {getattr(each, arguments)[0]: getattr(each, saved)[0] for each in moves}
        if pairs.keys() == {A0, A1} and set(pairs.values()).issubset(MOVABLE):
            both, between = (pairs[A0], pairs[A1]), instrs[first + 1 : second]
            if name == "cm.mvsa01" and both[0] == both[1]:
                return False
            defs, uses = ((A0, A1), both) if name == "cm.mva01s" else (both, (A0, A1))
            joined = MachineInstr(name, defs, uses, location=moves[0].location)
            if _is_independent(moves[1], between):
                instrs[first : second + 1] = joined, *between
                return True
            if _is_independent(moves[0], between):
                instrs[first : second + 1] = *between, joined
                return True
    return False
