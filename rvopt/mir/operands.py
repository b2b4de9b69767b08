"""What the steps and exits of machine blocks read and write."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import FIRST_VIRTUAL, Op, Register, SymbolPart
from rvopt.isel.riscv.pool import pooled_value
from rvopt.mir.function import (
    Binding,
    CallOp,
    Condition,
    Dispatch,
    Exit,
    Fork,
    Goto,
    Leave,
    MachineBlock,
    MachineFunction,
    Pick,
    Step,
)

# By size and, for loads, by whether they extend the sign.
LOADS = {(1, True): "lb", (1, False): "lbu", (2, True): "lh", (2, False): "lhu"}
LOADS |= {(4, True): "lw", (4, False): "lwu", (8, True): "ld"}
STORES = {1: "sb", 2: "sh", 4: "sw", 8: "sd"}


def is_pure(step: Step, costs: Costs) -> bool:
    """Whether its results depend on its sources alone, and it does nothing else."""
    if isinstance(step, Op):
        return step.name in costs.available or step.name == "la" or _is_pooled(step)
    return isinstance(step, Pick)


def _is_pooled(op: Op) -> bool:
    return isinstance(op.immediate, SymbolPart) and pooled_value(op.immediate.symbol) is not None


def op_cycles(op: Op, costs: Costs) -> int:
    """With the `auipc` that reaches a symbol's whole address."""
    return costs.latency(op.name) + (isinstance(op.immediate, SymbolPart) and op.immediate.part == "whole")


def register_counts(costs: Costs) -> tuple[int, int, int]:
    """How many values fit in all the registers, in those that calls keep, and in the others."""
    return (11, 2, 9) if costs.target.abi.endswith("e") else (27, 12, 15)


def gotos(end: Exit) -> tuple[Goto, ...]:
    match end:
        case Goto():
            return (end,)
        case Fork():
            return end.then, end.otherwise
        case Dispatch():
            return end.targets
    return ()


def writes(step: Step) -> list[Register]:
    if isinstance(step, Op):
        return [] if step.result is None else [step.result]
    if isinstance(step, Pick):
        return [choice[0] for choice in step.choices]
    return [value for _, value in step.results]


def moved(step: Step | Exit) -> list[Register]:
    """The registers whose values are only copied: to the ABI's registers, or to parameters."""
    match step:
        case Op():
            return []
        case Pick():
            return [source for choice in step.choices for source in choice[1:]]
        case CallOp():
            return [value for _, value in step.arguments]
        case Leave():
            return [value for _, value in step.values]
    return [argument for goto in gotos(step) for argument in goto.arguments]


def operated(step: Step | Exit) -> tuple[Register, ...]:
    """The registers that an instruction names."""
    match step:
        case Op():
            return step.sources
        case Pick() | Fork():
            return step.condition.left, step.condition.right
        case CallOp() | Leave():
            return (step.callee,) if isinstance(step.callee, int) else ()
        case Dispatch():
            return (step.address,)
    return ()


def reads(step: Step | Exit) -> list[Register]:
    """Each virtual register once."""
    return [source for source in dict.fromkeys((*operated(step), *moved(step))) if source >= FIRST_VIRTUAL]


Renaming = Callable[[Register], Register]


def _condition(condition: Condition, rename: Renaming) -> Condition:
    return Condition(condition.name, rename(condition.left), rename(condition.right))


def _bindings(values: tuple[Binding, ...], rename: Renaming) -> tuple[Binding, ...]:
    return tuple((register, rename(value)) for register, value in values)


def _goto(goto: Goto, rename: Renaming) -> Goto:
    return Goto(goto.target, tuple(map(rename, goto.arguments)))


def renamed_step(step: Step, rename: Renaming) -> Step:
    """With other sources."""
    if isinstance(step, Op):
        sources = tuple(map(rename, step.sources))
        return step if sources == step.sources else replace(step, sources=sources)
    if isinstance(step, Pick):
        choices = tuple((result, rename(taken), rename(other)) for result, taken, other in step.choices)
        return Pick(_condition(step.condition, rename), choices)
    callee = rename(step.callee) if isinstance(step.callee, int) else step.callee
    return replace(step, callee=callee, arguments=_bindings(step.arguments, rename))


def renamed_exit(end: Exit, rename: Renaming) -> Exit:
    match end:
        case Goto():
            return _goto(end, rename)
        case Fork():
            ways = _goto(end.then, rename), _goto(end.otherwise, rename)
            return Fork(_condition(end.condition, rename), *ways, end.likelihood)
        case Dispatch():
            return replace(end, address=rename(end.address))
        case Leave():
            callee = rename(end.callee) if isinstance(end.callee, int) else end.callee
            return Leave(_bindings(end.values, rename), callee)
    return end


def live_out(function: MachineFunction) -> dict[int, set[Register]]:
    """The registers that are read after each block's exit. The blocks must be in reverse postorder."""
    sources: dict[int, list[int]] = {label: [] for label in function.blocks}
    needs: dict[int, set[Register]] = {}
    defines: dict[int, set[Register]] = {}
    for label, block in function.blocks.items():
        for target in dict.fromkeys(goto.target for goto in gotos(block.exit)):
            sources[target].append(label)
        defines[label] = {*block.parameters, *(result for step in block.steps for result in writes(step))}
        needs[label] = {source for step in (*block.steps, block.exit) for source in reads(step)} - defines[
            label
        ]
    live: dict[int, set[Register]] = {label: set() for label in function.blocks}
    while any(needs.values()):
        for label in reversed(function.blocks):
            news, needs[label] = needs[label], set()
            for source in sources[label] if news else ():
                fresh = news - live[source]
                live[source] |= fresh
                needs[source] |= fresh - defines[source]
    return live


def pressures(block: MachineBlock, after: set[Register]) -> tuple[int, int]:
    """The most values that are live at once, and across a call."""
    live = after | set(reads(block.exit))
    most, across = len(live), 0
    for step in reversed(block.steps):
        live.difference_update(writes(step))
        if isinstance(step, CallOp):
            across = max(across, len(live))
        live.update(reads(step))
        most = max(most, len(live))
    return most, across
