"""Machine functions, their blocks and their edges. Passes change them in place."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from rvopt.ir.cfg import Dominators, Loops
from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import Register
from rvopt.mir.convention import Convention
from rvopt.mir.immediates import FrameAddress, StackWord
from rvopt.mir.instruction import JUMP, OPPOSITE, UNREACHABLE, MachineInstr
from rvopt.mir.registers import FIRST_VIRTUAL, INTEGER, RegisterClass


@dataclass(eq=False, slots=True)
class MachineEdge:
    source: MachineBlock = field(repr=False)
    target: MachineBlock = field(repr=False)
    copies: dict[Register, Register]  # The argument for each of the target's parameters.
    probability: float

    @property
    def frequency(self) -> float:
        return self.source.frequency * self.probability


@dataclass(eq=False, slots=True)
class MachineBlock:
    label: int
    parameters: list[Register] = field(default_factory=list)
    instrs: list[MachineInstr] = field(default_factory=list)
    terminator: MachineInstr = field(default_factory=lambda: UNREACHABLE)
    frequency: float = 1.0  # Estimated runs for each call of the function.
    successors: list[MachineEdge] = field(default_factory=list)  # After a branch, the taken one first.
    framed: bool = True  # From shrink-wrapping to allocation: whether it runs with the frame made.
    is_cut_point: bool = False  # Until allocation, which puts a `cut_point` at its start.
    origin: int | None = None  # Blocks whose terminators are copies of one share it.

    @property
    def code(self) -> list[MachineInstr]:
        return [*self.instrs, self.terminator]

    @property
    def arguments(self) -> list[Register]:
        return [value for edge in self.successors for value in edge.copies.values()]

    @property
    def targets(self) -> list[MachineBlock]:
        return [edge.target for edge in self.successors]

    @property
    def jumps(self) -> bool:
        return self.terminator.name == "jump"

    @property
    def branches(self) -> bool:
        return self.terminator.name in OPPOSITE

    @property
    def calls(self) -> int:
        return sum(instr.name == "call" for instr in self.instrs)

    def connect(
        self, target: MachineBlock, arguments: Sequence[Register] = (), probability: float = 1
    ) -> None:
        copies = dict(zip(target.parameters, arguments, strict=True))
        self.successors.append(MachineEdge(self, target, copies, probability))

    def jump_to(self, target: MachineBlock, arguments: Sequence[Register] = ()) -> None:
        self.terminator, self.successors = JUMP, []
        self.connect(target, arguments)

    def end_as(self, other: MachineBlock) -> None:
        self.terminator, self.origin = other.terminator, other.origin
        self.successors = [
            MachineEdge(self, e.target, dict(e.copies), e.probability) for e in other.successors
        ]

    def end_as_copy_of(self, other: MachineBlock) -> None:
        other.origin = other.label if other.origin is None else other.origin
        self.end_as(other)

    def closing(self, following: MachineBlock | None) -> list[tuple[MachineInstr, MachineBlock | None]]:
        """The instructions that end it where that block follows, each with the block that it names."""
        end = self.terminator
        if not self.jumps and not self.branches:
            return [] if end.name == "unreachable" else [(end, None)]
        first, last = self.successors[0].target, self.successors[-1].target
        return [*[(end, first)] * self.branches, *[(JUMP, last)] * (last is not following)]

    def rename_uses(self, rename: Callable[[Register], Register]) -> None:
        self.instrs = [instr.with_uses(rename) for instr in self.instrs]
        self.rename_exit(rename)

    def rename_exit(self, rename: Callable[[Register], Register]) -> None:
        """In the terminator and on the edges."""
        self.terminator = self.terminator.with_uses(rename)
        for edge in self.successors:
            edge.copies = {parameter: rename(value) for parameter, value in edge.copies.items()}


@dataclass(frozen=True)
class StackUsage:
    size: int = 0  # Of the fixed frame, with what aligning it may add.
    dynamic: bool = False  # `alloca` adds to it.


@dataclass(eq=False)
class MachineFunction:
    name: str
    convention: Convention
    # No edge leads to the first. They are in reverse postorder until allocation, and at last in memory's.
    blocks: list[MachineBlock] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)
    outgoing_bytes: int = 0
    first_variadic: Register | None = None  # The prologue saves this argument register and those after it.
    # The IR's, and: return-address (it loads RA from the frame), large-frame (RA forms far addresses).
    attributes: frozenset[str] = frozenset()
    classes: dict[Register, RegisterClass] = field(default_factory=dict)  # Of all but integer values.
    anchored: set[Register] = field(default_factory=set)  # Constants that must be made where they stand.
    spill_slots: int = 0
    stack: StackUsage | None = None  # Set once the frame is laid out.
    # From the caller's SP: each slot, and last the outgoing arguments. None if SP moves within the function.
    slot_offsets: tuple[int, ...] | None = None
    # Where each slot that holds variables of the source is, while the frame is made. Others have None.
    slot_addresses: tuple[StackWord | None, ...] = ()
    ssa: MachineFunction | None = None  # For the tests' checker: the form of which the cut points speak.
    next_register: Register = FIRST_VIRTUAL
    next_label: int = 0

    def new_register(self, kind: RegisterClass = INTEGER) -> Register:
        if kind != INTEGER:
            self.classes[self.next_register] = kind
        self.next_register += 1
        return self.next_register - 1

    def values_in(self, bank: str) -> set[Register]:
        """The virtual registers of a bank."""
        if bank == "x":
            return set(range(FIRST_VIRTUAL, self.next_register)).difference(self.classes)
        return {value for value, kind in self.classes.items() if kind.bank == bank}

    def new_register_like(self, value: Register) -> Register:
        return self.new_register(self.classes.get(value, INTEGER))

    def new_block(self, frequency: float, parameters: Sequence[Register] = ()) -> MachineBlock:
        """The caller places it among `blocks`."""
        self.next_label += 1
        return MachineBlock(self.next_label - 1, list(parameters), frequency=frequency)

    def new_spill_slot(self) -> FrameAddress:
        self.spill_slots += 1
        return FrameAddress("spill", self.spill_slots - 1)

    def split_edge(self, edge: MachineEdge, instrs: list[MachineInstr]) -> MachineBlock:
        """Puts a new block on the edge. The caller places it among `blocks`."""
        block = self.new_block(edge.frequency)
        block.instrs = instrs
        block.jump_to(edge.target, [edge.copies[parameter] for parameter in edge.target.parameters])
        edge.target, edge.copies = block, {}
        return block

    def instructions(self) -> Iterator[MachineInstr]:
        for block in self.blocks:
            yield from block.instrs
            yield block.terminator

    def predecessors(self) -> dict[MachineBlock, list[MachineEdge]]:
        found: dict[MachineBlock, list[MachineEdge]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for edge in block.successors:
                found[edge.target].append(edge)
        return found

    def with_following(self) -> list[tuple[MachineBlock, MachineBlock | None]]:
        return list(zip(self.blocks, [*self.blocks[1:], None], strict=True))

    def branch_origins(self) -> tuple[int, ...]:
        """A number for each branch, in order. Copies of one share it."""
        origins = (block.origin for block in self.blocks if block.branches)
        return tuple(~at if origin is None else origin for at, origin in enumerate(origins))

    def by_label(self) -> dict[int, MachineBlock]:
        return {block.label: block for block in self.blocks}

    def control_flow(self) -> tuple[Dominators, Loops]:
        """Over labels."""
        return _control_flow(tuple((b.label, *(e.target.label for e in b.successors)) for b in self.blocks))

    def remove_unreachable_blocks(self) -> None:
        seen, pending = {self.blocks[0]}, [self.blocks[0]]
        while pending:
            for edge in pending.pop().successors:
                if edge.target not in seen:
                    seen.add(edge.target)
                    pending.append(edge.target)
        self.blocks = [block for block in self.blocks if block in seen]

    def copy(self) -> MachineFunction:
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        """With edges by label, so that a long chain of blocks needs no deep recursion."""
        blocks = [
            replace(b, parameters=[*b.parameters], instrs=[*b.instrs], successors=[]) for b in self.blocks
        ]
        edges = [
            (b.label, e.target.label, dict(e.copies), e.probability)
            for b in self.blocks
            for e in b.successors
        ]
        own = {"slots": [*self.slots], "classes": dict(self.classes), "anchored": set(self.anchored)}
        return vars(self) | own | {"blocks": blocks, "edges": edges}

    def __setstate__(self, state: dict[str, Any]) -> None:
        edges = state.pop("edges")
        vars(self).update(state)
        blocks = self.by_label()
        for source, target, copies, probability in edges:
            blocks[source].successors.append(MachineEdge(blocks[source], blocks[target], copies, probability))


@lru_cache(maxsize=1)  # Most passes leave the edges alone.
def _control_flow(graph: tuple[tuple[int, ...], ...]) -> tuple[Dominators, Loops]:
    dominators = Dominators({row[0]: row[1:] for row in graph})
    return dominators, Loops(dominators)
