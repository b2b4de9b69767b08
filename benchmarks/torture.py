"""Runs GCC's gcc.c-torture/execute tests, ieee too, with rvopt's back end and LLVM's on the same IR."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import rvopt
from benchmarks import download
from benchmarks.toolchain import Target, ToolError, run

TARGETS = {"rv32imc": Target("rv32imc"), "rv64gc": Target("rv64gc", abi="lp64d")}
_FOLDER = "gcc-12.2.0/gcc/testsuite/gcc.c-torture/execute"
_OLD_C = [
    f"-Wno-{name}"
    for name in ("implicit-int", "implicit-function-declaration", "int-conversion", "return-mismatch",
                 "incompatible-pointer-types")
]  # fmt: skip
# The options of a test that change what its C means.
_MEANING = re.compile(
    r"-(?:std=\w+|fwrapv|fno-strict-(?:overflow|aliasing)|fgnu89-inline|fcommon|fno-builtin\S*\w)"
)
PASSED, MISCOMPILED, LEFT_OUT = "passed", "MISCOMPILED", "clang does not pass"


def tests() -> list[Path]:
    tree = download.package({"debian": "gcc-12==12.2.0"})
    if not (tree / _FOLDER).exists():
        run("tar", "-C", tree, "--no-same-owner", "-xf", *tree.glob("*/gcc-12*.tar.xz"), _FOLDER)
    return [*sorted((tree / _FOLDER).glob("*.c")), *sorted((tree / _FOLDER).glob("ieee/*.c"))]


def _passes(target: Target, built: Path, libraries: list[Path]) -> bool:
    program = built.with_suffix("")
    run("ld.lld-22", "--allow-multiple-definition", built, *libraries, "-o", program)
    try:
        return not subprocess.run(
            [*target.qemu(), program], capture_output=True, timeout=20, check=False
        ).returncode
    except subprocess.TimeoutExpired:
        return False


def outcome(test: Path, target: Target, libraries: list[Path], level: int) -> str:
    """One of the three above, or why rvopt makes no program."""
    options = (
        line for line in test.read_text("latin-1").splitlines() if re.search("dg-(add.*)?options", line)
    )
    flags = [*_OLD_C, *_MEANING.findall(" ".join(options))]
    with tempfile.TemporaryDirectory() as folder:
        ir, theirs, ours = (Path(folder, name) for name in ("test.bc", "theirs.o", "ours.o"))
        try:
            run(*target.clang, f"-O{level}", *flags, "-c", "-emit-llvm", test, "-o", ir, timeout=60)
        except ToolError:
            return LEFT_OUT
        try:
            ours.write_bytes(rvopt.compile_file(ir, rvopt.Settings(level=level)).to_object())
            found = PASSED if _passes(target, ours, libraries) else MISCOMPILED
        except (rvopt.InputError, ToolError) as error:
            found = re.sub(r"^.*?: (in (function )?'.*?': )?", "", str(error).splitlines()[0])
        except Exception as error:
            found = f"CRASHED: {error!r}"
        try:
            run(*target.clang, f"-O{level}", "-Xclang", "-disable-llvm-passes", "-c", ir, "-o", theirs)
            return found if _passes(target, theirs, libraries) else LEFT_OUT
        except ToolError:
            return LEFT_OUT


def main() -> int:
    """Exits 1 if any test is miscompiled."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.torture", description=__doc__)
    parser.add_argument("--march", choices=TARGETS, action="append", help="by default, both")
    parser.add_argument("--only", default="", metavar="REGEX", help="the tests whose paths match")
    parser.add_argument("-O", dest="level", type=int, choices=range(4), default=2)
    parser.add_argument("-j", dest="jobs", type=int, default=os.cpu_count())
    given, is_wrong = parser.parse_args(), False
    chosen = [test for test in tests() if re.search(given.only, str(test))]
    for march in given.march or TARGETS:
        found = defaultdict(list)
        with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(given.jobs) as pool:
            target = TARGETS[march]
            judge = partial(outcome, target=target, libraries=target.libraries(Path(work)), level=given.level)
            for test, verdict in zip(chosen, pool.map(judge, chosen), strict=True):
                found[verdict].append(str(test).partition("execute/")[2])
        print(f"{march}: {len(chosen)} tests")
        for verdict, names in sorted(found.items(), key=lambda item: -len(item[1])):
            print(
                f"  {len(names):4} {verdict}" + f": {' '.join(names)}" * (verdict not in (PASSED, LEFT_OUT))
            )
        sys.stdout.flush()
        is_wrong |= MISCOMPILED in found
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
