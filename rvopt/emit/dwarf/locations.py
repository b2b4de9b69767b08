"""DWARF expressions for where a variable is."""

from __future__ import annotations

from collections.abc import Iterable

from elftools.dwarf.dwarf_expr import DW_OP_name2opcode

from rvopt.emit.call_frames import leb128
from rvopt.emit.code import SlotVariable
from rvopt.emit.dwarf.entries import Expression

Part = tuple[Expression, str]  # Where to start, and the operations of a `!DIExpression`.
# LLVM's operations that are DWARF's own, each with the number of its unsigned operands.
_OPERATIONS = {
    "deref": 0, "plus_uconst": 1, "constu": 1, "plus": 0, "minus": 0, "mul": 0, "stack_value": 0,
}  # fmt: skip
NOWHERE = Expression.of(b"")


def operation(name: str, *operands: int, signed: bool = False) -> Expression:
    data = b"".join(leb128(each, signed) for each in operands)
    return Expression.of(bytes([DW_OP_name2opcode[f"DW_OP_{name}"]]) + data)


def in_frame(variable: SlotVariable) -> Expression:
    name = "fbreg" if variable.base is None else f"breg{variable.base}"
    return operation(name, variable.offset, signed=True)


def at_symbol(name: str, is_thread_local: bool, word_bytes: int) -> Expression:
    address = Expression(word_bytes, (f".{word_bytes}byte {name}",))
    if is_thread_local:
        return operation(f"const{word_bytes}u") + address + operation("form_tls_address")
    return operation("addr") + address


def location(parts: Iterable[Part]) -> Expression | None:
    """A part that DWARF cannot describe is left out, and a debugger shows it as optimized out."""
    pieces: dict[int, tuple[int, Expression]] = {}
    for start, text in parts:
        operations, _, fragment = text.partition("DW_OP_LLVM_fragment, ")
        if not (found := _applied(start, operations)) or not found.size:
            continue
        if not fragment:
            return found
        offset, size = map(int, fragment.split(", "))
        pieces[offset] = size, found
    whole, end = NOWHERE, 0
    for offset, (size, found) in sorted(pieces.items()):
        if offset >= end:
            whole += (_piece(offset - end) if offset > end else NOWHERE) + found + _piece(size)
            end = offset + size
    return whole if end else None


def _piece(bits: int) -> Expression:
    return operation("bit_piece", bits, 0) if bits % 8 else operation("piece", bits // 8)


def _applied(start: Expression, operations: str) -> Expression | None:
    words = iter(operations.replace(",", " ").split())
    for word in words:
        if (name := word.removeprefix("DW_OP_")) not in _OPERATIONS:
            return None
        start += operation(name, *(int(next(words)) for _ in range(_OPERATIONS[name])))
    return start
