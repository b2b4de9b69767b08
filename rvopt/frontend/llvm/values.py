"""Operands: local values, constants and constant expressions."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

from rvopt.frontend.llvm import operations
from rvopt.frontend.llvm.limits import check
from rvopt.frontend.llvm.tokens import Cursor, unquote
from rvopt.frontend.llvm.types import Type, Types
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.term import Term, const, mask, symbol

FALSE, TRUE = const(0, 1), const(1, 1)


class Value(NamedTuple):
    type: Type
    terms: tuple[Term, ...]  # One for each of the type's leaves.
    poison: tuple[Term, ...] = ()  # For each term, a bit that says whether it is poison. Empty if none is.

    @property
    def term(self) -> Term:
        return self.terms[0]

    @property
    def poison_bits(self) -> tuple[Term, ...]:
        return self.poison or (FALSE,) * len(self.terms)

    @property
    def is_undefined(self) -> bool:
        return bool(self.poison) and all(bit is TRUE for bit in self.poison)


def zeros(kind: Type) -> tuple[Term, ...]:
    return tuple(const(0, leaf.width, leaf.lanes) for _, leaf in kind.leaves)


def _float_bytes(token: str, bits: int) -> bytes:
    if token[:3] in ("0xL", "0xM"):  # The low half is written first.
        return bytes.fromhex(token[19:] + token[3:19])[::-1]
    if token[:3] in ("0xH", "0xR", "0xK"):
        return bytes.fromhex(token[3:])[::-1]
    double = (
        int(token, 16).to_bytes(8, "little") if token.startswith("0x") else struct.pack("<d", float(token))
    )
    if bits == 64:
        return double
    pattern = int.from_bytes(double, "little")
    if pattern >> 52 & 0x7FF == 0x7FF:  # Converting a NaN would change its payload.
        return (pattern >> 63 << 31 | 0xFF << 23 | pattern >> 29 & mask(23)).to_bytes(4, "little")
    return struct.pack("<f", *struct.unpack("<d", double))


class Operands:
    def __init__(
        self, types: Types, names: Mapping[str, str], taken_labels: Mapping[tuple[str, str], int]
    ) -> None:
        self.types = types
        self.xlen = types.pointer.width
        self.names = names  # The symbol for each global's token.
        self.taken_labels = taken_labels  # The number that stands for each block's address.
        self.locals: dict[str, Value] = {}

    def typed(self, cursor: Cursor, depth: int = 0) -> Value:
        """A type and a value, and any comma after them."""
        value = self.read(cursor, self.types.read(cursor), depth)
        cursor.accept(",")
        return value

    def read(self, cursor: Cursor, kind: Type, depth: int = 0) -> Value:
        token = cursor.take()
        if token[0] == "%":
            return self.locals[token]
        zero = zeros(kind)
        if token[0] in "-0123456789":
            bits = (
                int.from_bytes(_float_bytes(token, kind.bits), "little")
                if kind.kind == "float"
                else int(token)
            )
            return Value(kind, (const(bits, kind.width),))
        if token in ("zeroinitializer", "null", "false"):
            return Value(kind, zero)
        if token in ("undef", "poison"):
            return Value(kind, zero, (TRUE,) * len(zero))
        check(depth + 1, "levels of nesting in a type or constant")
        if token.startswith('c"'):
            return Value(kind, tuple(const(byte, 8) for byte in unquote(token)))
        if kind.kind in ("struct", "array"):
            packed = token == "<" and cursor.accept("{")
            members = [self.typed(cursor, depth + 1) for _ in range(kind.count or len(kind.members))]
            cursor.place += 1 + packed
            terms = tuple(term for member in members for term in member.terms)
            return Value(kind, terms, tuple(bit for member in members for bit in member.poison_bits))
        if token == "<":
            cursor.place -= 1
            return Value(kind, (operations.vector(self.lanes(cursor, kind, depth)) or zero[0],))
        return Value(kind, (self._scalar(token, cursor, kind, depth + 1),))

    def lanes(self, cursor: Cursor, kind: Type, depth: int = 0) -> list[Term | None]:
        """A constant vector's lanes, with None for those that are undefined."""
        if cursor.accept("<"):
            values = [self.typed(cursor, depth + 1) for _ in range(kind.count)]
            cursor.take()
            return [None if value.is_undefined else value.term for value in values]
        value = self.read(cursor, kind, depth + 1)
        lane = operations.extract_lane(value.term, const(0, self.xlen), self.xlen)
        return [None if value.is_undefined else lane] * kind.count

    def _scalar(self, token: str, cursor: Cursor, kind: Type, depth: int) -> Term:
        if token == "true":
            return TRUE
        if token in ("dso_local_equivalent", "no_cfi"):
            token = cursor.take()
        if token[0] == "@":
            return symbol(self.names[token], self.xlen)
        if token == "blockaddress":
            function, _, label = cursor.group()
            return const(self.taken_labels[function, label], self.xlen)
        flags = cursor.attributes()
        cursor.take()
        if token == "splat":
            result = operations.splat(self.typed(cursor, depth).term, kind.count)
        elif token in operations.BINARY:
            result = operations.binary(
                token, flags, self.typed(cursor, depth).term, self.typed(cursor, depth).term
            )
        elif token in operations.CASTS:
            result = self.cast(token, flags, cursor, depth)[1].term
        elif token == "getelementptr":
            result = self.element_address(cursor, depth)[1].term
        else:
            raise UnsupportedError(f"the constant expression '{token}' is not supported")
        cursor.take()
        return result

    def cast(
        self, op: str, flags: Mapping[str, object], cursor: Cursor, depth: int = 0
    ) -> tuple[Value, Value]:
        """Reads `TYPE VALUE to TYPE`, and gives the operand and the result."""
        value = self.typed(cursor, depth)
        cursor.take()
        to = self.types.read(cursor).leaves[0][1]
        if "ptr" in op:
            self.require_whole_pointers()
        return value, Value(to, (operations.cast(op, flags, value.term, to, self.xlen),))

    def element_address(self, cursor: Cursor, depth: int = 0) -> tuple[list[Value], Value]:
        """Reads `TYPE, BASE, INDEX...`, and gives the operands and the result."""
        element = self.types.read(cursor)
        cursor.take()
        values = [self.typed(cursor, depth)]
        while cursor.peek()[:1] not in ("", ")", "!"):
            values.append(self.typed(cursor, depth))
        address = operations.element_address(element, values[0].term, [value.term for value in values[1:]])
        pointer = self.types.pointer
        return values, Value(
            self.types.vector(address.lanes, pointer) if address.lanes else pointer, (address,)
        )

    def require_whole_pointers(self) -> None:
        bits = self.types.pointer.bits
        if bits < self.xlen:
            raise UnsupportedError(
                f"this IR keeps pointers in {bits} bits, which cannot hold an RV{self.xlen} address"
            )
