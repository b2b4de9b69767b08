"""Jump threading: an edge skips a block that only branches on a parameter whose value the edge fixes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from rvopt.ir.cfg import predecessors, successors
from rvopt.ir.function import Block, Branch, Edge, Function, edges, map_edges, operands
from rvopt.rewrite.term import Term, postorder


def _is_candidate(block: Block) -> bool:
    branch = block.terminator
    return not block.effects and isinstance(branch, Branch) and block.parameters == (branch.condition,)


def thread_jumps(function: Function) -> Function:
    """This is the shape that C's `&&` and `||` have before optimization."""
    candidates = {label: block for label, block in function.blocks.items() if _is_candidate(block)}
    if not candidates:
        return function
    roots: list[Term] = []
    for label, block in function.blocks.items():
        roots += list(operands(block))[label in candidates :]
    used_elsewhere = set(postorder(roots))
    sources = predecessors(successors(function))
    place = {label: index for index, label in enumerate(sources)}
    ways: dict[int, tuple[Edge, ...]] = {}
    for label in reversed(sources):
        # Going past a loop's header would give the loop a second entry.
        if label in candidates and all(place[source] < place[label] for source in sources[label]):
            block = candidates[label]
            if block.parameters[0] not in used_elsewhere:
                ways[label] = edges(map_edges(block.terminator, partial(_past, ways)))
    blocks = {
        label: replace(block, terminator=map_edges(block.terminator, partial(_past, ways)))
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)


def _past(ways: dict[int, tuple[Edge, ...]], edge: Edge) -> Edge:
    if edge.target in ways and edge.arguments[0].is_const:
        return ways[edge.target][0 if edge.arguments[0].value else 1]
    return edge
