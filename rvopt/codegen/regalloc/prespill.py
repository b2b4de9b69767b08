"""Where very many values are live through very many blocks, keeps the least used in memory throughout.

The allocator works on each value in each block, so this keeps its time in step with the function's size.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from rvopt.codegen.regalloc.banks import Bank
from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.liveness import LiveSets

_MOST_LIVE = 48  # On average, at the end of a block.
_FREE = 20_000  # Pairs of a value and a block.

Prespilled = dict[MachineBlock, dict[Register, FrameAddress]]


def prespill(bank: Bank, leaving: LiveSets, in_place: set[Register]) -> Prespilled:
    """For each block, the slots of the spilled values that are live into it. Empty if none is spilled."""
    function = bank.function
    leaving = {block: live - in_place for block, live in leaving.items()}
    excess = sum(map(len, leaving.values())) - _MOST_LIVE * len(function.blocks)
    if excess < _FREE:
        return {}
    lengths: Counter[Register] = Counter()
    weights: dict[Register, float] = defaultdict(float)
    for block in function.blocks:
        if len(leaving[block]) > _MOST_LIVE:
            lengths.update(sorted(leaving[block]))
        for value in (*(value for instr in block.code for value in instr.uses), *block.arguments):
            weights[value] += 1 if bank.costs.for_size else block.frequency
    slots: dict[Register, FrameAddress] = {}
    for value in sorted(lengths, key=lambda value: weights[value] / lengths[value]):
        if excess <= 0:
            break
        slots[value] = function.new_spill_slot()
        excess -= lengths[value]
    found: Prespilled = {}
    for block, edges in function.predecessors().items():
        common = set(slots if len(edges) > 1 else ()).intersection(*(leaving[edge.source] for edge in edges))
        found[block] = {value: slots[value] for value in sorted(common.difference(block.parameters))}
        block.framed = True
        _rewrite(block, slots, bank)
    return found


def _rewrite(block: MachineBlock, slots: dict[Register, FrameAddress], bank: Bank) -> None:
    instrs = [
        each for value in block.parameters if value in slots for each in bank.store(value, slots[value])
    ]
    here = {value: value for value in block.parameters}

    def reloaded(value: Register) -> Register:
        if value in slots and value not in here:
            here[value] = bank.function.new_register()
            instrs.extend(bank.load(here[value], slots[value]))
        return here.get(value, value)

    for instr in block.instrs:
        instrs.append(instr.with_uses(reloaded))
        here.update((value, value) for value in instr.defs)
        instrs += (each for value in instr.defs if value in slots for each in bank.store(value, slots[value]))
    block.rename_exit(reloaded)
    block.instrs = instrs
