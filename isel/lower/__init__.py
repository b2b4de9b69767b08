"""From a function as the source has it to instructions over virtual registers: the passes, in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rvopt.isel.lower.bases import share_bases
from rvopt.isel.lower.bulk_memory import lower_bulk_memory
from rvopt.isel.lower.conditions import split_conditions
from rvopt.isel.lower.context import Context, has_vectors
from rvopt.isel.lower.division import lower_wide_division
from rvopt.isel.lower.edges import add_entrances, split_costly_edges
from rvopt.isel.lower.gathering import gather
from rvopt.isel.lower.hoisting import hoist
from rvopt.isel.lower.instructions import Builder
from rvopt.isel.lower.loads import forward_memory, narrow_loads
from rvopt.isel.lower.loops import align_loops, improve_loops
from rvopt.isel.lower.pinning import chain_products, pin_arithmetic, unpin
from rvopt.isel.lower.products import lower_wide_products
from rvopt.isel.lower.references import pass_by_reference
from rvopt.isel.lower.regions import cut_regions
from rvopt.isel.lower.returns import return_after_calls
from rvopt.isel.lower.schedule import schedule
from rvopt.isel.lower.shape import Shape
from rvopt.isel.lower.sharing import share
from rvopt.isel.lower.stores import merge_stores
from rvopt.isel.lower.switches import lower_switches
from rvopt.isel.lower.tables import read_tables
from rvopt.isel.lower.words import simplify_words, to_words
from rvopt.isel.machine import MachineFunction, Register
from rvopt.isel.region import Region
from rvopt.isel.selector import Selection, select
from rvopt.isel.target import Options, Target
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.function import Function
from rvopt.rewrite.module import Symbol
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
        from rvopt.isel.vector import passes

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
