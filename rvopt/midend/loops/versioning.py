"""Loop versioning: a loop with under-aligned accesses gets a copy for when they turn out to be aligned."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import or_

from rvopt.ir.effects import Load, Store
from rvopt.ir.function import Branch, Edge
from rvopt.midend.addresses import alignment_at
from rvopt.midend.loops.cloning import duplicate_loop, is_simple
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.term import Term

_MOST_POINTERS = 3


def version_by_alignment(view: LoopView, bindings: dict[Term, Term]) -> bool:
    """Adds to `bindings` the values, for what follows the loop, of the terms that it removes."""
    header, context = view.loop.header, view.context
    block = view.blocks[header]
    if len(view.loop.blocks) > 1 or not is_simple(block):
        return False
    starts: dict[
        frozenset[tuple[Term, int]], tuple[Term, int, int]
    ] = {}  # An address, its offset and alignment.
    aligns: dict[int, int] = {}
    for _, index, access in view.accesses():
        wanted = min(access.size & -access.size, context.word_bytes)
        form = view.forms.of(access.address)
        if access.align >= wanted or any(view.varies(atom) and atom not in view.ivs for atom in form.parts):
            continue
        start, steady = form, wanted
        for iv in filter(view.ivs.__contains__, form.parts):
            step = view.ivs[iv].step.times(form.parts[iv])
            steady = min(alignment_at(steady, each) for each in (step.constant, *step.parts.values()))
            start = view.at_start(start, iv)
        _, offset, align = starts.setdefault(form.key(), (start.term(), form.constant, steady))
        aligns[index] = max(access.align, alignment_at(align, form.constant - offset))
    tests = [start & align - 1 for start, _, align in starts.values() if align > 1]
    if not 0 < len(tests) <= _MOST_POINTERS:
        return False

    entry_edge, aligned = view.entry_edge(), duplicate_loop(view, bindings, goes_round=True)
    effects = list(view.blocks[aligned].effects)
    for index, align in aligns.items():
        copy = effects[index]
        assert isinstance(copy, Load | Store)
        effects[index] = replace(copy, align=align)
    view.blocks[aligned] = replace(view.blocks[aligned], effects=tuple(effects))
    choice = Branch(reduce(or_, tests), entry_edge, Edge(aligned, entry_edge.arguments), 0.3)
    view.blocks[view.preheader] = replace(view.blocks[view.preheader], terminator=choice)
    return True
