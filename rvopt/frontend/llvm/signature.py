"""Function signatures, and what of them matters to the calling convention."""

from __future__ import annotations

from dataclasses import dataclass

from rvopt.frontend.llvm import known
from rvopt.frontend.llvm.tokens import Attributes, Cursor
from rvopt.frontend.llvm.types import RISCV_LAYOUTS, Type, Types
from rvopt.frontend.llvm.unit import Unit
from rvopt.frontend.llvm.values import Operands, Value
from rvopt.ir.effects import Extension, Passed, ResultLayout
from rvopt.rewrite.errors import UnsupportedError

_CONVENTIONS = {"ccc": "c", "fastcc": "fast", "coldcc": "cold"}


@dataclass(frozen=True)
class Parameter:
    type: Type
    attributes: Attributes
    token: str = ""


@dataclass(frozen=True)
class Signature:
    result: Parameter  # Its attributes include the keywords before it.
    parameters: list[Parameter]
    variadic: bool
    attributes: dict[str, str]


def calling_convention(words: Attributes) -> str:
    for word in words:
        if (word.endswith("cc") or word.startswith("cc")) and word not in _CONVENTIONS:
            raise UnsupportedError(f"the calling convention '{word}' is not supported")
    return next((_CONVENTIONS[word] for word in words if word in _CONVENTIONS), "c")


class Scope:
    """What the functions of a unit share, for one XLEN."""

    def __init__(self, unit: Unit, xlen: int, names: dict[str, str]) -> None:
        self.unit, self.xlen, self.names = unit, xlen, names
        self.is_foreign = unit.is_foreign(xlen)
        self.types = Types(unit.layout or RISCV_LAYOUTS[xlen], xlen, unit.definitions)
        self._signatures: dict[str, Signature] = {}

    def operands(self) -> Operands:
        return Operands(self.types, self.names, self.unit.taken_labels)

    def signature(self, token: str) -> Signature:
        if token not in self._signatures:
            cursor = Cursor(self.unit.entities[token].header)
            cursor.take()
            while cursor.peek().startswith("!"):  # A declaration's metadata.
                cursor.take()
            words = cursor.attributes()
            result = Parameter(self.types.read(cursor), words)
            cursor.place += 2
            parameters = []
            while cursor.peek() not in (")", "..."):
                kind, attributes = self.types.read(cursor), cursor.attributes()
                parameters.append(
                    Parameter(kind, attributes, cursor.take() if cursor.peek()[0] == "%" else "")
                )
                cursor.accept(",")
            variadic, around = cursor.accept("..."), self.unit.attributes(cursor.tokens)
            self._signatures[token] = Signature(result, parameters, variadic, around)
        return self._signatures[token]

    def result_layout(self, kind: Type) -> ResultLayout | None:
        """It is RISC-V's, whichever machine the IR was made for: the calling convention owns that memory."""
        if kind.kind not in ("struct", "array") or not kind.leaves:
            return None
        if self.is_foreign:
            kind = Types(RISCV_LAYOUTS[self.xlen], self.xlen, {}).adopt(kind)
        return ResultLayout(tuple(offset for offset, _ in kind.leaves), kind.size, kind.align)

    def passed(self, value: Value, attributes: Attributes, outgoing: bool) -> list[Passed]:
        known.require_all("parameter attribute", known.as_text(attributes))
        if "byval" in attributes:
            kind = self.types.read(Cursor(attributes["byval"]))
            align = int(attributes["align"][0]) if "align" in attributes else kind.align
            return [Passed(value.term, "", kind.size, align)]
        extension: Extension = (
            "sext" if "signext" in attributes else "zext" if "zeroext" in attributes else ""
        )
        if self.is_foreign and value.type.kind == "int":
            if value.type.bits == 32:  # RV64 extends the sign of every int, even an unsigned one.
                extension = "sext" if outgoing else ""
            elif value.type.bits == 8 and extension == "sext" and not outgoing:  # Its `char` is unsigned.
                extension = ""
        pairs = zip(value.terms, value.type.leaves, strict=True)
        return [Passed(term, extension, floating=leaf.floating) for term, (_, leaf) in pairs]
