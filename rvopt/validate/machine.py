"""Decodes bytes, and gives each instruction its meaning from the tables, as a term over the registers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from rvopt.isel.riscv.encoding import decode
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.op import RA, Op
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.evaluate import Program, fold
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, apply, const, postorder, resize, var
from rvopt.validate.image import CODE, GOT, TLS_INDEX, TLS_OFFSET, Fixup, Image, TableEntry
from rvopt.validate.proof import UnprovedError

Registers = list[Term]
Unknown = Callable[[str, int], Term]  # A value of which nothing is known, by its name and width.
# `goto` stays in the code; `leave` goes to an address and does not come back.
Action = Literal["compute", "load", "store", "branch", "goto", "call", "leave", "trap", "unknown"]
_FORMATS_OF_FIXUPS = {
    "hi": ("U",),
    "lo": ("I", "load", "store", "jump-register"),
    "pc_hi": ("pc-relative",),
    "pc_lo": ("I", "load", "store", "jump-register"),
    "tp_hi": ("U",),
    "tp_lo": ("I", "load", "store"),
    "jump": ("branch", "jump"),
    "other": (),
}


@dataclass(frozen=True)
class Step:
    offset: int
    action: Action
    following: int = 0
    destination: int = 0  # Of a branch or a `goto`.
    instruction: Instruction | None = None
    op: Op = Op("")  # noqa: RUF009
    fault: str = "is outside the target's scalar tables"  # Why it is unknown.

    @property
    def row(self) -> Instruction:
        assert self.instruction
        return self.instruction

    @property
    def successors(self) -> tuple[int, ...]:
        if self.action in ("leave", "trap", "unknown"):
            return ()
        return {"branch": (self.destination, self.following), "goto": (self.destination,)}.get(
            self.action, (self.following,)
        )

    def unknown(self) -> UnprovedError:
        return UnprovedError(f"the instruction at offset {self.offset:#x} {self.fault}")


def split_sum(term: Term) -> tuple[Term, int]:
    return (
        (term.args[0], term.args[1].signed_value) if term.op == "add" and term.args[1].is_const else (term, 0)
    )


def normalized(term: Term) -> Term:
    """Folds constants, so that an address is a base plus one number, and the halves of a relocation join."""
    if term.op == "sub" and term.args[1].is_const:
        term = term.args[0] + -term.args[1].value
    if term.op != "add":
        return fold(term)
    x, y = term.args[::-1] if term.args[0].is_const else term.args
    if x.is_const:
        return const(x.value + y.value, term.width)
    if y.is_const:
        base, offset = split_sum(x)
        total = y.like(offset + y.value)
        return base + total if total.value else base
    base, offset = split_sum(y)
    return normalized(x.args[0] + offset) if x.op == "sub" and x.args[1] is base else term


@cache
def _meaning(instruction: Instruction) -> tuple[list[Term], list[Term], Program]:
    operands = [var(name, instruction.xlen) for name in instruction.operands]
    meaning = to_primitives(instruction.meaning(*operands))
    return operands, postorder([meaning]), Program([meaning], operands)


def meaning(instruction: Instruction, operands: Sequence[Term]) -> Term:
    names, terms, program = _meaning(instruction)
    if all(operand.is_const for operand in operands):
        return const(program(*[operand.value for operand in operands])[0], terms[-1].width)
    done = dict(zip(names, operands, strict=True))
    for term in terms:
        if term not in done:
            done[term] = normalized(term.with_args([done[arg] for arg in term.args]))
    return done[terms[-1]]


def low_part(address: Term) -> Term:
    return fold(apply("ashr", fold(address << address.width - 12), address.width - 12))


class Machine:
    knows_tls_tables = False  # Whether its user knows the GOT's entries for thread-local data.

    def __init__(self, image: Image, target: Target, unknown: Unknown) -> None:
        self.image, self.target, self.xlen, self.unknown = image, target, target.xlen, unknown
        self.names: dict[Term, str] = {}  # The symbol at each address that has been asked for.
        self._steps: dict[int, Step] = {}

    def start_of(self, name: str) -> Term:
        """The address of one of the image's symbols."""
        address = self.unknown("@" + name, self.xlen)
        if (align := self.image.aligns.get(name, 1)) > 1:
            address = fold(address & -align)
        self.names[address] = name
        return address

    def address(self, name: str, addend: int = 0) -> Term:
        name, offset = self.image.place(name)
        return normalized(self.start_of(name) + (offset + addend))

    def routine_at(self, address: Term) -> str:
        """The name of the library's routine that may be there."""
        name = self.names.get(address, "")
        return "" if name in self.image.defined else name

    def at(self, offset: int) -> Step:
        if offset not in self._steps:
            self._steps[offset] = self._decode(offset)
        return self._steps[offset]

    def _decode(self, offset: int) -> Step:
        is_aligned = (offset - self.image.entry) % (2 if self.target.has("zca") else 4) == 0
        decoded = decode(self.image.data, self.target, offset) if offset >= 0 and is_aligned else None
        fixup = self.image.fixups.get(offset)
        if decoded is None or (offset + 2 in self.image.fixups and decoded.size == 4):
            return Step(offset, "unknown")
        if fixup and fixup.symbol.startswith((TLS_OFFSET, TLS_INDEX)) and not self.knows_tls_tables:
            return Step(offset, "unknown", fault="reaches thread-local data through the GOT")
        row, op = decoded.instruction, decoded.op
        if fixup and (
            row.format not in _FORMATS_OF_FIXUPS[fixup.kind] or (decoded.size == 2 and fixup.kind != "jump")
        ):
            return Step(offset, "unknown")
        assert op.immediate is None or isinstance(op.immediate, int)
        destination = fixup.addend if fixup else offset + (op.immediate or 0)
        is_local = not fixup or fixup.symbol == CODE
        action: Action = "unknown"
        if row.format in ("branch", "jump") and not fixup and self._may_shift(offset, destination):
            return Step(offset, "unknown", fault="has no relocation, yet jumps over code that may shrink")
        if row.floating:  # Only the lifter knows these, and the opaque ones.
            pass
        elif row.format == "trap":
            action = "trap"
        elif row.kind == "jump":
            action = "call" if op.result == RA else "goto" if row.format == "jump" and is_local else "leave"
        elif row.kind == "branch":
            action = "branch" if is_local else "unknown"
        elif row.format == "pc-relative" or row.kind == "compute":
            action = "compute"
        elif row.kind == "load" or row.kind == "store":
            action = row.kind
        return Step(offset, action, offset + decoded.size, destination, row, op)

    def _may_shift(self, one: int, other: int) -> bool:
        return bisect_left(self.image.shifting, one) != bisect_left(self.image.shifting, other)

    def value(self, step: Step, registers: Registers) -> Term:
        """A result, an access's address, a branch's condition, or where a call or a `leave` goes."""
        row, fixup = step.row, self.image.fixups.get(step.offset)
        assert step.op.immediate is None or isinstance(step.op.immediate, int)
        immediate = const(step.op.immediate or 0, self.xlen)
        if fixup and fixup.kind in ("hi", "pc_hi", "tp_hi"):
            # The linker refuses an address that the two parts cannot make.
            fixup = self._rounded(fixup)
            return normalized(self._whole(fixup) - self._low(fixup, step.offset))
        if row.format == "jump":
            return self.address(fixup.symbol if fixup else CODE, step.destination)
        if fixup and fixup.kind != "jump":
            rounded = self._rounded(fixup)
            immediate = normalized(self._low(rounded, fixup.addend) + (fixup.addend - rounded.addend))
        if row.format == "jump-register":
            return normalized(registers[step.op.sources[0]] + immediate)
        sources = dict(zip(("rs1", "rs2", "rs3"), step.op.sources, strict=False))
        value = meaning(
            row, [registers[sources[name]] if name in sources else immediate for name in row.operands]
        )
        return normalized(self.address(CODE, step.offset) + value) if row.format == "pc-relative" else value

    def _rounded(self, fixup: Fixup) -> Fixup:
        """Addresses within one aligned piece of a symbol share their high part."""
        name, offset = self.image.place(fixup.symbol)
        align = min(self.image.aligns.get(name, 1), 2048) if fixup.kind in ("hi", "lo") else 1
        return fixup._replace(addend=fixup.addend - (offset + fixup.addend) % align)

    def _whole(self, fixup: Fixup) -> Term:
        address = self.address(fixup.symbol, fixup.addend)
        return address - self.unknown("register tp", self.xlen) if fixup.kind.startswith("tp") else address

    def _low(self, fixup: Fixup, auipc: int) -> Term:
        if not fixup.kind.startswith("pc"):
            return low_part(self._whole(fixup))
        return self.unknown(f"low part {auipc}", self.xlen)

    def jump(self, step: Step, registers: Registers) -> Term:
        """Where a jump goes. It leaves the address that follows it in its result register."""
        destination = self.value(step, registers)
        if step.op.result:
            registers[step.op.result] = self.address(CODE, step.following)
        return destination

    def stored(self, step: Step, registers: Registers) -> Term:
        return fold(resize(registers[step.op.sources[1]], 8 * step.row.access_bytes))

    def loaded(self, step: Step, value: Term) -> Term:
        return fold(resize(value, self.xlen, step.row.load_extension))

    def through_got(self, address: Term, size: int) -> Term | None:
        name = self.names.get(address, "")
        return (
            self.address(name.removeprefix(GOT)) if name.startswith(GOT) and 8 * size == self.xlen else None
        )

    def table_entry(self, entry: TableEntry) -> Term:
        """Register-wide. The code model makes it fit four bytes, as a signed number."""
        address = self.address(CODE, entry.destination)
        return normalized(address - self.address(*entry.base)) if entry.base else address


def write(registers: Registers, step: Step, value: Term) -> None:
    if step.op.result:
        registers[step.op.result] = value
