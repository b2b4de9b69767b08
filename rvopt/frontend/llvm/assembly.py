"""Reads an inline assembly statement: chooses among its constraints, and fills in all but its registers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rvopt.frontend.llvm.data import as_address
from rvopt.frontend.llvm.types import Type
from rvopt.frontend.llvm.values import Value
from rvopt.ir.assembly import AssemblyStatement, AssemblyText, Constraint
from rvopt.ir.effects import Assembly, Effect, Store
from rvopt.isel.riscv.op import F0, FP, RA, REGISTER_NAMES, TP, ZERO, Register, SymbolPart
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.term import Term, apply, concat, resize, var, variables

REGISTERS = {name: number for number, name in enumerate(REGISTER_NAMES)} | {"fp": FP}
REGISTERS |= {
    f"{bank}{number}": 32 * place + number for place, bank in enumerate("xfv") for number in range(32)
}
_VECTOR_STATE = ("vl", "vtype", "vxrm", "vxsat")
_CODE = re.compile(r"\{[^}]*\}|\^..|\d+|.")
_ESCAPE = re.compile(r"\$(?:(\d+)|\{(\d*)(?::(\w+))?\}|(.))", re.S)
_RANGES = {"I": range(-2048, 2048), "J": range(1), "K": range(32)}
_COMPRESSED = (15, 14, 13, 12, 11, 10, 9)  # In either bank, the registers that a three-bit field can name.
_PAIRS = (14, 12, 10, 16, 28, 30, 6, 18, 20, 22, 24, 26)

Piece = str | int | SymbolPart | None


@dataclass
class _Part:
    """A result or an operand that is in a register."""

    term: Term
    constraint: Constraint
    is_result: bool


@dataclass(frozen=True)
class _Operand:
    """What the text calls $N."""

    part: _Part | None = None
    is_memory: bool = False
    constant: int | SymbolPart | None = None
    label: int = 0  # Counted from 1.


class AssemblyReader:
    """`name` starts the names of new variables."""

    def __init__(self, name: str, xlen: int, text: str, constraints: str) -> None:
        self._name, self._xlen, self._text = name, xlen, text
        self._constraints = [each for each in constraints.split(",") if each]
        named = (REGISTERS.get(each.lower()) for each in re.findall(r"\{([^}]*)\}", constraints))
        self._taken = set(named)
        self._parts: list[_Part] = []
        self._results: list[list[_Part]] = []  # The parts of each value that it gives.
        self._operands: list[_Operand] = []

    def read(
        self, kind: Type, arguments: Sequence[tuple[Value, Type | None]], cookie: int
    ) -> tuple[list[Effect], Value, Term | None]:
        """The effects and the value. With labels, also the number of the one that it goes to, or else 0.

        An argument that points to an operand comes with that operand's type.
        """
        stores: list[Effect] = []
        direct: list[Term] = []
        types, values = iter(kind.members if kind.kind == "struct" else [kind]), iter(arguments)
        clobbers: list[Register] = []
        labels = 0
        for number, constraint in enumerate(self._constraints):
            codes = _CODE.findall(constraint.lstrip("=~!*&%").replace("|", ""))
            if constraint[0] == "~":
                clobbers += _clobbered(codes[0][1:-1].lower())
            elif constraint[0] == "!":
                labels += 1
                self._operands.append(_Operand(label=labels))
            elif "*" in constraint:
                address, held = next(values)
                if (
                    constraint[0] == "="
                    and "r" in codes
                    and held
                    and 0 < held.width <= self._xlen
                    and not held.lanes
                ):
                    self._operands.append(self._result(number, codes, held, "&" in constraint))
                    stores.append(Store(address.term, self._value(held), held.stored_bytes, 1))
                else:
                    self._operands.append(self._memory(codes, address))
            elif constraint[0] == "=":
                self._operands.append(self._result(number, codes, held := next(types), "&" in constraint))
                direct.append(self._value(held))
            else:
                self._operands.append(self._input(number, codes, next(values)[0]))
        way = _Part(var(f"{self._name}#way", self._xlen), Constraint(is_early=True), True)
        self._parts = sorted([*self._parts, *[way] * bool(labels)], key=lambda part: not part.is_result)
        pieces = list(self._pieces())
        if labels:
            pieces = list(_with_labels(pieces, self._place(way), labels))
        results, operands = (
            [part for part in self._parts if part.is_result == side] for side in (True, False)
        )
        statement = AssemblyStatement(
            AssemblyText(tuple(pieces), cookie),
            tuple(part.constraint for part in results),
            tuple(part.constraint for part in operands),
            tuple(dict.fromkeys(clobbers)),
        )
        effect = Assembly(
            "asm", tuple(p.term for p in results), tuple(p.term for p in operands), statement=statement
        )
        return [effect, *stores], Value(kind, tuple(direct)), way.term if labels else None

    def _value(self, kind: Type) -> Term:
        """Of the latest result."""
        low, *rest = (part.term for part in self._results[-1])
        return resize(concat(rest[0], low), kind.width) if rest else low

    def _place(self, part: _Part) -> int:
        return next(place for place, each in enumerate(self._parts) if each is part)

    def _free(self, choices: Sequence[Register], count: int = 1) -> Register:
        for register in choices:
            if self._taken.isdisjoint(wanted := range(register, register + count)):
                self._taken.update(wanted)
                return register
        raise InputError("inline assembly needs more registers than there are")

    def _registers(self, number: int, codes: list[str], kind: Type) -> list[Constraint]:
        """One constraint, or two for a pair of words."""
        if kind.lanes or kind.scalars != 1 or any(code.startswith(("^v", "{v")) for code in codes):
            raise UnsupportedError("a vector or a struct as an operand of inline assembly is not supported")
        register = next((REGISTERS.get(code[1:-1].lower(), -1) for code in codes if code[0] == "{"), None)
        if register == -1 or (
            register is None and {"r", "f", "R", "^cr", "^cf", "^cR", "X", "p"}.isdisjoint(codes)
        ):
            shown = "".join(codes).replace("^", "")
            raise InputError(f"inline assembly: the operand does not fit the constraint '{shown}'")
        prefers_float = kind.kind == "float" or "r" not in codes
        is_float = (
            register >= F0 if register is not None else prefers_float and ("f" in codes or "^cf" in codes)
        )
        count = 1 if is_float else -(-kind.width // self._xlen)
        if count > 2:
            raise UnsupportedError("an operand of inline assembly of over two words is not supported")
        if register is None and count == 2:
            register = self._free(_PAIRS[:3] if "^cR" in codes else _PAIRS, 2)
        elif register is None and ("^cr" in codes or "^cf" in codes or f"${{{number}:N}}" in self._text):
            register = self._free([each + F0 * is_float for each in _COMPRESSED])
        if register == ZERO:
            raise UnsupportedError("a register variable in x0 is not supported")
        return [Constraint(kind.width * is_float, register and register + at) for at in range(count)]

    def _add(self, terms: Sequence[Term], constraints: Sequence[Constraint], is_result: bool) -> list[_Part]:
        parts = [_Part(term, each, is_result) for term, each in zip(terms, constraints, strict=True)]
        self._parts += parts
        return parts

    def _result(self, number: int, codes: list[str], kind: Type, is_early: bool) -> _Operand:
        constraints = [replace(each, is_early=is_early) for each in self._registers(number, codes, kind)]
        width = self._xlen if constraints[1:] else kind.width
        terms = [var(f"{self._name}#{number}.{at}", width) for at in range(len(constraints))]
        self._results.append(self._add(terms, constraints, True))
        return _Operand(self._results[-1][0])

    def _memory(self, codes: list[str], address: Value) -> _Operand:
        if {"m", "A", "o", "X"}.isdisjoint(codes):
            raise UnsupportedError(
                f"inline assembly: the constraint '{''.join(codes)}' on memory is not supported"
            )
        return _Operand(self._add([address.term], [Constraint()], False)[0], is_memory=True)

    def _input(self, number: int, codes: list[str], value: Value) -> _Operand:
        if codes[0].isdigit():
            if self._operands[int(codes[0])].is_memory:
                raise UnsupportedError("inline assembly: an operand that is tied to memory is not supported")
            parts = next(each for each in self._results if each[0] is self._operands[int(codes[0])].part)
            results = [part for part in self._parts if part.is_result]
            ties = (next(at for at, each in enumerate(results) if each is part) for part in parts)
            constraints = [
                Constraint(part.constraint.floating, tie=at) for part, at in zip(parts, ties, strict=True)
            ]
        elif value.type.scalars == 1 and (constant := self._constant(codes, value.term)) is not None:
            return _Operand(constant=constant)
        else:
            constraints = self._registers(number, codes, value.type)
        terms = [value.term]
        if constraints[1:]:
            whole = resize(value.term, 2 * self._xlen)
            terms = [resize(whole, self._xlen), resize(apply("lshr", whole, self._xlen), self._xlen)]
        return _Operand(self._add(terms, constraints, False)[0])

    def _constant(self, codes: list[str], term: Term) -> int | SymbolPart | None:
        if term.is_const:
            value = term.signed_value if term.width > 1 else term.value
            fits = any(code in ("i", "n", "X") or value in _RANGES.get(code, ()) for code in codes)
            return value if fits else None
        if {"i", "s", "S", "X"}.isdisjoint(codes) or variables(term):
            return None
        try:
            address = as_address(term, self._xlen)
        except UnsupportedError:
            return None
        return None if address.base else SymbolPart("whole", address.symbol, address.addend)

    def _pieces(self) -> Iterator[Piece]:
        position, is_shown, in_choice = 0, True, False
        for found in _ESCAPE.finditer(self._text):
            yield from [self._text[position : found.start()]] * is_shown
            position, number, modifier = found.end(), found[1] or found[2], found[3] or ""
            if found[4] == "(" or (in_choice and found[4] in ("|", ")")):  # Of several dialects, the first.
                is_shown, in_choice = found[4] != "|", found[4] != ")"
            elif found[4] in ("|", ")"):
                yield "|" if found[4] == "|" else "}"
            elif is_shown and number:
                yield from self._operand(self._operands[int(number)], modifier)
            elif is_shown:
                yield {"uid": None, "comment": "#", "private": ".L"}.get(modifier, "$")
        yield self._text[position:]

    def _operand(self, operand: _Operand, modifier: str) -> Sequence[Piece]:
        part, constant = operand.part, operand.constant
        if operand.label:
            return _label(operand.label)
        if modifier == "i":
            return ["i"] * (part is None)
        if part and (modifier == "a" or (operand.is_memory and not modifier)):
            return "0(", self._place(part), ")"
        if part and modifier == "N":
            tie = part.constraint.tie
            return [str(((part if tie is None else self._parts[tie]).constraint.register or 0) % 32)]
        if part and modifier in ("", "z") and not operand.is_memory:
            return [self._place(part)]
        if isinstance(constant, int) and modifier in ("", "a", "c", "n", "z"):
            return [
                "zero"
                if (modifier, constant) == ("z", 0)
                else str(-constant if modifier == "n" else constant)
            ]
        if constant is not None and modifier in ("", "a", "c", "z"):
            assert isinstance(constant, SymbolPart)
            return [constant]
        raise InputError(f"inline assembly: the modifier '{modifier}' does not fit its operand")


def _clobbered(name: str) -> Sequence[Register]:
    """Every statement is a barrier to memory, and the rest of the state is never assumed."""
    register = REGISTERS.get(name, ZERO)
    if name in _VECTOR_STATE or register >= REGISTERS["v0"]:
        return range(REGISTERS["v0"], REGISTERS["v31"] + 1)
    return [register] * (register == RA or register > TP)


def _label(number: int) -> Sequence[Piece]:
    return ".Lgoto", None, f"_{number}"


def _with_labels(pieces: list[Piece], way: int, labels: int) -> Iterator[Piece]:
    """Each label of an `asm goto` is a stub that notes its number, on which a switch then goes."""
    yield from ("li ", way, ", 0\n\t", *pieces)
    for number in range(1, labels + 1):
        yield from ("\n\tj ", *_label(0), "\n", *_label(number), ":\n\tli ", way, f", {number}")
    yield from ("\n", *_label(0), ":")
