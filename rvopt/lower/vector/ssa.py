"""Puts the vector registers of a new machine function in SSA form."""

from __future__ import annotations

from collections import Counter

from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.liveness import live_in


def construct_ssa(function: MachineFunction) -> None:
    """Each join gets a parameter for each live register with several definitions. Trivial ones go again."""
    counts = Counter(value for instr in function.instructions() for value in instr.defs)
    repeated = {value for value in function.classes if counts[value] > 1}
    if not repeated:
        return
    live, predecessors = live_in(function), function.predecessors()
    added: dict[
        MachineBlock, dict[Register, Register]
    ] = {}  # The register that each new parameter continues.
    leaving: dict[MachineBlock, dict[Register, Register]] = {}
    current: dict[Register, Register] = {}

    def redefined(value: Register) -> Register:
        if value in repeated:
            current[value] = function.new_register(function.classes[value])
        return renamed(value)

    def renamed(value: Register) -> Register:
        return current.get(value, value)

    for block, edges in predecessors.items():
        current = leaving[block] = dict(leaving[edges[0].source]) if len(edges) == 1 else {}
        added[block] = {redefined(value): value for value in sorted(live[block] & repeated) if len(edges) > 1}
        for index, instr in enumerate(block.instrs):
            uses = tuple(map(renamed, instr.uses))
            block.instrs[index] = instr.with_operands(tuple(map(redefined, instr.defs)), uses)
        block.rename_exit(renamed)
    for block, parameters in added.items():
        block.parameters += parameters
        for edge in predecessors[block]:
            edge.copies |= {each: leaving[edge.source][value] for each, value in parameters.items()}
    for value in repeated:
        del function.classes[value]
    _remove_trivial_parameters(function)


def _remove_trivial_parameters(function: MachineFunction) -> None:
    """Those that get only one value besides their own (Braun et al.)."""
    predecessors = function.predecessors()
    equal: dict[Register, Register] = {}

    def resolved(value: Register) -> Register:
        while value in equal:
            value = equal[value]
        return value

    known = -1
    while known < len(equal):
        known = len(equal)
        for block, edges in predecessors.items():
            for parameter in [each for each in block.parameters if each in function.classes]:
                values = {resolved(edge.copies[parameter]) for edge in edges} - {parameter}
                if len(values) == 1:
                    equal[parameter] = values.pop()
                    block.parameters.remove(parameter)
                    for edge in edges:
                        del edge.copies[parameter]
    for block in function.blocks if equal else ():
        block.rename_uses(resolved)
