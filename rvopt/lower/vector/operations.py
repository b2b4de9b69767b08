"""The effect that carries a vector instruction through the scalar passes, and its machine instruction.

The scalar passes see only its scalar operands. They may copy it with its block, so a vector variable may
be written in several places until `ssa.py` renames it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rvopt.ir.effects import VectorEffect
from rvopt.isel.riscv.op import Register
from rvopt.isel.riscv.vector.forms import forms
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import VectorInfo, VectorNeed
from rvopt.mir.instruction import (
    LOAD,
    ORDERED,
    PURE,
    STORE,
    UNCONSTRAINED,
    Binding,
    Constraints,
    MachineInstr,
    Ordering,
    copy,
)
from rvopt.mir.registers import V0, RegisterClass
from rvopt.mir.vectors import access_form
from rvopt.rewrite.term import Term, resize, var

Variable = tuple[str, int, int]  # A vector's name, lane width and lane count.
Overlap = Literal["by width", "none", "any"]


@dataclass(frozen=True)
class VectorOperation(VectorEffect):
    """Its name is a mnemonic; or `copy`; or `send` or `receive`, for the vectors of the next call or return,
    or of the last call or the entry. The fields are plain values, so that the IR's text can hold them."""

    vector: Variable | None = None  # The result.
    sources: tuple[Variable | int | None, ...] = ()  # In assembly's order. None is the next scalar operand.
    need: tuple[Any, ...] = ()  # Of a `VectorNeed`.
    mask: Variable | None = None
    tied: Variable | None = None  # The value that the result starts as.
    rounding: int | None = None
    overlap: Overlap = "by width"  # Of its result with its sources.
    ordering: int = 0
    bindings: tuple[tuple[int, Variable], ...] = ()  # With each one's register.

    @property
    def reads(self) -> list[Variable]:
        return [each for each in (*self.sources, self.mask, self.tied) if isinstance(each, tuple)]


def _variable(term: Term | None) -> Variable | None:
    return (term.name, term.width, term.lanes) if term and term.lanes else None


def operation(
    name: str,
    result: Term | None,
    sources: Sequence[Term | int],
    unit: Unit,
    need: VectorNeed,
    mask: Term | None = None,
    tied: Term | None = None,
    rounding: int | None = None,
    overlap: Overlap = "by width",
    ordering: Ordering = PURE,
) -> VectorOperation:
    scalars = (each for each in sources if isinstance(each, Term) and not each.lanes)
    return VectorOperation(
        name,
        (result,) if result and not result.lanes else (),
        tuple(resize(each, min(each.width, unit.xlen)) for each in scalars),
        is_access="(rs1)" in forms()[name].syntax,
        vector=_variable(result),
        sources=tuple(each if isinstance(each, int) else _variable(each) for each in sources),
        need=tuple(need),
        mask=_variable(mask),
        tied=_variable(tied),
        rounding=rounding,
        overlap=overlap,
        ordering=int(ordering),
    )


def access(
    vector: Term,
    address: Term,
    unit: Unit,
    is_store: bool = False,
    volatile: bool = False,
    mask: Term | None = None,
    tied: Term | None = None,
) -> VectorOperation:
    name, need = access_form(vector.lanes, vector.width, is_store)
    result, sources = (None, [vector, address]) if is_store else (vector, [address])
    ordering = ORDERED if volatile else STORE if is_store else LOAD
    return operation(
        name, result, sources, unit, need._replace(keeps_masked=bool(tied)), mask, tied, ordering=ordering
    )


def vector_copy(result: Term, source: Term) -> VectorOperation:
    """The two may differ in type. The result is then another view of the source's first bits."""
    return VectorOperation(
        "copy", vector=_variable(result), sources=(_variable(source),), need=tuple(VectorNeed())
    )


def passing(name: Literal["send", "receive"], values: Iterable[tuple[int, Term]]) -> list[VectorOperation]:
    bindings = tuple((register, (term.name, term.width, term.lanes)) for register, term in values)
    return [VectorOperation(name, bindings=bindings)] if bindings else []


def register_class(variable: Variable, unit: Unit) -> RegisterClass:
    return RegisterClass("v", unit.registers(var(*variable)), variable[2], variable[1])


class VectorRegisters:
    """Gives each vector variable a virtual register of a machine function."""

    def __init__(self, function: MachineFunction, unit: Unit) -> None:
        self.function, self.unit = function, unit
        self.registers: dict[Variable, Register] = {}

    def of(self, variable: Variable) -> Register:
        if variable not in self.registers:
            self.registers[variable] = self.function.new_register(register_class(variable, self.unit))
        return self.registers[variable]

    def bindings(self, effect: VectorOperation) -> tuple[Binding, ...]:
        return tuple((V0 + register, self.of(variable)) for register, variable in effect.bindings)

    def instruction(
        self, effect: VectorOperation, results: tuple[Register, ...], operands: Sequence[Register]
    ) -> MachineInstr:
        """Given the registers of its scalar results and operands."""
        if effect.name == "copy" and effect.vector:
            return copy(self.of(effect.vector), self.of(effect.reads[0]))
        read = [each for each in effect.sources if not isinstance(each, int)] + [effect.mask] * bool(
            effect.mask
        )
        scalars = iter(operands)
        uses = tuple(
            self.of(each) if each else next(scalars) for each in read + [effect.tied] * bool(effect.tied)
        )
        early = tuple(index for index, each in enumerate(read) if each and self._must_be_apart(effect, each))
        fixed = tuple(V0 if at == len(read) - 1 else None for at in range(len(uses))) if effect.mask else ()
        numbers = tuple(each if isinstance(each, int) else None for each in effect.sources)
        rules = Constraints((), fixed, len(read) if effect.tied else None, early)
        return MachineInstr(
            effect.name,
            (self.of(effect.vector),) if effect.vector else results,
            uses,
            VectorInfo(numbers, VectorNeed(*effect.need), bool(effect.mask), effect.rounding),
            Ordering(effect.ordering),
            UNCONSTRAINED if rules == UNCONSTRAINED else rules,
        )

    def _must_be_apart(self, effect: VectorOperation, source: Variable) -> bool:
        """Of sources at another width, only a wider one may be overwritten, and only at its start.

        That makes the instruction agnostic whatever vtype says, so it cannot keep old lanes.
        """
        if not effect.vector or effect.overlap != "by width":
            return bool(effect.vector) and effect.overlap == "none"
        made, read = register_class(effect.vector, self.unit), register_class(source, self.unit)
        return (
            read.size < made.size
            or read.width < made.width
            or (read.width > made.width and bool(effect.tied))
        )
