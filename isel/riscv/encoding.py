"""Instructions to words and back, by the table's formats."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache

from rvopt.isel.riscv.compressed import expand
from rvopt.isel.riscv.instruction import FORMATS, REGISTER_POSITIONS, Instruction, gather, scatter
from rvopt.isel.riscv.op import F0, Op, Register
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import mask, signed


@dataclass(frozen=True)
class Decoded:
    instruction: Instruction
    op: Op  # The immediate of a branch or a jump is its offset in bytes.
    size: int


def encode(instruction: Instruction, op: Op) -> int:
    """The 32-bit form. Operands that do not fit are a fault of rvopt's, and raise ValueError."""
    form = FORMATS[instruction.format]
    word = instruction.fixed_bits
    registers = op.sources if op.result is None else (op.result, *op.sources)
    if [each - each % 32 for each in registers] != _banks(instruction):
        raise ValueError(f"wrong registers in {op}")
    for name, register in zip(form.registers, registers, strict=True):
        word |= register % 32 << REGISTER_POSITIONS[name]
    if instruction.immediate and isinstance(op.immediate, int):
        word |= scatter(op.immediate & mask(instruction.immediate.bits), form.immediate)
    if _immediate(instruction, word) != op.immediate:
        raise ValueError(f"wrong immediate in {op}")
    return word


def _banks(instruction: Instruction) -> list[Register]:
    """For each register field, the register that a 0 names."""
    formats = instruction.floating or (0,) * len(FORMATS[instruction.format].registers)
    return [F0 if bits else 0 for bits in formats]


def _immediate(instruction: Instruction, word: int) -> int | None:
    field = instruction.immediate
    if field is None:
        return None
    value = gather(word, FORMATS[instruction.format].immediate) & mask(field.bits)
    return signed(value, field.bits) if field.signed else value


def decode(data: bytes, target: Target, offset: int = 0) -> Decoded | None:
    """The instruction at `offset`, a short form expanded; None if the target's tables have no such one."""
    size = 4 if offset < len(data) and data[offset] & 3 == 3 else 2
    if offset + size > len(data):
        return None
    word = int.from_bytes(data[offset : offset + size], "little")
    return _decoded(word, target)


@lru_cache(maxsize=1 << 16)
def _decoded(word: int, target: Target) -> Decoded | None:
    decoded = _decode_word(word, target) if word & 3 == 3 else _decode_half(word, target)
    if (
        decoded
        and target.has("e")
        and any(16 <= r < 32 for r in (decoded.op.result or 0, *decoded.op.sources))
    ):
        return None
    return decoded


def _decode_half(half: int, target: Target) -> Decoded | None:
    op = expand(half, target)
    instruction = instructions(target).get(op.name) if op else None
    if op is None or instruction is None:
        return None
    if (
        instruction.immediate
        and isinstance(op.immediate, int)
        and not instruction.immediate.holds(op.immediate)
    ):
        return None  # A shift by 32 or more on RV32.
    return Decoded(instruction, op, 2)


def _decode_word(word: int, target: Target) -> Decoded | None:
    for instruction in _by_opcode(target).get(word & 0x7F, ()):
        if word & instruction.fixed_mask == instruction.fixed_bits:
            fields = zip(FORMATS[instruction.format].registers, _banks(instruction), strict=True)
            registers = {name: first + (word >> REGISTER_POSITIONS[name] & 31) for name, first in fields}
            result = registers.pop("rd", None)
            op = Op(instruction.name, result, tuple(registers.values()), _immediate(instruction, word))
            return Decoded(instruction, op, 4)
    return None


@cache
def _by_opcode(target: Target) -> dict[int, list[Instruction]]:
    """The most specific come first: zext.h is one case of pack."""
    found: dict[int, list[Instruction]] = {}
    for instruction in sorted(instructions(target).values(), key=lambda each: -each.fixed_mask.bit_count()):
        found.setdefault(instruction.fixed("opcode"), []).append(instruction)
    return found
