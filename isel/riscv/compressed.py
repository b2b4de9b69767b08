"""The 16-bit instructions of C (Zca, Zcf, Zcd) and Zcb, each as a short spelling of a table row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from rvopt.isel.riscv.instruction import BitLayout, gather, scatter
from rvopt.isel.riscv.op import F0, RA, SP, ZERO, Op, Register, SymbolPart
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import mask, signed


@dataclass(frozen=True)
class Field:
    """Bits that name a register."""

    position: int
    bits: int
    allowed: range | tuple[Register, ...]
    first: Register = 0


HIGH, LOW = Field(7, 5, range(1, 32)), Field(2, 5, range(1, 32))
HIGH3, LOW3 = Field(7, 3, range(8, 16), 8), Field(2, 3, range(8, 16), 8)
HIGH_FLOAT, LOW_FLOAT = Field(7, 5, range(F0, F0 + 32), F0), Field(2, 5, range(F0, F0 + 32), F0)
LOW3_FLOAT = Field(2, 3, range(F0 + 8, F0 + 16), F0 + 8)
LOW_OR_ZERO = Field(2, 5, range(32))
HIGH_BUT_SP = Field(7, 5, (1, *range(3, 32)))


@dataclass(frozen=True)
class Form:
    name: str
    fixed_bits: int
    expands_to: str
    result: Field | Register | None
    sources: tuple[Field | Register, ...]
    # A constant, or as the manual draws it: "12=5 6=4:0" puts bit 5 at 12, and bits 4 to 0 from 6 down.
    immediate: str | int | None = None
    signed: bool = False
    nonzero: bool = False
    xlen: int | None = None
    extension: str = "zca"

    @cached_property
    def layout(self) -> BitLayout:
        runs = []
        for group in self.immediate.split() if isinstance(self.immediate, str) else ():
            top, ranges = group.split("=")
            position = int(top) + 1
            for text in ranges.split("|"):
                high, _, low = text.partition(":")
                count = int(high) - int(low or high) + 1
                position -= count
                runs.append((int(low or high), count, position))
        return tuple(runs)

    @cached_property
    def fixed_mask(self) -> int:
        free = scatter(-1, self.layout)
        for place in (self.result, *self.sources):
            if isinstance(place, Field):
                free |= mask(place.bits) << place.position
        return 0xFFFF & ~free

    def _read_immediate(self, half: int) -> int | None:
        if not isinstance(self.immediate, str):
            return self.immediate
        value = gather(half, self.layout)
        if self.signed:
            value = signed(value, max(low + count for low, count, _ in self.layout))
        return value & mask(20) if self.expands_to == "lui" else value

    def encode(self, op: Op) -> int | None:
        half = self.fixed_bits
        pairs = list(zip((self.result, *self.sources), (op.result, *op.sources), strict=True))
        for place, register in pairs:
            if isinstance(place, Field):
                if register is None or register not in place.allowed:
                    return None
                half |= register - place.first << place.position
        if isinstance(op.immediate, int):
            half |= scatter(op.immediate, self.layout)
        fits = self._read_immediate(half) == op.immediate and not (self.nonzero and not op.immediate)
        # Reading back catches a field that two different registers share.
        return half if fits and all(_register(place, half) == register for place, register in pairs) else None

    def decode(self, half: int) -> Op | None:
        if half & self.fixed_mask != self.fixed_bits:
            return None
        result = None if self.result is None else _read(self.result, half)
        sources = tuple(_read(place, half) for place in self.sources)
        op = Op(self.expands_to, result, sources, self._read_immediate(half))
        return op if self.encode(op) == half else None  # The rest are reserved, or hints.


def _read(place: Field | Register, half: int) -> Register:
    return place.first + (half >> place.position & mask(place.bits)) if isinstance(place, Field) else place


def _register(place: Field | Register | None, half: int) -> Register | None:
    return None if place is None else _read(place, half)


_SMALL = "12=5 6=4:0"
_WORD, _DOUBLE = "12=5:3 6=2|6", "12=5:3 6=7:6"
_JUMP, _BRANCH = "12=11|4|9:8|10|6|7|3:1|5", "12=8|4:3 6=7:6|2:1|5"

# Where two fit, assemblers take the earlier.
FORMS = (
    Form("c.nop", 0x0001, "addi", ZERO, (ZERO,), 0),
    Form("c.addi", 0x0001, "addi", HIGH, (HIGH,), _SMALL, signed=True, nonzero=True),
    Form("c.li", 0x4001, "addi", HIGH, (ZERO,), _SMALL, signed=True),
    Form("c.mv", 0x8002, "addi", HIGH, (LOW,), 0),
    Form("c.addi16sp", 0x6101, "addi", SP, (SP,), "12=9 6=4|6|8:7|5", signed=True, nonzero=True),
    Form("c.addi4spn", 0x0000, "addi", LOW3, (SP,), "12=5:4|9:6|2|3", nonzero=True),
    Form("c.addiw", 0x2001, "addiw", HIGH, (HIGH,), _SMALL, signed=True, xlen=64),
    Form("c.lui", 0x6001, "lui", HIGH_BUT_SP, (), _SMALL, signed=True, nonzero=True),
    Form("c.slli", 0x0002, "slli", HIGH, (HIGH,), _SMALL, nonzero=True),
    Form("c.srli", 0x8001, "srli", HIGH3, (HIGH3,), _SMALL, nonzero=True),
    Form("c.srai", 0x8401, "srai", HIGH3, (HIGH3,), _SMALL, nonzero=True),
    Form("c.andi", 0x8801, "andi", HIGH3, (HIGH3,), _SMALL, signed=True),
    Form("c.add", 0x9002, "add", HIGH, (HIGH, LOW)),
    Form("c.sub", 0x8C01, "sub", HIGH3, (HIGH3, LOW3)),
    Form("c.xor", 0x8C21, "xor", HIGH3, (HIGH3, LOW3)),
    Form("c.or", 0x8C41, "or", HIGH3, (HIGH3, LOW3)),
    Form("c.and", 0x8C61, "and", HIGH3, (HIGH3, LOW3)),
    Form("c.subw", 0x9C01, "subw", HIGH3, (HIGH3, LOW3), xlen=64),
    Form("c.addw", 0x9C21, "addw", HIGH3, (HIGH3, LOW3), xlen=64),
    Form("c.lw", 0x4000, "lw", LOW3, (HIGH3,), _WORD),
    Form("c.ld", 0x6000, "ld", LOW3, (HIGH3,), _DOUBLE, xlen=64),
    Form("c.sw", 0xC000, "sw", None, (HIGH3, LOW3), _WORD),
    Form("c.sd", 0xE000, "sd", None, (HIGH3, LOW3), _DOUBLE, xlen=64),
    Form("c.lwsp", 0x4002, "lw", HIGH, (SP,), "12=5 6=4:2|7:6"),
    Form("c.ldsp", 0x6002, "ld", HIGH, (SP,), "12=5 6=4:3|8:6", xlen=64),
    Form("c.swsp", 0xC002, "sw", None, (SP, LOW_OR_ZERO), "12=5:2|7:6"),
    Form("c.sdsp", 0xE002, "sd", None, (SP, LOW_OR_ZERO), "12=5:3|8:6", xlen=64),
    Form("c.beqz", 0xC001, "beq", None, (HIGH3, ZERO), _BRANCH, signed=True),
    Form("c.bnez", 0xE001, "bne", None, (HIGH3, ZERO), _BRANCH, signed=True),
    Form("c.j", 0xA001, "jal", ZERO, (), _JUMP, signed=True),
    Form("c.jal", 0x2001, "jal", RA, (), _JUMP, signed=True, xlen=32),
    Form("c.jr", 0x8002, "jalr", ZERO, (HIGH,), 0),
    Form("c.jalr", 0x9002, "jalr", RA, (HIGH,), 0),
    Form("c.ebreak", 0x9002, "ebreak", None, ()),
    Form("c.unimp", 0x0000, "unimp", None, ()),
    Form("c.flw", 0x6000, "flw", LOW3_FLOAT, (HIGH3,), _WORD, extension="zcf"),
    Form("c.fsw", 0xE000, "fsw", None, (HIGH3, LOW3_FLOAT), _WORD, extension="zcf"),
    Form("c.flwsp", 0x6002, "flw", HIGH_FLOAT, (SP,), "12=5 6=4:2|7:6", extension="zcf"),
    Form("c.fswsp", 0xE002, "fsw", None, (SP, LOW_FLOAT), "12=5:2|7:6", extension="zcf"),
    Form("c.fld", 0x2000, "fld", LOW3_FLOAT, (HIGH3,), _DOUBLE, extension="zcd"),
    Form("c.fsd", 0xA000, "fsd", None, (HIGH3, LOW3_FLOAT), _DOUBLE, extension="zcd"),
    Form("c.fldsp", 0x2002, "fld", HIGH_FLOAT, (SP,), "12=5 6=4:3|8:6", extension="zcd"),
    Form("c.fsdsp", 0xA002, "fsd", None, (SP, LOW_FLOAT), "12=5:3|8:6", extension="zcd"),
    Form("c.lbu", 0x8000, "lbu", LOW3, (HIGH3,), "6=0|1", extension="zcb"),
    Form("c.lhu", 0x8400, "lhu", LOW3, (HIGH3,), "5=1", extension="zcb"),
    Form("c.lh", 0x8440, "lh", LOW3, (HIGH3,), "5=1", extension="zcb"),
    Form("c.sb", 0x8800, "sb", None, (HIGH3, LOW3), "6=0|1", extension="zcb"),
    Form("c.sh", 0x8C00, "sh", None, (HIGH3, LOW3), "5=1", extension="zcb"),
    Form("c.zext.b", 0x9C61, "andi", HIGH3, (HIGH3,), 255, extension="zcb"),
    Form("c.sext.b", 0x9C65, "sext.b", HIGH3, (HIGH3,), extension="zcb"),
    Form("c.zext.h", 0x9C69, "zext.h", HIGH3, (HIGH3,), extension="zcb"),
    Form("c.sext.h", 0x9C6D, "sext.h", HIGH3, (HIGH3,), extension="zcb"),
    Form("c.zext.w", 0x9C71, "add.uw", HIGH3, (HIGH3, ZERO), xlen=64, extension="zcb"),
    Form("c.not", 0x9C75, "xori", HIGH3, (HIGH3,), -1, extension="zcb"),
    Form("c.mul", 0x9C41, "mul", HIGH3, (HIGH3, LOW3), extension="zcb"),
)
COMMUTATIVE = frozenset({"add", "addw", "and", "or", "xor", "mul", "beq", "bne"})


@cache
def _forms(xlen: int, extensions: frozenset[str]) -> dict[str, list[Form]]:
    """A target's short forms, by the name of what they expand to."""
    found: dict[str, list[Form]] = {}
    for form in FORMS:
        if form.extension in extensions and form.xlen in (None, xlen):
            found.setdefault(form.expands_to, []).append(form)
    return found


