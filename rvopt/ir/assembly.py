"""An inline assembly statement: its text, and the registers that it asks for."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rvopt.isel.riscv.op import Register, SymbolPart


def names_in(text: str) -> set[str]:
    """All that may be the name of a symbol in assembly text."""
    return set(re.findall(r"[\w.$]+", text))


@dataclass(frozen=True)
class AssemblyText:
    # Plain text; the register of a result or, counting on, of an operand; a symbol; or None for a number that
    # is unique to each copy of the statement.
    pieces: tuple[str | int | SymbolPart | None, ...] = ()
    cookie: int = 0  # By which the front end knows where the statement is: its `!srcloc`.

    @property
    def is_blank(self) -> bool:
        return all(isinstance(piece, str) and not piece.strip() for piece in self.pieces)

    @property
    def symbols(self) -> list[str]:
        return [piece.symbol for piece in self.pieces if isinstance(piece, SymbolPart)]


@dataclass(frozen=True)
class Constraint:
    floating: int = 0  # The bits of a value that goes in a floating-point register, if the target has those.
    register: Register | None = None
    is_early: bool = False  # Of a result: it is written before the operands are all read.
    tie: int | None = None  # Of an operand: the result whose register it has.


@dataclass(frozen=True)
class AssemblyStatement:
    text: AssemblyText = AssemblyText()
    results: tuple[Constraint, ...] = ()
    operands: tuple[Constraint, ...] = ()
    clobbers: tuple[Register, ...] = ()
