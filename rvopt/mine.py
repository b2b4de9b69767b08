"""`python -m rvopt.mine`: a tool for rvopt's developers, which makes rules of what the search finds."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from rvopt.frontend.source import from_file
from rvopt.isel.riscv.target import parse_target
from rvopt.isel.rulebook import MINED
from rvopt.isel.search.mining.miner import OPTIONS, Finding, findings, mined_rules
from rvopt.isel.search.mining.shapes import shapes
from rvopt.passes import lower
from rvopt.rewrite.errors import InputError
from rvopt.settings import Settings
from rvopt.support.output import check_output, write_output

TARGETS = ("rv32im", "rv32im_zba_zbb_zbs_zicond")
HEADER = "# Made by `python -m rvopt.mine`, which docs/search.md describes. Do not edit.\n\n"


def _search(files: list[Path], march: str, most_shapes: int) -> Iterator[Finding]:
    if not files:
        target = parse_target(march)
        yield from findings(*shapes(target.xlen, most_shapes), target)
    for path in files:
        source = from_file(path, Settings(march=march))
        for body in source.module.functions.values():
            lowered = lower(body(), source.module.symbols, source.target, OPTIONS)[0]
            yield from findings(list(lowered.regions.values()), lowered.known, source.target)


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m rvopt.mine", description=__doc__)
    add = parser.add_argument
    add(
        "files", nargs="*", type=Path, metavar="FILE", help="C or LLVM IR (default: small common expressions)"
    )
    add("-o", "--output", metavar="OUT", help="(default: the built-in file, or with FILE standard output)")
    add("--march", action="append", metavar="ISA", help=f"(default: {' and '.join(TARGETS)})")
    add("--shapes", type=int, default=2000, metavar="N", help="how many expressions (default: %(default)s)")
    add("--most", type=int, default=40, metavar="N", help="how many rules (default: %(default)s)")
    given = parser.parse_args(words)
    if min(given.shapes, given.most) < 1:
        parser.error("--shapes and --most must be at least 1")
    output = given.output or (None if given.files else str(MINED))
    try:
        check_output(output, map(str, given.files))
        found = [
            each for march in given.march or TARGETS for each in _search(given.files, march, given.shapes)
        ]
        lines = mined_rules(found, given.most)
        write_output(output, HEADER + "".join(f"{line}\n" for line in lines))
    except InputError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    print(f"{len(lines)} rules from {len(found)} findings", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
