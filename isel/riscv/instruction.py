"""One instruction: its encoding, its meaning and its latency."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rvopt.rewrite import floats
from rvopt.rewrite.term import Term, apply, transform, var

# A `float` is a floating-point computation. An `opaque` has no semantics, and is only ever named outright.
Kind = Literal["compute", "float", "load", "store", "branch", "jump", "system", "opaque"]
# Where a number's bits go in an instruction word: (lowest bit of the number, count, lowest bit in the word).
BitLayout = tuple[tuple[int, int, int], ...]

REGISTER_POSITIONS = {"rd": 7, "rs1": 15, "rs2": 20, "rs3": 27}
# The fields that a declaration fixes: (lowest bit, count).
FIXED_FIELDS = {
    "opcode": (0, 7),
    "funct3": (12, 3),
    "funct7": (25, 7),
    "funct5": (27, 5),
    "funct2": (25, 2),
    "funct12": (20, 12),
}


def scatter(value: int, layout: BitLayout) -> int:
    return sum((value >> low & (1 << count) - 1) << position for low, count, position in layout)


def gather(word: int, layout: BitLayout) -> int:
    return sum((word >> position & (1 << count) - 1) << low for low, count, position in layout)


@dataclass(frozen=True)
class Format:
    kind: Kind
    fixed: tuple[str, ...]  # Besides the opcode.
    registers: tuple[str, ...]
    immediate: BitLayout = ()
    signed: bool = True


FORMATS = {
    "R": Format("compute", ("funct3", "funct7"), ("rd", "rs1", "rs2")),
    "I": Format("compute", ("funct3",), ("rd", "rs1"), ((0, 12, 20),)),
    "shift": Format("compute", ("funct3", "funct7"), ("rd", "rs1"), ((0, 6, 20),), signed=False),
    "unary": Format("compute", ("funct3", "funct12"), ("rd", "rs1")),
    "R4": Format("compute", ("funct3", "funct2"), ("rd", "rs1", "rs2", "rs3")),
    "U": Format("compute", (), ("rd",), ((0, 20, 12),), signed=False),
    "load": Format("load", ("funct3",), ("rd", "rs1"), ((0, 12, 20),)),
    "store": Format("store", ("funct3",), ("rs1", "rs2"), ((0, 5, 7), (5, 7, 25))),
    "branch": Format("branch", ("funct3",), ("rs1", "rs2"), ((1, 4, 8), (5, 6, 25), (11, 1, 7), (12, 1, 31))),
    "jump": Format("jump", (), ("rd",), ((1, 10, 21), (11, 1, 20), (12, 8, 12), (20, 1, 31))),
    "jump-register": Format("jump", ("funct3",), ("rd", "rs1"), ((0, 12, 20),)),
    "pc-relative": Format("system", (), ("rd",), ((0, 20, 12),), signed=False),
    "trap": Format("system", ("funct3", "funct12"), ()),
    "trap-return": Format("opaque", ("funct3", "funct12"), ()),
    "read-csr": Format("opaque", ("funct3", "funct12"), ("rd",)),
    "write-csr": Format("opaque", ("funct3", "funct12"), ("rs1",)),
    "fence": Format("opaque", ("funct3",), (), ((0, 12, 20),), signed=False),
    "atomic": Format("opaque", ("funct3", "funct5"), ("rd", "rs1", "rs2"), ((0, 2, 25),), signed=False),
    "load-reserved": Format("opaque", ("funct3", "funct5"), ("rd", "rs1"), ((0, 2, 25),), signed=False),
}


@dataclass(frozen=True)
class ImmediateField:
    bits: int
    signed: bool

    def holds(self, value: int) -> bool:
        return (
            -(1 << self.bits - 1) <= value < 1 << self.bits - 1
            if self.signed
            else 0 <= value < 1 << self.bits
        )


@dataclass(frozen=True)
class Instruction:
    """A table row, for one XLEN."""

    name: str
    kind: Kind
    xlen: int
    extensions: tuple[str, ...]  # Any one of them provides it. None for the base and for a user's.
    format: str  # A key of FORMATS.
    fixed_bits: int  # The encoding, with zeros in its operand fields.
    fixed_mask: int
    # Of rs1, rs2, rs3 and imm, in the order that `rv.NAME(...)` takes them. A branch's offset is not one.
    operands: tuple[str, ...]
    immediate: ImmediateField | None
    # In the rule language, over the operands: the result, an access's address, or whether a branch is taken.
    semantics: str
    latency: int = 1
    custom: bool = False
    # For each of the format's registers, the bits of the floating-point value in it, or else 0.
    floating: tuple[int, ...] = ()

    @property
    def operand_widths(self) -> list[int]:
        """A register's width, but 64 for a double in a floating-point register."""
        bits = dict(zip(FORMATS[self.format].registers, self.floating, strict=False))
        return [max(self.xlen, bits.get(name, 0)) for name in self.operands]

    def meaning(self, *operands: Term) -> Term:
        """The result for these register-wide operands. An immediate must already fit its field."""
        from rvopt.rewrite.rule import apply_meaning

        if self.kind != "float":
            return apply_meaning(self.semantics, dict(zip(self.operands, operands, strict=True)), self.xlen)
        wide = {name: var(name, 64) for name in self.operands}
        given = dict(zip(wide.values(), operands, strict=True))
        return transform(apply_meaning(self.semantics, wide, 64), self._narrowed, given)

    def _narrowed(self, term: Term) -> Term:
        is_float = term.op in floats.OPERATORS
        return (
            floats.operate(term.op, *term.args, least=self.xlen) if is_float else apply(term.op, *term.args)
        )

    def fixed(self, field: str) -> int:
        low, count = FIXED_FIELDS[field]
        return self.fixed_bits >> low & (1 << count) - 1

    @property
    def access_bytes(self) -> int:
        """How much a load or a store moves."""
        return 1 << (self.fixed("funct3") & 3)

    @property
    def load_extension(self) -> Literal["sext", "zext"]:
        return "zext" if self.fixed("funct3") & 4 else "sext"
