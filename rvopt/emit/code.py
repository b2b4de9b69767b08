"""An assembled function, and what it costs."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from rvopt.ir.assembly import AssemblyText
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Op, Register
from rvopt.isel.riscv.pool import pooled_bytes
from rvopt.isel.riscv.target import Options, Target
from rvopt.mir.function import StackUsage
from rvopt.mir.immediates import FrameNote

# As the psABI names relocations, less R_RISCV_.
ReferenceKind = Literal[
    "hi20", "lo12_i", "lo12_s", "pcrel_hi20", "got_hi20", "pcrel_lo12_i", "call_plt",
    "branch", "jal", "rvc_branch", "rvc_jump", "align",
    "tprel_hi20", "tprel_add", "tprel_lo12_i", "tprel_lo12_s", "tls_got_hi20", "tls_gd_hi20",
]  # fmt: skip
BRANCH_KINDS = frozenset({"branch", "jal", "rvc_branch", "rvc_jump"})


@dataclass(frozen=True)
class Reference:
    """What an immediate refers to. That of `pcrel_lo12_i` is the label on its auipc.

    `align` marks a nop that the linker keeps only if its label would not start a word without it.
    """

    kind: ReferenceKind
    symbol: str | int  # An integer is one of the function's labels.
    addend: int = 0

    @property
    def relaxable(self) -> bool:
        """Whether a linker may shorten or delete the instruction."""
        return self.kind not in BRANCH_KINDS


@dataclass(frozen=True)
class Statement:
    """Inline assembly. Only an assembler knows its bytes, so four zeros stand for each of its lines."""

    text: AssemblyText
    registers: tuple[Register, ...]  # Of its results, and then of its operands.


@dataclass(frozen=True)
class Placed:
    offset: int
    size: int
    op: Op  # A table row. Its immediate is a number: 0 where the linker supplies it.
    reference: Reference | None = None
    statement: Statement | None = None  # With one, `op` is no row.
    location: int | None = None  # The number of its `!DILocation`. With none, the last one goes on.


@dataclass(frozen=True)
class SlotVariable:
    """A variable of the source that is in the frame, as `Slot.variables` has it."""

    variable: int
    location: int
    operations: str
    base: Register | None  # None for the caller's SP.
    offset: int


@dataclass(frozen=True)
class Code:
    name: str
    data: bytes
    instructions: tuple[Placed, ...]
    labels: dict[int, int]  # Their offsets. Those that the assembler adds are negative.
    notes: tuple[tuple[int, FrameNote], ...]  # With their offsets.
    tables: dict[str, tuple[int, ...]]  # The labels in each jump table.
    stack: StackUsage
    target: Target  # The file's, unless the function has its own.
    variables: tuple[SlotVariable, ...] = ()
    best_alignment: int = 2  # For speed.

    @cached_property
    def _relaxable_offsets(self) -> list[int]:
        return [each.offset for each in self.instructions if each.reference and each.reference.relaxable]

    def may_shrink(self, start: int, end: int) -> bool:
        """Whether linker relaxation can change the distance between two offsets."""
        return bisect_left(self._relaxable_offsets, start) != bisect_left(self._relaxable_offsets, end)

    @property
    def has_assembly(self) -> bool:
        return any(each.statement for each in self.instructions)

    @property
    def callees(self) -> list[str]:
        """The symbol of each direct call, tail calls included."""
        references = (each.reference for each in self.instructions)
        return [str(each.symbol) for each in references if each and each.kind == "call_plt"]

    @property
    def symbols(self) -> list[str]:
        """The symbols that it refers to, each once: not its labels or its jump tables."""
        found = dict.fromkeys(each.reference.symbol for each in self.instructions if each.reference)
        for each in self.instructions:
            found.update(dict.fromkeys(each.statement.text.symbols if each.statement else ()))
        return [name for name in found if isinstance(name, str) and name not in self.tables]


def cost(code: Code, options: Options) -> int:
    """Cycles with each instruction run once, or for size, bytes with the constants that it loads."""
    if options.objective == "size":
        return len(code.data) + sum(len(pooled_bytes(name)) for name in code.symbols)
    costs = Costs(code.target, options)
    cycles = costs.code_cycles(each.op for each in code.instructions if not each.statement)
    cycles += sum(each.size // 4 for each in code.instructions if each.statement)
    return cycles + costs.callee_cycles * len(code.callees)
