"""The allocator's working copy of a function, which its passes change in place."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

from rvopt.codegen.regalloc.registers import Machine
from rvopt.isel.riscv.op import FrameAddress, Op, Register
from rvopt.mir.function import Binding, Condition, MachineFunction, Pick

ONCE = 1 << 24  # The weight of what runs once for each call or, for size, of anything.


@dataclass(frozen=True)
class Send:
    """Puts values where the ABI wants them, and then calls, returns or makes a tail call.

    A call through a register has that as its last binding, and no symbol.
    """

    name: str  # call, tail or ret
    bindings: tuple[Binding, ...]
    symbol: str | None = None


@dataclass(frozen=True)
class Receive:
    """Takes parameters, or the results of the call before it."""

    bindings: tuple[Binding, ...]


@dataclass(frozen=True)
class TableJump:
    address: Register
    table: str
    entries: tuple[int, ...]  # Indexes of the block's successors.


Step = Op | Pick | Send | Receive
Exit = Condition | TableJump | Send | None  # None goes to the only successor, if there is one.


@dataclass(eq=False, slots=True)
class Edge:
    source: Block
    target: Block
    copies: dict[Register, Register]  # The argument for each of the target's parameters.
    frequency: float
    weight: int
    stores: list[Register] = field(default_factory=list)  # Values of the target that are spilled here.


@dataclass(eq=False, slots=True)
class Block:
    """Its entry, each step and its exit take two points: one to read operands, and one to write results."""

    origin: int | None  # The machine block that starts here.
    parameters: list[Register]
    steps: list[Step]
    exit: Exit
    frequency: float
    weight: int
    successors: list[Edge] = field(default_factory=list)  # After a condition, the taken one first.
    predecessors: list[Edge] = field(default_factory=list)
    start: int = 0
    end: int = 0
    framed: bool = True
    spans: dict[Register, Span] = field(default_factory=dict)
    entering: list[Span] = field(default_factory=list)
    parked: list[Register] = field(default_factory=list)  # At a join, those that are in their slots.


@dataclass(eq=False, slots=True)
class Span:
    """Where a value is live within one block, ends included."""

    value: Register
    block: Block
    start: int
    end: int
    uses: list[int]
    stays: list[Stay] = field(default_factory=list)
    stored: bool = False  # It is written to its slot at the start,
    clean: bool = False  # or is there already.

    def at(self, point: int) -> Stay | None:
        stays = self.stays
        index = bisect_right(stays, point, key=_start) if len(stays) > 1 else len(stays)
        return stays[index - 1] if index and stays[index - 1].start <= point <= stays[index - 1].end else None


@dataclass(eq=False, slots=True)
class Stay:
    """A part of a span for which the value is in a register. One that starts later starts with a reload."""

    span: Span
    start: int
    end: int
    register: Register | None = None


def _start(stay: Stay) -> int:
    return stay.start


@dataclass(eq=False)
class Graph:
    function: MachineFunction
    machine: Machine
    blocks: list[Block]  # In reverse postorder.
    last_value: Register
    # How to make a value again: each instruction reads the one before, or a physical register.
    recipes: dict[Register, tuple[Op, ...]] = field(default_factory=dict)
    unheld: set[Register] = field(default_factory=set)  # Made by their recipes wherever they are wanted.
    homes: dict[Register, FrameAddress] = field(default_factory=dict)  # The slots of spilled values.
    parked: dict[Register, FrameAddress] = field(default_factory=dict)
    spill_slots: int = 0  # They are numbered after the function's own.

    def fresh(self) -> Register:
        self.last_value += 1
        return self.last_value

    def weight(self, frequency: float) -> int:
        return ONCE if self.machine.for_size else max(1, round(frequency * ONCE))

    def new_block(self, parameters: list[Register], steps: list[Step], frequency: float) -> Block:
        return Block(None, parameters, steps, None, frequency, self.weight(frequency))

    def connect(self, source: Block, target: Block, arguments: Sequence[Register], frequency: float) -> Edge:
        copies = dict(zip(target.parameters, arguments, strict=True))
        edge = Edge(source, target, copies, frequency, self.weight(frequency))
        source.successors.append(edge)
        target.predecessors.append(edge)
        return edge

    def new_spill_slot(self) -> FrameAddress:
        self.spill_slots += 1
        return FrameAddress("slot", len(self.function.slots) + self.spill_slots - 1)

    def saving_cost(self) -> int:
        """The weight of saving and restoring one register."""
        edges = [edge for block in self.blocks if not block.framed for edge in block.successors]
        frames = sum(edge.weight for edge in edges if edge.target.framed) or self.blocks[0].weight
        return frames * (1 + self.machine.load_cost)

    def is_spill_slot(self, address: FrameAddress) -> bool:
        return address.area == "slot" and address.index >= len(self.function.slots)

    def successor_table(self) -> dict[int, list[int]]:
        """The shape, as `rewrite.flow` takes it, by index in `blocks`."""
        number = {block: index for index, block in enumerate(self.blocks)}
        return {number[block]: [number[edge.target] for edge in block.successors] for block in self.blocks}


def reads(step: Step | Exit) -> Sequence[Register]:
    if isinstance(step, Op):
        return step.sources
    if isinstance(step, Condition):
        return step.left, step.right
    if isinstance(step, Send):
        return [value for _, value in step.bindings]
    if isinstance(step, Pick):
        arms = [arm for choice in step.choices for arm in choice[1:]]
        return [step.condition.left, step.condition.right, *arms]
    return (step.address,) if isinstance(step, TableJump) else ()


Reader = TypeVar("Reader", bound=Step | Exit)


def with_reads(step: Reader, change: Callable[[Register], Register]) -> Reader:
    changed: Step | Exit = step
    match changed:
        case Op(sources=sources):
            changed = replace(changed, sources=tuple(map(change, sources)))
        case Condition(name, left, right):
            changed = Condition(name, change(left), change(right))
        case Send(name, bindings, symbol):
            changed = Send(name, tuple((register, change(value)) for register, value in bindings), symbol)
        case Pick(condition, choices):
            choices = tuple((result, change(yes), change(no)) for result, yes, no in choices)
            changed = Pick(with_reads(condition, change), choices)
        case TableJump(address, table, entries):
            changed = TableJump(change(address), table, entries)
    return cast(Reader, changed)


def writes(step: Step) -> Sequence[Register]:
    if isinstance(step, Op):
        return () if step.result is None else (step.result,)
    if isinstance(step, Receive):
        return [value for _, value in step.bindings]
    return [choice[0] for choice in step.choices] if isinstance(step, Pick) else ()
