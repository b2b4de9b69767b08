"""Measures what `rvopt compile --verify` and `rvopt check` prove, and what `check` says of mutated code."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks import download, slices, sources
from benchmarks.mutations import Outcome, loop_mutations, mutations, without_promises
from benchmarks.toolchain import CORPUS, PICOLIBC, RVOPT, Target, ToolError, run

_TARGETS = (Target("rv32im"), Target("rv64imc_zba_zbb_zbs_zicond"))
_SLICES = 300


def _slices(target: Target, work: Path) -> Path:
    out = work / f"slices_{target.march}.ll"
    return out if out.exists() else slices.cut(sources.tuned_on(target, work), target, _SLICES, work, out)


def _functions(*words: object) -> list[dict[str, str]]:
    """How each function's proof ended."""
    with tempfile.TemporaryDirectory() as empty:
        command, environment = [*RVOPT, *map(str, words)], os.environ | {"XDG_CACHE_HOME": empty}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if not done.stdout:
        raise ToolError(f"rvopt exit {done.returncode}: {done.stderr.strip()[-400:]}")
    return [
        {"name": each["name"], **each.get("proof", each)} for each in json.loads(done.stdout)["functions"]
    ]


def _report(title: str, functions: Iterable[dict[str, str]]) -> bool:
    functions = list(functions)
    counts = Counter(each["status"] for each in functions)
    print(f"{title}: {counts['proved']} of {len(functions)} proved, {counts['refuted']} refuted", flush=True)
    for each in functions:
        if each["status"] != "proved":
            print(f"  {each['name']}: {each['status']} {each.get('reason', '')}")
    return not counts["refuted"]


def _verified(source: Path, march: str, level: str, work: Path) -> list[dict[str, str]]:
    ir = Target(march).c_to_ir(source, work / "source.ll") if source.suffix == ".c" else source
    return _functions("compile", ir, "--march", march, level, "--verify", "--emit", "json")


def verify(work: Path) -> bool:
    """rvopt's own code for the slices, the kernels and the known misses, at -O3."""
    right = True
    for target in _TARGETS:
        for name, source in ("slices", _slices(target, work)), ("bits.c", CORPUS / "kernels/bits.c"):
            right &= _report(
                f"--verify, {name}, {target.march}", _verified(source, target.march, "-O3", work)
            )
    missed = [
        each for path in sorted(CORPUS.glob("missed/*.c")) for each in _verified(path, path.stem, "-O3", work)
    ]
    return _report("--verify, missed/", missed) and right


def check(work: Path) -> bool:
    """LLVM's code for the slices."""
    right = True
    for target in _TARGETS:
        ir = _slices(target, work)
        found = _functions("check", ir, target.llvm_object(ir, work / "llvm.o"), "--json")
        right &= _report(f"check, LLVM's slices, {target.march}", found)
    return right


def libraries(work: Path) -> bool:
    """GCC's and clang's code for sodium and tomcrypt, at -O2."""
    right = True
    for name in "sodium", "tomcrypt":
        folder, flags = download.lay_out(name)
        target = Target("rv32imc", cflags=(f"-I{folder}", *flags))
        for title, compiler in ("GCC", target.gcc), ("clang", target.clang):
            found, before = list[dict[str, str]](), sum(os.times()[2:4])
            for source in sorted(folder.glob("*.c")):
                run(*compiler, "-O2", "-c", source, "-o", work / "library.o")
                headers = "-w", "-isystem", PICOLIBC / "include", *target.cflags
                found += _functions("check", source, work / "library.o", *headers, "--json")
            seconds = sum(os.times()[2:4]) - before
            right &= _report(f"check, {name}, {title}, {seconds:.0f} s of CPU time", found)
    return right


def mutate(work: Path) -> bool:
    """500 changes of one instruction in LLVM's code for the slices."""
    outcomes: list[Outcome] = []
    for target in Target("rv32im"), Target("rv64im"):
        ir, out = work / "total.ll", work / "total.o"
        ir.write_text(without_promises(_slices(target, work).read_text()).replace("+relax", "-relax"))
        flags = "-O3", "-Xclang", "-disable-llvm-passes", "-ffunction-sections", "-mno-relax"
        run(*target.clang, *flags, "-c", ir, "-o", out)
        outcomes += mutations(ir, out, target.march, 250)
    return _report_mutations(outcomes)


def mutate_loops(work: Path) -> bool:
    """100 such changes in GCC's and clang's code for functions with loops and calls."""
    outcomes, target, source = list[Outcome](), Target("rv32im"), CORPUS / "sources/loops.c"
    for compiler in target.gcc, target.clang:
        run(
            *compiler,
            "-O2",
            "-fno-builtin",
            "-ffunction-sections",
            "-mno-relax",
            "-c",
            source,
            "-o",
            work / "loops.o",
        )
        outcomes += loop_mutations(source, work / "loops.o", 50)
    return _report_mutations(outcomes)


def _report_mutations(outcomes: list[Outcome]) -> bool:
    for differs, title in (True, "the emulator shows a difference"), (False, "it shows none"):
        counts = Counter(each.status for each in outcomes if each.differs == differs)
        figures = ", ".join(f"{counts[status]} {status}" for status in ("refuted", "undecided", "proved"))
        print(f"mutations where {title}: {counts.total()}; {figures}")
    for each in outcomes:
        if each.differs and each.status != "refuted":
            print(f"  {each.function}: {each.change}: {each.status}")
    return not any(each.differs and each.status == "proved" for each in outcomes)


SUITES = {
    "verify": verify,
    "check": check,
    "libraries": libraries,
    "mutations": mutate,
    "loop-mutations": mutate_loops,
}


def main() -> int:
    """Exits 1 if right code is refuted or wrong code proved, and 2 if a tool is missing or fails."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.proofs",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:15} {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default, all")
    names = parser.parse_args().suites or list(SUITES)
    if unknown := [name for name in names if name not in SUITES]:
        parser.error(f"no suite '{unknown[0]}': choose from {', '.join(SUITES)}")
    with tempfile.TemporaryDirectory() as work:
        try:
            return 0 if all([SUITES[name](Path(work)) for name in names]) else 1  # noqa: C419
        except ToolError as error:
            print(error, file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main())
