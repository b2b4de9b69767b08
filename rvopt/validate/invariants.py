"""What the machine's state should be at each cut point, in terms of the source's variables.

All of this is a guess made from the back end's hints. A wrong hint fails the proof; it cannot make one.
"""

from __future__ import annotations

from dataclasses import dataclass

from rvopt.isel.riscv.op import A0, FP, RA, SP, ZERO, Register, SymbolPart
from rvopt.isel.riscv.pool import pooled_value
from rvopt.isel.riscv.table import instructions
from rvopt.lower.selection import Lowered
from rvopt.midend.addresses import INCOMING, OUTGOING
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import Callee, CutPoint, FrameAddress, StackWord
from rvopt.mir.instruction import PURE, MachineInstr
from rvopt.rewrite.term import Term, const, slot, symbol
from rvopt.validate import abi
from rvopt.validate.guards import choose, truth
from rvopt.validate.machine import low_part, meaning, normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import call_routine
from rvopt.validate.words import Words


@dataclass(frozen=True)
class Invariant:
    block: int
    registers: dict[Register, Term]
    cells: dict[int, Term]  # Words of the frame, by their offset from the caller's SP.


class Invariants:
    def __init__(self, lowered: Lowered, ssa: MachineFunction, words: Words) -> None:
        self._words, self._machine = words, words.machine
        self._rows = instructions(self._machine.target)
        self._has_frame_pointer = "frame-pointer" in ssa.attributes
        self._terms: dict[Register, Term] = {ZERO: const(0, self._machine.xlen)}
        for variable, register in lowered.registers.items():
            self._terms.setdefault(register, lowered.meanings.get(variable, variable))
        self._definitions = {result: instr for instr in ssa.instructions() for result in instr.defs}

    def at(self, cut: CutPoint) -> Invariant:
        first = self._words.first_registers
        kept = (RA, *abi.preserved(self._machine.target))
        registers = {register: first[register] for register in kept if register not in cut.saved}
        registers[SP] = normalized(first[SP] - cut.depth)
        if self._has_frame_pointer and FP in cut.saved:
            registers[FP] = normalized(first[SP] - self._words.variadic_bytes)
        cells = {offset: first[register] for register, offset in cut.saved.items()}
        for value, places in cut.places.items():
            for place in places:
                if isinstance(place, StackWord):
                    below = cut.depth if place.base == SP else self._words.variadic_bytes
                    cells[place.offset - below] = self._term(value)
                elif isinstance(place, Register) and place != ZERO:
                    registers[place] = self._term(value)
        return Invariant(cut.block, registers, cells)

    def _term(self, wanted: Register) -> Term:
        """A value that no variable names is what its instruction makes of others."""
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in self._terms:
                pending.pop()
            elif value not in self._definitions or len(pending) > len(self._definitions) * 4:
                raise UnprovedError("the back end does not say what a register holds")
            elif missing := [
                each for each in self._definitions[value].uses if each != SP and each not in self._terms
            ]:
                pending += missing
            else:
                self._terms[value] = self._result(self._definitions[value], value)
        return self._terms[wanted]

    def _result(self, instr: MachineInstr, value: Register) -> Term:
        terms, xlen = self._terms, self._machine.xlen
        if instr.name == "select":
            test = meaning(self._rows[str(instr.immediate)], [terms[each] for each in instr.operated])
            _, then, otherwise = next(choice for choice in instr.choices if choice[0] == value)
            return choose(truth(test), terms[then], terms[otherwise])
        if isinstance(instr.immediate, Callee):
            arguments = dict(zip(instr.constraints.fixed_uses, instr.uses, strict=True))
            registers = [terms[arguments.get(register, ZERO)] for register in range(32)]
            call_routine(
                str(instr.immediate.symbol),
                registers,
                self._machine.target,
                self._machine.unknown,
                "in a hint",
            )
            return registers[A0]
        immediate = instr.immediate
        if isinstance(immediate, FrameAddress) and instr.ordering is PURE:
            area = {"slot": immediate.index, "incoming": INCOMING, "outgoing": OUTGOING}[immediate.area]
            return slot(area, xlen) + immediate.offset
        if isinstance(immediate, SymbolPart):
            if instr.name == "ld" and (pooled := pooled_value(immediate.symbol)) is not None:
                return const(pooled, xlen)
            address = symbol(immediate.symbol, xlen) + immediate.offset
            if immediate.part != "lo":
                return address if immediate.part == "whole" else address - low_part(address)
            return terms[instr.uses[0]] + low_part(address)
        if instr.name == "mv":
            return terms[instr.uses[0]]
        row = self._rows.get(instr.name)
        if row is None or row.kind != "compute" or not isinstance(immediate, int | None):
            raise UnprovedError("the back end does not say what a register holds")
        sources = iter(instr.uses)
        return meaning(
            row,
            [const(immediate or 0, xlen) if name == "imm" else terms[next(sources)] for name in row.operands],
        )
