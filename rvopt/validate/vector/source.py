"""The source with each vector as its lanes, by the meanings in `rewrite.lanes`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rvopt.ir.effects import Call, Effect, Load, Store
from rvopt.ir.function import Block, Edge, Return, map_edges
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.lanes import Lanes, by_lanes
from rvopt.rewrite.term import Term, compare, postorder, select, var
from rvopt.validate.machine import normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.vector.bits import as_lanes


class Reduction(NamedTuple):
    op: str
    result: Term
    lanes: Sequence[Term]


class Choice(NamedTuple):
    """A lane that is `value` where an index is in range, and otherwise any: the variable `free`."""

    free: Term
    in_range: Term
    value: Term


class Scalarizer:
    def __init__(self) -> None:
        self.reductions: list[Reduction] = []
        self.choices: list[Choice] = []
        self._lanes: dict[Term, Lanes] = {}

    def define(self, variable: Term, lanes: Lanes) -> None:
        self._lanes[variable] = lanes

    def lanes(self, root: Term) -> Lanes:
        for term in postorder([root], self._lanes):
            self._lanes[term] = self._step(term, [self._lanes[arg] for arg in term.args])
        return self._lanes[root]

    def scalar(self, term: Term) -> Term:
        if term.lanes:
            raise UnprovedError("it gives a vector to an operation that is not handled")
        return self.lanes(term)[0]

    def _step(self, term: Term, operands: list[Lanes]) -> Lanes:
        if term.op == "var":  # No name in the source holds a null.
            return [var(f"{term.name}\0{at}", term.width) for at in range(term.lanes)] or [term]
        if term.op == "bitcast":
            return as_lanes(operands[0], term.width, term.lanes or 1)
        lanes = by_lanes(term, operands)
        if term.op == "reduce":
            self.reductions.append(Reduction(term.name, lanes[0], operands[0]))
        if term.op in ("extract", "insert"):
            in_range = fold(compare("ult", operands[-1][0], term.args[0].lanes))
            return (
                lanes if in_range.is_const and in_range.value else [self._chosen(in_range, x) for x in lanes]
            )
        return lanes

    def _chosen(self, in_range: Term, value: Term) -> Term:
        free = var(f"\0free {len(self.choices)}", value.width)
        self.choices.append(Choice(free, in_range, value))
        return select(in_range, value, free)

    def effects(self, effect: Effect) -> Iterator[Effect]:
        if isinstance(effect, Call):
            raise UnprovedError("it uses vectors and calls a function")
        vector = (
            effect.result if isinstance(effect, Load) else effect.value if isinstance(effect, Store) else None
        )
        if not isinstance(effect, Load | Store) or vector is None or not vector.lanes:
            yield effect.map_uses(self.scalar).map_defs(self.scalar)
            return
        start, size = self.scalar(effect.address), vector.width // 8
        assert size * vector.lanes == effect.size
        for at, lane in enumerate(self.lanes(vector)):
            address, align = normalized(start + at * size), 1 if at else effect.align
            if isinstance(effect, Load):
                yield Load(lane, address, size, align, effect.volatile)
            else:
                yield Store(address, lane, size, align, effect.volatile)

    def block(self, block: Block) -> Block:
        """A return is left as it is, for the calling convention."""
        end = block.terminator
        if not isinstance(end, Return):
            end = map_edges(end.map_uses(self.scalar), self._edge)
        effects = tuple(part for effect in block.effects for part in self.effects(effect))
        return replace(block, parameters=self._flat(block.parameters), effects=effects, terminator=end)

    def _flat(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(lane for term in terms for lane in self.lanes(term))

    def _edge(self, edge: Edge) -> Edge:
        return Edge(edge.target, self._flat(edge.arguments))
