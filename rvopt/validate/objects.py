"""Reads anyone's relocatable ELF object."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from rvopt.ir.module import Module
from rvopt.rewrite.errors import InputError
from rvopt.validate.image import CODE, SECTION, Fixup, Image, TableEntry, fixups_of

MOST_BYTES = 256 << 20
_RELOCATIONS = {
    16: "branch", 17: "jal", 18: "call", 19: "call_plt", 20: "got_hi20", 23: "pcrel_hi20", 24: "pcrel_lo12_i",
    25: "pcrel_lo12_s", 26: "hi20", 27: "lo12_i", 28: "lo12_s", 44: "rvc_branch", 45: "rvc_jump",
}  # fmt: skip
_FOUR_BYTES = _ABSOLUTE, _ADD, _SUBTRACT = 1, 35, 39  # No other relocation of data covers more than ten.
_HARMLESS = (0, 43, 51)  # NONE, ALIGN and RELAX change nothing that the code computes.


class _ObjectSymbol(NamedTuple):
    name: str
    section: int  # 0 where it is defined elsewhere.
    offset: int
    size: int
    is_weak: bool  # The linker may put another in its place.


class _ObjectSection(NamedTuple):
    data: bytes
    flags: int
    align: int
    size: int
    relocations: list[tuple[int, int, _ObjectSymbol, int]]  # With offset, type and addend.

    @property
    def runs(self) -> list[tuple[int, bytes]]:
        """The parts that the linker leaves as they are."""
        if self.relocations and self.flags & SH_FLAGS.SHF_EXECINSTR:
            return []
        found, start = [], 0
        for offset, number in sorted(each[:2] for each in self.relocations):
            found.append((start, self.data[start:offset]))
            start = max(start, offset + (4 if number in _FOUR_BYTES else 10))
        return [run for run in (*found, (start, self.data[start:])) if run[1]]


class ObjectFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                contents = file.read(MOST_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        if len(contents) > MOST_BYTES:
            raise InputError(f"{path}: larger than the limit of {MOST_BYTES >> 20} MB")
        if not contents.startswith(b"\x7fELF"):
            raise InputError(f"{path}: not an ELF object; assemble or compile it with -c first")
        self._sections: dict[int, _ObjectSection] = {}
        self._symbols: dict[str, _ObjectSymbol] = {}
        self._defined: set[str] = set()
        self._fixups: dict[int, dict[int, Fixup]] = {}
        try:
            self._read(ELFFile(io.BytesIO(contents)), contents)
        except InputError:
            raise
        except Exception as error:  # The library raises many kinds for a damaged file.
            raise InputError(f"{path}: damaged ELF object ({error})") from error

    def _read(self, elf: ELFFile, contents: bytes) -> None:
        if elf["e_machine"] != "EM_RISCV" or not elf.little_endian:
            raise InputError(f"{self.path}: not an object for little-endian RISC-V")
        if elf["e_type"] != "ET_REL":
            raise InputError(f"{self.path}: already linked; give the relocatable object (.o)")
        self.xlen: int = elf.elfclass
        self.is_embedded = bool(elf["e_flags"] & 8)
        self.march: str | None = None
        sections = list(elf.iter_sections())
        symbols: list[_ObjectSymbol] = []
        for index, section in enumerate(sections):
            start, size = section["sh_offset"], section["sh_size"] * (section["sh_type"] != "SHT_NOBITS")
            if start + size > len(contents):
                raise InputError(f"{self.path}: damaged ELF object (a section runs past the end of the file)")
            data = contents[start : start + size]
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                self._sections[index] = _ObjectSection(
                    data, section["sh_flags"], section["sh_addralign"], section["sh_size"], []
                )
            elif section.name == ".riscv.attributes" and (found := re.search(rb"\x05(rv\d+\w+)\0", data)):
                self.march = found[1].decode()
            elif isinstance(section, SymbolTableSection):
                for each in section.iter_symbols():
                    home = each["st_shndx"] if isinstance(each["st_shndx"], int) else 0
                    is_weak = each["st_info"]["bind"] == "STB_WEAK"
                    symbols.append(_ObjectSymbol(each.name, home, each["st_value"], each["st_size"], is_weak))
                    if each["st_shndx"] != "SHN_UNDEF":
                        self._defined.add(each.name)
        self._symbols = {each.name: each for each in symbols if each.section in self._sections}
        for section in sections:
            if isinstance(section, RelocationSection) and section["sh_info"] in self._sections:
                self._sections[section["sh_info"]].relocations.extend(
                    (each["r_offset"], each["r_info_type"], symbols[each["r_info_sym"]], each["r_addend"])
                    for each in section.iter_relocations()
                    if each["r_info_type"] not in _HARMLESS
                )

    def _holds_code(self, symbol: _ObjectSymbol) -> bool:
        return symbol.section in self._sections and bool(
            self._sections[symbol.section].flags & SH_FLAGS.SHF_EXECINSTR
        )

    def defines(self, function: str) -> bool:
        return function in self._symbols and self._holds_code(self._symbols[function])

    def _place(self, symbol: _ObjectSymbol, home: int, functions: Mapping[str, object]) -> tuple[str, int]:
        """Functions and weak symbols keep their names. Data goes by its section, which code may span."""
        is_function = self._holds_code(symbol) and symbol.name in functions
        if symbol.section not in self._sections or symbol.is_weak or is_function:
            return symbol.name, 0
        return CODE if symbol.section == home else f"{SECTION}{symbol.section}", symbol.offset

    def _fixups_in(self, home: int, functions: Mapping[str, object]) -> dict[int, Fixup]:
        if home not in self._fixups:
            fixups = self._fixups[home] = {}
            for offset, number, symbol, addend in self._sections[home].relocations:
                kind = _RELOCATIONS.get(number, "")
                name, start = (symbol.name, 0) if kind == "got_hi20" else self._place(symbol, home, functions)
                if kind.startswith("pcrel_lo12") and symbol.section == home and not addend:
                    fixups[offset] = Fixup("pc_lo", "", symbol.offset)
                else:
                    fixups |= fixups_of(kind, offset, name, start + addend)
        return self._fixups[home]

    def _table_entries(self) -> dict[tuple[str, int], tuple[int, TableEntry]]:
        """Each word of constant data that points into code, with that code's section."""
        found = {}
        for index, section in self._sections.items():
            at: dict[int, dict[int, tuple[int, int]]] = {}
            for offset, number, symbol, addend in section.relocations:
                at.setdefault(offset, {})[number] = symbol.section, symbol.offset + addend
            for offset, parts in at.items() if not section.flags & SH_FLAGS.SHF_WRITE else ():
                if sorted(parts) in ([_ABSOLUTE], [_ADD, _SUBTRACT]) and not offset % 4:
                    (home, destination), *base = (parts[number] for number in sorted(parts))
                    if all(where == index for where, _ in base):
                        name = f"{SECTION}{index}"
                        found[name, offset] = (
                            home,
                            TableEntry(destination, (name, base[0][1]) if base else None),
                        )
        return found

    def images(self, module: Module) -> dict[str, Image]:
        """For each of the module's functions that the object defines."""
        functions = {name: each for name, each in module.symbols.items() if each.kind == "function"}
        found = {
            name: symbol
            for name, each in module.symbols.items()
            if (
                symbol := self._symbols.get(name)
                or (each.binding == "private" and self._symbols.get(f".L{name}"))
            )
        }
        lost = {name for name, each in module.symbols.items() if each.defined and name not in found}
        # A compiler may keep a static variable that takes two values as a flag of one byte.
        lost |= {
            data.name
            for data in module.data
            if module.symbols[data.name].binding == "local"
            and not data.constant
            and data.name in found
            and found[data.name].size == 1
        }
        extents = {f"{SECTION}{index}": section.size for index, section in self._sections.items()}
        aligns = {name: each.align for name, each in module.symbols.items() if each.kind == "object"}
        aligns |= {f"{SECTION}{index}": section.align for index, section in self._sections.items()}
        fixed = {
            index: each.runs for index, each in self._sections.items() if not each.flags & SH_FLAGS.SHF_WRITE
        }
        constants = {f"{SECTION}{index}": runs for index, runs in fixed.items()}
        images, tables = {}, self._table_entries()
        for name in filter(self.defines, module.functions):
            _, home, offset, size, _ = self._symbols[name]
            section = self._sections[home]
            images[name] = Image(
                section.data,
                offset,
                self._fixups_in(home, functions),
                constants | {CODE: fixed.get(home, [])},
                {
                    each: self._place(symbol, home, functions)
                    for each, symbol in found.items()
                    if each not in functions
                },
                aligns | {CODE: section.align if fixed.get(home) else 1},
                {
                    place: entry
                    for place, (where, entry) in tables.items()
                    if where == home and offset <= entry.destination < offset + (size or len(section.data))
                },
                lost=frozenset(lost),
                extents=extents,
                defined=frozenset(self._defined),
            )
        return images
