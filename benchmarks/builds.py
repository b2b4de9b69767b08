"""Real programs as users build them: `rvopt cc` beside clang and GCC, each with its best flags."""

from __future__ import annotations

import inspect
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import cores, download, store
from benchmarks.kernels import Row
from benchmarks.programs import executed_cost
from benchmarks.toolchain import GCC, HARNESS, PICOLIBC, RVOPT, Target, ToolError, Usage, measure, run, weight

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
        f"-Oz{lto}{small}{helpers}"
        for lto in (" -flto", "")
        for small in (f" {_SMALL}", "")
        for helpers in ("", " -msave-restore")
    ],
}
_GCC_FLAGS = {"speed": ["-O2", "-O3", "-O3 -funroll-loops"], "size": ["-Os -msave-restore", "-Os"]}
_GCC_LTO = ["-flto", "-fwhole-program", "-r", "-flinker-output=nolto-rel", "-nostdlib"]
SECTIONS = ["-ffunction-sections", "-fdata-sections"]
_LINK = ["-nostdlib", "-static", "-fuse-ld=lld"]
_TRIM = "-Wl,--gc-sections,--icf=safe,--relax-gp"
CC = [*RVOPT, "cc", "--no-fallback"]
_STACK_PEER = "llvm -Oz -flto"
# A change to one function, of middling size: deflate_fast.
_EDITS = {"zlib": ("deflate.c", "s->match_length--; /* string", "s->match_length -= 2; /* string")}
MAP_LINE = re.compile(r"^ *\w+ +\w+ +(\w+) +\d+ +(\S+):\((\S+)\)$", re.M)


@dataclass(frozen=True)
class Trial:
    """A way to build programs and to measure them. Speed with no core is the model's."""

    target: Target
    core: str = ""
    tune: bool = False
    file_by_file: bool = False


class Figures(NamedTuple):
    printed: str
    speed: int
    code: int
    rest: int  # Data, and libgcc's routines.
    stack: int


_NOT_BUILT = Figures("", 0, 0, 0, 0)


@dataclass
class Outcome:
    """A program's figures by build: `llvm FLAGS` or `gcc FLAGS`. The first peer's output is the right one."""

    name: str
    objective: str
    peers: dict[str, Figures] = field(default_factory=dict)
    ours: Figures = _NOT_BUILT
    fault: str = ""
    predicted: int = 0  # The cycles of rvopt's build by its model of the core.

    def cost(self) -> Row:
        """Beside the best of each compiler's builds. Data counts only beyond the least that any needs."""
        least = min(each.rest for each in (self.ours, *self.peers.values()))

        def of(figures: Figures) -> int:
            return figures.speed if self.objective == "speed" else figures.code + figures.rest - least

        row = Row(self.name, of(self.ours), fault=self.fault)
        for label, figures in self.peers.items():
            peer = label.split()[0]
            row.peers[peer] = min(of(figures), row.peers.get(peer, of(figures)))
        return row

    def bytes_beside_fastest(self) -> Row:
        fastest = min(self.peers.values(), key=lambda figures: figures.speed)
        return Row(self.name, self.ours.code, {"fastest": fastest.code}, self.fault)

    def model_error(self) -> Row:
        """The greater of the two counts over the lesser."""
        lesser, greater = sorted((self.predicted, self.ours.speed))
        return Row(self.name, greater, {"lesser": lesser}, self.fault)

    def stack(self) -> Row:
        return Row(self.name, self.ours.stack, {"llvm": self.peers[_STACK_PEER].stack}, self.fault)


@cache
def _tools() -> str:
    versions = [run(tool, "--version") for tool in ("clang-22", "ld.lld-22", GCC, "qemu-riscv32")]
    return store.digest(versions, (PICOLIBC / "include/picolibc.h").read_bytes())


