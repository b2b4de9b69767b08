"""Machine functions as text.

    function 'f' ilp32
      slots (slot(8, 4),)
    bb0:
      %0:a0, %1:a1 = entry
      %2 = lw %0 [4] !ordered @12
      %3:a0 = call %2:a0 [callee('g', 'ilp32')]
      blt %3, %1 -> bb1(%3) 0.25, bb1(%1) 0.75

`%n` is a virtual register. After an operand come its fixed register, `:tied` and `:early` (early clobber).
Brackets hold an immediate. `!` gives the ordering, or the clobbers, where the name does not imply them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields

from rvopt.ir.assembly import AssemblyText
from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import RA, Register, SymbolPart
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineBlock, MachineEdge, MachineFunction, StackUsage
from rvopt.mir.immediates import (
    Callee,
    CutPoint,
    FrameAddress,
    FrameNote,
    JumpTable,
    StackWord,
    VectorInfo,
    VectorNeed,
)
from rvopt.mir.instruction import (
    FLOAT_LOADS,
    FLOAT_STORES,
    LOAD,
    LOADS,
    NOTES,
    ORDERED,
    PURE,
    STORE,
    STORES,
    TERMINATORS,
    MachineInstr,
    Operand,
    Ordering,
)
from rvopt.mir.registers import RegisterClass, register_name

# A record is written as its name here, and its fields in order.
RECORDS: dict[str, type] = {
    "symbol": SymbolPart, "frame": FrameAddress, "callee": Callee, "table": JumpTable, "note": FrameNote,
    "cut": CutPoint, "word": StackWord, "vector": VectorInfo,
    "need": VectorNeed, "slot": Slot, "usage": StackUsage,
    "group": RegisterClass, "text": AssemblyText,
}  # fmt: skip
# The function's fields that have a line each, unless they are empty.
PROPERTIES = (
    "slots", "outgoing_bytes", "first_variadic", "attributes", "spill_slots", "stack", "slot_offsets",
    "slot_addresses",
)  # fmt: skip
_RECORD_NAMES = {kind: name for name, kind in RECORDS.items()}
_ORDERED = {
    "entry",
    "call",
    "alloca",
    "stacksave",
    "stackrestore",
    "prologue",
    "epilogue",
    "unimp",
    "ebreak",
    "asm",
    "cm.push",
    "cm.pop",
}
_USUAL = dict.fromkeys((*LOADS.values(), *FLOAT_LOADS.values()), LOAD)
_USUAL |= dict.fromkeys((*STORES.values(), *FLOAT_STORES.values()), STORE)
_USUAL |= dict.fromkeys((*_ORDERED, *TERMINATORS, *NOTES), ORDERED)


def usual_ordering(name: str) -> Ordering:
    return _USUAL.get(name, PURE)


def usual_clobbers(name: str, immediate: object) -> frozenset[Register]:
    return immediate.convention.clobbers if name == "call" and isinstance(immediate, Callee) else frozenset()


def print_function(function: MachineFunction) -> str:
    callees = (instr.immediate for instr in function.instructions())
    conventions = [function.convention, *(each.convention for each in callees if isinstance(each, Callee))]
    lines = [_convention(each) for each in dict.fromkeys(conventions) if not each.is_standard]
    lines.append(f"function {function.name!r} {function.convention.name}")
    lines += (f"  {name} {_value(value)}" for name in PROPERTIES if (value := getattr(function, name)))
    if function.anchored:
        lines.append(f"  anchored {_registers(sorted(function.anchored))}")
    lines += (
        f"  class {register_name(each)} {_value(kind)}" for each, kind in sorted(function.classes.items())
    )
    for block in function.blocks:
        lines.append(_header(block))
        lines += (f"  {print_instruction(instr)}" for instr in block.code)
        if block.successors:
            lines[-1] += " -> " + ", ".join(map(_edge, block.successors))
    return "\n".join(lines) + "\n"


def print_instruction(instr: MachineInstr) -> str:
    operands = list(instr.operands({}))
    defs, uses = (
        ", ".join(_operand(each) for each in operands if each.is_def == side) for side in (True, False)
    )
    parts = [f"{defs} =" * bool(defs), instr.name, uses]
    if instr.immediate is not None:
        parts.append(f"[{_value(instr.immediate)}]")
    if instr.ordering != usual_ordering(instr.name):
        parts.append(f"!{instr.ordering.name.lower()}")
    if instr.clobbers != usual_clobbers(instr.name, instr.immediate):
        parts.append(f"!clobbers({_registers(sorted(instr.clobbers))})")
    if instr.location is not None:
        parts.append(f"@{instr.location}")
    return " ".join(filter(None, parts))


def _convention(convention: Convention) -> str:
    groups = convention.arguments, convention.results, convention.callee_saved, sorted(convention.clobbers)
    numbers = convention.stack_alignment, convention.word_bytes, int(convention.aligns_pairs)
    parts = (*(f"({_registers(group)})" for group in groups), *map(str, numbers))
    more = convention.float_bits, convention.flen, tuple(sorted(convention.reserved))
    last = (*more, convention.link) if convention.link != RA else more
    return f"convention {convention.name} {' '.join(parts)}" + f" {_value(last)}" * any(last)


def _registers(registers: Iterable[Register]) -> str:
    return ", ".join(map(register_name, registers))


def _operand(operand: Operand) -> str:
    fixed = "" if operand.fixed is None else f":{register_name(operand.fixed)}"
    return register_name(operand.register) + fixed + ":tied" * operand.tied + ":early" * operand.early_clobber


def _label(block: MachineBlock, registers: Iterable[Register]) -> str:
    return f"bb{block.label}" + (f"({names})" if (names := _registers(registers)) else "")


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _header(block: MachineBlock) -> str:
    flags = " frameless" * (not block.framed) + " cut-point" * block.is_cut_point
    frequency = f" frequency={_number(block.frequency)}" * (block.frequency != 1)
    return f"{_label(block, block.parameters)}{frequency}{flags}:"


def _edge(edge: MachineEdge) -> str:
    label = _label(edge.target, (edge.copies[parameter] for parameter in edge.target.parameters))
    return label + f" {_number(edge.probability)}" * (len(edge.source.successors) > 1)


def _value(value: object) -> str:
    """In Python's syntax, with every sequence as a tuple."""
    if name := _RECORD_NAMES.get(type(value)):
        parts = (
            value
            if isinstance(value, tuple)
            else [getattr(value, each.name) for each in fields(RECORDS[name])]
        )
        parts = list(parts)
        while (
            isinstance(value, Slot) and len(parts) > 2 and parts[-1] == fields(Slot)[len(parts) - 1].default
        ):
            parts.pop()
        return f"{name}({', '.join(map(_value, parts))})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_value(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple | list | frozenset):
        items = sorted(value) if isinstance(value, frozenset) else value
        return f"({', '.join(map(_value, items))}{',' * (len(items) == 1)})"
    return repr(value.name if isinstance(value, Convention) else value)
