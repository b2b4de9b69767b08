"""What a function's frame asks of the register allocator, before it is laid out."""

from __future__ import annotations

from rvopt.isel.riscv.op import F0, FP, RA, S1, T0, Register
from rvopt.mir.function import MachineFunction
from rvopt.mir.immediates import Callee, FrameAddress
from rvopt.mir.registers import BANKS

REACH = 2047  # Of a 12-bit offset.
_SPARE_SLOTS = 2  # That parallel moves may ask for, after spilling.
_INTERRUPTS = {"machine-interrupt": "mret", "supervisor-interrupt": "sret"}
_DYNAMIC = ("alloca", "stacksave", "stackrestore")


def round_up(size: int, align: int) -> int:
    return -(-size // align) * align


def variadic_registers(function: MachineFunction) -> tuple[Register, ...]:
    arguments, first = function.convention.arguments, function.first_variadic
    return () if first is None else arguments[arguments.index(first) :]


def variadic_bytes(function: MachineFunction) -> int:
    return round_up(len(variadic_registers(function)), 2) * function.convention.word_bytes


def return_address_slot(function: MachineFunction) -> FrameAddress:
    return FrameAddress("incoming", 0, -variadic_bytes(function) - function.convention.word_bytes)


def is_dynamic(function: MachineFunction) -> bool:
    return any(instr.name in _DYNAMIC for block in function.blocks for instr in block.instrs)


def frame_alignment(function: MachineFunction) -> int:
    """The most that the function's convention, its slots and its calls ask for."""
    callees = (instr.immediate for block in function.blocks for instr in block.instrs if instr.name == "call")
    conventions = (function.convention, *(each.convention for each in callees if isinstance(each, Callee)))
    return max([*(each.stack_alignment for each in conventions), *(slot.align for slot in function.slots)])


def is_realigned(function: MachineFunction) -> bool:
    return frame_alignment(function) > function.convention.stack_alignment


def frame_registers(function: MachineFunction) -> tuple[Register, ...]:
    """The frame pointer where one is needed, and S1 for the slots where neither it nor SP can reach them."""
    dynamic, realigned = is_dynamic(function), is_realigned(function)
    if dynamic and realigned:
        return FP, S1
    return (FP,) if dynamic or realigned or "frame-pointer" in function.attributes else ()


def saved_registers(function: MachineFunction) -> list[Register]:
    """After allocation: the caller's registers that the prologue saves, from the top of the frame down."""
    is_made = any(instr.name == "prologue" for block in function.blocks for instr in block.instrs)
    if not is_made or "naked" in function.attributes:
        return []
    reserved = frame_registers(function)
    written = set(reserved)
    for block in function.blocks:
        for instr in block.instrs:
            written.update(instr.defs, instr.constraints.clobbers)
    if reserved or function.attributes & {"return-address", "large-frame"}:
        written.add(RA)
    return [r for r in dict.fromkeys((RA, *reserved, *_kept(function))) if r in written]


def interrupt_return(function: MachineFunction) -> str:
    """The instruction that ends an interrupt handler. Empty for any other function."""
    return "".join(name for attribute, name in _INTERRUPTS.items() if attribute in function.attributes)


def _kept(function: MachineFunction) -> tuple[Register, ...]:
    """What the caller, or the code that is interrupted, expects to find unchanged."""
    convention = function.convention
    if not interrupt_return(function):
        return *convention.callee_saved, *convention.float_saved
    integers = (each for each in range(T0, 32) if each not in convention.reserved)
    return *integers, *(BANKS["f"] if convention.flen else ())


def may_be_large(function: MachineFunction) -> bool:
    """Whether an offset might not fit its instruction, with the slots that there are so far."""
    convention = function.convention
    words = function.spill_slots + _SPARE_SLOTS + 3
    words += sum(1 if each < F0 else 8 // convention.word_bytes for each in _kept(function))
    size = function.outgoing_bytes + variadic_bytes(function) + words * convention.word_bytes + 48
    size += sum(slot.size + slot.align - 1 for slot in function.slots)
    beyond = 0
    for instr in function.instructions():
        if isinstance(address := instr.immediate, FrameAddress):
            within = function.slots[address.index].size if address.area == "slot" else 0
            beyond = max(beyond, address.offset - within, -address.offset)
    return size + beyond > REACH
