"""Joins clang's assembly for some of a module's functions to rvopt's for the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvopt.emit.dwarf.unit import DebugInfo

_STRING = r'"((?:[^"\\]|\\.)*)"'
_FILE = re.compile(rf"\s*\.file\s+(\d+)\s+(?:{_STRING}\s+)?{_STRING}")
_LOC = re.compile(r"(\s*\.loc\s+)(\d+)(.*)")
_SIZE = re.compile(r"\s*\.size\s+(.*), \.Lfunc_end(\d+)-")
_SECTION = re.compile(r"\s*\.(?:section\s+\"?([^\s,]+)|(?:text|data|bss)$)")
_FOR_THE_FILE = re.compile(r"\s*\.(attribute|file|cfi_sections|addrsig\w*)\b")
# These may come while any section is current.
_FOR_A_SYMBOL = re.compile(
    r"\s*\.(globl|weak|weakref|local|hidden|protected|type|size|set|comm|variant_cc|option|ident)\s|\S+ = "
)
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"b": b"\b", b"f": b"\f"}


@dataclass(frozen=True)
class ForeignCode:
    """Its symbols have the names that rvopt gives them. Its labels, such as .LBB0_1, are unlike rvopt's."""

    functions: tuple[str, ...]
    text: str


def foreign_lines(foreign: ForeignCode, names: dict[str, str], debug: DebugInfo | None) -> Iterator[str]:
    """Less what speaks for the whole file. A file has one line table, so its lines join rvopt's.

    `names` has each function by its name in the output.
    """
    files: dict[str, int] = {}
    is_debugging = is_users = False
    for line in foreign.text.split("\n"):
        is_users = line.strip() == "#APP" or (is_users and line.strip() != "#NO_APP")
        if not is_users:
            if section := _SECTION.match(line):
                is_debugging = (section[1] or "").startswith(".debug_")
            if debug and (file := _FILE.match(line)):
                files[file[1]] = debug.files.number_of_path(_unescaped(file[2] or ""), _unescaped(file[3]))
            elif debug and (row := _LOC.match(line)):
                line = f"{row[1]}{files[row[2]]}{row[3]}"
            elif (
                debug and (size := _SIZE.match(line)) and (name := names.get(_unescaped(size[1].strip('"'))))
            ):
                debug.add_foreign_function(name, (f".Lfunc_begin{size[2]}", f".Lfunc_end{size[2]}"))
            if (is_debugging and not _FOR_A_SYMBOL.match(line)) or _FOR_THE_FILE.match(line):
                continue
        yield line


def _unescaped(text: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 8)]) if found[1].isdigit() else _ESCAPES.get(found[1], found[1])

    data = re.sub(rb"\\([0-7]{3}|.)", byte, text.encode(errors="surrogateescape"))
    return data.decode(errors="surrogateescape")
