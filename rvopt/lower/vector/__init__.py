"""From vector terms to instructions with their registers, which the scalar passes then carry as effects."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rvopt.ir.analyses import Shape
from rvopt.ir.function import Block, Edge, Effect, Function, Jump, Slot, Store, all_terms, edges, has_vectors
from rvopt.isel.riscv.op import VectorFields
from rvopt.isel.riscv.vector.forms import forms
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.selector import LaneTrace
from rvopt.lower.vector.allocate import Allocation, allocate
from rvopt.lower.vector.arguments import pass_vectors
from rvopt.lower.vector.grouping import group_steps
from rvopt.lower.vector.interference import is_copy
from rvopt.lower.vector.masked_stores import mask_stores
from rvopt.lower.vector.placement import Homes
from rvopt.lower.vector.scalarize import scalarize
from rvopt.lower.vector.sequence import sequence
from rvopt.lower.vector.split import cut_vectors
from rvopt.lower.vector.steps import Item, Program, Scalar, Step
from rvopt.lower.vector.vsetvli import place_settings
from rvopt.midend.context import Context, VectorEffect
from rvopt.midend.split_edges import add_entrances, redirected
from rvopt.rewrite.term import Term, resize

# The most registers in a piece, and whether alignment may show that accesses are apart. The next is tried
# while values are spilled.
_ATTEMPTS = ((8, False), (4, False), (8, True), (4, True), (2, False), (2, True))


@dataclass(frozen=True)
class _Attempt:
    function: Function
    slots: list[Slot]
    traces: dict[int, LaneTrace]
    cost: float
    is_crowded: bool


def legalize(function: Function, context: Context) -> Function:
    return scalarize(pass_vectors(function, context), context)


def select(function: Function, context: Context) -> Function:
    if not has_vectors(function):
        return function
    function, slots = add_entrances(_with_distinct_edges(function, context), context), context.slots
    attempts = []
    for registers, trusts_alignment in _worth_trying(function, Unit.of(context.target)):
        context.slots = list(slots)
        cut = mask_stores(cut_vectors(function, context, registers))
        attempts.append(_attempt(cut, context, trusts_alignment))
        if not attempts[-1].is_crowded or not context.options.level:
            break
    best = min(attempts, key=lambda attempt: attempt.cost)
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
    shape, unit = Shape(function), Unit.of(context.target)
    homes = Homes(function, shape, context.costs)
    ordered = group_steps(sequence(function, shape, homes, context, trusts_alignment), unit)
    allocation = allocate(ordered, shape.frequency, context)
    program = place_settings(_with_moves(allocation, unit), shape, unit)
    blocks, cost = {}, 0.0
    for label, items in program.items.items():
        effects = [_effect(item, allocation.registers, unit) for item in items]
        blocks[label] = replace(program.function.blocks[label], effects=tuple(filter(None, effects)))
        # An access needs its address too.
        cycles = (
            forms()[each.name].latency + (each.nature != "pure") for each in items if isinstance(each, Step)
        )
        cost += sum(cycles) * (1 if context.for_size else shape.frequency[label])
    return _Attempt(
        replace(program.function, blocks=blocks), context.slots, homes.traces, cost, allocation.is_crowded
    )


def _with_moves(allocation: Allocation, unit: Unit) -> Program:
    """Each copy becomes a move, unless its value is there already."""
    registers, blocks = allocation.registers, {}
    for label, items in allocation.program.items.items():
        kept: list[Item] = []
        in_v0 = None  # The variable that was last copied there, while neither has changed.
        for item in items:
            before, fills_v0 = in_v0, any(registers[each] == 0 for each in item.writes)
            if fills_v0 or in_v0 in item.writes or (isinstance(item, Scalar) and item.is_call):
                in_v0 = None
            if isinstance(item, Step) and is_copy(item):
                result, source = item.writes[0], item.reads[0]
                is_mask = fills_v0 and result.width == source.width == 1
                in_v0 = source if is_mask else in_v0
                if registers[result] == registers[source] or (is_mask and source is before):
                    continue
                item = replace(item, name=f"vmv{min(map(unit.registers, (result, source)))}r.v")
            kept.append(item)
        blocks[label] = kept
    return replace(allocation.program, items=blocks)


def _effect(item: Item, registers: dict[Term, int], unit: Unit) -> Effect | None:
    if isinstance(item, Scalar):
        return item.effect
    values = [*item.writes, *item.sources]
    numbers = tuple(
        each if isinstance(each, int) else registers[each]
        for each in values
        if isinstance(each, int) or each.lanes
    )
    scalars = tuple(
        resize(each, min(each.width, unit.xlen))
        for each in values
        if isinstance(each, Term) and not each.lanes
    )
    results = (item.result,) if item.result and not item.writes else ()
    fields, is_access = VectorFields(numbers, item.mask is not None), "(rs1)" in forms()[item.name].syntax
    return VectorEffect(item.name, results, scalars, fields=fields, is_access=is_access)
