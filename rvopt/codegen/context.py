"""What the code generator's passes are given besides the function."""

from __future__ import annotations

from dataclasses import dataclass

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Op, SymbolPart
from rvopt.mir.immediates import SaveRoutine
from rvopt.mir.instruction import MachineInstr


@dataclass(frozen=True)
class CodegenContext:
    costs: Costs  # With the target and the options.
    # For the tests' checker of register allocation: cut points stay in the code, and say where values are.
    keeps_cut_points: bool = False
    is_alone: bool = True  # The function's code may rely on no other's.
    save_routine: SaveRoutine | None = None

    @property
    def may_use_zcmp(self) -> bool:
        return self.costs.target.has("zcmp")

    @property
    def shares_code(self) -> bool:
        return self.costs.for_size and not self.is_alone


def unallocated_op(instr: MachineInstr) -> Op:
    """What the cost model needs to know of an instruction that has no registers yet."""
    immediate = instr.immediate if isinstance(instr.immediate, int | SymbolPart) else None
    return Op(instr.name, None, instr.uses, immediate)
