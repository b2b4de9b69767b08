"""Builds the machine IR, in SSA form, from blocks whose terms are selected instructions."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import assert_never

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Assembly, Call, Effect, Intrinsic, Load, MachineEffect, Passed, Store
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, Return, Switch, edges
from rvopt.isel.riscv.costs import MNEMONICS
from rvopt.isel.riscv.op import FP, GP, RA, REGISTER_NAMES, SP, T1, TP, ZERO, Register
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.timing import is_variable_time_vector
from rvopt.lower.inline_assembly import assembly_instruction
from rvopt.lower.jump_tables import table_name
from rvopt.lower.legalize_types import register_of
from rvopt.lower.mir_values import PICKS, ValueBuilder
from rvopt.lower.regions import RegionMap
from rvopt.lower.vector.operations import VectorOperation, VectorRegisters
from rvopt.lower.vector.ssa import construct_ssa
from rvopt.midend.context import Context
from rvopt.mir.frame import interrupt_return, return_address_slot
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import Callee, FrameAddress, JumpTable
from rvopt.mir.instruction import (
    COMPARE_EXCHANGES,
    FLOAT_LOADS,
    FLOAT_STORES,
    FROM_FLOAT,
    LOAD,
    LOADS,
    ORDERED,
    PURE,
    STORE,
    STORES,
    UNCONSTRAINED,
    Binding,
    Constraints,
    MachineInstr,
    load_word,
    transfer,
)
from rvopt.mir.registers import FLOATS
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.term import Term

_MNEMONICS = {"trap": "unimp", "debugtrap": "ebreak"} | MNEMONICS


def _at(instr: MachineInstr, location: int | None) -> MachineInstr:
    return instr if location is None or instr.location is not None else replace(instr, location=location)


class MirBuilder(ValueBuilder):
    """`registers` has the register of each variable once `build` has run."""

    def __init__(self, function: Function, cut: RegionMap, analyses: CfgAnalyses, context: Context) -> None:
        super().__init__(function, cut, analyses, context)
        self.blocks = {
            label: MachineBlock(label, frequency=analyses.frequency[label])
            for label in analyses.dominators.order
        }
        self.vectors = VectorRegisters(self.machine, Unit.of(context.target))
        self.sent: tuple[Binding, ...] = ()  # The vectors for the next call or return.

    def build(self) -> MachineFunction:
        machine, parameters = self.machine, self._bind(self.function.parameters)
        machine.blocks = list(self.blocks.values())
        for label, block in self.blocks.items():
            block.parameters = list(map(self._define, self.cut.blocks[label].parameters))
        entry = machine.blocks[0].instrs
        entry.append(transfer("entry", defs=[each for each in parameters if each[0] != RA]))
        self._receive(self.function.parameters, parameters, entry)
        if (link := dict(parameters).get(RA)) is not None:
            entry.append(load_word(link, return_address_slot(machine), self.context.word_bytes))
            machine.attributes |= {"return-address"}
        for label in self.blocks:
            self.label = label
            self._block(self.cut.blocks[label])
        if "frame-pointer-if-calls" in machine.attributes and any(block.calls for block in machine.blocks):
            machine.attributes |= {"frame-pointer"}
        if machine.values_in("v"):
            construct_ssa(machine)
        return machine

    def _define(self, variable: Term) -> Register:
        self.registers[variable] = register = self.floats.register_for(variable)
        return register

    def _bind(self, values: tuple[Passed, ...]) -> tuple[Binding, ...]:
        return tuple((register_of(value), self._result(value.term, value.floating)) for value in values)

    def _result(self, variable: Term, floating: int) -> Register:
        return self.machine.new_register(FLOATS[floating]) if floating else self._define(variable)

    def _receive(
        self, values: tuple[Passed, ...], bound: tuple[Binding, ...], instrs: list[MachineInstr]
    ) -> None:
        for value, (_, register) in zip(values, bound, strict=True):
            self.registers[value.term] = self.floats.as_value(register, instrs)

    def _pass(self, values: tuple[Passed, ...]) -> tuple[Binding, ...]:
        vectors, self.sent = self.sent, ()
        return *(
            (register_of(value), self._operand(value.term, value.floating)) for value in values
        ), *vectors

    def _block(self, block: Block) -> None:
        self.instrs, self.values, self.constants = self.blocks[self.label].instrs, {}, {}
        self.selects = defaultdict(list)
        for term in self.terms[self.label]:
            if term.op in PICKS:
                self.selects[term.args[0]].append(term)
        for effect in block.effects:
            first = len(self.instrs)
            self._effect(effect)
            self._locate(first, effect.location)
        first, made = len(self.instrs), self.blocks[self.label]
        for name, term in self.cut.exports[self.label].items():
            self.registers[name] = self._value(term)
        self._terminate(block, made)
        self._locate(first, block.terminator.location)
        made.terminator = _at(made.terminator, block.terminator.location)

    def _locate(self, first: int, location: int | None) -> None:
        """The instructions that compute a step's operands have its location."""
        if location is not None:
            self.instrs[first:] = [_at(instr, location) for instr in self.instrs[first:]]

    # Effects and terminators.

    def _effect(self, effect: Effect) -> None:
        match effect:
            case Load():
                is_double = effect.size > self.context.word_bytes
                bases, offset = self._load_address(effect.address, has_spare=not is_double)
                name = LOADS[effect.size, effect.signed or effect.size >= self.context.word_bytes]
                name = FLOAT_LOADS[64] if is_double else name
                ordering = ORDERED if effect.volatile else LOAD
                self.instrs.append(
                    MachineInstr(name, (self._define(effect.result),), bases, offset, ordering)
                )
            case Store():
                is_double = effect.size > self.context.word_bytes
                value, name = self._operand(effect.value, 64 * is_double), STORES[effect.size]
                name = FLOAT_STORES[64] if is_double else name
                base, offset = self._address(effect.address)
                ordering = ORDERED if effect.volatile else STORE
                self.instrs.append(MachineInstr(name, (), (base, value), offset, ordering))
                if isinstance(offset, FrameAddress) and offset.area == "outgoing":
                    self.machine.outgoing_bytes = max(
                        self.machine.outgoing_bytes, offset.offset + effect.size
                    )
            case Call():
                callee = effect.callee.name if effect.callee.op == "symbol" else self._value(effect.callee)
                arguments = self._pass(effect.arguments)
                convention = self.context.conventions[effect.convention]
                results = self._bind(effect.results)
                self._call(transfer("call", arguments, results, callee, convention))
                self._receive(effect.results, results, self.instrs)
            case Assembly():
                self._assembly(effect)
            case MachineEffect():
                self._machine_effect(effect)
            case Intrinsic() if effect.name.endswith("_register"):
                self._named_register(effect)
            case VectorOperation():
                self._vector(effect)
            case Intrinsic():
                uses = tuple(map(self._value, effect.operands))
                defs = tuple(map(self._define, effect.results))
                align = max(effect.aligns, default=1) if effect.name == "alloca" else None
                ordering = PURE if effect.name in MNEMONICS else ORDERED
                self.instrs.append(MachineInstr(self._mnemonic(effect), defs, uses, align, ordering))
            case _:
                assert_never(effect)

    def _assembly(self, effect: Assembly) -> None:
        statement = effect.statement
        uses = [
            self._operand(term, each.floating and max(each.floating, 32))
            for term, each in zip(effect.operands, statement.operands, strict=True)
        ]
        defs = [
            self._result(term, each.floating and max(each.floating, 32))
            for term, each in zip(effect.results, statement.results, strict=True)
        ]
        self.instrs.append(assembly_instruction(statement, defs, uses, self.convention))
        for term, register in zip(effect.results, defs, strict=True):
            self.registers[term] = self.floats.as_value(register, self.instrs)

    def _machine_effect(self, effect: MachineEffect) -> None:
        name, uses = effect.name, tuple(map(self._value, effect.operands))
        rules = Constraints(early_clobber=(0, 1, 2)) if name in COMPARE_EXCHANGES else UNCONSTRAINED
        if rules is UNCONSTRAINED and (name not in self.costs.rows or self.costs.rows[name].custom):
            raise InputError(f"the code needs the instruction {name}, which this target lacks")
        defs = tuple(map(self._define, effect.results))
        self.instrs.append(MachineInstr(name, defs, uses, effect.immediate, ORDERED, rules))

    def _named_register(self, effect: Intrinsic) -> None:
        register, is_read = effect.operands[0].value, effect.name == "read_register"
        if register == FP and register not in self.convention.reserved:
            self.machine.attributes |= {"frame-pointer"}
        elif register not in (ZERO, SP, GP, TP, *self.convention.reserved):
            name = REGISTER_NAMES[register]
            raise InputError(f"the register variable in {name} needs that reserved, by -ffixed-x{register}")
        result, source = (
            (self._define(effect.results[0]), register)
            if is_read
            else (register, self._value(effect.operands[1]))
        )
        self.instrs.append(MachineInstr("addi", (result,), (source,), 0, ORDERED))

    def _vector(self, effect: VectorOperation) -> None:
        if effect.name == "send":
            self.sent = self.vectors.bindings(effect)
        elif effect.name == "receive":
            at = max(index for index, instr in enumerate(self.instrs) if instr.is_transfer)
            instr, (fixed, values) = self.instrs[at], zip(*self.vectors.bindings(effect), strict=True)
            rules = replace(instr.constraints, fixed_defs=instr.constraints.fixed_defs + fixed)
            self.instrs[at] = replace(instr, defs=instr.defs + values, constraints=rules)
        elif self.context.options.constant_time and is_variable_time_vector(effect.name):
            raise UnsupportedError(
                f"constant-time code would need {effect.name}, which the source does not have"
            )
        else:
            operands = list(map(self._value, effect.operands))
            self.instrs.append(
                self.vectors.instruction(effect, tuple(map(self._define, effect.results)), operands)
            )

    def _mnemonic(self, effect: Intrinsic) -> str:
        name = _MNEMONICS.get(effect.name, effect.name)
        if effect.name in MNEMONICS and name not in self.costs.available:
            raise UnsupportedError(f"constant-time code cannot do without {name}, which this target lacks")
        return name

    def _terminate(self, block: Block, made: MachineBlock) -> None:
        def way(edge: Edge) -> tuple[MachineBlock, tuple[Register, ...]]:
            return self.blocks[edge.target], tuple(map(self._copied, edge.arguments))

        match end := block.terminator:
            case Jump():
                made.jump_to(*way(end.edge))
            case Branch():
                name, compared = self._comparison(end.condition)
                made.terminator = MachineInstr(name, (), compared, None, ORDERED)
                taken = self.analyses.probabilities[self.label][0]
                made.connect(*way(end.then), taken)
                made.connect(*way(end.otherwise), 1 - taken)
            case Switch():
                address, ways = self._value(end.value), list(map(way, edges(end)))
                distinct = {each: index for index, each in enumerate(dict.fromkeys(ways))}
                table = JumpTable(
                    table_name(self.function.name, self.label), tuple(map(distinct.__getitem__, ways))
                )
                made.terminator = MachineInstr("jump_table", (), (address,), table, ORDERED)
                for each in distinct:
                    made.connect(*each, 1 / len(distinct))
            case Return():
                effects = [
                    each
                    for each in block.effects
                    if not (isinstance(each, VectorOperation) and each.bindings)
                ]
                made.terminator = self._return(self._pass(end.values), effects[-1] if effects else None)

    def _return(self, values: tuple[Binding, ...], last: Effect | None) -> MachineInstr:
        if name := interrupt_return(self.machine):
            return replace(transfer("ret"), immediate=name)
        calls = (each for each in reversed(self.instrs) if each.name not in FROM_FLOAT.values())
        call = next(calls, None)
        may_jump = call is self.routine or (isinstance(last, Call) and last.tail)
        if "no-tail-calls" in self.function.attributes or T1 in self.convention.reserved:
            may_jump = isinstance(last, Call) and last.tail == "must"
        if may_jump and call and isinstance(call.immediate, Callee):
            results = set(zip(call.constraints.fixed_defs, call.defs, strict=True))
            if results.issuperset(values) and call.clobbers <= self.convention.clobbers:
                while self.instrs.pop().name != "call":
                    pass
                if isinstance(last, Call) and last.tail == "must":
                    self.machine.attributes |= {"must-tail"}
                rules = replace(call.constraints, fixed_defs=(), clobbers=frozenset())
                return replace(call, name="tail", defs=(), constraints=rules)
        if isinstance(last, Call) and last.tail == "must":
            raise UnsupportedError("the result of a musttail call must be returned as it is")
        return transfer("ret", values)
