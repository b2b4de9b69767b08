"""Jump tables are read: each `Switch` gets, as its value, the address to jump to."""

from __future__ import annotations

from dataclasses import replace

from isel.lower.context import Context
from rewrite.function import Block, Function, Load, Switch
from rewrite.term import symbol


def table_name(function: str, label: int) -> str:
    return f".Ltable.{function}.{label}"


def read_tables(function: Function, context: Context) -> Function:
    blocks = dict(function.blocks)
    for label, block in function.blocks.items():
        if isinstance(end := block.terminator, Switch):
            table, entry = symbol(table_name(function.name, label), context.xlen), context.variable()
            load = Load(entry, table + (end.value << 2), 4, 4, signed=context.xlen > 32)
            address = entry if context.target.code_model == "medlow" else table + entry
            blocks[label] = Block(block.parameters, (*block.effects, load), replace(end, value=address))
    return replace(function, blocks=blocks)
