"""Measures how much of real programs `rvopt cc --verify` proves, and what that costs beside clang."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import download
from benchmarks.builds import CC, SECTIONS, Program, linked_sections
from benchmarks.toolchain import Target, ToolError, Usage, measure, measure_with_messages, run

_UNDECIDED_STATUS = 3
_SUMMARY = re.compile(r"^rvopt: proved (\d+) of (\d+) ", re.M)
_UNDECIDED = re.compile(r"in function '(.*?)': warning: undecided: (.*)")
_FUNCTION_SECTION = re.compile(r"\.text\.(?:(?:unlikely|hot|startup)\.)?(?!outlined\.|__rvopt_)(.+)")
_BUILDS = {
    f"{march}{level}{lto}": (Target(march, abi=abi), f"{level} {lto}".split())
    for (march, abi), level, lto in product(
        (("rv32imc", ""), ("rv64gc", "lp64d")), ("-Oz", "-O2"), ("-flto", "")
    )
}


class Share(NamedTuple):
    proved: int
    functions: int
    proved_bytes: int
    bytes: int
    time: float  # CPU time, as a multiple of clang's.
    reasons: dict[str, str]  # By function.


def _function_sizes(linker_map: str) -> list[tuple[str, int]]:
    """Of the program's own. The routines that they share are left out."""
    return [
        (found[1], size)
        for section, size, is_own in linked_sections(linker_map)
        if is_own and (found := _FUNCTION_SECTION.fullmatch(section))
    ]


def _verified(program: Program, flags: list[str], out: Path) -> list[tuple[Usage, str]]:
    """Without -flto, the files are compiled first and then linked by clang."""
    compiler = [*CC, "--jobs", 1, *program.target.clang[1:], *flags]
    objects = [out / f"{file.stem}.o" for file in program.files]
    steps = [program.command([*CC, "--jobs", 1, "--verify"], flags, program.files, out)]
    if "-flto" not in flags:
        steps = [
            [*compiler, "--verify", "-c", *program.files],
            program.command(["clang-22"], [], objects, out),
        ]
    return [
        measure_with_messages(*words, cache=out / "cache", folder=out, allowed=_UNDECIDED_STATUS)
        for words in steps
    ]


def _share(build: str, name: str) -> Share:
    target, level = _BUILDS[build]
    program = Program(*download.lay_out(name), target)
    flags = [*SECTIONS, *level, "-Wl,--gc-sections"] if "-flto" in level else [*SECTIONS, *level]
    with tempfile.TemporaryDirectory() as work:
        out = Path(work)
        clang = measure(*program.command(["clang-22"], flags, program.files, out)).cpu_seconds
        expected = run(*target.qemu(), out / "program", timeout=300)
        (out / "program").unlink()
        steps = _verified(program, flags, out)
        said, seconds = "".join(text for _, text in steps), sum(usage.cpu_seconds for usage, _ in steps)
        if run(*target.qemu(), out / "program", timeout=300) != expected:
            raise ToolError(f"{name}, {build}: the program's output is wrong")
        sizes = _function_sizes((out / "map").read_text())
    reasons, counts = dict(_UNDECIDED.findall(said)), _SUMMARY.findall(said)
    proved, functions = (sum(map(int, column)) for column in zip(*counts, strict=True))
    proved_bytes = sum(size for function, size in sizes if function not in reasons)
    return Share(proved, functions, proved_bytes, sum(size for _, size in sizes), seconds / clang, reasons)


def _line(title: str, shares: list[Share]) -> str:
    proved, functions, proved_bytes, size = (sum(each[at] for each in shares) for at in range(4))  # type: ignore[misc]
    return (
        f"{title}: {proved} of {functions} functions ({proved / functions:.1%}), "
        f"{proved_bytes} of {size} bytes ({proved_bytes / size:.1%}), "
        f"{geometric_mean(each.time for each in shares):.1f} times clang's CPU time"
    )


def main() -> int:
    """Exits 2 if a tool is missing, or if a build fails, is refuted or runs wrongly."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proved_builds", description=__doc__)
    parser.add_argument("builds", nargs="*", metavar="BUILD", help=f"by default, all of {', '.join(_BUILDS)}")
    parser.add_argument("--held-out", action="store_true", help="the programs that were not tuned on")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := [each for each in arguments.builds if each not in _BUILDS]:
        parser.error(f"no build '{unknown[0]}': choose from {', '.join(_BUILDS)}")
    names = list(download.HELD_OUT_PROGRAMS if arguments.held_out else download.PROGRAMS)
    try:
        for name in names:  # apt-get serves one process at a time.
            download.lay_out(name)
        with ProcessPoolExecutor(arguments.jobs) as pool:
            builds = {each: pool.map(partial(_share, each), names) for each in arguments.builds or _BUILDS}
            for build, coming in builds.items():
                shares = []
                for name, share in zip(names, coming, strict=True):
                    shares.append(share)
                    reasons = (f"    {function}: {reason}" for function, reason in share.reasons.items())
                    print(_line(f"  {name}", [share]), *reasons, sep="\n", flush=True)
                print(_line(build, shares), flush=True)
    except ToolError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
