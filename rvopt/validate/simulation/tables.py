"""The loads of lifted code that the source does not make: from jump tables, constant pools and the GOT."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

from rvopt.ir.effects import Load
from rvopt.rewrite.term import Term, const
from rvopt.validate.image import GOT, TLS_OFFSET
from rvopt.validate.machine import Machine, split_sum


class JumpTable(NamedTuple):
    loaded: Term
    offset: Term  # Of the loaded word in the table.
    entries: list[int]


def jump_table(destination: Term, loads: Mapping[Term, Load], machine: Machine) -> JumpTable | None:
    """`loads` go by their results."""
    parts = _addends(destination)
    loaded = [each for each in parts if (each.args[0] if each.op == "sext" else each) in loads]
    if len(loaded) != 1 or (load := loads[(loaded[0].args or loaded)[0]]).size != 4:
        return None
    terms = _addends(load.address)
    starts = [each for each in terms if each.op == "symbol"]
    if len(starts) != 1:
        return None
    name, tables = starts[0].name, machine.image.tables
    first = min((at for each, at in tables if each == name), default=0)
    offset = sum(each.signed_value for each in terms if each.is_const)
    first = offset if (name, offset) in tables and first else first
    entries, base = list[int](), None
    while (entry := tables.get((name, first + 4 * len(entries)))) and (not entries or entry.base == base):
        entries, base = [*entries, entry.destination], entry.base
    rest = sorted((each for each in parts if each is not loaded[0]), key=lambda each: each.is_const)
    if not entries or rest != (_addends(machine.address(*base)) if base else []):
        return None
    return JumpTable(load.result, load.address - machine.address(name, first), entries)


def fixed_value(load: Load, machine: Machine, symbols: Container[str]) -> Term | None:
    """What it loads, if that is fixed by the time the program runs. `symbols` are the source's."""
    base, offset = split_sum(load.address)
    image, name = machine.image, base.name if base.op == "symbol" else ""
    if not offset and 8 * load.size == machine.xlen:
        if name.startswith(GOT):
            return machine.address(name.removeprefix(GOT))
        if name.startswith(TLS_OFFSET):
            return machine.address(name.removeprefix(TLS_OFFSET)) - machine.unknown(
                "register tp", machine.xlen
            )
    if min(image.aligns.get(name, 1), offset & -offset or load.align) >= load.align:
        for start, data in image.constants.get(name, ()) if name not in symbols else ():
            if 0 <= offset - start <= len(data) - load.size:
                return const(int.from_bytes(data[offset - start :][: load.size], "little"), 8 * load.size)
    return None


def _addends(term: Term) -> list[Term]:
    found, pending = list[Term](), [term]
    while pending and len(found) < 16:
        each = pending.pop()
        if each.op == "add":
            pending += each.args[::-1]
        else:
            found.append(each)
    return found + pending
