"""Delays an instruction until the value whose register it wants is dead, which saves a move."""

from __future__ import annotations

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.regalloc.compressible import short_form
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Register
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import PURE, STORE, MachineInstr
from rvopt.mir.liveness import live_out
from rvopt.mir.registers import FIRST_VIRTUAL

_FURTHEST = 200  # Instructions by which one may be delayed.

Succession = tuple[Register, Register]  # A value, and the one that would take over its register.


def reorder_for_coalescing(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    leaving, entry = live_out(function), function.blocks[0].code[0]
    for block in function.blocks:
        late = leaving[block].union(block.terminator.uses)
        pairs = [
            (old, new)
            for old, new in (*_successions(block, entry), *_ties(block, context.costs))
            if old != new and min(old, new) >= FIRST_VIRTUAL and old not in late
        ]
        if pairs:
            _Order(block.instrs).arrange(pairs)
    return function


def _successions(block: MachineBlock, entry: MachineInstr) -> list[Succession]:
    pairs = [pair for edge in block.successors for pair in edge.copies.items()]
    last = entry
    for instr in block.code:
        if instr.is_transfer:
            arrived = dict(zip(last.constraints.fixed_defs, last.defs, strict=False))
            bindings = zip(instr.constraints.fixed_uses, instr.uses, strict=False)
            pairs += [(arrived[register], new) for register, new in bindings if register in arrived]
            last = instr
    selects = [instr for instr in block.instrs if instr.name == "select"]
    return pairs + [(arm, result) for select in selects for result, *arms in select.choices for arm in arms]


def _ties(block: MachineBlock, costs: Costs) -> list[Succession]:
    """Instructions that compress if their result takes an operand's register; one for each operand."""
    if not costs.for_size or not costs.target.has("zca"):
        return []
    last = {value: instr for instr in block.instrs for value in instr.uses}
    pairs = []
    for instr in reversed(block.instrs):
        if instr.defs and (form := short_form(instr, costs.target)).tied > form.apart:
            pairs += [(source, instr.defs[0], instr) for source in instr.uses[: 1 + form.commutes]]
    chosen: dict[Register, Register] = {}
    served = set()
    for old, new, _ in sorted(pairs, key=lambda pair: last[pair[0]] is not pair[2]):
        if old not in chosen and new not in served:
            chosen[old] = new
            served.add(new)
    return list(chosen.items())


class _Order:
    def __init__(self, instrs: list[MachineInstr]) -> None:
        self.instrs = instrs
        self.place = {id(instr): index for index, instr in enumerate(instrs)}
        self.writer = {value: instr for instr in instrs for value in instr.defs}
        self.readers: dict[Register, list[MachineInstr]] = {}
        for instr in instrs:
            for value in instr.uses:
                self.readers.setdefault(value, []).append(instr)
        self.follows: dict[Register, list[Register]] = {}  # The successions that hold, by new value.

    def arrange(self, pairs: list[Succession]) -> None:
        for old, new in pairs:
            if new not in self.writer or not 0 < len(self.readers.get(old, ())) <= _FURTHEST:
                continue
            first = self.place[id(self.writer[new])]
            last = max(self.place[id(instr)] for instr in self.readers[old])
            if last <= first or (last - first <= _FURTHEST and self._delay(first, last, old)):
                self.follows.setdefault(new, []).append(old)

    def _delay(self, first: int, last: int, old: Register) -> bool:
        """Moves the first instruction, and all that must follow it, behind the last."""
        ahead: list[MachineInstr] = []
        behind: list[MachineInstr] = []
        written: set[Register] = set()
        read: set[Register] = set()
        strongest = PURE
        for instr in self.instrs[first : last + 1]:
            if instr.is_transfer:
                return False
            effect = min(instr.ordering, STORE)
            if (
                behind
                and written.isdisjoint(instr.uses)
                and effect + strongest <= STORE  # One is pure, or both are loads.
                and all(read.isdisjoint(self.follows.get(value, ())) for value in instr.defs)
            ):
                ahead.append(instr)
                continue
            if behind and old in instr.uses:
                return False
            behind.append(instr)
            written.update(instr.defs)
            read.update(instr.uses)
            strongest = max(strongest, effect)
        self.instrs[first : last + 1] = ahead + behind
        self.place.update((id(instr), index) for index, instr in enumerate(ahead + behind, first))
        return True
