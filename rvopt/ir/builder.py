"""Writes blocks, and rewrites effects into several effects or blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rvopt.ir.effects import Effect, located
from rvopt.ir.function import Block, Function, Terminator
from rvopt.rewrite.term import Term


class BlockBuilder:
    """Writes blocks one effect at a time, so that an effect can grow into several blocks."""

    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}
        self.location: int | None = None  # For the effects that have none.

    def start(self, label: int, *parameters: Term) -> None:
        self._label, self._parameters = label, parameters
        self._effects: list[Effect] = []

    def add(self, *effects: Effect) -> None:
        self._effects += (located(effect, self.location) for effect in effects)

    def end(self, terminator: Terminator) -> None:
        self.blocks[self._label] = Block(self._parameters, tuple(self._effects), terminator)


def expand_effects(function: Function, expand: Callable[[Effect, BlockBuilder], None]) -> Function:
    """The function with whatever `expand` writes in the place of each effect."""
    builder = BlockBuilder()
    for label, block in function.blocks.items():
        builder.start(label, *block.parameters)
        for effect in block.effects:
            builder.location = effect.location
            expand(effect, builder)
        builder.end(block.terminator)
    return replace(function, blocks=builder.blocks)
