"""Builds the machine IR, in SSA form, from blocks whose terms are selected instructions."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import assert_never

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Assembly, Call, Effect, Intrinsic, Load, MachineEffect, Passed, Store
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, Return, Switch, edges, operands
from rvopt.ir.module import tls_model
from rvopt.isel.meaning import FLOAT_PSEUDOS
from rvopt.isel.riscv.costs import MNEMONICS
from rvopt.isel.riscv.op import FP, GP, RA, REGISTER_NAMES, SP, T1, TP, ZERO, Register, SymbolPart
from rvopt.isel.riscv.pool import pool_symbol, pooled_bytes
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.timing import is_variable_time, is_variable_time_vector
from rvopt.lower.float_moves import FloatMoves
from rvopt.lower.inline_assembly import assembly_instruction
from rvopt.lower.jump_tables import table_name
from rvopt.lower.legalize_types import register_of
from rvopt.lower.regions import RegionMap
from rvopt.lower.vector.operations import VectorOperation, VectorRegisters
from rvopt.lower.vector.ssa import construct_ssa
from rvopt.midend.addresses import (
    INCOMING,
    OUTGOING,
    fits_immediate,
    leaf_alignment,
    split_offset,
    takes_offset,
)
from rvopt.midend.context import Context
from rvopt.mir.frame import interrupt_return, return_address_slot
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import Callee, FrameAddress, Immediate, JumpTable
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
from rvopt.mir.registers import FLOATS, INTEGER, RegisterClass
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.term import Term, postorder, symbol

_MNEMONICS = {"trap": "unimp", "debugtrap": "ebreak"} | MNEMONICS
_MOST_SIBLING_WORK = 32  # Terms computed early so that a select can share another's branch.


_PICKS = ("rv.pick", "rv.float.pick")


def _at(instr: MachineInstr, location: int | None) -> MachineInstr:
    return instr if location is None or instr.location is not None else replace(instr, location=location)


class MirBuilder:
    """`registers` has the register of each variable once `build` has run."""

    def __init__(self, function: Function, cut: RegionMap, analyses: CfgAnalyses, context: Context) -> None:
        self.function, self.cut, self.analyses, self.context = function, cut, analyses, context
        self.costs = context.costs
        self.registers: dict[Term, Register] = {}
        self.convention = context.conventions[function.convention]
        self.machine = MachineFunction(
            function.name,
            self.convention,
            slots=list(context.slots),
            first_variadic=context.first_variadic,
            attributes=function.attributes,
            next_label=max(cut.blocks) + 1,
        )
        self.blocks = {
            label: MachineBlock(label, frequency=analyses.frequency[label])
            for label in analyses.dominators.order
        }
        self.vectors = VectorRegisters(self.machine, Unit.of(context.target))
        self.fixed = {
            name: (base, offset)
            for name, meaning in cut.meanings.items()
            for base, offset in [split_offset(meaning)]
            if takes_offset(base, context, offset)
        }
        self.terms = {
            label: postorder([*operands(block), *cut.exports[label].values()])
            for label, block in cut.blocks.items()
        }
        self.mentions = Counter(
            (label, fixed[0])
            for label, block in cut.blocks.items()
            if label not in analyses.loops.innermost
            for operand in operands(block)
            if (fixed := self._fixed(operand))
        )
        self.based = self._based_symbols()
        # Of the block in hand.
        self.label = function.entry
        self.instrs: list[MachineInstr] = []
        self.values: dict[Term, Register] = {}
        self.constants: dict[MachineInstr, Register] = {}
        self.selects: dict[Term, list[Term]] = {}
        self.routine: MachineInstr | None = None  # The latest call that stands for an operator.
        self.sent: tuple[Binding, ...] = ()  # The vectors for the next call or return.
        self.floats = FloatMoves(self.machine, context.target)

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

    def _operand(self, term: Term, floating: int) -> Register:
        return self.floats.in_format(self._value(term), floating, self.instrs)

    def _pass(self, values: tuple[Passed, ...]) -> tuple[Binding, ...]:
        vectors, self.sent = self.sent, ()
        return *(
            (register_of(value), self._operand(value.term, value.floating)) for value in values
        ), *vectors

    def _block(self, block: Block) -> None:
        self.instrs, self.values, self.constants = self.blocks[self.label].instrs, {}, {}
        self.selects = defaultdict(list)
        for term in self.terms[self.label]:
            if term.op in _PICKS:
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

    def _call(self, call: MachineInstr) -> None:
        self.instrs.append(call)
        self.constants = {}  # They are cheaper to make again than to keep in saved registers.

    def _comparison(self, branch: Term) -> tuple[str, tuple[Register, Register]]:
        name, (left, right) = branch.op[3:], map(self._value, branch.args)
        is_symmetric = name in ("beq", "bne")  # These compress with zero on the right.
        return name, (right, left) if is_symmetric and left == ZERO else (left, right)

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

    # Values.

    def _copied(self, term: Term) -> Register:
        """In the bank of a variable that it is copied to."""
        return self._operand(term, 64 * (term.width > self.context.xlen))

    def _operands(self, term: Term) -> list[Term]:
        if term.op in _PICKS:
            return [*term.args[0].args, *term.args[1:]]
        place = self.costs.immediate_place(term.op[3:])
        return [arg for index, arg in enumerate(term.args) if index != place]

    def _fixed(self, term: Term) -> tuple[Term, int] | None:
        """As a symbol or slot and an offset, if it is one."""
        if term.op in ("rv.addi", "rv.at"):
            inner = self._fixed(term.args[0]) if not term.args[0].args else None
            if inner and (takes_offset(inner[0], self.context) or not term.args[1].value):
                return inner[0], inner[1] + term.args[1].signed_value
            return None
        return (term, 0) if term.op in ("symbol", "slot") else self.fixed.get(term)

    def _value(self, root: Term) -> Register:
        """Writes the instructions that a term still lacks."""
        pending, register = [root], ZERO
        while pending:
            term = pending[-1]
            if (ready := self._ready(term)) is None:
                inputs = self._operands(term)
                if missing := [
                    arg for arg in inputs if arg.args and arg not in self.values and not self._is_cheap(arg)
                ]:
                    pending += missing[::-1]
                    continue
                ready = self.values[term] = self._compute(term, tuple(map(self._register, inputs)))
            register = ready
            pending.pop()
        return register

    def _is_cheap(self, term: Term) -> bool:
        """Whether it is a constant or an address of at most two instructions."""
        if term.op in ("rv.addi", "rv.addiw") and term.args[0].op == "rv.lui":
            return True
        return all(arg.is_const for arg in term.args) or self._fixed(term) is not None

    def _register(self, term: Term) -> Register:
        register = self._ready(term)
        assert register is not None
        return register

    def _ready(self, term: Term) -> Register | None:
        """The register of a term that is computed already, or is cheap."""
        if (register := self.values.get(term) or self.registers.get(term)) is not None:
            return register
        if term.is_const:
            assert not term.value, "the selector leaves no constant but zero"
            return ZERO
        if fixed := self._fixed(term):
            base, offset = self._fixed_address(*fixed)
            return self._constant("addi", base, offset) if offset else base
        if term.op == "rv.pooled" and term.width > self.context.xlen:
            base, offset = self._fixed_address(symbol(pool_symbol(term.args[0].value), self.context.xlen), 0)
            return self._shared(MachineInstr(FLOAT_LOADS[64], (), (base,), offset), FLOATS[64])
        if term.op == "rv.pooled":
            return self._constant("ld", None, SymbolPart("whole", pool_symbol(term.args[0].value)))
        if term.op[3:] in self.costs.available and self._is_cheap(term):
            sources = tuple(map(self._register, self._operands(term)))
            return self._shared(MachineInstr(term.op[3:], (), sources, self._immediate(term)))
        return None

    def _immediate(self, term: Term) -> int | None:
        place = self.costs.immediate_place(term.op[3:])
        if place is None:
            return None
        field = self.costs.rows[term.op[3:]].immediate
        assert field
        value = term.args[place].value & (1 << field.bits) - 1
        return value if field.holds(value) else value - (1 << field.bits)

    def _shared(self, instr: MachineInstr, kind: RegisterClass = INTEGER) -> Register:
        if instr not in self.constants:
            self.constants[instr] = result = self.machine.new_register(kind)
            self.instrs.append(instr.with_operands((result,), instr.uses))
        return self.constants[instr]

    def _constant(self, name: str, base: Register | None, immediate: Immediate) -> Register:
        return self._shared(MachineInstr(name, (), () if base is None else (base,), immediate))

    def _compute(self, term: Term, sources: tuple[Register, ...]) -> Register:
        if (name := term.op[3:]) in self.costs.floating:
            return self.floats.compute(self.costs.floating[name], sources, self.instrs)
        if name in FLOAT_PSEUDOS and term.op not in _PICKS:
            return self.floats.cross(name, sources, self.instrs)
        result = self.floats.register_for(term)
        row = self.costs.available.get(name)
        if self.context.options.constant_time and (not row or is_variable_time(row)):
            cause = "a branch" if name == "pick" else name
            raise UnsupportedError(f"constant-time code would need {cause}, which the source does not have")
        if row:
            self.instrs.append(MachineInstr(name, (result,), sources, self._immediate(term)))
        elif term.op in _PICKS:
            bits = 64 * (term.width > self.context.xlen)
            taken, otherwise = (self.floats.in_format(each, bits, self.instrs) for each in sources[2:])
            choices = [(result, taken, otherwise), *self._siblings(term)]
            branch, compared = self._comparison(term.args[0])
            defs, arms = tuple(each[0] for each in choices), (arm for each in choices for arm in each[1:])
            self.instrs.append(MachineInstr("select", defs, (*compared, *arms), branch))
        else:
            convention = self.context.conventions["c"].for_routines
            arguments = list(zip(convention.arguments, sources, strict=False))
            self.routine = transfer("call", arguments, [(convention.results[0], result)], name, convention)
            self._call(self.routine)
        return result

    def _siblings(self, pick: Term) -> list[tuple[Register, Register, Register]]:
        """The other choices that can be made by this select's branch."""
        waiting = self.selects[pick.args[0]]
        waiting[:] = [other for other in waiting if other is not pick and other not in self.values]
        joining = [other for other in waiting[:_MOST_SIBLING_WORK] if self._is_within_reach(other)]
        choices = [(self.floats.register_for(other), *map(self._copied, other.args[1:])) for other in joining]
        self.values.update((other, choice[0]) for other, choice in zip(joining, choices, strict=True))
        return [(result, taken, otherwise) for result, taken, otherwise in choices]

    def _is_within_reach(self, pick: Term) -> bool:
        pending = list(pick.args[1:])
        for term in pending:
            if term in self.values or term in self.registers or term.is_const or self._fixed(term):
                continue
            is_row = term.op[3:] in self.costs.available or term.op[3:] in self.costs.floating
            if not is_row or len(pending) > _MOST_SIBLING_WORK:
                return False
            pending += term.args
        return True

    # Addresses.

    def _load_address(self, address: Term, has_spare: bool) -> tuple[tuple[Register, ...], Immediate]:
        """A lone load of a symbol near the program counter needs no base: it makes its own."""
        leaf, offset = self._fixed(address) or (address, 0)
        is_near = (
            has_spare and leaf.op == "symbol" and takes_offset(leaf, self.context) and not self._tls(leaf)
        )
        if is_near and self.context.target.code_model != "medlow" and self.mentions[self.label, leaf] == 1:
            return (), SymbolPart("whole", leaf.name, offset)
        base, immediate = self._address(address)
        return (base,), immediate

    def _address(self, address: Term) -> tuple[Register, Immediate]:
        if fixed := self._fixed(address):
            return self._fixed_address(*fixed)
        if address.op == "rv.at":
            return self._value(address.args[0]), address.args[1].signed_value
        return self._value(address), 0

    def _fixed_address(self, leaf: Term, offset: int) -> tuple[Register, Immediate]:
        """A base register and an immediate, for an access or for `addi`."""
        if leaf.op == "slot":
            if leaf.value in (INCOMING, OUTGOING):
                return SP, FrameAddress("incoming" if leaf.value == INCOMING else "outgoing", 0, offset)
            return SP, FrameAddress("slot", leaf.value, offset)
        if model := self._tls(leaf):
            return self._thread_local(leaf.name, offset, model)
        based = fits_immediate(offset) and (self._scope(self.label), leaf) in self.based
        if (
            self.context.target.code_model != "medlow"
            or (pooled_bytes(leaf.name) and self.context.xlen == 64)
            or len(pooled_bytes(leaf.name)) > 8
        ):
            start = 0 if based else offset
            return self._constant("la", None, SymbolPart("whole", leaf.name, start)), offset - start
        high = self._constant(
            "lui", None, SymbolPart("hi", leaf.name, 0 if based else self._page(leaf, offset))
        )
        if based:
            return self._constant("addi", high, SymbolPart("lo", leaf.name)), offset
        return high, SymbolPart("lo", leaf.name, offset)

    def _tls(self, leaf: Term) -> str:
        return tls_model(self.context.symbols.get(leaf.name), self.context.target)

    def _thread_local(self, name: str, offset: int, model: str) -> tuple[Register, Immediate]:
        if model == "dynamic":
            return self._constant("la.tls.gd", None, SymbolPart("whole", name)), 0
        if model == "initial-exec":
            distance = self._constant("la.tls.ie", None, SymbolPart("whole", name))
            return self._shared(MachineInstr("add", (), (distance, TP))), 0
        high = self._constant("lui", None, SymbolPart("tprel_hi", name, offset))
        base = self._shared(MachineInstr("add", (), (high, TP), SymbolPart("tprel_add", name, offset)))
        return base, SymbolPart("tprel_lo", name, offset)

    def _page(self, leaf: Term, offset: int) -> int:
        """An offset with the same %hi: an aligned part of an object does not straddle a change in it."""
        return offset - offset % min(leaf_alignment(leaf, self.context), 2048)

    def _scope(self, label: int) -> int:
        loop = self.analyses.loops.innermost.get(label)
        return loop.header if loop and not self.context.for_size else label

    def _based_symbols(self) -> set[tuple[int, Term]]:
        """In each loop or other block, the symbols whose parts are best reached from one whole address."""
        pages: dict[tuple[int, Term], set[int]] = defaultdict(set)
        for label, terms in self.terms.items():
            for term in terms:
                if (fixed := self._fixed(term)) and fixed[0].op == "symbol" and fits_immediate(fixed[1]):
                    medlow = self.context.target.code_model == "medlow"
                    pages[self._scope(label), fixed[0]].add(self._page(*fixed) if medlow else fixed[1])
        return {key for key, found in pages.items() if len(found) > 1}
