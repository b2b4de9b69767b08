"""A short loop of one block makes several trips at a time, while it can tell that so many remain."""

from __future__ import annotations

from dataclasses import replace

from isel.lower.loops.copying import Trip, is_simple, twin
from isel.lower.loops.counters import LoopView
from rewrite.function import Block, Branch, Edge, Effect, Jump, Load, edges
from rewrite.term import Term, compare

_MOST_CYCLES = 56  # Of the unrolled body, roughly.
_LEAST_SAVING = 0.1
_WORK = {"mul": 3, "mulhu": 3, "mulhs": 3, "select": 3, "udiv": 8, "sdiv": 8, "urem": 12, "srem": 12}


def unroll(view: LoopView, bindings: dict[Term, Term]) -> bool:
    """Adds to `bindings` the values of the variables that it removes."""
    header = view.loop.header
    block = view.blocks[header]
    if len(view.loop.blocks) > 1 or not is_simple(block) or not (span := view.span(header)):
        return False
    stride = view.counters[span.counter].stride
    size = abs(stride)
    work = sum(1 + isinstance(effect, Load) for effect in block.effects) + sum(
        _WORK.get(term.op, 1) for term in view.terms([header]) if term.args and view.varies(term)
    )
    overhead = 1 + sum(bool(counter.stride) for counter in view.counters.values())
    factors = [
        n for n in (4, 3, 2) if n * work <= _MOST_CYCLES and overhead * (n - 1) >= _LEAST_SAVING * n * work
    ]
    if span.length.is_const and span.guard is None:
        trips = span.length.value // size + 1
        if not span.length.value % size and (exact := [n for n in factors if not trips % n]):
            _unroll_exactly(view, exact[0], bindings)
            return True
        factors = [n for n in factors if trips > 3 * n]
    factor = next((n for n in factors if n != 3), 0)
    if not factor or size & size - 1 or factor * size >> view.context.xlen:
        return False

    # The loop as it was makes the last trips, at least one, so that its exit stays as it is.
    context, (way_in,) = view.context, edges(view.blocks[view.entrance].terminator)
    fast, entrance, check = context.label(), context.label(), context.label()
    parameters, effects, arguments = _trips(view, factor)
    place, covered = block.parameters.index(span.counter), span.length & -factor * size
    limit = way_in.arguments[place] + covered if stride > 0 else way_in.arguments[place] - covered
    done = compare("eq", arguments[place], limit, context.xlen)
    view.blocks[fast] = Block(
        parameters, effects, Branch(done, Edge(header, arguments), Edge(fast, arguments))
    )
    view.blocks[entrance] = Block((), (), Jump(Edge(fast, way_in.arguments)))
    is_short = compare("ult", span.length, factor * size, context.xlen)
    view.blocks[check] = Block((), (), Branch(is_short, way_in, Edge(entrance), 0.4))
    start = Branch(span.guard, Edge(check), way_in, 0.9) if span.guard else Jump(Edge(check))
    view.blocks[view.entrance] = replace(view.blocks[view.entrance], terminator=start)
    assert isinstance(block.terminator, Branch)
    likelihood = 0.6 if block.terminator.then.target == header else 0.4
    view.blocks[header] = replace(block, terminator=replace(block.terminator, likelihood=likelihood))
    return True


def _trips(view: LoopView, count: int) -> tuple[tuple[Term, ...], tuple[Effect, ...], tuple[Term, ...]]:
    """New parameters, the effects of so many trips from those, and the arguments for the next."""
    block = view.blocks[view.loop.header]
    back = next(edge for edge in edges(block.terminator) if edge.target == view.loop.header)
    parameters = arguments = tuple(twin(parameter, view.context) for parameter in block.parameters)
    effects: list[Effect] = []
    for _ in range(count):
        trip = Trip(block, arguments, view.context)
        effects += trip.effects
        arguments = trip.arguments(back)
    return parameters, tuple(effects), arguments


def _unroll_exactly(view: LoopView, factor: int, bindings: dict[Term, Term]) -> None:
    block = view.blocks[view.loop.header]
    parameters, effects, arguments = _trips(view, factor - 1)
    bindings.update(zip(block.parameters, arguments, strict=True))
    view.blocks[view.loop.header] = Block(parameters, (*effects, *block.effects), block.terminator)
