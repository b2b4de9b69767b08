"""One instruction: its encoding, its meaning and its latency."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rewrite.term import Term

Kind = Literal["compute", "load", "store", "branch", "jump", "system"]


@dataclass(frozen=True)
class ImmediateField:
    bits: int
    signed: bool

    def holds(self, value: int) -> bool:
        return -(1 << self.bits - 1) <= value < 1 << self.bits - 1 if self.signed else 0 <= value < 1 << self.bits


@dataclass(frozen=True)
class Instruction:
    """A table row, for one XLEN."""

    name: str
    kind: Kind
    xlen: int
    extensions: tuple[str, ...]  # Any one of them provides it. None for the base and for a user's.
    format: str
    fixed_bits: int  # The encoding, with zeros in its operand fields.
    fixed_mask: int
    operands: tuple[str, ...]  # Of rs1, rs2, rs3 and imm, in the order that `rv.NAME(...)` takes them.
    immediate: ImmediateField | None
    # In the rule language, over the operands: the result, or whether a branch is taken.
    semantics: str
    latency: int = 1
    custom: bool = False

    def meaning(self, *operands: Term) -> Term:
        """The result for these register-wide operands. An immediate must already fit its field."""
        from rewrite.rule import apply_meaning

        return apply_meaning(self.semantics, dict(zip(self.operands, operands, strict=True)), self.xlen)
