"""On RV64, widens a 32-bit induction variable that only counts iterations to a word."""

from __future__ import annotations

from rvopt.midend.loops.exit_tests import count_down, other_uses
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.simplify import simplifier
from rvopt.rewrite.term import Term, apply, mask, transform


def widen_ivs(view: LoopView) -> None:
    for index, parameter in enumerate(view.blocks[view.loop.header].parameters):
        following = {edge.arguments[index] for edge in view.back_edges()}
        for stride in (1, -1):
            stepped = apply("signext", parameter + stride, 32)
            if following in ({stepped}, {parameter + stride}) and parameter not in view.space.outliving:
                start = view.entry_edge().arguments[index]
                firsts = {stepped: apply("signext", start + stride, 32)}
                if following == {stepped} and _fits_32_bits(view, start):
                    firsts[parameter] = start
                _count_iterations(view, parameter, start, stride, firsts)


def _count_iterations(
    view: LoopView, parameter: Term, start: Term, stride: int, firsts: dict[Term, Term]
) -> None:
    """`firsts` has the terms that an exit may test, and their values on the first iteration."""
    for label in filter(view.always_runs, view.own):
        found = view.comparison(label)
        if not found or found.moving not in firsts or not _fits_32_bits(view, found.limit):
            continue
        first, last = firsts[found.moving], found.limit
        if found.relation[1:] == ("lt" if stride > 0 else "gt") and not view.context.for_size:
            last = apply(found.relation[0] + ("max" if stride > 0 else "min"), first, last)
        elif found.relation != "ne":
            continue
        distance = (last - first if stride > 0 else first - last) & mask(32)
        distance = transform(
            distance, simplifier(view.space.analysis), {each: each for each in (start, found.limit)}
        )
        if not other_uses(view, parameter, exit_label=label) and (
            distance.is_const or not view.context.for_size
        ):
            count_down(view, label, view.forms.of(distance), 1)
            return


def _fits_32_bits(view: LoopView, term: Term) -> bool:
    facts = view.space.analysis.of(term)
    return facts.least >= -(1 << 31) and facts.most < 1 << 31
