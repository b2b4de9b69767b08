"""Finds the file and line of assembly text, for an assembler's messages."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cached_property

from rvopt.frontend.llvm.metadata import Metadata
from rvopt.frontend.llvm.unit import Unit, load
from rvopt.frontend.source import Source
from rvopt.rewrite.errors import InputError

_STATEMENT = re.compile(r", !dbg (!\d+), .*!srcloc (!\d+)")
_LINE_TABLES = ("-debug-info-kind=line-tables-only", "-dwarf-version=5", "-disable-llvm-passes", "-w")


class AssemblyPlaces:
    """The IR has no lines without -g, and none ever for text at file scope. So the front end runs again."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __call__(self, cookie: int | None, text: str) -> str:
        found = self._statements.get(cookie) if cookie else cookie == 0 and self._at_file_scope(text)
        return found or self._source.name

    @cached_property
    def _statements(self) -> dict[int, str]:
        source = self._source
        places = _places(source.unit) if source.unit else {}
        if not places and source.front_end:
            with suppress(InputError):
                return _places(load(source.front_end(_LINE_TABLES), source.name))
        return places

    @cached_property
    def _preprocessed(self) -> str:
        if self._source.front_end:
            with suppress(InputError):
                return self._source.front_end(("-E", "-w")).decode(errors="replace")
        return ""

    def _at_file_scope(self, text: str) -> str:
        """The first line with a string that holds the text."""
        words = r'(?:\s|\\t|")+'.join(re.escape(word.replace('"', r"\"")) for word in text.split())
        wanted, file, number = re.compile(rf'(?:"|\\n|\\t)\s*{words}\s*(?:"|\\n|\\t)'), "", 0
        for line in self._preprocessed.split("\n"):
            number += 1
            if marker := re.match(r'# (\d+) "(.*)"', line):
                file, number = marker[2], int(marker[1]) - 1
            elif wanted.search(line):
                return f"{file}:{number}"
        return ""


def _places(unit: Unit) -> dict[int, str]:
    metadata, places = Metadata(unit), {}
    for found in _STATEMENT.finditer(unit.text):
        location = metadata[found[1]]
        if (file := location.file) and location.number("line"):
            cookie = int(unit.metadata(found[2])[0])
            places[cookie] = f"{file.text('filename')}:{location.number('line')}"
    return places
