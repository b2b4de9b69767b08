"""Every pass, in order, and the driver that runs them.

Each function goes through `IR_PASSES`, instruction selection and `MACHINE_PASSES` alone, in any process. Then
`MODULE_PASSES` see all of a module's functions together. Last, each is assembled and, on request, proved.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from rvopt.cache import FunctionCache, ModuleCache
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
from rvopt.codegen.regalloc import allocate_float_registers, allocate_registers, allocate_vector_registers
from rvopt.codegen.reorder import reorder_for_coalescing
from rvopt.codegen.schedule import schedule
from rvopt.codegen.select_banks import select_banks
from rvopt.codegen.shrink_wrap import shrink_wrap
from rvopt.codegen.sink import sink_loop_updates
from rvopt.emit import Code, assemble
from rvopt.frontend.llvm.constant_time import constant_time_functions
from rvopt.frontend.llvm.module import LazyBody
from rvopt.frontend.source import Source
from rvopt.ir import printer as ir_printer
from rvopt.ir import validator as ir_validator
from rvopt.ir.function import Function
from rvopt.ir.module import Symbol
from rvopt.isel import store
from rvopt.isel.riscv.target import Options, Target
from rvopt.lower.atomics import lower_atomics
from rvopt.lower.bulk_memory import lower_bulk_memory
from rvopt.lower.constant_time import expand_products, pin_arithmetic
from rvopt.lower.division import lower_wide_division
from rvopt.lower.floats import lower_floats
from rvopt.lower.indirect_arguments import lower_indirect_arguments
from rvopt.lower.jump_tables import lower_jump_tables
from rvopt.lower.legalize_types import legalize_types
from rvopt.lower.products import lower_wide_products
from rvopt.lower.selection import Lowered, legalize_vectors, select_instructions, select_vectors
from rvopt.lower.stack_protector import protect_stack
from rvopt.lower.switches import lower_switches
from rvopt.lower.tail_calls import duplicate_returns
from rvopt.lower.thread_locals import lower_thread_locals
from rvopt.midend.context import Context
from rvopt.midend.known_bits import simplify_known_bits
from rvopt.midend.loops import reduce_loop_strength, simplify_loops, unroll_loops, version_loops
from rvopt.midend.mem2reg import mem2reg
from rvopt.midend.memory.bases import share_bases
from rvopt.midend.memory.loads import forward_stores, narrow_loads
from rvopt.midend.memory.stores import merge_stores
from rvopt.midend.simplify_cfg import simplify_cfg
from rvopt.midend.split_branches import split_branches
from rvopt.midend.split_edges import insert_preheaders, split_costly_edges
from rvopt.mir import printer as mir_printer
from rvopt.mir import validator as mir_validator
from rvopt.mir.function import MachineFunction
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.settings import Settings
from rvopt.support.workers import Group, run_groups

if TYPE_CHECKING:
    from rvopt.validate.proof import Proof

_LINES_FOR_A_PROCESS = 400  # Of LLVM IR: about one e-graph.

IR_PASSES: dict[str, Callable[[Function, Context], Function]] = {
    "mem2reg": mem2reg,
    "simplify-cfg": simplify_cfg,
    "stack-protector": protect_stack,
    "lower-atomics": lower_atomics,
    "lower-thread-locals": lower_thread_locals,
    "lower-floats": lower_floats,
    "legalize-vectors": legalize_vectors,
    "lower-switches": lower_switches,
    "duplicate-returns": duplicate_returns,
    "lower-indirect-arguments": lower_indirect_arguments,
    "lower-memcpy": lower_bulk_memory,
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
    "split-branches": split_branches,
    "loop-strength-reduction": reduce_loop_strength,
    "loop-unroll": unroll_loops,
    "loop-cleanup": simplify_loops,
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
    "block-layout": lay_out_blocks,
    "frame": lay_out_frame,
}
MODULE_PASSES: dict[str, Callable[[list[MachineFunction], Source], list[MachineFunction]]] = {}
PASS_NAMES = ("read", *IR_PASSES, "isel", *MACHINE_PASSES, *MODULE_PASSES)


@dataclass(frozen=True)
class Job:
    """One module to compile."""

    source: Source
    options: Options
    settings: Settings
    cache: ModuleCache | None = None
    # If given, an unsupported function does not stop the others: it is noted here, with its error.
    refused: dict[str, str] | None = None


@dataclass(frozen=True)
class Compiled:
    code: Code
    warnings: tuple[str, ...] = ()
    proof: Proof | None = None
    explanation: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()  # Under `explain`: the names of those used.
    drawing: str = ""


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
) -> tuple[Lowered, Context]:
    """The IR passes, and instruction selection."""
    context = Context(function, symbols, target, options)
    _dump("read", function, dumps)
    for name, run in IR_PASSES.items():
        function = run(function, context)
        if dumps:
            _dump(name, replace(function, slots=tuple(context.slots)), dumps)
    return select_instructions(function, context), context


def generate_code(
    function: MachineFunction, context: CodegenContext, after: str = "isel", dumps: Sequence[str] = ()
) -> MachineFunction:
    """The machine passes that follow the named one."""
    _dump(after, function, dumps)
    for name, run in list(MACHINE_PASSES.items())[["isel", *MACHINE_PASSES].index(after) :]:
        function = run(function, context)
        _dump(name, function, dumps)
    return function


def _run_passes(function: Function, job: Job) -> tuple[Lowered, MachineFunction, list[str]]:
    """All that one function goes through alone. The last result has the warnings."""
    source, dumps = job.source, job.settings.print_after
    lowered, context = lower(
        function, source.module.symbols, source.target_of(function.name), job.options, dumps
    )
    machine = generate_code(lowered.function, CodegenContext(context.costs, job.settings.verify), dumps=dumps)
    return lowered, machine, context.warnings


def _compile_function(name: str, job: Job) -> Generator[MachineFunction, MachineFunction, Compiled]:
    """Yields the finished function to the module stage, which sends back what is to be assembled."""
    source, options, settings = job.source, job.options, job.settings
    place, target = f"{source.name}: in function '{name}'", source.target_of(name)
    function = source.module.functions[name]()
    if options.constant_time:
        function = replace(function, attributes=function.attributes | {"constant-time"})
    cache = job.cache and FunctionCache(job.cache, function, target)
    try:
        lowered, cached = None, cache and cache.get()
        if cached:
            machine, warnings = cached
        else:
            lowered, machine, warnings = _run_passes(function, job)
            if cache:
                cache.put(machine, warnings)
        lowered = lowered if settings.verify or settings.explain else None  # Not held while others compile.
        machine = yield machine
        code = assemble(machine, target, source.module.symbols)
    except InputError as error:
        raise type(error)(f"{place}: {error}") from error
    compiled = Compiled(code, tuple(f"{place}: warning: {each}" for each in warnings))
    if settings.verify and code.has_assembly:
        from rvopt.validate.proof import Proof

        compiled = replace(compiled, proof=Proof("undecided", reason="it has inline assembly"))
    elif settings.verify:
        proof = cache and cache.get_proof(machine)
        if not proof:
            from rvopt.validate.compiled import verify_function

            if not lowered:  # The cache has the code, but not the hints that its proof needs.
                lowered, again, _ = _run_passes(function, job)
                machine.ssa = again.ssa
            proof = verify_function(function, lowered, machine, code, source.module, target)
            if cache:
                cache.put_proof(machine, proof)
        compiled = replace(compiled, proof=proof)
    if settings.explain and lowered:
        from rvopt.explain import explain

        lines, rules, drawing = explain(lowered, code, target, options)
        compiled = replace(compiled, explanation=lines, rules=rules, drawing=drawing)
    return compiled


def _compile_or_refuse(
    name: str, job: Job
) -> Generator[MachineFunction | tuple[str, str], MachineFunction, Compiled | None]:
    """In the place of a function that is refused, yields its name and its error."""
    steps = _compile_function(name, job)
    try:
        machine = next(steps)
    except UnsupportedError as error:
        if job.refused is None:
            raise
        yield name, str(error)
        return None
    try:
        steps.send((yield machine))
    except StopIteration as stop:
        compiled: Compiled = stop.value
    return compiled


def compile_function(name: str, source: Source, options: Options, settings: Settings) -> Compiled:
    """One function as a module of its own, in this process."""
    job = Job(source, options, settings)
    group = Group([partial(_compile_function, name, job)], [1], partial(_module_stage, job))
    (compiled,) = run_groups([group], 1)
    if isinstance(compiled, InputError):
        raise compiled
    return compiled[0]


def _module_stage(job: Job, functions: list[MachineFunction]) -> list[MachineFunction]:
    for name, run in MODULE_PASSES.items():
        functions = run(functions, job.source)
        for function in functions:
            _dump(name, function, job.settings.print_after)
    return functions


def _meet(job: Job, yielded: list[MachineFunction | tuple[str, str]]) -> list[MachineFunction | None]:
    if job.refused is not None:
        job.refused.update(each for each in yielded if isinstance(each, tuple))
    functions = iter(_module_stage(job, [each for each in yielded if isinstance(each, MachineFunction)]))
    return [next(functions) if isinstance(each, MachineFunction) else None for each in yielded]


def _group(job: Job) -> Group[Compiled | None]:
    source = job.source
    bodies = {name: body for name, body in source.module.functions.items() if name not in (job.refused or ())}
    for name in job.settings.print_after:
        if name != "all" and name not in PASS_NAMES:
            raise InputError(f"there is no pass '{name}': use all, {', '.join(PASS_NAMES)}")
    for body in bodies.values():
        if job.refused is None and isinstance(body, LazyBody) and body.may_be_refused:
            body()  # Refuse now, not after the other functions.
    marked = constant_time_functions(source.unit) if source.unit else set()
    if store.location() and not job.settings.explain and not job.settings.print_after:
        job = replace(job, cache=ModuleCache(source, job.options, job.settings))
    steady = replace(job, options=replace(job.options, constant_time=True))
    tasks = [
        partial(
            _compile_or_refuse,
            name,
            steady if isinstance(body, LazyBody) and body.head.token in marked else job,
        )
        for name, body in bodies.items()
    ]
    in_order = bool(job.settings.print_after)
    sizes = [body.size if isinstance(body, LazyBody) and not in_order else 1 for body in bodies.values()]
    return Group(tasks, sizes, partial(_meet, job), sum(sizes) // _LINES_FOR_A_PROCESS)


def compile_modules(
    jobs: Sequence[Job], processes: int, title: str = ""
) -> list[list[Compiled] | InputError]:
    """Each module's functions, or why it cannot be compiled. The code does not depend on the processes."""
    groups: list[Group[Compiled | None] | InputError] = []
    for job in jobs:
        try:
            groups.append(_group(job))
        except InputError as error:
            groups.append(error)
    if any(job.settings.print_after for job in jobs):
        processes = 1
    outcomes = iter(run_groups([each for each in groups if isinstance(each, Group)], processes, title))
    results = (next(outcomes) if isinstance(each, Group) else each for each in groups)
    return [each if isinstance(each, InputError) else list(filter(None, each)) for each in results]
