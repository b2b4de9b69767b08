"""Compiles random C programs with rvopt, and runs them under QEMU beside clang's unoptimized build.

python -m tests.fuzz --first 1000 --count 200
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import rvopt
from tests.support import tools
from tests.support.native import SOURCES, Toolchain
from tests.support.random_c import RandomProgram


class Build(NamedTuple):
    march: str
    front_end: int  # clang's level, for the IR.
    level: int
    objective: str = "speed"
    verify: bool = False

    def __str__(self):
        flags = f"-O{self.level} --objective {self.objective}{' --verify' * self.verify}"
        return f"{self.march}, clang -O{self.front_end}, rvopt {flags}"


class Runner:
    def __init__(self, folder):
        self.folder, self.proofs = folder, Counter()
        self.toolchain = cache(self._toolchain)

    def _toolchain(self, march):
        (self.folder / march).mkdir()
        toolchain = Toolchain(self.folder / march, march)
        return toolchain, toolchain.clang(SOURCES / "random_driver.c")

    def faults(self, source, builds):
        """A line for each build that is refused, is refuted, crashes or prints something else."""
        toolchain, driver = self.toolchain(builds[0].march)
        expected = toolchain.output(driver, toolchain.clang(source, "-O0"))
        assert expected
        found = []
        for build in builds:
            try:
                if self._output(source, build) != expected:
                    found.append(f"{build}: wrong output")
            except Exception as error:
                found.append(f"{build}: {type(error).__name__}: {error}")
        return found

    def _output(self, source, build):
        toolchain, driver = self.toolchain(build.march)
        settings = rvopt.Settings(
            march=build.march,
            level=build.level,
            objective=build.objective,
            verify=build.verify,
            clang_flags=[f"-O{build.front_end}", "-w"],
        )
        compiled = rvopt.compile_file(source, settings)
        self.proofs.update(each.proof for each in compiled.functions if each.proof)
        (toolchain.folder / "subject.o").write_bytes(compiled.to_object())
        return tools.run(
            *tools.qemu(toolchain.target), toolchain.link(driver, toolchain.folder / "subject.o"), timeout=20
        ).splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20, help="how many programs")
    parser.add_argument("--size", type=int, default=10, help="about how many statements in each")
    parser.add_argument("--march", nargs="+", default=["rv32im", "rv64imc_zba_zbb_zbs"])
    parser.add_argument(
        "--levels",
        nargs="+",
        default=["00", "22"],
        choices=[clang + own for clang in "012" for own in "0123"],
        metavar="NN",
        help="pairs of clang's level and rvopt's: 02 is rvopt -O2 on clang's -O0 IR",
    )
    parser.add_argument("--objective", default="speed", choices=["speed", "size"])
    parser.add_argument("--verify", action="store_true", help="also prove each function")
    parser.add_argument("--keep", type=Path, default=Path("."), help="the folder for programs that fail")
    given = parser.parse_args()
    builds = [
        Build(march, int(clang), int(own), given.objective, given.verify)
        for march in given.march
        for clang, own in given.levels
    ]
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder))
        for seed in range(given.first, given.first + given.count):
            source = Path(folder, f"random-{seed}.c")
            source.write_text(RandomProgram(seed, given.size).text)
            if faults := runner.faults(source, builds):
                failed += 1
                given.keep.mkdir(parents=True, exist_ok=True)
                print(shutil.copy(source, given.keep), *faults, sep="\n  ", flush=True)
    proofs = "".join(f"; {count} functions {status}" for status, count in sorted(runner.proofs.items()))
    print(f"{given.count} programs, {len(builds)} builds of each: {failed} failed{proofs}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
