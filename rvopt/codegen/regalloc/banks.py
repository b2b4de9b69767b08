"""The registers that one run of the allocator may use, and how it moves, spills and reloads them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from rvopt.ir.function import Slot
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import A0, FP, RA, SP, T1, Register
from rvopt.mir.frame import frame_registers
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import (
    FLOAT_LOADS,
    FLOAT_STORES,
    LOAD,
    STORE,
    Binding,
    MachineInstr,
    copy,
    load_word,
    store_word,
)
from rvopt.mir.registers import V0, RegisterClass, bank_of
from rvopt.mir.vectors import vector_access, vector_move

_SCRATCH = (A0 + 5, T1)  # For an operand of a call that needs no fixed register. Compressed loads reach a5.
_VECTOR_ORDER = tuple(V0 + number for number in (*range(8, 32), *range(1, 8), 0))  # v0 is for masks.
_VECTOR_SLOT_ALIGN = 8


@dataclass
class Bank:
    """The integer registers."""

    function: MachineFunction
    costs: Costs
    temporaries: tuple[Register, ...]  # Caller-saved, and free to use without a frame.
    saved: tuple[Register, ...] = ()
    link: tuple[Register, ...] = ()  # RA, unless a large frame needs it for addresses.
    name = "x"
    has_groups = False

    @staticmethod
    def of(function: MachineFunction, costs: Costs) -> Bank:
        attributes, convention = function.attributes, function.convention
        reserved = frame_registers(function) + (FP,) * ("frame-pointer-reserved" in attributes)
        saved = tuple(register for register in convention.callee_saved if register not in reserved)
        return Bank(function, costs, convention.temporaries, saved, (RA,) * ("large-frame" not in attributes))

    @cached_property
    def registers(self) -> tuple[Register, ...]:
        return self.temporaries + self.link + self.saved

    @cached_property
    def compresses(self) -> bool:
        return self.costs.target.has("zca") and self.is_last

    @property
    def is_last(self) -> bool:
        """The integer registers come last, and their run also places the prologue and the epilogues."""
        return self.name == "x"

    def values(self) -> set[Register]:
        """The virtual registers to allocate."""
        return self.function.values_in(self.name)

    def owns(self, register: Register) -> bool:
        """Of a physical or a virtual register."""
        return bank_of(register, self.function.classes) == self.name

    def size(self, value: Register) -> int:
        return 1

    def bindings(self, instr: MachineInstr) -> tuple[list[Binding], list[Binding]]:
        """Where a transfer's uses and results go. An operand with no fixed register gets a scratch one."""
        rules = instr.constraints
        fixed = {*rules.fixed_uses, *rules.fixed_defs}
        scratch = (each for each in dict.fromkeys((*_SCRATCH, *self.temporaries)) if each not in fixed)
        free = (each for each in scratch if each in self.temporaries)
        uses: dict[int, Binding] = {}
        for index, value in enumerate(instr.uses):
            if self.owns(value):
                uses[index] = (rules.fixed_uses and rules.fixed_uses[index]) or next(free), value
        defs = []
        for index, value in enumerate(instr.defs):
            if self.owns(value):
                tied = uses[rules.tied][0] if rules.tied is not None and not index else None
                defs.append(((rules.fixed_defs and rules.fixed_defs[index]) or tied or next(free), value))
        return list(uses.values()), defs

    def slot_kind(self, values: list[Register]) -> RegisterClass:
        """The type of a slot that can hold any of these."""
        return RegisterClass()

    def new_slot(self, kind: RegisterClass) -> FrameAddress:
        return self.function.new_spill_slot()

    def move(self, result: Register, source: Register, size: int = 1) -> MachineInstr:
        return copy(result, source)

    def load(self, register: Register, slot: FrameAddress) -> list[MachineInstr]:
        return [load_word(register, slot, self.function.convention.word_bytes)]

    def store(self, register: Register, slot: FrameAddress) -> list[MachineInstr]:
        return [store_word(register, slot, self.function.convention.word_bytes)]


@dataclass
class FloatBank(Bank):
    """The floating-point registers. Each is moved and spilled whole, whatever it holds."""

    name = "f"

    @staticmethod
    def of(function: MachineFunction, costs: Costs) -> Bank:
        convention = function.convention
        saved = convention.float_saved[: convention.capacity_of("f")[1]]
        return FloatBank(function, costs, convention.float_temporaries, saved)

    @property
    def _bits(self) -> int:
        return self.function.convention.flen

    def new_slot(self, kind: RegisterClass) -> FrameAddress:
        self.function.slots.append(Slot(self._bits // 8, self._bits // 8))
        return FrameAddress("slot", len(self.function.slots) - 1)

    def move(self, result: Register, source: Register, size: int = 1) -> MachineInstr:
        return MachineInstr("fsgnj.d" if self._bits == 64 else "fsgnj.s", (result,), (source, source))

    def load(self, register: Register, slot: FrameAddress) -> list[MachineInstr]:
        return [MachineInstr(FLOAT_LOADS[self._bits], (register,), (SP,), slot, LOAD)]

    def store(self, register: Register, slot: FrameAddress) -> list[MachineInstr]:
        return [MachineInstr(FLOAT_STORES[self._bits], (), (SP, register), slot, STORE)]


@dataclass
class VectorBank(Bank):
    """The vector registers. They are allocated first, since their spills need integer registers."""

    slot_kinds: dict[FrameAddress, RegisterClass] = field(default_factory=dict)
    name = "v"
    has_groups = True

    @staticmethod
    def of(function: MachineFunction, costs: Costs) -> Bank:
        usable = tuple(register for register in _VECTOR_ORDER if register in function.convention.clobbers)
        return VectorBank(function, costs, usable)

    def size(self, value: Register) -> int:
        return self.function.classes[value].size

    def slot_kind(self, values: list[Register]) -> RegisterClass:
        return max(
            (self.function.classes[value] for value in values), key=lambda kind: kind.lanes * kind.width
        )

    def new_slot(self, kind: RegisterClass) -> FrameAddress:
        slot = FrameAddress("slot", len(self.function.slots))
        self.function.slots.append(Slot(-(-kind.lanes * kind.width // 8), _VECTOR_SLOT_ALIGN))
        self.slot_kinds[slot] = kind
        return slot

    def move(self, result: Register, source: Register, size: int = 1) -> MachineInstr:
        return vector_move(result, source, size)

    def load(self, register: Register, slot: FrameAddress) -> list[MachineInstr]:
        return self._access(register, slot, is_store=False)

    def store(self, register: Register, slot: FrameAddress) -> list[MachineInstr]:
        return self._access(register, slot, is_store=True)

    def _access(self, register: Register, slot: FrameAddress, is_store: bool) -> list[MachineInstr]:
        address = self.function.new_register()
        access = vector_access(register, address, self.slot_kinds[slot], is_store)
        return [MachineInstr("addi", (address,), (SP,), slot), access]
