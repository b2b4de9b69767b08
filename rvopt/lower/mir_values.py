"""Writes the machine instructions for selected terms: computations, constants and addresses."""

from __future__ import annotations

from collections import Counter, defaultdict

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.function import Function, operands
from rvopt.ir.module import tls_model
from rvopt.isel.meaning import FLOAT_PSEUDOS
from rvopt.isel.riscv.op import SP, TP, ZERO, Register, SymbolPart
from rvopt.isel.riscv.pool import pool_symbol, pooled_bytes
from rvopt.isel.timing import is_variable_time
from rvopt.lower.float_moves import FloatMoves
from rvopt.lower.regions import RegionMap
from rvopt.midend.addresses import (
    INCOMING,
    OUTGOING,
    fits_immediate,
    leaf_alignment,
    split_offset,
    takes_offset,
)
from rvopt.midend.context import Context
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import FrameAddress, Immediate
from rvopt.mir.instruction import (
    FLOAT_LOADS,
    MachineInstr,
    transfer,
)
from rvopt.mir.registers import FLOATS, INTEGER, RegisterClass
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.term import Term, postorder, symbol

_MOST_SIBLING_WORK = 32  # Terms computed early so that a select can share another's branch.
PICKS = ("rv.pick", "rv.float.pick")


class ValueBuilder:
    """Each is written in the block in hand, where it is first needed."""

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
        self.floats = FloatMoves(self.machine, context.target)

    def _operand(self, term: Term, floating: int) -> Register:
        return self.floats.in_format(self._value(term), floating, self.instrs)

    def _call(self, call: MachineInstr) -> None:
        self.instrs.append(call)
        self.constants = {}  # They are cheaper to make again than to keep in saved registers.

    def _comparison(self, branch: Term) -> tuple[str, tuple[Register, Register]]:
        name, (left, right) = branch.op[3:], map(self._value, branch.args)
        is_symmetric = name in ("beq", "bne")  # These compress with zero on the right.
        return name, (right, left) if is_symmetric and left == ZERO else (left, right)

    def _copied(self, term: Term) -> Register:
        """In the bank of a variable that it is copied to."""
        return self._operand(term, 64 * (term.width > self.context.xlen))

    def _operands(self, term: Term) -> list[Term]:
        if term.op in PICKS:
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
        if name in FLOAT_PSEUDOS and term.op not in PICKS:
            return self.floats.cross(name, sources, self.instrs)
        result = self.floats.register_for(term)
        row = self.costs.available.get(name)
        if self.context.options.constant_time and (not row or is_variable_time(row)):
            cause = "a branch" if name == "pick" else name
            raise UnsupportedError(f"constant-time code would need {cause}, which the source does not have")
        if row:
            self.instrs.append(MachineInstr(name, (result,), sources, self._immediate(term)))
        elif term.op in PICKS:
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
