"""Raises the estimated frequency of loops that seem rare, for the allocator and the layout."""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.mir.function import MachineFunction

_LEAST_TRIPS = 4


def raise_loop_frequencies(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """A loop behind many tests seems rare, but it is costly to be wrong about that."""
    blocks = function.by_label()
    for loop in function.control_flow()[1].all:
        if not loop.parent and 0 < (header := blocks[loop.header].frequency) < _LEAST_TRIPS:
            for label in loop.blocks:
                blocks[label].frequency = blocks[label].frequency * _LEAST_TRIPS / header
    return function
