"""Removes the loads and block parameters that nothing needs."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.function import Block, Edge, Effect, Function, Load, edges, map_edges, own_operands
from rvopt.rewrite.term import Term


def _is_optional(effect: Effect) -> bool:
    return isinstance(effect, Load) and not effect.volatile


def remove_dead(function: Function) -> Function:
    sources: dict[Term, list[Term]] = {}
    pending: list[Term] = []
    for block in function.blocks.values():
        for effect in block.effects:
            if isinstance(effect, Load) and _is_optional(effect):
                sources[effect.result] = [effect.address]
            else:
                pending += own_operands(effect)
        pending += own_operands(block.terminator)
        for edge in edges(block.terminator):
            for parameter, argument in zip(
                function.blocks[edge.target].parameters, edge.arguments, strict=True
            ):
                sources.setdefault(parameter, []).append(argument)
    live: set[Term] = set()
    while pending:
        term = pending.pop()
        if term not in live:
            live.add(term)
            pending += term.args or sources.get(term, ())
    if live.issuperset(sources):
        return function

    def prune(edge: Edge) -> Edge:
        pairs = zip(function.blocks[edge.target].parameters, edge.arguments, strict=True)
        return Edge(edge.target, tuple(argument for parameter, argument in pairs if parameter in live))

    def is_needed(effect: Effect) -> bool:
        return not isinstance(effect, Load) or not _is_optional(effect) or effect.result in live

    blocks = {
        label: Block(
            tuple(parameter for parameter in block.parameters if parameter in live),
            tuple(filter(is_needed, block.effects)),
            map_edges(block.terminator, prune),
        )
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)
