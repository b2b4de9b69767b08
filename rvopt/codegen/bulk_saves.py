"""Saves and restores of RA and the first saved registers in one step: by Zcmp, or by a shared routine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.op import A0, F0, RA, SP, T0, T1, ZERO, Register
from rvopt.isel.riscv.zcmp import SAVED
from rvopt.mir.convention import Convention
from rvopt.mir.frame import frame_registers, interrupt_return, round_up, saved_registers
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import Callee, SaveRoutine
from rvopt.mir.instruction import EPILOGUE, ORDERED, PROLOGUE, MachineInstr, transfer


def bulk_count(function: MachineFunction) -> int:
    """How many of `SAVED` one step would have to save. 0 if the frame has another shape."""
    has_shape = (
        function.first_variadic is None and not frame_registers(function) and not interrupt_return(function)
    )
    reserved = function.convention.reserved
    if not has_shape or "return-address" in function.attributes or not reserved.isdisjoint((T0, T1, *SAVED)):
        return 0
    return max((SAVED.index(each) + 1 for each in saved_registers(function) if each < F0), default=0)


def libgcc_routine(count: int, convention: Convention) -> SaveRoutine:
    """That of -msave-restore. It saves all the registers of the psABI for which it has room."""
    word, most = convention.word_bytes, 1 + len(convention.callee_saved)
    size = round_up((most if most < len(SAVED) else count) * word, convention.stack_alignment)
    return SaveRoutine(
        f"__riscv_save_{count - 1}", f"__riscv_restore_{count - 1}", min(size // word, most), size
    )


def choose_bulk_save(function: MachineFunction, context: CodegenContext) -> BulkSave | None:
    is_offered = context.may_use_zcmp or context.costs.target.save_restore
    convention, count = function.convention, bulk_count(function) if is_offered else 0
    if count and context.may_use_zcmp:
        return BulkSave.by_push(count, convention.word_bytes)
    routine = context.save_routine
    # Later in the function, T0 and T1 may hold values.
    if count and context.costs.target.save_restore and PROLOGUE in function.blocks[0].instrs:
        routine = libgcc_routine(count, Convention.of(context.costs.target))
    return BulkSave.by_routine(routine, convention.word_bytes) if routine else None


@dataclass(frozen=True)
class BulkSave:
    offsets: dict[Register, int]  # From the caller's SP.
    size: int  # By how much it moves SP.
    taken: int  # The bytes at the top of that which hold nothing else.
    routine: SaveRoutine | None = None

    @staticmethod
    def by_routine(routine: SaveRoutine, word: int) -> BulkSave:
        offsets = {register: -word * place for place, register in enumerate(SAVED[: routine.count], 1)}
        return BulkSave(offsets, routine.size, routine.count * word, routine)

    @staticmethod
    def by_push(count: int, word: int) -> BulkSave:
        count = zcmp.list_length(count)
        offsets = {register: word * (place - count) for place, register in enumerate(SAVED[:count])}
        return BulkSave(offsets, zcmp.least_bytes(count, word), count * word)

    def reaching(self, size: int) -> BulkSave:
        """A push takes as much of a frame of this size as it can."""
        most = self.size + zcmp.MOST_EXTRA_BYTES * (not self.routine)
        return replace(self, size=max(self.size, min(round_up(size, 16), most)))

    def _instruction(self, name: str, defs: Sequence[Register] = ()) -> MachineInstr:
        return MachineInstr(name, (SP, *defs), (list(self.offsets)[-1], SP), self.size, ORDERED)

    def save(self, convention: Convention) -> MachineInstr:
        if not self.routine:
            return self._instruction("cm.push")
        own = convention.shared(T0, frozenset((SP, T1)))
        return transfer("call", [(each, each) for each in self.offsets], (), self.routine.save, own)

    def pop(self) -> list[MachineInstr]:
        """Where no return follows. Empty if the registers must then be loaded one by one."""
        return [] if self.routine else [self._instruction("cm.pop", list(self.offsets))]

    def leave(self, block: MachineBlock, convention: Convention) -> None:
        """Makes the block's return restore the registers too."""
        end = block.terminator
        if self.routine:
            callee = Callee(self.routine.restore, convention.shared(RA, frozenset((SP, T1))))
            block.terminator = replace(end, name="tail", immediate=callee)
            return
        is_zero = bool(block.instrs) and is_zero_result(block.instrs[-1])
        del block.instrs[len(block.instrs) - is_zero :]
        pop = self._instruction("cm.popretz" if is_zero else "cm.popret")
        block.terminator = replace(pop, defs=(), uses=(*pop.uses, *end.uses), location=end.location)


def absorb_returns(function: MachineFunction) -> None:
    """Where one instruction pops and returns, it takes the place of each jump to it."""
    for block, following in function.with_following():
        target = block.targets[0] if block.jumps else None
        pays = target is not following or any(map(is_zero_result, block.instrs[-1:]))
        if target and pays and target.instrs == [EPILOGUE] and target.terminator.name == "ret":
            block.instrs.append(EPILOGUE)
            block.end_as(target)
    function.remove_unreachable_blocks()


def is_zero_result(instr: MachineInstr) -> bool:
    return (instr.name, instr.defs, instr.uses, instr.immediate) == ("addi", (A0,), (ZERO,), 0)
