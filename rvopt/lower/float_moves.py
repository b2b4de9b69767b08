"""The moves between the integer and the floating-point registers, while the machine IR is built.

A word is in an integer register, and is moved for each instruction that wants it in the other bank. The pass
`select-banks` removes most of those moves. Only a double on RV32 starts in a floating-point register.
"""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.ir.function import Slot
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.op import SP, ZERO, Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import FrameAddress
from rvopt.mir.instruction import FROM_FLOAT, LOAD, STORE, TO_FLOAT, MachineInstr, load_word, store_word
from rvopt.mir.registers import FLOATS, INTEGER
from rvopt.rewrite.term import Term


class FloatMoves:
    def __init__(self, function: MachineFunction, target: Target) -> None:
        self._function, self._xlen = function, target.xlen
        self._origins: dict[tuple[Register, int], Register] = {}  # Of the words that were moved out.
        self._slot: int | None = None
        self._stored: MachineInstr | None = None  # The latest store of a double to that slot.

    def register_for(self, term: Term) -> Register:
        return self._function.new_register(FLOATS[64] if term.width > self._xlen else INTEGER)

    def as_value(self, register: Register, instrs: list[MachineInstr]) -> Register:
        """The register that stands for a result's term."""
        bits = self._function.classes.get(register, INTEGER).width
        if not 0 < bits <= self._xlen:
            return register
        word = self._function.new_register()
        self._origins[word, bits] = register
        instrs.append(MachineInstr(FROM_FLOAT[bits], (word,), (register,)))
        return word

    def in_format(self, value: Register, bits: int, instrs: list[MachineInstr]) -> Register:
        """A value in a floating-point register, with a type of these bits; for 0, as it is."""
        if not bits or value in self._function.classes:
            return value
        if origin := self._origins.get((value, bits)):
            return origin
        assert bits <= self._xlen or value == ZERO
        result = self._function.new_register(FLOATS[bits])
        instrs.append(MachineInstr(TO_FLOAT[bits] if bits <= self._xlen else "fcvt.d.w", (result,), (value,)))
        return result

    def compute(self, row: Instruction, sources: Sequence[Register], instrs: list[MachineInstr]) -> Register:
        made, *read = row.floating or (0,) * (1 + len(sources))
        uses = tuple(self.in_format(value, bits, instrs) for value, bits in zip(sources, read, strict=True))
        result = self._function.new_register(FLOATS[made] if made else INTEGER)
        instrs.append(MachineInstr(row.name, (result,), uses))
        return self.as_value(result, instrs)

    def cross(self, name: str, sources: Sequence[Register], instrs: list[MachineInstr]) -> Register:
        """On RV32, a double from its words or a word of a double, by way of a slot."""
        if self._slot is None:
            self._slot = len(self._function.slots)
            self._function.slots.append(Slot(8, 8))
        low, high = (FrameAddress("slot", self._slot, offset) for offset in (0, 4))
        if name == "float.pair":
            result, self._stored = self._function.new_register(FLOATS[64]), None
            instrs += store_word(sources[1], low, 4), store_word(sources[0], high, 4)
            instrs.append(MachineInstr("fld", (result,), (SP,), low, LOAD))
            return result
        store = MachineInstr("fsd", (), (SP, self.in_format(sources[0], 64, instrs)), low, STORE)
        if store != self._stored or store not in instrs[-8:]:
            self._stored = store
            instrs.append(store)
        instrs.append(
            load_word(result := self._function.new_register(), high if name == "float.high" else low, 4)
        )
        return result
