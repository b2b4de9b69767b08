"""Initializers as bytes and addresses."""

from __future__ import annotations

from rvopt.frontend.llvm.limits import check
from rvopt.frontend.llvm.tokens import Cursor, unquote
from rvopt.frontend.llvm.types import Type
from rvopt.frontend.llvm.values import Operands
from rvopt.ir.module import Address
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.term import Term, mask, postorder, signed

_BLANK = ("zeroinitializer", "undef", "poison", "null")


def read_contents(operands: Operands, cursor: Cursor) -> tuple[Type, tuple[bytes | int | Address, ...]]:
    """Reads a type and its initializer."""
    kind = operands.types.read(cursor)
    check(kind.size, "bytes in a variable")
    image = _Initializer(operands, cursor)
    image.read(kind, 0)
    image.pad(kind.size)
    return kind, tuple(bytes(part) if isinstance(part, bytearray) else part for part in image.parts)


class _Initializer:
    def __init__(self, operands: Operands, cursor: Cursor) -> None:
        self.operands, self.cursor = operands, cursor
        self.parts: list[bytearray | int | Address] = []
        self.end = 0

    def pad(self, offset: int) -> None:
        gap, self.end = offset - self.end, offset
        if 0 < gap < 16 and self.parts and isinstance(self.parts[-1], bytearray):
            self.parts[-1] += bytes(gap)
        elif gap:
            self.parts.append(gap)

    def put(self, offset: int, contents: bytes) -> None:
        if not any(contents):
            return
        self.pad(offset)
        self.end += len(contents)
        if self.parts and isinstance(self.parts[-1], bytearray):
            self.parts[-1] += contents
        else:
            self.parts.append(bytearray(contents))

    def read(self, kind: Type, offset: int) -> None:
        cursor, token = self.cursor, self.cursor.peek()
        if token in _BLANK:
            cursor.take()
        elif token.startswith('c"'):
            self.put(offset, unquote(cursor.take()))
        elif kind.kind in ("struct", "array") or (
            kind.lanes and kind.members[0].bits == 8 * kind.members[0].size
        ):
            self._members(kind, offset)
        elif kind.lanes:
            lanes = self.operands.lanes(cursor, kind)
            if not all(lane is None or lane.is_const for lane in lanes):
                raise UnsupportedError("the linker cannot compute this initializer")
            packed = sum(lane.value << index * kind.width for index, lane in enumerate(lanes) if lane)
            self.put(offset, packed.to_bytes(kind.stored_bytes, "little"))
        elif kind.kind == "int" and token[0] in "-0123456789":
            self.put(offset, (int(cursor.take()) & mask(kind.bits)).to_bytes(kind.stored_bytes, "little"))
        else:
            self._expression(kind, offset)

    def _members(self, kind: Type, offset: int) -> None:
        cursor = self.cursor
        repeats = cursor.accept("splat")
        packed = cursor.take() == "<" and kind.kind == "struct" and cursor.accept("{")
        first = cursor.place
        for index in range(kind.count or len(kind.members)):
            if repeats:
                cursor.place = first
            self.operands.types.read(cursor)
            start, member = kind.member(index)
            self.read(member, offset + start)
            cursor.accept(",")
        cursor.place += 1 + packed

    def _expression(self, kind: Type, offset: int) -> None:
        term = self.operands.read(self.cursor, kind).term
        if term.is_const:
            self.put(offset, (term.value & mask(kind.bits)).to_bytes(kind.stored_bytes, "little"))
            return
        self.operands.require_whole_pointers()
        address = as_address(term.args[0] if term.op == "zext" else term, self.operands.xlen)
        self.pad(offset)
        self.parts.append(address)
        self.end += address.size


def as_address(term: Term, xlen: int) -> Address:
    """The term as `symbol + addend - base`."""
    sums: dict[Term, dict[str, int]] = {}  # Each symbol's factor, and the constant under "".
    for each in postorder([term]):
        if each.op in ("const", "symbol"):
            sums[each] = {each.name: each.value if each.is_const else 1}
        elif each.op == "trunc" or (each.op == "zext" and each.args[0].width >= term.width):
            sums[each] = sums[each.args[0]]
        elif each.op in ("add", "sub"):
            left, right = sums[each.args[0]], sums[each.args[1]]
            sign = 1 if each.op == "add" else -1
            sums[each] = {name: left.get(name, 0) + sign * right.get(name, 0) for name in left | right}
        else:
            raise UnsupportedError("the linker cannot compute this initializer")
    addend = signed(sums[term].pop("", 0), term.width)
    by_factor = sorted((-factor, name) for name, factor in sums[term].items() if factor)
    factors, names = [-factor for factor, _ in by_factor], [name for _, name in by_factor]
    if factors == [1] and term.width in (32, xlen):
        return Address(names[0], addend, term.width // 8)
    if factors == [1, -1] and term.width in (8, 16, 32, xlen):
        return Address(names[0], addend, term.width // 8, names[1])
    raise UnsupportedError("the linker cannot compute this initializer")
