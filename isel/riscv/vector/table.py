"""The rows of table.toml."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rvopt.rewrite.errors import read_text
from rvopt.rewrite.term import Term

_SCALES = {"s": 1, "x": 1, "w": 2, "h": 1 / 2, "q": 1 / 4, "e": 1 / 8}


@dataclass(frozen=True)
class Row:
    key: str  # As rules name it, after `rv.`.
    name: str
    funct6: int
    group: str
    forms: str
    types: str = "s:ss"
    meaning: str = ""
    latency: int = 1
    vs1: int | None = None  # What that field holds where it is no operand.
    unsigned: bool = False  # The immediate is a count or an index.
    rounding: int | None = None
    high: bool = False  # Zve64* lacks it at 64 bits.
    apart: bool = False
    reduces: str = ""

    @property
    def operands(self) -> str:
        """Their names, in the order that a term has them."""
        return "".join(name for name, kind in zip("abc", self.types[2:], strict=False) if kind != "-")

    @property
    def reads_v0(self) -> bool:
        return self.types[4:] == "m"

    @property
    def reads_result(self) -> bool:
        return "c" in self.operands and not self.reads_v0

    @property
    def can_be_masked(self) -> bool:
        """Whether a mask makes it a select between its lanes and the old ones."""
        return self.types[0] in "sw" and "c" not in self.operands and not self.reduces and self.name != "vmv"

    def widths(self, sew: int) -> list[int]:
        """Of the result's lanes, and of each operand's."""
        return [1 if kind == "m" else int(sew * _SCALES[kind]) for kind in self.types if kind not in ":-"]

    def sew(self, term: Term) -> int:
        """The element width that a term of this row needs; 0 for one that only has masks."""
        kinds = [kind for kind in self.types if kind not in ":-"]
        parts = zip(kinds, (term, *term.args), strict=False)
        return next((part.width for kind, part in parts if kind == "s"), 0)

    def suffix(self, kind: str) -> str | None:
        """Of the form whose operand b is a vector (v), a scalar (x) or an immediate (i)."""
        return next((each for each in self.forms.split() if self.kind_of(each) == kind), None)

    def kind_of(self, suffix: str) -> str:
        letter = suffix.replace(".", "")[1:2] if "b" in self.operands else "v"
        return letter if letter in "xi" else "v"

    def immediate(self, operand: Term) -> int | None:
        """The number for the immediate form, if there is one and the operand fits it."""
        if not operand.is_const or not self.suffix("i"):
            return None
        value, least = (operand.value, 0) if self.unsigned else (operand.signed_value, -16)
        return value if least <= value < least + 32 else None


@cache
def rows() -> dict[str, Row]:
    declared = tomllib.loads(read_text(Path(__file__).with_name("table.toml")))
    return {key: Row(key, **{"name": key} | fields) for key, fields in declared.items()}


def row_of(term: Term) -> Row | None:
    return rows().get(term.op[3:]) if term.op.startswith("rv.v") else None