@cache
def _libraries(target: Target, on_core: bool) -> list[Path]:
    key = store.digest(target.clang, on_core, (HARNESS / "runtime.c").read_bytes(), _tools())
    folder = store.made(store.CACHE / "runtimes" / key, partial(target.runtime, on_core=on_core))
    return [folder / "runtime.o", *target.archives(release=True)]


class Program:
    """The commands that build one program for one target."""

    def __init__(self, folder: Path, flags: Sequence[str], target: Target, on_core: bool = False) -> None:
        self.files = sorted(folder.glob("*.c"))
        self.target = replace(target, cflags=("-ffp-contract=off", f"-I{folder}", *flags))
        self.libraries = _libraries(target, on_core)
        self.key = store.digest(
            self.target.clang, self.target.gcc, self.libraries, SECTIONS, _LINK, _TRIM, _GCC_LTO
        )

    def command(
        self, driver: Sequence[object], flags: Sequence[str], inputs: Sequence[Path], out: Path
    ) -> list[object]:
        outputs = f"-Wl,-Map={out}/map", "-o", out / "program"
        return [*driver, *self.target.clang[1:], *flags, *_LINK, *inputs, *self.libraries, *outputs]

    def whole(self, driver: Sequence[object], flags: str, out: Path) -> None:
        stack = ["-fstack-size-section"] * (self.target.objective == "size")
        run(*self.command(driver, [*SECTIONS, *stack, *flags.split(), _TRIM], self.files, out))

    def whole_by_gcc(self, flags: str, out: Path) -> None:
        try:
            run(*self.target.gcc, *SECTIONS, *flags.split(), *_GCC_LTO, *self.files, "-o", out / "gcc.o")
        except ToolError as error:
            if "backtrace" in str(error):  # GCC 12 crashes, now and then, with Zb*.
                return
            raise
        run(*self.command(["clang-22"], [_TRIM], [out / "gcc.o"], out))

    def file_by_file(self, compiler: str, out: Path) -> None:
        target, objects = self.target, [out / f"{file.stem}.o" for file in self.files]
        for file, obj in zip(self.files, objects, strict=True):
            if compiler == "gcc":
                target.gcc_object(file, obj)
                continue
            ir = target.c_to_ir(file, obj.with_suffix(".ll"))
            if compiler == "llvm":
                target.llvm_object(ir, obj)
            else:
                run(*target.rvopt_command(ir, obj, ["-j", 1]))
        run(*self.command(["clang-22"], [], objects, out))


def linked_sections(linker_map: str) -> list[tuple[str, int, bool]]:
    """The name and size of each but the C library's, and whether it is the program's own and not libgcc's."""
    return [
        (section, int(size, 16), "libgcc.a(" not in origin)
        for size, origin, section in MAP_LINE.findall(linker_map)
        if "libc.a(" not in origin and not origin.endswith("/runtime.o")
    ]


def _linked_bytes(linker_map: str) -> tuple[int, int]:
    """The program's own code, and then its data with libgcc's routines."""
    code = rest = 0
    for section, size, is_own in linked_sections(linker_map):
        if section.startswith(".text") and is_own:
            code += size
        elif re.match(r"\.(text|s?(ro)?data)", section):
            rest += size
    return code, rest


def _figures(trial: Trial, folder: Path) -> Figures:
    target, program = trial.target, folder / "program"

    def emulate() -> tuple[str, int, int]:
        printed = run(*target.qemu(), program, timeout=300)
        if target.objective == "speed":
            return printed, executed_cost(target, program), 0
        frames = re.findall(r"(?m)^ +(\d+) +\S", run("llvm-readelf-22", "--stack-sizes", program))
        return printed, 0, sum(map(int, frames))

    if trial.core:
        printed, speed, stack = *cores.simulate(trial.core, program), 0
    else:
        key = store.digest(target.qemu(), target.objective, program.read_bytes(), _model(), _tools())
        printed, speed, stack = store.remembered(key, emulate)
    return Figures(printed, speed, *_linked_bytes((folder / "map").read_text()), stack)


