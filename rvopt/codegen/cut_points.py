"""Marks the joins at which a check of the allocated code may start."""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.mir.function import MachineFunction


def mark_cut_points(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """No later pass makes a value that is live into one of them, so `ssa` defines all that they speak of."""
    for block, edges in function.predecessors().items():
        block.is_cut_point = len(edges) > 1
    if context.keeps_cut_points:
        function.ssa = function.copy()
    return function
