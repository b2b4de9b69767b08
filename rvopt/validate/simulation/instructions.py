"""Lifts the instructions that do not transfer control."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from rvopt.ir.effects import Assembly, Effect, Intrinsic, Load, MachineEffect, Store
from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.instruction import FORMATS, Instruction
from rvopt.isel.riscv.op import A0, F0, GP, REGISTER_NAMES, SP, T1, TP, Op, Register
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import (
    Term,
    apply,
    compare,
    const,
    postorder,
    resize,
    select,
    var,
)
from rvopt.validate import abi
from rvopt.validate.machine import Machine, Step, normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.control import MILLICODE
from rvopt.validate.simulation.frames import Frame
from rvopt.validate.simulation.interface import Interface
from rvopt.validate.simulation.located import TIMED, VARIABLE_TIME
from rvopt.validate.simulation.ssa import Places, SsaBuilder
from rvopt.validate.statements import PlacedStatement

STATUS = 64  # The place of fcsr, which only an interrupt handler must keep.
_NAN = 0x7FC00000


class _Registers:
    """What `Machine` reads."""

    def __init__(self, read: Callable[[int], Term]) -> None:
        self._read = read

    def __getitem__(self, register: int) -> Term:
        return self._read(register)


class InstructionLifter:
    """It changes `places` and adds to `effects`, which are those of the current block."""

    def __init__(self, machine: Machine, interface: Interface, frame: Frame, ssa: SsaBuilder) -> None:
        self.machine, self.interface, self.frame, self.ssa = machine, interface, frame, ssa
        self.target, self.xlen, self.word = machine.target, machine.xlen, machine.target.word_bytes
        self.places: Places = {}
        self.effects: list[Effect] = []
        self.was_framed = False  # On some way here, the source's part of the frame has been made.
        self.bare: list[Term] = []  # What is used while that part is not there.
        self.registers = _Registers(self.read)

    # Registers and the frame.

    def anything(self, width: int) -> Term:
        self.effects.append(effect := self.ssa.unspecified(width))
        return effect.results[0]

    def read(self, place: int) -> Term:
        if place >= abi.STACK:
            offset = (place - abi.STACK) * self.word - self.frame.depth(self.places)
            return self._load(
                normalized(self.places[SP] + (place - abi.STACK) * self.word), self.word, offset
            )
        if not place:
            return const(0, self.xlen)
        if place not in self.places:
            self.places[place] = self.anything(abi.location_bits(place, self.target))
        return self.places[place]

    def _load(self, address: Term, size: int, offset: int) -> Term:
        if not self.frame.is_private(address, size, self.places):
            raise UnprovedError("a word that must be the code's own is outside its part of the frame")
        return self.frame.load(offset, size, self.places) or self.anything(8 * size)

    def write(self, register: Register | None, value: Term) -> None:
        if register in (GP, TP) or register in self.target.reserved:
            raise UnprovedError(f"it changes {REGISTER_NAMES[register]}")
        if register == SP:
            before = self.frame.depth(self.places)
            self.places[SP] = self.frame.realigned(value)
            # What lies below the stack pointer may change at any time.
            self.frame.forget(range(-before, -self.frame.depth(self.places)), self.places)
            self.was_framed |= -before <= self.frame.lowest_area
        elif register:
            self.places[register] = value

    def _expose(self, *terms: Term) -> None:
        """Notes that memory is used which the source knows of."""
        if self.interface.frame.areas and self.frame.lowest_area < -self.frame.depth(self.places):
            if self.was_framed:
                raise UnprovedError("it uses memory after it has given up its frame")
            self.bare += terms

    def load(self, address: Term, size: int) -> Term:
        if self.frame.is_private(address, size, self.places):
            return self._load(address, size, self.frame.offset(address) or 0)
        self._expose(address)
        result = self.ssa.variable("loaded", 8 * size)
        self.effects.append(Load(result, address, size, 1 if self.target.unaligned else size))
        return result

    def store(self, address: Term, value: Term) -> None:
        size = value.width // 8
        if self.frame.is_private(address, size, self.places):
            self.frame.store(self.frame.offset(address) or 0, value, self.places)
        else:
            self._expose(address, value)
            self.effects.append(Store(address, value, size, 1 if self.target.unaligned else size))

    # Instructions.

    def _value(self, step: Step) -> Term:
        return self.machine.value(step, self.registers)  # type: ignore[arg-type]

    def _plain(self, step: Step) -> None:
        op = step.op
        if self.interface.is_timed and step.instruction and _takes_variable_time(step.row):
            self.effects.append(Intrinsic(TIMED, (), tuple(map(self.read, op.sources))))
        if step.action == "compute":
            self.write(op.result, self._value(step))
        elif op.name == "asm":
            for each in self.interface.statements[step.offset]:
                self._statement(each)
        elif not step.instruction and op.name.startswith("cmpxchg."):
            self._opaque(replace(op, sources=op.sources[:-1]))
            self.write(op.sources[-1], self.anything(self.xlen))
        elif not step.instruction:
            self._zcmp(step)
        elif step.row.kind == "load":
            value = self.load(self._value(step), step.row.access_bytes)
            is_float = (op.result or 0) >= F0
            self.write(
                op.result, abi.boxed(value, self.target) if is_float else self.machine.loaded(step, value)
            )
        elif step.row.kind == "store":
            self.store(self._value(step), _low_bits(self.read(op.sources[1]), 8 * step.row.access_bytes))
        elif step.row.kind == "float" or op.name.startswith("fmv."):
            self._float(step)
        elif step.action == "trap":
            self.effects.append(Intrinsic("debugtrap"))
        elif self.interface.returns_by and op.name == "frcsr":
            self.write(op.result, self.read(STATUS))
        elif self.interface.returns_by and op.name == "fscsr":
            self.places[STATUS] = self.read(op.sources[0])
        else:
            self._opaque(op)

    def _opaque(self, op: Op) -> None:
        operands, result = tuple(map(self.read, op.sources)), self.ssa.variable(op.name, self.xlen)
        assert op.immediate is None or isinstance(op.immediate, int)
        self._expose(*operands)
        results = (result,) * (op.result is not None)
        self.effects.append(MachineEffect(op.name, results, operands, immediate=op.immediate))
        self.write(op.result, result)

    def _float(self, step: Step) -> None:
        row, op = step.row, step.op
        values = list(map(self.read, op.sources))
        result_bits, *bits = row.floating or (0,) * len(FORMATS[row.format].registers)
        if op.name.startswith("fmv."):
            value = resize(_low_bits(values[0], result_bits or bits[0]), result_bits or self.xlen, "sext")
        else:
            operands = (self._unboxed(each, n) if n else each for each, n in zip(values, bits, strict=True))
            wide = [resize(each, width) for each, width in zip(operands, row.operand_widths, strict=True)]
            is_copy = op.name.startswith("fsgnj.") and values[0] is values[1]
            value = resize(wide[0] if is_copy else row.meaning(*wide), result_bits or self.xlen)
            if not op.name.startswith("fsgnj"):
                self.places.pop(STATUS, None)
        self.write(op.result, abi.boxed(value, self.target) if result_bits else value)

    def _unboxed(self, value: Term, bits: int) -> Term:
        if bits == value.width or (value.op == "concat" and value.args[0] is const(-1, value.width - bits)):
            return _low_bits(value, bits)
        is_boxed = compare("eq", resize(apply("lshr", value, bits), bits), -1)
        return select(is_boxed, resize(value, bits), _NAN)

    def _zcmp(self, step: Step) -> None:
        op = step.op
        if op.name.startswith("cm.mv"):
            pairs = list(zip(op.sources, (A0, A0 + 1), strict=True))
            for to, value in [
                (a, self.read(b)) for a, b in (pairs if op.name == "cm.mvsa01" else map(reversed, pairs))
            ]:
                self.write(to, value)
            return
        assert isinstance(op.immediate, int)
        saved = zcmp.SAVED[zcmp.SAVED.index(op.sources[0]) :: -1]
        self._push(saved, op.immediate) if op.name == "cm.push" else self._pop(saved, op.immediate)
        if op.name == "cm.popretz":
            self.write(A0, const(0, self.xlen))

    def _push(self, registers: Sequence[Register], size: int) -> None:
        """The first goes at the top."""
        top = self.places[SP]
        self.write(SP, normalized(top - size))
        for index, register in enumerate(registers, 1):
            self.store(normalized(top - index * self.word), self.read(register))

    def _pop(self, registers: Sequence[Register], size: int) -> None:
        top = normalized(self.places[SP] + size)
        for index, register in enumerate(registers, 1):
            self.write(register, self.load(normalized(top - index * self.word), self.word))
        self.write(SP, top)

    def _millicode(self, name: str) -> bool:
        """libgcc's routines save all the registers for which their bytes have room."""
        if not (found := MILLICODE.fullmatch(name)) or name in self.machine.image.defined:
            return False
        saved, unit = (
            zcmp.SAVED[: 3 if abi.is_embedded(self.target) else None],
            abi.stack_alignment(self.target),
        )
        size = self.word * (len(saved) if abi.is_embedded(self.target) else int(found[2]) + 1)
        size += -size % unit
        (self._push if found[1] == "save" else self._pop)(saved[: size // self.word], size)
        self.places.pop(T1, None)
        return True

    def _statement(self, placed: PlacedStatement) -> None:
        wanted = placed.statement
        outputs, inputs = placed.registers[: len(wanted.results)], placed.registers[len(wanted.results) :]
        operands = tuple(map(self.read, inputs))
        self._expose(*operands)
        results = tuple(self.ssa.variable("asm", abi.location_bits(each, self.target)) for each in outputs)
        self.effects.append(Assembly("asm", results, operands, statement=wanted))
        for register in wanted.clobbers:
            self.places.pop(register, None)
        for register, result in zip(outputs, results, strict=True):
            self.write(register, result)


@cache
def _takes_variable_time(row: Instruction) -> bool:
    if row.kind != "compute":
        return row.kind == "float"
    meaning = row.meaning(*(var(name, row.xlen) for name in row.operands))
    return any(term.op in VARIABLE_TIME for term in postorder([meaning]))


def _low_bits(value: Term, bits: int) -> Term:
    return (
        value.args[1] if value.op == "concat" and value.args[1].width == bits else fold(resize(value, bits))
    )
