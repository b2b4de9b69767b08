"""Every pass, in order.

Each function goes through `IR_PASSES`, instruction selection and `MACHINE_PASSES` alone. `MODULE_PASSES` see
all of a module's functions together.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rvopt.codegen.align_targets import align_targets
from rvopt.codegen.block_layout import lay_out_blocks
from rvopt.codegen.branch_folding import fold_branches
from rvopt.codegen.carries import choose_carries
from rvopt.codegen.constant_hoisting import hoist_constants
from rvopt.codegen.context import CodegenContext
from rvopt.codegen.copy_propagation import propagate_copies, propagate_vector_copies, remove_redundant_copies
from rvopt.codegen.cse import eliminate_common_subexpressions
from rvopt.codegen.cut_points import mark_cut_points
from rvopt.codegen.dead_code import eliminate_dead_code
from rvopt.codegen.expand_selects import expand_selects
from rvopt.codegen.frame import lay_out_frame
from rvopt.codegen.insert_vsetvli import insert_vsetvli
from rvopt.codegen.late_schedule import fill_stalls
from rvopt.codegen.licm import hoist_loop_invariants
from rvopt.codegen.loop_frequencies import raise_loop_frequencies
from rvopt.codegen.make_compressible import make_compressible
from rvopt.codegen.module.merge_functions import merge_functions
from rvopt.codegen.module.order_functions import order_functions
from rvopt.codegen.module.outline import outline
from rvopt.codegen.module.program import MachineModule
from rvopt.codegen.module.shared_frames import share_frames
from rvopt.codegen.paired_moves import pair_moves
from rvopt.codegen.regalloc import allocate_float_registers, allocate_registers, allocate_vector_registers
from rvopt.codegen.reorder import reorder_for_coalescing
from rvopt.codegen.replicate_loops import replicate_loops
from rvopt.codegen.schedule import schedule
from rvopt.codegen.select_banks import select_banks
from rvopt.codegen.shrink_wrap import shrink_wrap
from rvopt.codegen.sink import sink_loop_updates
from rvopt.ir import printer as ir_printer
from rvopt.ir import validator as ir_validator
from rvopt.ir.function import Function
from rvopt.ir.module import Symbol
from rvopt.isel.riscv.target import Options, Target
from rvopt.lower.atomics import lower_atomics
from rvopt.lower.bulk_memory import lower_bulk_memory
from rvopt.lower.comparisons import lower_memcmp
from rvopt.lower.constant_time import expand_products, pin_arithmetic
from rvopt.lower.data_layout import use_anchors
from rvopt.lower.division import lower_wide_division
from rvopt.lower.floats import lower_floats
from rvopt.lower.halving import halve_sums
from rvopt.lower.indirect_arguments import lower_indirect_arguments
from rvopt.lower.jump_tables import lower_jump_tables
from rvopt.lower.legalize_types import legalize_types
from rvopt.lower.products import lower_wide_products
from rvopt.lower.selection import Lowered, legalize_vectors, select_instructions, select_vectors
from rvopt.lower.stack_protector import protect_stack
from rvopt.lower.switches import lower_switches
from rvopt.lower.tail_calls import duplicate_returns
from rvopt.lower.thread_locals import lower_thread_locals
from rvopt.midend.branch_facts import use_branch_facts
from rvopt.midend.context import Context
from rvopt.midend.known_bits import simplify_known_bits
from rvopt.midend.loops import (
    carry_loads,
    merge_variables,
    peel_loops,
    reduce_loop_strength,
    saturate_nests,
    simplify_loops,
    unroll_loops,
    version_loops,
)
from rvopt.midend.loops.reassociation import reassociate_invariants
from rvopt.midend.mem2reg import mem2reg
from rvopt.midend.memory.adjacent_loads import merge_loads
from rvopt.midend.memory.bases import share_bases
from rvopt.midend.memory.loads import forward_stores, narrow_loads
from rvopt.midend.memory.stores import merge_stores
from rvopt.midend.simplify_cfg import simplify_cfg
from rvopt.midend.split_branches import split_branches
from rvopt.midend.split_edges import insert_preheaders, split_costly_edges
from rvopt.mir import printer as mir_printer
from rvopt.mir import validator as mir_validator
from rvopt.mir.function import MachineFunction

IR_PASSES: dict[str, Callable[[Function, Context], Function]] = {
    "mem2reg": mem2reg,
    "use-anchors": use_anchors,
    "simplify-cfg": simplify_cfg,
    "loop-peeling": peel_loops,
    "stack-protector": protect_stack,
    "lower-atomics": lower_atomics,
    "lower-thread-locals": lower_thread_locals,
    "lower-floats": lower_floats,
    "legalize-vectors": legalize_vectors,
    "lower-switches": lower_switches,
    "duplicate-returns": duplicate_returns,
    "lower-indirect-arguments": lower_indirect_arguments,
    "lower-memcpy": lower_bulk_memory,
    "lower-memcmp": lower_memcmp,
    "halve-sums": halve_sums,
    "lower-division": lower_wide_division,
    "lower-multiplication": lower_wide_products,
    "select-vectors": select_vectors,
    "loop-versioning": version_loops,
    "legalize-types": legalize_types,
    "forward-stores": forward_stores,
    "pin-arithmetic": pin_arithmetic,
    "known-bits": simplify_known_bits,
    "narrow-loads": narrow_loads,
    "merge-stores": merge_stores,
    "merge-loads": merge_loads,
    "split-branches": split_branches,
    "congruent-variables": merge_variables,
    "reassociate": reassociate_invariants,
    "carry-loads": carry_loads,
    "loop-strength-reduction": reduce_loop_strength,
    "loop-egraph": saturate_nests,
    "loop-unroll": unroll_loops,
    "loop-cleanup": simplify_loops,
    "branch-facts": use_branch_facts,
    "expand-products": expand_products,
    "share-bases": share_bases,
    "lower-jump-tables": lower_jump_tables,
    "insert-preheaders": insert_preheaders,
    "split-edges": split_costly_edges,
}


def _expand_selects(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """Each way to expand them is judged by the code that the later passes make of it."""
    return expand_selects(function, context, partial(generate_code, context=context, after="expand-selects"))


MACHINE_PASSES: dict[str, Callable[[MachineFunction, CodegenContext], MachineFunction]] = {
    "select-banks": select_banks,
    "vector-copy-propagation": propagate_vector_copies,
    "vector-regalloc": allocate_vector_registers,
    "insert-vsetvli": insert_vsetvli,
    "schedule": schedule,
    "machine-licm": hoist_loop_invariants,
    "machine-cse": eliminate_common_subexpressions,
    "constant-hoisting": hoist_constants,
    "cut-points": mark_cut_points,
    "copy-propagation": propagate_copies,
    "dead-code": eliminate_dead_code,
    "choose-carries": choose_carries,
    "loop-frequencies": raise_loop_frequencies,
    "machine-sink": sink_loop_updates,
    "reorder": reorder_for_coalescing,
    "expand-selects": _expand_selects,
    "float-regalloc": allocate_float_registers,
    "shrink-wrap": shrink_wrap,
    "regalloc": allocate_registers,
    "late-copy-propagation": remove_redundant_copies,
    "late-dead-code": eliminate_dead_code,
    "branch-folding": fold_branches,
    "replicate-loops": replicate_loops,
    "block-layout": lay_out_blocks,
    "make-compressible": make_compressible,
    "pair-moves": pair_moves,
    "frame": lay_out_frame,
    "fill-stalls": fill_stalls,
    "align-targets": align_targets,
}
MODULE_PASSES: dict[str, Callable[[MachineModule], None]] = {
    "share-frames": share_frames,
    "merge-functions": merge_functions,
    "order-functions": order_functions,
    "outline": outline,
    "reorder-functions": order_functions,
}
PASS_NAMES = ("read", *IR_PASSES, "isel", *MACHINE_PASSES, *MODULE_PASSES)


def _dump(name: str, function: Function | MachineFunction, wanted: Sequence[str]) -> None:
    """Also validates what it prints."""
    if name not in wanted and "all" not in wanted:
        return
    if isinstance(function, Function):
        sys.stderr.write(f"; after {name}\n{ir_printer.print_function(function)}\n")
        ir_validator.validate(function)
    else:
        sys.stderr.write(f"; after {name}\n{mir_printer.print_function(function)}\n")
        mir_validator.validate(function)


def lower(
    function: Function,
    symbols: Mapping[str, Symbol],
    target: Target,
    options: Options,
    dumps: Sequence[str] = (),
    observe: Callable[[str, Function, Context], None] | None = None,
) -> tuple[Lowered, Context]:
    """The IR passes, and instruction selection. `observe` sees the function after each pass."""
    context = Context(function, symbols, target, options)
    _dump("read", function, dumps)
    for name, run in IR_PASSES.items():
        function = run(function, context)
        if observe:
            observe(name, function, context)
        if dumps:
            _dump(name, replace(function, slots=tuple(context.slots)), dumps)
    return select_instructions(function, context), context


def generate_code(
    function: MachineFunction,
    context: CodegenContext,
    after: str = "isel",
    until: str = "align-targets",
    dumps: Sequence[str] = (),
) -> MachineFunction:
    """The machine passes that follow one, up to and with another."""
    names = ["isel", *MACHINE_PASSES]
    if after == "isel":
        _dump(after, function, dumps)
    for name in names[names.index(after) + 1 : names.index(until) + 1]:
        function = MACHINE_PASSES[name](function, context)
        _dump(name, function, dumps)
    return function


def run_module_passes(
    module: MachineModule, declined: Container[str] = (), dumps: Sequence[str] = ()
) -> None:
    for name, run in MODULE_PASSES.items():
        if name not in declined:
            run(module)
        for function in module.functions:
            _dump(name, function, dumps)
