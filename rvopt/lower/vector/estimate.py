"""What a function's vector instructions will cost, with the spills that its register pressure predicts."""

from __future__ import annotations

from typing import NamedTuple

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Call
from rvopt.ir.function import Function
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.isel.riscv.op import ZERO
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.lower.vector.grouping import common_need
from rvopt.lower.vector.operations import VectorOperation, VectorRegisters
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import VectorInfo, VectorNeed
from rvopt.mir.instruction import MachineInstr, transfer
from rvopt.mir.liveness import live_out, step_back
from rvopt.mir.registers import BANKS


class Estimate(NamedTuple):
    cycles: float
    spills: bool  # Other than at calls.


def estimate(function: Function, analyses: CfgAnalyses, costs: Costs) -> Estimate:
    machine = _vector_instructions(function, analyses, costs)
    leaving, classes, total, spills = live_out(machine), machine.classes, 0.0, False
    spill_cycles = costs.vector_cycles("vse8.v", True) + costs.vector_cycles("vle8.v", True)
    for block in machine.blocks:
        live, cycles, excess, need = leaving[block], 0.0, 0, None
        for instr in reversed(block.instrs):
            early = (instr.uses[index] for index in instr.constraints.early_clobber)
            sizes = [classes[each].size for each in live.union(instr.defs, early) if each in classes]
            step_back(live, instr)
            if instr.clobbers:
                cycles, need = cycles + spill_cycles * len(live & classes.keys()), None
            elif isinstance(info := instr.immediate, VectorInfo):
                pressure = max(sum(sizes), sum(classes[each].size for each in live if each in classes))
                before, excess = excess, max(pressure - len(BANKS["v"]), 0)
                cycles += spill_cycles * -(-max(excess - before, 0) // max(sizes, default=1))
                agreed: VectorNeed | None = need and common_need(need, info.need or VectorNeed())
                cycles += (
                    costs.vector_cycles(instr.name, bool(instr.ordering))
                    + (not agreed) * costs.of_vsetvli / UNIT
                )
                need, spills = agreed or info.need, spills or excess > 0
        total += cycles * (1 if costs.for_size else block.frequency)
    return Estimate(total, spills)


def _vector_instructions(function: Function, analyses: CfgAnalyses, costs: Costs) -> MachineFunction:
    """The function with nothing but its vector instructions and calls."""
    blocks = {
        label: MachineBlock(label, frequency=analyses.frequency[label]) for label in analyses.dominators.order
    }
    machine = MachineFunction(function.name, Convention.of(costs.target), list(blocks.values()))
    registers = VectorRegisters(machine, Unit.of(costs.target))
    for label, block in blocks.items():
        for target in analyses.graph[label]:
            block.connect(blocks[target])
        for effect in function.blocks[label].effects:
            if isinstance(effect, Call):
                block.instrs.append(transfer("call", callee="", convention=machine.convention))
            elif isinstance(effect, VectorOperation) and effect.bindings:
                values = tuple(value for _, value in registers.bindings(effect))
                block.instrs.append(
                    MachineInstr(effect.name, *(((), values) if effect.name == "send" else (values,)))
                )
            elif isinstance(effect, VectorOperation):
                block.instrs.append(registers.instruction(effect, (), [ZERO] * len(effect.operands)))
    return machine
