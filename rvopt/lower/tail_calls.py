"""Return duplication: copies a return to just after a call, which can then be a tail call."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from rvopt.ir.effects import Call
from rvopt.ir.function import Block, Function, Jump, Return
from rvopt.midend.context import Context
from rvopt.rewrite.term import substitute


def duplicate_returns(function: Function, context: Context) -> Function:
    changed: dict[int, Block] = {}
    for label, block in function.blocks.items():
        call = block.effects[-1] if block.effects else None
        if isinstance(call, Call) and call.tail and isinstance(block.terminator, Jump):
            edge = block.terminator.edge
            last = function.blocks[edge.target]
            if not last.effects and isinstance(last.terminator, Return):
                arguments = dict(zip(last.parameters, edge.arguments, strict=True))
                end = last.terminator.map_uses(partial(substitute, replacements=arguments))
                if isinstance(end, Return) and all(value.term in call.defs for value in end.values):
                    changed[label] = replace(block, terminator=end)
    calls = sum(isinstance(effect, Call) for block in function.blocks.values() for effect in block.effects)
    if context.for_size and calls > len(changed):
        return function  # Each tail call would need its own copy of the epilogue.
    return replace(function, blocks=function.blocks | changed)
