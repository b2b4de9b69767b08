"""Loads from jump tables. Afterwards a `Switch` has the target address as its value, and an edge an entry."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import Load
from rvopt.ir.function import Block, Edge, Function, Jump, Switch
from rvopt.midend.context import Context
from rvopt.rewrite.term import symbol


def table_name(function: str, label: int) -> str:
    return f".Ltable.{function}.{label}"


def lower_jump_tables(function: Function, context: Context) -> Function:
    blocks = dict(function.blocks)
    for label, block in function.blocks.items():
        if isinstance(end := block.terminator, Switch):
            table, entry = symbol(table_name(function.name, label), context.xlen), context.variable()
            load = Load(entry, table + (end.value << 2), 4, 4, signed=context.xlen > 32)
            address = entry if context.target.code_model == "medlow" else table + entry
            ways = dict(end.cases)
            entries = [ways.get(index, end.default) for index in range(max(ways) + 1)]
            plain = {edge: Edge(context.label()) for edge in dict.fromkeys(entries) if edge.arguments}
            blocks.update((detour.target, Block((), (), Jump(edge))) for edge, detour in plain.items())
            *cases, last = (plain.get(edge, edge) for edge in entries)
            end = Switch(address, tuple(enumerate(cases)), last)
            blocks[label] = Block(block.parameters, (*block.effects, load), end)
    return replace(function, blocks=blocks)
