"""Of two variables of a loop that always differ by the same constant, one is enough."""

from __future__ import annotations

from rvopt.midend.addresses import displaced, fits_immediate
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.term import Term


def merge_congruent(view: LoopView, bindings: dict[Term, Term]) -> bool:
    """Adds to `bindings` each variable that trails an induction variable, in terms of that one."""
    parameters, forms, merged = view.blocks[view.loop.header].parameters, view.forms, False
    for place, trailing in enumerate(parameters):
        if trailing in view.ivs or trailing.width != view.context.xlen or trailing.lanes:
            continue
        later, *others = (forms.of(edge.arguments[place]) for edge in view.back_edges())
        iv = view.iv_in(later)
        if not iv or later.parts != {iv: 1} or not view.ivs[iv].stride or any(x != later for x in others):
            continue
        gap = later.constant - view.ivs[iv].stride
        first = view.entry_edge().arguments[place] - view.ivs[iv].start - gap
        rest = view.space.forms.of(first)
        if not rest.parts and not rest.constant and fits_immediate(gap):
            bindings[trailing], merged = displaced(iv, gap), True
    return merged
