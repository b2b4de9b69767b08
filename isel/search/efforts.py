"""How hard to search. Every budget is a count, so the result is the same on any machine."""

from __future__ import annotations

from typing import NamedTuple


class Enumeration(NamedTuple):
    """One enumeration, of sequences with an instruction for each quota and one more."""

    quotas: tuple[int, ...]  # How many values each instruction but the last may add.
    constants: int  # How many new constants may be put in registers, besides one that is solved for.
    rarest: int  # Of the last instruction: see vocabulary.py.
    endings: int = 0  # If any, the sequence is followed by each of so many likely instructions.
    inner: bool = False  # Whether the sequence may also stand in for an instruction below the root.
    inputs: int = 8  # It is skipped for a window with more.

    @property
    def length(self) -> int:
        return len(self.quotas) + 1 + bool(self.endings)


class SearchEffort(NamedTuple):
    instructions: int  # That a window may free, apart from those that build constants.
    shared: int  # Instructions that a window may look into, or take as operands, though they stay.
    inputs: int
    vectors: int
    passes: tuple[Enumeration, ...]
    proofs: int  # For one window.
    proof_effort: float


SHORT = SearchEffort(5, 1, 4, 192, (Enumeration((400,), 1, 4),), 2, 0.1)
WIDE = SearchEffort(
    10, 3, 6, 512, (Enumeration((4000,), 8, 9), Enumeration((1500,), 3, 4, inner=True)), 8, 0.3
)
DEEP = SearchEffort(
    6,
    2,
    4,
    512,
    (
        Enumeration((2000,), 8, 9),
        Enumeration((400, 20_000), 2, 9),
        Enumeration((200,), 1, 3, endings=12),
        Enumeration((100, 3000), 1, 3, endings=4, inputs=3),
        Enumeration((80, 2500, 50_000), 0, 2, inputs=1),
    ),
    8,
    0.3,
)

MINING = SearchEffort(6, 0, 4, 256, (Enumeration((600,), 2, 4), Enumeration((150, 5000), 0, 3)), 4, 0.1)

# By level: each effort in turn, with the most windows that it may search in a region.
STAGES = {2: ((SHORT, 40),), 3: ((DEEP, 200), (WIDE, 200))}
