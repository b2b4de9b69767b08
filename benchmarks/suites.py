"""What is measured, and the goal for each figure."""

from __future__ import annotations

import os
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from benchmarks import download, slices, sources
from benchmarks.builds import Outcome, Trial, compare, time_build
from benchmarks.cores import CORES
from benchmarks.kernels import Row, check_functions
from benchmarks.programs import check_program
from benchmarks.results import HELD_OUT_FIRMWARE, Quality, Result, Time
from benchmarks.toolchain import CORPUS, RVOPT, Target, ToolError, Usage, measure, run

RV64 = "rv64imc_zba_zbb_zbs_zicond"
# By level: the cost, and the share of functions that may be worse.
SLICE_GOALS: dict[str, dict[str, tuple[float, float | None]]] = {
    "speed": {"-O2": (0.98, 0.03), "-O3": (0.94, 0.01)},
    "size": {"-O2": (1.0, None), "-O3": (0.97, None)},
}
SLICE_TIME_GOALS = {"-O2": 50, "-O3": 2000}
TIMINGS = {"-O1": 5, "-O2": 5, "-O3": 1}
TUNED_ON = {HELD_OUT_FIRMWARE: "no", "held-out slices": "no", "Csmith": "no"}  # The others: yes.
BUILD_TIMES = (
    ("firmware, empty cache", "first", "clang", "clang", 4),
    ("firmware, built again", "again", "clang", "clang", 2),
    ("zlib, one function changed", "edited", "first", "its first build", 0.25),
    ("firmware with -O0 added", "-O0", "first", "the optimized build", 0.5),
)
SLICE_TARGETS = Target("rv32im"), Target(RV64), Target("rv32imc", "size")
SMALL, FAST = Target("rv32imc", "size"), Target("rv32imc")
SIZE_GOALS = {
    SMALL: 0.88,
    Target("rv32ec", "size", abi="ilp32e"): 0.90,
    Target("rv32imc_zba_zbb_zbs_zcb_zcmp", "size"): 0.92,
    Target("rv64imc", "size"): 0.90,
}
INTEGER = [name for name, program in download.PROGRAMS.items() if not program.get("floating_point")]


@dataclass(frozen=True)
class Settings:
    work: Path
    levels: tuple[str, ...]
    slices: int
    seeds: int
    only: tuple[str, ...] = ()
    jobs: int = 1
    peers_only: bool = False

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.only or name in self.only]


def _quality(
    name: str, target: Target, level: str, rows: Sequence[Row], goal: float | None = None
) -> Quality:
    faults = [f"{row.name}: {row.fault}" for row in rows if row.fault]
    result = Quality(name, target.march, target.objective, level, len(rows), faults, goal=goal)
    result.tuned_on = TUNED_ON.get(name, "yes")
    if name != "Csmith":
        result.price(rows, whole_programs=name == "programs", same_ir=name == "programs")
    return result


def _time(name: str, ours: Usage, beside: str, theirs: Usage, goal: float | None = None) -> Time:
    rounded = [round(figure, 3) for figure in ours]
    return Time(name, rounded[0], rounded[1], rounded[2], beside, round(theirs.seconds, 3), goal)