def compress(op: Op, target: Target) -> tuple[Form, Op, int] | None:
    """A short form that does the same, the instruction that it expands to, and its bits."""
    return _compress(op, target.xlen, target.extensions)


@lru_cache(maxsize=1 << 14)
def _compress(op: Op, xlen: int, extensions: frozenset[str]) -> tuple[Form, Op, int] | None:
    available = _forms(xlen, extensions)
    if op.name in available:
        for spelling in _spellings(op):
            for form in available[spelling.name]:
                half = form.encode(spelling)
                if half is not None:
                    return form, spelling, half
    return None


def _spellings(op: Op) -> Iterator[Op]:
    yield op
    if op.name in COMMUTATIVE:
        yield replace(op, sources=op.sources[::-1])
    if op.name == "add" and ZERO in op.sources:
        yield Op("addi", op.result, (max(op.sources),), 0)
    if op.name == "addiw" and op.sources == (ZERO,):
        yield replace(op, name="addi")


def expand(half: int, target: Target) -> Op | None:
    return _expand(half, target.xlen, target.extensions)


@cache
def _expand(half: int, xlen: int, extensions: frozenset[str]) -> Op | None:
    decoded = (form.decode(half) for group in _forms(xlen, extensions).values() for form in group)
    return next(filter(None, decoded), None)


def size(op: Op, target: Target) -> int:
    """Bytes, before the linker relaxes anything. An operand that is not settled yet rules out compression."""
    if isinstance(op.immediate, SymbolPart):
        return 8 if op.immediate.part == "whole" else 4
    return 2 if op.name.startswith("cm.") or compress(op, target) else 4
