"""Writes a relocatable ELF object."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from rvopt.emit.assembly import stack_alignment
from rvopt.emit.call_frames import frame_section, leb128
from rvopt.emit.code import Code
from rvopt.emit.elf_file import ElfSection, ElfSymbol, serialize
from rvopt.emit.sections import Image, Section, instruction_alignment, symbol_type
from rvopt.ir.module import Address, Contents, Module, Symbol
from rvopt.isel.riscv.extensions import versioned_isa
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import UnsupportedError
from rvopt.settings import SectionOptions

EF_RVC, EF_TSO = 0x1, 0x10
ABI_FLAGS = {"f": 0x2, "d": 0x4, "q": 0x6, "e": 0x8}  # By the ABI's last letter.
TAG_FILE, TAG_STACK_ALIGN, TAG_ARCH = 1, 4, 5
NOP, SHORT_NOP = b"\x13\0\0\0", b"\x01\0"


def write_object(
    module: Module, codes: Sequence[Code], target: Target, layout: SectionOptions | None = None
) -> bytes:
    if module.assembly.strip() or any(code.has_assembly for code in codes):
        raise UnsupportedError(
            f"{module.source_name}: inline assembly has no bytes until an assembler reads it"
        )
    layout = layout or SectionOptions()
    builder = _ObjectWriter(Image(module, codes, target, layout), target)
    try:
        return builder.build(codes, layout)
    except UnsupportedError as error:
        raise UnsupportedError(f"{module.source_name}: {error}") from error


def nops(count: int) -> bytes:
    return SHORT_NOP * (count % 4 // 2) + NOP * (count // 4)


def _attributes(target: Target) -> ElfSection:
    tags = bytes([TAG_STACK_ALIGN, stack_alignment(target), TAG_ARCH])
    tags += versioned_isa(target.xlen, target.extensions).encode() + b"\0"
    vendor = b"riscv\0" + struct.pack("<BI", TAG_FILE, 5 + len(tags)) + tags
    return ElfSection(
        ".riscv.attributes", "attributes", data=bytearray(b"A" + struct.pack("<I", 4 + len(vendor)) + vendor)
    )


class _ObjectWriter:
    def __init__(self, image: Image, target: Target) -> None:
        self.image, self.target = image, target
        self.symbols: dict[str, ElfSymbol] = {}

    def build(self, codes: Sequence[Code], layout: SectionOptions) -> bytes:
        sections = [self._section(section) for section in self.image.sections]
        if layout.stack_sizes:
            pairs = zip(self.image.sections, sections, strict=True)
            sections += [
                self._stack_sizes(each.fixed_frames, out) for each, out in pairs if each.fixed_frames
            ]
        if codes:
            frames, start = frame_section(codes, self.target, layout.unwind_tables, self._mark)
            sections.append(frames)
            if not layout.unwind_tables:
                self.symbols[start.name] = start
        sections += [ElfSection(".note.GNU-stack", "progbits"), _attributes(self.target)]

        for common in self.image.commons:
            self._define(common.symbol, None, common.symbol.align, max(common.size, 1))
        for symbol, alias in self.image.aliases:
            aliased = self.symbols[alias.target]
            self._define(
                symbol,
                aliased.section,
                aliased.value + alias.offset,
                alias.size or max(aliased.size - alias.offset, 0),
            )
        for symbol in self.image.undefined:
            self.symbols[symbol.name] = ElfSymbol(
                symbol.name,
                kind=symbol_type(symbol) * bool(symbol.tls),
                binding=symbol.binding,
                visibility=symbol.visibility,
            )

        flags = EF_RVC * self.target.has("zca") | EF_TSO * self.target.has("ztso")
        flags |= ABI_FLAGS.get(self.target.abi[-1], 0)
        return serialize(self.target.xlen, flags, sections, list(self.symbols.values()))

    def _stack_sizes(self, codes: Sequence[Code], text: ElfSection) -> ElfSection:
        out = ElfSection(".stack_sizes", "progbits", "o", group=text.group, follows=text)
        for code in codes:
            out.relocate(str(self.target.xlen), self._mark(code, 0))
            out.data += bytes(self.target.word_bytes) + leb128(code.stack.size)
        return out

    def _define(self, symbol: Symbol, section: ElfSection | None, value: int, size: int) -> None:
        if max(value, size) >> self.target.xlen:
            raise UnsupportedError(f"'{symbol.name}' does not fit in the address space")
        self.symbols[symbol.name] = ElfSymbol(
            symbol.name, section, value, size, symbol_type(symbol), symbol.binding, symbol.visibility
        )

    def _mark(self, code: Code, offset: int, name: str = "") -> str:
        """A symbol inside a function. Relaxation moves symbols, and would not correct an addend."""
        name = name or self.image.label(code, f"at{offset}")
        start = self.symbols[self.image.name(code.name)]
        self.symbols[name] = ElfSymbol(name, start.section, start.value + offset)
        return name

    def _section(self, section: Section) -> ElfSection:
        align = max(each.symbol.align for each in section.definitions)
        out = ElfSection(section.name, section.type, section.flags, align, section.entry_size, section.group)
        may_shrink = False
        for definition in section.definitions:
            symbol, body = definition.symbol, definition.body
            if section.type == "nobits":
                out.reserved += -out.size % symbol.align
                self._define(symbol, out, out.size, definition.size)
                out.reserved += definition.size
                continue
            least = instruction_alignment(self.target)
            if may_shrink and symbol.align > least:
                # The most that could be needed: the linker deletes what turns out not to be.
                out.data += bytes(-out.size % least)
                out.relocate("align", addend=symbol.align - least)
                out.data += nops(symbol.align - least)
            elif "x" in section.flags:
                padding = -out.size % symbol.align
                out.data += bytes(padding % least) + nops(padding - padding % least)
            else:
                out.data += bytes(-out.size % symbol.align)
            self._define(symbol, out, out.size, definition.size)
            if isinstance(body, Code):
                self._function(body, out)
                may_shrink |= self.target.relax and body.may_shrink(0, len(body.data))
            else:
                self._data(symbol, body, out)
        return out

    def _function(self, code: Code, out: ElfSection) -> None:
        for placed in code.instructions:
            reference = placed.reference
            if reference is None:
                continue
            if reference.kind == "align":
                out.relocations.append((out.size + placed.offset, "align", "", placed.size))
                continue
            name = self.image.referent(reference.symbol, code)
            if isinstance(reference.symbol, int):
                destination = code.labels[reference.symbol]
                if not reference.relaxable and not (
                    self.target.relax and code.may_shrink(placed.offset, destination)
                ):
                    continue
                self._mark(code, destination, name)
            out.relocations.append((out.size + placed.offset, reference.kind, name, reference.addend))
            if reference.relaxable and self.target.relax and not reference.kind.startswith("tls_"):
                out.relocations.append((out.size + placed.offset, "relax", "", 0))
        for labels in code.tables.values():
            for label in labels:
                self._mark(code, code.labels[label], self.image.name(label, code))
        out.data += code.data

    def _data(self, symbol: Symbol, contents: Contents, out: ElfSection) -> None:
        for part in contents:
            if not isinstance(part, Address):
                out.data += bytes(part)
                continue
            if part.size not in ((1, 2, 4, 8) if part.base else (4, 8)):
                raise UnsupportedError(
                    f"'{symbol.name}' holds an address in {part.size} bytes: no relocation does that"
                )
            out.relocate(f"{'add' if part.base else ''}{8 * part.size}", part.symbol, part.addend)
            if part.base:
                out.relocate(f"sub{8 * part.size}", part.base)
            out.data += bytes(part.size)
