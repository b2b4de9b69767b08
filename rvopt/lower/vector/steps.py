"""Vector instructions in order, among the scalar effects. A variable may be written more than once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rvopt.ir.function import Call, Effect, Function
from rvopt.rewrite.term import Term


@dataclass(frozen=True)
class Need:
    """What an instruction needs of vl and vtype."""

    lanes: int = 0  # 0 for any but none.
    sew: int = 8
    other_sews: Literal["none", "wider", "any"] = "any"
    keeps_tail: bool = False
    keeps_masked: bool = False


@dataclass(frozen=True)
class Step:
    name: str  # A mnemonic, or `copy`.
    result: Term | None
    sources: tuple[Term | int, ...]  # As assembly lists them: vector variables, scalar terms and numbers.
    need: Need = Need()
    mask: Term | None = None
    keeps: bool = False  # It reads its result's old value.
    rounding: int | None = None
    overlap: Literal["by width", "none", "any"] = "by width"  # Of its result with its sources.
    nature: Literal["pure", "load", "effect"] = "pure"

    @property
    def operands(self) -> list[Term]:
        return [each for each in (*self.sources, self.mask) if isinstance(each, Term) and each.lanes]

    @property
    def reads(self) -> list[Term]:
        return self.operands + self.writes * self.keeps

    @property
    def writes(self) -> list[Term]:
        return [self.result] if self.result and self.result.lanes else []


@dataclass(frozen=True)
class Scalar:
    """A scalar effect or, without one, the function's start or a return. The vectors are those of the ABI."""

    effect: Effect | None
    reads: list[Term] = field(default_factory=list)
    writes: list[Term] = field(default_factory=list)

    @property
    def is_call(self) -> bool:
        return isinstance(self.effect, Call)


Item = Step | Scalar


@dataclass(frozen=True)
class Program:
    function: Function  # For its parameters and terminators, which have no vectors.
    items: dict[int, list[Item]]
    fixed: dict[Term, int]  # The variables that must have a given register.


def copy(result: Term, source: Term) -> Step:
    return Step("copy", result, (source,))


def access(vector: Term, address: Term, is_store: bool, like: Term | None = None) -> Step:
    """A load or a store of a vector's registers, as its own type or as that of `like`."""
    width, lanes = (like or vector).width, (like or vector).lanes
    name, need = (
        f"v{'s' if is_store else 'l'}{'m' if width == 1 else f'e{width}'}.v",
        Need(lanes, max(width, 8)),
    )
    if is_store:
        return Step(name, None, (vector, address), need, nature="effect")
    return Step(name, vector, (address,), need, nature="load")
