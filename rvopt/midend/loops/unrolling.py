"""Loop unrolling, for short counted loops with one exit. The original loop runs the remainder."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.builder import BlockBuilder
from rvopt.ir.function import Block, Branch, Edge, Jump, edges
from rvopt.midend.loops.cloning import Iteration, clone_variable, may_copy
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.term import Term, compare

_MOST_CYCLES = 56  # Of the unrolled body, roughly,
_CYCLES_FOR_A_MOVE = 16  # and more for each value that an iteration only hands from one variable to another.
_LEAST_SAVING = 0.1


def unroll(view: LoopView, bindings: dict[Term, Term]) -> bool:
    """Adds to `bindings` the values of the variables that it removes."""
    header, latch = view.loop.header, [*view.loop.blocks][-1]
    if (
        view.loop.latches != [latch]
        or not may_copy(view)
        or not (distance_to_exit := view.distance_to_exit(latch))
    ):
        return False
    stride = view.ivs[distance_to_exit.iv].stride
    size, factors = abs(stride), _factors(view)
    if distance_to_exit.length.is_const and distance_to_exit.guard is None:
        trip_count = distance_to_exit.length.value // size + 1
        if not distance_to_exit.length.value % size and (exact := [n for n in factors if not trip_count % n]):
            _unroll_exactly(view, exact[0], bindings)
            return True
        factors = [n for n in factors if trip_count > 3 * n]
    factor = next((n for n in factors if n != 3), 0)
    if not factor or size & size - 1 or factor * size >> view.context.xlen:
        return False

    # The loop as it was makes the last iterations, at least one, so that its exit stays as it is.
    context, (entry_edge,) = view.context, edges(view.blocks[view.preheader].terminator)
    fast, preheader, check = context.label(), context.label(), context.label()
    builder, arguments = _iterations(view, fast, factor)
    place, covered = (
        view.blocks[header].parameters.index(distance_to_exit.iv),
        distance_to_exit.length & -factor * size,
    )
    limit = entry_edge.arguments[place] + covered if stride > 0 else entry_edge.arguments[place] - covered
    done = compare("eq", arguments[place], limit, context.xlen)
    builder.end(Branch(done, Edge(header, arguments), Edge(fast, arguments)))
    view.blocks.update(builder.blocks)
    view.blocks[preheader] = Block((), (), Jump(Edge(fast, entry_edge.arguments)))
    is_short = compare("ult", distance_to_exit.length, factor * size, context.xlen)
    view.blocks[check] = Block((), (), Branch(is_short, entry_edge, Edge(preheader), 0.4))
    start = (
        Branch(distance_to_exit.guard, Edge(check), entry_edge, 0.9)
        if distance_to_exit.guard
        else Jump(Edge(check))
    )
    view.blocks[view.preheader] = replace(view.blocks[view.preheader], terminator=start)
    end = view.blocks[latch].terminator
    assert isinstance(end, Branch)
    likelihood = 0.6 if end.then.target == header else 0.4
    view.blocks[latch] = replace(view.blocks[latch], terminator=replace(end, likelihood=likelihood))
    return True


def _factors(view: LoopView) -> list[int]:
    """How many iterations at a time would pay, the best first."""
    parameters, costs, work = view.blocks[view.loop.header].parameters, view.context.costs, view.cycles()
    handed = zip(parameters, view.back_edges()[0].arguments, strict=True)
    moves = sum(argument is not parameter and argument in parameters for parameter, argument in handed)
    # `replicate_loops` saves the usual price of a taken branch without a remainder loop.
    overhead = (
        1 + max(costs.taken_branch_cycles - 2, 0) + moves + sum(bool(iv.stride) for iv in view.ivs.values())
    )
    most = _MOST_CYCLES + _CYCLES_FOR_A_MOVE * moves
    return [n for n in (4, 3, 2) if n * work <= most and overhead * (n - 1) >= _LEAST_SAVING * n * work]


def _iterations(view: LoopView, label: int, count: int) -> tuple[BlockBuilder, tuple[Term, ...]]:
    """Writes `count` iterations, and leaves the last block open. Also gives the next one's arguments."""
    context, (header, *rest), builder = view.context, view.loop.blocks, BlockBuilder()
    arguments = tuple(clone_variable(parameter, context) for parameter in view.blocks[header].parameters)
    builder.start(label, *arguments)
    for _ in range(count):
        labels = {each: context.label() for each in rest}
        iteration, end = Iteration(view.blocks[header], arguments, context), view.blocks[header].terminator
        builder.add(*iteration.effects)
        for each in rest:
            builder.end(iteration.terminator(end, labels))
            block = view.blocks[each]
            parameters = tuple(clone_variable(parameter, context) for parameter in block.parameters)
            builder.start(labels[each], *parameters)
            builder.add(*iteration.enter(block, parameters))
            end = block.terminator
        arguments = iteration.arguments(view.back_edges()[0])
    return builder, arguments


def _unroll_exactly(view: LoopView, factor: int, bindings: dict[Term, Term]) -> None:
    block = view.blocks[view.loop.header]
    builder, arguments = _iterations(view, view.loop.header, factor - 1)
    bindings.update(zip(block.parameters, arguments, strict=True))
    builder.add(*block.effects)
    builder.end(block.terminator)
    view.blocks.update(builder.blocks)