def _time_beside_llc(
    name: str, target: Target, ir: Path, level: str, goal: float, taken: Usage | None = None
) -> Time:
    """The pair of runs with the median ratio. A run already taken counts as the first."""
    pairs = [(taken, target.llc_usage(ir))] if taken else []
    while len(pairs) < TIMINGS[level]:
        pairs.append((target.rvopt_object(ir, ir.with_name("timed.o"), [level]), target.llc_usage(ir)))
    pairs.sort(key=lambda pair: pair[0].seconds / pair[1].seconds)
    ours, theirs = pairs[len(pairs) // 2]
    return _time(f"{name}, {target.march}, {level}", ours, "llc -O3", theirs, goal)


def _sliced(
    name: str, source: Callable[[Target, Path], list[str]], settings: Settings, most: int
) -> Iterator[Result]:
    for target in SLICE_TARGETS:
        file = slices.cut(
            source(target, settings.work), target, most, settings.work, settings.work / "slices.ll"
        )
        for level in settings.levels:
            rows, usage = check_functions(file, target, [level], settings.work)
            cost, worse = SLICE_GOALS[target.objective][level]
            result = _quality(name, target, level, rows, cost)
            result.goal_worse = worse
            yield result
            if usage.seconds and target.objective == "speed" and source is sources.tuned_on:
                yield _time_beside_llc(
                    f"{len(rows)} slices", target, file, level, SLICE_TIME_GOALS[level], usage
                )


def tuned_slices(settings: Settings) -> Iterator[Result]:
    """expressions cut from xxHash and stb, and the time to compile them"""
    return _sliced("slices", sources.tuned_on, settings, settings.slices)


def held_out_slices(settings: Settings) -> Iterator[Result]:
    """half as many from zlib, libiberty and newlib, on which nothing is tuned"""
    return _sliced("held-out slices", sources.held_out, settings, settings.slices // 2)


def _files(
    name: str, files: Sequence[Path], target: Target | None, level: str, goal: float | None, work: Path
) -> Quality:
    """Without a target, each file is named for its own."""
    rows = [
        row for file in files for row in check_functions(file, target or Target(file.stem), [level], work)[0]
    ]
    return _quality(name, target or Target("several"), level, rows, goal)


def kernels(settings: Settings) -> Iterator[Result]:
    """bit tricks, hash steps and fixed-point arithmetic"""
    for march in ("rv32im", RV64):
        for level in settings.levels:
            goal = {"-O2": 1.0, "-O3": 0.93}[level]
            yield _files("kernels", [CORPUS / "kernels/bits.c"], Target(march), level, goal, settings.work)
    target, flags = Target("rv32im", custom=True), ["-O2", "--isa", str(CORPUS / "rules/custom.toml")]
    rows, _ = check_functions(CORPUS / "kernels/bits.c", target, flags, settings.work)
    yield _quality("kernels, two custom instructions", target, "-O2", rows)


def missed(settings: Settings) -> Iterator[Result]:
    """functions for which shorter code than LLVM's is known"""
    for level in settings.levels:
        files, goal = sorted(CORPUS.glob("missed/*.c")), {"-O2": 0.92, "-O3": 0.83}[level]
        yield _files("missed", files, None, level, goal, settings.work)


def traps(settings: Settings) -> Iterator[Result]:
    """every basic operation, and shapes that other compilers have miscompiled"""
    for march in ("rv32i", "rv64im"):
        yield _files("basics", [CORPUS / "basics/arithmetic.c"], Target(march), "-O2", None, settings.work)
    yield _files("traps", sorted(CORPUS.glob("traps/*.ll")), None, "-O2", None, settings.work)


def vectors(settings: Settings) -> Iterator[Result]:
    """fixed-length vectors, with and without the V extension"""
    for march, goal in (("rv32gcv", 0.95), ("rv64gcv", 0.95), ("rv32im", None)):
        yield _files("vectors", [CORPUS / "vector/lanes.c"], Target(march), "-O2", goal, settings.work)
    yield _files(
        "vector traps", sorted(CORPUS.glob("vector/*.ll")), Target("rv64gcv"), "-O2", None, settings.work
    )
    files = sorted(CORPUS.glob("vector/missed/*.ll"))
    yield _files("vectors missed", files, Target("rv64gcv"), "-O2", 0.85, settings.work)


def programs(settings: Settings) -> Iterator[Result]:
    """whole programs: executed cost, and bytes"""
    for march in ("rv32imc", RV64):
        for objective, goal in (("speed", 1.05), ("size", 1.10)):
            target, files = Target(march, objective), sorted(CORPUS.glob("programs/*.c"))
            rows = [check_program(file, target, ["-O2"], settings.work)[0] for file in files]
            yield _quality("programs", target, "-O2", rows, goal)


def _compared(
    settings: Settings, names: Iterable[str], trials: Sequence[Trial]
) -> Iterator[tuple[Trial, list[Outcome]]]:
    """Nothing here is timed, so the programs are built side by side."""
    names = settings.chosen(names)
    for name in names:
        download.lay_out(name)
    pool = ThreadPoolExecutor(settings.jobs)
    try:
        started = [
            [pool.submit(compare, name, trial, settings.work, settings.peers_only) for name in names]
            for trial in trials
        ]
        for trial, futures in zip(trials, started, strict=True):
            outcomes = [future.result() for future in futures]
            if outcomes and not settings.peers_only:
                yield trial, outcomes
    finally:
        pool.shutdown(cancel_futures=True)


def _priced(
    name: str,
    trial: Trial,
    rows: Iterable[Row],
    goal: float | None = None,
    worst: float | None = None,
    objective: str = "",
) -> Quality:
    rows, target = list(rows), trial.target
    objective = objective or (f"{CORES[trial.core].title} cycles" if trial.core else target.objective)
    level = "-Oz" if target.objective == "size" else "-O2 --tune" if trial.tune else "-O2"
    faults = [f"{row.name}: {row.fault}" for row in rows if row.fault]
    result = Quality(name, target.march, objective, level, len(rows), faults, goal=goal, goal_worst=worst)
    result.tuned_on = TUNED_ON.get(name, "yes")
    result.price(rows, whole_programs=True, same_ir=trial.file_by_file)
    return result


def size(settings: Settings) -> Iterator[Result]:
    """the bytes of 14 real programs on four targets, beside the best of ten clang and GCC builds"""
    trials = [*map(Trial, SIZE_GOALS), Trial(SMALL, file_by_file=True)]
    for trial, outcomes in _compared(settings, download.PROGRAMS, trials):
        rows = map(Outcome.cost, outcomes)
        if trial.file_by_file:
            yield _priced("firmware, file by file", trial, rows, 0.92)
        elif trial.target == SMALL:
            yield _priced("firmware", trial, rows, SIZE_GOALS[SMALL], worst=1)
            yield _priced("firmware", trial, map(Outcome.stack, outcomes), worst=1.10, objective="stack")
        else:
            yield _priced("firmware", trial, rows, SIZE_GOALS[trial.target])


def cycles(settings: Settings) -> Iterator[Result]:
    """their cycles on the RTL of Ibex and CV32E40P, beside the best of seven clang and GCC builds"""
    trials = [Trial(FAST, core, tune) for core in CORES for tune in (True, False)]
    trials.append(Trial(Target("rv64gc_zba_zbb_zbs", abi="lp64d")))
    for trial, outcomes in _compared(settings, download.PROGRAMS, trials):
        if not trial.core:
            yield _priced("firmware", trial, map(Outcome.cost, outcomes), 0.93)
            continue
        if integer := [each for each in outcomes if each.name in INTEGER]:
            goal, worst = (0.92, 1.02) if trial.tune else (0.96, None)
            yield _priced("integer firmware", trial, map(Outcome.cost, integer), goal, worst)
            rows, what = map(Outcome.bytes_beside_fastest, integer), CORES[trial.core].title
            yield _priced("integer firmware", trial, rows, 1, objective=f"bytes, beside {what}'s fastest")
        if trial.tune:
            rows, what = map(Outcome.model_error, outcomes), CORES[trial.core].title
            yield _priced(
                "firmware", trial, rows, worst=1.02, objective=f"the model of {what}, beside its RTL"
            )
        if others := [each for each in outcomes if each.name not in INTEGER]:
            yield _priced("floating-point firmware", trial, map(Outcome.cost, others), worst=1.02)


def held_out_firmware(settings: Settings) -> Iterator[Result]:
    """bytes and cycles of five more real programs, on which nothing is tuned"""
    trials = [Trial(SMALL), *(Trial(FAST, core, tune=True) for core in CORES)]
    for trial, outcomes in _compared(settings, download.HELD_OUT_PROGRAMS, trials):
        yield _priced(HELD_OUT_FIRMWARE, trial, map(Outcome.cost, outcomes))


def firmware(settings: Settings) -> Iterator[Result]:
    """the time to build the ten integer programs with rvopt cc, beside clang with the same flags"""
    for target, level in (FAST, "-O2"), (SMALL, "-Oz"):
        built = [time_build(name, target, settings.work) for name in settings.chosen(INTEGER)]
        rows, usages = [row for row, _ in built], [usage for _, usage in built]
        if faults := [f"{row.name}: {row.fault}" for row in rows if row.fault]:
            yield Quality("firmware, timed", target.march, target.objective, level, len(rows), faults)
        for what, ours, theirs, beside, goal in BUILD_TIMES:
            if pairs := [(each[ours], each[theirs]) for each in usages if ours in each]:
                means = [_mean(column) for column in zip(*pairs, strict=True)]
                yield _time(f"{what}, {target.march}, {level}", means[0], beside, means[1], goal)


def _mean(usages: Sequence[Usage]) -> Usage:
    """Geometric, so that a ratio of two is the mean of the programs' ratios. Memory is the greatest."""
    seconds, cpu_seconds, megabytes = zip(*usages, strict=True)
    return Usage(geometric_mean(seconds), geometric_mean(cpu_seconds), max(megabytes))


def csmith(settings: Settings) -> Iterator[Result]:
    """random programs, for correctness alone"""
    work = settings.work
    for target in (Target("rv32imc"), Target(RV64), Target("rv32imc", unoptimized=True)):
        rows = []
        for seed in range(1, 1 + max(1, settings.seeds // (6 if target.unoptimized else 1))):
            file = work / f"seed_{seed}.c"
            run("env", "-C", work, "csmith", "--seed", seed, "--max-funcs", 4, "-o", file)
            try:
                rows.append(check_program(file, target, ["-O2"], work, measure=False)[0])
            except ToolError as error:  # Some never end, or trap, in LLVM's build too.
                if not str(error).startswith("qemu"):
                    raise
        yield _quality("Csmith", target, "-O2, from clang -O0" if target.unoptimized else "-O2", rows)


def times(settings: Settings) -> Iterator[Result]:
    """cold start, and a large program"""
    work, target = settings.work, Target("rv32imc")
    expression = *RVOPT, "compile", "-e", "x * 10 + y"
    baseline = min(measure(sys.executable, "-c", "import egglog") for _ in range(5))
    yield _time("cold start", min(measure(*expression) for _ in range(5)), "import egglog", baseline, 4)
    png = target.c_to_ir(CORPUS / "programs/png.c", work / "png.ll")
    for level, goal in (("-O1", 20), ("-O2", 60)):
        yield _time_beside_llc("png.c", target, png, level, goal)
    usage = measure(*RVOPT, "compile", "-e", "(x+3)*0+(y+1)")
    yield _time("(x+3)*0+(y+1)", usage, "import egglog", baseline)


def scaling(settings: Settings) -> Iterator[Result]:
    """time and memory at ten times the input, in one process"""
    shapes: dict[str, tuple[int, Callable[[int], str]]] = {
        "functions": (200, lambda count: random_module(count, 12)),
        "operations in a chain": (10_000, lambda count: random_module(1, count)),
        "terms in a sum": (1000, long_sum),
    }
    source = settings.work / "scale.ll"
    for name, (most, make) in shapes.items():
        usages = []
        for count in (most // 10, most):
            source.write_text(make(count))
            usages.append(Target("rv32im").rvopt_object(source, settings.work / "scale.o", ["-O2", "-j", 1]))
        small, large = usages
        yield _time(f"{most:,} {name}", large, f"a tenth, in {small.megabytes:.0f} MB", small, 12)


def long_sum(count: int) -> str:
    """Multiples of words in memory."""
    chooser, lines = random.Random(1), ["define i32 @sum(ptr %p, i32 %s0) {"]
    for at in range(count):
        lines += [
            f"  %p{at} = getelementptr i32, ptr %p, i32 {at}",
            f"  %x{at} = load i32, ptr %p{at}",
            f"  %m{at} = mul i32 %x{at}, {chooser.randrange(1, 20)}",
            f"  %s{at + 1} = add i32 %s{at}, %m{at}",
        ]
    return "\n".join([*lines, f"  ret i32 %s{count}", "}", ""])


def random_module(functions: int, operations: int) -> str:
    """Straight-line functions in which every value is used. No two are alike, so no cache helps."""
    chooser, lines = random.Random(1), []
    for index in range(functions):
        lines.append(f"define i32 @f{index}(i32 %v0, i32 %v1, i32 %v2) {{")
        for at in range(3, operations + 3):
            op = chooser.choice(["add", "add", "sub", "xor", "xor", "or", "and", "mul", "shl", "lshr"])
            earlier = f"%v{chooser.randrange(max(0, at - 12), at - 1)}"
            constant = chooser.randrange(1, 6) if "sh" in op else chooser.randrange(1 << 14) | 1
            operand = (
                constant
                if "sh" in op or (op in ("add", "xor", "mul") and chooser.random() < 0.4)
                else earlier
            )
            lines.append(f"  %v{at} = {op} i32 %v{at - 1}, {operand}")
        lines += [f"  ret i32 %v{operations + 2}", "}"]
    return "\n".join(lines) + "\n"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else os.uname().machine
    llvm = re.findall(r"version (\S+)", run("llc-22", "--version"))[0]
    gcc = run("riscv64-unknown-elf-gcc", "-dumpfullversion").strip()
    tools = f"Python {sys.version.split()[0]}, LLVM {llvm}, GCC {gcc}"
    return f"{processor}, {len(os.sched_getaffinity(0))} cores; {tools}"


WITH_PEERS = "held-out-firmware", "size", "cycles"
OF_FIRMWARE = *WITH_PEERS, "firmware"
SUITES: dict[str, Callable[[Settings], Iterator[Result]]] = {
    "held-out-firmware": held_out_firmware,
    "size": size,
    "cycles": cycles,
    "firmware": firmware,
    "slices": tuned_slices,
    "held-out": held_out_slices,
    "kernels": kernels,
    "missed": missed,
    "traps": traps,
    "programs": programs,
    "vectors": vectors,
    "csmith": csmith,
    "time": times,
    "scaling": scaling,
}
