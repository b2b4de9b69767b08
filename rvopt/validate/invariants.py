"""What the machine's state should be at each landmark, in terms of the source's variables.

All of this is a guess made from the back end's hints. A wrong hint fails the proof; it cannot make one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rvopt.isel.riscv.op import A0, FP, RA, SP, ZERO, FrameAddress, Op, Register, SymbolPart
from rvopt.isel.riscv.pool import pooled_value
from rvopt.isel.riscv.table import instructions
from rvopt.lower.selection import Lowered
from rvopt.midend.addresses import INCOMING, OUTGOING
from rvopt.mir.function import CallOp, Landmark, Pick, Stacked, Step
from rvopt.rewrite.term import Term, const, slot, symbol
from rvopt.validate import abi
from rvopt.validate.guards import choose, truth
from rvopt.validate.machine import low_part, meaning, tidy
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import call_routine
from rvopt.validate.words import Words


@dataclass(frozen=True)
class Invariant:
    block: int
    registers: dict[Register, Term]
    cells: dict[int, Term]  # Words of the frame, by their offset from the caller's SP.


class Invariants:
    def __init__(self, lowered: Lowered, words: Words) -> None:
        self._words, self._machine = words, words.machine
        self._rows = instructions(self._machine.target)
        self._has_frame_pointer = "frame-pointer" in lowered.function.attributes
        self._terms: dict[Register, Term] = {ZERO: const(0, self._machine.xlen)}
        for variable, register in lowered.registers.items():
            self._terms.setdefault(register, lowered.meanings.get(variable, variable))
        self._definitions: dict[Register, Step] = {
            result: step
            for block in lowered.function.blocks.values()
            for step in block.steps
            for result in _results(step)
        }

    def at(self, landmark: Landmark) -> Invariant:
        first = self._words.first_registers
        kept = (RA, *abi.preserved(self._machine.target))
        registers = {register: first[register] for register in kept if register not in landmark.saved}
        registers[SP] = tidy(first[SP] - landmark.depth)
        if self._has_frame_pointer and FP in landmark.saved:
            registers[FP] = tidy(first[SP] - self._words.variadic_bytes)
        cells = {offset: first[register] for register, offset in landmark.saved.items()}
        for value, places in landmark.places.items():
            for place in places:
                if isinstance(place, Stacked):
                    below = landmark.depth if place.base == SP else self._words.variadic_bytes
                    cells[place.offset - below] = self._term(value)
                elif place != ZERO:
                    registers[place] = self._term(value)
        return Invariant(landmark.block, registers, cells)

    def _term(self, wanted: Register) -> Term:
        """A value that no variable names is what its instruction makes of others."""
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in self._terms:
                pending.pop()
            elif value not in self._definitions or len(pending) > len(self._definitions) * 4:
                raise UnprovedError("the back end does not say what a register holds")
            elif missing := [each for each in _sources(self._definitions[value]) if each not in self._terms]:
                pending += missing
            else:
                self._terms[value] = self._result(self._definitions[value], value)
        return self._terms[wanted]

    def _result(self, step: Step, value: Register) -> Term:
        terms, xlen = self._terms, self._machine.xlen
        if isinstance(step, Pick):
            test = meaning(
                self._rows[step.condition.name], [terms[step.condition.left], terms[step.condition.right]]
            )
            _, then, otherwise = next(choice for choice in step.choices if choice[0] == value)
            return choose(truth(test), terms[then], terms[otherwise])
        if isinstance(step, CallOp):
            registers = [terms[dict(step.arguments).get(register, ZERO)] for register in range(32)]
            call_routine(
                str(step.callee), registers, self._machine.target, self._machine.unknown, "in a hint"
            )
            return registers[A0]
        immediate = step.immediate
        if isinstance(immediate, FrameAddress):
            area = {"slot": immediate.index, "incoming": INCOMING, "outgoing": OUTGOING}[immediate.area]
            return slot(area, xlen) + immediate.offset
        if isinstance(immediate, SymbolPart):
            if step.name == "ld" and (pooled := pooled_value(immediate.symbol)) is not None:
                return const(pooled, xlen)
            address = symbol(immediate.symbol, xlen) + immediate.offset
            if immediate.part != "lo":
                return address if immediate.part == "whole" else address - low_part(address)
            return terms[step.sources[0]] + low_part(address)
        if step.name == "mv":
            return terms[step.sources[0]]
        row = self._rows.get(step.name)
        if row is None or row.kind != "compute" or not isinstance(immediate, int | None):
            raise UnprovedError("the back end does not say what a register holds")
        sources = iter(step.sources)
        return meaning(
            row,
            [const(immediate or 0, xlen) if name == "imm" else terms[next(sources)] for name in row.operands],
        )


def _results(step: Step) -> Iterator[Register]:
    if isinstance(step, Pick):
        yield from (choice[0] for choice in step.choices)
    elif isinstance(step, CallOp):
        yield from (value for _, value in step.results)
    elif step.result is not None:
        yield step.result


def _sources(step: Step) -> list[Register]:
    if isinstance(step, Op):
        return [source for source in step.sources if source != SP]
    if isinstance(step, CallOp):
        return [value for _, value in step.arguments]
    return [
        step.condition.left,
        step.condition.right,
        *(each for choice in step.choices for each in choice[1:]),
    ]
