"""Selects and orders a function's vector instructions, with the size of piece that costs least."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Store
from rvopt.ir.function import Block, Edge, Function, Jump, Slot, all_terms, edges, has_vectors
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.selector import LaneTrace
from rvopt.lower.vector.arguments import pass_vectors
from rvopt.lower.vector.estimate import Estimate, estimate
from rvopt.lower.vector.masked_stores import mask_stores
from rvopt.lower.vector.placement import VectorPlacement
from rvopt.lower.vector.scalarize import scalarize
from rvopt.lower.vector.sequence import sequence
from rvopt.lower.vector.split import cut_vectors
from rvopt.midend.context import Context
from rvopt.midend.split_edges import insert_preheaders, redirected

# The most registers in a piece, and whether alignment may show that accesses are apart. The next is tried
# while values would be spilled.
_ATTEMPTS = ((8, False), (4, False), (8, True), (4, True), (2, False), (2, True))


@dataclass(frozen=True)
class _Attempt:
    function: Function
    slots: list[Slot]
    traces: dict[int, LaneTrace]
    estimate: Estimate


def legalize(function: Function, context: Context) -> Function:
    return scalarize(pass_vectors(function, context), context)


def select(function: Function, context: Context) -> Function:
    if not has_vectors(function):
        return function
    function, slots = insert_preheaders(_with_distinct_edges(function, context), context), context.slots
    attempts = []
    for registers, trusts_alignment in _worth_trying(function, Unit.of(context.target)):
        context.slots = list(slots)
        cut = mask_stores(cut_vectors(function, context, registers))
        attempts.append(_attempt(cut, context, trusts_alignment))
        if not attempts[-1].estimate.spills or not context.options.level:
            break
    best = min(attempts, key=lambda attempt: attempt.estimate.cycles)
    context.slots, context.lane_traces = best.slots, best.traces
    return best.function


def _worth_trying(function: Function, unit: Unit) -> list[tuple[int, bool]]:
    longest = max((unit.registers(term) for term in all_terms(function) if term.lanes), default=1)
    effects = (effect for block in function.blocks.values() for effect in block.effects)
    align = max((effect.align for effect in effects if isinstance(effect, Store)), default=1)
    return [
        (registers, trusts_alignment)
        for registers, trusts_alignment in _ATTEMPTS
        if (registers, trusts_alignment) == _ATTEMPTS[0]
        or (registers < longest and (not trusts_alignment or 8 * align > registers * unit.vlen))
    ]


def _with_distinct_edges(function: Function, context: Context) -> Function:
    """Vector arguments are copied before the branch, so no two of its edges may bring others to one block."""
    blocks = dict(function.blocks)
    for label, block in function.blocks.items():
        first: dict[int, Edge] = {}
        for edge in dict.fromkeys(edges(block.terminator)):
            if first.setdefault(edge.target, edge) is not edge:
                blocks[detour := context.label()] = Block((), (), Jump(edge))
                blocks[label] = redirected(blocks[label], {edge: Edge(detour)})
    return replace(function, blocks=blocks)


def _attempt(function: Function, context: Context, trusts_alignment: bool) -> _Attempt:
    analyses = CfgAnalyses(function)
    placement = VectorPlacement(function, analyses, context.costs)
    ordered = sequence(function, analyses, placement, context, trusts_alignment)
    return _Attempt(ordered, context.slots, placement.traces, estimate(ordered, analyses, context.costs))
