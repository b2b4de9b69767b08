"""Real programs as users build them: `rvopt cc` beside clang and GCC, each with its best flags."""

from __future__ import annotations

import re
import tempfile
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
# A change to one function, of middling size: deflate_fast.
_EDITS = {"zlib": ("deflate.c", "s->match_length--; /* string", "s->match_length -= 2; /* string")}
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


def check_build(name: str, target: Target, work: Path) -> tuple[Row, dict[str, Usage]]:
    """With what each build took: clang's with the same flags, and rvopt's under several conditions."""
    files, flags = download.lay_out(name, work)
    flags += ["-ffunction-sections", "-fdata-sections"]
    libraries = target.libraries(work, release=True)
    programs: dict[str, Path] = {}

    def build(
        label: str, driver: Sequence[str], chosen: str, inputs: Sequence[Path], cache: Path | None = None
    ) -> Usage:
        out = programs[label] = work / f"build{len(programs)}"
        words = [*driver, *target.clang[1:], *flags, *chosen.split(), *_LINK, *inputs, *libraries]
        return measure(*words, f"-Wl,-Map={out}.map", "-o", out, cache=cache)

    choices = _CLANG_FLAGS[target.objective]
    clang = [build(f"llvm {each}", target.clang[:1], each, files) for each in choices]
    for each in _GCC_FLAGS[target.objective]:
        machine = f"-march={target.march}", f"-mabi={target.mabi}", "-w", "-isystem", PICOLIBC / "include"
        run(GCC, *machine, *flags, *each.split(), *_GCC_LTO, *files, "-o", work / "gcc.o")
        build(f"gcc {each}", target.clang[:1], "", [work / "gcc.o"])
    printed = {label: run(*target.qemu(), program, timeout=60) for label, program in programs.items()}
    row, expected = Row(name), printed[f"llvm {choices[0]}"]
    driver, cache = [*RVOPT, "cc", "--no-fallback"], Path(tempfile.mkdtemp(dir=work))
    try:
        usages = {"clang": clang[0], "first": build("ours", driver, choices[0], files, cache)}
        printed["ours"] = run(*target.qemu(), programs["ours"], timeout=60)
    except ToolError as error:
        row.fault = str(error)
        return row, {}
    if printed["ours"] != expected:
        row.fault = f"printed {printed['ours'][-80:]!r}, not {expected[-80:]!r}"
        return row, {}
    costs = _costs(target, {label: path for label, path in programs.items() if printed[label] == expected})
    row.ours = costs.pop("ours")
    for label, cost in costs.items():
        peer = label.split()[0]
        row.peers[peer] = min(cost, row.peers.get(peer, cost))
    usages["again"] = build("again", driver, choices[0], files, cache)
    if target.objective == "speed":
        usages["-O0"] = build("-O0", driver, "-O0", files)
    if name in _EDITS:
        file, old, new = _EDITS[name]
        text = (work / name / file).read_text()
        assert old in text
        (work / name / file).write_text(text.replace(old, new, 1))
        usages["edited"] = build("edited", driver, choices[0], files, cache)
    return row, usages
