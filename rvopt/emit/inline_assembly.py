"""Sets the source's assembly text among rvopt's own, so that neither disturbs the other."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from rvopt.emit.code import Statement
from rvopt.isel.riscv.op import REGISTER_NAMES, SymbolPart

# Comments around the text. The first is followed by the statement's cookie, which is 0 at file scope.
START, END = "\t# start of assembly ", "\t# end of assembly"
_SWITCHES_SECTION = re.compile(r"\.(section|subsection|text|data|bss|rodata|previous)\b", re.I)


def statement_text(statement: Statement, name: Callable[[str], str], unique: int) -> str:
    """`name` spells a symbol."""

    def spelled(piece: str | int | SymbolPart | None) -> str:
        if isinstance(piece, SymbolPart):
            return name(piece.symbol) + f"{piece.offset:+}" * bool(piece.offset)
        if isinstance(piece, int):
            return REGISTER_NAMES[statement.registers[piece]]
        return str(unique) if piece is None else piece

    return "".join(map(spelled, statement.text.pieces))


def enclosed(text: str, cookie: int, section: str = "") -> Iterator[str]:
    """Options that the text sets end with it, and code goes on after it in `section`, a directive.

    A text that pushes what a later one pops is left to do so.
    """

    def is_balanced(push: str, pop: str) -> bool:
        return len(re.findall(push, text)) == len(re.findall(pop, text))

    sets_options = ".option" in text and is_balanced(r"\.option\s+push", r"\.option\s+pop")
    yield from ["\t.option\tpush"] * sets_options
    yield from (f"{START}{cookie}", "\t" + text.rstrip("\n"), END)
    yield from ["\t.option\tpop"] * sets_options
    if section and _SWITCHES_SECTION.search(text) and is_balanced(r"\.pushsection", r"\.popsection"):
        yield section


def origin(lines: list[str], index: int) -> int | None:
    """For a line of the output that is the source's: its statement's cookie."""
    for start in range(index - 1, -1, -1):
        if lines[start].startswith(START):
            return int(lines[start].removeprefix(START))
        if lines[start] == END:
            break
    return None
