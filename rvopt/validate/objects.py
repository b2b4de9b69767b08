"""Reads a relocatable ELF object, rvopt's or anyone's."""

from __future__ import annotations

import io
import re
import struct
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from rvopt.rewrite.errors import InputError

MOST_BYTES = 256 << 20
# As the psABI names them, less R_RISCV_.
_RELOCATIONS = {
    0: "none", 1: "32", 2: "64", 16: "branch", 17: "jal", 18: "call", 19: "call_plt", 20: "got_hi20",
    21: "tls_got_hi20", 22: "tls_gd_hi20", 23: "pcrel_hi20", 24: "pcrel_lo12_i", 25: "pcrel_lo12_s",
    26: "hi20", 27: "lo12_i", 28: "lo12_s", 29: "tprel_hi20", 30: "tprel_lo12_i", 31: "tprel_lo12_s",
    32: "tprel_add", 33: "add8", 34: "add16", 35: "add32", 36: "add64", 37: "sub8", 38: "sub16", 39: "sub32",
    40: "sub64", 43: "align", 44: "rvc_branch", 45: "rvc_jump", 51: "relax", 57: "32_pcrel",
}  # fmt: skip
_SHIFTING = ("align", "relax")
_HARMLESS = ("none", "tprel_add", *_SHIFTING)  # They change nothing that the code computes.
_SECTION_SYMBOL, _FUNCTION_SYMBOL, _LOCAL, _WEAK = 3, 2, 0, 2


class ObjectSymbol(NamedTuple):
    name: str
    section: int  # 0 where it is defined elsewhere.
    offset: int
    size: int
    is_weak: bool  # The linker may put another in its place.
    is_local: bool
    is_function: bool


class Relocation(NamedTuple):
    offset: int
    kind: str
    symbol: ObjectSymbol
    addend: int


class ObjectSection(NamedTuple):
    data: bytes
    flags: int
    align: int
    size: int
    relocations: list[Relocation]
    shifting: list[int]  # The offsets at which the linker may remove bytes.
    name: str = ""

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_EXECINSTR)

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_WRITE)

    @property
    def runs(self) -> list[tuple[int, bytes]]:
        """The parts that the linker leaves as they are."""
        if self.relocations and self.is_code:
            return []
        found, start = [], 0
        for offset, kind in sorted(each[:2] for each in self.relocations):
            found.append((start, self.data[start:offset]))
            start = max(start, offset + (4 if kind.endswith("32") else 10))  # None covers more than ten.
        return [run for run in (*found, (start, self.data[start:])) if run[1]]


def read_object(path: Path) -> ObjectFile:
    try:
        with path.open("rb") as file:
            contents = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(contents) > MOST_BYTES:
        raise InputError(f"{path}: larger than the limit of {MOST_BYTES >> 20} MB")
    return ObjectFile(contents, str(path))


class ObjectFile:
    """It has only the sections that a program loads."""

    def __init__(self, contents: bytes, name: str) -> None:
        if not contents.startswith(b"\x7fELF"):
            raise InputError(f"{name}: not an ELF object; assemble or compile it with -c first")
        self.name = name
        self.sections: dict[int, ObjectSection] = {}
        self.all_symbols: list[ObjectSymbol] = []
        self.defined: set[str] = set()
        try:
            self._read(ELFFile(io.BytesIO(contents)), contents)
        except InputError:
            raise
        except Exception as error:  # The library raises many kinds for a damaged file.
            raise InputError(f"{name}: damaged ELF object ({error})") from error
        self.symbols = {each.name: each for each in self.all_symbols if each.section in self.sections}

    def _read(self, elf: ELFFile, contents: bytes) -> None:
        if elf["e_machine"] != "EM_RISCV" or not elf.little_endian:
            raise InputError(f"{self.name}: not an object for little-endian RISC-V")
        if elf["e_type"] != "ET_REL":
            raise InputError(f"{self.name}: already linked; give the relocatable object (.o)")
        self.xlen: int = elf.elfclass
        self.is_embedded = bool(elf["e_flags"] & 8)
        self.float_abi = ("", "f", "d", "q")[elf["e_flags"] >> 1 & 3]
        self.march: str | None = None
        sections, parts = list(elf.iter_sections()), []
        headers = [section.header for section in sections]
        for header in headers:
            start, size = header["sh_offset"], header["sh_size"] * (header["sh_type"] != "SHT_NOBITS")
            if start + size > len(contents):
                raise InputError(f"{self.name}: damaged ELF object (a section runs past the end of the file)")
            parts.append(contents[start : start + size])
        for index, (header, data) in enumerate(zip(headers, parts, strict=True)):
            if header["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                sizes = header["sh_addralign"] or 1, header["sh_size"]
                self.sections[index] = ObjectSection(
                    data, header["sh_flags"], *sizes, [], [], sections[index].name
                )
            elif header["sh_type"] == "SHT_SYMTAB":
                self._read_symbols(data, parts[header["sh_link"]])
            elif data[5:11] == b"riscv\0" and (found := re.search(rb"\x05(rv\d+\w+)\0", data)):
                self.march = found[1].decode()
        for header, data in zip(headers, parts, strict=True):
            if header["sh_type"] == "SHT_RELA" and header["sh_info"] in self.sections:
                self._read_relocations(data, self.sections[header["sh_info"]])

    # The library takes a hundred times as long over these two tables.

    def _read_symbols(self, data: bytes, names: bytes) -> None:
        for row in struct.iter_unpack("<IIIBBH" if self.xlen == 32 else "<IBBHQQ", data):
            at, value, size, info, _, home = row if self.xlen == 32 else (row[0], *row[4:], *row[1:4])
            name = (
                ""
                if info & 15 == _SECTION_SYMBOL
                else names[at : names.index(0, at)].decode(errors="surrogateescape")
            )
            kinds = info >> 4 == _WEAK, info >> 4 == _LOCAL, info & 15 == _FUNCTION_SYMBOL
            self.all_symbols.append(ObjectSymbol(name, home if home < 0xFF00 else 0, value, size, *kinds))
            if home:
                self.defined.add(name)

    def _read_relocations(self, data: bytes, section: ObjectSection) -> None:
        for offset, info, addend in struct.iter_unpack("<IIi" if self.xlen == 32 else "<QQq", data):
            symbol, number = divmod(info, 1 << (8 if self.xlen == 32 else 32))
            kind = _RELOCATIONS.get(number, str(number) + "?")
            if kind not in _HARMLESS:
                section.relocations.append(Relocation(offset, kind, self.all_symbols[symbol], addend))
            elif kind in _SHIFTING:
                section.shifting.append(offset)

    def holds_code(self, symbol: ObjectSymbol) -> bool:
        return symbol.section in self.sections and self.sections[symbol.section].is_code

    def defines(self, function: str) -> bool:
        return function in self.symbols and self.holds_code(self.symbols[function])
