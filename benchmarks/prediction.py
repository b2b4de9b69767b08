"""Runs a core's model over a program's execution trace, which Unicorn gives."""

from __future__ import annotations

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from unicorn import UC_ARCH_RISCV, UC_HOOK_BLOCK, UC_HOOK_CODE, UC_HOOK_MEM_WRITE, UC_MODE_RISCV32, Uc
from unicorn.riscv_const import UC_RISCV_REG_X0

from rvopt.isel.riscv import tuning
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.encoding import decode
from rvopt.isel.riscv.op import SP, Op
from rvopt.isel.riscv.target import Options, parse_target

_TARGET = parse_target("rv32imc")
_STACK, _PORTS, _EXIT = 0x7000_0000, 0xFFFF_F000, 0xFFFF_FFF4  # As in harness/cores/bench.cpp.
_DIVISION_MASK, _DIVISION = 0xFE00_407F, 0x0200_4033

_Block = tuple[int, int]  # An address and a size.


def predicted_cycles(core: str, program: Path) -> int:
    latencies, pipeline = tuning.read(core, _TARGET)
    costs = Costs(_TARGET, Options(latencies=latencies, pipeline=pipeline))
    machine: Any = Uc(UC_ARCH_RISCV, UC_MODE_RISCV32)
    steps, divisors = _trace(machine, program)

    @cache
    def ops(block: _Block) -> list[Op]:
        data, found, offset = bytes(machine.mem_read(*block)), [], 0
        while offset < len(data):
            decoded = decode(data, _TARGET, offset)
            found.append(decoded.op if decoded else Op("unknown"))
            offset += 4 if data[offset] & 3 == 3 else 2
        return found

    def cycles(last: _Block | None, block: _Block) -> int:
        before = ops(last)[-1] if last else None
        total = sum(map(costs.issue_cycles, ops(block), [before, *ops(block)]))
        if last and before and (block[0] != sum(last) or before.name in ("jal", "jalr")):
            total += costs.leaving_cycles(
                before, block[0] % 4 == 2 and machine.mem_read(block[0], 1)[0] & 3 == 3
            )
        return total

    early = sum(
        costs.latency(name) - costs.latency_for(name, value)
        for at, value in divisors
        for name in [ops((at, 4))[0].name]
    )
    return sum(cycles(*step) * count for step, count in steps.items()) - early


def _trace(
    machine: Any, program: Path
) -> tuple[Counter[tuple[_Block | None, _Block]], list[tuple[int, int]]]:
    """How often each block followed each other, and the address and divisor of each division that ran."""
    steps, divisors = Counter[tuple[_Block | None, _Block]](), list[tuple[int, int]]()
    last: _Block | None = None

    def enter(_: Any, address: int, size: int, __: Any) -> None:
        nonlocal last
        steps[last, (address, size)] += 1
        last = address, size

    def divide(_: Any, address: int, size: int, register: int) -> None:
        divisors.append((address, machine.reg_read(UC_RISCV_REG_X0 + register)))

    machine.mem_map(0, _STACK + 0x1000)
    machine.mem_map(_PORTS, 0x1000)
    with program.open("rb") as file:
        elf: Any = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            start, data = segment["p_vaddr"], segment.data()
            machine.mem_write(start, data)
            for offset in range(0, len(data) - 3, 2) if segment["p_flags"] & 1 else ():
                word = int.from_bytes(data[offset : offset + 4], "little")
                if word & _DIVISION_MASK == _DIVISION:
                    machine.hook_add(UC_HOOK_CODE, divide, word >> 20 & 31, start + offset, start + offset)
        entry = elf["e_entry"]
    machine.hook_add(UC_HOOK_BLOCK, enter)
    machine.hook_add(UC_HOOK_MEM_WRITE, lambda *_: machine.emu_stop(), None, _EXIT, _EXIT)
    machine.reg_write(UC_RISCV_REG_X0 + SP, _STACK)
    machine.emu_start(entry, 0)
    return steps, divisors
