"""Vector operations that the target has no instructions for become scalar ones, lane by lane.

So do all in constant-time code, since the vector selector adds masked accesses and multiplications.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from rvopt.ir.effects import Call, Effect, Load, Store
from rvopt.ir.function import Block, Edge, Function, map_edges
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.midend.addresses import alignment_at, displaced
from rvopt.midend.context import Context
from rvopt.rewrite.lanes import Lanes, by_lanes, lane, vector_of
from rvopt.rewrite.operators import CROSS_LANE
from rvopt.rewrite.term import Term, postorder, variables

_ON_MASKS = CROSS_LANE | {"and", "or", "xor", "select", "zext", "sext"}


def scalarize(function: Function, context: Context) -> Function:
    return _Scalarizer(context).run(function)


def _is_free_load(effect: Effect) -> bool:
    """Whether it can go before the later lanes of other loads."""
    return (
        isinstance(effect, Load)
        and not effect.volatile
        and not any(x.lanes for x in variables(effect.address))
    )


class _Scalarizer:
    def __init__(self, context: Context) -> None:
        self.context, self.unit = context, Unit.of(context.target)
        self.made: dict[Term, Term | Lanes] = {}
        self.received: set[Term] = set()  # The variables that the calling convention puts in registers.

    def run(self, function: Function) -> Function:
        effects = (effect for block in function.blocks.values() for effect in block.effects)
        returned = (result for effect in effects if isinstance(effect, Call) for result in effect.results)
        self.received = {value.term for value in (*function.parameters, *returned)}
        blocks = {
            label: Block(
                tuple(part for each in block.parameters for part in self._parts(each)),
                tuple(self._effects(block.effects)),
                map_edges(block.terminator.map_uses(self._whole), self._edge),
            )
            for label, block in function.blocks.items()
        }
        return replace(function, blocks=blocks)

    def _is_held(self, term: Term) -> bool:
        if not term.lanes:
            return True
        return self.unit.has_lanes_of(term.width) and not self.context.options.constant_time

    def _is_native(self, term: Term) -> bool:
        if self.context.options.constant_time and term in self.received:
            return True
        is_on_masks = bool(term.args and term.args[-1].lanes) and term.args[-1].width == 1
        return all(map(self._is_held, (term, *term.args))) and (term.op in _ON_MASKS or not is_on_masks)

    def _make(self, root: Term) -> Term | Lanes:
        for term in postorder([root], self.made):
            if self._is_native(term):
                self.made[term] = term.with_args([self._whole(arg) for arg in term.args])
            elif term.op == "var":
                self.made[term] = [self.context.variable(term.width, term.name) for _ in range(term.lanes)]
            else:
                lanes = by_lanes(term, [self._lanes(arg) for arg in term.args])
                self.made[term] = lanes if term.lanes else lanes[0]
        return self.made[root]

    def _whole(self, term: Term) -> Term:
        made = self._make(term)
        return made if isinstance(made, Term) else vector_of(made)

    def _lanes(self, term: Term) -> Lanes:
        made = self._make(term)
        if not isinstance(made, Term):
            return made
        if made.op in ("const", "splat", "lanes"):
            return by_lanes(made, [[arg] for arg in made.args])
        return [lane(made, index) for index in range(made.lanes)] or [made]

    def _parts(self, term: Term) -> Lanes:
        return [self._whole(term)] if self._is_held(term) else self._lanes(term)

    def _edge(self, edge: Edge) -> Edge:
        return Edge(edge.target, tuple(part for each in edge.arguments for part in self._parts(each)))

    def _effects(self, effects: Sequence[Effect]) -> Iterator[Effect]:
        """Loads in a row take turns, so that each lane can be worked on at once."""
        for are_loads, run in groupby(effects, _is_free_load):
            parts = list(map(self._effect, run))
            placed = [(at / len(each) * are_loads, part) for each in parts for at, part in enumerate(each)]
            yield from (part for _, part in sorted(placed, key=itemgetter(0)))

    def _effect(self, effect: Effect) -> list[Effect]:
        if isinstance(effect, Load | Store):
            value = effect.result if isinstance(effect, Load) else effect.value
            if not self._is_held(value):
                return accesses(effect, self._whole(effect.address), self._lanes(value))
        return [effect.map_uses(self._whole)]


def accesses(whole: Load | Store, address: Term, parts: Lanes) -> list[Effect]:
    """A load or a store for each part of a vector."""
    made: list[Effect] = []
    offset = 0
    for part in parts:
        size = part.width * (part.lanes or 1) // 8
        at, align = displaced(address, offset), alignment_at(whole.align, offset)
        made.append(
            Load(part, at, size, align, whole.volatile)
            if isinstance(whole, Load)
            else Store(at, part, size, align, whole.volatile)
        )
        offset += size
    return made
