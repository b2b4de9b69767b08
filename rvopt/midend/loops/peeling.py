"""Loop peeling: where some variables change only once, the first iteration runs before the loop."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.function import Branch, Edge, Jump
from rvopt.midend.loops.cloning import duplicate_loop, may_copy
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.term import Term

_MOST_CYCLES = 56  # Of the iteration that is copied.
_LEAST_SAVING = 0.1
_LEAST_TRIPS = 3


def peel(view: LoopView, bindings: dict[Term, Term]) -> bool:
    """Adds to `bindings` the values, for what follows the loop, of the terms that it removes."""
    frequency = view.space.analyses.frequency
    if len(view.back_edges()) > 1 or frequency[view.loop.header] < _LEAST_TRIPS * frequency[view.preheader]:
        return False
    saving = _saving(view)
    if not saving or not may_copy(view) or view.cycles() > min(_MOST_CYCLES, saving / _LEAST_SAVING):
        return False
    way_in = Edge(duplicate_loop(view, bindings, goes_round=False), view.entry_edge().arguments)
    view.blocks[view.preheader] = replace(view.blocks[view.preheader], terminator=Jump(way_in))
    return True


def _saving(view: LoopView) -> float:
    """The cycles that each later iteration spends on values which no longer change."""
    parameters, costs = view.blocks[view.loop.header].parameters, view.context.costs
    handed = zip(parameters, view.entry_edge().arguments, view.back_edges()[0].arguments, strict=True)
    settled = {each for each, first, later in handed if later is not first and not view.varies(later)}
    saving: float = len(settled)  # Each takes a move.
    for label in view.loop.blocks if settled else ():
        for term in view.terms([label]):
            varying = [arg for arg in term.args if view.varies(arg)]
            if term not in settled and varying and settled.issuperset(varying):
                settled.add(term)
                saving += view.runs(label) * costs.speculation_cycles(term)
            elif term.op == "select" and term.args[0] in settled:
                saving += view.runs(label) * costs.operation_cycles(term)
        end = view.blocks[label].terminator
        if isinstance(end, Branch) and end.condition in settled:
            saving += view.runs(label) * (1 + costs.taken_branch_cycles / 2)
    return saving
