"""From a function as the source has it to instructions over virtual registers: the passes, in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rvopt.codegen.constant_hoisting import gather
from rvopt.codegen.cse import share
from rvopt.codegen.licm import hoist
from rvopt.codegen.schedule import schedule
from rvopt.ir.analyses import Shape
from rvopt.ir.function import Function, has_vectors
from rvopt.ir.module import Symbol
from rvopt.isel.region import Region
from rvopt.isel.riscv.op import Register
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.selector import Selection, select
from rvopt.lower.build_mir import Builder
from rvopt.lower.bulk_memory import lower_bulk_memory
from rvopt.lower.constant_time import chain_products, pin_arithmetic, unpin
from rvopt.lower.division import lower_wide_division
from rvopt.lower.indirect_arguments import pass_by_reference
from rvopt.lower.jump_tables import read_tables
from rvopt.lower.legalize_types import to_words
from rvopt.lower.products import lower_wide_products
from rvopt.lower.regions import cut_regions
from rvopt.lower.switches import lower_switches
from rvopt.lower.tail_calls import return_after_calls
from rvopt.midend.context import Context
from rvopt.midend.known_bits import simplify_words
from rvopt.midend.loops import align_loops, improve_loops
from rvopt.midend.memory.bases import share_bases
from rvopt.midend.memory.loads import forward_memory, narrow_loads
from rvopt.midend.memory.stores import merge_stores
from rvopt.midend.split_branches import split_conditions
from rvopt.midend.split_edges import add_entrances, split_costly_edges
from rvopt.mir.function import MachineFunction
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term

if TYPE_CHECKING:
    from rvopt.isel.vector.selector import LaneTrace

_ON_VALUES = (
    lower_switches,
    return_after_calls,
    pass_by_reference,
    lower_bulk_memory,
    lower_wide_division,
    lower_wide_products,
)
_ON_SCALARS = (
    align_loops,
    to_words,
    forward_memory,
    pin_arithmetic,
    simplify_words,
    narrow_loads,
    merge_stores,
    split_conditions,
    improve_loops,
    chain_products,
    share_bases,
    read_tables,
    add_entrances,
    split_costly_edges,
)


@dataclass(frozen=True)
class Lowered:
    function: MachineFunction
    words: Function  # The same blocks, before selection.
    known: dict[Term, Facts]
    regions: dict[int, Region]  # By block, for those that have roots.
    selections: dict[int, Selection]
    meanings: dict[Term, Term]  # The term of `words` for which each of the regions' own variables stands.
    registers: dict[Term, Register]  # Of the variables of `words` and of the regions.
    lane_traces: dict[int, LaneTrace]


def lower(function: Function, symbols: Mapping[str, Symbol], target: Target, options: Options) -> Lowered:
    context = Context(function, symbols, target, options)
    steps = [*_ON_VALUES, *_ON_SCALARS]
    if has_vectors(function):
        from rvopt.lower import vector as passes

        steps = [passes.legalize, *_ON_VALUES, passes.select, *_ON_SCALARS]
    for step in steps:
        function = step(function, context)
    shape = Shape(function)
    cut = cut_regions(function, shape, context)
    chosen = select(list(cut.regions.values()), context.known, target, options)
    selections = dict(zip(cut.regions, chosen, strict=True))
    builder = Builder(
        function, cut.answered({label: each.terms for label, each in selections.items()}), shape, context
    )
    costs = context.costs
    machine = share(hoist(schedule(builder.build(), costs), shape, costs), shape, costs)
    machine = gather(machine, shape, costs, builder.numbers)
    words, meanings = unpin(function, cut.meanings) if options.constant_time else (function, cut.meanings)
    return Lowered(
        machine,
        words,
        context.known,
        cut.regions,
        selections,
        meanings,
        builder.registers,
        context.lane_traces,
    )
