"""Call-frame information for objects: DWARF's .debug_frame, or its variant .eh_frame."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

from rvopt.emit.code import Code
from rvopt.emit.elf_file import ElfSection, ElfSymbol
from rvopt.isel.riscv.op import RA, SP
from rvopt.isel.riscv.target import Target
from rvopt.mir.immediates import FrameNote

DATA_ALIGNMENT = -4
PC_RELATIVE_SIGNED_32 = 0x1B
# DW_CFA_ codes. The first three hold an operand in their low six bits.
ADVANCE, OFFSET, RESTORE = 0x40, 0x80, 0xC0
OFFSET_SIGNED = 0x11
WITH_PLAIN_OPERANDS = {
    "register": 0x09,
    "remember_state": 0x0A,
    "restore_state": 0x0B,
    "def_cfa": 0x0C,
    "def_cfa_register": 0x0D,
    "def_cfa_offset": 0x0E,
}
LONGER_ADVANCES = {8: 0x02, 16: 0x03, 32: 0x04}  # By the bits of their operand.

Marker = Callable[[Code, int], str]  # Defines a symbol at an offset into a function, and names it.


def leb128(value: int, signed: bool = False) -> bytes:
    count = ((~value if value < 0 else value).bit_length() + signed + 6) // 7 or 1
    return bytes(value >> 7 * index & 0x7F | (index < count - 1) << 7 for index in range(count))


def frame_section(
    codes: Sequence[Code], target: Target, loaded: bool, mark: Marker
) -> tuple[ElfSection, ElfSymbol]:
    """The section, and a symbol for its start."""
    word = target.word_bytes
    section = ElfSection(".eh_frame" if loaded else ".debug_frame", "progbits", "a" * loaded, word)
    first = ElfSymbol(".L frames", section)
    section.data += struct.pack("<IiB", 0, 0 if loaded else -1, 1) + (b"zR\0" if loaded else b"\0")
    section.data += leb128(1) + leb128(DATA_ALIGNMENT, signed=True) + bytes([RA])
    section.data += bytes([1, PC_RELATIVE_SIGNED_32]) * loaded + _encode(FrameNote("def_cfa", (SP, 0)))
    _close(section, 0)

    address_bytes = 4 if loaded else word
    for code in codes:
        start = section.size
        section.data += bytes(4)
        if not loaded:
            section.relocate("32", first.name)
        section.data += struct.pack("<I", section.size * loaded)
        section.relocate("32_pcrel" if loaded else str(target.xlen), mark(code, 0))
        section.data += bytes(address_bytes)
        length = len(code.data)
        if target.relax and code.may_shrink(0, length):
            section.relocate(f"add{8 * address_bytes}", mark(code, length))
            section.relocate(f"sub{8 * address_bytes}", mark(code, 0))
            length = 0
        section.data += length.to_bytes(address_bytes, "little") + bytes(loaded)
        reached = 0
        for offset, note in code.notes:
            if offset < len(code.data):
                _advance(section, code, reached, offset, mark if target.relax else None)
                section.data += _encode(note)
                reached = offset
        _close(section, start)
    return section, first


def _close(section: ElfSection, start: int) -> None:
    """Pads the entry with no-ops, and fills in its length."""
    section.data += bytes(-section.size % section.align)
    struct.pack_into("<I", section.data, start, section.size - start - 4)


def _advance(section: ElfSection, code: Code, start: int, end: int, mark: Marker | None) -> None:
    distance = end - start
    if not distance:
        return
    bits = next(bits for bits in (6, *LONGER_ADVANCES) if distance < 1 << bits)
    if bits != 6:
        section.data.append(LONGER_ADVANCES[bits])
    if mark and code.may_shrink(start, end):
        section.relocate(f"set{bits}", mark(code, end))
        section.relocate(f"sub{bits}", mark(code, start))
        distance = 0
    section.data += bytes([ADVANCE | distance]) if bits == 6 else distance.to_bytes(bits // 8, "little")


def _encode(note: FrameNote) -> bytes:
    if note.name == "restore":
        return bytes([RESTORE | note.operands[0]])
    if note.name == "offset":
        register, factored = note.operands[0], note.operands[1] // DATA_ALIGNMENT
        if factored < 0:
            return bytes([OFFSET_SIGNED, register]) + leb128(factored, signed=True)
        return bytes([OFFSET | register]) + leb128(factored)
    return bytes([WITH_PLAIN_OPERANDS[note.name]]) + b"".join(map(leb128, note.operands))
