"""The stack frame: its layout, the code that makes and unmakes it, and addresses in it.

From the caller's SP downward: variadic registers, saved registers, slots, and the arguments of calls.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rvopt.codegen.regalloc.code import PROLOGUE, Node
from rvopt.codegen.regalloc.graph import Graph
from rvopt.codegen.regalloc.registers import Machine
from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import FP, RA, S1, SP, FrameAddress, Op, Register
from rvopt.mir.function import FrameNote, MachineFunction, Stacked, StackUsage
from rvopt.rewrite.errors import UnsupportedError

_REACH = 2047  # Of a 12-bit offset.
_STEP = 2032  # The most by which one instruction moves SP, either way.
_LARGEST = 2**31 - 4096
_SHORT_REACH = 64  # Of a compressed load or store from SP, in words.
_SPARE_SLOTS = 2  # That moves may ask for, after spilling.
_DYNAMIC = ("alloca", "stacksave", "stackrestore")

Lines = list[Op | FrameNote]


def _round_up(size: int, align: int) -> int:
    return -(-size // align) * align


def _ops(function: MachineFunction) -> Iterator[Op]:
    return (step for block in function.blocks.values() for step in block.steps if isinstance(step, Op))


def _variadic_registers(function: MachineFunction, machine: Machine) -> range:
    return range(function.first_variadic or machine.last_argument + 1, machine.last_argument + 1)


def _variadic_bytes(function: MachineFunction, machine: Machine) -> int:
    return _round_up(len(_variadic_registers(function, machine)), 2) * machine.word


def return_address_home(function: MachineFunction, machine: Machine) -> FrameAddress:
    return FrameAddress("incoming", 0, -_variadic_bytes(function, machine) - machine.word)


def _is_dynamic(function: MachineFunction) -> bool:
    return any(op.name in _DYNAMIC for op in _ops(function))


def _alignment(function: MachineFunction, machine: Machine) -> int:
    return max([machine.stack_alignment, *(slot.align for slot in function.slots)])


def reserved_registers(function: MachineFunction, machine: Machine) -> tuple[Register, ...]:
    """The frame pointer where one is needed, and S1 for the slots where neither it nor SP can reach them."""
    dynamic, realigned = _is_dynamic(function), _alignment(function, machine) > machine.stack_alignment
    if dynamic and realigned:
        return FP, S1
    return (FP,) if dynamic or realigned or "frame-pointer" in function.attributes else ()


def needs_whole_frame(graph: Graph) -> bool:
    function = graph.function
    return (
        FP not in graph.machine.saved
        or function.first_variadic is not None
        or "returns-twice" in function.attributes
        or RA in dict(function.parameters)
    )


def may_be_large(graph: Graph) -> bool:
    """Whether an offset might not fit its instruction, with the slots that there are so far."""
    function, machine = graph.function, graph.machine
    words = graph.spill_slots + _SPARE_SLOTS + len(machine.saved) + 3
    size = function.outgoing_bytes + _variadic_bytes(function, machine) + words * machine.word + 48
    size += sum(slot.size + slot.align - 1 for slot in function.slots)
    beyond = 0
    for op in _ops(function):
        if isinstance(address := op.immediate, FrameAddress):
            within = function.slots[address.index].size if address.area == "slot" else 0
            beyond = max(beyond, address.offset - within, -address.offset)
    return size + beyond > _REACH


class Frame:
    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        function, machine = graph.function, graph.machine
        self.function, self.machine = function, machine
        self.reserved = reserved_registers(function, machine)
        self.dynamic = _is_dynamic(function)
        self.align = _alignment(function, machine)
        self.variadic = _variadic_bytes(function, machine)
        self.outgoing = _round_up(function.outgoing_bytes, machine.stack_alignment)
        weights: dict[int, int] = {}
        written, made = set(self.reserved), False
        for node in nodes:
            for op in node.ops:
                written.add(op.result or 0)
                made |= op is PROLOGUE
                if isinstance(op.immediate, FrameAddress) and op.immediate.area == "slot":
                    index = op.immediate.index
                    weights[index] = weights.get(index, 0) + graph.weight(node.frequency)
        if self.reserved or RA in dict(function.parameters) or not machine.link:
            written.add(RA)
        order = [r for r in dict.fromkeys((RA, *self.reserved, *machine.saved)) if r in written and made]
        self.saved = {r: -self.variadic - machine.word * (index + 1) for index, r in enumerate(order)}
        slots = (*function.slots, *[Slot(machine.word, machine.word)] * graph.spill_slots)
        self.offsets, end = self._place(slots, weights)
        top = self.variadic + machine.word * len(order)
        self.size = _round_up(end + top, machine.stack_alignment) if made else 0
        if self.size > _LARGEST:
            raise UnsupportedError(
                f"{function.name}: its frame of {self.size} bytes is over the limit of 2 GiB"
            )
        # SP moves in two steps where it is otherwise too far from the saved registers.
        far = (
            machine.for_size
            and machine.compresses
            and len(order) > 1
            and self.size > _SHORT_REACH * machine.word
        )
        self.moves_sp = self.dynamic or self.align > machine.stack_alignment
        split = far or self.moves_sp or self.size > _STEP
        self.first = _round_up(top, machine.stack_alignment) if split else self.size
        if self.moves_sp:  # Aligning SP would otherwise bring the slots onto the saved registers.
            self.size = self.first + _round_up(end, machine.stack_alignment)

    @property
    def usage(self) -> StackUsage:
        return StackUsage(self.size + self.align - self.machine.stack_alignment, self.dynamic)

    def _place(self, slots: tuple[Slot, ...], weights: dict[int, int]) -> tuple[dict[int, int], int]:
        """The most used for their size come nearest to SP, where offsets are shortest."""
        offsets, end = {}, self.outgoing
        for index in sorted(weights, key=lambda index: (-weights[index] / max(slots[index].size, 1), index)):
            # Word alignment lets accesses compress.
            offsets[index] = _round_up(end, max(slots[index].align, min(4, slots[index].size or 1) // 4 * 4))
            end = offsets[index] + slots[index].size
        return offsets, _round_up(end, self.machine.word)

    def address(self, address: FrameAddress, framed: bool) -> Stacked:
        if address.area == "outgoing":
            return Stacked(SP, address.offset)
        if address.area == "incoming":
            if framed and self.moves_sp:
                return Stacked(FP, address.offset + self.variadic)
            return Stacked(SP, address.offset + self.size * framed)
        offset = self.offsets.get(address.index, 0) + address.offset
        if self.dynamic and S1 not in self.reserved:
            return Stacked(FP, offset - self.size + self.variadic)
        return Stacked(S1 if self.dynamic else SP, offset)

    def map(self) -> tuple[int, ...] | None:
        """As `Listing.frame` has it. Slots that no instruction mentions are imagined below the frame."""
        if self.moves_sp:
            return None
        offsets, below = [], 0
        for index, slot in enumerate(self.function.slots):
            if index not in self.offsets:
                below = _round_up(below + slot.size, slot.align)
            offsets.append(self.offsets.get(index, -below) - self.size)
        return *offsets, -self.size

    def notes(self, framed: bool) -> list[FrameNote]:
        """What changes the description from having no frame to having one, or back."""
        if not self.size:
            return []
        if not framed:
            return [FrameNote("def_cfa", (SP, 0)), *(FrameNote("restore", (r,)) for r in self.saved)]
        base = (FP, self.variadic) if self.reserved else (SP, self.size)
        return [FrameNote("def_cfa", base), *(FrameNote("offset", each) for each in self.saved.items())]

    def prologue(self) -> Lines:
        machine, first = self.machine, self.first
        lines = self._move_sp(0, first)
        lines += (machine.store(register, first + offset) for register, offset in self.saved.items())
        lines += (FrameNote("offset", each) for each in self.saved.items())
        for register in _variadic_registers(self.function, machine):
            lines.append(
                machine.store(register, first - (machine.last_argument + 1 - register) * machine.word)
            )
        if not self.reserved:
            return lines + self._move_sp(first, self.size)
        lines += Op("addi", FP, (SP,), first - self.variadic), FrameNote("def_cfa", (FP, self.variadic))
        lines += _add(SP, SP, first - self.size)
        if self.align > machine.stack_alignment:
            lines += _align_down(SP, self.align, RA)
        return [*lines, Op("mv", S1, (SP,))] if S1 in self.reserved else lines

    def epilogue(self) -> Lines:
        first = self.first
        if not self.reserved:
            lines = self._move_sp(self.size, first)
        else:
            lines = (
                [Op("addi", SP, (FP,), self.variadic - first)] if self.moves_sp or self.size > first else []
            )
            lines.append(FrameNote("def_cfa", (SP, first)))
        lines += (self.machine.load(register, first + offset) for register, offset in self.saved.items())
        lines += (FrameNote("restore", (register,)) for register in self.saved)
        return lines + self._move_sp(first, 0)

    @staticmethod
    def _move_sp(depth: int, goal: int) -> Lines:
        lines: Lines = []
        for op in _add(SP, SP, depth - goal):
            lines.append(op)
            if op.result == SP:
                depth = depth - op.immediate if isinstance(op.immediate, int) else goal
                lines.append(FrameNote("def_cfa_offset", (depth,)))
        return lines

    def resolve(self, op: Op, framed: bool) -> list[Op]:
        """An instruction that depends on the frame, as real ones."""
        if op.name == "stacksave":
            return [Op("mv", op.result, (SP,))]
        if op.name == "stackrestore":
            return [Op("mv", SP, op.sources)]
        if op.name == "alloca":
            assert op.result is not None and isinstance(op.immediate, int)
            ops = [Op("sub", op.result, (SP, *op.sources)), *_add(op.result, op.result, self.outgoing)]
            if op.immediate > self.machine.stack_alignment:
                ops += _align_down(op.result, op.immediate, op.result)
            # SP must not pass through any place above its last.
            if self.outgoing > _STEP:
                return [*ops, *_constant(RA, -self.outgoing), Op("add", SP, (op.result, RA))]
            return [*ops, Op("addi", SP, (op.result,), -self.outgoing)]
        if not isinstance(op.immediate, FrameAddress):
            return [op]
        place, rest = self.address(op.immediate, framed), op.sources[1:]
        if -_REACH - 1 <= place.offset <= _REACH:
            return [replace(op, sources=(place.base, *rest), immediate=place.offset)]
        spare = op.result or RA
        if abs(place.offset) <= 2 * _STEP:
            near = _STEP if place.offset > 0 else -_STEP
            ops = [Op("addi", spare, (place.base,), near)]
        else:
            near = place.offset + 2048 & -4096
            ops = [*_constant(spare, near), Op("add", spare, (spare, place.base))]
        return [*ops, replace(op, sources=(spare, *rest), immediate=place.offset - near)]


def _constant(register: Register, value: int) -> list[Op]:
    upper = value + 2048 >> 12
    ops = [Op("lui", register, (), upper & 0xFFFFF)]
    return [*ops, Op("addi", register, (register,), value - (upper << 12))] if value & 0xFFF else ops


def _add(result: Register, base: Register, amount: int) -> list[Op]:
    if abs(amount) > 2 * _STEP:
        return [*_constant(RA, amount), Op("add", result, (base, RA))]
    part = max(-_STEP, min(amount, _STEP))
    return [
        Op("addi", result, (source,), each)
        for source, each in ((base, part), (result, amount - part))
        if each
    ]


def _align_down(register: Register, align: int, spare: Register) -> list[Op]:
    if align <= _REACH + 1:
        return [Op("andi", register, (register,), -align)]
    bits = align.bit_length() - 1
    return [Op("srli", spare, (register,), bits), Op("slli", register, (spare,), bits)]
