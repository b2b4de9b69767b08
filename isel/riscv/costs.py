"""What instructions cost, for speed or for size."""

from __future__ import annotations

from collections.abc import Iterable

from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Options, Target
from rvopt.rewrite.term import Term, postorder

UNIT = 100  # A cycle, or two bytes.
CALL_CYCLES = 33  # A call to libgcc, with the moves and saves around it.

_SHORT, _LONG = UNIT, 2 * UNIT
# Whether these compress depends on their registers, which are chosen later; these are the likely sizes.
_LIKELY_SHORT = {"add": 120, "and": 125, "or": 125, "xor": 125, "addw": 125, "sub": 140, "subw": 140}
_LIKELY_SHORT_WITH_SMALL_IMMEDIATE = {"addi": 130, "addiw": 130, "andi": 135, "lui": _SHORT}
_SHIFTS = {"slli": 130, "srli": 135, "srai": 135}


class Costs:
    def __init__(self, target: Target, options: Options) -> None:
        self.target, self.options = target, options
        self.rows: dict[str, Instruction] = instructions(target)
        self.available = {name: row for name, row in self.rows.items() if row.kind == "compute"}
        self._latencies = {name: row.latency for name, row in self.rows.items()} | dict(options.latencies)
        self._latencies["pooled"] = 1 + self._latencies["lw"]
        self._compressed = target.has("zca")

    def latency(self, name: str) -> int:
        return self._latencies.get(name, CALL_CYCLES if name.startswith("__") else 1)

    def of(self, name: str, immediate: int | None = None, from_zero: bool = False) -> int:
        """An instruction's cost; a little of the other objective breaks ties.

        `immediate` is signed or as assembly writes it, and `from_zero` says that the source is x0.
        """
        if name == "at":
            return 0
        if name == "pick":
            return self.of_pick(computes_arm=False)
        cycles, size = self.latency(name) * UNIT, self._size(name, immediate, from_zero)
        if self.options.objective == "size":
            return size + cycles // UNIT - 1
        return cycles - (self._compressed and size < _LONG)

    def of_pick(self, computes_arm: bool) -> int:
        """A select by a short branch, which is paid for apart. An arm that is computed needs no move.

        The rest stands for the moves that the allocator may fail to avoid, and favours code with no branch.
        """
        move = (
            0
            if computes_arm
            else _LONG
            if self.options.objective == "size" and not self._compressed
            else UNIT
        )
        return move + UNIT * 2 // 5

    def _size(self, name: str, immediate: int | None, from_zero: bool) -> int:
        if name.startswith("__"):
            return 4 * _LONG
        if name == "pooled":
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
