"""Builds C with `rvopt cc` into programs that need no library."""

import subprocess
import sys

from elftools.elf.elffile import ELFFile

from tests.support import tools

TARGETS = {32: ["-march=rv32gc", "-mabi=ilp32d"], 64: ["-march=rv64gc", "-mabi=lp64d", "-fno-pic"]}


def rvopt(*words):
    tools.tool("clang")
    return subprocess.run([sys.executable, "-m", "rvopt", *map(str, words)], capture_output=True, text=True)


def cc(*words):
    done = rvopt("cc", *words)
    assert done.returncode == 0, done.stderr
    return done.stderr


def link(linker, xlen, *words):
    """The programs do not set gp."""
    tools.run(linker, f"-melf{xlen}lriscv", "--defsym=__global_pointer$=0", *words, "-o", "program")


def status(xlen):
    return subprocess.run([tools.tool(f"qemu-riscv{xlen}"), "program"], timeout=60).returncode


def contents(name, section):
    with open(name, "rb") as file:
        return ELFFile(file).get_section_by_name(section).data()
