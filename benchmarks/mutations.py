"""Changes one instruction of a correct object, and asks both an emulator and `rvopt check` about it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import unicorn
from unicorn.riscv_const import UC_RISCV_REG_PC, UC_RISCV_REG_X0

from benchmarks.toolchain import run
from rvopt.frontend.source import Source, from_file, from_unit
from rvopt.ir.function import Function, Return
from rvopt.isel.riscv.encoding import decode, encode
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import mask, signed
from rvopt.settings import Settings
from rvopt.validate.check import check_functions
from rvopt.validate.objects import ObjectFile, ObjectSymbol, read_object
from rvopt.validate.written import WrittenC

_PROMISES = re.compile(r" (?:nsw|nuw|exact|disjoint|nneg|samesign|noundef|range\([^)]*\))(?=[ ,)])")
_CODE, _RETURN, _STACK = 0x10000, 0x8000, 0x80000
_OUTSIDE, _DATA = 0x9000, 0x40000
_RET = bytes.fromhex("67800000")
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


def _with_code(file: ObjectFile, function: ObjectSymbol, code: bytes) -> ObjectFile:
    """The function must fill its section."""
    changed = copy(file)
    changed.sections = file.sections | {function.section: file.sections[function.section]._replace(data=code)}
    return changed


def _status(source: Source, name: str, file: ObjectFile) -> str:
    assert source.unit
    alone = from_unit(source.unit, Settings(march=source.target.march, functions=(name,)), exact=True)
    return check_functions([alone], file, 1)[name].status


def mutations(ir: Path, object_file: Path, march: str, count: int, seed: int = 0) -> Iterator[Outcome]:
    """The object needs a section for each function, and uncompressed instructions that Unicorn knows."""
    source, file = from_file(ir, Settings(march=march), exact=True), read_object(object_file)
    target, random = source.target, Random(seed)
    subjects: list[tuple[Function, ObjectSymbol]] = []
    for name, body in source.module.functions.items():
        function, symbol = body(), file.symbols[name]
        in_registers = sum(-(-each.term.width // target.xlen) for each in function.parameters) <= 8
        if in_registers and not file.sections[symbol.section].relocations:
            subjects.append((function, symbol))
    while count:
        function, symbol = random.choice(subjects)
        if mutated := _mutate(original := file.sections[symbol.section].data, target, random):
            count -= 1
            code, change = mutated
            cases = list(_cases(function, target.xlen, random))
            runs = (_emulate(each, function, target.xlen, cases) for each in (original, code))
            differs = any(before != after for before, after in zip(*runs, strict=True))
            status = _status(source, function.name, _with_code(file, symbol, code))
            yield Outcome(function.name, change, differs, status)


# Functions with loops and calls.


def _linked(contents: bytes, name: str, work: Path) -> bytes:
    """The bytes from _CODE on, with that function first."""
    (work / "mutant.o").write_bytes(contents)
    (work / "link.ld").write_text(
        f"SECTIONS {{ . = {_CODE}; .text : {{ *(.text.{name}) *(.text* .rodata* .srodata*) }} }}"
    )
    flags = "--oformat=binary", f"--defsym=outside={_OUTSIDE}", "-T", work / "link.ld", "-e", name
    run("ld.lld-22", *flags, work / "mutant.o", "-o", work / "mutant.bin")
    return (work / "mutant.bin").read_bytes()


def _emulate_calls(code: bytes, seed: int) -> Iterator[object]:
    """What each run returns, keeps, leaves in memory, and gives to the function `outside`."""
    machine, random = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32), Random(seed)
    machine.mem_map(0, _STACK + 0x1000)
    machine.mem_write(_CODE, code)
    machine.mem_write(_OUTSIDE, _RET)
    calls: list[tuple[bytes, int]] = []

    def outside(*_: object) -> None:
        address, size, number = (machine.reg_read(UC_RISCV_REG_X0 + each) for each in (10, 11, 12))
        calls.append((bytes(machine.mem_read(address, min(size, 64))), number))
        answer = Random(repr(calls[-1]))
        machine.mem_write(address, answer.randbytes(min(size, 64)))
        for each in set(range(5, 32)).difference(_KEPT):
            machine.reg_write(UC_RISCV_REG_X0 + each, answer.getrandbits(32))

    machine.hook_add(unicorn.UC_HOOK_CODE, outside, begin=_OUTSIDE, end=_OUTSIDE)
    for _ in range(_CASES // 4):
        registers = [0, _RETURN, _STACK, *(random.getrandbits(32) for _ in range(29))]
        registers[10:13] = _DATA, _DATA + random.choice((0, 4, 16, 512, 512)), random.randrange(41)
        for number, value in enumerate(registers[1:], 1):
            machine.reg_write(UC_RISCV_REG_X0 + number, value)
        machine.mem_write(_DATA - 1024, random.randbytes(4096))
        machine.mem_write(_STACK - 1024, random.randbytes(2048))
        calls.clear()
        try:
            machine.emu_start(_CODE, _RETURN, count=5000)
        except unicorn.UcError:
            yield "crashed"
            continue
        values = [machine.reg_read(UC_RISCV_REG_X0 + number) for number in (10, *_KEPT)]
        memory = machine.mem_read(_DATA - 1024, 4096), machine.mem_read(_STACK, 1024)
        yield machine.reg_read(UC_RISCV_REG_PC), values, memory, list(calls)


def loop_mutations(c: Path, object_file: Path, count: int, seed: int = 0) -> Iterator[Outcome]:
    """For `sources/loops.c` on rv32im, compiled with a section for each function and no relaxation."""
    settings, contents, random = Settings(march="rv32im"), object_file.read_bytes(), Random(seed)
    file, work = read_object(object_file), object_file.parent
    forms = [from_file(c, each, exact=True) for each in (settings, replace(settings, level=0))]
    written, functions = WrittenC(c, settings), [each for each in file.all_symbols if each.is_function]
    while count:
        symbol = random.choice(functions)
        name, original = re.split("[_.]", symbol.name)[0], file.sections[symbol.section].data
        if mutated := _mutate(original, forms[0].target, random):
            code, change = mutated
            changed, chosen = contents.replace(original, code), replace(settings, functions=(name,))
            before, after = (_linked(each, name, work) for each in (contents, changed))
            if before == after:  # The linker writes over the change.
                continue
            count -= 1
            runs = (_emulate_calls(each, count) for each in (before, after))
            differs = any(one != other for one, other in zip(*runs, strict=True))
            alone = [from_unit(each.unit, chosen, exact=True) for each in forms if each.unit]
            proof = check_functions(alone, _with_code(file, symbol, code), 1, written=written)[name]
            yield Outcome(name, change, differs, proof.status)
