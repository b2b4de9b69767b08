"""Sets vl, vtype and vxrm: once for as many instructions as can agree, and outside loops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.op import ZERO, Register
from rvopt.isel.riscv.vector.forms import vtype
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.mir.frame import REACH
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import VectorInfo, VectorNeed
from rvopt.mir.instruction import ORDERED, MachineInstr
from rvopt.mir.registers import V0
from rvopt.rewrite.term import mask, signed

_LONGEST_IMMEDIATE = 31
_SINGLE_VTYPES = frozenset(kind for kind in range(256) if kind & 7 not in (1, 2, 3))


class Setting(NamedTuple):
    """The least is preferred."""

    keeps_tail: bool
    keeps_masked: bool
    lanes: int
    sew: int


State = TypeVar("State", Setting, int)


@dataclass(eq=False)
class _Run(Generic[State]):
    """Instructions in a row that agree on some states; or, with none, a call, which leaves any."""

    start: int
    allowed: frozenset[State]
    before: frozenset[State | None] = frozenset()
    is_set: bool = False


def _extend(runs: list[_Run[State]], start: int, allowed: frozenset[State]) -> None:
    if runs and (common := runs[-1].allowed & allowed):
        runs[-1].allowed = common
    else:
        runs.append(_Run(start, allowed))


def _place(
    function: MachineFunction,
    allowed: Callable[[VectorInfo], frozenset[State]],
    setter: Callable[[State, frozenset[State | None]], list[MachineInstr]],
) -> None:
    (dominators, loops), blocks = function.control_flow(), function.by_label()
    runs: dict[MachineBlock, list[_Run[State]]] = {block: [] for block in function.blocks}
    for block in function.blocks:
        for index, instr in enumerate(block.instrs):
            if V0 in instr.clobbers or instr.name == "asm":
                runs[block].append(_Run(index, frozenset()))
            elif isinstance(instr.immediate, VectorInfo) and (states := allowed(instr.immediate)):
                _extend(runs[block], index, states)
    for loop in loops.all:
        inside = [run for label in loop.blocks for run in runs[blocks[label]]]
        if inside and (common := frozenset.intersection(*(run.allowed for run in inside))):
            for run in inside:
                run.allowed = common
            preheader = blocks[dominators.parent[loop.header]]
            _extend(runs[preheader], len(preheader.instrs), common)
    _follow(runs)
    for block in function.blocks:
        for run in reversed(runs[block]):
            block.instrs[run.start : run.start] = setter(min(run.allowed), run.before) if run.is_set else []


def _follow(runs: dict[MachineBlock, list[_Run[State]]]) -> None:
    """Marks each run that some path reaches in a state that it does not allow. None is an unknown state."""
    entering: dict[MachineBlock, frozenset[State | None]] = dict.fromkeys(runs, frozenset())
    entering[next(iter(runs))] = frozenset([None])
    before = None
    while entering != before:
        before = dict(entering)
        for block, own in runs.items():
            states = entering[block]
            for run in own:
                run.before = states
                run.is_set |= bool(run.allowed) and not states <= run.allowed
                if run.is_set or not run.allowed:
                    states = frozenset([min(run.allowed) if run.allowed else None])
            for target in block.targets:
                entering[target] |= states


def insert_vsetvli(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """Afterwards every vector instruction is ordered, since it reads state that its operands do not show."""
    infos = (instr.immediate for instr in function.instructions())
    needs = {info.need for info in infos if isinstance(info, VectorInfo) and info.need}
    if not needs:
        return function
    unit = Unit.of(context.costs.target)
    kinds = {(need.lanes or 1, need.sew) for need in needs}
    settings = [
        Setting(tail, masked, *kind) for tail, masked in product((False, True), repeat=2) for kind in kinds
    ]

    @cache
    def fitting(need: VectorNeed | None) -> frozenset[Setting]:
        return frozenset(
            each
            for each in settings
            if need
            and need.lanes in (0, each.lanes)
            and {"none": each.sew == need.sew, "wider": each.sew >= need.sew, "any": True}[need.other_sews]
            and each.keeps_tail >= need.keeps_tail
            and each.keeps_masked >= need.keeps_masked
        )

    def set_length(new: Setting, before: frozenset[Setting | None]) -> list[MachineInstr]:
        kind = vtype(new.sew, unit.ratio(new.lanes), new.keeps_tail, new.keeps_masked)
        if new.lanes <= _LONGEST_IMMEDIATE:
            return [MachineInstr("vsetivli", immediate=VectorInfo((new.lanes, kind)))]
        is_kept = all(each and each.lanes == new.lanes for each in before)  # As x0 asks.
        count = [] if is_kept else _constant(new.lanes, function)
        return [
            *count,
            MachineInstr("vsetvli", (), count[-1].defs if count else (ZERO,), VectorInfo((None, kind))),
        ]

    def rounding(info: VectorInfo) -> frozenset[int]:
        return frozenset(() if info.rounding is None else [info.rounding])

    _place(function, lambda info: fitting(info.need), set_length)
    _place(function, rounding, lambda mode, _: [MachineInstr("csrwi", immediate=VectorInfo((mode,)))])
    constants = {ZERO: 0} | {
        instr.defs[0]: instr.immediate
        for instr in function.instructions()
        if instr.name == "addi" and instr.uses == (ZERO,) and isinstance(instr.immediate, int)
    }
    for block in function.blocks:
        _finish(block, constants)
    return function


def _constant(value: int, function: MachineFunction) -> list[MachineInstr]:
    if value <= REACH:
        return [MachineInstr("addi", (function.new_register(),), (ZERO,), value)]
    upper = MachineInstr("lui", (function.new_register(),), (), value + 2048 >> 12)
    low = signed(value & mask(12), 12)
    return [upper, MachineInstr("addi", (function.new_register(),), upper.defs, low)] if low else [upper]


def _finish(block: MachineBlock, constants: dict[Register, int]) -> None:
    """Where a group is one register, filling it with a small number also sets its first lane."""
    is_single = False
    for index, instr in enumerate(block.instrs):
        is_single &= V0 not in instr.clobbers and instr.name != "asm"
        if not isinstance(info := instr.immediate, VectorInfo):
            continue
        if instr.name.startswith("vset"):
            is_single = info.sources[-1] in _SINGLE_VTYPES
        elif is_single and instr.name == "vmv.s.x" and info.need and len(instr.uses) == 1:
            number = constants.get(instr.uses[0])
            if (
                number is not None
                and -16 <= (number := signed(number & mask(info.need.sew), info.need.sew)) < 16
            ):
                instr = replace(instr, name="vmv.v.i", uses=(), immediate=info._replace(sources=(number,)))
        block.instrs[index] = replace(instr, ordering=ORDERED)
