"""Lays out the stack frame, expands prologues and epilogues, and resolves frame addresses.

From the caller's SP downward: variadic registers, saved registers, slots, and the arguments of calls.
"""

from __future__ import annotations

from dataclasses import replace

from rvopt.codegen.bulk_saves import absorb_returns, choose_bulk_save
from rvopt.codegen.context import CodegenContext
from rvopt.codegen.interrupts import interrupt_saves
from rvopt.codegen.stack_slots import place_slots
from rvopt.isel.riscv.op import F0, FP, RA, REGISTER_NAMES, S1, SP, T0, Register
from rvopt.mir.frame import (
    REACH,
    frame_alignment,
    frame_registers,
    interrupt_return,
    is_dynamic,
    round_up,
    saved_registers,
    variadic_bytes,
    variadic_registers,
)
from rvopt.mir.function import MachineBlock, MachineFunction, StackUsage
from rvopt.mir.immediates import CutPoint, FrameAddress, FrameNote, StackWord
from rvopt.mir.instruction import (
    EPILOGUE,
    FLOAT_LOADS,
    FLOAT_STORES,
    ORDERED,
    MachineInstr,
    copy,
    load_word,
    store_word,
)
from rvopt.rewrite.errors import InputError, UnsupportedError

_STEP = 2032  # The most by which one instruction moves SP, either way.
_LARGEST = 2**31 - 4096
_SHORT_REACH = 64  # Of a compressed load or store from SP, in words.


