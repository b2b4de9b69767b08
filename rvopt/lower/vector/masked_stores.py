"""A store that puts back some of the lanes that were there becomes a store under a mask."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import Effect, Load, Store
from rvopt.ir.function import Function
from rvopt.midend.addresses import split_offset
from rvopt.midend.memory.overlap import may_overlap
from rvopt.rewrite.term import Term

MASKED = "rv.masked"  # Only as a stored value: the lanes to write, and the mask that chooses them.


def mask_stores(function: Function) -> Function:
    return replace(
        function,
        blocks={
            label: replace(block, effects=_masked(block.effects)) for label, block in function.blocks.items()
        },
    )


def _masked(effects: tuple[Effect, ...]) -> tuple[Effect, ...]:
    current: dict[Term, Load] = {}  # The vectors that memory still holds.
    made: list[Effect] = []
    for effect in effects:
        if isinstance(effect, Store):
            place = split_offset(effect.address)
            effect = effect if effect.volatile else _without_old_lanes(effect, current)
            current = {
                value: load
                for value, load in current.items()
                if not may_overlap(place, effect.size, split_offset(load.address), load.size)
            }
        elif not isinstance(effect, Load):
            current = {}
        elif effect.result.lanes and not effect.volatile:
            current[effect.result] = effect
        made.append(effect)
    return tuple(made)


def _without_old_lanes(store: Store, current: dict[Term, Load]) -> Store:
    value = store.value
    if value.op == "select" and value.lanes:
        mask, then, otherwise = value.args
        for old, new, chosen in ((otherwise, then, mask), (then, otherwise, ~mask)):
            if old in current and current[old].address is store.address:
                return replace(store, value=Term(MASKED, value.width, (new, chosen), lanes=value.lanes))
    return store
