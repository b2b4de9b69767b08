"""Changes one instruction of a correct object, and asks both an emulator and `rvopt check` about it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import unicorn
from unicorn.riscv_const import UC_RISCV_REG_PC, UC_RISCV_REG_X0

from rvopt.frontend.source import from_file
from rvopt.ir.function import Function, Return
from rvopt.isel.riscv.encoding import decode, encode
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import mask, signed
from rvopt.settings import Settings
from rvopt.validate.check import check_subject
from rvopt.validate.image import Image
from rvopt.validate.objects import ObjectFile
from rvopt.validate.subject import Globals, Subject

_PROMISES = re.compile(r" (?:nsw|nuw|exact|disjoint|nneg|samesign|noundef|range\([^)]*\))(?=[ ,)])")
_CODE, _RETURN, _STACK = 0x10000, 0x8000, 0x80000
_KEPT = (2, 3, 4, 8, 9, *range(18, 28))
_CASES = 400


class Outcome(NamedTuple):
    function: str
    change: str
    differs: bool  # Under the emulator.
    status: str


def without_promises(ir: str) -> str:
    """The slices, defined on every input, so that any difference that the emulator sees is a fault."""
    return re.sub(r"(@llvm\.(?:abs|ctlz|cttz)\..*), i1 true\)", r"\1, i1 false)", _PROMISES.sub("", ir))


def _cases(function: Function, xlen: int, random: Random) -> Iterator[list[int]]:
    """All 32 registers, with the arguments in theirs."""
    for _ in range(_CASES):
        registers = [0, _RETURN, _STACK, *(random.getrandbits(xlen) for _ in range(29))]
        words = []
        for parameter in function.parameters:
            width = parameter.term.width
            near_power = random.choice((1, -1)) * (1 << random.randrange(width)) + random.randint(-1, 1)
            value = random.choice((random.getrandbits(width), random.randint(-4, 70), near_power)) & mask(
                width
            )
            if parameter.extension != "zext":
                value = (
                    signed(value, width) if parameter.extension else value | random.getrandbits(xlen) << width
                )
            words += [value >> at & mask(xlen) for at in range(0, width, xlen)]
        registers[10 : 10 + len(words)] = words
        yield registers


def _emulate(code: bytes, function: Function, xlen: int, cases: list[list[int]]) -> Iterator[object]:
    ends = (block.terminator for block in function.blocks.values())
    (result,) = next(end.values for end in ends if isinstance(end, Return))
    width = result.term.width + -result.term.width % xlen * bool(result.extension)
    machine = unicorn.Uc(unicorn.UC_ARCH_RISCV, getattr(unicorn, f"UC_MODE_RISCV{xlen}"))
    machine.mem_map(0, _STACK + 0x1000)
    machine.mem_write(_CODE, code)
    for registers in cases:
        for number, value in enumerate(registers[1:], 1):
            machine.reg_write(UC_RISCV_REG_X0 + number, value)
        try:
            machine.emu_start(_CODE, _RETURN, count=1000)
        except unicorn.UcError:
            yield "crashed"
            continue
        low, high, *kept = (machine.reg_read(UC_RISCV_REG_X0 + number) for number in (10, 11, *_KEPT))
        yield machine.reg_read(UC_RISCV_REG_PC), (high << xlen | low) & mask(width), kept


def _mutate(code: bytes, target: Target, random: Random) -> tuple[bytes, str] | None:
    offset = random.randrange(0, len(code), 4)
    decoded = decode(code, target, offset)
    assert decoded
    row, op = decoded.instruction, decoded.op
    kind = random.choice(("opcode", "register", "immediate"))
    if kind == "opcode":
        alike = [each for each in instructions(target).values() if each.format == row.format]
        row = random.choice(alike)
        op = replace(op, name=row.name)
    elif kind == "register":
        registers = [*op.sources, op.result or 0]
        registers[random.randrange(len(registers))] = random.choice(
            (random.randrange(32), random.randrange(10, 16))
        )
        op = replace(op, sources=tuple(registers[:-1]), result=None if op.result is None else registers[-1])
    elif row.immediate and isinstance(op.immediate, int):
        flipped = op.immediate ^ 1 << random.randrange(row.immediate.bits - 1)
        op = replace(op, immediate=random.choice((flipped, op.immediate + 1, op.immediate - 1)))
    try:
        word = encode(row, op).to_bytes(4, "little")
    except ValueError:  # The new immediate does not fit.
        return None
    changed = code[:offset] + word + code[offset + 4 :]
    return None if changed == code else (changed, f"{decoded.op} to {op}")


def mutations(ir: Path, object_file: Path, march: str, count: int, seed: int = 0) -> Iterator[Outcome]:
    """The object needs a section for each function, and uncompressed instructions that Unicorn knows."""
    source = from_file(ir, Settings(march=march), exact=True)
    target, random = source.target, Random(seed)
    subjects: list[tuple[Function, Image]] = []
    for name, image in ObjectFile(object_file).images(source.module).items():
        function = source.module.functions[name]()
        in_registers = sum(-(-each.term.width // target.xlen) for each in function.parameters) <= 8
        if in_registers and not image.fixups:
            subjects.append((function, image))
    while count:
        function, image = random.choice(subjects)
        if mutated := _mutate(image.data, target, random):
            count -= 1
            code, change = mutated
            cases = list(_cases(function, target.xlen, random))
            runs = (_emulate(each, function, target.xlen, cases) for each in (image.data, code))
            differs = any(before != after for before, after in zip(*runs, strict=True))
            proof = check_subject(
                Subject(function, Globals(), replace(image, data=code), target, is_foreign=True)
            )
            yield Outcome(function.name, change, differs, proof.status)
