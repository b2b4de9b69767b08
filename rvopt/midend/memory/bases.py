"""Accesses whose addresses differ by a constant share one base, however the source spelled them."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.cfg import Dominators, successors
from rvopt.ir.effects import Effect, Load, Store
from rvopt.ir.function import Function
from rvopt.midend.addresses import displaced, fits_immediate, split_offset
from rvopt.midend.context import Context
from rvopt.midend.linear import LinearForms
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.term import Term, signed


def share_bases(function: Function, context: Context) -> Function:
    effects = (effect for block in function.blocks.values() for effect in block.effects)
    bases = {split_offset(each.address)[0] for each in effects if isinstance(each, Load | Store)}
    forms = LinearForms(Analysis(context.known))
    if len({forms.of(base).key() for base in bases}) == len(bases):
        return function
    dominators = Dominators(successors(function))
    first: dict[frozenset[tuple[Term, int]], tuple[Term, int]] = {}  # A base, and a block that uses it.

    def rebased(effect: Effect, label: int) -> Effect:
        if not isinstance(effect, Load | Store):
            return effect
        base, offset = split_offset(effect.address)
        form = forms.of(base)
        shared, user = first.setdefault(form.key(), (base, label))
        offset = signed(offset + form.constant - forms.of(shared).constant, context.xlen)
        if base.args and dominators.dominates(user, label) and (shared is base or fits_immediate(offset)):
            return replace(effect, address=displaced(shared, offset))
        first[form.key()] = base, label
        return effect

    blocks = dict(function.blocks)
    for label in dominators.preorder:
        blocks[label] = replace(
            blocks[label], effects=tuple(rebased(each, label) for each in blocks[label].effects)
        )
    return replace(function, blocks=blocks)
