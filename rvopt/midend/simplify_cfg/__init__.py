"""CFG simplification: IR in, IR with fewer blocks out. Effects keep their guards and their order.

It repeats constant propagation, jump threading, block merging, if-conversion and dead-code elimination.
"""

from __future__ import annotations

from rvopt.ir.cfg import reverse_postorder, successors
from rvopt.ir.function import Function
from rvopt.isel.riscv.costs import Costs
from rvopt.midend.context import Context
from rvopt.midend.simplify_cfg.constant_propagation import propagate
from rvopt.midend.simplify_cfg.dead_code import eliminate_dead_code
from rvopt.midend.simplify_cfg.jump_threading import thread_jumps
from rvopt.midend.simplify_cfg.merge_blocks import flatten, merge_blocks

_MOST_ROUNDS = 8


def simplify_cfg(function: Function, context: Context) -> Function:
    """Cheap pure arms become selects. Dearer ones do too, where that leaves the function one block."""
    function = _settle(function, context.costs)
    if len(function.blocks) > 1 and _is_expression(function):
        flat = flatten(function, context.costs)
        function = eliminate_dead_code(flat) if len(flat.blocks) == 1 else function
    return context.adopt(function)


def _settle(function: Function, costs: Costs) -> Function:
    function = eliminate_dead_code(propagate(function))
    for _ in range(_MOST_ROUNDS):
        if len(function.blocks) == 1:
            break
        before = _size(function)
        function = eliminate_dead_code(merge_blocks(thread_jumps(function), costs))
        if _size(function) == before:
            break
    return function


def _size(function: Function) -> int:
    return sum(1 + len(block.parameters) for block in function.blocks.values())


def _is_expression(function: Function) -> bool:
    """Whether it has no loop, and no effects but those that every path has: in the first or last block."""
    graph = successors(function)
    order = reverse_postorder(graph)
    place = {label: index for index, label in enumerate(order)}
    return not any(place[to] <= place[label] for label in order for to in graph[label]) and not any(
        function.blocks[label].effects for label in order[1:-1]
    )
