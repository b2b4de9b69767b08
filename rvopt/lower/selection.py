"""Instruction selection for a whole function: code motion, the call into `isel`, and the machine IR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.function import Function, has_vectors
from rvopt.isel.region import Region
from rvopt.isel.selector import Selection, select
from rvopt.lower.build_mir import MirBuilder
from rvopt.lower.regions import form_regions
from rvopt.midend.context import Context
from rvopt.mir.function import MachineFunction
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term
from rvopt.support.stealing import share

if TYPE_CHECKING:
    from rvopt.isel.vector.selector import LaneTrace


@dataclass(frozen=True)
class Lowered:
    function: MachineFunction
    words: Function  # The same blocks, before selection.
    known: dict[Term, Facts]
    regions: dict[int, Region]  # By block, for those that have roots.
    selections: dict[int, Selection]
    lane_traces: dict[int, LaneTrace]


def legalize_vectors(function: Function, context: Context) -> Function:
    if not has_vectors(function):
        return function
    from rvopt.lower.vector.selection import legalize  # Slow to load, and seldom needed.

    return legalize(function, context)


def select_vectors(function: Function, context: Context) -> Function:
    if not has_vectors(function):
        return function
    from rvopt.lower.vector import selection

    return selection.select(function, context)


def select_instructions(function: Function, context: Context) -> Lowered:
    target, options = context.target, context.options
    analyses = CfgAnalyses(function)
    cut = form_regions(function, analyses, context)
    chosen = select(list(cut.regions.values()), context.known, target, options, share)
    selections = dict(zip(cut.regions, chosen, strict=True))
    builder = MirBuilder(
        function, cut.answered({label: each.terms for label, each in selections.items()}), analyses, context
    )
    machine = builder.build()
    return Lowered(machine, function, context.known, cut.regions, selections, context.lane_traces)
