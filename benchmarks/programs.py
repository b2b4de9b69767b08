"""Whole C programs: does rvopt's build print what LLVM's prints, and at what cost?"""

from __future__ import annotations

import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.kernels import Row
from benchmarks.toolchain import INSTRUCTION, Target, ToolError, Usage, disassemble, run, weight


def executed_cost(target: Target, program: Path) -> int:
    """Weighted instructions executed, from QEMU's trace of translated blocks."""
    listing = map(INSTRUCTION.match, disassemble(program).splitlines())
    weights = {int(found[1], 16): weight(found[3]) for found in listing if found}
    for symbol in run("llvm-nm-22", "-S", "--defined-only", program).splitlines():
        if " emulate_" in symbol:  # Emulating newer instructions is not the program's work.
            address, size = (int(field, 16) for field in symbol.split()[:2])
            weights.update(dict.fromkeys(range(address, address + size), 0))
    command = [*target.qemu(), "-d", "in_asm,exec,nochain", str(program)]
    blocks: dict[int, int] = {}
    visits: Counter[bytes] = Counter()
    start = None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as qemu:
        assert qemu.stderr
        for line in qemu.stderr:
            if line.startswith(b"Trace"):
                visits[line] += 1
                start = None
            elif line.startswith(b"0x"):
                address = int(line.partition(b":")[0], 16)
                if start is None:
                    start, blocks[address] = address, 0
                blocks[start] += weights.get(address, 0)
    return sum(blocks[int(line.split(b"/")[1], 16)] * count for line, count in visits.items())


def _cost(target: Target, obj: Path, program: Path) -> int:
    if target.objective == "speed":
        return executed_cost(target, program)
    # Sizes are taken after the linker has relaxed calls, less the library's share.
    own = {line.split()[-1] for line in run("llvm-nm-22", "--defined-only", obj).splitlines()}
    symbols = (line.split() for line in run("llvm-nm-22", "-S", "--defined-only", program).splitlines())
    return sum(int(size, 16) for _, size, kind, name in symbols if kind in "tT" and name in own)


def check_program(
    source: Path, target: Target, flags: Sequence[str], work: Path, measure: bool = True
) -> tuple[Row, Usage]:
    ir = target.c_to_ir(source, work / "input.ll")
    row = Row(source.stem, ours=1, peers={"llvm": 1})
    objects = {"llvm": target.llvm_object(ir, work / "llvm.o")}
    expected = run(*target.qemu(), target.link(work / "llvm", objects["llvm"]), timeout=10)
    try:
        usage = target.rvopt_object(ir, work / "ours.o", flags)
        output = run(*target.qemu(), target.link(work / "ours", work / "ours.o"), timeout=60)
    except ToolError as error:
        row.fault = str(error)
        return row, Usage()
    if output != expected:
        row.fault = f"printed {output[-80:]!r}, not {expected[-80:]!r}"
    elif measure:
        objects["gcc"] = target.gcc_object(source, work / "gcc.o")
        target.link(work / "gcc", objects["gcc"])
        row.peers = {peer: _cost(target, obj, work / peer) for peer, obj in objects.items()}
        row.ours = _cost(target, work / "ours.o", work / "ours")
    return row, usage
