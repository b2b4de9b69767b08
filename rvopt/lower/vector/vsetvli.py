"""Where vl, vtype and vxrm are set: once for as many instructions as can agree, and outside loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from rvopt.ir.analyses import Shape
from rvopt.isel.riscv.vector.forms import vtype
from rvopt.isel.riscv.vector.table import rows
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.lower.vector.steps import Item, Need, Program, Scalar, Step
from rvopt.rewrite.term import Term, const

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
    items: Mapping[int, list[Item]],
    shape: Shape,
    allowed: Callable[[Step], frozenset[State]],
    setter: Callable[[State, frozenset[State | None]], Step],
) -> dict[int, list[Item]]:
    runs: dict[int, list[_Run[State]]] = {label: [] for label in items}
    for label, block in items.items():
        for index, item in enumerate(block):
            if isinstance(item, Scalar) and item.is_call:
                runs[label].append(_Run(index, frozenset()))
            elif isinstance(item, Step) and (states := allowed(item)):
                _extend(runs[label], index, states)
    for loop in shape.loops.all:
        inside = [run for label in loop.blocks for run in runs[label]]
        if inside and (common := frozenset.intersection(*(run.allowed for run in inside))):
            for run in inside:
                run.allowed = common
            entrance = shape.dominators.parent[loop.header]
            _extend(runs[entrance], len(items[entrance]), common)
    _follow(runs, shape)
    placed = {label: list(block) for label, block in items.items()}
    for label, block in placed.items():
        for run in reversed(runs[label]):
            block[run.start : run.start] = [setter(min(run.allowed), run.before)] if run.is_set else []
    return placed


def _follow(runs: Mapping[int, list[_Run[State]]], shape: Shape) -> None:
    """Marks each run that some path reaches in a state that it does not allow. None is an unknown state."""
    entering: dict[int, frozenset[State | None]] = dict.fromkeys(runs, frozenset())
    entering[shape.dominators.order[0]] = frozenset([None])
    before = None
    while entering != before:
        before = dict(entering)
        for label in shape.dominators.order:
            states = entering[label]
            for run in runs[label]:
                run.before = states
                run.is_set |= bool(run.allowed) and not states <= run.allowed
                if run.is_set or not run.allowed:
                    states = frozenset([min(run.allowed) if run.allowed else None])
            for target in shape.graph[label]:
                entering[target] |= states


def place_settings(program: Program, shape: Shape, unit: Unit) -> Program:
    needs = {item.need for items in program.items.values() for item in items if isinstance(item, Step)}
    kinds = {(need.lanes or 1, need.sew) for need in needs}
    settings = [
        Setting(tail, masked, *kind) for tail, masked in product((False, True), repeat=2) for kind in kinds
    ]

    @cache
    def fitting(need: Need) -> frozenset[Setting]:
        return frozenset(
            each
            for each in settings
            if need.lanes in (0, each.lanes)
            and {"none": each.sew == need.sew, "wider": each.sew >= need.sew, "any": True}[need.other_sews]
            and each.keeps_tail >= need.keeps_tail
            and each.keeps_masked >= need.keeps_masked
        )

    def set_length(new: Setting, before: frozenset[Setting | None]) -> Step:
        kind = vtype(new.sew, unit.ratio(new.lanes), new.keeps_tail, new.keeps_masked)
        if new.lanes <= _LONGEST_IMMEDIATE:
            return Step("vsetivli", None, (new.lanes, kind))
        is_kept = all(each and each.lanes == new.lanes for each in before)  # As x0 asks.
        return Step("vsetvli", None, (const(0 if is_kept else new.lanes, unit.xlen), kind))

    def rounding(step: Step) -> frozenset[int]:
        return frozenset(() if step.rounding is None else [step.rounding])

    items = _place(program.items, shape, lambda step: fitting(step.need), set_length)
    items = _place(items, shape, rounding, lambda mode, _: Step("csrwi", None, (mode,)))
    return replace(program, items={label: _with_immediates(block) for label, block in items.items()})


def _with_immediates(items: list[Item]) -> list[Item]:
    """Where a group is one register, filling it with a small number also sets its first lane."""
    made, is_single = [], False
    for item in items:
        if isinstance(item, Scalar):
            is_single &= not item.is_call
        elif item.name.startswith("vset"):
            is_single = item.sources[-1] in _SINGLE_VTYPES
        elif is_single and item.name == "vmv.s.x" and not item.keeps and isinstance(item.sources[0], Term):
            number = rows()["vmv_v"].immediate(item.sources[0])
            item = item if number is None else replace(item, name="vmv.v.i", sources=(number,))
        made.append(item)
    return made
