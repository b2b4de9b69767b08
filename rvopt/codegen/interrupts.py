"""What an interrupt handler saves besides the registers that it writes."""

from __future__ import annotations

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import F0, T0, Register
from rvopt.mir.function import MachineFunction
from rvopt.mir.registers import BANKS
from rvopt.rewrite.errors import UnsupportedError


def interrupt_saves(
    function: MachineFunction, written: list[Register], costs: Costs
) -> tuple[list[Register], bool]:
    """The registers to save, and whether to save fcsr too."""
    target, instrs, saved = costs.target, list(function.instructions()), set(written)
    calls = any(instr.name == "call" and not instr.clobbers.isdisjoint(BANKS["v"]) for instr in instrs)
    if target.has("zve32x") and (calls or any(each in BANKS["v"] for instr in instrs for each in instr.defs)):
        raise UnsupportedError("an interrupt handler that may change vector registers is not supported")
    if target.has("q") and max(saved, default=0) >= F0:
        raise UnsupportedError("an interrupt handler that may change registers of Q is not supported")
    if calls and target.has("i"):  # Under an E ABI, a callee may change x16 to x31.
        convention = function.convention
        saved.update(set(range(16, 32)).difference(convention.callee_saved, convention.reserved))
    computes = any(instr.name in costs.floating for instr in instrs)
    keeps_status = "frcsr" in costs.rows and (calls or computes)
    saved.update([T0] * keeps_status)
    return sorted(saved, key=lambda each: (each not in written[:2] or each >= F0, each)), keeps_status
