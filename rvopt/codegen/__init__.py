"""The code generator: passes over the machine IR.

In: a machine function in SSA form, as instruction selection leaves it.
Out: the same function with physical registers, a frame, and its blocks in the order of memory.

Each pass changes the function in place and returns it. Virtual registers are in SSA form until `regalloc`,
and `mir.validator` accepts the function after every pass.
"""

from __future__ import annotations

from collections.abc import Callable

from rvopt.codegen.block_layout import lay_out_blocks
from rvopt.codegen.branch_folding import fold_branches
from rvopt.codegen.constant_hoisting import hoist_constants
from rvopt.codegen.context import CodegenContext
from rvopt.codegen.copy_propagation import propagate_copies, propagate_vector_copies, remove_redundant_copies
from rvopt.codegen.cse import eliminate_common_subexpressions
from rvopt.codegen.cut_points import mark_cut_points
from rvopt.codegen.dead_code import eliminate_dead_code
from rvopt.codegen.expand_selects import expand_selects
from rvopt.codegen.frame import lay_out_frame
from rvopt.codegen.insert_vsetvli import insert_vsetvli
from rvopt.codegen.licm import hoist_loop_invariants
from rvopt.codegen.loop_frequencies import raise_loop_frequencies
from rvopt.codegen.regalloc import allocate_registers, allocate_vector_registers
from rvopt.codegen.reorder import reorder_for_coalescing
from rvopt.codegen.schedule import schedule
from rvopt.codegen.shrink_wrap import shrink_wrap
from rvopt.codegen.sink import sink_loop_updates
from rvopt.mir.function import MachineFunction

__all__ = ["PASSES", "CodegenContext", "run"]


def _expand_selects(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """It judges each way to expand them by the code that the later passes make of it."""
    return expand_selects(function, context, lambda trial: run(trial, context, after="expand-selects"))


PASSES: tuple[tuple[str, Callable[[MachineFunction, CodegenContext], MachineFunction]], ...] = (
    ("vector-copy-propagation", propagate_vector_copies),
    ("vector-regalloc", allocate_vector_registers),
    ("insert-vsetvli", insert_vsetvli),
    ("schedule", schedule),
    ("machine-licm", hoist_loop_invariants),
    ("machine-cse", eliminate_common_subexpressions),
    ("constant-hoisting", hoist_constants),
    ("cut-points", mark_cut_points),
    ("copy-propagation", propagate_copies),
    ("dead-code", eliminate_dead_code),
    ("loop-frequencies", raise_loop_frequencies),
    ("machine-sink", sink_loop_updates),
    ("reorder", reorder_for_coalescing),
    ("expand-selects", _expand_selects),
    ("shrink-wrap", shrink_wrap),
    ("regalloc", allocate_registers),
    ("late-copy-propagation", remove_redundant_copies),
    ("late-dead-code", eliminate_dead_code),
    ("branch-folding", fold_branches),
    ("block-layout", lay_out_blocks),
    ("frame", lay_out_frame),
)


def run(function: MachineFunction, context: CodegenContext, after: str | None = None) -> MachineFunction:
    """Runs every pass, or those that follow the named one."""
    start = list(dict(PASSES)).index(after) + 1 if after else 0
    for _, each in PASSES[start:]:
        function = each(function, context)
    return function
