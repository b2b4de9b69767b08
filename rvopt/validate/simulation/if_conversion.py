"""Finds the branches whose ways meet again with no effect on either, as those made of selects do.

Where the source has no such branch, a run passes it in one step, with no ways to follow and to join.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from rvopt.ir.cfg import successors
from rvopt.ir.function import Branch, Edge, Function, Jump, edges
from rvopt.rewrite.term import Term, select, substitute
from rvopt.validate.simulation.order import Order


def if_converted(function: Function) -> dict[int, Edge]:
    """For each block that ends in one, an edge with selects that does the same."""
    order, found = Order(successors(function)), {}
    blocks = {label: function.blocks[label] for label in order.labels}
    arrivals = Counter(edge.target for block in blocks.values() for edge in edges(block.terminator))

    def farthest(edge: Edge) -> Edge:
        """Past blocks that only jump. One that another way can reach must define nothing."""
        bound, is_shared = dict[Term, Term](), False
        while True:
            block = blocks[edge.target]
            is_shared |= arrivals[edge.target] > 1
            if block.effects or edge.target in order.last or (is_shared and block.parameters):
                return edge
            if not isinstance(end := block.terminator, Jump):
                return edge
            bound.update(zip(block.parameters, edge.arguments, strict=True))
            arguments = (substitute(each, bound) if bound else each for each in end.edge.arguments)
            edge = Edge(end.edge.target, tuple(arguments))

    def remove(edge: Edge) -> None:
        arrivals[edge.target] -= 1
        for each in () if arrivals[edge.target] else edges(blocks.pop(edge.target).terminator):
            remove(each)

    for label in reversed(order.labels):
        if isinstance(end := blocks[label].terminator, Branch):
            then, otherwise = farthest(end.then), farthest(end.otherwise)
            if then.target == otherwise.target:
                pairs = zip(then.arguments, otherwise.arguments, strict=True)
                chosen = (x if x is y else select(end.condition, x, y) for x, y in pairs)
                found[label] = Edge(then.target, tuple(chosen))
                blocks[label] = replace(blocks[label], terminator=Jump(found[label]))
                arrivals[then.target] += 1
                remove(end.then)
                remove(end.otherwise)
    return found
