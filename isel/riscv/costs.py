"""The cost model. Every pass asks it what code costs on the chosen core, for speed or for size.

Three units are in use. Names that end in `cycles` are cycles, whatever the objective. Names that end in
`cost` follow the objective, and count a move as 1. The methods named `of...`, which selection minimizes,
count `UNIT` for a cycle or for two bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.op import RA, ZERO, Op, SymbolPart
from rvopt.isel.riscv.table import all_instructions, instructions
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.riscv.vector.forms import forms
from rvopt.rewrite import floats
from rvopt.rewrite.term import Term, mask, postorder, signed

UNIT = 100

_SHORT, _LONG = UNIT, 2 * UNIT
# Whether these compress depends on their registers, which are chosen later; these are the likely sizes.
_LIKELY_SHORT = {"add": 120, "and": 125, "or": 125, "xor": 125, "addw": 125, "sub": 140, "subw": 140}
_LIKELY_SHORT_WITH_SMALL_IMMEDIATE = {"addi": 130, "addiw": 130, "andi": 135, "lui": _SHORT}
_SHIFTS = {"slli": 130, "srli": 135, "srai": 135}
# The instruction for each operator that multiplies or divides.
MNEMONICS = {
    "mul": "mul", "mulhu": "mulhu", "mulhs": "mulh", "mulhsu": "mulhsu",
    "udiv": "divu", "sdiv": "div", "urem": "remu", "srem": "rem",
}  # fmt: skip
_WITH_IMMEDIATE = {
    "add": "addi", "sub": "addi", "and": "andi", "or": "ori", "xor": "xori", "ult": "sltiu", "slt": "slti",
    "shl": "slli", "lshr": "srli", "ashr": "srai", "eq": "xori",
}  # fmt: skip
_WITH_REGISTERS = {"ult": "sltu", "slt": "slt", "shl": "sll", "lshr": "srl", "ashr": "sra"}
# An extension's instruction for the operator, and how many simple ones do it otherwise.
_OPTIONAL = {
    "rotr": ("ror", 3), "rotl": ("ror", 3), "umin": ("minu", 4), "umax": ("maxu", 4), "smin": ("min", 4),
    "smax": ("max", 4), "popcount": ("cpop", 18), "clz": ("clz", 20), "ctz": ("ctz", 14),
    "bswap": ("rev8", 10), "bitreverse": ("brev8", 25), "abs": ("max", 3), "orcb": ("orc.b", 10),
}  # fmt: skip
_MULTIPLIES = ("mul", "mulhu", "mulhs", "mulhsu")
# Most divisors are constants, and those divisions become multiplications.
_TYPICAL_CYCLES = {"select": 3, "udiv": 8, "sdiv": 8, "urem": 12, "srem": 12}
_RETURN = Op("jalr", ZERO, (RA,), 0)


class Costs:
    # Control flow.
    misprediction_cycles = 3  # Charged for each branch that the source did not have.
    call_cycles = 6  # A call with the moves around it, without the callee.
    callee_cycles = 30  # Stands for the callee, where a function is priced without running it.
    libcall_cycles = 33  # A multiplication or a division by libgcc, with the moves and saves around it.

    # Values in registers and on the stack.
    move_cost = 1
    address_cost = 2  # A symbol's whole address.

    # Switches.
    longest_comparison_chain = 3  # A longer one is halved by a binary search.

    # Vectors, in UNITs.
    of_vsetvli = UNIT
    of_other_element_width = UNIT // 2  # One instruction's share of a vsetvli.
    of_rounding_mode = 9 * UNIT // 10  # Setting vxrm, which others may share.
    of_tied_operand = 2 * UNIT // 5  # The chance that an operand which the result replaces must be copied.
    of_pooled_vector = 4 * UNIT

    def __init__(self, target: Target, options: Options) -> None:
        self.target, self.options = target, options
        self.for_size = options.objective == "size"
        self.rows: dict[str, Instruction] = instructions(target)
        self.floating = {name: row for name, row in self.rows.items() if row.kind == "float"}
        self.available = {name: row for name, row in self.rows.items() if row.kind == "compute"}
        rows = all_instructions(target.xlen) | self.rows
        self._latencies = {name: row.latency for name, row in rows.items()} | dict(options.latencies)
        self._latencies["pooled"] = 1 + self._latencies["lw"]
        # A double crosses the banks of RV32 through memory.
        self._latencies |= dict.fromkeys(("float.low", "float.high", "float.pair"), 2 + self._latencies["lw"])
        self._compressed = target.has("zca")

        self.taken_branch_cycles = options.pipeline.taken_branch  # Beyond those of one that is not taken.
        self.straddle_cycles = options.pipeline.straddled_target * target.has("zca")
        self.jump_cycles = self._latencies["jal"] + options.pipeline.jump
        self.load_cycles, self.store_cycles = self._latencies["lw"], self._latencies["sw"]
        self.save_cycles = self.store_cycles + self.load_cycles  # To save and restore a register.
        self.reload_cost = 1 if self.for_size else self.load_cycles
        self.spill_cost = 1 if self.for_size else self.store_cycles
        # For size, one instruction or call mostly saves all the registers.
        self.save_cost = 0.5 if self.for_size else self.spill_cost + self.reload_cost
        self.most_inline_comparisons = 1 if self.for_size else 8  # Of memcmp.
        # A jump through a table takes six more instructions. A comparison takes two, and may be taken.
        table = 6 + self.load_cycles + self.jump_cycles + options.pipeline.jump_register
        comparison = 2 + self.taken_branch_cycles / 2
        self.least_jump_table_ranges = 5 if self.for_size else max(round(1.5 * table / comparison), 4)
        self.least_share_for_a_first_test = (comparison + 1) / (table + 1)
        # Two arms with this much work cost no more together than the branches round them.
        self.most_speculated_cycles = max(self.taken_branch_cycles, 2)
        self.most_table_entries_per_range = 3 if self.for_size else 10

    # Instructions with their operands.

    def latency(self, name: str) -> int:
        """Of a scalar instruction, or of a libgcc routine."""
        return self._latencies.get(name, self.libcall_cycles if name.startswith("__") else 1)

    def result_delay(self, name: str) -> int:
        """How many cycles of an instruction's latency independent instructions can fill."""
        stall, row = self.options.pipeline.load_use, self.rows.get(name)
        if stall is None or name in self.floating:
            return self.latency(name) - 1
        return stall if row and row.kind == "load" else 0

    def latency_for(self, name: str, operand: int) -> int:
        """Given the second operand, unsigned. Some multipliers and dividers finish early."""
        pipeline, xlen, worst = self.options.pipeline, self.target.xlen, self.latency(name)
        if pipeline.least_divide is not None and name.startswith(("div", "rem")):
            magnitude = operand if name[3:4] == "u" else abs(signed(operand, xlen))
            return min(pipeline.least_divide + xlen - magnitude.bit_length(), worst)
        if pipeline.least_multiply is not None and name in ("mul", "mulw"):
            return min(pipeline.least_multiply + operand.bit_length(), worst)
        return worst

    def issue_cycles(self, op: Op, before: Op | None) -> int:
        """What an instruction takes after the one before it, unless it goes elsewhere or finishes early."""
        cycles = self.latency(op.name) - self.result_delay(op.name)
        if before and before.result and before.result in op.sources:
            cycles += self.result_delay(before.name) + self.options.pipeline.jump_register * (
                op.name == "jalr"
            )
        return cycles

    def leaving_cycles(self, op: Op, straddles: bool) -> int:
        """What a jump or a taken branch adds. `straddles` is of the instruction to which it goes."""
        pipeline = self.options.pipeline
        is_jump = op.name in ("jal", "jalr")
        return (pipeline.jump if is_jump else pipeline.taken_branch) + pipeline.straddled_target * straddles

    def vector_cycles(self, name: str, accesses_memory: bool = False) -> int:
        """With `accesses_memory`, it includes the instruction that makes the address."""
        return forms()[name].latency + accesses_memory

    def op_cycles(self, op: Op) -> int:
        """With the `auipc` that reaches a symbol's whole address."""
        return self.latency(op.name) + (isinstance(op.immediate, SymbolPart) and op.immediate.part == "whole")

    def op_cost(self, op: Op) -> float:
        """Of an instruction that has no registers yet: cycles, or its likely size in pairs of bytes."""
        if not self.for_size:
            return self.op_cycles(op)
        if isinstance(op.immediate, int):
            return self.of(op.name, op.immediate, ZERO in op.sources) / UNIT
        return 2 * (1 + (op.name in ("la", "ld")))

    def code_cycles(self, ops: Iterable[Op]) -> int:
        """Of assembled instructions, scalar or vector, each run once. Returns are free."""
        return sum(self._latencies.get(op.name) or self._other_cycles(op) for op in ops if op != _RETURN)

    def _other_cycles(self, op: Op) -> int:
        if op.name not in zcmp.NAMES:
            return self.vector_cycles(op.name)
        each = self.store_cycles if op.name == "cm.push" else self.load_cycles
        return zcmp.accesses(op) * each + 1 + (op.name not in ("cm.push", "cm.pop", "cm.popret"))

    # Operations that have no instructions yet.

    def operation_cycles(self, term: Term) -> int:
        """Roughly what a term's own operator takes."""
        if term.op in _MULTIPLIES:
            factor = term.args[1]
            return self.latency_for(MNEMONICS[term.op], factor.value if factor.is_const else mask(term.width))
        if term.op in floats.OPERATORS:
            if floats.OPERATORS[term.op].action in (*floats.SIGN_ACTIONS, "low", "high"):
                return 1
            return self.latency(self._float_rows.get(term.op.replace("fmuladd", "fma"), "__call"))
        return _TYPICAL_CYCLES.get(term.op, 1)

    @cached_property
    def _float_rows(self) -> dict[str, str]:
        """The first instruction for each floating-point operator."""
        return {row.semantics.partition("(")[0]: name for name, row in reversed(self.floating.items())}

    def has_float_operator(self, op: str) -> bool:
        """Whether instructions compute it. The others are for the library."""
        kind, _, action = op.partition(".")
        if action in floats.ROUNDINGS:  # By way of an integer that is as wide.
            return f"{kind}.from_i{kind[1:]}" in self._float_rows
        return (f"{kind}.copysign" if action in floats.SIGN_ACTIONS else op) in self._float_rows

    def speculation_cycles(self, term: Term) -> int:
        """What a term's own operator adds when it runs unconditionally. Casts and negations mostly vanish."""
        if term.op in ("udiv", "sdiv", "urem", "srem"):
            divisor = term.args[1].value if term.args[1].is_const else 0
            if not divisor:
                return 1000  # More than any branch costs.
            return 6 * (term.width // 32 or 1) ** 3 if divisor & divisor - 1 else 3
        if not term.args or term.op in ("zext", "sext", "trunc") or (term.width == 1 and term.op == "xor"):
            return 0
        return self.operation_cycles(term) if term.op in _MULTIPLIES or term.op in floats.OPERATORS else 1

    def scaling_cycles(self, scale: int) -> int:
        """What multiplying an index by a positive constant adds to adding it to a base."""
        if scale == 1 or (scale in (2, 4, 8) and self.target.has("zba")):
            return 0
        return self.latency("mul") if scale & scale - 1 else 1

    def least_comparisons_for_bit_tests(self, destinations: int) -> int | None:
        """How many of a switch's comparisons bit tests must replace to pay. None if they never do."""
        return {1: 3, 2: 5, 3: 6}.get(destinations)

    def most_inline_stores(self, routine: str) -> int:
        """How many stores cost no more than a call of memcpy, memmove or memset."""
        if self.for_size:
            return 4 if routine == "memset" else 2
        return {"memcpy": 16, "memmove": 8, "memset": 32}[routine]  # memmove holds them all in registers.

    # Selection, in UNITs.

    def of(self, name: str, immediate: int | None = None, from_zero: bool = False) -> int:
        """An instruction's cost; a little of the other objective breaks ties.

        `immediate` is signed or as assembly writes it, and `from_zero` says that the source is x0.
        """
        if name == "at":
            return 0
        if name in ("pick", "float.pick"):
            return self.of_pick(computes_arm=False)
        cycles, size = self.latency(name) * UNIT, self._size(name, immediate, from_zero)
        if self.for_size:
            return size + cycles // UNIT - 1
        return cycles - (self._compressed and size < _LONG)

    def of_operator(self, term: Term, has: Callable[[str], bool]) -> tuple[int, tuple[Term, ...]]:
        """Roughly what a term's own operator will cost, and the operands that it needs in registers.

        `has` says whether the target has an instruction, or a user's that does the same.
        """
        op, first, last, simple = term.op, term.args[:1], term.args[-1], self.of("add")
        if op in MNEMONICS:
            calls = 4 if op.startswith("mulh") and not has("mul") else 1  # Libgcc has no multiply-high.
            return calls * self.of(MNEMONICS[op] if MNEMONICS[op] in self.available else "__call"), term.args
        if op in _OPTIONAL:
            name, otherwise = _OPTIONAL[op]
            operands = first if op in ("rotl", "rotr") and last.is_const else term.args
            return simple * (1 if has(name) else otherwise), operands
        if op == "signext":
            return simple * (1 if last.value == 32 or has("sext.b") else 2), first
        if op in _WITH_IMMEDIATE and last.is_const and -2048 <= last.signed_value < 2048:
            tests_zero = op == "eq" and last.value != 0
            return self.of(_WITH_IMMEDIATE[op], last.signed_value) + simple * tests_zero, first
        if op == "and" and last.is_const and last.value & last.value + 1 == 0:
            extension = {0xFFFF_FFFF: "add.uw", 0xFFFF: "zext.h"}.get(last.value, "")
            return simple * (1 if has(extension) else 2), first
        if op == "select":
            return 3 * simple, term.args
        return self.of(_WITH_REGISTERS.get(op, "add")) + simple * (op == "eq"), term.args

    def of_pick(self, computes_arm: bool) -> int:
        """A select by a short branch, which is paid for apart. An arm that is computed needs no move.

        The rest stands for the moves that the allocator may fail to avoid, and favours code with no branch.
        """
        move = 0 if computes_arm else _LONG if self.for_size and not self._compressed else UNIT
        dearer = 0 if self.for_size else max(self.taken_branch_cycles - 2, 0)  # It is taken half the time.
        return move + UNIT * 2 // 5 + dearer * UNIT // 2

    def of_vector(self, latency: int, registers: int) -> int:
        """A vector instruction on a group of so many whole registers. Longer groups break ties."""
        return (_LONG + latency if self.for_size else latency * UNIT) + registers

    def _size(self, name: str, immediate: int | None, from_zero: bool) -> int:
        if name.startswith("__") or name == "pooled":
            return 4 * _LONG
        if not self._compressed:
            return _LONG
        if name in _LIKELY_SHORT_WITH_SMALL_IMMEDIATE and immediate is not None:
            value = immediate - (immediate >> 19 << 20) if name == "lui" else immediate
            if -32 <= value < 32:
                return _SHORT if from_zero else _LIKELY_SHORT_WITH_SMALL_IMMEDIATE[name]
        if name in ("beq", "bne") and from_zero:
            return _SHORT
        return _LIKELY_SHORT.get(name) or _SHIFTS.get(name, _LONG)

    def immediate_place(self, name: str) -> int | None:
        """Which operand of `rv.NAME` is an immediate."""
        if name in ("at", "pooled"):
            return int(name == "at")
        row = self.rows.get(name)
        return row.operands.index("imm") if row and "imm" in row.operands else None

    def of_term(self, term: Term) -> int:
        """The cost of a machine term's own instruction."""
        if not term.op.startswith("rv."):
            return 0
        name = term.op[3:]
        if name == "pick":
            return self.of_pick(any(arm.args for arm in term.args[1:]))
        place = self.immediate_place(name)
        from_zero = any(
            arg.is_const and not arg.value for index, arg in enumerate(term.args) if index != place
        )
        return self.of(name, None if place is None else term.args[place].signed_value, from_zero)

    def total(self, terms: Iterable[Term]) -> int:
        """The cost of machine terms, with shared work counted once."""
        return sum(map(self.of_term, postorder(terms)))
