"""Identical code folding: a function whose address means nothing becomes an alias of an equal one.

Functions that are only nearly equal are the outliner's.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from rvopt.codegen.module.program import MachineModule
from rvopt.ir.module import Alias, is_internal
from rvopt.isel.riscv.op import SymbolPart
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import Callee, JumpTable
from rvopt.mir.instruction import MachineInstr

_MOST_ROUNDS = 4  # Merging callees may make their callers equal.


def merge_functions(module: MachineModule) -> None:
    merged: dict[str, str] = {}
    for _ in range(_MOST_ROUNDS):
        first: dict[Hashable, str] = {}
        before = len(merged)
        # One whose address matters can stand for others.
        for function in sorted(module.functions, key=lambda each: module.symbols[each.name].unnamed_address):
            symbol = module.symbols[function.name]
            if (
                function.name not in merged
                and module.is_ordinary(function)
                and is_internal(symbol)
                and not symbol.comdat
            ):
                kept = first.setdefault((symbol.align, _shape(function, merged)), function.name)
                if kept != function.name and symbol.unnamed_address and not symbol.retained:
                    merged = {
                        name: kept if other == function.name else other for name, other in merged.items()
                    }
                    merged[function.name] = kept
        if len(merged) == before:
            break
    module.functions = [function for function in module.functions if function.name not in merged]
    module.aliases += (Alias(name, kept) for name, kept in merged.items())
    for block in (block for function in module.functions for block in function.blocks) if merged else ():
        *block.instrs, block.terminator = (_redirected(instr, merged) for instr in block.code)


def _redirected(instr: MachineInstr, names: Mapping[str, str]) -> MachineInstr:
    if isinstance(callee := instr.immediate, Callee) and callee.symbol and callee.symbol in names:
        return replace(instr, immediate=replace(callee, symbol=names[callee.symbol]))
    return instr


def _shape(function: MachineFunction, merged: Mapping[str, str]) -> Hashable:
    """All of it but its own name, and those of its blocks and tables."""
    places = {block: place for place, block in enumerate(function.blocks)}
    tables = (block.terminator.immediate for block in function.blocks)
    names = {each.name: f"\0{place}" for place, each in enumerate(tables) if isinstance(each, JumpTable)}

    def key(instr: MachineInstr) -> Hashable:
        immediate = instr.immediate
        if instr.name == "asm":  # Its text may define symbols.
            return function.name
        if isinstance(immediate, Callee):
            symbol = immediate.symbol or ""
            immediate = "\0" if symbol == function.name else merged.get(symbol, symbol)
        elif isinstance(immediate, SymbolPart):
            immediate = replace(immediate, symbol=names.get(immediate.symbol, immediate.symbol))
        elif isinstance(immediate, JumpTable):
            immediate = replace(immediate, name="")
        return instr.name, instr.defs, instr.uses, immediate

    return tuple((*map(key, block.code), *map(places.get, block.targets)) for block in function.blocks)
