"""The outside tools that tests trust: LLVM, GCC, QEMU and Unicorn.

A test that needs a missing tool is skipped, unless RVOPT_REQUIRE_TOOLS is set: then it fails.
"""

import os
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from rvopt.isel.riscv.target import Target

ROOT = Path(__file__).parents[2]
OLDEST_LLVM, NEWEST_LLVM = 17, 30  # Zicond came with 17.
GNU_PREFIXES = ("riscv64-unknown-elf-", "riscv64-linux-gnu-")
# Unicorn's QEMU predates these, and Debian's predates Zicond.
NOT_IN_UNICORN = ("zba", "zbb", "zbs", "zbkb", "zicond", "zve32x", "f", "zfinx")
CODE, STACK_TOP, STOP = 0x10000, 0x800000, 0xF000


def missing(reason):
    (pytest.fail if os.environ.get("RVOPT_REQUIRE_TOOLS") else pytest.skip)(reason)


@cache
def _find(name):
    if name.startswith("gnu-"):
        names = [prefix + name.removeprefix("gnu-") for prefix in GNU_PREFIXES]
    elif name.startswith(("llvm-", "clang", "ld.lld", "llc", "opt")):
        names = [f"{name}-{version}" for version in range(NEWEST_LLVM, OLDEST_LLVM - 1, -1)]
        plain = shutil.which(name)
        banner = plain and subprocess.run([plain, "--version"], capture_output=True, text=True).stdout
        if banner and any(f" {version}." in banner for version in range(OLDEST_LLVM, NEWEST_LLVM + 1)):
            names.append(name)
    else:
        names = [name]
    return next(filter(None, map(shutil.which, names)), None)


def tool(name):
    """The path of "clang", "llvm-mc", "ld.lld", "qemu-riscv32"..., or of "gnu-as", "gnu-ld", "gnu-gcc"..."""
    return _find(name) or missing(f"{name} is not installed")


def run(name, *arguments, stdin=None, timeout=120):
    """What the tool prints. The test fails if the tool does."""
    done = subprocess.run(
        [tool(name), *map(str, arguments)], input=stdin, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, f"{name} exited with {done.returncode}: {done.stderr[-2000:]}"
    return done.stdout


def qemu(target: Target, vlen=128):
    """The arguments of `run` for an emulator that has the target's optional extensions and no others."""
    cpu = f"rv{target.xlen}"
    for extension, implied in (
        ("m", "zmmul"),
        ("c", "zca"),
        *((z, z) for z in ("zba", "zbb", "zbs", "zbkb")),
    ):
        cpu += f",{extension}={'on' if target.has(implied) or target.custom else 'off'}"
    if target.has("zfinx"):
        cpu += ",f=off,d=off,zfinx=on" + ",zdinx=on" * target.has("zdinx")
    if target.has("zcmp"):  # Its encodings are those of c.fsdsp. programs/zcmp.c carries them out.
        cpu += ",d=off"
    if target.has("zbkx"):
        cpu += ",zbkx=on"
    if target.has("zve32x"):
        cpu += f",v=on,vext_spec=v1.0,vlen={vlen},rvv_ta_all_1s=on,rvv_ma_all_1s=on"
    return [f"qemu-riscv{target.xlen}", "-cpu", cpu]


def call(code: bytes, target: Target, cases, entry=0):
    """Calls raw code once for each case, and returns each call's (a0, a1), unsigned.

    A case lists the argument registers from a0 on; words past the eighth go on the stack. The code may use
    the stack, and must keep the saved registers.
    """
    cases = [[word % (1 << target.xlen) for word in case] for case in cases]
    if target.custom or any(map(target.has, NOT_IN_UNICORN)):
        return _call_on_qemu(code, target, cases, entry)
    return _call_on_unicorn(code, target, cases, entry)


def _pack(words, target):
    return struct.pack(f"<{len(words)}{'I' if target.xlen == 32 else 'Q'}", *words)


def _call_on_unicorn(code, target, cases, entry):
    import unicorn
    from unicorn.riscv_const import UC_RISCV_REG_PC, UC_RISCV_REG_X0

    machine = unicorn.Uc(unicorn.UC_ARCH_RISCV, getattr(unicorn, f"UC_MODE_RISCV{target.xlen}"))
    machine.mem_map(0, STACK_TOP + 0x10000)
    machine.mem_write(CODE, code)
    saved = {2: STACK_TOP} | {register: 0x5A5A0000 + register for register in (3, 4, 8, 9, *range(18, 28))}
    results = []
    for case in cases:
        for register, value in [(1, STOP), *saved.items(), *enumerate(case[:8], 10)]:
            machine.reg_write(UC_RISCV_REG_X0 + register, value)
        machine.mem_write(STACK_TOP, _pack(case[8:], target))
        machine.emu_start(CODE + entry, STOP, count=10_000_000)
        assert machine.reg_read(UC_RISCV_REG_PC) == STOP, "the code did not return"
        assert {register: machine.reg_read(UC_RISCV_REG_X0 + register) for register in saved} == saved
        results.append((machine.reg_read(UC_RISCV_REG_X0 + 10), machine.reg_read(UC_RISCV_REG_X0 + 11)))
    return results


def _call_on_qemu(code, target, cases, entry):
    count = max(8, *map(len, cases))
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        program.write_bytes(_caller(target.xlen))
        program.chmod(0o755)
        request = _pack([len(code), entry, len(cases), count], target) + code
        request += b"".join(_pack(case + [0] * (count - len(case)), target) for case in cases)
        name, *arguments = qemu(target)
        done = subprocess.run(
            [tool(name), *arguments, program], input=request, capture_output=True, timeout=120
        )
    assert done.returncode == 0, (
        f"the code crashed or changed a saved register: {done.returncode} {done.stderr}"
    )
    return list(struct.iter_unpack("<2I" if target.xlen == 32 else "<2Q", done.stdout))


@cache
def _caller(xlen):
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "caller")
        link(program, xlen, Path(__file__).with_name("caller.c"))
        return program.read_bytes()


def link(program, xlen, *arguments):
    """Builds a static program for qemu-user from C, assembly and objects, with no C library."""
    abi = "ilp32" if xlen == 32 else "lp64"
    flags = (
        f"--target=riscv{xlen}-unknown-elf -march=rv{xlen}i -mabi={abi} -O1 -ffreestanding -nostdlib -static"
    )
    run("clang", *flags.split(), f"--ld-path={tool('ld.lld')}", *arguments, "-o", program)


def assert_as_expected(text, expected: Path):
    """RVOPT_UPDATE_EXPECTED=1 rewrites the file. Read the difference before you commit it."""
    if os.environ.get("RVOPT_UPDATE_EXPECTED"):
        expected.write_text(text)
    assert text == expected.read_text()
