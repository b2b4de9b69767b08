"""LLVM's types, laid out in memory as the module's data layout says."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from rvopt.frontend.llvm.limits import check
from rvopt.frontend.llvm.tokens import Cursor
from rvopt.rewrite.errors import UnsupportedError

RISCV_LAYOUTS = {32: "e-m:e-p:32:32-i64:64-n32-S128", 64: "e-m:e-p:64:64-i64:64-i128:128-n32:64-S128"}
_LLVM_DEFAULTS = "p:64:64-i1:8-i8:8-i16:16-i32:32-i64:32"
_FLOAT_BITS = {
    "half": 16, "bfloat": 16, "float": 32, "double": 64, "x86_fp80": 80, "fp128": 128, "ppc_fp128": 128,
}  # fmt: skip


_FORMATS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64", "fp128": "f128"}


def round_up(value: int, align: int) -> int:
    return -(-value // align) * align


def power_of_two_above(value: int) -> int:
    """The least power of two that is not below the value."""
    return 1 << (value - 1).bit_length()


@dataclass(frozen=True)
class Type:
    kind: Literal["void", "int", "ptr", "float", "vector", "array", "struct"]
    bits: int = 0  # Of a scalar or vector in memory.
    width: int = 0  # Of its term, or of a lane. A pointer's is XLEN, whatever its size in memory.
    size: int = 0  # With padding.
    align: int = 1
    count: int = 0  # Of a vector or array.
    members: tuple[Type, ...] = ()  # A struct's fields, or the one element type.
    offsets: tuple[int, ...] = ()
    scalars: int = 1  # The terms in a value.
    depth: int = 0
    packed: bool = False
    format: str = ""  # Of a float, as `rewrite.floats` names it.

    @property
    def lanes(self) -> int:
        return self.count if self.kind == "vector" else 0

    @property
    def floating(self) -> int:
        """As `Passed.floating`."""
        if self.kind == "float" and self.format not in _FORMATS.values():
            raise UnsupportedError(f"the type '{self.format}' is not supported")
        return self.bits if self.kind == "float" else 0

    def arrays(self) -> list[Type]:
        """The outermost arrays in it."""
        if self.kind != "struct":
            return [self] * (self.kind == "array")
        return [
            each for member in {id(each): each for each in self.members}.values() for each in member.arrays()
        ]

    @property
    def stored_bytes(self) -> int:
        return (self.bits + 7) // 8

    def member(self, index: int) -> tuple[int, Type]:
        """The offset and type of a field or element."""
        if self.kind == "struct":
            return self.offsets[index], self.members[index]
        return index * self.members[0].size, self.members[0]

    @cached_property
    def leaves(self) -> tuple[tuple[int, Type], ...]:
        """The offset and type of each term in a value."""
        if not self.scalars:
            return ()
        check(self.scalars, "scalars in a struct or array value")
        if self.kind in ("struct", "array"):
            members = map(self.member, range(self.count or len(self.members)))
            return tuple((start + at, leaf) for start, member in members for at, leaf in member.leaves)
        if self.lanes and self.members[0].kind == "float":
            raise UnsupportedError("floating-point vectors are not supported")
        check(self.width, "bits in an integer")
        check(self.lanes, "lanes in a vector")
        return ((0, self),)


VOID = Type("void", scalars=0)


def pointer_bits(layout: str) -> int:
    sizes = [part.split(":")[1] for part in layout.split("-") if part.startswith(("p:", "p0:"))]
    return int(sizes[-1]) if sizes else 64


class Types:
    """Reads the types of one module."""

    def __init__(self, layout: str, xlen: int, definitions: dict[str, str]) -> None:
        self._definitions = definitions
        parts = [part.split(":") for part in f"{_LLVM_DEFAULTS}-{layout}".split("-")]
        self._aligns = {
            part[0]: max(int(part[1]) // 8, 1) for part in parts if part[0][:1] in ("i", "f", "v")
        }
        bits, align = [(int(part[1]), int(part[2]) // 8) for part in parts if part[0] in ("p", "p0")][-1]
        self.pointer = Type("ptr", bits, xlen, bits // 8, align)
        self._named = {"void": VOID, "ptr": self.pointer}

    def integer(self, bits: int) -> Type:
        if f"i{bits}" not in self._named:
            listed = sorted(int(name[1:]) for name in self._aligns if name[0] == "i")
            align = self._aligns[f"i{next((each for each in listed if each >= bits), listed[-1])}"]
            self._named[f"i{bits}"] = Type("int", bits, bits, round_up((bits + 7) // 8, align), align)
        return self._named[f"i{bits}"]

    def vector(self, count: int, lane: Type) -> Type:
        bits = count * lane.bits
        return Type("vector", bits, lane.width, *self._natural("v", bits), count, (lane,))

    def struct(self, *members: Type) -> Type:
        return _struct(list(members), packed=False)

    def _natural(self, letter: str, bits: int) -> tuple[int, int]:
        stored = (bits + 7) // 8
        align = self._aligns.get(f"{letter}{bits}") or power_of_two_above(stored)
        return round_up(stored, align), align

    def read(self, cursor: Cursor, depth: int = 0) -> Type:
        token = cursor.take()
        found = self._named.get(token) or self._compound(token, cursor, depth + 1)
        if cursor.peek() == "addrspace":
            raise UnsupportedError("address spaces are not supported")
        return found

    def _compound(self, token: str, cursor: Cursor, depth: int) -> Type:
        check(depth, "levels of nesting in a type or constant")
        if token in self._definitions:
            self._named[token] = self.read(Cursor(self._definitions[token]), depth)
            return self._named[token]
        if token in _FLOAT_BITS:
            bits = _FLOAT_BITS[token]
            return Type("float", bits, bits, *self._natural("f", bits), format=_FORMATS.get(token, token))
        if token[0] == "i":
            return self.integer(int(token[1:]))
        if token == "{" or (token == "<" and cursor.accept("{")):
            return self._struct(cursor, depth, packed=token == "<")
        if token not in ("[", "<"):
            raise UnsupportedError(f"the type '{token}' is not supported")
        if cursor.peek() == "vscale":
            raise UnsupportedError("scalable vectors are not supported")
        count = int(cursor.take())
        cursor.take()
        each = self.read(cursor, depth)
        cursor.take()
        if token == "<":
            return self.vector(count, each)
        return _array(count, each)

    def _struct(self, cursor: Cursor, depth: int, packed: bool) -> Type:
        members = []
        while not cursor.accept("}"):
            members.append(self.read(cursor, depth))
            cursor.accept(",")
        if packed:
            cursor.take()
        return _struct(members, packed)

    def adopt(self, kind: Type) -> Type:
        """A type from another data layout, laid out by this one."""
        if not kind.scalars and not kind.size:
            return kind
        members = [self.adopt(member) for member in kind.members]
        match kind.kind:
            case "struct":
                return _struct(members, kind.packed)
            case "array":
                return _array(kind.count, members[0])
            case "vector":
                return self.vector(kind.count, members[0])
            case "int":
                return self.integer(kind.bits)
        return self.pointer if kind.kind == "ptr" else kind


def _array(count: int, each: Type) -> Type:
    check(each.depth + 1, "levels of nesting in a type or constant")
    size, scalars = count * each.size, count * each.scalars
    return Type("array", 0, 0, size, each.align, count, (each,), (), scalars, each.depth + 1)


def _struct(members: list[Type], packed: bool) -> Type:
    offsets, end, align = [], 0, 1
    for member in members:
        offsets.append(end if packed else round_up(end, member.align))
        end, align = offsets[-1] + member.size, 1 if packed else max(align, member.align)
    scalars, nesting = sum(each.scalars for each in members), max((m.depth for m in members), default=0)
    check(nesting + 1, "levels of nesting in a type or constant")
    size = round_up(end, align)
    return Type("struct", 0, 0, size, align, 0, tuple(members), tuple(offsets), scalars, nesting + 1, packed)
