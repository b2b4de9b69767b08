"""Finds the source's assembly statements in the object, and checks the registers that each was given.

The text is assembled once more with a label on each side of each statement. If that gives the same code, the
bytes between two labels are what the assembler makes of the text between them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rvopt.emit.inline_assembly import END, START
from rvopt.ir.assembly import AssemblyStatement
from rvopt.ir.effects import Assembly
from rvopt.ir.function import Function
from rvopt.isel.riscv.op import F0, REGISTER_NAMES, Register, SymbolPart
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError
from rvopt.validate.objects import ObjectFile, ObjectSymbol
from rvopt.validate.proof import UnprovedError

_RESTORING = r"(?:\n\t\.option\tpop$)?(?:\n\t\.(?:text|section)\b[^\n]*)?"  # What the text may have changed.
_STATEMENT = re.compile(f"^{re.escape(START)}\\d+\n\t(.*?)\n{re.escape(END)}$" + _RESTORING, re.M | re.S)
_MARK = "rvopt.statement."


class Marked(NamedTuple):
    text: str
    section: int
    extent: range


class PlacedStatement(NamedTuple):
    statement: AssemblyStatement
    registers: tuple[Register, ...]  # Of its results, and then of its operands.
    extent: range  # In the image.


def marked_statements(
    text: str, assemble: Callable[[str], bytes], file: ObjectFile, file_scope: str
) -> list[Marked]:
    """`file` is what `assemble` has made of the text. One that cannot be found is left out."""
    bodies: list[str] = []

    def marked(found: re.Match[str]) -> str:
        if found[1] == file_scope.rstrip("\n") and file_scope:
            return found[0]
        bodies.append(found[1])
        return f"{_MARK}{len(bodies)}.start:\n{found[0]}\n{_MARK}{len(bodies)}.end:"

    text = _STATEMENT.sub(marked, text)
    try:
        other = ObjectFile(assemble(text), file.name)
    except InputError:
        return []
    if _code_of(other) != _code_of(file):
        return []
    placed = []
    for number, body in enumerate(bodies, 1):
        start, end = (other.symbols.get(f"{_MARK}{number}.{side}") for side in ("start", "end"))
        if start and end and start.section == end.section and start.offset <= end.offset:
            placed.append(Marked(body, start.section, range(start.offset, end.offset)))
    return placed


def _code_of(file: ObjectFile) -> object:
    def referent(symbol: ObjectSymbol) -> object:
        return (symbol.section, symbol.offset) if symbol.is_local else symbol

    return [
        (index, each.data, [(at, kind, referent(symbol), add) for at, kind, symbol, add in each.relocations])
        for index, each in file.sections.items()
        if each.is_code
    ]


def statements_of(
    source: Function,
    marked: Sequence[Marked],
    registers: Sequence[tuple[Register, ...]],
    target: Target,
    spelled: Callable[[str], str],
) -> list[PlacedStatement]:
    """`marked` has the function's own, by their extents in the image. The `registers` of each are a hint."""
    if len(marked) != len(registers):
        raise UnprovedError("its assembly statements could not be found in the object")
    effects = (effect for block in source.blocks.values() for effect in block.effects)
    waiting = [each.statement for each in effects if isinstance(each, Assembly)]
    placed = []
    for (text, _, extent), given in zip(marked, registers, strict=True):
        fitting = (
            PlacedStatement(statement, own, extent)
            for statement in waiting
            for own in _orders(statement, given)
            if _is_spelled(text, statement, own, spelled) and _keeps_constraints(statement, own, target)
        )
        if not (found := next(fitting, None)):
            raise UnprovedError("an assembly statement lacks the source's text, or breaks its constraints")
        placed.append(found._replace(statement=anonymous(found.statement)))
        waiting.append(
            waiting.pop(waiting.index(found.statement))
        )  # Another that looks the same comes first.
    return placed


def anonymous(statement: AssemblyStatement) -> AssemblyStatement:
    """Without its place in the source, which is no part of its meaning."""
    return replace(statement, text=replace(statement.text, cookie=0))


def _orders(statement: AssemblyStatement, given: tuple[Register, ...]) -> Iterator[tuple[Register, ...]]:
    """The compiler may have put a tied result first."""
    if len(given) == len(statement.results) + len(statement.operands):
        yield given
        for tie in (each.tie for each in statement.operands if each.tie):
            yield *given[1 : tie + 1], given[0], *given[tie + 1 :]


def _is_spelled(
    text: str, statement: AssemblyStatement, registers: Sequence[Register], spelled: Callable[[str], str]
) -> bool:
    pattern, unique = "", r"(?P<unique>\d+)"
    for piece in statement.text.pieces:
        if isinstance(piece, SymbolPart):
            pattern += f'"?{re.escape(spelled(piece.symbol))}"?' + re.escape(f"{piece.offset:+}") * bool(
                piece.offset
            )
        elif piece is None:
            pattern, unique = pattern + unique, "(?P=unique)"
        else:
            pattern += REGISTER_NAMES[registers[piece]] if isinstance(piece, int) else re.escape(piece)
    return bool(re.fullmatch(pattern + "\n*", text + "\n" * len(pattern)))


def _keeps_constraints(statement: AssemblyStatement, registers: Sequence[Register], target: Target) -> bool:
    results, operands = registers[: len(statement.results)], registers[len(statement.results) :]
    for constraint, register in zip((*statement.results, *statement.operands), registers, strict=True):
        named = constraint.register if constraint.tie is None else results[constraint.tie]
        is_float = bool(constraint.floating and target.flen)
        if not 0 < register < 2 * F0 or (register >= F0) != is_float or named not in (None, register):
            return False
        if named is None and register in statement.clobbers:
            return False
    early = {register for each, register in zip(statement.results, results, strict=True) if each.is_early}
    untied = (
        register for each, register in zip(statement.operands, operands, strict=True) if each.tie is None
    )
    return len(set(results)) == len(results) and early.isdisjoint(untied)
