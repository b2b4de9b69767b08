"""Dead-code elimination: removes the effects and block parameters that nothing needs."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import Effect
from rvopt.ir.function import Block, Edge, Function, edges, map_edges
from rvopt.rewrite.term import Term


def eliminate_dead_code(function: Function) -> Function:
    sources: dict[Term, list[Term]] = {}
    pending: list[Term] = []
    for block in function.blocks.values():
        for effect in block.effects:
            if effect.is_removable:
                sources.update((result, list(effect.uses)) for result in effect.defs)
            else:
                pending += effect.uses
        pending += block.terminator.uses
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
        return not effect.is_removable or not live.isdisjoint(effect.defs)

    blocks = {
        label: Block(
            tuple(parameter for parameter in block.parameters if parameter in live),
            tuple(filter(is_needed, block.effects)),
            map_edges(block.terminator, prune),
        )
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)
