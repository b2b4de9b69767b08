"""Runs linked code on Unicorn, and records all that its time may depend on."""

from dataclasses import dataclass, field

import unicorn
from elftools.elf.elffile import ELFFile
from unicorn.riscv_const import UC_RISCV_REG_PC, UC_RISCV_REG_X0

from tests.support.tools import STACK_TOP, STOP

OUT, SECRET, OUT_BYTES = 0x600000, 0x700000, 256


@dataclass
class Trace:
    places: list = field(default_factory=list)  # The address of each instruction and access.
    multiplied: list = field(default_factory=list)  # Operands.
    divided: list = field(default_factory=list)
    output: bytes = b""


class Program:
    def __init__(self, path):
        with open(path, "rb") as file:
            elf = ELFFile(file)
            machine = unicorn.Uc(unicorn.UC_ARCH_RISCV, getattr(unicorn, f"UC_MODE_RISCV{elf.elfclass}"))
            machine.mem_map(0, STACK_TOP)
            for segment in elf.iter_segments("PT_LOAD"):
                machine.mem_write(segment["p_vaddr"], segment.data())
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            self.entries = {symbol.name: symbol["st_value"] for symbol in symbols}
        machine.hook_add(unicorn.UC_HOOK_CODE, self._step)
        machine.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self._access)
        self.machine = machine

    def _step(self, machine, address, size, _):
        self.trace.places.append(address)
        word = int.from_bytes(machine.mem_read(address, size), "little")
        if word & 0xFE000077 == 0x02000033:  # The M extension.
            operands = [machine.reg_read(UC_RISCV_REG_X0 + (word >> at & 31)) for at in (15, 20)]
            (self.trace.divided if word & 0x4000 else self.trace.multiplied).append(operands)

    def _access(self, machine, kind, address, size, value, _):
        self.trace.places.append((address, size))

    def run(self, name, secret, public=9):
        """Calls `name(out, secret, public)`."""
        machine, self.trace = self.machine, Trace()
        machine.mem_write(OUT, bytes(range(OUT_BYTES)))
        machine.mem_write(SECRET, secret)
        for register, value in {1: STOP, 2: STACK_TOP, 10: OUT, 11: SECRET, 12: public}.items():
            machine.reg_write(UC_RISCV_REG_X0 + register, value)
        machine.emu_start(self.entries[name], STOP, count=1_000_000)
        assert machine.reg_read(UC_RISCV_REG_PC) == STOP, f"{name} did not return"
        self.trace.output = bytes(machine.mem_read(OUT, OUT_BYTES))
        return self.trace
