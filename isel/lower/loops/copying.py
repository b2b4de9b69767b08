"""Copies of the body of a loop of one block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from isel.lower.context import Context
from rewrite.function import Block, Branch, Edge, Effect, Load, Store, map_own_operands
from rewrite.term import Term, transform


def is_simple(block: Block) -> bool:
    """Whether the block ends in a branch, and its effects are plain loads and stores."""
    plain = all(isinstance(effect, Load | Store) and not effect.volatile for effect in block.effects)
    return plain and isinstance(block.terminator, Branch)


def twin(variable: Term, context: Context) -> Term:
    """A new variable of which the same is known."""
    fresh = context.variable(variable.width, variable.name, variable.lanes)
    for facts in (context.promised, context.known):
        if variable in facts:
            facts[fresh] = facts[variable]
    return fresh


class Trip:
    """One run of a block, from these values of its parameters and with new variables for what it loads."""

    def __init__(self, block: Block, arguments: Sequence[Term], context: Context) -> None:
        self._values = dict(zip(block.parameters, arguments, strict=True))
        self.effects: list[Effect] = []
        for effect in block.effects:
            copy = map_own_operands(effect, self.value)
            if isinstance(copy, Load):
                self._values[copy.result] = twin(copy.result, context)
                copy = replace(copy, result=self._values[copy.result])
            self.effects.append(copy)

    def value(self, term: Term) -> Term:
        return transform(term, lambda same: same, self._values)

    def arguments(self, edge: Edge) -> tuple[Term, ...]:
        return tuple(map(self.value, edge.arguments))
