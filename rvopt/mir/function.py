"""Machine functions: blocks of RISC-V instructions, before and after registers are allocated."""

from __future__ import annotations

from dataclasses import dataclass, field

from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import Op, Register


@dataclass(frozen=True)
class Condition:
    name: str  # beq, bne, blt, bge, bltu or bgeu
    left: Register
    right: Register


@dataclass(frozen=True)
class Pick:
    """Selects, made by one short branch around moves. All are read before any is written."""

    condition: Condition
    choices: tuple[tuple[Register, Register, Register], ...]  # (result, if taken, otherwise)


Binding = tuple[Register, Register]  # (the physical register that the ABI names, the value)


@dataclass(frozen=True)
class CallOp:
    """Clobbers every caller-saved register. Stack arguments are stored beforehand."""

    callee: str | Register
    arguments: tuple[Binding, ...] = ()
    results: tuple[Binding, ...] = ()


Step = Op | Pick | CallOp


@dataclass(frozen=True)
class Goto:
    target: int
    arguments: tuple[Register, ...] = ()


@dataclass(frozen=True)
class Fork:
    condition: Condition
    then: Goto
    otherwise: Goto
    likelihood: float = 0.5  # Of `then`.


@dataclass(frozen=True)
class Dispatch:
    """Jumps to an address that was read from the jump table named `table`, which lists `targets`."""

    address: Register
    table: str
    targets: tuple[Goto, ...]


@dataclass(frozen=True)
class Leave:
    """Returns with these values or, given a callee, makes a tail call with them."""

    values: tuple[Binding, ...] = ()
    callee: str | Register | None = None


@dataclass(frozen=True)
class Halt:
    """Control does not get here."""


Exit = Goto | Fork | Dispatch | Leave | Halt


@dataclass(frozen=True)
class MachineBlock:
    parameters: tuple[Register, ...]
    steps: tuple[Step, ...]
    exit: Exit
    frequency: float = 1.0  # Estimated runs for each call of the function.


@dataclass(frozen=True)
class MachineFunction:
    """What selection gives the allocator. Each virtual register is defined once, and ZERO may be read."""

    name: str
    parameters: tuple[Binding, ...]
    blocks: dict[int, MachineBlock]  # The first is the entry, to which no edge leads.
    slots: tuple[Slot, ...] = ()
    outgoing_bytes: int = 0
    first_variadic: Register | None = None  # The prologue saves this argument register and those after it.
    attributes: frozenset[str] = field(default_factory=frozenset)


@dataclass(frozen=True)
class Label:
    number: int


@dataclass(frozen=True)
class BranchTo:
    """A branch or, without a condition, a jump. The assembler gives it the form that reaches."""

    condition: Condition | None
    label: int


@dataclass(frozen=True)
class FrameNote:
    """A call-frame directive, named as in assembly less `.cfi_`: def_cfa(register, offset),
    def_cfa_offset(offset), offset(register, offset) or restore(register)."""

    name: str
    operands: tuple[int, ...] = ()


Line = Op | Label | BranchTo | FrameNote


@dataclass(frozen=True)
class Stacked:
    """A word of the frame, at an offset from a register."""

    base: Register
    offset: int


@dataclass(frozen=True)
class Landmark:
    """A label at which a machine block starts, just after its parameters are bound.

    Every cycle in the code passes one. A block may have several, or none.
    """

    block: int
    # Each live virtual register's places. One that has none is a constant, a symbol's or a frame's address or
    # a stack argument, and is made again where it is needed. A copy by `mv` is listed as its source.
    places: dict[Register, tuple[Register | Stacked, ...]]
    depth: int  # How far SP is below the caller's, but for `alloca` and realignment.
    saved: dict[Register, int]  # The caller's registers that are in the frame, by offset from its SP.


@dataclass(frozen=True)
class StackUsage:
    size: int = 0  # Of the fixed frame, with what aligning it may add.
    dynamic: bool = False  # `alloca` adds to it.


@dataclass(frozen=True)
class Listing:
    """A finished function: physical registers, in the order of memory.

    A jump table has 4-byte entries: addresses under medlow, and otherwise offsets from the table's start.
    """

    name: str
    lines: tuple[Line, ...]
    tables: dict[str, tuple[int, ...]] = field(default_factory=dict)  # The labels in each jump table.
    landmarks: dict[int, Landmark] = field(default_factory=dict)  # By label, where they were asked for.
    # With those: the offset from the caller's SP of each slot, and last of the outgoing arguments. It is None
    # where `alloca` or realignment moves them.
    frame: tuple[int, ...] | None = None
    stack: StackUsage = StackUsage()
