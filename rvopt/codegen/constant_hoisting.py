"""A constant or an address that is made in many places is made once above them all, where that pays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

from rvopt.ir.analyses import Shape
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.isel.riscv.op import FIRST_VIRTUAL, ZERO, Op, Register
from rvopt.mir.function import CallOp, MachineFunction, Step
from rvopt.mir.operands import (
    is_pure,
    live_out,
    op_cycles,
    operated,
    pressures,
    reads,
    register_counts,
    renamed_exit,
    renamed_step,
)

_MOST_GATHERED = 24
_LONGEST = 8  # Instructions.
_SAVE_COST = {"speed": 3, "size": 2}  # Of keeping one more register across calls.

_Recipe = tuple[Op, ...]  # Without registers: each instruction works on the result of the last.


@dataclass
class _Constant:
    recipe: _Recipe
    copies: list[tuple[int, int, Register]] = field(default_factory=list)  # A block, a place, and the result.


def gather(
    function: MachineFunction, shape: Shape, costs: Costs, numbers: Iterator[Register]
) -> MachineFunction:
    """`numbers` gives new virtual registers."""
    repeated = [each for each in _constants(function, costs) if len(each.copies) > 1]
    if not repeated:
        return function
    for_size = costs.options.objective == "size"
    steps = [step for block in function.blocks.values() for step in (*block.steps, block.exit)]
    operands = {source for step in steps for source in operated(step)}

    def home(constant: _Constant) -> int:
        return reduce(shape.dominators.common, (label for label, _, _ in constant.copies))

    def saving(constant: _Constant) -> float:
        price = sum(_price(op, costs) for op in constant.recipe)
        weight = (lambda label: 1.0) if for_size else shape.frequency.__getitem__
        saved = sum(weight(label) * (price - (value not in operands)) for label, _, value in constant.copies)
        return saved - weight(home(constant)) * price

    live, (registers, kept, free) = live_out(function), register_counts(costs)
    order = shape.dominators.order
    load = {label: pressures(function.blocks[label], live[label]) for label in order}
    calling = {
        label for label in order if any(isinstance(step, CallOp) for step in function.blocks[label].steps)
    }
    names: dict[Register, Register] = {}
    made: dict[tuple[int, int], list[Op]] = {}  # By the block and the place before which they go.
    for constant in sorted(repeated, key=saving, reverse=True)[:_MOST_GATHERED]:
        top = home(constant)
        span = _span(top, [label for label, _, _ in constant.copies], shape)
        most, across = (max(load[label][kind] for label in span) for kind in (0, 1))
        crosses = not calling.isdisjoint(span)
        toll = _SAVE_COST[costs.options.objective] if crosses or most >= free else 0
        if saving(constant) <= toll or most >= registers - 2 or (crosses and across >= kept):
            continue
        load.update((label, (load[label][0] + 1, load[label][1] + 1)) for label in span)
        place = min(
            (at for label, at, _ in constant.copies if label == top), default=len(function.blocks[top].steps)
        )
        number = ZERO
        for op in constant.recipe:
            sources = tuple(number if source == FIRST_VIRTUAL else source for source in op.sources)
            number = next(numbers)
            made.setdefault((top, place), []).append(replace(op, result=number, sources=sources))
        names.update((value, number) for _, _, value in constant.copies)
    return _rewritten(function, names, made) if names else function


def _price(op: Op, costs: Costs) -> float:
    """In cycles, or in pairs of bytes."""
    if costs.options.objective == "speed":
        return op_cycles(op, costs)
    if isinstance(op.immediate, int):
        return costs.of(op.name, op.immediate, ZERO in op.sources) / UNIT
    return 2 * (1 + (op.name in ("la", "ld")))


def _constants(function: MachineFunction, costs: Costs) -> list[_Constant]:
    """Those that something other than a longer constant reads."""
    recipes: dict[Register, _Recipe] = {}
    places: dict[Register, tuple[int, int]] = {}
    read: set[Register] = set()
    for label, block in function.blocks.items():
        for place, step in enumerate(block.steps):
            if isinstance(step, Op) and step.result and is_pure(step, costs):
                inputs = {source for source in step.sources if source != ZERO}
                before = recipes.get(min(inputs)) if len(inputs) == 1 else None if inputs else ()
                if before is not None and len(before) < _LONGEST:
                    sources = tuple(source and FIRST_VIRTUAL for source in step.sources)
                    recipes[step.result] = (*before, replace(step, result=None, sources=sources))
                    places[step.result] = label, place
                    continue
            read.update(reads(step))
        read.update(reads(block.exit))
    found: dict[_Recipe, _Constant] = {}
    for value, recipe in recipes.items():
        if value in read:
            found.setdefault(recipe, _Constant(recipe)).copies.append((*places[value], value))
    return list(found.values())


def _span(top: int, users: list[int], shape: Shape) -> list[int]:
    """The blocks in which a value is live that `top` makes for these."""
    span = dict.fromkeys([top, *users])
    pending = [label for label in span if label != top]
    for label in pending:
        for source in shape.dominators.predecessors[label]:
            if source not in span:
                span[source] = None
                pending.append(source)
    return list(span)


def _rewritten(
    function: MachineFunction, names: dict[Register, Register], made: dict[tuple[int, int], list[Op]]
) -> MachineFunction:
    """The instructions that this leaves unused are the allocator's to drop."""

    def rename(source: Register) -> Register:
        return names.get(source, source)

    blocks = {}
    for label, block in function.blocks.items():
        steps: list[Step] = []
        for place, step in enumerate(block.steps):
            steps += *made.get((label, place), ()), renamed_step(step, rename)
        steps += made.get((label, len(block.steps)), ())
        blocks[label] = replace(block, steps=tuple(steps), exit=renamed_exit(block.exit, rename))
    return replace(function, blocks=blocks)