def lay_out_frame(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    """It runs after block layout, since call-frame notes describe the code in the order of memory."""
    frame = _Frame(function, context)
    for block in function.blocks if not context.keeps_cut_points else ():
        block.instrs = [instr for instr in block.instrs if instr.name != "cut_point"]
    if frame.leaves_in_one_step and frame.bulk and not frame.bulk.routine:
        absorb_returns(function)
    starts_framed = _framed_blocks(function)
    described: bool | None = False  # Whether the notes so far describe the frame. None if they do in part.
    for block in function.blocks:
        framed = starts_framed[block]
        instrs = frame.notes(framed) if described != framed else []
        if frame.bulk and block.instrs[-1:] == [EPILOGUE] and block.terminator.name == "ret":
            block.instrs.pop()
            leaving = frame.bulk
        else:
            leaving = None
        for instr in block.instrs:
            if isinstance(instr.immediate, CutPoint):
                instrs.append(replace(instr, immediate=frame.cut_point(instr.immediate, framed)))
            elif instr.name in ("prologue", "epilogue"):
                framed = instr.name == "prologue"
                instrs += frame.prologue() if framed else _at(frame.epilogue(), block.terminator.location)
            else:
                instrs += frame.resolve(instr, framed)
        block.instrs, described = instrs, framed
        if leaving:
            block.instrs += _at(frame.unwind_to(leaving.size), block.terminator.location)
            leaving.leave(block, function.convention)
            described = frame.leaves_in_one_step or None
    function.stack = StackUsage(frame.size + frame.align - frame.stack_alignment, frame.dynamic)
    function.slot_offsets = frame.slot_offsets()
    if any(slot.variables for slot in function.slots):
        function.slot_addresses = tuple(
            frame.address(FrameAddress("slot", index), True)
            if slot.variables and ("slot", index) in frame.offsets
            else None
            for index, slot in enumerate(function.slots)
        )
    return function


def _framed_blocks(function: MachineFunction) -> dict[MachineBlock, bool]:
    """Whether each block starts with the frame made."""
    starts, pending = {function.blocks[0]: False}, [function.blocks[0]]
    while pending:
        block = pending.pop()
        changes = [each.name == "prologue" for each in block.instrs if each.name in ("prologue", "epilogue")]
        for target in block.targets:
            if target not in starts:
                starts[target] = changes[-1] if changes else starts[block]
                pending.append(target)
    return starts


class _Frame:
    def __init__(self, function: MachineFunction, context: CodegenContext) -> None:
        self.function, costs = function, context.costs
        self.word = word = function.convention.word_bytes
        self.stack_alignment = unit = function.convention.stack_alignment
        self.reserved = frame_registers(function)
        self.dynamic = is_dynamic(function)
        self.align = frame_alignment(function)
        self.variadic = variadic_bytes(function)
        self.outgoing = round_up(function.outgoing_bytes, unit)
        order, top = saved_registers(function), self.variadic
        self.keeps_status = False  # An interrupt handler that may change fcsr keeps it, by way of T0.
        if interrupt_return(function):
            order, self.keeps_status = interrupt_saves(function, order, costs)
        bulk, self.needed = choose_bulk_save(function, context), order
        if bulk:
            order, top = [register for register in order if register >= F0], bulk.taken
        self.saved: dict[Register, int] = {}  # Those that are saved one by one.
        for register in order:
            size = word if register < F0 else function.convention.flen // 8
            top = round_up(top + size, size)
            self.saved[register] = -top
        top += word * self.keeps_status
        self.status = -top
        self.offsets, end = place_slots(function, self.outgoing, costs.for_size)
        is_made = any(instr.name == "prologue" for instr in function.instructions())
        self.size = round_up(end + top, unit) if is_made else 0
        if self.size > _LARGEST:
            raise UnsupportedError(
                f"{function.name}: its frame of {self.size} bytes is over the limit of 2 GiB"
            )
        # SP moves in two steps where it is otherwise too far from the saved registers.
        far = (
            costs.for_size and costs.target.has("zca") and len(order) > 1 and self.size > _SHORT_REACH * word
        )
        self.moves_sp = self.dynamic or self.align > unit
        self.first = round_up(top, unit) if far or self.moves_sp or self.size > _STEP else self.size
        if self.moves_sp:  # Aligning SP would otherwise bring the slots onto the saved registers.
            self.size = self.first + round_up(end, unit)
        self.bulk = bulk = bulk and bulk.reaching(self.size)
        if bulk:
            self.size = max(self.size, bulk.size)
            self.first = max(self.first if order else 0, bulk.size)
        self.described = (bulk.offsets if bulk else {}) | self.saved
        self.leaves_in_one_step = bool(bulk and bulk.size == self.size and not order)
        self._require_frame_registers()

    def _require_frame_registers(self) -> None:
        if not self.moves_sp and self.size <= self.first:
            return
        taken = set(self.function.convention.reserved)
        for instr in self.function.instructions():
            if instr.name == "asm":
                taken.update(instr.defs, instr.uses, instr.clobbers)
        for register in taken.intersection(self.reserved):
            raise InputError(f"the frame needs {REGISTER_NAMES[register]}, which is reserved or in an asm")

    def address(self, address: FrameAddress, framed: bool) -> StackWord:
        if address.area == "outgoing":
            return StackWord(SP, address.offset)
        if address.area == "incoming":
            if framed and self.moves_sp:
                return StackWord(FP, address.offset + self.variadic)
            return StackWord(SP, address.offset + self.size * framed)
        offset = self.offsets.get((address.area, address.index), 0) + address.offset
        if self.dynamic and S1 not in self.reserved:
            return StackWord(FP, offset - self.size + self.variadic)
        return StackWord(S1 if self.dynamic else SP, offset)

    def slot_offsets(self) -> tuple[int, ...] | None:
        """As if no aligning moved SP. Slots that no instruction mentions are imagined below the frame."""
        if self.dynamic:
            return None
        offsets, below = [], 0
        for index, slot in enumerate(self.function.slots):
            if ("slot", index) not in self.offsets:
                below = round_up(below + slot.size, slot.align)
            offsets.append(self.offsets.get(("slot", index), -below) - self.size)
        return *offsets, -self.size

    def cut_point(self, cut: CutPoint, framed: bool) -> CutPoint:
        places: dict[Register, tuple[Register | FrameAddress | StackWord, ...]] = {
            value: tuple(
                self.address(each, framed) if isinstance(each, FrameAddress) else each for each in found
            )
            for value, found in cut.places.items()
        }
        return replace(cut, places=places, depth=self.size * framed, saved=self.saved if framed else {})

    def notes(self, framed: bool) -> list[MachineInstr]:
        """What changes the description from having no frame to having one, or back."""
        if not self.size:
            return []
        if not framed:
            return [note("def_cfa", SP, 0), *(note("restore", register) for register in self.described)]
        base = (FP, self.variadic) if self.reserved else (SP, self.size)
        return [note("def_cfa", *base), *(note("offset", *each) for each in self.described.items())]

    def _save(self, register: Register, offset: int) -> MachineInstr:
        store = store_word(register, offset, self.word)
        return store if register < F0 else replace(store, name=FLOAT_STORES[self.function.convention.flen])

    def _restore(self, register: Register, offset: int) -> MachineInstr:
        load = load_word(register, offset, self.word)
        return load if register < F0 else replace(load, name=FLOAT_LOADS[self.function.convention.flen])

    def prologue(self) -> list[MachineInstr]:
        first, word = self.first, self.word
        instrs = _move_sp(self.bulk.size if self.bulk else 0, first)
        if bulk := self.bulk:
            offsets = (note("offset", *each) for each in bulk.offsets.items())
            instrs[:0] = bulk.save(self.function.convention), note("def_cfa_offset", bulk.size), *offsets
        instrs += (self._save(register, first + offset) for register, offset in self.saved.items())
        instrs += (note("offset", *each) for each in self.saved.items())
        if self.keeps_status:
            instrs += (
                MachineInstr("frcsr", (T0,), ordering=ORDERED),
                store_word(T0, first + self.status, word),
            )
        unnamed = variadic_registers(self.function)
        instrs += (
            store_word(each, first + index * word, word) for index, each in enumerate(unnamed, -len(unnamed))
        )
        if not self.reserved:
            return instrs + _move_sp(first, self.size)
        instrs += _op("addi", FP, SP, number=first - self.variadic), note("def_cfa", FP, self.variadic)
        instrs += _add(SP, SP, first - self.size)
        if self.align > self.stack_alignment:
            instrs += _align_down(SP, self.align, RA)
        return [*instrs, copy(S1, SP)] if S1 in self.reserved else instrs

    def epilogue(self) -> list[MachineInstr]:
        if not (bulk := self.bulk):
            return self.unwind_to(0)
        restored = [note("restore", register) for register in bulk.offsets]
        if popped := bulk.pop():
            return [*self.unwind_to(bulk.size), *popped, *restored, note("def_cfa_offset", 0)]
        depth = self.size if not self.saved and self.size <= _SHORT_REACH * self.word else bulk.size
        loads = [self._restore(each, depth + bulk.offsets[each]) for each in self.needed if each < F0]
        return [
            *(self.unwind_to(depth) if depth < self.size or self.saved else ()),
            *loads,
            *restored,
            *_move_sp(depth, 0),
        ]

    def unwind_to(self, depth: int) -> list[MachineInstr]:
        """Restores the registers that were saved one by one, and leaves SP so far below the caller's."""
        first = self.first
        if not self.reserved:
            instrs = _move_sp(self.size, first)
        else:
            instrs = [_op("addi", SP, FP, number=self.variadic - first)] * (
                self.moves_sp or self.size > first
            )
            instrs.append(note("def_cfa", SP, first))
        if self.keeps_status:
            restore = MachineInstr("fscsr", (), (T0,), ordering=ORDERED)
            instrs += load_word(T0, first + self.status, self.word), restore
        instrs += (self._restore(register, first + offset) for register, offset in self.saved.items())
        instrs += (note("restore", register) for register in self.saved)
        return instrs + _move_sp(first, depth)

    def resolve(self, instr: MachineInstr, framed: bool) -> list[MachineInstr]:
        """An instruction that depends on the frame, as real ones."""
        if instr.name == "stacksave":
            return [copy(instr.defs[0], SP)]
        if instr.name == "stackrestore":
            return [copy(SP, instr.uses[0])]
        if instr.name == "alloca":
            assert isinstance(instr.immediate, int)
            result, align = instr.defs[0], instr.immediate
            instrs = [_op("sub", result, SP, *instr.uses), *_add(result, result, self.outgoing)]
            if align > self.stack_alignment:
                instrs += _align_down(result, align, result)
            # SP must not pass through any place above its last.
            if self.outgoing > _STEP:
                return [*instrs, *_constant(RA, -self.outgoing), _op("add", SP, result, RA)]
            return [*instrs, _op("addi", SP, result, number=-self.outgoing)]
        if not isinstance(instr.immediate, FrameAddress):
            return [instr]
        (base, offset), rest = self.address(instr.immediate, framed), instr.uses[1:]
        if -REACH - 1 <= offset <= REACH:
            return [replace(instr, uses=(base, *rest), immediate=offset)]
        spare = instr.defs[0] if instr.defs and instr.defs[0] < F0 else RA
        if abs(offset) <= 2 * _STEP:
            near = _STEP if offset > 0 else -_STEP
            instrs = [_op("addi", spare, base, number=near)]
        else:
            near = offset + 2048 & -4096
            instrs = [*_constant(spare, near), _op("add", spare, spare, base)]
        return [*instrs, replace(instr, uses=(spare, *rest), immediate=offset - near)]


def _at(instrs: list[MachineInstr], location: int | None) -> list[MachineInstr]:
    return instrs if location is None else [replace(instr, location=location) for instr in instrs]


def _op(name: str, result: Register, *uses: Register, number: int | None = None) -> MachineInstr:
    return MachineInstr(name, (result,), uses, number)


def note(name: str, *operands: int) -> MachineInstr:
    return MachineInstr("cfi", immediate=FrameNote(name, operands), ordering=ORDERED)


def _move_sp(depth: int, goal: int) -> list[MachineInstr]:
    instrs = []
    for instr in _add(SP, SP, depth - goal):
        instrs.append(instr)
        if SP in instr.defs:
            depth = depth - instr.immediate if isinstance(instr.immediate, int) else goal
            instrs.append(note("def_cfa_offset", depth))
    return instrs


def _constant(register: Register, value: int) -> list[MachineInstr]:
    upper = value + 2048 >> 12
    low = [_op("addi", register, register, number=value - (upper << 12))] * bool(value & 0xFFF)
    return [_op("lui", register, number=upper & 0xFFFFF), *low]


def _add(result: Register, base: Register, amount: int) -> list[MachineInstr]:
    if abs(amount) > 2 * _STEP:
        return [*_constant(RA, amount), _op("add", result, base, RA)]
    part = max(-_STEP, min(amount, _STEP))
    return [
        _op("addi", result, source, number=each)
        for source, each in ((base, part), (result, amount - part))
        if each
    ]


def _align_down(register: Register, align: int, spare: Register) -> list[MachineInstr]:
    if align <= REACH + 1:
        return [_op("andi", register, register, number=-align)]
    bits = align.bit_length() - 1
    return [_op("srli", spare, register, number=bits), _op("slli", register, spare, number=bits)]
