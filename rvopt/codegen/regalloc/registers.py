"""The registers that the calling convention leaves to a function, and what moving values costs."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rvopt.isel.riscv.op import A0, FP, RA, S1, SP, T0, T1, T2, FrameAddress, Op, Register
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Options, Target

POPULAR = range(8, 16)  # What the three-bit fields of compressed instructions can name.
_TEMPORARIES = (*range(A0, A0 + 8), T1, T2, 28, 29, 30, 31, T0)
_SAVED = (FP, S1, *range(18, 28))


@dataclass(frozen=True)
class Machine:
    """A target, as one function's allocation sees it."""

    target: Target
    for_size: bool
    level: int
    temporaries: tuple[Register, ...]  # Caller-saved, and free to use without a frame.
    saved: tuple[Register, ...]
    link: tuple[Register, ...]  # RA, unless a large frame needs it for addresses.
    kinds: dict[str, str]

    @staticmethod
    def of(target: Target, options: Options) -> Machine:
        count = 16 if target.abi.endswith("e") else 32
        kinds: dict[str, str] = {name: row.kind for name, row in instructions(target).items()}
        return Machine(
            target,
            options.objective == "size",
            options.level,
            tuple(register for register in _TEMPORARIES if register < count),
            tuple(register for register in _SAVED if register < count),
            (RA,),
            kinds | {"mv": "compute", "la": "compute"},
        )

    def without(self, *reserved: Register) -> Machine:
        saved = tuple(register for register in self.saved if register not in reserved)
        return replace(self, saved=saved, link=() if RA in reserved else self.link)

    @property
    def registers(self) -> tuple[Register, ...]:
        return self.temporaries + self.link + self.saved

    @property
    def word(self) -> int:
        return self.target.word_bytes

    @property
    def stack_alignment(self) -> int:
        return self.word if self.target.abi.endswith("e") else 16

    @property
    def last_argument(self) -> Register:
        return A0 + (5 if self.target.abi.endswith("e") else 7)

    @property
    def compresses(self) -> bool:
        return self.target.has("zca")

    @property
    def load_cost(self) -> int:
        """Against 1 for a move or a store."""
        return 1 if self.for_size else 2

    def load(self, register: Register, address: FrameAddress | int) -> Op:
        return Op("lw" if self.word == 4 else "ld", register, (SP,), address)

    def store(self, register: Register, address: FrameAddress | int) -> Op:
        return Op("sw" if self.word == 4 else "sd", None, (SP, register), address)

    def is_pure(self, op: Op) -> bool:
        """Whether its result depends on its operands alone, and is all that it does."""
        return self.kinds.get(op.name) == "compute" and _has_own_result(op)

    def is_plain_load(self, op: Op) -> bool:
        return self.kinds.get(op.name) == "load" and not op.volatile and _has_own_result(op)

    def is_removable(self, op: Op) -> bool:
        return self.is_pure(op) or self.is_plain_load(op)


def _has_own_result(op: Op) -> bool:
    return op.result not in (None, SP)
