"""Real programs as users build them: `rvopt cc` beside clang and GCC, each with its best flags."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks import download
from benchmarks.kernels import Row
from benchmarks.programs import executed_cost
from benchmarks.toolchain import GCC, PICOLIBC, RVOPT, Target, ToolError, Usage, measure, run

_SMALL = "-msmall-data-limit=8"
# rvopt gets the first of clang's.
_CLANG_FLAGS = {
    "speed": [
        f"-O2 -flto {_SMALL}",
        "-O2 -flto",
        f"-O3 -flto {_SMALL}",
        f"-O3 -flto -funroll-loops {_SMALL}",
    ],
    "size": [
        f"-Oz {lto} {small} {helpers}"
        for lto in ("-flto", "")
        for small in (_SMALL, "")
        for helpers in ("", "-msave-restore")
    ],
}
_GCC_FLAGS = {"speed": ["-O2", "-O3", "-O3 -funroll-loops"], "size": ["-Os -msave-restore", "-Os"]}
_GCC_LTO = ["-flto", "-fwhole-program", "-r", "-flinker-output=nolto-rel", "-nostdlib"]
_LINK = ["-nostdlib", "-static", "-fuse-ld=lld", "-Wl,--gc-sections,--icf=safe,--relax-gp"]
_MAP_LINE = re.compile(r"^ *\w+ +\w+ +(\w+) +\d+ +(\S+):\((\S+)\)$", re.M)


def _linked_bytes(program: Path) -> tuple[int, int]:
    """The program's own code, and then its data with libgcc's routines."""
    code = rest = 0
    for size, origin, section in _MAP_LINE.findall(program.with_suffix(".map").read_text()):
        if "libc.a(" in origin or origin.endswith("/runtime.o"):
            continue
        if section.startswith(".text") and "libgcc.a(" not in origin:
            code += int(size, 16)
        elif re.match(r"\.(text|s?(ro)?data)", section):
            rest += int(size, 16)
    return code, rest


def _costs(target: Target, programs: dict[str, Path]) -> dict[str, int]:
    if target.objective == "speed":
        return {name: executed_cost(target, program) for name, program in programs.items()}
    sizes = {name: _linked_bytes(program) for name, program in programs.items()}
    least = min(rest for _, rest in sizes.values())  # Data counts only where it exceeds this.
    return {name: code + rest - least for name, (code, rest) in sizes.items()}


def check_build(name: str, target: Target, work: Path) -> tuple[Row, Usage, Usage]:
    """With what the build took for rvopt, and for clang with the same flags."""
    files, flags = download.lay_out(name, work)
    flags += ["-ffunction-sections", "-fdata-sections"]
    libraries = target.libraries(work, release=True)
    programs: dict[str, Path] = {}

    def build(label: str, driver: Sequence[str], chosen: str, inputs: Sequence[Path]) -> Usage:
        out = programs[label] = work / f"build{len(programs)}"
        words = [*driver, *target.clang[1:], *flags, *chosen.split(), *_LINK, *inputs, *libraries]
        return measure(*words, f"-Wl,-Map={out}.map", "-o", out)

    choices = _CLANG_FLAGS[target.objective]
    clang = [build(f"llvm {each}", target.clang[:1], each, files) for each in choices]
    for each in _GCC_FLAGS[target.objective]:
        machine = f"-march={target.march}", f"-mabi={target.mabi}", "-w", "-isystem", PICOLIBC / "include"
        run(GCC, *machine, *flags, *each.split(), *_GCC_LTO, *files, "-o", work / "gcc.o")
        build(f"gcc {each}", target.clang[:1], "", [work / "gcc.o"])
    printed = {label: run(*target.qemu(), program, timeout=60) for label, program in programs.items()}
    row, expected = Row(name), printed[f"llvm {choices[0]}"]
    try:
        ours = build("ours", [*RVOPT, "cc", "--no-fallback"], choices[0], files)
        printed["ours"] = run(*target.qemu(), programs["ours"], timeout=60)
    except ToolError as error:
        row.fault = str(error)
        return row, Usage(), Usage()
    if printed["ours"] != expected:
        row.fault = f"printed {printed['ours'][-80:]!r}, not {expected[-80:]!r}"
        return row, Usage(), Usage()
    costs = _costs(target, {label: path for label, path in programs.items() if printed[label] == expected})
    row.ours = costs.pop("ours")
    for label, cost in costs.items():
        peer = label.split()[0]
        row.peers[peer] = min(cost, row.peers.get(peer, cost))
    return row, ours, clang[0]
