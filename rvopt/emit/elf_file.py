"""The ELF container of a relocatable RISC-V object: sections, symbols, relocations and groups."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field

from rvopt.ir.module import Comdat
from rvopt.rewrite.errors import UnsupportedError

SECTION_TYPES = {
    "null": 0, "progbits": 1, "symtab": 2, "strtab": 3, "rela": 4, "note": 7, "nobits": 8,
    "init_array": 14, "fini_array": 15, "preinit_array": 16, "group": 17, "attributes": 0x70000003,
}  # fmt: skip
SECTION_FLAGS = {
    "w": 0x1,
    "a": 0x2,
    "x": 0x4,
    "M": 0x10,
    "S": 0x20,
    "I": 0x40,
    "o": 0x80,
    "G": 0x200,
    "T": 0x400,
    "R": 0x200000,
}
RELOCATIONS = {
    "32": 1, "64": 2, "branch": 16, "jal": 17, "call_plt": 19, "got_hi20": 20, "pcrel_hi20": 23,
    "tls_got_hi20": 21, "tls_gd_hi20": 22, "tprel_hi20": 29, "tprel_lo12_i": 30, "tprel_lo12_s": 31,
    "tprel_add": 32,
    "pcrel_lo12_i": 24, "hi20": 26, "lo12_i": 27, "lo12_s": 28,
    "add8": 33, "add16": 34, "add32": 35, "add64": 36, "sub8": 37, "sub16": 38, "sub32": 39, "sub64": 40,
    "align": 43, "rvc_branch": 44, "rvc_jump": 45, "relax": 51,
    "sub6": 52, "set6": 53, "set8": 54, "set16": 55, "set32": 56, "32_pcrel": 57,
}  # fmt: skip
BINDINGS = {"private": 0, "local": 0, "global": 1, "common": 1, "weak": 2}
SYMBOL_TYPES = {"": 0, "object": 1, "function": 2, "tls_object": 6}
VISIBILITIES = {"default": 0, "hidden": 2, "protected": 3}
EM_RISCV, ET_REL, GRP_COMDAT, ELFOSABI_GNU = 243, 1, 1, 3
SHN_LORESERVE, SHN_COMMON = 0xFF00, 0xFFF2


@dataclass(eq=False)
class ElfSection:
    name: str
    type: str
    flags: str = ""
    align: int = 1
    entry_size: int = 0
    group: Comdat | None = None
    data: bytearray = field(default_factory=bytearray)
    reserved: int = 0  # The size of a section without contents.
    relocations: list[tuple[int, str, str, int]] = field(
        default_factory=list
    )  # (offset, kind, symbol, addend)
    link: int = 0
    info: int = 0
    follows: ElfSection | None = None  # With the flag o: the linker keeps this section only with that one.

    @property
    def size(self) -> int:
        return len(self.data) + self.reserved

    def relocate(self, kind: str, symbol: str = "", addend: int = 0) -> None:
        """A relocation for the bytes that come next."""
        self.relocations.append((self.size, kind, symbol, addend))


@dataclass(frozen=True)
class ElfSymbol:
    name: str
    section: ElfSection | None = None
    value: int = 0  # The alignment of a common symbol.
    size: int = 0
    kind: str = ""
    binding: str = "local"
    visibility: str = "default"


class _Strings:
    def __init__(self, name: str) -> None:
        self.section = ElfSection(name, "strtab", data=bytearray(1))

    def add(self, text: str) -> int:
        if not text:
            return 0
        offset = len(self.section.data)
        self.section.data += text.encode(errors="surrogateescape") + b"\0"
        return offset


def serialize(xlen: int, flags: int, contents: list[ElfSection], symbols: list[ElfSymbol]) -> bytes:
    word = xlen // 8
    strings = _Strings(".strtab")
    symtab = ElfSection(".symtab", "symtab", align=word, entry_size=16 if xlen == 32 else 24)
    groups = {each.group: ElfSection(".group", "group", "", 4, 4) for each in contents if each.group}
    relas = {
        each: ElfSection(f".rela{each.name}", "rela", "I", word, 3 * word, each.group)
        for each in contents
        if each.relocations
    }
    sections = [
        ElfSection("", "null", align=0),
        *groups.values(),
        *contents,
        *relas.values(),
        symtab,
        strings.section,
    ]
    if len(sections) >= SHN_LORESERVE:
        raise UnsupportedError(f"{len(sections)} sections, and the limit is {SHN_LORESERVE - 1}")
    numbers = {section: number for number, section in enumerate(sections)}

    named = {symbol.name for symbol in symbols}
    signatures = [ElfSymbol(each.name, group) for each, group in groups.items() if each.name not in named]
    ordered = sorted([ElfSymbol(""), *symbols, *signatures], key=lambda symbol: BINDINGS[symbol.binding] != 0)
    indices = {symbol.name: index for index, symbol in enumerate(ordered)}
    symtab.link, symtab.info = numbers[strings.section], sum(not BINDINGS[each.binding] for each in ordered)
    for symbol in ordered:
        where = numbers[symbol.section] if symbol.section else SHN_COMMON * (symbol.binding == "common")
        kind = (
            BINDINGS[symbol.binding] << 4 | SYMBOL_TYPES[symbol.kind],
            VISIBILITIES[symbol.visibility],
            where,
        )
        name, extent = strings.add(symbol.name), (symbol.value % 2**xlen, symbol.size)
        symtab.data += (
            struct.pack("<IIIBBH", name, *extent, *kind)
            if xlen == 32
            else struct.pack("<IBBHQQ", name, *kind, *extent)
        )

    for section, rela in relas.items():
        rela.link, rela.info = numbers[symtab], numbers[section]
        for offset, relocation, target, addend in section.relocations:
            info = indices[target] << (8 if xlen == 32 else 32) | RELOCATIONS[relocation]
            rela.data += struct.pack("<3I" if xlen == 32 else "<3Q", offset, info, addend % 2**xlen)

    for comdat, group in groups.items():
        group.link, group.info = numbers[symtab], indices[comdat.name]
        group.data += struct.pack("<I", GRP_COMDAT * comdat.deduplicates)
    for section in sections:
        if section.follows:
            section.link = numbers[section.follows]
        if section.group:
            groups[section.group].data += struct.pack("<I", numbers[section])
    return _with_headers(xlen, flags, sections, strings)


def _with_headers(xlen: int, flags: int, sections: list[ElfSection], strings: _Strings) -> bytes:
    """The string table is the last section, and holds the names of sections too."""
    file_header = struct.Struct("<16sHHI3II6H" if xlen == 32 else "<16sHHI3QI6H")
    section_header = struct.Struct("<10I" if xlen == 32 else "<2I4Q2I2Q")
    names = [strings.add(section.name) for section in sections]
    out, headers = bytearray(file_header.size), bytearray(section_header.size)
    for name, section in list(zip(names, sections, strict=True))[1:]:
        out += bytes(-len(out) % min(section.align, 4096))
        bits = sum(SECTION_FLAGS[flag] for flag in section.flags + "G" * bool(section.group))
        kind, extent = SECTION_TYPES[section.type], (0, len(out), section.size)
        headers += section_header.pack(
            name, kind, bits, *extent, section.link, section.info, section.align, section.entry_size
        )
        out += section.data
    out += bytes(-len(out) % 8)
    system = ELFOSABI_GNU if any("R" in section.flags for section in sections) else 0
    identity = b"\x7fELF" + bytes([xlen // 32, 1, 1, system])
    sizes = file_header.size, 0, 0, section_header.size, len(sections), len(sections) - 1
    file_header.pack_into(out, 0, identity, ET_REL, EM_RISCV, 1, 0, 0, len(out), flags, *sizes)
    return bytes(out + headers)
