"""Runs rvopt's code under QEMU and on RTL, prices it beside LLVM's and GCC's, and times the compiler."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks import download, report, results
from benchmarks.suites import OF_FIRMWARE, SUITES, WITH_PEERS, Settings, machine
from benchmarks.toolchain import HERE, ToolError

SLICES, SEEDS = 300, 12


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:18} {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default, all")
    parser.add_argument(
        "-O", dest="level", choices=["2", "3"], help="only this level, where a suite has both"
    )
    parser.add_argument("--slices", type=int, default=SLICES, help=f"how many slices (default {SLICES})")
    parser.add_argument(
        "--seeds", type=int, default=SEEDS, help=f"how many Csmith programs (default {SEEDS})"
    )
    parser.add_argument(
        "--only", action="append", default=[], metavar="PROGRAM", help="of the firmware; may be repeated"
    )
    parser.add_argument(
        "-j", dest="jobs", type=int, default=len(os.sched_getaffinity(0)), help="untimed builds at once"
    )
    parser.add_argument("--peers", action="store_true", help="only fill the cache of the peers' figures")
    parser.add_argument("--publish", action="store_true", help="update results.json and the docs")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every loss")
    options = parser.parse_args()
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"no suite '{unknown[0]}': choose from {', '.join(SUITES)}")
    if options.slices < 2 or options.seeds < 1:
        parser.error("--slices must be at least 2, and --seeds at least 1")
    programs = [*download.PROGRAMS, *download.HELD_OUT_PROGRAMS]
    if unknown := [name for name in options.only if name not in programs]:
        parser.error(f"no program '{unknown[0]}': choose from {', '.join(programs)}")
    if options.jobs < 1:
        parser.error("-j must be at least 1")
    if options.publish and (options.only or options.peers):
        parser.error("--publish takes whole suites, so neither --only nor --peers")
    allowed = WITH_PEERS if options.peers else OF_FIRMWARE if options.only else tuple(SUITES)
    if not set(options.suites) <= set(allowed):
        parser.error(f"{'--peers' if options.peers else '--only'} is for the suites {', '.join(allowed)}")
    options.suites = options.suites or allowed
    if options.publish and not find_spec("matplotlib"):
        parser.error("--publish needs matplotlib: pip install '.[benchmarks]'")
    return options


def _show(result: results.Result, verbose: bool) -> None:
    headings = report.TIME_HEADINGS if isinstance(result, results.Time) else report.QUALITY_HEADINGS
    named = 1 if isinstance(result, results.Time) else 4
    cells = [cell.replace("**", "") for cell in report.cells(result)]
    figures = [
        f"{heading} {cell}".lower()
        for heading, cell in zip(headings[named:], cells[named:], strict=True)
        if cell
    ]
    print(f"{', '.join(cells[:named])}: {'; '.join(figures)}")
    if isinstance(result, results.Quality):
        for fault in result.faults[: None if verbose else 3]:
            print(f"  FAULT {fault}")
        for name, ours, theirs in result.losses if verbose else ():
            print(f"  {name}: {ours} for {theirs}")
    sys.stdout.flush()


def main() -> int:
    """Exits 1 if any code is wrong, and 2 if a tool is missing or fails. A missed goal is only reported."""
    options, stored, wrong = arguments(), HERE / "results.json", False
    levels = (f"-O{options.level}",) if options.level else ("-O2", "-O3")
    with tempfile.TemporaryDirectory() as work:
        settings = Settings(
            Path(work),
            levels,
            options.slices,
            options.seeds,
            tuple(options.only),
            options.jobs,
            options.peers,
        )
        for name in options.suites:
            try:
                run = results.Run(machine(), [])
                for result in SUITES[name](settings):
                    _show(result, options.verbose)
                    run.results.append(result)
                    wrong |= isinstance(result, results.Quality) and bool(result.faults)
            except ToolError as error:
                print(
                    f"benchmarks: {name}: {error}\n(benchmarks/install-tools installs the tools)",
                    file=sys.stderr,
                )
                return 2
            if options.publish:
                runs = results.load(stored) | {name: run}
                runs = {suite: runs[suite] for suite in SUITES if suite in runs}
                results.save(stored, runs)
                report.publish(runs, HERE.parent / "docs/benchmarks.md")
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
