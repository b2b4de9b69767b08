"""What a finished machine function says of its source: the lines of its code, and its variables."""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.emit.code import SlotVariable
from rvopt.mir.frame import is_realigned
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import LOAD, STORE, MachineInstr


def instruction_locations(
    instrs: Sequence[MachineInstr], block: MachineBlock, function: MachineFunction
) -> list[int | None]:
    """For the instructions of a block. In a function, the first location is where the prologue ends."""
    locations = [instr.location for instr in instrs]
    if block is not function.blocks[0]:  # What lies before it in memory may be from anywhere.
        first = next((each for each in locations if each is not None), block.terminator.location)
        start = next((at for at, instr in enumerate(instrs) if instr.location is not None), len(instrs))
        return [*[first] * start, *locations[start:]]
    if "optnone" in function.attributes:  # The prologue takes in the stores of the parameters.
        for index, instr in enumerate(instrs):
            if instr.location is not None and instr.ordering > LOAD:
                break
            if instr.ordering is STORE:
                locations[:index] = [None] * index
    return locations


def slot_variables(function: MachineFunction) -> tuple[SlotVariable, ...]:
    """From the caller's SP where that can be, which is right even while the frame is being made."""
    offsets = None if is_realigned(function) else function.slot_offsets
    return tuple(
        SlotVariable(*variable, None, offsets[index]) if offsets else SlotVariable(*variable, *address)
        for index, address in enumerate(function.slot_addresses)
        if address
        for variable in function.slots[index].variables
    )