@cache
def _model() -> str:
    return store.digest(inspect.getsource(weight), inspect.getsource(executed_cost))


def _kept(folder: Path, make: Callable[[Path], None]) -> Path:
    def program_and_map(out: Path) -> None:
        make(out)
        for file in list(out.iterdir()):
            if file.name not in ("program", "map"):
                file.unlink()

    return store.made(folder, program_and_map)


def compare(name: str, trial: Trial, work: Path, peers_only: bool = False) -> Outcome:
    """The peers' builds are kept in the user's cache folder, and rvopt's only in `work`."""
    program = Program(*download.lay_out(name), trial.target, bool(trial.core))
    objective, peers = trial.target.objective, dict[str, Callable[[Path], None]]()
    if trial.file_by_file:
        peers |= {
            f"{peer} by file {objective}": partial(program.file_by_file, peer) for peer in ("llvm", "gcc")
        }
        flags, ours = f"by file {objective}", partial(program.file_by_file, "rvopt")
    else:
        for each in _CLANG_FLAGS[objective]:
            peers[f"llvm {each}"] = partial(program.whole, ["clang-22"], each)
        for each in _GCC_FLAGS[objective]:
            peers[f"gcc {each}"] = partial(program.whole_by_gcc, each)
        flags = _CLANG_FLAGS[objective][0] + f" --tune {trial.core}" * trial.tune
        ours = partial(program.whole, [*CC, "--jobs", 1], flags)
    found = {}
    for label, make in peers.items():
        folder = _kept(store.CACHE / "peers" / store.digest(program.key, label), make)
        if (folder / "program").exists():
            found[label] = _figures(trial, folder)
    expected = next(iter(found.values())).printed
    outcome = Outcome(
        name, objective, {label: each for label, each in found.items() if each.printed == expected}
    )
    if peers_only:
        return outcome
    try:
        outcome.ours = _figures(trial, folder := _kept(work / store.digest(program.key, flags), ours))
        if trial.tune and name in download.PROGRAMS:
            from benchmarks.prediction import predicted_cycles

            outcome.predicted = predicted_cycles(trial.core, folder / "program")
        outcome.fault = _difference(outcome.ours.printed, expected)
    except ToolError as error:
        outcome.fault = str(error)
    return outcome


def _difference(printed: str, expected: str) -> str:
    return "" if printed == expected else f"printed {printed[-80:]!r}, not {expected[-80:]!r}"


def time_build(name: str, target: Target, work: Path) -> tuple[Row, dict[str, Usage]]:
    """What each build took: clang's with the same flags, and rvopt's under several conditions."""
    out, (sources, cflags) = Path(tempfile.mkdtemp(dir=work)), download.lay_out(name)
    program = Program(shutil.copytree(sources, out / name), cflags, target)
    same, kept = _CLANG_FLAGS[target.objective][0], out / "cache"
    kept.mkdir()

    def build(driver: Sequence[str], flags: str, cache: Path | None = None) -> Usage:
        words = program.command(driver, [*SECTIONS, *flags.split(), _TRIM], program.files, out)
        return measure(*words, cache=cache)

    usages = {"clang": build(["clang-22"], same)}
    expected = run(*target.qemu(), out / "program", timeout=60)
    try:
        usages["first"] = build(CC, same, kept)
        fault = _difference(run(*target.qemu(), out / "program", timeout=60), expected)
    except ToolError as error:
        fault = str(error)
    if fault:
        return Row(name, fault=fault), {}
    usages["again"] = build(CC, same, kept)
    if target.objective == "speed":
        usages["-O0"] = build(CC, "-O0")
    if name in _EDITS:
        file, old, new = _EDITS[name]
        text = (out / name / file).read_text()
        assert old in text
        (out / name / file).write_text(text.replace(old, new, 1))
        usages["edited"] = build(CC, same, kept)
    return Row(name), usages
