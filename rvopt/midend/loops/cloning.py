"""Copies of the body of a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rvopt.ir.effects import Effect, is_plain_access
from rvopt.ir.function import Block, Branch, Edge, Terminator, map_edges
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, transform


def is_simple(block: Block) -> bool:
    """Whether the block ends in a branch, and its effects are plain loads and stores."""
    return all(map(is_plain_access, block.effects)) and isinstance(block.terminator, Branch)


def clone_variable(variable: Term, context: Context) -> Term:
    """A new variable of which the same is known."""
    fresh = context.variable(variable.width, variable.name, variable.lanes)
    for facts in (context.promised, context.known):
        if variable in facts:
            facts[fresh] = facts[variable]
    return fresh


class Iteration:
    """One run from a header, with these values of its parameters and new variables for what it makes."""

    def __init__(self, header: Block, arguments: Sequence[Term], context: Context) -> None:
        self._context = context
        self._values: dict[Term, Term] = {}
        self.effects = self.enter(header, arguments)

    def enter(self, block: Block, arguments: Sequence[Term]) -> list[Effect]:
        """Goes on to a block whose dominators it has entered, and gives that block's effects."""
        self._values.update(zip(block.parameters, arguments, strict=True))
        return [self._renewed(effect.map_uses(self.value)) for effect in block.effects]

    def _renewed(self, effect: Effect) -> Effect:
        self._values.update((result, clone_variable(result, self._context)) for result in effect.defs)
        return effect.map_defs(self._values.__getitem__)

    def value(self, term: Term) -> Term:
        return transform(term, lambda same: same, self._values)

    def arguments(self, edge: Edge) -> tuple[Term, ...]:
        return tuple(map(self.value, edge.arguments))

    def terminator(self, end: Terminator, labels: Mapping[int, int]) -> Terminator:
        end = end.map_uses(self.value)
        return map_edges(end, lambda edge: Edge(labels[edge.target], self.arguments(edge)))
